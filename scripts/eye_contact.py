"""The experiments behind the figures in docs/guides/eye-contact.md and `gazeprep.contact.Settings`, on rendered people.

`tune` varies each default on one group of people. `report` measures the defaults on another. The gaze model is trained
on a third. Whatever is finished in the work folder is used again.
"""

import argparse
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

import gazeprep
from bench.harness import Bench, Table
from gazeprep._util.arrays import Array
from gazeprep.contact import EyeContactDetector, GlanceRule, NoContactCluster, Settings, Timeline, origin_from_box
from gazeprep.contact.clusters import find_clusters
from gazeprep.contact.evaluation import Evaluation, score
from gazeprep.contact.observations import Observations, observe
from gazeprep.contact.predictions import Predictions
from gazeprep.contact.scores import Score, camera_angle
from gazeprep.geometry import angle_between, square_box
from gazeprep.synth.recordings import FPS, write_gaze_samples, write_recordings
from gazeprep.training.checkpoint import build_options
from gazeprep.views.faces import DETECTED_BOX_MM

GROUPS = {"tuning": {"people": 6, "seconds": 50, "seed": 1}, "test": {"people": 8, "seconds": 60, "seed": 2}}
CANDIDATES = {
    "min_confidence": (0.5, 0.6, 0.7, 0.75),
    "min_cluster": (0.01, 0.03, 0.1),
    "margin": (0, 2, 3, 5, 8),
    "components": (4, 8, 16, 32, 64, 0),
    "kernel": ("rbf", "linear"),
    "cost": (0.1, 1, 10),
}
PAPER = Settings(margin=0, components=0, kernel="linear")


class Experiment:
    def __init__(self, work: Path, run: Path | None, detector_model: str):
        work.mkdir(parents=True, exist_ok=True)
        self.made, self.work, self.pack = Bench(work, None, False).made, work, detector_model
        self.run = run or self._train()

    def _train(self) -> Path:
        table = self.made("samples", write_gaze_samples) / "labels.csv"
        store = gazeprep.build("custom", table, self.work / "samples.zarr", mode="crop", size=64, margin=0.15)
        return gazeprep.train(store, self.work / "run", epochs=6, batch_size=32, lr=1e-3, lr_step=4, jitter=0.08)

    def store(self, group: str) -> Path:
        table = self.made(group, partial(write_recordings, **GROUPS[group])) / "labels.csv"
        return gazeprep.build("custom", table, self.work / f"{group}.zarr", **build_options(self.run, self.pack, 5))


def tune(experiment: Experiment) -> list[Table]:
    seen, default = observe(experiment.run, experiment.store("tuning")), Settings()
    method = Table("One setting varied at a time", ["setting", "MCC on all frames, by value"])
    for name, values in CANDIDATES.items():
        results = (_scored(seen, _crossed(seen, replace(default, **{name: value}))) for value in values)
        method.add(name, ", ".join(f"{value}: {result}" for value, result in zip(values, results, strict=True)))

    offsets = Table(
        "Degrees from the camera to the nearest cluster", ["frames", "all people", "range over single people"]
    )
    person = seen.identity["subject"]
    for name, rows in (("all", np.ones(len(person), bool)), ("without eye contact", seen.label == 0)):
        groups = [rows, *(rows & (person == one) for one in np.unique(person))]
        pooled, *each = (find_clusters(seen.origin[g], seen.gaze[g], default).offset_degrees for g in groups)
        offsets.add(name, pooled, f"{min(each):.1f} to {max(each):.1f}")

    seconds, contact = (0, 0.2, 0.3, 0.5, 0.8), _crossed(seen, default)
    rule = Table("Mean error of a person's glance count, by max_gap", ["min_glance", *seconds])
    for least in seconds:
        counts = (_glances(seen, contact, GlanceRule(gap, least)) for gap in seconds)
        rule.add(least, *(f"{np.mean(np.abs(c[:, 0] / c[:, 1] - 1)):.0%}" for c in counts))
    return [method, offsets, rule]


def report(experiment: Experiment) -> list[Table]:
    store, default = gazeprep.open_store(experiment.store("test")), Settings()
    test, tuning = observe(experiment.run, store), observe(experiment.run, experiment.store("tuning"))
    within = gazeprep.contact.evaluate(experiment.run, store, experiment.work / "evaluation", overwrite=True)
    boxed = origin_from_box(square_box(store["detection/bbox"]), store["camera/K"], DETECTED_BOX_MM)

    scores = Table("Matthews correlation, mean ± SD over people", ["frames", "count", *within.overall.faces])

    def add(name: str, result: Evaluation, which: str = "faces") -> None:
        by_method = getattr(result.overall, which)
        scores.add(name, by_method["unsupervised"].frames, *by_method.values())

    add("leaving one person out, frames with a face", within)
    add("the same, all frames", within, "all_frames")
    for name, group in within.visibility.items():
        scores.add(name, f"{group.faces['unsupervised'].frames} of {group.frames}", *group.faces.values())
    add("fitted on the tuning people", score(test, tuning, default))
    add("the same, the paper's variant", score(test, tuning, PAPER))
    add("leaving one person out, origin from the box", score(replace(test, origin=boxed), None, default))

    detector = EyeContactDetector().fit(tuning.features, tuning.origin, tuning.gaze, tuning.confidence)
    counts = _glances(test, Predictions.of(detector, test).eye_contact, GlanceRule())
    glances = Table("Attention, fitted on the tuning people", ["", "found", "script", "error", "by person"])
    for name, (found, scripted) in (("glances", counts.T[:2]), ("seconds of eye contact", counts.T[2:])):
        errors = found / scripted - 1
        total = f"{found.sum() / scripted.sum() - 1:+.1%}"
        glances.add(
            name, round(found.sum()), round(scripted.sum()), total, f"{errors.min():+.0%} to {errors.max():+.0%}"
        )

    true, whole = store["camera/origin"], test.faces(default.min_confidence) & (test.visibility == "whole_face")
    origins = Table("Error of the origin, median and 95th percentile", ["from", "mm", "distance", "direction (°)"])
    for name, estimate in (("the box", boxed), ("a pose fitted to five points", test.origin)):
        ratio = np.linalg.norm(estimate, axis=1) / np.linalg.norm(true, axis=1)
        errors = (
            np.linalg.norm(estimate - true, axis=1),
            100 * np.abs(ratio - 1),
            np.degrees(angle_between(estimate, true)),
        )
        mm, percent, degrees = (np.quantile(values[whole], [0.5, 0.95]) for values in errors)
        origins.add(
            name, "{:.0f}, {:.0f}".format(*mm), "{:.1f}%, {:.1f}%".format(*percent), "{:.1f}, {:.1f}".format(*degrees)
        )

    angles = Table("Degrees between the estimated gaze and the camera", ["script", "5%", "median", "95%"])
    for name, value in (("at the device", 1), ("elsewhere", 0)):
        angles.add(
            name, *np.quantile(camera_angle(test.origin, test.gaze)[whole & (test.label == value)], [0.05, 0.5, 0.95])
        )
    return [scores, glances, origins, angles]


def _crossed(seen: Observations, settings: Settings) -> Array:
    """Each third of the people predicted by a detector fitted on the rest; NaN without a usable face."""
    fold = np.unique(seen.identity["subject"], return_inverse=True)[1] % 3
    contact = np.full(len(fold), np.nan)
    for held in (fold == number for number in range(3)):
        try:
            detector = EyeContactDetector(**asdict(settings))
            detector.fit(*(values[~held] for values in (seen.features, seen.origin, seen.gaze, seen.confidence)))
        except NoContactCluster:
            continue
        contact[held] = Predictions.of(detector, seen).eye_contact[held]
    return contact


def _scored(seen: Observations, contact: Array) -> str:
    return f"{Score.of(seen.label, contact == 1, seen.identity['subject']).mean:.3f}"


def _glances(seen: Observations, contact: Array, rule: GlanceRule) -> Array:
    """For each person: glances found and scripted, and seconds found and scripted."""
    counts = []
    for person in np.unique(seen.identity["subject"]):
        rows = seen.identity["subject"] == person
        found, script = Timeline.of(seen.identity["time"][rows], contact[rows], rule), seen.label[rows]
        scripted = np.sum(np.diff(script, prepend=0) == 1)
        counts.append([len(found.glances), scripted, found.seconds("contact"), script.sum() / FPS])
    return np.array(counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["tune", "report"])
    parser.add_argument("--work", type=Path, default=Path("runs/eye-contact"), help="for data, model and plots")
    parser.add_argument("--run", type=Path, help="a trained gaze model; by default one is trained")
    parser.add_argument("--detector-model", default="buffalo_l", help="an InsightFace pack's name or folder")
    arguments = parser.parse_args()
    chosen = {"tune": tune, "report": report}[arguments.experiment]
    print(*chosen(Experiment(arguments.work, arguments.run, arguments.detector_model)), sep="\n")
