"""GazeCapture's reader, on files written from the dataset's description and on real values."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import gazeprep
from gazeprep.datasets.gazecapture.supplement import EYES, ORIGIN
from gazeprep.datasets.manifest import load_manifest
from gazeprep.errors import GazeprepError
from support.gazecapture_files import SUPPLEMENT, edit_json, write_gazecapture
from support.rawfiles import gaze_angles, normalizing_rotation
from support.reading import assert_true_to, costs, read_all

ONE = {"00002": ("train", "iPhone 6")}


def edit_supplement(root, field, change):
    with h5py.File(root / SUPPLEMENT, "r+") as file:
        values = file["00002"].pop(field)[...]
        file[f"00002/{field}"] = change(values)


def set_entry(path, frame, **values):
    def change(content):
        for name, value in values.items():
            content[name][frame] = value

    edit_json(path, change)


def frames(read, subject):
    return [row["frame"] for row in read.rows.values() if row["subject"] == subject]


def test_real_poses_give_fazes_and_steds_angles(tmp_path, shared):
    samples = shared / "samples" / "gazecapture"
    write_gazecapture(tmp_path, {"00010": ("test", "iPad Air 2")}, 5)
    edit_json(tmp_path / "00010/screen.json", lambda it: it.update(W=[768] * 5, H=[1024] * 5, Orientation=[1] * 5))
    edit_json(tmp_path / "00010/dotInfo.json", lambda it: it.update(XCam=[-5.906607] * 5, YCam=[-2.851725] * 5))
    read = read_all("gazecapture", tmp_path, supplement=samples / "supplementary_rebuilt.h5")
    expected, model = pd.read_csv(samples / "faze_expected.csv"), np.load(samples / "sfm_face_coordinates.npy")
    np.testing.assert_allclose([*EYES, ORIGIN], [model[9:11].mean(0), model[11:13].mean(0), model[13]], atol=1e-5)
    assert [row["media"] for row in read.rows.values()] == expected["file_name"].tolist()
    assert "3D target against dot" not in read.warnings
    for row, (_, *angles) in zip(read.rows.values(), expected.to_numpy(), strict=True):
        between_eyes = row["origin"] + row["head"] @ (model[10:12].mean(0) - model[13])
        faze, sted = normalizing_rotation(between_eyes, row["head"]), normalizing_rotation(row["origin"], row["head"])
        to_target = (row["target"] - between_eyes) / np.linalg.norm(row["target"] - between_eyes)
        directions = [-row["head"][:, 2], -faze @ row["head"][:, 2], faze @ to_target, sted @ row["gaze"]]
        np.testing.assert_allclose(np.ravel([gaze_angles(it) for it in directions]), angles, atol=1e-5)


def test_real_dots_lie_where_the_screen_puts_them(tmp_path):
    write_gazecapture(tmp_path, ONE, 4)
    real = {0: (160, 284, 1.064, -6.0055), 2: (162, 100, 3.770623, 2.160875)}
    real[3] = (73.812613, 117.700520, -9.855852, -0.290713)
    for frame, values in real.items():
        set_entry(
            tmp_path / "00002/dotInfo.json", frame, **dict(zip(("XPts", "YPts", "XCam", "YCam"), values, strict=True))
        )
    rows = read_all("gazecapture", tmp_path).rows
    for frame, (x, y, right, up) in real.items():
        screen = rows[f"00002/dots/phone/{frame}"]["screen"]
        np.testing.assert_allclose(screen @ [x, y, 1], [-10 * right, -10 * up, 0], atol=1e-5)


def test_gaze_meets_the_screen_at_the_dot_in_all_orientations(tmp_path):
    write_gazecapture(tmp_path)
    rows = read_all("gazecapture", tmp_path).rows.values()
    assert len({(row["extra/device"], row["extra/orientation"]) for row in rows}) == 12
    for row in rows:
        np.testing.assert_allclose(
            gazeprep.point_of_gaze(row["origin"], row["gaze"], row["screen"]), row["screen_target"]
        )


def test_rows_are_joined_by_name_and_a_subject_may_be_absent(tmp_path):
    truth = write_gazecapture(tmp_path, absent=[0, 5])
    with h5py.File(tmp_path / SUPPLEMENT, "r+") as file:
        del file["00213"]
    edit_supplement(tmp_path, "file_name", lambda names: np.array(names, h5py.string_dtype()))
    edit_supplement(tmp_path, "distortion_parameters", lambda lens: np.pad(lens, ((0, 0), (0, 1))).astype(np.float32))
    read = read_all("gazecapture", tmp_path)
    assert_true_to(read, truth, lost=[key for key in truth if key.startswith("00213")])
    assert read.skipped == {"not_in_supplement": 12} and not (read.problems or read.warnings or read.stops)


def test_check_tells_what_is_missing_from_what_the_supplement_leaves_out(tmp_path):
    write_gazecapture(tmp_path, ONE, absent=[0])
    (tmp_path / "00002/frames/00001.jpg").rename(tmp_path / "00002/frames/00100.jpg")
    result = gazeprep.check("gazecapture", tmp_path)
    [found] = result.subjects
    assert (found.samples, found.skipped, len(result.missing_subjects)) == (6, {"not_in_supplement": 1}, 1473)
    assert (found.missing_media, found.unannotated_pictures) == (["00002/frames/00001.jpg"], ["00002/frames/00100.jpg"])


def test_the_supplement_is_found_beside_the_release_or_named_or_asked_for(tmp_path):
    raw = tmp_path / "downloads" / "GazeCapture"
    truth = write_gazecapture(raw, ONE)
    beside = shutil.move(raw / SUPPLEMENT, raw.parent)
    assert_true_to(read_all("gazecapture", raw), truth)
    edit_supplement(raw.parent, "head_pose", lambda poses: poses[1:])
    assert costs(read_all("gazecapture", raw)) == [(SUPPLEMENT, None, "unreadable_annotations", 1)]
    elsewhere = shutil.move(beside, tmp_path / "faze.h5")
    with pytest.raises(GazeprepError, match=f"Download https://files.ait.ethz.ch/.*/{SUPPLEMENT}.*--supplement"):
        read_all("gazecapture", raw)
    release = read_all("gazecapture", raw, supplement=elsewhere).release
    elsewhere.write_bytes(elsewhere.read_bytes()[:2000])
    with pytest.raises(GazeprepError, match=r"faze\.h5: is not a whole HDF5 file\. Download it again"):
        read_all("gazecapture", raw, supplement=elsewhere)
    elsewhere.unlink()
    with pytest.raises(FileNotFoundError):  # a lost disk, and not 1,474 damaged subjects
        release.read(release.sources()[0])


def test_subjects_that_were_unpacked_into_folders_of_their_own_names_are_found(tmp_path):
    truth = write_gazecapture(tmp_path)
    for name in ("00002", "00010", "00213"):  # until the last, both shapes are mixed
        (tmp_path / name).rename(tmp_path / "moving")
        (tmp_path / name).mkdir()
        (tmp_path / "moving").rename(tmp_path / name / name)
        assert gazeprep.check("gazecapture", tmp_path).samples == len(truth)


def test_splits_and_devices_come_from_the_subjects_files(tmp_path):
    write_gazecapture(tmp_path)

    def subjects(**options):
        return {row["subject"] for row in read_all("gazecapture", tmp_path, **options).rows.values()}

    assert subjects(cameras="tablet") == {"00010"} and subjects(split="val,test", cameras="phone") == {"00213"}
    manifest = load_manifest("gazecapture")
    assert [len(set(members)) for members in manifest.splits.values()] == [1274, 50, 150]
    assert manifest.folds("faze") == (manifest.splits["test"],)


def test_itracker_needs_both_eyes_whatever_the_face_grid_says(tmp_path):
    write_gazecapture(tmp_path, ONE)
    set_entry(tmp_path / "00002/appleRightEye.json", 1, IsValid=0)
    assert frames(read_all("gazecapture", tmp_path, protocol="itracker"), "00002") == [2, 4, 5, 7]
    assert [it.name for it in gazeprep.check("gazecapture", tmp_path).warnings] == ["valid boxes against info.json"]


@pytest.mark.parametrize(
    ("split", "count", "kept", "tested"),
    [("train", 399, 0, 0), ("train", 400, 400, 400), ("test", 1000, 0, 0), ("test", 1001, 1001, 500)],
)
def test_fazes_selection_counts_the_supplements_rows(tmp_path, split, count, kept, tested):
    write_gazecapture(tmp_path, {"00002": (split, "iPhone 6")}, count + 1, absent=[count], media=False)
    assert len(read_all("gazecapture", tmp_path, protocol="faze").rows) == kept
    # This supplement runs backward, so its last rows are the first frames.
    assert frames(read_all("gazecapture", tmp_path, protocol="faze-last-500"), "00002") == list(range(tested))


def test_frames_of_a_device_that_is_being_turned_are_skipped(tmp_path):
    truth = write_gazecapture(tmp_path, ONE, 40)
    set_entry(tmp_path / "00002/dotInfo.json", 1, YCam=-3)  # upside down, with a dot below the camera
    set_entry(tmp_path / "00002/screen.json", 2, W=320, H=568)
    upright = np.arange(40)[::-1, None] == 3
    edit_supplement(tmp_path, "camera_parameters", lambda cameras: np.where(upright, [605, 607, 236, 324], cameras))
    read = read_all("gazecapture", tmp_path)
    assert_true_to(read, truth, lost=[f"00002/dots/phone/{frame}" for frame in (1, 2, 3)])
    assert read.skipped == {"device_turning": 3} and not (read.warnings or read.stops)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("head_pose", np.inf, "non_finite"),
        ("head_pose", 0, "impossible_pose"),
        ("camera_parameters", 0, "unreadable_calibration"),
        ("file_name", b"00002/frames/00099.jpg", "malformed_row"),
        ("file_name", b"00003/frames/00007.jpg", "malformed_row"),
    ],
)
def test_a_bad_row_costs_itself(tmp_path, field, value, reason):
    truth = write_gazecapture(tmp_path, ONE)
    edit_supplement(tmp_path, field, lambda values: np.concatenate([np.full_like(values[:1], value), values[1:]]))
    read = read_all("gazecapture", tmp_path)
    assert_true_to(read, truth, lost=["00002/dots/phone/7"])
    assert costs(read) == [(SUPPLEMENT, None, reason, 1)]


def test_only_what_a_label_depends_on_costs_rows(tmp_path):
    truth = write_gazecapture(tmp_path)
    edit_json(tmp_path / "00002/info.json", lambda info: info.update(DeviceName="iPhone 17"))
    (tmp_path / "00010/appleFace.json").unlink()
    edit_json(tmp_path / "00213/dotInfo.json", lambda dots: [values.pop(0) for values in dots.values()])
    read = read_all("gazecapture", tmp_path)
    assert_true_to(read, truth, lost=[key for key in truth if key.startswith("00213")])
    assert [(file, samples) for file, _, _, samples in costs(read)] == [
        ("info.json", 0),
        ("appleFace.json", 0),
        ("dotInfo.json", 8),
    ]
    assert np.isnan(read.rows["00002/dots/phone/0"]["screen"]).all() and not read.stops


def test_self_checks_notice_other_conventions(tmp_path):
    write_gazecapture(tmp_path, ONE, 20)
    upside_down = np.arange(20)[::-1, None] % 4 == 1
    edit_supplement(tmp_path, "3d_gaze_target", lambda targets: np.where(upside_down, -targets, targets))
    edit_supplement(tmp_path, "head_pose", lambda poses: poses + np.array([0, 0, 0, 100, 0, 0]))
    edit_json(tmp_path / "00002/dotInfo.json", lambda dots: dots.update(XPts=[2 * x for x in dots["XPts"]]))
    read = read_all("gazecapture", tmp_path)
    assert {(check.name, check.where, check.confirmed) for check in read.checks if not check.passed} == {
        ("screen target against dot", "00002", True),
        ("3D target against dot", "00002, orientation 2", False),
        ("posed faces outside the face box", "00002", False),
    }
