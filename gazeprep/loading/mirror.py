"""What each array of a store would hold had the scene been mirrored left to right.

The scene is mirrored in the camera's plane x = 0, which flips the frame about its principal point. The subject's left
and right change places, and so do the landmarks that are named after a side.
"""

from collections.abc import Callable, Container

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError
from gazeprep.geometry import mirror_gaze, mirror_rotation
from gazeprep.recipe import Recipe
from gazeprep.view_table import VIEWS

_UNCHANGED = {
    *("key", "subject", "recording", "camera_id", "split", "frame", "time", "clock", "timestamp"),
    *("status", "score", "digest", "label_digest", "media_digest", "media_size", "crc", "context_crc"),
}
# For each number of landmarks, the one that takes each one's place.
_OPPOSITE_POINTS = {
    5: [1, 0, 2, 4, 3],  # eyes, nose, mouth corners
    6: [3, 2, 1, 0, 5, 4],  # eye corners, mouth corners
    68: [
        *range(16, -1, -1),  # jaw
        *range(26, 16, -1),  # brows
        *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
        *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
        *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55),  # lips, outside
        *(64, 63, 62, 61, 60, 67, 66, 65),  # lips, inside
    ],
}


def opposite_array(name: str) -> str:
    """The array that takes this one's place in a mirror: for an eye's view that of the other eye, else itself."""
    group, _, part = name.partition("/")
    view = VIEWS.get(group)
    if view is None or view.eye is None:
        return name
    return next(it for it in VIEWS.values() if it.eye == 1 - view.eye and it.framing == view.framing).array(part)


def mirror_array(name: str, read: Callable[[str], Array], recipe: Recipe, symmetric: Container[str] = ()) -> Array:
    """Mirror N rows of a label array.

    Args:
        name: The array's name in a store.
        read: Gives those rows (N, ...) of any array by name.
        recipe: Gives the size of the patches.
        symmetric: Arrays to take as unchanged, unless their mirror image is known.

    Raises:
        UsageError: The array has no mirror image that is known.
    """
    values = read(opposite_array(name))
    group, _, part = name.rpartition("/")
    match part if group in ("", "camera", "detection", *VIEWS) else None:
        case _ as known if known in _UNCHANGED:
            return values
        case "gaze" | "origin" | "target":
            return mirror_gaze(values)
        case "pitchyaw":
            return values * np.array([1, -1], values.dtype)
        case "head" | "rotation":
            return mirror_rotation(values)
        case "eyes":
            return mirror_gaze(values[:, ::-1])
        case "pupils":
            return values[:, ::-1]
        case "extrinsics":  # the frame that the cameras share is mirrored too, so that R stays a rotation
            return np.concatenate([mirror_rotation(values[..., :3]), mirror_gaze(values[..., 3])[..., None]], axis=-1)
        case "screen":  # each pixel keeps its coordinates, and goes to the other side
            return values * [[-1], [1], [1]]
        case "K":
            return values * [[1, -1, 1], [1, 1, 1], [1, 1, 1]]  # the skew
        case "keypoints" | "landmarks" if values.shape[1] in _OPPOSITE_POINTS:
            return _flip_pixels(values[:, _OPPOSITE_POINTS[values.shape[1]]], read("camera/K"))
        case "bbox":
            return _flip_pixels(values[:, [2, 1, 0, 3]].reshape(-1, 2, 2), read("camera/K")).reshape(-1, 4)
        case "warp":
            width = recipe.images[f"{group}/image"][0]
            return _flip_about(np.array((width - 1) / 2)) @ values @ _flip_about(read("camera/K")[:, 0, 2])
    if name in symmetric:
        return values
    raise UsageError(
        f"the mirror image of the field {name!r} is not defined. Leave it out, or do not mirror. If a mirror leaves "
        f"it unchanged, say so with symmetric=[{name!r}]."
    )


def _flip_pixels(pixels: Array, K: Array) -> Array:
    """Ideal-frame pixels (N, P, 2), flipped about the principal point of K (N, 3, 3)."""
    return np.stack([2 * K[:, None, 0, 2] - pixels[..., 0], pixels[..., 1]], axis=-1)


def _flip_about(column: Array) -> Array:
    """The homographies (..., 3, 3) that flip a picture about these columns (...)."""
    flip = np.tile(np.diag([-1.0, 1, 1]), (*column.shape, 1, 1))
    flip[..., 0, 2] = 2 * column
    return flip
