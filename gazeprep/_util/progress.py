"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(
    title: str, total: int | None, unit: str, shown: bool = True, *, lasting: bool = False, items: Any = None
) -> Any:
    """A tqdm bar, to be used as a context manager and advanced with `update`.

    Args:
        title: What is being done.
        total: How many units there are, if that is known.
        unit: What is counted; "B" for bytes.
        shown: False hides the bar.
        lasting: For a command's main work: the bar appears at once, stays, and also goes into a job's log file.
            Other bars appear only in a terminal, after a second, and vanish at the end.
        items: To iterate over through the bar, which then advances by itself.
    """
    in_terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=title,
        total=total,
        unit=unit if unit == "B" else f" {unit}",
        unit_scale=unit == "B",
        disable=not (shown and (lasting or in_terminal)),
        leave=lasting,
        delay=0 if lasting else 1,
        mininterval=0.2 if in_terminal else 30,  # a job's log stays short
        smoothing=0.05,
    )


def in_bytes(count: float) -> str:
    """A number of bytes for people, such as "8.21MB"."""
    return str(tqdm.format_sizeof(count, "B"))
