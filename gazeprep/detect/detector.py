"""What the search and the cutter need of a face detector."""

import pkgutil
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from gazeprep._util.arrays import Array
from gazeprep.detector_table import DETECTORS
from gazeprep.media.ideal import IdealFrame

LEAST_SCORE = 0.5  # from which a search takes a detection for a face


@dataclass(frozen=True)
class Detection:
    """A face that a detector found.

    Attributes:
        bbox: x1, y1, x2, y2 (4,) in ideal-frame pixels.
        score: The detector's confidence, from 0 to 1.
        keypoints: The eyes, nose tip and mouth corners (5, 2) in ideal-frame pixels, left to right in the picture.
        input_side: The box's longer side in pixels of the detector's input, which tells how exact the box is.
    """

    bbox: Array
    score: float
    keypoints: Array
    input_side: float

    @property
    def side(self) -> float:
        """The box's longer side in ideal-frame pixels."""
        return float((self.bbox[2:] - self.bbox[:2]).max())

    @property
    def centre(self) -> Array:
        """The pixel (2,) between the eyes and the mouth where the datasets have their origin."""
        return (2 * self.keypoints[:2].mean(axis=0) + self.keypoints[3:].mean(axis=0)) / 3


class Detector(Protocol):
    """Finds faces and their landmarks in an ideal frame."""

    def detect_whole(self, ideal: IdealFrame, longest_side: int, shrink: float) -> list[Detection]:
        """Find the faces in the whole frame.

        Args:
            ideal: The frame.
            longest_side: The length in pixels at which the frame is shown to the detector.
            shrink: By how much the picture may be reduced in decoding, so that the patches can share that decoding.
        """

    def detect_around(
        self, ideal: IdealFrame, face: Detection, longest_side: int, size: int, least_score: float
    ) -> list[Detection]:
        """Find the faces in a square part of the input that `detect_whole` would make.

        Args:
            ideal: The frame.
            face: The face about which to look.
            longest_side: The length in pixels of that whole input.
            size: The side of the part, in the input's pixels.
            least_score: The confidence from which a face counts.
        """

    def landmarks(self, ideal: IdealFrame, bbox: Array) -> Array:
        """InsightFace's 106 points (106, 2) for the face in a box (4,), all in ideal-frame pixels."""


@lru_cache(maxsize=2)
def load_detector(name: str, pack: Hashable, gpu: int | None) -> Detector:
    """Start a detector, once in each process.

    Args:
        name: One of `DETECTORS` that has a loader.
        pack: Its weights.
        gpu: The number of the GPU to run on, or None for the CPU.

    Raises:
        GpuError: That GPU cannot be used.
    """
    loader = DETECTORS[name].loader
    assert loader, f"{name} detects nothing"
    return pkgutil.resolve_name(loader)(pack, gpu)
