"""The pinhole camera, and a lens before it.

Point sets are (..., P, 2) or (..., P, 3), with one K (..., 3, 3) and one lens (..., L) for each set. `geometry.lens`
describes the lens models.
"""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.lens import distort_on_plane, undistort_on_plane
from gazeprep.geometry.rotations import transpose, unit

CENTRE_TOLERANCE = 0.08  # of a side: how far from the picture's centre a real principal point may lie


def intrinsics(focal: Array, centre: Array) -> Array:
    """K (..., 3, 3) from the focal lengths fx, fy (..., 2) and the principal point cx, cy (..., 2), in pixels."""
    K = np.zeros((*centre.shape[:-1], 3, 3))
    K[..., [0, 1], [0, 1]], K[..., :2, 2], K[..., 2, 2] = focal, centre, 1
    return K


def intrinsics_from_fov(fov_degrees: float, width: int, height: int) -> Array:
    """K (3, 3) of a centred camera with square pixels, whose field of view spans the picture's `width` in pixels."""
    focal = width / 2 / np.tan(np.radians(fov_degrees) / 2)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def is_centred(K: Array, size: tuple[int, int]) -> bool:
    """Whether the principal point of K (3, 3) lies near the centre of a picture of `size` (width, height)."""
    return bool((np.abs(K[:2, 2] / size - 0.5) < CENTRE_TOLERANCE).all())


def project(points: Array, K: Array) -> Array:
    """Camera-frame points (..., P, 3) to ideal-frame pixels (..., P, 2). Not finite for a point at depth 0."""
    pixels = points @ transpose(K)
    with np.errstate(invalid="ignore", divide="ignore"):
        return pixels[..., :2] / pixels[..., 2:]


def transform_pixels(pixels: Array, homography: Array) -> Array:
    """Pixels (..., P, 2) taken through a homography (..., 3, 3), such as a view's warp."""
    return project(_homogeneous(pixels), homography)


def resize_warp(scale: float | Array) -> Array:
    """The warp (3, 3) that resizes a picture edge to edge, by one factor or by two (2,) for its width and height."""
    across, down = np.broadcast_to(scale, 2)
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def pixel_rays(pixels: Array, K: Array) -> Array:
    """Camera-frame unit directions (..., P, 3) through ideal-frame pixels (..., P, 2)."""
    return unit(_homogeneous(np.stack(_to_plane(pixels, K), axis=-1)))


def distort(pixels: Array, K: Array, lens: Array) -> Array:
    """Ideal-frame pixels (..., P, 2) to pixels (..., P, 2) of the upright raw picture."""
    return _to_pixels(*distort_on_plane(*_to_plane(pixels, K), lens), K)


def undistort(pixels: Array, K: Array, lens: Array) -> Array:
    """The inverse of `distort`.

    Args:
        pixels: Pixels (..., P, 2) of the upright raw picture.
        K: The intrinsics (..., 3, 3).
        lens: The distortion (..., L).

    Returns:
        Ideal-frame pixels (..., P, 2). NaN where no ideal pixel within the lens's fold radius maps to the given one.
    """
    return _to_pixels(*undistort_on_plane(*_to_plane(pixels, K), lens), K) if lens.any() else pixels


def _homogeneous(points: Array) -> Array:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _to_plane(pixels: Array, K: Array) -> tuple[Array, Array]:
    y = (pixels[..., 1] - K[..., 1, 2, None]) / K[..., 1, 1, None]
    return (pixels[..., 0] - K[..., 0, 2, None] - K[..., 0, 1, None] * y) / K[..., 0, 0, None], y


def _to_pixels(x: Array, y: Array, K: Array) -> Array:
    u = K[..., 0, 0, None] * x + K[..., 0, 1, None] * y + K[..., 0, 2, None]
    return np.stack([u, K[..., 1, 1, None] * y + K[..., 1, 2, None]], axis=-1)
