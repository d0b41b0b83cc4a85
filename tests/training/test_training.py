import json
import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep._util.outputs import output_folder
from gazeprep.cli import main
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.experiments.off_axis import write_off_axis
from gazeprep.training.checkpoint import MODEL_FILE, RESUME_FILE, open_run
from gazeprep.training.inference import infer
from gazeprep.training.learner import Learner
from support.stores import flip_byte
from support.training_kit import TINY, TINY_FLAGS, builder, one_thread, read_csv  # noqa: F401


@pytest.fixture(scope="module")
def build(cluster, tmp_path_factory):
    return builder(cluster, tmp_path_factory.mktemp("stores"))


@pytest.fixture(scope="module")
def store(build, releases):
    return build("mpii", releases("mpii"), margin=0.3)


@pytest.fixture(scope="module")
def eve(build, releases):
    return build("eve", releases("eve"))


@pytest.fixture
def batches(monkeypatch):
    """Every batch that reaches the model."""
    seen, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda self, batch: seen.append(batch) or step(self, batch))
    return seen


def own_table(folder, change):
    """Three subjects of four pictures, each row passed through `change`."""
    rows = [change(row) for row in read_csv(write_off_axis(folder, 3, 4))]
    (folder / "labels.csv").write_text("\n".join(",".join(line) for line in [rows[0], *(row.values() for row in rows)]))
    return folder / "labels.csv"


def same_weights(a, b):
    a, b = open_run(a).tensors(), open_run(b).tensors()
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def subjects_in(batches):
    return {key.rsplit("/", 3)[0] for batch in batches for key in batch["key"]}


def test_the_command_leaves_a_model_a_curve_and_a_record(store, tmp_path):
    flags = ["--epochs", "3", "--lr-step", "2", "--lr", "0.002", "--fold", "1"]
    result = CliRunner().invoke(main, ["train", str(store), "--out", str(tmp_path), *TINY_FLAGS, *flags])
    assert result.exit_code == 0 and result.stdout.strip() == str(tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {MODEL_FILE, "curve.csv", "curve.png"}
    curve = read_csv(tmp_path / "curve.csv")
    assert [(float(p["epoch"]), float(p["lr"])) for p in curve] == [(1, 2e-3), (2, 2e-3), (3, pytest.approx(2e-4))]
    assert float(curve[-1]["head_degrees"]) < float(curve[0]["head_degrees"])

    data = (tmp_path / MODEL_FILE).read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["gazeprep"]
    record = json.loads(header)
    assert record["preprocessing"].items() >= {"view": "crop", "size": 32, "detector": "gt"}.items()
    assert (record["data"][0]["subjects"], record["data"][0]["samples"]) == (["p00", "p02"], 24)
    assert str(store.parent) not in header


def test_head_supervision_follows_the_view(store, tmp_path):
    cases = [("crop", None, True), ("norm", None, False), ("norm", True, True), ("crop", False, False)]
    for number, (view, asked, expected) in enumerate(cases):
        run = gazeprep.train(store, tmp_path / str(number), view=view, head_pose=asked, subjects="p00", **TINY)
        assert np.isfinite(infer(run, store, subjects="p01").head).all() == expected


def test_several_stores_give_their_training_rows_alone(store, eve, tmp_path, batches):
    gazeprep.train([store, eve], tmp_path, **TINY | {"epochs": 2})
    assert subjects_in(batches) == {"mpii/p00", "mpii/p01", "mpii/p02", "eve/train01"}
    first, second = ([key for batch in half for key in batch["key"]] for half in np.split(np.array(batches), 2))
    assert len(set(first)) == len(first) and first != second


def test_mixed_stores_teach_one_zero_of_the_head(store, build, releases, tmp_path, batches):
    xgaze = gazeprep.open_store(build("xgaze", releases("xgaze")))
    gazeprep.train([store, xgaze], tmp_path, **TINY)
    stored = {
        key: head
        for it in (gazeprep.open_store(store), xgaze)
        for key, head in zip(it["key"], it["crop/head"], strict=True)
    }
    for batch in batches:
        for key, head in zip(batch["key"], batch["head"].numpy(), strict=True):
            turn = Rotation.from_matrix(stored[key].T @ head).as_rotvec(degrees=True)
            np.testing.assert_allclose(turn, [-6.704 * key.startswith("xgaze"), 0, 0], atol=1e-3)


def test_mirrored_samples_have_mirrored_labels(store, tmp_path, batches):
    gazeprep.train(store, tmp_path, mirror=0.5, **TINY)
    plain, flips = gazeprep.GazeDataset(store), []
    for batch in batches:
        for key, image, gaze in zip(batch["key"], batch["image"], batch["gaze"], strict=True):
            flips.append(image.equal(plain[key]["image"].flip(2)))
            assert gaze.equal(plain[key]["gaze"] * torch.tensor([-1 if flips[-1] else 1, 1, 1]))
    assert 8 < sum(flips) < 28 and open_run(tmp_path).record.settings.mirror == 0.5


def test_a_subject_with_test_rows_is_never_trained_on(build, tmp_path, batches):
    def split(row):
        return row | {"split": "Validation" if row["path"] == "s01/003.jpg" else "train"}

    own = build("custom", own_table(tmp_path / "raw", split), "leaky")
    gazeprep.train(own, tmp_path / "run", split="train", **TINY)
    assert subjects_in(batches) == {"custom/s00", "custom/s02"}


def test_rows_without_gaze_are_left_out_and_rows_without_head_pose_are_not(build, tmp_path, batches):
    def thin(row):
        row = {name: cell for name, cell in row.items() if "eye" not in name and "mouth" not in name}
        u, v = (float(row[f"f{a}"]) * float(row[f"origin_{a}_mm"]) / float(row["origin_z_mm"]) + 511.5 for a in "xy")
        row |= {"box_x1": str(u - 70), "box_y1": str(v - 70), "box_x2": str(u + 70), "box_y2": str(v + 70)}
        blank = {"s00": "target", "s01": "head"}.get(row["subject"], "nothing")
        return {name: "" if name.startswith(blank) else cell for name, cell in row.items()} | {"split": "train"}

    own = build("custom", own_table(tmp_path / "raw", thin), "thin")
    run = gazeprep.train(own, tmp_path / "run", **TINY)
    assert subjects_in(batches) == {"custom/s01", "custom/s02"}
    assert np.isfinite(infer(run, own).head).all()
    with pytest.raises(UsageError, match="no training row has one"):
        gazeprep.train(own, tmp_path / "other", subjects="s01", head_pose=True, **TINY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, "never trained on"),
        ({"subjects": "train01,val01"}, "val01 .* held out"),
        ({"subjects": "nobody"}, "no subject nobody"),
        ({"fold": 1}, "folds 0 to 0"),
        ({"fold": -1}, "no fold -1"),
        ({"jitter": 0.1}, "--margin 0.15"),
        ({"jitter": 0.1, "view": "norm"}, "crop view, not norm"),
        ({"view": "eye_left"}, "choose from crop, norm"),
        ({"epochs": 0}, "epochs is 0"),
        ({"batch_size": 1}, "batch_size is 1"),
        ({"lr": float("nan")}, "lr is nan"),
        ({"precision": "int8"}, "precision"),
        ({"device": "cuda:99"}, "no cuda:99"),
        ({"workers": -1}, "workers is -1"),
    ],
)
def test_options_that_cannot_work_are_named(eve, tmp_path, options, message):
    with pytest.raises(GazeprepError, match=message):
        gazeprep.train(eve, tmp_path / "run", **TINY | options)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_stores_framed_differently_are_not_mixed(store, build, releases, tmp_path):
    with pytest.raises(GazeprepError, match="size is 48, not 32"):
        gazeprep.train([store, build("mpii", releases("mpii"), "larger", size=48)], tmp_path, **TINY)


def test_a_run_is_never_overwritten(store, tmp_path, batches):
    gazeprep.train(store, tmp_path, subjects="p00", **TINY)
    before, steps = (tmp_path / MODEL_FILE).read_bytes(), len(batches)
    gazeprep.train(store, tmp_path, subjects="p00", **TINY)
    with pytest.raises(GazeprepError, match="seed is 0 there, not 1"):
        gazeprep.train(store, tmp_path, subjects="p00", seed=1, **TINY)
    with pytest.raises(GazeprepError, match="samples differ"):
        gazeprep.train(store, tmp_path, subjects="p01", **TINY)
    with output_folder(tmp_path, "train"), pytest.raises(GazeprepError, match="another process"):
        gazeprep.train(store, tmp_path, subjects="p00", **TINY)
    with pytest.raises(UsageError, match="store"):
        gazeprep.train(store, store / "run", **TINY)
    assert (tmp_path / MODEL_FILE).read_bytes() == before and len(batches) == steps


def test_the_seed_decides_the_weights_and_the_workers_do_not(store, tmp_path):
    cases = [{"seed": 3}, {"seed": 3, "workers": 1}, {"seed": 4}]
    a, b, c = (gazeprep.train(store, tmp_path / str(n), jitter=0.2, **TINY | case) for n, case in enumerate(cases))
    assert same_weights(a, b) and not same_weights(a, c)


def test_a_damaged_image_stops_training_with_its_files_name(store, tmp_path):
    damaged = shutil.copytree(store, tmp_path / "damaged.zarr")
    flip_byte(damaged / "crop/image/c.0.0.0.0")
    with pytest.raises(GazeprepError, match=r"^/\S+crop/image/c\.0\.0\.0\.0 does not hold"):
        gazeprep.train(damaged, tmp_path / "run", workers=1, **TINY)


def test_divergence_is_reported_and_leaves_no_model(store, tmp_path):
    with pytest.raises(GazeprepError, match="diverged"):
        gazeprep.train(store, tmp_path, lr=1e30, **TINY)
    assert not (tmp_path / MODEL_FILE).exists()


def test_a_killed_run_resumes_to_the_very_same_weights(store, tmp_path, batches):
    options = TINY | {"epochs": 4, "lr_step": 2, "jitter": 0.2}
    flags = [*TINY_FLAGS, "--epochs", "4", "--lr-step", "2", "--jitter", "0.2", "--save-every", "0"]
    command = [sys.executable, "-m", "gazeprep", "train", store, "--out", tmp_path / "killed", *flags]
    # Sums round by the number of threads, and the test cluster has set both variables for its workers.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    with subprocess.Popen(command, env=os.environ | threads) as process:
        resume = tmp_path / "killed" / RESUME_FILE
        while process.poll() is None and not (resume.exists() and open_run(resume).state["steps"] > 10):
            time.sleep(0.01)
        process.kill()
    done = open_run(resume).state["steps"]
    with pytest.raises(GazeprepError, match="unfinished"):
        gazeprep.evaluate(tmp_path / "killed", store)

    killed = gazeprep.train(store, tmp_path / "killed", **options)
    assert len(batches) == 4 * 9 - done
    whole = gazeprep.train(store, tmp_path / "whole", **options)
    assert same_weights(killed, whole) and read_csv(killed / "curve.csv") == read_csv(whole / "curve.csv")


@pytest.mark.parametrize("case", [{"backbone": "gazetr"}, {"precision": "float16"}, {"precision": "bfloat16"}])
def test_dropout_and_mixed_precision_resume_exactly(store, tmp_path, monkeypatch, case):
    options, step = TINY | {"subjects": "p00"} | case, Learner.step

    def interrupt(self, batch):
        if self.steps == 1:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupt)
        gazeprep.train(store, tmp_path / "broken", save_every=0, **options)
    assert open_run(tmp_path / "broken" / RESUME_FILE).state["steps"] == 1
    assert same_weights(*(gazeprep.train(store, tmp_path / name, **options) for name in ("broken", "whole")))


_RANK = """
import json, os, sys, gazeprep
from gazeprep.training.learner import Learner
step, keys, last = Learner.step, [], []
def watched(self, batch):
    keys.extend(batch["key"])
    sums = step(self, batch)
    last[:] = self.model.last.weight.flatten().tolist()
    return sums
Learner.step = watched
gazeprep.train(sys.argv[1], sys.argv[2] + "/run", **json.loads(sys.argv[3]))
json.dump({"keys": keys, "last": last}, open(f"{sys.argv[2]}/{os.environ['RANK']}.json", "w"))
"""


def test_torchrun_shares_the_samples_out_and_learns_one_model(store, tmp_path):
    (tmp_path / "rank.py").write_text(_RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    script = [tmp_path / "rank.py", store, tmp_path, json.dumps(TINY | {"device": "cpu"})]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    subprocess.run([*torchrun, "--master-port", port, *script], env=os.environ | loopback, check=True)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert sorted(first["keys"] + second["keys"]) == sorted(gazeprep.open_store(store)["key"])
    assert first["last"] == second["last"] == open_run(tmp_path / "run").tensors()["last.weight"].flatten().tolist()


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickled_or_damaged_checkpoint_is_refused_unread(store, tmp_path):
    run = gazeprep.train(store, tmp_path / "run", subjects="p00", **TINY)
    data = (run / MODEL_FILE).read_bytes()
    torch.save(_Trap(tmp_path / "ran"), tmp_path / "pickled")
    (tmp_path / "short").write_bytes(data[:-100])
    (tmp_path / "flipped").write_bytes(data[:-100] + bytes([data[-100] ^ 1]) + data[-99:])
    (tmp_path / "renamed").write_bytes(data.replace(b'\\"view\\"', b'\\"veiw\\"'))
    for name in ("pickled", "short", "flipped", "renamed"):
        with pytest.raises(GazeprepError, match=f"{name} is damaged"):
            infer(tmp_path / name, store)
    assert not (tmp_path / "ran").exists()
    assert len(infer(shutil.copy(run / MODEL_FILE, tmp_path / "shared.safetensors"), store).rows) == 36


def test_inference_covers_unlabelled_rows_and_does_not_depend_on_the_batches(eve, tmp_path):
    run = gazeprep.train(eve, tmp_path, **TINY)
    whole, single = infer(run, eve, features=True), infer(run, eve, split="test", features=True, batch_size=1)
    assert infer(run, eve).features is None and whole.features.dtype == np.float32
    assert whole.rows.tolist() == np.flatnonzero(gazeprep.open_store(eve)["crop/status"] == 0).tolist()
    assert set(gazeprep.open_store(eve)["subject"][single.rows]) == {"test01"}
    for name in ("gaze", "head", "features"):
        np.testing.assert_allclose(getattr(single, name), getattr(whole, name)[single.rows], atol=1e-5)
