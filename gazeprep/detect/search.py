"""Which of the faces in a frame is the subject. Annotations choose and reject; they never move a box."""

import math
from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.models import Detection, Models
from gazeprep.media.ideal import IdealFrame
from gazeprep.status import Status

_INPUT_SIDES = (192, 320, 640)
# A face seen smaller than this has a loose box, and is looked at again from close by.
_SHARP_ENOUGH, _CLOSE_FACE, _CLOSE_INPUT = 52, 64, 128
# The first decoding bets that the face spans this much of the shorter side; a smaller one costs a second.
_USUAL_FACE = 0.32


@dataclass(frozen=True)
class Subject:
    """Where the annotations have the face, in ideal-frame pixels."""

    centre: Array
    side: float  # about that of a detector's box

    def distance(self, face: Detection) -> float:
        """In sides, or infinite for a face that must be someone else's."""
        distance = math.dist(face.centre, self.centre) / self.side
        plausible = face.contains(self.centre) and distance < 0.3 and 0.55 < face.side / self.side < 1.8
        return distance if plausible else math.inf


def find_subject(
    models: Models, ideal: IdealFrame, subject: Subject | None, labelled: bool, face_pixels: float
) -> Detection | Status:
    """The subject's face; with nothing to tell who that is, the largest, unless a label could go to the wrong one.

    `face_pixels` is how many pixels across the face the finest patch has.
    """
    shrink = _USUAL_FACE * min(ideal.size) / face_pixels
    failure = Status.NO_FACE
    if subject is None and labelled and len(_distinct(_all_faces(models, ideal, shrink))) > 1:
        return Status.AMBIGUOUS_FACE
    for side in _INPUT_SIDES:
        faces = models.detect_whole(ideal, side, shrink)
        if faces and subject is None:
            return _sharpen(models, ideal, max(faces, key=lambda face: face.side))
        if faces and subject is not None:
            nearest = min(faces, key=subject.distance)
            if subject.distance(nearest) < math.inf:
                return _sharpen(models, ideal, nearest)
            failure = Status.WRONG_FACE
    return failure


def find_others(models: Models, ideal: IdealFrame, subject: Detection) -> list[Detection]:
    """The remaining faces, largest first."""
    faces = _distinct([subject, *_all_faces(models, ideal, math.inf)])[1:]
    return sorted((_sharpen(models, ideal, face) for face in faces), key=lambda face: -face.side)


def _all_faces(models: Models, ideal: IdealFrame, shrink: float) -> list[Detection]:
    """The largest input finds small faces, and the smallest those that fill the frame."""
    return [face for side in (_INPUT_SIDES[-1], _INPUT_SIDES[0]) for face in models.detect_whole(ideal, side, shrink)]


def _distinct(faces: list[Detection]) -> list[Detection]:
    kept: list[Detection] = []
    for face in faces:
        if all(overlap(face.bbox, other.bbox) < 0.4 for other in kept):
            kept.append(face)
    return kept


def _sharpen(models: Models, ideal: IdealFrame, face: Detection) -> Detection:
    # Never closer than the usual 640 px run, whose boxes published work is based on.
    side = min(round(_CLOSE_FACE * max(ideal.size) / face.side), _INPUT_SIDES[-1])
    if face.seen_at >= min(_SHARP_ENOUGH, 0.99 * face.side * side / max(ideal.size)):
        return face
    again = models.detect_around(ideal, face, side, _CLOSE_INPUT)
    return next((closer for closer in again if overlap(closer.bbox, face.bbox) > 0.5), face)


def overlap(a: Array, b: Array) -> float:
    """Intersection over union of two boxes."""
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common))
