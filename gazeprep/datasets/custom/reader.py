"""Your own pictures and videos, with or without a table of labels.

`--raw` names one of these:

- a table with a row for each picture or frame, whose column `path` is relative to the table;
- a folder, of which every picture and video at any depth is read, without labels;
- a single picture or video, without labels.

A key is `NAME/SUBJECT/PATH/CAMERA/FRAME`, with `/`, `%` and control characters percent-encoded in each field. So
`urllib.parse.unquote(recording)` is the file, relative to the table or the folder. No absolute path is stored.

Without `--out`, the store is named after `--name` and the path of `--raw`. Data that have moved get a new store, which
takes its rows from the old one. A cut from a master, and a build with `--like`, inherit the name.

### Pictures and videos

Pictures are JPEG, PNG, BMP, WebP or TIFF. HEIC, AVIF and GIF files get a row with the status `unreadable`. Videos end
in `.mp4`, `.mov`, `.m4v`, `.3gp`, `.mkv`, `.webm`, `.avi`, `.mts`, `.m2ts`, `.mpg`, `.mpeg`, `.wmv` or `.flv`.

- **Orientation.** An EXIF orientation or a video's display matrix turns or mirrors the picture, as in a player. A
  selfie whose pixels are mirrored cannot be recognized, so flip it first.
- **Uneven frame rates.** Frames are numbered in display order, and each keeps its own stamp as `time`. In `.mpg`, a gap
  in time cannot be told from lost frames, so all frames from shortly before the gap get a status.
- **A change of size**, as in a video call. Every frame is scaled to the size of the first, in whose pixels the camera
  and the table count. If a row's calibration, or its `image_width` and `image_height`, states another size, the row
  needs a frame of that size instead. A frame of another shape gets the status `wrong_size`.
- **Colours.** A video that names no colour matrix is read as BT.709 if it has more than 576 lines, as players read it.
  Smaller videos, and MPEG-4 Part 2 (OpenCV's `mp4v` and `XVID`), are read as BT.601. HDR is converted to ordinary
  colours, and what is brighter than its reference white is clipped.
- **16-bit PNG and TIFF.** Values are scaled from 10, 12, 14 or 16 bits: the fewest that hold the camera's brightest
  value. All pictures with one `camera`, or all in a folder, share that depth, so a dark picture stays dark. The depth
  is found from up to 32 of them, whatever the build selects. A brighter picture is scaled by its own depth, and is not
  clipped. If your cameras differ in depth, name them in the column `camera`.

These cases were checked on synthetic files written with PyAV, OpenCV and Pillow, and not on files from cameras.

### Videos whose pixels are not square

DV, HDV and AVCHD videos are stretched to square pixels. Take one that stores 1440 x 1080 and is shown at 1920 x 1080.

- A field of view spans the whole width, which is the same in both.
- A calibration refers to the size that it states. If it states none, it refers to the shown picture where fy / fx is
  nearer to 1 than to 4 / 3, and otherwise to the stored one.
- A table's boxes and keypoints refer to the same picture as the row's calibration. With a field of view they refer to
  the stored one, as OpenCV and PyAV give it, unless `image_width` and `image_height` state the shown size.
- `camera/K`, and all pixels in a store or a prediction, refer to the shown picture.

### Tables

A table is a workbook (`.xlsx`, `.xlsm`, `.xls`, `.ods`) in which one sheet has a column `path`, or it is text (`.csv`,
`.tsv`, `.txt`). Text is UTF-8, Excel's "Unicode text" or Western Windows encoding, so save other alphabets in one of
the first two. A table may have 256 columns, and as text 512 MiB.

Commas, semicolons, tabs and `|` all work as separators. A table may have decimal commas, a title above the header,
empty rows, backslashes in paths, and a header with capitals, spaces or brackets, such as `Origin X (mm)`. `NaN`, `NA`,
`N/A` and `null` count as empty numbers.

### Mistakes that are refused

The error names the likely cause. A table is refused if it has:

- a column that resembles a known one, such as `subjcet`, or `gaze_pitch` without a unit;
- only some columns of a group, such as `box_x1` without `box_y1`;
- a number such as `1,400` that may mean thousands or decimals, or an angle beyond 2π in a `_rad` column;
- a partly filled `subject` or `split`, as merged cells leave it;
- one subject in two spellings, such as `P01` and `p01`, or `01` and `1`;
- a timed log that lies mostly outside its video;
- screen targets that are fractions or percentages, or that lie mostly off the screen.

A screen file is refused if its sizes are not millimetres, if its `camera` is more than 300 mm from the screen, or if
the camera faces the screen.

Cameras and boxes are judged on up to 2,048 rows from all over the table. A fault that most of them have is refused. The
same test applies to calibration files and to `--fov`.

| What is found | Likely cause |
|---|---|
| A principal point within 1 pixel of the corner | The camera matrix is normalized. |
| A focal length under 10 pixels, or a matrix that spans over 160° | It is in millimetres. |
| One focal length three times the other | The numbers are in another order. |
| No stated size, and a principal point over 8% of a side off the centre | The matrix is for another size. |
| In every row, a principal point that far off, equally in x and y | The matrix is not for the stated size. |
| A face under 3 pixels wide | The numbers are fractions of the picture. |
| Every face within the first 100 pixels of a picture of 400 or more | The numbers are percentages. |
| A quarter of the boxes end before they start | A width and a height stand in place of two edges. |

For a cropped picture, whose principal point really is off the centre, state `image_width` and `image_height`.

### Mistakes that cost one row

A row is lost, and recorded with its line, if it has a bad cell, half a group, no camera, or an implausible camera or
box as listed above. So is a frame that two rows label differently, and a target more than half a side beyond the
screen, such as −9999 for none.

A row stays, with a status, if its file is missing or damaged, or its frame lies past the video's end. The status is
`wrong_size` if the picture does not have its stated size, or if it alone does not fit its principal point.

### Skipped frames

`no_label` counts the frames of a video that a timed log does not cover. `overlay` counts the files that `predict` drew
on (`*.gaze.jpg` and `*.gaze.mp4`), which are never samples.

### Self-checks

Each is a median over the whole table, so a failure of the first two stops the build. It means that the labels are in
another frame or unit.

| Check | Limit | A failure |
|---|---|---|
| gaze against target | 5° | stops the build |
| origin against the face's box or keypoints | 0.75 face widths | stops the build |
| gaze or head away from the camera | 90° | warns |
| head away from upright | 120° | warns |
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
from gazeprep.datasets.custom.screen import SCREEN_FILE_HELP, read_screen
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
            raise UsageError("give either --fov or --calibration, not both")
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
            or_columns = ", or add the columns fx, fy, cx and cy" if self._is_table else ""
            raise UsageError(
                f"the camera's focal length for {raw} is not known, and every angle depends on it. Give --fov DEGREES, "
                f"the field of view across the upright picture's width, or --calibration FILE{or_columns}."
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
            raise UsageError(f"{self.raw} has targets in pixels of a screen, so give --screen FILE. {SCREEN_FILE_HELP}")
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
        raise UsageError(f"--name {name} is taken by an installed dataset, whose subjects would be taken for yours")


def _require_one_camera(raw: Path, subjects: Array, cameras: Array) -> None:
    if len(set(zip(subjects, cameras, strict=True))) > len(set(subjects)):
        raise UsageError(
            f"{raw} has several cameras for one subject, but --screen says where the screen is for one camera. "
            "Name each row's own file in a column screen_file."
        )


def _require_data(raw: Path) -> None:
    if raw.is_dir():
        if next(media_below(raw), None) is None:
            raise GazeprepError(
                f"{raw} holds no picture or video, apart from any overlays that `gazeprep predict` drew"
            )
        if table := next(iter(Listing(raw).files_like(r".*\.([ct]sv|xlsx)").values()), None):
            log.warning(
                "%s is a folder, so it is read without labels. If %s holds them, name that file.", raw, table.name
            )
    elif not raw.exists():
        raise GazeprepError(f"{raw} does not exist. Name a table, a folder, a picture or a video.")
    elif not raw.is_file() or not (is_media(raw.name) or raw.suffix.lower() in _TABLES):
        raise GazeprepError(f"{raw} is not a picture, a video or a table ({', '.join(_TABLES)})")
    elif is_overlay(raw.name):
        raise GazeprepError(f"{raw} is an overlay that `gazeprep predict` drew on. Name the original instead.")


READER = Custom
