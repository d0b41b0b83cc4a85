"""Dividing a plan into tasks, and finding a task's annotations again on a worker."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.recfunctions import repack_fields

from gazeprep._util.arrays import Array, span_starts
from gazeprep.datasets.release import Release, Source
from gazeprep.datasets.table import Table
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.digests import row_digests
from gazeprep.pipeline.plan import NONE, Plan
from gazeprep.pipeline.survey import read_source

_STILLS_PER_TASK = 256
# A task that starts within a video decodes up to one group of pictures again, so it should span many.
_FRAMES_PER_TASK, _FEWEST_FRAMES = 4000, 500
_MOST_ROWS = 4096
# Two tasks that share a compressed subject both decompress it, so each should span many.
_PACKED_ROWS_PER_TASK, _FEWEST_PACKED_SOURCES = 16384, 4
_SENT = ["digest", "label_digest", "media_digest", "source", "source_row", "donor", "donor_row", "action"]
_last_table: dict[tuple[str, Source], Table] = {}


@dataclass(frozen=True)
class Task:
    """Some rows of a plan, as a worker needs them."""

    start: int  # the first one's index in the plan
    rows: Array
    sources: dict[int, Source]  # those that the rows name

    @classmethod
    def of(cls, plan: Plan, indices: Array) -> "Task":
        """The task of the plan's rows with these ascending indices."""
        rows = repack_fields(plan.rows[_SENT][indices])
        numbers = set(rows["source"].tolist()) - {NONE}
        return cls(int(indices[0]), rows, {number: plan.sources[number] for number in numbers})

    def table(self, release: Release, indices: Array, build: str) -> Table:
        """The annotations of the task's rows with these indices, checked to be the ones that were planned.

        `build` tells one build from the next, as a worker keeps the last source for the following task.
        """
        rows, tables = self.rows[indices], []
        for part in np.split(rows, span_starts(rows["source"])[1:]):
            source = self.sources[part["source"][0]]
            whole = _last_table.get((build, source))
            if whole is None:
                _last_table.clear()
                whole = _last_table[build, source] = read_source(release, source)
            table = whole.take(part["source_row"][part["source_row"] < len(whole)])
            if not np.array_equal(row_digests(table), [part["digest"], part["label_digest"]]):
                raise GazeprepError(f"{release.root / source.file} changed during the build")
            tables.append(table)
        return Table({name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns})


def divide(plan: Plan, indices: Array, unit: int, workers: int) -> list[Task]:
    """Tasks for the plan's rows with these indices. They shrink toward the end, so that workers finish together.

    Args:
        plan: The plan.
        indices: Ascending indices of its rows.
        unit: Each task but the last has a multiple of this many rows.
        workers: How many tasks run at once.
    """
    most, fewest = float(_STILLS_PER_TASK), 1.0
    frames_per_row = plan.video_frames / len(plan.rows)
    if frames_per_row > 0.5:
        most = min(_FRAMES_PER_TASK / frames_per_row, _MOST_ROWS)
        fewest = min(_FEWEST_FRAMES / frames_per_row, len(indices) / workers)
    if plan.is_packed and plan.sources:
        most = _PACKED_ROWS_PER_TASK
        fewest = min(_FEWEST_PACKED_SOURCES * len(plan.rows) / len(plan.sources), len(indices) / workers)
    tasks, start = [], 0
    while start < len(indices):
        share = (len(indices) - start) / (2 * workers - 1)
        count = unit * math.ceil(max(min(most, share), fewest) / unit)
        tasks.append(Task.of(plan, indices[start : start + count]))
        start += count
    return tasks
