"""A store's rows as pictures with their labels drawn on."""

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import crop_rotation, project, resize_warp, transform_pixels
from gazeprep.media.ideal import IdealFrame
from gazeprep.reporting.drawing import draw_gaze, draw_head, draw_outline
from gazeprep.store.reader import Store
from gazeprep.view_table import FACE_VIEWS, MODES, get_view

_WHITE, _PINK = (255, 255, 255), (255, 110, 220)


def face_views(store: Store) -> list[str]:
    """The store's views that show the whole face."""
    return list(MODES[store.recipe.mode])


def spread_rows(store: Store, count: int) -> Array:
    """Up to `count` rows from all over the store, of those with the most good views, and with gaze if any has it."""
    rank = 2 * np.sum([store.good(view) for view in store.views], axis=0)
    rank += np.isfinite(store.read("camera/gaze")[:, 0])
    rows = np.flatnonzero(rank == rank.max())
    # One from each equal share, at random: a fixed step could fall on one camera every time.
    rng = np.random.default_rng(0)
    return np.array([rng.choice(share) for share in np.array_split(rows, min(count, len(rows)))])


def view_picture(store: Store, view: str, row: int, width: int) -> Array:
    """Draw a patch with the gaze from its origin and, for a face, the head's axes in a corner.

    Args:
        store: The store.
        view: The view.
        row: A row that is good in that view.
        width: The picture's width in pixels.

    Returns:
        (H, width, 3) uint8, RGB.
    """
    patch = store.image(f"{view}/image", row)
    scale = width / patch.shape[1]
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    picture = cv2.resize(patch, (width, max(round(len(patch) * scale), 1)), interpolation=method)
    start = (np.array(picture.shape[1::-1]) - 1) / 2
    if view in FACE_VIEWS:
        warp = resize_warp(scale) @ _value(store, f"{view}/warp", row)
        origin = transform_pixels(_origin_pixel(store, row)[None], warp)[0]
        start = origin if np.isfinite(origin).all() else start
        draw_head(picture, np.array([0.14, 0.86]) * width, _value(store, f"{view}/head", row), 0.12 * width)
    draw_gaze(picture, start, _value(store, f"{view}/gaze", row), 0.5 * width)
    return picture


def raw_picture(store: Store, row: int, frame: IdealFrame, side: int) -> Array:
    """Draw a row's whole frame with the outline of each face view, the gaze and the head's axes.

    Args:
        store: The store.
        row: The row.
        frame: The frame that it was cut from.
        side: The picture's longer side in pixels.

    Returns:
        (H, W, 3) uint8, RGB.
    """
    picture, warp = frame.overview(side)
    picture = np.ascontiguousarray(picture)
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * store.recipe.size - 0.5
    extent = 0.0
    for view in face_views(store):
        if np.isfinite(to_patch := _value(store, f"{view}/warp", row)).all():
            corners = transform_pixels(square, warp @ np.linalg.inv(to_patch))
            draw_outline(picture, corners, _PINK if get_view(view).needs_pose else _WHITE)
            extent = float(np.linalg.norm(corners[1] - corners[0]))
    origin = _origin_pixel(store, row)
    # Seen from a camera that looks at the face, so that eye contact is a dot wherever the face is.
    toward_face = crop_rotation(np.concatenate([origin - 1, origin + 1]), frame.K)
    start = transform_pixels(origin[None], warp)[0]
    draw_head(picture, start, toward_face @ _value(store, "camera/head", row), 0.25 * extent)
    draw_gaze(picture, start, toward_face @ _value(store, "camera/gaze", row), 0.9 * extent)
    return picture


def _origin_pixel(store: Store, row: int) -> Array:
    return project(_value(store, "camera/origin", row)[None], _value(store, "camera/K", row))[0]


def _value(store: Store, name: str, row: int) -> Array:
    return np.asarray(store.read(name, np.array([row]))[0])
