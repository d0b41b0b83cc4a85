"""Predictions as the columns of a table. The names are those of a lab's own label table."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import gaze_to_pitchyaw, matrix_to_rotvec

POSE_COLUMNS = (
    *(f"gaze_{axis}" for axis in "xyz"),
    *("gaze_pitch_rad", "gaze_yaw_rad"),
    *(f"head_rotvec_{axis}_rad" for axis in "xyz"),
)


def pose_cells(gaze: Array, head: Array) -> Array:
    """The `POSE_COLUMNS` (..., 8) of gaze directions (..., 3) and head rotations (..., 3, 3)."""
    return np.concatenate([gaze, gaze_to_pitchyaw(gaze), matrix_to_rotvec(head)], axis=-1)
