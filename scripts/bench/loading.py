"""The Loader beside FFCV, WebDataset and HDF5; its threads; and what the JPEG codec costs."""

import csv
import itertools
import resource
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

import gazeprep
from bench import peers
from bench.harness import Bench, Cost, Table, measure, times
from bench.inputs import release
from bench.peers import BATCH, write_lzf
from bench.quality import photo_patches, psnr
from gazeprep.store.codecs import decode_image, encode_image

# By the patch's size, the rows of a store: each is many times the processor's cache.
_ROWS = {64: 16384, 224: 4096, 448: 2048}
_LEAST_SECONDS, _TURNS = 0.7, 5


def photo_store(bench: Bench, size: int, codec: str) -> Path:
    """Squares of the photographs, each at a place of its own. None is enlarged, so all have real detail."""

    def make(path: Path) -> None:
        rng, count = np.random.default_rng(size), bench.count(_ROWS[size], 2 * BATCH)
        photos = [cv2.imread(str(file)) for file in sorted(bench.shared.glob("faces/*.jpg"))]
        raw = bench.fresh("photographs")
        raw.mkdir()
        with (raw / "labels.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["path", "box_x1", "box_y1", "box_x2", "box_y2", "gaze_pitch_deg", "gaze_yaw_deg"])
            for row in range(count):
                photo = photos[row % len(photos)]
                side = rng.integers(max(size, 300), min(photo.shape[:2]))
                top, left = rng.integers(np.subtract(photo.shape[:2], side))
                patch = cv2.resize(
                    photo[top : top + side, left : left + side], (size, size), None, 0, 0, cv2.INTER_AREA
                )
                cv2.imwrite(f"{raw}/{row}.bmp", patch)
                table.writerow([f"{row}.bmp", -0.5, -0.5, size - 0.5, size - 0.5, *rng.uniform(-20, 20, 2)])
        gazeprep.build("custom", raw / "labels.csv", path, mode="crop", size=size, fov=60, progress=False)
        bench.fresh("photographs")

    lossless = bench.made(f"photographs-{size}", make)
    if codec == "lz4":
        return lossless
    return bench.made(
        f"photographs-{size}-jpeg", lambda it: gazeprep.convert(lossless, it, codec=codec, progress=False)
    )


def costs_per_sample(bench: Bench, loaders: dict[object, Iterable], samples: dict[object, int]) -> dict[object, Cost]:
    """Microseconds, the least of several turns of whole epochs. In turns, so that a busy moment spares none."""

    def epochs(loader: Iterable, count: int) -> None:
        for _ in range(count):
            deque(loader, maxlen=0)

    counts, costs = {}, {name: [] for name in loaders}
    for name, loader in loaders.items():
        epochs(loader, 1)  # starts workers, compiles, and fills the system's cache
        counts[name] = bench.count(int(_LEAST_SECONDS / measure(lambda it=loader: epochs(it, 1)).wall) + 1, 1)
    for _, (name, loader) in itertools.product(range(bench.count(_TURNS, 1)), loaders.items()):
        cost = measure(lambda it=loader, count=counts[name]: epochs(it, count))
        costs[name].append(np.array([cost.cpu, cost.wall]) * 1e6 / (counts[name] * samples[name]))
    return {name: Cost(*np.min(turns, axis=0).tolist()) for name, turns in costs.items()}


def share_under_gil(loader: Iterable, seconds: float) -> float:
    """The share of the time in which iterating holds the GIL, by a second thread that wakes a thousand times a second.

    The system counts how often that thread waits: once for its sleep, and again if it then finds the GIL taken.
    """
    found_taken = []

    def probe() -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            time.sleep(0.001)
            found_taken.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - waits > 1)

    thread = threading.Thread(target=probe)
    thread.start()
    while thread.is_alive():
        deque(loader, maxlen=0)
    return max(sum(found_taken), 1) / len(found_taken)


def _loaders(bench: Bench) -> Iterator[Table]:
    from torch.utils.data import DataLoader

    header = ["Patches", "`Loader`", "FFCV", "WebDataset", "LZF HDF5", "Ours in a `DataLoader`"]
    beside = Table(
        "CPU µs per sample, with two threads or workers", [*header, "Cost against FFCV", "Speed against HDF5"]
    )
    header = ["Patches", "CPU µs, one thread", "FFCV's", "Samples/s, one thread", "Two", "Two against one"]
    threads = Table("The `Loader`'s threads", [*header, "Under the GIL", "Bound on the gain of threads"])
    for size in _ROWS:
        lossless = gazeprep.open_store(photo_store(bench, size, "lz4"))
        hdf5 = peers.hdf5(lossless, bench.fresh("peer.h5"))
        for codec in ("lz4", "jpeg"):
            dataset, jpeg = gazeprep.GazeDataset(photo_store(bench, size, codec)), codec == "jpeg"
            loaders = {("ours", n): gazeprep.Loader(dataset, BATCH, shuffle=True, threads=n) for n in (1, 2)}
            passes = bench.count(2 if jpeg else 16, 2)
            if find_spec("ffcv"):
                ffcv = peers.ffcv(lossless, bench.fresh("peer.beton"), jpeg, passes)
                loaders |= {("ffcv", n): ffcv(n) for n in (1, 2)}
            if find_spec("webdataset"):
                loaders["webdataset", 2] = peers.webdataset(lossless, bench.fresh("peer-tars"), jpeg)(2)
            if not jpeg:
                loaders["hdf5", 2] = hdf5(2)
            loaders["torch", 2] = DataLoader(dataset, BATCH, shuffle=True, num_workers=2, persistent_workers=True)
            samples = {key: len(dataset) * (passes if key[0] == "ffcv" else 1) for key in loaders}
            costs = costs_per_sample(bench, loaders, samples)
            del loaders  # ends the workers

            name, cpu = f"{size} px, {'JPEG' if jpeg else 'lossless'}", {key: cost.cpu for key, cost in costs.items()}
            beside.add(
                name,
                *(cpu.get((peer, 2), "") for peer in ("ours", "ffcv", "webdataset", "hdf5", "torch")),
                times(cpu["ours", 2] / cpu["ffcv", 2]) if ("ffcv", 2) in cpu else "",
                "" if jpeg else times(cpu["hdf5", 2] / cpu["ours", 2]),
            )
            one, two = (1e6 / costs["ours", n].wall for n in (1, 2))
            held = share_under_gil(gazeprep.Loader(dataset, BATCH, shuffle=True, threads=0), bench.count(2, 1))
            gain, bound = times(two / one), f"{1 / held:.0f}x"
            threads.add(name, cpu["ours", 1], cpu.get(("ffcv", 1), ""), one, two, gain, f"{held:.0%}", bound)
    yield beside
    yield threads


def _jpeg_quality(bench: Bench) -> Table:
    path = gazeprep.build("mpii", release(bench, "mpii"), bench.fresh("lz4"), mode="norm", progress=False)
    images = gazeprep.open_store(path)["norm/image"]
    lzf_bytes = write_lzf(bench.fresh("lzf.h5"), images)
    table = Table("`--codec jpeg`", ["Patches", "Share of LZF HDF5", "Lowest PSNR, dB", "Median"])
    sets = {"synthetic, with sensor noise": (images, lzf_bytes)}
    if bench.shared:
        photos = [patch for _, patch, _ in photo_patches(bench.shared)]
        sets["photographs"] = photos, write_lzf(bench.fresh("photos.h5"), photos)
    for name, (patches, plain_bytes) in sets.items():
        chunks = [encode_image(patch := patches[index], "jpeg") for index in range(len(patches))]
        quality = [
            psnr(decode_image(chunk, "jpeg", np.empty_like(patch)), patches[i]) for i, chunk in enumerate(chunks)
        ]
        table.add(name, sum(map(len, chunks)) / plain_bytes, min(quality), float(np.median(quality)))
    return table


def run(bench: Bench) -> Iterator[Table]:
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if bench.shared:
        yield from _loaders(bench)
    else:
        print("The loaders are timed on photographs: set GAZEPREP_TEST_DATA.", file=sys.stderr)
    yield _jpeg_quality(bench)
