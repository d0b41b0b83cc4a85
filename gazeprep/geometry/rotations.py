"""Directions, rotations and angles. NaN in gives NaN out, row by row."""

import numpy as np

from gazeprep._util.arrays import Array

_MIRROR = np.array([-1.0, 1.0, 1.0])


def unit(vectors: Array) -> Array:
    """Vectors (..., D) scaled to length 1. A zero vector gives NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]


def transpose(matrices: Array) -> Array:
    """Each of the matrices (..., M, N) transposed. For rotations that is the inverse."""
    return np.swapaxes(matrices, -1, -2)


def rotate(rotation: Array, vectors: Array) -> Array:
    """Rotations (..., 3, 3) applied to vectors (..., 3). A view's `transpose`d rotation leads back to the camera."""
    return np.einsum("...ij,...j->...i", rotation, vectors)


def gaze_to_pitchyaw(gaze: Array) -> Array:
    """Directions (..., 3) of any length to (pitch, yaw) in radians (..., 2).

    For a unit vector they are (asin(-y), atan2(-x, -z)): positive pitch is up, positive yaw toward the picture's left.
    """
    x, y, z = np.moveaxis(gaze, -1, 0)
    return np.stack([np.arctan2(-y, np.hypot(x, z)), np.arctan2(-x, -z)], axis=-1)


def pitchyaw_to_gaze(pitchyaw: Array) -> Array:
    """(pitch, yaw) in radians (..., 2) to unit directions (..., 3). Zero angles give (0, 0, -1), into the camera."""
    pitch, yaw = np.moveaxis(pitchyaw, -1, 0)
    return -np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)], axis=-1)


def head_to_pitchyaw(head: Array) -> Array:
    """Head rotations (..., 3, 3) to the (pitch, yaw) in radians (..., 2) that the face points in. Roll is lost."""
    return gaze_to_pitchyaw(-head[..., :, 2])


def pitchyaw_to_head(pitchyaw: Array) -> Array:
    """(pitch, yaw) in radians (..., 2) to head rotations (..., 3, 3) with a level x axis, as in a normalized view."""
    z = -pitchyaw_to_gaze(pitchyaw)
    yaw = pitchyaw[..., 1]
    x = np.stack([np.cos(yaw), np.zeros_like(yaw), -np.sin(yaw)], axis=-1)
    return np.stack([x, np.cross(z, x), z], axis=-1)


def pitchyawroll_to_head(angles: Array) -> Array:
    """Radians (..., 3) to head rotations (..., 3, 3): `pitchyaw_to_head`, rolled about the head's own z axis."""
    return pitchyaw_to_head(angles[..., :2]) @ rotvec_to_matrix(angles * [0, 0, 1])


def rotvec_to_matrix(rotvec: Array) -> Array:
    """Rotation vectors (..., 3), an axis times radians, to matrices (..., 3, 3).

    This is Rodrigues' formula, written with sinc so that it is exact at zero.
    """
    angle = np.linalg.norm(rotvec, axis=-1)[..., None, None]
    cross = np.cross(np.eye(3), rotvec[..., None, :])
    return np.eye(3) + np.sinc(angle / np.pi) * cross + 0.5 * np.sinc(angle / (2 * np.pi)) ** 2 * (cross @ cross)


def matrix_to_rotvec(rotation: Array) -> Array:
    """Rotation matrices (..., 3, 3) to rotation vectors (..., 3), an axis times radians."""
    from scipy.spatial.transform import Rotation  # slow to import, and builds never need it

    known = np.isfinite(rotation).all(axis=(-1, -2))
    rotvec = np.full(rotation.shape[:-1], np.nan)
    if known.any():
        rotvec[known] = Rotation.from_matrix(rotation[known]).as_rotvec()
    return rotvec


def is_rotation(matrices: Array, tolerance: float) -> Array:
    """Whether each matrix R (..., 3, 3) is a rotation: no mirror, and with R Rᵀ within `tolerance` of the identity."""
    with np.errstate(all="ignore"):
        orthonormal = np.abs(matrices @ transpose(matrices) - np.eye(3)).max(axis=(-1, -2)) < tolerance
        return np.asarray(orthonormal & (np.linalg.det(matrices) > 0))


def nearest_rotation(matrices: Array) -> Array:
    """The proper rotation (..., 3, 3) that is closest to each finite matrix (..., 3, 3), in the Frobenius norm."""
    u, _, vt = np.linalg.svd(matrices)
    u[..., :, 2] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt


def angle_between(a: Array, b: Array) -> Array:
    """Radians (...) between directions (..., 3) of any length.

    The cross product keeps small angles exact, where an arccosine would not.
    """
    a, b = np.asarray(a, float), np.asarray(b, float)
    return np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(axis=-1))


def geodesic_distance(a: Array, b: Array) -> Array:
    """Radians (...) between rotations (..., 3, 3), from |a - b| = 2 sqrt(2) sin(angle / 2)."""
    chord = np.linalg.norm(np.asarray(a, float) - b, axis=(-1, -2))
    return 2 * np.arcsin(np.minimum(chord / np.sqrt(8), 1))


def mirror_gaze(gaze: Array) -> Array:
    """Directions (..., 3) as seen in a picture that is flipped left to right."""
    return gaze * _MIRROR.astype(gaze.dtype)


def mirror_rotation(rotation: Array) -> Array:
    """Rotations R (..., 3, 3) as seen in a picture that is flipped left to right: F R F, with F = diag(-1, 1, 1)."""
    return rotation * np.outer(_MIRROR, _MIRROR).astype(rotation.dtype)
