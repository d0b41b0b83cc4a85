"""Which rows a store gets, in which order, and where each comes from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, lookup
from gazeprep.datasets.release import Source
from gazeprep.errors import StoreError, UsageError
from gazeprep.recipe import Recipe
from gazeprep.store.inventory import IDENTITY
from gazeprep.store.reader import Store

MAX_SHARD_SIZE = 65_536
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
        ("modified", np.float64),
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
    skipped: dict[str, dict[str, int]] = field(default_factory=dict)  # per subject and reason
    problems: list[dict[str, Any]] = field(default_factory=list)
    video_frames: int = 0  # how many lie between the first and the last row of each video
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
        kept = rows_without_raw_data(donor.rows[rows])
        kept["donor"], kept["donor_row"], kept["action"] = self.donor_number(donor), rows, Action.TAKE
        merged = np.concatenate([self.rows[lookup(self.rows["key"], kept["key"]) < 0], kept])
        rank = {stream: number for number, stream in enumerate(sorted(set(merged["stream"].tolist())))}
        order = np.lexsort((merged["frame"], np.array([rank[stream] for stream in merged["stream"].tolist()])))
        self.rows = merged[order]

    def carry_log(self, store: Store, subjects: Iterable[str]) -> None:
        """Take over a store's account of what these subjects lost."""
        subjects = set(subjects)
        try:
            log = store.log
        except StoreError:  # no row depends on it, and nothing could restore it
            return
        self.skipped = {subject: counts for subject, counts in self.skipped.items() if subject not in subjects}
        self.skipped |= {subject: counts for subject, counts in log["skipped"].items() if subject in subjects}
        known = {(problem["file"], problem["line"]) for problem in self.problems}
        for problem in log["problems"]:
            if problem["subject"] in subjects and (problem["file"], problem["line"]) not in known:
                self.problems.append(problem)


def new_rows(count: int) -> Array:
    """Planned rows that come from nowhere yet."""
    rows = np.zeros(count, PLANNED_ROW)
    rows["source"] = rows["donor"] = NONE
    return rows


def rows_without_raw_data(stored: Array) -> Array:
    """Rows of a store's inventory as planned rows."""
    rows = new_rows(len(stored))
    for name, _ in IDENTITY:
        rows[name] = stored[name]
    return rows


def check_shard_size(shard_size: int | None) -> None:
    """Raise UsageError for a shard size that cannot work."""
    if shard_size is not None and not 1 <= shard_size <= MAX_SHARD_SIZE:
        raise UsageError(f"shard size is {shard_size}; it must lie between 1 and {MAX_SHARD_SIZE}")
