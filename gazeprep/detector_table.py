"""Where face boxes can come from. Imports no numpy, so that recipes and `--help` can use it.

A new detector is a class that follows `detect.detector.Detector`, and a record in `DETECTORS`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorKind:
    """One choice of `--detector`.

    Attributes:
        description: What it is, for help texts.
        loader: The class or function, as "module:name", that makes a `Detector` from a pack of weights and a GPU's
            number, which is None for the CPU. None if faces come from the annotations, and nothing is detected.
        needs_pack: Whether its weights are an InsightFace pack. If not, the loader is given None.
    """

    description: str
    loader: str | None = None
    needs_pack: bool = False


DETECTORS = {
    "gt": DetectorKind("the annotations"),
    "insightface": DetectorKind("InsightFace", "gazeprep.detect.models:InsightFace", needs_pack=True),
}
