"""PCA and a class-weighted SVM, as plain arrays: predicting and saving need nothing else."""

from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.contact.settings import Settings
from gazeprep.errors import GazeprepError

MOST_PER_CLASS = 4000  # a kernel SVM is quadratic
_BLOCK = 2048  # rows at a time


@dataclass(frozen=True)
class Svm:
    """A projection of D features to C, and S support vectors among those."""

    mean: Array  # (D,)
    projection: Array  # (D, C), scaled to a total variance of 1; without PCA, that scale alone as (1, 1)
    support: Array  # (S, C)
    weights: Array  # (S,)
    bias: Array  # (1,)

    def decide(self, features: Array, kernel: str) -> Array:
        """Scores (N,) for features (N, D), by the kernel "rbf" or "linear"; NaN where the features are not finite."""
        known, scores = np.flatnonzero(finite_rows(features)), np.full(len(features), np.nan)
        for start in range(0, len(known), _BLOCK):
            rows = known[start : start + _BLOCK]
            reduced = _project(features[rows], self.mean, self.projection)
            scores[rows] = pairwise_kernels(reduced, self.support, kernel, filter_params=True, gamma=1) @ self.weights
        return scores + self.bias

    def is_sound(self) -> bool:
        """Whether the arrays fit together and are finite."""
        (width,), (count, reduced) = self.mean.shape, self.support.shape
        projects = self.projection.shape == (width, reduced) or (self.projection.shape == (1, 1) and width == reduced)
        shapes = projects and count > 0 and self.weights.shape == (count,) and self.bias.shape == (1,)
        return shapes and all(np.isfinite(values).all() for values in vars(self).values())


def fit_svm(features: Array, labels: Array, settings: Settings) -> Svm:
    """Fit to features (N, D) and labels (N,), which are 1, 0, or NaN for rows to leave out."""
    rng = np.random.default_rng(settings.seed)
    classes = [rng.permutation(np.flatnonzero(labels == value))[:MOST_PER_CLASS] for value in (0, 1)]
    if not all(map(len, classes)):
        raise GazeprepError(f"the labels have no frame {'with' if len(classes[0]) else 'without'} eye contact")
    rows = np.concatenate(classes)
    chosen = features[rows].astype(float)
    mean, variance = chosen.mean(axis=0), chosen.var(axis=0).sum()
    if not np.ptp(chosen, axis=0).any():
        raise GazeprepError("all frames have the same features")
    projection = np.array([[variance**-0.5]])
    if settings.components:
        pca = PCA(min(settings.components, *chosen.shape), random_state=settings.seed).fit(chosen)
        projection = pca.components_.T / pca.explained_variance_.sum() ** 0.5
    reduced = _project(chosen, mean, projection)
    svc = SVC(C=settings.cost, kernel=settings.kernel, gamma=1, class_weight="balanced").fit(reduced, labels[rows])
    return Svm(mean, projection, svc.support_vectors_, svc.dual_coef_[0], svc.intercept_)


def _project(features: Array, mean: Array, projection: Array) -> Array:
    return (features - mean) * projection if projection.size == 1 else (features - mean) @ projection
