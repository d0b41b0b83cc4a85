"""The camera that a synthetic picture is taken with."""

from dataclasses import dataclass, field

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import distort, intrinsics_from_fov, project


@dataclass(frozen=True)
class Camera:
    K: Array
    size: tuple[int, int]  # width, height
    lens: Array = field(default_factory=lambda: np.zeros(5))  # k1, k2, p1, p2, k3

    @classmethod
    def from_fov(cls, fov_degrees: float, width: int, height: int) -> "Camera":
        return cls(intrinsics_from_fov(fov_degrees, width, height), (width, height))

    @classmethod
    def pinhole(cls, focal: float, centre: tuple[float, float], size: tuple[int, int]) -> "Camera":
        return cls(np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1.0]]), size)

    def scaled(self, scale: float) -> "Camera":
        """The same view on a coarser sensor. Its sides are even, as video codecs need."""
        width, height = (2 * round(side * scale / 2) for side in self.size)
        across, down = width / self.size[0], height / self.size[1]
        resize = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
        return Camera(resize @ self.K, (width, height), self.lens)

    def pixels(self, points: Array) -> Array:
        """Camera-frame points (..., P, 3) to pixels of the picture, lens included."""
        ideal = project(points, self.K)
        return distort(ideal, self.K, self.lens) if self.lens.any() else ideal
