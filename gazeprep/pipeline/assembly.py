"""From the shards' records to a store's label arrays and log."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gazeprep._util.arrays import Array
from gazeprep.pipeline.records import read_record, record_path
from gazeprep.problems import Problem
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.store.attributes import Attributes
from gazeprep.store.writer import write_labels

MAX_LOGGED = 100_000  # beyond this many bad files, the status arrays alone record them
_MADE_ROW = np.dtype([("status", np.uint8), ("stamp", np.uint64), ("media_digest", np.uint64)])


class Assembly:
    """Writes the label arrays of an unfinished store. Rows of shards without a record stay unwritten.

    Attributes:
        attrs: The store's attributes, with the checksums of what was written.
        rows: The `status`, `stamp` and `media_digest` of each row.
        outcomes: How many rows have each status in their best view.
        statuses: The statuses that occur in each view.
    """

    def __init__(self, target: Path, attrs: Attributes, records: Path):
        self.attrs, self._records = attrs, records
        self.rows = np.zeros(attrs.rows, _MADE_ROW)
        self.outcomes: Counter[Status] = Counter()
        self.statuses: dict[str, set[int]] = defaultdict(set)
        self._faults: Counter[Problem] = Counter()
        self.attrs = replace(attrs, nodes=write_labels(target, attrs, self._batches()))

    @property
    def problems(self) -> list[Problem]:
        """The bad media, as the log lists them."""
        return [dataclasses.replace(fault, samples=samples) for fault, samples in self._faults.items()]

    def _batches(self) -> Iterator[dict[str, Array]]:
        views = Recipe.from_dict(self.attrs.recipe).views
        for shard, start in enumerate(range(0, self.attrs.rows, self.attrs.shard_size)):
            made = self.rows[start : start + self.attrs.shard_size]
            path = record_path(self._records, shard)
            batch = read_record(path) if path.exists() else {}
            batch |= {name: column.blank(len(made)) for name, column in self.attrs.labels.items() if name not in batch}
            for name in batch.keys() & set(_MADE_ROW.names or ()):
                made[name] = batch[name]
            if "fault" in batch and len(self._faults) < MAX_LOGGED:
                for row in np.flatnonzero(batch["fault"] != ""):
                    subject, file, detail = (str(batch[name][row]) for name in ("subject", "fault_file", "fault"))
                    self._faults[Problem(file, None, Status(batch["status"][row]).label, detail, subject=subject)] += 1
            best = np.min([batch[f"{view}/status"] for view in views], axis=0)
            for view in views:
                self.statuses[view].update(batch[f"{view}/status"].tolist())
            self.outcomes.update(best.tolist())
            yield batch
