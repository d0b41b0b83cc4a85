"""A lab's own data: a CSV table of labelled frames, or unlabelled pictures and videos.

`--raw` names one of these:

    labels.csv      a row for each frame, with a column `path` relative to the table; columns.py lists the others
    a folder        every picture and video at any depth, without labels
    a single picture or video, without labels
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote_to_bytes
from zipfile import BadZipFile

import numpy as np

from gazeprep import __version__
from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile
from gazeprep._util.sheet import Sheet, read_sheet
from gazeprep.datasets.account import Account
from gazeprep.datasets.calibration import Calibration
from gazeprep.datasets.calibration_files import read_calibration
from gazeprep.datasets.custom.columns import check_header, groups_of
from gazeprep.datasets.custom.labels import extra_columns, fitted_columns, label_columns, read_numbers, self_checks
from gazeprep.datasets.custom.media import is_media, is_video, key_field, media_below, picture_size, relative_path
from gazeprep.datasets.custom.pixels import Size, bit_depth_column, bit_depths, show_video
from gazeprep.datasets.files import Listing, locate
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import KEY_FIELDS, Table, lens_columns
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import intrinsics_from_fov
from gazeprep.geometry.lens import full_lens
from gazeprep.media.content import stamp_of
from gazeprep.media.headers import MediaError
from gazeprep.media.video_index import probe_video

log = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".txt")
# The table's column: the sheet's, the option that selects by it, and the value where none is given.
_NAMES = {
    "subject": ("subject", "subjects", "unknown"),
    "camera_id": ("camera", "cameras", "0"),
    "split": ("split", "splits", "all"),
}
_EVERY_FRAME = -1
Columns = dict[str, Array]


class Custom(Release):
    """The reader of a lab's own data.

    Args:
        raw: The table, folder, picture or video; absolute.
        selection: Checked and filled in, as `open_release` passes it.
    """

    name = "custom"

    def __init__(self, raw: Path, selection: Selection) -> None:
        fov, file = selection.options["fov"], selection.options["calibration"]
        if fov is not None and file is not None:
            raise UsageError("give either --fov or --calibration")
        self.selection = selection
        self.own_data = self.raw = raw
        self._is_folder = raw.is_dir()
        self._is_table = not self._is_folder and raw.suffix.lower() in _TABLES
        self.root = raw if self._is_folder else raw.parent
        _require_data(raw)
        self._calibration = None if file is None else read_calibration(Path(file).expanduser())

        sheet = self._sheet() if self._is_table else None
        own_intrinsics = sheet and ("calibration" in sheet.columns or groups_of(sheet) & {"pinhole", "fov"})
        if not own_intrinsics and file is None and fov is None:
            raise UsageError(
                f"nothing tells the focal length of {raw}, and every angle depends on it. Give --fov DEGREES (across "
                f"the upright picture's width) or --calibration FILE{', or columns fx, fy, cx, cy' if sheet else ''}."
            )
        for title, option, default in _NAMES.values():
            present = set(_names(sheet.columns.get(title, [""]) if sheet else [""], default))
            if absent := sorted(set(getattr(selection, option) or ()) - present):
                raise UsageError(f"{raw} has no {title} {', '.join(absent)}; it has {', '.join(sorted(present)[:20])}")
        # Over all of the data, so that neither the selection nor the worker that reads a file changes its pixels.
        media = sheet.columns["path"] if sheet else list(media_below(raw)) if self._is_folder else [raw.name]
        cameras = (sheet.columns if sheet else {}).get("camera", [""] * len(media))
        self._bit_depths = bit_depths(self.root, media, _names(cameras, _NAMES["camera_id"][2]))

    def sources(self) -> list[Source]:
        """One source for each file of a folder; else the one file that was named."""
        if not self._is_folder:
            return [Source((), self.raw.name)] if self.raw.is_file() else []
        sources = (Source((_NAMES["subject"][2], key_field(media)), media) for media in media_below(self.root))
        return sorted(sources, key=lambda source: source.prefix)

    def still_has(self, source: Source) -> bool:
        """Without listing the whole folder again."""
        return os.path.lexists(self.root / source.file)

    def holds_media(self, subject: str, recording: str, camera_id: str) -> bool:
        """The rows of the table, or those of one unlabelled file."""
        file = os.fsdecode(unquote_to_bytes(recording))
        return os.path.isfile(self.root / file)  # noqa: PTH113  (it never raises)

    def read(self, source: Source) -> Table:
        """The rows of the table, or of one picture or video. Raises BadFile for a table that is wrong as a whole."""
        path = self.root / source.file
        path.lstat()  # it was listed, so if it is gone the disk is
        # A file on its own is a table of one row.
        sheet = (
            self._sheet()
            if self._is_table
            else Sheet(path, np.zeros(1, int), {"path": np.array([source.file], object)}, {})
        )
        account = Account(self.root, len(sheet))
        for row, detail in sheet.misshapen.items():
            account.report(path, int(sheet.lines[row]), "malformed_row", detail, 1)
            account.kept[row] = False
        other = np.array([not is_media(cell) for cell in sheet.columns["path"]])
        account.lose(other, path, "malformed_row", "path does not end like a picture or a video", sheet.lines)
        numbers = read_numbers(sheet, account)
        columns = extra_columns(sheet, account.kept)  # before the selection, which must not change a column's type
        columns |= self._identities(sheet, numbers["frame"][:, 0], account)
        columns |= self._cameras(sheet, numbers, account) | label_columns(numbers)
        columns = self._frames({name: values[account.kept] for name, values in columns.items()}, account)
        table = Table.of(len(columns["frame"]), **columns | fitted_columns(columns))
        return account.close(table, self_checks(table, source.file) if self._is_table else ())

    def _sheet(self) -> Sheet:
        sheet = read_sheet(self.raw, "path")
        check_header(sheet)
        return sheet

    def _identities(self, sheet: Sheet, frame: Array, account: Account) -> Columns:
        """Which frame of which file each row means; rows that repeat one or are not selected drop out."""
        media = list(sheet.columns["path"])
        if self._is_table:
            relative = {cell: relative_path(self.root, cell) for cell in set(media)}
            media = [relative[cell] for cell in media]
        columns = {"media": np.array(media, object), "recording": _names(media, "")}
        for name, (title, option, default) in _NAMES.items():
            columns[name] = _names(sheet.columns.get(title, [""] * len(sheet)), default)
            if (wanted := getattr(self.selection, option)) is not None:
                account.kept &= np.isin(columns[name], wanted)
        detail = "path names no file on this machine"
        account.lose(columns["media"] == "", sheet.path, "malformed_row", detail, sheet.lines)

        video, numbered = np.array([is_video(name) for name in media]), ~np.isnan(frame)
        if "frame" in sheet.columns:
            account.lose(video & ~numbered, sheet.path, "malformed_row", "a video without a frame", sheet.lines)
        columns["frame"] = np.where(numbered, frame, np.where(video, _EVERY_FRAME, 0)).astype(np.int64)
        account.skip(numbered & (columns["frame"] % (self.selection.stride or 1) != 0), "stride")

        keys = _numbered(zip(*(columns[name].tolist() for name in KEY_FIELDS), strict=True))
        whole = np.flatnonzero(account.kept & video & ~numbered)
        if again := [row for row, count in zip(whole, np.bincount(keys)[keys[whole]], strict=True) if count > 1]:
            raise BadFile(sheet.path, f"line {sheet.lines[again[0]]}: a video has several rows, so add a column frame")
        cells = _numbered(zip(*sheet.columns.values(), strict=True))
        account.settle_repeats(keys, cells[:, None], sheet.path, sheet.lines)
        return columns

    def _cameras(self, sheet: Sheet, numbers: Columns, account: Account) -> Columns:
        """Each row's K, lens and size; or its `fov`, which becomes a K once the picture's size is known."""
        K = np.tile(np.eye(3), (len(sheet), 1, 1))
        K[:, [0, 1, 0, 1], [0, 1, 2, 2]] = numbers["pinhole"]
        lens = full_lens(np.nan_to_num(np.concatenate([numbers["lens"], numbers["k3"]], axis=1)))
        size, fov = np.nan_to_num(numbers["size"]).astype(np.int64), numbers["fov"][:, 0].copy()
        files, from_file = sheet.columns.get("calibration", [""] * len(sheet)), np.zeros(len(sheet), bool)

        for file, rows in _rows_by_value(files).items():
            rows = rows[account.kept[rows] & ~finite_rows(K[rows])]
            if not file:
                rows = rows[np.isnan(fov[rows])]
                fov[rows] = self.selection.options["fov"] or np.nan
            try:
                calibration = self._named_calibration(file) if file else self._calibration
            except BadFile as error:
                account.lose_file(error, "unreadable_calibration", np.isin(np.arange(len(sheet)), rows))
                continue
            if calibration:
                K[rows], size[rows] = calibration.K, calibration.size or size[rows]
                lens[rows] = full_lens(calibration.lens)
                from_file[rows] = True
        calibrated = finite_rows(K)
        detail = "no intrinsics in this row, and no --fov or --calibration to stand in"
        account.lose(~calibrated & np.isnan(fov), sheet.path, "no_intrinsics", detail, sheet.lines)
        K[~calibrated], fov[calibrated] = np.nan, np.nan
        # Where a file states no size, its principal point still reveals a turned or resized picture.
        return {"K": K, "size": size, "centred": from_file & (size[:, 0] == 0), "fov": fov} | lens_columns(lens)

    def _named_calibration(self, cell: str) -> Calibration | None:
        """The calibration that a table's cell names; None if it names no file on this machine."""
        name = relative_path(self.root, cell)
        return read_calibration(locate(self.root, *name.split("/"))) if name else None

    def _frames(self, columns: Columns, account: Account) -> Columns:
        """One row per frame, with what only the media can tell: how many frames, their times, and K from `fov`."""
        probe = cache(lambda media: _probe(self.root / media, self.hints))
        frames = [columns["frame"][row : row + 1] for row in range(len(columns["frame"]))]
        for row in np.flatnonzero(columns["frame"] == _EVERY_FRAME).tolist():
            _, times, fault = probe(columns["media"][row])
            frames[row] = np.arange(0, len(times), self.selection.stride)
            account.count_skipped("stride", len(times) - len(frames[row]))
            if fault:
                account.report(self.root / columns["media"][row], None, fault.status.label, str(fault), 1)
        counts = np.array([len(numbers) for numbers in frames], int)
        columns = {name: np.repeat(values, counts, axis=0) for name, values in columns.items()}
        frame = columns["frame"] = np.concatenate([np.empty(0, np.int64), *frames])

        fov = columns.pop("fov")
        columns |= {"time": np.full(len(frame), np.nan), "position": np.full(len(frame), -1)}
        columns |= {"shown_size": np.zeros((len(frame), 2), np.int64), "hd_is_bt709": np.zeros(len(frame), bool)}
        columns["bit_depth"] = bit_depth_column(columns, self._bit_depths)
        for media, rows in _rows_by_value(columns["media"]).items():
            stated, sizes = rows[~np.isnan(fov[rows])], None
            if is_video(media):
                sizes, times, _ = probe(media)
                size = sizes[0] if sizes else None
                columns["position"][rows], columns["hd_is_bt709"][rows] = frame[rows], True
                present = rows[frame[rows] < len(times)]
                columns["time"][present] = times[frame[present]]
            else:
                size = picture_size(self.root / media) if len(stated) else None
            if size is not None:
                # A video's frames may differ in size, so one that a row states comes first.
                views = np.column_stack([fov[stated], np.where(columns["size"][stated], columns["size"][stated], size)])
                for view in set(map(tuple, views.tolist())):
                    columns["K"][stated[(views == view).all(axis=1)]] = intrinsics_from_fov(*view)
            if sizes:
                show_video(columns, rows, ~np.isnan(fov[rows]), *sizes)
        return columns


def _require_data(raw: Path) -> None:
    if raw.is_dir():
        if next(media_below(raw), None) is None:
            raise GazeprepError(f"{raw} holds no picture or video")
        if table := next(iter(Listing(raw).files_like(r".*\.[ct]sv").values()), None):
            log.warning("%s is read without labels. If %s holds them, name that file instead.", raw, table.name)
    elif not raw.exists():
        raise GazeprepError(f"{raw} does not exist. Name a CSV file, a folder, a picture or a video.")
    elif not raw.is_file() or not (is_media(raw.name) or raw.suffix.lower() in _TABLES):
        raise GazeprepError(f'{raw} is not a CSV file, a picture or a video. Save a spreadsheet as "CSV UTF-8".')


def _probe(path: Path, hints: Path | None) -> tuple[list[Size] | None, Array, MediaError | None]:
    """A video's upright stored and shown size and its frame times, or why it has none. `hints` spare a whole read."""
    stamp = stamp_of(path.stat()) if hints and os.path.isfile(path) else 0  # noqa: PTH113
    hint = hints / f"{__version__}-{stamp:016x}.npz" if hints and stamp else None
    with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
        if hint:
            with np.load(hint) as saved:
                return [(width, height) for width, height in saved["sizes"].tolist()], saved["times"], None
    try:
        header, times = probe_video(path)
    except MediaError as error:
        return None, np.empty(0), error
    with suppress(OSError):  # the cache may be read-only
        if hint:
            hint.parent.mkdir(exist_ok=True)
            np.savez(hint, sizes=[header.size, header.shown_size], times=times)
    return [header.size, header.shown_size], times, None


def _names(cells: Iterable[str], default: str) -> Array:
    field = cache(key_field)
    return np.array([field(cell) or default for cell in cells], object)


def _numbered(items: Iterable[object]) -> Array:
    """A number for each item, equal for equal items."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items])


def _rows_by_value(values: Iterable[str]) -> dict[str, Array]:
    rows = defaultdict(list)
    for row, value in enumerate(values):
        rows[value].append(row)
    return {value: np.array(members) for value, members in rows.items()}


READER = Custom
