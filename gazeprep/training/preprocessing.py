"""How a model's patches were made, and whether others are made alike."""

from dataclasses import dataclass

from gazeprep.detector_table import DETECTORS
from gazeprep.recipe import Recipe
from gazeprep.view_table import get_view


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
            f"{self.detector} ({self.detector_model})" if self.detects else self.detector,
        ]
        if not get_view(self.view).needs_pose:
            parts += [
                f"{name} {getattr(self, name)}"
                for name in ("box", "square")
                if getattr(self, name) != getattr(Recipe, name)
            ]
        return ", ".join(parts)

    def mismatches(self, other: "Preprocessing") -> list[str]:
        """What would mislead a model trained on these patches that is shown the other's."""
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
            if (self.landmarks == 106) != (other.landmarks == 106):
                pairs["detector model"] = self.detector_model, other.detector_model
            else:
                pairs["the detector's checksum"] = str(self.detector_checksum)[:12], str(other.detector_checksum)[:12]
        return [f"{name} is {theirs}, not {ours}" for name, (ours, theirs) in pairs.items() if ours != theirs]
