#!/usr/bin/env python
"""Train on one dataset's synthetic release, and test on unseen subjects, the other five, and far off-axis faces.

Prints the table of docs/guides/train.md. Whatever is in the folder already is used again.
"""

import argparse
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gazeprep
from gazeprep.datasets.manifest import load_manifest
from gazeprep.evaluation.report import Score
from gazeprep.experiments.off_axis import write_off_axis
from gazeprep.geometry import angle_between, rotate
from gazeprep.pipeline.cluster import local_cluster
from gazeprep.training.inference import infer


@dataclass(frozen=True)
class Budget:
    train_subjects: int = 60
    unseen_subjects: int = 10
    frames: int = 10  # for each XGaze subject and camera
    cameras: int | str = 18
    test_frames: int = 60  # for each of the five subjects of the other sets
    backbone: str = "resnet18"
    pretrained: bool = True
    epochs: int = 5
    lr_step: int = 4
    lr: float = 1e-3
    batch_size: int = 32
    jitter: float = 0.15


@dataclass(frozen=True)
class Figures:
    scores: dict[str, Score]
    off_axis_without_rotation: float
    training_cpu_seconds: float


def measure(folder: Path, budget: Budget, scheduler: str, detector: str | None = None) -> Figures:
    people = load_manifest("xgaze").splits["train"]  # the fold holds out the last 20
    video = {"subjects": 5, "frames": budget.test_frames, "independent": True}
    releases: dict[str, dict[str, Any]] = {
        "xgaze": {
            "subjects": people[: budget.train_subjects] + people[60 : 60 + budget.unseen_subjects],
            "frames": budget.frames,
            "cameras": budget.cameras,
            "scale": 0.07,
        },
        "mpii": {"subjects": 5, "frames": budget.test_frames},
        "eyediap": video | {"recordings": 1},
        "eve": video | {"subjects": "val01,val02,val03,val04,val05", "cameras": 1, "scale": 0.4},
        "gaze360": video,
        "gazecapture": {"subjects": 5, "frames": budget.test_frames},
    }

    def build(dataset: str, raw: Path, name: str, **options: Any) -> Path:
        common = {"mode": "crop", "size": 64, "stride": 1, "scheduler": scheduler, "progress": False}
        return gazeprep.build(dataset, raw, folder / f"{name}.zarr", **common, **options)

    stores = {}
    for name, options in releases.items():
        if not (raw := folder / "raw" / name).exists():
            gazeprep.synthesize(name, raw, **options)
        stores[name] = build(name, raw, name, margin=0.25 if name == "xgaze" else 0)
    stores["off-axis"] = build("custom", write_off_axis(folder / "raw" / "off-axis", 5, budget.test_frames), "off-axis")
    if detector:
        framing = {"detector": "insightface", "detector_model": detector, "box": "keypoints", "landmarks": 5}
        stores["mpii, detected"] = build("mpii", folder / "raw" / "mpii", "mpii-detected", **framing)

    began = time.process_time()
    names = ("backbone", "pretrained", "epochs", "lr_step", "lr", "batch_size", "jitter")
    run = gazeprep.train(
        stores["xgaze"], folder / "run", fold=0, device="cpu", **{n: getattr(budget, n) for n in names}
    )
    seconds = time.process_time() - began
    scores = dict(zip(stores, gazeprep.evaluate(run, list(stores.values())).scores, strict=True))

    # The model's answer in the crop's frame, taken for one in the camera's.
    far = gazeprep.open_store(stores["off-axis"])
    found = infer(run, far)
    in_crop = rotate(far.read("crop/rotation", found.rows), found.gaze)
    unrotated = np.degrees(angle_between(in_crop, far.read("camera/gaze", found.rows))).mean()
    return Figures(scores, float(unrotated), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--detector-model", help="an InsightFace pack; adds MPII framed on detected keypoints")
    arguments = parser.parse_args()
    logging.getLogger("gazeprep").addHandler(logging.StreamHandler())
    logging.getLogger("gazeprep").setLevel(logging.INFO)
    with local_cluster() as scheduler:
        figures = measure(arguments.folder, Budget(), scheduler, arguments.detector_model)

    print("| Test set | Samples | Gaze | Mean gaze | Head's direction | Head | Head without offset |")
    print("|---" * 7 + "|")
    for name, score in figures.scores.items():
        errors = [score.gaze_degrees, score.baselines["mean_gaze"], score.baselines["head_direction"]]
        errors += [score.head_degrees, score.head_degrees_without_offset]
        print(f"| {name} | {score.scored} | " + " | ".join("" if np.isnan(e) else f"{e:.1f}" for e in errors) + " |")
    print(f"\nOff the axis, without the CROp rotation: {figures.off_axis_without_rotation:.1f}")
    print(f"Training took {figures.training_cpu_seconds:.0f} CPU seconds in this call.")


if __name__ == "__main__":
    main()
