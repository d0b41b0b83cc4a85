"""One frame, in whatever way it is stored."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import resize_warp
from gazeprep.media.headers import ORIENTATIONS, Header, MediaError
from gazeprep.status import Status

Bounds = tuple[float, float, float, float]  # left, top, right and bottom, in stored pixels at full size
WHOLE: Bounds = (0, 0, math.inf, math.inf)
HEADROOM = 1.2  # a reduced decoding must be this much finer than a patch, or interpolating it would blur
_SHAPE_TOLERANCE = 0.01  # encoders round a scaled frame to even sides


class Decoded(NamedTuple):
    """A rectangle of a stored picture.

    Attributes:
        pixels: RGB uint8 (height, width, 3), as stored.
        factor: By how much they are reduced; 1 or more.
        corner: The column and the row, at full size, at which they start.
    """

    pixels: Array
    factor: float = 1
    corner: tuple[float, float] = (0, 0)


class Frame(ABC):
    """A picture, or a frame of a video, which need not be decoded yet.

    Pixels stay as they are stored: turning them is left to the one resampling that makes a patch.

    Args:
        header: Its stored size and orientation.
        turned: Whether it is upside down even after that orientation is applied.

    Attributes:
        header: As given.
        size: The upright picture's width and height: the header's, unless `scale_to` has changed them.
        upright_to_stored: The homography (3, 3) from pixels of the upright picture to stored pixels.
    """

    def __init__(self, header: Header, turned: bool = False):
        self.header, self.size = header, header.size
        axes = [(-x, -y) if turned else (x, y) for x, y in ORIENTATIONS[header.orientation]]
        # A stored axis that runs backward starts at its last pixel.
        rows = [(x, y, side - 1 if x + y < 0 else 0) for (x, y), side in zip(axes, header.stored_size, strict=True)]
        self.upright_to_stored = np.array([*rows, (0, 0, 1)], float)

    def scale_to(self, size: tuple[int, int]) -> None:
        """Let the upright picture have this width and height, edge to edge.

        Raises:
            MediaError: It has another shape, with its pixels as stored and as shown, and so another field of view.
        """
        if size == self.size:
            return
        shapes = (width / height for width, height in (self.header.size, self.header.shown_size))
        if not any(math.isclose(shape, size[0] / size[1], rel_tol=_SHAPE_TOLERANCE) for shape in shapes):
            raise MediaError(Status.WRONG_SIZE, "changes its shape from {} x {} to {} x {}".format(*size, *self.size))
        self.upright_to_stored = self.upright_to_stored @ resize_warp(np.divide(self.size, size))
        self.size = size

    @abstractmethod
    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """Decode as much as a patch needs.

        Args:
            shrink: The largest factor by which the picture may be reduced.
            bounds: The region that is needed. It may reach beyond the picture.

        Returns:
            That region as far as it lies in the picture, or more. Whatever is not returned is rendered black.

        Raises:
            MediaError: The picture is damaged.
        """


class ArrayFrame(Frame):
    """A frame in memory.

    Args:
        pixels: RGB uint8 (height, width, 3), as stored.
        orientation: As EXIF numbers it; 1 is upright.
        turned: Whether it is upside down even after that orientation is applied.
    """

    def __init__(self, pixels: Array, orientation: int = 1, turned: bool = False):
        super().__init__(Header((pixels.shape[1], pixels.shape[0]), orientation), turned)
        self._pixels = pixels

    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """All the pixels, at full size."""
        return Decoded(self._pixels)
