"""EYEDIAP's text files: calibrations, and tables with one line for each frame."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.account import Account, find_repeats
from gazeprep.datasets.calibration import checked_intrinsics
from gazeprep.datasets.text_tables import SHORT_ZEROS, TextTable, numbers_in, read_table
from gazeprep.geometry import is_rotation, nearest_rotation

ROTATION_TOLERANCE = 1e-2  # loose, since real head poses are orthonormal only to 3.5e-4
_SECTIONS = {"resolution": 2, "intrinsics": 9, "r": 9, "t": 3}
_SLACK = 2  # frames by which the tables of a sound recording may differ in length


@dataclass(frozen=True)
class Camera:
    """A camera's intrinsics and its pose in the world."""

    size: tuple[int, int]  # width and height
    K: Array  # (3, 3)
    camera_to_world: Array  # (3, 3)
    position: Array  # (3,) in the world, metres

    @property
    def extrinsics(self) -> Array:
        """[R | t] (3, 4) from the world to this camera's frame, in millimetres."""
        return np.column_stack([self.camera_to_world.T, self.from_world(np.zeros(3))])

    def from_world(self, metres: Array) -> Array:
        """World points (..., 3) in metres to this camera's frame in millimetres."""
        return 1000 * (metres - self.position) @ self.camera_to_world

    def to_world(self, metres: Array) -> Array:
        """Points (..., 3) in this camera's frame to the world's, both in metres."""
        return metres @ self.camera_to_world.T + self.position


def read_camera(path: Path) -> Camera:
    """Read a file such as rgb_vga_calibration.txt. Raises BadFile if it is missing or unusable."""
    _, *parts = re.split(r"\[(\w+)\]", read_text(path).lower())
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    values = []
    for name, count in _SECTIONS.items():
        try:
            values.append(np.array(sections[name].replace(";", " ").split(), float).reshape(count))
        except (KeyError, ValueError) as error:
            raise BadFile(path, f"has no section [{name}] of {count} numbers") from error
    (width, height), K, rotation, position = values
    if not (0 < width < 1e6 and 0 < height < 1e6 and np.isfinite(position).all()):
        raise BadFile(path, "[resolution] or [T] is not usable")
    if not is_rotation(rotation.reshape(3, 3), ROTATION_TOLERANCE):
        raise BadFile(path, "[R] is not a rotation")
    K = checked_intrinsics(path, K.reshape(3, 3))
    return Camera((int(width), int(height)), K, nearest_rotation(rotation.reshape(3, 3)), position)


class FrameTable:
    """A table whose first field is the frame index, to be joined with others on that index.

    Its methods take `frames` (N,): sorted frame indices, which the table need not have.

    Attributes:
        text: The parsed file.
        frames: The sorted frame indices that it has.
    """

    def __init__(self, text: TextTable) -> None:
        self.text = text
        self._index = numbers_in(text.words[0], r"(\d{1,9})(?:\.0*)?")
        faulty = np.isin(np.arange(len(text)), list(text.faults))
        # A line cut inside its index names another frame, so a sound line goes before a faulty one.
        sound, rest = (np.flatnonzero((self._index >= 0) & (faulty == which)) for which in (False, True))
        content = np.array(text.words[1:], object).T if text.words[1:] else text.numbers
        _, conflict = find_repeats(self._index[sound], content[sound])
        self._conflicting = self._index[sound[conflict]]
        rows = np.concatenate([sound, rest])
        self.frames, first = np.unique(self._index[rows], return_index=True)
        self._rows = rows[first]
        self._sound_frames = np.setdiff1d(self._index[sound], self._conflicting)
        if not len(self.frames):
            raise BadFile(text.path, "no line begins with a frame index")

    def rows(self, frames: Array) -> Array:
        """(N,) Each frame's row; -1 where it has none."""
        at = np.searchsorted(self.frames, frames).clip(max=len(self.frames) - 1)
        return np.where(self.frames[at] == frames, self._rows[at], -1)

    def numbers(self, frames: Array) -> Array:
        """(N, fields) Each frame's numbers; zeros, as for a lost frame, where it has no sound line."""
        return np.where(np.isin(frames, self._sound_frames)[:, None], self.text.numbers[self.rows(frames)], 0)

    def lines(self, frames: Array) -> Array:
        """(N,) Each frame's line in the file; meaningless where it has none."""
        return self.text.lines[self.rows(frames)]

    def drop_bad_frames(self, account: Account, frames: Array) -> None:
        """Drop from the `account` of these frames those that this table lacks, or has a bad line for."""
        path, rows = self.text.path, self.rows(frames)
        for line in self.text.lines[self._index < 0].tolist():
            account.report(path, line, "malformed_row", "does not begin with a frame index")  # its frame counts below
        short = [row for row, (reason, _) in self.text.faults.items() if reason == SHORT_ZEROS]
        account.skip(np.isin(rows, short), "tracking_lost")
        account.lose_faults(self.text, rows)
        detail = "the same frame is listed again with other values"
        account.lose(np.isin(frames, self._conflicting), path, "conflicting_rows", detail, self.lines(frames))
        if frames[-1] - self.frames[-1] <= _SLACK:
            account.skip(frames > self.frames[-1], "not_annotated")
        detail = f"lacks {np.count_nonzero(rows < 0)} of the {len(frames)} frames that the other tables have"
        account.lose(rows < 0, path, "count_mismatch", detail)


def read_frames(path: Path, widths: Sequence[int], needed: slice = slice(None)) -> FrameTable:
    """Read a table with a header and semicolons. The arguments are those of `read_table`."""
    return FrameTable(read_table(path, ";", widths, words=1, header=True, needed=needed, short_zeros=True))
