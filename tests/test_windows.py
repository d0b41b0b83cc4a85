"""Reading a store in a Python from which the names that Windows lacks are removed. Windows itself is not run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import gazeprep
from support.stores import flip_byte

# As sitecustomize, so that spawned workers lack the names too. Libraries still get them, as they go by sys.platform.
LIKE_WINDOWS = """
import builtins, os, pathlib, signal, sys


def by_gazeprep():
    return sys._getframe(2).f_globals.get("__name__", "").startswith("gazeprep")


def hide(module, names):
    hidden = {name: vars(module).pop(name) for name in names.split()}

    def find(name):
        if name not in hidden or by_gazeprep():
            raise AttributeError(name)
        return hidden[name]

    module.__getattr__ = find


def checked_open(path, flags, *rest, plain=os.open, **named):
    assert not by_gazeprep() or (flags & os.O_BINARY and not os.path.isdir(path)), path
    return plain(path, flags & ~os.O_BINARY, *rest, **named)


def checked_import(name, *rest, plain=__import__, **named):
    if name in ("fcntl", "resource", "pwd", "grp", "termios") and by_gazeprep():
        raise ModuleNotFoundError(name)
    return plain(name, *rest, **named)


hide(os, "pread preadv pwrite readv fork register_at_fork sched_getaffinity posix_fadvise fdatasync statvfs getuid")
hide(signal, "pthread_sigmask SIGHUP SIGALRM SIGKILL SIGPIPE")
del pathlib.Path.is_mount
os.O_BINARY, os.open, builtins.__import__ = 1 << 30, checked_open, checked_import
"""
SCRIPT = """
import warnings
from pathlib import Path

import numpy as np
import torch

import gazeprep

if __name__ == "__main__":
    from click.testing import CliRunner

    from gazeprep.cli import main

    warnings.filterwarnings("error", category=EncodingWarning, module="gazeprep")

    def run(command, code=0):
        result = CliRunner(charset="cp1252").invoke(main, command, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    expected = np.load("images.npy")
    for name in ("store.zarr", "store.zip"):
        store = gazeprep.open_store(name)
        assert np.array_equal(store["norm/image"][:], expected)
        table = store.to_pandas().rename(columns={"norm_pitch": "gaze_pitch_rad", "norm_yaw": "gaze_yaw_rad"})
        table[["gaze_pitch_rad", "gaze_yaw_rad"]].to_csv("predictions.csv")
        assert "12 rows" in run(f"info {name}") and "intact" in run(f"verify {name}")
        assert gazeprep.score("predictions.csv", store, "norm").scores[0].scored == 12
    run("score predictions.csv store.zip --frame norm --out scores")
    assert Path("scores/store.score.txt").exists() and not list(Path("scores").glob("*.lease"))
    assert "norm/image/c.0.0.0.0" in run("verify damaged.zarr", 1)
    assert run("ls .").count("complete") == 2

    dataset = gazeprep.GazeDataset("store.zip", view="norm")
    images = torch.stack([item["image"] for item in dataset])
    spawned = torch.utils.data.DataLoader(dataset, 5, num_workers=1, multiprocessing_context="spawn")
    for loader in (spawned, gazeprep.Loader(dataset, 2, shuffle=False, threads=3)):
        assert torch.equal(torch.cat([batch["image"] for batch in loader]), images)

    for command in ("build mpii --raw raw --out new.zarr", "convert store.zip new.zarr", "pull store.zip new.zarr"):
        assert "WSL" in run(command, 1)
    assert not list(Path().glob("*new.zarr*"))
"""


def test_a_store_is_opened_loaded_and_scored_and_writing_points_to_wsl(releases, run_build, tmp_path):
    store = run_build(releases("mpii"), subjects="p00", mode="norm")
    gazeprep.pack(store, tmp_path / "store.zip")
    flip_byte(shutil.copytree(store, tmp_path / "damaged.zarr") / "norm/image/c.0.0.0.0")
    (tmp_path / "store.zarr.work").mkdir()
    (tmp_path / "raw").symlink_to(releases("mpii"))
    np.save(tmp_path / "images.npy", gazeprep.open_store(store)["norm/image"][:])
    (tmp_path / "sitecustomize.py").write_text(LIKE_WINDOWS)
    (tmp_path / "script.py").write_text(SCRIPT)
    path = os.pathsep.join([str(tmp_path), str(Path(gazeprep.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONWARNDEFAULTENCODING": "1"}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 and "Error in sitecustomize" not in result.stderr, result.stderr[-3000:]
