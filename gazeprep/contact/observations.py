"""What a gaze model sees in a store: one row per frame, with or without a face."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.names import name_list
from gazeprep._util.paths import PathLike
from gazeprep.contact.settings import ContactOptions
from gazeprep.datasets.table import KEY_FIELDS
from gazeprep.errors import UsageError
from gazeprep.geometry import head_to_pitchyaw, norm_rotation, square_box
from gazeprep.geometry.crop import origin_from_box
from gazeprep.status import BAD_MEDIA
from gazeprep.store.reader import RowSpan, Store, rows_of, select_spans
from gazeprep.training.options import InferenceOptions
from gazeprep.training.record import read_run
from gazeprep.training.selection import Stores, names_in, open_stores
from gazeprep.views.faces import DETECTED_BOX_MM

IDENTITY = (*KEY_FIELDS, "time")
TRACK = "track"  # which face of a recording; a store has one face in each frame, and no tracks
BOX = ("box_x1", "box_y1", "box_x2", "box_y2")  # where a track's face is, which tells whose timeline it is
LABEL, VISIBILITY = "extra/eye_contact", "extra/visibility"


@dataclass(frozen=True)
class Observations:
    """Arrays over N frames. Numbers are NaN where a frame has no face, or a store no such label."""

    identity: dict[str, Array]  # by the names in IDENTITY, and for videos TRACK and BOX
    readable: Array  # False where the picture itself is missing or damaged
    confidence: Array  # the face detector's score; 1 for an annotated face
    features: Array  # (N, D)
    origin: Array  # (N, 3), camera-frame millimetres
    gaze: Array  # (N, 3), camera frame
    head_degrees: Array  # pitch and yaw in the normalized camera
    label: Array  # 1 for eye contact, 0 for none
    visibility: Array  # text

    def faces(self, min_confidence: float) -> Array:
        """Whether each frame has a face that the detector is this sure of."""
        return (self.confidence >= min_confidence) & finite_rows(self.features)


def model_checksum(run: PathLike) -> str:
    """The SHA-256 of a run's checkpoint file."""
    return read_run(run).checkpoint_sha256()


def observe(
    run: PathLike, stores: Stores, options: ContactOptions | None = None, progress: bool = True
) -> Observations:
    """Run the model over the rows that `options` select; by default over all. `progress` shows a bar."""
    opened, options = open_stores(stores), options or ContactOptions()
    selected = zip(opened, select_spans(opened, name_list(options.split), name_list(options.subjects)), strict=True)
    running = {name: getattr(options, name) for name in InferenceOptions.declared()} | {"progress": progress}
    parts = [_observe_spans(run, store, spans, running) for store, spans in selected if spans]
    if not parts:
        raise UsageError("none of these subjects has a row in this split")
    joined = parts[0] if len(parts) == 1 else {n: np.concatenate([part[n] for part in parts]) for n in parts[0]}
    return Observations({name: joined.pop(name) for name in IDENTITY}, **joined)


def face_origin(store: Store, rows: Array) -> Array:
    """Where the gaze starts (N, 3), in millimetres: by the 3D pose that framed the patches, else by the box."""
    origin = _first_known(
        store, rows, np.full((len(rows), 3), np.nan), "detection/origin" if store.recipe.detects else "camera/origin"
    )
    bbox = square_box(_first_known(store, rows, np.full((len(rows), 4), np.nan), "detection/bbox", "crop/bbox"))
    estimate = origin_from_box(bbox, store.read("camera/K", rows), DETECTED_BOX_MM)
    return np.where(np.isnan(origin), estimate, origin)


def has_labels(store: Store) -> bool:
    """Whether the store has eye contact as a column of numbers."""
    return LABEL in store and store.columns[LABEL].dtype.kind == "f"


def _observe_spans(run: PathLike, store: Store, spans: list[RowSpan], options: dict[str, Any]) -> dict[str, Array]:
    from gazeprep.training.inference import infer

    rows, (splits, subjects) = rows_of(spans), names_in(spans)
    seen = infer(run, store, split=splits, subjects=subjects, features=True, **options)

    def spread(values: Any) -> Array:
        full = np.full((len(rows), *values.shape[1:]), np.nan, values.dtype)
        full[np.searchsorted(rows, seen.rows)] = values
        return full

    origin = face_origin(store, rows)
    head = _first_known(store, rows, spread(seen.head), "camera/head")
    head = np.where(np.isnan(head), _first_known(store, rows, head, "detection/head"), head)
    normalized = norm_rotation(_first_known(store, rows, origin, "camera/origin"), head) @ head
    categories = store.read(VISIBILITY, rows).tolist() if VISIBILITY in store else [""] * len(rows)
    return {name: store.read(name, rows) for name in IDENTITY} | {
        "readable": ~np.isin(store.read("status", rows), BAD_MEDIA),
        "confidence": spread(_first_known(store, seen.rows, np.ones(len(seen.rows)), "detection/score")),
        "features": spread(seen.features),
        "origin": origin,
        "gaze": spread(seen.gaze),
        "head_degrees": np.degrees(head_to_pitchyaw(normalized)),
        "label": store.read(LABEL, rows) if has_labels(store) else np.full(len(rows), np.nan),
        "visibility": np.array([c if isinstance(c, str) else "" if c != c else f"{c:g}" for c in categories], object),
    }


def _first_known(store: Store, rows: Array, fallback: Array, *names: str) -> Array:
    """Row by row, the first of these arrays that the store has and that is not NaN."""
    for name in reversed(names):
        if name in store:
            values = store.read(name, rows)
            fallback = np.where(np.isnan(values), fallback, values)
    return fallback
