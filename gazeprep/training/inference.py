"""A trained model's answers, in the camera frame."""

from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import rotate, transpose
from gazeprep.loading.dataset import GazeDataset, StoreLike
from gazeprep.recipe import Recipe
from gazeprep.store.reader import open_store
from gazeprep.training.checkpoint import Checkpoint, RunLike, open_run
from gazeprep.training.devices import choose_device, load_batches
from gazeprep.training.model import GazeModel
from gazeprep.training.preprocessing import Preprocessing


@dataclass(frozen=True)
class Inference:
    rows: Array  # (N,) of the store, ascending
    gaze: Array  # (N, 3), camera frame
    head: Array  # (N, 3, 3), head to camera; NaN without head supervision
    features: Array | None  # (N, D) float32, the penultimate layer
    view: str


def infer(
    run: RunLike,
    store: StoreLike,
    *,
    split: Names = None,
    subjects: Names = None,
    features: bool = False,
    force: bool = False,
    batch_size: int = 64,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Inference:
    """The model's answer for each good row, labelled or not. `force` accepts patches unlike the training data's."""
    if batch_size < 1:
        raise UsageError(f"batch_size is {batch_size}; it must be at least 1")
    checkpoint, store, target = open_run(run), open_store(store), choose_device(device)
    view = matching_view(checkpoint, store.recipe, str(store.path), force)
    dataset, model = GazeDataset(store, view, split, subjects, labelled=False), checkpoint.model(target)
    rows, done = dataset.rows.copy(), 0
    rotation = store.read(f"{view}/rotation", rows)
    gaze, head = np.empty((len(rows), 3)), np.empty((len(rows), 3, 3))
    kept = np.empty((len(rows), model.last.in_features if features else 0), np.float32)
    with tqdm(desc="infer", total=len(rows), unit="face", leave=False, disable=None if progress else True) as bar:
        for batch in load_batches(dataset, target, workers, batch_size=batch_size):
            part = slice(done, done := done + len(batch["image"]))
            gaze[part], head[part], found = apply_model(model, batch["image"], rotation[part])
            kept[part] = found[:, : kept.shape[1]]
            bar.update(len(found))
    return Inference(rows, gaze, head, kept if features else None, view)


@torch.inference_mode()
def apply_model(model: GazeModel, images: torch.Tensor, rotation: Array) -> tuple[Array, Array, Array]:
    """Gaze and head pose in the camera frame, and the features, for uint8 images and their camera-to-view rotations."""
    output, back = model(images.to(model.mean.device, non_blocking=True)), transpose(rotation)
    head = np.full_like(back, np.nan) if output.head is None else back @ output.head.cpu().numpy()
    return rotate(back, output.gaze.cpu().numpy()), head, output.features.cpu().numpy()


def matching_view(checkpoint: Checkpoint, recipe: Recipe, what: str, force: bool) -> str:
    """The view to read. Patches that are not made like the training data's are refused, unless forced."""
    trained = checkpoint.record.preprocessing
    view = trained.view if trained.view in recipe.views else recipe.views[0]
    if not force and (differences := trained.mismatches(Preprocessing.of(recipe, view))):
        raise GazeprepError(
            f"{what} is not made like the training data of {checkpoint.path.parent}: {'; '.join(differences)}. "
            f"The model was trained on {trained}. Add --force to go on all the same."
        )
    return view
