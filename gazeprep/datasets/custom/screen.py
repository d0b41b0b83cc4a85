"""The file that says where a monitor stands, and the targets that a table gives in its pixels."""

import tomllib
from pathlib import Path

import msgspec
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_user_text
from gazeprep.geometry import rotvec_to_matrix
from gazeprep.geometry.screen import FACING_THE_VIEWER, screen_matrix

SCREEN_FILE_HELP = (
    "A screen file is TOML with three lines, such as: pixels = [1920, 1080], millimetres = [344, 194] and "
    "camera = [172, -8], which is where the lens is, in millimetres right and down from the screen's top left corner."
)
_MM_PER_PIXEL = (0.035, 20)  # from the finest phone to a projection
_FARTHEST_CAMERA = 300  # mm beyond the screen's edge
_PERCENT, _LARGE_SCREEN = 100, 400
_EDGE = 0.02  # of a side: a target this far beyond it still counts as on the screen


class Screen(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A screen's frame starts at its top left corner: x right and y down as the user sees it, z away from the user."""

    pixels: tuple[float, float]  # the width and height
    millimetres: tuple[float, float]
    camera: tuple[float, float] | None = None  # the lens, in the screen's plane and looking straight out of it
    rotation: tuple[float, float, float] | None = None  # or else a Rodrigues vector, from that frame to the camera's,
    translation: tuple[float, float, float] | None = None  # and millimetres

    def pose(self) -> tuple[Array, Array]:
        """The rotation (3, 3) and translation (3,) from the screen's frame to the camera's."""
        if self.camera:
            return FACING_THE_VIEWER, -FACING_THE_VIEWER @ [*self.camera, 0]
        return rotvec_to_matrix(np.array(self.rotation)), np.array(self.translation)

    def matrix(self) -> Array:
        """The matrix (3, 3) that takes a pixel (x, y, 1) to camera-frame millimetres."""
        return screen_matrix(*self.pose(), np.divide(self.millimetres, self.pixels))


def read_screen(path: Path) -> Screen:
    """Read a screen file.

    Raises:
        BadFile: It is missing or wrong. The error names the likely cause.
    """
    try:
        values = {name.lower(): value for name, value in tomllib.loads(read_user_text(path)).items()}
        screen = msgspec.convert(values, Screen, strict=False)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise BadFile(path, f"is not a valid screen file ({error}). {SCREEN_FILE_HELP}") from None
    if fault := _fault(screen):
        raise BadFile(path, fault)
    return screen


def _fault(screen: Screen) -> str | None:
    given = [name for name in ("camera", "rotation", "translation") if getattr(screen, name)]
    if given not in (["camera"], ["rotation", "translation"]):
        return "give either camera, or rotation and translation"
    numbers = [number for values in msgspec.structs.astuple(screen) for number in values or ()]
    if not np.isfinite(numbers).all() or min(*screen.pixels, *screen.millimetres) <= 0:
        return "its numbers must be finite, and its sizes positive"
    pitch, (rotation, translation) = np.divide(screen.millimetres, screen.pixels), screen.pose()
    if pitch.max() > 1.5 * pitch.min():
        return "pixels and millimetres have different shapes. Is the width first in both?"
    if not _MM_PER_PIXEL[0] <= pitch[0] <= _MM_PER_PIXEL[1]:
        return f"a pixel would be {pitch[0]:.2g} mm wide. Is the size in centimetres, metres or inches?"
    if 0 < np.linalg.norm(translation) < 3:
        return "the camera would be in the screen's very corner. Is its place in metres?"
    half = np.divide(screen.millimetres, 2)
    if screen.camera and (np.abs(screen.camera - half) > half + _FARTHEST_CAMERA).any():
        return "the camera would be far from the screen. Is its place in pixels? If not, give rotation and translation."
    if np.linalg.norm(screen.rotation or 0) > 2 * np.pi:
        return "rotation is more than a whole turn. Is it in degrees?"
    if rotation[2, 2] > 0.5:
        return (
            "the camera would face the screen, and not its user. One that looks out of it has rotation [0, 3.1416, 0]."
        )
    return None


def is_off_screen(pixels: Array, sizes: Array, margin: float) -> Array:
    """The mask (N,) of the `pixels` (N, 2) beyond screens of these `sizes` (N, 2) by over `margin` of a side."""
    return np.asarray((np.abs(pixels / sizes - 0.5) > 0.5 + margin).any(axis=1))


def require_on_screen(path: Path, lines: Array, pixels: Array, sizes: Array) -> None:
    """Refuse targets that are not pixels from the top left corner.

    Args:
        path: The table.
        lines: Each row's line (N,).
        pixels: Each row's target (N, 2), or NaN.
        sizes: The width and height (N, 2) of each row's screen, or NaN.

    Raises:
        BadFile: With the likely cause.
    """
    given = ~np.isnan(pixels + sizes).any(axis=1)
    lines, pixels, sizes = lines[given], pixels[given], sizes[given]
    if pixels.any() and (np.abs(pixels) <= 2).all():
        raise BadFile(path, f"line {lines[0]}: every target is within 2 pixels of the corner. Are these fractions?")
    if len(np.unique(pixels, axis=0)) > 2 and np.abs(pixels).max() <= _PERCENT and sizes.min() >= _LARGE_SCREEN:
        cause = (
            f"every target is within {_PERCENT} pixels of the corner. Are these percentages, degrees or centimetres?"
        )
        raise BadFile(path, f"line {lines[0]}: {cause}")
    outside = is_off_screen(pixels, sizes, _EDGE)
    if 2 * outside.sum() > len(outside):
        raise BadFile(
            path,
            f"line {lines[outside][0]}: most targets lie off the screen. Do they count from its centre, or is it set "
            "to another resolution? Give pixels from the top left corner, with y down.",
        )
