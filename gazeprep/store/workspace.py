"""What lies beside a store while it is written: the lock, the sibling and the scratch files."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gazeprep._util.durable import first_collision, move_into, publish, sync_folder, write_failure
from gazeprep._util.locks import locked
from gazeprep._util.system import require_posix
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.store.contents import foreign_entries

_KINDS = "scratch|records|leftover|pull"  # of the work folder's entries, each followed by an identifier


def work_folder(store: Path) -> Path:
    """Where a store's unfinished work is kept."""
    return store.with_name(f"{store.name}.work")


def damage_note(store: Path) -> Path:
    """Where `verify` tells the next build what to repair. If a user's file has that name, a hidden one serves."""
    note = store.with_name(f"{store.name}.damaged.json")
    while os.path.lexists(note) and not _is_damage_note(note):
        note = note.with_name(f".{note.name}")
    return note


def _is_damage_note(file: Path) -> bool:
    try:
        return bool(json.loads(file.read_bytes()).keys() >= {"id", "damaged"})
    except (OSError, ValueError, AttributeError):
        return False


class Workspace:
    """Each step is one rename, so that a crash between any two leaves a state that the next writer understands.

    Whatever else is in the store's folder stays there, through any replacement of the store. If the new store needs
    one of those names, the update stops before it replaces anything. Between the swap's two renames, the store reads
    as unfinished.

    Tasks publish their files by renaming them out of their own build's scratch folder. The next build deletes that
    folder first, so a task that outlives its driver cannot write into a later store.
    """

    def __init__(self, store: Path):
        if os.path.ismount(store):
            raise GazeprepError(
                f"{store} is a mount point, and a store is put in place by renaming: name a folder in it"
            )
        if store.suffix.lower() == ".zip" and not store.is_dir():
            raise UsageError(
                f"{store} is named like a zip, but a store is written as a folder: name one such as "
                f"{store.stem}.zarr, then make the zip with `gazeprep pack`"
            )
        self.store = store
        self.folder = work_folder(store)
        self.sibling = self.folder / "next"  # replaces a complete store
        self.retired = self.folder / "retired"  # the store that was replaced
        # Tasks publish by renaming out of here. The next writer deletes it, which cuts off those of a dead one.
        self.scratch = self.folder / f"scratch-{uuid.uuid4().hex}"

    @contextmanager
    def locked(self, may_only_read: bool = False) -> Iterator[None]:
        """Be the store's only writer, after finishing or clearing what a dead one left.

        Args:
            may_only_read: Whether to go on without a lock or a scratch folder beside a store that is read-only.

        Raises:
            GazeprepError: This is Windows, the disk failed, or the work folder is the user's and has an entry that a
                writer needs.
        """
        require_posix()
        if may_only_read and not os.access(self.store.parent, os.W_OK) and self.store.exists():
            yield  # a read-only cache can still be found up to date
            return
        try:
            with locked(self.store.with_name(f".{self.store.name}.lock"), self.store):
                if self._holds_a_store() and not self.entries(_KINDS):
                    raise GazeprepError(f"{self.folder} is not gazeprep's work folder: rename it, or the store")
                try:
                    self._recover()
                    yield
                finally:
                    self._tidy()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise write_failure(error, self.store) from None

    def records(self, build: str) -> Path:
        """The folder for the records of a build's finished shards. `build` is the id of its unfinished store."""
        return self.folder / f"records-{build.rpartition('-')[2]}"

    def entries(self, kinds: str) -> list[Path]:
        """The work folder's entries of these kinds, such as "records|leftover". Users' files are never among them."""
        return sorted(path for path in self.folder.glob("*") if re.fullmatch(rf"({kinds})-[0-9a-f]{{16,}}", path.name))

    def leftovers(self) -> list[Path]:
        """Stores of interrupted builds, whose finished rows can still be taken over."""
        return self.entries("leftover")

    def set_aside(self, unfinished: Path) -> None:
        """Make an unfinished store a leftover."""
        publish(self._emptied(unfinished), self.folder / f"leftover-{uuid.uuid4().hex}")

    def swap(self, finished: Path) -> None:
        """Put a finished store in place of the present one, and carry the foreign entries over."""
        if self.store.exists():
            self._require_room(self.store, foreign_entries(self.store, finished), finished)
            publish(self.store, self.retired)
        publish(finished, self.store)
        self.discard(self.retired)

    def discard(self, path: Path) -> None:
        """Delete the store, or an entry of the work folder. Foreign entries in a store end up in the store's folder."""
        if path.exists():
            doomed = self.folder / f"scratch-{uuid.uuid4().hex}"
            self._emptied(path).rename(doomed)  # a half-deleted folder must not pass for what it was
            shutil.rmtree(doomed, ignore_errors=True)

    def clear(self) -> None:
        """Delete all unfinished work, and the note of damage."""
        if self.scratch.exists():
            damage_note(self.store).unlink(missing_ok=True)
            for entry in (self.sibling, self.retired, *self.entries("records|leftover")):
                self.discard(entry)

    def _recover(self) -> None:
        stale = self.entries("scratch")
        self.scratch.mkdir(parents=True)
        for entry in stale:
            self.discard(entry)
        if self.retired.exists() and not self.store.exists():  # died between the two renames of a swap
            publish(self.sibling if self.sibling.exists() else self.retired, self.store)
        self.discard(self.retired)

    def _tidy(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        with suppress(OSError):
            if self._holds_a_store() and not self.entries(_KINDS):
                self.scratch.mkdir()  # tells the next writer that `next` and `retired` are not the user's
            self.folder.rmdir()

    def _holds_a_store(self) -> bool:
        return os.path.lexists(self.sibling) or os.path.lexists(self.retired)

    def _emptied(self, path: Path) -> Path:
        """Move a store's foreign entries to the store's folder, and return where the rest is."""
        if path.name.startswith(("scratch-", "records-")) and path != self.store:
            return path
        foreign = foreign_entries(path, self.store)
        if not foreign:
            return path
        if path == self.store:
            publish(path, self.retired)
            path = self.retired
        self._require_room(path, foreign, self.store)
        for name in foreign:
            (self.store / name).parent.mkdir(parents=True, exist_ok=True)
            move_into(path / name, self.store / name)
            sync_folder((self.store / name).parent)
        return path

    def _require_room(self, source: Path, foreign: list[Path], target: Path) -> None:
        for name in foreign:
            if taken := first_collision(source / name, target / name):
                raise GazeprepError(
                    f"{taken} is not the store's, and the new {self.store.name} needs that name. Move it away, and "
                    "run the command again."
                )
