"""Running calls in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_threads(
    function: Callable[[T], R], items: Iterable[T], threads: int, stop: Event | None = None, ahead: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, in order. However this ends, its threads have ended before.

    Args:
        function, items: What to call, and with what.
        threads: How many calls run at a time. With 0, the caller's own thread makes each call when it is due.
        stop: Is set on a failure or Ctrl-C, for the calls under way. The queued calls are cancelled.
        ahead: How many calls are queued or under way while the caller works. The default is four for each thread.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "gazeprep")
    try:
        calls = (pool.submit(function, item) for item in items)
        pending = deque(islice(calls, ahead or 4 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(calls, 1))
            yield result
    except BaseException:
        if stop:
            stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
