"""The path from a table's rows to patches. Builds and predictions both go through it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.table import EXTRA, KEY_FIELDS, Table
from gazeprep.detect.models import Detection, Models
from gazeprep.detect.search import find_others, find_subject
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.views.damage import jitter_box, occluder, row_generator
from gazeprep.views.faces import Face, annotated_face, annotated_subject, fitted_face, ideal_table
from gazeprep.views.framing import frame_views, render_views

_EYE_PATCHES_PER_FACE = 4


@dataclass
class Cut:
    """One face in one frame, under the names of the store's arrays."""

    status: Status
    arrays: dict[str, Any] = field(default_factory=dict)  # detection/*, <view>/status, rotation and warp, crop/bbox
    images: dict[str, Array] = field(default_factory=dict)
    fault: str | None = None  # what is wrong with the media


class Cutter:
    """Cuts the rows of one table. `table` has its pixel coordinates in the ideal frame."""

    def __init__(self, table: Table, recipe: Recipe, models: Models | None):
        self.table = table = ideal_table(table, recipe.undistort)
        self._recipe, self._models = recipe, models
        self._labelled = (finite_rows(table["gaze"]) | finite_rows(table["target"]) | finite_rows(table["head"])) | any(
            name.startswith(EXTRA) for name in table.columns
        )
        # Annotated faces are framed all at once, which costs next to nothing per row.
        self._framed = None
        if recipe.prenormalized:
            scale = np.ones((len(table), 3))
            scale[:, :2] = recipe.size / table["size"]
            self._framed = {"norm/rotation": table["camera_to_norm"], "norm/warp": scale[:, None] * np.eye(3)}
        elif models is None and not recipe.box_noise:
            self._framed = frame_views(annotated_face(table, slice(None)), table["K"], recipe)

    def cut_all(self, frames: Iterable[Frame | MediaError]) -> Iterator[Cut]:
        for row, frame in enumerate(frames):
            yield self.cut(row, frame)[0]

    def cut(self, row: int, frame: Frame | MediaError, bystanders: bool = False) -> list[Cut]:
        """The subject's cut, which may be a failure; with `bystanders`, then one for each other face."""
        try:
            if isinstance(frame, MediaError):
                raise frame.with_traceback(None)
            ideal = self.ideal(row, frame)
            face = annotated_face(self.table, row)
            if self._models is None:
                return [self._cut_face(row, ideal, face, None)]
            subject = annotated_subject(face, ideal.K)
            pixels = max(self._recipe.size, _EYE_PATCHES_PER_FACE * (self._recipe.eyes or (0,))[0])
            found = find_subject(self._models, ideal, subject, bool(self._labelled[row]), pixels)
            if isinstance(found, Status):
                return [self._failure(found)]
            cuts = [self._cut_detection(row, ideal, found)]
            others = find_others(self._models, ideal, found) if bystanders else []
            return cuts + [self._cut_detection(row, ideal, other) for other in others]
        except MediaError as error:
            return [replace(self._failure(error.status), fault=str(error))]

    def ideal(self, row: int, frame: Frame) -> IdealFrame:
        # A ready-made patch is resized edge to edge, and its edge is not the picture's.
        return IdealFrame(frame, self.table["K"][row], self.table["lens"][row], not self._recipe.prenormalized)

    def _failure(self, status: Status) -> Cut:
        return Cut(status, {f"{view}/status": status for view in self._recipe.views})

    def _cut_detection(self, row: int, ideal: IdealFrame, found: Detection) -> Cut:
        unknown = np.full((3, 3), np.nan)
        return self._cut_face(row, ideal, Face(found.bbox, unknown[0], unknown, unknown[:2]), found)

    def _cut_face(self, row: int, ideal: IdealFrame, face: Face, found: Detection | None) -> Cut:
        recipe, arrays = self._recipe, dict[str, Any]()
        if (recipe.box_noise or recipe.occlusion) and np.isfinite(face.bbox).all():
            rng = row_generator(recipe.seed, "/".join(str(self.table[name][row]) for name in KEY_FIELDS))
            if recipe.occlusion:
                ideal.hide(occluder(face.bbox, recipe.occlusion, rng))
            face = replace(face, bbox=jitter_box(face.bbox, recipe.box_noise, rng))
        if found and self._models:
            arrays = {"detection/bbox": face.bbox, "detection/score": found.score}
            points = arrays["detection/keypoints"] = found.keypoints
            if recipe.fits_pose:
                if recipe.landmarks == 106:
                    points = arrays["detection/landmarks"] = self._models.landmarks(ideal, face.bbox)
                fitted = fitted_face(points, ideal.K)
                face = fitted if recipe.box == "keypoints" else replace(fitted, bbox=face.bbox)
                arrays |= {"detection/head": face.head, "detection/origin": face.origin}

        if self._framed is None:
            framed = frame_views(face, ideal.K, recipe)
        else:
            framed = {name: values[row] for name, values in self._framed.items()}
        images, statuses = render_views(ideal, framed, recipe, face.bbox)
        if recipe.prenormalized:
            del framed["norm/warp"]  # it starts from the patch; the one from the ideal frame is unknown
        arrays |= {name: value for name, value in framed.items() if statuses[name.partition("/")[0]] == Status.OK}
        return Cut(Status.OK, arrays | {f"{view}/status": status for view, status in statuses.items()}, images)
