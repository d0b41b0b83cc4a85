"""What is at the place where a store is to be written: an earlier store, interrupted builds, and hints."""

import os
import uuid
from pathlib import Path

import xxhash

from gazeprep.options import WritingOptions
from gazeprep.pipeline.assembly import Assembly
from gazeprep.pipeline.plan import Donor, Plan
from gazeprep.pipeline.reuse import open_donor
from gazeprep.pipeline.stamps import Stamps
from gazeprep.problems import Log
from gazeprep.store.attributes import Attributes
from gazeprep.store.reader import Store
from gazeprep.store.workspace import Workspace
from gazeprep.store.writer import finish_store

_AFRESH = "afresh-"


class Destination:
    """An interrupted build is resumed as any store is updated: it gets its labels, and gives the rows that it has.

    Args:
        workspace: Locked.
        here: The store at its path, finished or not.
        options: How it is to be written.
        verify: Whether to check every file of the complete store.

    Attributes:
        current: The complete store that is there.
        interrupted: What interrupted builds have finished.
        stamps: The hints.
    """

    def __init__(self, workspace: Workspace, here: Store | None, options: WritingOptions, verify: bool = False):
        self.workspace, self.path = workspace, workspace.store
        self.options = options
        self.is_writable = workspace.scratch.is_dir()
        self.stamps = Stamps.load(self.path)
        self.current = open_donor(here, verify) if here and here.attrs.complete else None
        self._rows = len(here) if here else 0
        self.interrupted: list[Donor] = []
        if not self.is_writable:
            return
        if (workspace.sibling / "zarr.json").exists():
            workspace.set_aside(workspace.sibling)
        unfinished = [self.path] if here and not self.current else []
        # Their shards may be links to those that have been found damaged since.
        suspect = verify or bool(self.current and self.current.is_damaged)
        for path in [*unfinished, *workspace.leftovers()]:
            self.interrupted.append(open_donor(self._with_labels(Store(path)), suspect))

    def donors(self) -> list[Donor]:
        """The stores here whose rows may be used. A build afresh uses only what such builds have made."""
        if self.options.overwrite:
            return [donor for donor in self.interrupted if donor.store.attrs.id.startswith(_AFRESH)]
        return [self.current, *self.interrupted] if self.current else self.interrupted

    def new_build_name(self, origin: Path | None) -> str:
        """The id that a store has until it is complete. It tells a later build where its rows came from."""
        return f"{_AFRESH if self.options.overwrite else ''}{_place(origin)}-{uuid.uuid4().hex[:16]}"

    def is_origin(self, store: Store, origin: Path) -> bool | None:
        """Whether a store here was last made from `origin`; None if that is not known."""
        if "-" in store.attrs.id:
            return _place(origin) in store.attrs.id
        before = self.stamps.origin_of(store)
        return None if before is None else before == origin

    def target(self) -> Path:
        """Where to write: in place, unless something is there that must stay whole meanwhile."""
        occupied = self.path.exists() and any(self.path.iterdir())
        return self.workspace.sibling if occupied else self.path

    def save_stamps(self, attrs: Attributes | None = None, origin: Path | None = None) -> None:
        """Write the hints; with the attributes of the complete store, also where it came from."""
        if attrs and origin:
            self.stamps.store_id, self.stamps.origin, self._rows = attrs.id, str(origin), attrs.rows
        self.stamps.save(self.workspace, self._rows)

    def confirm(self, plan: Plan, origin: Path | None) -> None:
        """Note that the current store is up to date, and clear what no other command could still resume."""
        self.stamps.add(plan.rows)
        self.save_stamps(self.current.store.attrs if self.current else None, origin)
        others = [donor.store for donor in self.interrupted]
        resumable = any(store.attrs.id.startswith(_AFRESH) or store.recipe != plan.recipe for store in others)
        if self.options.drop_missing or not resumable:
            self.workspace.clear()

    def _with_labels(self, store: Store) -> Store:
        """The interrupted store, with the labels of its finished shards."""
        records = self.workspace.records(store.attrs.id)
        if store.attrs.nodes and not records.exists():
            return store
        assembly = Assembly(store.path, store.attrs, records)
        self._rows = max(self._rows, len(store))
        self.stamps.add(assembly.rows)
        self.save_stamps()
        finish_store(store.path, assembly.attrs, Log(), self.workspace.scratch)
        self.workspace.discard(records)
        return Store(store.path)


def _place(origin: Path | None) -> str:
    return xxhash.xxh32_hexdigest(os.fsencode(origin or ""))
