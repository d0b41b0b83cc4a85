"""Finding the faces in a frame, and which of them is the subject. Annotations choose and reject; they never move a box.

The whole frame is shown to the detector at each of `INPUT_SIDES` in turn, since small inputs are much cheaper. A face
that was small there is then detected again in a window about it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.detect.detector import LEAST_SCORE, Detection, Detector
from gazeprep.media.ideal import IdealFrame
from gazeprep.status import Status

INPUT_SIDES = (192, 320, 640)
# A face seen smaller than this has a loose box, and is looked at again from close by.
_LARGE_ENOUGH, _CLOSE_FACE, _CLOSE_INPUT = 52, 64, 128
_CLEAR_FACE = 20  # input pixels; an input that shows a face this large also shows those of half its size
_FOLLOWED_FACE, _FOLLOWING_INPUT = 42, 64  # a face whose place is known needs less room about it
_FOLLOWED_SCORE = 0.3  # and less proof, or one near the limit would be lost and searched for in every frame
_USUAL_FACE = 0.32  # of the frame's shorter side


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
    shrink = _first_shrink(ideal, face_pixels)
    failure = Status.NO_FACE
    if expected is None and labelled and len(without_duplicates(_all_faces(detector, ideal, shrink))) > 1:
        return Status.AMBIGUOUS_FACE
    for side in INPUT_SIDES:
        faces = detector.detect_whole(ideal, side, shrink)
        if faces:
            best = min(faces, key=expected.distance) if expected else max(faces, key=lambda face: face.side)
            if expected is None or expected.distance(best) < math.inf:
                return _refine_box(detector, ideal, best)
            failure = Status.WRONG_FACE
    return failure


def find_faces(
    detector: Detector, ideal: IdealFrame, face_pixels: float, least_input: int, known: Sequence[Detection] = ()
) -> Iterator[Detection]:
    """Find the faces in a frame, at ever larger inputs until the smallest face that was found shows clearly.

    Args:
        detector: Finds the faces.
        ideal: The frame.
        face_pixels: How many pixels across the face the finest patch has.
        least_input: One of `INPUT_SIDES`, before which the search does not end. The largest finds the smallest faces.
        known: Faces of this frame that are found already.

    Yields:
        The other faces. If none was known, the first is the one that `find_subject` gives without annotations.
    """
    shrink = _first_shrink(ideal, face_pixels)
    found = list(known)
    for side in INPUT_SIDES:
        if found and INPUT_SIDES[0] < side < least_input:
            continue
        for face in sorted(detector.detect_whole(ideal, side, shrink), key=lambda face: -face.side):
            # A loose box may prove to be a known face only once it is refined.
            if _is_new(face, found) and _is_new(refined := _refine_box(detector, ideal, face), found):
                found.append(refined)
                yield refined
        smallest = min((face.side for face in found), default=0) * side / max(ideal.size)
        if side >= least_input and smallest >= _CLEAR_FACE:
            return


def find_again(detector: Detector, ideal: IdealFrame, expected: Detection) -> Detection | None:
    """Find a face in a small window about where it is `expected`. None if it is not there."""
    side = min(round(_FOLLOWED_FACE * max(ideal.size) / expected.side), INPUT_SIDES[-1])
    faces = detector.detect_around(ideal, expected, side, _FOLLOWING_INPUT, _FOLLOWED_SCORE)
    return next((face for face in faces if overlap(face.bbox, expected.bbox) > 0.5), None)


def _first_shrink(ideal: IdealFrame, face_pixels: float) -> float:
    """By how much decoding may reduce the frame if the face has the usual size. For a smaller one it is repeated."""
    return _USUAL_FACE * min(ideal.size) / face_pixels


def _all_faces(detector: Detector, ideal: IdealFrame, shrink: float) -> list[Detection]:
    """The largest input finds small faces, and the smallest those that fill the frame."""
    return [face for side in (INPUT_SIDES[-1], INPUT_SIDES[0]) for face in detector.detect_whole(ideal, side, shrink)]


def without_duplicates(faces: list[Detection]) -> list[Detection]:
    """The faces whose box is not much the same as an earlier one's."""
    kept: list[Detection] = []
    for face in faces:
        if _is_new(face, kept):
            kept.append(face)
    return kept


def _is_new(face: Detection, known: list[Detection]) -> bool:
    return all(overlap(face.bbox, other.bbox) < 0.4 for other in known)


def _refine_box(detector: Detector, ideal: IdealFrame, face: Detection) -> Detection:
    """Detect a face that was small in the detector's input again, enlarged."""
    # Never closer than the usual 640 px run, whose boxes published work is based on.
    side = min(round(_CLOSE_FACE * max(ideal.size) / face.side), INPUT_SIDES[-1])
    if face.input_side >= min(_LARGE_ENOUGH, 0.99 * face.side * side / max(ideal.size)):
        return face
    again = detector.detect_around(ideal, face, side, _CLOSE_INPUT, LEAST_SCORE)
    return next((closer for closer in again if overlap(closer.bbox, face.bbox) > 0.5), face)


def overlap(a: Array, b: Array) -> float:
    """Intersection over union of two boxes (4,), given as x1, y1, x2, y2."""
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common))
