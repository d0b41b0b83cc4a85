"""Lists of names, as people give them."""

import re
import unicodedata
from collections.abc import Iterable

Names = str | Iterable[str] | None


def name_list(names: Names) -> tuple[str, ...] | None:
    """Names given as "a, b" or ["a", "b"], as a sorted tuple without repeats. None stays None."""
    if names is None:
        return None
    parts = names.split(",") if isinstance(names, str) else names
    return tuple(sorted({str(part).strip() for part in parts} - {""}))


def without_spelling(subject: str) -> str:
    """A form that is equal for all spellings of one subject's name. Excel saves 01 as 1, and pandas as 1.0."""
    subject = unicodedata.normalize("NFKC", subject).casefold()
    number = re.fullmatch(r"0*(\d+)(\.0)?", subject)
    return number[1] if number else subject


def same_people(subjects: Iterable[str], others: Iterable[str]) -> set[str]:
    """Those of `subjects` who are among the `others`, in any spelling."""
    known = set(map(without_spelling, others))
    return {subject for subject in subjects if without_spelling(subject) in known}
