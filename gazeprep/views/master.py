"""The master view: the raw picture about a face, from which every other view can be cut later.

It is neither undistorted nor turned toward the face. Wherever it can be, it is the decoder's own output, pixel for
pixel, so that a cut from it differs from a cut from the raw file by compression alone.
"""

import math
from dataclasses import replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import distort, project, transform_pixels
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.regions import LEAST_DETAIL
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.views.faces import DETECTED_BOX_MM, Face, expected_face

MARGIN = 0.3  # the widest `--margin` that a master holds
_SLACK = 0.25  # of the usual detector's box, for one that is larger or lies off the head's centre
_ORIGIN_TO_HEAD_CENTRE = np.array([0, -5.0, 30.0])  # head-frame millimetres; a detector's box follows the whole head
_NORM_MM = 140  # across the normalized face
_GUARD = 16  # pixels of the picture that filters and grids read beyond a patch
_OUTLINE = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def cut_master(ideal: IdealFrame, face: Face, recipe: Recipe) -> tuple[dict[str, Array], dict[str, Array], Status]:
    """Cut a face's master view.

    Returns:
        Its images and its arrays by name, which are empty unless it is ok, and its status.
    """
    expected = expected_face(face, ideal.K)
    if expected is None or not np.isfinite([*expected.centre, expected.side]).all():
        return {}, {}, Status.NO_GEOMETRY
    wanted = _wanted_box(ideal, face, expected.centre, expected.side)
    start, end = np.maximum(wanted[:2], 0), np.minimum(wanted[2:], ideal.size)
    if not (end - start >= 1).all():
        return {}, {}, Status.OUTSIDE_PICTURE

    side = recipe.images["master/image"][0]
    narrowest = np.fmin(expected.side * _NORM_MM / DETECTED_BOX_MM, (face.bbox[2:] - face.bbox[:2]).max())
    factor = _choose_factor((end - start).max() / (side - 2), narrowest / recipe.size / LEAST_DETAIL)
    # Where area and detail do not both fit, the outskirts give way.
    excess = np.maximum(end - start - factor * (side - 2), 0) / 2
    start, end = _on_decoder_grid(ideal, start + excess, end - excess, factor)
    size = np.rint((end - start) / factor).astype(int)
    if not size.all():
        return {}, {}, Status.OUTSIDE_PICTURE

    warp = np.diag([1 / factor, 1 / factor, 1])
    warp[:2, 2] = (0.5 - start) / factor - 0.5
    image = np.zeros((side, side, 3), np.uint8)
    pixels = image[: size[1], : size[0]] = _render_raw(ideal, warp, (int(size[0]), int(size[1])), factor)
    # A step to black inside a JPEG block would ring, so the last blocks are filled with the edge.
    height, width = -(-size[::-1] // 16) * 16
    image[: size[1], size[0] : width] = pixels[:, -1:]
    image[size[1] : height, :width] = image[size[1] - 1, :width]
    arrays = {"rotation": np.eye(3), "warp": warp, "bbox": np.append(start, end) - 0.5, "frame_size": ideal.size}
    return {"master/image": image}, {f"master/{name}": np.asarray(it) for name, it in arrays.items()}, Status.OK


def _wanted_box(ideal: IdealFrame, face: Face, centre: Array, side: float) -> Array:
    """The edges (4,), in the raw picture, of a detector's box and of the face's own, each with the margin."""
    head_centre = project((face.origin + face.head @ _ORIGIN_TO_HEAD_CENTRE)[None], ideal.K)[0]
    centre = head_centre if np.isfinite(head_centre).all() else centre
    half = side * (0.5 + MARGIN + _SLACK)
    own_centre, own_half = (face.bbox[:2] + face.bbox[2:]) / 2, (face.bbox[2:] - face.bbox[:2]).max() * (0.55 + MARGIN)
    start, end = np.fmin(centre - half, own_centre - own_half), np.fmax(centre + half, own_centre + own_half)
    corners = np.append(start, end)[_OUTLINE]
    outline = distort(np.concatenate([corners, (corners + np.roll(corners, 1, axis=0)) / 2]), ideal.K, ideal.lens)
    return np.append(outline.min(axis=0) - _GUARD, outline.max(axis=0) + _GUARD)


def _choose_factor(fitting: float, coarsest: float) -> float:
    """By how much to reduce the picture. It is never enlarged.

    Args:
        fitting: The least factor at which the wanted area fits the image.
        coarsest: The greatest at which the largest views keep their detail.
    """
    if fitting <= 1 or coarsest <= 1:
        return 1.0
    as_decoded = 2.0 ** math.ceil(math.log2(fitting))
    return as_decoded if as_decoded <= coarsest else min(fitting, coarsest)


def _on_decoder_grid(ideal: IdealFrame, start: Array, end: Array, factor: float) -> tuple[Array, Array]:
    """Widen a rectangle to whole reduced pixels, which count from the stored picture's first corner."""
    phase = (transform_pixels(np.full((1, 2), -0.5), np.linalg.inv(ideal.frame.upright_to_stored))[0] + 0.5) % factor
    first = np.maximum(np.floor((start - phase) / factor), 0)
    last = np.minimum(np.ceil((end - phase) / factor), np.floor((ideal.size - phase) / factor))
    return phase + first * factor, phase + np.maximum(last, first) * factor


def _render_raw(ideal: IdealFrame, warp: Array, size: tuple[int, int], factor: float) -> Array:
    """Render a part of the upright picture, with its lens as it is."""
    raw = IdealFrame(ideal.frame, ideal.K, np.zeros_like(ideal.lens), black_outside=False)
    window = raw.window(warp, size)
    # `Frame.decode` keeps its result finer than a patch, by HEADROOM. A master may be that result itself.
    as_decoded = 1.25 * factor
    if factor in (2, 4, 8) and ideal.frame.decode(as_decoded, window.bounds).factor == factor:
        window = replace(window, shrink=as_decoded)
    return raw.render([window])[0]
