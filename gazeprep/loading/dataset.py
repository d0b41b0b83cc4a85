"""Stores as a map-style torch dataset."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.names import Names, name_list
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.geometry import mirror_gaze, mirror_rotation
from gazeprep.loading.shared import SharedArray
from gazeprep.store.reader import RowSpan, Store, open_store, select_spans
from gazeprep.store.schema import crc_name

StoreLike = str | os.PathLike[str] | Store
Item = dict[str, Any]
_LABELS = ("gaze", "pitchyaw", "head", "rotation")


class GazeDataset(Dataset[Item]):
    """The good rows of one store or several.

    An item has `image` (uint8, 3 x H x W, RGB); `gaze`, `pitchyaw`, `head` and `rotation` (float32, in the view);
    `key`; `subject`; and each stored array named in `fields`. `transform` takes an item and returns one. Rows without
    gaze appear only with `labelled=False`. `sample_lists` is the folder of MPIIGaze's evaluation lists, which select,
    repeat and mirror rows. Item i is row `rows[i]` of `stores[store_index[i]]`. A store that gives no row is an
    error.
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
        self._spans = [(number, span) for number, spans in enumerate(selected) for span in spans]
        self._prefixes = [
            f"{self.stores[number].recipe.dataset}/{span.subject}/{span.recording}/{span.camera_id}/"
            for number, span in self._spans
        ]

        # One array for the places and one for the labels: two lookups an item, and nothing for a fork to copy.
        places, labels, first_span = [], [], 0
        for store, spans in zip(self.stores, selected, strict=True):
            rows, span_index = self._good_rows(store, spans, labelled)
            frames, crcs = store.read("frame", rows), store.read(crc_name(self._image), rows)
            places.append(np.stack([span_index + first_span, rows, frames, crcs, np.zeros_like(rows)], axis=1))
            values = [store.read(f"{view}/{name}", rows, np.float32) for name in _LABELS]
            labels.append(np.concatenate([v.reshape(len(v), int(np.prod(v.shape[1:]))) for v in values], axis=1))
            first_span += len(spans)
        place, label = np.concatenate(places), np.concatenate(labels)
        if sample_lists is not None:
            place, label = self._listed(place, label, sample_lists)
        contributing = {self._spans[index][0] for index in np.unique(place[:, 0])}
        for number, store in enumerate(self.stores):
            if number not in contributing:
                raise self._no_rows(store, selected[number], labelled, sample_lists is not None)
        self._places, self._labels = SharedArray(place), SharedArray(label)
        self._fields = {name: self._load_field(name) for name in self.fields}

    def __len__(self) -> int:
        return len(self._places.array)

    @property
    def rows(self) -> Array:
        return self._places.array[:, 1]

    @property
    def store_index(self) -> Array:
        return np.array([number for number, _ in self._spans])[self._places.array[:, 0]]

    def __getitem__(self, index: int) -> Any:
        span_index, row, frame, crc, mirrored = self._places.array[index].tolist()
        number, span = self._spans[span_index]
        store, labels = self.stores[number], self._labels.array[index].copy()
        image = store.image(self._image, row, crc)
        item = {
            "image": channels_first(cv2.flip(image, 1) if mirrored else image),
            "gaze": torch.from_numpy(labels[:3]),
            "pitchyaw": torch.from_numpy(labels[3:5]),
            "head": torch.from_numpy(labels[5:14].reshape(3, 3)),
            "rotation": torch.from_numpy(labels[14:].reshape(3, 3)),
            "key": f"{self._prefixes[span_index]}{frame}",
            "subject": span.subject,
        }
        for name, (shared, texts) in self._fields.items():
            value = shared.array[index]
            if name in store.recipe.images:
                item[name] = channels_first(store.image(name, row, int(value)))
            else:
                item[name] = torch.tensor(value) if texts is None else texts[value]
        return self.transform(item) if self.transform else item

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

    def _no_rows(self, store: Store, selected: list[RowSpan], labelled: bool, listed: bool) -> GazeprepError:
        if not selected:
            splits, subjects = (
                sorted({getattr(span, name) for span in store.spans()}) for name in ("split", "subject")
            )
            cause = f"its splits are {', '.join(splits)}, and its subjects {', '.join(subjects)}"
        elif not len(self._good_rows(store, selected, labelled=False)[0]):
            cause = "all its selected rows have failed, as `gazeprep info` shows"
        elif listed and len(self._good_rows(store, selected, labelled)[0]):
            cause = "the sample lists name none of its rows"
        else:
            cause = "rows without gaze need labelled=False"
        return GazeprepError(f"no good {self.view} rows in this selection of {store.path}; {cause}")

    def _good_rows(self, store: Store, spans: list[RowSpan], labelled: bool) -> tuple[Array, Array]:
        span_index = np.full(len(store), -1)
        for index, span in enumerate(spans):
            span_index[span.start : span.stop] = index
        good = span_index >= 0
        for name in {self._image, *self.fields} & store.recipe.images.keys():
            good &= store.read(f"{name.partition('/')[0]}/status") == 0
        if labelled:
            good &= finite_rows(store.read(f"{self.view}/pitchyaw"))
        return np.flatnonzero(good), span_index[good]

    def _load_field(self, name: str) -> tuple[SharedArray, list[str] | None]:
        """Its values per item; for text, indices into a list; for images, their checksums."""
        stored = crc_name(name) if name in self.stores[0].recipe.images else name
        owner = self.store_index
        values = np.concatenate([store.read(stored, self.rows[owner == n]) for n, store in enumerate(self.stores)])
        if values.dtype == object:
            texts, codes = np.unique(values, return_inverse=True)
            return SharedArray(codes), texts.tolist()
        # torch has little use for unsigned types beyond a byte.
        return SharedArray(values.astype(np.int64) if values.dtype in (np.uint32, np.uint64) else values), None

    def _listed(self, place: Array, label: Array, folder: str | os.PathLike[str]) -> tuple[Array, Array]:
        from gazeprep.datasets.sample_lists import read_sample_lists

        if self.view not in ("crop", "norm"):
            raise UsageError("sample_lists applies to the views crop and norm")
        index_of = {f"{self._prefixes[span]}{frame}": i for i, (span, frame) in enumerate(place[:, [0, 2]].tolist())}
        listed = [(index_of[key], mirrored) for key, mirrored in read_sample_lists(folder) if key in index_of]
        indices, mirrored = np.array(listed, int).reshape(-1, 2).T
        place, label = place[indices], label[indices]
        place[:, 4] = mirrored
        ones = np.ones((3, 3), np.float32)
        signs = np.concatenate([mirror_gaze(ones[0]), [1, -1], *[mirror_rotation(ones).ravel()] * 2], dtype=np.float32)
        return place, np.where(mirrored[:, None], label * signs, label)


def channels_first(image: Array) -> torch.Tensor:
    """Split into planes here: collating a merely permuted view is several times slower."""
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    cv2.split(image, list(planes))
    return torch.from_numpy(planes)
