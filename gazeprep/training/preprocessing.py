"""How a model's patches were made, and whether others are made alike."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from gazeprep._util.paths import PathLike
from gazeprep.detector_table import DETECTORS
from gazeprep.errors import GazeprepError
from gazeprep.recipe import Recipe
from gazeprep.store.reader import Store
from gazeprep.view_table import get_view
from gazeprep.views.faces import gt_box

log = logging.getLogger(__name__)
_BOXES_COMPARED = 2000
_SAME_BOX = 0.03  # of its side, at each edge


@dataclass(frozen=True)
class Preprocessing:
    """The view, and the options of a `Recipe` that change what a model sees in it."""

    view: str
    size: int
    detector: str
    detector_model: str | None
    detector_checksum: str | None
    landmarks: int | None  # None where the build fitted no pose
    box: str
    square: str
    undistort: bool
    millimetres: float | None = None  # the width that the normalized face shows, if its camera was chosen

    @classmethod
    def of(cls, recipe: Recipe, view: str) -> "Preprocessing":
        """That of one view of a store with this recipe."""
        camera = recipe.norm_camera if get_view(view).needs_pose else None
        return cls(
            view,
            recipe.size,
            recipe.detector,
            recipe.detector_model,
            recipe.detector_checksum,
            recipe.landmarks if recipe.fits_pose else None,
            recipe.box,
            recipe.square,
            recipe.undistort,
            round(recipe.size * camera[1] / camera[0], 6) if camera else None,
        )

    @property
    def detects(self) -> bool:
        """Whether a detector found the faces, and not the annotations."""
        return self.detector not in DETECTORS or DETECTORS[self.detector].loader is not None

    @property
    def like_gt(self) -> bool:
        """Framed on the face's keypoints, be they annotated or detected."""
        return not self.detects or self.box == "keypoints"

    def __str__(self) -> str:
        parts = [
            f"{self.view} at {self.size} px",
            f"faces detected by {self.detector} ({self.detector_model})" if self.detects else "annotated faces",
        ]
        if not get_view(self.view).needs_pose:
            parts += [
                f"{name} {getattr(self, name)}"
                for name in ("box", "square")
                if getattr(self, name) != getattr(Recipe, name)
            ]
        return ", ".join(parts)

    def build_options(self, detector_model: PathLike | None = None, landmarks: int | None = None) -> dict[str, Any]:
        """The options of `gazeprep.build` that frame new media alike, perhaps with another pack or other points."""
        options = {
            "mode": self.view,
            "size": self.size,
            "undistort": self.undistort,
            "detector": self.detector if self.detects else "insightface",
            "detector_model": detector_model or self.detector_model,
            "box": "keypoints" if self.like_gt else "detector",
            "square": self.square,
            "landmarks": landmarks or self.landmarks,
        }
        if self.millimetres:
            options |= {"norm_distance": 600, "norm_focal": 600 * self.size / self.millimetres}
        return {name: value for name, value in options.items() if value is not None}

    def mismatches(self, other: "Preprocessing", converted: bool = False) -> list[str]:
        """What would mislead a model trained on these patches that is shown the other's.

        Args:
            other: How those are made.
            converted: Whether either is of a store that `convert` made, which keeps its source's checksum.
        """
        pairs: dict[str, tuple[object, object]] = {"view": (self.view, other.view), "size": (self.size, other.size)}
        pairs["the width in millimetres"] = self.millimetres or "the usual", other.millimetres or "the usual"
        if not (self.detects and other.detects):
            if self.like_gt != other.like_gt:
                pairs["detector"] = self.detector, other.detector
        else:
            if not get_view(self.view).needs_pose:
                pairs |= {"box": (self.box, other.box), "square": (self.square, other.square)}
            if get_view(self.view).needs_pose or (self.like_gt and other.like_gt):
                pairs["landmarks"] = self.landmarks, other.landmarks
            # A checksum covers the 106-point model only where the build used it, so two do not always compare.
            may_hide_landmarks = converted and None in (self.landmarks, other.landmarks)
            differ = self.detector_checksum != other.detector_checksum
            if differ and (may_hide_landmarks or (self.landmarks == 106) != (other.landmarks == 106)):
                pairs["detector model"] = self.detector_model, other.detector_model
            else:
                pairs["the detector's checksum"] = str(self.detector_checksum)[:12], str(other.detector_checksum)[:12]
        return [f"{name} is {theirs}, not {ours}" for name, (ours, theirs) in pairs.items() if ours != theirs]


@dataclass(frozen=True)
class Reference:
    """The patches of a store or a run, which new ones are to be made like.

    Attributes:
        name: Whose they are, for messages.
        preprocessing: How they were made.
        own_boxes: Whether they show boxes that came with the annotations. None if that was not recorded.
        converted: Whether they are from a store that `convert` made.
    """

    name: str
    preprocessing: Preprocessing
    own_boxes: bool | None
    converted: bool

    @classmethod
    def of_store(cls, store: Store, view: str) -> "Reference":
        """The patches of one face view of a store."""
        return cls(
            str(store.path), Preprocessing.of(store.recipe, view), has_own_boxes(store, view), is_converted(store)
        )

    def mismatches(self, other: Preprocessing, converted: bool = False) -> list[str]:
        """How the `other` patches differ, in words. `converted` says whether `convert` made their store."""
        if self.own_boxes and other.detects:
            return ["its boxes come from a detector, and no detector is known to repeat the annotations' own boxes"]
        return self.preprocessing.mismatches(other, self.converted or converted)

    def require_alike(self, other: Preprocessing, what: str, converted: bool = False) -> None:
        """Raise a GazeprepError that names `what`, if there are `mismatches`."""
        trained = self.preprocessing
        if differences := self.mismatches(other, converted):
            advice = ""
            if self.own_boxes and other.detects:
                advice = " Give each face's box, or train on a store built with --detector insightface."
            raise GazeprepError(
                f"{what} is not made like {self.name}: {'; '.join(differences)}. "
                f"The patches should be: {trained}.{advice} Add --force to go on all the same."
            )
        if self.own_boxes is None and other.detects and not (trained.detects or get_view(trained.view).needs_pose):
            log.warning(
                "It is not recorded whether %s had boxes of their own. If so, %s is framed differently.",
                self.name,
                what,
            )

    def view_in(self, store: Store, force: bool) -> str:
        """The view of a store that a model of these patches is to read. Without `force`, it must be made alike."""
        views = store.recipe.views
        view = self.preprocessing.view if self.preprocessing.view in views else views[0]
        if not force:
            self.require_alike(Preprocessing.of(store.recipe, view), str(store.path), is_converted(store))
        return view


def is_converted(store: Store) -> bool:
    """Whether `convert` made the store."""
    return bool(store.attrs.made_from)


def has_own_boxes(store: Store, view: str) -> bool:
    """Whether most patches of a view show a box that the annotations gave, and that their keypoints would not give."""
    if store.recipe.detects or get_view(view).needs_pose or not len(good := np.flatnonzero(store.good(view))):
        return False
    rows = good[:: 1 + len(good) // _BOXES_COMPARED]
    usual = gt_box(*(store.read(f"camera/{name}", rows) for name in ("origin", "keypoints", "eyes", "K")))
    shown = store.read(f"{view}/bbox", rows)
    offsets = (shown - usual) / (shown[:, 2:3] - shown[:, :1])
    tolerance = _SAME_BOX + 4 * store.recipe.box_noise / len(rows) ** 0.5  # the noise has a median of 0
    return bool(np.abs(np.median(np.nan_to_num(offsets, nan=np.inf), axis=0)).max() > tolerance)
