"""Ordinary JPEGs of which any rectangle can be decoded alone.

A restart marker after every 128 pixels of a row of blocks makes each such tile independent of the others. The tiles of
a rectangle, put behind a header with its size, are a smaller JPEG.
"""

import math
import struct
from itertools import chain

import cv2
import numpy as np
import simplejpeg

from gazeprep._util.arrays import Array

TILE_WIDTH = 128
_FIRST_MARKER = 0xD0  # restart markers count from here, modulo 8


def encode_tiled(image: Array, quality: int, full_colour: bool) -> bytes:
    """An RGB uint8 image (height, width, 3), whose sides are multiples of 128, as a 4:4:4 or a 4:2:0 JPEG."""
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if full_colour else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    settings = {
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: sampling,
        cv2.IMWRITE_JPEG_RST_INTERVAL: TILE_WIDTH // (8 if full_colour else 16),
    }
    return bytes(cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [*chain(*settings.items())])[1])


class TiledJpeg:
    """A JPEG from `encode_tiled`."""

    def __init__(self, data: bytes):
        self._data = data
        self._size_at = data.index(b"\xff\xc0") + 5
        self.height, self.width = struct.unpack_from(">HH", data, self._size_at)
        self._tile_height = 8 * (data[self._size_at + 6] & 0xF)  # by the first component's sampling factor
        scan = data.index(b"\xff\xda")
        self._scan_at = scan + 2 + int.from_bytes(data[scan + 2 : scan + 4], "big")
        values = np.frombuffer(data, np.uint8)
        escapes = self._scan_at + np.flatnonzero(values[self._scan_at : -1] == 0xFF)
        # Each tile ends with a marker of two bytes; the last one's ends the image.
        ends = escapes[values[escapes + 1] != 0] + 2
        self._ends = ends.reshape(self.height // self._tile_height, self.width // TILE_WIDTH)
        self._starts = np.append(self._scan_at, ends[:-1]).reshape(self._ends.shape)

    def decode(self, box: tuple[int, int, int, int], factor: int) -> tuple[Array, tuple[int, int]]:
        """Decode the tiles that a box touches.

        Args:
            box: The left, top, right and bottom edge in pixels, inside the image and not empty.
            factor: By how much to reduce them: 1, 2, 4 or 8.

        Returns:
            RGB uint8 pixels (height, width, 3), and the column and row of the image at which they start.
        """
        columns = slice(box[0] // TILE_WIDTH, math.ceil(box[2] / TILE_WIDTH))
        rows = slice(box[1] // self._tile_height, math.ceil(box[3] / self._tile_height))
        starts, ends = self._starts[rows, columns], self._ends[rows, columns]
        height, width = len(starts) * self._tile_height, starts.shape[1] * TILE_WIDTH
        view = memoryview(self._data)
        lines = (view[start:end] for start, end in zip(starts[:, 0].tolist(), ends[:, -1].tolist(), strict=True))
        part = bytearray().join([view[: self._scan_at], *lines])
        struct.pack_into(">HH", part, self._size_at, height, width)
        markers = self._scan_at + np.cumsum(ends - starts) - 1
        np.frombuffer(part, np.uint8)[markers] = _FIRST_MARKER + np.arange(len(markers)) % 8
        part[-1] = self._data[-1]
        pixels = simplejpeg.decode_jpeg(part, min_height=height // factor, min_width=width // factor)
        return pixels, (columns.start * TILE_WIDTH, rows.start * self._tile_height)
