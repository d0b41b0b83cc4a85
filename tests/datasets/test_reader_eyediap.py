import shutil

import numpy as np
import pytest

from gazeprep.errors import GazeprepError
from support import rawfiles
from support.rawfiles import HALF_TURN, edit_line, eyediap_states, set_fields, write_eyediap, write_text
from support.reading import assert_true_to, costs, read_all

CS, FT = "1_A_CS_M", "1_A_FT_S"


def vga(truth):
    return {key: one for key, one in truth.items() if "/vga/" in key}


def keys(recording, *frames):
    return [f"1/{recording}/vga/{frame}" for frame in frames]


def edit_rows(path, change):
    header, *rows = path.read_text().splitlines()
    write_text(path, [header, *(";".join(map(str, change(np.array(row.split(";"), float).tolist()))) for row in rows)])


def zeros(line):
    return line.partition(";")[0] + ";0.0000" * line.count(";")


def test_real_head_poses(shared, tmp_path):
    """Frames 83 to 95, 99 and 102 are zeros, and the rest up to 142 an unmarked failure of the tracker."""
    real = shared / "samples" / "eyediap" / "head_pose.txt"
    numbers = np.loadtxt(real, delimiter=";", skiprows=1)
    write_eyediap(tmp_path, [CS], len(numbers), poses=[(row[1:10].reshape(3, 3), row[10:]) for row in numbers])
    shutil.copyfile(real, tmp_path / "Data" / CS / "head_pose.txt")
    read = read_all("eyediap", tmp_path, stride=1)
    assert list(read.rows) == keys(CS, *range(83), *range(143, 1200))
    assert read.skipped == {"tracking_lost": 15, "tracker_failure": 45}
    assert not read.problems and not read.stops
    heads = np.array([row["head"] for row in read.rows.values()])
    np.testing.assert_allclose(heads @ heads.mT - np.eye(3), 0, atol=1e-12)
    np.testing.assert_allclose(heads[0], HALF_TURN @ numbers[0, 1:10].reshape(3, 3) @ HALF_TURN, atol=4e-4)
    assert np.trace(np.median(heads, axis=0)) > 2.8  # facing the camera is the identity


def test_real_frame(shared, tmp_path):
    def published(name):
        return np.loadtxt(shared / "samples" / "eyediap" / "1_A_FT_M_frame0" / f"{name}.txt")

    rotation = np.array([[0.9095, -0.1348, -0.3933], [0.2027, 0.9697, 0.1362], [0.3630, -0.2036, 0.9093]])
    write_eyediap(tmp_path, ["1_A_FT_M"], 1, poses=[(rotation, np.array([0.0461, -0.0112, -0.0770]))])
    (row,) = read_all("eyediap", tmp_path).rows.values()
    np.testing.assert_allclose(-row["head"][:, 2], published("gthv_cam_FT_M"), atol=2e-4)
    # Their head frame is EYEDIAP's own, a half turn from ours.
    np.testing.assert_allclose(HALF_TURN @ row["head"].T @ published("gtv_cam_FT_M"), published("gtv_FT_M"), atol=3e-4)
    np.testing.assert_allclose(row["eyes"], [[-22.4, -27.8, 1018.6], [36.9, -40.4, 994.8]], atol=0.15)
    detected = published("landmarks3D_1_A_FT_M").reshape(68, 3)[36:48, :2].reshape(2, 6, 2).mean(axis=1)
    np.testing.assert_allclose(rawfiles.pixels(row["eyes"], row["K"]), detected, atol=3)


def test_protocols_choose_recordings_frames_and_states(tmp_path):
    write_eyediap(tmp_path, [CS, "1_A_DS_S", FT])
    for line, code in ((11, "BK"), (16, "NL,"), (21, "XX"), (31, "OK,")):
        edit_line(eyediap_states(tmp_path, CS), line, set_fields("\t", {1: code}))
    default = read_all("eyediap", tmp_path)
    assert list(default.rows) == keys(CS, 0, 30) + keys(FT, 0, 10, 20, 30)
    assert default.skipped == {"stride": 54, "blink": 1, "other_gaze_state": 1}
    assert list(read_all("eyediap", tmp_path, protocol="gazehub").rows) == keys(CS, 0, 15, 30) + keys(
        "1_A_DS_S", 0, 15, 30
    )
    clean = read_all("eyediap", tmp_path, protocol="cs-clean")
    assert (list(clean.rows), clean.skipped["not_looking"]) == (keys(CS, 0, 30), 1)


def test_palmero_s_protocol_limits_the_eye_in_the_head(tmp_path):
    truth = vga(write_eyediap(tmp_path, [FT]))
    edit_line(tmp_path / "Data" / FT / "ball_tracking.txt", 3, set_fields(";", {7: 0.9}))
    read = read_all("eyediap", tmp_path, protocol="palmero-ft")
    angles = {key: np.degrees(rawfiles.gaze_angles(one.head.T @ one.gaze)) for key, one in truth.items()}
    extreme = {*keys(FT, 1), *(key for key, (pitch, yaw) in angles.items() if abs(pitch) > 30 or abs(yaw) > 40)}
    assert read.skipped == {"extreme_gaze": len(extreme)} and len(extreme) < 15
    assert_true_to(read, truth, lost=extreme)


@pytest.mark.parametrize("layout", ["parts", "by hand"])
def test_the_download_s_parts_may_lie_apart(tmp_path, layout):
    recordings = [CS, "10_A_FT_S"]
    truth = write_eyediap(tmp_path / "merged", recordings)
    root = tmp_path / "disk" / "datasets" / "idiap"
    for recording in recordings:
        part = root / f"EYEDIAP{recording.partition('_')[0]}"
        folder, states = part / recording, root / "Annotations" / recording / "gaze_state.txt"
        if layout == "parts":
            folder = part / "EYEDIAP" / "Data" / recording
            states = eyediap_states(root / "EYEDIAP_GazeStateAnnotations" / "EYEDIAP", recording)
        shutil.copytree(tmp_path / "merged" / "Data" / recording, folder)
        (folder / "frames").mkdir()
        write_text(states, eyediap_states(tmp_path / "merged", recording).read_text().splitlines())
    for raw in (root, tmp_path / "disk"):
        read = read_all("eyediap", raw, stride=1)
        assert read.release.root == root and all((root / row["media"]).is_file() for row in read.rows.values())
        assert_true_to(read, vga(truth), only=["gaze"])
    shutil.copytree(tmp_path / "merged", root / "EYEDIAP")
    with pytest.raises(GazeprepError, match="one recording twice"):
        read_all("eyediap", root)


def test_the_release_s_examples_are_not_recordings(tmp_path):
    write_eyediap(tmp_path, [CS], 1)
    write_eyediap(tmp_path / "Example", [CS, FT], 1)
    assert list(read_all("eyediap", tmp_path).rows) == keys(CS, 0)


def test_missing_gaze_states_are_never_taken_for_ok(tmp_path):
    write_eyediap(tmp_path, [CS])
    shutil.rmtree(tmp_path / "Annotations")
    read = read_all("eyediap", tmp_path)
    assert not read.rows and costs(read) == [(CS, None, "unreadable_annotations", 4)]
    assert "EYEDIAP_GazeStateAnnotations" in read.problems[0].detail
    assert len(read_all("eyediap", tmp_path, protocol="gazehub").rows) == 3


@pytest.mark.parametrize(
    ("recording", "file", "reason"),
    [
        (CS, "head_pose.txt", "tracking_lost"),
        (CS, "eye_tracking.txt", "tracking_lost"),
        (CS, "screen_coordinates.txt", "no_target"),
        (FT, "ball_tracking.txt", "no_target"),
    ],
)
def test_zeros_mark_a_lost_frame(tmp_path, recording, file, reason):
    truth = vga(write_eyediap(tmp_path, [recording], 8))
    edit_line(tmp_path / "Data" / recording / file, 5, zeros)
    read = read_all("eyediap", tmp_path, stride=1)
    assert (read.skipped, read.problems) == ({reason: 1}, [])
    assert_true_to(read, truth, lost=keys(recording, 3))


def test_values_that_cancel_are_not_a_lost_frame(tmp_path):
    write_eyediap(tmp_path, [CS], 1, poses=[(np.eye(3), np.array([-0.1, 0, 0.1]))])
    assert list(read_all("eyediap", tmp_path).rows) == keys(CS, 0)


@pytest.mark.parametrize(
    ("change", "cost"),
    [
        (lambda line: line[:40], [(12, "malformed_row", 1)]),
        (set_fields(";", {11: ""}), [(12, "malformed_row", 1)]),
        (set_fields(";", {11: "-nan"}), [(12, "non_finite", 1)]),
        (set_fields(";", {1: 3}), [(12, "malformed_row", 1)]),
        (set_fields(";", {0: "ten"}), [(12, "malformed_row", 0), (None, "count_mismatch", 1)]),
        (lambda line: None, [(None, "count_mismatch", 1)]),
        (lambda line: f"{line}\n{set_fields(';', {12: 0.2})(line)}", [(12, "conflicting_rows", 1)]),
    ],
)
def test_tables_are_joined_on_the_index_so_a_bad_line_shifts_nothing(tmp_path, change, cost):
    truth = vga(write_eyediap(tmp_path, [CS], 14))
    edit_line(tmp_path / "Data" / CS / "head_pose.txt", 12, change)
    read = read_all("eyediap", tmp_path, stride=1)
    assert costs(read) == [("head_pose.txt", *each) for each in cost]
    assert_true_to(read, truth, lost=keys(CS, 10))
    assert sum(problem.samples for problem in read_all("eyediap", tmp_path, stride=3).problems) == 0


def test_tables_may_differ_in_length_by_two_frames_but_not_by_more(tmp_path):
    truth = vga(write_eyediap(tmp_path, [CS], 10))
    states = eyediap_states(tmp_path, CS)
    lines = states.read_text().splitlines()
    for length, skipped, problems in (
        (8, {"not_annotated": 2}, []),
        (6, {}, [(states.name, None, "count_mismatch", 4)]),
    ):
        write_text(states, lines[:length])
        read = read_all("eyediap", tmp_path, stride=1)
        assert (read.skipped, costs(read)) == (skipped, problems)
        assert_true_to(read, truth, lost=keys(CS, *range(length, 10)))


def test_a_file_cut_anywhere_in_its_last_line_gives_no_wrong_label(tmp_path):
    truth = vga(write_eyediap(tmp_path, [CS], 12))
    path = tmp_path / "Data" / CS / "screen_coordinates.txt"
    edit_rows(path, lambda row: [int(row[0]), *(f"{value:.6f}" for value in row[1:])])
    text = path.read_text().rstrip()
    length = len(text.splitlines()[-1])
    for cut in (*range(1, 11), length - 2, length - 1):  # the last leaves "1", the index of another frame
        path.write_text(text[:-cut])
        assert_true_to(read_all("eyediap", tmp_path, stride=1), truth, lost=keys(CS, 11), only=["gaze"])


def test_the_sides_of_the_eyes_come_from_the_data(tmp_path):
    truth = vga(write_eyediap(tmp_path, [CS], 6))
    edit_rows(tmp_path / "Data" / CS / "eye_tracking.txt", lambda row: row[:13] + row[16:] + row[13:16])
    read = read_all("eyediap", tmp_path, stride=1)
    assert_true_to(read, truth)
    assert not read.stops


def test_a_recording_without_the_hd_camera(tmp_path):
    truth = vga(write_eyediap(tmp_path, [CS], 6))
    folder = tmp_path / "Data" / CS
    edit_rows(folder / "eye_tracking.txt", lambda row: [*row[:9], "nan", "nan", "", "", *row[13:]])
    (folder / "rgb_hd.mov").unlink()
    sources = read_all("eyediap", tmp_path, cameras="hd,vga").release.sources()
    assert [source.has_pictures for source in sources] == [False, True]
    (folder / "rgb_hd_calibration.txt").unlink()
    read = read_all("eyediap", tmp_path, cameras="hd,vga", stride=1)
    assert not read.problems
    assert_true_to(read, truth)


def test_calibrations_are_read_by_section_name(tmp_path):
    truth = vga(write_eyediap(tmp_path, [CS], 2))
    lines = rawfiles.eyediap_calibration("vga")
    path = tmp_path / "Data" / CS / "rgb_vga_calibration.txt"
    write_text(path, [*lines[:6], "[distorsion]", "0;0;0;0;0", *lines[10:13], "1.0e+00", *lines[6:10]])
    assert_true_to(read_all("eyediap", tmp_path, stride=1), truth)
    write_text(path, lines[:-1])
    assert costs(read_all("eyediap", tmp_path, stride=1)) == [(path.name, None, "unreadable_calibration", 2)]


def test_a_camera_pose_in_the_other_direction_stops_a_build(tmp_path, monkeypatch):
    write_eyediap(tmp_path, [FT])
    size, K, R, T = rawfiles.EYEDIAP_CAMERAS["hd"]
    monkeypatch.setitem(rawfiles.EYEDIAP_CAMERAS, "hd", (size, K, R.T, -R.T @ T))
    write_text(tmp_path / "Data" / FT / "rgb_hd_calibration.txt", rawfiles.eyediap_calibration("hd"))
    stops = read_all("eyediap", tmp_path, cameras="hd").stops
    assert stops >= {"projected eyeballs against the 2D fields", "projected ball against the 2D fields"}
    assert not read_all("eyediap", tmp_path, cameras="vga").stops


def test_a_screen_target_in_another_frame_is_noticed(tmp_path):
    write_eyediap(tmp_path, [CS])
    path = tmp_path / "Data" / CS / "screen_coordinates.txt"
    edit_rows(path, lambda row: [*row[:4], -row[4] + 0.2, row[5]])
    read = read_all("eyediap", tmp_path)
    assert (read.stops, read.warnings) == (set(), {"mean gaze against the face's direction"})
    edit_rows(path, lambda row: [*row[:5], 1.3])
    assert read_all("eyediap", tmp_path).stops == {"gaze against the camera's direction"}


def test_the_screen_follows_from_the_dots_in_both_cameras(tmp_path):
    write_eyediap(tmp_path, [CS, FT])
    assert all(np.isnan(row["screen"]).all() for row in read_all("eyediap", tmp_path).rows.values())  # dots in a line

    def as_pixels(row):
        frame, _, _, x, y, z = row
        return [int(frame), (0.3 - x) / 0.0004, (y + 0.4) / 0.0004, x, y, z]

    edit_rows(tmp_path / "Data" / CS / "screen_coordinates.txt", as_pixels)
    rows = read_all("eyediap", tmp_path, cameras="vga,hd").rows
    in_vga, in_hd = rows[f"1/{CS}/vga/10"], rows[f"1/{CS}/hd/10"]
    np.testing.assert_allclose(in_vga["screen"], [[-0.4, 0, 300], [0, 0.4, -400], [0, 0, 30]], atol=1e-5)
    np.testing.assert_allclose(in_hd["screen"] @ [*in_hd["screen_target"], 1], in_hd["target"], atol=1e-3)
    assert np.isnan(rows[f"1/{FT}/vga/10"]["screen"]).all()
    in_world = [(row["target"] - row["extrinsics"][:, 3]) @ row["extrinsics"][:, :3] for row in (in_vga, in_hd)]
    np.testing.assert_allclose(in_world, [in_vga["target"] * [1, -1, -1] + [0, 0, 1000]] * 2, atol=1e-3)


@pytest.mark.parametrize("table", ["head_pose.txt", "eye_tracking.txt", "ball_tracking.txt"])
@pytest.mark.parametrize("rest", ["", ";0.0000;-0.0000;0"])
def test_short_lines_are_lost_frames_even_where_they_are_the_most(tmp_path, table, rest):
    truth = vga(write_eyediap(tmp_path, [FT], 12))
    for frame in range(5, 12):
        edit_line(tmp_path / "Data" / FT / table, frame + 2, lambda line: line.partition(";")[0] + rest)
    read = read_all("eyediap", tmp_path, stride=1)
    assert read.skipped == {"tracking_lost": 7} and not read.problems
    assert_true_to(read, truth, lost=keys(FT, *range(5, 12)))
