"""Which of the faces in a frame is the subject. Annotations choose and reject; they never move a box."""

import math
from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.detector import Detection, Detector
from gazeprep.media.ideal import IdealFrame
from gazeprep.status import Status

_INPUT_SIDES = (192, 320, 640)
# A face seen smaller than this has a loose box, and is looked at again from close by.
_LARGE_ENOUGH, _CLOSE_FACE, _CLOSE_INPUT = 52, 64, 128
# The first decoding assumes that the face spans this much of the shorter side; a smaller one costs a second.
_USUAL_FACE = 0.32


@dataclass(frozen=True)
class ExpectedFace:
    """Where the annotations have the subject's face.

    Attributes:
        centre: The pixel (2,) of the face's origin in the ideal frame.
        side: About the longer side that a detector's box of it would have, in ideal-frame pixels.
    """

    centre: Array
    side: float

    def distance(self, face: Detection) -> float:
        """How far a detected face's centre lies from here, in units of `side`. Infinite if it must be someone else."""
        distance = math.dist(face.centre, self.centre) / self.side
        in_box = (face.bbox[:2] <= self.centre).all() and (self.centre <= face.bbox[2:]).all()
        plausible = in_box and distance < 0.3 and 0.55 < face.side / self.side < 1.8
        return distance if plausible else math.inf


def find_subject(
    detector: Detector, ideal: IdealFrame, expected: ExpectedFace | None, labelled: bool, face_pixels: float
) -> Detection | Status:
    """Find the subject's face, at ever larger inputs until it shows.

    Args:
        detector: Finds the faces.
        ideal: The frame.
        expected: Where the annotations have the face. With None, the largest face is the subject's.
        labelled: Whether the frame has a label. If so, and nothing says whose it is, it must show only one face.
        face_pixels: How many pixels across the face the finest patch has.

    Returns:
        The face, or why there is none: `NO_FACE`, `WRONG_FACE` or `AMBIGUOUS_FACE`.
    """
    shrink = _USUAL_FACE * min(ideal.size) / face_pixels
    failure = Status.NO_FACE
    if expected is None and labelled and len(_without_duplicates(_all_faces(detector, ideal, shrink))) > 1:
        return Status.AMBIGUOUS_FACE
    for side in _INPUT_SIDES:
        faces = detector.detect_whole(ideal, side, shrink)
        if faces:
            best = min(faces, key=expected.distance) if expected else max(faces, key=lambda face: face.side)
            if expected is None or expected.distance(best) < math.inf:
                return _refine_box(detector, ideal, best)
            failure = Status.WRONG_FACE
    return failure


def find_others(detector: Detector, ideal: IdealFrame, subject: Detection) -> list[Detection]:
    """The faces in the frame other than `subject`, largest first."""
    faces = _without_duplicates([subject, *_all_faces(detector, ideal, math.inf)])[1:]
    return sorted((_refine_box(detector, ideal, face) for face in faces), key=lambda face: -face.side)


def _all_faces(detector: Detector, ideal: IdealFrame, shrink: float) -> list[Detection]:
    """The largest input finds small faces, and the smallest those that fill the frame."""
    return [face for side in (_INPUT_SIDES[-1], _INPUT_SIDES[0]) for face in detector.detect_whole(ideal, side, shrink)]


def _without_duplicates(faces: list[Detection]) -> list[Detection]:
    kept: list[Detection] = []
    for face in faces:
        if all(overlap(face.bbox, other.bbox) < 0.4 for other in kept):
            kept.append(face)
    return kept


def _refine_box(detector: Detector, ideal: IdealFrame, face: Detection) -> Detection:
    """Detect a face that was small in the detector's input again, enlarged."""
    # Never closer than the usual 640 px run, whose boxes published work is based on.
    side = min(round(_CLOSE_FACE * max(ideal.size) / face.side), _INPUT_SIDES[-1])
    if face.input_side >= min(_LARGE_ENOUGH, 0.99 * face.side * side / max(ideal.size)):
        return face
    again = detector.detect_around(ideal, face, side, _CLOSE_INPUT)
    return next((closer for closer in again if overlap(closer.bbox, face.bbox) > 0.5), face)


def overlap(a: Array, b: Array) -> float:
    """Intersection over union of two boxes (4,), given as x1, y1, x2, y2."""
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common))
