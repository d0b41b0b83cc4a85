"""A store's files, in a folder or an uncompressed zip. Reads name their offset, so forks and threads can share them.

The files are not mapped into memory: that was no faster, and would crash on a file that shrinks.
"""

import io
import os
import struct
import threading
import weakref
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from gazeprep._util.system import POSIX
from gazeprep.errors import StoreError

_OPEN_FILES = 128  # per process, over all stores


class _Descriptor:
    """An open file. It closes when the last reference goes, so that one thread cannot close it under another.

    Attributes:
        size: In bytes.
        read: Takes a length and an offset, as `os.pread` does.
        read_into: Takes buffers and an offset, as `os.preadv` does.
    """

    def __init__(self, path: str):
        number = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, number).atexit = False
        self.size = os.fstat(number).st_size
        self.read = partial(os.pread, number) if POSIX else partial(_seek_and_read, number, threading.Lock())
        # Windows lacks preadv, and so do Pythons that are built for old versions of macOS.
        self.read_into = partial(os.preadv, number) if hasattr(os, "preadv") else partial(_read_and_copy, self.read)


def _seek_and_read(number: int, lock: threading.Lock, length: int, offset: int) -> bytes:
    with lock:  # threads share the position; Windows has no forks that would
        os.lseek(number, offset, os.SEEK_SET)
        return os.read(number, length)


def _read_and_copy(read: Callable[[int, int], bytes], buffers: Sequence[Any], offset: int) -> int:
    data = io.BytesIO(read(sum(memoryview(buffer).nbytes for buffer in buffers), offset))
    return sum(data.readinto(buffer) for buffer in buffers)


# By owner and name, oldest first. Each step on it is atomic, so it needs no lock, which a fork could copy while held.
_descriptors: OrderedDict[tuple[bytes, str], _Descriptor] = OrderedDict()


class Files:
    """The files of the store at `path`, by relative name. A missing one raises FileNotFoundError."""

    def __init__(self, path: Path):
        self._path = str(path)
        self._owner = os.urandom(8)
        self._members = zip_members(path, str(path)) if path.is_file() else None
        self._starts: dict[str, int] = {}

    def __del__(self, descriptors: dict[tuple[bytes, str], _Descriptor] = _descriptors) -> None:
        for key in list(descriptors):
            if key[0] == self._owner:
                descriptors.pop(key, None)

    def read(self, name: str) -> bytes:
        """The whole file."""
        if self._members is None:
            return Path(self._path, name).read_bytes()
        return self.read_range(name, 0, self.size(name))

    def size(self, name: str) -> int:
        """The file's size in bytes."""
        return self._locate(name)[2]

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        """`length` bytes from `offset`, or fewer if the file ends first. A negative offset counts from the end."""
        descriptor, start, size = self._locate(name)
        offset = max(size + offset, 0) if offset < 0 else min(offset, size)
        return descriptor.read(min(length, size - offset), start + offset)

    def read_into(self, name: str, offset: int, buffers: Sequence[Any]) -> int:
        """Fill contiguous buffers in turn with the bytes from `offset`, without the GIL. Returns how many were read.

        In a zip the read may pass the member's end, so the caller must check what it gets.
        """
        descriptor, start, size = self._locate(name)
        return descriptor.read_into(buffers, start + offset) if offset < size else 0

    def _locate(self, name: str) -> tuple[_Descriptor, int, int]:
        if self._members is None:
            descriptor = self._open(name)
            return descriptor, 0, descriptor.size
        if name not in self._members:
            raise FileNotFoundError(name)
        descriptor = self._open("")
        header, size = self._members[name]
        if name not in self._starts:
            self._starts[name] = member_start(header, lambda at, length: descriptor.read(length, at))
        return descriptor, self._starts[name], min(size, descriptor.size)

    def _open(self, name: str) -> _Descriptor:
        """A file of the folder; or, for the empty name, the zip."""
        descriptor = _descriptors.get((self._owner, name))
        if descriptor is None:
            descriptor = _descriptors[self._owner, name] = _Descriptor(f"{self._path}/{name}" if name else self._path)
            if len(_descriptors) > _OPEN_FILES:
                _descriptors.popitem(last=False)
        return descriptor


def zip_members(file: Path | IO[bytes], shown: str) -> dict[str, tuple[int, int]]:
    """Read the directory of a packed store.

    Args:
        file: The zip.
        shown: Its name in messages.

    Returns:
        By name, the offset of each member's header and the size of its data, in bytes.

    Raises:
        StoreError: The file is not a whole, uncompressed zip.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise StoreError(
            f"{shown} is not a store: neither its folder nor a whole zip made by `gazeprep pack`"
        ) from None
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise StoreError(f"{shown} is a compressed zip, which cannot be read in place: unpack it first")
    return {member.filename: (max(member.header_offset, 0), member.file_size) for member in members}


def member_start(header: int, read: Callable[[int, int], bytes]) -> int:
    """The offset of a member's data, from that of its `header`. `read(offset, length)` gives bytes of the zip."""
    # The header has 30 bytes. Its last four are the lengths of the name and the extra field, which follow it.
    name_length, extra_length = struct.unpack("<HH", read(header + 26, 4).ljust(4, b"\0"))
    return int(header + 30 + name_length + extra_length)
