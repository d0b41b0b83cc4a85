"""InsightFace model packs: fetching one, and finding its models."""

import contextlib
import hashlib
import logging
import os
import re
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from gazeprep._util.durable import publish
from gazeprep._util.outputs import output_folder
from gazeprep.detector_table import DETECTORS
from gazeprep.errors import GazeprepError
from gazeprep.options import DEFAULT_PACK
from gazeprep.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pack:
    """The weights that a build uses: the pack's name, its models' files, and their SHA-256."""

    name: str
    detector: Path
    landmarks: Path | None  # the 106-point model, if it is wanted
    checksum: str


def fetch(pack: str | os.PathLike[str] = DEFAULT_PACK) -> Path:
    """The folder of a pack, given as a folder or by name. A named pack is downloaded once, whole or not at all."""
    if Path(pack).expanduser().is_dir():
        return Path(pack).expanduser().resolve()
    name = str(pack)
    if not re.fullmatch(r"\w+", name):
        raise GazeprepError(f"{name} is neither a folder nor the name of an InsightFace pack: see --detector-model")
    models = Path(os.environ.get("INSIGHTFACE_HOME", "~/.insightface")).expanduser().resolve() / "models"
    folder = models / name
    if not any(folder.rglob("*.onnx")):
        with output_folder(models, name, ledger=False) as output:
            if not any(folder.rglob("*.onnx")):
                publish(_download(name, folder, output.scratch), folder)
    return folder


def _download(name: str, folder: Path, scratch: Path) -> Path:
    """insightface takes any existing folder for a complete one, so it unpacks in `scratch`."""
    from insightface.utils import storage

    log.info("Downloading %s. InsightFace's weights are for non-commercial research only.", name)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return Path(storage.download("models", name, root=str(scratch)))
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise GazeprepError(
            f"could not download the InsightFace pack {name} ({type(error).__name__}). Run `gazeprep fetch {name}` "
            f"where there is a network and copy it to {folder}, or give --detector-model a pack's folder."
        ) from error


def with_pack(recipe: Recipe, pack: str | os.PathLike[str]) -> tuple[Recipe, Pack | None]:
    """The recipe with the name and checksum of the weights that it uses, and those weights; None if it uses none."""
    if not DETECTORS[recipe.detector].needs_pack:
        return recipe, None
    loaded = load_pack(pack, recipe.fits_pose and recipe.landmarks == 106)
    return replace(recipe, detector_model=loaded.name, detector_checksum=loaded.checksum), loaded


def load_pack(pack: str | os.PathLike[str], with_landmarks: bool) -> Pack:
    """Tell the models apart by their outputs, as insightface does, but without starting each of them."""
    import onnx
    from google.protobuf.message import DecodeError

    folder = fetch(pack)
    detector = landmarks = None
    # Smallest first: the large recognition models are then never read.
    for path in sorted(folder.rglob("[!.]*.onnx"), key=lambda path: path.stat().st_size):
        if detector and (landmarks or not with_landmarks):
            break
        try:
            outputs = onnx.load(path).graph.output
        except DecodeError:
            raise GazeprepError(f"{path} is damaged or not an ONNX model; delete the pack and fetch it again") from None
        if len(outputs) in (9, 15):  # scores, boxes and five points, at three or five scales
            detector = detector or path
        elif with_landmarks and len(outputs) == 1 and outputs[0].type.tensor_type.shape.dim[-1].dim_value == 2 * 106:
            landmarks = landmarks or path
    if detector is None:
        raise GazeprepError(f"{folder} holds no face detector with keypoints (an SCRFD model such as det_10g.onnx)")
    if with_landmarks and landmarks is None:
        raise GazeprepError(
            f"{folder} has no 106-point landmark model, which head poses need. Add --landmarks 5 to use the "
            "detector's own five points."
        )
    weights = b"".join(path.read_bytes() for path in (detector, landmarks) if path)
    return Pack(folder.name, detector, landmarks, hashlib.sha256(weights).hexdigest())
