"""Measures that the readers' geometric self-checks share."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.table import Check
from gazeprep.geometry import distort, project

_ENOUGH_FRAMES = 5  # the median of fewer may be one bad frame, which says nothing of the recording


def median_check(name: str, where: str, errors: Array, limit: float, unit: str, confirmed: bool) -> list[Check]:
    """The check of the median of one error per frame; none without frames. An error of NaN counts as too large."""
    if not len(errors):
        return []
    median = float(np.sort(errors)[(len(errors) - 1) // 2])
    return [Check(name, where, median, limit, unit, confirmed and len(errors) >= _ENOUGH_FRAMES)]


def reprojection_mm(points: Array, pixels: Array, K: Array, lens: Array) -> Array:
    """Per frame, the mean distance from camera-frame points to their raw pixels, in millimetres at the points' depth.

    Unlike pixels, millimetres on the face mean the same for every camera.
    """
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(distort(project(points, K), K, lens) - pixels, axis=-1)
        return (distance * np.abs(points[..., 2]) / K[..., 0, 0, None]).mean(axis=-1)
