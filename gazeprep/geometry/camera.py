"""The pinhole camera and OpenCV's lens model (k1, k2, p1, p2, k3).

Point sets are (..., P, 2) or (..., P, 3), with one K (..., 3, 3) and one lens (..., 5) for each set.
"""

from functools import lru_cache

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.rotations import transpose, unit

_NEWTON_STEPS = 20


def intrinsics_from_fov(fov_degrees: float, width: int, height: int) -> Array:
    """K (3, 3) of a centred camera with square pixels, whose field of view spans the picture's `width` in pixels."""
    focal = width / 2 / np.tan(np.radians(fov_degrees) / 2)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def is_centred(K: Array, size: tuple[int, int]) -> bool:
    """Whether the principal point of K (3, 3) lies near the centre of a picture of `size` (width, height)."""
    return bool((np.abs(K[:2, 2] / size - 0.5) < 0.08).all())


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
    """The inverse of `distort`, by Newton's method.

    Args:
        pixels: Pixels (..., P, 2) of the upright raw picture.
        K: The intrinsics (..., 3, 3).
        lens: k1, k2, p1, p2, k3 (..., 5).

    Returns:
        Ideal-frame pixels (..., P, 2). NaN where no ideal pixel within the lens's fold radius maps to the given one.
    """
    if not lens.any():
        return pixels
    goal_x, goal_y = _to_plane(pixels, K)
    k1, k2, p1, p2, k3 = np.moveaxis(lens, -1, 0)[..., None]
    x, y = goal_x, goal_y
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            distorted_x, distorted_y = distort_on_plane(x, y, lens)
            dx, dy = distorted_x - goal_x, distorted_y - goal_y
            unsettled = np.abs(dx) + np.abs(dy) > 1e-12
            if not unsettled.any():
                break
            # Newton's step, with the symmetric Jacobian [[xx, xy], [xy, yy]] of the distortion.
            r2 = x * x + y * y
            gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
            slope = 2 * (k1 + r2 * (2 * k2 + 3 * r2 * k3))
            xx = gain + slope * x * x + 2 * p1 * y + 6 * p2 * x
            yy = gain + slope * y * y + 6 * p1 * y + 2 * p2 * x
            xy = slope * x * y + 2 * p1 * x + 2 * p2 * y
            # Settled points stand still, so a point's result does not depend on the batch around it.
            step = np.where(unsettled, 1 / (xx * yy - xy * xy), 0)
            x, y = x - (yy * dx - xy * dy) * step, y - (xx * dy - xy * dx) * step
    fold = np.apply_along_axis(lambda one: fold_radius_squared(tuple(one)), -1, lens)[..., None]
    return np.where((unsettled | (x * x + y * y > fold))[..., None], np.nan, _to_pixels(x, y, K))


@lru_cache(maxsize=256)
def fold_radius_squared(lens: tuple[float, ...]) -> float:
    """The squared radius on the plane z = 1 at which a lens's radial polynomial turns back, or infinity.

    Past that radius the model would fold points back into the picture. `lens` is k1, k2, p1, p2, k3.
    """
    k1, k2, _, _, k3 = lens
    roots = np.roots([7 * k3, 5 * k2, 3 * k1, 1])
    return float(min((root.real for root in roots if abs(root.imag) < 1e-12 and root.real > 0), default=np.inf))


def _homogeneous(points: Array) -> Array:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _to_plane(pixels: Array, K: Array) -> tuple[Array, Array]:
    y = (pixels[..., 1] - K[..., 1, 2, None]) / K[..., 1, 1, None]
    return (pixels[..., 0] - K[..., 0, 2, None] - K[..., 0, 1, None] * y) / K[..., 0, 0, None], y


def _to_pixels(x: Array, y: Array, K: Array) -> Array:
    u = K[..., 0, 0, None] * x + K[..., 0, 1, None] * y + K[..., 0, 2, None]
    return np.stack([u, K[..., 1, 1, None] * y + K[..., 1, 2, None]], axis=-1)


def distort_on_plane(x: Array, y: Array, lens: Array) -> tuple[Array, Array]:
    """`distort` for coordinates (..., P) on the plane z = 1."""
    k1, k2, p1, p2, k3 = (lens[..., index, None] for index in range(5))
    r2 = x * x + y * y
    gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * (p1 * y + p2 * x)
    return x * gain + p2 * r2, y * gain + p1 * r2
