"""Builds against the existing scripts, per core."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import gazeprep
from bench import baselines
from bench.harness import Bench, Cost, Table, command, measure, times
from bench.inputs import release, tripled
from gazeprep.pipeline.cluster import local_cluster

# Dataset, mode, detector, and whether the decoder's floor is measured too.
JOBS = [
    ("xgaze", "both", "gt", True),
    ("xgaze", "crop", "insightface", False),
    ("mpii", "norm", "gt", False),
    ("mpii", "crop", "insightface", False),
    ("eve", "crop", "insightface", False),
    ("eyediap", "crop", "insightface", False),
    ("eve", "both", "gt", True),
    ("eyediap", "both", "gt", True),
]
FULL_ROWS = {"xgaze": 1_083_492, "mpii": 37_667, "eve": 1_001_520, "eyediap": 29_400}  # at most, by default protocol


def run(bench: Bench) -> Iterator[Table]:
    cv2.setNumThreads(1)
    yield from per_core(bench)
    yield scaling(bench)
    yield start_up(bench)
    yield rotations(bench)


def ours(bench: Bench, dataset: str, scheduler: str, raw: Path | None = None, **options) -> tuple[Cost, Path]:
    raw, out = raw or release(bench, dataset), bench.fresh("store")
    options |= {"detector_model": bench.pack, "scheduler": scheduler, "progress": False}
    return measure(partial(gazeprep.build, dataset, raw, out, **options)), out


def theirs(bench: Bench, dataset: str, rows: list[dict], app) -> float:
    """CPU ms per sample."""
    if app:  # the stock detector is slow and costs the same on every sample, so it gets a quarter of them
        rows = rows[::4] if rows[0]["position"] < 0 else rows[: len(rows) // 4 or 1]
    samples = baselines.cropped(rows, app) if app else baselines.normalized(rows, undistort=dataset == "mpii")
    return 1000 * measure(partial(baselines.write_hdf5, bench.fresh("baseline.h5"), len(rows), samples)).cpu / len(rows)


def per_core(bench: Bench) -> Iterator[Table]:
    table = Table("CPU ms per sample", ["Job", "Samples", "Baseline", "gazeprep", "Ratio", "Floor", "Above the floor"])
    projected = Table("Projected for the full dataset", ["Job", "Rows", "Core-hours", "GB"])
    app = baselines.stock_detector(bench.pack)
    with local_cluster(1) as scheduler:
        ours(bench, "eyediap", scheduler, mode="crop", detector="insightface", stride=500)  # imports and the model
        for dataset, mode, detector, with_floor in JOBS:
            name, rows = f"{dataset} `{mode}` `{detector}`", baselines.annotations(dataset, release(bench, dataset))
            for file in {row["path"] for row in rows}:
                Path(file).read_bytes()  # into the system's cache
            baseline = theirs(bench, dataset, rows, None if detector == "gt" else app)
            cost, store = ours(bench, dataset, scheduler, mode=mode, detector=detector)
            mine, floor_cells = 1000 * cost.cpu / len(rows), ["", ""]
            if with_floor:
                floor = 1000 * measure(partial(baselines.bare_decode, rows)).cpu / len(rows)
                floor_cells = [floor, f"{mine / floor - 1:+.0%}"]
            table.add(name, len(rows), baseline, mine, times(baseline / mine), *floor_cells)
            size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file()) / len(rows)
            full = FULL_ROWS[dataset]
            projected.add(name, f"{full:,}", full * mine / 3.6e6, full * size / 1e9)
    yield table
    yield projected


def scaling(bench: Bench) -> Table:
    table = Table("Two workers against one, wall seconds", ["Job", "Samples", "One", "Two", "Ratio"])
    for dataset in ("xgaze", "mpii", "eve"):
        raw, seconds = None if dataset == "xgaze" else tripled(bench, dataset), []
        for workers in (1, 2):
            with local_cluster(workers) as scheduler:
                ours(bench, "eyediap", scheduler, stride=100)
                cost, store = ours(bench, dataset, scheduler, raw)
                seconds.append(cost.wall)
        table.add(f"{dataset} `both` `gt`", len(gazeprep.open_store(store)), *seconds, times(seconds[0] / seconds[1]))
    return table


def start_up(bench: Bench) -> Table:
    raw = bench.made("raw-tiny", lambda path: gazeprep.synthesize("mpii", path, subjects=1, frames=1))
    build = ["build", "mpii", "--raw", raw, "--workers", "2", "--mode", "crop", "--detector-model", bench.pack]
    table = Table("Start-up, seconds", ["Command", "Wall", "CPU"])
    for name, arguments in [
        ("`--help`", ["--help"]),
        ("`build` of one picture, two workers", [*build, "--out", bench.fresh("a")]),
        ("the same with `insightface`", [*build, "--out", bench.fresh("b"), "--detector", "insightface"]),
    ]:
        cost = measure(partial(command, *arguments))
        table.add(name, cost.wall, cost.cpu)
    return table


def rotations(bench: Bench) -> Table:
    rng, K = np.random.default_rng(0), np.array([[1000.0, 0, 640], [0, 990, 360], [0, 0, 1]])
    corners = rng.uniform(0, 1000, (bench.count(10_000, 100), 2))
    boxes = np.concatenate([corners, corners + rng.uniform(50, 400, (len(corners), 1))], axis=1)
    theirs = 1e6 * measure(lambda: [baselines.aligned(box, K) for box in boxes]).cpu / len(boxes)
    mine = 1e6 * measure(lambda: [gazeprep.crop_rotation(boxes, K) for _ in range(100)]).cpu / len(boxes) / 100
    table = Table("CROp rotations, CPU µs per box", ["`align_vectors`", "gazeprep", "Ratio"])
    table.add(theirs, mine, times(theirs / mine))
    return table
