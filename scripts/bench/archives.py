"""Building from archives against building from their folder, and indexing as many members as GazeCapture has."""

import io
import struct
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gazeprep
from bench.build import ours
from bench.harness import Bench, Table, measure
from bench.inputs import release
from gazeprep.pipeline.cluster import local_cluster

_PER_SUBJECT = 1670
_INDEX = """
import pathlib, sys
from gazeprep._util.archives import shared_indexes, through_archives
with shared_indexes(through_archives(pathlib.Path(sys.argv[1]))):
    print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def run(bench: Bench) -> Iterator[Table]:
    yield from (against_the_folder(bench, dataset) for dataset in ("mpii", "gazecapture"))
    yield indexing(bench)


def against_the_folder(bench: Bench, dataset: str) -> Table:
    folder = release(bench, dataset)
    writers = {"plain.tar": _tar, "deflated.zip": _zip, "by-subject.tar": _tar_by_subject}
    raws = {"folder": folder}
    raws |= {name: bench.made(f"{dataset}-{name}", partial(write, folder)) for name, write in writers.items()}
    header = ["`--raw`", "Samples", "ms", "Against the folder", "Rerun"]
    table = Table(f"{dataset} from archives, CPU ms per sample", header)
    options = {"supplement": next(folder.glob("*.h5"), None)}  # GazeCapture's, which is in no subject's folder
    with local_cluster(1) as scheduler:
        ours(bench, dataset, scheduler, folder, stride=50)  # imports
        costs: dict[str, list[tuple[float, float]]] = {name: [] for name in raws}
        for _ in range(bench.count(3, 1)):  # in turns, so that a busy spell meets all alike
            for name, raw in raws.items():
                cost, store = ours(bench, dataset, scheduler, raw, **options)
                again = partial(gazeprep.build, dataset, raw, store, scheduler=scheduler, progress=False, **options)
                samples = len(gazeprep.open_store(store))
                costs[name].append((1000 * cost.cpu / samples, 1000 * measure(again).cpu / samples))
    for name in raws:
        first, rerun = min(costs[name])
        table.add(name, samples, first, f"{first / min(costs['folder'])[0] - 1:+.0%}", rerun)
    return table


def indexing(bench: Bench) -> Table:
    count = bench.count(2_460_000, 20_000)
    table = Table(f"Indexing {count:,} empty members", ["Archive", "CPU seconds", "Peak MB"])
    for name, write in {"many.zip": _empty_zip, "many.tar": _empty_tar}.items():
        path, peaks = bench.made(name, partial(write, count)), []
        program = [sys.executable, "-c", _INDEX, path]
        cost = measure(lambda: peaks.append(int(subprocess.check_output(program))))  # noqa: B023
        table.add(name, cost.cpu, peaks[0] // 1000)
    return table


def _zip(folder: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))


def _tar(folder: Path, path: Path) -> None:
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder, folder.name)


def _tar_by_subject(folder: Path, path: Path) -> None:
    with tarfile.open(path, "w") as outer:
        for subject in sorted(entry for entry in folder.iterdir() if entry.is_dir()):
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as inner:
                inner.add(subject, subject.name)
            member = tarfile.TarInfo(f"{subject.name}.tar.gz")
            member.size = packed.tell()
            outer.addfile(member, io.BytesIO(packed.getvalue()))


def _names(count: int) -> Iterator[bytes]:
    return (b"%05d/frames/%05d.jpg" % divmod(number, _PER_SUBJECT) for number in range(count))


def _empty_zip(count: int, path: Path) -> None:
    """Only the directory, which is all that indexing reads. `zipfile` would need gigabytes to write it."""
    with path.open("wb") as file:
        file.writelines(struct.pack("<4s24xH16x", b"PK\1\2", len(name)) + name for name in _names(count))
        file.write(struct.pack("<4s6xH10x", b"PK\5\6", count % 2**16))


def _empty_tar(count: int, path: Path) -> None:
    template = tarfile.TarInfo("").tobuf(tarfile.GNU_FORMAT)
    checksum = int(template[148:154], 8)
    with path.open("wb") as file:
        for name in _names(count):
            file.write(name + template[len(name) : 148] + b"%06o" % (checksum + sum(name)) + template[154:])
        file.write(bytes(1024))
