"""Data normalization (Zhang et al. 2018): a virtual camera that looks at the origin, level with the head."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.rotations import unit


def norm_rotation(origin: Array, head: Array) -> Array:
    """The rotation from the camera to the normalized camera."""
    z = unit(origin)
    y = unit(np.cross(z, head[..., :, 0]))
    return np.stack([np.cross(y, z), y, z], axis=-2)


def norm_warp(origin: Array, rotation: Array, K: Array, focal: float, distance: float, size: tuple[int, int]) -> Array:
    """Ideal-frame pixels to the pixels of a patch of `size` (width, height), seen from `distance` mm."""
    patch_K = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    scaled = rotation.copy()
    scaled[..., 2, :] *= distance / np.linalg.norm(origin, axis=-1, keepdims=True)
    return patch_K @ scaled @ np.linalg.inv(K)
