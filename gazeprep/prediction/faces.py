"""A face with its prediction, and the table of such faces."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.spreadsheet import write_csv
from gazeprep.geometry import gaze_to_pitchyaw
from gazeprep.prediction.predictor import GazeFace
from gazeprep.training.columns import POSE_COLUMNS, pose_cells


@dataclass(frozen=True)
class PredictedFace:
    """One face in one frame, as `predict` lists it. Pixels are those of the undistorted frame.

    Attributes:
        path: The picture or video, relative to the folder of the media; or "camera N".
        frame: The frame's number.
        time: Its time in seconds; NaN for a picture.
        face: The face's number in its frame, from 0 for the largest.
        bbox: The detector's box (4,): x1, y1, x2, y2.
        score: The detector's confidence, from 0 to 1.
        keypoints: The eyes, nose tip and mouth corners (5, 2).
        gaze: A unit vector (3,) in the camera frame.
        head: The rotation (3, 3) from the head to the camera. NaN if the run did not learn it.
        patch: What the model saw (H, W, 3), RGB uint8, if `patches` was set.
        track: The same number for this face throughout its video; None in a picture.
        origin: Where the gaze starts (3,), in camera-frame millimetres.
        point_of_gaze: The pixel (2,) at which the gaze meets the screen's plane; NaN without a screen.
    """

    path: str
    frame: int
    time: float
    face: int
    bbox: Array
    score: float
    keypoints: Array
    gaze: Array
    head: Array
    patch: Array | None
    track: int | None
    origin: Array
    point_of_gaze: Array

    @classmethod
    def of(cls, face: GazeFace, path: str, frame: int, time: float, number: int, with_patch: bool) -> "PredictedFace":
        """What is kept of the face with this `number` in a frame."""
        names = ("bbox", "score", "keypoints", "gaze", "head", "track", "origin", "point_of_gaze")
        kept = {name: getattr(face, name) for name in names}
        return cls(path, frame, time, number, patch=face.image if with_patch else None, **kept)

    def __str__(self) -> str:
        where = "{} frame {}, box {:.0f} {:.0f} {:.0f} {:.0f}".format(self.path, self.frame, *self.bbox)
        return "{}: gaze pitch {:.1f}°, yaw {:.1f}°".format(where, *np.degrees(gaze_to_pitchyaw(self.gaze)))


def write_faces(path: Path, faces: Iterable[PredictedFace], with_screen: bool) -> None:
    """Write a CSV file with a row for each face, as it comes. `with_screen` adds the point of gaze."""
    header = ["path", "frame", "time", "face", "box_x1", "box_y1", "box_x2", "box_y2", "score", *POSE_COLUMNS, "track"]
    header += [f"origin_{axis}_mm" for axis in "xyz"] + (["screen_x_px", "screen_y_px"] if with_screen else [])
    write_csv(path, header, (_cells(face)[: len(header)] for face in faces))


def _cells(face: PredictedFace) -> list[object]:
    name = face.path.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    pose = np.concatenate([face.bbox, [face.score], pose_cells(face.gaze, face.head)]).round(6).tolist()
    place = np.concatenate([face.origin, face.point_of_gaze]).round(3).tolist()
    return [name, face.frame, face.time, face.face, *pose, face.track, *place]
