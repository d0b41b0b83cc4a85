"""Whether a camera and a face's pixels can be meant as they are given. Each fault is named by its likely cause."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep.geometry.camera import CENTRE_TOLERANCE

_LEAST_FOCAL_PX = 10
_WIDEST_FOV = np.radians(170.01)
_WIDEST_GIVEN_FOV = np.radians(160)  # of a K that does not come from a field of view
_LEAST_FACE_PX = 3
_PERCENT, _LARGE_PICTURE = 100, 400


@dataclass(frozen=True)
class Geometry:
    """What N rows say of their camera and face, in pixels. NaN where they say nothing.

    Attributes:
        K: The intrinsics (N, 3, 3).
        size: The width and height (N, 2) that K is used with: as stated with it, or else the picture's.
        is_stated: Whether that size was stated (N,), which vouches for a principal point off the centre.
        from_fov: Whether K comes from a field of view (N,).
        corners: The box (N, 4) about the face's given pixels, as x1, y1, x2, y2.
    """

    K: Array
    size: Array
    is_stated: Array
    from_fov: Array
    corners: Array

    @classmethod
    def of_camera(cls, K: Array, size: tuple[int, int] | None, is_stated: bool = True) -> "Geometry":
        """That of one camera matrix (3, 3) alone, with the size that it is used with, if that is known."""
        sides = np.array([size or (np.nan, np.nan)], float)
        return cls(K[None], sides, np.array([is_stated]), np.array([False]), np.full((1, 4), np.nan))

    def faults(self) -> dict[str, Array]:
        """By cause, the mask (N,) of the rows that cannot be right."""
        focal, centre = self.K[:, [0, 1], [0, 1]], self.K[:, :2, 2]
        fov = 2 * np.arctan2(self.size[:, 0] / 2, focal[:, 0])
        return {
            "the camera matrix is not in pixels. Is it normalized? Multiply fx and cx by the picture's width, and fy "
            "and cy by its height": (np.abs(centre) <= 1).all(axis=1) & ~self.from_fov,
            "the focal length is too short to be in pixels. Is it in millimetres, or normalized?": np.where(
                self.from_fov, fov > _WIDEST_FOV, (fov > _WIDEST_GIVEN_FOV) | (focal < _LEAST_FOCAL_PX).any(axis=1)
            ),
            "fx and fy differ by a factor of more than 3. Are the numbers in another order?": (
                focal > 3 * focal[:, ::-1]
            ).any(axis=1),
            "the face is about one pixel wide. Are its box or keypoints fractions of the picture? Give pixels": (
                self.corners[:, 2:] - self.corners[:, :2] < _LEAST_FACE_PX
            ).all(axis=1),
        }

    def is_off_centre(self) -> Array:
        """The mask (N,) of the rows whose K states no size, and seems made for another than their picture's."""
        return (np.abs(self._centre_shares() - 0.5) >= CENTRE_TOLERANCE).any(axis=1) & ~self.is_stated

    def require_plausible(self, path: Path, lines: Array | None = None) -> None:
        """Refuse a fault that most rows share, as it is then a mistake in the whole file.

        Args:
            path: The file that gives the numbers.
            lines: Each row's line (N,) in it.

        Raises:
            BadFile: With the likely cause.
        """

        def refuse(rows: Array, share: float, cause: str) -> None:
            if rows.any() and rows.mean() >= share:
                row = int(rows.argmax())
                (width, height), (cx, cy) = self.size[row], self.K[row, :2, 2]
                place = f"line {lines[row]}: " if lines is not None and lines[row] else ""
                raise BadFile(path, place + cause.format(at=f"({cx:g}, {cy:g})", size=f"{width:g} x {height:g}"))

        most, everyone = 0.501, 1.0
        for cause, rows in self.faults().items():
            refuse(rows, most, cause)
        other_size = "the principal point {at} is far from the centre of a {size} picture. Was K made for another size?"
        refuse(
            self.is_off_centre(), most, other_size + " If the picture is cropped, state image_width and image_height."
        )
        # One row may be like these by chance. A crop moves the principal point too, but resizing does so in proportion.
        across, down = self._centre_shares().T
        refuse((np.abs(across - 0.5) >= CENTRE_TOLERANCE) & (np.abs(across - down) < 0.04 * down), everyone, other_size)
        has_face = ~np.isnan(self.corners[:, 0] + self.size[:, 0])
        in_corner = (self.corners.max(axis=1) <= _PERCENT) & (self.size.min(axis=1) >= _LARGE_PICTURE)
        cause = "every face lies in the first 100 pixels of a {size} picture. Are these percentages? Give pixels"
        refuse(in_corner & in_corner[has_face].all(), 0, cause)

    def _centre_shares(self) -> Array:
        return np.asarray(self.K[:, :2, 2] / self.size)
