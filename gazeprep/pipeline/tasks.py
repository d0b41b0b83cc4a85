"""Dividing a plan into tasks, each of consecutive whole shards."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.release import Release, Source
from gazeprep.detect.packs import Pack
from gazeprep.pipeline.plan import Plan
from gazeprep.pipeline.reuse import Reuse
from gazeprep.recipe import Recipe

_STILLS_PER_TASK = 256
# A task that starts within a video decodes up to one group of pictures again, so it should span many.
_FRAMES_PER_TASK, _FEWEST_FRAMES = 4000, 500
_MOST_ROWS = 4096


@dataclass(frozen=True)
class Job:
    """What all tasks of a build share."""

    recipe: Recipe
    extra: dict[str, str]
    release: Release | None
    pack: Pack | None
    shard_size: int
    target: Path
    records: Path
    scratch: Path


@dataclass(frozen=True)
class Task:
    first_shard: int
    digests: Array
    reuse: Reuse
    spans: list[tuple[Source | None, int, int]]  # in order: a source, its first row here, and how many

    def __len__(self) -> int:
        return len(self.digests)


def divide(plan: Plan, reuse: Reuse, pending: Array, workers: int) -> list[Task]:
    """Tasks for the shards marked in `pending`. They shrink toward the end, so that workers finish together."""
    size = plan.shard_size
    frames_per_row = sum(piece.video_frames for piece in plan.pieces) / plan.rows
    most, fewest = _STILLS_PER_TASK / size, 1.0
    if frames_per_row > 0.5:
        most = min(_FRAMES_PER_TASK / frames_per_row, _MOST_ROWS) / size
        fewest = min(_FEWEST_FRAMES / frames_per_row / size, pending.sum() / workers)
    tasks, shard, left = [], 0, int(pending.sum())
    while left:
        if not pending[shard]:
            shard += 1
            continue
        wanted = math.ceil(max(min(most, left / (2 * workers - 1)), fewest))
        count = int(np.cumprod(pending[shard : shard + wanted]).sum())
        tasks.append(_task(plan, reuse, shard, count))
        shard, left = shard + count, left - count
    return tasks


def _task(plan: Plan, reuse: Reuse, shard: int, count: int) -> Task:
    start, stop = shard * plan.shard_size, min((shard + count) * plan.shard_size, plan.rows)
    spans = []
    for index in range(np.searchsorted(plan.bounds, start, "right") - 1, np.searchsorted(plan.bounds, stop)):
        first, end = plan.bounds[index : index + 2].tolist()
        spans.append((plan.pieces[index].source, max(start - first, 0), min(end, stop) - max(first, start)))
    return Task(shard, plan.digests[start:stop], reuse[start:stop], spans)
