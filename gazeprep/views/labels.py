"""A table's annotations under the store's names, and turned into each view."""

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.table import EXTRA, KEY_FIELDS, Table
from gazeprep.geometry import gaze_to_pitchyaw, rotate, unit
from gazeprep.geometry.face_models import XGAZE_CENTRE, XGAZE_KEYPOINTS, eye_centres, pose_points
from gazeprep.view_table import get_view

_CAMERA = (
    *("K", "extrinsics", "head", "origin", "target", "gaze"),
    *("keypoints", "eyes", "landmarks", "pupils", "screen", "screen_target"),
)


def annotation_arrays(table: Table, dataset: str) -> dict[str, Array]:
    """Name a table's columns as the store does.

    Args:
        table: N rows, with their pixel coordinates in the ideal frame.
        dataset: The name with which each key starts.

    Returns:
        `key` and its fields, `split`, the times, `camera/*` and `extra/*`, each (N, ...).
    """
    keys = [
        "/".join((dataset, *map(str, fields))) for fields in zip(*(table[name] for name in KEY_FIELDS), strict=True)
    ]
    return {
        "key": np.array(keys, object),
        **{name: table[name] for name in (*KEY_FIELDS, "split", "time", "clock", "timestamp")},
        **{f"camera/{name}": table[name] for name in _CAMERA},
        **{name: values for name, values in table.columns.items() if name.startswith(EXTRA)},
    }


def fill_in_origins(arrays: dict[str, Array], among: Array) -> None:
    """Give the rows that have a target and no gaze the origin and eyes that the detector fitted, and so a gaze.

    Args:
        arrays: N rows of a store's arrays by name, with `camera/*` and `detection/*`. They are changed in place.
        among: The mask (N,) of the rows that may change.
    """
    rows = among & finite_rows(arrays["camera/target"]) & ~finite_rows(arrays["camera/gaze"])
    rows &= ~finite_rows(arrays["camera/origin"])
    origin, eyes = arrays["detection/origin"][rows], arrays["camera/eyes"][rows]
    fitted_eyes = pose_points(eye_centres(XGAZE_KEYPOINTS) - XGAZE_CENTRE, arrays["detection/head"][rows], origin)
    arrays["camera/origin"][rows], arrays["camera/eyes"][rows] = origin, np.where(np.isnan(eyes), fitted_eyes, eyes)
    arrays["camera/gaze"][rows] = unit(arrays["camera/target"][rows] - origin)


def view_labels(view: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Rotate gaze and head pose from the camera frame into a view. An eye's gaze starts at that eye.

    Args:
        view: The view's name.
        arrays: N rows of a store's arrays by name, with `camera/*` and the view's rotation.

    Returns:
        The view's `gaze` (N, 3), `pitchyaw` (N, 2) in radians and `head` (N, 3, 3), by array name. They are NaN
        where the rotation is, as in a view that failed.
    """
    rotation, gaze = arrays[f"{view}/rotation"], arrays["camera/gaze"]
    if (eye := get_view(view).eye) is not None:
        from_eye = unit(arrays["camera/target"] - arrays["camera/eyes"][:, eye])
        gaze = np.where(np.isnan(from_eye), gaze, from_eye)  # a direction without a target serves both eyes
    gaze = rotate(rotation, gaze)
    return {
        f"{view}/gaze": gaze,
        f"{view}/pitchyaw": gaze_to_pitchyaw(gaze),
        f"{view}/head": rotation @ arrays["camera/head"],
    }
