"""The cells of a lab's own table as labels in the common conventions. A bad cell costs its row."""

import re

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.file_errors import BadFile
from gazeprep._util.sheet import Sheet
from gazeprep.datasets.account import Account
from gazeprep.datasets.custom.columns import GROUPS, TIME_GROUPS, extras_of, groups_of
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.self_checks import median_check
from gazeprep.datasets.table import LARGEST_VALUE, Check, Table, lens_of
from gazeprep.geometry import (
    angle_between,
    distort,
    pitchyaw_to_gaze,
    pitchyawroll_to_head,
    project,
    rotvec_to_matrix,
    undistort,
    unit,
)
from gazeprep.geometry.face_models import MPII_KEYPOINTS, eye_centres, fit_pose, pose_points

_LATEST = 1e14  # a time may be milliseconds since 1970
_FEWEST_INVERTED = 2
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # a float would lose its zeros or its last digits


def read_numbers(sheet: Sheet, account: Account) -> dict[str, Array]:
    """Read the sheet's known numbers, and drop from the `account` of its rows those with an unusable one.

    Returns:
        Each of `GROUPS` as (rows, its columns), in the columns' own units, with NaN where it is not given.

    Raises:
        BadFile: A column of radians seems to hold degrees.
    """
    numbers = {group: np.broadcast_to(np.nan, (len(sheet), len(names))) for group, names in GROUPS.items()}

    def lose(rows: ArrayLike, detail: str, reason: str = "malformed_row") -> None:
        account.lose(np.asarray(rows), sheet.path, reason, detail, sheet.lines)

    for group in sorted(groups_of(sheet)):
        columns = []
        for name in GROUPS[group]:
            values, unreadable = sheet.numbers(name)
            lose(unreadable, f"{name} is not a number")
            largest = _LATEST if group in TIME_GROUPS else LARGEST_VALUE
            lose(np.abs(values) >= largest, f"{name} is not a usable number", "non_finite")
            # The small ones among such angles would pass unnoticed, so the whole table is in doubt.
            if name.endswith("_rad") and (degrees := account.kept & (np.abs(values) > 2 * np.pi)).any():
                row = degrees.argmax()
                raise BadFile(sheet.path, f"line {sheet.lines[row]}: {name} is {values[row]:g}. Is it in degrees?")
            columns.append(np.where(account.kept, values, np.nan))
        given = numbers[group] = np.stack(columns, axis=1)
        incomplete = np.isnan(given).any(axis=1) & ~np.isnan(given).all(axis=1)
        lose(incomplete, f"only some of {', '.join(GROUPS[group])} are filled in")

    for group, least in (("frame", 0), ("size", 1)):
        wrong = (numbers[group] < least) | (numbers[group] % 1 > 0)
        lose(wrong.any(axis=1), f"{' or '.join(GROUPS[group])} is not a whole number from {least}")
    fov, bbox = numbers["fov"][:, 0], numbers["bbox"]
    least_fov, greatest_fov = load_manifest("custom").options["fov"].limits or (0, 180)
    lose((fov < least_fov) | (fov > greatest_fov), f"fov_deg is not between {least_fov:g} and {greatest_fov:g}")
    for group in sorted(groups_of(sheet) & {"lens", "fisheye"}):
        lose(
            finite_rows(numbers[group]) & ~finite_rows(numbers["pinhole"]),
            f"{', '.join(GROUPS[group])} are given without fx, fy, cx, cy",
        )
    lose(finite_rows(numbers["fisheye"]) & finite_rows(numbers["lens"]), "the row has both fisheye_k1 and k1")
    inverted = (bbox[:, 2:] <= bbox[:, :2]).any(axis=1) & bbox.any(axis=1)  # trackers write zeros for no face
    if inverted.sum() >= max(_FEWEST_INVERTED, finite_rows(bbox).sum() / 4):  # the other boxes are as wrong
        cause = "the box ends before it starts. Are box_x2 and box_y2 a width and a height? Give its edges."
        raise BadFile(sheet.path, f"line {sheet.lines[inverted.argmax()]}: {cause}")
    lose((bbox[:, 2:] <= bbox[:, :2]).any(axis=1), "the box ends before it starts, or has no area")
    lose((numbers["gaze_vector"] == 0).all(axis=1), "gaze_x, gaze_y and gaze_z are all 0")
    account.lose_impossible(numbers["origin"], numbers["target"], sheet.path, sheet.lines)
    return numbers


def label_columns(numbers: dict[str, Array]) -> dict[str, Array]:
    """The table's bbox, origin, targets, keypoints, eyes, head and gaze, from what `read_numbers` returns."""
    head_angles = _first_given(numbers["head_rad"], np.radians(numbers["head_deg"]))
    gaze_angles = _first_given(numbers["gaze_rad"], np.radians(numbers["gaze_deg"]))
    return {
        **{name: numbers[name] for name in ("bbox", "origin", "target")},
        "screen_target": numbers["screen"],
        "keypoints": numbers["keypoints"].reshape(-1, 6, 2),
        "eyes": numbers["eyes"].reshape(-1, 2, 3),
        "head": _first_given(pitchyawroll_to_head(head_angles), rotvec_to_matrix(numbers["head_rotvec"])),
        "gaze": _first_given(numbers["gaze_vector"], pitchyaw_to_gaze(gaze_angles)),
    }


def extra_columns(sheet: Sheet, sound: Array) -> dict[str, Array]:
    """The columns that are only carried along, each (rows,), by their names in the store.

    A column is numeric if in all rows of the mask `sound` it holds a number, yes, no or nothing. Else it is text.
    """
    columns = {}
    for stored, name in extras_of(sheet).items():
        cells = sheet.columns[name]
        values, words = sheet.numbers(name, truth=True)
        is_text = words[sound].any() or any(map(_IDENTIFIER.fullmatch, set(cells)))
        columns[stored] = cells.astype(object) if is_text else values
    return columns


def fitted_columns(columns: dict[str, Array]) -> dict[str, Array]:
    """The head, origin and eyes of a table's `columns`, filled in from a generic face where a row has keypoints."""
    head, origin, eyes = (columns[name].copy() for name in ("head", "origin", "eyes"))
    K = columns["K"]
    rows = np.flatnonzero(
        finite_rows(columns["keypoints"]) & finite_rows(K) & ~(finite_rows(head) & finite_rows(origin))
    )
    for row, pixels in zip(rows, undistort(columns["keypoints"][rows], K[rows], lens_of(columns)[rows]), strict=True):
        rotation, translation = fit_pose(MPII_KEYPOINTS, pixels, K[row])
        if np.isnan(head[row, 0, 0]):
            head[row] = rotation
        if np.isnan(origin[row, 0]):
            points = pose_points(MPII_KEYPOINTS, rotation, translation)
            origin[row] = points.mean(axis=0)
            eyes[row] = _first_given(eyes[row], eye_centres(points))
    return {"head": head, "origin": origin, "eyes": eyes}


def face_corners(columns: dict[str, Array]) -> Array:
    """Each row's box (rows, 4), or else the one about its keypoints, or else NaN."""
    keypoints = columns["keypoints"]
    return _first_given(columns["bbox"], np.concatenate([keypoints.min(axis=1), keypoints.max(axis=1)], axis=1))


def self_checks(table: Table, where: str) -> list[Check]:
    """Check the labels of the file `where` against each other, to reveal a wrong camera frame, unit or order."""
    origin, gaze, K, corners = table["origin"], table["gaze"], table["K"], face_corners(table.columns)
    with np.errstate(all="ignore"):
        seen = distort(project(origin[:, None], K), K, lens_of(table.columns))[:, 0]
        offset = np.linalg.norm(seen - (corners[:, :2] + corners[:, 2:]) / 2, axis=1)
        offset /= (corners[:, 2:] - corners[:, :2]).max(axis=1)
    to_camera = _first_given(-unit(origin), np.array([0.0, 0.0, -1.0]))
    head = table["head"]

    def check(name: str, errors: Array, limit: float, unit: str, confirmed: bool) -> list[Check]:
        return median_check(name, where, errors[~np.isnan(errors)], limit, unit, confirmed)

    def angle(name: str, a: Array, b: Array, limit: float, confirmed: bool) -> list[Check]:
        return check(name, np.degrees(angle_between(a, b)), limit, "degrees", confirmed)

    return [
        *angle("gaze against target", gaze, unit(table["target"] - origin), 5, True),
        *check("origin against the face in the picture", offset, 0.75, "face widths", True),
        *angle("gaze away from the camera", gaze, to_camera, 90, False),
        *angle("head away from the camera", -head[..., 2], to_camera, 90, False),
        *angle("head away from upright", head[..., 1], np.array([0.0, 1.0, 0.0]), 120, False),
    ]


def _first_given(preferred: Array, other: Array) -> Array:
    given = finite_rows(preferred).reshape(-1, *[1] * (preferred.ndim - 1))
    return np.where(given, preferred, other)
