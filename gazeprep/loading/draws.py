"""Random numbers for a batch of items, in which an item's numbers do not depend on the rest of its batch."""

from contextvars import ContextVar

import numpy as np

from gazeprep._util.arrays import Array

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
# The seed and the epoch of the `Loader` that this thread is reading for. They reach a dataset inside any wrapper, and
# leave it as it was for others who read it.
LOADER_PASS: ContextVar[tuple[int, int] | None] = ContextVar("loader_pass", default=None)


class Draws:
    """A stream of random numbers for each item. It is SplitMix64 (Steele et al. 2014), which can jump to any place.

    Args:
        seed: Whole numbers that are not negative, such as a seed and an epoch.
        items: (N,) int. Equal entries get equal numbers.
    """

    def __init__(self, seed: list[int], items: Array):
        start = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._state = _scramble(start + items.astype(np.uint64) * _GOLDEN_GAMMA)

    def uniform(self, low: float, high: float, size: int) -> Array:
        """The next `size` numbers of each item (size, N), in [low, high)."""
        states = self._state + np.arange(1, size + 1, dtype=np.uint64)[:, None] * _GOLDEN_GAMMA
        self._state = states[-1]
        return low + (high - low) * (_scramble(states) >> 11) / 2.0**53


def _scramble(x: Array) -> Array:
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)
