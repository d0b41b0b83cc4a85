"""What the pixels of a lab's own files mean: their shape in a video, and their depth in a 16-bit picture."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.custom.media import relative_path
from gazeprep.geometry import resize_warp, transform_pixels
from gazeprep.media.depth import DEEP_FORMATS, FULL_DEPTH, camera_bit_depth

Size = tuple[int, int]


def bit_depths(root: Path, media: Iterable[str], cameras: Iterable[str]) -> dict[str, int]:
    """By camera, the bits that its 16-bit pictures use, if fewer. `media` names each row's file, relative to `root`."""
    names = defaultdict(set)
    for name, camera in zip(media, cameras, strict=True):
        if name.lower().endswith(DEEP_FORMATS):
            names[camera].add(name)
    depths = {
        camera: camera_bit_depth(sorted(own), lambda name: root / relative_path(root, name))
        for camera, own in names.items()
    }
    return {camera: depth for camera, depth in depths.items() if depth != FULL_DEPTH}


def bit_depth_column(columns: dict[str, Array], depths: dict[str, int]) -> Array:
    """The table's `bit_depth`, given its `media` and `camera_id`, and the result of `bit_depths`."""
    column = np.full(len(columns["media"]), FULL_DEPTH)
    for camera, depth in depths.items():
        rows = np.flatnonzero(columns["camera_id"] == camera)
        column[[row for row in rows if columns["media"][row].lower().endswith(DEEP_FORMATS)]] = depth
    return column


def show_video(columns: dict[str, Array], rows: Array, from_fov: Array, stored: Size, shown: Size) -> None:
    """Take one video's rows to the picture that players show, whose pixels are square. Changes `columns`.

    A row's pixels count in the stored frame, as OpenCV and PyAV give it, unless its stated size or its K is that of
    the shown picture. A row that states yet another size is left to match a frame of that size.

    Args:
        columns: The table's columns. A K that comes from a field of view is made as if pixels were square.
        rows: The video's rows (N,).
        from_fov: Whether the K of each (N,) comes from a field of view.
        stored: The upright width and height of the first frame.
        shown: The same, once its pixels are square.
    """
    K, size, stretch = columns["K"], columns["size"][rows], np.divide(shown, stored)
    unstated = ~size.any(axis=1)
    is_shown = (size == shown).all(axis=1)
    if stored != shown:
        # A calibration of the stored frame has focal lengths in the ratio of a pixel's sides.
        ratio = np.log(K[rows, 1, 1] / K[rows, 0, 0])
        is_shown |= unstated & ~from_fov & (np.abs(ratio) < np.abs(ratio - np.log(stretch[0] / stretch[1])))
        K[rows[from_fov & ~is_shown], 1, 1] *= stretch[0] / stretch[1]
    is_stored = ~is_shown & (unstated | (size == stored).all(axis=1))
    columns["shown_size"][rows[is_shown | is_stored]] = shown
    if stored != shown:
        columns["size"][rows[is_stored & ~unstated]] = shown
        rows, warp = rows[is_stored], resize_warp(stretch)
        K[rows] = warp @ K[rows]
        for name in ("bbox", "keypoints"):
            given = columns[name][rows]
            columns[name][rows] = transform_pixels(given.reshape(-1, 2), warp).reshape(given.shape)
