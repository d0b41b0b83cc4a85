"""What a reader makes of a release: one table of annotations in the common conventions.

`COLUMNS` lists every column with its shape, its type and its default. Lengths are millimetres, angles are radians, and
3D values are in OpenCV's camera frame. Pixels are those of the upright raw picture, before undistortion. Right and left
are the subject's. What is unknown is NaN.

The `KEY_FIELDS` are unique together, hold no "/", and should lead a person back to the file. For a lens with more than
five coefficients, or a fisheye, pass `**lens_columns(lens)` to `Table.of`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep.geometry import fisheye_lens, unit
from gazeprep.geometry.lens import full_lens, is_fisheye
from gazeprep.problems import Problem

KEY_FIELDS = ("subject", "recording", "camera_id", "frame")
LARGEST_VALUE = 1e9  # no annotated length, angle or pixel comes near; beyond it, arithmetic could overflow

# Name: (shape of a row, type, the value of a row that does not give it).
# `pipeline.digests` says which columns enter a row's digests.
COLUMNS: dict[str, tuple[tuple[int, ...], type, Any]] = {
    "subject": ((), object, ""),  # the person; this and the next three are the key, and hold no "/"
    "recording": ((), object, ""),  # a session, clip or file of that person
    "camera_id": ((), object, ""),  # the camera that took the picture
    "frame": ((), np.int64, 0),  # its number in the recording, as the release counts
    "split": ((), object, "all"),  # such as train, val or test
    "time": ((), float, np.nan),  # seconds since the recording's first frame
    "media": ((), object, ""),  # the file, relative to the release's root
    "media_kind": ((), object, ""),  # one of MEDIA_KINDS; by default a picture, or with a position a video
    "position": ((), np.int64, -1),  # the frame of a video or the row of an HDF5 file; -1 for a picture
    "frame_count": ((), np.int64, -1),  # how many frames the video must have; -1 if any number will do
    "size": ((2,), np.int64, 0),  # the upright width and height that K was made for; 0 if unknown
    "centred": ((), bool, False),  # with an unknown size: the principal point must lie near the picture's centre
    "turned": ((), bool, False),  # upside down even after its EXIF orientation is applied
    "shown_size": ((2,), np.int64, 0),  # the upright width and height that each frame is scaled to; 0 for its own
    "hd_is_bt709": ((), bool, False),  # an HD video that names no colour matrix has BT.709's, not BT.601's
    "bit_depth": ((), np.int64, 16),  # how many bits the camera uses, if the picture has 16 a sample
    "K": ((3, 3), float, np.nan),  # the camera matrix: [fx s cx; 0 fy cy; 0 0 1]
    "lens": ((5,), float, 0.0),  # the distortion: k1, k2, p1, p2, k3. `lens_of` joins it with the next two.
    "lens_rest": ((9,), float, 0.0),  # OpenCV's further coefficients: k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y
    "fisheye": ((4,), float, np.nan),  # k1, k2, k3, k4 of OpenCV's fisheye model, in place of both
    "head": ((3, 3), float, np.nan),  # the rotation from the head's frame to the camera's
    "origin": ((3,), float, np.nan),  # the point in the face where the gaze starts
    "target": ((3,), float, np.nan),  # the point that is looked at
    "gaze": ((3,), float, np.nan),  # a unit direction; follows from origin and target unless given
    "keypoints": ((6, 2), float, np.nan),  # pixels of the four eye corners, then both mouth corners, from the right
    "eyes": ((2, 3), float, np.nan),  # the subject's right and left eye centre, in 3D
    "landmarks": ((68, 2), float, np.nan),  # pixels of the 68 facial landmarks
    "screen_target": ((2,), float, np.nan),  # the pixel of the screen that is looked at
    "bbox": ((4,), float, np.nan),  # a given face box: x1, y1, x2, y2
    "camera_to_norm": ((3, 3), float, np.nan),  # the rotation of media that are normalized patches already
    "clock": ((), float, np.nan),  # seconds, equal for one instant in all cameras; NaN if their frame numbers agree
    "timestamp": ((), float, np.nan),  # seconds on the recording computer's clock, as measured
    "screen": ((3, 3), float, np.nan),  # takes a pixel (x, y, 1) of the screen to the camera's frame
    "extrinsics": ((3, 4), float, np.nan),  # [R | t], from a frame that the recording's cameras share to this one's
    "pupils": ((2,), float, np.nan),  # the size of the subject's right and left pupil
    "picture_to_media": ((3, 3), float, np.nan),  # the warp of patches that stand for the pictures that K is of
}
EXTRA = "extra/"  # prefix of further one-dimensional columns, float or text, that are carried into the store


def lens_columns(lens: ArrayLike) -> dict[str, Array]:
    """The columns `lens`, `lens_rest` and `fisheye` for one lens (L,) or one for each row (rows, L), of any model."""
    full = full_lens(lens)
    fisheye = is_fisheye(full)[..., None]
    usual = np.where(fisheye, 0.0, full)
    return {"lens": usual[..., :5], "lens_rest": usual[..., 5:14], "fisheye": np.where(fisheye, full[..., :4], np.nan)}


def lens_of(columns: Mapping[str, Array]) -> Array:
    """Each row's whole lens (rows, 15), as `geometry.distort` takes it, from the columns of `lens_columns`."""
    usual = full_lens(np.concatenate([columns["lens"], columns["lens_rest"]], axis=-1))
    return np.where(np.isnan(columns["fisheye"][..., :1]), usual, fisheye_lens(columns["fisheye"]))


@dataclass(frozen=True)
class Check:
    """One geometric self-check over a whole recording. A confirmed one that fails costs its rows; the others warn."""

    name: str  # what is compared with what
    where: str  # the recording
    value: float
    limit: float  # the greatest value that passes
    unit: str  # of both
    confirmed: bool  # whether the relation is known to hold in the real release

    @property
    def passed(self) -> bool:
        """Whether the value is within the limit. NaN is not."""
        return self.value <= self.limit

    @property
    def contradicts(self) -> bool:
        """Whether it is confirmed and has failed, so that the recording's labels would be wrong."""
        return self.confirmed and not self.passed

    def __str__(self) -> str:
        return f'{self.where}: the check "{self.name}" gives {self.value:.4g} {self.unit}; its limit is {self.limit:g}'


@dataclass
class Table:
    """Columns of equal length, sorted by key, with an account of the frames that got no row."""

    columns: dict[str, Array]  # those of COLUMNS in its order, then the extra ones
    skipped: Counter[str] = field(default_factory=Counter)  # ruled out by the annotations: reason to frames
    problems: list[Problem] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    contradicted: int = 0  # rows that a failed self-check took away

    @classmethod
    def of(cls, rows: int, **given: Any) -> "Table":
        """Make a table from the columns that a release has, and sort it by key.

        Args:
            rows: The number of rows.
            **given: Columns of `COLUMNS`, each (rows, *shape) or one value for every row; the others get their
                defaults. Further ones are (rows,), with a name that begins with `EXTRA`.
        """
        columns: dict[str, Array] = {}
        for name, (shape, kind, default) in COLUMNS.items():
            columns[name] = np.broadcast_to(np.asarray(given.pop(name, default), kind), (rows, *shape))
        for name, values in given.items():
            if not name.startswith(EXTRA):
                raise TypeError(f"unknown column {name!r}")
            columns[name] = np.asarray(values)
        usual_kind = np.array(["video", "picture"], object)[(columns["position"] < 0).astype(int)]
        columns["media_kind"] = np.where(columns["media_kind"] == "", usual_kind, columns["media_kind"])
        columns["gaze"] = unit(
            np.where(np.isnan(columns["gaze"]), columns["target"] - columns["origin"], columns["gaze"])
        )
        keys = list(zip(*(columns[name].tolist() for name in KEY_FIELDS), strict=True))
        order = sorted(range(rows), key=keys.__getitem__)
        table = cls(columns)
        return table if order == list(range(rows)) else table.take(np.array(order))

    def __len__(self) -> int:
        return len(self.columns["frame"])

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def take(self, rows: Array | slice) -> "Table":
        """A table of these `rows` (indices, a mask or a slice), without `skipped`, `problems` and `checks`."""
        columns: dict[str, Array] = {}
        for name, values in self.columns.items():
            if values.strides[0] == 0:  # one value for every row: keep it at no cost
                count = np.arange(len(values))[rows].size
                columns[name] = np.broadcast_to(values[:1], (count, *values.shape[1:]))
            else:
                columns[name] = values[rows]
        return Table(columns)
