"""`gazeprep predict`: gaze and head pose of every face in pictures and videos."""

import logging
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep.datasets.custom.media import is_media
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import Table
from gazeprep.detect.detector import load_detector
from gazeprep.detect.packs import with_pack
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.dataset import channels_first
from gazeprep.media.frame import Frame
from gazeprep.options import ContentOptions
from gazeprep.prediction.faces import PredictedFace, write_faces
from gazeprep.prediction.overlay import Overlay, overlay_names
from gazeprep.status import Status
from gazeprep.training.checkpoint import Checkpoint, RunLike, build_options, open_run
from gazeprep.training.devices import choose_device
from gazeprep.training.inference import apply_model, matching_view
from gazeprep.views.cutting import Cut, Cutter

log = logging.getLogger(__name__)
_TABLE = "faces.csv"
_FACES_SHOWN = 10


@dataclass
class Prediction:
    """The faces that were found in a number of `frames`, and the `files` that were written."""

    frames: int = 0
    faces: list[PredictedFace] = field(default_factory=list)
    failed: Counter[str] = field(default_factory=Counter)  # frames, faces and files without a prediction, by reason
    files: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """All but the patches, as `--json` prints it."""
        faces = [{k: np.asarray(v).tolist() for k, v in vars(face).items() if k != "patch"} for face in self.faces]
        return vars(self) | {"faces": faces}

    def __str__(self) -> str:
        failed = "".join(f"; {reason} {count}" for reason, count in self.failed.items())
        shown = self.faces if len(self.faces) <= _FACES_SHOWN else []
        return "\n".join(
            [f"{len(self.faces)} faces in {self.frames} frames{failed}", *(f"  {face}" for face in shown), *self.files]
        )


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
    """Find every face in pictures and videos, and give its gaze and head pose.

    Args:
        run: The run's folder, or a checkpoint file.
        media: A picture, a video or a folder of them.
        out: A folder for the table and the overlays. Without it nothing is written.
        fov, calibration: The camera: degrees across the upright picture's width, or a calibration file.
        stride: Take every Nth frame of a video.
        detector_model, landmarks: As for `build`; by default those of the run.
        overlay: Whether to draw the result on each picture or video.
        patches: Whether to keep what the model saw.
        force: Accept patches that are not made like the training data.
        overwrite: Replace earlier predictions in `out`.
        device: "cpu", "cuda" or "cuda:N"; by default a GPU, if any.
        progress: Whether to show a progress bar.

    Raises:
        GazeprepError: No frame can be read.
    """
    checkpoint = open_run(run)
    if Path(media).expanduser().is_file() and not is_media(str(media)):
        raise UsageError(f"{media} is not a picture or a video. For a table, use `build custom` and then `evaluate`.")
    release = open_release("custom", media, make_selection(stride=stride, fov=fov, calibration=calibration))
    sources = release.sources()
    inputs = [calibration, *(release.root / source.file for source in sources)]
    guard = (
        nullcontext() if out is None else output_folder(out, "predict", [_TABLE], overwrite=overwrite, inputs=inputs)
    )
    with guard as output:
        if output and overlay:
            output.claim(name for source in sources for name in overlay_names(source.file))
        predictor = _Predictor(checkpoint, build_options(checkpoint, detector_model, landmarks), force, device, patches)
        result = predictor.result
        with progress_bar("predict", None, "frames", progress) as bar:
            for source in sources:
                table = release.read(source)
                with closing(Overlay(output if overlay else None, source.file, table)) as drawn:
                    predictor.add_file(table, release.root, drawn, bar)
        if not result.frames:
            causes = ", ".join(result.failed)
            raise GazeprepError(f"{media} has no frame that can be read ({causes})")
        if output:
            write_faces(output.draft(_TABLE), result.faces)
            result.files = output.files
    return result


class _Predictor:
    """Frames faces by the build options `framing`, and gathers a run's predictions for them in `result`."""

    def __init__(self, checkpoint: Checkpoint, framing: dict[str, Any], force: bool, device: str | None, patches: bool):
        options = ContentOptions.of(framing)
        self._recipe, pack = with_pack(options.recipe("custom").canonical(), options.detector_model)
        self._view = matching_view(checkpoint, self._recipe, f"what {self._recipe.detector_model} frames", force)
        self._model, self._detector = (
            checkpoint.model(choose_device(device)),
            load_detector(self._recipe.detector, pack),
        )
        self._patches, self.result = patches, Prediction()

    def add_file(self, table: Table, root: Path, overlay: Overlay, bar: Any) -> None:
        for problem in table.problems:
            log.warning("%s", problem)
            self.result.failed[problem.reason] += problem.samples
        cutter, faults = Cutter(table, self._recipe, self._detector), set()
        for row, frame in enumerate(FrameReader(table, root) if len(table) else ()):
            cuts = cutter.cut(row, frame, bystanders=True)
            self.result.failed.update(
                Status(cut.arrays[f"{self._view}/status"]).label for cut in cuts if not cut.images
            )
            if isinstance(frame, Frame) and not cuts[0].fault:
                faces = self._faces(table, row, [cut for cut in cuts if cut.images])
                self.result.frames += 1
                self.result.faces += faces
                overlay.add(cutter.ideal(row, frame), faces)
            elif cuts[0].fault not in faults:
                faults.add(cuts[0].fault)
                log.warning("%s %s", root / table["media"][row], cuts[0].fault)
            bar.update()

    def _faces(self, table: Table, row: int, cuts: list[Cut]) -> list[PredictedFace]:
        if not cuts:
            return []
        patches = [cut.images[f"{self._view}/image"] for cut in cuts]
        rotation = np.stack([cut.arrays[f"{self._view}/rotation"] for cut in cuts])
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
