"""Every command that writes, run against users' files that bear the very names that it writes."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest

import gazeprep
from gazeprep._util.outputs import LEDGER
from gazeprep.cli import main
from gazeprep.datasets.manifest import load_manifest
from gazeprep.training import train as training
from support import exports
from support.contact_lab import lab as lab
from support.sharing_tools import run
from support.sharing_tools import stock as stock
from support.stores import flip_byte
from support.training_kit import TINY, TINY_FLAGS, one_thread  # noqa: F401

# `fetch` writes only into InsightFace's own folder, and is tested with the detector.
WITHOUT_OUTPUT = {"ls", "info", "check", "diff", "fetch"}
DETECTOR = "--fov 60 --detector-model {pack} --landmarks 5"
CASES = [
    "build mpii --raw {raw} --size 32 --out s.zarr --scheduler {cluster}",
    "convert {store} s.zarr --codec jpeg --scheduler {cluster}",
    "pull {store} s.zarr",
    "pack {store} s.zip",
    "verify damaged.zarr",
    "export {store} . --format gazehub",
    "export {store} . --format xgaze-h5",
    "report {store} --out s.html",
    "demo . --workers 1",
    "synth mpii . --subjects 1 --frames 1 --scale 0.1",
    "train {store} --out . --epochs 1 " + " ".join(TINY_FLAGS),
    "evaluate {run} {xgaze} --out . --leaderboard board.txt --force",
    "score {predictions} {store} --out .",
    "predict {run} {picture} --out . " + DETECTOR,
    "export-model {released_run} gaze.onnx",
    "contact fit {lab.run} {lab.store} --out detector",
    "contact predict {lab.run} {fitted} {lab.store} --out labels.csv",
    "contact evaluate {lab.run} {lab.store} --out .",
    "contact attention {lab.store} --run {lab.run} --out .",
    "experiment {manifest} --out . --raw {raw.parent} --scheduler {cluster}",
]
MANIFEST = """
title = "Mine"
labels = ["Method"]
build = { size = 32 }
train = { datasets = ["mpii"], backbone = "test_resnet", pretrained = false, epochs = 1, batch_size = 4 }
columns = [{ name = "MPII", test = { dataset = "mpii", subjects = "p01" } }]
rows = [{ label = ["crop"] }]
"""


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def command_of(case):
    return next((name, command) for name, command in commands() if case.startswith(f"{name} "))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def litter(folder):
    return [path for pattern in ("*.lock", "*.work", ".gazeprep-*-*") for path in folder.rglob(pattern)]


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my own {name}")
    return {name: (folder / name).read_bytes() for name in names}


def one_of_each_kind(names):
    """Stores, releases and folders of pictures have too many files to try each alone."""
    kinds = {}
    for name in sorted(names):
        is_bulk = name.parts[0] in ("raw", "stores", "Image", "p00", "s.zarr")
        kinds[name.parts[0] if is_bulk else name] = name
    return list(kinds.values())


@pytest.fixture(scope="module")
def inputs(stock, lab, cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "own.toml").write_text(MANIFEST)
    gazeprep.contact.fit(lab.run, lab.store, folder / "fitted")
    test_subjects = load_manifest("xgaze").splits["test"]
    xgaze = gazeprep.synthesize("xgaze", folder / "xgaze", subjects=test_subjects, frames=1, scale=0.05)
    key = gazeprep.open_store(stock.store())["key"][0]
    (folder / "predictions.csv").write_text(f"key,gaze_pitch_deg,gaze_yaw_deg\n{key},1,2\n")
    return {
        "raw": stock.raw("mpii"),
        "store": stock.store(),
        "xgaze": stock.build("xgaze", xgaze, folder / "xgaze.zarr", mode="crop"),
        "run": gazeprep.train(stock.store(), folder / "run", **TINY),
        "released_run": exports.RUN,
        "picture": min(stock.raw("mpii").rglob("*.jpg")),
        "manifest": folder / "own.toml",
        "fitted": folder / "fitted",
        "predictions": folder / "predictions.csv",
        "lab": lab,
        "cluster": cluster,
    }


def test_each_command_has_a_case():
    assert {command_of(case)[0] for case in CASES} == dict(commands()).keys() - WITHOUT_OUTPUT


@pytest.mark.parametrize("case", CASES, ids=lambda case: command_of(case)[0])
def test_no_foreign_byte_changes_and_nothing_is_left(case, inputs, tmp_path, monkeypatch, request):
    name, command = command_of(case)
    pack = request.getfixturevalue("detector_pack") if "{pack}" in case else None
    arguments = [word.format(**inputs, pack=pack) for word in case.split()]
    overwrite = [option.opts[0] for option in command.params if option.name == "overwrite"]

    def attempt(folder, *flags):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        if name == "verify" and not Path("damaged.zarr").exists():
            flip_byte(shutil.copytree(inputs["store"], folder / "damaged.zarr") / "crop/gaze/c.0.0")
        with exports.traced_once():
            result = run(*arguments, *flags)
        assert not litter(folder)
        return result

    first = tmp_path / "first"
    result = attempt(first)
    assert result.exit_code == (name == "verify"), result.output
    written = [path for path in files(first) if path.parts[0] != "damaged.zarr"]
    assert written

    for number, names in enumerate([written, *([path] for path in one_of_each_kind(written))]):
        folder = tmp_path / str(number)
        mine = plant(folder, names)
        for flags in ([], overwrite) if overwrite else ([],):
            result = attempt(folder, *flags)
            assert files(folder).items() >= mine.items()
            assert result.exit_code == 0 or str(folder) in result.output or name == "synth"

    # Files with other names are no obstacle to replacing the result, wherever in it they lie.
    folders = {parent for path in written if path.parts[0] != "raw" for parent in path.parents}
    mine = plant(first, [folder / note for folder in folders for note in ("notes.txt", ".DS_Store")])
    (first / "board.txt").unlink(missing_ok=True)
    result = attempt(first, *overwrite)
    assert result.exit_code == (name in ("verify", "synth")), result.output
    assert files(first).items() >= mine.items() and files(first).keys() >= set(written)


def test_attention_does_not_replace_its_input(tmp_path):
    table = tmp_path / "attention.csv"
    table.write_text(text := "time,eye_contact\n0,1\n1,0\n")
    result = run("contact", "attention", table, "--out", tmp_path, "--overwrite")
    assert (
        result.exit_code == 1
        and "is an input" in result.stderr
        and files(tmp_path) == {Path(table.name): text.encode()}
    )


def test_a_run_without_a_ledger_resumes_and_is_evaluated_again(inputs, tmp_path, monkeypatch):
    options, save = TINY | {"epochs": 3, "save_every": 0}, training._TrainingLoop._save

    def save_and_stop(session, *arguments):
        save(session, *arguments)
        if session.curve:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training._TrainingLoop, "_save", save_and_stop)
        gazeprep.train(inputs["store"], tmp_path, **options)
    (tmp_path / LEDGER).unlink()
    gazeprep.train(inputs["store"], tmp_path, **options)
    assert {path.name for path in files(tmp_path)} == {LEDGER, "curve.csv", "curve.png", "model.safetensors"}
    assert len((tmp_path / "curve.csv").read_text().splitlines()) == 1 + 3

    gazeprep.evaluate(tmp_path, inputs["store"], subjects="p00")
    (tmp_path / "evaluation" / LEDGER).unlink()
    _, predictions, _ = gazeprep.evaluate(tmp_path, inputs["store"], subjects="p01").files
    assert "p00" not in Path(predictions).read_text()


def test_a_stopped_attention_leaves_nothing(inputs, shared, detector_pack, tmp_path):
    words = f"contact attention {{video}} --run {{run}} --out {{out}} --workers 1 {DETECTOR}"
    values = {"video": shared / "faces/conversation.mp4", "run": inputs["run"], "out": tmp_path, "pack": detector_pack}
    command = [sys.executable, "-m", "gazeprep", *(word.format(**values) for word in words.split())]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    while process.poll() is None and not any(tmp_path.glob("*/drafts")):
        time.sleep(0.02)
    process.terminate()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM and not any(tmp_path.iterdir())
