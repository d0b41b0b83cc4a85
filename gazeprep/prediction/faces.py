"""A face with its prediction, and the table of such faces."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.spreadsheet import write_csv
from gazeprep.geometry import gaze_to_pitchyaw
from gazeprep.training.columns import POSE_COLUMNS, pose_cells


@dataclass(frozen=True)
class PredictedFace:
    """One face in one frame. Its box and keypoints are in pixels."""

    path: str  # of the picture or video, below the media's folder
    frame: int
    time: float  # seconds; NaN for a picture
    face: int  # in its frame, from 0 for the largest; faces are not tracked
    bbox: Array  # the detector's x1, y1, x2, y2 in the ideal frame
    score: float  # the detector's, from 0 to 1
    keypoints: Array  # (5, 2): eyes, nose tip and mouth corners
    gaze: Array  # (3,), camera frame
    head: Array  # (3, 3), head to camera; NaN without head supervision
    patch: Array | None  # what the model saw, (H, W, 3) RGB

    def __str__(self) -> str:
        where = "{} frame {}, box {:.0f} {:.0f} {:.0f} {:.0f}".format(self.path, self.frame, *self.bbox)
        return "{}: gaze pitch {:.1f}°, yaw {:.1f}°".format(where, *np.degrees(gaze_to_pitchyaw(self.gaze)))


def write_faces(path: Path, faces: list[PredictedFace]) -> None:
    """Write a CSV file with a row for each face."""
    header = ["path", "frame", "time", "face", "box_x1", "box_y1", "box_x2", "box_y2", "score", *POSE_COLUMNS]
    numbers = (np.concatenate([f.bbox, [f.score], pose_cells(f.gaze, f.head)]).round(6).tolist() for f in faces)
    names = (f.path.encode(errors="backslashreplace").decode() for f in faces)  # a file's name need not be UTF-8
    rows = zip(names, faces, numbers, strict=True)
    write_csv(path, header, ([name, face.frame, face.time, face.face, *values] for name, face, values in rows))
