"""One frame, in whatever way it is stored."""

from abc import ABC, abstractmethod

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.headers import Header

# For each EXIF orientation, the matrix that takes a step (x, y) in the upright picture to one in the stored picture.
_ORIENTATIONS = {
    1: [[1, 0], [0, 1]],
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, 1], [-1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, -1], [1, 0]],
}


class Frame(ABC):
    """A picture, or a frame of a video, which need not be decoded yet.

    Pixels stay as they are stored: turning them is left to the one resampling that makes a patch.

    Args:
        header: Its stored size and orientation.
        turned: Whether it is upside down even after that orientation is applied.

    Attributes:
        header: As given.
        upright_to_stored: The homography (3, 3) from pixels of the upright picture to stored pixels.
    """

    def __init__(self, header: Header, turned: bool = False):
        self.header = header
        axes = [(-x, -y) if turned else (x, y) for x, y in _ORIENTATIONS[header.orientation]]
        # A stored axis that runs backward starts at its last pixel.
        rows = [(x, y, side - 1 if x + y < 0 else 0) for (x, y), side in zip(axes, header.stored_size, strict=True)]
        self.upright_to_stored = np.array([*rows, (0, 0, 1)], float)

    @abstractmethod
    def decode(self, shrink: float, bottom: float) -> tuple[Array, int]:
        """Decode as much as a patch needs.

        Args:
            shrink: The largest factor by which the picture may be reduced.
            bottom: The last stored row that is needed, counted at full size.

        Returns:
            RGB uint8 pixels (height, width, 3) as stored, and the factor, 1 or more, by which they are reduced.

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

    def decode(self, shrink: float, bottom: float) -> tuple[Array, int]:
        """All the pixels, at full size."""
        return self._pixels, 1
