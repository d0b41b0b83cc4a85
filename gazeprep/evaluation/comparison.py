"""Two models on the samples that both could score."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gazeprep.errors import GazeprepError
from gazeprep.evaluation.matching import occurrences
from gazeprep.evaluation.scoring import ScoredPredictions
from gazeprep.geometry import angle_between

_SAME_LABEL = 1e-6  # radians


@dataclass(frozen=True)
class Comparison:
    """Two models on the samples that both could score. Each pair of values is (this model, the other model).

    Attributes:
        other_run: The name of the other model.
        other_store: The path of the store that it was scored on.
        common: The number of samples that both scored.
        only: The numbers of samples that one model alone scored.
        gaze_degrees: The mean gaze errors on the common samples.
        subjects: The same for each subject.
        better: The numbers of subjects for whom each model is the better one.
        wilcoxon_p: The p-value of a two-sided Wilcoxon signed-rank test over the subjects' mean errors. It is NaN if
            none of them differs.
        trained_on: The subjects that either model was trained on.
    """

    other_run: str
    other_store: str
    common: int
    only: tuple[int, int]
    gaze_degrees: tuple[float, float]
    subjects: dict[str, tuple[float, float]]
    better: tuple[int, int]
    wilcoxon_p: float
    trained_on: list[str]

    def __str__(self) -> str:
        lines = [
            f"against {self.other_run} on {self.other_store}",
            "  {} common samples ({} more for this model alone, {} for the other alone)".format(
                self.common, *self.only
            ),
            "  gaze error {:.2f}° for this model, {:.2f}° for the other".format(*self.gaze_degrees),
            "  of {} subjects, this model is better for {} and the other for {}; ".format(
                len(self.subjects), *self.better
            )
            + (
                "there is no difference to test"
                if math.isnan(self.wilcoxon_p)
                else f"Wilcoxon p = {self.wilcoxon_p:.3g}"
            ),
        ]
        if self.trained_on:
            lines.append(f"  note: one of the models was TRAINED ON {', '.join(self.trained_on)}")
        return "\n".join(lines)


def compare(ours: ScoredPredictions, theirs: ScoredPredictions) -> Comparison:
    """Compare two models on the keys that both have scored.

    Raises:
        GazeprepError: There are no such keys, or the two stores have different labels under them.
    """
    from scipy.stats import wilcoxon  # slow to import

    scored = [_scored_samples(side) for side in (ours, theirs)]
    pairs = scored[0].merge(scored[1], on=["key", "occurrence"], suffixes=("_here", "_there"))
    here, there = pairs["place_here"].to_numpy(), pairs["place_there"].to_numpy()
    both = f"{ours.store.path} and {theirs.store.path}"
    if not len(here):
        raise GazeprepError(f"{both} have no scored key in common, so the models cannot be compared")
    if angle_between(ours.read("camera/gaze")[here], theirs.read("camera/gaze")[there]).max() > _SAME_LABEL:
        raise GazeprepError(f"{both} have different labels under the same keys, so the models cannot be compared")

    errors = pairs[["gaze_degrees_here", "gaze_degrees_there"]]
    means = errors.groupby(pairs["subject_here"], observed=True).mean()
    gain = means["gaze_degrees_there"] - means["gaze_degrees_here"]
    return Comparison(
        other_run=theirs.name,
        other_store=str(theirs.store.path),
        common=len(here),
        only=(len(scored[0]) - len(here), len(scored[1]) - len(here)),
        gaze_degrees=tuple(errors.mean()),
        subjects={name: (our, their) for name, our, their in means.itertuples()},
        better=(int((gain > 0).sum()), int((gain < 0).sum())),
        wilcoxon_p=float(wilcoxon(gain).pvalue) if gain.any() else math.nan,
        trained_on=sorted({*ours.score.trained_on, *theirs.score.trained_on} & set(means.index)),
    )


def _scored_samples(side: ScoredPredictions) -> pd.DataFrame:
    """A sample is known by its key and, where lists repeat it, by how often it has come before."""
    samples = side.errors.assign(occurrence=occurrences(side.rows), place=np.arange(len(side.rows)))
    return samples.dropna(subset="gaze_degrees").reset_index()
