"""Seeded damage for robustness experiments. It depends on the seed and the row's key alone."""

import zlib

import numpy as np

from gazeprep._util.arrays import Array


def row_generator(seed: int, key: str) -> np.random.Generator:
    """Random numbers that depend on the recipe's seed and on a row's key, without the dataset's name, alone."""
    return np.random.default_rng([seed, zlib.crc32(key.encode())])


def jitter_box(bbox: Array, amount: float, rng: np.random.Generator) -> Array:
    """A box (4,) as x1, y1, x2, y2, rescaled by up to ±`amount` and shifted by up to ±`amount` of its sides."""
    sides = bbox[2:] - bbox[:2]
    scale, *shift = rng.uniform(-amount, amount, 3)
    centre = (bbox[:2] + bbox[2:]) / 2 + sides * shift
    return np.concatenate([centre - sides * (1 + scale) / 2, centre + sides * (1 + scale) / 2])


def occluder(bbox: Array, share: float, rng: np.random.Generator) -> Array:
    """A rectangle (4,) of random shape and place inside a box (4,), which covers `share` of the box's area."""
    width = share ** rng.uniform(0.3, 0.7)
    sides = (bbox[2:] - bbox[:2]) * [width, share / width]
    corner = bbox[:2] + rng.uniform(size=2) * (bbox[2:] - bbox[:2] - sides)
    return np.concatenate([corner, corner + sides])
