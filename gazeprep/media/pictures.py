"""Still pictures. A JPEG is decoded at a reduced scale and no further down than the face."""

import io
import math
import struct

import cv2
import numpy as np
import simplejpeg

from gazeprep._util.arrays import Array
from gazeprep.media.frame import WHOLE, ArrayFrame, Bounds, Decoded, Frame
from gazeprep.media.headers import Header, MediaError, picture_header
from gazeprep.status import Status

_BASELINE_FRAME, _START_OF_SCAN = (0xC0, 0xC1), 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_HEADROOM = 1.2  # interpolating a picture that is only just as fine as the patch blurs it


def picture_frame(data: bytearray, turned: bool) -> Frame:
    """A frame from a picture file's bytes.

    Args:
        data: The whole file. A JPEG's frame keeps it, and changes it while decoding.
        turned: Whether the picture is upside down even after its EXIF orientation is applied.

    Raises:
        MediaError: It is no picture, too large, cut short or damaged. A JPEG's damage may show only in decoding.
    """
    if data.startswith(b"\xff\xd8"):
        return JpegFrame(data, turned)
    header = picture_header(io.BytesIO(data))
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise MediaError(Status.UNREADABLE, "is cut short or damaged")
    return ArrayFrame(pixels, header.orientation, turned)


class JpegFrame(Frame):
    """A JPEG that is decoded only when, and as far as, a patch needs it. The arguments are `picture_frame`'s."""

    def __init__(self, data: bytearray, turned: bool):
        self._height_at, scan_at = _find_segments(data)
        # A thumbnail has an end marker of its own, but before the scan.
        if data.rfind(_END_OF_IMAGE, scan_at) < 0:
            raise MediaError(Status.UNREADABLE, "is cut short")
        if self._height_at is None or data.find(b"Exif", 0, scan_at) >= 0:
            header = picture_header(io.BytesIO(data[: scan_at + 64]))
        else:  # Pillow would add a tenth to a small picture's cost
            header = Header(struct.unpack_from(">HH", data, self._height_at)[::-1])
        super().__init__(header, turned)
        self._data = data
        self._decoded: Decoded | None = None

    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """See `Frame.decode`. The last result is reused if it is fine enough and reaches far enough down."""
        width, height = self.header.stored_size
        usable = [factor for factor in (2, 4, 8) if factor * _HEADROOM <= shrink and width >= 8 * factor]
        factor = max(usable, default=1)
        rows = min(height, 16 * max(math.ceil(min(bounds[3], height) / 16), 1))
        last = self._decoded
        if last is None or last.factor > factor or len(last.pixels) * last.factor < rows:
            top = self._decode_top(factor, rows) if rows < height else None
            last = self._decoded = Decoded(self._decode(factor, height) if top is None else top, factor)
        return last

    def _decode_top(self, factor: int, rows: int) -> Array | None:
        """Entropy decoding is most of the cost and cannot skip ahead, but a header that claims fewer rows ends it."""
        if self._height_at is None:
            return None
        field = slice(self._height_at, self._height_at + 2)
        true_height, self._data[field] = self._data[field], rows.to_bytes(2, "big")
        try:
            return self._decode(factor, rows)
        except MediaError:
            return None  # decoding the whole picture tells whether it is damaged
        finally:
            self._data[field] = true_height

    def _decode(self, factor: int, rows: int) -> Array:
        height, width = math.ceil(rows / factor), math.ceil(self.header.stored_size[0] / factor)
        pixels = np.empty((height, width, 3), np.uint8)
        # A pattern in the last row shows whether the decoder got that far.
        unwritten = np.arange(width * 3).astype(np.uint8).reshape(width, 3)
        pixels[-1] = unwritten
        for strict in (True, False):
            try:
                simplejpeg.decode_jpeg(self._data, min_height=height, min_width=width, buffer=pixels, strict=strict)
                break
            except ValueError as error:
                if "extraneous bytes" in str(error) and not np.array_equal(pixels[-1], unwritten):
                    break  # bytes left over after the last row
                # Oddities of the header are common and harmless. Past damage, libjpeg would fill in grey.
                if not strict or str(error).lower().startswith(("corrupt", "premature")):
                    raise MediaError(Status.UNREADABLE, f"is damaged ({error})") from None
        return pixels


def _find_segments(data: bytearray) -> tuple[int | None, int]:
    """Where a baseline JPEG states its height, and where the scan starts."""
    height_at, at = None, 2
    while 0 <= at < len(data) - 3:
        marker = data[at + 1]
        if marker == _START_OF_SCAN:
            return height_at, at
        if marker in _BASELINE_FRAME and height_at is None and at + 9 < len(data):
            height_at = at + 5
        at = data.find(0xFF, at + 1 if marker == 0xFF else at + 2 + int.from_bytes(data[at + 2 : at + 4], "big"))
    raise MediaError(Status.UNREADABLE, "is cut short")
