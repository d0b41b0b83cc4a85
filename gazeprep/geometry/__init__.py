"""Pure geometry on NumPy arrays. Functions take any leading batch dimensions.

The camera frame is OpenCV's: x right, y down, z forward. Lengths are millimetres and angles are radians. Angles come as
(pitch, yaw), with positive pitch up and positive yaw toward the picture's left. Pixel centres lie at integers, and the
"ideal frame" is the upright picture without lens distortion.
"""

from gazeprep.geometry.camera import (
    distort,
    intrinsics,
    intrinsics_from_fov,
    pixel_rays,
    project,
    resize_warp,
    transform_pixels,
    undistort,
)
from gazeprep.geometry.crop import crop_rotation, crop_warp, keypoint_box, square_box
from gazeprep.geometry.lens import fisheye_lens, fold_radius_squared
from gazeprep.geometry.normalization import norm_rotation, norm_warp
from gazeprep.geometry.rotations import (
    angle_between,
    gaze_to_pitchyaw,
    geodesic_distance,
    head_to_pitchyaw,
    is_rotation,
    matrix_to_rotvec,
    mirror_gaze,
    mirror_rotation,
    nearest_rotation,
    pitchyaw_to_gaze,
    pitchyaw_to_head,
    pitchyawroll_to_head,
    rotate,
    rotvec_to_matrix,
    transpose,
    unit,
)
from gazeprep.geometry.screen import fit_screen, point_of_gaze, screen_matrix, screen_points

__all__ = [
    "angle_between",
    "crop_rotation",
    "crop_warp",
    "distort",
    "fisheye_lens",
    "fit_screen",
    "fold_radius_squared",
    "gaze_to_pitchyaw",
    "geodesic_distance",
    "head_to_pitchyaw",
    "intrinsics",
    "intrinsics_from_fov",
    "is_rotation",
    "keypoint_box",
    "matrix_to_rotvec",
    "mirror_gaze",
    "mirror_rotation",
    "nearest_rotation",
    "norm_rotation",
    "norm_warp",
    "pitchyaw_to_gaze",
    "pitchyaw_to_head",
    "pitchyawroll_to_head",
    "pixel_rays",
    "point_of_gaze",
    "project",
    "resize_warp",
    "rotate",
    "rotvec_to_matrix",
    "screen_matrix",
    "screen_points",
    "square_box",
    "transform_pixels",
    "transpose",
    "undistort",
    "unit",
]
