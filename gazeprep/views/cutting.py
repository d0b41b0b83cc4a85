"""The path from a table's rows to patches. Builds and predictions both go through it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.table import EXTRA, KEY_FIELDS, Table, lens_of
from gazeprep.detect.detector import Detection, Detector
from gazeprep.detect.search import find_subject
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.ideal import IdealFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.views.damage import jitter_box, occluder, row_generator
from gazeprep.views.faces import Face, annotated_face, expected_face, fitted_face, ideal_table
from gazeprep.views.framing import frame_views, render_views
from gazeprep.views.master import cut_master

_EYE_PATCHES_PER_FACE = 4  # how many fit across a face


@dataclass
class Cut:
    """The patches of one face in one frame.

    Attributes:
        status: Whether the frame could be read and the face was found. Each view has a status of its own too.
        arrays: One row of the store's arrays, by name: `detection/*`, each view's status, and the rotation, warp and
            box of the views that are ok.
        images: The RGB patches (height, width, 3) of the views that are ok, by array name.
        fault: What is wrong with the media file, if anything.
    """

    status: Status
    arrays: dict[str, Any] = field(default_factory=dict)
    images: dict[str, Array] = field(default_factory=dict)
    fault: str | None = None


class Cutter:
    """Cuts patches for the rows of one table.

    Args:
        table: The annotations, as a reader gives them.
        recipe: Which patches to make.
        detector: Finds the faces. With None, the annotations frame them.

    Attributes:
        table: That table, with its pixel coordinates in the ideal frame.
        face_pixels: How many pixels across the face the finest patch has.
    """

    def __init__(self, table: Table, recipe: Recipe, detector: Detector | None):
        self.table = table = ideal_table(table, recipe.undistort)
        self._recipe, self._detector = recipe, detector
        self.face_pixels = max(recipe.size, _EYE_PATCHES_PER_FACE * recipe.eyes[0] if recipe.eyes else 0)
        self._lenses = lens_of(table.columns)
        self._labelled = finite_rows(table["gaze"]) | finite_rows(table["target"]) | finite_rows(table["head"])
        self._labelled |= any(name.startswith(EXTRA) for name in table.columns)
        # Annotated faces are framed all at once, which costs next to nothing per row.
        self._framed = None
        if recipe.prenormalized:
            scale = np.column_stack([recipe.size / table["size"], np.ones(len(table))])
            self._framed = {"norm/rotation": table["camera_to_norm"], "norm/warp": scale[:, None] * np.eye(3)}
        elif detector is None and not recipe.box_noise:
            self._framed = frame_views(annotated_face(table, slice(None)), table["K"], recipe)

    def cut_all(self, frames: Iterable[Frame | MediaError]) -> Iterator[Cut]:
        """The subject's cut for each row in turn, given each row's frame or the reason why it has none."""
        return (self.cut(row, frame) for row, frame in enumerate(frames))

    def cut(self, row: int, frame: Frame | MediaError) -> Cut:
        """The subject's cut, which may be a failure, given its `row` and its frame or the reason why it has none."""
        if isinstance(frame, MediaError):
            # Only a master reports no geometry: it kept nothing of a face that a detector might have found.
            unkept = frame.status == Status.NO_GEOMETRY and self._detector
            return self._failure(Status.BEYOND_MASTER if unkept else frame.status, str(frame))
        try:
            ideal = self.ideal(row, frame)
            face = annotated_face(self.table, row)
            if self._detector is None:
                return self._cut_views(row, ideal, self._damage(row, ideal, face), {})
            expected = expected_face(face, ideal.K)
            found = find_subject(self._detector, ideal, expected, bool(self._labelled[row]), self.face_pixels)
            if isinstance(found, Status):
                return self._failure(found)
            return self.cut_detection(self._detector, row, ideal, found)
        except MediaError as error:  # a JPEG's damage may show only in decoding
            return self._failure(error.status, str(error))

    def ideal(self, row: int, frame: Frame) -> IdealFrame:
        """The frame as the pinhole camera of this row would see it."""
        # A ready-made patch is resized edge to edge, and its edge is not the picture's.
        return IdealFrame(frame, self.table["K"][row], self._lenses[row], not self._recipe.prenormalized)

    def _failure(self, status: Status, fault: str | None = None) -> Cut:
        return Cut(status, {f"{view}/status": status for view in self._recipe.views}, fault=fault)

    def _damage(self, row: int, ideal: IdealFrame, face: Face) -> Face:
        """Apply the recipe's occlusion to the frame, and its box noise to the face."""
        if not (self._recipe.box_noise or self._recipe.occlusion) or not np.isfinite(face.bbox).all():
            return face
        rng = row_generator(self._recipe.seed, "/".join(str(self.table[name][row]) for name in KEY_FIELDS))
        if self._recipe.occlusion:
            ideal.occluded = occluder(face.bbox, self._recipe.occlusion, rng)
        return replace(face, bbox=jitter_box(face.bbox, self._recipe.box_noise, rng))

    def cut_detection(self, detector: Detector, row: int, ideal: IdealFrame, found: Detection) -> Cut:
        """Fit a head pose to a detected face if the recipe needs one, and cut its views. Raises MediaError."""
        face = self._damage(row, ideal, Face(found.bbox))
        arrays = {"detection/bbox": face.bbox, "detection/score": found.score, "detection/keypoints": found.keypoints}
        if self._recipe.fits_pose:
            points = found.keypoints
            if self._recipe.landmarks == 106:
                points = arrays["detection/landmarks"] = detector.landmarks(ideal, face.bbox)
            fitted = fitted_face(points, ideal.K)
            face = fitted if self._recipe.box == "keypoints" else replace(fitted, bbox=face.bbox)
            arrays |= {"detection/head": face.head, "detection/origin": face.origin}
        return self._cut_views(row, ideal, face, arrays)

    def _cut_views(self, row: int, ideal: IdealFrame, face: Face, arrays: dict[str, Any]) -> Cut:
        """Frame and render a face's views, and add their geometry and status to `arrays`."""
        if self._recipe.mode == "master":
            images, framed, status = cut_master(ideal, face, self._recipe)
            return Cut(Status.OK, arrays | framed | {"master/status": status}, images)
        if self._framed is None:
            framed = frame_views(face, ideal.K, self._recipe)
        else:
            framed = {name: values[row] for name, values in self._framed.items()}
        images, statuses = render_views(ideal, framed, self._recipe, face.bbox)
        if self._recipe.prenormalized:
            del framed["norm/warp"]  # it starts from the patch; the one from the ideal frame is unknown
        arrays |= {name: value for name, value in framed.items() if statuses[name.partition("/")[0]] == Status.OK}
        return Cut(Status.OK, arrays | {f"{view}/status": status for view, status in statuses.items()}, images)
