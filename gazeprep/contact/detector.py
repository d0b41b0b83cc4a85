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
    """Tells eye contact from a gaze model's features. `fit` it to unlabelled frames, then `predict`. It needs no torch.

    Args:
        **settings: The options below. `Settings` says how their defaults were chosen.

    Attributes:
        settings: Those options.
        clusters: The clusters of the last `fit`, even if that was refused. They are not saved.
        model_checksum: The SHA-256 of the checkpoint whose features it was fitted on, if that is known.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings.of(settings)
        self.clusters: Clusters | None = None
        self.model_checksum: str | None = None
        self._svm: Svm | None = None

    def fit(self, features: ArrayLike, origin: ArrayLike, gaze: ArrayLike, confidence: ArrayLike | None = None) -> Self:
        """Learn from N frames without labels.

        Each gaze ray is followed to the camera plane, z = 0. OPTICS orders a random 2,000 of these points by density,
        and each valley of its reachability plot is a cluster. A cluster has at least the share `min_cluster` of them,
        and at least 15. The other points join the cluster of their nearest sampled neighbour.

        The cluster whose centre is nearest the camera gives the examples of eye contact. Points farther than `margin`
        from it give the examples of looking away. A class-weighted support vector machine learns from the features of
        up to 4,000 frames of each class, after a principal component analysis.

        Frames are left out if they have a NaN, a `confidence` below `min_confidence`, or a gaze away from the plane.

        Args:
            features: The gaze model's features (N, D), such as a `Predictor` gives for each face.
            origin: Where the gaze starts (N, 3), in camera-frame millimetres.
            gaze: Its direction (N, 3), in the camera frame.
            confidence: The face detector's scores (N,), from 0 to 1.

        Returns:
            This detector.

        Raises:
            NoContactCluster: The gaze does not show both a device and something else.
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
        """Learn from given labels instead, as the supervised baseline does.

        Args:
            features: The gaze model's features (N, D).
            labels: (N,) 1 for eye contact, 0 for none, or NaN to leave the frame out.

        Returns:
            This detector.
        """
        self._svm = self.clusters = None
        features = _features(features)
        labels = _shaped("labels", labels, len(features))
        if not (np.isin(labels, (0, 1)) | np.isnan(labels)).all():
            raise UsageError("labels must be 1, 0 or NaN")
        self._svm = fit_svm(features, np.where(finite_rows(features), labels, np.nan), self.settings)
        return self

    def decision_function(self, features: ArrayLike) -> Array:
        """Give scores (N,) for features (N, D). A score is above 0 for eye contact, and NaN if a feature is NaN."""
        features, svm = _features(features), self._fitted()
        if features.shape[1] != len(svm.mean):
            raise UsageError(f"the detector was fitted on {len(svm.mean)} features, not {features.shape[1]}")
        return svm.decide(features, self.settings.kernel)

    def predict(self, features: ArrayLike) -> Array:
        """Say whether there is eye contact, as booleans (N,), for features (N, D), which must be finite."""
        scores = self.decision_function(features)
        if np.isnan(scores).any():
            raise UsageError("some features are not finite; `decision_function` gives NaN for such rows")
        return scores > 0

    def save(self, path: PathLike) -> Path:
        """Write the detector as one safetensors file, which holds no pickle, and return its path.

        An earlier detector at `path` is replaced. Any other file there is refused.
        """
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
            raise UsageError("the detector is not fitted yet: call fit, fit_labels or load first")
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
