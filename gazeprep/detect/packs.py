"""InsightFace model packs: fetching one, and finding its models."""

import hashlib
import logging
import os
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from gazeprep._util.durable import publish
from gazeprep._util.outputs import output_folder
from gazeprep._util.progress import progress_bar
from gazeprep.detector_table import DETECTORS
from gazeprep.errors import GazeprepError
from gazeprep.options import DEFAULT_PACK
from gazeprep.recipe import Recipe

log = logging.getLogger(__name__)
_STALL_SECONDS = 30


@dataclass(frozen=True)
class Pack:
    """The weights that a build uses: the pack's name, its models' files, and their SHA-256."""

    name: str
    detector: Path
    landmarks: Path | None  # the 106-point model, if it is wanted
    checksum: str


def fetch(pack: str | os.PathLike[str] = DEFAULT_PACK) -> Path:
    """Download a pack of InsightFace's models, unless it is there already. It arrives whole or not at all.

    Builds do this by themselves, so call it only to prepare a machine that has no network. Packs are kept in
    `$INSIGHTFACE_HOME/models`, or else in `~/.insightface/models`. The weights are for non-commercial research only.

    Args:
        pack: The pack's name. A folder is returned as it is.

    Returns:
        The pack's folder.

    Raises:
        GazeprepError: The download failed, or stalled for 30 seconds.
    """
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
    """Unpack a pack in `scratch`, and return its folder. insightface's own download would wait for ever on a stall."""
    import requests
    from insightface.utils.storage import model_zoo_download_url

    log.info("Downloading %s. InsightFace's weights are for non-commercial research only.", name)
    archive, unpacked = scratch / f"{name}.zip", scratch / name
    try:
        with requests.get(model_zoo_download_url(archive.name), stream=True, timeout=_STALL_SECONDS) as response:
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0)) or None
            with archive.open("wb") as file, progress_bar(name, size, "B") as bar:
                for chunk in response.iter_content(2**16):
                    bar.update(file.write(chunk))
        unpacked.mkdir()
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(unpacked)
        return unpacked
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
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
    """Find a pack's detector and, if wanted, its 106-point model. They are told by their outputs, and not started."""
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
