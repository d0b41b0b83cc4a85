"""Video frames by number. Only packets that a wanted frame depends on are decoded."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError, open_video, pixel_aspect_of
from gazeprep.media.video_frame import Converter, VideoFrame
from gazeprep.media.video_index import VideoIndex, video_index
from gazeprep.status import Status

# In these, nothing refers to a frame marked as no reference. HEVC's sub-layers may.
_SKIPPING_CODECS = ("h264", "mpeg4", "mpeg2video")
_LONGEST_WAIT = 8  # frames; encoders put at most about this many between two references


def video_frames(
    path: Path, positions: Array, frame_count: int, turned: bool, hd_is_bt709: bool = False
) -> Iterator[Frame | MediaError]:
    """Read frames of a video by number.

    Args:
        path: The video.
        positions: Frame numbers (N,) from 0, in ascending order. They may repeat.
        frame_count: How many frames the video must have, or -1 if any number will do.
        turned: Whether frames are upside down even after the video's own rotation is applied.
        hd_is_bt709: Whether an HD video that names no colour matrix has BT.709's, as players assume. If not, it has
            BT.601's, as FFmpeg and OpenCV assume.

    Yields:
        For each position, its frame or why there is none.
    """
    done = 0
    damaged = MediaError(Status.UNREADABLE, "has damaged frames")
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(open_video(path))
            index = video_index(stream, path)
            # Nothing tells which frames were lost or added, so none can be trusted to match its label.
            if frame_count not in (-1, index.declared):
                raise MediaError(Status.WRONG_FRAME_COUNT, f"has {index.declared} frames for {frame_count} table rows")
            wanted = positions[positions < len(index.times)]
            if not (index.addressable and _seeks_exactly(stream)):
                stream = stack.enter_context(open_video(path))  # back to the start
            # Entering an open group of pictures or a refresh makes the decoder miss references, which is no damage.
            if not (index.addressable and (_has_open_groups(index) or index.gradual.any())):
                stream.codec_context.options = {"err_detect": "explode"}
            converter, aspect = Converter(hd_is_bt709 and _is_from_hd_camera(stream)), pixel_aspect_of(stream)
            decode = _decode_addressed if index.addressable else _decode_counted
            if len(wanted):
                for position, frame in decode(stream, index, wanted):
                    while done < len(wanted) and wanted[done] <= position:
                        yield VideoFrame(frame, converter, turned, aspect) if wanted[done] == position else damaged
                        done += 1
            yield from [damaged] * (len(wanted) - done)
            done = len(wanted)
            failure = MediaError(Status.MISSING_FRAME, f"ends or is damaged after {len(index.times)} frames")
    except MediaError as error:
        failure = error
    yield from [failure] * (len(positions) - done)


def _decode_addressed(stream: Any, index: VideoIndex, wanted: Array) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames carry their packet's number through the decoder, so a lost one cannot shift the rest."""
    is_wanted = np.isin(index.position, wanted)
    needed = _needed_packets(index, is_wanted)
    first, last = np.flatnonzero(needed)[[0, -1]]
    number_of = {int(stamp): number for number, stamp in enumerate(index.stamps[first : last + 1], first)}
    intact = np.zeros(len(needed), bool)
    codec = stream.codec_context
    may_skip = codec.name in _SKIPPING_CODECS
    previous = -1

    # A frame is shown before the ones it is predicted from, so it is held until they are known to be intact.
    # Unwanted ones only keep their place, so that the decoder reuses their memory while it is in the cache.
    waiting: deque[tuple[int, av.VideoFrame | None]] = deque()

    def receive(packet: av.Packet | None) -> Iterator[tuple[int, av.VideoFrame]]:
        for frame in codec.decode(packet):
            if (number := number_of.get(frame.pts)) is not None:
                waiting.append((number, frame if is_wanted[number] else None))
                if frame.is_corrupt:
                    intact[number:] = False
        while len(waiting) > (_LONGEST_WAIT if packet else 0):
            number, held = waiting.popleft()
            if held is not None and intact[number]:
                yield index.position[number], held

    if _seeks_exactly(stream):
        stream.container.seek(int(index.stamps[first]), stream=stream)
    for packet in stream.container.demux(stream):
        number = number_of.get(packet.pts)
        if number is None or not needed[number]:
            continue
        # After an error, everything up to the next keyframe is predicted from wrong pixels.
        intact[number] = index.keyframe[number] or number == 0 or (previous == number - 1 and intact[previous])
        previous = number
        if intact[number]:
            codec.skip_frame = "NONREF" if may_skip and not is_wanted[number] else "DEFAULT"
            try:
                yield from receive(packet)
            except av.FFmpegError:
                intact[max(number - 1, 0) :] = False  # a hole mostly begins in a packet that still decodes
        if number == last or not needed[number + 1] or not intact[number]:
            yield from receive(None)
            codec.flush_buffers()
        if number == last:
            return


def _is_from_hd_camera(stream: Any) -> bool:
    """Whether a video is larger than PAL. MPEG-4 Part 2 at that size comes from OpenCV's writer, which uses BT.601."""
    codec = stream.codec_context
    short, long = sorted((codec.width, codec.height))
    return bool(codec.name != "mpeg4" and (long >= 1280 or short > 576))


def _seeks_exactly(stream: Any) -> bool:
    return str(stream.container.format.name).startswith(("mov", "matroska"))


def _has_open_groups(index: VideoIndex) -> bool:
    """Whether some frame is stored after a keyframe but shown before it."""
    return bool((index.keyframe[:-1] & (np.diff(index.stamps) < 0)).any())


def _needed_packets(index: VideoIndex, is_wanted: Array) -> Array:
    """For each wanted frame, the packets from the last keyframe shown before it up to its own."""
    keyframes = np.union1d([0], np.flatnonzero(index.keyframe))
    ends = np.flatnonzero(is_wanted)
    group = np.searchsorted(keyframes, ends, "right") - 1
    # In an open group of pictures, frames shown before the keyframe refer to the group before.
    group = np.maximum(group - (index.stamps[ends] < index.stamps[keyframes[group]]), 0)
    # A gradual refresh has made the whole picture only by the next keyframe.
    group = np.maximum(group - index.gradual[keyframes[group]], 0)
    steps = np.zeros(len(is_wanted) + 1, int)
    np.add.at(steps, keyframes[group], 1)
    np.add.at(steps, ends + 1, -1)
    return np.cumsum(steps[:-1]) > 0


def _decode_counted(stream: Any, index: VideoIndex, wanted: Array) -> Iterator[tuple[int, av.VideoFrame]]:
    """Count from the start, and stop at the first fault, after which the count cannot be trusted."""
    for position, frame in enumerate(stream.container.decode(stream)):
        if frame.is_corrupt or position > wanted[-1]:
            return
        yield position, frame
