"""One frame, in whatever way it is stored."""

from abc import ABC, abstractmethod

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.headers import Header

# For each EXIF orientation: whether upright x and y swap, then whether stored x and y run backward.
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


class Frame(ABC):
    """Pixels stay as they are stored: turning them is left to the one resampling that makes a patch."""

    def __init__(self, header: Header, turned: bool = False):
        self.header = header
        swap, *backward = _ORIENTATIONS[header.orientation]
        self.upright_to_stored = np.eye(3)[[1, 0, 2]] if swap else np.eye(3)
        for axis in (0, 1):
            if backward[axis] != turned:
                self.upright_to_stored[axis] *= -1
                self.upright_to_stored[axis, 2] = header.stored_size[axis] - 1

    @abstractmethod
    def decode(self, shrink: float, bottom: float) -> tuple[Array, int]:
        """RGB pixels as stored, down to stored row `bottom` at least, and the factor (`shrink` at most, or 1) by
        which they are reduced."""


class ArrayFrame(Frame):
    def __init__(self, pixels: Array, orientation: int = 1, turned: bool = False):
        super().__init__(Header((pixels.shape[1], pixels.shape[0]), orientation), turned)
        self._pixels = pixels

    def decode(self, shrink: float, bottom: float) -> tuple[Array, int]:
        return self._pixels, 1
