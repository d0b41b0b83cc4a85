"""An experiment reuses a run or a score only while the stores hold what it was made from."""

import hashlib
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

import gazeprep
from gazeprep._util.outputs import LEDGER
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.training.checkpoint import MODEL_FILE, open_run, save_checkpoint
from support.custom_files import one_face, write_table
from support.training_kit import TINY, constant_run, one_thread  # noqa: F401

MANIFEST = """
title = "Fresh"
labels = ["Method"]
build = { mode = "crop", size = 32 }
train = { datasets = ["mpii"], backbone = "test_resnet", pretrained = false, epochs = 1, batch_size = 4 }
columns = [{ name = "MPII", test = { dataset = "mpii" }, folds = [0] }]
rows = [{ label = ["crop"] }]
"""


@pytest.fixture
def run_experiment(mpii, cluster, tmp_path):
    """Trains on p01 and p02, tests on p00, and gives the one cell."""
    (tmp_path / "own.toml").write_text(MANIFEST)

    def run(**options):
        options = {"raw": mpii.parent, "scheduler": cluster, "progress": False} | options
        return gazeprep.experiment(tmp_path / "own.toml", tmp_path / "out", **options).cells[0]

    return run


def move_a_target(mpii, subject):
    """Shifts the first gaze target of a subject by 30 mm."""
    file = mpii / subject / f"{subject}.txt"
    first, *others = (line.split() for line in file.read_text().splitlines())
    first[24] = str(float(first[24]) + 30)
    file.write_text("".join(" ".join(fields) + "\n" for fields in (first, *others)))


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.suffix in (".safetensors", ".json")}


def test_changed_test_rows_are_scored_again_and_changed_training_rows_get_a_new_run(run_experiment, mpii, tmp_path):
    first = run_experiment()
    (store,), run = tmp_path.glob("out/stores/*.zarr"), tmp_path / "out/runs" / first.runs[0]
    trained = (run / MODEL_FILE).stat().st_mtime_ns

    move_a_target(mpii, "p00")
    assert run_experiment(collect=True).state == "pending"
    second = run_experiment()
    assert first.degrees != second.degrees == pytest.approx(gazeprep.evaluate(run, store).scores[0].gaze_degrees)
    assert second.runs == first.runs and (run / MODEL_FILE).stat().st_mtime_ns == trained

    before, labels = written(run), (mpii / "p01/p01.txt").read_bytes()
    move_a_target(mpii, "p01")
    assert run_experiment(collect=True).state == run_experiment(list_jobs=True).state == "pending"
    third = run_experiment(only=0)
    assert third.state == "done" and third.runs != first.runs and written(run) == before
    assert open_run(run.with_name(third.runs[0])).record.data != open_run(run).record.data

    (mpii / "p01/p01.txt").write_bytes(labels)
    assert run_experiment(collect=True) == second


def test_scores_outlive_a_new_layout_and_the_raw_data_but_not_their_store_or_model(
    run_experiment, mpii, run_build, tmp_path, monkeypatch
):
    monkeypatch.setenv("GAZEPREP_RAW", str(mpii.parent))
    first = run_experiment(raw=None)
    (store,), run = tmp_path.glob("out/stores/*.zarr"), tmp_path / "out/runs" / first.runs[0]
    before = written(run)
    run_build(mpii, store, mode="crop", shard_size=7)
    assert run_experiment(list_jobs=True) == first

    move_a_target(mpii, "p00")
    other = run_build(mpii, "other.zarr", mode="crop")
    shutil.rmtree(mpii)
    assert run_experiment(raw=None) == first and written(run) == before
    store.rename(tmp_path / "aside.zarr")
    assert run_experiment(raw=None, collect=True).state == "pending"
    other.rename(store)
    assert run_experiment(raw=None, list_jobs=True).state == "pending"
    assert run_experiment(raw=None).state == "done"
    constant_run(store, run, fold=0)
    assert run_experiment(raw=None, collect=True).state == "pending"


@pytest.mark.parametrize("mode", [{}, {"list_jobs": True}, {"collect": True}, {"only": 0}])
def test_a_raw_folder_without_the_datasets_is_an_error(run_experiment, tmp_path, mode):
    with pytest.raises(UsageError, match="typo does not exist"):
        run_experiment(raw=tmp_path / "typo", **mode)
    with pytest.raises(UsageError, match="has no data in mpii"):
        run_experiment(raw=tmp_path, **mode)


def test_a_run_of_the_first_release_is_scored_again_but_not_trained_again(run_experiment, tmp_path):
    first = run_experiment()
    (path,), run = tmp_path.glob("out/stores/*.zarr"), tmp_path / "out/runs" / first.runs[0]
    store, checkpoint = gazeprep.open_store(path), open_run(run)
    rows = np.flatnonzero(store["subject"] != "p00")
    content = b"".join(store.read(f"crop/{name}", rows).tobytes() for name in ("crc", "pitchyaw", "head"))
    data = replace(checkpoint.record.data[0], digest=hashlib.sha256(content).hexdigest()[:16])
    save_checkpoint(checkpoint.path, replace(checkpoint.record, data=[data]), checkpoint.state, checkpoint.tensors())
    (score,) = run.glob("scores/*.json")
    score.write_text(json.dumps({k: v for k, v in json.loads(score.read_text()).items() if k != "origin"}, indent=1))
    for ledger in run.rglob(LEDGER):
        ledger.unlink()
    trained = checkpoint.path.stat().st_mtime_ns

    assert run_experiment(list_jobs=True).state == "pending"
    assert run_experiment() == first and checkpoint.path.stat().st_mtime_ns == trained


def test_a_pack_with_the_same_name_and_other_weights_is_refused(run_experiment, detector_pack, tmp_path):
    manifest = MANIFEST.replace('mode = "crop"', 'detector = "insightface", subjects = "p00"')
    (tmp_path / "own.toml").write_text('metric = "pnp"' + manifest)
    options = {"detector_model": shutil.copytree(detector_pack, tmp_path / "pack"), "landmarks": 5}
    assert run_experiment(**options).state == "done"
    for path in (tmp_path / "pack").rglob("*.onnx"):
        model = onnx.load(path)
        model.doc_string = "trained again"
        path.unlink()
        onnx.save(model, path)
    for mode in ({}, {"list_jobs": True}):
        with pytest.raises(GazeprepError, match="other weights"):
            run_experiment(**options, **mode)


def test_a_jittered_run_is_known_by_the_context_that_it_was_cut_from(run_build, tmp_path):
    camera = {"fx": 610, "fy": 604, "cx": 183, "cy": 316}
    rows = [{"path": f"{index}.png", "subject": "ann"} | camera | one_face(index)[1] for index in range(4)]
    table = write_table(tmp_path / "lab/labels.csv", rows)
    pictures = np.zeros((4, 640, 360, 3), np.uint8)

    def build(name):
        for index, picture in enumerate(pictures):
            cv2.imwrite(str(table.with_name(f"{index}.png")), picture)
        return gazeprep.open_store(run_build(table, name, "custom", mode="crop", margin=0.5))

    plain = build("plain.zarr")
    pictures[0, : int(plain["crop/bbox"][0, 1]) - 30] = 255  # above the crop, but within its margin
    painted = build("painted.zarr")
    assert np.array_equal(plain["crop/crc"], painted["crop/crc"])
    gazeprep.train(plain, tmp_path / "run", jitter=0.2, **TINY)
    with pytest.raises(GazeprepError, match="training samples differ"):
        gazeprep.train(painted, tmp_path / "run", jitter=0.2, **TINY)


def test_with_a_master_the_raw_data_are_decoded_once_for_all_recipes(run_experiment, mpii, tmp_path):
    rows = 'rows = [{ label = ["crop"] }, { label = ["norm"], build = { mode = "norm" }, train = { view = "norm" } }]'
    (tmp_path / "own.toml").write_text(MANIFEST.replace('rows = [{ label = ["crop"] }]', rows))
    first = run_experiment(master=True)
    recipes = [
        gazeprep.open_store(it.path).recipe for it in gazeprep.list_stores(tmp_path / "out/master/stores").stores
    ]
    assert sorted((it.mode, it.from_master) for it in recipes) == [("crop", True), ("master", False), ("norm", True)]
    mpii.rename(tmp_path / "gone")  # the master is enough
    assert run_experiment(master=True, raw=None) == first
