"""From the shards' records to a store's label arrays and log."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.pipeline.records import read_record, record_path
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.store.schema import label_columns
from gazeprep.store.writer import write_labels

MAX_LOGGED = 100_000  # beyond this many bad files, the status arrays alone record them


class Assembly:
    """Writes the labels; rows of shards without a record stay unwritten."""

    def __init__(self, target: Path, attrs: dict[str, Any], records: Path):
        self._attrs, self._records = attrs, records
        self._recipe = Recipe.from_dict(attrs["recipe"])
        self._faults: Counter[tuple[str, str, str, str]] = Counter()
        self.bad_media: dict[str, int] = {}  # the keys of the logged rows, and their shards
        self.outcomes: Counter[Status] = Counter()  # per row, of its best view
        self.attrs = attrs | {"nodes": write_labels(target, attrs, self._batches())}

    @property
    def problems(self) -> list[dict[str, Any]]:
        return [
            {"file": file, "line": None, "reason": reason, "detail": detail, "samples": samples, "subject": subject}
            for (subject, file, reason, detail), samples in self._faults.items()
        ]

    def _batches(self) -> Iterator[dict[str, Array]]:
        rows, size = self._attrs["rows"], self._attrs["shard_size"]
        columns = label_columns(self._recipe, self._attrs["extra"])
        for shard, start in enumerate(range(0, rows, size)):
            try:
                batch = read_record(record_path(self._records, shard))
            except FileNotFoundError:
                batch = {name: column.blank(min(size, rows - start)) for name, column in columns.items()}
            else:
                for row in np.flatnonzero(batch["fault"] != "") if len(self._faults) < MAX_LOGGED else ():
                    subject, file, detail = (str(batch[name][row]) for name in ("subject", "fault_file", "fault"))
                    self._faults[subject, file, Status(batch["status"][row]).label, detail] += 1
                    self.bad_media[str(batch["key"][row])] = shard
            best = np.min([batch[f"{view}/status"] for view in self._recipe.views], axis=0)
            self.outcomes.update(
                {Status(code): int(count) for code, count in zip(*np.unique_counts(best), strict=True)}
            )
            yield batch
