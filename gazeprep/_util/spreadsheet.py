"""CSV files that a spreadsheet can open safely."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from gazeprep._util.paths import PathLike


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file with the column names `header`.

    NaN and None become empty cells. Text that a spreadsheet would take for a formula gets a leading apostrophe.
    """
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if isinstance(value, float) and math.isnan(value) else value
