"""Zips and tars, read in place. An `ArchivePath` treats them as folders, so that a reader need not know of them.

Member names are only ever looked up. Nothing is written under such a name.
"""

import errno
import io
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path, PosixPath
from typing import Any, BinaryIO, NamedTuple

import xxhash

from gazeprep._util.archives.archive import Archive, Job, jobs, open_archive
from gazeprep._util.archives.archive import close_archives as close_archives
from gazeprep._util.archives.archive import must_be_extracted as must_be_extracted
from gazeprep._util.archives.formats import Damaged, Kind, Member
from gazeprep._util.file_errors import BadFile
from gazeprep._util.system import require_posix

_SUFFIX = re.compile(r"\.(zip|tar)(?=/|\Z)", re.IGNORECASE)
_FOLDERS = (Kind.FOLDER, Kind.PACKED_FOLDER)
_MOST_BYTES = 512 * 2**20  # of a member, which is read whole
_LARGE_BYTES = 16 * 2**20  # beyond any picture of a published dataset


class MemberStat(NamedTuple):
    """Like `os.stat_result`. The times are the archive's, and the inode stands for the member's place in it."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: int


class Entry(NamedTuple):
    """Like `os.DirEntry`."""

    name: str
    kind: int

    def is_dir(self) -> bool:
        """Whether it is a folder."""
        return self.kind in _FOLDERS

    def is_file(self) -> bool:
        """Whether it is a file."""
        return not self.is_dir()


class _MemberFile(io.BytesIO):
    stat: MemberStat


class _Found(NamedTuple):
    archive: Archive
    name: bytes
    member: Member
    stat: MemberStat


class ArchivePath(PosixPath):
    """A path for reading that may lead through an archive, such as MPIIFaceGaze.zip/MPIIFaceGaze/p00/p00.txt.

    A .tar.gz inside the archive is also the folder of that name. A cut or unreadable archive raises GazeprepError,
    and a damaged member BadFile.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (str(self), jobs.get(str(on_disk(self))))

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        """A `MemberStat`, or outside an archive the usual one."""
        found = self._find()
        return found.stat if found else Path(self).stat(follow_symlinks=follow_symlinks)

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        """Whether it is a file or a folder."""
        return bool(self._mode())

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        """Whether it is a folder. The archive itself is one."""
        return stat.S_ISDIR(self._mode())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        """Whether it is a file."""
        return stat.S_ISREG(self._mode())

    def iterdir(self) -> Generator["ArchivePath", None, None]:
        """The folder's entries."""
        return (self / entry.name for entry in folder_entries(self))

    def open(self, mode: str = "r", buffering: int = -1, *text_args: Any, **text_options: Any) -> Any:  # type: ignore[override]
        """Open the file for reading."""
        found = self._find()
        if found is None:
            return Path(self).open(mode, buffering, *text_args, **text_options)
        if found.member.kind in _FOLDERS:
            raise self._error(errno.EISDIR)
        if mode not in ("r", "rb"):
            raise self._error(errno.EROFS)
        if found.member.size > _MOST_BYTES:
            raise BadFile(self, "is too large to be read inside an archive: extract it")
        try:
            read = _read_large if found.member.size > _LARGE_BYTES else type(found.archive).read
            file = _MemberFile(read(found.archive, found.member))
        except Damaged:
            raise BadFile(self, "is damaged in its archive") from None
        file.stat = found.stat
        return file if mode == "rb" else io.TextIOWrapper(file, *text_args, **text_options)

    def _mode(self) -> int:
        try:
            return int(self.stat().st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def _find(self) -> _Found | None:
        """None outside an archive. Raises FileNotFoundError for a name that the archive lacks."""
        text = str(self)
        if (outer := _archive_in(text)) is None:
            return None
        file, of_file = outer
        archive, name, member = open_archive(file, of_file).find(os.fsencode(text[len(file) + 1 :]))
        if member is None:
            raise self._error(errno.ENOENT)
        mode = stat.S_IFDIR if member.kind in _FOLDERS else stat.S_IFREG
        inode = xxhash.xxh3_64_intdigest(archive.identity.encode() + name)
        of_member = MemberStat(mode, member.size, of_file.st_mtime_ns, of_file.st_ctime_ns, inode)
        return _Found(archive, name, member, of_member)

    def _error(self, code: int) -> OSError:
        return OSError(code, os.strerror(code), str(self))


def through_archives(path: Path) -> Path:
    """An `ArchivePath` if `path` is a .zip or a .tar, or leads into one; else `path` itself."""
    if not _archive_in(str(path)):
        return path
    require_posix("Reading raw data inside an archive")
    return ArchivePath(path)


def on_disk(path: Path) -> Path:
    """The archive that `path` is or leads into; else `path` itself."""
    found = _archive_in(str(path))
    return Path(found[0] if found else path)


def in_archive(path: Path) -> bool:
    """Whether `path` is read from an archive, so that only its own methods can open it."""
    return isinstance(path, ArchivePath) and _archive_in(str(path)) is not None


def folder_entries(folder: Path, limit: int | None = None) -> list[os.DirEntry[str] | Entry]:
    """The entries of a folder on disk or in an archive, or the first `limit` of them.

    Those whose names start with a dot are left out, such as the "._00002.tar.gz" that macOS puts beside each file.
    """
    if isinstance(folder, ArchivePath) and (found := folder._find()):
        return [Entry(os.fsdecode(name), kind) for name, kind in found.archive.index.children(found.name, limit)]
    with os.scandir(folder) as scan:
        return list(islice((entry for entry in scan if not entry.name.startswith(".")), limit))


def stat_of(file: BinaryIO) -> Any:
    """`os.fstat` of an open file, or the `MemberStat` of an open member."""
    return file.stat if isinstance(file, _MemberFile) else os.fstat(file.fileno())


def packed_folders(folder: Path) -> list[Path]:
    """The subfolders that are .tar.gz files in an archive. The first look into one decompresses all of it."""
    entries = folder_entries(folder) if in_archive(folder) else []
    return [folder / it.name for it in entries if isinstance(it, Entry) and it.kind == Kind.PACKED_FOLDER]


@contextmanager
def shared_indexes(path: Path, folder: Path | None = None) -> Iterator[None]:
    """Let every process that is sent a path into the same archive use this one's index. Outside one, do nothing.

    Args:
        path: Any path.
        folder: A folder for nothing but indexes; by default a temporary one. Those of packed folders stay in it for
            the next job, until the archive changes.
    """
    if not in_archive(path):
        yield
        return
    file = on_disk(path)
    archive = open_archive(str(file), file.stat())
    with tempfile.TemporaryDirectory() as temporary:
        folder = folder or Path(temporary)
        jobs[archive.path] = Job(folder, uuid.uuid4().hex)
        try:
            with suppress(OSError):  # beside a read-only store
                folder.mkdir(parents=True, exist_ok=True)
            archive.index.save(folder / archive.identity)
            yield
        finally:
            jobs.pop(archive.path, None)
            close_archives()
            with suppress(OSError):
                for saved in folder.iterdir():
                    if not re.fullmatch(rf"{archive.identity}-\w+", saved.name):
                        saved.unlink()
                folder.rmdir()


def _archive_in(path: str) -> tuple[str, os.stat_result] | None:
    """The first file named like an archive on the way to `path`, with its `stat`."""
    for match in _SUFFIX.finditer(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            of_file = os.stat(path[: match.end()])  # noqa: PTH116
            if stat.S_ISREG(of_file.st_mode):
                return path[: match.end()], of_file
    return None


def _unpickled(path: str, job: Job | None) -> ArchivePath:
    archive = str(on_disk(Path(path)))
    if job and jobs.get(archive) != job:
        close_archives()  # an earlier job has deleted the files that they were read from
        jobs[archive] = job
    return ArchivePath(path)


@lru_cache(maxsize=1)
def _read_large(archive: Archive, member: Member) -> bytes:
    """A file that annotates a whole release is opened for every subject."""
    return archive.read(member)
