"""Releases with annotations at true size, whose files are links to a few."""

import csv
import shutil
from pathlib import Path

import av
import h5py
import numpy as np

import gazeprep
from bench.harness import Bench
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
