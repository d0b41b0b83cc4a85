"""Checking every chunk of a store."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep._util.threads import in_threads
from gazeprep.errors import StoreError
from gazeprep.store.reader import Store, open_store
from gazeprep.store.schema import crc_name, view_of
from gazeprep.store.shards import ABSENT, index_bytes
from gazeprep.store.workspace import damage_note
from gazeprep.view_table import get_view

log = logging.getLogger(__name__)
_THREADS = 4


@dataclass(frozen=True)
class Damage:
    """A damaged or missing file, relative to the store, and the rows from `start` to before `stop` that need it."""

    file: str
    start: int
    stop: int


@dataclass(frozen=True)
class Verdict:
    """What `verify` found among a store's `files`."""

    store: Path
    files: int
    damaged: list[Damage]

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.damaged

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, for JSON."""
        return {"store": str(self.store), "ok": self.ok, "files": self.files, "damaged": [*map(asdict, self.damaged)]}

    def __str__(self) -> str:
        if self.ok:
            return f"{self.store}: all {self.files} files are intact"
        lines = [f"  {d.file}" + (f" (rows {d.start} to {d.stop - 1})" if d.stop else "") for d in self.damaged]
        advice = "Run the command that built or pulled the store again. It repairs only these files."
        return "\n".join([f"{self.store}: {len(lines)} of {self.files} files are damaged or missing", *lines, advice])


def verify(store: PathLike | Store) -> Verdict:
    """Check every file of a store. If any is damaged, a note beside the store tells the next build what to repair.

    This reads all images and labels. Running the store's `build` or `pull` again repairs the damaged files.

    Args:
        store: The store, its folder or its zip.

    Returns:
        The damaged files, with the rows that need them.
    """
    store = open_store(store)
    damaged = find_damage(store) + find_bad_geometry(store)
    note = damage_note(store.path)
    try:
        if damaged and store.path.is_dir():
            note.write_bytes(json.dumps({"id": store.attrs.id, "damaged": [*map(asdict, damaged)]}).encode())
        elif note.exists():
            note.unlink()
    except OSError as error:
        log.warning("cannot update %s (%s): repair the store with `build --recheck`", note, error.strerror)
    return Verdict(store.path, len(store.file_names()), damaged)


def noted_damage(store: Store) -> list[Damage]:
    """What an earlier `verify` noted, and the files that are missing. Reads no chunk."""
    if not store.path.is_dir():
        return []
    present = {
        f"{name}/{entry.name}"
        for name in store.attrs.nodes
        if (store.path / name).is_dir()
        for entry in (store.path / name).iterdir()
    }
    damaged = [damage for damage, _ in file_checks(store) if damage.file not in present]
    try:
        note = json.loads(damage_note(store.path).read_bytes())
    except (FileNotFoundError, ValueError):
        return damaged
    return damaged + ([Damage(**entry) for entry in note["damaged"]] if note["id"] == store.attrs.id else [])


def find_damage(store: Store) -> list[Damage]:
    """Read every file below the root, and list those that fail their checks."""

    def failure(job: tuple[Damage, Callable[[], object]]) -> Damage | None:
        try:
            job[1]()
        except StoreError:
            return job[0]
        return None

    jobs = file_checks(store)
    results = progress_bar("verifying", len(jobs), "files", items=in_threads(failure, jobs, _THREADS))
    return [damage for damage in results if damage]


def find_bad_geometry(store: Store) -> list[Damage]:
    """The good rows that lack a finite rotation, warp or box, or a label that their camera frame has."""
    damaged = []
    for view, index in product(store.views, range(store.label_chunks)):
        rows = slice(index * store.label_chunk, (index + 1) * store.label_chunk)
        try:
            wrong = _lacks_geometry(store, view, rows) & store.good(view, rows)
        except StoreError:
            continue  # that file is damaged, which is reported as such
        file = store.label_file(f"{view}/rotation", index)
        damaged += [Damage(file, row, row + 1) for row in (rows.start + np.flatnonzero(wrong)).tolist()]
    return damaged


def _lacks_geometry(store: Store, view: str, rows: slice) -> Array:
    def known(name: str) -> Array:
        return finite_rows(store.read(name, rows))

    needed = [name for name in get_view(view).geometry_arrays if name in store]
    if store.recipe.prenormalized:  # whose warp from the camera's picture is not published
        needed.remove(f"{view}/warp")
    lacking = ~np.all([known(name) for name in needed], axis=0)
    for label in ("gaze", "head"):
        lacking |= known(f"camera/{label}") & ~known(f"{view}/{label}")
    return lacking


def file_checks(store: Store) -> list[tuple[Damage, Callable[[], object]]]:
    """For each file below the root: what its loss would spoil, and a call that raises StoreError if it is damaged.

    A chunk's check needs the metadata in place, and a shard's the label chunks; they come in that order.
    """
    rows = len(store)
    jobs: list[tuple[Damage, Callable[[], object]]] = []
    for name in store.attrs.nodes:
        # Label chunks cannot be checked without their array's metadata; nothing depends on the other nodes'.
        jobs.append((Damage(f"{name}/zarr.json", 0, rows if name in store.columns else 0), partial(store.node, name)))
    for name in store.columns:
        for index, start in enumerate(range(0, rows, store.label_chunk)):
            damage = Damage(store.label_file(name, index), start, min(start + store.label_chunk, rows))
            jobs.append((damage, partial(store.chunk, name, index)))
    for name in store.recipe.images:
        for shard, start in enumerate(range(0, rows, store.shard_size)):
            damage = Damage(store.shard_file(name, shard), start, min(start + store.shard_size, rows))
            jobs.append((damage, partial(_check_shard, store, name, damage)))
    return jobs


def _check_shard(store: Store, name: str, shard: Damage) -> None:
    rows = slice(shard.start, shard.stop)
    index: Array = store.shard_index(shard.file)
    try:
        good = store.good(view_of(name), rows)
        crcs = store.read(crc_name(name), rows).tolist()
    except StoreError:
        return  # those labels are reported, and spoil these rows too
    for slot in np.flatnonzero(good).tolist():
        store.encoded(name, shard.start + slot, crcs[slot])
    filled = index[:, 0] != ABSENT
    if filled.sum() != good.sum() or index[filled, 1].sum() + index_bytes(len(index)) != store.files.size(shard.file):
        raise StoreError(f"{store.path / shard.file} holds more than the images of its rows")
