"""When things go wrong in a synthetic recording."""

from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array

_CYCLE = 150


@dataclass(frozen=True)
class Faults:
    """Masks over the frames."""

    blink: Array
    target_lost: Array
    looks_away: Array
    head_lost: Array
    head_wrong: Array

    @classmethod
    def at(cls, ticks: Array, independent: bool) -> "Faults":
        """`ticks` count 30ths of a second. Faults spare multiples of 5, so that usual strides keep every row."""

        def during(*chosen: int) -> Array:
            return np.isin(ticks % _CYCLE, () if independent else chosen)

        return cls(during(6, 7, 8), during(11), during(13, 14), during(16, 17), during(18, 19))
