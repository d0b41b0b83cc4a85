"""Frames that hold only a region of their picture, perhaps reduced. They can tell which patches they do justice to."""

import math
from abc import abstractmethod

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import transform_pixels
from gazeprep.media.frame import HEADROOM, WHOLE, ArrayFrame, Bounds, Decoded, Frame
from gazeprep.media.headers import Header
from gazeprep.media.ideal import Window
from gazeprep.media.tiles import TiledJpeg

LEAST_DETAIL = 0.85  # a reduced region must have at least this many pixels across each pixel of a patch


class PartialFrame(Frame):
    """A frame that may lack the area or the detail that a patch needs."""

    @abstractmethod
    def holds(self, window: Window, warp: Array) -> bool:
        """Whether a patch would look as it does from the whole picture. `warp` (3, 3) is the one of its window."""


class RegionFrame(PartialFrame):
    """A rectangle of the upright raw picture, as a master store keeps it.

    Args:
        image: The rectangle, from the image's top left corner on: a JPEG, or RGB uint8 pixels (height, width, 3).
        size: The whole picture's width and height.
        box: The rectangle's left, top, right and bottom edge in the picture, whose first pixel spans 0 to 1.
        factor: Pixels of the picture across one pixel of the image.
    """

    def __init__(self, image: TiledJpeg | Array, size: tuple[int, int], box: Bounds, factor: float):
        super().__init__(Header(size))
        self._image, self._box, self._factor = image, box, factor
        self._size = round((box[2] - box[0]) / factor), round((box[3] - box[1]) / factor)

    def holds(self, window: Window, warp: Array) -> bool:
        """See `PartialFrame.holds`. What lies outside the picture is black in any case."""
        (left, top, right, bottom), (width, height) = window.bounds, self.header.size
        slack = self._factor  # the rectangle has whole pixels of the image
        inside = max(left, 0) >= self._box[0] - slack and min(right, width) <= self._box[2] + slack
        inside &= max(top, 0) >= self._box[1] - slack and min(bottom, height) <= self._box[3] + slack
        return inside and (self._factor == 1 or window.shrink >= LEAST_DETAIL * self._factor)

    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """See `Frame.decode`."""
        (left, top, _, _), factor = self._box, self._factor
        x1, y1, x2, y2 = np.clip((np.array(bounds) - [left, top, left, top]) / factor, 0, [*self._size, *self._size])
        if x1 >= x2 or y1 >= y2:
            return Decoded(np.empty((0, 0, 3), np.uint8))
        if isinstance(self._image, TiledJpeg):
            further = max((n for n in (2, 4, 8) if n * factor * HEADROOM <= shrink), default=1)
            box = (
                max(int(x1) - 2, 0),
                max(int(y1) - 2, 0),
                min(int(x2) + 3, self._size[0]),
                min(int(y2) + 3, self._size[1]),
            )
            pixels, (x, y) = self._image.decode(box, further)
        else:
            pixels, further, x, y = self._image, 1, 0, 0
        # What follows the rectangle in the image is only padding.
        pixels = pixels[: math.ceil((self._size[1] - y) / further), : math.ceil((self._size[0] - x) / further)]
        return Decoded(pixels, factor * further, (left + x * factor, top + y * factor))


class WarpedFrame(ArrayFrame, PartialFrame):
    """A ready-made patch that stands for the picture that it was warped from, which must have an ideal lens.

    Args:
        pixels: RGB uint8 (height, width, 3).
        picture_to_patch: The homography (3, 3) that made it.
    """

    def __init__(self, pixels: Array, picture_to_patch: Array):
        super().__init__(pixels)
        self.upright_to_stored = picture_to_patch

    def holds(self, window: Window, warp: Array) -> bool:
        """See `PartialFrame.holds`."""
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (np.array(window.size) - 1)
        stored = transform_pixels(corners, self.upright_to_stored @ np.linalg.inv(warp))
        inside = (stored > -0.5).all() and (stored < np.array(self.header.stored_size) - 0.5).all()
        return bool(inside and window.shrink >= LEAST_DETAIL)
