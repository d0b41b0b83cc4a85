"""Evaluation lists, which choose, order, repeat and mirror the rows of a dataset whose manifest names their reader."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.manifest import find_manifest, installed_manifests
from gazeprep.datasets.mpii.sample_lists import read_sample_lists as read_sample_lists  # a documented import
from gazeprep.errors import UsageError


@dataclass(frozen=True)
class ListedSamples:
    """The samples that lists make of some rows, in list order and with repeats.

    Attributes:
        positions: (N,) int. The position of each sample's row among the keys that were given.
        mirrored: (N,) bool. Whether the lists mirror the sample.
        absent: The listed keys that were not among those given, with repeats.
    """

    positions: Array
    mirrored: Array
    absent: list[str]


def apply_sample_lists(folder: str | os.PathLike[str], dataset: str, keys: Iterable[str]) -> ListedSamples:
    """Look up each line of a dataset's evaluation lists among some rows.

    Args:
        folder: Where the lists are.
        dataset: The name of the dataset that the rows belong to.
        keys: The key of each row.

    Raises:
        UsageError: The dataset has no such lists.
        GazeprepError: The folder holds no lists, or one is damaged.
    """
    manifest = find_manifest(dataset)
    if manifest is None or manifest.sample_lists is None:
        owners = ", ".join(name for name, it in installed_manifests().items() if it.sample_lists)
        raise UsageError(f"sample lists belong to {owners}, not to {dataset}")
    listed = resolve_name(manifest.sample_lists)(folder)
    position_of = {key: position for position, key in enumerate(keys)}
    found = [(position_of[key], mirrored) for key, mirrored in listed if key in position_of]
    positions, mirrored = np.array(found, int).reshape(-1, 2).T
    return ListedSamples(positions, mirrored.astype(bool), [key for key, _ in listed if key not in position_of])
