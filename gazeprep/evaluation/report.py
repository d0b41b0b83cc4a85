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
        store: The store's path.
        dataset: The dataset that it was built from.
        protocol: The protocol that it was built with.
        selection: Which rows were tested, in words.
        preprocessing: What the model saw, in words.
        rows: The number of test samples.
        scored: The number of those that have both a label and a prediction.
        left_out: The number of the other samples, by reason.
        without_row: The number of these subjects' frames that never entered the store, by reason.
        keys: How many keys were `missing` from the predictions, `doubled`, `unknown`, or `outside` the test samples.
        trained_on: The tested subjects that the model is known to have been trained on.
        gaze_degrees: The angle between predicted and labelled gaze, over all samples.
        head_degrees: The angle of the rotation between predicted and labelled head pose, over all samples.
        head_degrees_without_offset: The same without the offset between the face models of the training and the test
            data, where that is known, as between MPIIFaceGaze and XGaze.
        gaze_degrees_over_subjects: The mean of the subjects' mean gaze errors.
        screen_px: The distance in pixels between the points where predicted and labelled gaze meet the screen's plane.
            It leaves out predictions that point away from that plane.
        screen_cm: The same distance in centimetres.
        baselines: The errors in degrees of answers that need no model. `mean_gaze` always answers with the mean of the
            test labels, and `head_direction` with the annotated head's direction. `pnp_head` is the error of the head
            pose that the build fitted to detected landmarks.
        subjects: For each subject, the number of `samples` and the means of the gaze, head and screen errors.
        folds: The same for each fold of the protocol.
        mistake: A mistake in the conventions that would explain the error, if there is one.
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
        for title, counts in (("left out", self.left_out), ("frames that are not in the store", self.without_row)):
            if counts:
                lines.append(f"{title}: " + ", ".join(f"{reason} {count}" for reason, count in counts.items()))
        if self.scored:
            beside = {
                "mean of subjects": self.gaze_degrees_over_subjects,
                "always the mean gaze": self.baselines["mean_gaze"],
                "always the head's direction": self.baselines["head_direction"],
            }
            lines.append(_error_line("gaze", self.gaze_degrees, beside))
        if self.scored and len(self.folds) > 1:
            folds = pd.Series([fold["gaze_degrees"] for fold in self.folds.values()])
            lines.append(
                f"mean and standard deviation over {len(folds)} folds: {folds.mean():.2f}° ± {folds.std():.2f}°"
            )
        if not math.isnan(self.screen_px):
            lines.append(f"error on the screen {self.screen_px:.1f} px, {self.screen_cm:.2f} cm")
        if not math.isnan(self.head_degrees):
            beside = {
                "without the face models' offset": self.head_degrees_without_offset,
                "a pose fitted to the landmarks": self.baselines["pnp_head"],
            }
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
