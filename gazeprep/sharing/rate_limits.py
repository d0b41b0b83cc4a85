"""How long a web server wants to be left alone, read from the headers of its answer."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

USUAL_WINDOW = 60  # seconds to wait after a 429 that names no time


def seconds_to_wait(status: int, headers: Mapping[str, str]) -> float:
    """The seconds that should pass before the next request; 0 if it can be sent at once.

    Args:
        status: The HTTP status of an answer.
        headers: Its headers, by their names in lower case.
    """
    now = _timestamp(headers.get("date", "")) or time.time()  # the server's clock, which may differ from ours
    # Zenodo sends Retry-After with every answer, so it counts only with a refusal.
    retry_after = headers.get("retry-after", "") if status in (429, 503) else ""
    if retry_after.isdecimal():
        return float(retry_after)
    if moment := _timestamp(retry_after):
        return max(moment - now, 0)
    # Hugging Face: r requests remain for the next t seconds.
    if used_up := re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("ratelimit", "")):
        return float(used_up[1])
    # Zenodo: the count starts again at a Unix time.
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal() and float(reset) >= now:
        return float(reset) - now
    return USUAL_WINDOW if status == 429 else 0


def _timestamp(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
