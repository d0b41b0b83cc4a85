"""Tracks which of a source's frames become rows, and why the others are dropped.

A frame is *skipped* if the annotations or the protocol rule it out, as for a blink. It is *lost* to bad input, which is
recorded as a `Problem` with its file, its line and the samples that it costs. The published datasets' readers record:

| Reason | Cause | Cost |
|---|---|---|
| `malformed_row` | A wrong number of fields, a word for a number, or a last line that is cut off | The row |
| `non_finite` | NaN, infinity or a value beyond 1e9 | The row |
| `impossible_pose` | The face is less than 10 cm in front of the lens, or on its own target | The row |
| `conflicting_rows` | One frame is listed twice with different values; identical rows become one | The frame |
| `count_mismatch` | A table lacks frames that the others have | Those frames; in EVE, only their times |
| `unreadable_time_stamps` | EVE's time stamps are missing or damaged | The times |
| `wrong_size` | An ETH-XGaze file has patches of another size than the first | Its rows |
| `failed_self_check` | A recording's annotations contradict each other | Its rows |
| `unreadable_calibration` | A camera's file is missing or damaged | That camera's rows |
| `unreadable_annotations` | An annotation file is missing or damaged | Its rows, or 1 if their number is unknown |

A failing disk (EIO, ESTALE, a vanished release) is raised as an error, and is never recorded as bad input.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep.datasets.table import Check, Problem, Table
from gazeprep.datasets.text_tables import TextTable

_NEAREST_FACE = 100.0  # mm


class Account:
    """Tracks which frames become rows. A dropped frame counts once, under the first reason that meets it.

    Every mask and array that the methods take has one entry for each frame.

    Args:
        root: The release's root, which problems name their files relative to. A file outside it goes by its name.
        frames: How many frames the source lists.

    Attributes:
        kept: (frames,) Whether each frame has not been dropped yet.
        skipped: How many frames the annotations rule out, by reason.
        problems: The bad input that was met.
    """

    def __init__(self, root: Path, frames: int) -> None:
        self.root = root
        self.kept = np.ones(frames, bool)
        self.skipped: Counter[str] = Counter()
        self.problems: list[Problem] = []

    def skip(self, frames: Array, reason: str) -> None:
        """Drop the frames of a mask that the annotations rule out, for a `reason` such as "blink"."""
        self.count_skipped(reason, self._drop(frames))

    def count_skipped(self, reason: str, count: int) -> None:
        """Count `count` skipped frames that have no place in `kept`."""
        if count:
            self.skipped[reason] += count

    def lose(self, frames: Array, path: Path, reason: str, detail: str, lines: Array | None = None) -> None:
        """Drop frames because of bad input.

        Args:
            frames: The mask of those to drop.
            path: The file at fault.
            reason: A short name that the summary counts by, such as "malformed_row".
            detail: The cause, for people, with no absolute path.
            lines: Each frame's line in the file. With it, each frame is a problem of its own; else all are one.
        """
        if lines is not None:
            for line in lines[frames & self.kept].tolist():
                self.report(path, line, reason, detail, 1)
            self._drop(frames)
        elif count := self._drop(frames):
            self.report(path, None, reason, detail, count)

    def lose_file(self, error: BadFile, reason: str, frames: Array | None = None) -> None:
        """Drop the frames of a mask, by default all, because they need the file that `error` names."""
        self.lose(self.kept if frames is None else frames, error.path, reason, error.detail)

    def report(self, path: Path, line: int | None, reason: str, detail: str, samples: int = 0) -> None:
        """Record a problem that costs `samples` samples, and drop nothing. The rest is as for `lose`."""
        file = path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else path.name
        self.problems.append(Problem(file, line, reason, detail, samples))

    def lose_faults(self, text: TextTable, rows: Array | None = None) -> None:
        """Drop the frames whose line is bad. `rows` gives each frame's row in `text`, where the two differ."""
        rows = np.arange(len(text)) if rows is None else rows
        faulty = np.isin(rows, list(text.faults))
        if len(text.faults) == len(text) > 1:
            detail = f"no line is usable; line {text.lines[0]}: {text.faults[0][1]}"
            self.lose(faulty, text.path, "unreadable_annotations", detail)
        for row in rows[faulty & self.kept].tolist():
            self.report(text.path, int(text.lines[row]), *text.faults[row], 1)
        self._drop(faulty)

    def settle_repeats(self, keys: Array, values: Array, path: Path, lines: Array | None = None) -> None:
        """Keep one of several identical rows with one key, and none of several that differ.

        Args:
            keys: (frames,) A number that is equal for rows of the same frame.
            values: (frames, n) What such rows must agree in.
            path: The file that lists them.
            lines: As for `lose`.
        """
        rows = np.flatnonzero(self.kept)
        first, conflict = find_repeats(keys[rows], values[rows])
        conflicting = np.zeros_like(self.kept)
        conflicting[rows[conflict]] = True
        self.kept[rows[~first]] = False
        self.lose(conflicting, path, "conflicting_rows", "the same frame is listed again with other values", lines)

    def lose_impossible(self, origin: Array, target: Array, path: Path, lines: Array | None = None) -> None:
        """Drop the frames whose numbers are finite but put the face behind the lens or on its own target.

        Args:
            origin: (frames, 3) Where the gaze starts, in camera-frame millimetres.
            target: (frames, 3) Where it ends; NaN if unknown.
            path: The file that gives them.
            lines: As for `lose`.
        """
        impossible = (origin[:, 2] < _NEAREST_FACE) | (origin == target).all(axis=1)
        detail = "the face is less than 100 mm in front of the camera, or lies on its own target"
        self.lose(impossible, path, "impossible_pose", detail, lines)

    def close(self, table: Table | None = None, checks: Iterable[Check] = ()) -> Table:
        """The `table` of the kept frames, by default empty, with this account and the self-`checks` attached."""
        columns = (Table.of(0) if table is None else table).columns
        return Table(columns, self.skipped, self.problems, list(checks))

    def _drop(self, frames: Array) -> int:
        count = int(np.count_nonzero(frames & self.kept))
        self.kept = self.kept & ~frames
        return count


def find_repeats(keys: Array, values: Array) -> tuple[Array, Array]:
    """Find the rows that share a key.

    Args:
        keys: (N,) Each row's key.
        values: (N, n) Each row's content.

    Returns:
        Two masks (N,): the first row of each key, and those first rows that a later row with their key contradicts.
    """
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    first, conflict = np.zeros((2, len(keys)), bool)
    first[firsts] = True
    again, original = values[~first], values[firsts[group[~first]]]
    differs = ((again != original) & ((again == again) | (original == original))).any(axis=1)  # NaN equals NaN here
    conflict[firsts[group[~first][differs]]] = True
    return first, conflict
