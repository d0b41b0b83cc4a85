"""Screens. A screen is a matrix (3, 3) that takes a pixel (x, y, 1) to camera-frame millimetres.

Its columns are the step of one pixel to the right, the step of one pixel down, and the place of pixel (0, 0).
"""

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array

# From a screen's frame to that of a camera that looks straight out of it: the viewer's right is the picture's left.
FACING_THE_VIEWER = np.diag([-1.0, 1.0, -1.0])
_LEAST_SPREAD_PX = 20  # of the pixels about their best line; with less, the screen's tilt about that line is unknown
_MOST_MISFIT_MM = 2


def screen_matrix(rotation: Array, translation: Array, mm_per_pixel: Array) -> Array:
    """The screen with this pose and pixel size.

    Args:
        rotation: (..., 3, 3) from the screen's frame (x right, y down, origin at pixel (0, 0)) to the camera's.
        translation: (..., 3) the place of pixel (0, 0) in the camera frame, in millimetres.
        mm_per_pixel: (..., 2) a pixel's width and height.

    Returns:
        (..., 3, 3).
    """
    steps = rotation[..., :2] * mm_per_pixel[..., None, :]
    return np.concatenate([steps, translation[..., None]], axis=-1)


def screen_points(pixels: Array, screen: Array) -> Array:
    """The camera-frame points (..., 3), in millimetres, of `pixels` (..., 2) on `screen` (..., 3, 3)."""
    return np.asarray((screen[..., :2] @ pixels[..., None])[..., 0] + screen[..., 2])


def point_of_gaze(origin: ArrayLike, gaze: ArrayLike, screen: ArrayLike) -> Array:
    """The pixel at which a gaze meets the plane of a screen. The leading dimensions are broadcast.

    Args:
        origin: (..., 3) where the gaze starts, in camera-frame millimetres, as in `camera/origin`.
        gaze: (..., 3) its direction in the camera frame, of any length.
        screen: (..., 3, 3), as in `camera/screen`.

    Returns:
        (..., 2) x and y in pixels, which may lie beyond the screen's edges. NaN where an input is NaN, or the gaze
        runs along the plane or away from it.
    """
    origin, gaze, screen = (np.asarray(values, float) for values in (origin, gaze, screen))
    right, down, corner = np.moveaxis(screen, -1, 0)
    # Cramer's rule for x right + y down - distance gaze = origin - corner.
    offset, normal = origin - corner, np.cross(right, down)
    with np.errstate(all="ignore"):
        determinant = np.vecdot(normal, gaze)
        x = np.vecdot(np.cross(offset, down), gaze) / determinant
        y = np.vecdot(np.cross(right, offset), gaze) / determinant
        distance = -np.vecdot(normal, offset) / determinant
    meets = (distance >= 0) & np.isfinite(distance)
    return np.where(meets[..., None], np.stack([x, y], axis=-1), np.nan)


def fit_screen(pixels: Array, points: Array) -> Array:
    """The screen that takes `pixels` (N, 2) to `points` (N, 3) in millimetres, by least squares.

    Returns:
        (3, 3); NaN if the pixels lie along one line, or the points do not lie on such a screen.
    """
    unknown = np.full((3, 3), np.nan)
    if len(pixels) < 4:  # any three fit
        return unknown
    spread = np.linalg.svd(pixels - pixels.mean(axis=0), compute_uv=False)[1] / np.sqrt(len(pixels))
    screen = np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), points)[0].T
    misfit = np.sqrt(np.mean(np.sum((screen_points(pixels, screen) - points) ** 2, axis=1)))
    # Rounded, since solvers differ in the last bits, and all machines of a build must read the same labels.
    return screen.round(7) if spread >= _LEAST_SPREAD_PX and misfit <= _MOST_MISFIT_MM else unknown
