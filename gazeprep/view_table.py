"""The views that a store can hold. Imports no numpy, so that recipes and `--help` can use it.

A new view is a record in `VIEWS`. If it is framed in a new way, it also needs a case in `views.framing.frame_views`.
"""

from dataclasses import dataclass

from gazeprep.errors import UsageError


@dataclass(frozen=True)
class FaceBox:
    """The framing of a square about the face's box, cut without a warp and labelled by the CROp rotation."""


@dataclass(frozen=True)
class NormalizedCamera:
    """The framing of a virtual camera that looks at the face or an eye, level with the head.

    Attributes:
        focal: The focal length in pixels, for a patch `width` wide. It scales with the patch, so that every size
            shows the same area.
        width: The width in pixels for which `focal` is stated.
        distance: Millimetres from the camera to the face's origin or the eye's centre.
    """

    focal: float
    width: int
    distance: float

    @property
    def millimetres(self) -> float:
        """The width that its patch shows at the face. Cameras that agree in this make the same patch."""
        return self.width * self.distance / self.focal


@dataclass(frozen=True)
class Surroundings:
    """The framing of all that the other views can need of the raw picture. Its labels stay in the camera's frame."""


@dataclass(frozen=True)
class View:
    """One kind of patch, with its labels.

    Attributes:
        name: The group of its arrays in a store.
        framing: How its rotation and warp follow from a face.
        eye: For an eye patch, the index into `camera/eyes`: 0 is the subject's right eye. None for a face.
        has_context: Whether a recipe's margin gives it a `context` image, which reaches further on each side.
    """

    name: str
    framing: FaceBox | NormalizedCamera | Surroundings
    eye: int | None = None
    has_context: bool = False

    @property
    def needs_pose(self) -> bool:
        """Whether framing it takes a head pose and a 3D position, and not just a box."""
        return isinstance(self.framing, NormalizedCamera)

    @property
    def geometry_arrays(self) -> tuple[str, ...]:
        """The names of the arrays that say where it looks: `rotation`, `warp` and, if it has a box, `bbox`."""
        parts = ("rotation", "warp") if self.needs_pose else ("rotation", "warp", "bbox")
        return tuple(map(self.array, parts))

    def array(self, part: str) -> str:
        """The store's name for one of its arrays, such as `crop/image` for "image"."""
        return f"{self.name}/{part}"


_MPII_EYE = NormalizedCamera(focal=960, width=60, distance=600)  # 37.5 mm across

VIEWS = {
    view.name: view
    for view in (
        View("crop", FaceBox(), has_context=True),
        View("norm", NormalizedCamera(focal=960, width=448, distance=300)),  # ETH-XGaze's: 140 mm across
        View("eye_left", _MPII_EYE, eye=1),
        View("eye_right", _MPII_EYE, eye=0),
        View("master", Surroundings()),
    )
}
# The face views that each mode makes.
MODES = {"crop": ("crop",), "norm": ("norm",), "both": ("crop", "norm"), "master": ("master",)}
FACE_VIEWS = tuple(name for name, view in VIEWS.items() if view.eye is None and view.framing != Surroundings())
EYE_VIEWS = tuple(name for name, view in VIEWS.items() if view.eye is not None)


def get_view(name: str) -> View:
    """The record of the view with this name.

    Raises:
        UsageError: There is no such view.
    """
    if name not in VIEWS:
        raise UsageError(f"view is {name!r}; choose from {', '.join(VIEWS)}")
    return VIEWS[name]
