"""A CSV file as spreadsheets save it: any usual separator, a title above the header, empty rows, decimal commas."""

import csv
import io
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, opening, read_text

MAX_BYTES = 256 * 2**20
_HEADER_WITHIN = 50  # lines
_SEPARATORS = ",;\t|"
_EMPTY = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
_TRUTH = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+−]?\d*\.\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # or three decimals
_SPACED_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?")


@dataclass(frozen=True)
class Sheet:
    """The rows below the header that hold anything."""

    path: Path
    lines: Array  # (rows,) each row's line in the file, from 1
    columns: dict[str, tuple[str, ...]]  # by `column_name`
    misshapen: dict[int, str]  # row: what is wrong with it; its cells are left empty

    def __len__(self) -> int:
        return len(self.lines)

    def numbers(self, name: str, truth: bool = False) -> tuple[Array, Array]:
        """Read a column as numbers.

        Args:
            name: The column.
            truth: Whether yes and true are 1, and no and false 0.

        Returns:
            The values (rows,), with NaN for empty cells, and the mask (rows,) of the cells that hold no number.

        Raises:
            BadFile: A cell's point or comma may mean thousands or decimals.
        """
        cells = self.columns[name]
        distinct = dict.fromkeys(cells)
        words = _TRUTH if truth else {}
        parsed = {cell: words.get(cell.lower(), _number(cell)) for cell in distinct}
        if self._decimal_marks != {"."}:
            for cell in filter(_THOUSANDS.fullmatch, distinct):
                if self._decimal_marks != {cell[-4]}:
                    raise BadFile(
                        self.path,
                        f"line {self.lines[cells.index(cell)]}: {name} is {cell!r}, which may mean thousands or "
                        "decimals. Write numbers with one kind of decimal mark and no thousands separator.",
                    )
        values = [parsed[cell] for cell in cells]
        return np.array(values, float), np.array([value is None for value in values], bool)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell proves to be decimal. Without any comma in a number, that is the point."""
        columns = self.columns.values()
        commas = [c for cells in columns if "," in "".join(cells) for c in cells if _DECIMAL_COMMA.fullmatch(c)]
        if not commas:
            return {"."}
        points = [cell for cells in columns for cell in cells if _DECIMAL_POINT.fullmatch(cell)]
        proofs = {",": commas, ".": points}
        marks = {mark for mark, cells in proofs.items() if not all(map(_THOUSANDS.fullmatch, cells))}
        return marks if "," in marks else set()


def column_name(cell: str) -> str:
    """ "Origin X (mm)" as origin_x_mm. A leading "extra/" stays."""
    cell = cell.strip().lower()
    prefix = "extra/" if cell.startswith("extra/") else ""
    return prefix + "_".join(re.findall(r"[^\W_]+", cell.removeprefix(prefix)))


def read_sheet(path: Path, required: str) -> Sheet:
    """Read the table whose header is the first line with a column named `required`.

    Raises:
        BadFile: The file is missing, too large or not UTF-8, or has no such header or no rows.
    """
    with opening(path):
        if path.stat().st_size > MAX_BYTES:
            raise BadFile(path, f"is beyond the limit of {MAX_BYTES >> 20} MiB for a table; split it")
    text = read_text(path)
    if (damage := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, damage) + 1
        raise BadFile(path, f'line {line} is not UTF-8 text. Save the file as "CSV UTF-8".')
    file = io.StringIO(text)
    header_line, separator, header = _find_header(path, file, required)

    rows, lines, misshapen = list[list[str]](), [], {}
    width, line = len(header), header_line + 1
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells[:width] != header:  # tables that were joined repeat it
                if len(cells) < width or any(cells[width:]):
                    misshapen[len(rows)] = f"{len(cells)} fields, but the header has {width}"
                    cells = [""] * width
                rows.append(cells[:width])
                lines.append(line)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise BadFile(path, f"line {line} has a stray quotation mark or an overlong cell ({error})") from None
    if not rows:
        raise BadFile(path, "has no rows below its header")

    columns = {}
    for number, (title, column) in enumerate(zip(header, zip(*rows, strict=True), strict=True), 1):
        if title or any(column):
            name = column_name(title) or f"column_{number}"
            if name in columns:
                raise BadFile(path, f"line {header_line}: two columns are named {name}")
            # A file's name may really hold a no-break space; in any other cell it came from pasting.
            pasted = name != required and "\xa0" in "".join(column)
            columns[name] = tuple(cell.replace("\xa0", " ") for cell in column) if pasted else column
    return Sheet(path, np.array(lines), columns, misshapen)


def _find_header(path: Path, file: io.StringIO, required: str) -> tuple[int, str, list[str]]:
    """Its line, separator and cells. `file` is left at the line after it."""
    for line, text in enumerate(islice(file, _HEADER_WITHIN), 1):
        for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
            record = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            cells = [cell.strip() for cell in record]
            if required in map(column_name, cells):
                while not cells[-1]:
                    cells.pop()
                return line, separator, cells
    raise BadFile(path, f"has no header with a column named {required} in its first {_HEADER_WITHIN} lines")


def _number(cell: str) -> float | None:
    if cell.lower() in _EMPTY:
        return np.nan
    if _SPACED_THOUSANDS.fullmatch(cell):
        cell = "".join(cell.split())
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
