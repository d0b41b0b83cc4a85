"""What the commands that copy out of a store have in common: threads, and the terms of a copy."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event
from typing import TypeVar

from gazeprep.store.reader import Store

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


def terms(store: Store) -> str:
    dataset = store.attrs.dataset
    lines = [f"The licence of {dataset.get('title') or store.recipe.dataset} applies to this copy."]
    lines += [f"  {field}: {dataset[field]}" for field in ("licence", "citation", "url") if dataset.get(field)]
    return "\n".join(lines)
