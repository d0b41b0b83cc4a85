"""Stores as a map-style torch dataset."""

import copy
import logging
import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import cv2
import numpy as np
import torch

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names
from gazeprep.errors import StoreError, UsageError
from gazeprep.loading.batches import Allocate, Batch, BatchDataset, new_images
from gazeprep.loading.batches import Item as Item
from gazeprep.loading.batches import channels_first as channels_first
from gazeprep.loading.draws import LOADER_PASS, Draws
from gazeprep.loading.head_zero import add_pitch, common_head_zero
from gazeprep.loading.mirror import mirror_array, opposite_array
from gazeprep.loading.selection import SelectedRows, Where, choose_rows, choose_spans, lists_by_store, where_by_store
from gazeprep.loading.shared import SharedArray
from gazeprep.loading.transforms import refuse_geometric, transform_images
from gazeprep.store.reader import Store, open_store
from gazeprep.store.schema import crc_name, view_of

log = logging.getLogger(__name__)

StoreLike = str | os.PathLike[str] | Store
LABELS = ("gaze", "pitchyaw", "head", "rotation")
_MIRRORED = "mirrored"  # the one field that no store holds
_NO_EPOCH = -1


class GazeDataset(BatchDataset):
    """The good rows of one store or several.

    An item has `image` (uint8, 3 x H x W, RGB); the view's `gaze` (3), `pitchyaw` (2, radians), `head` (3, 3) and
    `rotation` (3, 3), all float32; `key`; `subject`; and its `fields`. `dataset[key]` looks one up by its key.

    Args:
        stores: One store or several: folders, zips or open stores.
        view: The view whose image and labels an item has.
        split: The splits to take; all by default.
        subjects: The subjects to take; all by default.
        labelled: Whether to leave out rows without gaze.
        fields: Further stored arrays to put in each item, by name. "mirrored" says whether the item is flipped.
        transform: Takes an item and returns one. It runs last.
        sample_lists: The folder of a dataset's evaluation lists, which select, repeat and mirror its rows.
        cameras: The cameras to take; all by default.
        where: A function from `store.to_pandas()` to a mask of the rows to take, or that mask. It may also be
            part of that table. A list has one of these, or None, for each store.
        mirror: The chance that an item is flipped left to right, with every label and field.
        symmetric: Fields without a known mirror image, such as "extra/eye_contact", that a flip leaves unchanged.
        image_transform: Changes each image of an item, and no label: a transform of torchvision or albumentations,
            or a function of a uint8 tensor (3, H, W).
        seed: Makes the flips depend on it, the epoch and the index alone. Without it a `Loader` gives its own.
            Elsewhere they are then drawn anew at each access from torch's generator, until `set_epoch` is called.
        heads: For stores whose face models differ. "common" brings head poses to one zero, and leaves as stored those
            whose offset is unknown. "strict" makes those NaN. "stored" changes none.

    Attributes:
        stores: The open stores. Item i is row `rows[i]` of `stores[store_index[i]]`.
        head_zero: The zero that "common" and "strict" bring head poses to, and the stores for which they cannot.
        tracks: The store's index, subject, recording and camera of each track: what one camera saw of a recording.

    Raises:
        GazeprepError: A store lacks what is asked for, or gives no row.
        UsageError: A field cannot be mirrored, or a transform would move pixels without their labels.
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
        *,
        cameras: Names = None,
        where: "Where | list[Where]" = None,
        mirror: float = 0.0,
        symmetric: Sequence[str] = (),
        image_transform: Callable[..., Any] | None = None,
        seed: int | None = None,
        heads: Literal["common", "strict", "stored"] = "common",
    ):
        if not 0 <= mirror <= 1 or (seed or 0) < 0:
            raise UsageError(f"mirror is {mirror} and seed {seed}; mirror must lie in [0, 1], and seed not be negative")
        if heads not in ("common", "strict", "stored"):
            raise UsageError(f"heads is {heads!r}; choose from common, strict, stored")
        self.stores = [open_store(s) for s in ([stores] if isinstance(stores, str | os.PathLike | Store) else stores)]
        self.view, self.fields, self.seed, self.heads = view, _as_tuple(fields), seed, heads
        self.transform, self.image_transform = transform, image_transform
        self._mirror, self._symmetric = mirror, _as_tuple(symmetric)
        self.has_sample_lists = sample_lists is not None
        self._may_flip = mirror > 0 or self.has_sample_lists
        self._epoch = torch.tensor(_NO_EPOCH if seed is None else 0)
        if self._is_random:
            self._epoch.share_memory_()  # so that `set_epoch` reaches persistent workers

        stored_fields = [name for name in self.fields if name != _MIRRORED]
        self._check_stores(stored_fields)
        sizes = self.stores[0].recipe.images
        # By an image's name in an item, the arrays that it comes from when it is not flipped and when it is.
        self._sources = {
            name: (array, opposite_array(array) if self._may_flip else array)
            for name, array in {"image": f"{view}/image", **{it: it for it in stored_fields if it in sizes}}.items()
        }
        self.images = tuple(self._sources)

        conditions = where_by_store(where, len(self.stores))
        needed = [array for arrays in self._sources.values() for array in arrays]
        spans = choose_spans(self.stores, split, subjects, cameras)
        lists = lists_by_store(sample_lists, self.stores)
        self._index_rows(
            [
                choose_rows(store, own_spans, view, needed, labelled, condition, own_lists)
                for store, own_spans, condition, own_lists in zip(self.stores, spans, conditions, lists, strict=True)
            ]
        )

        self.head_zero = common_head_zero(self.stores)
        for store, added in zip(self.stores, self.head_zero.added_degrees, strict=True):
            if added is None and heads == "common":
                log.warning("the head poses of %s have a zero of their own; heads='strict' leaves them out", store.path)
        self._load_labels()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "image_transform"):
            refuse_geometric(value, name, sees_labels=name == "transform")
        super().__setattr__(name, value)

    @property
    def rows(self) -> Array:
        """(N,) int. Each item's row in its store."""
        return self._rows.array

    @property
    def store_index(self) -> Array:
        """(N,) int. Each item's store, as an index into `stores`."""
        return self._store_index.array

    @property
    def track_index(self) -> Array:
        """(N,) int. Each item's track, as an index into `tracks`."""
        return self._track_index.array

    @property
    def frames(self) -> Array:
        """(N,) int. Each item's frame number."""
        return self._frames.array

    @property
    def mirror(self) -> float:
        """The chance that an item is flipped."""
        return self._mirror

    @property
    def epoch(self) -> int | None:
        """The epoch that flips and boxes are drawn for; None while they are drawn anew at each access."""
        if loader_pass := LOADER_PASS.get():
            return loader_pass[1]
        return None if (epoch := int(self._epoch)) == _NO_EPOCH else epoch

    def set_epoch(self, epoch: int) -> None:
        """Make flips and boxes depend on the seed, this epoch and the index alone. It reaches persistent workers."""
        if epoch < 0:
            raise UsageError(f"epoch is {epoch}; it must not be negative")
        self._epoch.fill_(epoch)

    def index_of(self, key: str) -> int:
        """The index of the first item with this key. KeyError if there is none."""
        prefix, _, frame = key.rpartition("/")
        tracks, order = self._key_order
        for track in tracks.get(prefix, ()) if frame.isdecimal() else ():
            place = bisect_left(order, (track, int(frame)), key=lambda it: (self.track_index[it], self.frames[it]))
            if place < len(order) and self._names(order[place : place + 1])["key"][0] == key:
                return int(order[place])
        raise KeyError(f"no item has the key {key!r}")

    def has_images(self, number: int) -> Array:
        """For each row (rows,) of the store with this index, selected or not, whether it has an item's images."""
        views = {view_of(array) for arrays in self._sources.values() for array in arrays}
        return np.asarray(np.logical_and.reduce([self.stores[number].good(view) for view in views]))

    def with_rows(self, rows: Sequence[Array]) -> Self:
        """A dataset with the same options and epoch, of other `rows`: for each store, ascending ones with images."""
        other = copy.copy(self)
        vars(other).pop("_key_order", None)
        pairs = zip(self.stores, rows, strict=True)
        other._index_rows([SelectedRows(store.spans(), own, np.zeros(len(own), bool)) for store, own in pairs])
        other._load_labels()
        return other

    def read_column(self, name: str) -> Array:
        """A label array's value for each item (N, ...), not mirrored."""
        return np.concatenate([self._read(number, name) for number in range(len(self.stores))])

    def read_batch(self, indices: Array, allocate: Allocate = new_images, groups: Array | None = None) -> Batch:
        """Read items as arrays, before any transform.

        Args:
            indices: (N,) int, none of them negative.
            allocate: Makes the arrays that images are decoded into.
            groups: (N,) int. Items with equal numbers are flipped and jittered alike. By default, the indices.
        """
        flipped, draws = self._listed_flips.array[indices], None
        if self._is_random:
            draws = Draws(self._seed_and_epoch(), indices if groups is None else groups)
            flipped = flipped ^ (draws.uniform(0, 1, 1)[0] < self._mirror)
        batch = self._read_view(indices, flipped, draws, allocate) | self._names(indices)
        for name in self.fields:
            if name == _MIRRORED:
                batch[name] = flipped
            elif name in self.images:
                batch[name] = self._read_images(name, indices, flipped, allocate)
            else:
                batch[name] = self._fields[name].take(indices + self._count * flipped)
        return batch

    @property
    def has_transform(self) -> bool:
        """Whether there is a `transform` or an `image_transform`."""
        return self.transform is not None or self.image_transform is not None

    def apply_transforms(self, item: Item) -> Any:
        """An item after `image_transform` and then `transform`."""
        item = self.apply_image_transform(item)
        return item if self.transform is None else self.transform(item)

    def apply_image_transform(self, item: Item) -> Item:
        """An item, a clip or a group of views after `image_transform`."""
        if self.image_transform is None:
            return item
        return item | {name: transform_images(self.image_transform, item[name]) for name in self.images}

    @property
    def _is_random(self) -> bool:
        return self._mirror > 0

    def _seed_and_epoch(self) -> list[int]:
        if (epoch := self.epoch) is None:
            return [int(torch.randint(2**62, ()))]
        loader_seed, _ = LOADER_PASS.get() or (0, 0)
        return [loader_seed if self.seed is None else self.seed, epoch]

    def _read_view(self, indices: Array, flipped: Array, draws: Draws | None, allocate: Allocate) -> Batch:
        """The view's image and labels."""
        places = indices + self._count * flipped
        labels = {name: values.take(places) for name, values in self._labels.items()}
        return {"image": self._read_images("image", indices, flipped, allocate), **labels}

    def _read_images(self, name: str, indices: Array, flipped: Array, allocate: Allocate) -> Array:
        arrays = self._sources[name]
        width, height = self.stores[0].recipe.images[arrays[0]]
        images = allocate((len(indices), height, width, 3))
        crcs = self._fields[arrays[0]].take(indices + self._count * flipped)
        columns = (it.tolist() for it in (self.store_index[indices], self.rows[indices], crcs, flipped))
        for image, number, row, crc, flip in zip(images, *columns, strict=True):
            self.stores[number].image(arrays[flip], row, crc, image)
            if flip:
                cv2.flip(image, 1, image)
        return images

    def _names(self, indices: Array) -> Batch:
        """`key` and `subject`. Keys are put together on demand, since every worker would copy a string for each row."""
        tracks = self.track_index[indices]
        keys = [f"{a}/{b}" for a, b in zip(self._prefixes[tracks].tolist(), self.frames[indices].tolist(), strict=True)]
        return {"key": np.array(keys, object), "subject": self._subjects[tracks]}

    @cached_property
    def _key_order(self) -> tuple[dict[str, list[int]], Array]:
        """The tracks by the start of their keys, and the items sorted by track and frame."""
        tracks: dict[str, list[int]] = {}
        for track, prefix in enumerate(self._prefixes):
            tracks.setdefault(prefix, []).append(track)
        return tracks, np.lexsort((self.frames, self.track_index))

    def _check_stores(self, fields: Sequence[str]) -> None:
        if not self.stores:
            raise UsageError("give at least one store")
        for store in self.stores:
            store.require_view(self.view)
            for name in (f"{self.view}/image", *fields):
                if name not in store:
                    names = ", ".join([*store.columns, *store.recipe.images])
                    raise StoreError(f"{store.path} has no array {name!r}; it has {names}")
                if store.recipe.images.get(name) != self.stores[0].recipe.images.get(name):
                    raise StoreError(f"{store.path} and {self.stores[0].path} have {name} of different sizes")

    def _load_labels(self) -> None:
        """Read what the items need of the label arrays, once their rows are known."""
        self._labels = {name: self._load(f"{self.view}/{name}", np.float32) for name in LABELS}
        names = [name for name in (f"{self.view}/image", *self.fields) if name != _MIRRORED]
        sizes = self.stores[0].recipe.images
        self._fields = {name: self._load(crc_name(name) if name in sizes else name) for name in names}

    def _index_rows(self, selected: list[SelectedRows]) -> None:
        numbers: dict[tuple[int, str, str, str], int] = {}
        track_index = []
        for number, part in enumerate(selected):
            of_span = [
                numbers.setdefault((number, it.subject, it.recording, it.camera_id), len(numbers)) for it in part.spans
            ]
            track_index.append(np.take(of_span, np.searchsorted([it.stop for it in part.spans], part.rows, "right")))
        self.tracks = list(numbers)
        prefixes = ["/".join([self.stores[number].recipe.name, *names]) for number, *names in self.tracks]
        self._prefixes, self._subjects = np.array(prefixes, object), np.array([it[1] for it in self.tracks], object)
        self._track_index = SharedArray(np.concatenate(track_index))
        self._rows = SharedArray(np.concatenate([part.rows for part in selected]))
        self._count = len(self.rows)
        self._listed_flips = SharedArray(np.concatenate([part.mirrored for part in selected]))
        self._store_index = SharedArray(np.repeat(np.arange(len(selected)), [len(part.rows) for part in selected]))
        self._frames = SharedArray(self.read_column("frame"))

    def _read(self, number: int, name: str, dtype: Any = None) -> Array:
        """A label array's values for the items of one store, with annotated head poses about the common zero."""
        values = self.stores[number].read(name, self.rows[self.store_index == number], dtype)
        added = self.head_zero.added_degrees[number] if name in self._head_arrays(number) else 0
        if added is None:
            return np.full_like(values, np.nan) if self.heads == "strict" else values
        return add_pitch(values, added).astype(values.dtype) if added else values

    def _head_arrays(self, number: int) -> list[str]:
        groups = () if self.heads == "stored" else ("camera", *self.stores[number].views)
        return [f"{group}/head" for group in groups]

    def _load(self, name: str, dtype: Any = None) -> SharedArray:
        """A label array's value for each item; where items may be flipped, followed by the mirror image of each."""
        plain, mirrored = [], []
        for number, store in enumerate(self.stores):
            read = partial(self._read, number, dtype=dtype)
            plain.append(read(name))
            if self._may_flip:
                mirrored.append(mirror_array(name, read, store.recipe, self._symmetric))
        return SharedArray(np.concatenate(plain + mirrored))


def _as_tuple(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
