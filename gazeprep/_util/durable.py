"""Writes that survive a crash: whole or not at all."""

import errno
import os
from pathlib import Path
from typing import IO

from gazeprep._util.system import POSIX
from gazeprep.errors import GazeprepError


def sync_file(file: IO[bytes]) -> None:
    """Wait until what was written to an open file is on disk."""
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Wait until a folder's list of names is on disk, where the system can do that."""
    if not POSIX:
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOTSUP):  # as some network shares answer
            raise
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes) -> None:
    """Write a file, and wait until it is on disk. Only `publish` makes that atomic."""
    with path.open("wb") as file:
        file.write(data)
        sync_file(file)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name. A folder that has the name already keeps its other entries."""
    if _is_folder(draft) and _is_folder(path) and any(path.iterdir()):
        if taken := first_collision(draft, path):
            raise FileExistsError(errno.EEXIST, "the name is taken", str(path / taken.relative_to(draft)))
        move_into(draft, path)
        draft.rmdir()
        sync_folder(path)
    else:
        draft.replace(path)
    sync_folder(path.parent)


def move_into(source: Path, target: Path, last: str = "") -> None:
    """Rename a file or folder. If both are folders, move the entries instead, and the one named `last` at the end."""
    if not (_is_folder(source) and _is_folder(target)):
        source.replace(target)
        return
    for entry in sorted(source.iterdir(), key=lambda entry: entry.name == last):
        move_into(entry, target / entry.name)
        if _is_folder(entry):
            entry.rmdir()


def first_collision(source: Path, target: Path) -> Path | None:
    """The first entry of `source` with which `move_into` would replace something, or None."""
    if not (_is_folder(source) and _is_folder(target)):
        return source if os.path.lexists(target) else None
    return next(filter(None, (first_collision(entry, target / entry.name) for entry in source.iterdir())), None)


def write_failure(error: OSError, writing: Path) -> GazeprepError:
    """The message for a failure while `writing` a file or folder."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return GazeprepError(f"cannot write {writing}: the disk is full")
    culprit = f" ({error.filename})" if error.filename else ""
    return GazeprepError(f"cannot write {writing}: {error.strerror or error}{culprit}")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
