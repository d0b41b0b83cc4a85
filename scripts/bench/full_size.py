"""Releases with annotations at true size, whose files are links to a few."""

import csv
import json
import shutil
from itertools import chain
from pathlib import Path

import av
import h5py
import numpy as np

import gazeprep
from bench.harness import Bench
from gazeprep.datasets.gazecapture.supplement import NAME
from gazeprep.datasets.manifest import load_manifest


def xgaze(bench: Bench, subjects: int, frames: int, scale: float) -> Path:
    def make(root: Path) -> None:
        gazeprep.synthesize("xgaze", root, subjects=1, frames=1, scale=scale, noise=1)
        pictures, table = root / "data/train/subject0000", root / "data/annotation_train/subject0000.csv"
        rows = [line.partition(",")[2] for line in table.read_text().splitlines()]
        table.write_text("".join(f"frame{frame:04d},{row}\n" for frame in range(frames) for row in rows))
        for frame in range(1, frames):
            (pictures / f"frame{frame:04d}").symlink_to("frame0000")
        for name in load_manifest("xgaze").splits["train"][1:subjects]:
            pictures.with_name(name).symlink_to(pictures.name)
            table.with_stem(name).symlink_to(table.name)

    return bench.made(f"xgaze-{subjects}-{frames}-{scale}", make)


def eve(bench: Bench) -> Path:
    """The real release's clips and lengths, with videos of 192 x 108."""

    def make(folder: Path) -> None:
        seed = gazeprep.synthesize("eve", folder / "seed", subjects=1, frames=30, scale=0.1)
        [second] = (seed / "train01").iterdir()
        with (bench.shared / "samples/eve/clips.csv").open() as file:
            clips = list(csv.DictReader(file))[:: bench.count(1, 500)]
        for clip in clips:
            template = folder / "lengths" / clip["webcam_frames"]
            if not template.exists():
                template.mkdir(parents=True)
                for camera in ("basler", "webcam_c", "webcam_l", "webcam_r"):
                    _repeat(second / camera, template / camera, int(clip["webcam_frames"]) // 30)
            link = folder / "eve_dataset" / clip["participant"] / clip["folder"]
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(template)
        shutil.rmtree(seed)

    return bench.made("eve-full", make) / "eve_dataset"


def gazecapture(bench: Bench, subjects: int, frames: int) -> Path:
    """Each subject has a group of their own in the supplement, and a link to one folder."""

    def make(folder: Path) -> None:
        seed, root = gazeprep.synthesize("gazecapture", folder / "seed", subjects=1, frames=20), folder / "release"
        one, pictures = seed / "00002", [f"{frame:05d}.jpg" for frame in range(frames)]
        for frame in range(20, frames):
            (one / "frames" / pictures[frame]).symlink_to(pictures[frame % 20])
        for path in one.glob("*.json"):
            content = json.loads(path.read_text())
            if path.stem == "info":
                content |= {name: frames for name, value in content.items() if isinstance(value, int)}
            elif isinstance(content, dict):
                content = {name: np.resize(values, frames).tolist() for name, values in content.items()}
            path.write_text(json.dumps(pictures if path.stem == "frames" else content))
        root.mkdir()
        with h5py.File(seed / NAME) as source, h5py.File(root / NAME, "w") as target:
            rows = {name: values[()][np.arange(frames) % 20] for name, values in source["00002"].items()}
            for subject in sorted(chain(*load_manifest("gazecapture").splits.values()))[:subjects]:
                (root / subject).symlink_to(one)
                rows["file_name"] = np.array([f"{subject}/frames/{picture}" for picture in pictures], "S")
                for name, values in rows.items():
                    target[f"{subject}/{name}"] = values

    return bench.made(f"gazecapture-{subjects}-{frames}", make) / "release"


def _repeat(second: Path, clip: Path, seconds: int) -> None:
    with h5py.File(f"{second}.h5") as source, h5py.File(f"{clip}.h5", "w") as target:
        for name, node in source.items():
            if isinstance(node, h5py.Dataset):
                target[name] = node[()]
                continue
            for part, values in node.items():
                target[f"{name}/{part}"] = np.concatenate([values[()]] * seconds)
        frames = len(source["face_o/data"])
    Path(f"{clip}.timestamps.txt").write_text("".join(f"{n * 10**9 // frames}\n" for n in range(frames * seconds)))
    with av.open(f"{clip}.mp4", "w") as target:
        for repeat in range(seconds):
            with av.open(f"{second}.mp4") as source:
                stream = target.streams[0] if repeat else target.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        shift = int(repeat / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        target.mux(packet)
