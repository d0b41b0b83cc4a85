"""Which rows of its stores a dataset has."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.names import Names, name_list
from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.store.reader import RowSpan, Store, select_spans
from gazeprep.store.schema import view_of
from gazeprep.view_table import FACE_VIEWS

# A function from `store.to_pandas()` to a mask of its rows, or that mask.
Where = Callable[[Any], Any] | Array | None


@dataclass(frozen=True)
class SelectedRows:
    """What one store gives.

    Attributes:
        spans: The spans that the rows lie in.
        rows: (N,) int. They ascend, unless sample lists order them.
        mirrored: (N,) bool. Whether sample lists mirror each.
    """

    spans: list[RowSpan]
    rows: Array
    mirrored: Array


def choose_spans(stores: Sequence[Store], split: Names, subjects: Names, cameras: Names) -> list[list[RowSpan]]:
    """Each store's spans with these names. A name that no store has is a StoreError."""
    selected = select_spans(stores, name_list(split), name_list(subjects))
    wanted = name_list(cameras)
    if wanted is None:
        return selected
    present = sorted({span.camera_id for spans in selected for span in spans})
    if unknown := sorted(set(wanted) - set(present)):
        where = ", ".join(str(store.path) for store in stores)
        raise StoreError(f"no camera {', '.join(unknown)} in this selection of {where}; there are {', '.join(present)}")
    return [[span for span in spans if span.camera_id in wanted] for spans in selected]


def choose_rows(
    store: Store,
    spans: list[RowSpan],
    view: str,
    images: Iterable[str],
    labelled: bool,
    where: Where,
    sample_lists: str | os.PathLike[str] | None,
) -> SelectedRows:
    """The rows of some spans that have all these `images`, and meet the conditions that `GazeDataset` describes.

    Raises:
        GazeprepError: No row is left. It says which condition took the last.
    """

    def require(rows: Array, cause: str) -> Array:
        if not len(rows):
            raise GazeprepError(f"no good {view} rows in this selection of {store.path}; {cause}")
        return rows

    if not spans:
        splits, subjects, cameras = (
            ", ".join(sorted({getattr(span, name) for span in store.spans()}))
            for name in ("split", "subject", "camera_id")
        )
        require(np.empty(0), f"its splits are {splits}, its subjects {subjects}, and its cameras {cameras}")
    rows = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    for needed in set(map(view_of, images)):
        rows = require(rows[store.good(needed, rows)], "all its selected rows have failed, as `gazeprep info` shows")
    if labelled:
        has_gaze = finite_rows(store.read(f"{view}/pitchyaw", rows))
        rows = require(rows[has_gaze], "rows without gaze need labelled=False")
    if where is not None:
        rows = require(rows[_mask(store, where)[rows]], "`where` keeps none of them")
    if sample_lists is None:
        return SelectedRows(spans, rows, np.zeros(len(rows), bool))
    if view not in FACE_VIEWS:
        raise UsageError(f"sample_lists applies to the views {' and '.join(FACE_VIEWS)}")
    listed = apply_sample_lists(sample_lists, store.recipe.dataset, store.read("key", rows))
    rows = require(rows[listed.positions], "the sample lists name none of its rows")
    return SelectedRows(spans, rows, listed.mirrored)


def _mask(store: Store, where: Any) -> Array:
    if callable(where):
        table = store.to_pandas()
        keys, where = table.index, where(table)
        if hasattr(where, "reindex"):  # a Series goes by key, in whatever order it has come to be
            where = where.reindex(keys)
    mask = np.asarray(where)
    if mask.dtype != bool or mask.shape != (len(store),):
        raise UsageError(
            f"`where` must give True or False for each of the {len(store)} rows of {store.path}, "
            f"not {mask.dtype} of shape {mask.shape}"
        )
    return mask
