"""What lies beside a store while it is written: the lock, the sibling and the scratch files."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gazeprep._util.durable import publish
from gazeprep.errors import GazeprepError

log = logging.getLogger(__name__)


def work_folder(store: Path) -> Path:
    return store.with_name(f"{store.name}.work")


def damage_note(store: Path) -> Path:
    """Where `verify` tells the next build what to repair."""
    return store.with_name(f"{store.name}.damaged.json")


class Workspace:
    """Each step is one rename, so that a crash between any two leaves a state that the next writer understands."""

    def __init__(self, store: Path):
        if store.is_mount():
            raise GazeprepError(
                f"{store} is a mount point, and a store is put in place by renaming: name a folder in it"
            )
        self.store = store
        self.folder = work_folder(store)
        self.sibling = self.folder / "next"  # replaces a complete store
        # Tasks publish by renaming out of here. The next writer deletes it, which cuts off those of a dead one.
        self.scratch = self.folder / f"scratch-{uuid.uuid4().hex}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with the process."""
        self.store.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.store.parent, os.W_OK) and self.store.exists():
            yield  # a read-only cache can still be found up to date
            return
        lock = FileLock(self.store.with_name(f".{self.store.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for the other process that is writing %s", self.store)
            lock.acquire()
        try:
            for stale in list(self.folder.glob("scratch-*")):
                self.discard(stale)
            retired = self.folder / "retired"
            if retired.exists() and not self.store.exists():  # died between the two renames of a swap
                publish(self.sibling if self.sibling.exists() else retired, self.store)
            self.discard(retired)
            self.scratch.mkdir(parents=True)
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            if self.folder.is_dir() and not any(self.folder.iterdir()):
                self.folder.rmdir()
            lock.release()

    def records(self, plan_id: str) -> Path:
        return self.folder / f"records-{plan_id}"

    def leftovers(self) -> list[Path]:
        """Stores of interrupted builds with other plans, whose finished rows can still be taken over."""
        return sorted(self.folder.glob("leftover-*"))

    def set_aside(self, unfinished: Path) -> None:
        publish(unfinished, self.folder / f"leftover-{uuid.uuid4().hex}")

    def swap(self, finished: Path) -> None:
        if self.store.exists():
            publish(self.store, self.folder / "retired")
        publish(finished, self.store)

    def discard(self, path: Path) -> None:
        """Rename first: a half-deleted folder must not pass for what it was."""
        if path.exists():
            doomed = self.folder / f"scratch-{uuid.uuid4().hex}"
            path.rename(doomed)
            shutil.rmtree(doomed, ignore_errors=True)

    def clear(self) -> None:
        if self.scratch.exists():
            damage_note(self.store).unlink(missing_ok=True)
            for pattern in ("scratch-*", "records-*", "leftover-*", "next", "retired"):
                for entry in list(self.folder.glob(pattern)):
                    self.discard(entry)
