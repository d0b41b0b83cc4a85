"""Gaze360's reader, on files written from the dataset's description."""

import shutil

import numpy as np
import pytest

import gazeprep
from gazeprep.datasets.manifest import load_manifest
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import gaze_to_pitchyaw
from support.gaze360_files import FOCAL, edit_metadata, write_gaze360
from support.rawfiles import touch, write_jpeg
from support.reading import assert_true_to, costs, read_all

TEST = {"rec_022": "test"}


def gaze_dir(pitch, yaw):
    pitch, yaw = np.radians([pitch, yaw])
    return [np.cos(pitch) * np.sin(yaw), np.sin(pitch), -np.cos(pitch) * np.cos(yaw)]


def frames(read):
    return sorted({int(row["frame"]) for row in read.rows.values()})


def test_two_real_labels_give_their_published_angles(tmp_path):
    real = {130: [0.4538407, 0.0577890, -0.8892070], 131: [-0.7773250, -0.2910137, 0.5577426]}
    write_gaze360(tmp_path, TEST, 2, gazes=real, faceless=[131])
    read = read_all("gaze360", tmp_path, protocol="full-360")
    angles = [gaze_to_pitchyaw(read.rows[f"rec_022/000000/1/{frame}"]["gaze"]) for frame in real]
    np.testing.assert_allclose(angles, [[0.0578212, 0.4719235], [-0.2952863, -2.1931810]], atol=2e-7)
    assert not (read.stops or read.warnings or read.problems)


@pytest.mark.parametrize(
    ("subset", "expected"),
    [
        ("", [0, 1, 2, 3, 4, 5]),
        ("front-180", [0, 1, 2, 3, 4]),
        ("front-40-yaw", [0, 1, 2, 3]),
        ("front-40-pitch-yaw", [0, 1, 2]),
        ("front-40-cone", [0, 1]),
    ],
)
def test_each_protocol_has_its_rule_and_its_box(tmp_path, subset, expected):
    angles = [(0, 0), (0, -19.9), (18, 18), (-60, 19), (5, 89), (0, -91), (0, 0)]
    gazes = {130 + number: gaze_dir(*pair) for number, pair in enumerate(angles)}
    write_gaze360(tmp_path, TEST, 7, gazes=gazes, faceless=[130], unused=[136])
    heads = read_all("gaze360", tmp_path, protocol=subset or "full-360")
    faces = read_all("gaze360", tmp_path, protocol=f"faces-{subset}" if subset else None)
    assert frames(heads) == [130 + number for number in expected] and frames(faces) == frames(heads)[1:]
    assert {tuple(row["bbox"].round(6)) for row in heads.rows.values()} == {(-0.5, -0.5, 280.5, 299.5)}
    assert {tuple(row["bbox"].round(6)) for row in faces.rows.values()} == {(59.5, 49.5, 229.5, 229.5)}
    assert (faces.skipped["unused"], faces.skipped["no_face_box"], faces.skipped.total()) == (
        2,
        2,
        14 - len(faces.rows),
    )


def test_unused_frames_come_only_as_unlabelled_context(tmp_path):
    write_gaze360(tmp_path, TEST | {"rec_000": "unused"}, 3, unused=[130, 132])
    rows = read_all("gaze360", tmp_path, protocol="clips").rows.values()
    assert {(row["subject"], row["split"]) for row in rows} == {("rec_022", "test")} and len(rows) == 6
    assert all(np.isnan([row["gaze"], row["target"]]).all() == (row["frame"] != 131) for row in rows)


def test_splits_are_the_files_own_and_sensors_select(tmp_path):
    write_gaze360(tmp_path, {"rec_001": "test", "rec_002": "train"})
    rows = read_all("gaze360", tmp_path, split="test", cameras="3").rows
    assert set(rows) == {f"rec_001/000007/3/{frame}" for frame in (130, 131, 132)}


def test_the_manifest_has_the_published_recordings():
    manifest = load_manifest("gaze360")
    assert [len(members) for members in manifest.splits.values()] == [57, 8, 15]
    assert all(manifest.folds(protocol) == (manifest.splits["test"],) for protocol in manifest.protocols)


def test_the_focal_length_comes_from_the_targets_or_else_from_the_faces(tmp_path):
    write_gaze360(tmp_path, count=45)

    def spoil(every):
        def change(variables):
            variables["target_pos2d"][::every] = np.random.default_rng(0).random((270, 2))[::every]

        edit_metadata(tmp_path, change)
        [focal] = {row["K"][1, 1] for row in read_all("gaze360", tmp_path).rows.values()}
        return focal, [check.name for check in gazeprep.check("gaze360", tmp_path).warnings]

    assert spoil(every=40) == (FOCAL, [])
    focal, warnings = spoil(every=1)
    assert focal == pytest.approx(170 * 2.07 / 0.15, rel=0.02) and warnings == ["fitted camera against targets"]


def test_number_types_change_no_row(tmp_path):
    truth = write_gaze360(tmp_path)

    def change(variables):
        for name, values in variables.items():
            if values.dtype.kind in "if":
                variables[name] = values.astype(np.uint8 if values.dtype.kind == "i" else np.float32).T

    edit_metadata(tmp_path, change)
    read = read_all("gaze360", tmp_path)
    assert_true_to(read, truth)
    assert not (read.stops or read.warnings)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("gaze_dir", np.nan, "non_finite"),
        ("gaze_dir", 0, "malformed_row"),
        ("person_head_bbox", -1, "malformed_row"),
        ("person_eyes3d", 0, "impossible_pose"),
        ("person_identity", -1, "malformed_row"),
        ("split", 9, "malformed_row"),
        ("split", 2, "conflicting_rows"),
    ],
)
def test_a_bad_row_costs_itself(tmp_path, field, value, reason):
    truth = write_gaze360(tmp_path, count=6)

    def change(variables):
        variables[field].reshape(len(truth), -1)[0] = value

    edit_metadata(tmp_path, change)
    read = read_all("gaze360", tmp_path)
    assert_true_to(read, truth, lost=["rec_001/000007/3/130"])
    assert costs(read) == [("metadata.mat", None, reason, 1)] and not read.stops


@pytest.mark.parametrize(
    ("field", "factor", "stops", "warnings"),
    [
        ("gaze_dir", 1.0005, {"gaze's length against 1"}, set()),
        ("gaze_dir", [-1, 1, 1], set(), {"gaze against eyes and target"}),
        ("person_eyes2d", 3382, set(), {"eyes outside the head box"}),
    ],
)
def test_self_checks_notice_another_convention(tmp_path, field, factor, stops, warnings):
    write_gaze360(tmp_path)
    edit_metadata(tmp_path, lambda variables: variables.update({field: variables[field] * factor}))
    read = read_all("gaze360", tmp_path)
    assert (read.stops, read.warnings) == (stops, warnings)
    assert all(0 < row["K"][0, 2] < 281 for row in read.rows.values())  # or crops would be labelled as far off the axis


def test_check_compares_a_whole_file_with_the_published_counts(tmp_path, monkeypatch):
    write_gaze360(tmp_path, faceless=[130])
    expected = load_manifest("gaze360").expected
    for key, value in {"rows": 18, "all": {"test": 6}, "faces": {"val": 4}}.items():
        monkeypatch.setitem(expected, key, value)
    assert not gazeprep.check("gaze360", tmp_path).warnings
    expected["faces"]["val"] = 6
    assert [check.value for check in gazeprep.check("gaze360", tmp_path).warnings] == [2]


def test_a_partial_copy_and_another_metadata_file(tmp_path):
    write_gaze360(tmp_path)
    shutil.rmtree(tmp_path / "imgs" / "rec_001")
    touch(tmp_path / "imgs/rec_022/head/000007/000500.jpg")
    result = gazeprep.check("gaze360", tmp_path)
    assert [it.unannotated_pictures for it in result.subjects] == [[], ["imgs/rec_022/head/000007/000500.jpg"], []]
    assert (result.samples, result.subjects[0].skipped, len(result.missing_subjects)) == (12, {"no_pictures": 6}, 77)
    edit_metadata(tmp_path, lambda variables: variables.pop("gaze_dir"))
    with pytest.raises(GazeprepError, match=r"metadata\.mat: .* has no gaze_dir"):
        gazeprep.check("gaze360", tmp_path)


@pytest.mark.parametrize("options", [{"mode": "both"}, {"mode": "norm"}, {"eyes": "60x36"}])
def test_normalized_views_need_a_detector(tmp_path, options):
    with pytest.raises(UsageError, match="no head poses"):
        gazeprep.build("gaze360", tmp_path, tmp_path / "store", **options)


def test_a_picture_may_be_one_pixel_off_its_box(tmp_path, run_build):
    write_gaze360(tmp_path / "raw", TEST, 2, pictures=True)
    for frame, shape in ((130, (301, 280)), (131, (224, 224))):
        write_jpeg(tmp_path / f"raw/imgs/rec_022/head/000000/000{frame}.jpg", np.zeros(shape, np.uint8))
    assert gazeprep.info(run_build(tmp_path / "raw", dataset="gaze360")).failed == {"crop": {"wrong_size": 1}}
