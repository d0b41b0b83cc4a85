"""The eye-contact detector, on arrays."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.outputs import output_file, starts_with
from gazeprep._util.paths import PathLike
from gazeprep.contact.clusters import Clusters, find_clusters, require_device
from gazeprep.contact.settings import Settings
from gazeprep.contact.svm import Svm, fit_svm
from gazeprep.errors import GazeprepError, UsageError

_HEADER, _FORMAT_VERSION = "gazeprep.contact", 1


@Settings.document
class EyeContactDetector:
    """Tells eye contact from a gaze model's features: `fit` it to unlabelled frames, then `predict`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings.of(settings)
        self.clusters: Clusters | None = None  # of the last `fit`, even if that found them wanting; never saved
        self.model_checksum: str | None = None  # of the checkpoint whose features it was fitted on, where known
        self._svm: Svm | None = None

    def fit(self, features: ArrayLike, origin: ArrayLike, gaze: ArrayLike, confidence: ArrayLike | None = None) -> Self:
        """Learn without labels. Rows with NaN, or a `confidence` below `min_confidence`, are left out.

        Args:
            features: The gaze model's features (N, D).
            origin: Where the gaze starts (N, 3), in camera-frame millimetres.
            gaze: Its direction (N, 3), in the camera frame.
            confidence: The face detector's scores (N,), from 0 to 1.

        Raises:
            NoContactCluster: The rays do not show both a device and something else.
        """
        self._svm = self.clusters = None
        features = _features(features)
        usable = finite_rows(features)
        if confidence is not None:
            usable &= _shaped("confidence", confidence, len(features)) >= self.settings.min_confidence
        origin, gaze = _shaped("origin", origin, len(features), 3), _shaped("gaze", gaze, len(features), 3)
        self.clusters = find_clusters(np.where(usable[:, None], origin, np.nan), gaze, self.settings)
        require_device(self.clusters, self.settings)
        self._svm = fit_svm(features, self.clusters.label, self.settings)
        return self

    def fit_labels(self, features: ArrayLike, labels: ArrayLike) -> Self:
        """The supervised baseline: learn from features (N, D) and labels (N,), which are 1, 0 or NaN."""
        self._svm = self.clusters = None
        features = _features(features)
        labels = _shaped("labels", labels, len(features))
        if not (np.isin(labels, (0, 1)) | np.isnan(labels)).all():
            raise UsageError("labels must be 1, 0 or NaN")
        self._svm = fit_svm(features, np.where(finite_rows(features), labels, np.nan), self.settings)
        return self

    def decision_function(self, features: ArrayLike) -> Array:
        """Scores (N,) for features (N, D): positive for eye contact, and NaN where the features are."""
        features, svm = _features(features), self._fitted()
        if features.shape[1] != len(svm.mean):
            raise UsageError(f"the detector was fitted on {len(svm.mean)} features, not {features.shape[1]}")
        return svm.decide(features, self.settings.kernel)

    def predict(self, features: ArrayLike) -> Array:
        """Whether there is eye contact (N,), for finite features (N, D)."""
        scores = self.decision_function(features)
        if np.isnan(scores).any():
            raise UsageError("some features are not finite; `decision_function` gives NaN for such rows")
        return scores > 0

    def save(self, path: PathLike) -> Path:
        """Write one safetensors file, which runs no code when loaded. It replaces an earlier detector, nothing else."""
        with output_file(path, "detector", recognize=_is_detector, ledger=False) as output:
            output.draft(output.main).write_bytes(self.to_bytes())
        return Path(path)

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        header = {"format_version": _FORMAT_VERSION, "settings": asdict(self.settings), "model": self.model_checksum}
        arrays = {name: np.ascontiguousarray(values) for name, values in vars(self._fitted()).items()}
        return safetensors.numpy.save(arrays, {_HEADER: json.dumps(header)})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the file that `save` wrote. Raises GazeprepError if it is missing, damaged or of a later release."""
        if not Path(path).is_file():
            raise GazeprepError(f"{path} is not a file: give one that `gazeprep contact fit` wrote")
        try:
            with safe_open(path, "np") as file:
                header = json.loads(file.metadata()[_HEADER])
                if header["format_version"] > _FORMAT_VERSION:
                    raise GazeprepError(f"{path} has format version {header['format_version']}: upgrade gazeprep")
                detector = cls(**header["settings"])
                detector.model_checksum = header["model"]
                detector._svm = Svm(**{name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            if detector._svm.is_sound():
                return detector
        except (SafetensorError, ValueError, KeyError, TypeError):
            pass
        raise GazeprepError(f"{path} is damaged, or not an eye-contact detector of gazeprep")

    def _fitted(self) -> Svm:
        if self._svm is None:
            raise UsageError("the detector is not fitted")
        return self._svm


def _is_detector(file: Path) -> bool:
    return starts_with(file, f'"__metadata__":{{"{_HEADER}":'.encode(), within=16)


def _features(values: ArrayLike) -> Array:
    features = np.asarray(values)
    if features.ndim != 2 or not features.shape[1] or features.dtype.kind not in "fiu":
        raise UsageError(f"features must be numbers of shape (N, D), not {features.dtype} of shape {features.shape}")
    return features


def _shaped(name: str, values: ArrayLike, *shape: int) -> Array:
    array = np.asarray(values, float)
    if array.shape != shape:
        raise UsageError(f"{name} has shape {array.shape}, but these features need {shape}")
    return array
