"""The one resampler: patches of the ideal frame, taken straight from the raw picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import distort, fold_radius_squared, resize_warp, transform_pixels
from gazeprep.media.frame import Frame

# Where a patch looks is computed every so many pixels and interpolated between: under 0.05 px off for real lenses.
_STEP = 8
_FAR = 1e6
# Beyond this, three taps no longer cover a patch pixel, and the picture is halved first.
_WIDEST_FILTER = 2.8


@dataclass(frozen=True)
class Window:
    """Where in the stored picture a patch looks.

    Attributes:
        size: The patch's width and height in pixels.
        nodes: The stored pixels (rows, columns, 2) under a coarse grid that reaches half a step beyond the patch.
        out_of_view: For each node (rows, columns), above 1 where it lies behind the camera or past the lens's fold
            radius. None if no node does.
        shrink: Stored pixels per patch pixel, at the patch's centre.
        bounds: The left, top, right and bottom of the nodes, in stored pixels.
        coverage: The share of the patch that lies in the picture.
    """

    size: tuple[int, int]
    nodes: Array
    out_of_view: Array | None
    shrink: float
    bounds: tuple[float, float, float, float]
    coverage: float


class IdealFrame:
    """The upright, undistorted picture, which is never rendered whole at full size.

    Args:
        frame: The raw picture.
        K: The intrinsics (3, 3) of the upright picture, which the ideal frame shares.
        lens: k1, k2, p1, p2, k3 (5,).
        black_outside: Whether all is black outside the picture. If not, its edge is repeated.

    Attributes:
        size: The upright width and height in pixels.
        occluded: A box (4,) in ideal-frame pixels that is black in all that is rendered, or None.
    """

    def __init__(self, frame: Frame, K: Array, lens: Array, black_outside: bool = True):
        self.frame, self.K, self.lens = frame, K, lens
        self._border = cv2.BORDER_CONSTANT if black_outside else cv2.BORDER_REPLICATE
        self.size = frame.header.size
        self.occluded: Array | None = None

    def window(self, warp: Array, size: tuple[int, int]) -> Window:
        """Work out where a patch looks, without decoding anything.

        Args:
            warp: The finite homography (3, 3) from ideal-frame pixels to patch pixels.
            size: The patch's width and height in pixels.
        """
        ideal = _grid(*size) @ np.linalg.inv(warp).T
        depth = ideal[..., 2:]
        out_of_view = None if depth.min() > 0 else np.where(depth[..., 0] > 0, 0.0, 2.0)  # behind the camera
        nodes = ideal[..., :2] / np.maximum(depth, 1e-9)
        if self.lens.any():
            plane = (nodes - self.K[:2, 2]) / self.K.diagonal()[:2]
            fold = np.einsum("...i,...i->...", plane, plane) / fold_radius_squared(tuple(self.lens.tolist()))
            if fold.max() > 1:
                out_of_view = fold if out_of_view is None else np.maximum(out_of_view, fold)
            nodes = distort(nodes, self.K, self.lens)
        turn = self.frame.upright_to_stored
        nodes = np.clip(nodes @ turn[:2, :2].T + turn[:2, 2], -_FAR, _FAR).astype(np.float32)

        row, column = (len(nodes) - 1) // 2, (nodes.shape[1] - 1) // 2
        centre, beside, below = nodes[row, column], nodes[row, column + 1], nodes[row + 1, column]
        shrink = math.sqrt(math.dist(centre, beside) * math.dist(centre, below)) / _STEP
        x, y = nodes[..., 0], nodes[..., 1]
        left, top, right, bottom = float(x.min()), float(y.min()), float(x.max()), float(y.max())
        width, height = self.frame.header.stored_size
        coverage = 1.0
        if out_of_view is not None or left < 0 or top < 0 or right > width or bottom > height:
            seen = (x >= 0) & (y >= 0) & (x < width) & (y < height)
            coverage = float((seen if out_of_view is None else seen & (out_of_view <= 1)).mean())
        return Window(size, nodes, out_of_view, shrink, (left, top, right, bottom), coverage)

    def render(self, windows: Sequence[Window], shrink: float = math.inf) -> list[Array]:
        """Render patches, from one decoding that is fine enough for all of them.

        Args:
            windows: Where each patch looks; at least one.
            shrink: A further limit on how much decoding may reduce the picture, for the sake of later patches.

        Returns:
            An RGB uint8 patch (height, width, 3) for each window.

        Raises:
            MediaError: The picture is damaged.
        """
        shrink = min(shrink, *(window.shrink for window in windows))
        pixels, factor = self.frame.decode(shrink, max(window.bounds[3] for window in windows))
        if self.occluded is not None:
            pixels = pixels.copy()
            x1, y1, x2, y2 = self.occluded
            corners = distort(np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]), self.K, self.lens)
            corners = (transform_pixels(corners, self.frame.upright_to_stored) + 0.5) / factor - 0.5
            cv2.fillConvexPoly(pixels, np.rint(corners).astype(np.int32), (0, 0, 0))
        return [_resample(pixels, factor, window, self._border) for window in windows]

    def overview(self, longest_side: int) -> tuple[Array, Array]:
        """The whole frame in RGB, at most `longest_side` pixels long, and the warp (3, 3) from ideal-frame pixels."""
        scale = min(longest_side / max(self.size), 1)
        size = max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)
        return self.render([self.window(resize_warp(scale), size)])[0], resize_warp(scale)


@lru_cache(maxsize=32)
def _grid(width: int, height: int) -> Array:
    """Homogeneous patch pixels, placed so that enlarging the grid by _STEP gives whole pixels from -_STEP on."""
    x, y = ((np.arange(math.ceil(side / _STEP) + 2) - 0.5) * _STEP - 0.5 for side in (width, height))
    return np.stack(np.broadcast_arrays(x, y[:, None], 1.0), axis=-1)


def _per_pixel(nodes: Array, size: tuple[int, int]) -> Array:
    enlarged = cv2.resize(nodes, None, fx=_STEP, fy=_STEP, interpolation=cv2.INTER_LINEAR)
    return enlarged[_STEP : _STEP + size[1], _STEP : _STEP + size[0]]


def _resample(pixels: Array, factor: int, window: Window, border: int) -> Array:
    """Take a window's patch from pixels that decoding has reduced by `factor`, low-pass filtered if it shrinks."""
    left, top, right, bottom = (max(int(bound / factor), 0) for bound in window.bounds)
    left, top = max(left - 2, 0) // 8 * 8, max(top - 2, 0) // 8 * 8  # so that halving keeps to one grid
    region = pixels[top : bottom + 3, left : right + 3]
    if not region.size:
        return np.zeros((window.size[1], window.size[0], 3), np.uint8)
    corner = np.array([left * factor, top * factor], np.float32)
    while window.shrink / factor > _WIDEST_FILTER and min(region.shape[:2]) > 1:
        height, width = region.shape[0] // 2, region.shape[1] // 2
        region = cv2.resize(region[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        factor *= 2
    shrink = min(window.shrink / factor, _WIDEST_FILTER)
    if factor > 1:  # reducing has done a part of the filtering
        shrink = float(np.interp(shrink, [1.5, _WIDEST_FILTER], [1, _WIDEST_FILTER]))
    if shrink > 1.05:
        # The Gaussian whose three taps are the shares of a patch pixel that each source pixel covers.
        region = cv2.GaussianBlur(region, (3, 3), math.sqrt(0.5 / math.log(2 / (shrink - 1))))
    positions = _per_pixel((window.nodes - (corner - 0.5)) / factor - 0.5, window.size)
    # OpenCV remaps four channels over twice as fast as three.
    patch = cv2.remap(cv2.cvtColor(region, cv2.COLOR_RGB2RGBA), positions, None, cv2.INTER_LINEAR, borderMode=border)
    patch = cv2.cvtColor(patch, cv2.COLOR_RGBA2RGB)
    if window.out_of_view is not None:
        patch[_per_pixel(np.minimum(window.out_of_view, _FAR).astype(np.float32), window.size) > 1] = 0
    return patch
