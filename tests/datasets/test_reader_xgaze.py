import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from gazeprep.datasets.calibration_files import read_calibration
from gazeprep.errors import GazeprepError, UsageError
from support import rawfiles
from support.rawfiles import edit_line, gaze_angles, set_fields, write_text, write_xgaze, write_xgaze_patches
from support.reading import assert_true_to, costs, read_all

ONE = {"subject0000": "train"}
CSV = "data/annotation_train/subject0000.csv"
CAMERAS = "calibration/cam_calibration"
LINE_2, LAST_LINE = "subject0000/train/cam03/0", "subject0000/train/cam13/10"


def copy_real_cameras(shared, root):
    shutil.copytree(
        shared / "samples/xgaze" / CAMERAS, root / CAMERAS, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    (root / CAMERAS).chmod(0o755)
    shutil.copyfile(shared / "samples/xgaze/mirror_position.xml", root / CAMERAS / "mirror_position.xml")


def test_real_cameras(shared, tmp_path):
    write_xgaze(tmp_path, ONE, frames=[0], cameras=range(18))
    copy_real_cameras(shared, tmp_path)
    rows = list(read_all("xgaze", tmp_path).rows.values())
    assert [number for number, row in enumerate(rows) if row["turned"]] == [3, 6, 13]
    for number, row in enumerate(rows):
        assert row["size"].tolist() == ([4000, 6000] if number in (4, 5, 8, 9) else [6000, 4000])
        assert row["K"][:2, 2].tolist() == ((row["size"] - 1) / 2).tolist() and 12700 < row["K"][0, 0] < 14300
    for row in rows:  # all aim at the seat, a metre in front of cam00
        x, y, z = row["extrinsics"] @ [0, 0, 1000, 1]
        assert np.hypot(x, y) < 0.15 * z and 800 < z < 1500
    np.testing.assert_array_equal(rows[0]["extrinsics"], np.eye(3, 4))
    np.testing.assert_allclose(rows[1]["extrinsics"][0], [0.96984, -0.00827, -0.24360, 221.40055], atol=1e-5)
    assert len(rows) == 18 and rows[0]["lens"][4] == pytest.approx(-14.9, abs=0.05)
    assert rows[4]["lens"] == pytest.approx([0.350025, -0.107696, 0.002404, -0.000334, 5.519579], abs=1e-6)


def test_a_calibration_without_a_size_gets_the_release_s(shared, tmp_path):
    write_xgaze(tmp_path, ONE, frames=[0])
    for camera in ("cam00", "cam04"):
        shutil.copyfile(shared / "samples/xgaze/demo_cam00.xml", tmp_path / CAMERAS / f"{camera}.xml")
    rows = read_all("xgaze", tmp_path, cameras="cam00,cam04").rows.values()
    assert [row["size"].tolist() for row in rows] == [[6000, 4000], [4000, 6000]]
    assert all(np.isnan(row["extrinsics"]).all() for row in rows)
    assert read_calibration(tmp_path / CAMERAS / "cam00.xml").size is None


def test_official_normalization_follows_from_the_rows(shared, tmp_path):
    cases = json.loads((shared / "samples/xgaze/synthetic_expected.json").read_text())["cases"]
    copy_real_cameras(shared, tmp_path)
    lines = []
    for case in cases:
        given, landmarks = case["input"], np.zeros((68, 2))
        landmarks[[36, 39, 42, 45, 31, 35]] = given["pixels"]
        pose = {"rotvec": given["head_rvec"], "translation": given["head_tvec"], "target": given["gaze_target"]}
        one = SimpleNamespace(screen_target=[1, 2], landmarks=landmarks, **pose)
        lines.append(rawfiles.xgaze_row(0, case["camera"], one))
    write_text(tmp_path / CSV, lines)
    rows = read_all("xgaze", tmp_path).rows
    for case in cases:
        row, expected = rows[f"subject0000/train/cam{case['camera']:02d}/0"], case["expected"]
        R = rawfiles.normalizing_rotation(row["origin"], row["head"])
        np.testing.assert_allclose(R, expected["face_mat_norm"], atol=1e-7)
        np.testing.assert_allclose(gaze_angles(R @ row["gaze"]), expected["face_gaze"], atol=1e-7)
        np.testing.assert_allclose(gaze_angles(-R @ row["head"][:, 2]), expected["face_head_pose"], atol=1e-7)


@pytest.mark.parametrize("write", [write_xgaze, write_xgaze_patches])
def test_splits(tmp_path, write):
    subjects = ONE | {"subject0001": "test", "subject0012": "test_person_specific", "subject0022": "test_calibrated"}
    truth = write(tmp_path, subjects, frames=[0], cameras=[0])
    read = read_all("xgaze", tmp_path)
    assert_true_to(read, truth)
    assert [row["split"] for row in read.rows.values()] == ["train", "test", "test_specific", "test_specific"]
    assert list(read_all("xgaze", tmp_path, split="test").rows) == ["subject0001/test/cam00/0"]


@pytest.mark.parametrize("write", [write_xgaze, write_xgaze_patches])
def test_cameras_left_out_are_not_counted(tmp_path, write):
    write(tmp_path, ONE)
    read = read_all("xgaze", tmp_path, cameras="cam13", stride=10)
    assert (list(read.rows), read.skipped) == (["subject0000/train/cam13/0", LAST_LINE], {"stride": 1})


def test_the_field_count_decides_the_layout(tmp_path):
    truth = write_xgaze(tmp_path, {"subject0012": "train"})
    (tmp_path / "data/annotation_train").rename(tmp_path / "data/annotation_test_specific")
    read = read_all("xgaze", tmp_path)
    assert_true_to(read, {key.replace("train", "test_specific"): one for key, one in truth.items()})
    annotations, pictures = read.release.sources()  # the pictures stayed in data/train
    assert not annotations.has_pictures and pictures.missing_annotations == "annotation_train/subject0012.csv"


def test_zeroed_labels_are_withheld_ones(tmp_path):
    truth = write_xgaze(tmp_path, ONE)
    edit_line(tmp_path / CSV, 2, set_fields(",", dict.fromkeys(range(2, 7), 0)))
    rawfiles.withhold(truth[LINE_2])
    assert_true_to(read_all("xgaze", tmp_path), truth)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda line: ",".join(line.split(",")[:144]), "malformed_row"),  # as long as an unlabelled row
        (set_fields(",", {8: ""}), "malformed_row"),
        (set_fields(",", {1: "cam18.JPG"}), "malformed_row"),
        (set_fields(",", {0: "../frame0000"}), "malformed_row"),
        (set_fields(",", {5: "inf"}), "non_finite"),
        (set_fields(",", dict.fromkeys(range(7, 13), 0)), "impossible_pose"),
    ],
)
def test_a_bad_row_costs_only_itself(tmp_path, change, reason):
    truth = write_xgaze(tmp_path, ONE)
    edit_line(tmp_path / CSV, 2, change)
    read = read_all("xgaze", tmp_path)
    assert costs(read) == [("subject0000.csv", 2, reason, 1)]
    assert_true_to(read, truth, lost=[LINE_2])


@pytest.mark.parametrize("form", ["{:.6f}", "{:.18e}", "{:.10f}"])
def test_a_file_cut_inside_its_last_number_gives_no_wrong_row(tmp_path, form):
    truth = write_xgaze(tmp_path, ONE)
    lines = [line.rpartition(",") for line in (tmp_path / CSV).read_text().splitlines()]
    text = "\n".join(f"{rest},{form.format(float(last))}" for rest, _, last in lines)
    for cut in range(1, len(text.rpartition(",")[2]) + 2):
        (tmp_path / CSV).write_text(text[:-cut])
        read = read_all("xgaze", tmp_path, cameras="cam13")
        if LAST_LINE in read.rows:
            np.testing.assert_allclose(read.rows[LAST_LINE]["landmarks"], truth[LAST_LINE].landmarks, 0, 1e-5)
        else:
            assert costs(read) == [("subject0000.csv", 12, "malformed_row", 1)]


def test_repeated_rows_collapse_unless_they_differ(tmp_path):
    truth = write_xgaze(tmp_path, ONE)
    lines = (tmp_path / CSV).read_text().splitlines()
    write_text(tmp_path / CSV, [*lines, lines[0], set_fields(",", {4: 1.5})(lines[1])])
    read = read_all("xgaze", tmp_path)
    assert costs(read) == [("subject0000.csv", 2, "conflicting_rows", 1)]
    assert_true_to(read, truth, lost=[LINE_2])


def test_a_bad_calibration_costs_only_its_camera(tmp_path):
    truth = write_xgaze(tmp_path, ONE)
    (tmp_path / CAMERAS / "cam03.xml").write_text("<html>403 Forbidden</html>")
    read = read_all("xgaze", tmp_path)
    assert costs(read) == [("cam03.xml", None, "unreadable_calibration", 3)]
    assert_true_to(read, truth, lost=[key for key in truth if "cam03" in key])


def test_one_wrong_camera_warns_and_all_wrong_stop(tmp_path):
    write_xgaze(tmp_path, ONE)
    shutil.copyfile(tmp_path / CAMERAS / "cam00.xml", tmp_path / CAMERAS / "cam04.xml")
    read = read_all("xgaze", tmp_path)
    assert [check.where for check in read.checks if not check.passed] == ["subject0000/train/cam04"] and not read.stops
    rawfiles.write_xgaze_cameras(tmp_path / CAMERAS, focal_scale=0.65)  # about 30 mm
    read = read_all("xgaze", tmp_path)
    assert (read.stops, read.warnings) == (set(), {"face model against landmarks in the worst camera"})
    rawfiles.write_xgaze_cameras(tmp_path / CAMERAS, focal_scale=0.4)
    assert read_all("xgaze", tmp_path).stops == {"face model against landmarks"}


def test_no_selection_changes_the_self_checks(tmp_path):
    write_xgaze(tmp_path, ONE, frames=range(6))
    shutil.copyfile(tmp_path / CAMERAS / "cam00.xml", tmp_path / CAMERAS / "cam04.xml")
    (tmp_path / CAMERAS / "cam03.xml").unlink()
    read = read_all("xgaze", tmp_path, cameras="cam04", stride=2)
    assert read.checks == read_all("xgaze", tmp_path).checks and not read.stops and not read.problems


def test_a_gaze_of_zeros_among_patches_is_unlabelled(tmp_path):
    write_xgaze_patches(tmp_path, ONE, size=32)
    with h5py.File(tmp_path / "train/subject0000.h5", "r+") as file:
        file["face_gaze"][1], file["face_gaze"][2] = (0, 0), (0, 0.1)
    rows = read_all("xgaze", tmp_path).rows.values()
    assert [row["position"] for row in rows if np.isnan(row["gaze"]).any()] == [1] and len(rows) == 12


@pytest.mark.parametrize("suffix", ["update", "updated"])
def test_updated_annotations_come_with_their_own_cameras(tmp_path, suffix):
    truth = write_xgaze(tmp_path)
    with pytest.raises(GazeprepError, match="separate download"):
        read_all("xgaze", tmp_path, annotations="updated")
    lines = [set_fields(",", {12: 1100})(line) + ",1.5" * 100 for line in (tmp_path / CSV).read_text().splitlines()]
    write_text(tmp_path / f"data/annotation_updated/subject0000_{suffix}.csv", lines)
    rawfiles.write_xgaze_cameras(tmp_path / "avg_cams_final" / "subject0000", focal_scale=1.05)
    assert_true_to(read_all("xgaze", tmp_path), truth)

    read = read_all("xgaze", tmp_path, annotations="updated")
    row, official = read.rows[LINE_2], truth[LINE_2]
    assert row["origin"][2] - official.origin[2] == pytest.approx(1100 - official.translation[2], abs=1e-3)
    assert row["K"][0, 0] == pytest.approx(1.05 * official.K[0, 0])
    np.testing.assert_allclose(row["landmarks"], official.landmarks, atol=1e-5)
    # A training subject without an update is not quietly read from the official file; test subjects have none.
    assert costs(read) == [("subject0003.csv", None, "unreadable_annotations", 12)]
    assert {key.partition("/")[0] for key in read.rows} == {"subject0000", "subject0001"}


@pytest.mark.parametrize(
    ("base", "cameras", "home_made"), [(1, [0, 17], False), (0, [0, 17], False), (1, [3, 9], False), (0, [3, 9], True)]
)
def test_patch_files_count_cameras_from_zero_or_one(tmp_path, base, cameras, home_made):
    truth = write_xgaze_patches(tmp_path, ONE, cameras=cameras, base=base, size=32)
    if home_made:
        with h5py.File(tmp_path / "train/subject0000.h5", "r+") as file:
            file["facial_landmarks"] = np.zeros((6, 68, 2))
    assert_true_to(read_all("xgaze", tmp_path), truth, only=["position", "gaze"])


def test_patches_give_what_they_determine_and_nan_for_the_rest(tmp_path):
    write_xgaze_patches(tmp_path, ONE, size=448)
    shutil.copytree(tmp_path / "train", tmp_path / "train_backup")
    for raw, media in ((tmp_path, "train/subject0000.h5"), (tmp_path / "train", "subject0000.h5")):
        read = read_all("xgaze", raw)
        row = read.rows[LINE_2]
        assert len(read.rows) == 12
        assert (read.release.patch_size, row["size"].tolist(), row["media"]) == (448, [448, 448], media)
        assert all(np.isnan(row[name]).all() for name in ("K", "origin", "target", "eyes", "keypoints"))
    with pytest.raises(UsageError, match="raw release"):
        read_all("xgaze", tmp_path, annotations="updated")


def test_bad_patch_files_and_rows_cost_only_themselves(tmp_path):
    truth = write_xgaze_patches(tmp_path, {"subject0003": "train"}, size=32)
    write_xgaze_patches(tmp_path, {"subject0004": "train"}, size=16)
    (tmp_path / "train/subject0000.h5").write_bytes((tmp_path / "train/subject0003.h5").read_bytes()[:3000])
    with h5py.File(tmp_path / "train/subject0003.h5", "r+") as file:
        file["face_gaze"][0, 1] = np.nan
        file["face_mat_norm"][1] = 0
    read = read_all("xgaze", tmp_path)
    assert costs(read) == [
        ("subject0000.h5", None, "unreadable_annotations", 1),
        ("subject0003.h5", None, "non_finite", 1),
        ("subject0003.h5", None, "malformed_row", 1),
        ("subject0004.h5", None, "wrong_size", 12),
    ]
    assert_true_to(read, truth, lost=list(truth)[:2], only=["position", "gaze", "head"])
