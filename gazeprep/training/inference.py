"""A run's predictions, in the camera frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gazeprep._util.arrays import Array
from gazeprep._util.names import Names
from gazeprep._util.progress import progress_bar
from gazeprep.geometry import rotate, transpose
from gazeprep.loading.dataset import GazeDataset, StoreLike
from gazeprep.loading.loader import Loader
from gazeprep.store.reader import open_store
from gazeprep.training.checkpoint import RunLike, open_run
from gazeprep.training.devices import choose_device
from gazeprep.training.model import GazeModel
from gazeprep.training.options import InferenceOptions


@dataclass(frozen=True)
class Inference:
    """A run's predictions for N rows of a store.

    Attributes:
        rows: (N,) The rows of the store, ascending.
        gaze: (N, 3) Unit vectors in the camera frame.
        head: (N, 3, 3) Rotations from the head to the camera. They are NaN if the run has not learnt the head pose.
        features: (N, D) float32. What the network's last layer reads, or None if it was not asked for.
        view: The view whose patches the network saw.
    """

    rows: Array
    gaze: Array
    head: Array
    features: Array | None
    view: str


@InferenceOptions.document
def infer(
    run: RunLike,
    store: StoreLike,
    *,
    split: Names = None,
    subjects: Names = None,
    features: bool = False,
    progress: bool = True,
    **given: Any,
) -> Inference:
    """Apply a run to each row of a store that has an image, whether or not it has a label.

    Args:
        run: The run's folder, or a checkpoint file.
        store: The store, or its path. `build_options` tells how to build one that suits the run.
        split, subjects: Choose the rows; all by default.
        features: Whether to keep the features that the network's last layer reads.
        progress: Whether to show a progress bar.
        **given: The options below.

    Returns:
        The predictions, in the camera frame.

    Raises:
        GazeprepError: The run cannot be read, or the store is not made like its training data.
    """
    options, checkpoint, store = InferenceOptions.of(given), open_run(run), open_store(store)
    device = choose_device(options.device)
    view = checkpoint.reference.view_in(store, options.force)
    dataset, model = GazeDataset(store, view, split, subjects, labelled=False), checkpoint.model(device)
    rows, size = dataset.rows.copy(), options.batch_size
    rotation = store.read(f"{view}/rotation", rows)
    gaze, head = np.empty((len(rows), 3)), np.empty((len(rows), 3, 3))
    kept = np.empty((len(rows), model.last.in_features if features else 0), np.float32)
    for number, batch in enumerate(batches_in_order(dataset, device, options, progress)):
        part = slice(number * size, (number + 1) * size)
        gaze[part], head[part], found = apply_model(model, batch["image"], rotation[part])
        kept[part] = found[:, : kept.shape[1]]
    return Inference(rows, gaze, head, kept if features else None, view)


def batches_in_order(
    dataset: GazeDataset, device: torch.device, options: InferenceOptions, progress: bool
) -> Iterable[dict[str, Any]]:
    """All of a dataset's items, as batches on the device. `progress` shows a bar."""
    loader = Loader(dataset, options.batch_size, device=device, threads=options.workers)
    return progress_bar("predicting", len(loader), "batches", progress, items=loader)


@torch.no_grad()
def run_model(model: GazeModel, images: torch.Tensor) -> tuple[Array, Array | None, Array]:
    """The `ModelOutput` for uint8 RGB patches (B, 3, H, W), as arrays."""
    gaze, head, features = model(images.to(model.mean.device, non_blocking=True))
    return gaze.cpu().numpy(), None if head is None else head.cpu().numpy(), features.cpu().numpy()


def apply_model(model: GazeModel, images: torch.Tensor, rotation: Array) -> tuple[Array, Array, Array]:
    """Apply a network to a batch.

    Args:
        model: The network.
        images: uint8 RGB patches (B, 3, H, W).
        rotation: Their camera-to-view rotations (B, 3, 3).

    Returns:
        Gaze (B, 3) and head pose (B, 3, 3) in the camera frame, and the features (B, D). The head is NaN if the
        network has not learnt it.
    """
    gaze, head, features = run_model(model, images)
    back = transpose(rotation)
    return rotate(back, gaze), np.full_like(back, np.nan) if head is None else back @ head, features


class TorchNetwork:
    """A checkpoint's network on a `device`, for patches in NumPy arrays. See `prediction.predictor.Network`."""

    def __init__(self, run: RunLike, device: str | None):
        self._model = open_run(run).model(choose_device(device))
        self.feature_count = self._model.last.in_features

    def __call__(self, patches: Array) -> tuple[Array, Array | None, Array]:
        """Gaze, head pose and features of uint8 RGB patches (B, H, W, 3), in the frame of their view."""
        return run_model(self._model, torch.from_numpy(patches).permute(0, 3, 1, 2))
