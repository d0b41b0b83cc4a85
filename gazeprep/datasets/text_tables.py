"""Text tables of leading words and then numbers, parsed so that a bad line costs only itself."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.table import LARGEST_VALUE

SHORT_ZEROS = "short_zeros"
_NUMBER = re.compile(r"[^.eE]*\.?(\d*)(.*)")


@dataclass(frozen=True)
class TextTable:
    """One row for each line that is not blank, be it good or bad."""

    path: Path
    lines: Array  # (rows,) each row's line in the file, from 1
    words: list[list[str]]  # by column; "" where a line is too short
    numbers: Array  # (rows, fields after the words); not to be used in a row that has a fault
    faults: dict[int, tuple[str, str]]  # row: (reason, detail)

    def __len__(self) -> int:
        return len(self.lines)


def read_table(
    path: Path,
    delimiter: str | None,
    widths: Sequence[int],
    words: int,
    *,
    header: bool = False,
    needed: slice = slice(None),
    last_words: Sequence[str] = (),
    short_zeros: bool = False,
) -> TextTable:
    """Parse a text table whose lines hold words and then numbers.

    Args:
        path: The file.
        delimiter: What separates fields; None for any white space.
        widths: The numbers of fields that a line may have. The commonest in the file holds for all its lines.
        words: How many leading fields are text.
        header: Whether to leave out a first line that does not begin with a digit.
        needed: Which of a line's numbers must be finite.
        last_words: If given, each line ends in one of these, which is left out.
        short_zeros: Whether a line with too few numbers, all of them zeros, has the fault `SHORT_ZEROS`.

    Returns:
        A row for each line that is not blank, with the faults of the bad ones.

    Raises:
        BadFile: The file is missing or has no rows.
    """
    text = read_text(path)
    padding = f" \t{delimiter or ''}"
    numbered = [(n, line) for n, raw in enumerate(text.split("\n"), 1) if (line := raw.rstrip(padding))]
    if header and numbered and not numbered[0][1].lstrip()[:1].isdigit():
        del numbered[0]
    if not numbered:
        raise BadFile(path, "has no rows")
    lines = [line for _, line in numbered]

    counts = [line.count(delimiter) + 1 if delimiter else len(line.split()) for line in lines]
    blank = [short_zeros and _is_zeros(line.split(delimiter, words)[words:]) for line in lines]
    blank[-1] &= not text.endswith(lines[-1])  # without a line end it may have been cut
    votes = Counter(count for count, is_blank in zip(counts, blank, strict=True) if not is_blank)
    width = max(widths, key=votes.__getitem__)
    faults = {
        row: (SHORT_ZEROS if blank[row] and count < width else "malformed_row", f"{count} fields, not {width}")
        for row, count in enumerate(counts)
        if count != width
    }
    if last_words:
        for row, line in enumerate(lines):
            if not line.lower().endswith(tuple(last_words)):
                faults.setdefault(row, ("malformed_row", f"does not end in {' or '.join(last_words)}"))
    elif width > words and text.endswith(lines[-1]) and _is_cut_short(lines, delimiter):
        faults.setdefault(len(lines) - 1, ("malformed_row", "the file ends in the middle of a number"))

    columns = range(words, width - bool(last_words))
    numbers = np.zeros((len(lines), len(columns)))
    whole = [row for row in range(len(lines)) if row not in faults]
    if whole and columns:
        numbers[whole] = _parse([lines[row] for row in whole], delimiter, columns)
    usable = np.abs(numbers[:, needed]) < LARGEST_VALUE
    for row in np.flatnonzero(~usable.all(axis=1)).tolist():
        field = columns[needed][int(usable[row].argmin())]
        value = lines[row].split(delimiter)[field].strip()
        reason = "malformed_row" if _to_float(value) is None else "non_finite"
        faults[row] = reason, f"field {field + 1} is {value[:20]!r}, not a usable number"
        numbers[row] = 0

    heads = [[*line.split(delimiter, words)[:words], *[""] * words] for line in lines]
    leading = [[head[column].strip() for head in heads] for column in range(words)]
    return TextTable(path, np.array([n for n, _ in numbered]), leading, numbers, faults)


def numbers_in(names: list[str], pattern: str) -> Array:
    """(N,) The integer that the pattern's group finds in each of N names, ignoring case; -1 where there is no match."""
    fullmatch = re.compile(pattern, re.IGNORECASE | re.ASCII).fullmatch
    values = {name: int(match[1]) if (match := fullmatch(name)) else -1 for name in set(names)}
    return np.array([values[name] for name in names], np.int64)


def _parse(lines: list[str], delimiter: str | None, columns: range) -> Array:
    try:
        return np.loadtxt(lines, delimiter=delimiter, usecols=columns, comments=None, ndmin=2)
    except ValueError:
        fields = (line.split(delimiter)[columns.start : columns.stop] for line in lines)
        return np.array([[_to_float(field) for field in row] for row in fields], float)


def _is_zeros(texts: list[str]) -> bool:
    return not "".join(texts).strip("0.-;, \t")


def _to_float(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None


def _is_cut_short(lines: list[str], delimiter: str | None) -> bool:
    """Whether the last number has fewer decimals, or a shorter exponent, than any that ends a line before it."""
    shapes = []
    for line in lines[-100:]:
        if match := _NUMBER.match(line.rsplit(delimiter, 1)[-1]):
            # Shortest round-trip printing varies in length, but only in digits that no longer matter.
            shapes.append((min(len(match[1]), 6), len(match[2])))
    return len(shapes) > 1 and bool((np.array(shapes[-1]) < np.min(shapes[:-1], axis=0)).any())
