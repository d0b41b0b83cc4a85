"""Each view's rotation and warp for a face, and its pixels."""

from typing import assert_never

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import crop_rotation, crop_warp, norm_rotation, norm_warp, square_box, transform_pixels
from gazeprep.media.ideal import IdealFrame, Window
from gazeprep.media.regions import PartialFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.view_table import FaceBox, NormalizedCamera, Surroundings, get_view
from gazeprep.views.faces import Face

_LEAST_COVERAGE = 0.1  # the share of a patch that must lie in the picture


def frame_views(face: Face, K: Array, recipe: Recipe) -> dict[str, Array]:
    """Work out where each of the recipe's views looks.

    Args:
        face: One face, or a batch of them.
        K: The intrinsics (..., 3, 3).
        recipe: Says which views there are, and their sizes.

    Returns:
        Each view's `geometry_arrays` by name: the rotation (..., 3, 3) from the camera to the view, the warp
        (..., 3, 3) from ideal-frame pixels to patch pixels, and any box (..., 4). They are not finite where the face
        does not determine them.
    """
    arrays: dict[str, Array] = {}
    for view in map(get_view, recipe.views):
        match recipe.framing(view):
            case FaceBox():
                arrays.update(zip(view.geometry_arrays, frame_crop(face.bbox, K, recipe), strict=True))
            case NormalizedCamera(focal, width, distance):
                centre = face.origin if view.eye is None else face.eyes[..., view.eye, :]
                size = recipe.images[view.array("image")]
                rotation = arrays[view.array("rotation")] = norm_rotation(centre, face.head)
                arrays[view.array("warp")] = norm_warp(centre, rotation, K, focal * size[0] / width, distance, size)
            case Surroundings():
                pass  # it depends on the picture too, so `views.master` frames it
            case unknown:
                assert_never(unknown)
    return arrays


def frame_crop(bbox: Array, K: Array, recipe: Recipe) -> tuple[Array, Array, Array]:
    """Frame a crop on a face's box, for builds and for jittered crops alike.

    Args:
        bbox: Boxes (..., 4) as x1, y1, x2, y2 in the ideal frame. They need not be square.
        K: The intrinsics (..., 3, 3).
        recipe: Gives the patch's size and the way of squaring a box.

    Returns:
        The rotation (..., 3, 3), the warp (..., 3, 3) and the square (..., 4) that the patch shows.
    """
    square = square_box(bbox)
    rotation = crop_rotation(bbox if recipe.square == "pad" else square, K)
    with np.errstate(divide="ignore", invalid="ignore"):  # a box may have no area
        return rotation, crop_warp(square, recipe.size), square


def context_warp(warp: Array, recipe: Recipe) -> Array:
    """Turn a warp (3, 3) into a patch into the warp into that patch's context image."""
    border = recipe.context_border
    return np.array([[1.0, 0, border], [0, 1, border], [0, 0, 1]]) @ warp


def black_out_around(image: Array, bbox: Array, warp: Array) -> None:
    """Black out, in place, the pixels of a crop whose centres lie outside a box.

    Args:
        image: The crop (height, width, 3).
        bbox: The box (4,) in the ideal frame.
        warp: The crop's warp (3, 3).
    """
    (x1, y1), (x2, y2) = np.maximum(np.ceil(transform_pixels(bbox.reshape(2, 2), warp)), 0).astype(int)
    image[:y1] = image[y2:] = image[:, :x1] = image[:, x2:] = 0


def render_views(
    ideal: IdealFrame, framed: dict[str, Array], recipe: Recipe, bbox: Array
) -> tuple[dict[str, Array], dict[str, Status]]:
    """Render one face's views, from one decoding of its frame.

    Args:
        ideal: The frame.
        framed: What `frame_views` gives for this face.
        recipe: Says which images there are, and their sizes.
        bbox: The face's box (4,) in the ideal frame, which `square pad` keeps.

    Returns:
        The RGB images (height, width, 3) of the views that are ok, by array name, and the status by view name.
    """
    windows: dict[str, Window] = {}
    statuses, sizes = {}, recipe.images
    for view in map(get_view, recipe.views):
        if not all(np.isfinite(framed[name]).all() for name in view.geometry_arrays):
            statuses[view.name] = Status.NO_GEOMETRY
            continue
        warp, image, context = framed[view.array("warp")], view.array("image"), view.array("context")
        window = ideal.window(warp, sizes[image])
        statuses[view.name] = Status.OK if window.coverage >= _LEAST_COVERAGE else Status.OUTSIDE_PICTURE
        if statuses[view.name] != Status.OK:
            continue
        own = {image: (window, warp)}
        if context in sizes:
            wider = context_warp(warp, recipe)
            own[context] = ideal.window(wider, sizes[context]), wider
        if isinstance(ideal.frame, PartialFrame) and not all(ideal.frame.holds(*it) for it in own.values()):
            statuses[view.name] = Status.BEYOND_MASTER
        else:
            windows |= {name: window for name, (window, _) in own.items()}
    images = dict(zip(windows, ideal.render(list(windows.values())), strict=True)) if windows else {}
    if recipe.square == "pad" and "crop/image" in images:
        black_out_around(images["crop/image"], bbox, framed["crop/warp"])
    return images, statuses
