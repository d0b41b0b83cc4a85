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
    """One face in one frame. Its box and keypoints are in pixels."""

    path: str  # of the picture or video, below the media's folder; or "camera N"
    frame: int
    time: float  # seconds; NaN for a picture
    face: int  # in its frame, from 0 for the largest
    bbox: Array  # the detector's x1, y1, x2, y2 in the ideal frame
    score: float  # the detector's, from 0 to 1
    keypoints: Array  # (5, 2): eyes, nose tip and mouth corners
    gaze: Array  # (3,), camera frame
    head: Array  # (3, 3), head to camera; NaN without head supervision
    patch: Array | None  # what the model saw, (H, W, 3) RGB
    track: int | None  # the same for this face throughout its video; None in a picture
    origin: Array  # (3,) where the gaze starts, in camera-frame millimetres
    point_of_gaze: Array  # (2,) pixels of the screen; NaN without one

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
