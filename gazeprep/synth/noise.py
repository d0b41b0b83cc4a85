"""Sensor noise."""

from functools import cache

import cv2
import numpy as np

from gazeprep._util.arrays import Array

_BAND = 1 << 20
_BANK_SIGMA = 32


def add_noise(frame: Array, sigma: float, rng: np.random.Generator) -> Array:
    """A uint8 frame of any shape with Gaussian noise of `sigma` grey levels on every sample. `frame` is unchanged."""
    if not sigma:
        return frame
    noisy, bank, gain = frame.flatten(), _noise_bank(), sigma / _BANK_SIGMA
    for start in range(0, noisy.size, _BAND):
        band = noisy[None, start : start + _BAND]
        offset = rng.integers(bank.size - _BAND)
        cv2.addWeighted(band, 1, bank[None, offset : offset + band.size], gain, -128 * gain, band)
    return noisy.reshape(frame.shape)


@cache
def _noise_bank() -> Array:
    """Drawing fresh numbers for 24 megapixels would take longer than everything else together."""
    samples = np.random.default_rng(0).standard_normal(4 * _BAND, np.float32)
    return np.clip(128.5 + _BANK_SIGMA * samples, 0, 255).astype(np.uint8)
