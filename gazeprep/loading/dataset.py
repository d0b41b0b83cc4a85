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
from gazeprep.loading.arguments import require_at_least
from gazeprep.loading.batches import Allocate, Batch, BatchDataset, Item, new_images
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
    """A torch dataset of the images and labels of one store or several. It leaves out rows whose image failed.

    An item is a dictionary. It has `image` (uint8, 3 x H x W, RGB), and the view's labels as float32: `gaze` (3),
    `pitchyaw` (2, radians), `head` (3, 3) and `rotation` (3, 3, from the camera to the view). It also has the names
    `key` and `subject`, and its `fields`. `dataset[key]` looks an item up by its key.

    Every image is checked against its checksum, so damage raises an error. The dataset works in a `Loader`, and in a
    torch `DataLoader` with forked or spawned workers. Workers share one copy of the labels, which takes 133 bytes a
    row, or 233 with mirroring. For spawned workers on Linux, that copy lies in `/dev/shm`.

    **Mirroring.** A flipped item holds what the mirrored scene would have given:

    | Array | In a flipped item |
    |---|---|
    | Directions, points in space, `camera/screen` | x, or yaw, changes its sign. Screen pixels keep their numbers. |
    | `head`, `rotation`, `camera/extrinsics` | R and t become F R F and F t, with F = diag(-1, 1, 1). |
    | The eyes' views, `camera/eyes`, `camera/pupils` | The eyes change places, so an eye's view needs both eyes. |
    | Keypoints, 68 landmarks, boxes, `K`, `warp` | They are flipped about the principal point, and sides swap. |
    | Names, frame numbers, times, statuses, scores, digests | They are unchanged. |
    | `camera/screen_target`, `detection/landmarks`, `extra/*` | They are refused, unless named in `symmetric`. |

    The tests check this against a synthetic scene that is rendered from both sides. The principal point of a normalized
    patch is at width / 2, so its flip lies one pixel beside the patch of the mirrored scene. `warp` includes that
    shift.

    **Transforms.** Library transforms that flip, turn, shift, distort or mix pictures would leave the labels wrong, and
    are refused. That includes `RandAugment` and the like, also inside containers and your own functions. Your own
    arithmetic, such as `image.flip(-1)`, cannot be recognized. Resizing, padding and a centre crop are accepted, though
    a `warp` field does not follow them. albumentations is in none of gazeprep's extras, because it installs a second
    OpenCV. Importing it asks a server for updates, unless `NO_ALBUMENTATIONS_UPDATE=1` is set.

    **Head poses of several stores.** Each dataset measures head pose against its own face model, so their zeros differ
    in pitch. Where the stores' models differ, all poses are corrected to that of MPIIGaze's generic face. The offsets
    of MPII and XGaze are known. For EVE and for your own data with keypoints, the offset is estimated from the
    keypoints, which is checked on synthetic data only. For EYEDIAP and your own data without keypoints, it is unknown.
    A torch `ConcatDataset` corrects nothing, so give all stores to one `GazeDataset`.

    Args:
        stores: One store or a list of them: folders, zips of `pack`, or open stores. Each must give at least one row.
        view: The view whose image and labels an item has: "crop", "norm", "eye_left" or "eye_right".
        split: The splits to take, as a list or separated by commas; all by default. A name that no store has is an
            error, here and in `subjects` and `cameras`.
        subjects: The subjects to take; all by default.
        labelled: With False, rows without a gaze label are included too, and their labels are NaN.
        fields: Other arrays of the store to put in each item, such as "camera/origin" or "eye_left/image". The field
            "mirrored" says whether the item is flipped.
        transform: A function that takes one sample's item and returns anything. It runs last. It may call `hflip` and
            the like, and must then correct the labels itself.
        sample_lists: The folder of the lists of MPII's 45,000-sample protocol. Rows are then repeated and mirrored as
            listed, and those that the store lacks are left out. Stores of other datasets keep their rows.
        cameras: The cameras to take; all by default.
        where: A condition on the rows, such as `lambda rows: rows.norm_yaw.abs() < 0.5`. The function gets
            `store.to_pandas()`, and returns a mask or a part of that table. You can also give the mask or the part
            itself. pandas objects are matched by key, and arrays by position. A list has one condition, or None, for
            each store.
        mirror: The chance that an item is flipped left to right, with every label and field.
        symmetric: Fields that a flip leaves unchanged, such as "extra/eye_contact".
        image_transform: Changes each image of an item, and no label. It is a transform of torchvision or
            albumentations, or a function of a uint8 tensor (3, H, W). The two libraries change all frames of a clip
            alike, but the face and each eye separately. A function, or a `Compose` with `ToPILImage`, is called for
            each frame.
        seed: Makes the flips repeatable: they then depend only on the seed, the epoch and the index. A `Loader` sets
            the epoch, and lends its own seed to a dataset without one. Elsewhere, call `set_epoch` before each epoch.
            Without a seed or that call, flips are drawn anew from torch's generator at each access.
        heads: What to do with head poses whose face models differ. "common" corrects those whose offset is known, and
            warns of the others. "strict" makes the others NaN, so that a loss can leave them out. "stored" changes
            none. This also applies to the fields `camera/head` and `<view>/head`.

    Attributes:
        stores: The open stores. Item i is row `rows[i]` of `stores[store_index[i]]`.
        head_zero: Has the `model` that head poses are corrected to, and the `added_degrees` of pitch for each store,
            which are None where the offset is unknown.
        tracks: A track is what one camera saw of one recording. Each is listed as its store's index, its subject, its
            recording and its camera.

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
        if not 0 <= mirror <= 1:
            raise UsageError(f"mirror is {mirror}; it is a chance, and must lie between 0 and 1")
        require_at_least(0, seed=seed)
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
                log.warning(
                    "The head poses of %s use another face model, whose offset is unknown, so they may not agree with "
                    "those of the other stores. heads='strict' leaves them out.",
                    store.path,
                )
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
        """The epoch that flips and boxes are drawn for, or None if they are drawn anew at each access."""
        if loader_pass := LOADER_PASS.get():
            return loader_pass[1]
        return None if (epoch := int(self._epoch)) == _NO_EPOCH else epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, counted from 0. Flips and jittered boxes then change only when the epoch does.

        Call this before each epoch of a `DataLoader`. It also reaches persistent workers. A `Loader` does not need it.
        """
        require_at_least(0, epoch=epoch)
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
        """Whether each row of `stores[number]`, selected or not, has all the images that an item needs."""
        views = {view_of(array) for arrays in self._sources.values() for array in arrays}
        return np.asarray(np.logical_and.reduce([self.stores[number].good(view) for view in views]))

    def with_rows(self, rows: Sequence[Array]) -> Self:
        """A copy of this dataset with other `rows`: for each store, an ascending array of rows that have images."""
        other = copy.copy(self)
        vars(other).pop("_key_order", None)
        pairs = zip(self.stores, rows, strict=True)
        other._index_rows([SelectedRows(store.spans(), own, np.zeros(len(own), bool)) for store, own in pairs])
        other._load_labels()
        return other

    def read_column(self, name: str) -> Array:
        """Each item's value (N, ...) in a label array of the stores, such as "camera/origin". It is not mirrored."""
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
                    raise StoreError(
                        f"{store.path} and {self.stores[0].path} have {name} of different sizes; build them alike"
                    )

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
