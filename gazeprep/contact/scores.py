"""Matthews correlation over people, categories and head poses, and the baseline that needs no features."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import angle_between

BUCKET_EDGES = (-20, -10, 10, 20)  # degrees
BUCKETS = ("< -20", "-20 to -10", "-10 to 10", "10 to 20", "> 20")


@dataclass(frozen=True)
class Score:
    """The correlation is undefined, and NaN, for labels of one class. Such people are left out of the mean."""

    frames: int
    pooled: float
    mean: float
    sd: float  # the sample's standard deviation over people
    by_person: dict[str, float]

    @classmethod
    def of(cls, truth: Array, predicted: Array, person: Array) -> "Score":
        names, number = np.unique(person, return_inverse=True)
        counts = np.zeros((len(names), 2, 2))
        np.add.at(counts, (number, truth.astype(int), predicted.astype(int)), 1)
        each = matthews(counts)
        defined = each[~np.isnan(each)]
        mean = float(defined.mean()) if len(defined) else np.nan
        sd = float(defined.std(ddof=1)) if len(defined) > 1 else np.nan
        return cls(
            len(truth), float(matthews(counts.sum(axis=0))), mean, sd, dict(zip(names, each.tolist(), strict=True))
        )

    def __str__(self) -> str:
        return "-" if np.isnan(self.mean) else f"{self.mean:.3f}" + ("" if np.isnan(self.sd) else f" ± {self.sd:.3f}")


def matthews(counts: Array) -> Array:
    """From confusion matrices (..., truth, predicted). A constant prediction scores 0."""
    truths, predictions = counts.sum(axis=-1).prod(axis=-1), counts.sum(axis=-2).prod(axis=-1)
    agreement = counts[..., 1, 1] * counts[..., 0, 0] - counts[..., 1, 0] * counts[..., 0, 1]
    return np.where(truths > 0, agreement / np.sqrt(np.maximum(truths * predictions, 1)), np.nan)


def head_bucket(degrees: Array) -> Array:
    """From 0 to 4, or -1 for NaN. An angle on an edge goes to the bucket nearer the middle."""
    steps = np.searchsorted(BUCKET_EDGES[2:], np.abs(degrees))
    return np.where(np.isnan(degrees), -1, 2 + np.where(degrees < 0, -steps, steps))


def camera_angle(origin: Array, gaze: Array) -> Array:
    """Degrees by which the gaze misses the camera."""
    return np.degrees(angle_between(gaze, -origin))


def best_threshold(angle: Array, truth: Array) -> float:
    """The angle up to which calling it eye contact has the highest correlation with these labels."""
    limits, rank = np.unique(angle, return_inverse=True)
    counts = np.zeros((len(limits), 2, 2))
    np.add.at(counts[..., 1], (rank, truth.astype(int)), 1)
    counts = counts.cumsum(axis=0)
    counts[..., 0] = counts[-1, :, 1] - counts[..., 1]
    return float(limits[np.argmax(matthews(counts))])
