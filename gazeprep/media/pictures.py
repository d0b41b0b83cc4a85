"""Still pictures. A JPEG is decoded at a reduced scale and no further down than the face."""

import io
import math
import re
import struct
from contextlib import suppress

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from gazeprep._util.arrays import Array
from gazeprep.media.depth import FULL_DEPTH, to_8_bits
from gazeprep.media.frame import HEADROOM, WHOLE, ArrayFrame, Bounds, Decoded, Frame
from gazeprep.media.headers import Header, MediaError, picture_header
from gazeprep.status import Status

_BASELINE_FRAME, _START_OF_SCAN = (0xC0, 0xC1), 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")  # a marker that a length follows
_FILL = 128  # the grey of blocks that have no data


def picture_frame(data: bytearray, turned: bool, bit_depth: int = FULL_DEPTH) -> Frame:
    """A frame from a picture file's bytes.

    Args:
        data: The whole file. A JPEG's frame keeps it, and changes it while decoding.
        turned: Whether the picture is upside down even after its EXIF orientation is applied.
        bit_depth: How many bits its camera uses, if the picture has 16 a sample.

    Raises:
        MediaError: It is no picture, too large, cut short or damaged. A JPEG's damage may show only in decoding.
    """
    if data.startswith(b"\xff\xd8"):
        return JpegFrame(data, turned)
    header = picture_header(io.BytesIO(data))
    depth = cv2.IMREAD_ANYDEPTH if header.has_16_bits and bit_depth != FULL_DEPTH else 0
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | depth)
    if pixels is None:
        raise MediaError(Status.UNREADABLE, "is cut short or damaged")
    return ArrayFrame(pixels if pixels.dtype == np.uint8 else to_8_bits(pixels, bit_depth), header.orientation, turned)


class JpegFrame(Frame):
    """A JPEG that is decoded only when, and as far as, a patch needs it. The arguments are `picture_frame`'s."""

    def __init__(self, data: bytearray, turned: bool):
        self._height_at, scan_at = _tidy_header(data)
        if self._height_at is None or data.find(b"Exif", 0, scan_at) >= 0:
            header = picture_header(io.BytesIO(data[: scan_at + 64]))
        else:  # Pillow would add a tenth to a small picture's cost
            header = Header(struct.unpack_from(">HH", data, self._height_at)[::-1])
        super().__init__(header, turned)
        self._data = data
        self._decoded: Decoded | None = None
        # A thumbnail has an end marker of its own, but before the scan.
        if data.rfind(_END_OF_IMAGE, scan_at) < 0:
            self._require_last_row()

    def _require_last_row(self) -> None:
        """Some cameras pad a whole picture with zeros in place of its end marker."""
        if self._height_at is not None and self._data.endswith(b"\0\0"):
            self._data[len(self._data.rstrip(b"\0")) + 1 :] = _END_OF_IMAGE  # the data may end in one zero
            with suppress(MediaError):
                self.decode(math.inf)
                return
        raise MediaError(Status.UNREADABLE, "is cut short")

    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """See `Frame.decode`. The last result is reused if it is fine enough and reaches far enough down."""
        width, height = self.header.stored_size
        usable = [factor for factor in (2, 4, 8) if factor * HEADROOM <= shrink and width >= 8 * factor]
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
        try:
            simplejpeg.decode_jpeg(self._data, min_height=height, min_width=width, buffer=pixels, strict=True)
            return pixels
        except ValueError as error:
            warning = str(error).lower()
        if warning.startswith(("corrupt", "premature")) and "extraneous bytes" not in warning:
            raise MediaError(Status.UNREADABLE, f"is damaged ({warning})")
        # Spare bytes and oddities of the header are common and harmless, but only the first warning is told. It may
        # hide an early end, after which libjpeg fills a baseline picture with grey.
        is_last_warning = warning.endswith("before marker 0xd9")
        may_end_early = not is_last_warning and (self._height_at is None or (pixels[-1, -1] == _FILL).all())
        if may_end_early or np.array_equal(pixels[-1], unwritten):
            return _decode_unusual(self._data, factor)
        return pixels


def _decode_unusual(data: bytearray, factor: int) -> Array:
    """Decode with Pillow what simplejpeg leaves in doubt or does not take, such as rare kinds of subsampling.

    Pillow fills a picture that ends early with grey. Such a picture shows by changing with bytes put before its end.
    """
    end, results = data.rfind(_END_OF_IMAGE), []
    for filler in (b"", bytes(range(255))):
        try:
            with Image.open(io.BytesIO(data[:end] + filler + _END_OF_IMAGE), formats=["JPEG"]) as picture:
                results.append(np.array(picture.convert("RGB").reduce(factor)))
        except (OSError, SyntaxError, ValueError) as error:
            raise MediaError(Status.UNREADABLE, f"is damaged ({error})") from None
    if not np.array_equal(results[0], results[1]):
        raise MediaError(Status.UNREADABLE, "is cut short or damaged")
    return results[0]


def _tidy_header(data: bytearray) -> tuple[int | None, int]:
    """Remove stray bytes between a JPEG's first segments, which the decoder would take for damage.

    Returns:
        Where a baseline JPEG states its height, and where the scan starts.
    """
    header, height_at, at = data[:2], None, 2
    while (found := _SEGMENT.search(data, at)) and (start := found.start()) + 4 <= len(data):
        marker = data[start + 1]
        if marker == _START_OF_SCAN:
            data[:start] = header
            return height_at, len(header)
        if marker in _BASELINE_FRAME and height_at is None and start + 9 < len(data):
            height_at = len(header) + 5
        at = start + 2 + max(int.from_bytes(data[start + 2 : start + 4], "big"), 2)
        header += data[start:at]
    raise MediaError(Status.UNREADABLE, "is cut short")
