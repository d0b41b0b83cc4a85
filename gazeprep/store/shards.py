"""Zarr's shard layout: the chunks, an (offset, length) pair for each, and the checksum of those pairs."""

from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import sync_file
from gazeprep.store.codecs import seal

ABSENT = 2**64 - 1


def index_bytes(shard_size: int) -> int:
    """The size of the index at the end of a shard with this many rows."""
    return 16 * shard_size + 4


def parse_index(tail: bytes) -> Array:
    """The offset and the length of each row's chunk, as (shard_size, 2), from the index at a shard's end."""
    return np.frombuffer(tail[:-4], "<u8").reshape(-1, 2)


class ShardWriter:
    """Streams chunks to a file, so that a worker holds one image at a time."""

    def __init__(self, path: Path, shard_size: int):
        self.path = path
        self._file = path.open("wb")
        self._index = np.full((shard_size, 2), ABSENT, "<u8")

    def add(self, slot: int, chunk: bytes) -> None:
        """Append the chunk of the shard's row number `slot`."""
        self._index[slot] = self._file.tell(), len(chunk)
        self._file.write(chunk)

    def finish(self) -> None:
        """Append the index, and wait until the file is on disk."""
        self._file.write(seal(self._index.tobytes()))
        sync_file(self._file)

    def close(self) -> None:
        """Close the file, finished or not."""
        self._file.close()
