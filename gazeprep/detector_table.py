"""Where face boxes can come from. Imports no numpy, so that recipes and `--help` can use it.

A new detector is a class that follows `detect.detector.Detector`, and a record in `DETECTORS`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorKind:
    """One choice of `--detector`.

    Attributes:
        description: What it is, for help texts.
        loader: The function, as "module:name", that makes a `Detector` from a pack of weights. None if faces come
            from the annotations, and nothing is detected.
    """

    description: str
    loader: str | None = None


DETECTORS = {
    "gt": DetectorKind("the annotations"),
    "insightface": DetectorKind("InsightFace", "gazeprep.detect.models:load_models"),
}
