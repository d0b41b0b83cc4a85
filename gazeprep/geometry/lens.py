"""OpenCV's lens models, on the plane z = 1.

A lens is a vector of OpenCV's coefficients in its order, of which the first 4, 5, 8, 12 or all 14 are given:

    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y

or the result of `fisheye_lens`, whose fifteenth number is 1. All zeros are the ideal lens. Coordinates are (..., P),
with one lens (..., L) for each set of points, and a batch may mix the models.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array

LENS_LENGTH = 15
_RATIONAL, _PRISM, _TILT, _FISHEYE = slice(5, 8), slice(8, 12), slice(12, 14), 14
_NEWTON_STEPS = 20


def fisheye_lens(coefficients: ArrayLike) -> Array:
    """The lens (..., 15) with the k1, k2, k3, k4 (..., 4) of `cv2.fisheye`."""
    lens = full_lens(coefficients)
    lens[..., _FISHEYE] = 1
    return lens


def full_lens(lens: ArrayLike) -> Array:
    """A lens (..., L) as a new one (..., 15), with zeros for the coefficients that it does not give."""
    given = np.asarray(lens, float)
    full = np.zeros((*given.shape[:-1], LENS_LENGTH))
    full[..., : given.shape[-1]] = given
    return full


def is_fisheye(lens: Array) -> Array:
    """For each lens (..., L), whether it is one of `fisheye_lens`."""
    return np.asarray(lens[..., _FISHEYE:].any(axis=-1))


def distort_on_plane(x: Array, y: Array, lens: Array) -> tuple[Array, Array]:
    """Where a lens shows the rays (x, y, 1)."""
    terms = _Terms(lens)
    x, y = terms.bend(x, y)
    return (x, y) if terms.tilt is None else _apply(terms.tilt, x, y)


def undistort_on_plane(goal_x: Array, goal_y: Array, lens: Array) -> tuple[Array, Array]:
    """The inverse of `distort_on_plane`, by Newton's method. NaN where no ray within the fold radius is shown."""
    terms = _Terms(lens)
    if terms.tilt is not None:
        goal_x, goal_y = _apply(np.linalg.inv(terms.tilt), goal_x, goal_y)
    x, y = goal_x, goal_y
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            bent_x, bent_y = terms.bend(x, y)
            dx, dy = bent_x - goal_x, bent_y - goal_y
            unsettled = np.abs(dx) + np.abs(dy) > 1e-12
            if not unsettled.any():
                break
            xx, xy, yx, yy = terms.jacobian(x, y)
            # Settled points stand still, so a point's result does not depend on the batch around it.
            step = np.where(unsettled, 1 / (xx * yy - xy * yx), 0)
            x, y = x - (yy * dx - xy * dy) * step, y - (xx * dy - yx * dx) * step
        fold = np.apply_along_axis(lambda one: fold_radius_squared(tuple(one)), -1, lens)[..., None]
        lost = unsettled | (x * x + y * y > fold)
    return np.where(lost, np.nan, x), np.where(lost, np.nan, y)


@lru_cache(maxsize=256)
def fold_radius_squared(lens: tuple[float, ...]) -> float:
    """The squared radius on the plane z = 1 at which a lens's radial curve turns back or has a pole, or infinity.

    Past that radius the model would fold points back into the picture.
    """
    full = full_lens(lens)
    if is_fisheye(full):
        angle = np.sqrt(_first_turn(Polynomial([1, *full[:4]]), Polynomial([1])))
        return float(np.tan(angle) ** 2) if angle < np.pi / 2 else np.inf
    return _first_turn(Polynomial([1, *full[[0, 1, 4]]]), Polynomial([1, *full[_RATIONAL]]))


def _first_turn(above: Polynomial, below: Polynomial) -> float:
    """The least s = r² at which r · above(s) / below(s) stops rising, or has a pole."""
    slope = above * below + Polynomial([0, 2]) * (above.deriv() * below - above * below.deriv())
    roots = np.concatenate([slope.roots(), below.roots()])
    return float(roots.real[(np.abs(roots.imag) < 1e-12) & (roots.real > 0)].min(initial=np.inf))


class _Terms:
    """The terms of a lens or a batch of them. Those that no lens has are None, and cost nothing."""

    def __init__(self, lens: Array):
        full = full_lens(lens)
        values = full.tolist() if full.ndim == 1 else list(np.moveaxis(full, -1, 0)[..., None])
        used: list[int] = np.count_nonzero(full.reshape(-1, LENS_LENGTH), axis=0).tolist()
        self.is_fisheye = values[_FISHEYE] > 0
        self.fisheye = values[:4] if used[_FISHEYE] else None
        self.k1, self.k2, p1, p2, self.k3 = values[:5]
        self.p1, self.p2 = (p * (1 - values[_FISHEYE]) for p in (p1, p2))  # a fisheye has k3 and k4 in their place
        self.rational = values[_RATIONAL] if any(used[_RATIONAL]) else None
        self.prism = values[_PRISM] if any(used[_PRISM]) else None
        self.tilt = _tilt_homography(full[..., _TILT]) if any(used[_TILT]) else None

    def bend(self, x: Array, y: Array) -> tuple[Array, Array]:
        """All of the distortion but the sensor's tilt."""
        r2 = x * x + y * y
        gain = self._gain(r2) + 2 * (self.p1 * y + self.p2 * x)
        x, y = x * gain + self.p2 * r2, y * gain + self.p1 * r2
        if self.prism:
            s1, s2, s3, s4 = self.prism
            x, y = x + r2 * (s1 + r2 * s2), y + r2 * (s3 + r2 * s4)
        return x, y

    def jacobian(self, x: Array, y: Array) -> tuple[Array, Array, Array, Array]:
        """The derivatives of `bend`: of its x by x and by y, then of its y by x and by y."""
        r2, p1, p2 = x * x + y * y, self.p1, self.p2
        gain = self._gain(r2)
        slope = 2 * self._gain_slope(r2, gain)
        xx = gain + slope * x * x + 2 * p1 * y + 6 * p2 * x
        yy = gain + slope * y * y + 6 * p1 * y + 2 * p2 * x
        xy = slope * x * y + 2 * p1 * x + 2 * p2 * y
        if not self.prism:
            return xx, xy, xy, yy
        s1, s2, s3, s4 = self.prism
        across, down = 2 * s1 + 4 * s2 * r2, 2 * s3 + 4 * s4 * r2
        return xx + across * x, xy + across * y, xy + down * x, yy + down * y

    def _gain(self, r2: Array) -> Array:
        """The factor by which the lens moves a point away from the centre, at the squared radius `r2`."""
        gain = 1 + r2 * (self.k1 + r2 * (self.k2 + r2 * self.k3))
        if self.rational:
            k4, k5, k6 = self.rational
            gain = gain / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        if self.fisheye:
            k1, k2, k3, k4 = self.fisheye
            radius = np.sqrt(np.maximum(r2, 1e-30))
            angle = np.arctan(radius)
            a2 = angle * angle
            gain = np.where(self.is_fisheye, angle / radius * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4)))), gain)
        return np.asarray(gain)

    def _gain_slope(self, r2: Array, gain: Array) -> Array:
        """The derivative of `_gain` by `r2`."""
        slope = self.k1 + r2 * (2 * self.k2 + 3 * r2 * self.k3)
        if self.rational:
            k4, k5, k6 = self.rational
            slope = (slope - gain * (k4 + r2 * (2 * k5 + 3 * r2 * k6))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        if self.fisheye:
            k1, k2, k3, k4 = self.fisheye
            a2 = np.arctan(np.sqrt(r2)) ** 2
            by_radius = (1 + a2 * (3 * k1 + a2 * (5 * k2 + a2 * (7 * k3 + a2 * 9 * k4)))) / (1 + r2)
            slope = np.where(self.is_fisheye, (by_radius - gain) / (2 * np.maximum(r2, 1e-12)), slope)
        return np.asarray(slope)


def _tilt_homography(angles: Array) -> Array:
    """The homography (..., 3, 3) onto a sensor that is tilted by tau_x and tau_y (..., 2), in radians."""
    (cos_x, cos_y), (sin_x, sin_y) = np.moveaxis(np.cos(angles), -1, 0), np.moveaxis(np.sin(angles), -1, 0)
    zero = np.zeros_like(cos_x)
    # The rotation about x and then y, followed by the projection that keeps the optical axis at the origin.
    rows = [[cos_x, zero, zero], [-sin_x * sin_y, cos_y, zero], [sin_y, -cos_y * sin_x, cos_y * cos_x]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def _apply(homography: Array, x: Array, y: Array) -> tuple[Array, Array]:
    u, v, w = (row[..., :1] * x + row[..., 1:2] * y + row[..., 2:] for row in np.moveaxis(homography, -2, 0))
    return u / w, v / w
