"""`gazeprep predict`: gaze and head pose of every face in pictures, videos or a camera."""

import os
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.outputs import Output, output_folder
from gazeprep._util.paths import PathLike
from gazeprep._util.progress import progress_bar
from gazeprep.errors import GazeprepError
from gazeprep.options import SelectionOptions
from gazeprep.prediction.faces import PredictedFace, write_faces
from gazeprep.prediction.overlay import Overlay, overlay_names
from gazeprep.prediction.predictor import Predictor
from gazeprep.prediction.streams import FrameResult, MediaFiles, camera_results
from gazeprep.prediction.window import Window
from gazeprep.training.record import RunLike, read_run

_TABLE = "faces.csv"
_FACES_SHOWN = 10
_CAMERA_DIGITS = 4  # OpenCV may add its backend's number, such as 1400, to the camera's
NamedResults = Generator[tuple[str, FrameResult], None, None]  # each with the name of its file or camera


@dataclass
class Prediction:
    """The result of `predict`.

    Attributes:
        frames: How many frames were read.
        faces: Every face or, without `keep`, only the first ten.
        failed: How many frames, faces and files have no prediction, by reason.
        files: The files that were written.
        count: How many faces have a prediction.
    """

    frames: int = 0
    faces: list[PredictedFace] = field(default_factory=list)
    failed: Counter[str] = field(default_factory=Counter)
    files: list[str] = field(default_factory=list)
    count: int = 0

    def to_dict(self) -> dict[str, Any]:
        """All but the patches, as `--json` prints it."""
        faces = [{k: np.asarray(v).tolist() for k, v in vars(face).items() if k != "patch"} for face in self.faces]
        return vars(self) | {"faces": faces}

    def __str__(self) -> str:
        reasons = ", ".join(f"{reason.replace('_', ' ')} ({count})" for reason, count in self.failed.items())
        failed = f". Without a prediction: {reasons}" if reasons else ""
        shown = self.faces if self.count <= _FACES_SHOWN else []
        return "\n".join(
            [f"{self.count} faces in {self.frames} frames{failed}", *(f"  {face}" for face in shown), *self.files]
        )


def predict(
    run: RunLike,
    media: PathLike | int,
    out: PathLike | None = None,
    *,
    fov: float | None = None,
    calibration: PathLike | None = None,
    screen: PathLike | None = None,
    stride: int | None = None,
    detector_model: PathLike | None = None,
    landmarks: int | None = None,
    follow: bool | None = None,
    overlay: bool = True,
    patches: bool = False,
    keep: bool | None = None,
    force: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = True,
) -> Prediction:
    """Find every face in pictures, videos or a camera, and give its gaze and head pose.

    In files, every frame is searched, also for small faces. So the patch of the largest face is the one that `build
    custom` stores. Files that cannot be read are named and counted.

    A camera is asked for the frame size of the calibration. Its overlay is shown in a window, and is not recorded. Q,
    Escape or Ctrl-C ends it, and keeps the table.

    Two kinds of file are written into `out`:

    - `faces.csv` has a row for each face: the file, frame and time, the detector's box and score, gaze and head pose in
      the camera frame, the track and the origin. A `screen` adds `screen_x_px` and `screen_y_px`. It is written as
      frames come.
    - `NAME.gaze.jpg` or `NAME.gaze.mp4` is the overlay: the undistorted frame at up to 1920 px, without sound. The gaze
      is yellow, and a look into the lens is a dot. The head's axes are red, green and blue, and the number is the
      track.

    Args:
        run: The run's folder, a checkpoint file, or an exported model.
        media: A picture, a video, a folder of them, or a camera's number.
        out: A folder for the table and the overlays. Without it, nothing is written.
        fov: The field of view across the upright picture's width, in degrees. Give either this or `calibration`.
        calibration: A calibration file.
        screen: A screen file, for the point of gaze.
        stride: Take every Nth frame of a video.
        detector_model: The face detector's model pack, by name or folder; by default that of the run.
        landmarks: How many points a head pose is fitted to, 106 or 5; by default as in the run.
        follow: Search the whole frame only twice a second, and follow the faces in between, which is faster. By default
            it is on only for a camera.
        overlay: Whether to draw the result: on each picture or video, or for a camera in a window.
        patches: Whether each listed face keeps the patch that the model saw.
        keep: Whether the result lists every face. By default it does, except for a camera. Without this list, all that
            grows with a video is the index of its frames. The command keeps the list only for `--json`.
        force: Accept patches that are not made like the training data.
        overwrite: Replace earlier predictions in `out`.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works. The detector follows it
            where ONNX Runtime can, and otherwise runs on the CPU.
        progress: Whether to show a progress bar.

    Returns:
        The faces, with counts and the files written.

    Raises:
        GazeprepError: No frame can be read.
    """
    run, stride = read_run(run), SelectionOptions.of({"stride": stride}).stride or 1
    # A longer number is a mistyped folder, such as a date.
    is_number = str(media).isdecimal() and len(str(media)) <= _CAMERA_DIGITS
    is_camera = is_number and not (isinstance(media, str | os.PathLike) and Path(media).exists())
    files = None if is_camera else MediaFiles(str(media), stride, fov, calibration)
    inputs = [calibration, screen, *([files.root / source.file for source in files.sources] if files else [])]
    guard = (
        nullcontext() if out is None else output_folder(out, "predict", [_TABLE], overwrite=overwrite, inputs=inputs)
    )
    with guard as output:
        if output and overlay and files:
            output.claim(name for source in files.sources for name in overlay_names(source.file))
        predictor = Predictor(
            run,
            fov=fov,
            calibration=calibration,
            screen=screen,
            detector_model=detector_model,
            landmarks=landmarks,
            follow=is_camera if follow is None else follow,
            small_faces=not is_camera,
            force=force,
            device=device,
        )
        predictor.preprocessor.detector  # noqa: B018  (a refusal comes before any frame is read)
        result = Prediction()
        if files:
            frames = _from_files(predictor, files, output if overlay else None, result.failed)
        else:
            frames = _from_camera(predictor, int(str(media)), stride, overlay)
        # Ctrl-C is how a camera ends, so its table is kept.
        ending = suppress(KeyboardInterrupt) if is_camera else nullcontext()
        with ending, closing(frames), progress_bar("predict", None, "frames", progress, items=frames) as counted:
            faces = _gather(counted, result, patches, not is_camera if keep is None else keep)
            if output:
                write_faces(output.scratch / _TABLE, faces, screen is not None)
            else:
                deque(faces, maxlen=0)
        if not result.frames:
            causes = f" ({', '.join(result.failed)})" if result.failed else ""
            raise GazeprepError(f"{'camera ' if is_camera else ''}{media} has no frame that can be read{causes}")
        if output:
            (output.scratch / _TABLE).rename(output.draft(_TABLE))
            result.files = output.files
    return result


def _from_files(predictor: Predictor, files: MediaFiles, output: Output | None, failed: Counter[str]) -> NamedResults:
    """Drafts the overlays in `output`, and counts the files without any frame in `failed`."""
    for source in files.sources:
        table = files.table(source)
        for problem in table.problems:
            failed[problem.reason] += problem.samples
        with closing(Overlay(output, source.file, table)) as overlay:
            for result in files.results(predictor, table):
                if result.ideal:
                    overlay.add(result.ideal, result.faces)
                yield source.file, result


def _from_camera(predictor: Predictor, camera: int, stride: int, shown: bool) -> NamedResults:
    with closing(camera_results(predictor, camera, stride)) as results, closing(Window(shown)) as window:
        for result in results:
            yield f"camera {camera}", result
            if not window.show(result):
                return


def _gather(frames: NamedResults, total: Prediction, patches: bool, keep: bool) -> Iterator[PredictedFace]:
    """Each frame's faces, which are also counted in `total`."""
    for name, result in frames:
        total.frames += result.ideal is not None
        total.failed.update(result.failures)
        for number, found in enumerate(result.faces):
            face = PredictedFace.of(found, name, result.frame, result.time, number, patches)
            total.count += 1
            if keep or total.count <= _FACES_SHOWN:
                total.faces.append(face)
            yield face
