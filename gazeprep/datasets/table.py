"""What a reader makes of a release: one table of annotations in the common conventions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import unit

KEY_FIELDS = ("subject", "recording", "camera_id", "frame")

# Name: (shape of a row, type, the value of a row that does not give it). Millimetres, radians, OpenCV's camera frame.
# Pixels are those of the upright *raw* picture; the build takes them to the ideal frame.
COLUMNS: dict[str, tuple[tuple[int, ...], type, Any]] = {
    "subject": ((), object, ""),  # the key's fields hold no "/"
    "recording": ((), object, ""),
    "camera_id": ((), object, ""),
    "frame": ((), np.int64, 0),
    "split": ((), object, "all"),
    "time": ((), float, np.nan),  # seconds
    "media": ((), object, ""),  # the file, relative to the release's root
    "position": ((), np.int64, -1),  # the frame of a video or the row of an HDF5 file; -1 for a picture
    "frame_count": ((), np.int64, -1),  # how many frames the video must have; -1 if any number will do
    "size": ((2,), np.int64, 0),  # the upright width and height that K was made for; 0 if unknown
    "centred": ((), bool, False),  # with an unknown size: the principal point must lie near the picture's centre
    "turned": ((), bool, False),  # upside down even after its EXIF orientation is applied
    "K": ((3, 3), float, np.nan),
    "lens": ((5,), float, 0.0),  # k1, k2, p1, p2, k3
    "head": ((3, 3), float, np.nan),  # head to camera
    "origin": ((3,), float, np.nan),
    "target": ((3,), float, np.nan),
    "gaze": ((3,), float, np.nan),  # follows from origin and target unless given
    "keypoints": ((6, 2), float, np.nan),
    "eyes": ((2, 3), float, np.nan),  # the subject's right and left eye centre
    "landmarks": ((68, 2), float, np.nan),
    "screen_target": ((2,), float, np.nan),
    "bbox": ((4,), float, np.nan),  # a given face box: x1, y1, x2, y2
    "camera_to_norm": ((3, 3), float, np.nan),  # only where the media are normalized patches already
}
EXTRA = "extra/"  # prefix of further one-dimensional columns, float or text, that are carried into the store


@dataclass(frozen=True)
class Problem:
    """Bad input and what it cost."""

    file: str  # relative to the release's root
    line: int | None  # from 1
    reason: str  # a short name that the summary counts by, such as "malformed_row"
    detail: str  # for people; never an absolute path, since it is kept in the store
    samples: int = 1

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.detail}"


@dataclass(frozen=True)
class Check:
    """One geometric self-check over a whole recording. A confirmed one that fails stops a build; the others warn."""

    name: str
    where: str
    value: float
    limit: float
    unit: str
    confirmed: bool

    @property
    def passed(self) -> bool:
        return self.value <= self.limit

    def __str__(self) -> str:
        return f"{self.where}: {self.name} is {self.value:.4g} {self.unit} (limit {self.limit:g})"


@dataclass
class Table:
    """Columns of equal length, sorted by key, with an account of the frames that got no row."""

    columns: dict[str, Array]
    skipped: Counter[str] = field(default_factory=Counter)  # ruled out by the annotations: reason to frames
    problems: list[Problem] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @classmethod
    def of(cls, rows: int, **given: Any) -> "Table":
        """A table from the columns that a release has; a single value stands for every row."""
        columns: dict[str, Array] = {}
        for name, (shape, kind, default) in COLUMNS.items():
            columns[name] = np.broadcast_to(np.asarray(given.pop(name, default), kind), (rows, *shape))
        for name, values in given.items():
            if not name.startswith(EXTRA):
                raise TypeError(f"unknown column {name!r}")
            columns[name] = np.asarray(values)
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
        """These rows alone, without the account."""
        columns: dict[str, Array] = {}
        for name, values in self.columns.items():
            if values.strides[0] == 0:  # one value for every row: keep it at no cost
                count = np.arange(len(values))[rows].size
                columns[name] = np.broadcast_to(values[:1], (count, *values.shape[1:]))
            else:
                columns[name] = values[rows]
        return Table(columns)
