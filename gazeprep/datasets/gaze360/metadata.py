"""Gaze360's one annotation file, `metadata.mat`, and the focal length that it implies."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile, read_bytes
from gazeprep.datasets.matlab import mat_variables
from gazeprep.datasets.table import LARGEST_VALUE
from gazeprep.geometry import project

FULL_FRAME = np.array([3382, 4096])  # the width and height that the file's 2D values are fractions of
MOST_MISFIT_PX = 10.0
# Field: how many numbers a row has.
_FIELDS = {
    **dict.fromkeys(("recording", "split", "person_identity", "frame", "ts", "person_cam", "target_cam"), 1),
    **dict.fromkeys(("person_eyes2d", "target_pos2d"), 2),
    **dict.fromkeys(("person_eyes3d", "target_pos3d", "gaze_dir"), 3),
    **dict.fromkeys(("person_head_bbox", "person_face_bbox"), 4),
}
_FEWEST_TARGETS = 20  # that one sensor's camera is fitted to
_FACE_METRES, _HEAD_METRES = 0.15, 0.25  # about the side of a face box and of a head box


@dataclass(frozen=True)
class Metadata:
    """All rows of the release.

    Attributes:
        recordings: The names that the field `recording` is an index into.
        splits: Those that `split` is an index into.
        fields: Floats by the file's names, each (N,) or (N, n).
    """

    recordings: list[str]
    splits: list[str]
    fields: dict[str, Array]

    def rows_of(self, recording: str) -> dict[str, Array]:
        """The fields of one recording's rows."""
        numbers = [number for number, name in enumerate(self.recordings) if name == recording]
        rows = np.flatnonzero(np.isin(self.fields["recording"], numbers))
        return {name: values[rows] for name, values in self.fields.items()}

    def is_in(self, split: str, numbers: Array) -> Array:
        """Which values (n,) of the field `split` stand for the split of this name."""
        return np.isin(numbers, [number for number, name in enumerate(self.splits) if name == split])

    @cached_property
    def split_of(self) -> dict[str, str]:
        """For each recording that has rows, the split that most of its used rows are in, or else "unused"."""
        masks = {name: self.is_in(name, self.fields["split"]) for name in self.splits if name != "unused"}
        found = {}
        for number, recording in enumerate(self.recordings):
            if (own := self.fields["recording"] == number).any():
                counts = {"unused": 0} | {name: np.count_nonzero(mask & own) for name, mask in masks.items()}
                found[recording] = max(counts, key=counts.__getitem__)
        return found

    @cached_property
    def sensors(self) -> Array:
        """(n, 2) The focal length and the misfit, in pixels, of each sensor that has seen enough targets."""
        targets = np.hstack([self.fields["target_pos3d"], self.fields["target_pos2d"] * FULL_FRAME])
        usable, sensor = finite_rows(targets), self.fields["target_cam"]
        # All people of one frame share its target.
        seen = [np.unique(targets[usable & (sensor == number)], axis=0) for number in range(5)]
        return np.reshape([_resect(it[:, :3], it[:, 3:]) for it in seen if len(it) >= _FEWEST_TARGETS], (-1, 2))

    @cached_property
    def focal_length(self) -> float:
        """One for all pictures, in pixels: from the targets if a camera fits them, or else from the faces' sizes."""
        estimates = self.sensors[self.sensors[:, 1] <= MOST_MISFIT_PX, 0]
        if not len(estimates):
            face, head = (self.fields[f"person_{part}_bbox"][:, 2] * FULL_FRAME[0] for part in ("face", "head"))
            pixels_per_metre = np.where(face > 0, face / _FACE_METRES, head / _HEAD_METRES)
            estimates = pixels_per_metre * np.linalg.norm(self.fields["person_eyes3d"], axis=1)
        # Rounded, since solvers differ in the last bits, and all machines of a build must read the same labels.
        return float(np.round(np.nanmedian(estimates), -1))


def read_metadata(path: Path) -> Metadata:
    """The file's content, which a process parses once for as long as its bytes stay the same.

    Raises:
        BadFile: It is missing or damaged, or lacks a field.
    """
    return _parse(path, read_bytes(path))


@lru_cache(maxsize=1)
def _parse(path: Path, content: bytes) -> Metadata:
    with mat_variables(path, content, "Gaze360's fields") as variables:
        if absent := [name for name in ("recordings", "splits", *_FIELDS) if name not in variables]:
            raise BadFile(path, f"is cut short, or is not Gaze360's: it has no {absent[0]}")
        rows, fields = variables["frame"].size, {}
        for name, width in _FIELDS.items():
            values = np.asarray(variables[name], float)
            if values.shape not in ((rows, width), (width, rows)):
                raise BadFile(path, f"{name} has shape {values.shape}, not {(rows, width)}")
            values = values if values.shape == (rows, width) else values.T
            values = np.where(np.abs(values) < LARGEST_VALUE, values, np.nan)
            fields[name] = values[:, 0] if width == 1 else values
        recordings, splits = (
            [str(np.squeeze(cell)).strip().lower() for cell in variables[name].ravel()]
            for name in ("recordings", "splits")
        )
        if not np.isin(fields["recording"], np.arange(len(recordings))).all():
            raise BadFile(path, "a row's recording is not among the file's recordings")
        return Metadata(recordings, splits, fields)


def _resect(points: Array, pixels: Array) -> tuple[float, float]:
    """Fit a camera to 3D `points` (n, 3) and their `pixels` (n, 2), by the direct linear transform.

    Returns:
        Its focal length, and the median distance between a pixel and its point's projection. That is infinite if the
        camera's pixels are not square, as when the points lie in one plane and do not determine it.
    """
    scale = FULL_FRAME.max()  # about the middle and near 1, the equations are well conditioned
    points = np.column_stack([points - points.mean(axis=0), np.ones(len(points))])
    pixels = (pixels - FULL_FRAME / 2) / scale
    zeros = np.zeros_like(points)
    equations = np.stack(
        [np.hstack([points, zeros, -pixels[:, :1] * points]), np.hstack([zeros, points, -pixels[:, 1:] * points])], 1
    )
    kept = np.ones(len(points), bool)
    for _ in range(5):  # each time without the worst quarter, since a few wrong targets would spoil the fit
        camera = np.linalg.svd(equations[kept].reshape(-1, 12), full_matrices=False)[2][-1].reshape(3, 4)
        errors = np.nan_to_num(np.linalg.norm(project(points, camera) - pixels, axis=1), nan=1.0)
        kept = errors <= np.quantile(errors, 0.75)
    # The left block is K R times a factor. Its last row is the optical axis; across that, the others have length f.
    axis = camera[2, :3]
    with np.errstate(all="ignore"):
        across, down = scale * np.linalg.norm(np.cross(camera[:2, :3], axis), axis=1) / (axis @ axis)
        is_square = abs(across / down - 1) < 0.05
    return float(across + down) / 2, float(scale * np.median(errors)) if is_square else np.inf
