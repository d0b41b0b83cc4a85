"""The rule that joins boxes into tracks, on made-up boxes."""

import numpy as np
import pytest

from gazeprep.detect.detector import Detection
from gazeprep.detect.tracking import Tracker


def box(x, side=100.0, y=300.0):
    return Detection(np.array([x, y, x, y]) + side / 2 * np.array([-1, -1, 1, 1]), 0.9, np.zeros((5, 2)), 64)


@pytest.mark.parametrize("seed", range(30))
def test_two_who_cross_keep_their_tracks_though_one_is_hidden_meanwhile(seed):
    rng, tracker = np.random.default_rng(seed), Tracker(follow=False)
    speeds, sides, fps = rng.uniform((0, -250), (250, -100)), rng.uniform(80, 140, 2), rng.choice([10, 25, 60])
    growth, seen = rng.uniform(-0.1, 0.1, 2), set()
    for time in np.arange(-3, 3, 1 / fps):
        x = speeds * time + rng.normal(0, 2, 2)
        people = rng.permutation(2).tolist() if abs(x[0] - x[1]) > 0.6 * sides[0] else [0]
        faces = [box(x[n], sides[n] * np.exp(growth[n] * time + rng.normal(0, 0.02))) for n in people]
        seen |= set(zip(people, tracker.number(faces, time), strict=True))
    assert seen in ({(0, 0), (1, 1)}, {(0, 1), (1, 0)})


@pytest.mark.parametrize(
    ("later", "seconds", "track"),
    [(box(560), 9, 0), (box(500), 11, 1), (box(620), 0.2, 1), (box(500, side=300), 0.2, 1)],
    ids=["returns", "too late", "elsewhere", "another size"],
)
def test_a_track_waits_where_it_was_lost(later, seconds, track):
    tracker = Tracker(follow=False)
    assert (tracker.number([box(500)], 0), tracker.number([], 0.1)) == ([0], [])
    assert tracker.number([later], seconds) == [track]


def test_frames_far_apart_keep_a_track_and_old_tracks_are_forgotten():
    tracker = Tracker(follow=False)
    assert [tracker.number([box(500), box(2000 + 500 * n)], 60 * n) for n in range(50)][-1] == [0, 50]
    assert len(tracker._tracks) == 3
