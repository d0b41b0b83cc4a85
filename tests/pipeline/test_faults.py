"""Builds that are killed, interrupted, doubled or let down by a disk, as real processes."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from distributed import Client

import gazeprep
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.pipeline import update
from gazeprep.store import workspace, writer
from support.stores import arrays, assert_same_arrays

OPTIONS = ["--size", "64", "--shard-size", "2"]
SHARDS = 150


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return gazeprep.synthesize("mpii", tmp_path_factory.mktemp("faults") / "raw", subjects=3, frames=100, scale=0.5)


@pytest.fixture(scope="module")
def expected(raw, cluster):
    return arrays(gazeprep.build("mpii", raw, raw.parent / "expected", size=64, shard_size=64, scheduler=cluster))


def start(raw, out, *options):
    command = [sys.executable, "-m", "gazeprep", "build", "mpii", "--raw", raw, "--out", out, *OPTIONS, *options]
    # A shell's background jobs inherit an ignored SIGINT.
    command = ["env", "--default-signal=INT", *command]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def records(out):
    return len(list(out.with_name(f"{out.name}.work").glob("records-*/*.npy")))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def assert_all_end(processes):
    def ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(ended, processes)))


def assert_unfinished(out):
    for reader in (gazeprep.open_store, gazeprep.GazeDataset, gazeprep.info, gazeprep.verify):
        with pytest.raises(StoreError, match=r"unfinished: run .* again"):
            reader(out)


def test_killed_at_many_points_a_build_ends_as_if_it_never_was(raw, expected, tmp_path):
    out, rng = tmp_path / "out", np.random.default_rng(0)
    for goal in [0, *sorted(rng.integers(1, SHARDS - 30, 4)), SHARDS]:
        build = start(raw, out, "--workers", "2")
        wait_for(lambda goal=goal: out.exists() and records(out) >= goal)
        children = psutil.Process(build.pid).children(recursive=True)
        if goal % 2:
            os.killpg(build.pid, signal.SIGKILL)
        else:
            build.kill()  # the driver alone: its workers must follow
        build.communicate()
        assert_all_end(children)
        if goal < SHARDS:
            assert_unfinished(out)
    log = start(raw, out, "--workers", "1").communicate()[1]
    assert "to decode" not in log or "up to date" in log
    assert_same_arrays(out, expected)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == [".out.stamps", "out"]


class Crash(BaseException):
    pass


def test_a_crash_at_each_step_of_an_update_never_shows_mixed_rows(mpii, run_build, tmp_path, monkeypatch):
    old = run_build(mpii, "old", mode="crop", subjects="p01")
    old_keys = gazeprep.open_store(old)["key"].tolist()
    new = arrays(run_build(mpii, "new", mode="crop", subjects="p00,p01"))
    publish = workspace.publish
    for step in itertools.count():
        out, renames = shutil.copytree(old, tmp_path / f"out{step}"), itertools.count()

        def crash(draft, path, renames=renames, step=step):
            if 2 * (number := next(renames)) == step:
                raise Crash
            publish(draft, path)
            if 2 * number + 1 == step:
                raise Crash

        with monkeypatch.context() as patch:
            for module in (workspace, writer):
                patch.setattr(module, "publish", crash)
            try:
                run_build(mpii, out, mode="crop", subjects="p00,p01")
                break
            except Crash:
                pass
        if out.exists():
            assert gazeprep.verify(out).ok and gazeprep.open_store(out)["key"].tolist() in (
                old_keys,
                new["key"].tolist(),
            )
        else:
            assert_unfinished(out)
        assert_same_arrays(run_build(mpii, out, mode="crop", subjects="p00,p01"), new)
        assert run_build.decoded == (12 if step < 2 else 0) and not out.with_name(f"{out.name}.work").exists()
    assert step == 8


def test_ctrl_c_ends_quietly_and_a_changed_plan_keeps_the_finished_rows(raw, expected, run_build, tmp_path):
    out = tmp_path / "out"
    build = start(raw, out, "--workers", "2", "--subjects", "p01,p02")
    wait_for(lambda: records(out) >= 10)
    children = psutil.Process(build.pid).children(recursive=True)
    addresses = {
        c.laddr.ip for p in (psutil.Process(build.pid), *children) for c in p.net_connections() if c.status == "LISTEN"
    }
    os.killpg(build.pid, signal.SIGINT)
    assert "Traceback" not in build.communicate()[1] and build.returncode == 1
    assert addresses == {"127.0.0.1"}
    assert_all_end(children)
    assert_unfinished(out)
    finished = 2 * records(out)
    assert_same_arrays(run_build(raw, out, size=64, shard_size=64), expected)
    assert run_build.decoded == 300 - finished


def test_two_builds_at_once_take_turns(raw, expected, cluster, tmp_path):
    builds = [start(raw, tmp_path / "out", "--scheduler", cluster) for _ in range(2)]
    logs = "".join(build.communicate()[1] for build in builds)
    assert [build.returncode for build in builds] == [0, 0] and re.findall(r"(\d+) to decode", logs) == ["300"]
    assert_same_arrays(tmp_path / "out", expected)


def test_a_killed_local_worker_is_replaced(raw, expected, tmp_path):
    build = start(raw, tmp_path / "out", "--workers", "1")
    wait_for(lambda: records(tmp_path / "out") >= 5)
    [worker] = [child for child in psutil.Process(build.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    worker.kill()
    assert "Traceback" not in build.communicate()[1] and build.returncode == 0
    assert_same_arrays(tmp_path / "out", expected)


@pytest.fixture(scope="module")
def dask_command():
    """Starts `dask ...` processes, which end with the module."""
    processes = []

    def run(*arguments, **options):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        processes.append(
            subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL, **options)
        )
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()


def test_a_real_cluster_survives_a_killed_worker_and_refuses_a_foreign_one(raw, expected, dask_command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    dask_command("scheduler", "--port", str(port))
    workers = [dask_command("worker", address, "--nthreads", "2", "--no-nanny") for _ in range(2)]
    with Client(address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(2)
        build = start(raw, tmp_path / "out", "--scheduler", address)
        wait_for(lambda: records(tmp_path / "out") >= 10)
        workers[0].kill()
        assert "Traceback" not in build.communicate()[1] and build.returncode == 0
        assert_same_arrays(tmp_path / "out", expected)

        (tmp_path / "old/gazeprep").mkdir(parents=True)
        (tmp_path / "old/gazeprep/__init__.py").write_text('__version__ = "0.0.1"')
        dask_command("worker", address, "--no-nanny", cwd=tmp_path / "old")
        client.wait_for_workers(2)
        with pytest.raises(GazeprepError, match=r"worker tcp://.* runs gazeprep 0\.0\.1"):
            gazeprep.build("mpii", raw, tmp_path / "other", scheduler=address)
        assert not (tmp_path / "other").exists()


@contextlib.contextmanager
def on_workers(cluster, target, make_replacement):
    """Replace a function in the workers, to stand in for a disk that they see differently."""

    def install(dask_worker):
        import pkgutil
        from unittest import mock

        dask_worker.fault = mock.patch(target, make_replacement(pkgutil.resolve_name(target)))
        dask_worker.fault.start()

    with Client(cluster, set_as_default=False) as client:
        client.run(install)
        try:
            yield
        finally:
            client.run(lambda dask_worker: dask_worker.fault.stop())


@pytest.mark.parametrize("hidden", ["raw/mpii", "store.zarr.work"])
def test_a_worker_that_cannot_see_a_folder_is_reported_first(mpii, run_build, cluster, tmp_path, hidden):
    with (
        on_workers(cluster, "os.path.exists", lambda exists: lambda path: hidden not in str(path) and exists(path)),
        pytest.raises(GazeprepError, match=f"cannot see {tmp_path / hidden}"),
    ):
        run_build(mpii)
    assert not list(tmp_path.glob("store*"))


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
@pytest.mark.parametrize(("dataset", "part"), [("mpii", "p02/day"), ("eve", "val01")])
def test_a_failing_disk_fails_the_build_and_marks_no_row(releases, run_build, cluster, dataset, part, number):
    def failing(open_path):
        import io

        class Broken(io.FileIO):
            def read(self, size):
                if size != 1:
                    raise OSError(number, os.strerror(number))
                return super().read(size)

            readinto = read

        def replacement(path, *arguments, **options):
            broken = part in str(path) and path.suffix in (".jpg", ".mp4")
            return Broken(path) if broken else open_path(path, *arguments, **options)

        return replacement

    with (
        on_workers(cluster, "pathlib.Path.open", failing),
        pytest.raises(GazeprepError, match=f"a disk failed.*{part}"),
    ):
        run_build(releases(dataset), dataset=dataset)
    assert not gazeprep.open_store(run_build(releases(dataset), dataset=dataset))["status"].any()


@pytest.mark.parametrize("gone", ["", "p02/day*"])
def test_data_that_vanish_after_planning_fail_the_build(mpii, releases, run_build, monkeypatch, tmp_path, gone):
    def vanish_then_divide(*arguments, divide=update.divide):
        for folder in mpii.glob(gone) if gone else [mpii]:
            shutil.rmtree(folder)
        return divide(*arguments)

    with monkeypatch.context() as patch, pytest.raises(GazeprepError, match="is the disk gone"):
        patch.setattr(update, "divide", vanish_then_divide)
        run_build(mpii)
    assert not gazeprep.open_store(run_build(releases("mpii")))["status"].any()


def test_a_full_disk_is_refused_or_survived(raw, expected, run_build, tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        with pytest.raises(GazeprepError, match=r"needs about 8\.\d+MB more, but its disk has 2\.\d+MB free"):
            run_build(raw, disk / "out", size=64)
        with monkeypatch.context() as patch, pytest.raises(GazeprepError, match="the disk is full"):
            patch.setattr(shutil, "disk_usage", lambda _: psutil.disk_usage("/"))  # as if others filled it later
            run_build(raw, disk / "out", size=64)
        assert_unfinished(disk / "out")
        subprocess.run(["mount", "-o", "remount,size=30m", disk], check=True)
        assert_same_arrays(run_build(raw, disk / "out", size=64), expected)
        assert run_build.decoded < 300
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
