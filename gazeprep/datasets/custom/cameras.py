"""Each row's camera and screen: from its own cells, from a file that it names, or from the options."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile
from gazeprep._util.paths import in_any_case
from gazeprep.datasets.account import Account
from gazeprep.datasets.calibration import Calibration
from gazeprep.datasets.calibration_files import read_calibration
from gazeprep.datasets.custom.labels import face_corners
from gazeprep.datasets.custom.media import picture_size, relative_path
from gazeprep.datasets.custom.pixels import show_video
from gazeprep.datasets.custom.rows import Columns, Rows
from gazeprep.datasets.custom.screen import Screen, is_off_screen, read_screen, require_on_screen
from gazeprep.datasets.files import locate
from gazeprep.datasets.plausibility import Geometry
from gazeprep.datasets.table import lens_columns
from gazeprep.geometry import fisheye_lens, intrinsics_from_fov
from gazeprep.geometry.lens import full_lens
from gazeprep.geometry.screen import screen_points

T = TypeVar("T")


def read_plausible_calibration(path: Path) -> Calibration:
    """`read_calibration`, which also raises BadFile for numbers that cannot be meant."""
    calibration = read_calibration(path)
    Geometry.of_camera(calibration.K, calibration.size).require_plausible(path)
    return calibration


@dataclass(frozen=True)
class Rig:
    """What the options say of the camera and the screen, for the rows that do not say it themselves.

    Attributes:
        root: The folder that the rows' files are relative to.
    """

    root: Path
    fov: float | None
    calibration: Calibration | None
    screen: Screen | None

    def add_cameras(self, columns: Columns, rows: Rows, path: Path, account: Account, judge: bool) -> None:
        """Add K, the lens and the sizes to the `columns` of some `rows` of the file `path`.

        Rows without a plausible camera drop out of the `account`. With `judge`, a fault that most have raises BadFile.
        """
        fov = self._add_intrinsics(columns, rows, account)
        detail = "this row gives no focal length, and neither --fov nor --calibration was given"
        account.lose(~finite_rows(columns["K"]) & np.isnan(fov), path, "no_intrinsics", detail, rows.lines)
        size = self._fit_to_media(columns, rows.columns["video_size"], fov, account.kept)
        size[~account.kept] = np.nan
        geometry = Geometry(columns["K"], size, columns["size"][:, 0] > 0, ~np.isnan(fov), face_corners(columns))
        if judge:
            geometry.require_plausible(path, rows.lines)
        for cause, faulty in geometry.faults().items():
            account.lose(faulty, path, "implausible_geometry", cause, rows.lines)
        columns["centred"] |= geometry.is_off_centre()  # the row stays, with the status of a picture of the wrong size

    def add_screens(self, columns: Columns, rows: Rows, path: Path, account: Account, judge: bool) -> None:
        """Like `add_cameras`, for the screen and the target on it. A target in millimetres comes first."""
        screen, sizes = np.full((len(rows), 3, 3), np.nan), np.full((len(rows), 2), np.nan)
        for own, it in self._files(rows, "screen_file", account.kept, account, read_screen, "unreadable_screen"):
            if it := it or self.screen:
                screen[own], sizes[own] = it.matrix(), it.pixels
        pixels = columns["screen_target"]
        detail = "this row has a target on a screen but no screen_file, and --screen was not given"
        account.lose(finite_rows(pixels) & ~finite_rows(screen), path, "no_screen", detail, rows.lines)
        if judge:
            require_on_screen(path, rows.lines, pixels, sizes)
        detail = "the target is far off the screen. Does that number stand for none? Leave such cells empty"
        account.lose(is_off_screen(pixels, sizes, margin=0.5), path, "implausible_geometry", detail, rows.lines)
        target = np.where(np.isnan(columns["target"]), screen_points(pixels, screen), columns["target"])
        columns |= {"screen": screen, "target": target}

    def _add_intrinsics(self, columns: Columns, rows: Rows, account: Account) -> Array:
        """Returns the field of view (N,) of the rows that have no K until their picture's size is known; else NaN."""
        numbers = rows.numbers
        K = np.tile(np.eye(3), (len(rows), 1, 1))
        K[:, [0, 1, 0, 1], [0, 1, 2, 2]] = numbers["pinhole"]
        lens = full_lens(np.nan_to_num(np.hstack([numbers[it] for it in ("lens", "k3", "rational", "prism", "tilt")])))
        lens = np.where(np.isnan(numbers["fisheye"][:, :1]), lens, fisheye_lens(numbers["fisheye"]))
        size, fov = np.nan_to_num(numbers["size"]).astype(np.int64), numbers["fov"][:, 0].copy()
        from_file, wanted = np.zeros(len(rows), bool), account.kept & ~finite_rows(K)
        reading = read_plausible_calibration, "unreadable_calibration"
        for own, calibration in self._files(rows, "calibration", wanted, account, *reading):
            if calibration is None:
                own, calibration = own[np.isnan(fov[own])], self.calibration
                fov[own] = self.fov or np.nan
            if calibration:
                K[own], lens[own], size[own] = calibration.K, calibration.lens, calibration.size or size[own]
                from_file[own] = True
        calibrated = finite_rows(K)
        K[~calibrated], fov[calibrated] = np.nan, np.nan
        # Where a file states no size, its principal point still reveals a turned or resized picture.
        columns |= {"K": K, "size": size, "centred": from_file & (size[:, 0] == 0)} | lens_columns(lens)
        return fov

    def _files(
        self, rows: Rows, name: str, wanted: Array, account: Account, read: Callable[[Path], T], reason: str
    ) -> Iterator[tuple[Array, T | None]]:
        """The `wanted` rows that share a cell of the column `name`, with that file's content; None for no file."""
        cells = rows.columns.get(name, np.full(len(rows), "", object))
        for cell in sorted(set(cells[wanted])):
            own = wanted & (cells == cell)
            try:
                if not cell:
                    yield np.flatnonzero(own), None
                elif file := relative_path(self.root, cell):
                    *folders, last = file.split("/")
                    yield np.flatnonzero(own), read(in_any_case(locate(self.root, *folders) / last))
                else:
                    raise BadFile(Path(PureWindowsPath(cell).name), "its path leads to no file on this machine")
            except BadFile as error:
                account.lose_file(error, reason, own)

    def _fit_to_media(self, columns: Columns, video_size: Array, fov: Array, kept: Array) -> Array:
        """Make K from `fov`, and square a video's pixels. Returns the size (N, 2) that each K is used with, or NaN."""
        K, stated, from_fov = columns["K"], columns["size"], ~np.isnan(fov)
        actual, is_video = video_size[:, 0].astype(np.int64), columns["position"] >= 0
        for row in np.flatnonzero(kept & ~is_video & (from_fov | ~stated.any(axis=1))).tolist():
            actual[row] = picture_size(self.root / columns["media"][row]) or 0
        # A video's frames may differ in size, so one that a row states comes first.
        views = np.column_stack([fov, np.where(stated, stated, actual)])
        for view in set(map(tuple, views[from_fov & actual.any(axis=1)].tolist())):
            K[(views == view).all(axis=1) & actual.any(axis=1)] = intrinsics_from_fov(*view)

        columns |= {"shown_size": np.zeros_like(stated), "hd_is_bt709": is_video}
        for sizes in np.unique(video_size[video_size.any(axis=(1, 2))], axis=0):
            own = np.flatnonzero((video_size == sizes).all(axis=(1, 2)))
            show_video(columns, own, from_fov[own], tuple(sizes[0].tolist()), tuple(sizes[1].tolist()))
            actual[own] = sizes[1]
        size = np.where(stated, stated, actual)
        return np.where(size > 0, size, np.nan)
