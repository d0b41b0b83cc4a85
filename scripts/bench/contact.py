"""Fitting an eye-contact detector on many frames."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from bench.harness import Bench, Table, measure

_FEATURES = 512
_TARGETS = np.array([(0, 70), (-260, 60), (250, -80), (30, 340), (-120, -220)])


def run(bench: Bench) -> Iterator[Table]:
    frames = bench.count(100_000, 2000)
    header = ["settings", "fit, s", "predict, s", "peak MB with the input", "agreement"]
    table = Table(f"Eye contact on {frames:,} frames of {_FEATURES} features", header)
    for name, settings in (("default", {}), ("the paper's", {"margin": 0, "components": 0, "kernel": "linear"})):
        # A process of its own, so that the peak is this fit's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            table.add(name, *pool.submit(_fit, frames, settings).result())
    yield table


def _fit(frames: int, settings: dict[str, object]) -> tuple[float, float, int, str]:
    from gazeprep.contact import EyeContactDetector

    rng = np.random.default_rng(0)
    target = rng.choice(len(_TARGETS), frames, p=[0.4, 0.15, 0.15, 0.15, 0.15])
    # Overlapping clusters and noisy features, as they give an SVM the most work.
    point = _TARGETS[target] + rng.normal(0, 50, (frames, 2))
    origin = rng.normal([0, 0, 470], 40, (frames, 3))
    gaze = np.column_stack([point + rng.normal(0, 25, (frames, 2)), np.zeros(frames)]) - origin
    causes = np.column_stack([point / 100, rng.normal(size=(frames, 12))]).astype(np.float32)
    features = rng.standard_normal((frames, _FEATURES), np.float32)
    features += causes @ rng.normal(0, 0.4, (causes.shape[1], _FEATURES)).astype(np.float32)
    np.maximum(features, 0, out=features)

    detector, predicted = EyeContactDetector(**settings), []
    fit = measure(lambda: detector.fit(features, origin, gaze))
    predict = measure(lambda: predicted.append(detector.predict(features)))
    # Linux's own count, since getrusage would include the parent's peak.
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return fit.wall, predict.wall, round(peak / 1e6), f"{np.mean(predicted[0] == (target == 0)):.0%}"
