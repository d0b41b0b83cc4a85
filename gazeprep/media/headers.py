"""What picture and video files say of themselves: size and orientation."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from PIL import Image

from gazeprep._util.file_errors import BadFile, opening
from gazeprep._util.paths import in_any_case
from gazeprep.status import Status

MAX_PIXELS = 120_000_000
MAX_SIDE = 16_384
MAX_PICTURE_BYTES = 512 * 2**20
_PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
# Playlists and other formats that make FFmpeg open further files are left out.
_VIDEO_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg"}
# PyAV 18, the last for Python 3.11, needs this for a title that is not UTF-8. Later ones lack the option.
_ODD_TITLES: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_EXIF_ORIENTATION = 0x0112
# For each EXIF orientation, the matrix that takes a step (x, y) in the upright picture to one in the stored picture.
ORIENTATIONS = {
    1: [[1, 0], [0, 1]],
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, 1], [-1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, -1], [1, 0]],
}


class MediaError(Exception):
    """A fault of one file. Faults of the disk are OSErrors instead.

    Args:
        status: The status of the rows that need the file.
        detail: What is wrong, worded to follow the file's name, such as "is missing".
    """

    def __init__(self, status: Status, detail: str):
        super().__init__(detail)
        self.status = status


@dataclass(frozen=True)
class Header:
    """A picture's size and orientation. Making one raises MediaError if the picture is empty or too large.

    Attributes:
        stored_size: The width and height in pixels, as encoded.
        orientation: As EXIF numbers it, from 1 to 8; 1 is upright.
        pixel_aspect: A stored pixel's width over its height.
        has_16_bits: Whether a picture has 16 bits a sample.
    """

    stored_size: tuple[int, int]
    orientation: int = 1
    pixel_aspect: float = 1.0
    has_16_bits: bool = False

    def __post_init__(self) -> None:
        width, height = self.stored_size
        if not width * height:
            raise MediaError(Status.UNREADABLE, "has no picture size")
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
            limit = f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} px a side"
            raise MediaError(Status.WRONG_SIZE, f"is {width} x {height}, beyond the limit of {limit}")

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        return self.stored_size[::-1] if self.orientation > 4 else self.stored_size

    @property
    def shown_size(self) -> tuple[int, int]:
        """The upright width and height once the stored rows are stretched to square pixels, as players do."""
        width, height = max(round(self.stored_size[0] * self.pixel_aspect), 1), self.stored_size[1]
        return (height, width) if self.orientation > 4 else (width, height)


@contextmanager
def open_media(path: Path) -> Iterator[BinaryIO]:
    """Open a file to read its bytes, whatever the letter case of its name.

    Raises:
        MediaError: This file is missing or cannot be opened.
        OSError: The disk failed. The error names the file, also if it comes while reading.
    """
    with _open(path) as file:
        try:
            yield file
        except OSError as error:
            error.filename = error.filename or str(path)
            raise


def _open(path: Path) -> BinaryIO:
    try:
        with opening(path):
            try:
                return path.open("rb")
            except FileNotFoundError:
                return in_any_case(path).open("rb")
    except BadFile as error:
        if error.missing:
            raise MediaError(Status.MISSING_FILE, "is missing") from None
        raise MediaError(Status.UNREADABLE, f"cannot be opened: {error.detail}") from None


def picture_header(file: BinaryIO) -> Header:
    """Read the header of an open picture file, without decoding it.

    Raises:
        MediaError: It is no picture, or too large.
    """
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd EXIF blocks, and of sizes that Header checks
        try:
            with Image.open(file, formats=_PICTURE_FORMATS) as picture:
                has_16_bits = any(";16" in str(tile.args) for tile in picture.tile)  # the mode hides it for colour
                return Header(picture.size, _orientation(picture), has_16_bits=has_16_bits)
        except Image.DecompressionBombError:
            raise MediaError(Status.WRONG_SIZE, f"is beyond the limit of {MAX_PIXELS // 10**6} megapixels") from None
        except (OSError, SyntaxError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise MediaError(Status.UNREADABLE, "is empty, cut short or not a picture") from None


def _orientation(picture: Image.Image) -> int:
    """Like viewers and OpenCV, take a picture with a broken EXIF block as it is stored."""
    try:
        orientation = picture.getexif().get(_EXIF_ORIENTATION, 1) if "exif" in picture.info else 1
    except (struct.error, SyntaxError, ValueError):
        return 1
    return orientation if orientation in range(1, 9) else 1


def frame_header(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Header:
    """The header of a decoded video frame. Phones store what the sensor saw, and note how to turn or flip it."""
    orientation = 1
    # `frame.rotation` drops reflections, and `frame.side_data` makes a cycle that keeps the frame's memory in use.
    if (note := SideDataContainer(frame).get("DISPLAYMATRIX")) is not None:  # type: ignore[call-arg,call-overload]
        matrix = np.frombuffer(bytes(note), np.int32).reshape(3, 3)[:2, :2].astype(float)
        orientation = max(ORIENTATIONS, key=lambda number: (matrix * ORIENTATIONS[number]).sum())
    return Header((frame.width, frame.height), orientation, pixel_aspect)


def pixel_aspect_of(stream: Any) -> float:
    """The width of a video stream's pixels over their height, by its container or else by its codec."""
    return float(stream.sample_aspect_ratio or 1)


@contextmanager
def open_video(path: Path) -> Iterator[Any]:
    """Open a file's first video stream, as a PyAV stream that decodes on one thread.

    Raises:
        MediaError: The file is missing, too large or no video, or FFmpeg fails inside the `with` block.
        OSError: The disk failed. FFmpeg reads through Python, so that this can be told apart.
    """
    with open_media(path) as file:
        try:
            if not file.read(1):
                raise MediaError(Status.UNREADABLE, "is empty")
            file.seek(0)
            with av.open(
                file,
                "r",
                container_options=_VIDEO_OPTIONS,
                buffer_size=64 * io.DEFAULT_BUFFER_SIZE,
                **_ODD_TITLES,
            ) as video:
                if not video.streams.video or video.streams.video[0].codec_context is None:
                    raise MediaError(Status.UNREADABLE, "holds no video that FFmpeg can decode")
                stream = video.streams.video[0]
                Header((stream.codec_context.width, stream.codec_context.height))  # refuses an oversized one
                stream.codec_context.thread_count = 1
                yield stream
        except av.FFmpegError as error:
            raise MediaError(Status.UNREADABLE, f"is cut short, damaged or not a video ({error.strerror})") from None
