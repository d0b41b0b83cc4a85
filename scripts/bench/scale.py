"""Time and memory with annotations at true size, and the other commands on small and large stores."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import gazeprep
from bench import full_size
from bench.harness import Bench, Table, command, measure
from bench.inputs import release

HEADER = ["Build, two workers", "Rows", "First shard, s", "In all, s", "CPU, s", "Driver, MB", "Largest worker, MB"]


def watch(arguments: list, out: Path, stop_after: int | None = None) -> list:
    """Seconds to the first shard and in all, the CPU seconds, and the peak MB of the driver and of a worker."""
    began, first, peaks = time.perf_counter(), None, [0, 0]
    cpu: dict[int, float] = {}  # sampled, since nobody reaps the workers of a killed driver
    line = [sys.executable, "-m", "gazeprep", *map(str, arguments), "--workers", "2"]
    with psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in (driver, *driver.children())}
                peaks[0] = max(peaks[0], driver.memory_info().rss)
                peaks[1] = max([peaks[1], *(child.memory_info().rss for child in driver.children())])
            if first is None and any(out.glob("crop/image/c.*")):
                first = time.perf_counter() - began
            if stop_after and len(list(out.glob("crop/image/c.*"))) >= stop_after:
                driver.kill()
                driver.wait()
            time.sleep(0.2)
    if first is None or (driver.returncode and not stop_after):
        raise RuntimeError(f"failed: {' '.join(line)}")
    in_all = "stopped" if stop_after else time.perf_counter() - began
    return [first, in_all, sum(cpu.values()), *(peak // 10**6 for peak in peaks)]


def run(bench: Bench) -> Iterator[Table]:
    table = Table("Scale", HEADER)
    subjects, frames = bench.count(80, 2), bench.count(525, 5)
    # One view in JPEG, since the build first asks for room for all its rows: 32 GB.
    raw = full_size.xgaze(bench, subjects, frames, 1)
    arguments = ["build", "xgaze", "--raw", raw, "--mode", "crop", "--codec", "jpeg"]
    out = bench.fresh("xgaze")
    table.add("XGaze, 6000 x 4000", f"{18 * subjects * frames:,}", *watch([*arguments, "--out", out], out, 4))
    for subjects in (2, 20):
        frames = bench.count(100, 2)
        arguments, out = (
            ["build", "xgaze", "--raw", full_size.xgaze(bench, subjects, frames, 0.1)],
            bench.fresh("xgaze"),
        )
        table.add("XGaze, 600 x 400", f"{18 * subjects * frames:,}", *watch([*arguments, "--out", out], out))
    builds = {"mpii": ["build", "mpii", "--raw", release(bench, "mpii"), "--out", bench.fresh("small")]}
    command(*builds["mpii"])
    if bench.shared:
        out = bench.fresh("large")
        builds["eve"] = ["build", "eve", "--raw", full_size.eve(bench), "--mode", "crop", "--size", 16, "--out", out]
        measured = watch(builds["eve"], out)
        table.add(
            "EVE, all clips at 192 x 108, `--mode crop --size 16`", f"{len(gazeprep.open_store(out)):,}", *measured
        )
    yield table
    yield planning(bench, bench.count(1474, 3))
    yield commands(bench, builds)


def planning(bench: Bench, subjects: int) -> Table:
    """A build of this many of GazeCapture's 1,474 subjects, at their mean length, up to its first shard."""
    table, frames, out = Table("Planning GazeCapture", HEADER), 1659, bench.fresh("capture")
    raw = full_size.gazecapture(bench, subjects, frames)
    # Small patches, or the build would first ask for hundreds of gigabytes of room.
    arguments = ["build", "gazecapture", "--raw", raw, "--size", 16, "--codec", "jpeg", "--out", out]
    table.add(f"{subjects:,} subjects", f"{subjects * frames:,}", *watch(arguments, out, 1))
    return table


def commands(bench: Bench, builds: dict[str, list]) -> Table:
    columns = [timings(bench, dataset, build) for dataset, build in builds.items()]
    sizes = [f"{len(gazeprep.open_store(build[-1])):,} rows" for build in builds.values()]
    table = Table("Other commands, wall seconds", ["Command", *sizes])
    for name in columns[0]:
        table.add(name, *(column[name] for column in columns))
    return table


def timings(bench: Bench, dataset: str, build: list) -> dict[str, float]:
    raw, store = build[3], build[-1]
    dataset_class = gazeprep.GazeDataset  # imports torch, which is not what is timed
    jobs = {
        "`GazeDataset(store)`": partial(dataset_class, store),
        "`info`": partial(command, "info", store),
        "`verify`": partial(command, "verify", store),
        "`report`": partial(command, "report", store, "--raw", raw, "--out", bench.fresh("report.html")),
        "`check`, one subject": partial(
            command, "check", dataset, "--raw", raw, "--subjects", gazeprep.open_store(store).spans()[0].subject
        ),
        "`build` again, nothing to do": partial(command, *build),
        "`convert --codec jpeg`": partial(command, "convert", store, bench.fresh("converted"), "--codec", "jpeg"),
    }
    return {name: measure(job).wall for name, job in jobs.items()}


if __name__ == "__main__":  # the planning alone: python -m bench.scale FOLDER SUBJECTS, from scripts/
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    print(planning(Bench(Path(sys.argv[1]).resolve(), None, False), int(sys.argv[2])))
