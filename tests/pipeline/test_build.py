import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from torch.utils.data import DataLoader

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import UsageError
from support import rawfiles
from support.geometry import aligned_by_scipy
from support.stores import arrays, assert_same_arrays


@pytest.mark.parametrize("dataset", ["mpii", "xgaze", "eyediap", "eve"])
def test_every_mode_and_detector_gives_the_same_rows_and_true_labels(dataset, releases, run_build, detector_pack):
    keys = []
    for mode in ("crop", "norm", "both"):
        for detector in ("gt", "insightface"):
            options = {"mode": mode, "detector": detector, "detector_model": detector_pack, "landmarks": 5}
            store = gazeprep.open_store(run_build(releases(dataset), f"{mode}-{detector}", dataset, **options))
            keys.append(store["key"].tolist())
            assert store.views == (("crop", "norm") if mode == "both" else (mode,))
            assert ("detection/head" in store) == (detector != "gt" and mode != "crop")
            direction = store["camera/target"] - store["camera/origin"]
            direction /= np.linalg.norm(direction, axis=1, keepdims=True)
            for view in store.views:
                assert not store[f"{view}/status"].any()
                rotation, gaze = store[f"{view}/rotation"], store[f"{view}/gaze"]
                np.testing.assert_allclose(np.einsum("nji,nj->ni", rotation, gaze), direction, atol=1e-9)
                np.testing.assert_allclose(store[f"{view}/head"], rotation @ store["camera/head"], atol=1e-12)
                angles = np.stack([np.arcsin(-gaze[:, 1]), np.arctan2(-gaze[:, 0], -gaze[:, 2])], axis=1)
                np.testing.assert_allclose(store[f"{view}/pitchyaw"], angles, atol=1e-9)
    assert all(one == keys[0] for one in keys)
    fields = [(*key.split("/")[:-1], int(key.split("/")[-1])) for key in keys[0]]
    assert fields == sorted(set(fields))


@pytest.mark.parametrize(("dataset", "scale"), [("mpii", 1.5), ("eyediap", 2)])
def test_gt_boxes_follow_the_contract(dataset, scale, releases, run_build):
    store = gazeprep.open_store(run_build(releases(dataset), dataset=dataset, mode="crop"))
    for row in range(len(store)):
        K, box = store["camera/K"][row], store["crop/bbox"][row]
        origin, *eyes = (K @ point / point[2] for point in (store["camera/origin"][row], *store["camera/eyes"][row]))
        points = store["camera/keypoints"][row] if dataset == "mpii" else eyes
        half = scale * max(np.linalg.norm(a - b) for a in points for b in points) / 2
        np.testing.assert_allclose(box, [*(origin[:2] - half), *(origin[:2] + half)])
        np.testing.assert_allclose(store["crop/rotation"][row], aligned_by_scipy(box, K), atol=1e-9)


def test_eye_views_take_gaze_from_each_eye(releases, run_build):
    store = gazeprep.open_store(run_build(releases("mpii"), eyes="30x18", mode="norm"))
    for index, view in enumerate(("eye_right", "eye_left")):
        eye, rotation = store["camera/eyes"][:, index], store[f"{view}/rotation"]
        direction = store["camera/target"] - eye
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        np.testing.assert_allclose(np.einsum("nji,nj->ni", rotation, store[f"{view}/gaze"]), direction, atol=1e-12)
        centre = (store[f"{view}/warp"] @ store["camera/K"] @ eye[..., None])[..., 0]
        np.testing.assert_allclose(centre[:, :2] / centre[:, 2:], np.tile([15, 9], (36, 1)), atol=1e-9)
        assert store[f"{view}/image"][0].shape == (18, 30, 3)


@pytest.mark.parametrize("codec", ["lz4", "zstd", "jpeg"])
def test_plain_zarr_reads_the_same_without_a_warning(codec, releases, run_build):
    path = run_build(releases("eve"), dataset="eve", codec=codec, eyes="20x12", margin=0.25)
    store = gazeprep.open_store(path)
    with warnings.catch_warnings(action="error"):
        assert_same_arrays(path, {name: store[name][:] for name in (*store.columns, *store.recipe.images)})
    group = zarr.open_group(path, mode="r")
    assert group["crop/context"].shape == (len(store), 48, 48, 3) and group["crop/image"].chunks == (1, 32, 32, 3)
    assert group.attrs["gazeprep"]["complete"] and group["status"].fill_value == 255
    assert not any(str(path.parents[1]) in file.read_text() for file in path.rglob("zarr.json"))
    assert sorted(entry.name for entry in path.parent.iterdir()) == [".store.zarr.stamps", "store.zarr"]


def test_arrays_do_not_depend_on_workers_or_shards(releases, run_build, detector_pack):
    options = {
        "dataset": "eve",
        "stride": 3,
        "detector": "insightface",
        "detector_model": detector_pack,
        "landmarks": 5,
    }
    two = arrays(run_build(releases("eve"), "two", shard_size=7, **options))
    assert_same_arrays(two, run_build(releases("eve"), "one", scheduler=None, workers=1, **options))


def test_the_missions_command_on_full_size_frames(tmp_path, monkeypatch, detector_pack):
    gazeprep.synthesize("xgaze", tmp_path / "raw/xgaze", subjects=1, frames=1, cameras="cam00,cam03,cam04,cam13")
    (tmp_path / "home/models").mkdir(parents=True)
    (tmp_path / "home/models/buffalo_l").symlink_to(detector_pack)  # buffalo_l cannot be downloaded here
    monkeypatch.setenv("INSIGHTFACE_HOME", str(tmp_path / "home"))
    command = [sys.executable, "-m", "gazeprep", "build", "xgaze", "--mode", "crop", "--detector", "insightface"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "runs on the CPU" in done.stderr and "samples/s" in done.stderr and "crop view: 4 usable" in done.stderr
    assert done.stdout.startswith(str(tmp_path / "stores/xgaze-crop-insightface-256-"))
    batches = list(DataLoader(gazeprep.GazeDataset(done.stdout.strip()), batch_size=2, num_workers=2))
    assert [batch["image"].shape for batch in batches] == [(2, 3, 256, 256)] * 2


def test_a_script_needs_no_main_guard_and_building_needs_no_torch(releases, tmp_path):
    script = f"""
import sys, gazeprep
print("started")
store = gazeprep.open_store(gazeprep.build("mpii", {str(releases("mpii"))!r}, "out", size=16, workers=1))
print(len(store), "torch" in sys.modules)
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "started\n36 False\n"


def test_info_prints_the_card(releases, run_build):
    path = str(run_build(releases("eyediap"), dataset="eyediap"))
    card = json.loads(CliRunner().invoke(main, ["info", path, "--json"]).stdout)
    assert (card["rows"], card["subjects"], card["skipped"]) == (12, {"1": 6, "2": 6}, {"stride": 108})
    text = CliRunner().invoke(main, ["info", path]).stdout
    assert all(word in text for word in ("licence", "citation", "Funes", "stride=10", "millimetres"))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 100_000},
        {"size": 0},
        {"eyes": "60"},
        {"eyes": "5000x5000"},
        {"margin": float("nan")},
        {"margin": 0.3, "mode": "norm"},
        {"square": "pad"},
        {"shard_size": 0},
        {"workers": 0},
        {"workers": 2, "scheduler": "tcp://127.0.0.1:1"},
    ],
)
def test_impossible_options_are_refused_before_any_work(options, tmp_path):
    with pytest.raises(UsageError):
        gazeprep.build("mpii", tmp_path / "absent", tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_exit_statuses(tmp_path):
    assert CliRunner().invoke(main, ["build", "mpii", "--size", "9999"]).exit_code == 2
    failed = CliRunner().invoke(main, ["info", str(tmp_path)])
    assert failed.exit_code == 1 and f"{tmp_path} is not a gazeprep store" in failed.stderr


def test_the_pre_normalized_release_gives_norm_alone(run_build, tmp_path):
    rawfiles.write_xgaze_patches(raw := tmp_path / "raw")
    store = gazeprep.open_store(run_build(raw, "native", "xgaze", size=None))
    assert (store.views, store.recipe.size) == (("norm",), 224) and np.isnan(store["norm/warp"]).all()
    small = gazeprep.open_store(run_build(raw, "small", "xgaze", size=64))["norm/image"][:]
    assert (small == store["norm/image"][:][:, :1, :1]).all()  # each patch has one colour, up to its edges
    with pytest.raises(gazeprep.GazeprepError, match="cannot give crops"):
        run_build(raw, "crop", "xgaze", mode="crop")
