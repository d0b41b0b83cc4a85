"""Which rows of its stores a dataset has."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.names import Names, name_list
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import find_manifest
from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.store.reader import RowSpan, Store, rows_of, select_spans
from gazeprep.store.schema import view_of
from gazeprep.view_table import FACE_VIEWS

if TYPE_CHECKING:
    import pandas as pd

# A function from `store.to_pandas()` to a mask of its rows or to part of it; or that mask or part.
Where: TypeAlias = "Callable[[pd.DataFrame], Any] | pd.DataFrame | pd.Series | Array | None"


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
    sample_lists: PathLike | None,
) -> SelectedRows:
    """The rows of some spans that have all these `images`, and meet the conditions that `GazeDataset` describes.

    Raises:
        GazeprepError: No row is left. It says which condition took the last.
    """

    def require(rows: Array, cause: str) -> Array:
        if not len(rows):
            raise GazeprepError(f"no usable {view} rows in this selection of {store.path}; {cause}")
        return rows

    if not spans:
        splits, subjects, cameras = (
            ", ".join(sorted({getattr(span, name) for span in store.spans()}))
            for name in ("split", "subject", "camera_id")
        )
        require(np.empty(0), f"its splits are {splits}, its subjects {subjects}, and its cameras {cameras}")
    rows = rows_of(spans)
    for needed in set(map(view_of, images)):
        rows = require(rows[store.good(needed, rows)], "all its selected rows have failed, as `gazeprep info` shows")
    if labelled:
        has_gaze = finite_rows(store.read(f"{view}/pitchyaw", rows))
        rows = require(rows[has_gaze], "none has a gaze label (labelled=False takes such rows too)")
    if where is not None:
        rows = require(rows[_mask(store, where)[rows]], "`where` keeps none of them")
    if sample_lists is None:
        return SelectedRows(spans, rows, np.zeros(len(rows), bool))
    if view not in FACE_VIEWS:
        raise UsageError(f"sample_lists applies to the views {' and '.join(FACE_VIEWS)}")
    listed = apply_sample_lists(sample_lists, store.recipe.dataset, store.read("key", rows))
    rows = require(rows[listed.positions], "the sample lists name none of its rows")
    return SelectedRows(spans, rows, listed.mirrored)


def lists_by_store(folder: PathLike | None, stores: Sequence[Store]) -> list[PathLike | None]:
    """The folder of sample lists for each store, or None where its dataset has none, though another store's has."""
    manifests = [find_manifest(store.recipe.dataset) for store in stores]
    has_lists = [bool(manifest and manifest.sample_lists) for manifest in manifests]
    return [folder if has or not any(has_lists) else None for has in has_lists]


def where_by_store(where: Any, stores: int) -> Sequence[Where]:
    """The condition for each store, from one for all or a list of them. A list of True and False is one mask."""
    if not isinstance(where, list | tuple) or (where and isinstance(where[0], bool | np.bool_)):
        return [where] * stores
    if len(where) != stores:
        raise UsageError(f"`where` is a list of {len(where)}; it needs one entry for each store")
    return where


def _mask(store: Store, where: Any) -> Array:
    if callable(where):
        where = where(store.to_pandas())
    if hasattr(where, "iloc"):  # of pandas, which is slow to import
        where = _in_store_order(store, where)
    mask = np.asarray(where)
    if mask.dtype != bool or mask.shape != (len(store),):
        raise UsageError(
            f"`where` must give True or False for each of the {len(store)} rows of {store.path}, "
            f"not {mask.dtype} of shape {mask.shape}"
        )
    return mask


def _in_store_order(store: Store, part: Any) -> Any:
    """A mask from a table or a column, which may have been sorted or cut. Rows that it does not name are False."""
    import pandas as pd

    if isinstance(part, pd.DataFrame):
        part = pd.Series(True, part.get("key", part.index))
    if not pd.api.types.is_bool_dtype(part.dtype):
        return part
    rows = pd.Index(store.read("key")).get_indexer(part.index)
    if (rows < 0).any():  # after `reset_index`, nothing tells whether the rows are still in the store's order
        raise UsageError(
            f"`where` is matched by key, and {store.path} has no key {part.index[rows.argmin()]!r}. Keep the index of "
            "that store's `to_pandas()`, or give an array in its order."
        )
    mask = np.zeros(len(store), bool)
    mask[rows[part.to_numpy(bool, na_value=False)]] = True
    return mask
