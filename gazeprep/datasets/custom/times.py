"""Which frames of a video the rows of a timed log mean. All times are seconds since its first frame."""

import numpy as np

from gazeprep._util.arrays import Array

_NEAR = 0.05  # a moment further than this from every frame, and further than half a usual step, has none
_ROUNDING = 1e-6  # 0.1 + 0.2 is the time of a frame at 0.3


def match_frames(start: Array, end: Array, times: Array) -> tuple[Array, Array]:
    """Pair the rows of one video with its frames.

    An interval has the frames from its start to before its end. A moment has the nearest frame, unless another moment
    is nearer to that.

    Args:
        start: Each row's moment or start (N,).
        end: Each row's end (N,); NaN for a moment.
        times: The frames' ascending times (F,); NaN for a frame that is lost.

    Returns:
        The row (M,) and the frame (M,) of each pair.

    Raises:
        ValueError: The rows seem to be in another unit or on another clock. The text names the cause.
    """
    frames = np.flatnonzero(~np.isnan(times))
    if not len(frames):
        return frames, frames
    times, is_moment = times[frames], np.isnan(end)
    near = max(_NEAR, np.median(np.diff(times)) / 2 if len(times) > 1 else 0) + _ROUNDING
    latest = np.fmax(start, end)
    if 2 * np.sum((start > times[-1] + near) | (latest < -near)) > len(start):
        raise ValueError(
            f"most rows lie outside the video, which lasts {times[-1]:.1f} s. Are they milliseconds in a column of "
            "seconds? If they are on another clock, give the time of the first frame as video_start_s."
        )
    if len(start) > 2 and 0 < latest.max() < min(1, times[-1] / 200):
        raise ValueError(
            f"all rows lie in the first instant of the video, which lasts {times[-1]:.1f} s. Are they seconds in a "
            "column of milliseconds?"
        )

    intervals = np.flatnonzero(~is_moment)
    first, stop = (np.searchsorted(times, edge[intervals] - _ROUNDING) for edge in (start, end))
    counts = stop - first
    if counts.sum() > 4 * len(times):
        raise ValueError("the rows' intervals overlap many times. Does each row give its own start and end?")
    within = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)

    moments = np.flatnonzero(is_moment)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, start[moments])
    distance = np.abs(times[nearest] - start[moments])
    # Of two moments as near, the earlier one wins. Rows with the very same time all stay, to be compared.
    order = np.lexsort((start[moments], distance.round(6), nearest))
    taken, best = np.unique(nearest[order], return_index=True)
    winner = np.full(len(times), np.nan)
    winner[taken] = start[moments][order[best]]
    wins = (winner[nearest] == start[moments]) & (distance <= near)
    rows = np.concatenate([np.repeat(intervals, counts), moments[wins]])
    return rows, frames[np.concatenate([within, nearest[wins]])]
