"""How far a detector's poses and landmarks lie from the annotated ones, measured on a sample before a build."""

import logging
from dataclasses import replace

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.release import Release
from gazeprep.datasets.self_checks import median_check
from gazeprep.datasets.table import Check
from gazeprep.errors import GazeprepError
from gazeprep.geometry import geodesic_distance
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.plan import NONE, Plan
from gazeprep.pipeline.tasks import Task, divide
from gazeprep.pipeline.worker_detector import WorkerDetector
from gazeprep.recipe import Recipe
from gazeprep.views.cutting import Cutter
from gazeprep.views.faces import landmark_gaps_mm

log = logging.getLogger(__name__)
_SAMPLE = 48
_POSE_LIMIT_DEGREES = 45  # sound fits have been measured 20 degrees from ETH-XGaze's poses
_LANDMARK_LIMIT_MM = 25  # an eye's two corners are 29 mm apart, so a point that is taken for another exceeds it


def require_small_gaps(workers: Workers, plan: Plan, release: Release, detector: WorkerDetector, build: str) -> None:
    """Log the median gaps on rows spread over the whole plan. `build` names the build, as for `Task.table`.

    Raises:
        GazeprepError: A gap is so large that the detector's points, or the annotations, must be misread.
    """
    rows = np.flatnonzero(plan.rows["source"] != NONE)
    sample = np.unique(rows[np.linspace(0, len(rows) - 1, _SAMPLE).astype(int)])
    recipe = replace(plan.recipe, box_noise=0.0, occlusion=0.0)
    results = workers.map(measure_gaps, (release, recipe, detector, build), divide(plan, sample, 1, workers.count))
    gaps = [gap for _, of_task in results for gap in of_task]
    if not gaps:
        return
    degrees, millimetres = (np.array(values) for values in zip(*gaps, strict=True))
    by_point = [check for gap in millimetres.T for check in _check("worst landmark", gap, _LANDMARK_LIMIT_MM, "mm")]
    checks = _check("head pose", degrees, _POSE_LIMIT_DEGREES, "degrees")
    checks += sorted(by_point, key=lambda check: check.value)[-1:]
    found = "; ".join(f"{check.name} {check.value:.1f} {check.unit} (limit {check.limit:g})" for check in checks)
    summary = f"The detector against the annotations, as medians of {len(gaps)} faces: {found}."
    if any(check.contradicts for check in checks):
        raise GazeprepError(
            f"{summary} Views framed by {detector.title} would be wrong, or else the annotations of {release.root} "
            "are. Nothing was written. Try --landmarks 5 or another --detector-model, and look at the report of a "
            "store built with --detector gt."
        )
    if checks:
        log.info("%s", summary)


def measure_gaps(shared: tuple[Release, Recipe, WorkerDetector, str], task: Task) -> list[tuple[float, Array]]:
    """For each of a task's faces that is found, the pose's gap in degrees and the landmarks' in millimetres."""
    release, recipe, detector, build = shared
    table = task.table(release, np.arange(len(task.rows)), build)
    table = table.take(finite_rows(table["head"]) | finite_rows(table["keypoints"]))
    if not len(table):
        return []
    cutter = Cutter(table, recipe, detector.load())
    gaps = []
    for row, cut in enumerate(cutter.cut_all(release.frames(table))):
        if "detection/head" in cut.arrays:
            degrees = np.degrees(geodesic_distance(cut.arrays["detection/head"], table["head"][row]))
            points = cut.arrays.get("detection/landmarks", cut.arrays["detection/keypoints"])
            annotated = cutter.table["keypoints"][row]
            gaps.append((float(degrees), landmark_gaps_mm(points, annotated, cut.arrays["detection/bbox"])))
    return gaps


def _check(name: str, gaps: Array, limit: float, unit: str) -> list[Check]:
    return median_check(name, "the sample", gaps[~np.isnan(gaps)], limit, unit, True)
