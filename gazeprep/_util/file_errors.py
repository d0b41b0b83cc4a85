"""Telling a bad file, which costs only its own samples, from a failing disk, which must stop the job."""

import codecs
import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gazeprep.errors import GazeprepError

# These concern one file. Any other error (EIO, ESTALE, ...) concerns the disk, and must not pass for bad data.
FILE_ERRNOS = frozenset(
    {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}
)
MAX_TEXT_BYTES = 512 * 2**20
_NO_TEXT = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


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


def read_bytes(path: Path) -> bytes:
    """A file's bytes. Raises BadFile as `opening` does."""
    with opening(path):
        return path.read_bytes()


def read_user_text(path: Path) -> str:
    """The text of a file that a person saved as UTF-8, UTF-16 or Western Windows text, with "\\n" line ends.

    Raises:
        BadFile: As for `opening`, or the file is too large.
    """
    from bs4 import UnicodeDammit

    with opening(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise BadFile(path, f"is beyond the limit of {MAX_TEXT_BYTES >> 20} MiB for a text file; split it")
        content = path.read_bytes()
    if content in _NO_TEXT:  # which UnicodeDammit takes for a failure to decode, and logs
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return re.sub(r"\r\n?", "\n", text or "")


@contextmanager
def reading_as(path: Path, kind: str) -> Iterator[BinaryIO]:
    """Open a file for a library to parse.

    Raises:
        BadFile: As for `opening`, or the library fails. The error says that the file is no readable `kind`.
        OSError: The disk fails.
    """
    with opening(path), path.open("rb") as file:
        try:
            yield file
        except Exception as error:  # parsers raise all kinds
            if isinstance(error, GazeprepError | MemoryError) or getattr(error, "errno", None) == errno.EIO:
                raise
            cause = " ".join(str(error).replace(str(path), path.name).split())[:200]
            raise BadFile(path, f"is not a readable {kind} ({cause})") from error
