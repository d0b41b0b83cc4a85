"""One version of an archive on disk, and the .tar.gz files inside it."""

import errno
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from gazeprep._util.archives.formats import (
    Damaged,
    Kind,
    Member,
    Unsupported,
    inflated,
    member_chunks,
    tar_members,
    zip_members,
)
from gazeprep._util.archives.index import PACKED_SUFFIX, Index
from gazeprep.errors import GazeprepError

_ANNOTATIONS = (b".json", b".txt", b".csv", b".xml", b".mat")
_MOST_COPIED_BYTES = 2**20
_GZIP = 16 + zlib.MAX_WBITS


class Job(NamedTuple):
    """Processes that read one archive together."""

    folder: Path  # through which they share its indexes
    name: str  # tells it from the next job with that folder


jobs: dict[str, Job] = {}  # by the archive's path
_opening = threading.Lock()


def must_be_extracted(path: object) -> GazeprepError:
    """The error for an archive that cannot be read in place."""
    return GazeprepError(f"{path} is an archive. Extract it and point --raw at the folder.")


class Archive:
    """A zip or a plain tar. Get one from `open_archive`.

    Attributes:
        path: The file.
        identity: A name that changes whenever the file does.
    """

    def __init__(self, path: str, identity: str):
        self.path, self.identity = path, identity
        self._file: BinaryIO | None = None
        self._lock = threading.RLock()
        self._index: Index | None = None
        self._last_packed = b""  # the next name is most likely in the same folder

    @property
    def index(self) -> Index:
        """Its members, from the job's folder if they are there."""
        with self._lock:
            if self._index is None:
                file = self.index_file()
                self._index = (file and Index.load(file)) or self._make_index()
            return self._index

    def index_file(self) -> Path | None:
        """Where the job keeps this index."""
        job = jobs.get(self.path)
        return job.folder / self.identity if job else None

    def find(self, path: bytes) -> tuple["Archive", bytes, Member | None]:
        """Look a name up, also inside packed folders. Returns the archive that has it, its name there, and itself."""
        above = self._last_packed
        if not (above and path.startswith(above + b"/")):
            member = self.index.find(path)
            packed, above = member, path
            while packed is None:
                above = above.rpartition(b"/")[0]
                packed = self.index.find(above)
            if packed.kind != Kind.PACKED_FOLDER:
                return self, path, member
            self._last_packed = above
        with _opening:
            inner = _packed_folder(self, above)
        name = (inner.top + path[len(above) :]).lstrip(b"/")
        return inner, name, inner.index.find(name)

    def read(self, member: Member) -> bytes:
        """A member's bytes. Raises Damaged."""
        return b"".join(member_chunks(self.file(), member))

    def file(self) -> BinaryIO:
        """The bytes that members' offsets count in."""
        with self._lock:
            self._file = self._file or _shared_file(os.open(self.path, os.O_RDONLY))
            return self._file

    def _make_index(self) -> Index:
        members = zip_members if self.path.lower().endswith(".zip") else tar_members
        with _explained(self.path):
            return Index.of(members(self.file()))


class PackedFolder(Archive):
    """A .tar.gz inside an archive, which can only be read from its start.

    Its index has copies of the annotations, so that only a task that needs its pictures decompresses it again. That
    goes into a temporary file without a name, which the system removes even if the process is killed.
    """

    def __init__(self, outer: Archive, name: bytes):
        self._outer, self._name = outer, name
        self._top: bytes | None = None
        super().__init__(outer.path, f"{outer.identity}-{xxhash.xxh3_64_hexdigest(name)}")

    @property
    def top(self) -> bytes:
        """The folder in it that has its own name; empty if its files lie at its top."""
        if self._top is None:
            name = self._name.rpartition(b"/")[2]
            self._top = name if self.index.find(name) else b""
        return self._top

    def read(self, member: Member) -> bytes:
        """A member's bytes, from the index if that has them."""
        copy = self.index.copy_of(member) if member.size else b""
        return super().read(member) if copy is None else copy and zlib.decompress(copy)

    def file(self) -> BinaryIO:
        """The decompressed tar."""
        with self._lock:
            return _decompressed(self._outer, self._name + PACKED_SUFFIX)

    def _make_index(self) -> Index:
        file = self.file()
        with _explained(f"{os.fsdecode(self._name + PACKED_SUFFIX)} in {self.path}"):
            index = Index.of(tar_members(file))
            for member in index.small_files(_ANNOTATIONS, _MOST_COPIED_BYTES):
                index.add_copy(member, zlib.compress(b"".join(member_chunks(file, member)), 1))
        if saved := self.index_file():
            index.save(saved)
        return index


def open_archive(path: str, stat: os.stat_result) -> Archive:
    """The archive at `path`, whose `stat` this is. A process indexes it once for as long as it stays the same."""
    with _opening:
        return _archive(path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))


def close_archives() -> None:
    """Give up this process's indexes and temporary files."""
    for cached in (_archive, _packed_folder, _decompressed):
        cached.cache_clear()


@lru_cache(maxsize=2)
def _archive(path: str, version: tuple[int, ...]) -> Archive:
    return Archive(path, xxhash.xxh3_64_hexdigest(repr(version).encode()))


def _decompress(outer: Archive, name: bytes) -> BinaryIO:
    member = outer.index.find(name)
    assert member
    with tempfile.TemporaryFile() as file, _explained(f"{os.fsdecode(name)} in {outer.path}"):
        try:
            file.writelines(inflated(member_chunks(outer.file(), member), _GZIP))
            file.flush()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise GazeprepError(
                f"{tempfile.gettempdir()} has no room for {os.fsdecode(name)}: set $TMPDIR to a larger folder"
            ) from None
        return _shared_file(os.dup(file.fileno()))


def _shared_file(descriptor: int) -> BinaryIO:
    """A file that closes when the last reference goes, so that one thread cannot close it under another."""
    file = open(descriptor, "rb", closefd=False)  # noqa: SIM115
    weakref.finalize(file, os.close, descriptor)
    return file


_packed_folder = lru_cache(maxsize=8)(PackedFolder)
_decompressed = lru_cache(maxsize=2)(_decompress)  # reading ahead reaches into the next one


@contextmanager
def _explained(shown: str) -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise GazeprepError(f"{shown} is cut short or damaged. Download it again.") from None
    except Unsupported:
        raise must_be_extracted(shown) from None
