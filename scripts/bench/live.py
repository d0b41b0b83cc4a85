"""Frames in memory: preprocessing against the stock pipeline, and tracking."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

import gazeprep
from bench import baselines
from bench.harness import Bench, Table, measure, times
from gazeprep.detect.search import overlap
from gazeprep.geometry import geodesic_distance, intrinsics_from_fov
from gazeprep.geometry.face_models import XGAZE_KEYPOINTS, XGAZE_NOSE_TIP, eye_centres
from gazeprep.synth import Camera, Subject, render

_FOV, _FPS = 60, 25
_K = intrinsics_from_fov(_FOV, 1280, 720)
_FIVE_POINTS = np.concatenate([eye_centres(XGAZE_KEYPOINTS), [XGAZE_NOSE_TIP], XGAZE_KEYPOINTS[4:]])


def run(bench: Bench) -> Iterator[Table]:
    if bench.shared is None:
        return
    cv2.setNumThreads(1)
    raw = bench.made("live-raw", lambda path: gazeprep.synthesize("mpii", path, subjects=1, frames=8, scale=0.5))
    store = bench.made("live.zarr", lambda path: gazeprep.build("mpii", raw, path, workers=1, progress=False))
    options = {"fov": _FOV, "detector_model": bench.pack, "landmarks": 5}
    with av.open(bench.shared / "faces/conversation.mp4") as video:
        decoded = islice(video.decode(video=0), bench.count(433, 50))
        frames = [frame.to_ndarray(format="rgb24") for frame in decoded]
    yield _speed(bench, store, frames, options)
    yield _tracking(bench, store, frames, options)


def _stock(app, frames: list[np.ndarray]) -> None:
    """FaceAnalysis, then the steps of ETH-XGaze's demo for each face: PnP twice, and one warp."""
    focal = 960 * baselines.SIZE / 448
    patch_K = np.array([[focal, 0, baselines.SIZE / 2], [0, focal, baselines.SIZE / 2], [0, 0, 1]])
    for frame in frames:
        for face in app.get(frame):
            points = face.kps.astype(float)
            _, rotvec, origin = cv2.solvePnP(_FIVE_POINTS, points, _K, None, flags=cv2.SOLVEPNP_EPNP)
            _, rotvec, origin = cv2.solvePnP(_FIVE_POINTS, points, _K, None, rotvec, origin, True)
            distance = np.linalg.norm(origin)
            z = origin.ravel() / distance
            y = np.cross(z, cv2.Rodrigues(rotvec)[0][:, 0])
            y /= np.linalg.norm(y)
            warp = patch_K @ np.diag([1, 1, 300 / distance]) @ np.stack([np.cross(y, z), y, z]) @ np.linalg.inv(_K)
            cv2.warpPerspective(frame, warp, (baselines.SIZE, baselines.SIZE))


def _speed(bench: Bench, store: Path, frames: list[np.ndarray], options: dict) -> Table:
    table = Table("Preprocessing 720p frames in memory", ["Method", "Faces per frame", "CPU ms per frame", "Speed"])
    repeats, some = bench.count(3, 1), frames[:: bench.count(4, 5)]
    app, bgr = baselines.stock_detector(bench.pack), [frame[..., ::-1].copy() for frame in some]
    stock = measure(lambda: _stock(app, bgr), repeats).cpu / len(bgr)
    faces = float(np.mean([len(app.get(frame)) for frame in bgr]))
    table.add("`FaceAnalysis` and the official normalization", faces, 1000 * stock, "")
    for name, is_video, more in (
        ("`Preprocessor`, each frame alone", False, {}),
        ("The same with `small_faces`", False, {"small_faces": True}),
        ("`Preprocessor` on video", True, {}),
        ("The same with `small_faces`", True, {"small_faces": True}),
    ):
        cut, shown, counts = (
            gazeprep.Preprocessor.like(store, "norm", **options | more),
            frames if is_video else some,
            [],
        )
        cut(frames[0])

        def job(cut=cut, shown=shown, counts=counts, is_video=is_video) -> None:
            cut.reset()
            counts[:] = [len(cut(frame, time=n / _FPS if is_video else None)) for n, frame in enumerate(shown)]

        seconds = measure(job, repeats).cpu / len(shown)
        table.add(name, float(np.mean(counts)), 1000 * seconds, times(stock / seconds))
    return table


def _tracking(bench: Bench, store: Path, frames: list[np.ndarray], options: dict) -> Table:
    table = Table("Following faces", ["Measure", "Result"])
    cut = gazeprep.Preprocessor.like(store, **options)
    followed = [cut(frame, time=n / _FPS) for n, frame in enumerate(frames)]
    overlaps, turns, missed_for, longest = [], [], 0, 0
    for frame, faces in zip(frames, followed, strict=True):
        searched = cut(frame)
        best = [max((overlap(fresh.bbox, face.bbox) for face in faces), default=0) for fresh in searched]
        turns += [
            np.degrees(geodesic_distance(fresh.arrays["detection/head"], face.arrays["detection/head"]))
            for fresh in searched
            for face in faces
            if overlap(fresh.bbox, face.bbox) > 0.5
        ]
        overlaps += best
        missed_for = missed_for + 1 if min(best, default=1) < 0.4 else 0
        longest = max(longest, missed_for)
    table.add("Median IoU against a fresh search", float(np.median(overlaps)))
    table.add("Median difference of the five-point head pose, degrees", float(np.median(turns)))
    table.add("Longest time for which a face of that search is missing, s", longest / _FPS)

    camera, count, kept = Camera.from_fov(_FOV, 1280, 720), bench.count(100, 40), 0
    takes = bench.count(10, 1)
    for seed in range(takes):
        # One comes nearer and the other goes away, as they change sides.
        ends = np.array([[(-230, 0, 620), (330, 10, 1150)], [(300, 0, 950), (-250, 10, 700)]])
        paths = np.linspace(*ends + np.random.default_rng(seed).normal(0, 20, ends.shape), count)
        people, pairs = [Subject([seed, n]) for n in range(2)], set()
        cut.reset()
        for number, origins in enumerate(paths):
            frame, pixels = None, camera.pixels(origins)
            for n in np.argsort(-origins[:, 2]):
                frame = render(people[n], camera, np.eye(3), origins[n], np.zeros(3), background=frame)
            for face in cut(frame, time=number / _FPS):
                distances = np.linalg.norm(pixels - (face.bbox[:2] + face.bbox[2:]) / 2, axis=1)
                if np.linalg.norm(pixels[0] - pixels[1]) > 100:  # nearer than that, a box does not tell whose it is
                    pairs.add((distances.argmin(), face.track))
        kept += pairs == {(0, 0), (1, 1)}
    table.add("Rendered crossings in which both people keep their track", f"{kept} of {takes}")
    return table
