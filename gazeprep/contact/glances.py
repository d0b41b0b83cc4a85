"""Attention over time: from one recording's predictions to glances and shifts. Everything is in true seconds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array, span_starts
from gazeprep.contact.settings import GlanceRule
from gazeprep.errors import UsageError

CONTACT, AWAY, UNKNOWN = "contact", "away", "unknown"
_TICK = 1e-6  # seconds; sums of time stamps are rounded, and a limit should not turn on that


@dataclass(frozen=True)
class Interval:
    """A stretch of time, in seconds."""

    start: float
    end: float

    @property
    def duration(self) -> float:
        """Its length in seconds."""
        return self.end - self.start


@dataclass(frozen=True)
class Span(Interval):
    """A stretch of time from `start` to `end`, in seconds, in one `state`: "contact", "away" or "unknown"."""

    state: str


@dataclass(frozen=True)
class Glance(Interval):
    """A look at the device, from `start` to `end` in seconds.

    Attributes:
        shift_toward: Whether the person was seen to look away just before. If not, the glance may have begun earlier.
        shift_away: Whether the person was seen to look away just after. If not, it may have lasted longer.
    """

    shift_toward: bool
    shift_away: bool


@dataclass(frozen=True)
class Timeline:
    """When one person looks at the device during one recording. Make one with `Timeline.of`.

    A frame without a face is unknown. It counts neither as eye contact nor as looking away, even inside a glance.

    Attributes:
        frames: The stretches of eye contact, looking away and unknown time, as they were predicted.
        spans: The same stretches after the `GlanceRule` has bridged blinks and removed flicker.
        glances: Each look at the device.
    """

    frames: list[Span]
    spans: list[Span]
    glances: list[Glance]

    @classmethod
    def of(cls, time: ArrayLike, contact: ArrayLike, rule: GlanceRule | None = None) -> "Timeline":
        """Find the glances in one recording.

        Args:
            time: Each frame's time (N,) in seconds, rising. The last frame lasts as long as the median interval.
            contact: (N,) 1 for eye contact, 0 for none, or NaN for no face.
            rule: How frames become glances, if not by the defaults.

        Returns:
            The timeline.
        """
        rule = rule or GlanceRule()
        frames = _frame_spans(np.asarray(time, float), np.asarray(contact, float), rule.max_hold)
        groups: list[list[int]] = []  # the first and the last span of each glance
        for index in (index for index, span in enumerate(frames) if span.state == CONTACT):
            if groups and frames[index].start - frames[groups[-1][1]].end <= rule.max_gap + _TICK:
                groups[-1][1] = index
            else:
                groups.append([index, index])
        groups = [[a, b] for a, b in groups if frames[b].end - frames[a].start >= rule.min_glance - _TICK]

        within = {index for first, last in groups for index in range(first, last + 1)}
        states = [UNKNOWN if s.state == UNKNOWN else CONTACT if i in within else AWAY for i, s in enumerate(frames)]
        padded = [UNKNOWN, *states, UNKNOWN]
        glances = [Glance(frames[a].start, frames[b].end, padded[a] == AWAY, padded[b + 2] == AWAY) for a, b in groups]
        edges = np.array([frames[0].start, *(span.end for span in frames)])
        return cls(frames, _merged(np.array(states), edges), glances)

    def seconds(self, state: str) -> float:
        """The time in the state "contact", "away" or "unknown", after the rule."""
        return float(sum(span.duration for span in self.spans if span.state == state))

    def metrics(self) -> dict[str, Any]:
        """Summarize the timeline.

        Returns:
            Numbers by name. `seconds` is the sum of `contact_seconds`, `away_seconds` and `unknown_seconds`, and
                `unknown_share` is the share of the last. `contact_share_of_seen` and `glances_per_seen_minute` leave
                out the unknown time. The number of `glances` comes with `mean_glance_seconds`, `median_glance_seconds`
                and `longest_glance_seconds`, which are NaN if there is none. `shifts_toward` and `shifts_away` count
                only the shifts of which both sides were seen.
        """
        durations = [glance.duration for glance in self.glances]
        contact, away, unknown = map(self.seconds, (CONTACT, AWAY, UNKNOWN))
        seen = contact + away or np.nan
        return {
            "seconds": contact + away + unknown,
            "contact_seconds": contact,
            "away_seconds": away,
            "unknown_seconds": unknown,
            "contact_share_of_seen": contact / seen,
            "unknown_share": unknown / (contact + away + unknown),
            "glances": len(durations),
            "glances_per_seen_minute": 60 * len(durations) / seen,
            "mean_glance_seconds": float(np.mean(durations or np.nan)),
            "median_glance_seconds": float(np.median(durations or np.nan)),
            "longest_glance_seconds": max(durations, default=np.nan),
            "shifts_toward": sum(glance.shift_toward for glance in self.glances),
            "shifts_away": sum(glance.shift_away for glance in self.glances),
        }


def _frame_spans(time: Array, contact: Array, max_hold: float) -> list[Span]:
    if time.ndim != 1 or time.shape != contact.shape or len(time) < 2:
        raise UsageError("a timeline needs two frames or more, each with a time and a prediction")
    if not np.isfinite(time).all() or not (np.diff(time) > 0).all():
        raise UsageError("the frames' times must be known, and rise from each frame to the next")
    if not (np.isin(contact, (0, 1)) | np.isnan(contact)).all():
        raise UsageError("eye contact must be 1, 0 or unknown")
    # Nothing says when the last frame ends; it gets the usual length.
    following = np.append(time[1:], time[-1] + min(np.median(np.diff(time)), max_hold))
    held = np.where(following - time > max_hold + _TICK, time + max_hold, following)
    predicted = np.where(np.isnan(contact), UNKNOWN, np.where(contact == 1, CONTACT, AWAY))
    states = np.stack([predicted, np.full(len(time), UNKNOWN)], axis=1).ravel()
    edges = np.append(np.stack([time, held], axis=1), following[-1])
    lasting = np.diff(edges) > 0
    return _merged(states[lasting], np.append(edges[:-1][lasting], edges[-1]))


def _merged(states: Array, edges: Array) -> list[Span]:
    """One span for each stretch of equal states; state i lasts from edge i to edge i + 1."""
    bounds = pairwise([*span_starts(states).tolist(), len(states)])
    return [Span(float(edges[first]), float(edges[stop]), str(states[first])) for first, stop in bounds]
