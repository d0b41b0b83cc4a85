"""Matthews correlation over people, categories and head poses, and the baseline that needs no features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep.geometry import angle_between

BUCKET_EDGES = (-20, -10, 10, 20)  # degrees
BUCKETS = ("< -20", "-20 to -10", "-10 to 10", "10 to 20", "> 20")


@dataclass(frozen=True)
class Score:
    """The Matthews correlation of predictions with labels: 1 is perfect, and 0 is chance.

    It is NaN where all labels are the same, and people with such labels are left out of the mean.

    Attributes:
        frames: How many frames were scored.
        pooled: The correlation over all frames together.
        mean: The mean of the people's correlations.
        sd: Their sample standard deviation.
        by_person: Each person's correlation.
    """

    frames: int
    pooled: float
    mean: float
    sd: float
    by_person: dict[str, float]

    @classmethod
    def of(cls, truth: Array, predicted: Array, person: Array) -> "Score":
        """From each frame's label and prediction (N,), 1 or 0, and its person's name (N,)."""
        number, names = pd.factorize(person, sort=True)
        counts = np.zeros((len(names), 2, 2))
        np.add.at(counts, (number, truth.astype(int), predicted.astype(int)), 1)
        each = pd.Series(matthews(counts), names)
        return cls(
            len(truth), float(matthews(counts.sum(axis=0))), float(each.mean()), float(each.std()), each.to_dict()
        )

    def __str__(self) -> str:
        return "-" if np.isnan(self.mean) else f"{self.mean:.3f}" + ("" if np.isnan(self.sd) else f" ± {self.sd:.3f}")


def matthews(counts: Array) -> Array:
    """Correlations (...) from confusion matrices (..., truth, predicted). A constant prediction scores 0."""
    truths, predictions = counts.sum(axis=-1).prod(axis=-1), counts.sum(axis=-2).prod(axis=-1)
    agreement = counts[..., 1, 1] * counts[..., 0, 0] - counts[..., 1, 0] * counts[..., 0, 1]
    return np.where(truths > 0, agreement / np.sqrt(np.maximum(truths * predictions, 1)), np.nan)


def head_bucket(degrees: Array) -> Array:
    """Each angle's index into BUCKETS, or -1 for NaN. An angle on an edge goes to the bucket nearer the middle."""
    steps = np.searchsorted(BUCKET_EDGES[2:], np.abs(degrees))
    return np.where(np.isnan(degrees), -1, 2 + np.where(degrees < 0, -steps, steps))


def camera_angle(origin: Array, gaze: Array) -> Array:
    """Degrees (...) by which gaze rays miss the camera, from their camera-frame origin and direction (..., 3)."""
    return np.degrees(angle_between(gaze, -origin))


def best_threshold(angle: Array, truth: Array) -> float:
    """The one of the angles (N,) up to which calling it eye contact agrees best with the labels (N,)."""
    limits, rank = np.unique(angle, return_inverse=True)
    counts = np.zeros((len(limits), 2, 2))
    np.add.at(counts[..., 1], (rank, truth.astype(int)), 1)
    counts = counts.cumsum(axis=0)
    counts[..., 0] = counts[-1, :, 1] - counts[..., 1]
    return float(limits[np.argmax(matthews(counts))])
