"""A run's files. They are safetensors with a JSON record in the header, so loading one runs no code."""

import json
import math
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.recipe import Recipe
from gazeprep.training.model import GazeModel
from gazeprep.training.preprocessing import Preprocessing

MODEL_FILE = "model.safetensors"  # appears when training has finished
RESUME_FILE = "resume.safetensors"  # exists until then
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """All that decides the weights, apart from the data."""

    backbone: str
    pretrained: bool
    head_pose: bool
    epochs: int
    batch_size: int
    lr: float
    lr_step: int
    jitter: float
    seed: int
    precision: str

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_size", 2), ("lr_step", 1), ("seed", 0)):
            if not isinstance(value := getattr(self, name), int) or not least <= value < 2**31:
                raise UsageError(f"{name} is {value!r}; it must be a whole number from {least} to {2**31 - 1}")
        if not 0 < self.lr < math.inf:
            raise UsageError(f"lr is {self.lr}; it must be positive")
        if self.precision not in PRECISIONS:
            raise UsageError(f"precision is {self.precision!r}; choose from {', '.join(PRECISIONS)}")


@dataclass(frozen=True)
class TrainingData:
    """What one store gave to a run."""

    dataset: str
    protocol: str | None
    fold: int | None
    subjects: list[str]
    samples: int
    digest: str  # of the images' checksums and the labels
    head_model: str | None
    licence: str | None


@dataclass(frozen=True)
class Record:
    settings: Settings
    preprocessing: Preprocessing
    data: list[TrainingData]

    def subjects(self, dataset: str) -> set[str]:
        """Those of this dataset that were trained on."""
        return {subject for data in self.data if data.dataset == dataset for subject in data.subjects}

    def new_model(self, pretrained: bool = False) -> GazeModel:
        return GazeModel(self.settings.backbone, self.preprocessing.size, self.settings.head_pose, pretrained)


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # of the file
    record: Record
    state: dict[str, Any]  # the curve, the versions, and how far an unfinished run has come

    def tensors(self) -> dict[str, torch.Tensor]:
        tensors = safetensors.torch.load_file(self.path)
        if _checksum(tensors) != self.state.get("crc32"):
            raise GazeprepError(f"{self.path} is damaged: its weights fail their checksum")
        return tensors

    def model(self, device: torch.device | str = "cpu") -> GazeModel:
        """In evaluation mode. It is loaded once, however many stores it is asked about."""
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
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    state = state | {"crc32": _checksum(plain)}
    header = json.dumps({"format_version": _FORMAT_VERSION, **asdict(record), "state": state})
    path.write_bytes(safetensors.torch.save(plain, {"gazeprep": header}))


def _checksum(tensors: dict[str, torch.Tensor]) -> int:
    return reduce(lambda crc, name: zlib.crc32(tensors[name].numpy().data, crc), sorted(tensors), 0)


def open_run(run: RunLike) -> Checkpoint:
    """A run's folder, or a checkpoint file. Reads the header alone."""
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
        data = [TrainingData(**entry) for entry in header["data"]]
        record = Record(Settings(**header["settings"]), Preprocessing(**header["preprocessing"]), data)
        Recipe("", mode=record.preprocessing.view, size=record.preprocessing.size)  # checks both
        return Checkpoint(path, record, dict(header["state"]))
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise GazeprepError(f"{path} is damaged, or not a checkpoint of gazeprep") from None


def build_options(run: RunLike, detector_model: PathLike | None = None, landmarks: int | None = None) -> dict[str, Any]:
    """The options of `gazeprep.build` that frame new media as the run's training data were framed.

    A detector's box is about a quarter larger than a `gt` box, so a `gt` run gets its box from detected landmarks.
    """
    trained = open_run(run).record.preprocessing
    options = {
        "mode": trained.view,
        "size": trained.size,
        "detector": "insightface",
        "detector_model": detector_model or trained.detector_model,
        "box": "keypoints" if trained.like_gt else "detector",
        "square": trained.square,
        "landmarks": landmarks or trained.landmarks,
    }
    return {name: value for name, value in options.items() if value is not None}
