"""Frames to JPEG and video files."""

import struct
from fractions import Fraction
from pathlib import Path
from typing import Any, Self, cast

import av
import cv2
import simplejpeg

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError

_BT601 = 6  # as H.273 numbers colour matrices
# Fixed B-frames put the decoding order out of step with the display order in even the shortest clip.
_CODEC_OPTIONS = {
    "libx264": {"preset": "superfast", "crf": "20", "x264-params": "bframes=2:b-adapt=0:scenecut=0:keyint=60"},
    "mpeg4": {"qmin": "2", "qmax": "2", "g": "12"},
}


def write_jpeg(
    path: Path, frame: Array, quality: int, subsampling: str = "420", orientation: int | None = None
) -> None:
    """Write RGB uint8 pixels (height, width, 3) as they are, with any `orientation` as the EXIF tag."""
    data = simplejpeg.encode_jpeg(frame, quality, "RGB", subsampling)
    if orientation is not None:
        exif = b"Exif\0\0II" + struct.pack("<HIHHHIII", 42, 8, 1, 0x0112, 3, 1, orientation, 0)
        after_jfif = 4 + int.from_bytes(data[4:6])
        # Cameras write the EXIF segment in place of the JFIF one.
        data = b"\xff\xd8\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[after_jfif:]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


class VideoWriter:
    """A context manager that takes RGB frames with even sides. `codec` is "libx264" or "mpeg4"."""

    def __init__(self, path: str | Path, size: tuple[int, int], fps: int | Fraction = 30, codec: str = "libx264"):
        if size[0] % 2 or size[1] % 2:
            raise UsageError(f"a video's sides must be even, not {size[0]} x {size[1]}")
        self._failed = False
        self._container = cast(Any, av.open(str(path), "w"))
        self._stream = self._container.add_stream(codec, rate=fps, options=dict(_CODEC_OPTIONS[codec]))
        encoder = self._stream.codec_context
        encoder.width, encoder.height = size
        encoder.pix_fmt = "yuv420p"
        encoder.colorspace = _BT601  # OpenCV's conversion; players take untagged HD for BT.709
        encoder.thread_count = 1  # an encoder's output depends on its thread count

    def write(self, frame: Array) -> None:
        """Append an RGB uint8 frame (height, width, 3) of the video's size."""
        width, height = self._stream.codec_context.width, self._stream.codec_context.height
        if frame.shape != (height, width, 3):  # PyAV would stretch it without a word, and the calibration would be off
            raise UsageError(f"this video takes RGB frames of {width} x {height}, not of shape {frame.shape}")
        planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)
        self._encode(av.VideoFrame.from_ndarray(planes, format="yuv420p"))

    def close(self) -> None:
        """Write the frames that the encoder still holds, and the index."""
        try:
            if not self._failed:
                self._encode(None)
        finally:
            self._container.close()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        try:
            self._container.mux(self._stream.encode(frame))
        except (OSError, av.FFmpegError):
            self._failed = True  # FFmpeg crashes the process if it is given another packet after a failed write
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
