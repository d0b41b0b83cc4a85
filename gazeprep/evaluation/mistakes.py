"""Whether a slip in the conventions, and not the model, explains a large error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import stdtrit

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.geometry import angle_between, gaze_to_pitchyaw, pitchyaw_to_gaze, unit

MOST_SAMPLES = 4000  # more would not change the verdict
_LEAST_SAMPLES = 5
_LEAST_KNOWN = 0.75  # the share of the samples that must have a frame, for it to be tried
_MOST_LEFT = 0.75  # the share of the error that may remain once a mistake is undone
_MOST_OF_CONSTANT = 0.85  # and the share of the error of the best constant
_CHANCE = 0.002  # that a gain over the samples is luck
_AS_GOOD = 1.1  # of explanations this near to the best, the simplest is given

_UNITS = {
    "": 1.0,
    "the angles are in degrees, not radians": np.pi / 180,
    "the angles are in radians, not degrees": 180 / np.pi,
}
_ORDERS = {"": [0, 1], "pitch and yaw are swapped": [1, 0]}
_SIGNS = {
    "": [1, 1],
    "the sign of pitch is flipped": [-1, 1],
    "the sign of yaw is flipped": [1, -1],
    "the signs of pitch and yaw are flipped": [-1, -1],
}
# A vector's x and y are tried as yaw and pitch.
_DIRECTIONS = {"": [1, 1, 1], "the sign of the vector is flipped": [-1, -1, -1], "the sign of z is flipped": [1, 1, -1]}


@dataclass(frozen=True)
class Mistake:
    """A likely mistake in the conventions of some predictions.

    It is named only if correcting it removes at least a quarter of the error, and leaves at most 85% of the error of
    the best constant answer, both beyond chance. Correcting it must also not widen the scatter about the mean error. So
    a model that is merely noisy, timid or biased is not suspected.

    Attributes:
        slips: What seems to be wrong, in words.
        gaze_degrees: The mean gaze error once that is corrected.
    """

    slips: list[str]
    gaze_degrees: float

    def __str__(self) -> str:
        slips = " and ".join(self.slips)
        return f"it looks as if {slips}; with that corrected, the gaze error is about {self.gaze_degrees:.2f}°"


def find_mistake(gaze: Array, pitchyaw: Array | None, frame: str, truths: Mapping[str, Array]) -> Mistake | None:
    """Try the usual slips, alone and together, and return the simplest that meets the conditions of `Mistake`.

    Args:
        gaze: The predicted directions (N, 3), all finite.
        pitchyaw: The radians (N, 2) that they were given as, or None for vectors.
        frame: The frame that they are said to be in.
        truths: The labels (N, 3) in that frame, and in each other one that they might be in; NaN where unknown.
    """
    truths = {name: truth for name, truth in truths.items() if finite_rows(truth).sum() >= _LEAST_KNOWN * len(gaze)}
    known = finite_rows(np.hstack(list(truths.values())))
    truths = {name: truth[known] for name, truth in truths.items()}
    gaze, pitchyaw = gaze[known], None if pitchyaw is None else pitchyaw[known]
    if len(gaze) < _LEAST_SAMPLES:
        return None
    errors, scatter = angle_between(gaze, truths[frame]), _scatter(gaze, truths[frame])
    constant = min((angle_between(truth.sum(axis=0), truth) for truth in truths.values()), key=np.mean)
    found = []
    for (slips, mended), (name, truth) in product(_mended(gaze, pitchyaw), truths.items()):
        left = angle_between(mended, truth)
        beats_constant = _is_clearly_less(left, constant, _MOST_OF_CONSTANT)
        if explains(left, errors) and beats_constant and _scatter(mended, truth) <= scatter + 1e-6:
            wrong_frame = [] if name == frame else [f"the predictions are in the {name} frame, not {frame}"]
            found.append(Mistake([*slips, *wrong_frame], float(np.degrees(left.mean()))))
    least = min((mistake.gaze_degrees for mistake in found), default=0)
    good = [mistake for mistake in found if mistake.gaze_degrees <= _AS_GOOD * least + 1e-3]
    return min(good, key=lambda mistake: (len(mistake.slips), mistake.gaze_degrees), default=None)


def explains(left: Array, errors: Array) -> bool:
    """Whether so little of the errors (N,) is `left` (N,) by undoing a slip that chance does not account for it."""
    return len(errors) >= _LEAST_SAMPLES and _is_clearly_less(left, errors, _MOST_LEFT)


def _mended(gaze: Array, pitchyaw: Array | None) -> Iterator[tuple[list[str], Array]]:
    """Each combination of slips, with the directions (N, 3) as they would be without it."""
    if pitchyaw is None:
        starts = {slip: gaze_to_pitchyaw(gaze * signs) for slip, signs in _DIRECTIONS.items()}
    else:
        starts = {slip: pitchyaw * factor for slip, factor in _UNITS.items()}
    for start, order, signs in product(starts, _ORDERS, _SIGNS):
        slips = [slip for slip in (start, order, signs) if slip]
        yield slips, pitchyaw_to_gaze(starts[start][:, _ORDERS[order]] * _SIGNS[signs])


def _is_clearly_less(errors: Array, others: Array, share: float) -> bool:
    """Whether the mean is below this share of the other, and lower beyond chance by a paired t-test."""
    gain = others - errors
    by_chance = stdtrit(len(gain) - 1, 1 - _CHANCE) * gain.std(ddof=1) / np.sqrt(len(gain))
    return bool(errors.mean() < share * others.mean() and gain.mean() > max(by_chance, 1e-4))


def _scatter(gaze: Array, truth: Array) -> float:
    """The mean error that is left when the mean difference is taken away."""
    return float(angle_between(unit(gaze - (gaze - truth).mean(axis=0)), truth).mean())
