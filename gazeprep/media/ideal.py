"""The one resampler: patches of the ideal frame, taken straight from the raw picture.

What lies past the turning point of a lens's polynomial is black; four real MPII cameras fold near their corners. The
ideal frame has the picture's size, so the rim of a wide lens lies beyond its edges. Annotated faces there are cut like
any other, up to 90° from the axis, but a detector's search of the whole frame does not reach them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import distort, fold_radius_squared, resize_warp, transform_pixels
from gazeprep.geometry.lens import distort_on_plane
from gazeprep.media.frame import Bounds, Decoded, Frame

# Where a patch looks is computed every so many pixels and interpolated between: under 0.05 px off for real lenses.
_STEP = 8
_FAR = 1e6
_BORDER = 3  # pixels about a window that filtering and interpolation read
# Beyond this, three taps no longer cover a patch pixel, and the picture is halved first.
_WIDEST_FILTER = 2.8


@dataclass(frozen=True)
class Window:
    """Where in the stored picture a patch looks.

    Attributes:
        size: The patch's width and height in pixels.
        shrink: Stored pixels per patch pixel, at the patch's centre.
        bounds: The left, top, right and bottom, in stored pixels, of a coarse grid of nodes that reaches half a step
            beyond the patch.
        coverage: The share of the patch that lies in the picture.
        patch_to_stored: The homography (3, 3) to stored pixels, if the lens is ideal and all nodes lie in the picture.
        nodes: Otherwise, the stored x and y (2, rows, columns) under the grid.
        out_of_view: For each node (rows, columns), above 1 where it lies behind the camera or past the lens's fold
            radius. None if no node does.
    """

    size: tuple[int, int]
    shrink: float
    bounds: Bounds
    coverage: float = 1.0
    patch_to_stored: Array | None = None
    nodes: Array | None = None
    out_of_view: Array | None = None


class IdealFrame:
    """The upright, undistorted picture, which is never rendered whole at full size.

    Args:
        frame: The raw picture.
        K: The intrinsics (3, 3) of the upright picture, which the ideal frame shares.
        lens: The distortion (L,), in any model of `geometry.lens`.
        black_outside: Whether all is black outside the picture. If not, its edge is repeated.

    Attributes:
        size: The upright width and height in pixels.
        occluded: A box (4,) in ideal-frame pixels that is black in all that is rendered, or None.
    """

    def __init__(self, frame: Frame, K: Array, lens: Array, black_outside: bool = True):
        self.frame, self.K, self.lens = frame, K, lens
        self._has_lens = bool(lens.any())
        self._border = cv2.BORDER_CONSTANT if black_outside else cv2.BORDER_REPLICATE
        self.size = frame.size
        self.occluded: Array | None = None

    def window(self, warp: Array, size: tuple[int, int]) -> Window:
        """Work out where a patch looks, without decoding anything.

        Args:
            warp: The finite homography (3, 3) from ideal-frame pixels to patch pixels.
            size: The patch's width and height in pixels.
        """
        patch_to_ideal = cv2.invert(np.asarray(warp, float))[1]
        plain = None if self._has_lens else self._plain_window(patch_to_ideal, size)
        return plain or self._grid_window(patch_to_ideal, size)

    def _plain_window(self, patch_to_ideal: Array, size: tuple[int, int]) -> Window | None:
        """Without a lens, straight lines stay straight, so the grid's corners tell whether all of it is in view."""
        patch_to_stored = self.frame.upright_to_stored @ patch_to_ideal
        projected = (_key_nodes(*size) @ patch_to_stored.T).tolist()
        if min(depth for _, _, depth in projected) <= 0:
            return None
        points = [(x / depth, y / depth) for x, y, depth in projected]
        x, y = zip(*points[:4], strict=True)
        bounds = min(x), min(y), max(x), max(y)
        return Window(size, _shrink(*points[4:]), bounds, 1.0, patch_to_stored) if self._holds(bounds) else None

    def _grid_window(self, patch_to_ideal: Array, size: tuple[int, int]) -> Window:
        grid = _grid(*size)
        K = np.asarray(self.K, float) if self._has_lens else np.eye(3)  # ready-made patches have no K
        rays = (cv2.invert(K)[1] @ patch_to_ideal @ grid.reshape(3, -1)).reshape(grid.shape)
        out_of_view = None if rays[2].min() > 0 else np.where(rays[2] > 0, 0.0, 2.0)  # behind the camera
        x, y = rays[:2] / np.maximum(rays[2], 1e-9)
        if self._has_lens:
            fold = (x * x + y * y) / fold_radius_squared(tuple(self.lens.tolist()))
            if fold.max() > 1:
                out_of_view = fold if out_of_view is None else np.maximum(out_of_view, fold)
            x, y = distort_on_plane(x, y, self.lens)
        rays[0], rays[1], rays[2] = x, y, 1
        stored = (self.frame.upright_to_stored @ K) @ rays.reshape(3, -1)
        stored = (stored[:2] / stored[2]).clip(-_FAR, _FAR).astype(np.float32)
        (left, top), (right, bottom) = stored.min(axis=1).tolist(), stored.max(axis=1).tolist()
        bounds, nodes = (left, top, right, bottom), stored.reshape(2, *grid.shape[1:])

        coverage = 1.0
        if out_of_view is not None or not self._holds(bounds):
            (x, y), (width, height) = nodes, self.frame.header.stored_size
            seen = (x >= 0) & (y >= 0) & (x < width) & (y < height)
            coverage = float((seen if out_of_view is None else seen & (out_of_view <= 1)).mean())
        shrink = _shrink(*(nodes[:, row, column].tolist() for row, column in _central_nodes(grid)))
        return Window(size, shrink, bounds, coverage, None, nodes, out_of_view)

    def _holds(self, bounds: Bounds) -> bool:
        width, height = self.frame.header.stored_size
        return bounds[0] >= 0 and bounds[1] >= 0 and bounds[2] <= width and bounds[3] <= height

    def render(self, windows: Sequence[Window], shrink: float = math.inf) -> list[Array]:
        """Render patches, decoding the picture once, at a resolution that suffices for all of them.

        Args:
            windows: Where each patch looks; at least one.
            shrink: A further limit on how much decoding may reduce the picture, for the sake of later patches.

        Returns:
            An RGB uint8 patch (height, width, 3) for each window.

        Raises:
            MediaError: The picture is damaged.
        """
        shrink = min(shrink, *(window.shrink for window in windows))
        left, top, right, bottom = zip(*(window.bounds for window in windows), strict=True)
        bounds = min(left) - _BORDER, min(top) - _BORDER, max(right) + _BORDER, max(bottom) + _BORDER
        decoded = self.frame.decode(shrink, bounds)
        if self.occluded is not None:
            decoded = decoded._replace(pixels=decoded.pixels.copy())
            x1, y1, x2, y2 = self.occluded
            corners = distort(np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]), self.K, self.lens)
            corners = transform_pixels(corners, self.frame.upright_to_stored) - decoded.corner
            cv2.fillConvexPoly(
                decoded.pixels, np.rint((corners + 0.5) / decoded.factor - 0.5).astype(np.int32), (0, 0, 0)
            )
        return [_resample(decoded, window, self._border) for window in windows]

    def overview(self, longest_side: int) -> tuple[Array, Array]:
        """The whole frame in RGB, at most `longest_side` pixels long, and the warp (3, 3) from ideal-frame pixels."""
        scale = min(longest_side / max(self.size), 1)
        size = max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)
        return self.render([self.window(resize_warp(scale), size)])[0], resize_warp(scale)


@lru_cache(maxsize=32)
def _grid(width: int, height: int) -> Array:
    """Homogeneous patch pixels (3, rows, columns). Enlarging the grid by _STEP gives whole pixels from -_STEP on."""
    x, y = ((np.arange(math.ceil(side / _STEP) + 2) - 0.5) * _STEP - 0.5 for side in (width, height))
    return np.stack(np.broadcast_arrays(x, y[:, None], 1.0))


def _central_nodes(grid: Array) -> list[tuple[int, int]]:
    """The row and column of the grid's central node, of the one beside it and of the one below it."""
    row, column = (grid.shape[1] - 1) // 2, (grid.shape[2] - 1) // 2
    return [(row, column), (row, column + 1), (row + 1, column)]


@lru_cache(maxsize=32)
def _key_nodes(width: int, height: int) -> Array:
    """The grid's four corners, then its central nodes (7, 3)."""
    grid = _grid(width, height)
    places = [(0, 0), (0, -1), (-1, 0), (-1, -1), *_central_nodes(grid)]
    return np.array([grid[:, row, column] for row, column in places])


def _shrink(centre: Sequence[float], beside: Sequence[float], below: Sequence[float]) -> float:
    return math.sqrt(math.dist(centre, beside) * math.dist(centre, below)) / _STEP


def _per_pixel(nodes: Array, size: tuple[int, int]) -> Array:
    enlarged = cv2.resize(nodes, None, fx=_STEP, fy=_STEP, interpolation=cv2.INTER_LINEAR)
    return enlarged[_STEP : _STEP + size[1], _STEP : _STEP + size[0]]


def _resample(decoded: Decoded, window: Window, border: int) -> Array:
    """Take a window's patch from decoded pixels."""
    region, factor, (left, top) = _filtered_region(decoded, window)
    if not region.size:
        return np.zeros((window.size[1], window.size[0], 3), np.uint8)
    region = cv2.cvtColor(region, cv2.COLOR_RGB2RGBA)  # OpenCV resamples four channels faster than three
    shift_x, shift_y = (0.5 - left) / factor - 0.5, (0.5 - top) / factor - 0.5
    if window.nodes is None:
        warp = np.array([[1 / factor, 0, shift_x], [0, 1 / factor, shift_y], [0, 0, 1]]) @ window.patch_to_stored
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        if warp[2, 0] or warp[2, 1]:
            patch = cv2.warpPerspective(region, warp, window.size, flags=flags, borderMode=border)
        else:
            patch = cv2.warpAffine(region, warp[:2] / warp[2, 2], window.size, flags=flags, borderMode=border)
    else:
        x = _per_pixel(window.nodes[0] / factor + shift_x, window.size)
        y = _per_pixel(window.nodes[1] / factor + shift_y, window.size)
        patch = cv2.remap(region, x, y, cv2.INTER_LINEAR, borderMode=border)
    patch = cv2.cvtColor(patch, cv2.COLOR_RGBA2RGB)
    if window.out_of_view is not None:
        patch[_per_pixel(np.minimum(window.out_of_view, _FAR).astype(np.float32), window.size) > 1] = 0
    return patch


def _filtered_region(decoded: Decoded, window: Window) -> Decoded:
    """The part of the decoded pixels that a window sees, low-pass filtered if its patch shrinks them."""
    pixels, factor, corner = decoded
    left, top, right, bottom = (
        max(int((bound - start) / factor), 0) for bound, start in zip(window.bounds, 2 * corner, strict=True)
    )
    left, top = max(left - 2, 0) // 8 * 8, max(top - 2, 0) // 8 * 8  # so that halving keeps to one grid
    region = pixels[top : bottom + _BORDER, left : right + _BORDER]
    corner = corner[0] + left * factor, corner[1] + top * factor
    while window.shrink / factor > _WIDEST_FILTER and min(region.shape[:2]) > 1:
        height, width = region.shape[0] // 2, region.shape[1] // 2
        region = cv2.resize(region[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        factor *= 2
    shrink = min(window.shrink / factor, _WIDEST_FILTER)
    if factor > 1:  # reducing has done a part of the filtering
        shrink = 1 + (shrink - 1.5) * (_WIDEST_FILTER - 1) / (_WIDEST_FILTER - 1.5)
    if shrink > 1.05 and region.size:
        # The Gaussian whose three taps are the shares of a patch pixel that each source pixel covers.
        region = cv2.GaussianBlur(region, (3, 3), math.sqrt(0.5 / math.log(2 / (shrink - 1))))
    return Decoded(region, factor, corner)
