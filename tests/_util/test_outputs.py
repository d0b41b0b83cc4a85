import errno
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gazeprep._util.locks import locked
from gazeprep._util.outputs import LEDGER, output_folder
from gazeprep.errors import GazeprepError


def write(folder, texts, result="result", **options):
    with output_folder(folder, result, list(texts), **options) as output:
        for name, text in texts.items():
            output.draft(name).write_text(text)


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_stale_files_go_unless_they_were_edited_or_are_inputs(tmp_path):
    write(tmp_path, dict.fromkeys(["main", "stale/a", "edited", "input"], "old"))
    (tmp_path / "edited").write_text("own")
    write(tmp_path, {"main": "new"}, inputs=[tmp_path / "input"])
    assert texts(tmp_path) == {"main": "new", "edited": "own", "input": "old"} and not (tmp_path / "stale").exists()
    with pytest.raises(GazeprepError, match="edited exists already"):
        write(tmp_path, {"main": "newer", "edited": "newer"})


def test_a_result_does_not_replace_another_or_write_through_a_link(tmp_path):
    write(tmp_path, {"model": "weights"}, "train")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "link").symlink_to("elsewhere")
    (tmp_path / "dangling").symlink_to("nowhere")
    for name in ("model", "link/a", "dangling", "model/a", "elsewhere"):
        with pytest.raises(GazeprepError, match="exists already"):
            write(tmp_path, {name: "new"})
    assert texts(tmp_path) == {"model": "weights"}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(GazeprepError, match="exists already"), output_folder(tmp_path, "result", ["a"]) as output:
        output.draft("a").write_text("new")
        (tmp_path / "a").write_text("own")
    assert texts(tmp_path) == {"a": "own"}


def test_a_crash_at_any_rename_leaves_no_mixture_and_no_obstacle(tmp_path, monkeypatch):
    old, new, replace = (
        dict.fromkeys(["main", "a", "b/c"], "old"),
        dict.fromkeys(["main", "a", "z"], "new"),
        Path.replace,
    )
    for step in itertools.count():
        folder, renames = tmp_path / str(step), itertools.count()
        write(folder, old)

        def crash(source, target, renames=renames, step=step):
            if next(renames) == step:
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crash)
            try:
                write(folder, new)
                break
            except KeyboardInterrupt:
                pass
        assert texts(folder) in (old, new) or ("main" not in texts(folder) and "old" not in texts(folder).values())
        write(folder, new)
        assert texts(folder) == new
    assert step == 5


def test_the_next_run_removes_what_a_killed_one_left(tmp_path):
    script = """
import os, sys
from gazeprep._util.outputs import output_folder
with output_folder(sys.argv[1], "result") as output:
    (output.scratch / "face").write_text("pixels")
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path])
    assert "pixels" in texts(tmp_path).values()
    write(tmp_path, {"a": "new"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [LEDGER, "a"]


def test_a_full_disk_names_the_file_and_leaves_no_folder(tmp_path):
    with (
        pytest.raises(GazeprepError, match=r"new/a\.csv: the disk is full"),
        output_folder(tmp_path / "new", "result") as output,
    ):
        output.draft("a.csv")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not any(tmp_path.iterdir())


def test_a_lock_excludes_though_each_holder_removes_its_file(tmp_path):
    inside = []

    def holders(number):
        with locked(tmp_path / "lock"):
            inside.append(number)
            time.sleep(0.001)
            count = len(inside)
            inside.remove(number)
        return count

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(holders, range(150))) == {1}
    assert not any(tmp_path.iterdir())
