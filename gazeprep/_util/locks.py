"""A lock between processes that leaves no file behind."""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gazeprep._util import leases
from gazeprep._util.system import POSIX
from gazeprep.errors import GazeprepError

log = logging.getLogger(__name__)
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)  # from Lustre, NFS and SMB


@contextmanager
def locked(file: Path, guarded: Path | None = None, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock. If the process dies, the lock is free at once, or after a minute on a file system without `flock`.

    Args:
        file: The lock file. Its folder is made if need be.
        guarded: What the lock protects, for messages. Without it, waiting is silent.
        wait: Whether to wait for another holder.

    Raises:
        GazeprepError: Another process holds the lock, and `wait` is false.
    """

    def on_busy() -> None:
        if not wait:
            raise GazeprepError(f"another process is writing {guarded}") from None
        if guarded:
            log.info("Waiting for the other process that is writing %s", guarded)

    with ExitStack() as held:
        if not (POSIX and held.enter_context(_flocked(file, on_busy))):
            lease = file.with_name(f"{file.name}.lease")
            if guarded and lease.exists():
                log.info("%s is locked. If its last writer has died, the lock ends in a minute.", guarded)
            held.enter_context(leases.leased(lease, on_busy))
        yield


@contextmanager
def _flocked(file: Path, on_busy: Callable[[], None]) -> Iterator[bool]:
    """Gives False, and holds nothing, if the file system has no `flock`."""
    import fcntl  # which Windows lacks

    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_busy()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                _remove(descriptor, file)
                break
            if not _is_named(descriptor, file):
                continue  # the last holder removed it, and a third process may hold its successor
            try:
                yield True
            finally:
                _remove(descriptor, file)
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough: forked children share the descriptor
            return
        finally:
            os.close(descriptor)
    yield False


def _remove(descriptor: int, file: Path) -> None:
    with suppress(OSError):
        if not os.fstat(descriptor).st_size:  # one with content is somebody's file
            file.unlink()


def _is_named(descriptor: int, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), file.stat())
    except FileNotFoundError:
        return False
