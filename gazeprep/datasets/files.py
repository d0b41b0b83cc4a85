"""Listing a release's folders, whatever the letter case of their names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gazeprep._util.bad_files import BadFile, opening


def visible_entries(folder: Path, limit: int | None = None) -> Iterator[os.DirEntry[str]]:
    """A folder's files and folders, sorted by name, without hidden ones and links that lead nowhere.

    Args:
        folder: The folder to list.
        limit: The most entries to look at.
    """
    with os.scandir(folder) as scan:
        entries = sorted(islice(scan, limit), key=lambda entry: entry.name)
    for entry in entries:
        hidden = entry.name.startswith(".") or entry.name == "__MACOSX"
        with suppress(BadFile), opening(folder):
            if not hidden and (entry.is_dir() or entry.is_file()):
                yield entry


class Listing:
    """A folder's `folders` and `files`, each from lower-case name to true name. A missing folder is empty.

    Args:
        path: The folder.
        limit: The most entries to look at.
    """

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.path = path
        self.folders: dict[str, str] = {}
        self.files: dict[str, str] = {}
        with suppress(BadFile), opening(path):
            for entry in visible_entries(path, limit):
                names = self.folders if entry.is_dir() else self.files
                names[entry.name.lower()] = entry.name

    def child(self, name: str) -> Path:
        """The path of an entry in whatever case it has; as spelt here if there is none."""
        return self.path / (self.folders.get(name.lower()) or self.files.get(name.lower(), name))

    def folders_like(self, pattern: str) -> dict[str, Path]:
        """The paths of the folders whose whole lower-case name matches a regular expression, by that name."""
        return {name: self.path / true for name, true in self.folders.items() if re.fullmatch(pattern, name)}

    def files_like(self, pattern: str) -> dict[str, Path]:
        """Like `folders_like`, for files."""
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
