"""Array types and small array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def span_starts(*columns: Array) -> Array:
    """The indices at which any of the equally long `columns` (N,) changes its value, starting with 0."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)


def finite_rows(values: Array) -> Array:
    """For each row of `values` (N, ...), whether all its numbers are finite, as (N,)."""
    return np.asarray(np.isfinite(values).all(axis=tuple(range(1, values.ndim))))


def lookup(wanted: Array, among: Array) -> Array:
    """For each of `wanted` (N,) its first index in `among` (M,), or -1, as (N,)."""
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among, kind="stable")
    found = order[np.minimum(np.searchsorted(among[order], wanted), len(order) - 1)]
    return np.where(among[found] == wanted, found, -1)
