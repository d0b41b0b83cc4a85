"""From a frame in memory to each face's gaze and head pose. With an exported model it needs no torch."""

import os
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
    """A face with the model's prediction. It also has all attributes of a `CutFace`.

    Attributes:
        gaze: A unit vector (3,) in the camera frame, which starts at `origin`.
        head: The rotation (3, 3) from the head to the camera. NaN if the run did not learn it.
        features: The network's penultimate layer (D,), which an eye-contact detector takes.
        point_of_gaze: The pixel (2,) at which the gaze meets the screen's plane. It is not calibrated to the person.
            NaN without a screen, or for a look away from its plane.
    """

    gaze: Array
    head: Array
    features: Array = field(repr=False)
    point_of_gaze: Array


class Predictor:
    """Predicts gaze and head pose for the faces in frames: a `Preprocessor` and a trained network, loaded once.

    Describe the camera with exactly one of `K`, `fov` and `calibration`. `Preprocessor.like` explains how faces are
    found.

    An exported model holds its run's preprocessing, settings, training subjects and licences, as JSON in the metadata
    entry `gazeprep`. A file whose weights were changed afterwards, as by quantizing, is refused.

    Args:
        run: The run's folder, a checkpoint, or the ONNX file of `export_model`. Only the last works without torch.
        K: The camera matrix (3, 3), for frames without lens distortion.
        fov: The field of view across the frame's width, in degrees.
        calibration: A calibration file, which also describes the lens.
        screen: A screen file, or a matrix (3, 3) as in a store's `camera/screen`. Each face then has a point of gaze.
        detector_model: The face detector's model pack, by name or folder; by default that of the run.
        landmarks: How many points a head pose is fitted to, 106 or 5; by default as in the run.
        follow: In frames that have a time, search the whole frame only twice a second, and follow the faces in between.
        small_faces: Always search for the smallest faces too, which is slower.
        force: Accept patches that are not made like the run's training data.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works. The detector follows it
            where ONNX Runtime can, and otherwise runs on the CPU.

    Attributes:
        preprocessor: It finds and cuts the faces.
        network: The trained network.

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
            device=device,
        )
        self._screen = None if screen is None else _screen_matrix(screen)
        self.network = _load_network(file, device)

    def __call__(self, rgb: Array, bbox: ArrayLike | None = None, *, time: float | None = None) -> list[GazeFace]:
        """Predict for the faces of one frame.

        Args:
            rgb: The upright picture (height, width, 3), RGB uint8, as the camera took it.
            bbox: A face's box (4,) or several (N, 4), if you have them: x1, y1, x2, y2 in pixels of `rgb`.
            time: The frame's time in seconds, if it belongs to a video. Detected faces then have tracks.

        Returns:
            The faces, largest first or in the order of the boxes.
        """
        return self.answer(self.preprocessor(rgb, bbox, time=time))

    def reset(self) -> None:
        """End all tracks. Call it before another video."""
        self.preprocessor.reset()

    def answer(self, faces: list[CutFace]) -> list[GazeFace]:
        """Run the network, as one batch, on faces that `preprocessor` has cut. The result has the same order."""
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
    if isinstance(screen, str | os.PathLike):
        return read_screen(Path(screen).expanduser()).matrix()
    if (matrix := numbers("screen", screen)).shape != (3, 3):
        raise UsageError(f"screen must be a file or a matrix (3, 3), not an array of shape {matrix.shape}")
    return matrix


def _load_network(file: RunFile, device: str | None) -> Network:
    if file.is_exported:
        from gazeprep.training.onnx_network import OnnxNetwork

        return OnnxNetwork(file.path, device)
    from gazeprep.training.inference import TorchNetwork

    return TorchNetwork(file, device)
