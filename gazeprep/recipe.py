"""Everything that decides what a store holds, apart from the raw data."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import msgspec

from gazeprep._util.options import Options, option
from gazeprep.detector_table import DETECTORS
from gazeprep.errors import UsageError
from gazeprep.view_table import EYE_VIEWS, MODES, FaceBox, NormalizedCamera, Surroundings, View, get_view

MAX_SIZE = 1024
MAX_MARGIN = 1.0
CODECS = ("lz4", "zstd", "jpeg")
_DETECTORS_IN_WORDS = " or ".join(f"{kind.description} (`{name}`)" for name, kind in DETECTORS.items())
_CHOSEN_WHEN_CUT = ("eyes", "undistort", "box", "square", "box_noise", "occlusion", "norm_camera")
# Format 1 keeps these own options of datasets among the common ones.
_FLAT_OWN_OPTIONS = ("annotations", "fov")
# Fingerprints leave out the options that have these values. Released stores rely on them, whatever the defaults become.
_FORMAT_1_DEFAULTS: dict[str, Any] = {
    **{"mode": "both", "size": 256, "margin": 0.0, "codec": "lz4", "undistort": True, "detector": "gt"},
    **{"landmarks": 106, "box": "detector", "square": "grow", "box_noise": 0.0, "occlusion": 0.0, "seed": 0},
    **{"prenormalized": False, "was_jpeg": False},
    **dict.fromkeys(("eyes", "detector_checksum", "protocol", "splits", "subjects", "cameras", "stride")),
    **dict.fromkeys(_FLAT_OWN_OPTIONS),
}
_FORMAT_1_NAMES = {"dataset", "detector_model", *_FORMAT_1_DEFAULTS}


@dataclass(frozen=True, kw_only=True)
class RecipeOptions(Options):
    """The options of `build` that a recipe holds as they are given."""

    mode: str = option(
        "both",
        "Which views of each face to store: the plain crop (`crop`), the normalized face (`norm`), or `both`. "
        "`master` stores the whole region around the face, from which you can cut other stores without the raw data.",
        choices=MODES,
        default_in_words=(
            "both; norm for a release of normalized patches; crop if there are neither head poses nor a detector"
        ),
    )
    size: int = option(
        256,
        "The width and height of the face images, in pixels.",
        limits=(16, MAX_SIZE),
        metavar="PX",
        default_in_words="256; 448 for a master; for a release of normalized patches, their size",
    )
    margin: float = option(
        0.0,
        "Also store a wider crop, `crop/context`, with this fraction of the crop's width added on each side. Training "
        "with `--jitter` needs it.",
        limits=(0, MAX_MARGIN),
        metavar="F",
    )
    codec: str = option(
        "lz4",
        "How images are compressed. `lz4` is the fastest to read, `zstd` is a little smaller, and `jpeg` is much "
        "smaller but loses detail.",
        choices=CODECS,
        default_in_words="lz4; jpeg for a master",
    )
    undistort: bool = option(True, "Whether to remove the lens distortion that the camera's calibration describes.")
    detector: str = option("gt", f"Where face boxes come from: {_DETECTORS_IN_WORDS}.", choices=DETECTORS)
    landmarks: int = option(
        106,
        "How many detected facial landmarks the head pose is fitted to. Use 5 if the detector's pack has no landmark "
        "model.",
        choices=(106, 5),
    )
    box: str = option(
        "detector",
        "Which box a detected face gets: the one that the `detector` gives, or one around its `keypoints`, which is "
        "framed like the boxes from annotations.",
        choices=("detector", "keypoints"),
    )
    square: str = option(
        "grow",
        "How a detected box is made square: `grow` takes in more of the picture, and `pad` adds black bars.",
        choices=("grow", "pad"),
    )
    box_noise: float = option(
        0.0,
        "Shift and rescale each face box at random, by up to this fraction of its width, to test a model's robustness.",
        limits=(0, 0.9),
        metavar="F",
    )
    occlusion: float = option(
        0.0,
        "Black out this fraction of each face box, at a random place, to test a model's robustness.",
        limits=(0, 1),
        metavar="F",
    )
    seed: int = option(0, "The random seed for `--box-noise` and `--occlusion`.", limits=(0, 2**63 - 1), metavar="N")


@dataclass(frozen=True)
class Recipe(RecipeOptions):
    """The options that decide a store's content, with the selection as the dataset's reader has completed it."""

    dataset: str
    eyes: tuple[int, int] | None = None  # width and height
    detector_model: str | None = None  # the pack's name, for people; the checksum says which weights
    detector_checksum: str | None = None
    prenormalized: bool = False  # from ready-made patches, not raw frames
    from_master: bool = False  # cut from a master or from annotated patches, not from the raw frames
    norm_camera: tuple[float, float] | None = None  # focal length in the patch's pixels, and distance in millimetres
    eye_camera: tuple[float, float] | None = None
    was_jpeg: bool = False  # re-encoded from a JPEG store, so lossy whatever the codec
    fits_origin: bool = False  # the detector fits a pose that no view needs, since targets lack their origin
    protocol: str | None = None
    splits: tuple[str, ...] | None = None
    subjects: tuple[str, ...] | None = None
    cameras: tuple[str, ...] | None = None
    stride: int | None = None
    own_options: dict[str, Any] = field(default_factory=dict, hash=False)  # the dataset's, apart from paths

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.margin and not any(get_view(name).has_context for name in self.views):
            raise UsageError(f"a margin extends the crop view, which mode {self.mode} does not have")
        if self.mode == "master" and any(getattr(self, name) != getattr(Recipe, name) for name in _CHOSEN_WHEN_CUT):
            raise UsageError(
                "a master holds all that is about the face: choose eyes, boxes and the lens when you cut it"
            )
        if not self.detects and (self.square == "pad" or self.box == "keypoints"):
            raise UsageError("square pad and box keypoints describe detected boxes: add detector insightface")
        if self.square == "pad" and self.box == "keypoints":
            raise UsageError("a box from keypoints is square already, so square pad does not apply")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Recipe":
        """The inverse of `to_dict`. Raises ValueError for an option or a value that this release does not know."""
        if unknown := values.keys() - _STORED_NAMES:
            raise ValueError(f"unknown option {min(unknown)}")
        flat = {name: values[name] for name in _FLAT_OWN_OPTIONS if values.get(name) is not None}
        # `replace` sets the fields that msgspec leaves to the class's defaults.
        return replace(msgspec.convert(values | {"own_options": flat | values.get("own_options", {})}, cls))

    @staticmethod
    def defaults_of(mode: str | None) -> dict[str, Any]:
        """The options whose defaults differ in this mode. A master's size is that of the largest view that it holds."""
        return {"size": 448, "codec": "jpeg"} if mode == "master" else {}

    def to_dict(self) -> dict[str, Any]:
        """The recipe as a store's attributes hold it."""
        values = json.loads(json.dumps({"dataset": self.dataset} | asdict(self)))
        own = values.pop("own_options")
        values |= {name: own.pop(name, None) for name in _FLAT_OWN_OPTIONS}
        # Later options are named only where they are used, so that earlier releases can open the other stores.
        unused: dict[str, Any] = {it.name: it.default for it in fields(self) if it.name not in _FORMAT_1_NAMES} | {
            "own_options": {}
        }
        return {name: it for name, it in (values | {"own_options": own}).items() if it != unused.get(name, ...)}

    def differences(self, other: "Recipe") -> dict[str, tuple[Any, Any]]:
        """For each option that differs, this recipe's value and the other's."""
        ours, theirs = (vars(recipe) | recipe.own_options for recipe in (self, other))
        pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs if name not in _NOT_COMPARED}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def canonical(self) -> "Recipe":
        """With the options that have no effect at their defaults, so that equal stores have equal recipes."""
        return replace(
            self,
            fits_origin=self.fits_origin and self.detects and not replace(self, fits_origin=False).fits_pose,
            landmarks=self.landmarks if self.fits_pose else Recipe.landmarks,
            seed=self.seed if self.box_noise or self.occlusion else Recipe.seed,
            norm_camera=self._own_camera("norm"),
            eye_camera=self._own_camera(EYE_VIEWS[0]),
        )

    def framing(self, view: View) -> FaceBox | NormalizedCamera | Surroundings:
        """How one of this recipe's views is framed: as the table of views says, unless a camera was chosen."""
        chosen = self.norm_camera if view.eye is None else self.eye_camera
        if chosen is None or not view.needs_pose:
            return view.framing
        return NormalizedCamera(chosen[0], self.images[view.array("image")][0], chosen[1])

    def _own_camera(self, name: str) -> tuple[float, float] | None:
        """The camera chosen for a view; None if the recipe lacks that view, or the camera shows the usual area."""
        usual, chosen = get_view(name).framing, name in self.views and self.framing(get_view(name))
        if isinstance(usual, NormalizedCamera) and isinstance(chosen, NormalizedCamera):
            return None if math.isclose(chosen.millimetres, usual.millimetres) else (chosen.focal, chosen.distance)
        return None

    def in_words(self) -> str:
        """The recipe in one line, such as "xgaze: crop and norm at 256 px, annotated faces, lz4"."""
        faces = f"faces by {self.detector_model or self.detector}" if self.detects else "annotated faces"
        parts = [f"{' and '.join(MODES[self.mode])} {'for' if self.mode == 'master' else 'at'} {self.size} px"]
        parts += ["eyes {}x{}".format(*self.eyes)] if self.eyes else []
        parts += [faces, self.codec]
        for name in ("margin", "box_noise", "occlusion", "splits", "subjects"):
            if value := getattr(self, name):
                parts.append(f"{name.replace('_', ' ')} {'+'.join(value) if isinstance(value, tuple) else value}")
        notes = {
            "own normalized camera": self.norm_camera or self.eye_camera,
            "cut from a master": self.from_master,
            "from ready-made patches": self.prenormalized,
            "once jpeg": self.was_jpeg,
        }
        return f"{self.name}: {', '.join(parts + [note for note, holds in notes.items() if holds])}"

    @property
    def name(self) -> str:
        """Which data these are: the name that a lab gave its own, or else the dataset's. Keys start with it."""
        return str(self.own_options.get("name", self.dataset))

    @property
    def detects(self) -> bool:
        """Whether a detector finds the faces, and not the annotations."""
        return DETECTORS[self.detector].loader is not None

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
        # A master's image has room for about 400 mm at the detail of the normalized face, in whole tiles of 128 px.
        side = 128 * math.ceil(self.size * 24 / 7 / 128) if self.mode == "master" else self.size
        face = (side, side)
        sizes = {view.array("image"): self.eyes if self.eyes and view.eye is not None else face for view in views}
        if self.margin:
            side = self.size + 2 * self.context_border
            sizes |= {view.array("context"): (side, side) for view in views if view.has_context}
        return sizes

    @property
    def fits_pose(self) -> bool:
        """Whether the detector goes on to landmarks and a head pose."""
        needs_pose = self.box == "keypoints" or any(get_view(name).needs_pose for name in self.views)
        return (needs_pose or self.fits_origin) and self.detects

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
        return not self.differences(other).keys() & {"dataset", "protocol", "cameras", "stride", *self.own_options}


_STORED_NAMES = {*_FLAT_OWN_OPTIONS, *(it.name for it in fields(Recipe))}
_NOT_COMPARED = ("detector_model", "own_options")


def is_later_recipe(values: dict[str, Any], fingerprint: str) -> bool:
    """Whether a store's recipe is undamaged, but has an option or a value that only a later release knows."""
    if values.keys() - _STORED_NAMES:
        return values.keys() >= _FORMAT_1_DEFAULTS.keys()
    try:
        Recipe.from_dict(values)
    except ValueError:
        return _fingerprint(values) == fingerprint
    return False


def _fingerprint(values: dict[str, Any]) -> str:
    defaults = {it.name: it.default for it in fields(Recipe)} | _FORMAT_1_DEFAULTS
    chosen = {name: value for name, value in values.items() if name != "detector_model" and value != defaults[name]}
    return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:16]
