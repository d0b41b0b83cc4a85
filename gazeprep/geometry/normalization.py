"""Data normalization (Zhang et al. 2018): a virtual camera that looks at the origin, level with the head."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.rotations import unit


def norm_rotation(origin: Array, head: Array) -> Array:
    """The rotation from the camera to the normalized camera.

    Args:
        origin: The camera-frame point (..., 3) to look at.
        head: Rotations (..., 3, 3) from the head frame to the camera.

    Returns:
        Rotations (..., 3, 3) that take `origin` onto the z axis, and the head's x axis into the plane y = 0.
    """
    z = unit(origin)
    y = unit(np.cross(z, head[..., :, 0]))
    return np.stack([np.cross(y, z), y, z], axis=-2)


def norm_warp(origin: Array, rotation: Array, K: Array, focal: float, distance: float, size: tuple[int, int]) -> Array:
    """The homography from the ideal frame to a normalized patch.

    Args:
        origin: The point (..., 3) at the patch's centre, in camera-frame millimetres.
        rotation: Its `norm_rotation` (..., 3, 3).
        K: The real camera's intrinsics (..., 3, 3).
        focal: The normalized camera's focal length in patch pixels.
        distance: Millimetres from the normalized camera to `origin`.
        size: The patch's width and height. The principal point is half of that.

    Returns:
        Warps (..., 3, 3) from ideal-frame pixels to patch pixels.
    """
    patch_K = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    scaled = rotation.copy()
    scaled[..., 2, :] *= distance / np.linalg.norm(origin, axis=-1, keepdims=True)
    return patch_K @ scaled @ np.linalg.inv(K)
