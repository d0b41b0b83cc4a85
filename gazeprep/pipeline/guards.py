"""Reasons to refuse a write: it would not fit, or would lose finished rows."""

import math
import shutil

import numpy as np
from tqdm import tqdm

from gazeprep._util.arrays import Array
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.pipeline.plan import Plan
from gazeprep.pipeline.reuse import FRESH, Reuse
from gazeprep.status import Status
from gazeprep.store.reader import Store
from gazeprep.store.workspace import Workspace

_BYTES_PER_VALUE = {"lz4": 0.98, "zstd": 0.85, "jpeg": 0.2}  # a little above what photographs take
_LABEL_BYTES = 5000  # a row's record and its share of the label arrays


def require_space(workspace: Workspace, plan: Plan, reuse: Reuse, pending: Array, donors: list[Store]) -> None:
    size, disk = plan.shard_size, workspace.folder.stat().st_dev
    row_bytes = 3 * sum(map(math.prod, plan.recipe.images.values())) * _BYTES_PER_VALUE[plan.recipe.codec]
    needed = float(plan.rows * _LABEL_BYTES)
    for shard in np.flatnonzero(pending).tolist():
        rows = reuse[shard * size : (shard + 1) * size]
        donor = None if rows.store[0] == FRESH else donors[rows.store[0]]
        linked = donor and donor.path.stat().st_dev == disk and rows.is_shard_of(donor, size, plan.recipe.codec)
        needed += 0 if linked else len(rows.row) * row_bytes
    free = shutil.disk_usage(workspace.folder).free
    if needed > free:
        raise GazeprepError(
            f"{workspace.store} needs about {tqdm.format_sizeof(needed, 'B')} more, but its disk has "
            f"{tqdm.format_sizeof(free, 'B')} free. Make room, or choose --codec jpeg, one --mode or fewer --subjects."
        )


def require_subjects_of(leftover: Store, plan: Plan) -> None:
    """An interrupted build may have finished subjects whose raw data are gone since."""
    planned = {piece.prefix[:1] for piece in plan.pieces}
    if () in planned:
        return
    written = {run.subject for run in leftover.runs() if run.subject and plan.recipe.splits in (None, (run.split,))}
    if gone := sorted(s for s in written if (s,) not in planned and s in (plan.recipe.subjects or [s])):
        raise GazeprepError(
            f"an interrupted build made rows of {', '.join(gone)}, whose raw data are no longer there. Restore them "
            "until the store is complete, or start over with --overwrite."
        )


def good_rows_among(store: Store, keys: set[str]) -> set[str]:
    """Those of the keys whose rows are good in the store."""
    good: set[str] = set()
    for start in range(0, len(store), store.label_chunk) if keys else ():
        rows = slice(start, start + store.label_chunk)
        try:
            good |= keys.intersection(store.read("key", rows)[store.read("status", rows) == Status.OK])
        except StoreError:
            continue
    return good
