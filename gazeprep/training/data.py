"""The samples of a training run."""

import hashlib
from collections.abc import Sequence

import numpy as np
from torch.utils.data import ConcatDataset

from gazeprep._util.arrays import finite_rows
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.dataset import GazeDataset, Item
from gazeprep.loading.jitter import JitteredCrops
from gazeprep.store.reader import Store
from gazeprep.training.checkpoint import TrainingData
from gazeprep.training.options import RunOptions
from gazeprep.training.preprocessing import Preprocessing
from gazeprep.training.selection import default_view, names_in, training_spans
from gazeprep.view_table import get_view


class TrainingSet(ConcatDataset[Item]):
    """One dataset for each store, as two stores may spell different people alike. `ShardSampler` can shuffle it.

    Attributes:
        preprocessing: How the patches of all stores are made.
        description: What each store gives, for the run's record.
        has_head: Whether any sample has a head pose.
    """

    def __init__(self, stores: list[Store], options: RunOptions):
        view = options.view or default_view(stores)
        jitter, seed, fold = options.jitter, options.seed, options.fold
        if jitter and not get_view(view).has_context:
            raise UsageError(f"jitter moves the box of the crop view; {view} has none")
        self.stores, self.preprocessing = stores, _common_preprocessing(stores, view)
        self.parts = [
            JitteredCrops(store, jitter, seed, *names_in(spans))
            if jitter
            else GazeDataset(store, view, *names_in(spans), sample_lists=options.sample_lists)
            for store, spans in zip(stores, training_spans(stores, options), strict=True)
        ]
        super().__init__(self.parts)
        self.rows = np.concatenate([part.rows for part in self.parts])
        self.store_index = np.repeat(np.arange(len(stores)), [len(part) for part in self.parts])
        self.description = [_describe(part, fold) for part in self.parts]
        self.has_head = any(finite_rows(part.stores[0].read(f"{view}/head", part.rows)).any() for part in self.parts)

    def set_epoch(self, epoch: int) -> None:
        """Draw the jitter of this epoch from now on."""
        for part in self.parts:
            if isinstance(part, JitteredCrops):
                part.set_epoch(epoch)


def same_samples(recorded: Sequence[TrainingData], present: Sequence[TrainingData]) -> bool:
    """Whether a checkpoint's record describes these samples. A digest of 0.1 has only the first of the two parts."""
    return len(recorded) == len(present) and all(
        old.subjects == new.subjects and old.digest in (new.digest, new.digest.partition("-")[0])
        for old, new in zip(recorded, present, strict=True)
    )


def _common_preprocessing(stores: Sequence[Store], view: str) -> Preprocessing:
    first = Preprocessing.of(stores[0].recipe, view)
    for store in stores[1:]:
        if differences := first.mismatches(Preprocessing.of(store.recipe, view)):
            raise GazeprepError(f"{store.path} is not framed like {stores[0].path}: {'; '.join(differences)}")
    return first


def _describe(part: GazeDataset, fold: int | None) -> TrainingData:
    store = part.stores[0]
    subjects = sorted(set(store.read("subject", part.rows)))
    card, recipe = store.attrs.dataset, store.recipe
    return TrainingData(
        recipe.dataset,
        recipe.protocol,
        fold,
        subjects,
        len(part),
        f"{_digest_patches(part)}-{_digest_other_inputs(part)}",
        card.get("head_model"),
        card.get("licence"),
    )


def _digest_patches(part: GazeDataset) -> str:
    """Of the images' checksums and the labels. Checkpoints hold it, so it must never change."""
    digest = hashlib.sha256()
    for name in ("crc", "pitchyaw", "head"):
        digest.update(part.stores[0].read(f"{part.view}/{name}", part.rows).tobytes())
    return digest.hexdigest()[:16]


def _digest_other_inputs(part: GazeDataset) -> str:
    """Of all else that training reads: the gaze vectors, the people, and what jittered crops are cut from."""
    store = part.stores[0]
    digest = hashlib.sha256(store.read(f"{part.view}/gaze", part.rows).tobytes())
    digest.update("\n".join(store.read("subject", part.rows)).encode())
    if isinstance(part, JitteredCrops):
        digest.update(part.geometry.tobytes())
    return digest.hexdigest()[:16]
