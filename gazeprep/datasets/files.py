"""Listing a release's folders, whatever the letter case of their names."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gazeprep._util.archives import folder_entries
from gazeprep._util.file_errors import BadFile, opening


def visible_entries(folder: Path, limit: int | None = None) -> list[Any]:
    """A folder's `folder_entries`, sorted by name, without the hidden ones.

    Args:
        folder: The folder to list.
        limit: The most entries to look at.
    """
    entries = sorted(folder_entries(folder, limit), key=lambda entry: entry.name)
    return [entry for entry in entries if entry.name != "__MACOSX"]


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
                with suppress(BadFile), opening(path):  # a link that cannot be followed is left out
                    if entry.is_dir():
                        self.folders[entry.name.lower()] = entry.name
                    elif entry.is_file():
                        self.files[entry.name.lower()] = entry.name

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


def pictures_in(subject_folder: Path, pattern: str) -> dict[str, Path]:
    """The JPEGs in the subfolders that match `pattern`, by "subfolder/file" in lower case."""
    return {
        f"{folder_name}/{name}": path
        for folder_name, folder in Listing(subject_folder).folders_like(pattern).items()
        for name, path in Listing(folder).files_like(r".*\.jpe?g").items()
    }
