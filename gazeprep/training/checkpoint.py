"""A run's files. They are safetensors with a JSON record in the header, so loading one runs no code."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.devices import image_layout
from gazeprep.training.model import GazeModel
from gazeprep.training.record import HEADER_KEY, MODEL_FILE, RESUME_FILE, Record, RunFile, RunLike, read_run


def new_model(record: Record, pretrained: bool = False) -> GazeModel:
    """An untrained network of a run's shape; with `pretrained`, its backbone has ImageNet weights."""
    return GazeModel(record.settings.backbone, record.preprocessing.size, bool(record.settings.head_pose), pretrained)


@dataclass(frozen=True)
class Checkpoint(RunFile):
    """A run's safetensors file, whose weights are read when they are asked for."""

    def tensors(self) -> dict[str, torch.Tensor]:
        """The weights by name and, in an unfinished run, the optimizer's state. Raises GazeprepError if damaged."""
        tensors = safetensors.torch.load_file(self.path)
        if _checksum(tensors) != self.state.get("crc32"):
            raise GazeprepError(f"{self.path} is damaged: its weights fail their checksum")
        return tensors

    def model(self, device: torch.device | str = "cpu") -> GazeModel:
        """The network on `device`, in evaluation mode. Its weights are read only once."""
        return self._model.to(device, memory_format=image_layout(device)).eval()  # type: ignore[call-overload]

    @cached_property
    def _model(self) -> GazeModel:
        model = new_model(self.record)
        try:
            model.load_state_dict({name: value for name, value in self.tensors().items() if "/" not in name})
        except RuntimeError:
            raise GazeprepError(f"{self.path} does not hold the weights of the model that it names") from None
        return model


def save_checkpoint(path: Path, record: Record, state: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Write `tensors` to the file `path`, with `record`, `state` and their checksum in its header."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    state = state | {"crc32": _checksum(plain)}
    path.write_bytes(safetensors.torch.save(plain, {HEADER_KEY: record.header(state)}))


def _checksum(tensors: dict[str, torch.Tensor]) -> int:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].numpy().data, crc)
    return crc


def saved_checkpoint(folder: Path) -> Checkpoint | None:
    """The finished or else the unfinished run in a folder; None if it has neither."""
    for name in (MODEL_FILE, RESUME_FILE):
        if (folder / name).exists():
            return open_run(folder / name)
    return None


def open_run(run: RunLike) -> Checkpoint:
    """Read the header of a run's checkpoint.

    Args:
        run: The run's folder, or a checkpoint file.

    Raises:
        GazeprepError: The run is missing, unfinished or damaged, or a later release wrote it.
    """
    if isinstance(run, Checkpoint):
        return run
    file = read_run(run)
    if file.is_exported:
        raise UsageError(f"{file.path} is an exported model, and this needs the run that it came from")
    return Checkpoint(file.path, file.record, file.state)


def build_options(run: RunLike, detector_model: PathLike | None = None, landmarks: int | None = None) -> dict[str, Any]:
    """The options of `gazeprep.build` that frame new pictures and videos as a run's training data were framed.

    A detector's box is about a quarter larger than an annotated one. So for a run that was trained on annotated faces,
    these options derive the box from detected landmarks.

    ```python
    store = gazeprep.build("custom", "videos", fov=60, **build_options("runs/first"))
    found = infer("runs/first", store, features=True)
    ```

    Args:
        run: The run's folder, or a checkpoint file.
        detector_model: An InsightFace pack to use in place of the one that the run names.
        landmarks: The number of points to fit a head pose to, in place of the run's.

    Returns:
        Keyword arguments for `gazeprep.build`.
    """
    return read_run(run).record.preprocessing.build_options(detector_model, landmarks)
