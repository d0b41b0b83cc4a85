"""What the fast path costs in pixels and boxes."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from bench import baselines
from bench.harness import Bench, Table
from gazeprep.detect.models import InsightFace
from gazeprep.detect.packs import load_pack
from gazeprep.detect.search import find_faces, overlap
from gazeprep.geometry import pitchyaw_to_head
from gazeprep.media.frame import ArrayFrame
from gazeprep.media.ideal import IdealFrame
from gazeprep.media.pictures import picture_frame
from gazeprep.synth import Camera, Light, Subject, add_noise, backdrop, render

_OVERSAMPLING = 8


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((a.astype(float) - b) ** 2)))


def photo_patches(shared: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Rolled patches of the photographs, and the same from a full-resolution warp that is then averaged down."""
    for name, centre, shrinks in [
        ("faces/portrait.jpg", (640, 800), (1, 1.3, 1.7, 2.1, 2.7, 3.3, 4.1, 4.85)),
        ("faces/group.jpg", (640, 400), (0.6, 1, 1.5, 2.1, 2.45)),
        ("samples/mpii/example/day01_0087.jpg", (655, 460), (0.9, 1.3)),
    ]:
        data = (shared / name).read_bytes()
        full = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        for shrink in shrinks:
            roll = 10 if shrink < 4.5 else 1  # as much as stays inside the picture
            warp = np.vstack([cv2.getRotationMatrix2D(centre, roll, 1 / shrink), [0, 0, 1]])
            warp[:2, 2] += 128 - np.array(centre)
            ideal = IdealFrame(picture_frame(bytearray(data), False), np.eye(3), np.zeros(5))
            k = _OVERSAMPLING if shrink > 1 else 1
            finer = np.array([[k, 0, (k - 1) / 2], [0, k, (k - 1) / 2], [0, 0, 1]]) @ warp
            expected = cv2.resize(
                cv2.warpPerspective(full, finer, (256 * k,) * 2), (256, 256), interpolation=cv2.INTER_AREA
            )
            yield name, ideal.render([ideal.window(warp, (256, 256))])[0], expected


def pictures(bench: Bench) -> Iterator[tuple[str, list[np.ndarray], bool]]:
    """A name, RGB pictures, and whether they may show several faces."""
    if bench.shared:
        yield "photographs", [cv2.imread(str(f), cv2.IMREAD_COLOR_RGB) for f in bench.shared.glob("faces/*.jpg")], True
        with av.open(str(bench.shared / "faces/conversation.mp4")) as video:
            frames = islice(video.decode(video=0), 0, None, bench.count(10, 200))
            yield "video", [frame.to_ndarray(format="rgb24") for frame in frames], True
    rng, camera = np.random.default_rng(0), Camera.from_fov(60, 1280, 720)
    for name, distance, brightness, yaw in [
        ("near", 500, 1, 0),
        ("small", 4000, 1, 0),
        ("dim", 700, 0.25, 0),
        ("turned", 700, 1, 55),
    ]:
        frames = []
        for seed in range(bench.count(30, 2)):
            head = pitchyaw_to_head(
                np.radians([rng.uniform(-20, 20), yaw * rng.choice([-1, 1]) + rng.uniform(-10, 10)])
            )
            origin = distance * np.array([*rng.uniform(-0.15, 0.15, 2), 1])
            light, room = Light(brightness=brightness), backdrop(camera.size, rng)
            frames.append(
                add_noise(render(Subject(seed), camera, head, origin, (0, 0, 0), light, background=room), 3, rng)
            )
        yield f"synthetic, {name}", frames, False


def run(bench: Bench) -> Iterator[Table]:
    if bench.shared:
        table = Table("Patches against a filtered full-resolution warp, dB", ["Picture", "Lowest", "Median"])
        results = [(Path(name).name, psnr(ours, expected)) for name, ours, expected in photo_patches(bench.shared)]
        for name in dict(results):
            values = [value for other, value in results if other == name]
            table.add(name, min(values), float(np.median(values)))
        yield table

    table = Table("Boxes against the stock 640 px run", ["Faces", "Stock finds", "gazeprep finds", "Median IoU"])
    stock, models = baselines.stock_detector(bench.pack, det_size=(640, 640)), InsightFace(load_pack(bench.pack, False))
    for name, frames, several in pictures(bench):
        found, overlaps = 0, []
        for frame in frames:
            ideal = IdealFrame(ArrayFrame(frame), np.eye(3), np.zeros(5))
            ours = list(islice(find_faces(models, ideal, 256, 640), None if several else 1))
            found += len(ours)
            for face in stock.get(frame[..., ::-1])[: None if several else 1]:
                overlaps.append(max((overlap(face.bbox, one.bbox) for one in ours), default=0))
        table.add(name, len(overlaps), found, float(np.median(overlaps)))
    yield table
