"""Hints beside a store that spare a build from reading unchanged media. Losing them costs one read, nothing more.

A file's *stamp* is a hash of its size, inode, modification time and change time. The hints say which digest of the
content belongs to each stamp.
"""

import io
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gazeprep._util.archives import shared_indexes
from gazeprep._util.arrays import Array, lookup
from gazeprep._util.durable import publish, write_file
from gazeprep._util.outputs import starts_with
from gazeprep.datasets.release import Release
from gazeprep.store.reader import Store
from gazeprep.store.workspace import Workspace

_COPIES = 3  # of the raw data whose stamps are remembered


@dataclass
class Stamps:
    """Which content the file with each stamp had, and where a store's rows last came from."""

    stamps: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # the newest first
    digests: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    store_id: str = ""
    origin: str = ""

    @classmethod
    def load(cls, store: Path) -> "Stamps":
        """The hints beside a store; none if they are missing or damaged."""
        try:
            with np.load(_file(store)) as saved:
                return cls(saved["stamps"], saved["digests"], str(saved["store_id"]), str(saved["origin"]))
        except (OSError, ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile):
            return cls()

    def origin_of(self, store: Store) -> Path | None:
        """The raw data or the store that `store` was last made from, if that is known."""
        return Path(self.origin) if self.store_id == store.attrs.id else None

    def fill_in(self, rows: Array) -> None:
        """Set `media_digest` in the rows whose stamp is known."""
        found = lookup(rows["stamp"], self.stamps)
        rows["media_digest"][found >= 0] = self.digests[found[found >= 0]]

    def add(self, rows: Array) -> None:
        """Remember the `stamp` and `media_digest` of the rows that have both."""
        known = (rows["stamp"] != 0) & (rows["media_digest"] != 0)
        stamps, first = np.unique(rows["stamp"][known], return_index=True)
        older = ~np.isin(self.stamps, stamps)
        self.stamps = np.concatenate([stamps, self.stamps[older]])
        self.digests = np.concatenate([rows["media_digest"][known][first], self.digests[older]])

    def save(self, workspace: Workspace, rows: int) -> None:
        """Write the hints beside a store of this many rows, unless its folder is read-only."""
        if not workspace.scratch.is_dir():
            return
        data, most = io.BytesIO(), _COPIES * rows
        names = {"store_id": self.store_id, "origin": os.fspath(self.origin)}
        np.savez(data, stamps=self.stamps[:most], digests=self.digests[:most], **names)  # type: ignore[arg-type]
        file = _file(workspace.store)
        is_ours = starts_with(file, b"stamps.npy", within=30)  # else it is somebody's file, and there are no hints
        if not file.exists() or (is_ours and file.read_bytes() != data.getvalue()):
            write_file(workspace.scratch / "stamps", data.getvalue())
            publish(workspace.scratch / "stamps", file)


def _file(store: Path) -> Path:
    return store.with_name(f".{store.name}.stamps")


@contextmanager
def reader_hints(release: Release, store: Path) -> Iterator[None]:
    """Give the reader a folder beside the store for its own hints. They go if the build leaves no store."""
    folder = release.hints = store.with_name(f".{store.name}.gazeprep-hints")
    try:
        with shared_indexes(release.root, folder / "archive"):
            yield
    finally:
        with suppress(OSError):
            folder.rmdir()  # if nothing was worth keeping
        if not store.exists():
            shutil.rmtree(folder, ignore_errors=True)
