"""Generic faces in millimetres, and the pose that fits one to a picture.

Head frame: x toward the subject's left, y toward the chin, z toward the back of the head.
"""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry.rotations import rotvec_to_matrix, transpose

# The six keypoints among the usual 68 landmarks: eye corners, then mouth corners, left to right in the picture.
KEYPOINTS_OF_68 = [36, 39, 42, 45, 48, 54]

MPII_KEYPOINTS = np.array(
    [
        [-45.096768, -0.483773, 2.397030],
        [-21.312858, 0.483773, -2.397030],
        [21.312858, 0.483773, -2.397030],
        [45.096768, -0.483773, 2.397030],
        [-26.299577, 68.595035, 0.0],
        [26.299577, 68.595035, 0.0],
    ]
)

XGAZE_KEYPOINTS = np.array(
    [
        [-46.509499, -38.327095, 36.416004],
        [-17.760721, -32.585197, 29.076157],
        [18.043911, -30.956823, 29.062967],
        [44.737587, -34.107872, 36.732437],
        [-20.001097, 35.873119, 24.679401],
        [21.466919, 37.122501, 24.392677],
    ]
)
XGAZE_NOSTRILS = np.array([[-10.611665, 12.958349, 21.622765], [11.289630, 13.864244, 21.837900]])
XGAZE_NOSE_TIP = np.array([1.324354, 5.223156, 3.281764])
XGAZE_CENTRE = (XGAZE_KEYPOINTS[:4].mean(axis=0) + XGAZE_NOSTRILS.mean(axis=0)) / 2


def eye_centres(keypoints: Array) -> Array:
    """The subject's right and left eye centre (..., 2, D), from the six keypoints (..., 6, D)."""
    return (keypoints[..., [0, 2], :] + keypoints[..., [1, 3], :]) / 2


def pose_points(model: Array, head: Array, translation: Array) -> Array:
    """Place a face model in front of the camera.

    Args:
        model: Head-frame points (P, 3) in millimetres.
        head: Rotations (..., 3, 3) from the head frame to the camera.
        translation: The head frame's origin (..., 3) in camera-frame millimetres.

    Returns:
        Camera-frame points (..., P, 3).
    """
    return model @ transpose(head) + translation[..., None, :]


def fit_pose(model: Array, pixels: Array, K: Array) -> tuple[Array, Array]:
    """Find the pose at which a face model projects onto given pixels.

    Args:
        model: Head-frame points (P, 3) in millimetres.
        pixels: Where they are seen (P, 2), in the ideal frame.
        K: The intrinsics (3, 3).

    Returns:
        The `head` (3, 3) and `translation` (3,) for `pose_points`. Both are NaN if no pose before the camera fits.
    """
    import cv2

    failed = np.full((3, 3), np.nan), np.full(3, np.nan)
    pixels = np.ascontiguousarray(pixels, float)
    if not np.isfinite(pixels).all():
        return failed
    try:
        # SQPnP finds the global minimum; a face is so flat that local methods can settle on its mirror image.
        found, rotvec, translation = cv2.solvePnP(model, pixels, K, None, flags=cv2.SOLVEPNP_SQPNP)
        if found:
            _, rotvec, translation = cv2.solvePnP(model, pixels, K, None, rotvec, translation, True)
    except cv2.error:  # the points coincide
        return failed
    if not found or translation.ravel()[2] <= 0:
        return failed
    return rotvec_to_matrix(rotvec.ravel()), translation.ravel()
