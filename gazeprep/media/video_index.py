"""Which packet of a video shows which frame. Where lost packets leave that in doubt, frames get no number."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.media.headers import Header, MediaError, frame_header, open_video
from gazeprep.status import Status

_REORDERING = 16  # frames by which H.264 may show a picture later than it stores it
_FRAMING_BYTES = 100  # more than a container puts between two packets


@dataclass(frozen=True)
class VideoIndex:
    """A video's packets, in the order of decoding."""

    stamps: Array  # what identifies each packet: its presentation time stamp
    keyframe: Array
    position: Array  # the number of the frame it shows, or -1
    times: Array  # seconds from the first frame, by frame number
    declared: int  # how many frames the file should hold; more than len(times) if it is cut short or damaged
    addressable: bool  # False if only counting decoded frames can tell which is which


def probe_video(path: Path) -> tuple[Header, Array]:
    """The header of a video's first frame, and the time of every frame: NaN for those that are lost."""
    with open_video(path) as stream:
        first = next(stream.container.decode(stream), None)
        if first is None:
            raise MediaError(Status.UNREADABLE, "holds no frame")
    with open_video(path) as stream:
        index = video_index(stream, path)
    return frame_header(first), np.pad(index.times, (0, index.declared - len(index.times)), constant_values=np.nan)


def video_index(stream: Any, path: Path) -> VideoIndex:
    """Read a just opened stream's packets, undecoded. The result is kept, as several tasks may share a long video."""
    slot = _index_slot(path, stream.container.size, path.stat().st_mtime_ns if path.exists() else None)
    if not slot:
        slot.append(_read_index(stream))
    return slot[0]


@lru_cache(maxsize=4)
def _index_slot(path: Path, size: int, modified: int | None) -> list[VideoIndex]:
    return []


def _read_index(stream: Any) -> VideoIndex:
    kind, reorders = stream.container.format.name.partition(",")[0], stream.codec_context.has_b_frames
    pts, dts, keyframe, hidden, corrupt, after_hole = _read_packets(stream, every_stream=kind != "mov")
    # Where frames are reordered but the time stamps do not show it (AVI), the stamps belong to other frames.
    addressable = bool(
        np.isfinite(pts).all()
        and len(np.unique(pts)) == len(pts)
        and (not reorders or (kind != "avi" and ((np.diff(pts) < 0).any() or (pts != dts).any())))
    )
    order = np.flatnonzero(hidden == 0)
    order = order[np.argsort(pts[order])] if addressable else order
    if kind == "mov":  # its table lists every packet, so only the end can be lost
        lost = max(len(stream.index_entries) - len(pts), 0)
        # The packets that follow may show frames before the last ones here.
        sure = int((pts[order] <= dts[-1]).sum()) if lost and addressable else len(order)
    else:
        lost = max(stream.frames - int(dts[-1]) - 1, 0) if kind == "avi" and np.isfinite(dts[-1]) else 0
        suspect = (after_hole[order] > 0) | kind.startswith("mpeg")
        stamps = pts[order] if addressable else np.sort(dts)[: len(order)]
        sure = _frames_before_loss(stamps, suspect, corrupt[order] > 0, bool(lost), reorders)
    declared, order = len(order) + lost, order[:sure]
    if addressable:
        times = (pts[order] - pts[order[:1]]) * float(stream.time_base)
    else:
        times = np.arange(len(order)) / float(stream.guessed_rate or stream.average_rate or "nan")
    position = np.full(len(pts), -1)
    position[order] = np.arange(len(order))
    return VideoIndex(pts, keyframe > 0, position, times, declared, addressable)


def _read_packets(stream: Any, every_stream: bool) -> Array:
    """Rows of pts, dts, and whether each packet is a keyframe, hidden, corrupt, and after bytes that were skipped."""
    packets, end, hole = [], None, False
    for packet in stream.container.demux(*([] if every_stream else [stream])):
        if not packet.size:
            continue
        if packet.pos is not None:
            hole |= end is not None and packet.pos - end > _FRAMING_BYTES
            end = packet.pos + packet.size
        if packet.stream_index == stream.index:
            packets.append((packet.pts, packet.dts, packet.is_keyframe, packet.is_discard, packet.is_corrupt, hole))
            hole = False
    if packets and packets[-1][4]:
        packets.pop()  # cut in the middle
    if not packets:
        raise MediaError(Status.UNREADABLE, "holds no frame")
    return np.array(packets, float).T


def _frames_before_loss(stamps: Array, suspect: Array, corrupt: Array, too_few: bool, reorders: bool) -> int:
    """Demuxers step over damage without a word. A gap in time alone may be a variable frame rate, and skipped bytes
    alone may be padding; together, or with fewer frames than the header states, they are a loss."""
    known = np.flatnonzero(np.isfinite(stamps))
    steps = np.diff(stamps[known]) / np.diff(known)
    gap = np.zeros(len(stamps), bool)
    gap[known[1:]] = steps > 1.5 * np.median(steps) if len(steps) else False
    near_gap = np.convolve(gap, np.ones(2 * _REORDERING + 1))[_REORDERING:-_REORDERING] > 0
    losses = np.flatnonzero(corrupt | (suspect & (near_gap | too_few)))
    if len(losses):
        first = min(losses[0], *np.flatnonzero(gap & (np.arange(len(gap)) >= losses[0] - _REORDERING))[:1], len(gap))
        return max(int(first) - 4 * reorders, 0)
    if reorders and too_few:
        return max(len(stamps) - 4, 0)
    # A file that is cut short ends on a frame whose predecessors were still to come.
    tail = np.flatnonzero(gap)
    return int(min(tail[tail >= len(gap) - 4], default=len(gap))) if reorders else len(gap)
