"""A decoded video frame, of which only the wanted region is converted to RGB."""

import math
import threading
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from gazeprep._util.arrays import Array
from gazeprep.media.frame import WHOLE, Bounds, Decoded, Frame
from gazeprep.media.headers import MediaError, frame_header
from gazeprep.status import Status

# FFmpeg converts these without interpolating colour, so a region gets the very pixels that the whole frame would.
_CROPPABLE_FORMATS = ("yuv420p", "yuvj420p")
_ALIGNMENT = 16  # of a region's corner, which keeps the resampler's grid for halving
_SIDE_STEP = 64  # regions come in few sizes, since FFmpeg prepares anew for each
_MOST_SIZES = 16
_BT709, _UNTAGGED, _RESERVED = 1, 2, 3  # as H.273 numbers colour matrices, primaries and transfer curves
_BT2020, _UNKNOWN_PRIMARIES, _HDR_CURVES = 9, (0, _UNTAGGED, _RESERVED), (16, 18)  # the curves are PQ and HLG
_of_thread = threading.local()


class Converter:
    """Converts the frames of one video to RGB.

    Args:
        untagged_is_bt709: Whether frames that do not name their colour matrix have that of BT.709, not of BT.601.
    """

    def __init__(self, untagged_is_bt709: bool = False):
        self._untagged_is_bt709 = untagged_is_bt709
        self._whole = VideoReformatter()
        self._by_shape: dict[tuple[int, int, str], tuple[av.VideoFrame, list[Array], VideoReformatter]] = {}

    def convert(self, frame: av.VideoFrame, bounds: Bounds) -> Decoded:
        """The frame's pixels within `bounds`, or more of them."""
        if frame.colorspace == _RESERVED:  # some encoders write it for "untagged", and FFmpeg refuses it
            frame.colorspace = _UNTAGGED
        if frame.color_trc in _HDR_CURVES:
            return Decoded(_hdr_to_rgb(frame))
        if self._untagged_is_bt709 and frame.colorspace == _UNTAGGED:
            frame.colorspace = _BT709
        left, width = _span(bounds[0], bounds[2], frame.width)
        top, height = _span(bounds[1], bounds[3], frame.height)
        pixel_format = frame.format.name
        is_croppable = pixel_format in _CROPPABLE_FORMATS and not (frame.width % 2 or frame.height % 2)
        if not is_croppable or 2 * width * height > frame.width * frame.height:
            return Decoded(self._whole.reformat(frame, format="rgb24", threads=1).to_ndarray())

        shape = width, height, pixel_format
        if shape not in self._by_shape:
            if len(self._by_shape) == _MOST_SIZES:
                self._by_shape.clear()
            region = av.VideoFrame(*shape)
            self._by_shape[shape] = region, _planes(region), VideoReformatter()
        region, region_planes, reformatter = self._by_shape[shape]
        region.colorspace, region.color_range = frame.colorspace, frame.color_range
        for source, target, step in zip(_planes(frame), region_planes, (1, 2, 2), strict=True):
            target[:] = source[top // step : (top + height) // step, left // step : (left + width) // step]
        return Decoded(reformatter.reformat(region, format="rgb24", threads=1).to_ndarray(), 1, (left, top))


class VideoFrame(Frame):
    """A decoded frame of a video.

    Args:
        frame: As the decoder gave it.
        converter: Which the frames of one video share.
        turned: Whether it is upside down even after the video's own rotation is applied.
        pixel_aspect: A stored pixel's width over its height.
    """

    def __init__(self, frame: av.VideoFrame, converter: Converter, turned: bool, pixel_aspect: float = 1.0):
        super().__init__(frame_header(frame, pixel_aspect), turned)
        self._frame, self._converter = frame, converter
        self._whole: Decoded | None = None

    def decode(self, shrink: float = 1, bounds: Bounds = WHOLE) -> Decoded:
        """See `Frame.decode`. The pixels are at full size, and a frame that was converted whole is kept."""
        try:
            decoded = self._whole or self._converter.convert(self._frame, bounds)
        except av.error.OSError:  # as for the matrices YCgCo and ICtCp; it would pass for a fault of the disk
            raise MediaError(Status.UNREADABLE, "has a colour space that FFmpeg cannot convert to RGB") from None
        if decoded.pixels.shape[1::-1] == self.header.stored_size:
            self._whole = decoded
        return decoded


def _hdr_to_rgb(frame: av.VideoFrame) -> Array:
    """An HDR frame as an ordinary camera would have recorded it. What is brighter than reference white is clipped."""
    # FFmpeg takes seconds to prepare its colour table, so one reformatter serves all videos of a thread.
    if not hasattr(_of_thread, "reformatter"):
        _of_thread.reformatter = VideoReformatter()
    if frame.color_primaries in _UNKNOWN_PRIMARIES:
        frame.color_primaries = _BT2020
    if frame.width % 2 or frame.height % 2:  # FFmpeg's one-step conversion gives such frames wrong colours
        frame = frame.reformat(format="yuv444p16le", threads=1)
    ordinary = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
    return _of_thread.reformatter.reformat(frame, format="rgb24", threads=1, **ordinary).to_ndarray()


def _span(low: float, high: float, side: int) -> tuple[int, int]:
    """The start and the length of a run of pixels that holds those from `low` to `high` of a frame's `side`."""
    start = int(min(max(low, 0), side - 1)) // _ALIGNMENT * _ALIGNMENT
    steps = max(math.ceil((min(high + 1, side) - start) / _SIDE_STEP), 1)
    return start, min(steps * _SIDE_STEP, side - start)


def _planes(frame: Any) -> list[Array]:
    """A frame's planes (height, width) of one byte a pixel, without a copy."""
    return [np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1)) for plane in frame.planes]
