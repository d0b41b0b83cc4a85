"""Locks and syncs on file systems that lack them."""

import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gazeprep._util import leases
from gazeprep._util.durable import sync_folder
from gazeprep._util.locks import locked
from gazeprep.errors import GazeprepError


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """A lock file on Lustre without flock."""
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.02)
    return tmp_path / ".lock"


def test_without_flock_writers_take_turns_and_leave_nothing(lock):
    count = [0]

    def add(_):
        with locked(lock):
            before = count[0]
            time.sleep(0.002)
            count[0] = before + 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(30)))
    assert count == [30] and not list(lock.parent.iterdir())


def test_without_flock_a_living_holder_is_respected(lock):
    with locked(lock), pytest.raises(GazeprepError, match="another process is writing"), locked(lock, lock, wait=False):
        pass


@pytest.mark.parametrize("files", [["heartbeat-1"], []])
def test_without_flock_a_job_that_died_elsewhere_blocks_nobody(lock, files, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.1)
    (lease := lock.with_name(".lock.lease")).mkdir()
    for name in files:
        (lease / name).touch()
    with locked(lock, lock, wait=False):
        assert not (lease / "heartbeat-1").exists()
    assert not list(lock.parent.iterdir())


def test_a_holder_that_lost_its_lease_says_so_and_leaves_it_to_the_next(lock, monkeypatch):
    monkeypatch.setattr(leases, "BEAT_SECONDS", 1000)
    with pytest.raises(GazeprepError, match="stood still"), locked(lock):
        [heartbeat] = lock.parent.glob("*/heartbeat-*")
        taken = heartbeat.rename(heartbeat.with_name("heartbeat-2"))
    assert taken.exists()


def test_a_folder_that_cannot_be_synced_is_no_fault_but_a_failing_disk_is(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    sync_folder(tmp_path)
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        sync_folder(tmp_path)
