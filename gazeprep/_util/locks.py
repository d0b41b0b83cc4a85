"""A lock between processes that leaves no file behind."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gazeprep.errors import GazeprepError

log = logging.getLogger(__name__)


@contextmanager
def locked(file: Path, guarded: Path | None = None, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock. The system releases it if the process dies, and the next holder then removes the file.

    Args:
        file: The lock file. Its folder is made if need be.
        guarded: What the lock protects, for messages. Without it, waiting is silent.
        wait: Whether to wait for another holder.

    Raises:
        GazeprepError: Another process holds the lock, and `wait` is false.
    """
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _acquire(descriptor, guarded, wait)
            if not _is_named(descriptor, file):
                continue  # the last holder removed it, and a third process may hold its successor
            try:
                yield
            finally:
                if not os.fstat(descriptor).st_size:  # one with content is somebody's file
                    with suppress(OSError):
                        file.unlink()
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough: forked children share the descriptor
            return
        finally:
            os.close(descriptor)


def _acquire(descriptor: int, guarded: Path | None, wait: bool) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        if not wait:
            raise GazeprepError(f"another process is writing {guarded}") from None
        if guarded:
            log.info("Waiting for the other process that is writing %s", guarded)
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _is_named(descriptor: int, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), file.stat())
    except FileNotFoundError:
        return False
