"""Face boxes, and the CROp rotation that goes with each."""

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array


def crop_rotation(bbox: ArrayLike, K: ArrayLike) -> Array:
    """The rotation from the camera to the crop's virtual camera, for boxes (..., 4) as x1, y1, x2, y2.

    It takes the ray through the box's centre to the z axis and, under that constraint, the corner rays as near as
    possible to those of a camera centred on the box. In closed form: the shortest such rotation, then a roll about z.
    """
    bbox, K = np.asarray(bbox, float), np.asarray(K, float)
    fx, skew, cx, fy, cy = K[..., 0, 0], K[..., 0, 1], K[..., 0, 2], K[..., 1, 1], K[..., 1, 2]
    x1, y1, x2, y2 = np.moveaxis(bbox, -1, 0)
    mid_y = ((y1 + y2) / 2 - cy) / fy
    mid_x = ((x1 + x2) / 2 - cx - skew * mid_y) / fx
    z = 1 / np.sqrt(mid_x**2 + mid_y**2 + 1)
    x, y = mid_x * z, mid_y * z
    xx, xy, yy = 1 - x * x / (1 + z), -x * y / (1 + z), 1 - y * y / (1 + z)

    sine = cosine = np.zeros_like(z)
    for sign_x, sign_y in ((-1, -1), (1, -1), (-1, 1), (1, 1)):
        goal_y = sign_y * (y2 - y1) / (2 * fy)
        goal_x = (sign_x * (x2 - x1) / 2 - skew * goal_y) / fx
        ray_x, ray_y = mid_x + goal_x, mid_y + goal_y
        weight = 1 / np.sqrt((ray_x**2 + ray_y**2 + 1) * (goal_x**2 + goal_y**2 + 1))
        turned_x, turned_y = xx * ray_x + xy * ray_y - x, xy * ray_x + yy * ray_y - y
        sine = sine + weight * (turned_x * goal_y - turned_y * goal_x)
        cosine = cosine + weight * (turned_x * goal_x + turned_y * goal_y)
    roll = np.arctan2(sine, cosine)
    s, c = np.sin(roll), np.cos(roll)
    rows = [c * xx - s * xy, c * xy - s * yy, s * y - c * x, s * xx + c * xy, s * xy + c * yy, -s * x - c * y, x, y, z]
    return np.stack(np.broadcast_arrays(*rows), axis=-1).reshape(*roll.shape, 3, 3)


def crop_warp(bbox: Array, size: int) -> Array:
    """Ideal-frame pixels to patch pixels: a scale and a shift that take the square's edges to the patch's edges."""
    scale = size / (bbox[..., 2] - bbox[..., 0])
    warp = np.zeros((*scale.shape, 3, 3))
    warp[..., 0, 0] = warp[..., 1, 1] = scale
    warp[..., :2, 2] = -bbox[..., :2] * scale[..., None] - 0.5
    warp[..., 2, 2] = 1
    return warp


def square_box(bbox: Array) -> Array:
    """The box with its shorter side grown about its centre."""
    return _square((bbox[..., :2] + bbox[..., 2:]) / 2, (bbox[..., 2:] - bbox[..., :2]).max(axis=-1))


def keypoint_box(centre: Array, keypoints: Array, scale: float) -> Array:
    """The square about `centre` whose side is `scale` times the largest distance between the keypoints (..., P, 2)."""
    distances = np.linalg.norm(keypoints[..., :, None, :] - keypoints[..., None, :, :], axis=-1)
    return _square(centre, scale * distances.max(axis=(-1, -2)))


def _square(centre: Array, side: Array) -> Array:
    return np.concatenate([centre - side[..., None] / 2, centre + side[..., None] / 2], axis=-1)
