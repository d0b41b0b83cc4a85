"""The samples of a training run."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.dataset import GazeDataset
from gazeprep.loading.jitter import JitteredCrops
from gazeprep.loading.selection import lists_by_store
from gazeprep.store.reader import Store, rows_of
from gazeprep.training.options import RunOptions, Settings
from gazeprep.training.preprocessing import Preprocessing, has_own_boxes, is_converted
from gazeprep.training.record import Record, TrainingData
from gazeprep.training.selection import default_view, training_spans
from gazeprep.view_table import get_view


def training_set(stores: list[Store], options: RunOptions) -> GazeDataset:
    """The samples to train on. Head poses are about one zero, and NaN in a store that cannot be brought to it.

    Raises:
        GazeprepError: A store has no training rows, or is not framed like the first.
    """
    view = options.view or default_view(stores)
    if options.jitter and not get_view(view).has_context:
        raise UsageError(f"jitter moves the face box, so it needs the crop view, not {view}")
    first = Preprocessing.of(stores[0].recipe, view)
    for store in stores[1:]:
        converted = is_converted(stores[0]) or is_converted(store)
        if differences := first.mismatches(Preprocessing.of(store.recipe, view), converted):
            raise GazeprepError(f"{store.path} is not framed like {stores[0].path}: {'; '.join(differences)}")
    # A mask for each store, as two stores may spell different people alike.
    selected = zip(stores, training_spans(stores, options), strict=True)
    common: dict[str, Any] = {
        "where": [np.isin(np.arange(len(store)), rows_of(spans)) for store, spans in selected],
        "sample_lists": options.sample_lists,
        "mirror": options.mirror,
        "seed": options.seed,
        "heads": "strict",
    }
    return JitteredCrops(stores, options.jitter, **common) if options.jitter else GazeDataset(stores, view, **common)


def describe_run(samples: GazeDataset, options: RunOptions) -> Record:
    """The record of a run on the `training_set` of these options.

    Raises:
        UsageError: Learning the head pose is asked for, and no sample has a head pose.
    """
    has_head, head_pose = bool(np.isfinite(samples.read_column(f"{samples.view}/head")).any()), options.head_pose
    if head_pose and not has_head:
        raise UsageError("--head-pose needs head poses, and no training row has one")
    if head_pose is None:  # a view that is framed by the head's pose has no use for it
        head_pose = has_head and not get_view(samples.view).needs_pose
    return Record(
        Settings.of(vars(options) | {"head_pose": head_pose}, others=vars(options)),
        Preprocessing.of(samples.stores[0].recipe, samples.view),
        [_describe(samples, number, options) for number in range(len(samples.stores))],
        samples.head_zero.model,
    )


def same_samples(recorded: Sequence[TrainingData], present: Sequence[TrainingData]) -> bool:
    """Whether a checkpoint's record describes these samples. A digest of 0.1 has only the first of the two parts."""
    return len(recorded) == len(present) and all(
        old.subjects == new.subjects and old.digest in (new.digest, new.digest.partition("-")[0])
        for old, new in zip(recorded, present, strict=True)
    )


def _describe(samples: GazeDataset, number: int, options: RunOptions) -> TrainingData:
    store, own = samples.stores[number], samples.store_index == number
    rows, card = samples.rows[own], store.attrs.dataset
    subjects = store.read("subject", rows)
    # Checkpoints hold both digests, so what goes into them must never change.
    patches = [store.read(f"{samples.view}/{name}", rows) for name in ("crc", "pitchyaw", "head")]
    others = [store.read(f"{samples.view}/gaze", rows), "\n".join(subjects).encode()]
    if isinstance(samples, JitteredCrops):
        others.append(samples.geometry[own])
    if lists := lists_by_store(options.sample_lists, samples.stores)[number]:
        others.append(apply_sample_lists(lists, store.recipe.dataset, store.read("key", rows)).mirrored)
    return TrainingData(
        store.recipe.name,
        store.recipe.protocol,
        options.fold,
        sorted(set(subjects)),
        len(rows),
        f"{_digest(patches)}-{_digest(others)}",
        card.get("head_model"),
        card.get("licence"),
        has_own_boxes(store, samples.view),
        is_converted(store),
    )


def _digest(parts: Sequence[Any]) -> str:
    """Of bytes and contiguous arrays."""
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
