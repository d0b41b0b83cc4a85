"""Timing and tables."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Bench:
    work: Path  # inputs made here are kept between runs
    shared: Path | None  # the folder of GAZEPREP_TEST_DATA, with photographs and a detector
    quick: bool  # a fraction of the samples: shows that the section runs, not how fast

    @property
    def pack(self) -> str:
        return str(self.shared / "models" / "scrfd_2.5g") if self.shared else "buffalo_l"

    def count(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """An input, made by `make(path)` unless an earlier run finished it."""
        path, done = self.work / name, self.work / f"{name}.done"
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
        return path

    def fresh(self, name: str) -> Path:
        """A path with nothing at it, in an existing folder."""
        folder = self.work / "out" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder / name


@dataclass(frozen=True)
class Cost:
    cpu: float  # seconds over this process and all below it
    wall: float


def cpu_seconds() -> float:
    """Of this process and its descendants, living or ended."""
    ended = os.times()
    total = time.process_time() + ended.children_user + ended.children_system
    for child in psutil.Process().children(recursive=True):
        try:
            total += sum(child.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total


def measure(job: Callable[[], object], repeats: int = 1) -> Cost:
    """The least of `repeats` runs."""
    costs = []
    for _ in range(repeats):
        cpu, wall = cpu_seconds(), time.perf_counter()
        job()
        wall = time.perf_counter() - wall
        costs.append(Cost(cpu_seconds() - cpu, wall))
    return Cost(min(cost.cpu for cost in costs), min(cost.wall for cost in costs))


def command(*arguments: object) -> None:
    """Run gazeprep as a user does."""
    subprocess.run([sys.executable, "-m", "gazeprep", *map(str, arguments)], check=True, capture_output=True)


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}x"


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: list[Sequence[object]] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append(
            [f"{cell:{'.3g' if cell < 999 else '.0f'}}" if isinstance(cell, float) else cell for cell in cells]
        )

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join([f"### {self.title}", "", *("| " + " | ".join(map(str, line)) + " |" for line in lines), ""])
