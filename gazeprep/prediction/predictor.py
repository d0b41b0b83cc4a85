"""From a frame in memory to each face's gaze and head pose. With an exported model it needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep._util.paths import PathLike
from gazeprep.datasets.custom.screen import read_screen
from gazeprep.errors import UsageError
from gazeprep.geometry import point_of_gaze
from gazeprep.prediction.intrinsics import numbers
from gazeprep.prediction.preprocessor import CutFace, Preprocessor
from gazeprep.training.record import RunFile, RunLike, read_run


class Network(Protocol):
    """A trained network.

    Attributes:
        feature_count: D, the width of its penultimate layer.
    """

    feature_count: int

    def __call__(self, patches: Array) -> tuple[Array, Array | None, Array]:
        """Gaze (B, 3), any head pose (B, 3, 3) and features (B, D) of RGB uint8 patches (B, H, W, 3), in their view."""


@dataclass(frozen=True)
class GazeFace(CutFace):
    """A `CutFace` with the model's answer.

    Attributes:
        gaze: A unit vector (3,) in the camera frame, which starts at `origin`.
        head: The rotation (3, 3) from the head to the camera. NaN if the run did not learn it.
        features: The penultimate layer (D,), which an eye-contact detector takes.
        point_of_gaze: The screen's pixel (2,) that is looked at. NaN without a screen, or for a look away from it.
    """

    gaze: Array
    head: Array
    features: Array = field(repr=False)
    point_of_gaze: Array


class Predictor:
    """A `Preprocessor` and a trained network, loaded once for any number of frames.

    Args:
        run: The run's folder, a checkpoint, or the ONNX file of `export_model`.
        K, fov, calibration, detector_model, landmarks, follow, small_faces, force: As for `Preprocessor.like`.
        screen: A screen file, or a matrix (3, 3) as in a store's `camera/screen`.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works.

    Attributes:
        preprocessor: Finds and cuts the faces.
        network: Answers for them.

    Raises:
        GazeprepError: The run or the screen cannot be read, or the camera is not plausible.
    """

    def __init__(
        self,
        run: RunLike,
        *,
        K: ArrayLike | None = None,
        fov: float | None = None,
        calibration: PathLike | None = None,
        screen: PathLike | Array | None = None,
        detector_model: PathLike | None = None,
        landmarks: int | None = None,
        follow: bool = True,
        small_faces: bool = False,
        force: bool = False,
        device: str | None = None,
    ):
        file = read_run(run)
        self.preprocessor = Preprocessor.like(
            file,
            K=K,
            fov=fov,
            calibration=calibration,
            detector_model=detector_model,
            landmarks=landmarks,
            follow=follow,
            small_faces=small_faces,
            force=force,
        )
        self._screen = None if screen is None else _screen_matrix(screen)
        self.network = _load_network(file, device)

    def __call__(self, rgb: Array, bbox: ArrayLike | None = None, *, time: float | None = None) -> list[GazeFace]:
        """Predict for the faces of one frame. The arguments are those of a `Preprocessor`."""
        return self.answer(self.preprocessor(rgb, bbox, time=time))

    def reset(self) -> None:
        """Forget the tracks, before another video."""
        self.preprocessor.reset()

    def answer(self, faces: list[CutFace]) -> list[GazeFace]:
        """Run the network on faces of `preprocessor`, as one batch."""
        if not faces:
            return []
        gazes, heads, features = self.network(np.stack([face.image for face in faces]))
        answers = []
        for index, face in enumerate(faces):
            gaze = face.gaze_to_camera(gazes[index])
            head = np.full((3, 3), np.nan) if heads is None else face.head_to_camera(heads[index])
            point = np.full(2, np.nan) if self._screen is None else point_of_gaze(face.origin, gaze, self._screen)
            answers.append(GazeFace(**vars(face), gaze=gaze, head=head, features=features[index], point_of_gaze=point))
        return answers


def _screen_matrix(screen: PathLike | Array) -> Array:
    if isinstance(screen, str) or hasattr(screen, "__fspath__"):
        return read_screen(Path(screen).expanduser()).matrix()
    if (matrix := numbers("screen", screen)).shape != (3, 3):
        raise UsageError(f"screen is a file or a matrix (3, 3), not of shape {matrix.shape}")
    return matrix


def _load_network(file: RunFile, device: str | None) -> Network:
    if file.is_exported:
        from gazeprep.training.onnx_network import OnnxNetwork

        return OnnxNetwork(file.path, device)
    from gazeprep.training.inference import TorchNetwork

    return TorchNetwork(file, device)
