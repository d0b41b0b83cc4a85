"""A table as spreadsheets save it: a workbook or text, with a title above the header, empty rows or decimal commas."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_user_text, reading_as

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN, _ROWS_AT_ONCE = 50, 10_000
_EMPTY = dict.fromkeys(("", "nan", "na", "n/a", "#n/a", "null"), np.nan)
_TRUTH = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_DECIMAL = re.compile(r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # or three decimals
_SPACED_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?")
Records = Iterator[tuple[int, list[str]]]  # each row's line and cells


@dataclass(frozen=True)
class Sheet:
    """The rows below the header that hold anything."""

    path: Path
    lines: Array  # (rows,) each row's line in the file, from 1
    columns: dict[str, Array]  # (rows,) of text, by `column_name`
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
        cells, words = self.columns[name].tolist(), _EMPTY | (_TRUTH if truth else {})
        if self._decimal_marks != {"."}:
            own_marks = _proven_marks([self.columns[name]])  # "1,2" in another column may be a list
            for cell in filter(_THOUSANDS.fullmatch, cells):
                if {cell[-4]} not in (self._decimal_marks, own_marks):
                    raise BadFile(
                        self.path,
                        f"line {self.lines[cells.index(cell)]}: {name} is {cell!r}, which may mean thousands or "
                        "decimals. Write numbers with one kind of decimal mark and no thousands separator.",
                    )
        if "_" not in "".join(cells):  # which Python allows within a number
            with suppress(ValueError):  # plain numbers need none of `_number`'s care
                return np.array([float(cell or "nan") for cell in cells]), np.zeros(len(cells), bool)
        values = [_number(cell, words) for cell in cells]
        return np.array(values, float), np.array([value is None for value in values], bool)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell proves to be decimal. Without any comma in a number, that is the point."""
        if not any(_numbers_with(",", self.columns.values())):
            return {"."}
        marks = _proven_marks(self.columns.values())
        return marks if "," in marks else set()


def column_name(cell: str) -> str:
    """ "Origin X (mm)" as origin_x_mm. A leading "extra/" stays."""
    cell = cell.strip().lower()
    prefix = "extra/" if cell.startswith("extra/") else ""
    return prefix + "_".join(re.findall(r"[^\W_]+", cell.removeprefix(prefix)))


def read_sheet(path: Path, required: str) -> Sheet:
    """Read the table whose header is the first row with a column named `required`, in the sheet that has one.

    Raises:
        BadFile: The file is missing, damaged or too large, or has no such header, no rows, or several such sheets.
    """
    headers = (it for it in _possible_headers(path) if required in map(column_name, it[1]))
    for line, header, records in headers:
        sheet = _below_header(path, line, [cell.strip() for cell in header], records, required)
        if path.suffix.lower() in WORKBOOKS and any(headers):
            raise BadFile(path, f"has several sheets with a column named {required}. Put all rows into one.")
        return sheet
    raise BadFile(path, f"has no header with a column named {required} in its first {_HEADER_WITHIN} lines")


def read_clean_table(path: Path, required: str, numbers: Collection[str]) -> dict[str, Array] | None:
    """Read a text table as a program writes it, several times faster than `read_sheet`.

    It is clean if line 1 is its header, each further line is one whole row, and its numbers are plain or empty.

    Args:
        path: The file.
        required: A column of text, filled in every row.
        numbers: The columns to read as numbers, of which it may lack any.

    Returns:
        Those columns (rows,). None for any other table, which `read_sheet` then reads, or refuses with the line.

    Raises:
        BadFile: The file is missing or too large.
    """
    import pandas as pd

    if path.suffix.lower() in WORKBOOKS:
        return None
    data = read_user_text(path).rstrip("\n").encode()
    header = io.BytesIO(data).readline().decode()
    separator = max(_SEPARATORS, key=header.count)
    names, rows = [column_name(cell) for cell in header.split(separator)], data.count(b"\n")
    if required not in names or len(set(names)) < len(names):
        return None
    # pandas refuses a long row, but fills up a short one, cuts a cell at a NUL, and knows no thousands.
    is_whole = data.count(separator.encode()) == (rows + 1) * (len(names) - 1)
    if not is_whole or b"\0" in data or (separator != "," and b"," in data):
        return None
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=separator,
            header=None,
            skiprows=1,
            skipinitialspace=True,
            dtype={at: object for at, name in enumerate(names) if name not in numbers},
            na_values={at: ["", "nan", "NaN", "NA"] for at, name in enumerate(names) if name in numbers},
            keep_default_na=False,
            low_memory=False,
        )
    except ValueError:
        return None
    if frame.shape != (rows, len(names)):
        return None
    columns = {name: frame[at].to_numpy() for at, name in enumerate(names) if name in numbers}
    texts = [cell.strip() for cell in frame[names.index(required)].tolist()]
    if not all(texts) or any(column.dtype.kind not in "if" for column in columns.values()):
        return None
    return {required: np.array(texts, object)} | {name: column.astype(float) for name, column in columns.items()}


def _below_header(path: Path, header_line: int, header: list[str], records: Records, required: str) -> Sheet:
    width = max(number for number, title in enumerate(header, 1) if title)
    lines, misshapen, batches, columns = list[int](), {}, [], {}
    while batch := [(line, [cell.strip() for cell in cells]) for line, cells in islice(records, _ROWS_AT_ONCE)]:
        batch = [it for it in batch if any(it[1]) and it[1][:width] != header[:width]]  # joined tables repeat it
        for line, cells in batch:
            if len(cells) < width or any(cells[width:]):
                misshapen[len(lines)], cells[:] = f"{len(cells)} fields, but the header has {width}", [""] * width
            lines.append(line)
        # NumPy's text takes 16 bytes a cell, a quarter of a Python string.
        batches.append([np.array([cells[at] for _, cells in batch], np.dtypes.StringDType()) for at in range(width)])
    if not lines:
        raise BadFile(path, "has no rows below its header")
    for number, title in enumerate(header[:width], 1):
        column, name = np.concatenate([it.pop(0) for it in batches]), column_name(title) or f"column_{number}"
        if name in columns:
            raise BadFile(path, f"line {header_line}: two columns are named {name}")
        if title or any(column):
            # A file's name may really hold a no-break space; in any other cell it came from pasting.
            columns[name] = column if name == required else np.strings.replace(column, "\xa0", " ")
    return Sheet(path, np.array(lines), columns, misshapen)


def _possible_headers(path: Path) -> Iterator[tuple[int, list[str], Records]]:
    """Each reading of each early row: its line, its cells, and the rows below it."""
    if path.suffix.lower() in WORKBOOKS:
        import pandas as pd

        with reading_as(path, "workbook") as file:
            book = pd.read_excel(file, None, header=None, dtype=str, na_filter=False, engine="calamine")
        for records in (enumerate(it.to_numpy().tolist(), 1) for it in book.values()):
            yield from ((line, cells, records) for line, cells in islice(records, _HEADER_WITHIN))
        return
    lines = (match[0] for match in re.finditer(r".*\n|.+", read_user_text(path)))  # without a copy of the text
    for line, text in enumerate(islice(lines, _HEADER_WITHIN), 1):
        for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
            cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            yield line, cells, _text_records(path, lines, separator, line)


def _text_records(path: Path, lines: Iterator[str], separator: str, header_line: int) -> Records:
    # Not pandas, whose parser fills up a short row without a word, so that its labels would shift by a column.
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), header_line + 1
    try:
        for record in reader:
            yield line, record
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise BadFile(path, f"line {line} has a stray quotation mark or an overlong cell ({error})") from None


def _numbers_with(mark: str, columns: Collection[Array]) -> Iterator[str]:
    for cells in columns:
        yield from filter(_DECIMAL.fullmatch, cells[np.strings.find(cells, mark) >= 0])


def _proven_marks(columns: Collection[Array]) -> set[str]:
    return {mark for mark in ",." if not all(map(_THOUSANDS.fullmatch, _numbers_with(mark, columns)))}


def _number(cell: str, words: dict[str, float]) -> float | None:
    if _SPACED_THOUSANDS.fullmatch(cell):
        cell = "".join(cell.split())
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return words.get(cell.lower())
