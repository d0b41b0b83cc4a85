"""Each view's rotation and warp for a face, and its pixels."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import (
    crop_rotation,
    crop_warp,
    eye_warp,
    face_warp,
    norm_rotation,
    square_box,
    transform_pixels,
)
from gazeprep.media.ideal import IdealFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.views.faces import Face

EYE_INDEX = {"eye_right": 0, "eye_left": 1}
_LEAST_COVERAGE = 0.1


def frame_views(face: Face, K: Array, recipe: Recipe) -> dict[str, Array]:
    """`<view>/rotation`, `<view>/warp` and `crop/bbox`, for one face or a batch."""
    arrays = {}
    for view in recipe.views:
        if view == "crop":
            square = arrays["crop/bbox"] = square_box(face.bbox)
            rotation = crop_rotation(face.bbox if recipe.square == "pad" else square, K)
            with np.errstate(divide="ignore", invalid="ignore"):
                warp = crop_warp(square, recipe.size)
        elif view == "norm":
            rotation = norm_rotation(face.origin, face.head)
            warp = face_warp(face.origin, rotation, K, recipe.size)
        else:
            centre = face.eyes[..., EYE_INDEX[view], :]
            rotation = norm_rotation(centre, face.head)
            warp = eye_warp(centre, rotation, K, recipe.images[f"{view}/image"])
        arrays[f"{view}/rotation"], arrays[f"{view}/warp"] = rotation, warp
    return arrays


def render_views(
    ideal: IdealFrame, framed: dict[str, Array], recipe: Recipe, bbox: Array
) -> tuple[dict[str, Array], dict[str, Status]]:
    """The images by array name, and each view's status. `bbox` is the box that `square pad` keeps."""
    windows, statuses, sizes = {}, {}, recipe.images
    warps = {view: framed[f"{view}/warp"] for view in recipe.views}
    for view, warp in warps.items():
        if not all(np.isfinite(values).all() for name, values in framed.items() if name.startswith(f"{view}/")):
            statuses[view] = Status.NO_GEOMETRY
            continue
        window = ideal.window(warp, sizes[f"{view}/image"])
        statuses[view] = Status.OK if window.coverage >= _LEAST_COVERAGE else Status.OUTSIDE_PICTURE
        if statuses[view] == Status.OK:
            windows[f"{view}/image"] = window
    if "crop/image" in windows and recipe.margin:
        shift = np.eye(3)
        shift[:2, 2] = recipe.context_border
        windows["crop/context"] = ideal.window(shift @ warps["crop"], sizes["crop/context"])
    images = dict(zip(windows, ideal.render(list(windows.values())), strict=True)) if windows else {}
    if "crop/image" in images and recipe.square == "pad":
        black_out_around(images["crop/image"], transform_pixels(bbox.reshape(2, 2), warps["crop"]).ravel())
    return images, statuses


def black_out_around(image: Array, bbox: Array) -> None:
    """Keep only the pixels whose centres lie in the box, which is given in the image's own pixels."""
    x1, y1, x2, y2 = np.maximum(np.ceil(bbox), 0).astype(int)
    image[:y1] = image[y2:] = image[:, :x1] = image[:, x2:] = 0
