"""Writes that survive a crash: whole or not at all."""

import os
from pathlib import Path
from typing import IO


def sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        sync_file(file)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name."""
    draft.replace(path)
    sync_folder(path.parent)
