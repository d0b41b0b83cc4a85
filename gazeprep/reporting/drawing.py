"""Gaze arrows, head axes and outlines, drawn in place on RGB pictures. What is NaN is left out."""

import cv2
import numpy as np

from gazeprep._util.arrays import Array

Colour = tuple[int, int, int]
GAZE_COLOUR = (255, 214, 10)
AWAY_COLOUR = (218, 143, 255)
_AXES = (((1, 0, 0), (255, 69, 58)), ((0, 1, 0), (48, 209, 88)), ((0, 0, -1), (64, 156, 255)))
_SUBPIXEL_BITS = 4
_FAR = 2**20  # pixels; OpenCV's fixed-point coordinates overflow not far beyond


def draw_gaze(image: Array, start: Array, gaze: Array, length: float, colour: Colour = GAZE_COLOUR) -> None:
    """Draw a gaze as an arrow.

    Args:
        image: (H, W, 3) RGB.
        start: (2,) the pixel of the gaze's origin.
        gaze: (3,) in the frame of a camera that looks at `start`, as every view's does. Eye contact is then a dot.
        length: The arrow's length in pixels for a gaze across the line of sight.
        colour: RGB. A gaze away from the camera would draw the same arrow as one toward it, and gets `AWAY_COLOUR`.
    """
    if not np.isfinite(gaze).all():
        return
    shaft, colour = gaze[:2] * length, AWAY_COLOUR if gaze[2] > 0 else colour
    barbs = 0.2 * shaft @ np.array([[[-1, 0.5], [-0.5, -1]], [[-1, -0.5], [0.5, -1]]])
    tip = start + shaft
    _stroke(image, np.stack([start, tip, tip + barbs[0], tip, tip + barbs[1]]), colour, length / 50)
    _stroke(image, np.stack([start, start]), colour, length / 22)


def draw_head(image: Array, start: Array, head: Array, length: float) -> None:
    """Draw the axes of the rotation `head` (3, 3) from the pixel `start` (2,), each up to `length` pixels long.

    Red points to the subject's left, green to the chin, and blue out of the face.
    """
    for axis, colour in _AXES:
        _stroke(image, np.stack([start, start + (head @ axis)[:2] * length]), colour, length / 25)


def draw_outline(image: Array, corners: Array, colour: Colour) -> None:
    """The closed polygon through `corners` (P, 2)."""
    _stroke(image, np.concatenate([corners, corners[:1]]), colour, max(image.shape) / 250)


def _stroke(image: Array, points: Array, colour: Colour, width: float) -> None:
    if (np.abs(points) < _FAR).all():
        fixed, thickness = np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32), max(round(width), 1)
        # A dark edge keeps the line visible on any background.
        for shade, extra in (((0, 0, 0), 1), (colour, 0)):
            cv2.polylines(image, [fixed], False, shade, thickness + extra, cv2.LINE_AA, _SUBPIXEL_BITS)
