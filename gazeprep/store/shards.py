"""Zarr's shard layout: the chunks, an (offset, length) pair for each, and the checksum of those pairs."""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import sync_file
from gazeprep.store.codecs import is_intact, seal

ABSENT = 2**64 - 1


def index_bytes(shard_size: int) -> int:
    return 16 * shard_size + 4


def parse_index(tail: bytes, shard_size: int) -> Array | None:
    """(offset, length) for each row, or None if the index is damaged."""
    if len(tail) != index_bytes(shard_size) or not is_intact(tail):
        return None
    return np.frombuffer(tail, "<u8", 2 * shard_size).reshape(shard_size, 2)


class ShardWriter:
    """Streams chunks to a file, so that a worker holds one image at a time."""

    def __init__(self, path: Path, shard_size: int):
        self.path = path
        self._file = path.open("wb", buffering=0)
        self._index = np.full((shard_size, 2), ABSENT, "<u8")
        self._offset = 0

    def add(self, slot: int, chunk: bytes) -> None:
        self._index[slot] = self._offset, len(chunk)
        self._write(chunk)

    def finish(self) -> None:
        self._write(seal(self._index.tobytes()))
        sync_file(self._file)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        self._offset += len(data)
        rest = memoryview(data)
        while rest:  # on a nearly full disk a write stops short, and only the next one fails
            rest = rest[self._file.write(rest) :]
