"""A run's predictions on one store, set against its labels in the camera frame."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.spreadsheet import write_csv
from gazeprep.datasets.manifest import find_manifest
from gazeprep.geometry import angle_between, geodesic_distance, rotate, rotvec_to_matrix, transpose
from gazeprep.status import Status
from gazeprep.store.reader import Store
from gazeprep.training.checkpoint import Checkpoint
from gazeprep.training.columns import POSE_COLUMNS, pose_cells
from gazeprep.training.inference import infer
from gazeprep.training.preprocessing import Preprocessing
from gazeprep.training.selection import TestSelection, names_in, rows_in

PREDICTION_COLUMNS = ("key", "status", *POSE_COLUMNS, "gaze_error_deg", "head_error_deg")


@dataclass(frozen=True)
class Score:
    """The errors on one store's test rows. They are means in degrees, and NaN where nothing could be scored."""

    store: str
    dataset: str
    protocol: str | None
    selection: str
    preprocessing: str
    rows: int
    scored: int
    left_out: dict[str, int]  # of the rows, by reason
    without_row: dict[str, int]  # these subjects' frames that never entered the store, by reason
    trained_on: list[str]  # subjects among the rows
    gaze_degrees: float
    head_degrees: float
    head_degrees_without_offset: float  # across datasets whose face models have a known offset
    gaze_degrees_over_subjects: float
    baselines: dict[str, float]
    subjects: dict[str, dict[str, float]]
    notes: list[str]

    def __str__(self) -> str:
        lines = [
            f"{self.store}: {self.dataset}, protocol {self.protocol or 'none'}, {self.selection}; {self.preprocessing}",
            f"  {self.scored} of {self.rows} rows scored",
        ]
        for title, counts in (("left out", self.left_out), ("frames without a row", self.without_row)):
            if counts:
                lines.append(f"  {title}: " + ", ".join(f"{reason} {count}" for reason, count in counts.items()))
        if self.scored:
            beside = {
                "mean of subjects": self.gaze_degrees_over_subjects,
                "always the mean gaze": self.baselines["mean_gaze"],
                "the head's direction": self.baselines["head_direction"],
            }
            lines.append(_line("gaze", self.gaze_degrees, beside))
        if not math.isnan(self.head_degrees):
            beside = {"without the models' offset": self.head_degrees_without_offset, "PnP": self.baselines["pnp_head"]}
            lines.append(_line("head", self.head_degrees, beside))
        table = pd.DataFrame.from_dict(self.subjects, orient="index").rename(
            columns=lambda name: name.removesuffix("_degrees")
        )
        text = table.rename_axis(columns="subject").to_string(na_rep="-", float_format="{:.2f}°".format, col_space=8)
        lines += [f"  {line}" for line in text.splitlines()]
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


def _line(name: str, error: float, beside: dict[str, float]) -> str:
    known = ", ".join(f"{title} {value:.2f}°" for title, value in beside.items() if not math.isnan(value))
    return f"  {name} error {error:.2f}°" + (f" ({known})" if known else "")


class ScoredPredictions:
    """A run's predictions for the N test rows of a store. Arrays are NaN where a row failed or has no label.

    Attributes:
        gaze, head: (N, 3) and (N, 3, 3), in the camera frame.
        gaze_error, head_error: (N,) in degrees.
        subject, status: (N,), the latter in the view that the run saw.
    """

    def __init__(self, checkpoint: Checkpoint, selection: TestSelection, **inference_options: Any):
        self.checkpoint, self.selection, self.store, self.rows = (
            checkpoint,
            selection,
            selection.store,
            rows_in(selection.spans),
        )
        splits, subjects = names_in(selection.spans)
        found = infer(checkpoint, self.store, split=splits, subjects=subjects, **inference_options)
        self.view, places = found.view, np.searchsorted(self.rows, found.rows)
        self.gaze, self.head = np.full((len(self.rows), 3), np.nan), np.full((len(self.rows), 3, 3), np.nan)
        self.gaze[places], self.head[places] = found.gaze, found.head
        self.subject, self.status = self.read("subject"), self.read(f"{self.view}/status")
        self.gaze_error = np.degrees(angle_between(self.gaze, self.read("camera/gaze")))
        self.head_error = np.degrees(geodesic_distance(self.head, self.read("camera/head")))

    def read(self, name: str) -> Array:
        """The test rows of one of the store's label arrays."""
        return self.store.read(name, self.rows)

    @cached_property
    def score(self) -> Score:
        """The mean errors, with what was left out and what a reader should know."""
        recipe, scored = self.store.recipe, np.isfinite(self.gaze_error)
        left_out = Counter(Status(code).label for code in self.status[self.status != Status.OK].tolist())
        left_out["unlabelled"] = int((~scored & (self.status == Status.OK)).sum())
        errors = pd.DataFrame({"gaze_degrees": self.gaze_error, "head_degrees": self.head_error}).groupby(self.subject)
        subjects = pd.concat([errors["gaze_degrees"].count().rename("samples"), errors.mean()], axis="columns")
        trained_on = sorted(self.checkpoint.record.subjects(recipe.dataset) & set(subjects.index))
        return Score(
            store=str(self.store.path),
            dataset=recipe.dataset,
            protocol=recipe.protocol,
            selection=self.selection.description,
            preprocessing=str(Preprocessing.of(recipe, self.view)),
            rows=len(self.rows),
            scored=int(scored.sum()),
            left_out=dict(+left_out),
            without_row=self.store.log.frames_without_row(set(subjects.index)),
            trained_on=trained_on,
            gaze_degrees=mean(self.gaze_error),
            head_degrees=mean(self.head_error),
            head_degrees_without_offset=self._head_error_without_offset(),
            gaze_degrees_over_subjects=mean(subjects["gaze_degrees"]),
            baselines=self._baselines(scored),
            subjects=subjects.to_dict("index"),
            notes=self._notes(trained_on),
        )

    def write_predictions(self, path: Path) -> None:
        """Write a CSV file with the `PREDICTION_COLUMNS` of each test row."""
        numbers = np.column_stack([pose_cells(self.gaze, self.head), self.gaze_error, self.head_error]).round(6)
        rows = zip(self.read("key"), self.status.tolist(), numbers, strict=True)
        cells = ([key, Status(code).label, *values.tolist()] for key, code, values in rows)
        write_csv(path, PREDICTION_COLUMNS, cells)

    def _head_error_without_offset(self) -> float:
        trained = {pitch_offset(data.dataset) for data in self.checkpoint.record.data}
        source, target = trained.pop(), pitch_offset(self.store.recipe.dataset)
        if trained or source is None or target is None or source == target:
            return math.nan
        moved = self.head @ rotvec_to_matrix(np.radians([target - source, 0, 0]))
        return mean(np.degrees(geodesic_distance(moved, self.read("camera/head"))))

    def _baselines(self, scored: Array) -> dict[str, float]:
        """What needs no model, on the scored rows. The mean gaze is that of these very labels, which favours it."""
        gaze, rotation = self.read("camera/gaze")[scored], self.read(f"{self.view}/rotation")[scored]
        constants = gaze.sum(axis=0), rotate(transpose(rotation), rotate(rotation, gaze).sum(axis=0))
        return {
            "mean_gaze": min(mean(np.degrees(angle_between(guess, gaze))) for guess in constants),
            "head_direction": mean(np.degrees(angle_between(-self.read("camera/head")[scored, :, 2], gaze))),
            "pnp_head": mean(pnp_head_errors(self.store, self.rows[finite_rows(self.gaze)])),
        }

    def _notes(self, trained_on: list[str]) -> list[str]:
        trained, here = self.checkpoint.record.preprocessing, Preprocessing.of(self.store.recipe, self.view)
        notes = list(self.selection.notes)
        if trained_on:
            notes.insert(0, f"the model was TRAINED ON test subjects {', '.join(trained_on)}: this is no test error")
        if differences := trained.mismatches(here):
            notes.append(f"forced, though the store is not made like the training data: {'; '.join(differences)}")
        elif trained.detector != here.detector:
            notes.append(f"framed alike, but the detector is {here.detector} here and {trained.detector} in training")
        if trained.undistort != here.undistort:
            notes.append("only one of the training data and this store is undistorted")
        if damage := {
            name: value for name in ("box_noise", "occlusion") if (value := getattr(self.store.recipe, name))
        }:
            notes.append("the store is damaged on purpose: " + ", ".join(f"{n} {v:g}" for n, v in damage.items()))
        return notes


def mean(values: Array) -> float:
    """The mean of the values that are not NaN; NaN if there are none."""
    return float(pd.Series(values).mean())


def pnp_head_errors(store: Store, rows: Array) -> Array:
    """The error in degrees (N,) of the head pose that was fitted to detected landmarks; NaN without one."""
    if "detection/head" not in store:
        return np.full(len(rows), np.nan)
    return np.degrees(geodesic_distance(store.read("detection/head", rows), store.read("camera/head", rows)))


def pitch_offset(dataset: str) -> float | None:
    """Degrees by which a dataset's face model is pitched against MPIIFaceGaze's, where that is known."""
    manifest = find_manifest(dataset)
    return manifest.head_pitch_offset_degrees if manifest else None
