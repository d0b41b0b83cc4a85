"""Pictures of 16 bits a sample. Cameras put 10, 12 or 14 bits into them, and the files do not say so."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.headers import MAX_PICTURE_BYTES, MediaError, open_media, picture_header

DEEP_FORMATS = (".png", ".tif", ".tiff")
FULL_DEPTH = 16
_DEPTHS = (10, 12, 14, FULL_DEPTH)
_HEADERS_READ, _PICTURES_DECODED = 256, 16
_Item = TypeVar("_Item")


def to_8_bits(pixels: Array, bit_depth: int) -> Array:
    """The highest 8 of the `bit_depth` bits that uint16 pixels use. A picture that uses more is not clipped."""
    return (pixels >> (max(bit_depth, _depth_of(pixels)) - 8)).astype(np.uint8)


def camera_bit_depth(names: Sequence[str], locate: Callable[[str], Path]) -> int:
    """How many bits one camera's 16-bit pictures use, judged by the brightest value in a sample of them.

    Args:
        names: Its pictures of `DEEP_FORMATS`, in a fixed order. Bad files are passed over.
        locate: Gives the path for a name. It is asked only for the sample.

    Returns:
        10, 12, 14 or 16. It is 16 if no picture has 16 bits.
    """
    sizes = {path: size for path in map(locate, _spread(names, _HEADERS_READ)) if (size := _size_if_deep(path))}
    # Bright pictures compress worst, so the largest files join the sample.
    largest = sorted(sizes, key=sizes.__getitem__)[-_PICTURES_DECODED:]
    depths = (_file_depth(path) for path in {*largest, *_spread(list(sizes), _PICTURES_DECODED)})
    return max(depths, default=0) or FULL_DEPTH


def _depth_of(pixels: Array) -> int:
    used = int(pixels.max()).bit_length()
    return min(depth for depth in _DEPTHS if depth >= used)


def _spread(items: Sequence[_Item], count: int) -> list[_Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _size_if_deep(path: Path) -> int:
    try:
        with open_media(path) as file:
            return file.seek(0, 2) if picture_header(file).has_16_bits else 0
    except MediaError:
        return 0


def _file_depth(path: Path) -> int:
    with open_media(path) as file:
        pixels = cv2.imdecode(
            np.frombuffer(file.read(MAX_PICTURE_BYTES), np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        )
    return _depth_of(pixels) if pixels is not None and pixels.dtype == np.uint16 else 0
