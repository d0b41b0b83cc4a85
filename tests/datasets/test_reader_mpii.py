import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import gazeprep
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.sample_lists import read_sample_lists
from gazeprep.errors import GazeprepError
from support.rawfiles import edit_line, gaze_angles, set_fields, write_mpii, write_text
from support.reading import assert_true_to, costs, read_all

LINE_2, LINE_6 = "p00/day09/webcam/24", "p00/day09/webcam/100"


@pytest.fixture
def truth(tmp_path):
    return write_mpii(tmp_path, ["p00"])


@pytest.fixture
def table(tmp_path, truth):
    return tmp_path / "p00" / "p00.txt"


def test_a_row_names_its_picture_and_the_size_of_its_calibration(tmp_path, truth):
    row = read_all("mpii", tmp_path).rows[LINE_2]
    assert (row["media"], row["size"].tolist(), row["split"]) == ("p00/day09/0024.jpg", [1280, 720], "all")
    assert row["lens"].tolist() == [-0.21, 0.16, 0.004, -0.003, -0.05]


def test_real_line(shared, tmp_path):
    samples = shared / "samples" / "mpii"
    calibration = shutil.copytree(samples / "calibration" / "p02", tmp_path / "p02" / "Calibration")
    calibration.chmod(0o755)
    shutil.copyfile(samples / "lines" / "p02.txt", tmp_path / "p02" / "p02.txt")
    screen = json.loads((samples / "lines" / "p02_screen.json").read_text())
    savemat(calibration / "monitorPose.mat", {name: np.c_[screen.pop(name)] for name in ("rvects", "tvecs")})
    savemat(calibration / "screenSize.mat", screen)
    expected = json.loads((samples / "lines" / "p02_expected.json").read_text())

    read = read_all("mpii", tmp_path)
    row, R = read.rows["p02/day01/webcam/21"], np.array(expected["R"])
    np.testing.assert_allclose(R @ row["gaze"], expected["gaze_unit"], atol=1e-8)
    np.testing.assert_allclose(gaze_angles(-R @ row["head"][:, 2]), expected["head_pitch_yaw"], atol=1e-8)
    assert row["origin"].tolist() == expected["origin"]
    assert row["keypoints"][[0, 5]].tolist() == [[510, 393], [669, 515]]
    pixel = gazeprep.point_of_gaze(row["origin"], row["gaze"], row["screen"])
    np.testing.assert_allclose(pixel, [1109, 514], atol=0.05)
    assert len(read.checks) == 3 and all(check.value < check.limit / 3 for check in read.checks)


def test_real_cameras(shared, tmp_path):
    subjects = [f"p{number:02d}" for number in range(15)]
    write_mpii(tmp_path, subjects, count=1)
    files = {subject: shared / "samples/mpii/calibration" / subject / "Camera.mat" for subject in subjects}
    for subject, file in files.items():
        shutil.copyfile(file, tmp_path / subject / "Calibration" / "Camera.mat")
    rows = read_all("mpii", tmp_path).rows
    for subject, file in files.items():
        row = rows[f"{subject}/day01/webcam/5"]
        assert 982 < row["K"][0, 0] < 1062 and 619 < row["K"][0, 2] < 655 and 348 < row["K"][1, 2] < 375
        assert row["lens"].tolist() == loadmat(file)["distCoeffs"][0].tolist()


def test_targets_off_the_screen_are_kept(tmp_path, truth, table):
    edit_line(table, 2, set_fields(" ", {1: 3035, 2: -12}))
    read = read_all("mpii", tmp_path)
    assert read.rows[LINE_2]["screen_target"].tolist() == [3035, -12]
    assert not read.problems and not read.stops


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda line: line.replace(" ", "", 1), "malformed_row"),
        (lambda line: line + " 7", "malformed_row"),
        (set_fields(" ", {17: "0.1x"}), "malformed_row"),
        (set_fields(" ", {27: "12.5"}), "malformed_row"),
        (set_fields(" ", {0: "../p03/day01/0005.jpg"}), "malformed_row"),
        (set_fields(" ", {25: "nan"}), "non_finite"),
        (set_fields(" ", {20: "1e300"}), "non_finite"),
        (set_fields(" ", {23: "-480"}), "impossible_pose"),
    ],
)
def test_a_bad_line_costs_only_itself(tmp_path, truth, table, change, reason):
    edit_line(table, 2, change)
    table.write_text("\n" + table.read_text())  # blank lines count in line numbers
    read = read_all("mpii", tmp_path)
    assert costs(read) == [("p00.txt", 3, reason, 1)]
    assert_true_to(read, truth, lost=[LINE_2])


def test_a_file_cut_anywhere_in_its_last_line_gives_no_wrong_label(tmp_path, truth, table):
    text = table.read_text()
    for cut in range(2, 30):
        table.write_text(text[:-cut])
        read = read_all("mpii", tmp_path)
        assert costs(read) == [("p00.txt", 6, "malformed_row", 1)] and set(truth) - set(read.rows) == {LINE_6}


def test_repeated_lines_collapse_unless_they_differ(tmp_path, truth, table):
    lines = table.read_text().splitlines()
    write_text(table, [*lines, lines[0], set_fields(" ", {24: 1.5})(lines[1])])
    read = read_all("mpii", tmp_path)
    assert costs(read) == [("p00.txt", 2, "conflicting_rows", 1)]
    assert_true_to(read, truth, lost=[LINE_2])


def test_a_bad_camera_costs_only_its_subject(tmp_path):
    truth = write_mpii(tmp_path, ["p00", "p01", "p02"])
    (tmp_path / "p00/Calibration/Camera.mat").unlink()
    transposed = {"cameraMatrix": truth[LINE_2].K.T, "distCoeffs": np.zeros((1, 5))}
    savemat(tmp_path / "p01/Calibration/Camera.mat", transposed)
    read = read_all("mpii", tmp_path)
    assert costs(read) == [("Camera.mat", None, "unreadable_calibration", 6)] * 2
    assert {key[:3] for key in read.rows} == {"p02"}


def test_labels_do_not_need_the_screen_files(tmp_path, truth):
    pose = tmp_path / "p00/Calibration/monitorPose.mat"
    variables = loadmat(pose)
    savemat(pose, {"rvecs": variables["rvects"], "tvecs": variables["tvecs"]})
    assert [check.passed for check in read_all("mpii", tmp_path).checks] == [True] * 3
    pose.unlink()
    read = read_all("mpii", tmp_path)
    assert len(read.checks) == 2 and not read.problems
    assert_true_to(read, truth)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({22: 200}, "face centre against head pose"),
        ({24: 900}, "screen target against 3D target"),
        (dict.fromkeys(range(3, 15), 20), "face model against landmarks"),
    ],
)
def test_a_contradiction_stops_only_when_it_is_the_rule(tmp_path, truth, table, changes, name):
    edit_line(table, 1, set_fields(" ", changes))
    assert not read_all("mpii", tmp_path).stops
    lines = [set_fields(" ", changes)(line) for line in table.read_text().splitlines()]
    write_text(table, lines)
    assert read_all("mpii", tmp_path).stops == {name}
    write_text(table, lines[:2])
    few = read_all("mpii", tmp_path)
    assert (few.stops, few.warnings) == (set(), {name})


def test_a_subject_without_pictures_is_still_counted(tmp_path, truth):
    for picture in tmp_path.rglob("*.jpg"):
        picture.unlink()
    read = read_all("mpii", tmp_path)
    assert [source.has_pictures for source in read.release.sources()] == [False] and len(read.rows) == 6


def test_real_sample_lists(shared):
    samples = read_sample_lists(shared / "samples" / "mpii" / "eval_lists")
    assert len(samples) == 45000 and sum(mirrored for _, mirrored in samples) == 22500
    assert samples[:2] == [("mpii/p00/day08/webcam/69", False), ("mpii/p00/day28/webcam/646", False)]
    subjects = [key.split("/")[1] for key in {key for key, _ in samples}]
    assert len(subjects) == 37667
    assert {subject: subjects.count(subject) for subject in set(subjects)} == load_manifest("mpii").expected["frames"]


def test_sample_lists_are_found_in_the_download_and_keep_repeats(tmp_path):
    lines = ["day02/0010.jpg right", "day01/0007.jpg left", "day02/0010.jpg right", ""]
    write_text(tmp_path / "Evaluation Subset" / "sample list for eye image" / "p13.txt", lines)
    for other in ("Evaluation Subset/annotation for face image", "Annotation Subset"):
        write_text(tmp_path / other / "p13.txt", ["day02/0010.jpg 594 366 637 365"])
    twice = ("mpii/p13/day02/webcam/10", True)
    assert read_sample_lists(tmp_path / "Evaluation Subset") == read_sample_lists(tmp_path)
    assert read_sample_lists(tmp_path) == [twice, ("mpii/p13/day01/webcam/7", False), twice]


def test_other_files_are_not_taken_for_sample_lists(tmp_path, table):
    with pytest.raises(GazeprepError, match=r"p00\.txt:1 is not a line of a sample list"):
        read_sample_lists(table.parent)
    with pytest.raises(GazeprepError, match="holds no sample lists"):
        read_sample_lists(tmp_path)


def test_the_screen_takes_each_pixel_to_its_target_and_is_unknown_without_its_files(tmp_path, truth, table):
    for key, row in read_all("mpii", tmp_path).rows.items():
        np.testing.assert_allclose(row["screen"] @ [*truth[key].screen_target, 1], truth[key].target, atol=1e-9)
    pose = table.parent / "Calibration/monitorPose.mat"
    savemat(pose, {"rvects": np.zeros((3, 1)), "tvecs": np.full((3, 1), np.inf)})
    damaged = read_all("mpii", tmp_path)
    pose.unlink()
    for read, problems in (
        (damaged, [(pose.name, None, "unreadable_calibration", 0)]),
        (read_all("mpii", tmp_path), []),
    ):
        assert costs(read) == problems and read.rows.keys() == truth.keys()
        assert all(np.isnan(row["screen"]).all() for row in read.rows.values())
