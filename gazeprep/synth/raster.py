"""Triangles to pixels, with no Python loop over either."""

import numpy as np

from gazeprep._util.arrays import Array


def rasterize(
    pixels: Array, depth: Array, values: Array, triangles: Array, size: tuple[int, int]
) -> tuple[Array, Array]:
    """Interpolate values over a triangle mesh.

    Triangles are painted from far to near and interpolated linearly in the picture, which is right to a tiny part of
    a pixel while they are small.

    Args:
        pixels: Where the V vertices lie in the picture (2, V).
        depth: Their distances along the camera's axis (V,).
        values: C values at each vertex (C, V).
        triangles: Indices of vertices (3, T). Only triangles that run clockwise in the picture show.
        size: The picture's width and height in pixels.

    Returns:
        The float32 planes (C, height, width), and the mask (height, width) of covered pixels.
    """
    width, height = size
    x, y = pixels.astype(np.float32).take(triangles, axis=1)
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    shown = np.flatnonzero(area > 1e-4)
    shown = shown[np.argsort(-depth.take(triangles[:, shown]).sum(axis=0))]
    x, y, area = x.take(shown, axis=1), y.take(shown, axis=1), area[shown]
    number = _triangle_numbers(x, y, width, height)

    first, second, third = np.moveaxis(values.astype(np.float32).take(triangles[:, shown], axis=1), 1, 0)
    per_x = ((second - first) * (y[2] - y[0]) - (third - first) * (y[1] - y[0])) / area
    per_y = ((third - first) * (x[1] - x[0]) - (second - first) * (x[2] - x[0])) / area
    # Uncovered pixels belong to a leading plane of zeros.
    per_x, per_y, offset = np.pad([per_x, per_y, first - per_x * x[0] - per_y * y[0]], ((0, 0), (0, 0), (1, 0)))
    column, row = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    planes = np.empty((len(values), height, width), np.float32)
    for index, plane in enumerate(planes):
        offset[index].take(number, out=plane, mode="clip")
        plane += per_x[index].take(number, mode="clip") * column
        plane += per_y[index].take(number, mode="clip") * row
    return planes, number > 0


def _triangle_numbers(x: Array, y: Array, width: int, height: int) -> Array:
    """For each pixel, the number from 1 of the last triangle that covers its centre; 0 if none does."""
    order = np.argsort(y, axis=0)
    (x0, x1, x2), (y0, y1, y2) = np.take_along_axis(x, order, 0), np.take_along_axis(y, order, 0)
    triangle, row = _ranges(np.ceil(y0), np.ceil(y2), height)
    long, upper, lower = (
        (to_x - from_x) / np.maximum(to_y - from_y, 1e-6)
        for from_x, from_y, to_x, to_y in ((x0, y0, x2, y2), (x0, y0, x1, y1), (x1, y1, x2, y2))
    )
    level = row.astype(np.float32)
    past_middle = level - y1[triangle]
    one_end = x0[triangle] + (level - y0[triangle]) * long[triangle]
    other_end = x1[triangle] + past_middle * np.where(past_middle < 0, upper[triangle], lower[triangle])
    # The slack closes the cracks that rounding would open between neighbours.
    left, right = np.minimum(one_end, other_end) - 1e-3, np.maximum(one_end, other_end) + 1e-3
    span, column = _ranges(np.ceil(left), np.ceil(right), width)
    number = np.zeros(height * width, np.intp)
    np.maximum.at(number, (row * width)[span] + column, (triangle + 1)[span])
    return number.reshape(height, width)


def _ranges(start: Array, stop: Array, limit: int) -> tuple[Array, Array]:
    """Every integer of the ranges [start, stop) within [0, limit): the index of its range, and itself."""
    start, stop = np.clip(start, 0, limit).astype(np.intp), np.clip(stop, 0, limit).astype(np.intp)
    count = stop - start
    which = np.repeat(np.arange(len(count)), count)
    return which, np.arange(len(which)) + (stop - np.cumsum(count))[which]
