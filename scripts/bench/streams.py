"""The memory of `predict` over twenty minutes of video."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import psutil

import gazeprep
from bench.harness import Bench, Table
from gazeprep.synth import Camera, Subject, VideoWriter, render

_FOV, _FPS = 60, 25


def run(bench: Bench) -> Iterator[Table]:
    raw = bench.made("live-raw", lambda path: gazeprep.synthesize("mpii", path, subjects=1, frames=8, scale=0.5))
    options = {"fov": _FOV, "detector_model": bench.pack, "landmarks": 5}
    count = bench.count(30_000, 1000)
    store = bench.made(
        "live-32.zarr", lambda path: gazeprep.build("mpii", raw, path, size=32, workers=1, progress=False)
    )
    tiny = {"backbone": "test_resnet", "pretrained": False, "epochs": 1, "batch_size": 4, "progress": False}
    trained = bench.made("live-run", lambda path: gazeprep.train(store, path, **tiny))
    model = bench.made("live-model", lambda path: gazeprep.export_model(trained, path / "m.onnx")) / "m.onnx"
    video = bench.made(f"live-video-{count}", lambda path: _film(path, count)) / "long.mp4"
    header = ["Source", "MB after a quarter", "MB at the end", "Slope, MB per hour"]
    table = Table(f"Memory of `predict` over {count:,} frames at {_FPS} a second, writing its table", header)
    for name in ("A video, with its overlay", "A camera, for which that file stands in"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            job = pool.submit(_watch_memory, model, video, "camera" in name, bench.fresh("live"), options)
            frames, megabytes = job.result()[:, count // 4 :]
        table.add(name, megabytes[0], megabytes[-1], round(np.polyfit(frames, megabytes, 1)[0] * 3600 * _FPS, 2))
    yield table


def _film(folder: Path, count: int) -> None:
    """A face that sways. It is small, since only the number of frames matters."""
    folder.mkdir()
    frame = render(Subject(0), Camera.from_fov(_FOV, 320, 180), np.eye(3), np.array([0, 0, 600.0]), np.zeros(3))
    with VideoWriter(folder / "long.mp4", (320, 180), _FPS) as video:
        for number in range(count):
            video.write(np.roll(frame, round(60 * np.sin(number / 40)), axis=1))


def _watch_memory(model: Path, video: Path, as_camera: bool, out: Path, options: dict) -> np.ndarray:
    """Each frame's number, and the resident megabytes after it."""
    process, capture, answer = psutil.Process(), cv2.VideoCapture(str(video)), gazeprep.Predictor.answer
    megabytes, numbers = np.full(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), np.nan), iter(range(10**9))

    def answer_and_measure(predictor, faces):
        megabytes[next(numbers)] = process.memory_info().rss / 1e6
        return answer(predictor, faces)

    with (
        mock.patch.object(gazeprep.Predictor, "answer", answer_and_measure),
        mock.patch.object(cv2, "VideoCapture", lambda _: capture),
    ):
        source = 0 if as_camera else video
        gazeprep.predict(model, source, out, follow=True, overlay=not as_camera, keep=False, progress=False, **options)
    return np.stack([np.arange(len(megabytes)), megabytes])
