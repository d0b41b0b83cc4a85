"""A camera's calibration, and the checks of its numbers that all readers share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep.geometry.camera import is_centred


@dataclass(frozen=True)
class Calibration:
    """A camera's intrinsics, in OpenCV's conventions."""

    K: Array  # (3, 3) the camera matrix, in pixels
    lens: Array  # (15,) as `geometry.lens` describes it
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


def size_if_centred(K: Array, size: tuple[int, int]) -> tuple[int, int]:
    """The release's usual `size` (width, height) if `K` (3, 3) fits it; (0, 0), for unknown, in a resized copy."""
    return size if is_centred(K, size) else (0, 0)
