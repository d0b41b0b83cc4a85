"""Stores as a map-style torch dataset."""

import os
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.names import Names, name_list
from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.geometry import mirror_gaze, mirror_rotation
from gazeprep.loading.shared import SharedArray
from gazeprep.store.reader import RowSpan, Store, open_store, select_spans
from gazeprep.store.schema import crc_name
from gazeprep.view_table import FACE_VIEWS

StoreLike = str | os.PathLike[str] | Store
Item = dict[str, Any]
_LABELS = ("gaze", "pitchyaw", "head", "rotation")


class GazeDataset(Dataset[Item]):
    """The good rows of one store or several.

    An item has `image` (uint8, 3 x H x W, RGB); the view's `gaze` (3), `pitchyaw` (2, radians), `head` (3, 3) and
    `rotation` (3, 3), all float32; `key`; `subject`; and its `fields`.

    Args:
        stores: One store or several: folders, zips or open stores.
        view: The view whose image and labels an item has.
        split: The splits to take; all by default.
        subjects: The subjects to take; all by default.
        labelled: Whether to leave out rows without gaze.
        fields: Further stored arrays to put in each item, by name.
        transform: Takes an item and returns one.
        sample_lists: The folder of a dataset's evaluation lists, which select, repeat and mirror rows.

    Attributes:
        stores: The open stores. Item i is row `rows[i]` of `stores[store_index[i]]`.

    Raises:
        GazeprepError: A store lacks what is asked for, or gives no row.
    """

    def __init__(
        self,
        stores: StoreLike | Sequence[StoreLike],
        view: str = "crop",
        split: Names = None,
        subjects: Names = None,
        labelled: bool = True,
        fields: Sequence[str] = (),
        transform: Callable[[Item], Any] | None = None,
        sample_lists: str | os.PathLike[str] | None = None,
    ):
        self.stores = [open_store(s) for s in ([stores] if isinstance(stores, str | os.PathLike | Store) else stores)]
        self.view, self.transform = view, transform
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        self._image = f"{view}/image"
        self._check_stores()
        if sample_lists is not None and self.fields:
            raise UsageError("fields cannot be combined with sample_lists, since they would not be mirrored")
        selected = select_spans(self.stores, name_list(split), name_list(subjects))
        parts = [self._select(*it, labelled, sample_lists) for it in zip(self.stores, selected, strict=True)]
        self._rows = SharedArray(np.concatenate([rows for rows, _ in parts]))
        self._mirrored = SharedArray(np.concatenate([mirrored for _, mirrored in parts]))
        self._store_index = SharedArray(np.repeat(np.arange(len(parts)), [len(rows) for rows, _ in parts]))
        self._labels = {name: SharedArray(self._read(f"{view}/{name}", np.float32)) for name in _LABELS}
        for name, mirror in zip(
            _LABELS, (mirror_gaze, _mirror_pitchyaw, mirror_rotation, mirror_rotation), strict=True
        ):
            values = self._labels[name].array
            values[self._mirrored.array] = mirror(values[self._mirrored.array])
        self._fields = {name: self._load_field(name) for name in (self._image, "frame", *self.fields)}

        # Keys are put together when they are asked for: a string for each row would be copied into every worker.
        self._spans = selected
        self._starts = [[span.start for span in spans] for spans in selected]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def rows(self) -> Array:
        """(N,) int. Each item's row in its store."""
        return self._rows.array

    @property
    def store_index(self) -> Array:
        """(N,) int. Each item's store, as an index into `stores`."""
        return self._store_index.array

    def __getitem__(self, index: int) -> Any:
        item = {
            "image": self._field(self._image, index),
            **{name: torch.from_numpy(values.array[index].copy()) for name, values in self._labels.items()},
            **self._names(index),
            **{name: self._field(name, index) for name in self.fields},
        }
        return self.transform(item) if self.transform else item

    def _names(self, index: int) -> Item:
        """An item's `key` and `subject`."""
        number, frame = self.store_index[index], self._fields["frame"][0].array[index]
        span = self._spans[number][bisect(self._starts[number], self.rows[index]) - 1]
        key = f"{self.stores[number].recipe.dataset}/{span.subject}/{span.recording}/{span.camera_id}/{frame}"
        return {"key": key, "subject": span.subject}

    def _field(self, name: str, index: int) -> Any:
        store, (shared, texts) = self.stores[self.store_index[index]], self._fields[name]
        value = shared.array[index]
        if name not in store.recipe.images:
            return torch.tensor(value) if texts is None else texts[value]
        image = store.image(name, int(self.rows[index]), int(value))
        return channels_first(cv2.flip(image, 1) if self._mirrored.array[index] else image)

    def _check_stores(self) -> None:
        if not self.stores:
            raise UsageError("give at least one store")
        for store in self.stores:
            if self.view not in store.views:
                raise StoreError(f"{store.path} has no view {self.view!r}; it has {', '.join(store.views)}")
            for name in (self._image, *self.fields):
                if name not in store:
                    names = ", ".join([*store.columns, *store.recipe.images])
                    raise StoreError(f"{store.path} has no array {name!r}; it has {names}")
                if store.recipe.images.get(name) != self.stores[0].recipe.images.get(name):
                    raise StoreError(f"{store.path} and {self.stores[0].path} have {name} of different sizes")

    def _select(
        self, store: Store, spans: list[RowSpan], labelled: bool, sample_lists: str | os.PathLike[str] | None
    ) -> tuple[Array, Array]:
        """The rows (N,) that a store gives, and whether the sample lists mirror each."""

        def require(rows: Array, cause: str) -> Array:
            if not len(rows):
                raise GazeprepError(f"no good {self.view} rows in this selection of {store.path}; {cause}")
            return rows

        if not spans:
            splits, subjects = (
                sorted({getattr(span, name) for span in store.spans()}) for name in ("split", "subject")
            )
            require(np.empty(0), f"its splits are {', '.join(splits)}, and its subjects {', '.join(subjects)}")
        rows = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        for name in {self._image, *self.fields} & store.recipe.images.keys():
            good = store.read(f"{name.partition('/')[0]}/status", rows) == 0
            rows = require(rows[good], "all its selected rows have failed, as `gazeprep info` shows")
        if labelled:
            has_gaze = finite_rows(store.read(f"{self.view}/pitchyaw", rows))
            rows = require(rows[has_gaze], "rows without gaze need labelled=False")
        if sample_lists is None:
            return rows, np.zeros(len(rows), bool)
        if self.view not in FACE_VIEWS:
            raise UsageError(f"sample_lists applies to the views {' and '.join(FACE_VIEWS)}")
        listed = apply_sample_lists(sample_lists, store.recipe.dataset, store.read("key", rows))
        return require(rows[listed.positions], "the sample lists name none of its rows"), listed.mirrored

    def _read(self, name: str, dtype: Any = None) -> Array:
        """A label array's value for each item."""
        owner = self.store_index
        return np.concatenate([store.read(name, self.rows[owner == n], dtype) for n, store in enumerate(self.stores)])

    def _load_field(self, name: str) -> tuple[SharedArray, list[str] | None]:
        """Its values per item; for text, indices into a list; for images, their checksums."""
        values = self._read(crc_name(name) if name in self.stores[0].recipe.images else name)
        if values.dtype == object:
            texts, codes = np.unique(values, return_inverse=True)
            return SharedArray(codes), texts.tolist()
        # torch has little use for unsigned types beyond a byte.
        return SharedArray(values.astype(np.int64) if values.dtype in (np.uint32, np.uint64) else values), None


def _mirror_pitchyaw(pitchyaw: Array) -> Array:
    return pitchyaw * np.array([1, -1], pitchyaw.dtype)


def channels_first(image: Array) -> torch.Tensor:
    """An image (H, W, 3) as a contiguous tensor (3, H, W): collating a merely permuted view is much slower."""
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    cv2.split(image, list(planes))
    return torch.from_numpy(planes)
