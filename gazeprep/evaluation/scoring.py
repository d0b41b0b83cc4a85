"""Predictions for one store, set against its labels in the camera frame."""

import math
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.spreadsheet import write_csv
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.matching import match
from gazeprep.evaluation.mistakes import MOST_SAMPLES, Mistake, explains, find_mistake
from gazeprep.evaluation.options import FRAMES
from gazeprep.evaluation.predictions import PredictionSource, frame_rotations, has_frame
from gazeprep.evaluation.report import Score
from gazeprep.geometry import (
    angle_between,
    geodesic_distance,
    mirror_gaze,
    mirror_rotation,
    point_of_gaze,
    rotate,
    transpose,
    unit,
)
from gazeprep.loading.head_zero import add_pitch, stated_pitch_offset
from gazeprep.status import Status
from gazeprep.store.folds import protocol_folds
from gazeprep.store.reader import Store
from gazeprep.training.columns import POSE_COLUMNS, pose_cells
from gazeprep.training.selection import TestSelection
from gazeprep.view_table import get_view

PREDICTION_COLUMNS: tuple[str, ...] = ("key", "status", *POSE_COLUMNS, "gaze_error_deg", "head_error_deg")
_SCREEN_COLUMNS = ("screen_x_px", "screen_y_px", "screen_error_px", "screen_error_cm")
_ERRORS = ["gaze_degrees", "head_degrees", "screen_px", "screen_cm"]
_KEY_FAULTS = {
    "missing": "test samples have no prediction, and are not scored",
    "doubled": "predictions repeat another, and count once",
    "unknown": "keys are not in the store, and are not scored",
    "outside": "predictions are for rows outside this selection, and are not scored",
}


class ScoredPredictions:
    """A source's predictions for the N test samples of a store. Arrays are NaN where a sample has none, or no label.

    Attributes:
        name: The source's.
        frame: The one that the predictions were given in.
        gaze, head: (N, 3) and (N, 3, 3), in the camera frame and never mirrored.
        status: (N,) Each sample's status in that frame's view, or else in the store.
        missing: (N,) Whether a sample has no prediction, though nothing is wrong with its row.
        point: (N, 2) The predicted point of gaze, in pixels of the screen.
        errors: By key: `subject`, `gaze_degrees`, `head_degrees`, `screen_px` and `screen_cm`.

    Raises:
        GazeprepError: A key has predictions that differ, or no prediction is for a test sample.
    """

    def __init__(self, source: PredictionSource, selection: TestSelection):
        self.name, self.selection, self.store, self.rows = source.name, selection, selection.store, selection.rows
        self._given = given = source.predict(selection)
        self._matching = matching = match(given, selection)
        if matching.index.max() < 0:
            raise GazeprepError(
                f"{self.name} has no prediction for this selection of {self.store.path} ({selection.description})"
            )
        self.frame, self._rotation = given.frame, frame_rotations(self.store, given.frame, self.rows)
        self.status = self.read(f"{self.frame}/status" if self.frame in self.store.views else "status")
        self._origin, self._truth = self._true_rays()
        self._true_head = self.read("camera/head")

        gaze = matching.mirror(matching.take(given.gaze), mirror_gaze)
        self.gaze = rotate(transpose(self._rotation), gaze)
        self.missing = ~finite_rows(gaze) & (self.status == Status.OK)
        self.head, head_degrees = np.broadcast_to(np.nan, (len(gaze), 3, 3)), np.full(len(gaze), np.nan)
        if given.head is not None:
            self.head = transpose(self._rotation) @ matching.mirror(matching.take(given.head), mirror_rotation)
            head_degrees = np.degrees(geodesic_distance(self.head, self._true_head))
        self.point, pixels, centimetres, self._off_screen = self._on_screen()
        errors = np.degrees(angle_between(self.gaze, self._truth)), head_degrees, pixels, centimetres
        keys = pd.Index(self.read("key"), dtype=object, name="key")
        self.errors = pd.DataFrame({"subject": selection.subjects} | dict(zip(_ERRORS, errors, strict=True)), keys)

    def read(self, name: str) -> Array:
        """One of the store's label arrays, with an entry for each test sample."""
        return self.store.read(name, self.rows)

    @cached_property
    def score(self) -> Score:
        """The mean errors, with what was left out and what a reader should know."""
        recipe, errors = self.store.recipe, self.errors
        scored = errors["gaze_degrees"].notna().to_numpy()
        subjects, means = _means_by(errors, errors["subject"]), errors[_ERRORS].mean()
        trained_on = sorted(self._given.trained_on.intersection(subjects.index))
        notes = [*self.warnings, *self.selection.notes, *self._given.notes]
        if trained_on:
            notes.insert(
                0, f"the model was TRAINED ON test subjects {', '.join(trained_on)}, so this is not a fair test"
            )
        return Score(
            store=str(self.store.path),
            dataset=recipe.name,
            protocol=recipe.protocol,
            selection=self.selection.description,
            preprocessing=self._given.description,
            rows=len(self.rows),
            scored=int(scored.sum()),
            left_out=self._left_out(scored),
            without_row=self.store.log.frames_without_row(set(subjects.index)),
            keys={fault: len(keys) for fault, keys in self._faulty_keys.items()},
            trained_on=trained_on,
            **means.to_dict(),
            head_degrees_without_offset=self._head_error_without_offset(),
            gaze_degrees_over_subjects=mean(subjects["gaze_degrees"]),
            baselines=self._baselines(scored),
            subjects=subjects.to_dict("index"),
            folds=_means_by(errors, self._fold_names(list(subjects.index))).to_dict("index"),
            mistake=self._mistake,
            notes=notes,
        )

    @cached_property
    def warnings(self) -> list[str]:
        """What may be wrong with the predictions, in words."""
        found = [str(self._mistake)] if self._mistake else []
        for fault, keys in self._faulty_keys.items():
            if len(keys):
                found.append(f"{len(keys)} {_KEY_FAULTS[fault]} ({fault}), such as {keys[0]!r}")
        angles = self._given.pitchyaw
        if not self._mistake and angles is not None and np.mean(np.abs(angles) > 2 * np.pi) > 0.1:
            found.append("many angles are beyond a full turn: it looks as if they are in degrees, not radians")
        if self._fits_better_unmirrored():
            found.append(
                "the samples that count as mirrored fit far better as they are: it looks as if the model saw the plain "
                "pictures, or its answers are mirrored back already. Give them as the model gave them."
            )
        if self._off_screen:
            found.append(
                f"{self._off_screen} predictions point away from the screen, so the screen error leaves them out"
            )
        return found + self._matching.notes

    def write_predictions(self, path: Path) -> None:
        """Write a CSV file with the `PREDICTION_COLUMNS` of each sample, and its point of gaze if any is known."""
        # Mirrored as the model saw them, which is how `score` reads a table.
        mirror = self._matching.mirror
        poses = pose_cells(mirror(self.gaze, mirror_gaze), mirror(self.head, mirror_rotation))
        header, columns = PREDICTION_COLUMNS, [poses, self.errors[_ERRORS[:2]]]
        if np.isfinite(self.point).any():
            header += _SCREEN_COLUMNS
            columns += [self.point, self.errors[_ERRORS[2:]]]
        if self.selection.mirrored is not None or self._matching.mirrored.any():
            header += ("mirrored",)
            columns.append(self._matching.mirrored)
        rows = zip(self.errors.index, self.status.tolist(), np.column_stack(columns).round(6), strict=True)
        write_csv(path, header, ([key, Status(code).label, *values.tolist()] for key, code, values in rows))

    def _true_rays(self) -> tuple[Array, Array]:
        """The labelled gaze's origins and directions (N, 3) in the camera frame. In an eye's view it is that eye's."""
        eye = None if self.frame in FRAMES else get_view(self.frame).eye
        if eye is None:
            return self.read("camera/origin"), self.read("camera/gaze")
        return self.read("camera/eyes")[:, eye], rotate(transpose(self._rotation), self.read(f"{self.frame}/gaze"))

    def _fits_better_unmirrored(self) -> bool:
        errors = self.errors["gaze_degrees"].to_numpy()
        tried = self._matching.mirrored & np.isfinite(errors)
        as_given, truth = (
            self._given.gaze[self._matching.index[tried]],
            rotate(self._rotation[tried], self._truth[tried]),
        )
        return explains(np.degrees(angle_between(as_given, truth)), errors[tried])

    def _on_screen(self) -> tuple[Array, Array, Array, int]:
        """The points of gaze, their errors in pixels and centimetres, and how many labelled samples have none."""
        screen = self.read("camera/screen") if "camera/screen" in self.store else np.array(np.nan)
        if np.isnan(screen).all():
            unknown = np.full((len(self.rows), 2), np.nan)
            return unknown, unknown[:, 0], unknown[:, 1], 0
        point, target = point_of_gaze(self._origin, np.stack([self.gaze, self._truth]), screen)
        millimetres = np.linalg.norm(np.einsum("nij,nj->ni", screen[..., :2], point - target), axis=1)
        away = finite_rows(target) & finite_rows(self.gaze) & ~finite_rows(point)
        return point, np.linalg.norm(point - target, axis=1), millimetres / 10, int(away.sum())

    @cached_property
    def _faulty_keys(self) -> dict[str, Array | list[str]]:
        # Where a store has labels, nobody misses a prediction for a row without one.
        labelled = finite_rows(self._truth)
        return {
            "missing": self.errors.index[self.missing & (labelled | ~labelled.any())].to_numpy(),
            "doubled": self.store.read("key", self._matching.doubled),
            "unknown": self._given.unknown,
            "outside": self.store.read("key", self._matching.outside),
        }

    @cached_property
    def _mistake(self) -> Mistake | None:
        scored = np.flatnonzero(self.errors["gaze_degrees"].notna())
        tried = np.sort(np.random.default_rng(0).permutation(scored)[:MOST_SAMPLES])
        index, mirrored, truths = self._matching.index[tried], self._matching.mirrored[tried], {}
        for frame in (name for name in dict.fromkeys([*FRAMES, self.frame]) if has_frame(self.store, name)):
            truth = rotate(frame_rotations(self.store, frame, self.rows[tried]), self._truth[tried])
            truths[frame] = np.where(mirrored[:, None], mirror_gaze(truth), truth)
        pitchyaw = None if self._given.pitchyaw is None else self._given.pitchyaw[index]
        return find_mistake(self._given.gaze[index], pitchyaw, self.frame, truths)

    def _left_out(self, scored: Array) -> dict[str, int]:
        failed = self.status != Status.OK
        left_out = Counter(Status(code).label for code in self.status[failed & ~scored].tolist())
        labelled = finite_rows(self._truth)
        left_out["unlabelled"] = int(np.sum(~failed & ~labelled))
        left_out["no_prediction"] = int(np.sum(self.missing & labelled))
        left_out[f"no_{self.frame}_frame"] = int(np.sum(~scored & ~failed & labelled & ~self.missing))
        return dict(+left_out)

    def _fold_names(self, subjects: list[str]) -> pd.Series:
        """Each sample's fold in the protocol. Where some subject is in none, all samples are one fold."""
        names = {name: str(number) for number, fold in enumerate(protocol_folds(self.store)) for name in fold}
        if not names.keys() >= set(subjects):
            names = dict.fromkeys(subjects, subjects[0] if len(subjects) == 1 else self.selection.description)
        return self.errors["subject"].map(names)

    def _head_error_without_offset(self) -> float:
        source, target = self._given.head_offset, stated_pitch_offset(self.store.recipe.dataset)
        if source is None or target is None or source == target:
            return math.nan
        moved = add_pitch(self.head, source - target)
        return mean(np.degrees(geodesic_distance(moved, self._true_head)))

    def _baselines(self, scored: Array) -> dict[str, float]:
        """The errors of answers that need no model. The mean gaze is that of the test labels, which favours it."""
        gaze = self._truth[scored]
        in_frame = rotate(self._rotation, self._truth)[scored]
        return {
            "mean_gaze": min(_mean_degrees(it @ unit(it.sum(axis=0))) for it in (gaze, in_frame)),
            "head_direction": _mean_degrees(np.vecdot(-self._true_head[scored, :, 2], gaze)),
            "pnp_head": mean(pnp_head_errors(self.store, self.rows[finite_rows(self.gaze)])),
        }


def _means_by(errors: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    groups = errors[_ERRORS].groupby(names.array, observed=True)
    return pd.concat([groups["gaze_degrees"].count().rename("samples"), groups.mean()], axis="columns")


def _mean_degrees(cosines: Array) -> float:
    return mean(np.degrees(np.arccos(np.clip(cosines, -1, 1))))


def mean(values: Array) -> float:
    """The mean of the values that are not NaN; NaN if there are none."""
    return float(pd.Series(values).mean())


def pnp_head_errors(store: Store, rows: Array) -> Array:
    """The error in degrees (N,) of the head pose that was fitted to detected landmarks; NaN without one."""
    if "detection/head" not in store:
        return np.full(len(rows), np.nan)
    return np.degrees(geodesic_distance(store.read("detection/head", rows), store.read("camera/head", rows)))
