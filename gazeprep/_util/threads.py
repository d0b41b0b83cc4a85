"""Running calls in threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int, stop: Event | None = None) -> Iterator[R]:
    """Results in order. A failure or Ctrl-C cancels the queued calls, and sets `stop` for those under way."""
    pool = ThreadPoolExecutor(threads)
    try:
        calls = (pool.submit(function, item) for item in items)
        pending = deque(islice(calls, 4 * threads))
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(calls, 1))
    except BaseException:
        if stop:
            stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
