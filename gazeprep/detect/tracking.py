"""Which face in a video's frame is which of the earlier ones. Only boxes count: nobody is recognized."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.detector import LEAST_SCORE, Detection, Detector
from gazeprep.detect.search import find_again, find_faces, without_duplicates
from gazeprep.media.ideal import IdealFrame

_SURE = 0.65  # a face with a lower score comes and goes, so its loss is no reason to search
# In seconds.
_SEARCH_EVERY = 0.5
_PATIENCE = 10  # for a face that is not seen
_LONGEST_DRIFT = 3  # for which such a face may have kept moving
_SMOOTHING = 0.3  # of a track's velocity
# In units of `_Track.distance`.
_FARTHEST = 1.0
_UNSEEN = 0.25  # so that a hidden track does not take the face that hides it


@dataclass
class _Track:
    number: int
    face: Detection  # as last seen
    time: float  # of that
    velocity: Array = field(default_factory=lambda: np.zeros(2))  # pixels a second

    def expected(self, time: float) -> Detection:
        """The face at a later time, if it keeps moving."""
        shift = self.velocity * min(time - self.time, _LONGEST_DRIFT)
        return replace(self.face, bbox=self.face.bbox + np.tile(shift, 2))

    def distance(self, face: Detection, time: float) -> float:
        """Box sides from the path between the last and the expected place, plus the log of the change in size."""
        start = _middle(self.face)
        path, offset = _middle(self.expected(time)) - start, _middle(face) - start
        along = min(max(offset @ path / (path @ path + 1e-9), 0), 1)
        return math.dist(offset, along * path) / self.face.side + abs(math.log(face.side / self.face.side))

    def move_to(self, face: Detection, time: float) -> None:
        if (seconds := time - self.time) > 0:
            measured = (_middle(face) - _middle(self.face)) / seconds
            self.velocity = self.velocity + (1 - math.exp(-seconds / _SMOOTHING)) * (measured - self.velocity)
        self.face, self.time = face, time


class Tracker:
    """Finds and numbers the faces of one video, frame by frame.

    Args:
        follow: Whether to search the whole frame only twice a second and when a clear face is lost, and otherwise to
            look just where the last frame had faces.
    """

    def __init__(self, follow: bool):
        self._follow = follow
        self._tracks: list[_Track] = []
        self._count = 0
        self._time = self._searched = -math.inf  # of the last frame, and of the last search
        self._size = (0, 0)  # of the last frame

    def find(
        self, detector: Detector, ideal: IdealFrame, time: float, face_pixels: float, least_input: int
    ) -> list[Detection]:
        """The faces in the frame at `time` seconds, to be passed to `number`. The rest is as for `find_faces`."""
        if time < self._time or ideal.size != self._size:
            self._tracks, self._time, self._size = [], -math.inf, ideal.size  # another video has begun
        interval, followed = time - self._time, []
        # Every frame is searched if they lie far apart, or if the clock stands still and no search would fall due.
        if self._follow and 0 < 2 * interval <= _SEARCH_EVERY:
            visible = [track for track in self._tracks if track.time == self._time]
            looks = [(track.face, find_again(detector, ideal, track.expected(time))) for track in visible]
            followed = without_duplicates(sorted((now for _, now in looks if now), key=lambda face: -face.side))
            is_lost = any(now is None and before.score >= _SURE for before, now in looks)
            if not is_lost and time + interval - self._searched <= _SEARCH_EVERY:
                return followed
        self._searched = time
        known = [face for face in followed if face.score >= LEAST_SCORE]  # the others must be found anew
        faces = [*known, *find_faces(detector, ideal, face_pixels, least_input, known)]
        return sorted(faces, key=lambda face: -face.side) if known else faces

    def number(self, faces: list[Detection], time: float) -> list[int]:
        """Give each face of the frame at `time` seconds its track, counted from 0.

        The nearest pair of a track and a face is joined first, then the next. A face that is left starts a track.
        """
        self._tracks = [it for it in self._tracks if it.time == self._time or time - it.time <= _PATIENCE]
        pairs = [
            (distance + (0 if track.time == self._time else _UNSEEN), track.number, index)
            for track in self._tracks
            for index, face in enumerate(faces)
            if (distance := track.distance(face, time)) < _FARTHEST
        ]
        free, numbers = {track.number: track for track in self._tracks}, {}
        for _, number, index in sorted(pairs):
            if number in free and index not in numbers:
                free.pop(number).move_to(faces[index], time)
                numbers[index] = number
        for index, face in enumerate(faces):
            if index not in numbers:
                numbers[index] = self._count
                self._tracks.append(_Track(self._count, face, time))
                self._count += 1
        self._time = time
        return [numbers[index] for index in range(len(faces))]


def _middle(face: Detection) -> Array:
    return (face.bbox[:2] + face.bbox[2:]) / 2
