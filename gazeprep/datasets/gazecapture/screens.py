"""Where the screen of an iPhone or iPad lies, as it is held, in the frame of its upright picture."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.screen import FACING_THE_VIEWER, screen_matrix

# By the name in lower case, in millimetres, with the device upright: how far the camera is to the right of the
# screen's top-left corner and how far above it, then the screen's width and height. From the dataset's authors.
DEVICES = {
    "iphone 4s": (14.96, 9.78, 49.92, 74.88),
    "iphone 5": (25.85, 10.65, 51.7, 90.39),
    "iphone 5c": (25.85, 10.64, 51.7, 90.39),
    "iphone 5s": (25.85, 10.65, 51.7, 90.39),
    "iphone 6": (18.61, 8.03, 58.5, 104.05),
    "iphone 6 plus": (23.54, 8.65, 68.36, 121.54),
    "iphone 6s": (18.61, 8.04, 58.49, 104.05),
    "iphone 6s plus": (23.54, 8.66, 68.36, 121.54),
    "ipad 2": (74.5, 10.5, 149.0, 198.1),
    "ipad 3": (74.5, 10.5, 149.0, 198.1),
    "ipad 4": (74.5, 10.5, 149.0, 198.1),
    "ipad air": (74.4, 9.9, 149.0, 198.1),
    "ipad air 2": (76.86, 7.37, 153.71, 203.11),
    "ipad mini": (60.7, 8.7, 121.3, 161.2),
    "ipad pro": (98.31, 10.69, 196.61, 262.15),
}
# Orientations 1 to 4 are upright, upside down, home button right and home button left.
ORIENTATIONS = (1, 2, 3, 4)
# In each, the camera-frame direction from the camera toward the home button. The camera's x is the viewer's left.
_TOWARD_HOME = np.array([[0.0, 1, 0], [0, -1, 0], [-1, 0, 0], [1, 0, 0]])


def is_sideways(orientation: Array) -> Array:
    """Whether each orientation (N,) has a screen and a picture that are wider than high."""
    return orientation > 2


def is_beyond_camera(orientation: Array, points: Array) -> Array:
    """Whether camera-frame `points` (N, 3) lie on the side of the camera where an `orientation` (N,) has no screen."""
    return np.asarray(np.vecdot(points, _TOWARD_HOME[orientation - 1]) < 0)


def screens(device: str, orientation: Array, points: Array) -> Array:
    """The matrices (N, 3, 3) that take a point (x, y, 1) of the screen to camera-frame millimetres.

    Args:
        device: Its name, in any case. For one that is not in `DEVICES` they are NaN.
        orientation: (N,) From 1 to 4.
        points: (N, 2) The screen's width and height in points, as it is held. Display Zoom changes them.
    """
    right, above, width, height = DEVICES.get(device.lower(), [np.nan] * 4)
    top_left = np.array(
        [
            [right, above, 0],
            [width - right, -above - height, 0],
            [-above, right - width, 0],
            [above + height, -right, 0],
        ]
    )
    millimetres = np.where(is_sideways(orientation)[:, None], [height, width], [width, height])
    return screen_matrix(FACING_THE_VIEWER, top_left[orientation - 1], millimetres / points)
