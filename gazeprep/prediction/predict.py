"""`gazeprep predict`: gaze and head pose of every face in pictures and videos."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gazeprep._util.arrays import Array
from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.spreadsheet import write_csv
from gazeprep.datasets.custom.media import is_media
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import Table
from gazeprep.detect.detector import Detector
from gazeprep.detect.models import load_models
from gazeprep.detect.packs import DEFAULT_PACK, load_pack
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import gaze_to_pitchyaw
from gazeprep.loading.dataset import channels_first
from gazeprep.media.frame import Frame
from gazeprep.prediction.overlay import Overlay, is_overlay, overlay_names
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.training.checkpoint import Checkpoint, RunLike, build_options, open_run
from gazeprep.training.columns import POSE_COLUMNS, pose_cells
from gazeprep.training.devices import choose_device
from gazeprep.training.inference import apply_model, matching_view
from gazeprep.training.model import GazeModel
from gazeprep.views.cutting import Cut, Cutter

log = logging.getLogger(__name__)
_TABLE = "faces.csv"
_FACES_SHOWN = 10


@dataclass(frozen=True)
class PredictedFace:
    path: str  # of the picture or video, below the media's folder
    frame: int
    time: float  # seconds; NaN for a picture
    face: int  # in its frame, from 0 for the largest; faces are not tracked
    bbox: Array  # the detector's x1, y1, x2, y2 in the ideal frame
    score: float
    keypoints: Array  # (5, 2): eyes, nose tip and mouth corners
    gaze: Array  # camera frame
    head: Array  # head to camera; NaN without head supervision
    patch: Array | None  # what the model saw, (H, W, 3) RGB


@dataclass
class Prediction:
    frames: int = 0
    faces: list[PredictedFace] = field(default_factory=list)
    failed: Counter[str] = field(default_factory=Counter)  # frames, faces and files without an answer, by reason
    files: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        faces = [{k: np.asarray(v).tolist() for k, v in vars(face).items() if k != "patch"} for face in self.faces]
        return vars(self) | {"faces": faces}

    def __str__(self) -> str:
        failed = "".join(f"; {reason} {count}" for reason, count in self.failed.items())
        lines = [f"{len(self.faces)} faces in {self.frames} frames{failed}"]
        for face in self.faces if len(self.faces) <= _FACES_SHOWN else ():
            where = "{} frame {}, box {:.0f} {:.0f} {:.0f} {:.0f}".format(face.path, face.frame, *face.bbox)
            lines.append(
                "  {}: gaze pitch {:.1f}°, yaw {:.1f}°".format(where, *np.degrees(gaze_to_pitchyaw(face.gaze)))
            )
        return "\n".join(lines + self.files)


def predict(
    run: RunLike,
    media: PathLike,
    out: PathLike | None = None,
    *,
    fov: float | None = None,
    calibration: PathLike | None = None,
    stride: int | None = None,
    detector_model: PathLike | None = None,
    landmarks: int | None = None,
    overlay: bool = True,
    patches: bool = False,
    force: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = True,
) -> Prediction:
    """`media` is a picture, a video or a folder of them. The options are those of `gazeprep predict`.

    With `out`, the table and the overlays are written into that folder. `patches` keeps what the model saw.
    """
    checkpoint = open_run(run)
    if Path(media).expanduser().is_file() and not is_media(str(media)):
        raise UsageError(f"{media} is not a picture or a video. For a table, use `build custom` and then `evaluate`.")
    release = open_release("custom", media, make_selection(stride=stride, fov=fov, calibration=calibration))
    sources = release.sources()
    if release.root == Path(media).expanduser().resolve():  # a folder may hold the overlays of an earlier prediction
        sources = [source for source in sources if not is_overlay(source.file)]
    inputs = [calibration, *(release.root / source.file for source in sources)]
    guard = (
        nullcontext() if out is None else output_folder(out, "predict", [_TABLE], overwrite=overwrite, inputs=inputs)
    )
    with guard as output:
        if output and overlay:
            output.claim(name for source in sources for name in overlay_names(source.file))
        recipe, models = _framing(checkpoint, detector_model, landmarks, force)
        predictor = _Predictor(checkpoint.model(choose_device(device)), recipe, models, patches)
        result = predictor.result
        with tqdm(desc="predict", unit="frame", disable=None if progress else True) as bar:
            for source in sources:
                table = release.read(source)
                for problem in table.problems:
                    log.warning("%s", problem)
                    result.failed[problem.reason] += problem.samples
                with closing(Overlay(output if overlay else None, source.file, table)) as drawn:
                    for _ in predictor.frames(table, release.root, drawn):
                        bar.update()
                result.files += drawn.files
        if not result.frames:
            causes = ", ".join(result.failed) or "only overlays"
            raise GazeprepError(f"{media} has no frame that can be read ({causes})")
        if output:
            _write_table(output.draft(_TABLE), result.faces)
            result.files.append(str(output.path))
    return result


def _framing(
    checkpoint: Checkpoint, detector_model: PathLike | None, landmarks: int | None, force: bool
) -> tuple[Recipe, Detector]:
    options = build_options(checkpoint, detector_model, landmarks)
    named = options.pop("detector_model", DEFAULT_PACK)
    recipe = Recipe("custom", **options).canonical()
    pack = load_pack(named, recipe.fits_pose and recipe.landmarks == 106)
    recipe = replace(recipe, detector_model=pack.name, detector_checksum=pack.checksum)
    matching_view(checkpoint, recipe, f"what {pack.name} frames", force)
    return recipe, load_models(pack)


class _Predictor:
    def __init__(self, model: GazeModel, recipe: Recipe, models: Detector, patches: bool):
        self._model, self._recipe, self._models, self._patches = model, recipe, models, patches
        self.result = Prediction()

    def frames(self, table: Table, root: Path, overlay: Overlay) -> Iterator[None]:
        """Works through one file, pausing after each frame."""
        cutter, view, faults = Cutter(table, self._recipe, self._models), self._recipe.mode, set()
        for row, frame in enumerate(FrameReader(table, root) if len(table) else ()):
            cuts = cutter.cut(row, frame, bystanders=True)
            statuses = [Status(cut.arrays[f"{view}/status"]) for cut in cuts]
            self.result.failed.update(status.label for status in statuses if status != Status.OK)
            if isinstance(frame, Frame) and not cuts[0].fault:
                faces = self._faces(table, row, [cut for cut in cuts if cut.images])
                self.result.frames += 1
                self.result.faces += faces
                overlay.add(cutter.ideal(row, frame), faces)
            elif cuts[0].fault not in faults:
                faults.add(cuts[0].fault)
                log.warning("%s %s", root / table["media"][row], cuts[0].fault)
            yield

    def _faces(self, table: Table, row: int, cuts: list[Cut]) -> list[PredictedFace]:
        if not cuts:
            return []
        patches = [cut.images[f"{self._recipe.mode}/image"] for cut in cuts]
        rotation = np.stack([cut.arrays[f"{self._recipe.mode}/rotation"] for cut in cuts])
        gaze, head, _ = apply_model(self._model, torch.stack([channels_first(patch) for patch in patches]), rotation)
        return [
            PredictedFace(
                table["media"][row],
                int(table["frame"][row]),
                float(table["time"][row]),
                number,
                cut.arrays["detection/bbox"],
                cut.arrays["detection/score"],
                cut.arrays["detection/keypoints"],
                gaze[number],
                head[number],
                patches[number] if self._patches else None,
            )
            for number, cut in enumerate(cuts)
        ]


def _write_table(path: Path, faces: list[PredictedFace]) -> None:
    header = ["path", "frame", "time", "face", "box_x1", "box_y1", "box_x2", "box_y2", "score", *POSE_COLUMNS]
    numbers = (np.concatenate([f.bbox, [f.score], pose_cells(f.gaze, f.head)]).round(6).tolist() for f in faces)
    names = (f.path.encode(errors="backslashreplace").decode() for f in faces)  # a file's name need not be UTF-8
    rows = zip(names, faces, numbers, strict=True)
    write_csv(path, header, ([name, face.frame, face.time, face.face, *values] for name, face, values in rows))
