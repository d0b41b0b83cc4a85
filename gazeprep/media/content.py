"""Which content a media file has. Its digest decides; its stamp only tells that reading it again is needless."""

import hashlib
import os
import struct
import time
from typing import Any, BinaryIO, cast

import xxhash

_SECOND = 10**9
_known_digests: dict[int, int] = {}  # by stamp; several tasks may share a long video
_MOST_KNOWN = 4096


def stamp_of(stat: os.stat_result) -> int:
    """A hash of what the file system changes with every write; 0 for a file too new to be judged by that.

    A second write within one tick of the file system's clock would leave the times as they are.
    """
    tick = _SECOND // 20 if stat.st_ctime_ns % _SECOND else 2 * _SECOND
    if time.time_ns() - stat.st_ctime_ns < tick:
        return 0
    fields = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    return xxhash.xxh3_64_intdigest(struct.pack("<4Q", *(value % 2**64 for value in fields)))


def digest_of(data: Any) -> int:
    """The 64-bit XXH3 of bytes, or of a contiguous array."""
    return xxhash.xxh3_64_intdigest(data)


def file_digest(file: BinaryIO, stamp: int) -> int:
    """`digest_of` a whole open file, which this process reads once for each stamp."""
    digest = _known_digests.get(stamp)
    if digest is None:
        digest = int(hashlib.file_digest(cast(Any, file), cast(Any, xxhash.xxh3_64)).hexdigest(), 16)
        if len(_known_digests) >= _MOST_KNOWN:
            _known_digests.clear()
        if stamp:
            _known_digests[stamp] = digest
    return digest
