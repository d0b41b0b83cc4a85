"""Labels without annotations: the cluster of gaze points nearest the camera is the device."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.cluster import OPTICS

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.contact.plane import plane_points
from gazeprep.contact.settings import Settings
from gazeprep.errors import GazeprepError, UsageError

log = logging.getLogger(__name__)

MIN_POINTS = 100
SUBSAMPLE = 2000  # OPTICS is quadratic, and its density estimate needs no more
NOISE = -1
_LEAST_NEIGHBOURS = 15
_NEAREST_FACE = 100  # mm
_FINEST = 1.5  # degrees; structure below this is single fixations, not targets
# Two valleys part at a wall exp(this / sqrt(k)) times their floors: a k-th neighbour's distance scatters by as much.
_WALL = 2.0
_RIM = 2.5  # a valley ends at this multiple of its floor at the latest: about a sixth of the peak's density
# This share of the points must lie this many of the cluster's median radii from it. Of a lone Gaussian, 1% do.
_LEAST_ELSEWHERE, _ELSEWHERE = 0.05, 3


class NoContactCluster(GazeprepError):
    """No detector can be fitted, because the gaze does not show both a device and something else.

    That is so if fewer than 100 gaze rays meet the camera plane, if no compact cluster lies within `max_offset` of the
    camera, or if under 5% of the points lie well outside that cluster.
    """


@dataclass(frozen=True)
class Clusters:
    """The points where N gaze rays meet the camera plane, their clusters, and the labels that follow from those.

    Attributes:
        points: (N, 2) in millimetres from the camera; NaN where the ray misses the plane.
        cluster: (N,) numbered from 0 for the one nearest the camera; -1 for a point in no cluster.
        label: (N,) 1 for the device, 0 for a point beyond the margin around it, and NaN for an unused one.
        distance: The median distance of the faces from the plane, in millimetres.
    """

    points: Array
    cluster: Array
    label: Array
    distance: float

    @property
    def centre(self) -> Array:
        """The median point (2,) of the cluster nearest the camera."""
        return np.median(self.points[self.cluster == 0], axis=0)

    @property
    def offset_degrees(self) -> float:
        """The angle between the camera and `centre`, seen from the median face."""
        return float(np.degrees(np.arctan2(np.hypot(*self.centre), self.distance)))

    def summary(self) -> dict[str, Any]:
        """The counts of points, clusters and labels, and the device's place."""
        points = int(finite_rows(self.points).sum())
        return {
            "points": points,
            "clusters": int(self.cluster.max()) + 1,
            "device_mm": self.centre.tolist(),
            "device_degrees": self.offset_degrees,
            "positives": int(np.sum(self.label == 1)),
            "negatives": int(np.sum(self.label == 0)),
            "unused": points - int(np.isfinite(self.label).sum()),
        }


def find_clusters(origin: Array, gaze: Array, settings: Settings) -> Clusters:
    """Cluster gaze rays by where they meet the camera plane.

    Args:
        origin: Where they start (N, 3), in camera-frame millimetres; NaN for rows to leave out.
        gaze: Their directions (N, 3).
        settings: Gives `min_cluster`, `margin` and `seed`.

    Raises:
        NoContactCluster: Too few rays meet the plane.
    """
    points = plane_points(origin, gaze)
    hits = np.flatnonzero(finite_rows(points))
    if len(hits) < MIN_POINTS:
        raise NoContactCluster(
            f"only {len(hits)} usable faces look toward the camera's plane, and clustering needs {MIN_POINTS}. "
            "Give longer recordings, or more of them."
        )
    distance = float(np.median(origin[hits, 2]))
    if distance < _NEAREST_FACE:
        raise UsageError(f"the median origin lies {distance:.3g} mm from the camera plane: give it in millimetres")
    sample = points[np.random.default_rng(settings.seed).permutation(hits)[:SUBSAMPLE]]
    neighbours = max(round(settings.min_cluster * len(sample)), _LEAST_NEIGHBOURS)
    with np.errstate(all="ignore"):  # its own extraction, which is not used, divides by the distances of equal points
        optics = OPTICS(min_samples=neighbours, algorithm="brute", metric="euclidean").fit(sample)
    order = optics.ordering_
    reachability = np.maximum(optics.reachability_[order], _span_mm(_FINEST, distance))
    found = [(KDTree(sample[order[valley]]), rim) for valley, rim in valleys(reachability, neighbours)]
    found.sort(key=lambda pair: np.hypot(*np.median(pair[0].data, axis=0)))

    # A point joins the cluster of its nearest sampled point, unless it lies out in the open.
    in_sample, _ = KDTree(sample).query(points[hits])
    cluster, label = np.full(len(points), NOISE), np.full(len(points), np.nan)
    for number, (members, rim) in enumerate(found):
        gap, _ = members.query(points[hits])
        inside = (gap <= in_sample) & (gap <= rim)
        cluster[hits[inside]] = number
        if number == 0:
            label[hits[gap > _span_mm(settings.margin, distance)]] = 0
            label[hits[inside]] = 1
    return Clusters(points, cluster, label, distance)


def valleys(reachability: Array, least: int) -> list[tuple[slice, float]]:
    """Find the innermost valleys of OPTICS' reachability plot.

    The level falls from the top. A valley parts where two stretches of `least` points lie well below it.

    Args:
        reachability: The plot (N,), in millimetres.
        least: The fewest points in a valley.

    Returns:
        Each valley's part of the plot, and the height of its rim.
    """
    found, pending = [], [(0, len(reachability))]
    contrast = np.exp(_WALL / np.sqrt(least))
    while pending:
        start, stop = pending.pop()
        floor = reachability[start + 1 : stop].min()
        outline = None
        while True:
            # A stretch begins with the point that is reached over the wall.
            wall = start + 1 + int(reachability[start + 1 : stop].argmax())
            if outline is None and reachability[wall] <= _RIM * floor:
                outline = slice(start, stop), float(reachability[wall])
            sides = [(a, b) for a, b in ((start, wall), (wall, stop)) if b - a >= least]
            deep = [(a, b) for a, b in sides if contrast * reachability[a + 1 : b].min() < reachability[wall]]
            if len(deep) == 2:
                pending += deep
                break
            if not deep:
                found.append(outline or (slice(start, stop), float(reachability[wall])))
                break
            start, stop = deep[0]
    return found


def require_device(clusters: Clusters, settings: Settings) -> None:
    """Raise unless there is a compact cluster near the camera, and enough beside it."""
    usable = finite_rows(clusters.points).sum()
    x, y = clusters.centre
    apart = np.linalg.norm(clusters.points - (x, y), axis=1)
    radius = np.median(apart[clusters.cluster == 0])
    if clusters.offset_degrees > settings.max_offset:
        raise NoContactCluster(
            f"no cluster of gaze points lies near the camera: the nearest is at ({x:.0f}, {y:.0f}) mm, "
            f"{clusters.offset_degrees:.0f} degrees away, and --max-offset is {settings.max_offset:g}. Either nobody "
            "looks at the device, or the gaze model or the field of view is far off. For a large device, such as a "
            "monitor, raise --max-offset."
        )
    if radius > _span_mm(settings.max_offset, clusters.distance):
        raise NoContactCluster(
            f"the gaze points form no compact cluster near the camera: half of the nearest one lies over {radius:.0f} "
            f"mm from its centre, which is too wide for a --max-offset of {settings.max_offset:g} degrees"
        )
    elsewhere = np.sum((clusters.label == 0) & (apart > _ELSEWHERE * radius))
    if elsewhere < max(_LEAST_ELSEWHERE * usable, _LEAST_NEIGHBOURS):
        raise NoContactCluster(
            f"there is nothing but the cluster near the camera: {elsewhere} of {usable} gaze points lie well outside "
            "it, too few to learn what looking away is like. Add recordings in which people also look elsewhere."
        )
    # Shut or hidden eyes can gather at the model's mean answer, and pass for the device.
    sizes = np.bincount(clusters.cluster[clusters.cluster != NOISE])
    largest = np.median(clusters.points[clusters.cluster == sizes.argmax()], axis=0)
    if sizes.argmax() and np.hypot(*largest) <= _span_mm(settings.max_offset, clusters.distance):
        log.warning(
            "the cluster that is taken for the device has %d gaze points, but a larger one of %d also lies near the "
            "camera. If the larger one is the device, raise --min-cluster above %.2f.",
            sizes[0],
            sizes.max(),
            sizes[0] / usable,
        )


def _span_mm(degrees: float, distance_mm: float) -> float:
    return float(distance_mm * np.tan(np.radians(degrees)))
