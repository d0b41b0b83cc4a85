"""The Dask cluster that a build runs on."""

import asyncio
import logging
import math
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing import resource_tracker, spawn
from pathlib import Path
from typing import Any, TypeVar

import dask
from dask.utils import format_time
from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.protocol.pickle import dumps

from gazeprep import __version__
from gazeprep._util.system import require_posix
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.options import MAX_WORKERS

log = logging.getLogger(__name__)
T = TypeVar("T")
_TASKS_AHEAD = 1000  # the scheduler keeps a copy of each submitted task, and a large build has ten times as many
WORKER_BYTES = 2**30
_FILES_PER_WORKER, _OTHER_FILES = 16, 256  # that the driver has open; a local worker takes about 11
_WAIT_VARIABLE = "GAZEPREP_WORKER_WAIT_HOURS"
_WAIT_HOURS = 24  # for a worker of a given scheduler, whose jobs may be in a long queue
_LOCAL_WAIT_SECONDS = 300  # for a local worker, which is started again as soon as it dies
_LOOK_SECONDS = 5.0
_LOCAL_SETTINGS = {
    "distributed.worker.multiprocessing-method": "spawn",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    # Dask's low trim threshold has every frame buffer returned to the system and faulted in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.OPENCV_FOR_THREADS_NUM": 1,
}


def default_workers() -> int:
    """What the job may use: its affinity, its cgroup and its SLURM allocation, at a gibibyte each."""
    from dask.system import cpu_count
    from distributed.system import memory_limit

    cpus = min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or MAX_WORKERS))
    return max(min(cpus, memory_limit() // WORKER_BYTES - 1), 1)


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[str]:
    """Start worker processes on this machine, which several builds can share.

    Args:
        workers: How many. By default, one for each core that this process may use, if there is 1 GiB for each.

    Yields:
        The address to give to `build` or `convert` as `scheduler`.
    """
    require_posix()
    workers = _allow_open_files(workers or default_workers())
    with dask.config.set(_LOCAL_SETTINGS), _worker_variables_restored(), _workers_skip_main():
        with _interrupts_held():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # decoder buffers cannot be spilled, so a worker paused for memory would stay paused
                silence_logs=logging.CRITICAL,
            )
        try:
            yield cluster.scheduler_address
        finally:
            cluster.close()


def _allow_open_files(workers: int) -> int:
    """Raise the limit on open files as far as these workers need. Returns how many of them it then allows."""
    import resource  # which Windows lacks

    limit, highest = (
        math.inf if it == resource.RLIM_INFINITY else it for it in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    needed = _OTHER_FILES + _FILES_PER_WORKER * workers
    if limit < needed:
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own
            raised = int(min(needed, highest))
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            limit = raised
    allowed = workers if limit >= needed else max(int(limit - _OTHER_FILES) // _FILES_PER_WORKER, 1)
    if allowed < workers:
        log.warning(
            "Starting %d workers, not %d, because only %d files may be open (ulimit -n).", allowed, workers, limit
        )
    return allowed


@contextmanager
def _worker_variables_restored() -> Iterator[None]:
    """Dask writes its settings for workers into this process's environment. The caller's own changes stay."""
    names = {"PYTHONHASHSEED", "__DASK_PARENT_PID", *dask.config.get("distributed.nanny.pre-spawn-environ")}
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _workers_skip_main() -> Iterator[None]:
    """Spawned workers would run the caller's script again: slow if it imports torch, endless without a main guard.

    Python has no setting for this, so the script is left out of what Dask's processes are told, restarted ones too.
    The caller's own processes still get it.
    """
    original = spawn.get_preparation_data

    def without_main(name: str) -> dict[str, Any]:
        data = original(name)
        if name.startswith("Dask Worker"):
            return {key: value for key, value in data.items() if not key.startswith("init_main_")}
        return data

    spawn.get_preparation_data = without_main
    try:
        yield
    finally:
        spawn.get_preparation_data = original


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers inherit the blocked signal, so Ctrl-C reaches the driver alone and it ends them in order."""
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class Workers:
    """The workers of a Dask cluster, as a build uses them.

    Args:
        client: Connected to the cluster.
        patience: For how many seconds in a row tasks may wait while there is no worker.
    """

    def __init__(self, client: Client, patience: float):
        self._client, self._patience = client, patience

    @property
    def count(self) -> int:
        """How many tasks run at once."""
        return max(sum(self._client.nthreads().values()), 1)

    def require(self, folders: Sequence[Path]) -> None:
        """Refuse workers that run another gazeprep or cannot see these paths."""

        # Nested, so that it is sent by value and runs where gazeprep is missing.
        def inspect(paths: list[str]) -> tuple[str | None, list[str]]:
            import importlib.util
            import os.path

            version = __import__("gazeprep").__version__ if importlib.util.find_spec("gazeprep") else None
            return version, [path for path in paths if not os.path.exists(path)]  # noqa: PTH110

        for worker, (version, unseen) in self._ask(inspect, [str(folder) for folder in folders]).items():
            if version != __version__:
                runs = f"runs gazeprep {version}" if version else "does not have gazeprep"
                raise GazeprepError(f"worker {worker} {runs}, but this is {__version__}: install the same everywhere")
            if unseen:
                raise GazeprepError(
                    f"worker {worker} cannot see {unseen[0]}: workers need the same paths as the driver"
                )

    def on_each(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call a function once on every worker, and return the results."""
        return list(self._ask(function, *arguments).values())

    def _ask(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        """The results by worker. One that leaves meanwhile, as when its job expires, is passed over."""
        answers = self._client.run(function, *arguments, on_error="return")
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    def map(self, function: Callable[..., T], shared: Any, items: Sequence[Any]) -> Iterator[tuple[int, T]]:
        """`function(shared, item)` for each item, started in order; (index, result) as they finish."""
        name = f"{function.__name__}-{uuid.uuid4().hex}"
        futures: dict[Any, int] = {}
        waiting, done, gave_up = enumerate(items), threading.Event(), threading.Event()
        finished, run = as_completed(loop=self._client.loop), _task_runner()

        def submit(count: int) -> None:
            for index, item in islice(waiting, count):
                call = dumps((function, shared, item))
                future = self._client.submit(run, __version__, call, key=(name, index), priority=-index)
                futures[future] = index
                finished.add(future)

        def watch() -> None:
            with suppress(Exception):  # if the scheduler is gone, the tasks say so
                if self._stays_without_workers(done):
                    gave_up.set()
                    while not done.wait(_LOOK_SECONDS / 10):
                        self._client.cancel(list(futures))

        threading.Thread(target=watch, daemon=True).start()
        try:
            submit(max(_TASKS_AHEAD, 4 * self.count))
            for future in finished:
                submit(1)
                result = future.result()  # which waits if the worker that held it has gone
                yield futures.pop(future), result
        except CancelledError:
            cause = "the connection to the Dask scheduler was lost"
            if gave_up.is_set():
                cause = f"the Dask scheduler has had no worker for {format_time(self._patience)}; see the workers' logs"
            raise GazeprepError(f"{cause}. Finished work is kept: run the command again to resume.") from None
        except ImportError as error:
            raise GazeprepError(f"a worker cannot do this work ({error}): install the same everywhere") from None
        except KilledWorker:
            raise GazeprepError(
                "a worker died on the same task again and again, most likely for lack of memory. "
                "Run the command again, with fewer --workers, to resume."
            ) from None
        finally:
            done.set()
            if futures and self._client.status == "running":
                self._client.cancel(list(futures))

    def _stays_without_workers(self, done: threading.Event) -> bool:
        """Watch the cluster until `done`. True as soon as it has had no worker for longer than the patience."""
        last_worker, next_notice = time.monotonic(), 0.0
        while not done.wait(_LOOK_SECONDS):
            waited = time.monotonic() - last_worker
            if self._client.nthreads():
                if next_notice:
                    log.info("A worker has joined, so the work goes on.")
                last_worker, next_notice = time.monotonic(), 0.0
            elif waited > self._patience:
                return True
            elif waited >= next_notice:
                log.warning(
                    "The Dask scheduler has no worker: its jobs may be queued, or have ended. Waiting up to %s more.",
                    format_time(self._patience - waited),
                )
                next_notice = max(2 * waited, 600)
        return False


def _task_runner() -> Callable[[str, bytes], Any]:
    """The function of every task. It takes the driver's version, and a pickled function with its arguments.

    Dask ends a worker that cannot unpickle a task, and tells the driver nothing. So this function is nested, which has
    it sent by value, and it unpickles the work itself. Nor can Dask then search the arguments for futures.
    """

    def run(version: str, call: bytes) -> Any:
        import pickle

        if (own := __import__("gazeprep").__version__) != version:  # a worker that joined after the start
            raise ImportError(f"it runs gazeprep {own}, but this is {version}")
        function, *arguments = pickle.loads(call)
        return function(*arguments)

    return run


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Workers]:
    """The workers of the scheduler at this address, or else of a new local cluster with this many."""
    if scheduler is None:
        with local_cluster(workers) as address, _connect(address, _LOCAL_WAIT_SECONDS) as connected:
            yield connected
    else:
        with _connect(scheduler, 3600 * _wait_hours()) as connected:
            yield connected


def _wait_hours() -> float:
    text = os.environ.get(_WAIT_VARIABLE) or _WAIT_HOURS
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise UsageError(f"{_WAIT_VARIABLE} is {text!r}; give a number of hours above 0, such as 72 or 0.5")


@contextmanager
def _connect(scheduler: str, patience: float) -> Iterator[Workers]:
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GazeprepError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    try:
        yield Workers(client, patience)
    finally:
        logging.getLogger("distributed.client").addFilter(_is_no_cancellation)
        client.close()


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """Closing a client that has lost its scheduler cancels its reconnection, which Dask logs with a traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
