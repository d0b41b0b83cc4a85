"""A table's annotations under the store's names, and turned into each view."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.table import EXTRA, KEY_FIELDS, Table
from gazeprep.geometry import gaze_to_pitchyaw, rotate, unit
from gazeprep.views.framing import EYE_INDEX

_CAMERA = ("K", "head", "origin", "target", "gaze", "keypoints", "eyes", "landmarks", "screen_target")


def annotation_arrays(table: Table, dataset: str) -> dict[str, Array]:
    keys = [
        "/".join((dataset, *map(str, fields))) for fields in zip(*(table[name] for name in KEY_FIELDS), strict=True)
    ]
    return {
        "key": np.array(keys, object),
        **{name: table[name] for name in (*KEY_FIELDS, "split", "time")},
        **{f"camera/{name}": table[name] for name in _CAMERA},
        **{name: values for name, values in table.columns.items() if name.startswith(EXTRA)},
    }


def view_labels(view: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Gaze and head pose in a view. A failed view has a NaN rotation, and so NaN labels."""
    rotation, gaze = arrays[f"{view}/rotation"], arrays["camera/gaze"]
    if view in EYE_INDEX:
        from_eye = unit(arrays["camera/target"] - arrays["camera/eyes"][:, EYE_INDEX[view]])
        gaze = np.where(np.isnan(from_eye), gaze, from_eye)  # a direction without a target serves both eyes
    gaze = rotate(rotation, gaze)
    return {
        f"{view}/gaze": gaze,
        f"{view}/pitchyaw": gaze_to_pitchyaw(gaze),
        f"{view}/head": rotation @ arrays["camera/head"],
    }
