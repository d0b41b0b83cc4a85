"""A run's files. They are safetensors with a JSON record in the header, so loading one runs no code."""

import json
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError
from gazeprep.recipe import Recipe
from gazeprep.training.model import GazeModel
from gazeprep.training.options import Settings
from gazeprep.training.preprocessing import Preprocessing

MODEL_FILE = "model.safetensors"  # appears when training has finished
RESUME_FILE = "resume.safetensors"  # exists until then
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrainingData:
    """What one store gave to a run.

    Attributes:
        dataset, protocol: Those of the store's recipe.
        fold: The fold that was held out, if any.
        subjects: Those that were trained on.
        samples: How many rows were trained on.
        digest: Of the images' checksums and the labels.
        head_model, licence: As the store states them.
    """

    dataset: str
    protocol: str | None
    fold: int | None
    subjects: list[str]
    samples: int
    digest: str
    head_model: str | None
    licence: str | None


@dataclass(frozen=True)
class Record:
    """How a run was made: its settings, the making of its patches, and what each store gave to it."""

    settings: Settings
    preprocessing: Preprocessing
    data: list[TrainingData]
    head_zero: str | None = None  # the face model that all head poses were brought to; 0.1 took them as they were

    def subjects(self, dataset: str) -> set[str]:
        """The subjects of this dataset that were trained on."""
        return {subject for data in self.data if data.dataset == dataset for subject in data.subjects}

    @property
    def mixes_head_zeros(self) -> bool:
        """Whether it learnt the head poses of several face models as they were."""
        return bool(self.settings.head_pose) and not self.head_zero and len({it.head_model for it in self.data}) > 1

    def new_model(self, pretrained: bool = False) -> GazeModel:
        """An untrained network of the run's shape; with `pretrained`, its backbone has ImageNet weights."""
        return GazeModel(self.settings.backbone, self.preprocessing.size, bool(self.settings.head_pose), pretrained)


@dataclass(frozen=True)
class Checkpoint:
    """A run's file, of which only the header has been read."""

    path: Path  # of the file
    record: Record
    state: dict[str, Any]  # the curve, the versions, and how far an unfinished run has come

    def tensors(self) -> dict[str, torch.Tensor]:
        """The weights by name and, in an unfinished run, the optimizer's state. Raises GazeprepError if damaged."""
        tensors = safetensors.torch.load_file(self.path)
        if _checksum(tensors) != self.state.get("crc32"):
            raise GazeprepError(f"{self.path} is damaged: its weights fail their checksum")
        return tensors

    def model(self, device: torch.device | str = "cpu") -> GazeModel:
        """The network on `device`, in evaluation mode. Its weights are read only once."""
        return self._model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    @cached_property
    def _model(self) -> GazeModel:
        model = self.record.new_model()
        try:
            model.load_state_dict({name: value for name, value in self.tensors().items() if "/" not in name})
        except RuntimeError:
            raise GazeprepError(f"{self.path} does not hold the weights of the model that it names") from None
        return model


RunLike = PathLike | Checkpoint


def save_checkpoint(path: Path, record: Record, state: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Write `tensors` to the file `path`, with `record`, `state` and their checksum in its header."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    state = state | {"crc32": _checksum(plain)}
    header = json.dumps({"format_version": _FORMAT_VERSION, **asdict(record), "state": state})
    path.write_bytes(safetensors.torch.save(plain, {"gazeprep": header}))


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
    path = Path(run).expanduser().resolve()
    if path.is_dir():
        if not (path / MODEL_FILE).exists() and (path / RESUME_FILE).exists():
            raise GazeprepError(f"{path} is unfinished: run its `gazeprep train` command again, and it will resume")
        path /= MODEL_FILE
    if not path.is_file():
        raise GazeprepError(f"{path} does not exist: give a folder that `gazeprep train` wrote")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["gazeprep"])
        if header["format_version"] > _FORMAT_VERSION:
            raise GazeprepError(f"{path} has format version {header['format_version']}: upgrade gazeprep")
        record = msgspec.convert(header, Record, strict=False)
        Recipe("", mode=record.preprocessing.view, size=record.preprocessing.size)  # checks both
        return Checkpoint(path, record, dict(header["state"]))
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise GazeprepError(f"{path} is damaged, or not a checkpoint of gazeprep") from None


def build_options(run: RunLike, detector_model: PathLike | None = None, landmarks: int | None = None) -> dict[str, Any]:
    """The options of `gazeprep.build` that frame new media as the run's training data were framed.

    A detector's box is about a quarter larger than a `gt` box, so a `gt` run gets its box from detected landmarks.

    Args:
        run: The run's folder, or a checkpoint file.
        detector_model: A pack to use in place of the one that the run names.
        landmarks: The number of points to fit a pose to, in place of the run's.
    """
    trained = open_run(run).record.preprocessing
    options = {
        "mode": trained.view,
        "size": trained.size,
        "detector": trained.detector if trained.detects else "insightface",
        "detector_model": detector_model or trained.detector_model,
        "box": "keypoints" if trained.like_gt else "detector",
        "square": trained.square,
        "landmarks": landmarks or trained.landmarks,
    }
    if trained.millimetres:
        options |= {"norm_distance": 600, "norm_focal": 600 * trained.size / trained.millimetres}
    return {name: value for name, value in options.items() if value is not None}
