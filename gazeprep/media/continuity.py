"""Where a streaming container's own structure breaks off.

Their demuxers skip damage without a word, and a gap in time is ordinary in them. So only the structure tells a lost
frame from one that was never recorded.
"""

import math
from typing import BinaryIO

import numpy as np

STREAMING_CONTAINERS = ("mpegts", "mpeg", "asf")  # by FFmpeg's names
_TS_SYNC, _TS_PACKET, _TS_NULL_PID = 0x47, 188, 0x1FFF
_TS_STRIDES = (188, 192, 204)  # plain; AVCHD's, with a time code; with error correction
_TS_PACKETS_AT_ONCE = 2**15
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FIELD_BYTES = (0, 1, 2, 4)  # by a field's two-bit length type


def first_break(file: BinaryIO, container: str, stream_id: int) -> float:
    """The offset before which a file is known to be whole; infinite if it is so to its end, wherever that is.

    Args:
        file: The open file, at its start.
        container: One of `STREAMING_CONTAINERS`.
        stream_id: The container's number for the video.
    """
    if container == "asf":
        return _asf_break(file, stream_id)
    # A program stream (.mpg) counts nothing, so whole packets can go without a trace.
    return _transport_stream_break(file) if container == "mpegts" else 0


def _transport_stream_break(file: BinaryIO) -> float:
    """Packets have one length, start with a sync byte, and count to 16 within each stream."""
    head = file.read(9 * max(_TS_STRIDES))
    layouts = ((start, stride) for stride in _TS_STRIDES for start in range(stride))
    start, stride = next(((a, b) for a, b in layouts if head[a::b][:8] == bytes([_TS_SYNC]) * 8), (0, _TS_PACKET))
    file.seek(start)
    counters: dict[int, int] = {}
    while len(data := file.read(stride * _TS_PACKETS_AT_ONCE)) >= _TS_PACKET:
        count = (len(data) - _TS_PACKET) // stride + 1
        header = np.ndarray((count, 6), np.uint8, data, 0, (stride, 1)).T.astype(int)
        broken = (header[0] != _TS_SYNC) | (header[1] & 0x80 > 0)  # or flagged by the receiver
        pid = (header[1] & 0x1F) << 8 | header[2]
        counted = (header[3] & 0x10 > 0) & (pid != _TS_NULL_PID) & ~broken  # only packets with a payload count
        for one in np.unique(pid[counted]).tolist():
            rows = np.flatnonzero(counted & (pid == one))
            counter = header[3, rows] & 15
            broken[rows] = np.diff(counter, prepend=counters.get(one, counter[0] - 1)) % 16 != 1
            counters[one] = counter[-1]
        if broken.any():
            return start + stride * int(broken.argmax())
        start += len(data)
    return math.inf


def _asf_break(file: BinaryIO, stream_id: int) -> float:
    """Packets have one length, and their payloads number the frames to 256."""
    header = file.read(24)
    header += file.read(min(int.from_bytes(header[16:], "little"), 2**24))
    if (found := header.find(_ASF_FILE_PROPERTIES)) < 0:
        return 0
    size = int.from_bytes(header[found + 92 : found + 96], "little")
    at, last = file.seek(int.from_bytes(header[16:24], "little") + 50), None  # past the data object's own header
    count = int.from_bytes(header[found + 56 : found + 64], "little") or math.inf  # 0 in a live recording
    while count > 0 and size and len(packet := file.read(size)) == size:
        payloads = _asf_payloads(packet)
        if not payloads:
            return at
        for stream, frame in payloads:
            if stream == stream_id:
                if last is not None and (frame - last) % 256 > 1:
                    return at
                last = frame
        at, count = at + size, count - 1
    return math.inf


def _asf_payloads(packet: bytes) -> list[tuple[int, int]]:
    """The stream and the frame number of each payload in a data packet; none if it is not one."""
    at = 1 + (packet[0] & 15) if packet[0] & 0x80 else 0  # error correction

    def take(length_type: int) -> int:
        nonlocal at
        start, at = at, at + _ASF_FIELD_BYTES[length_type & 3]
        return int.from_bytes(packet[start:at], "little")

    packet_types, payload_types = take(1), take(1)
    for length_type in (packet_types >> 5, packet_types >> 1, packet_types >> 3, 3, 2):
        take(length_type)  # length, sequence, padding, time, duration
    several = take(1) if packet_types & 1 else 1
    payloads = []
    for _ in range(several & 63):
        payloads.append((take(1) & 0x7F, take(payload_types >> 4)))
        take(payload_types >> 2)  # the offset in the frame
        for length_type in (payload_types, several >> 6):  # data that each part of a frame repeats, then the part
            length = take(length_type)
            at += length
    return payloads if at <= len(packet) and all(stream for stream, _ in payloads) else []
