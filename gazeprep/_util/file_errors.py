"""Telling a bad file, which costs only its own samples, from a failing disk, which must stop the job."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gazeprep.errors import GazeprepError

# These concern one file. Any other error (EIO, ESTALE, ...) concerns the disk, and must not pass for bad data.
FILE_ERRNOS = frozenset(
    {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}
)


class BadFile(GazeprepError):
    """A file that is missing or whose content cannot be used.

    Args:
        path: The file.
        detail: What is wrong with it. It holds no path, so that a store can keep it.
        missing: Whether there is no such file.
    """

    def __init__(self, path: Path, detail: str, missing: bool = False) -> None:
        super().__init__(path, detail, missing)
        self.path, self.detail, self.missing = path, detail, missing

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}"


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Wrap code that opens or reads `path`.

    Raises:
        BadFile: The file is missing, forbidden, a folder or a link that leads in a circle, or its name is too long.
        OSError: The disk fails.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in FILE_ERRNOS:
            raise
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        raise BadFile(path, os.strerror(error.errno).lower(), missing) from error


def read_text(path: Path) -> str:
    """A file's text, without a BOM and with "\\n" line ends. Bytes that are not UTF-8 become U+FFFD.

    Raises:
        BadFile: As for `opening`.
    """
    with opening(path):
        return path.read_text(encoding="utf-8-sig", errors="replace")
