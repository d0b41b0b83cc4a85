"""Everything that decides what a store holds, apart from the raw data."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from gazeprep.detector_table import DETECTORS
from gazeprep.errors import UsageError
from gazeprep.view_table import EYE_VIEWS, MODES, get_view

MAX_SIZE = 1024
MAX_MARGIN = 1.0
_CHOICES: dict[str, tuple[Any, ...]] = {
    "mode": ("crop", "norm", "both"),
    "detector": ("gt", "insightface"),
    "landmarks": (106, 5),
    "box": ("detector", "keypoints"),
    "square": ("grow", "pad"),
    "codec": ("lz4", "zstd", "jpeg"),
}
_RANGES = {"size": (16, MAX_SIZE), "margin": (0, MAX_MARGIN), "box_noise": (0, 0.9), "occlusion": (0, 1)}
# Fingerprints leave out the options that have these values. Released stores rely on them, whatever the defaults become.
_FORMAT_1_DEFAULTS: dict[str, Any] = {
    **{"mode": "both", "size": 256, "margin": 0.0, "codec": "lz4", "undistort": True, "detector": "gt"},
    **{"landmarks": 106, "box": "detector", "square": "grow", "box_noise": 0.0, "occlusion": 0.0, "seed": 0},
    **{"prenormalized": False, "was_jpeg": False},
    **dict.fromkeys(("eyes", "detector_checksum", "protocol", "splits", "subjects", "cameras", "stride")),
    **dict.fromkeys(("annotations", "fov")),
}


@dataclass(frozen=True)
class Recipe:
    dataset: str
    mode: str = "both"
    size: int = 256
    eyes: tuple[int, int] | None = None  # width and height
    margin: float = 0.0
    codec: str = "lz4"
    undistort: bool = True
    detector: str = "gt"
    detector_model: str | None = None  # the pack's name, for people; the checksum says which weights
    detector_checksum: str | None = None
    landmarks: int = 106
    box: str = "detector"  # or "keypoints": a box framed like `gt`, from detected landmarks
    square: str = "grow"
    box_noise: float = 0.0
    occlusion: float = 0.0
    seed: int = 0
    prenormalized: bool = False  # from ready-made patches, not raw frames
    was_jpeg: bool = False  # re-encoded from a JPEG store, so lossy whatever the codec
    protocol: str | None = None
    splits: tuple[str, ...] | None = None
    subjects: tuple[str, ...] | None = None
    cameras: tuple[str, ...] | None = None
    stride: int | None = None
    annotations: str | None = None
    fov: float | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is {getattr(self, name)!r}; choose from {', '.join(map(str, choices))}")
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise UsageError(f"{name} is {getattr(self, name)}; it must lie between {low} and {high}")
        if self.eyes and not all(4 <= side <= MAX_SIZE for side in self.eyes):
            raise UsageError(f"each side of the eye patches must lie between 4 and {MAX_SIZE}")
        if not isinstance(self.size, int) or self.seed < 0:
            raise UsageError("size must be a whole number, and seed not negative")
        if self.margin and self.mode == "norm":
            raise UsageError("a margin extends the crop view, which mode norm does not have")
        if self.detector == "gt" and (self.square == "pad" or self.box == "keypoints"):
            raise UsageError("square pad and box keypoints describe detected boxes: add detector insightface")
        if self.square == "pad" and self.box == "keypoints":
            raise UsageError("a box from keypoints is square already, so square pad does not apply")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Recipe":
        return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the views: the mode's faces, then any eyes."""
        return MODES[self.mode] + (EYE_VIEWS if self.eyes else ())

    @property
    def context_border(self) -> int:
        """Pixels by which `crop/context` extends the crop on each side."""
        return math.ceil(round(self.margin * self.size, 9))

    @property
    def images(self) -> dict[str, tuple[int, int]]:
        """The width and height of each image array."""
        views = [get_view(name) for name in self.views]
        face = (self.size, self.size)
        sizes = {view.array("image"): self.eyes if self.eyes and view.eye is not None else face for view in views}
        if self.margin:
            side = self.size + 2 * self.context_border
            sizes |= {view.array("context"): (side, side) for view in views if view.has_context}
        return sizes

    @property
    def fits_pose(self) -> bool:
        """Whether the detector goes on to landmarks and a head pose."""
        needs_pose = self.box == "keypoints" or any(get_view(name).needs_pose for name in self.views)
        return needs_pose and DETECTORS[self.detector].loader is not None

    def canonical(self) -> "Recipe":
        """With the options that have no effect at their defaults, so that equal stores have equal recipes."""
        numbers = {name: float(getattr(self, name)) for name in ("margin", "box_noise", "occlusion")}
        return replace(
            self,
            landmarks=self.landmarks if self.fits_pose else Recipe.landmarks,
            seed=self.seed if self.box_noise or self.occlusion else Recipe.seed,
            fov=None if self.fov is None else float(self.fov),
            **numbers,  # type: ignore[arg-type]
        )

    @property
    def fingerprint(self) -> str:
        """A hash of the options. A new option leaves it as it is, while that option has its default."""
        return _fingerprint(self.to_dict())

    def is_selected_by(self, other: "Recipe") -> bool:
        """Whether `other` selects at least the frames that this recipe does."""
        for name in ("subjects", "splits"):
            own, others = getattr(self, name), getattr(other, name)
            if others is not None and (own is None or not set(own) <= set(others)):
                return False
        return not self.differences(other).keys() & {"dataset", "protocol", "cameras", "stride", "annotations"}

    def differences(self, other: "Recipe") -> dict[str, tuple[Any, Any]]:
        """Option to (this recipe's value, the other's)."""
        pairs = {field.name: (getattr(self, field.name), getattr(other, field.name)) for field in fields(self)}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and name != "detector_model"}


def is_later_recipe(values: dict[str, Any], fingerprint: str) -> bool:
    """Whether a store's recipe is undamaged, but has an option or a value that only a later release knows."""
    if values.keys() - {field.name for field in fields(Recipe)}:
        return values.keys() >= _FORMAT_1_DEFAULTS.keys()
    try:
        Recipe.from_dict(values)
    except UsageError:
        return _fingerprint(values) == fingerprint
    return False


def _fingerprint(values: dict[str, Any]) -> str:
    defaults = {field.name: field.default for field in fields(Recipe)} | _FORMAT_1_DEFAULTS
    chosen = {name: value for name, value in values.items() if name != "detector_model" and value != defaults[name]}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:16]


def parse_eyes(eyes: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if not isinstance(eyes, str):
        return None if eyes is None else (int(eyes[0]), int(eyes[1]))
    if not (match := re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})", eyes.strip())):
        raise UsageError(f"eyes is {eyes!r}; give the width and height, such as 60x36")
    return int(match[1]), int(match[2])
