"""Which rows a store gets, in which order, and where each comes from."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.datasets.release import Source
from gazeprep.errors import StoreError
from gazeprep.problems import Log
from gazeprep.recipe import Recipe
from gazeprep.store.inventory import IDENTITY
from gazeprep.store.reader import Store

_SMALLEST_SHARD, _LARGEST_SHARD = 4, 256
_FEWEST_SHARDS = 64  # so that a small plan still fills many cores
NONE = -1


class Action(IntEnum):
    """How a row is made."""

    DECODE = 0
    TAKE = 1  # whole, from a donor
    RELABEL = 2  # pixels from a donor, annotations from the raw data


PLANNED_ROW = np.dtype(
    [
        *IDENTITY,
        ("stamp", np.uint64),  # this and the next as in `datasets.frames.CONTENT`
        ("size_tells", bool),
        ("source", np.int32),  # an index into the plan's sources; NONE for a row without raw data
        ("source_row", np.int32),
        ("donor", np.int16),  # an index into the plan's donors; NONE if no store has this row
        ("donor_row", np.int64),
        ("action", np.uint8),
    ]
)


@dataclass
class Donor:
    """An existing store, whose rows a plan may take over."""

    store: Store
    rows: Array  # its inventory
    is_damaged: bool


@dataclass
class Plan:
    """All that the driver knows of the store to be written. It never holds annotations."""

    recipe: Recipe
    revisions: dict[str, int]
    card: dict[str, Any]  # the dataset's title, licence and so on
    rows: Array  # of PLANNED_ROW, sorted by key
    extra: dict[str, str]  # the data types of a lab's own columns
    sources: list[Source] = field(default_factory=list)
    donors: list[Donor] = field(default_factory=list)
    log: Log = field(default_factory=Log)  # of the annotations
    video_frames: int = 0  # how many lie between the first and the last row of each video
    is_packed: bool = False  # whether each source's media are decompressed as a whole
    made_from: str = ""  # the content hash of the store that is being converted
    chosen_shard_size: int | None = None

    @property
    def shard_size(self) -> int:
        """Rows per shard. It follows from the number of rows, never from the number of cores."""
        size = _SMALLEST_SHARD
        while size < _LARGEST_SHARD and len(self.rows) >= 2 * size * _FEWEST_SHARDS:
            size *= 2
        return self.chosen_shard_size or size

    def donor_number(self, donor: Donor) -> int:
        """The donor's index, which it gets on first use."""
        if not any(donor is other for other in self.donors):
            self.donors.append(donor)
        return next(number for number, other in enumerate(self.donors) if other is donor)

    def keep(self, donor: Donor, rows: Array) -> None:
        """Add these rows of a donor as they are, in place of any planned rows with their keys."""
        kept = new_rows(len(rows))
        for name, _ in IDENTITY:
            kept[name] = donor.rows[name][rows]
        kept["donor"], kept["donor_row"], kept["action"] = self.donor_number(donor), rows, Action.TAKE
        merged = np.concatenate([self.rows[lookup(self.rows["key"], kept["key"]) < 0], kept])
        rank = {stream: number for number, stream in enumerate(sorted(set(merged["stream"].tolist())))}
        order = np.lexsort((merged["frame"], np.array([rank[stream] for stream in merged["stream"].tolist()])))
        self.rows = merged[order]

    def carry_log(self, store: Store, subjects: set[str]) -> None:
        """Take over a store's account of what these subjects lost."""
        try:
            theirs = store.log
        except StoreError:  # no row depends on it, and nothing could restore it
            return
        skipped = {subject: counts for subject, counts in self.log.skipped.items() if subject not in subjects}
        skipped |= {subject: counts for subject, counts in theirs.skipped.items() if subject in subjects}
        known = {(problem.file, problem.line) for problem in self.log.problems}
        carried = [it for it in theirs.problems if it.subject in subjects and (it.file, it.line) not in known]
        self.log = Log(dict(sorted(skipped.items())), self.log.problems + carried)


def new_rows(count: int) -> Array:
    """Planned rows that come from nowhere yet."""
    rows = np.zeros(count, PLANNED_ROW)
    rows["source"] = rows["donor"] = NONE
    return rows
