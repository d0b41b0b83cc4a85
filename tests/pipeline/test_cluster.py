import subprocess
import sys

import pytest

from gazeprep.pipeline.cluster import connect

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
