"""A lab's own media files: finding them, naming them in keys, and asking them for their size and times."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np

from gazeprep import __version__
from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, opening
from gazeprep.datasets.files import visible_entries
from gazeprep.media.content import stamp_of
from gazeprep.media.headers import MediaError, open_media, picture_header
from gazeprep.media.video_index import probe_video

VIDEOS = (".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv")
# The last four cannot be decoded. They are listed so that they are reported, not passed over.
PICTURES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", ".avif", ".gif", ".heic", ".heif")
# How `predict` ends the names of the pictures and videos that it draws on.
OVERLAYS: tuple[str, str] = (".gaze.jpg", ".gaze.mp4")
_UNSAFE = re.compile(r"[%/\\\x00-\x1f\x7f\udc80-\udcff]|^\.(?=\.?$)")


def is_video(name: str) -> bool:
    """Whether a file's name ends like a video's."""
    return name.lower().endswith(VIDEOS)


def is_media(name: str) -> bool:
    """Whether a file's name ends like a picture's or a video's."""
    return name.lower().endswith(VIDEOS + PICTURES)


def is_overlay(name: str) -> bool:
    """Whether a file's name is that of an overlay, which is never a sample."""
    return name.lower().endswith(OVERLAYS)


def key_field(text: str) -> str:
    """`text` as one field of a key; `urllib.parse.unquote` leads back."""
    return _UNSAFE.sub(lambda match: "%2E" if match[0] == "." else quote(os.fsencode(match[0]), safe=""), text)


def media_below(root: Path) -> Iterator[str]:
    """The pictures and videos at any depth, relative to `root`. Hidden entries, stores and overlays are left out."""
    pending, seen = [root], set()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in seen:  # links may lead in a circle
            continue
        seen.add(real)
        # Links go first onto the stack, so that a folder is found under its own name before a link's.
        for entry in sorted(visible_entries(folder), key=lambda entry: not entry.is_symlink()):
            if entry.name.endswith(".zarr"):
                continue
            is_folder, is_file = False, True  # a link that cannot be followed is reported as a bad file
            with suppress(BadFile), opening(folder):
                is_folder, is_file = entry.is_dir(), entry.is_file()
            if is_folder:
                pending.append(Path(entry))
            elif is_file and is_media(entry.name) and not is_overlay(entry.name):
                yield Path(entry).relative_to(root).as_posix()


def relative_path(root: Path, cell: str) -> str:
    """The file that a table's cell names, relative to `root`; "" if it names none on this machine."""
    if not cell or re.search(r"[\x00-\x1f]|^[A-Za-z]:[/\\]|^\w+://|[^/\\]{256}", cell):
        return ""
    path = posixpath.normpath(cell.replace("\\", "/"))
    if not path.startswith("/"):
        return path
    file = Path(os.path.realpath(posixpath.dirname(path)), posixpath.basename(path))
    return os.path.relpath(file, root) if file.is_relative_to(root) or os.access(file, os.F_OK) else ""


def picture_size(path: Path) -> tuple[int, int] | None:
    """The upright width and height; None for a bad file, which the build reports when it gets there."""
    try:
        with open_media(path) as file:
            return picture_header(file).size
    except MediaError:
        return None


def probe(path: Path, hints: Path | None) -> tuple[list[tuple[int, int]] | None, Array, MediaError | None]:
    """A video's upright stored and shown size and its frame times, or why it has none. `hints` spare a whole read."""
    stamp = stamp_of(path.stat()) if hints and os.path.isfile(path) else 0  # noqa: PTH113
    hint = hints / f"{__version__}-{stamp:016x}.npz" if hints and stamp else None
    with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
        if hint:
            with np.load(hint) as saved:
                return [(width, height) for width, height in saved["sizes"].tolist()], saved["times"], None
    try:
        header, times = probe_video(path)
    except MediaError as error:
        return None, np.empty(0), error
    with suppress(OSError):  # the cache may be read-only
        if hint:
            hint.parent.mkdir(exist_ok=True)
            np.savez(hint, sizes=[header.size, header.shown_size], times=times)
    return [header.size, header.shown_size], times, None
