import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError
from gazeprep.evaluation.models import RunSource
from gazeprep.evaluation.plots import binned, covariates
from gazeprep.evaluation.scoring import ScoredPredictions
from gazeprep.recipe import Recipe
from gazeprep.training.checkpoint import build_options, open_run
from gazeprep.training.options import FoldOptions, InferenceOptions
from gazeprep.training.preprocessing import Preprocessing
from gazeprep.training.selection import choose_test_rows
from support.own_data import paint, write_labels
from support.training_kit import builder, constant_run, degrees_between, direction, one_thread, read_csv  # noqa: F401

GAZE, HEAD = direction(0.1, -0.2), Rotation.from_rotvec([0.1, 0.2, -0.1])
OFFICIAL_ORDER = [f"subject{n:04d}" for n in (1, 2, 20, 23, 37, 64, 68, 70, 82, 87, 49, 91, 112, 114, 118)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate")


@pytest.fixture(scope="module")
def build(cluster, folder):
    return builder(cluster, folder)


@pytest.fixture(scope="module")
def store(build, releases):
    return gazeprep.open_store(build("mpii", releases("mpii")))


@pytest.fixture(scope="module")
def run(store, folder):
    return constant_run(store, folder / "run", subjects="p00")


@pytest.fixture(scope="module")
def xgaze_test(folder):
    options = {"subjects": OFFICIAL_ORDER, "frames": 2, "cameras": "cam00,cam03", "scale": 0.05}
    return gazeprep.synthesize("xgaze", folder / "xgaze-test", **options)


def in_camera(store, view="crop", gaze=GAZE):
    back = Rotation.from_matrix(store[f"{view}/rotation"]).inv()
    return back.apply(gaze), back * HEAD


def test_errors_are_in_the_camera_frame_on_unseen_subjects(run, store):
    result = CliRunner().invoke(main, ["evaluate", str(run), str(store.path), "--json"])
    (score,) = json.loads(result.stdout)["scores"]
    gaze, head = in_camera(store)
    errors = degrees_between(gaze, store["camera/gaze"])
    head_errors = np.degrees((head.inv() * Rotation.from_matrix(store["camera/head"])).magnitude())
    assert (score["protocol"], score["scored"], score["trained_on"]) == ("crop-paper", 24, [])
    assert score["gaze_degrees"] == pytest.approx(errors[12:].mean(), abs=1e-3)
    assert score["head_degrees"] == pytest.approx(head_errors[12:].mean(), abs=1e-3)
    assert score["subjects"]["p02"]["gaze_degrees"] == pytest.approx(errors[24:].mean(), abs=1e-3)
    facing = degrees_between(-store["camera/head"][12:, :, 2], store["camera/gaze"][12:])
    assert score["baselines"]["head_direction"] == pytest.approx(facing.mean())
    assert 0 < score["baselines"]["mean_gaze"] < score["gaze_degrees"]
    assert score["head_degrees_without_offset"] is None

    rows = read_csv(run / "evaluation/mpii.predictions.csv")
    assert [row["key"] for row in rows] == store["key"][12:].tolist()
    np.testing.assert_allclose([[float(row[f"gaze_{a}"]) for a in "xyz"] for row in rows], gaze[12:], atol=1e-5)
    assert (run / "evaluation/mpii.errors.png").read_bytes().startswith(b"\x89PNG")


def test_it_tells_when_test_subjects_were_trained_on(run, store):
    result = gazeprep.evaluate(run, store, fold=0)
    assert result.scores[0].trained_on == ["p00"] and "TRAINED ON test subjects p00" in str(result)


def test_only_a_subject_of_the_same_lab_counts_as_trained_on(cluster, tmp_path):
    yaws = {f"{yaw}.bmp": yaw for yaw in range(4)}
    for name in yaws:
        paint(tmp_path / name, "grey")
    table = write_labels(tmp_path, yaws)
    oslo, rome = (
        gazeprep.build("custom", table, tmp_path / f"{lab}.zarr", name=lab, mode="crop", size=32, scheduler=cluster)
        for lab in ("oslo", "rome")
    )
    result = gazeprep.evaluate(constant_run(oslo, tmp_path / "run"), [oslo, rome])
    assert [(it.dataset, it.trained_on) for it in result.scores] == [("oslo", ["ann"]), ("rome", [])]


def test_rows_left_out_are_counted_by_reason_and_unlabelled_ones_still_predicted(run, build, releases, tmp_path):
    raw = shutil.copytree(releases("eve"), tmp_path / "eve")
    next(raw.glob("val01/*/webcam_c.mp4")).write_bytes(b"")
    eve = build("eve", raw)
    (score,) = gazeprep.evaluate(run, eve, split="val,test", out=tmp_path).scores
    # At stride 10, a second of video is 3 frames of the webcam and 6 of the other camera.
    assert (score.rows, score.scored, score.left_out) == (18, 6, {"unreadable": 3, "unlabelled": 9})
    assert score.without_row == {"stride": 2 * (27 + 54)} and "lacks 13 of the 15 subjects" in str(score)
    assert np.isnan(score.head_degrees_without_offset)  # EVE's offset is not known
    rows = read_csv(tmp_path / "eve.predictions.csv")
    assert sum(r["key"].startswith("eve/test01") and bool(r["gaze_x"]) and not r["gaze_error_deg"] for r in rows) == 9
    assert [row["gaze_x"] for row in rows if row["status"] == "unreadable"] == [""] * 3
    assert "0 of 9 rows scored" in str(gazeprep.evaluate(run, eve, split="test", out=tmp_path))


def test_the_offset_between_face_models_is_removed_across_datasets(store, build, releases, tmp_path):
    """A model that is exactly right in MPII's terms, about a face whose pose XGaze's model gives."""
    xgaze = gazeprep.open_store(build("xgaze", releases("xgaze"), "one", subjects="subject0000", cameras="cam00"))
    # At zero pose, XGaze's mouth is 70.5 mm below its eyes and 8.3 mm nearer; MPII's is straight below.
    down = np.array([0, 70.5, -8.3]) / np.hypot(70.5, 8.3)
    right_answer = xgaze["crop/head"][0] @ np.column_stack([[1, 0, 0], down, np.cross([1, 0, 0], down)])
    run = constant_run(store, tmp_path, head_rotvec=Rotation.from_matrix(right_answer).as_rotvec())
    (score,) = gazeprep.evaluate(run, xgaze).scores
    assert score.head_degrees == pytest.approx(6.7, abs=0.05) and score.head_degrees_without_offset < 0.05


def test_the_plots_measure_what_their_axes_say(run, store):
    checkpoint = open_run(run)
    angles = covariates(
        ScoredPredictions(RunSource(checkpoint, InferenceOptions(), False), choose_test_rows([store], FoldOptions())[0])
    )
    yaw, pitch, roll = Rotation.from_matrix(store["camera/head"]).as_euler("YXZ", degrees=True).T
    x, y, z = store["camera/origin"].T
    np.testing.assert_allclose(list(angles.values()), [-pitch, yaw, roll, np.degrees(np.arctan(np.hypot(x, y) / z))])
    angle = np.random.default_rng(0).uniform(-30, 30, 400)
    centres, errors, _ = binned(angle, np.where(angle > 25, np.nan, 2 * angle + 70))
    assert len(centres) > 5 and np.allclose(errors, 2 * centres + 70)


def test_a_paired_comparison_uses_common_keys_and_tests_over_subjects(run, store, build, tmp_path):
    raw = gazeprep.synthesize("eyediap", tmp_path / "raw", subjects=7, frames=11, recordings=1)
    ours, theirs = build("eyediap", raw, "ours"), build("eyediap", raw, "theirs", stride=5, subjects="2,3,4,5,6,7")
    worse = constant_run(store, tmp_path / "worse", pitchyaw=(1.2, 0), view="norm")
    result = gazeprep.evaluate(run, ours, against=worse, against_stores=theirs, out=tmp_path)
    (comparison,), ours = result.comparisons, gazeprep.open_store(ours)
    assert (comparison.common, comparison.only, comparison.better) == (12, (2, 6), (6, 0))
    assert comparison.wilcoxon_p == pytest.approx(2 / 2**6) and "p = 0.0312" in str(result)  # six signs, all alike
    guesses = in_camera(ours)[0], in_camera(ours, "norm", direction(1.2, 0))[0]
    expected = [degrees_between(guess, ours["camera/gaze"])[2:].mean() for guess in guesses]
    assert comparison.gaze_degrees == pytest.approx(expected, abs=1e-3)
    assert "no difference to test" in str(gazeprep.evaluate(run, ours, against=run, out=tmp_path))
    with pytest.raises(GazeprepError, match="no scored key in common"):
        gazeprep.evaluate(run, ours, against=run, against_stores=store, out=tmp_path)


def official_angles(raw, gaze_of):
    """From the release's own files, in their order, as the dataset's normalization defines them."""
    model = np.loadtxt(raw / "calibration/face_model.txt")
    centre = (model[[20, 23, 26, 29]].mean(axis=0) + model[[15, 19]].mean(axis=0)) / 2
    for subject in OFFICIAL_ORDER:
        for line in (raw / f"data/annotation_test/{subject}.csv").read_text().splitlines():
            frame, picture, *numbers = line.split(",")
            head = Rotation.from_rotvec([float(n) for n in numbers[:3]]).as_matrix()
            z = head @ centre + [float(n) for n in numbers[3:6]]
            y = np.cross(z, head[:, 0])
            gaze = gaze_of.get(f"xgaze/{subject}/test/{picture[:5]}/{int(frame[5:])}", -head[:, 2])
            x, y, z = (axis @ gaze / np.linalg.norm(axis) for axis in (np.cross(y, z), y, z))
            yield np.arcsin(-y), np.arctan2(-x, -z)


@pytest.mark.parametrize("framing", ["crop", "detected norm"])
def test_the_leaderboard_is_in_the_official_order_and_frame(store, build, xgaze_test, tmp_path, request, framing):
    raw, view, options = shutil.copytree(xgaze_test, tmp_path / "raw"), framing.split()[-1], {}
    (raw / "data/test/subject0049/frame0001/cam00.JPG").write_bytes(b"no picture")
    if framing != "crop":
        pack = request.getfixturevalue("detector_pack")
        options = {"detector": "insightface", "detector_model": pack, "landmarks": 5, "box": "keypoints"}
    tested = gazeprep.open_store(build("xgaze", raw, view, **options))
    run = constant_run(store, tmp_path / "run", view=view)
    board = gazeprep.evaluate(run, tested, leaderboard=tmp_path / "board.txt").leaderboard

    good = tested[f"{view}/status"] == 0
    gaze_of = dict(zip(tested["key"][good], GAZE @ tested[f"{view}/rotation"][good], strict=True))
    assert (board.lines, board.fallbacks) == (60, 60 - good.sum()) and 1 <= board.fallbacks < 10
    np.testing.assert_allclose(np.loadtxt(board.path, delimiter=","), list(official_angles(raw, gaze_of)), atol=1e-5)
    with pytest.raises(GazeprepError, match="exists already"):
        gazeprep.evaluate(run, tested, leaderboard=board.path)


def test_the_leaderboard_of_the_patch_release_is_the_models_own_answer(store, build, tmp_path):
    (tmp_path / "raw/test").mkdir(parents=True)
    for subject in OFFICIAL_ORDER:
        with h5py.File(tmp_path / f"raw/test/{subject}.h5", "w") as file:
            file["face_patch"], file["face_head_pose"] = np.zeros((1, 32, 32, 3), np.uint8), [[0.3, 0.4]]
            file["face_mat_norm"], file["frame_index"], file["cam_index"] = [HEAD.as_matrix()], [[0]], [[1]]
    run = constant_run(store, tmp_path / "run", view="norm")
    gazeprep.evaluate(run, build("xgaze", tmp_path / "raw", "patches"), leaderboard=tmp_path / "board.txt")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "board.txt", delimiter=","), [[0.1, -0.2]] * 15, atol=1e-6)


@pytest.mark.parametrize("lack", ["subjects", "cameras", "stride", "malformed_row", "pictures of subject0002"])
def test_the_leaderboard_refuses_a_partial_store(run, cluster, xgaze_test, tmp_path, lack):
    raw = shutil.copytree(xgaze_test, tmp_path / "raw")
    table = raw / "data/annotation_test/subject0002.csv"
    if lack == "malformed_row":
        table.write_text(table.read_text()[:-400])
    elif lack.startswith("pictures"):
        (raw / "data/test/subject0002/frame0000/cam03.JPG").unlink()
    selection = {"subjects": OFFICIAL_ORDER[1:], "cameras": "cam00", "stride": 2}
    partial = builder(cluster, tmp_path)("xgaze", raw, mode="crop", **{k: v for k, v in selection.items() if k == lack})
    with pytest.raises(GazeprepError, match=f"is partial.*{lack}"):
        gazeprep.evaluate(run, partial, leaderboard=tmp_path / "board.txt")
    assert not (tmp_path / "board.txt").exists()


@pytest.mark.parametrize(("options", "fault"), [({"mode": "norm"}, "view is norm"), ({"size": 48}, "size is 48")])
def test_another_view_or_size_is_refused_unless_forced(run, build, releases, options, fault):
    other = build("mpii", releases("mpii"), fault[:4], subjects="p01", **options)
    result = CliRunner().invoke(main, ["evaluate", str(run), str(other)])
    assert result.exit_code == 1 and fault in result.stderr and "--force" in result.stderr
    forced = CliRunner().invoke(main, ["evaluate", str(run), str(other), "--force"])
    assert "12 of 12 rows scored" in forced.stdout and fault in forced.stdout


def test_a_gt_run_takes_boxes_from_keypoints_but_not_the_detectors_own(run, store, build, releases, detector_pack):
    options = build_options(run, detector_pack, landmarks=5) | {"subjects": "p01"}
    alike = gazeprep.open_store(build("mpii", releases("mpii"), "alike", **options))
    larger = gazeprep.open_store(build("mpii", releases("mpii"), "larger", **options | {"box": "detector"}))
    gt, keypoints, detector = (np.diff(s["crop/bbox"][:, ::2]) for s in (store, alike, larger))
    assert np.median(keypoints / gt[12:24]) == pytest.approx(1, abs=0.1) and np.median(detector / gt[12:24]) > 1.1
    (score,) = gazeprep.evaluate(run, alike).scores
    assert score.scored == 12 and 0 < score.baselines["pnp_head"] < 15
    with pytest.raises(GazeprepError, match="detector is insightface, not gt"):
        gazeprep.evaluate(run, larger)


_DETECTED = Recipe("mpii", mode="crop", detector="insightface", detector_model="a", detector_checksum="1")


@pytest.mark.parametrize(
    ("view", "trained", "shown", "fault"),
    [
        ("crop", {}, {"square": "pad"}, "square"),
        ("crop", {}, {"box": "keypoints", "landmarks": 5}, "box"),
        ("crop", {}, {"detector_checksum": "2"}, "checksum"),
        ("crop", {}, {"detector_model": "renamed"}, None),
        ("crop", {}, {"mode": "both", "detector_checksum": "with landmarks"}, None),
        ("crop", {}, {"mode": "both", "detector_checksum": "2", "detector_model": "b"}, "detector model"),
        ("crop", {}, {"margin": 0.3, "codec": "jpeg", "box_noise": 0.2}, None),
        ("norm", {"mode": "norm"}, {"mode": "both", "square": "pad"}, None),
        ("norm", {"mode": "norm"}, {"mode": "norm", "landmarks": 5}, "landmarks"),
        ("norm", {"mode": "norm", "detector": "gt"}, {"mode": "norm"}, "detector"),
    ],
)
def test_what_counts_as_framed_otherwise(view, trained, shown, fault):
    a, b = (Preprocessing.of(replace(_DETECTED, **changes), view) for changes in (trained, shown))
    assert [fault in found for found in a.mismatches(b)] == [True] * bool(fault)
