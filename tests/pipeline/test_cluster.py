import importlib
import logging
import resource
import subprocess
import sys
import threading

import pytest
from distributed import LocalCluster

from gazeprep.errors import GazeprepError, UsageError
from gazeprep.pipeline.cluster import _allow_open_files, connect

SCRIPT = """
import os
from multiprocessing import spawn

from distributed import Client

from gazeprep.pipeline.cluster import local_cluster

with open("starts.txt", "a") as starts:
    starts.write(__name__ + "\\n")
identity, environment = (__file__, __spec__), dict(os.environ)
if __name__ == "__main__":
    with local_cluster(1) as address, Client(address) as client:
        assert (__file__, __spec__) == identity
        assert any(key.startswith("init_main") for key in spawn.get_preparation_data("a loader of the caller's"))
        os.environ["SET_BY_THE_CALLER"] = "1"
        first = client.submit(os.getpid, pure=False).result()
        client.restart()
        assert client.submit(os.getpid, pure=False).result() != first
    assert dict(os.environ) == environment | {"SET_BY_THE_CALLER": "1"}
"""


@pytest.mark.parametrize("start", [["script.py"], ["-m", "script"]])
def test_a_local_cluster_leaves_the_callers_script_alone_and_never_runs_it(start, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, *start], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "starts.txt").read_text() == "__main__\n"


def test_more_tasks_than_are_submitted_at_once_each_run_once(cluster, monkeypatch):
    monkeypatch.setattr("gazeprep.pipeline.cluster._TASKS_AHEAD", 1)
    with connect(None, cluster) as workers:
        assert sorted(workers.map(pow, 2, range(30))) == [(power, 2**power) for power in range(30)]


@pytest.fixture
def queue(monkeypatch):
    """A scheduler whose workers have not come yet."""
    monkeypatch.setattr("gazeprep.pipeline.cluster._LOOK_SECONDS", 0.02)
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, processes=False, scheduler_kwargs={"dashboard": False}, **settings) as cluster:
        yield cluster


def when_logged(caplog, text, action):
    def act(record):
        if text in record.getMessage():
            threading.Thread(target=action).start()
        return True

    caplog.handler.addFilter(act)
    return lambda: caplog.handler.removeFilter(act)


def test_tasks_wait_for_a_queued_worker_but_not_for_ever(queue, caplog, monkeypatch, request):
    request.addfinalizer(when_logged(caplog, "Waiting up to 2", lambda: queue.scale(1)))
    with connect(None, queue.scheduler_address) as workers:
        assert sorted(workers.map(pow, 2, range(3))) == [(0, 1), (1, 2), (2, 4)]
    monkeypatch.setenv("GAZEPREP_WORKER_WAIT_HOURS", "0.00003")
    queue.sync(queue.workers[0].close)
    with connect(None, queue.scheduler_address) as workers, pytest.raises(GazeprepError, match="no worker for 108"):
        list(workers.map(pow, 2, range(3)))


@pytest.mark.parametrize("killed", [False, True])
def test_a_scheduler_that_ends_ends_the_tasks(queue, caplog, request, monkeypatch, killed):
    async def vanish():
        queue.scheduler.stop()
        for stream in list(queue.scheduler.client_comms.values()):
            stream.comm.abort()

    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    request.addfinalizer(when_logged(caplog, "has no worker", (lambda: queue.sync(vanish)) if killed else queue.close))
    with connect(None, queue.scheduler_address) as workers, pytest.raises(GazeprepError, match="scheduler was lost"):
        list(workers.map(pow, 2, range(3)))
    assert not [record for record in caplog.records if record.exc_info and record.name == "distributed.client"]


class OnlyOnTheDriver:
    def __reduce__(self):
        return importlib.import_module, ("a_plugin_that_workers_lack",)


def test_a_worker_with_other_software_is_reported_and_survives(cluster, monkeypatch):
    """`Workers.require` cannot ask the workers whose jobs are still queued."""
    with connect(None, cluster) as workers:
        with pytest.raises(GazeprepError, match=r"a_plugin_that_workers_lack.*install the same"):
            list(workers.map(pow, OnlyOnTheDriver(), [1]))
        monkeypatch.setattr("gazeprep.pipeline.cluster.__version__", "9.9")
        with pytest.raises(GazeprepError, match=r"runs gazeprep 0.*but this is 9\.9"):
            list(workers.map(pow, OnlyOnTheDriver(), [1]))


@pytest.mark.parametrize("hours", ["2h", "0", "nan"])
def test_a_wait_that_is_no_number_of_hours_is_refused(hours, cluster, monkeypatch):
    monkeypatch.setenv("GAZEPREP_WORKER_WAIT_HOURS", hours)
    with pytest.raises(UsageError, match="number of hours"), connect(None, cluster):
        pass


@pytest.mark.parametrize(("highest", "started"), [(resource.RLIM_INFINITY, 128), (4096, 128), (1024, 48)])
def test_many_workers_raise_the_limit_on_open_files_or_keep_within_it(highest, started, monkeypatch, caplog):
    limits = [256, highest]
    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: limits.__setitem__(slice(None), new))
    assert _allow_open_files(128) == started and limits[0] > 11 * started + 100 and limits[1] == highest
    assert ("ulimit -n" in caplog.text) == (started < 128)
