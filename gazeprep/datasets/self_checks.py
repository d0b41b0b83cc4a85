"""The readers' geometric self-checks: the measures that they share, and what a failure costs."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.release import Source
from gazeprep.datasets.table import Check, Problem, Table
from gazeprep.geometry import angle_between, distort, project

_ENOUGH_FRAMES = 5  # the median of fewer may be one bad frame, which says nothing of the recording


def drop_contradicted(table: Table, file: str) -> Table:
    """A source's table, without any row if it fails a confirmed self-check. `file` is the source's, for the problem."""
    failed = [str(check) for check in table.checks if check.contradicts]
    if not failed:
        return table
    problem = Problem(file, None, "failed_self_check", "; ".join(failed), len(table))
    return Table(table.take(slice(0)).columns, table.skipped, [*table.problems, problem], table.checks, len(table))


@dataclass
class Verdict:
    """What the self-checks of a release's sources add up to. `build` and `check` both go by it."""

    kept: int = 0  # rows
    contradicted: int = 0  # rows that `drop_contradicted` took
    is_general: bool = False  # whether a check failed that is about all rows

    def add(self, source: Source, kept: int, contradicted: int, checks: list[Check]) -> None:
        """Count a source. One without a prefix is no recording, such as a part of a table, and its checks judge all."""
        self.kept += kept
        self.contradicted += contradicted
        self.is_general |= not source.prefix and any(check.contradicts for check in checks)

    @property
    def stops(self) -> bool:
        """Whether more than a third of the rows fail, so that the others are in doubt too."""
        return self.is_general or 2 * self.contradicted > self.kept

    def __str__(self) -> str:
        share = "the rows" if self.is_general else f"{self.contradicted} of the {self.contradicted + self.kept} rows"
        return f"{share} fail a self-check: their annotations contradict each other, so their labels would be wrong"


def median_check(name: str, where: str, errors: Array, limit: float, unit: str, confirmed: bool) -> list[Check]:
    """Check the median of one error per frame against a limit.

    Args:
        name: What is compared with what.
        where: The recording that the frames belong to.
        errors: (frames,) NaN counts as too large.
        limit: The greatest median that passes.
        unit: That of `errors` and `limit`.
        confirmed: Whether a failure costs the source's rows. Over fewer than five frames it only warns.

    Returns:
        One check, or none if there are no frames.
    """
    if not len(errors):
        return []
    median = float(np.sort(errors)[(len(errors) - 1) // 2])
    return [Check(name, where, median, limit, unit, confirmed and len(errors) >= _ENOUGH_FRAMES)]


def angle_check(name: str, where: str, a: Array, b: Array, limit: float, confirmed: bool) -> list[Check]:
    """`median_check` of the angle between the directions `a` and `b`, each (frames, 3), with `limit` in degrees."""
    return median_check(name, where, np.degrees(angle_between(a, b)), limit, "degrees", confirmed)


def share_check(name: str, where: str, odd: Array, percent: float) -> list[Check]:
    """Warn if more than `percent` of the frames are `odd` (frames,). The rest is as for `median_check`."""
    return [Check(name, where, 100 * float(odd.mean()), percent, "%", False)] if len(odd) else []


def reprojection_mm(points: Array, pixels: Array, K: Array, lens: Array) -> Array:
    """How far 3D points lie from their pixels, in millimetres, which mean the same for every camera.

    Args:
        points: (frames, n, 3) In camera-frame millimetres.
        pixels: (frames, n, 2) In the raw picture.
        K: (3, 3) or (frames, 3, 3) The camera matrix.
        lens: (5,) or (frames, 5) The distortion.

    Returns:
        (frames,) The mean distance, at the points' depth.
    """
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(distort(project(points, K), K, lens) - pixels, axis=-1)
        return (distance * np.abs(points[..., 2]) / K[..., 0, 0, None]).mean(axis=-1)
