"""Items of several samples: consecutive frames, or the cameras of one instant."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from gazeprep._util.arrays import Array, span_starts
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.arguments import require_at_least
from gazeprep.loading.batches import Allocate, Batch, BatchDataset, Item, new_images
from gazeprep.loading.dataset import GazeDataset
from gazeprep.loading.shared import SharedArray
from gazeprep.store.reader import Store

_LOST_FRAME = 1.75  # times the usual interval; a frame that was lost while recording doubles it
_SAME_RATE = 1.2  # the largest ratio of two cameras' frame intervals at which their frame numbers may agree
_SAME_INSTANT = 0.45  # of the slowest camera's interval; the next frame of one twice as fast lies at 0.5


class Groups(BatchDataset):
    """Items whose every entry is stacked from several samples: a tensor gains an axis, and text becomes a list.

    The samples of an item are flipped together, and their boxes are jittered alike.

    Attributes:
        dataset: The `GazeDataset` of the samples.
    """

    _naming_member = 0  # the place of the sample whose key looks an item up

    def __init__(self, dataset: GazeDataset, members: Array):
        self.dataset, self.images, self._members = dataset, dataset.images, SharedArray(members)
        self._count = len(members)

    @property
    def members(self) -> Array:
        """(N, ...) int. Each item's samples, as indices into `dataset`."""
        return self._members.array

    def set_epoch(self, epoch: int) -> None:
        """See `GazeDataset.set_epoch`."""
        self.dataset.set_epoch(epoch)

    def index_of(self, key: str) -> int:
        """The index of the item that starts with this key, or is centred on it, or else of the first that holds it.

        Raises:
            KeyError: No item holds it.
        """
        index = int(self._item_of_sample[self.dataset.index_of(key)])
        if index < 0:
            raise KeyError(f"no item holds the key {key!r}")
        return index

    def read_batch(self, indices: Array, allocate: Allocate = new_images) -> Batch:
        """The items at `indices` (N,) as arrays (N, ...), before any transform."""
        members = self.members[indices]
        flat = self.dataset.read_batch(members.ravel(), allocate, np.repeat(indices, self.members[0].size))
        return {name: values.reshape(*members.shape, *values.shape[1:]) for name, values in flat.items()}

    @property
    def has_transform(self) -> bool:
        """Whether the dataset has one."""
        return self.dataset.has_transform

    def apply_transforms(self, item: Item) -> Any:
        """An item after `image_transform`, which gets whole stacks, and then the `transform` of each sample."""
        return self._transform_samples(self.dataset.apply_image_transform(item), self.members.shape[1:])

    def _transform_samples(self, item: Item, shape: tuple[int, ...]) -> Any:
        if self.dataset.transform is None:
            return item
        if not shape:
            return self.dataset.transform(item)
        parts = [{name: values[place] for name, values in item.items()} for place in range(shape[0])]
        return default_collate([self._transform_samples(part, shape[1:]) for part in parts])

    @cached_property
    def _item_of_sample(self) -> Array:
        members = self.members.reshape(len(self), -1)
        items = np.full(len(self.dataset), -1)
        for column in (members.ravel(), members[:, self._naming_member]):
            samples, first = np.unique(column, return_index=True)
            items[samples] = first // (len(column) // len(self))
        return items


class Clips(Groups):
    """A dataset of short clips, for models that see several consecutive frames. `image` is (length, 3, H, W).

    Every tensor of an item gains the first axis, and `key` and `subject` become lists. torch transposes those lists in
    a batch, so frame t of clip b has the key `batch["key"][t][b]`. The frames of a clip are flipped together, and their
    boxes are jittered alike.

    A clip stays in one camera of one recording, and never crosses a gap. A gap is a frame that the release rules out,
    that failed or that the selection leaves out, or a wait of over 1.75 times the usual one. Consecutive frames lie the
    store's `stride` apart. So a faster camera, such as EVE's `basler`, gives clips of a shorter duration. Still
    pictures, such as those of MPII, XGaze and GazeCapture, make no clips.

    Args:
        dataset: A `GazeDataset`, or a `MultiView` for clips of the shape (length, cameras, ...).
        length: The number of frames in a clip.
        step: The frames from the start of one clip to that of the next. With `step=length`, clips do not overlap.
        centred: With True, the dataset chooses only each clip's middle frame, at `length // 2`. The frames around it
            are taken from the store by their numbers, even if they are not selected or labelled. `length=7` then gives
            the seven frames of the Gaze360 paper.
        stride: The step between frame numbers, where that is not the store's `stride`. Give 5 if your table lists
            every fifth frame, or 1 if your pictures are the numbered frames of a video.

    Raises:
        GazeprepError: There is no clip of this length, or a store has only still pictures.
    """

    def __init__(
        self,
        dataset: "GazeDataset | MultiView",
        length: int,
        step: int = 1,
        *,
        centred: bool = False,
        stride: int | None = None,
    ):
        require_at_least(1, length=length, step=step, stride=stride)
        if centred:
            self._naming_member = length // 2
            super().__init__(*_centred_clips(_ordered_samples(dataset, "Clips(centred=True)"), length, step, stride))
            return
        if isinstance(dataset, MultiView):
            samples, members, leaders = dataset.dataset, dataset.members, dataset.leaders
        else:
            samples = _ordered_samples(dataset, "Clips")
            members = leaders = np.arange(len(samples))
        stretches = [_stretches(store, stride) for store in samples.stores]
        stretch = np.concatenate([it[samples.rows[samples.store_index == n]] for n, it in enumerate(stretches)])
        # Within a stretch, the row and the position rise together unless the selection has left a row out.
        left_out = samples.rows[leaders] - np.arange(len(leaders))
        starts = span_starts(samples.store_index[leaders], stretch[leaders], left_out)
        lengths = np.diff(starts, append=len(leaders))
        position = np.arange(len(leaders)) - np.repeat(starts, lengths)
        firsts = np.flatnonzero((position % step == 0) & (position + length <= np.repeat(lengths, lengths)))
        if not len(firsts):
            raise GazeprepError(
                f"there is no clip of {length} frames: the longest without a gap has {lengths.max()}. "
                "If a table lists only every nth frame, give that number as `stride`."
            )
        super().__init__(samples, members[firsts[:, None] + np.arange(length)])


class MultiView(Groups):
    """A dataset of instants that several cameras saw, for multi-view models. `image` is (cameras, 3, H, W).

    Every tensor of an item gains the first axis, and `key` and `subject` become lists, as in `Clips`. The views are
    flipped together, and their boxes are jittered alike. An instant that any camera lacks is left out.

    The frames of a recording are matched by the store's `clock`, or by their numbers if it has none. A store of EVE
    that gazeprep 0.1 wrote gains its clock when it is built again.

    Args:
        dataset: A `GazeDataset`. Its `cameras` choose the views.
        tolerance: The seconds by which a frame may differ from that of the slowest camera. The default is 0.45 of that
            camera's frame interval.

    Attributes:
        cameras: The name of each view's camera, sorted.
        leaders: (N,) int. Each item's sample from the slowest camera, as an index into `dataset`.

    Raises:
        GazeprepError: No instant has all the cameras, or they differ in frame rate and have no `clock`.
    """

    def __init__(self, dataset: GazeDataset, tolerance: float | None = None):
        dataset = _ordered_samples(dataset, "MultiView")
        bounds = np.searchsorted(dataset.track_index, np.arange(len(dataset.tracks) + 1))
        recordings: dict[tuple[int, str, str], dict[str, Array]] = defaultdict(dict)
        for track, (number, subject, recording, camera) in enumerate(dataset.tracks):
            if bounds[track] < bounds[track + 1]:
                recordings[number, subject, recording][camera] = np.arange(bounds[track], bounds[track + 1])
        self.cameras = tuple(sorted({camera for samples in recordings.values() for camera in samples}))
        clock, intervals = dataset.read_column("clock"), [_frame_intervals(store) for store in dataset.stores]

        members, leaders = [np.empty((0, len(self.cameras)), int)], [np.empty(0, int)]
        for (number, _, _), samples in recordings.items():
            if len(samples) < len(self.cameras):
                continue
            views = [samples[camera] for camera in self.cameras]
            times = [clock[view] for view in views]
            own_intervals = [intervals[number].get(camera, 0.0) for camera in self.cameras]
            slowest = int(np.argmax(own_intervals))
            limit = _SAME_INSTANT * own_intervals[slowest] if tolerance is None else tolerance
            if np.isnan(np.concatenate(times)).all():
                if max(own_intervals) > _SAME_RATE * min(filter(None, own_intervals), default=np.inf):
                    raise GazeprepError(
                        f"the cameras of {dataset.stores[number].path} differ in frame rate, and it has no `clock` to "
                        "match them by. Build it again to add the clock; no image is made anew."
                    )
                times, limit = [dataset.frames[view] for view in views], 0
            nearest = np.stack([_nearest(times[slowest], it, limit) for it in times], axis=1)
            nearest = nearest[(nearest >= 0).all(axis=1)]
            members.append(np.stack([view[column] for view, column in zip(views, nearest.T, strict=True)], axis=1))
            leaders.append(members[-1][:, slowest])
        super().__init__(dataset, np.concatenate(members))
        self.leaders = np.concatenate(leaders)
        if not len(self):
            raise GazeprepError(f"no instant has all of the cameras {', '.join(self.cameras)}: choose with `cameras`")


def _ordered_samples(dataset: object, user: str) -> GazeDataset:
    if not isinstance(dataset, GazeDataset):
        raise UsageError(f"{user} takes a GazeDataset, not a {type(dataset).__name__}; choose its rows with `where`")
    if dataset.has_own_items:
        raise UsageError(f"{user} would skip {type(dataset).__name__}.__getitem__; move that code into a `transform`")
    if dataset.has_sample_lists:
        raise UsageError(f"{user} cannot be used with sample_lists, which repeat and reorder the rows")
    return dataset


def _centred_clips(centres: GazeDataset, length: int, step: int, stride: int | None) -> tuple[GazeDataset, Array]:
    """The dataset of all the frames about every `step`th centre, and each whole clip (N, length) as indices into it."""
    rows: list[Array] = []
    members = []
    for number, store in enumerate(centres.stores):
        clips = centres.rows[::step][centres.store_index[::step] == number, None] + np.arange(length) - length // 2
        clips = clips[(clips[:, 0] >= 0) & (clips[:, -1] < len(store))]
        stretch = _stretches(store, stride, by_time=False)
        clips = clips[(stretch[clips[:, 0]] == stretch[clips[:, -1]]) & centres.has_images(number)[clips].all(axis=1)]
        own = np.unique(clips)
        members.append(sum(map(len, rows)) + np.searchsorted(own, clips))
        rows.append(own)
        if not len(own):
            raise GazeprepError(f"no selected sample of {store.path} is the middle of {length} frames without a gap")
    return centres.with_rows(rows), np.concatenate(members)


def _stretches(store: Store, stride: int | None, by_time: bool = True) -> Array:
    """A number for each row (N,), which changes at each span, still and missing frame and, `by_time`, each delay."""
    time = store.read("time")
    is_video = np.isfinite(time) | np.isfinite(store.read("clock")) | (stride is not None)
    if not is_video.any():
        raise GazeprepError(
            f"{store.path} has still pictures, which make no clips. If they are the numbered frames of videos, say so "
            "with `stride`, the step between their numbers."
        )
    is_next = np.diff(store.read("frame")) == (stride or store.recipe.stride or 1)
    time_steps, begins = np.diff(time), np.ones(len(store), bool)
    for span in store.spans():
        inside = slice(span.start, span.stop - 1)
        follows = is_next[inside] & is_video[span.start : span.stop].any()
        if by_time and len(usual := time_steps[inside][follows & np.isfinite(time_steps[inside])]):
            follows &= ~(time_steps[inside] > _LOST_FRAME * np.median(usual))
        begins[span.start + 1 : span.stop] = ~follows
    return np.cumsum(begins)


def _frame_intervals(store: Store) -> dict[str, float]:
    """By camera, the seconds from one frame of its videos to the next, whatever the stride."""
    frame, time, found = store.read("frame"), store.read("time"), defaultdict(list)
    for span in store.spans():
        rows = slice(span.start, span.stop)
        intervals = np.diff(time[rows]) / np.diff(frame[rows])
        found[span.camera_id].append(intervals[np.isfinite(intervals)])
    joined = {camera: np.concatenate(parts) for camera, parts in found.items()}
    return {camera: float(np.median(intervals)) for camera, intervals in joined.items() if len(intervals)}


def _nearest(wanted: Array, among: Array, limit: float) -> Array:
    """For each wanted value the index of the nearest one in `among`, or -1 if that is further off than `limit`."""
    order = np.argsort(among, kind="stable")
    after = np.searchsorted(among[order], wanted)
    candidates = order[np.clip([after - 1, after], 0, len(among) - 1)]
    distances = np.nan_to_num(np.abs(among[candidates] - wanted), nan=np.inf)
    nearest = np.where(distances[1] < distances[0], candidates[1], candidates[0])
    return np.where(distances.min(axis=0) <= limit, nearest, -1)
