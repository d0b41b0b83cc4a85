"""The Dask cluster that a build runs on."""

import logging
import os
import signal
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from multiprocessing import resource_tracker, spawn
from pathlib import Path
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker, LocalCluster, as_completed

from gazeprep import __version__
from gazeprep.errors import GazeprepError
from gazeprep.options import MAX_WORKERS

log = logging.getLogger(__name__)
T = TypeVar("T")
_TASKS_AHEAD = 1000  # the scheduler keeps a copy of each submitted task, and a large build has ten times as many
WORKER_BYTES = 2**30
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
    """Worker processes on this machine; gives the address, which several builds can share as `scheduler`."""
    with dask.config.set(_LOCAL_SETTINGS), _worker_variables_restored(), _workers_skip_main():
        with _interrupts_held():
            cluster = LocalCluster(
                n_workers=workers or default_workers(),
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
    """The workers of a Dask cluster, as a build uses them."""

    def __init__(self, client: Client):
        self._client = client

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

        answers = self._client.run(inspect, [str(folder) for folder in folders])
        if not answers:
            log.info("The scheduler has no workers yet; waiting for them.")
        for worker, (version, unseen) in answers.items():
            if version != __version__:
                runs = f"runs gazeprep {version}" if version else "does not have gazeprep"
                raise GazeprepError(f"worker {worker} {runs}, but this is {__version__}: install the same everywhere")
            if unseen:
                raise GazeprepError(
                    f"worker {worker} cannot see {unseen[0]}: workers need the same paths as the driver"
                )

    def on_each(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call a function once on every worker, and return the results."""
        return list(self._client.run(function, *arguments).values())

    def map(self, function: Callable[..., T], shared: Any, items: Sequence[Any]) -> Iterator[tuple[int, T]]:
        """`function(shared, item)` for each item, started in order; (index, result) as they finish."""
        name = f"{function.__name__}-{uuid.uuid4().hex}"
        futures, waiting = {}, enumerate(items)
        finished = as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for index, item in islice(waiting, count):
                future = self._client.submit(_run, _Call(function, shared, item), key=(name, index), priority=-index)
                futures[future] = index
                finished.add(future)

        try:
            submit(max(_TASKS_AHEAD, 4 * self.count))
            for future in finished:
                submit(1)
                yield futures.pop(future), future.result()
        except KilledWorker:
            raise GazeprepError(
                "a worker died on the same task again and again, most likely for lack of memory. "
                "Run the command again, with fewer --workers, to resume."
            ) from None
        finally:
            if futures:
                self._client.cancel(list(futures))


class _Call:
    """Opaque to Dask, which would otherwise search dataclasses and lists for futures."""

    def __init__(self, function: Callable[..., Any], *arguments: Any):
        self.function, self.arguments, self.version = function, arguments, __version__


def _run(call: _Call) -> Any:
    if call.version != __version__:  # a worker that joined after the start
        raise GazeprepError(f"a worker runs gazeprep {__version__}, but the driver {call.version}")
    return call.function(*call.arguments)


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Workers]:
    """The workers of the scheduler at this address, or else of a new local cluster with this many."""
    if scheduler is None:
        with local_cluster(workers) as address, connect(None, address) as connected:
            yield connected
        return
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GazeprepError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    try:
        yield Workers(client)
    finally:
        client.close()
