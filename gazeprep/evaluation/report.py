"""The figures for one store, and their text."""

import math
from dataclasses import dataclass

import pandas as pd

from gazeprep.evaluation.mistakes import Mistake

_TITLES = {"gaze_degrees": "gaze", "head_degrees": "head", "screen_px": "px", "screen_cm": "cm"}


@dataclass(frozen=True)
class Score:
    """The errors on one store's test samples. They are means, and NaN where nothing could be scored.

    Attributes:
        store, dataset, protocol: The store's path, and what it was built from.
        selection, preprocessing: Which rows were tested and what the model saw, in words.
        rows, scored: The number of test samples, and of those with both a label and a prediction.
        left_out: The other samples, by reason.
        without_row: These subjects' frames that never entered the store, by reason.
        keys: How many were `missing` from the predictions, `doubled`, `unknown`, or `outside` the test samples.
        trained_on: The tested subjects that the model is known to have been trained on.
        gaze_degrees, head_degrees: Over all samples.
        head_degrees_without_offset: Across datasets whose face models have a known offset.
        gaze_degrees_over_subjects: The mean of the subjects' means.
        screen_px, screen_cm: From the predicted point of gaze to the labelled one, where the screen is known.
        baselines: Degrees for always the `mean_gaze`, the annotated `head_direction`, and the fitted `pnp_head`.
        subjects, folds: For each, its `samples` and its means of the four errors.
        mistake: A slip in the conventions that would explain the error, if any.
        notes: What else a reader should know.
    """

    store: str
    dataset: str
    protocol: str | None
    selection: str
    preprocessing: str
    rows: int
    scored: int
    left_out: dict[str, int]
    without_row: dict[str, int]
    keys: dict[str, int]
    trained_on: list[str]
    gaze_degrees: float
    head_degrees: float
    head_degrees_without_offset: float
    gaze_degrees_over_subjects: float
    screen_px: float
    screen_cm: float
    baselines: dict[str, float]
    subjects: dict[str, dict[str, float]]
    folds: dict[str, dict[str, float]]
    mistake: Mistake | None
    notes: list[str]

    def __str__(self) -> str:
        lines = [f"{self.scored} of {self.rows} rows scored"]
        for title, counts in (("left out", self.left_out), ("frames without a row", self.without_row)):
            if counts:
                lines.append(f"{title}: " + ", ".join(f"{reason} {count}" for reason, count in counts.items()))
        if self.scored:
            beside = {
                "mean of subjects": self.gaze_degrees_over_subjects,
                "always the mean gaze": self.baselines["mean_gaze"],
                "the head's direction": self.baselines["head_direction"],
            }
            lines.append(_error_line("gaze", self.gaze_degrees, beside))
        if self.scored and len(self.folds) > 1:
            folds = pd.Series([fold["gaze_degrees"] for fold in self.folds.values()])
            lines.append(f"over {len(folds)} folds {folds.mean():.2f}° ± {folds.std():.2f}°")
        if not math.isnan(self.screen_px):
            lines.append(f"on the screen {self.screen_px:.1f} px, {self.screen_cm:.2f} cm")
        if not math.isnan(self.head_degrees):
            beside = {"without the models' offset": self.head_degrees_without_offset, "PnP": self.baselines["pnp_head"]}
            lines.append(_error_line("head", self.head_degrees, beside))
        table = pd.DataFrame.from_dict(self.subjects, orient="index").dropna(axis="columns", how="all")
        table = table.rename(columns=_TITLES).rename_axis(columns="subject")
        degrees = dict.fromkeys(("gaze", "head"), "{:.2f}°".format)
        lines += table.to_string(formatters=degrees, float_format="{:.2f}".format, na_rep="-", col_space=8).splitlines()
        lines += [f"note: {note}" for note in self.notes]
        title = (
            f"{self.store}: {self.dataset}, protocol {self.protocol or 'none'}, {self.selection}; {self.preprocessing}"
        )
        return "\n  ".join([title, *lines])


def _error_line(name: str, error: float, beside: dict[str, float]) -> str:
    known = ", ".join(f"{title} {value:.2f}°" for title, value in beside.items() if not math.isnan(value))
    return f"{name} error {error:.2f}°" + (f" ({known})" if known else "")
