"""Making a master of XGaze, and cutting from it, against the raw data and the official procedure."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2

import gazeprep
from bench import baselines, full_size
from bench.build import ours, theirs
from bench.harness import Bench, Table, command, measure, times
from bench.inputs import release
from gazeprep.pipeline.cluster import local_cluster


def run(bench: Bench) -> Iterator[Table]:
    cv2.setNumThreads(1)
    raw = release(bench, "xgaze")
    rows = baselines.annotations("xgaze", raw)
    raw_bytes = sum(len(Path(row["path"]).read_bytes()) for row in rows)  # which also brings them into the cache
    official = theirs(bench, "xgaze", rows, None)
    table = Table(
        "XGaze, CPU ms per sample", ["Job", "Samples", "ms", "Against `both` from raw", "Against the official"]
    )
    with local_cluster(1) as scheduler:

        def per_row(source: Path, **options) -> tuple[float, Path]:
            cost, store = ours(bench, "xgaze", scheduler, source, **options)
            return 1000 * cost.cpu / len(gazeprep.open_store(store)), store

        per_row(raw, cameras="cam00", mode="crop", detector="insightface")  # imports and the model
        both = per_row(raw)[0]
        making, master = per_row(raw, mode="master")
        master = master.rename(bench.fresh("master"))
        share = gazeprep.open_store(master).size() / raw_bytes
        table.add("`both` from raw", len(rows), both, "", f"{official / both:.1f}x")
        table.add(
            f"`master`: {share:.1%} of the raw bytes", len(rows), making, f"{making / both:.2f} times the cost", ""
        )

        many = full_size.xgaze(bench, 2, bench.count(40, 2), 1)
        options = {"mode": "master", "scheduler": scheduler, "progress": False}
        large = bench.made("master-large", lambda out: gazeprep.build("xgaze", many, out, **options))
        for source in (master, large):
            cut = per_row(source)[0]
            samples = len(gazeprep.open_store(source))
            table.add("`both` from a master", samples, cut, times(both / cut), times(official / cut))
        for name, more in {
            "at 448 px": {"size": 448},
            "with `insightface`": {"detector": "insightface", "landmarks": 5},
        }.items():
            from_raw, cut = per_row(raw, **more)[0], per_row(master, **more)[0]
            table.add(f"The same {name}", len(rows), cut, f"{from_raw / cut:.1f}x, with those options", "")
    yield table

    table = Table("`gazeprep build --raw MASTER` with two workers, seconds", ["Samples", "Wall", "CPU"])
    for source in (master, large):
        cost = measure(partial(command, "build", "xgaze", "--raw", source, "--out", bench.fresh("cut"), "--workers", 2))
        table.add(len(gazeprep.open_store(source)), cost.wall, cost.cpu)
    yield table
