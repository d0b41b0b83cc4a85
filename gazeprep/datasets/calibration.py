"""A camera's calibration, and OpenCV's files for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.geometry.camera import is_centred

# Compared without case and underscores.
_MATRIX_NODES = ("cameramatrix", "k")
_LENS_NODES = ("distortioncoefficients", "distcoeffs", "d")
_POSE_NODES = ("camrotation", "camtranslation")


@dataclass(frozen=True)
class Calibration:
    """A camera's intrinsics, in OpenCV's pinhole model."""

    K: Array  # (3, 3) the camera matrix, in pixels
    lens: Array  # (5,) k1, k2, p1, p2, k3
    size: tuple[int, int] | None = None  # the upright width and height, where the file gives them
    extrinsics: Array | None = None  # (3, 4) [R | t] from a rig's frame to the camera's, where the file gives them


def checked_intrinsics(path: Path, matrix: ArrayLike) -> Array:
    """`matrix` as a camera matrix (3, 3) in pixels.

    Raises:
        BadFile: It is none, or is transposed. The error names `path`.
    """
    K = np.asarray(matrix, float)
    if K.shape != (3, 3) or not np.isfinite(K).all():
        raise BadFile(path, "the camera matrix is not 3 x 3 finite numbers")
    if K[0, 0] <= 0 or K[1, 1] <= 0 or K[1, 0] != 0 or K[2].tolist() != [0, 0, 1]:
        raise BadFile(path, "the camera matrix is not of the form [fx s cx; 0 fy cy; 0 0 1]")
    return K


def checked_lens(path: Path, coefficients: ArrayLike) -> Array:
    """OpenCV's distortion `coefficients` as (5,): k1, k2, p1, p2, k3.

    Raises:
        BadFile: They are too few or not finite, or one beyond k3 is not 0. The error names `path`.
    """
    lens = np.asarray(coefficients, float).ravel()
    if len(lens) < 4 or lens[5:].any() or not np.isfinite(lens).all():
        raise BadFile(path, "the distortion is not k1, k2, p1, p2 and optionally k3")
    return np.append(lens, 0.0)[:5]


def read_opencv_calibration(path: Path) -> Calibration:
    """Read an OpenCV FileStorage file (XML, YAML or JSON): camera matrix, distortion and perhaps size and pose.

    Raises:
        BadFile: It is missing, or holds no usable calibration.
    """
    import cv2

    text = read_text(path).strip()
    try:
        storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        names = storage.root().keys()
        nodes = {name.lower().replace("_", ""): storage.getNode(name) for name in names}
        matrix, lens = (
            next((nodes[name].mat() for name in spellings if name in nodes), None)
            for spellings in (_MATRIX_NODES, _LENS_NODES)
        )
        pose = [_matrix(nodes[name]) for name in _POSE_NODES if name in nodes]
        width, height = (nodes[name].real() if name in nodes else None for name in ("imagewidth", "imageheight"))
    except (cv2.error, SystemError) as error:  # the constructor's cv2.error arrives wrapped in a SystemError
        raise BadFile(path, "is not a readable OpenCV calibration file") from error
    if matrix is None or lens is None:
        raise BadFile(path, "lacks a camera_matrix or distortion_coefficients")
    size = None
    if width is not None and height is not None:
        if not (0 < width < 1e6 and 0 < height < 1e6):
            raise BadFile(path, "the picture size is not two positive numbers")
        size = int(width), int(height)
    has_pose = [part.size for part in pose] == [9, 3] and all(np.isfinite(part).all() for part in pose)
    extrinsics = np.column_stack([pose[0].reshape(3, 3), pose[1].ravel()]) if has_pose else None
    return Calibration(checked_intrinsics(path, matrix), checked_lens(path, lens), size, extrinsics)


def _matrix(node: Any) -> Array:
    """An optional node's numbers; none if it is not a sound matrix."""
    import cv2

    try:
        return np.asarray(node.mat(), float)
    except cv2.error:
        return np.empty(0)


def size_if_centred(K: Array, size: tuple[int, int]) -> tuple[int, int]:
    """The release's usual `size` (width, height) if `K` (3, 3) fits it; (0, 0), for unknown, in a resized copy."""
    return size if is_centred(K, size) else (0, 0)
