"""The samples of a training run."""

import hashlib
from collections.abc import Sequence

import numpy as np
from torch.utils.data import ConcatDataset

from gazeprep._util.arrays import finite_rows
from gazeprep._util.names import Names
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.dataset import GazeDataset, Item
from gazeprep.loading.jitter import JitteredCrops
from gazeprep.store.reader import Store
from gazeprep.training.checkpoint import TrainingData
from gazeprep.training.preprocessing import Preprocessing
from gazeprep.training.selection import names_in, training_runs


class TrainingSet(ConcatDataset[Item]):
    """One dataset for each store, as two stores may spell different people alike. `ShardSampler` can shuffle it."""

    def __init__(
        self, stores: list[Store], view: str, split: Names, subjects: Names, fold: int | None, jitter: float, seed: int
    ):
        if view not in ("crop", "norm"):
            raise UsageError(f"view is {view!r}; choose crop or norm")
        if jitter and view != "crop":
            raise UsageError("jitter moves the box of the crop view; norm has none")
        self.stores, self.preprocessing = stores, _common_preprocessing(stores, view)
        self.parts = [
            JitteredCrops(store, jitter, seed, *names_in(runs)) if jitter else GazeDataset(store, view, *names_in(runs))
            for store, runs in zip(stores, training_runs(stores, split, subjects, fold), strict=True)
        ]
        super().__init__(self.parts)
        self.rows = np.concatenate([part.rows for part in self.parts])
        self.store_index = np.repeat(np.arange(len(stores)), [len(part) for part in self.parts])
        self.description = [_describe(part, fold) for part in self.parts]
        self.has_head = any(finite_rows(part.stores[0].read(f"{view}/head", part.rows)).any() for part in self.parts)

    def set_epoch(self, epoch: int) -> None:
        for part in self.parts:
            if isinstance(part, JitteredCrops):
                part.set_epoch(epoch)


def _common_preprocessing(stores: Sequence[Store], view: str) -> Preprocessing:
    first = Preprocessing.of(stores[0].recipe, view)
    for store in stores[1:]:
        if differences := first.mismatches(Preprocessing.of(store.recipe, view)):
            raise GazeprepError(f"{store.path} is not framed like {stores[0].path}: {'; '.join(differences)}")
    return first


def _describe(part: GazeDataset, fold: int | None) -> TrainingData:
    store, digest = part.stores[0], hashlib.sha256()
    for name in ("crc", "pitchyaw", "head"):
        digest.update(store.read(f"{part.view}/{name}", part.rows).tobytes())
    subjects = sorted(set(store.read("subject", part.rows)))
    card, recipe = store.attrs["dataset"], store.recipe
    return TrainingData(
        recipe.dataset,
        recipe.protocol,
        fold,
        subjects,
        len(part),
        digest.hexdigest()[:16],
        card.get("head_model"),
        card.get("licence"),
    )
