"""Lists of names, as people give them."""

from collections.abc import Iterable

Names = str | Iterable[str] | None


def name_list(names: Names) -> tuple[str, ...] | None:
    """Names given as "a, b" or ["a", "b"], as a sorted tuple without repeats. None stays None."""
    if names is None:
        return None
    parts = names.split(",") if isinstance(names, str) else names
    return tuple(sorted({str(part).strip() for part in parts} - {""}))
