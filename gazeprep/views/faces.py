"""The face that views are framed on, from annotations or from a detection."""

from dataclasses import dataclass, field

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.table import Table, lens_columns, lens_of
from gazeprep.detect.search import ExpectedFace
from gazeprep.geometry import keypoint_box, project, undistort
from gazeprep.geometry.face_models import (
    XGAZE_CENTRE,
    XGAZE_KEYPOINTS,
    XGAZE_NOSE_TIP,
    XGAZE_NOSTRILS,
    eye_centres,
    fit_pose,
    pose_points,
)

DETECTED_BOX_MM = 190.0  # the longer side of a detector's box, on an average face
_DETECTED_TO_GT = 1.25  # a detector's box against one from keypoints
GT_BOX_MM = DETECTED_BOX_MM / _DETECTED_TO_GT
_KEYPOINTS_OF_106, _NOSTRILS_OF_106 = [35, 39, 89, 93, 52, 61], [78, 84]
_MODEL_OF_106 = np.concatenate([XGAZE_KEYPOINTS, XGAZE_NOSTRILS])
_MODEL_OF_5 = np.concatenate([eye_centres(XGAZE_KEYPOINTS), [XGAZE_NOSE_TIP], XGAZE_KEYPOINTS[4:]])


@dataclass(frozen=True)
class Face:
    """A face in one frame, or a batch of faces. Whatever is unknown is NaN.

    Attributes:
        bbox: x1, y1, x2, y2 (..., 4) in ideal-frame pixels. It need not be square.
        origin: The face's centre (..., 3) in camera-frame millimetres.
        head: The rotation (..., 3, 3) from the head frame to the camera.
        eyes: The centres (..., 2, 3) of the subject's right and left eye, in camera-frame millimetres.
    """

    bbox: Array
    origin: Array = field(default_factory=lambda: np.full(3, np.nan))
    head: Array = field(default_factory=lambda: np.full((3, 3), np.nan))
    eyes: Array = field(default_factory=lambda: np.full((2, 3), np.nan))


def ideal_table(table: Table, use_lens: bool) -> Table:
    """Take a table's pixel coordinates from the raw picture to the ideal frame, and give each row a `gt` box.

    Args:
        table: The annotations, as a reader gives them.
        use_lens: False treats the lens as ideal.

    Returns:
        A new table. Its `bbox` is the given box, or else one from the keypoints, or else from the eyes, or NaN.
    """
    columns = dict(table.columns)
    K = table["K"]
    if not use_lens:
        columns |= lens_columns(np.zeros_like(table["lens"]))
    lens = lens_of(columns)
    keypoints = columns["keypoints"] = undistort(table["keypoints"], K, lens)
    columns["landmarks"] = undistort(table["landmarks"], K, lens)
    # A lens bends a given box, so each edge goes where its midpoint goes.
    x1, y1, x2, y2 = table["bbox"].T
    mid_x, mid_y = (x1 + x2) / 2, (y1 + y2) / 2
    edges = undistort(np.stack([x1, mid_y, mid_x, y1, x2, mid_y, mid_x, y2], axis=-1).reshape(-1, 4, 2), K, lens)
    given = np.column_stack([edges[:, 0, 0], edges[:, 1, 1], edges[:, 2, 0], edges[:, 3, 1]])

    derived = gt_box(table["origin"], keypoints, table["eyes"], K)
    columns["bbox"] = np.where(finite_rows(given)[:, None], given, derived)
    return Table(columns)


def gt_box(origin: Array, keypoints: Array, eyes: Array, K: Array) -> Array:
    """The squares (N, 4) that annotations without a box get: from the keypoints, or else from the eyes, or NaN.

    Args:
        origin: (N, 3) in camera-frame millimetres.
        keypoints: (N, 6, 2) in ideal-frame pixels.
        eyes: (N, 2, 3) in camera-frame millimetres.
        K: The intrinsics (N, 3, 3).
    """
    centre = np.where(np.isnan(origin[:, :2]), keypoints.mean(axis=1), project(origin[:, None], K)[:, 0])
    centre[origin[:, 2] <= 0] = np.nan
    bbox = keypoint_box(centre, keypoints, 1.5)
    return np.where(finite_rows(bbox)[:, None], bbox, keypoint_box(centre, project(eyes, K), 2))


def annotated_face(table: Table, row: int | slice) -> Face:
    """The face of one row of an `ideal_table`, or the batch of faces of a slice of rows."""
    return Face(*(table[name][row] for name in ("bbox", "origin", "head", "eyes")))


def expected_face(face: Face, K: Array) -> ExpectedFace | None:
    """Where a detector should find an annotated face, given the intrinsics (3, 3). None if nothing tells."""
    if face.origin[2] > 0:
        # From the distance, since a box from keypoints narrows as the head turns.
        return ExpectedFace(project(face.origin[None], K)[0], float(K[1, 1] * DETECTED_BOX_MM / face.origin[2]))
    side = float((face.bbox[2:] - face.bbox[:2]).max())
    # Halfway between the two framings, as a given box may follow either.
    return ExpectedFace((face.bbox[:2] + face.bbox[2:]) / 2, side * _DETECTED_TO_GT**0.5) if side > 0 else None


def fitted_face(points: Array, K: Array) -> Face:
    """Pose XGaze's generic face to fit detected points.

    Args:
        points: 106 landmarks (106, 2) or a detector's five points (5, 2), in ideal-frame pixels.
        K: The intrinsics (3, 3).

    Returns:
        The face, with a box framed like `gt`. All NaN if no pose fits.
    """
    if len(points) == 5:
        head, translation = fit_pose(_MODEL_OF_5, points, K)
    else:
        head, translation = fit_pose(_MODEL_OF_106, points[_KEYPOINTS_OF_106 + _NOSTRILS_OF_106], K)
    origin = head @ XGAZE_CENTRE + translation
    posed = pose_points(XGAZE_KEYPOINTS, head, translation)
    keypoints = project(posed, K) if len(points) == 5 else points[_KEYPOINTS_OF_106]
    return Face(keypoint_box(project(origin[None], K)[0], keypoints, 1.5), origin, head, eye_centres(posed))


def landmark_gaps_mm(points: Array, keypoints: Array, bbox: Array) -> Array:
    """How far detected points lie from the annotated ones that they stand for.

    Args:
        points: As for `fitted_face`.
        keypoints: The annotated eye and mouth corners (6, 2), in ideal-frame pixels.
        bbox: The detector's box (4,), which gives the scale.

    Returns:
        Millimetres at the face: (6,) of the corners, or with five points (4,) of the eye centres and mouth corners.
    """
    if len(points) == 5:
        apart = points[[0, 1, 3, 4]] - np.concatenate([eye_centres(keypoints), keypoints[4:]])
    else:
        apart = points[_KEYPOINTS_OF_106] - keypoints
    return np.linalg.norm(apart, axis=1) * DETECTED_BOX_MM / (bbox[2:] - bbox[:2]).max()
