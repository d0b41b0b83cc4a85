"""From a lab's table to one row for each frame, in the order of their keys. This step sees the whole table at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, span_starts
from gazeprep._util.file_errors import BadFile
from gazeprep._util.sheet import Sheet
from gazeprep.datasets.account import Account
from gazeprep.datasets.custom.columns import GROUPS, SIDE_FILES, TIME_GROUPS, groups_of
from gazeprep.datasets.custom.labels import extra_columns, read_numbers
from gazeprep.datasets.custom.media import is_media, is_overlay, is_video, probe
from gazeprep.datasets.custom.names import NAMES, key_fields, name_columns
from gazeprep.datasets.custom.times import match_frames
from gazeprep.datasets.release import Selection

Columns = dict[str, Array]


@dataclass(frozen=True)
class Rows:
    """N frames, each with what its row of the table says.

    Attributes:
        lines: Each one's line (N,) in the table.
        columns: Those of a `Table` that say which frame it is, and the extra ones. Also the cells of `SIDE_FILES`, and
            `video_size` (N, 2, 2): a video's stored and shown size, or 0.
        numbers: Those groups of `labels.read_numbers` that the table has.
    """

    lines: Array
    columns: Columns
    numbers: Columns

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array | slice) -> "Rows":
        """The rows with these indices."""
        columns, numbers = ({name: it[rows] for name, it in part.items()} for part in (self.columns, self.numbers))
        return Rows(self.lines[rows], columns, numbers)


def list_rows(sheet: Sheet, media: Array, root: Path, selection: Selection, hints: Path | None) -> tuple[Rows, Account]:
    """The selected frames of a table, and the account of those that it loses. Videos are probed; pictures are not.

    Args:
        sheet: The table, with a checked header.
        media: Each row's file (rows,), relative to `root`; "" if it names none.
        root: The table's folder.
        selection: What to read.
        hints: As `Release.hints`.

    Raises:
        BadFile: The table is wrong as a whole.
    """
    account = Account(root, len(sheet))

    def lose(rows: Array, detail: str) -> None:
        account.lose(rows, sheet.path, "malformed_row", detail, sheet.lines)

    for row, detail in sheet.misshapen.items():
        account.report(sheet.path, int(sheet.lines[row]), "malformed_row", detail, 1)
        account.kept[row] = False
    lose(np.array([not is_media(it) for it in sheet.columns["path"]]), "path is not the name of a picture or video")
    columns = name_columns(sheet, media, account.kept & (media != ""), selection.options["subject_from"])
    numbers = read_numbers(sheet, account)
    columns |= extra_columns(sheet, account.kept)  # before the selection, which must not change a column's type
    columns |= {"media": media, "recording": key_fields(media)}
    columns |= {name: sheet.columns[name].astype(object) for name in SIDE_FILES if name in sheet.columns}
    for name, (_, option, _) in NAMES.items():
        if (wanted := getattr(selection, option)) is not None:
            account.kept &= np.fromiter(map(set(wanted).__contains__, columns[name]), bool)
    lose(media == "", "path names no file on this machine")
    account.skip(np.array([is_overlay(name) for name in media]), "overlay")

    video, groups = np.array([is_video(name) for name in media]), groups_of(sheet)
    frame, (start, end) = numbers["frame"][:, 0], _seconds(numbers)
    if groups & {"frame", *TIME_GROUPS}:
        needed = "frame" if "frame" in groups else "time"
        lose(video & np.isnan(frame) & np.isnan(start), f"the row names a video, but no {needed}")
    lose(end <= start, "the interval does not end after its start")
    account.skip(frame % (selection.stride or 1) > 0, "stride")

    stream = _ranks([columns[name] for name in ("subject", "recording", "camera_id")])
    pictures = np.flatnonzero(account.kept & ~video)
    found = [(pictures, np.nan_to_num(frame[pictures]).astype(np.int64), np.full(len(pictures), np.nan))]
    columns["video_size"] = np.zeros((len(sheet), 2, 2), np.int32)
    for rows in _rows_by_rank(stream, account.kept & video):
        file = root / media[rows[0]]
        sizes, times, fault = probe(file, hints)
        columns["video_size"][rows] = sizes or 0
        if "frame" in groups:
            frames = frame[rows].astype(np.int64)
        else:
            if fault:
                account.report(file, None, fault.status.label, str(fault), len(rows))
            try:
                matched, frames = _frames_by_time(start[rows], end[rows], times, selection.stride or 1, account)
            except ValueError as error:
                raise BadFile(sheet.path, f"line {sheet.lines[rows[0]]}: {media[rows[0]]}: {error}") from None
            rows = rows[matched]
        found.append((rows, frames, np.append(times, np.nan)[np.minimum(frames, len(times))]))

    rows, frames, times = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((rows, frames, stream[rows]))
    order = order[_without_repeats(sheet, rows[order], span_starts(stream[rows[order]], frames[order]), account)]
    rows, frames, times = rows[order], frames[order], times[order]
    # One column at a time, since each is a large share of the memory.
    numbers = {group: numbers.pop(group)[rows] for group in sorted(groups - {"frame", *TIME_GROUPS})}
    columns = {name: columns.pop(name)[rows] for name in list(columns)}
    columns |= {"frame": frames, "position": np.where(video[rows], frames, -1), "time": times}
    return Rows(sheet.lines[rows], columns, numbers), account


def _seconds(numbers: Columns) -> tuple[Array, Array]:
    """Each row's moment or start, and its end, since the video's first frame. NaN where it gives none."""
    moment, interval, zero = (
        np.where(np.isnan(numbers[f"{name}_s"]), numbers[f"{name}_ms"] / 1000, numbers[f"{name}_s"])
        for name in ("time", "interval", "video_start")
    )
    if np.isnan(zero).all():
        zero = np.zeros_like(zero)
    start = np.where(np.isnan(interval[:, :1]), moment, interval[:, :1])
    return (start - zero)[:, 0], (interval - zero)[:, 1]


def _frames_by_time(start: Array, end: Array, times: Array, stride: int, account: Account) -> tuple[Array, Array]:
    """As `match_frames`, with the stride applied. A single row without a time stands for every frame."""
    if not np.isnan(start).all():
        rows, frames = match_frames(start, end, times)
        account.count_skipped("no_label", len(times) - len(np.unique(frames)))
    elif len(start) == 1:
        rows, frames = np.zeros(len(times), int), np.arange(len(times))
    else:
        raise ValueError("a video has several rows, so add a column frame, or time_s, or start_s and end_s")
    wanted = frames % stride == 0
    account.count_skipped("stride", len(np.unique(frames[~wanted])))
    return rows[wanted], frames[wanted]


def _without_repeats(sheet: Sheet, rows: Array, starts: Array, account: Account) -> Array:
    """The mask of the frames to keep, given each one's row, and where each run of one and the same frame starts."""
    keys = np.searchsorted(starts, np.arange(len(rows)), "right")
    repeated = np.flatnonzero(np.bincount(keys)[keys] > 1)
    times = {name for group in TIME_GROUPS for name in GROUPS[group]}
    content = np.zeros((len(rows), 1), int)
    content[repeated, 0] = _ranks([it[rows[repeated]] for name, it in sheet.columns.items() if name not in times])
    frames = Account(account.root, len(rows))
    frames.settle_repeats(keys, content, sheet.path, sheet.lines[rows])
    account.problems += frames.problems
    return frames.kept


def _ranks(columns: list[Array]) -> Array:
    """A number for each row that sorts as its cells do, and is equal for equal rows."""
    ranks = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        cells = column.tolist()
        rank_of = {cell: rank for rank, cell in enumerate(sorted(set(cells)))}
        ranks = ranks * len(rank_of) + np.fromiter(map(rank_of.__getitem__, cells), np.int64)
        ranks = np.unique(ranks, return_inverse=True)[1]
    return ranks


def _rows_by_rank(ranks: Array, among: Array) -> Iterator[Array]:
    rows = np.flatnonzero(among)
    rows = rows[np.argsort(ranks[rows], kind="stable")]
    return (rows[start:stop] for start, stop in pairwise([*span_starts(ranks[rows]), len(rows)]))
