"""Face boxes, and the CROp rotation that goes with each."""

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep.geometry.camera import pixel_rays
from gazeprep.geometry.rotations import angle_between


def crop_rotation(bbox: ArrayLike, K: ArrayLike) -> Array:
    """The rotation from the camera to a crop's virtual camera.

    It is defined in "Normalization vs. Crops: Learning Gaze Representations via Constrained Rotation Optimization".
    The crop is taken for the picture of a camera that has the box at its principal point. The rotation takes the ray
    through the box's centre to the z axis and, under that constraint, the four corner rays as near as possible to
    those of that camera. The paper calls an optimizer; this is the closed form:

    1. The centre ray is the unit vector c = (x, y, z).
    2. The shortest rotation that takes c to the z axis turns about c × (0, 0, 1). By Rodrigues' formula its rows are
       (1 - x²/(1 + z), -xy/(1 + z), -x), (-xy/(1 + z), 1 - y²/(1 + z), -y) and c. Call it the tilt.
    3. Every rotation that meets the constraint is the tilt, followed by a roll about z.
    4. For tilted unit corner rays a and their goals b, minimizing Σ |roll(a) - b|² means maximizing Σ roll(a) · b.
       A roll by θ leaves z alone, so this is cos θ Σ (ax bx + ay by) + sin θ Σ (ax by - ay bx) plus a constant.
       It is largest where θ is the atan2 of the second sum and the first.

    It equals scipy's constrained `align_vectors` to 1e-9. Two things differ from the paper's text: its Listing 1 must
    transpose `points`, and the head pose returns to the camera by the transpose, like the gaze.

    Args:
        bbox: Boxes (..., 4) as x1, y1, x2, y2 in ideal-frame pixels.
        K: The intrinsics (..., 3, 3), which broadcast against the boxes.

    Returns:
        Rotations (..., 3, 3). `rotation @ gaze` is the gaze in the crop, and the transpose leads back.
    """
    bbox, K = np.asarray(bbox, float), np.asarray(K, float)
    fx, skew, cx, fy, cy = K[..., 0, 0], K[..., 0, 1], K[..., 0, 2], K[..., 1, 1], K[..., 1, 2]
    x1, y1, x2, y2 = np.moveaxis(bbox, -1, 0)

    # Step 1: the box's centre on the plane z = 1, and its ray.
    mid_y = ((y1 + y2) / 2 - cy) / fy
    mid_x = ((x1 + x2) / 2 - cx - skew * mid_y) / fx
    z = 1 / np.sqrt(mid_x**2 + mid_y**2 + 1)
    x, y = mid_x * z, mid_y * z

    # Step 2: the tilt's first two rows, each (3, ...).
    tilt_x = np.array([1 - x * x / (1 + z), -x * y / (1 + z), -x])
    tilt_y = np.array([-x * y / (1 + z), 1 - y * y / (1 + z), -y])

    # Steps 3 and 4: the roll. Corners and goals lie on the plane z = 1, and `weight` gives both unit length.
    sine = cosine = np.zeros_like(z)
    for sign_x, sign_y in ((-1, -1), (1, -1), (-1, 1), (1, 1)):
        goal_y = sign_y * (y2 - y1) / (2 * fy)
        goal_x = (sign_x * (x2 - x1) / 2 - skew * goal_y) / fx
        corner_x, corner_y = mid_x + goal_x, mid_y + goal_y
        weight = 1 / np.sqrt((corner_x**2 + corner_y**2 + 1) * (goal_x**2 + goal_y**2 + 1))
        tilted_x = tilt_x[0] * corner_x + tilt_x[1] * corner_y + tilt_x[2]
        tilted_y = tilt_y[0] * corner_x + tilt_y[1] * corner_y + tilt_y[2]
        sine = sine + weight * (tilted_x * goal_y - tilted_y * goal_x)
        cosine = cosine + weight * (tilted_x * goal_x + tilted_y * goal_y)
    roll = np.arctan2(sine, cosine)

    # The roll after the tilt mixes the tilt's first two rows, and keeps the third.
    row_x = np.cos(roll) * tilt_x - np.sin(roll) * tilt_y
    row_y = np.sin(roll) * tilt_x + np.cos(roll) * tilt_y
    return np.ascontiguousarray(np.moveaxis(np.array([row_x, row_y, [x, y, z]]), (0, 1), (-2, -1)))


def crop_warp(bbox: Array, size: int) -> Array:
    """The scale and shift that take a square's edges to a patch's edges.

    Args:
        bbox: Squares (..., 4) as x1, y1, x2, y2 in ideal-frame pixels.
        size: The patch's side in pixels.

    Returns:
        Warps (..., 3, 3) from ideal-frame pixels to patch pixels.
    """
    scale = size / (bbox[..., 2] - bbox[..., 0])
    warp = np.zeros((*scale.shape, 3, 3))
    warp[..., 0, 0] = warp[..., 1, 1] = scale
    warp[..., :2, 2] = -bbox[..., :2] * scale[..., None] - 0.5
    warp[..., 2, 2] = 1
    return warp


def square_box(bbox: Array) -> Array:
    """Boxes (..., 4) as x1, y1, x2, y2, each with its shorter side grown about its centre."""
    return _square((bbox[..., :2] + bbox[..., 2:]) / 2, (bbox[..., 2:] - bbox[..., :2]).max(axis=-1))


def keypoint_box(centre: Array, keypoints: Array, scale: float) -> Array:
    """A square whose size follows the spread of a face's keypoints.

    Args:
        centre: The pixel (..., 2) at the square's centre.
        keypoints: Pixels (..., P, 2).
        scale: The square's side, in units of the largest distance between two keypoints.

    Returns:
        Squares (..., 4) as x1, y1, x2, y2.
    """
    distances = np.linalg.norm(keypoints[..., :, None, :] - keypoints[..., None, :, :], axis=-1)
    return _square(centre, scale * distances.max(axis=(-1, -2)))


def origin_from_box(bbox: Array, K: Array, side_mm: float) -> Array:
    """Estimate where a face is from the size of its box.

    Args:
        bbox: Square boxes (..., 4): x1, y1, x2, y2 in ideal-frame pixels.
        K: The intrinsics (..., 3, 3).
        side_mm: The true side of such a box.

    Returns:
        Camera-frame millimetres (..., 3), on the ray through each box's centre.
    """
    x1, y1, x2, y2 = np.moveaxis(bbox, -1, 0)
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    pixels = np.stack([x, y, x1, y, x2, y, x, y1, x, y2], axis=-1).reshape(*x.shape, 5, 2)
    centre, left, right, top, bottom = np.moveaxis(pixel_rays(pixels, K), -2, 0)
    # Off the axis a face is stretched along the radius, and sets the side there. Across it, the square spans more.
    angle = np.minimum(angle_between(left, right), angle_between(top, bottom))
    return centre * (side_mm / 2 / np.tan(angle / 2))[..., None]


def _square(centre: Array, side: Array) -> Array:
    return np.concatenate([centre - side[..., None] / 2, centre + side[..., None] / 2], axis=-1)
