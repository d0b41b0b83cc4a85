"""How a run was made, as its checkpoint or its exported model records it. Reading that needs no torch."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError
from gazeprep.recipe import Recipe
from gazeprep.training.options import Settings
from gazeprep.training.preprocessing import Preprocessing, Reference

MODEL_FILE = "model.safetensors"  # appears when training has finished
RESUME_FILE = "resume.safetensors"  # exists until then
HEADER_KEY = "gazeprep"  # in the metadata of both kinds of file
ONNX_SUFFIX = ".onnx"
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
        own_boxes: Whether its crops show boxes that came with the annotations. None in a run of 0.1.
        converted: Whether `convert` made the store.
    """

    dataset: str
    protocol: str | None
    fold: int | None
    subjects: list[str]
    samples: int
    digest: str
    head_model: str | None
    licence: str | None
    own_boxes: bool | None = None
    converted: bool = False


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

    def header(self, state: dict[str, Any]) -> str:
        """The JSON that a run's file holds under `HEADER_KEY`."""
        return json.dumps({"format_version": _FORMAT_VERSION, **asdict(self), "state": state})


@dataclass(frozen=True)
class RunFile:
    """A checkpoint or an exported model, of which only the header is kept."""

    path: Path  # of the file
    record: Record
    state: dict[str, Any]  # the weights' checksum; in a checkpoint also the curve, and how far training has come

    @property
    def is_exported(self) -> bool:
        """Whether it is an ONNX file."""
        return self.path.suffix.lower() == ONNX_SUFFIX

    @property
    def reference(self) -> Reference:
        """The patches that it was trained on."""
        data = self.record.data
        unknown = any(it.own_boxes is None and it.dataset == "custom" for it in data)
        return Reference(
            f"the training data of {self.path if self.is_exported else self.path.parent}",
            self.record.preprocessing,
            own_boxes=any(it.own_boxes for it in data) or (None if unknown else False),
            converted=any(it.converted for it in data),
        )

    def checkpoint_sha256(self) -> str:
        """The SHA-256 of the checkpoint: this file, or the one that it was exported from."""
        if self.is_exported:
            return str(self.state.get("checkpoint_sha256"))
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


RunLike = PathLike | RunFile


def read_run(run: RunLike) -> RunFile:
    """Read the header of a run.

    Args:
        run: The run's folder, a checkpoint file, or the ONNX file of `export_model`.

    Raises:
        GazeprepError: The run is missing, unfinished or damaged, or a later release wrote it.
    """
    if isinstance(run, RunFile):
        return run
    path = Path(run).expanduser().resolve()
    if path.is_dir():
        if not (path / MODEL_FILE).exists() and (path / RESUME_FILE).exists():
            raise GazeprepError(f"{path} is unfinished: run its `gazeprep train` command again, and it will resume")
        path /= MODEL_FILE
    if not path.is_file():
        raise GazeprepError(f"{path} does not exist: give a folder that `gazeprep train` wrote")
    try:
        header = _onnx_header(path) if path.suffix.lower() == ONNX_SUFFIX else _checkpoint_header(path)
        if header["format_version"] > _FORMAT_VERSION:
            raise GazeprepError(f"{path} has format version {header['format_version']}: upgrade gazeprep")
        record = msgspec.convert(header, Record, strict=False)
        Recipe("", mode=record.preprocessing.view, size=record.preprocessing.size)  # checks both
        return RunFile(path, record, dict(header["state"]))
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise GazeprepError(f"{path} is damaged, or not a checkpoint of gazeprep") from None


def onnx_checksum(model: Any) -> int:
    """The CRC-32 of the weights of an `onnx.ModelProto`."""
    crc = 0
    for tensor in model.graph.initializer:
        crc = zlib.crc32(tensor.raw_data, crc)
    return crc


def _checkpoint_header(path: Path) -> Any:
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()[HEADER_KEY])


def _onnx_header(path: Path) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        header = json.loads({entry.key: entry.value for entry in model.metadata_props}[HEADER_KEY])
    except (DecodeError, KeyError):
        raise GazeprepError(f"{path} is damaged, or `gazeprep export-model` did not write it") from None
    if onnx_checksum(model) != header["state"]["crc32"]:
        raise GazeprepError(f"{path} is damaged or was changed: its weights fail their checksum")
    return header
