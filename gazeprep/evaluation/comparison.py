"""Two runs on the samples that both could score."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from gazeprep.errors import GazeprepError
from gazeprep.evaluation.scoring import ScoredPredictions
from gazeprep.geometry import angle_between

_SAME_LABEL = 1e-6  # radians


@dataclass(frozen=True)
class Comparison:
    """Pairs are (this run, the other), and errors are gaze errors in degrees."""

    other_run: str
    other_store: str
    common: int
    only: tuple[int, int]  # samples that one run alone scored
    gaze_degrees: tuple[float, float]
    subjects: dict[str, tuple[float, float]]
    better: tuple[int, int]  # for how many subjects
    wilcoxon_p: float  # two-sided signed-rank test over the subjects' means; NaN if none differs
    trained_on: list[str]  # subjects that either run was trained on

    def __str__(self) -> str:
        lines = [
            f"against {self.other_run} on {self.other_store}",
            "  {} common samples ({} only here, {} only there)".format(self.common, *self.only),
            "  gaze error {:.2f}° here, {:.2f}° there".format(*self.gaze_degrees),
            "  of {} subjects, {} are better here and {} there; ".format(len(self.subjects), *self.better)
            + ("nothing to test" if math.isnan(self.wilcoxon_p) else f"Wilcoxon p = {self.wilcoxon_p:.3g}"),
        ]
        if self.trained_on:
            lines.append(f"  note: one of the models was TRAINED ON {', '.join(self.trained_on)}")
        return "\n".join(lines)


def compare(ours: ScoredPredictions, theirs: ScoredPredictions) -> Comparison:
    """Compare two runs on the keys that both have scored.

    Raises:
        GazeprepError: There are no such keys, or the two stores have different labels under them.
    """
    scored = [np.flatnonzero(np.isfinite(side.gaze_error)) for side in (ours, theirs)]
    _, *shared = np.intersect1d(ours.read("key")[scored[0]], theirs.read("key")[scored[1]], True, True)
    here, there = scored[0][shared[0]], scored[1][shared[1]]
    both = f"{ours.store.path} and {theirs.store.path}"
    if not len(here):
        raise GazeprepError(f"{both} have no scored key in common, so the runs cannot be compared")
    if angle_between(ours.read("camera/gaze")[here], theirs.read("camera/gaze")[there]).max() > _SAME_LABEL:
        raise GazeprepError(f"{both} have different labels under the same keys, so the runs cannot be compared")

    errors = pd.DataFrame({"here": ours.gaze_error[here], "there": theirs.gaze_error[there]})
    means = errors.groupby(ours.subject[here]).mean()
    gain = means["there"] - means["here"]
    return Comparison(
        other_run=str(theirs.checkpoint.path.parent),
        other_store=str(theirs.store.path),
        common=len(here),
        only=(len(scored[0]) - len(here), len(scored[1]) - len(here)),
        gaze_degrees=tuple(errors.mean()),
        subjects={name: (our, their) for name, our, their in means.itertuples()},
        better=(int((gain > 0).sum()), int((gain < 0).sum())),
        wilcoxon_p=float(wilcoxon(gain).pvalue) if gain.any() else math.nan,
        trained_on=sorted({*ours.score.trained_on, *theirs.score.trained_on} & set(means.index)),
    )
