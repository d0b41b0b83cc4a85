"""A lab's own data: time and memory with long tables, and what the detector's fitted origin costs."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import gazeprep
from bench.harness import Bench, Table, cpu_seconds
from gazeprep.datasets.custom.columns import GROUPS
from gazeprep.geometry import angle_between

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.screen_recording import write_screen_recording

NUMBERS = [name for group in ("pinhole", "bbox", "gaze_deg", "origin", "head_deg") for name in GROUPS[group]]
TYPICAL = np.array([60, 60, 32, 24, 16, 8, 48, 40, 5, 5, 0, 0, 600, 0, 0, 0])


def write_long_tables(folder: Path, rows: int) -> None:
    """Two shuffled tables of 19 columns. One names pictures in a folder of rows / 10; the other's are all missing."""
    folder.mkdir()
    for number in range(rows // 10):
        if number % 1000:  # a file can have only so many links
            (folder / f"{number}.jpg").hardlink_to(folder / f"{number - number % 1000}.jpg")
        else:
            Image.new("RGB", (64, 48)).save(folder / f"{number}.jpg")
    rng, cells = np.random.default_rng(0), ",%.3f" * len(NUMBERS) + "\n"
    with (folder / "present.csv").open("w") as present, (folder / "missing.csv").open("w") as missing:
        for file in (present, missing):
            file.write(",".join(["path", "frame", "subject", *NUMBERS]) + "\n")
        for row in rng.permutation(rows).tolist():
            rest = f",{row},s{row // 1000}" + cells % tuple((TYPICAL + rng.random(len(NUMBERS))).tolist())
            present.write(f"{row // 10}.jpg{rest}")
            missing.write(f"{row}.png{rest}")


def until_first_shards(table: Path, out: Path) -> list:
    """The CPU seconds and the peak MiB of the driver and of a worker, until all is planned and 8 shards are written."""
    line = [sys.executable, "-m", "gazeprep", "build", "custom", "--raw", table, "--out", out]
    began, peaks = cpu_seconds(), [0, 0]
    with psutil.Popen([*line, "--mode", "crop", "--size", "16", "--workers", "1"], stderr=subprocess.DEVNULL) as driver:
        while len(list(out.glob("crop/image/c.*"))) < 8:
            if driver.poll() is not None:
                raise RuntimeError(f"the build of {table} ended early")
            with contextlib.suppress(psutil.NoSuchProcess):
                peaks[0] = max(peaks[0], driver.memory_info().rss)
                peaks[1] = max([peaks[1], *(child.memory_info().rss for child in driver.children())])
            time.sleep(0.1)
        cpu = cpu_seconds() - began
        driver.kill()
    return [cpu, *(peak >> 20 for peak in peaks)]


def long_tables(bench: Bench) -> Table:
    table = Table("Long tables", ["Rows", "Pictures", "CPU, s", "Driver, MiB", "Worker, MiB"])
    for rows in (bench.count(100_000, 10_000), bench.count(1_000_000, 20_000)):
        folder = bench.made(f"table-{rows}", partial(write_long_tables, rows=rows))
        for name in ("present", "missing"):
            table.add(f"{rows:,}", name, *until_first_shards(folder / f"{name}.csv", bench.fresh("long")))
    return table


def fitted_origin(bench: Bench) -> Table:
    folder = bench.fresh("screen")
    origin, gaze = write_screen_recording(folder, people=bench.count(20, 2), dots=5)
    options = {"detector": "insightface", "detector_model": bench.pack, "landmarks": 5, "workers": 1, "progress": False}
    path = gazeprep.build(
        "custom", folder / "log.csv", folder / "store", fov=60, screen=folder / "screen.toml", **options
    )
    store = gazeprep.open_store(path)
    offset = np.abs(store["camera/origin"][:] - origin)
    errors = {
        "Gaze, degrees": np.degrees(angle_between(store["camera/gaze"][:], gaze)),
        "Origin across the picture, mm": np.hypot(offset[:, 0], offset[:, 1]),
        "Origin in depth, mm": offset[:, 2],
    }
    table = Table(
        f"The fitted origin, on {len(store)} rendered frames", ["Error", "Mean", "95th percentile", "Largest"]
    )
    for name, values in errors.items():
        table.add(name, *map(float, (values.mean(), np.percentile(values, 95), values.max())))
    return table


def run(bench: Bench) -> Iterator[Table]:
    yield fitted_origin(bench)
    yield long_tables(bench)
