"""pack, pull, diff, report and export, small and large, and the exports against plain loops."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import h5py
import numpy as np
import pandas as pd
from msgspec.structs import replace

import gazeprep
from bench.harness import Bench, Table, measure, times
from gazeprep._util.arrays import Array
from gazeprep.store.writer import LABEL_CHUNK, create_store, finish_store, write_labels

SIZE = 224
MANY_SUBJECTS = 100


def run(bench: Bench) -> Iterator[Table]:
    rows = bench.count(256, 32)
    make_raw = partial(gazeprep.synthesize, "mpii", subjects=1, frames=rows, scale=0.5, noise=1)
    raw = bench.made("sharing-raw", make_raw)

    def built(name: str, **options: object) -> Path:
        return bench.made(
            name, lambda out: gazeprep.build("mpii", raw, out, shard_size=rows, progress=False, **options)
        )

    def repeated(name: str, store: Path, copies: int, subjects: int) -> Path:
        return bench.made(name, partial(_repeat, store, copies=copies, subjects=subjects))

    small = built("sharing-small", mode="norm", size=SIZE)
    large = repeated("sharing-large", small, bench.count(32, 2), 8)
    yield _commands(bench, [small, large])
    yield _exports(bench, [small, large])

    copies = bench.count(3907, 100)
    many = repeated("sharing-many", built("sharing-tiny", size=16), copies, MANY_SUBJECTS)
    other = repeated("sharing-other", built("sharing-moved", size=16, box_noise=0.1), copies - 1, MANY_SUBJECTS)
    table = Table(f"Labels at scale: {rows * copies:,} rows of both views", ["command", "wall s", "peak MB"])
    predictions = pd.DataFrame({"key": gazeprep.open_store(many)["key"]})
    predictions[["gaze_pitch_rad", "gaze_yaw_rad"]] = np.random.default_rng(0).normal(0, 0.2, (len(predictions), 2))
    predictions.to_csv(csv := bench.fresh("predictions.csv"), index=False)
    for title, job in (
        ("`to_pandas`", lambda: gazeprep.open_store(many).to_pandas()),
        ("`score`, a DataFrame", lambda: gazeprep.score(predictions, many, "crop")),
    ):
        table.add(title, measure(job).wall, "")
    for title, arguments, status in (
        ("score, a CSV file", ("score", csv, many, "--frame", "crop"), 0),
        ("diff, equal stores", ("diff", many, many), 0),
        ("diff, other rows and crops", ("diff", many, other), 1),
        ("report", ("report", many, "--out", bench.fresh("many.html")), 0),
    ):
        peaks: list[float] = []
        cost = measure(lambda: peaks.append(_command(*arguments, status=status)))  # noqa: B023
        table.add(title, cost.wall, round(peaks[0]))
    yield table


def _commands(bench: Bench, stores: list[Path]) -> Table:
    table = Table(f"Sharing a norm store at {SIZE} px", ["command", "rows", "MB", "Python s", "command line s"])
    for store in stores:
        packed = gazeprep.pack(store, bench.fresh("packed.zip"), progress=False)
        rows, megabytes = len(gazeprep.open_store(store)), round(packed.stat().st_size / 1e6)
        with _served(store.parent) as url:
            # Each is the command's name, its source and its options.
            for title, (name, source, options) in {
                "pack": ("pack", store, {}),
                "pull, folder": ("pull", store, {}),
                "pull, zip": ("pull", packed, {}),
                "pull, folder over loopback HTTP": ("pull", f"{url}/{store.name}", {}),
                "diff, store and zip": ("diff", store, {}),
                "report": ("report", store, {}),
                "export, xgaze-h5": ("export", store, {"format": "xgaze-h5"}),
                "export, gazehub": ("export", store, {"format": "gazehub"}),
            }.items():
                call, flags = getattr(gazeprep, name), [f"--{option}={value}" for option, value in options.items()]
                flags += ["--out"] if name == "report" else []
                seconds = [
                    measure(partial(job, packed if name == "diff" else bench.fresh("result"))).wall
                    for job in (partial(call, source, **options), partial(_command, name, source, *flags))
                ]
                table.add(title, rows, megabytes, *seconds)
    bench.fresh("packed.zip")
    return table


def _exports(bench: Bench, stores: list[Path]) -> Table:
    table = Table(
        "Exports against a plain loop that reads the same way",
        ["format", "rows", "plain, samples/s", "export, samples/s", "by wall time", "by CPU time"],
    )
    plain: dict[str, Callable[[Path, Path], None]] = {"xgaze-h5": _plain_h5, "gazehub": _plain_gazehub}
    for store in stores:
        rows = len(gazeprep.open_store(store))
        for format, loop in plain.items():
            jobs = (partial(loop, store), partial(gazeprep.export, store, format=format, progress=False))
            theirs, ours = (
                min((measure(partial(job, bench.fresh("result"))) for _ in range(2)), key=lambda cost: cost.wall)
                for job in jobs
            )
            rates = round(rows / theirs.wall), round(rows / ours.wall)
            table.add(format, rows, *rates, times(theirs.wall / ours.wall), f"{theirs.cpu / ours.cpu:.2f}x")
    bench.fresh("result")
    return table


def _plain_h5(path: Path, out: Path) -> None:
    store = gazeprep.open_store(path)
    subjects, crcs, axis = store["subject"], store["norm/crc"], store["norm/head"][:, :, 2]
    labels = {
        "face_gaze": store["norm/pitchyaw"],
        "face_head_pose": np.stack([np.arcsin(axis[:, 1]), np.arctan2(axis[:, 0], axis[:, 2])], axis=1),
        "face_mat_norm": store["norm/rotation"],
        "frame_index": store["frame"][:, None],
        "cam_index": np.zeros((len(store), 1), int),
    }
    out.mkdir()
    for subject in np.unique(subjects):
        rows, shape = np.flatnonzero(subjects == subject), (SIZE, SIZE, 3)
        with h5py.File(out / f"{subject}.h5", "w") as file:
            file.update({name: values[rows] for name, values in labels.items()})
            patches = file.create_dataset(
                "face_patch", (len(rows), *shape), "u1", chunks=(1, *shape), compression="lzf"
            )
            for index, row in enumerate(rows):
                patches[index] = cv2.cvtColor(store.image("norm/image", row, crcs[row]), cv2.COLOR_RGB2BGR)


def _plain_gazehub(path: Path, out: Path) -> None:
    store = gazeprep.open_store(path)
    names = ("key", "subject", "norm/crc", "norm/gaze", "norm/pitchyaw", "norm/head", "norm/rotation", "camera/origin")
    lines: dict[str, list[str]] = {}
    (out / "Label").mkdir(parents=True)
    for row, (key, subject, crc, gaze, pitchyaw, head, rotation, origin) in enumerate(
        zip(*(store[name] for name in names), strict=True)
    ):
        if subject not in lines:
            lines[subject] = ["header"]
            (out / "Image" / subject / "face").mkdir(parents=True)
        name = f"{subject}/face/{len(lines[subject])}.jpg"
        cv2.imwrite(f"{out}/Image/{name}", cv2.cvtColor(store.image("norm/image", row, crc), cv2.COLOR_RGB2BGR))
        scale = np.array([1, 1, 600 / np.linalg.norm(origin)])
        angles = np.arctan2(head[0, 2], head[2, 2]), np.arcsin(head[1, 2])
        head_vector, rotation_vector = (cv2.Rodrigues(matrix)[0].ravel() for matrix in (head, rotation))
        values = (gaze, head_vector, pitchyaw[::-1], angles, rotation_vector, scale, scale * (rotation @ origin))
        lines[subject].append(" ".join([name, "none none", key, "left", *(",".join(map(str, v)) for v in values)]))
    for subject, own in lines.items():
        (out / "Label" / f"{subject}.label").write_text("\n".join(own))


def _repeat(source: Path, path: Path, copies: int, subjects: int) -> None:
    """A store of one shard, over and over under other keys. The shards are links, so they cost no space."""
    store = gazeprep.open_store(source)
    labels, rows = {name: store[name] for name in store.columns}, len(store)

    def batch(copy: int) -> dict[str, Array]:
        subject, frames = f"p{copy // -(-copies // subjects):03d}", np.arange(copy * rows, (copy + 1) * rows)
        keys = [f"mpii/{subject}/day01/webcam/{frame}" for frame in frames.tolist()]
        return labels | {"key": keys, "subject": [subject] * rows, "recording": ["day01"] * rows, "frame": frames}

    attrs = replace(store.attrs, rows=rows * copies, label_chunk=min(rows * copies, LABEL_CHUNK))
    scratch = path.with_suffix(".scratch")
    create_store(path, attrs, scratch)
    for name in store.recipe.images:
        for copy in range(copies):
            os.link(source / store.shard_file(name, 0), path / store.shard_file(name, copy))
    finish_store(path, replace(attrs, nodes=write_labels(path, attrs, map(batch, range(copies)))), store.log, scratch)
    shutil.rmtree(scratch)


def _command(*arguments: object, status: int = 0) -> float:
    """Runs the command line; returns its peak memory in MB."""
    # From a small process in between: a child's peak starts at the size of its parent.
    launcher = (
        "import resource, subprocess, sys; code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode; "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command = [sys.executable, "-Sc", launcher, sys.executable, "-m", "gazeprep", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status or "Error" in done.stderr:
        raise RuntimeError(done.stderr)
    return int(done.stdout) / (1e6 if sys.platform == "darwin" else 1e3)


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
