"""Which packet of a video shows which frame. Where lost packets leave that in doubt, frames get no number.

Frames are numbered by the order of their packets' time stamps, so a packet that fails to decode shifts nothing. Where
the stamps cannot tell, as in AVI with B-frames, decoded frames are counted.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.continuity import STREAMING_CONTAINERS, first_break
from gazeprep.media.headers import Header, MediaError, frame_header, open_media, open_video, pixel_aspect_of
from gazeprep.status import Status

_REORDERING = 16  # frames by which H.264 may show a picture later than it stores it
_UNSURE_FRAMES = 4  # before a loss in a reordered video, this many frames may have lost a predecessor
_FRAMING_BYTES = 100  # more than a container puts between two packets


@dataclass(frozen=True)
class VideoIndex:
    """A video's P packets, in the order of decoding, and the F frames whose number is certain.

    Attributes:
        stamps: Each packet's presentation time stamp (P,), which identifies it.
        keyframe: Whether each packet (P,) is a keyframe.
        gradual: Whether it (P,) is one that only starts to refresh the picture, strip by strip.
        position: The number of the frame that each packet (P,) shows, or -1.
        times: Seconds from the first frame (F,), by frame number.
        declared: How many frames the file should hold. More than F if it is cut short or damaged.
        addressable: Whether the stamps tell which frame is which. If not, decoded frames must be counted.
    """

    stamps: Array
    keyframe: Array
    gradual: Array
    position: Array
    times: Array
    declared: int
    addressable: bool


def probe_video(path: Path) -> tuple[Header, Array]:
    """Read a video's size and frame times, decoding only its first frame.

    Returns:
        The first frame's header, and each frame's time (N,) in seconds from the first: NaN for those that are lost.

    Raises:
        MediaError: The file cannot be read as a video.
    """
    with open_video(path) as stream:
        first = next(stream.container.decode(stream), None)
        if first is None:
            raise MediaError(Status.UNREADABLE, "holds no frame")
        header = frame_header(first, pixel_aspect_of(stream))
    with open_video(path) as stream:
        index = video_index(stream, path)
    return header, np.pad(index.times, (0, index.declared - len(index.times)), constant_values=np.nan)


def video_length(path: Path, expected: int) -> int:
    """How many frames a video should hold. Its packets are read only if its header does not state `expected`.

    Raises:
        MediaError: The file cannot be read as a video.
    """
    with open_video(path) as stream:
        return expected if stream.frames == expected else video_index(stream, path).declared


def video_index(stream: Any, path: Path) -> VideoIndex:
    """Index the video at `path` from its undecoded packets. `stream` must come fresh from `open_video`.

    The last few results are kept, as several tasks may share a long video. The stream may be left at its end.
    """
    slot = _index_slot(path, stream.container.size, path.stat().st_mtime_ns if path.exists() else None)
    if not slot:
        slot.append(_read_index(stream, path))
    return slot[0]


@lru_cache(maxsize=4)
def _index_slot(path: Path, size: int, modified: int | None) -> list[VideoIndex]:
    """A list that holds the index of this version of a file, once it has been read."""
    return []


def _read_index(stream: Any, path: Path) -> VideoIndex:
    container, reorders = stream.container.format.name.partition(",")[0], stream.codec_context.has_b_frames
    packets = _read_packets(stream, every_stream=container != "mov")
    pts, dts, offset, keyframe, gradual, hidden, after_hole, corrupt = packets
    # Where frames are reordered but the time stamps do not show it (AVI), the stamps belong to other frames.
    addressable = bool(
        np.isfinite(pts).all()
        and len(np.unique(pts)) == len(pts)
        and (not reorders or (container != "avi" and ((np.diff(pts) < 0).any() or (pts != dts).any())))
    )
    order = np.flatnonzero(hidden == 0)
    order = order[np.argsort(pts[order])] if addressable else order
    stamps = pts[order] if addressable else np.sort(dts)[: len(order)]
    has_gaps = _gaps(stamps).any()
    if container == "mov":  # its table lists every packet, so only the end can be lost
        lost = max(len(stream.index_entries) - len(pts), 0)
        # The packets that follow may show frames before the last ones here.
        numbered = int((pts[order] <= dts[-1]).sum()) if lost and addressable else len(order)
    else:
        lost = max(stream.frames - int(dts[-1]) - 1, 0) if container == "avi" and np.isfinite(dts[-1]) else 0
        suspect = after_hole > 0
        if container in STREAMING_CONTAINERS and has_gaps:
            with open_media(path) as file:
                suspect = _from_offset(offset, first_break(file, container, stream.id))
        numbered = _frames_before_loss(stamps, suspect[order], corrupt[order] > 0, bool(lost), reorders)
    declared, order = len(order) + lost, order[:numbered]
    if addressable or (has_gaps and np.isfinite(stamps).all()):
        times = (stamps[:numbered] - stamps[:1]) * float(stream.time_base)
    else:
        times = np.arange(len(order)) / float(stream.guessed_rate or stream.average_rate or "nan")
    position = np.full(len(pts), -1)
    position[order] = np.arange(len(order))
    return VideoIndex(pts, keyframe > 0, gradual > 0, position, times, declared, addressable)


def _read_packets(stream: Any, every_stream: bool) -> Array:
    """Rows of pts, dts, offset, and whether each packet is a keyframe, gradual, hidden, after a hole, and corrupt."""
    packets, end, hole = [], None, False
    for packet in stream.container.demux(*([] if every_stream else [stream])):
        if not packet.size:
            continue
        if packet.pos is not None:
            hole |= end is not None and packet.pos - end > _FRAMING_BYTES
            end = packet.pos + packet.size
        if packet.stream_index == stream.index:
            gradual = packet.is_keyframe and _starts_gradual_refresh(packet, stream.codec_context)
            flags = packet.is_keyframe, gradual, packet.is_discard, hole, packet.is_corrupt
            packets.append((packet.pts, packet.dts, packet.pos, *flags))
            hole = False
    if packets and packets[-1][-1]:
        packets.pop()  # the last packet is corrupt: the file was cut in the middle of it
    if not packets:
        raise MediaError(Status.UNREADABLE, "holds no frame")
    return np.array(packets, float).T


def _starts_gradual_refresh(packet: Any, codec: Any) -> bool:
    """Whether a keyframe is predicted all the same, as with H.264's intra-refresh."""
    if codec.name != "h264":
        return False
    for header, first_byte in _nal_starts(memoryview(packet), codec.extradata):
        if header & 31 in (1, 5):  # the first slice
            # In Exp-Golomb codes: macroblock 0, then slice type 2 or 7.
            return not (header & 31 == 5 or first_byte >> 4 == 0b1011 or first_byte == 0b10001000)
    return False


def _nal_starts(data: memoryview, extradata: bytes | None) -> Iterator[tuple[int, int]]:
    """The first two bytes of each unit in an H.264 packet. Units follow their length, or else a start code."""
    if extradata and len(extradata) > 4 and extradata[0] == 1:
        at, field = 0, (extradata[4] & 3) + 1
        while at + field + 2 <= len(data):
            yield data[at + field], data[at + field + 1]
            at += field + int.from_bytes(data[at : at + field])
    else:
        yield from ((data[code.end()], data[code.end() + 1]) for code in re.finditer(rb"(?s)\0\0\x01(?=..)", data))


def _from_offset(offsets: Array, start: float) -> Array:
    """Which packets (P,) may reach the byte `start` or lie beyond it, given their offsets (P,), some of them NaN."""
    last_before = np.flatnonzero(offsets < start).max(initial=0)
    return (np.arange(len(offsets)) >= last_before) & bool(np.isfinite(start))


def _gaps(stamps: Array) -> Array:
    """Whether each frame (N,) comes unusually long after the one before."""
    known = np.flatnonzero(np.isfinite(stamps))
    steps = np.diff(stamps[known]) / np.diff(known)
    gap = np.zeros(len(stamps), bool)
    gap[known[1:]] = steps > 1.5 * np.median(steps) if len(steps) else False
    return gap


def _frames_before_loss(stamps: Array, suspect: Array, corrupt: Array, too_few: bool, reorders: bool) -> int:
    """How many frames, in the order of showing, come before the first loss.

    Demuxers skip damage silently. A gap in time alone may be a variable frame rate, and skipped bytes alone may be
    padding; together, or with fewer frames than the header states, they are a loss.

    Args:
        stamps: Each frame's time stamp (N,).
        suspect: Whether bytes may have been skipped before each frame (N,).
        corrupt: Whether the demuxer calls each frame's packet (N,) corrupt.
        too_few: Whether the header states more frames.
        reorders: Whether the codec stores frames out of order.
    """
    gap = _gaps(stamps)
    near_gap = np.convolve(gap, np.ones(2 * _REORDERING + 1))[_REORDERING:-_REORDERING] > 0
    losses = np.flatnonzero(corrupt | (suspect & (near_gap | too_few)))
    gaps = np.flatnonzero(gap)
    if len(losses):
        first = gaps[gaps >= losses[0] - _REORDERING].min(initial=losses[0])
        return max(int(first) - (_UNSURE_FRAMES if reorders else 0), 0)
    if reorders and too_few:
        return max(len(stamps) - _UNSURE_FRAMES, 0)
    # A file that is cut short ends on a frame whose predecessors were still to come.
    return int(gaps[gaps >= len(gap) - _UNSURE_FRAMES].min(initial=len(gap))) if reorders else len(gap)
