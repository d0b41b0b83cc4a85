"""The columns of a lab's own table: which there are, and whether a header makes sense."""

import difflib
import re
from dataclasses import replace

from gazeprep._util.file_errors import BadFile
from gazeprep._util.sheet import Sheet
from gazeprep.datasets.calibration_files import is_fisheye_model
from gazeprep.datasets.custom.media import is_video
from gazeprep.datasets.table import EXTRA

_CORNERS = ("right_eye_outer", "right_eye_inner", "left_eye_inner", "left_eye_outer", "mouth_right", "mouth_left")
SIDE_FILES = ("calibration", "screen_file")
TEXTS = ("path", "subject", "camera", "split", *SIDE_FILES)
# Numbers that come together or not at all, in the header and in each row.
GROUPS: dict[str, tuple[str, ...]] = {
    "frame": ("frame",),
    **{f"time_{unit}": (f"time_{unit}",) for unit in ("s", "ms")},
    **{f"interval_{unit}": (f"start_{unit}", f"end_{unit}") for unit in ("s", "ms")},
    **{f"video_start_{unit}": (f"video_start_{unit}",) for unit in ("s", "ms")},
    "pinhole": ("fx", "fy", "cx", "cy"),
    "lens": ("k1", "k2", "p1", "p2"),
    "k3": ("k3",),
    "rational": ("k4", "k5", "k6"),
    "prism": ("s1", "s2", "s3", "s4"),
    "tilt": ("tau_x", "tau_y"),
    "fisheye": ("fisheye_k1", "fisheye_k2", "fisheye_k3", "fisheye_k4"),
    "size": ("image_width", "image_height"),
    "fov": ("fov_deg",),
    "bbox": ("box_x1", "box_y1", "box_x2", "box_y2"),
    "keypoints": tuple(f"{corner}_{axis}" for corner in _CORNERS for axis in "xy"),
    "origin": tuple(f"origin_{axis}_mm" for axis in "xyz"),
    "target": tuple(f"target_{axis}_mm" for axis in "xyz"),
    "screen": ("screen_x_px", "screen_y_px"),
    "eyes": tuple(f"{side}_eye_{axis}_mm" for side in ("right", "left") for axis in "xyz"),
    "head_rotvec": tuple(f"head_rotvec_{axis}_rad" for axis in "xyz"),
    "head_deg": ("head_pitch_deg", "head_yaw_deg", "head_roll_deg"),
    "head_rad": ("head_pitch_rad", "head_yaw_rad", "head_roll_rad"),
    "gaze_vector": ("gaze_x", "gaze_y", "gaze_z"),
    "gaze_deg": ("gaze_pitch_deg", "gaze_yaw_deg"),
    "gaze_rad": ("gaze_pitch_rad", "gaze_yaw_rad"),
}
TIME_GROUPS = tuple(group for group in GROUPS if group.endswith(("_s", "_ms")))
GAZE_GROUPS = ("gaze_vector", "gaze_deg", "gaze_rad")
# Each group of coefficients, and the one that it adds to.
_LENS_NEEDS = {
    "lens": "pinhole",
    "fisheye": "pinhole",
    "k3": "lens",
    "rational": "k3",
    "prism": "rational",
    "tilt": "prism",
}
KNOWN = (*TEXTS, *(name for names in GROUPS.values() for name in names))
_INTERVAL_EDGES = (r"(\w+_)?(start|begin|onset)(_\w+)?", r"(\w+_)?(end|stop|offset|duration)(_\w+)?")
_MAX_COLUMNS, _MAX_NAME = 256, 60
# What people call a known column when they have not read its name.
_MEANT = {
    r"(participant|person|user)(_?id)?": "subject",
    r"frame_?(id|idx|index|no|nr|num|number)": "frame",
    r"pitch(_deg|_rad)?": "gaze_pitch_deg",
    r"yaw(_deg|_rad)?": "gaze_yaw_deg",
    r"x1|x_?min": "box_x1",
}


def groups_of(sheet: Sheet) -> set[str]:
    """The names of the `GROUPS` of columns that the sheet has."""
    return {group for group, names in GROUPS.items() if names[0] in sheet.columns}


def extras_of(sheet: Sheet) -> dict[str, str]:
    """The store's name of each column that is only carried along, to its name in the sheet."""
    return {EXTRA + name.removeprefix(EXTRA): name for name in sheet.columns if name not in KNOWN}


def checked_header(sheet: Sheet, has_screen: bool) -> Sheet:
    """The sheet, with the known columns that have no part to play in it renamed as ones to carry along.

    Args:
        sheet: The table as it was read.
        has_screen: Whether the options name a screen.

    Raises:
        BadFile: The header would lose a label, or read it as something else.
    """
    idle, times = set[str](), {name for group in TIME_GROUPS for name in GROUPS[group]}
    filled = {name for name in ("frame", *times) if name in sheet.columns and (sheet.columns[name] != "").any()}
    has_video = any(map(is_video, sheet.columns["path"]))
    idle |= {"frame"} if has_video and filled and "frame" not in filled else times
    if not has_screen and "screen_file" not in sheet.columns:
        idle |= {"screen_file", *GROUPS["screen"]}
    if "k1" not in sheet.columns:
        idle |= {*GROUPS["prism"], *GROUPS["tilt"]}
    columns = {EXTRA + name if name in idle else name: cells for name, cells in sheet.columns.items()}
    if len(columns) < len(sheet.columns):
        raise BadFile(sheet.path, f"two columns are named {min(it for it in idle if EXTRA + it in sheet.columns)}")
    sheet = replace(sheet, columns=columns)
    _check_lens(sheet)
    if has_video:
        _check_intervals(sheet)
    # Tables have many other columns that are named like a time.
    _check_names(sheet, idle | {"time_s", "time_ms", *GROUPS["interval_s"], *GROUPS["interval_ms"]})
    _check_groups(sheet)
    return sheet


def _check_lens(sheet: Sheet) -> None:
    is_fisheye = "k4" in sheet.columns and "p1" not in sheet.columns
    if "k1" in sheet.columns:
        for name in sheet.columns.keys() & {"distortion_model", "lens_model"}:
            is_fisheye |= any(is_fisheye_model(sheet.path, model) for model in set(sheet.columns[name]) - {""})
    if is_fisheye and "fisheye_k1" not in sheet.columns:
        raise BadFile(sheet.path, "seems to have a fisheye lens model. Its columns are fisheye_k1 to fisheye_k4.")


def _check_intervals(sheet: Sheet) -> None:
    """A video's one row stands for all its frames, but a target with a start and an end was not shown in them all."""
    groups = groups_of(sheet)
    if "screen" not in groups or groups & {"frame", *TIME_GROUPS}:
        return
    starts, ends = ([name for name in sheet.columns if re.fullmatch(edge, name)] for edge in _INTERVAL_EDGES)
    if starts and ends:
        raise BadFile(
            sheet.path,
            f"the columns {starts[0]} and {ends[0]} look like start_s and end_s. Use those names for seconds, or name "
            f"one {EXTRA}{starts[0]} if each target holds for its whole video.",
        )


def _check_names(sheet: Sheet, never_meant: set[str]) -> None:
    if len(sheet.columns) > _MAX_COLUMNS:
        raise BadFile(sheet.path, f"has {len(sheet.columns)} columns, beyond the limit of {_MAX_COLUMNS}")
    absent = [name for name in KNOWN if name not in sheet.columns and name not in never_meant]
    for name in sheet.columns:
        if not 0 < len(name.removeprefix(EXTRA)) <= _MAX_NAME:
            raise BadFile(sheet.path, f"the name of column {name[:_MAX_NAME]!r} must have 1 to {_MAX_NAME} characters")
        if EXTRA + name in sheet.columns and name not in KNOWN:
            raise BadFile(sheet.path, f"two columns are named {name}")
        if name not in KNOWN and not name.startswith(EXTRA) and (meant := _resembled(name, absent)):
            raise BadFile(
                sheet.path,
                f"column {name} is unknown, but looks like {' or '.join(meant)}. Use that name if its meaning and unit "
                f"fit, or name it {EXTRA}{name} to copy it into the store as it is.",
            )


def _check_groups(sheet: Sheet) -> None:
    for names in GROUPS.values():
        if (missing := [name for name in names if name not in sheet.columns]) and len(missing) < len(names):
            raise BadFile(sheet.path, f"has {min(set(names) - set(missing))}, but lacks {', '.join(missing)}")

    groups = groups_of(sheet)
    for label in ("head", "gaze", "time", "interval", "video_start"):
        if len(forms := sorted(GROUPS[group][0] for group in groups if group.startswith(label))) > 1:
            raise BadFile(sheet.path, f"gives the {label} twice, as {forms[0]} and as {forms[1]}; keep one")
    for group, needed in _LENS_NEEDS.items():
        if group in groups and needed not in groups:
            raise BadFile(sheet.path, f"has {GROUPS[group][0]}, but lacks {', '.join(GROUPS[needed])}")


def _resembled(name: str, known: list[str]) -> list[str]:
    same_but_for_unit = [other for other in known if _stem(other) == _stem(name)]
    synonyms = [other for pattern, other in _MEANT.items() if other in known and re.fullmatch(pattern, name)]
    return same_but_for_unit or synonyms or difflib.get_close_matches(name, known, n=1, cutoff=0.8)


def _stem(name: str) -> str:
    return re.sub(r"_([cm]?m|px|pixels?|deg|degrees?|rad|radians?)$|_", "", name)
