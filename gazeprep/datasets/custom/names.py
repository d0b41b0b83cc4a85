"""The subject, camera and split of each row: from its cells, or the subject from its file's name."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep._util.names import without_spelling
from gazeprep._util.sheet import Sheet
from gazeprep.datasets.custom.media import key_field
from gazeprep.errors import UsageError

# The table's column: the sheet's, the option that selects by it, and the value where none is given.
NAMES = {
    "subject": ("subject", "subjects", "unknown"),
    "camera_id": ("camera", "cameras", "0"),
    "split": ("split", "splits", "all"),
}
_WORDS = {"folder": r"([^/]+)/.+", "file": r"(?:.*/)?([^/]+)\.\w+"}
_WILDCARDS = {"{subject}": "([^/]+?)", "**/": "(?:.*/)?", "*": "[^/]*"}


def key_fields(cells: Iterable[str], default: str = "") -> Array:
    """Each cell as a field of a key."""
    field = cache(key_field)
    return np.array([field(cell) or default for cell in cells], object)


def name_columns(sheet: Sheet, media: Array, sound: Array, subject_from: str | None) -> dict[str, Array]:
    """The columns of `NAMES`, each (rows,).

    Args:
        sheet: The table.
        media: Each row's file, relative to the table.
        sound: The mask of the rows that name a picture or video. Only these must have names.
        subject_from: The option of that name.

    Raises:
        BadFile: Only some rows have a subject or a split, or one subject is spelt in two ways.
        UsageError: `subject_from` does not apply.
    """
    for title in ("subject", "split"):
        given = sheet.columns.get(title, np.array([""])) != ""
        if (sound & given).any() and (blank := sound & ~given).any():
            raise BadFile(
                sheet.path,
                f"line {sheet.lines[blank.argmax()]} has no {title}, though other lines have one. A guess could put "
                "test rows into training. Unmerge the cells, and fill in every row.",
            )
    columns = {name: key_fields(sheet.columns.get(it[0], [""] * len(sheet)), it[2]) for name, it in NAMES.items()}
    if subject_from:
        if (sheet.columns.get("subject", np.array([""])) != "").any():
            raise UsageError(f"{sheet.path} has a column subject, so --subject-from does not apply")
        columns["subject"][sound] = key_fields(subject_in(name, subject_from, sheet.path) for name in media[sound])
    spellings: dict[str, str] = {}
    for subject in dict.fromkeys(columns["subject"][sound]):
        other = spellings.setdefault(without_spelling(subject), subject)
        if other != subject:  # one person under two names could be both trained and tested on
            line = sheet.lines[(columns["subject"] == subject).argmax()]
            detail = (
                f"the subjects {other!a} and {subject!a} look like one person. If they are, spell them alike. If not, "
                "rename one."
            )
            raise BadFile(sheet.path, f"line {line}: {detail}" if line else detail)
    return columns


def subject_in(file: str, subject_from: str, raw: Path) -> str:
    """The subject in the path of a `file` of the data `raw`. Raises UsageError if `subject_from` does not fit it."""
    match = _pattern(subject_from).fullmatch(file)
    if match is None or match[1] == "..":
        raise UsageError(f"--subject-from {subject_from} finds no subject in {file} of {raw}")
    return match[1]


@cache
def _pattern(subject_from: str) -> re.Pattern[str]:
    if subject_from in _WORDS:
        return re.compile(_WORDS[subject_from], re.DOTALL)
    if subject_from.count("{subject}") != 1:
        raise UsageError("--subject-from is folder, file, or a pattern with one {subject}, such as '**/{subject}_*'")
    parts = re.split(r"(\{subject\}|\*\*/|\*)", subject_from.replace("\\", "/").rstrip("/"))
    return re.compile(
        "".join(_WILDCARDS.get(it, re.escape(it)) for it in parts) + "(?:/.*)?", re.DOTALL | re.IGNORECASE
    )
