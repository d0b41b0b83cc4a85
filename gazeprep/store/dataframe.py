"""A store's labels as a pandas DataFrame."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep.datasets.table import EXTRA
from gazeprep.geometry import gaze_to_pitchyaw, head_to_pitchyaw
from gazeprep.store.reader import SPAN_FIELDS, Store

_PITCHYAW, _XYZ = ("pitch", "yaw"), ("x", "y", "z")


def to_pandas(store: Store) -> pd.DataFrame:
    """The table of `Store.to_pandas`, which lists its columns."""
    spans = store.spans()
    lengths = [len(span) for span in spans]
    # The rows of a span share one string.
    columns = {name: np.array([getattr(span, name) for span in spans], object).repeat(lengths) for name in SPAN_FIELDS}
    columns["row"] = np.arange(len(store))
    columns |= {name: store.read(name) for name in ("frame", "time", "clock", "timestamp", "status")}
    for view in store.views:
        columns[f"{view}_status"] = store.read(f"{view}/status")
        columns |= _flat(view, _PITCHYAW, store.read(f"{view}/pitchyaw"))
        columns |= _flat(f"{view}_head", _PITCHYAW, _angles(store, f"{view}/head", head_to_pitchyaw))
    columns |= _flat("camera", _PITCHYAW, _angles(store, "camera/gaze", gaze_to_pitchyaw))
    columns |= _flat("camera_head", _PITCHYAW, _angles(store, "camera/head", head_to_pitchyaw))
    columns |= _flat("camera_origin", _XYZ, store.read("camera/origin"))
    columns |= _flat("screen", ("x_px", "y_px"), store.read("camera/screen_target"))
    columns |= _flat("pupil", ("right_mm", "left_mm"), store.read("camera/pupils"))
    for name in store.columns:
        if name == "detection/score" or name.startswith(EXTRA):
            columns[name.replace("/", "_")] = store.read(name)
    return pd.DataFrame(columns, index=pd.Index(store.read("key"), name="key"), copy=False)


def _flat(prefix: str, parts: tuple[str, ...], values: Array) -> dict[str, Array]:
    return {f"{prefix}_{part}": column for part, column in zip(parts, values.T, strict=True)}


def _angles(store: Store, name: str, to_pitchyaw: Callable[[Array], Array]) -> Array:
    """Chunk by chunk, so that the matrices are never all in memory."""
    return np.concatenate([to_pitchyaw(store.chunk(name, index)) for index in range(store.label_chunks)])[: len(store)]
