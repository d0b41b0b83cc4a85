"""A lock for file systems that offer none, such as Lustre without its `flock` option.

The holder makes a folder, and keeps renaming a file in it, its heartbeat. A heartbeat that stands still is that of a
dead process, on whichever node. The next process takes the lease by renaming that file, which only one can do. No two
clocks are compared.
"""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gazeprep.errors import GazeprepError

BEAT_SECONDS = 2.0
EXPIRY_SECONDS = 60.0


@contextmanager
def leased(folder: Path, on_busy: Callable[[], None]) -> Iterator[None]:
    """Hold the lease `folder`.

    Args:
        folder: It exists only while the lease is held.
        on_busy: Called once if the lease has a living holder. It may raise an error to give up waiting.

    Raises:
        GazeprepError: This process stood still for so long that another took the lease.
    """
    heartbeat, done = _take(folder, on_busy), threading.Event()

    def beat() -> None:
        nonlocal heartbeat
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError):  # a passing fault must not end the beat
                heartbeat = heartbeat.rename(_new_heartbeat(folder))

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if is_held := heartbeat.exists():
            shutil.rmtree(folder, ignore_errors=True)
    if not is_held:
        raise GazeprepError(f"another process took {folder} while this one stood still: run the command again")


def _take(folder: Path, on_busy: Callable[[], None]) -> Path:
    """Wait for the lease, and return its heartbeat."""
    heartbeat = _new_heartbeat(folder)
    last_seen: list[Path] = []
    since, is_told = time.monotonic(), False
    while True:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            heartbeat.touch()
            return heartbeat
        with suppress(FileNotFoundError):  # the holder has just finished, or another process was quicker
            seen = sorted(folder.glob("heartbeat-*"))
            if seen != last_seen:
                if seen and last_seen and not is_told:
                    is_told = True
                    on_busy()
                last_seen, since = seen, time.monotonic()
            elif time.monotonic() - since > EXPIRY_SECONDS:
                if seen:
                    return seen[0].rename(heartbeat)
                shutil.rmtree(folder)  # its holder died before the first beat, or after the last
        time.sleep(BEAT_SECONDS / 10)


def _new_heartbeat(folder: Path) -> Path:
    return folder / f"heartbeat-{uuid.uuid4().hex}"
