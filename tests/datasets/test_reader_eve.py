import csv
import errno
import json
import shutil
from collections import Counter
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import gazeprep
from gazeprep.datasets import hdf5
from gazeprep.datasets.manifest import load_manifest
from support import rawfiles
from support.rawfiles import EVE_CLIP, write_eve, write_text
from support.reading import assert_true_to, costs, read_all

CLIP = f"train01/{EVE_CLIP}"


@pytest.fixture
def truth(tmp_path):
    return write_eve(tmp_path, ["train01"], ["webcam_l"])


@pytest.fixture
def path(tmp_path, truth):
    return tmp_path / CLIP / "webcam_l.h5"


def keys(*frames):
    return [f"{CLIP}/webcam_l/{frame}" for frame in frames]


def test_real_row(shared, tmp_path):
    real = json.loads((shared / "samples/eve/val01_step030_basler_row0.json").read_text())
    constants = {name: real[name] for name in ("camera_matrix", "inv_camera_transformation", "millimeters_per_pixel")}
    constants["camera_transformation"] = np.linalg.inv(real["inv_camera_transformation"])
    row = {name: real[name] for name in ("face_PoG_tobii", "face_o", "face_g_tobii", "facial_landmarks")}
    # These were not published with the row, so they follow from the dataset's formulas.
    origin = np.array(real["face_o"])
    R = rawfiles.normalizing_rotation(origin, rawfiles.rodrigues(real["head_rvec"]))
    zoom = rawfiles.camera_matrix(1200, 1200, 128, 128) @ np.diag([1, 1, 600 / np.linalg.norm(origin)])
    row |= {"face_R": R, "face_W": zoom @ R @ np.linalg.inv(real["camera_matrix"]), "face_h": [0.596217, 0.016896]}
    row |= {"head_rvec": np.c_[real["head_rvec"]], "left_o": origin, "right_o": origin}
    rawfiles.write_eve_file(tmp_path / real["file"], constants, {name: [value] for name, value in row.items()})

    read = read_all("eve", tmp_path)
    found = read.rows[real["file"].removesuffix(".h5") + "/0"]
    np.testing.assert_allclose(-found["gaze"], real["face_R_inverse_times_v_of_face_g_tobii"], atol=1e-6)
    np.testing.assert_allclose(found["target"], [-7.9300, -268.6670, 92.6297], atol=1e-3)
    assert found["keypoints"][0].tolist() == [818, 370] and found["split"] == "val"
    gaze = -np.array(real["face_R_inverse_times_v_of_face_g_tobii"])  # from the angles, not from the screen
    np.testing.assert_allclose(gazeprep.point_of_gaze(origin, gaze, found["screen"]), real["face_PoG_tobii"], atol=0.01)
    rotation, translation = found["extrinsics"][:, :3], found["extrinsics"][:, 3]
    np.testing.assert_allclose(-rotation.T @ translation, [270.736, 443.853, 0.565], atol=1e-3)  # below the screen
    read.release.slow_checks = True
    checks = read.release.read(read.release.sources()[0]).checks
    assert len(checks) == 6 and all(check.value < check.limit / 5 for check in checks)


def test_real_clip_names(shared, tmp_path):
    clips = list(csv.DictReader((shared / "samples/eve/clips.csv").read_text().splitlines()))
    assert Counter(clip["participant"] for clip in clips) == load_manifest("eve").expected["clips"]
    unusual = [clip for clip in clips if "." in clip["folder"] or len(clip["folder"]) > 110]
    names = sorted({(clip["participant"], clip["folder"]) for clip in unusual + clips[::20]})
    for subject, folder in [*names, ("train01", "step001_eye_tracker_calibration"), ("etc01", "step007_image_MIT-i1")]:
        rawfiles.touch(tmp_path / "eve_dataset" / "eve_dataset" / subject / folder / "basler.h5")
    sources = read_all("eve", tmp_path).release.sources()
    assert [source.prefix for source in sources] == [(*name, "basler") for name in names]


def test_stride_counts_each_camera_s_own_frames(tmp_path):
    write_eve(tmp_path, ["train01"])
    rows = read_all("eve", tmp_path).rows.values()
    found = [(row["camera_id"], row["position"], round(row["time"] * 60, 6), row["frame_count"]) for row in rows]
    assert found == [("basler", n, n, 24) for n in (0, 10, 20)] + [("webcam_c", n, 2 * n, 12) for n in (0, 10)]
    assert all(row["size"].tolist() == [1920, 1080] and not row["lens"].any() for row in rows)


def test_each_group_has_its_own_validity_and_invalid_rows_are_never_read(tmp_path, truth, path):
    with h5py.File(path, "r+") as file:
        used = ["face_o", "left_o", "right_o", "head_rvec", "facial_landmarks", "face_PoG_tobii"]
        for frame, name in enumerate([*used, "left_p", "face_g_tobii", "face_R"]):
            file[f"{name}/validity"][frame] = False
            file[f"{name}/data"][frame] = np.inf
        file["face_o/data"][11, 0] = np.nan
    read = read_all("eve", tmp_path, stride=1)
    assert read.skipped == {"invalid_face": 5, "invalid_gaze": 1}
    assert costs(read) == [(path.name, None, "non_finite", 1)] and not read.stops and not read.warnings
    assert_true_to(read, truth, lost=keys(*range(6), 11))


def test_other_types_and_compression_change_nothing(tmp_path, truth, path):
    with h5py.File(path, "r+") as file:
        for name, kind in (("face_o/validity", "u1"), ("left_o/validity", "f4"), ("facial_landmarks/data", "f8")):
            file.create_dataset(name, data=file.pop(name)[()].astype(kind), compression="gzip")
        file.create_dataset("head_rvec/data", data=file.pop("head_rvec/data")[..., 0], compression="lzf")
    assert_true_to(read_all("eve", tmp_path, stride=1), truth)


def test_a_clip_without_one_valid_frame(tmp_path, path):
    with h5py.File(path, "r+") as file:
        file["face_PoG_tobii/validity"][:] = False
    read = read_all("eve", tmp_path, stride=1)
    assert (read.rows, read.skipped, read.problems, read.checks) == ({}, {"invalid_gaze": 12}, [], [])
    (tmp_path / "train01").rename(tmp_path / "test01")  # where no gaze is expected
    rows = read_all("eve", tmp_path, stride=1).rows.values()
    assert len(rows) == 12 and all(np.isnan(row["gaze"]).all() for row in rows)


@pytest.mark.parametrize(("name", "rows"), [("face_PoG_tobii", None), ("camera_matrix", None), ("head_rvec/data", 11)])
def test_a_missing_or_short_dataset_costs_its_file(tmp_path, path, name, rows):
    with h5py.File(path, "r+") as file:
        removed = file.pop(name)
        if rows:
            file[name] = removed[:rows]
    read = read_all("eve", tmp_path)
    assert not read.rows and costs(read) == [(path.name, None, "unreadable_annotations", 2)]
    assert name in read.problems[0].detail


@pytest.mark.parametrize("ticks_per_second", [10**9, 10**6])
def test_the_unit_of_the_time_stamps_is_inferred(tmp_path, ticks_per_second):
    truth = write_eve(tmp_path, ["train01"], ticks_per_second=ticks_per_second)
    assert_true_to(read_all("eve", tmp_path, stride=1), truth, only=["time"])


def test_times_are_the_stamps_own(tmp_path, path):
    seconds = [0, 0.2, *(0.2 + np.arange(1, 11) / 30)]
    write_text(path.with_suffix(".timestamps.txt"), [f"{(1000 + second) * 1e6:.9e}" for second in seconds])
    assert [row["time"] for row in read_all("eve", tmp_path, stride=1).rows.values()] == pytest.approx(
        seconds, abs=1e-6
    )


@pytest.mark.parametrize(
    ("change", "reason", "unknown"),
    [
        (lambda lines: lines[1:], "count_mismatch", 12),
        (lambda lines: ["soon", *lines[1:]], "unreadable_time_stamps", 12),
        (lambda lines: lines[:1] * 12, "unreadable_time_stamps", 12),
        (lambda lines: [*lines[:-1], lines[-1][:8]], "unreadable_time_stamps", 1),
    ],
)
def test_bad_time_stamps_cost_the_times_but_no_sample(tmp_path, truth, path, change, reason, unknown):
    stamps = path.with_suffix(".timestamps.txt")
    write_text(stamps, change(stamps.read_text().split()))
    read = read_all("eve", tmp_path, stride=1)
    assert [(problem.reason, problem.samples) for problem in read.problems] == [(reason, 0)]
    assert sum(np.isnan(row["time"]) for row in read.rows.values()) == unknown
    assert_true_to(read, truth, only=["gaze"])


@pytest.mark.parametrize(
    ("name", "factor", "stops", "warnings"),
    [
        ("face_g_tobii/data", [-1, 1], {"point of gaze against gaze angles"}, set()),
        ("millimeters_per_pixel", 1.05, {"point of gaze against gaze angles"}, set()),
        ("head_rvec/data", -1, {"face_R against origin and head pose"}, {"face_h against head pose"}),
        ("facial_landmarks/data", 0.5, set(), {"projected origin against landmarks"}),
        ("face_W/data", [[2], [2], [1]], set(), {"face_W against the projected origin"}),
        ("inv_camera_transformation", 1.1, set(), {"screen pose times its inverse"}),
    ],
)
def test_self_checks(tmp_path, path, name, factor, stops, warnings):
    with h5py.File(path, "r+") as file:
        file[name][...] = file[name][()] * np.array(factor)
    read = read_all("eve", tmp_path, stride=1)
    assert (read.stops, read.warnings) == (stops, set())
    read.release.slow_checks = True
    checks = read.release.read(read.release.sources()[0]).checks
    assert {check.name for check in checks if not check.passed} == stops | warnings


def test_a_copy_without_full_frames_has_no_pictures(tmp_path):
    write_eve(tmp_path, ["train01", "train02"])
    shutil.copytree(tmp_path / CLIP, tmp_path / "train01" / "step007_image_MIT-i1")
    for video in [*tmp_path.glob(f"*/{EVE_CLIP}/basler.mp4"), *tmp_path.glob(f"*/{EVE_CLIP}/webcam_c.mp4")]:
        video.unlink()
    sources = read_all("eve", tmp_path).release.sources()
    assert {(source.prefix[0], source.has_pictures) for source in sources} == {("train01", True), ("train02", False)}


def test_a_file_may_be_open_elsewhere_in_the_process(tmp_path, truth, path):
    with h5py.File(path) as file:
        assert_true_to(read_all("eve", tmp_path, stride=1), truth)
        assert file["face_o/data"].shape == (12, 3)


def test_a_stale_handle_on_opening_is_raised(tmp_path, truth, monkeypatch):
    def fail(*args):
        raise OSError(errno.ESTALE, "Unable to synchronously open file")

    monkeypatch.setattr(hdf5, "h5f", SimpleNamespace(open=fail, ACC_RDONLY=0))
    with pytest.raises(OSError) as error:
        read_all("eve", tmp_path)
    assert error.value.errno == errno.ESTALE


def test_the_test_split_has_its_screen_and_keeps_its_rows_without_one(tmp_path):
    truth = write_eve(tmp_path, ["train01", "test03"], ["webcam_l"])
    rows = read_all("eve", tmp_path, stride=1).rows
    key, labelled = f"test03/{EVE_CLIP}/webcam_l/0", truth[f"{CLIP}/webcam_l/0"]
    np.testing.assert_allclose(rows[key]["screen"] @ [*labelled.screen_target, 1], labelled.target, atol=1e-3)
    assert np.isnan(rows[key]["pupils"]).all() and np.isnan(rows[key]["gaze"]).all()
    with h5py.File(tmp_path / "test03" / EVE_CLIP / "webcam_l.h5", "r+") as file:
        del file["camera_transformation"]
    read = read_all("eve", tmp_path, stride=1)
    assert read.rows.keys() == rows.keys() and np.isnan(read.rows[key]["screen"]).all()
    assert costs(read) == [("webcam_l.h5", None, "unreadable_annotations", 0)]


def test_pupils_are_right_then_left_and_an_unknown_one_costs_no_sample(tmp_path, truth, path):
    with h5py.File(path, "r+") as file:
        file["left_p/validity"][1] = False
        file["right_p/data"][2] = -1
    pupils = [row["pupils"] for row in read_all("eve", tmp_path, stride=1).rows.values()]
    np.testing.assert_allclose(pupils[:3], [[3.2, 3.1], [3.2, np.nan], [np.nan, 3.1]], atol=1e-6)
    with h5py.File(path, "r+") as file:
        del file["right_p/validity"]
    read = read_all("eve", tmp_path, stride=1)
    assert costs(read) == [(path.name, None, "unreadable_annotations", 0)] and read.rows.keys() == truth.keys()


@pytest.mark.parametrize("ticks", [10**6, 10**9])
def test_one_instant_has_one_clock_and_each_camera_its_own_stamp(tmp_path, ticks):
    write_eve(tmp_path, ["train01"], ticks_per_second=ticks)
    late = tmp_path / CLIP / "webcam_c.timestamps.txt"
    write_text(late, [int(stamp) + ticks // 125 for stamp in late.read_text().split()])
    rows = read_all("eve", tmp_path, stride=1).rows
    for frame in range(12):
        basler, webcam = rows[f"{CLIP}/basler/{2 * frame}"], rows[f"{CLIP}/webcam_c/{frame}"]
        assert basler["clock"] == webcam["clock"] == frame / 30
        assert basler["timestamp"] - 1_570_000_000 == pytest.approx(frame / 30, abs=2e-6)
        assert webcam["timestamp"] - basler["timestamp"] == pytest.approx(0.008, abs=2e-6)
