"""Gaze rays, and where they meet the camera plane z = 0."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import angle_between, pixel_rays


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


def origin_from_box(bbox: Array, K: Array, side_mm: float) -> Array:
    """Estimate where a face is from the size of its box.

    Args:
        bbox: Square boxes (..., 4): x1, y1, x2, y2 in ideal-frame pixels.
        K: The intrinsics (..., 3, 3).
        side_mm: The true side of such a box.

    Returns:
        Camera-frame millimetres (..., 3), on the ray through each box's centre.
    """
    x1, y1, x2, y2 = np.moveaxis(bbox, -1, 0)
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    pixels = np.stack([x, y, x1, y, x2, y, x, y1, x, y2], axis=-1).reshape(*x.shape, 5, 2)
    centre, left, right, top, bottom = np.moveaxis(pixel_rays(pixels, K), -2, 0)
    # Off the axis a face is stretched along the radius, and sets the side there. Across it, the square spans more.
    angle = np.minimum(angle_between(left, right), angle_between(top, bottom))
    return centre * (side_mm / 2 / np.tan(angle / 2))[..., None]
