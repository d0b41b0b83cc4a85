"""Which prediction belongs to which test sample, and an account of those that are left over."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.predictions import Predictions
from gazeprep.geometry import angle_between, mirror_gaze
from gazeprep.training.selection import TestSelection

# Degrees within which two predictions for one key are one, as when a distributed sampler pads its last batch.
_SAME_PREDICTION = 0.5


@dataclass(frozen=True)
class Matching:
    """The predictions for N test samples.

    Attributes:
        index: (N,) Each sample's place among the predictions, or -1.
        mirrored: (N,) Whether that prediction was made from a mirrored image.
        doubled: The rows of the predictions that merely repeat another.
        outside: The rows of the predictions for no test sample.
        notes: What had to be assumed.
    """

    index: Array
    mirrored: Array
    doubled: Array
    outside: Array
    notes: list[str]

    def take(self, values: Array) -> Array:
        """Each sample's entry of an array over the predictions; NaN for a sample without one."""
        taken = values[self.index]
        taken[self.index < 0] = np.nan
        return taken

    def mirror(self, values: Array, mirror: Callable[[Array], Array]) -> Array:
        """The samples' values (N, ...), with the function `mirror` applied to those of the mirrored samples."""
        values = values.copy()
        values[self.mirrored] = mirror(values[self.mirrored])
        return values


def match(predictions: Predictions, selection: TestSelection) -> Matching:
    """Give each test sample its prediction.

    Where it is known which predictions are mirrored, a sample that the lists repeat takes the next prediction for it
    each time. Otherwise, or if there is no other, it takes the first.

    Raises:
        GazeprepError: A key has more predictions than samples, and they differ.
    """
    mirrored, notes = predictions.mirrored, []
    if mirrored is None and selection.mirrored is not None:
        mirrored = _mirrored_by_order(predictions.rows, selection)
    if mirrored is None:
        mirrored = np.zeros(len(predictions.rows), bool)
    given, wanted = predictions.rows, selection.rows
    takes_turns = mirrored.any()  # otherwise a key's other predictions might be of mirrored images
    if selection.mirrored is not None and takes_turns:  # a mirrored sample is then a sample of its own
        given, wanted = 2 * given + mirrored, 2 * wanted + selection.mirrored
    elif selection.mirrored is not None and selection.mirrored.any():
        notes.append(
            f"the protocol mirrors {selection.mirrored.sum()} samples, but they are scored by the predictions for the "
            "plain pictures: this is not quite the protocol's figure"
        )

    # A sample is known by its number and by how often it has come before.
    most = max(len(given), len(wanted))
    places = pd.Index(given * most + occurrences(given))
    index = places.get_indexer(wanted * most + (occurrences(wanted) if takes_turns else 0))
    index[index < 0] = places.get_indexer(wanted[index < 0] * most)
    unused = np.ones(len(given), bool)
    unused[index[index >= 0]] = False
    doubled = np.flatnonzero(unused & np.isin(given, wanted))
    _require_agreement(predictions, selection, mirrored, doubled, places.get_indexer(given[doubled] * most))
    outside = np.setdiff1d(np.flatnonzero(unused), doubled, assume_unique=True)
    return Matching(index, mirrored[index], predictions.rows[doubled], predictions.rows[outside], notes)


def occurrences(values: Array) -> Array:
    """For each of the values (N,), how often it has come before."""
    return pd.Series(values).groupby(values, sort=False).cumcount().to_numpy()


def _mirrored_by_order(rows: Array, selection: TestSelection) -> Array | None:
    """Which predictions are mirrored, if they follow each subject's list line by line; else None."""
    listed = np.flatnonzero(np.isin(selection.rows, rows))
    tested = np.flatnonzero(np.isin(rows, selection.rows))
    listed = listed[np.argsort(selection.store.read("subject", selection.rows[listed]), kind="stable")]
    tested = tested[np.argsort(selection.store.read("subject", rows[tested]), kind="stable")]
    if selection.mirrored is None or not np.array_equal(selection.rows[listed], rows[tested]):
        return None
    mirrored = np.zeros(len(rows), bool)
    mirrored[tested] = selection.mirrored[listed]
    return mirrored


def _require_agreement(
    predictions: Predictions, selection: TestSelection, mirrored: Array, repeats: Array, firsts: Array
) -> None:
    first, repeat = (
        np.where(mirrored[places, None], mirror_gaze(predictions.gaze[places]), predictions.gaze[places])
        for places in (firsts, repeats)
    )
    both_empty = np.isnan(first[:, 0]) & np.isnan(repeat[:, 0])
    agrees = both_empty | (np.degrees(angle_between(first, repeat)) <= _SAME_PREDICTION)
    if len(rows := np.unique(predictions.rows[repeats[~agrees]])):
        advice = "Give each key once; for samples that lists repeat and mirror, add --sample-lists."
        if selection.mirrored is not None:
            advice = "Keep the order of the lists, or mark the mirrored ones in a column `mirrored`."
        example = selection.store.read("key", rows[:1])[0]
        raise GazeprepError(f"{len(rows)} keys are doubled, with different predictions, such as {example}. {advice}")
