"""Gaze rays, and where they meet the camera plane z = 0."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.crop import origin_from_box as origin_from_box  # a public name of this package


def plane_points(origin: Array, gaze: Array) -> Array:
    """Where gaze rays meet the camera plane.

    Args:
        origin: Where they start (..., 3), in camera-frame millimetres.
        gaze: Their directions (..., 3).

    Returns:
        Points (..., 2) in millimetres, with the camera at (0, 0); NaN for a ray that points away from the plane.
    """
    meets = (gaze[..., 2:] < 0) & (origin[..., 2:] > 0)
    return origin[..., :2] - gaze[..., :2] * origin[..., 2:] / np.where(meets, gaze[..., 2:], np.nan)
