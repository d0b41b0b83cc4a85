"""The face that views are framed on, from annotations or from a detection."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.table import Table
from gazeprep.detect.search import Subject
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
_KEYPOINTS_OF_106, _NOSTRILS_OF_106 = [35, 39, 89, 93, 52, 61], [78, 84]
_MODEL_OF_106 = np.concatenate([XGAZE_KEYPOINTS, XGAZE_NOSTRILS])
_MODEL_OF_5 = np.concatenate([eye_centres(XGAZE_KEYPOINTS), [XGAZE_NOSE_TIP], XGAZE_KEYPOINTS[4:]])


@dataclass(frozen=True)
class Face:
    """NaN for whatever is unknown."""

    bbox: Array  # in the ideal frame; not yet square
    origin: Array
    head: Array
    eyes: Array


def ideal_table(table: Table, use_lens: bool) -> Table:
    """The table with its pixel coordinates in the ideal frame, and a `gt` box wherever one can be had."""
    columns = dict(table.columns)
    K = table["K"]
    lens = columns["lens"] = table["lens"] if use_lens else np.zeros_like(table["lens"])
    for name in ("keypoints", "landmarks"):
        columns[name] = undistort(table[name], K, lens)
    x1, y1, x2, y2 = table["bbox"].T
    mid_x, mid_y = (x1 + x2) / 2, (y1 + y2) / 2
    edges = undistort(np.stack([x1, mid_y, mid_x, y1, x2, mid_y, mid_x, y2], axis=-1).reshape(-1, 4, 2), K, lens)
    given = edges[:, [0, 1, 2, 3], [0, 1, 0, 1]]

    keypoints = columns["keypoints"]
    centre = project(table["origin"][:, None], K)[:, 0]
    centre = np.where(np.isnan(table["origin"][:, :2]), keypoints.mean(axis=1), centre)
    centre[table["origin"][:, 2] <= 0] = np.nan
    bbox = keypoint_box(centre, project(table["eyes"], K), 2)
    for better in (keypoint_box(centre, keypoints, 1.5), given):
        bbox = np.where(finite_rows(better)[:, None], better, bbox)
    columns["bbox"] = bbox
    return Table(columns)


def annotated_face(table: Table, row: int | slice) -> Face:
    return Face(*(table[name][row] for name in ("bbox", "origin", "head", "eyes")))


def annotated_subject(face: Face, K: Array) -> Subject | None:
    """Where a detector should find this face, if the annotations say."""
    if face.origin[2] > 0:
        # From the distance, since a box from keypoints narrows as the head turns.
        return Subject(project(face.origin[None], K)[0], float(K[1, 1] * DETECTED_BOX_MM / face.origin[2]))
    side = float((face.bbox[2:] - face.bbox[:2]).max())
    # Halfway between the two framings, as a given box may follow either.
    return Subject((face.bbox[:2] + face.bbox[2:]) / 2, side * _DETECTED_TO_GT**0.5) if side > 0 else None


def fitted_face(points: Array, K: Array) -> Face:
    """XGaze's generic face, posed to fit 106 landmarks or a detector's five points, with a box framed like `gt`."""
    if len(points) == 5:
        head, translation = fit_pose(_MODEL_OF_5, points, K)
    else:
        head, translation = fit_pose(_MODEL_OF_106, points[_KEYPOINTS_OF_106 + _NOSTRILS_OF_106], K)
    origin = head @ XGAZE_CENTRE + translation
    posed = pose_points(XGAZE_KEYPOINTS, head, translation)
    keypoints = project(posed, K) if len(points) == 5 else points[_KEYPOINTS_OF_106]
    return Face(keypoint_box(project(origin[None], K)[0], keypoints, 1.5), origin, head, eye_centres(posed))
