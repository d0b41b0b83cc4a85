"""Listing and reading a release's files, and telling a bad file from a failing disk."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from gazeprep._util.file_errors import FILE_ERRNOS
from gazeprep.errors import GazeprepError


class BadFile(GazeprepError):
    """A file that is missing or whose content cannot be used. `detail` holds no path."""

    def __init__(self, path: Path, detail: str) -> None:
        super().__init__(path, detail)
        self.path, self.detail = path, detail

    def __str__(self) -> str:
        return f"{self.path}: {self.detail}"


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turns the errors that concern only this file into BadFile."""
    try:
        yield
    except OSError as error:
        if error.errno not in FILE_ERRNOS:
            raise
        raise BadFile(path, os.strerror(error.errno).lower()) from error


def read_text(path: Path) -> str:
    """Without a BOM and with "\\n" line ends. Bytes that are not UTF-8 spoil only their own line."""
    with opening(path):
        return path.read_text(encoding="utf-8-sig", errors="replace")


class Listing:
    """A folder's `folders` and `files`, each from lower-case name to true name. A missing folder is empty."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.path = path
        self.folders: dict[str, str] = {}
        self.files: dict[str, str] = {}
        try:
            with os.scandir(path) as scan:
                entries = sorted(islice(scan, limit), key=lambda entry: entry.name)
        except OSError as error:
            if error.errno not in FILE_ERRNOS:
                raise
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            try:
                if entry.is_dir():
                    self.folders[entry.name.lower()] = entry.name
                elif entry.is_file():
                    self.files[entry.name.lower()] = entry.name
            except OSError as error:  # a link that leads nowhere
                if error.errno not in FILE_ERRNOS:
                    raise

    def child(self, name: str) -> Path:
        """The path of an entry in whatever case it has; as spelt here if there is none."""
        return self.path / (self.folders.get(name.lower()) or self.files.get(name.lower(), name))

    def folders_like(self, pattern: str) -> dict[str, Path]:
        """The folders whose whole lower-case name matches, by that name."""
        return {name: self.path / true for name, true in self.folders.items() if re.fullmatch(pattern, name)}

    def files_like(self, pattern: str) -> dict[str, Path]:
        return {name: self.path / true for name, true in self.files.items() if re.fullmatch(pattern, name)}


def locate(folder: Path, *names: str) -> Path:
    """`folder/names...` in whatever case each has. Lists a folder only where the exact name is not in it."""
    for name in names:
        folder = folder / name if os.access(folder / name, os.F_OK) else Listing(folder).child(name)
    return folder


def holds_pictures(subject_folder: Path, pattern: str) -> bool:
    """Whether any subfolder that matches `pattern` has a JPEG. Stops at the first."""
    folders = Listing(subject_folder).folders_like(pattern).values()
    return any(Listing(folder).files_like(r".*\.jpe?g") for folder in folders)
