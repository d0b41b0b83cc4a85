"""Predictions for a store's rows, and what `score` needs of whatever makes them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.options import CAMERA
from gazeprep.geometry import norm_rotation
from gazeprep.store.reader import RowSpan, Store
from gazeprep.training.selection import TestSelection
from gazeprep.view_table import get_view


@dataclass(frozen=True)
class Predictions:
    """N predictions for rows of one store, in the order in which they were given.

    Attributes:
        rows: (N,) The row of each. Rows may be missing or repeated.
        frame: "camera", or the view whose frame they are in.
        gaze: (N, 3) Unit directions; NaN where there is none.
        pitchyaw: (N, 2) The radians that `gaze` was made from, however large; None if it was given as vectors.
        head: (N, 3, 3) Head rotations, or None.
        mirrored: (N,) Whether each was made from a mirrored image, and so is mirrored itself; None if not stated.
        unknown: The keys that were given too, but belong to no store.
        description: What the model saw, in words.
        trained_on: The subjects of this dataset that it was trained on, as far as is known.
        head_offset: The pitch offset in degrees of the face model that `head` refers to, if that is known.
        notes: What a reader of the score should know about the model.
    """

    rows: Array
    frame: str
    gaze: Array
    pitchyaw: Array | None = None
    head: Array | None = None
    mirrored: Array | None = None
    unknown: list[str] = field(default_factory=list)
    description: str = ""
    trained_on: set[str] = field(default_factory=set)
    head_offset: float | None = None
    notes: list[str] = field(default_factory=list)


class PredictionSource(ABC):
    """A table or a model. It is asked for predictions only once all that can be refused has been.

    Attributes:
        name: What reports call it: a path, or a function's name.
        why_untested: Describes the subjects that `untested` gives.
    """

    name: str
    why_untested = "that were trained on"

    @abstractmethod
    def untested(self, store: Store, spans: list[RowSpan]) -> set[str]:
        """The spans' subjects to leave out unless rows are asked for. Raises GazeprepError if the store is unfit."""

    @abstractmethod
    def predict(self, selection: TestSelection) -> Predictions:
        """Predictions for the test rows, and perhaps for others."""


def frame_rotations(store: Store, frame: str, rows: Array) -> Array:
    """The rotations (N, 3, 3) from the camera to a frame, for rows (N,); NaN where a row lacks that frame.

    In a store without the normalized view, that frame is the one of the annotated pose.

    Raises:
        GazeprepError: The store lacks the view whose boxes define the frame.
    """
    if not has_frame(store, frame):
        raise GazeprepError(
            f"{store.path} has no view {frame}, whose boxes define that frame. Give the store that the predictions "
            "were made from, or name their frame with --frame."
        )
    if frame == CAMERA:
        return np.broadcast_to(np.eye(3), (len(rows), 3, 3))
    if frame in store.views:
        return store.read(f"{frame}/rotation", rows)
    return norm_rotation(store.read("camera/origin", rows), store.read("camera/head", rows))


def has_frame(store: Store, frame: str) -> bool:
    """Whether predictions in this frame can be brought to the store's camera frame."""
    return frame == CAMERA or frame in store.views or get_view(frame).needs_pose
