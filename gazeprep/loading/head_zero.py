"""One zero for the head poses of several stores, whose face models are pitched against each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.manifest import find_manifest
from gazeprep.geometry import rotvec_to_matrix, transpose, unit
from gazeprep.store.reader import Store

GENERIC_FACE = "MPIIGaze's generic six-point face"
_MOST_ROWS = 20_000  # of a store, to derive its offset from
_LEAST_NOISE_MM = 0.5  # of a keypoint, however well a few rows happen to fit
_LARGEST_ERROR_DEGREES = 2.0  # the standard error of one subject's offset
_LARGEST_SLANT_DEGREES = 10.0  # of the eye line against the head's x axis; beyond it, no pitch explains the zero
_SAME_ZERO_DEGREES = 3.0  # stores of one dataset whose offsets differ by more do not share a zero


@dataclass(frozen=True)
class HeadZero:
    """The face model that a dataset's head poses are measured against, which is their zero.

    Attributes:
        model: The face model, in the words of a store's `head_model`.
        added_degrees: For each store, what is added to the pitch of its poses to bring them to that zero. It is None
            where the store's own zero is another one, at an unknown offset.
    """

    model: str | None
    added_degrees: tuple[float | None, ...]

    @property
    def known(self) -> bool:
        """Whether every store's poses can be brought to this zero."""
        return None not in self.added_degrees


def common_head_zero(stores: Sequence[Store]) -> HeadZero:
    """The stores' own zero if they share one. Else that of the generic face, or failing that of the first store."""
    by_model: dict[tuple[str, str | None], list[int]] = {}
    for number, store in enumerate(stores):
        if len(stores) == 1 or finite_rows(store.read("camera/head")).any():
            by_model.setdefault((store.recipe.name, store.attrs.dataset.get("head_model")), []).append(number)
    added: list[float | None] = [0.0] * len(stores)
    first_model = next((model for _, model in by_model), None)
    if sum(map(len, by_model.values())) < 2:
        return HeadZero(first_model, tuple(added))

    offsets: dict[int, float | None] = {}
    for numbers in by_model.values():
        own = {number: head_pitch_offset(stores[number]) for number in numbers}
        found = [offset for offset in own.values() if offset is not None]
        # Stores of one dataset share its zero, unless they show otherwise, as those of two labs may.
        agree = bool(found) and np.ptp(found) <= _SAME_ZERO_DEGREES
        offsets |= dict.fromkeys(numbers, float(np.median(found))) if agree else own
    if len(by_model) == 1 and len(set(offsets.values())) == 1:
        return HeadZero(first_model, tuple(added))
    model: str | None = GENERIC_FACE
    if set(offsets.values()) == {None}:
        model = first_model
        offsets |= dict.fromkeys(next(iter(by_model.values())), 0.0)
    return HeadZero(model, tuple(offsets.get(number, 0.0) for number in range(len(stores))))


def add_pitch(head: Array, degrees: float) -> Array:
    """Head rotations (..., 3, 3), each turned about its own x axis so that it looks further up."""
    return head @ rotvec_to_matrix(np.radians([-degrees, 0, 0]))


def head_pitch_offset(store: Store) -> float | None:
    """Degrees to add to the pitch of a store's head poses for that of the generic face; None if nothing tells."""
    stated = stated_pitch_offset(store.recipe.dataset)
    return derive_pitch_offset(store) if stated is None else stated


def stated_pitch_offset(dataset: str) -> float | None:
    """The `head_pitch_offset` that a dataset's manifest states, if it does."""
    manifest = find_manifest(dataset)
    return manifest.head_pitch_offset_degrees if manifest else None


def derive_pitch_offset(store: Store) -> float | None:
    """Estimate `head_pitch_offset` from a store's keypoints: the median over subjects whose head moves enough."""
    rows = slice(None, None, len(store) // _MOST_ROWS + 1)
    arrays = [store.read(f"camera/{name}", rows) for name in ("keypoints", "K", "head", "origin")]
    usable = np.logical_and.reduce([finite_rows(values) for values in arrays])
    subjects = np.unique(store.read("subject", rows), return_inverse=True)[1]
    offsets = [_subject_offset(*(it[usable & (subjects == one)] for it in arrays)) for one in set(subjects[usable])]
    found = [offset for offset in offsets if offset is not None]
    return round(float(np.median(found)), 1) if found else None  # it is no more exact than that


def _subject_offset(keypoints: Array, K: Array, head: Array, origin: Array) -> float | None:
    """The generic face has its mouth straight below its eyes. So the offset is the slope from the eyes to the mouth in
    the head's frame, where the keypoints (N, 6, 2) are triangulated from N poses. That assumes no shape of face.
    """
    pixels = np.concatenate([keypoints, np.ones_like(keypoints[..., :1])], axis=-1)
    rays = unit(pixels @ transpose(np.linalg.inv(K)) @ head)  # (N, 6, 3), in the head's frame
    camera = -np.einsum("nji,nj->ni", head, origin)

    # The point nearest to all its rays solves sum(across) @ point = sum(across @ camera).
    across = np.eye(3) - rays[..., :, None] * rays[..., None, :]
    covariance = np.linalg.inv(across.sum(axis=0) + 1e-9 * np.eye(3))  # per square millimetre of noise
    points = np.einsum("kij,kj->ki", covariance, np.einsum("nkij,nj->ki", across, camera))
    misses = np.einsum("nkij,nkj->nki", across, points - camera[:, None])
    # An error in the origin moves all six alike, and leaves the slope alone.
    noise = max(float((misses - misses.mean(axis=1, keepdims=True)).std()), _LEAST_NOISE_MM)

    weights = np.array([-1, -1, -1, -1, 2, 2]) / 4
    down, eye_line = weights @ points, unit(points[3] - points[0])
    depth_error = noise * np.sqrt(weights**2 @ np.trace(covariance, axis1=1, axis2=2))
    certain = depth_error <= np.radians(_LARGEST_ERROR_DEGREES) * np.linalg.norm(down)
    level = eye_line[0] >= np.cos(np.radians(_LARGEST_SLANT_DEGREES))
    return float(np.degrees(np.arctan2(-down[2], down[1]))) if certain and level else None
