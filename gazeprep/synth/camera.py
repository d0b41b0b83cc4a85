"""The camera that a synthetic picture is taken with."""

from dataclasses import dataclass, field

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import distort, intrinsics_from_fov, project, resize_warp


@dataclass(frozen=True)
class Camera:
    """A pinhole camera with OpenCV's lens model.

    Attributes:
        K: The intrinsics (3, 3).
        size: The picture's width and height in pixels.
        lens: k1, k2, p1, p2, k3 (5,).
    """

    K: Array
    size: tuple[int, int]
    lens: Array = field(default_factory=lambda: np.zeros(5))

    @classmethod
    def from_fov(cls, fov_degrees: float, width: int, height: int) -> "Camera":
        """A centred camera without distortion, whose field of view spans the picture's `width` in pixels."""
        return cls(intrinsics_from_fov(fov_degrees, width, height), (width, height))

    @classmethod
    def pinhole(cls, focal: float, centre: tuple[float, float], size: tuple[int, int]) -> "Camera":
        """A camera without distortion, from its focal length, principal point and picture size, all in pixels."""
        return cls(np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1.0]]), size)

    def scaled(self, scale: float) -> "Camera":
        """The same view with `scale` times as many pixels a side. The sides are even, as video codecs need."""
        width, height = (2 * round(side * scale / 2) for side in self.size)
        return Camera(resize_warp(np.divide((width, height), self.size)) @ self.K, (width, height), self.lens)

    def pixels(self, points: Array) -> Array:
        """Camera-frame points (..., P, 3) to pixels (..., P, 2) of the picture, lens included."""
        ideal = project(points, self.K)
        return distort(ideal, self.K, self.lens) if self.lens.any() else ideal
