"""A lab's own data: a table of labelled frames, or unlabelled pictures and videos.

`--raw` names one of these:

    labels.csv      a row for each frame, with a column `path` relative to the table; columns.py lists the others
    a folder        every picture and video at any depth, without labels
    a single picture or video, without labels
"""

import logging
import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.sheet import WORKBOOKS, Sheet, read_sheet
from gazeprep.datasets.account import Account
from gazeprep.datasets.custom.cameras import Rig, read_plausible_calibration
from gazeprep.datasets.custom.columns import GAZE_GROUPS, GROUPS, SIDE_FILES, checked_header, groups_of
from gazeprep.datasets.custom.labels import fitted_columns, label_columns, self_checks
from gazeprep.datasets.custom.media import is_media, is_overlay, key_field, media_below, relative_path
from gazeprep.datasets.custom.names import NAMES, key_fields, name_columns, subject_in
from gazeprep.datasets.custom.pixels import bit_depth_column, bit_depths
from gazeprep.datasets.custom.rows import Rows, list_rows
from gazeprep.datasets.custom.screen import read_screen
from gazeprep.datasets.files import Listing
from gazeprep.datasets.manifest import installed_readers
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import EXTRA, Table
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.problems import Problem

log = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)
_ROWS_PER_PART = 256  # as many as a task has, since each task is sent the parts that it touches
_ROWS_JUDGED = 2048
_FITTED_ORIGIN = "the lab's own; where it gives only a target, the one fitted to the detected face (detection/origin)"


@dataclass(frozen=True)
class TablePart(Source):
    """Consecutive rows of a table. It brings them along, so that no worker reads the table.

    Attributes:
        sample: In the first part, rows from all over the table, by which the table is judged as a whole.
        skipped, problems: Its share of the account of the frames that got no row.
    """

    rows: Rows = field(kw_only=True, compare=False, repr=False)
    sample: Rows | None = field(kw_only=True, compare=False, repr=False)
    skipped: Counter[str] = field(kw_only=True, compare=False, repr=False)
    problems: list[Problem] = field(kw_only=True, compare=False, repr=False)


class Custom(Release):
    """The reader of a lab's own data.

    Args:
        raw: The table, folder, picture or video; absolute.
        selection: Checked and filled in, as `open_release` passes it.
    """

    name = "custom"
    sources_per_task = 32  # a part brings its rows along

    def __init__(self, raw: Path, selection: Selection) -> None:
        fov, file, screen = (selection.options[name] for name in ("fov", "calibration", "screen"))
        if fov is not None and file is not None:
            raise UsageError("give either --fov or --calibration")
        _require_good_name(selection.options["name"])
        self.selection = selection
        self.own_data = self.raw = raw
        self._is_folder = raw.is_dir()
        self._is_table = not self._is_folder and raw.suffix.lower() in _TABLES
        self.root = raw if self._is_folder else raw.parent
        _require_data(raw)
        calibration = None if file is None else read_plausible_calibration(Path(file).expanduser())
        self._rig = Rig(self.root, fov, calibration, None if screen is None else read_screen(Path(screen).expanduser()))

        sheet, media = self._listing
        groups = groups_of(sheet)
        if not ("calibration" in sheet.columns or groups & {"pinhole", "fov"}) and file is None and fov is None:
            raise UsageError(
                f"nothing tells the focal length of {raw}, and every angle depends on it. Give --fov DEGREES (across "
                f"the upright picture's width) or --calibration FILE{', or columns fx, fy, cx, cy' * self._is_table}."
            )
        sound = np.array([is_media(name) for name in media])
        names = name_columns(sheet, media, sound, selection.options["subject_from"])
        for name, (title, option, _) in NAMES.items():
            present = set(names[name][sound])
            if absent := sorted(set(getattr(selection, option) or ()) - present):
                raise UsageError(f"{raw} has no {title} {', '.join(absent)}; it has {', '.join(sorted(present)[:20])}")
        if screen and "screen_file" not in sheet.columns:
            _require_one_camera(raw, names["subject"][sound], names["camera_id"][sound])
        self.rows_without_origin = _rows_without_origin(sheet)
        self._lacks_screen = EXTRA + "screen_x_px" in sheet.columns and not groups & {"target", *GAZE_GROUPS}
        # Over all of the data, so that neither the selection nor the worker that reads a file changes its pixels.
        self._bit_depths = bit_depths(self.root, sheet.columns["path"], names["camera_id"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_listing", "_parts")}

    def card(self) -> dict[str, Any]:
        """With the data's own name, and with where their origins come from."""
        card = super().card()
        card["title"] = self.selection.options["name"] or card["title"]
        return card if self.rows_without_origin == "none" else card | {"origin": _FITTED_ORIGIN}

    def require_labels(self, fits_origin: bool) -> None:
        """Targets on a screen also need that screen."""
        if self._lacks_screen:
            raise UsageError(f"{self.raw} has targets on a screen, so give --screen FILE (docs/datasets/screens.md)")
        super().require_labels(fits_origin)

    def sources(self) -> list[Source]:
        """The parts of a table; one source for each file of a folder; or the one file that was named."""
        if self._is_table:
            return list(self._parts) if self.raw.is_file() else []
        if not self._is_folder:
            return [Source((), self.raw.name)] if self.raw.is_file() else []
        subject_from, files = self.selection.options["subject_from"], list(media_below(self.root))
        subjects = key_fields((subject_from and subject_in(it, subject_from, self.raw)) or "unknown" for it in files)
        sources = (Source((subject, key_field(file)), file) for subject, file in zip(subjects, files, strict=True))
        return sorted((it for it in sources if self.selection.includes(it.prefix[0], "all")), key=lambda it: it.prefix)

    def still_has(self, source: Source) -> bool:
        """Without listing the whole folder again."""
        return os.path.lexists(self.root / source.file)

    def holds_media(self, subject: str, recording: str, camera_id: str) -> bool:
        """Whether the file is there that `recording` names."""
        file = os.fsdecode(unquote_to_bytes(recording))
        return os.path.isfile(self.root / file)  # noqa: PTH113  (it never raises)

    def read(self, source: Source) -> Table:
        """The rows of a part, or of one picture or video. Raises BadFile for a file that is wrong as a whole."""
        path = self.root / source.file
        path.lstat()  # it was listed, so if it is gone the disk is
        if isinstance(source, TablePart):
            judged = self._table(source.sample, path, judge=True) if source.sample else None
            table = self._table(source.rows, path, judge=False)
            checks = self_checks(judged, source.file) if judged else []
            return Table(table.columns, source.skipped.copy(), source.problems + table.problems, checks)
        rows, account = list_rows(*_sheet_of_files(path, [source.file]), self.root, self.selection, self.hints)
        table = self._table(rows, path, judge=not self._is_folder)  # one odd file must not stop a folder
        return Table(table.columns, account.skipped, account.problems + table.problems)

    @cached_property
    def _listing(self) -> tuple[Sheet, Array]:
        """The table, or else one that only lists the files; and each row's file, relative to the root."""
        if not self._is_table:
            return _sheet_of_files(self.raw, list(media_below(self.raw)) if self._is_folder else [self.raw.name])
        sheet = checked_header(read_sheet(self.raw, "path"), has_screen=self._rig.screen is not None)
        cells = sheet.columns["path"].tolist()
        relative = {cell: relative_path(self.root, cell) for cell in set(cells)}
        return sheet, np.array([relative[cell] for cell in cells], object)

    @cached_property
    def _parts(self) -> list[TablePart]:
        rows, account = list_rows(*self._listing, self.root, self.selection, self.hints)
        del self._listing  # the text of every cell
        sample = rows.take(np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_JUDGED)).astype(int))
        return [
            TablePart(
                (),
                self.raw.name,
                part=number,
                rows=rows.take(slice(start, start + _ROWS_PER_PART)),
                sample=None if number else sample,
                skipped=Counter() if number else account.skipped,
                problems=account.problems[start : start + _ROWS_PER_PART],
            )
            for number, start in enumerate(range(0, max(len(rows), len(account.problems), 1), _ROWS_PER_PART))
        ]

    def _table(self, rows: Rows, path: Path, judge: bool) -> Table:
        """The rows with their cameras and labels. With `judge`, a fault that most of them have raises BadFile."""
        absent = {group: np.broadcast_to(np.nan, (len(rows), len(names))) for group, names in GROUPS.items()}
        rows, account = replace(rows, numbers=absent | rows.numbers), Account(self.root, len(rows))
        columns = {name: it for name, it in rows.columns.items() if name not in (*SIDE_FILES, "video_size")}
        columns |= {name: values.copy() for name, values in label_columns(rows.numbers).items()}
        self._rig.add_cameras(columns, rows, path, account, judge)
        self._rig.add_screens(columns, rows, path, account, judge)
        columns["bit_depth"] = bit_depth_column(columns, self._bit_depths)
        # A row that stands for many frames is one problem.
        account.problems = [replace(it, samples=it.samples * n) for it, n in Counter(account.problems).items()]
        columns = {name: values[account.kept] for name, values in columns.items()}
        return account.close(Table.of(len(columns["frame"]), **columns | fitted_columns(columns)))


def _sheet_of_files(path: Path, files: list[str]) -> tuple[Sheet, Array]:
    media = np.array(files, object)
    return Sheet(path, np.zeros(len(files), int), {"path": media}, {}), media


def _rows_without_origin(sheet: Sheet) -> Literal["none", "some", "all"]:
    def giving(*groups: str) -> Array:
        firsts = (sheet.numbers(GROUPS[group][0])[0] for group in groups_of(sheet).intersection(groups))
        return np.asarray(~np.isnan([np.full(len(sheet), np.nan), *firsts]).all(axis=0))

    if not (targets := giving("target", "screen")).any():
        return "none"
    labelled = giving(*GAZE_GROUPS) | (targets & giving("origin", "keypoints"))
    return "all" if not labelled.any() else "some" if (targets & ~labelled).any() else "none"


def _require_good_name(name: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,39}", name):
        raise UsageError(f"--name {name!r} must be 1 to 40 letters, digits, dots, dashes and underscores")
    if name and name.lower() in installed_readers():
        raise UsageError(f"--name {name} is taken by an installed dataset, whose subjects would pass for yours")


def _require_one_camera(raw: Path, subjects: Array, cameras: Array) -> None:
    if len(set(zip(subjects, cameras, strict=True))) > len(set(subjects)):
        raise UsageError(
            f"{raw} has several cameras for one subject, but --screen says where the screen is for one camera. "
            "Name each row's own file in a column screen_file."
        )


def _require_data(raw: Path) -> None:
    if raw.is_dir():
        if next(media_below(raw), None) is None:
            raise GazeprepError(f"{raw} holds no picture or video, or only overlays of gazeprep's own")
        if table := next(iter(Listing(raw).files_like(r".*\.([ct]sv|xlsx)").values()), None):
            log.warning("%s is read without labels. If %s holds them, name that file instead.", raw, table.name)
    elif not raw.exists():
        raise GazeprepError(f"{raw} does not exist. Name a table, a folder, a picture or a video.")
    elif not raw.is_file() or not (is_media(raw.name) or raw.suffix.lower() in _TABLES):
        raise GazeprepError(f"{raw} is not a picture, a video or a table ({', '.join(_TABLES)})")
    elif is_overlay(raw.name):
        raise GazeprepError(f"{raw} is an overlay of gazeprep's own, with its predictions drawn on the faces")


READER = Custom
