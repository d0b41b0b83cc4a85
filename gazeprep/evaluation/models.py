"""A run, or any function of a batch, as a source of predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gazeprep._util.arrays import Array
from gazeprep._util.names import same_people
from gazeprep.errors import UsageError
from gazeprep.evaluation.predictions import Predictions, PredictionSource
from gazeprep.geometry import pitchyaw_to_gaze, unit
from gazeprep.loading.dataset import GazeDataset
from gazeprep.loading.head_zero import GENERIC_FACE, stated_pitch_offset
from gazeprep.store.reader import RowSpan, Store
from gazeprep.training.checkpoint import Checkpoint
from gazeprep.training.devices import choose_device
from gazeprep.training.inference import batches_in_order
from gazeprep.training.options import InferenceOptions
from gazeprep.training.preprocessing import Preprocessing, is_converted
from gazeprep.training.selection import TestSelection, default_view, names_in

BatchFunction = Callable[[dict[str, Any]], Any]


class FunctionSource(PredictionSource):
    """A function from a batch of `GazeDataset` to its predictions, in the frame of the batch's view.

    Args:
        function: See `gazeprep.evaluate`.
        options: Without a device, batches go where the function's parameters are, or stay on the CPU.
        progress: Whether to show a progress bar.
        view: The view to show it; by default crop, where the store has it.
        fields: Further arrays for the batches.
    """

    def __init__(
        self,
        function: BatchFunction,
        options: InferenceOptions,
        progress: bool,
        view: str | None = None,
        fields: Sequence[str] = (),
    ):
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function, self._options, self._progress = function, options, progress
        self._view, self._fields = view, fields
        parameters = function.parameters() if isinstance(function, torch.nn.Module) else ()
        self._device = next((parameter.device for parameter in parameters), torch.device("cpu"))
        if options.device:
            self._device = choose_device(options.device)

    def untested(self, store: Store, spans: list[RowSpan]) -> set[str]:
        """None: nothing tells what a function was trained on."""
        return set()

    def predict(self, selection: TestSelection) -> Predictions:
        """The function's predictions for the good test samples."""
        store, (splits, subjects) = selection.store, names_in(selection.spans)
        view = self._view or default_view([store])
        dataset = GazeDataset(store, view, splits, subjects, False, self._fields, sample_lists=selection.sample_lists)
        modules = self._function.modules() if isinstance(self._function, torch.nn.Module) else ()
        modes = {module: module.training for module in modules}
        try:
            for module in modes:
                module.training = False  # dropout and batch statistics would change the score
            with torch.no_grad():
                batches = batches_in_order(dataset, self._device, self._options, self._progress)
                outputs = [self._apply(_contiguous(batch)) for batch in batches]
        finally:
            for module, training in modes.items():
                module.training = training
        gaze = np.concatenate([gaze for gaze, _ in outputs])
        head = None if outputs[0][1] is None else np.concatenate([head for _, head in outputs])
        directions, pitchyaw = (pitchyaw_to_gaze(gaze), gaze) if gaze.shape[1] == 2 else (unit(gaze), None)
        description = str(Preprocessing.of(store.recipe, view))
        return Predictions(dataset.rows.copy(), view, directions, pitchyaw, head, description=description)

    def _apply(self, batch: dict[str, Any]) -> tuple[Array, Any]:
        """The function's gaze (B, 2 or 3), and its head rotations (B, 3, 3) or None."""
        count, output = len(batch["key"]), self._function(dict(batch))
        named = output if isinstance(output, Mapping) else {"gaze": output}
        if "key" in named or "rotation" in named:  # it has added to the batch, whose own labels are no predictions
            named = {name: values for name, values in named.items() if values is not batch.get(name)}
        try:
            gaze = _copy(named["gaze"] if "gaze" in named else named["pitchyaw"])
            head = None if named.get("head") is None else _copy(named["head"])
            if gaze.shape in ((count, 2), (count, 3)) and (head is None or head.shape == (count, 3, 3)):
                return gaze, head
            found = f"gaze of shape {gaze.shape}" + ("" if head is None else f" and head of shape {head.shape}")
        except (KeyError, TypeError, ValueError):
            found = f"a {type(output).__name__}"
        raise UsageError(
            f"{self.name} gave {found} for a batch of {count}. It must give pitch and yaw (B, 2) or directions (B, 3), "
            "or a dict with those as `pitchyaw` or `gaze`, and perhaps rotations (B, 3, 3) as `head`."
        )


class RunSource(PredictionSource):
    """A run of `gazeprep train`, which knows its training subjects and how its patches were made."""

    def __init__(self, checkpoint: Checkpoint, options: InferenceOptions, progress: bool):
        self.name = str(checkpoint.path.parent)
        self._checkpoint, self._record, self._progress = checkpoint, checkpoint.record, progress
        self._options = replace(options, device=str(choose_device(options.device)))

    def untested(self, store: Store, spans: list[RowSpan]) -> set[str]:
        """The subjects that it was trained on. Raises GazeprepError if the store's patches are made otherwise."""
        self._view(store)
        return same_people((span.subject for span in spans), self._record.subjects(store.recipe.name))

    def predict(self, selection: TestSelection) -> Predictions:
        """The run's predictions for the good test samples."""
        store, model = selection.store, self._checkpoint.model(self._options.device or "cpu")
        source = FunctionSource(
            lambda batch: model(batch["image"])._asdict(), self._options, self._progress, self._view(store)
        )
        offsets = {
            0.0 if self._record.head_zero == GENERIC_FACE else stated_pitch_offset(it.dataset)
            for it in self._record.data
        }
        return replace(
            source.predict(selection),
            trained_on=self.untested(store, selection.spans),
            head_offset=offsets.pop() if len(offsets) == 1 else None,
            notes=self._notes(store),
        )

    def _view(self, store: Store) -> str:
        return self._checkpoint.reference.view_in(store, self._options.force)

    def _notes(self, store: Store) -> list[str]:
        trained, here = self._record.preprocessing, Preprocessing.of(store.recipe, self._view(store))
        notes = []
        if differences := self._checkpoint.reference.mismatches(here, is_converted(store)):
            notes.append(f"forced, though the store is not made like the training data: {'; '.join(differences)}")
        elif trained.detector != here.detector:
            notes.append(f"the detector is {here.detector}, not {trained.detector} as in training, but frames alike")
        if trained.undistort != here.undistort:
            notes.append("lens distortion was removed from the training data or from this store, but not from both")
        return notes


def _contiguous(batch: dict[str, Any]) -> dict[str, Any]:
    """The Loader's images are channels-last, which a network that calls `view` cannot take."""
    return {name: it.contiguous() if isinstance(it, torch.Tensor) else it for name, it in batch.items()}


def _copy(values: Any) -> Array:
    if isinstance(values, tuple):  # (pitches, yaws) of a batch of two would pass for its rows
        raise TypeError
    return np.array(values.detach().cpu().double().numpy() if isinstance(values, torch.Tensor) else values, float)
