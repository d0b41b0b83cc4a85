"""A lab's own data, from files with real codecs to the store."""

import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.status import Status
from support import rawfiles
from support.custom_files import (
    LENS,
    MILLISECONDS,
    SIZE,
    K,
    one_face,
    write_calibration,
    write_custom,
    write_phone_video,
    write_table,
)
from support.marks import assert_marks_land
from support.reading import assert_true_to, costs, read_all

BOX = {"box_x1": 100, "box_y1": 200, "box_x2": 260, "box_y2": 380}
GREY = np.full(SIZE[::-1], 128, np.uint8)
FOV_K = rawfiles.camera_matrix(180, 180, 179.5, 319.5)  # 90 degrees across 360 pixels


@pytest.fixture
def media(tmp_path):
    """A folder with a turned photograph and a phone video."""
    root = tmp_path / "lab"
    rawfiles.write_jpeg(root / "a.jpg", np.rot90(GREY), orientation=6)
    write_phone_video(root / "day 1" / "v.MOV", [GREY] * 6)
    return root


@pytest.mark.parametrize("degrees", [-90, 90, 180])
def test_marks_in_a_turned_phone_video_land_and_times_are_true(tmp_path, run_build, degrees):
    truth = write_custom(tmp_path / "raw", degrees)
    store = zarr.open_group(run_build(tmp_path / "raw" / "labels.csv", dataset="custom", size=160), mode="r")
    assert_marks_land(store, truth)
    np.testing.assert_allclose(store["time"][:], [*np.divide(MILLISECONDS, 1000), *[np.nan] * 3], atol=1e-9)


def test_real_video_and_photographs_through_the_detector(shared, detector_pack, run_build):
    options = {"detector": "insightface", "detector_model": detector_pack, "landmarks": 5}
    store = gazeprep.open_store(run_build(shared / "faces", dataset="custom", fov=60, stride=100, **options))
    assert store["recording"].tolist() == ["conversation.mp4"] * 5 + ["group.jpg", "portrait.jpg"]
    assert store["frame"].tolist() == [0, 100, 200, 300, 400, 0, 0]
    good = store["norm/status"] == 0
    assert good[-2:].all() and good.sum() >= 6 and (store["detection/score"][good] > 0.6).all()
    assert (np.diff(store["time"][:5]) > 3).all() and np.isnan(store["camera/gaze"]).all()
    assert store.image("norm/image", 6).std() > 20


def test_a_folder_gives_every_frame_and_k_from_the_upright_width(media):
    rawfiles.write_jpeg(media / ".hidden" / "b.jpg", GREY)
    (media / "notes.md").write_text("no picture")
    (media / "day 1" / "circle").symlink_to(media)
    read = read_all("custom", media, fov=90, stride=2)
    assert list(read.rows) == ["unknown/a.jpg/0/0", *(f"unknown/day 1%2Fv.MOV/0/{frame}" for frame in (0, 2, 4))]
    assert [row["position"] for row in read.rows.values()] == [-1, 0, 2, 4]
    assert (read.skipped, read.problems) == ({"stride": 3}, [])
    for row in read.rows.values():
        np.testing.assert_allclose(row["K"], FOV_K)


@pytest.mark.parametrize(("name", "rows"), [("a.jpg", 1), ("day 1/v.MOV", 6)])
def test_one_file_alone_with_a_calibration(media, name, rows):
    read = read_all("custom", media / name, calibration=write_calibration(media / "camera.yml"))
    assert len(read.rows) == rows
    for row in read.rows.values():
        assert (row["K"] == K).all() and (row["lens"] == LENS).all() and tuple(row["size"]) == SIZE
        assert read.release.root / row["media"] == media / name


@pytest.mark.parametrize("stated", [SIZE, None])
def test_a_calibration_for_another_orientation_is_not_used(media, run_build, stated):
    rawfiles.write_jpeg(media / "wide.jpg", GREY.T)
    table = write_table(media / "t.csv", [{"path": "a.jpg"} | BOX, {"path": "wide.jpg"} | BOX])
    path = run_build(table, dataset="custom", mode="crop", calibration=write_calibration(media / "c.xml", stated))
    assert gazeprep.open_store(path)["status"].tolist() == [Status.OK, Status.WRONG_SIZE]


def test_a_rows_own_intrinsics_come_before_the_options(media):
    write_calibration(media / "camera.yml")
    rows = [
        {"subject": "1", "fx": 500, "fy": 510, "cx": 170, "cy": 300, "fov_deg": 20},
        {"subject": "2", "calibration": "camera.yml", "fov_deg": 20},
        {"subject": "3", "fov_deg": 90},
        {"subject": "4"},
        {"subject": "5", "calibration": "absent.yml"},
        {"subject": "6", "calibration": "C:\\camera.yml"},
    ]
    table = write_table(media / "t.csv", [{"path": "a.jpg"} | row for row in rows])
    read = read_all("custom", table, fov=60)
    np.testing.assert_allclose([row["K"][0, 0] for row in read.rows.values()], [500, 610, 180, 180 * 3**0.5])
    lost = [(name, None, "unreadable_calibration", 1) for name in ("absent.yml", "camera.yml")]
    assert sorted(costs(read)) == lost
    assert ("t.csv", 5, "no_intrinsics", 1) in costs(read_all("custom", table))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--fov"),
        ({"fov": 1.05}, "between 2 and 170"),
        ({"fov": float("nan")}, "between 2 and 170"),
        ({"fov": 60, "calibration": "c.yml"}, "either"),
        ({"fov": 60, "subjects": "ann"}, "no subject ann"),
        ({"fov": 60, "name": "a/b"}, "letters, digits"),
        ({"fov": 60, "name": "MPII"}, "taken by an installed dataset"),
        ({"fov": 60, "subject_from": "folder"}, "finds no subject in a.jpg"),
        ({"fov": 60, "subject_from": "*_*"}, "pattern with one"),
        ({"fov": 60, "annotations": "updated"}, "does not apply"),
    ],
)
def test_wrong_usage(media, options, message):
    for raw in (media, media / "a.jpg", write_table(media / "t.csv", [{"path": "a.jpg"}])):
        with pytest.raises(UsageError, match=message):
            read_all("custom", raw, **options)


def test_what_is_not_data_is_refused_by_name(tmp_path):
    (tmp_path / "labels.xlsx").write_bytes(b"PK")
    for raw, message in (
        ("labels.xlsx", "not a readable workbook"),
        ("absent.csv", "does not exist"),
        ("", "no picture or video"),
    ):
        result = CliRunner().invoke(main, ["build", "custom", "--raw", str(tmp_path / raw), "--fov", "60"])
        assert result.exit_code == 1 and message in result.output and str(tmp_path / raw) in result.output


def test_a_folder_with_a_table_warns_that_it_goes_unread(media, caplog):
    write_table(media / "labels.csv", [{"path": "a.jpg"}])
    assert len(read_all("custom", media, fov=60).rows) == 7
    assert "labels.csv" in caplog.text


def test_keys_are_unique_and_lead_back_to_the_file(tmp_path):
    rng = np.random.default_rng(0)
    names = {"".join(rng.choice(["a", "/b", "%2F", "%", "é", " ", "\\", ".", "\n"], 5)) for _ in range(150)}
    names = {f"x{name}.png" for name in names} | {"xa/b.png", "xa%2Fb.png", "x\udcff.png"}
    for name in names:
        rawfiles.touch(tmp_path / name)
    read = read_all("custom", tmp_path, fov=60)
    assert {unquote(key.split("/")[1], errors="surrogateescape") for key in read.rows} == names
    assert all(key.count("/") == 3 and key.isprintable() for key in read.rows)


def test_no_absolute_path_reaches_the_store(media, tmp_path, run_build):
    outside = shutil.copy(media / "a.jpg", tmp_path / "outside.jpg")
    paths = [media / "a.jpg", outside, media / "gone.jpg", "/nowhere/secret/x.jpg", "C:\\secret\\x.jpg"]
    table = write_table(media / "t.csv", [{"path": path} | BOX for path in paths])
    store = gazeprep.open_store(run_build(table, dataset="custom", mode="crop", fov=60))
    assert store["recording"].tolist() == ["..%2Foutside.jpg", "a.jpg", "gone.jpg"]
    assert store["status"].tolist() == [Status.OK, Status.OK, Status.MISSING_FILE]
    assert {problem.line for problem in store.log.problems} >= {5, 6}
    told = str([store.attrs, store.log])
    assert tmp_path.name not in told and "secret" not in told


def test_bad_media_cost_only_their_own_rows(media, run_build):
    (media / "broken.mp4").write_bytes(b"not a video")
    (media / "photo.heic").write_bytes(b"not decodable")
    assert costs(read_all("custom", media, fov=60)) == [("broken.mp4", None, "unreadable", 1)]
    rows = [("a.jpg", ""), ("broken.mp4", 0), ("day 1\\v.mov", 5), ("day 1\\v.mov", 6), ("photo.heic", "")]
    table = write_table(media / "t.csv", [{"path": path, "frame": frame} | BOX for path, frame in rows])
    store = gazeprep.open_store(run_build(table, dataset="custom", mode="crop", fov=60))
    assert store["status"].tolist() == [0, Status.UNREADABLE, 0, Status.MISSING_FRAME, Status.UNREADABLE]


def test_extra_columns_reach_the_store_and_edits_reach_it_too(media, run_build):
    rows = [
        {"path": "a.jpg", "Eye Contact": "Yes", "light (lux)": "12.5", "note": "=1+1", "badge": "007", "split": "test"},
        {"path": "day 1/v.MOV", "Eye Contact": "", "light (lux)": "n/a", "note": "", "badge": "8", "split": "all"},
    ]
    options = {"dataset": "custom", "mode": "crop", "fov": 60, "stride": 3}
    store = gazeprep.open_store(run_build(write_table(media / "t.csv", [row | BOX for row in rows]), **options))
    np.testing.assert_array_equal(store["extra/eye_contact"], [1, np.nan, np.nan])
    np.testing.assert_array_equal(store["extra/light_lux"], [12.5, np.nan, np.nan])
    assert store["extra/note"].tolist() == ["=1+1", "", ""] and store["extra/badge"].tolist() == ["007", "8", "8"]
    assert store["split"].tolist() == ["test", "all", "all"]
    rows[0]["Eye Contact"] = "FALSE"
    store = gazeprep.open_store(run_build(write_table(media / "t.csv", [row | BOX for row in rows]), **options))
    assert store["extra/eye_contact"][0] == 0 and run_build.decoded == 1


def test_keypoints_alone_give_origin_head_and_gaze(tmp_path):
    faces = {f"unknown/{index}.jpg/0/0": one_face(index) for index in range(8)}
    rows = [
        {"path": key.split("/")[1]}
        | {name: cell for name, cell in cells.items() if name[-2] == "_" or "target" in name}
        for key, (_, cells) in faces.items()
    ]
    read = read_all("custom", write_table(tmp_path / "t.csv", rows), calibration=write_calibration(tmp_path / "c.yml"))
    assert_true_to(read, {key: one for key, (one, _) in faces.items()})


@pytest.mark.parametrize(("unit", "factor"), [("deg", 1), ("rad", np.pi / 180)])
def test_angles_follow_the_conventions(media, unit, factor):
    angles = {"gaze_yaw": 40, "gaze_pitch": 30, "head_roll": 15, "head_yaw": -25, "head_pitch": 10}
    cells = {f"{name}_{unit}": value * factor for name, value in angles.items()}
    (row,) = read_all("custom", write_table(media / "t.csv", [{"path": "a.jpg"} | cells]), fov=60).rows.values()
    np.testing.assert_allclose(np.degrees(rawfiles.gaze_angles(row["gaze"])), [30, 40])
    yaw, pitch, roll = (rawfiles.rodrigues(np.radians(turn)) for turn in ([0, -25, 0], [-10, 0, 0], [0, 0, 15]))
    np.testing.assert_allclose(row["head"], yaw @ pitch @ roll, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "stops", "warnings"),
    [
        (lambda one: {}, set(), set()),
        (lambda one: {"origin_y_mm": one.origin[1] + 150}, {"origin against the face in the picture"}, set()),
        (
            lambda one: dict(zip(("gaze_x", "gaze_y", "gaze_z"), -one.gaze, strict=True)),
            {"gaze against target"},
            {"gaze away from the camera"},
        ),
        (lambda one: {"head_rotvec_x_rad": 3}, set(), {"head away from the camera", "head away from upright"}),
    ],
)
def test_labels_in_another_frame_are_noticed(tmp_path, change, stops, warnings):
    rows = [{"path": f"{index}.jpg"} | cells | change(one) for index in range(6) for one, cells in [one_face(index)]]
    read = read_all("custom", write_table(tmp_path / "t.csv", rows), calibration=write_calibration(tmp_path / "c.yml"))
    assert (read.stops, read.warnings) == (stops, warnings)


def test_a_long_table_that_contradicts_itself_stops_as_a_whole(tmp_path, run_build):
    one, cells = one_face(0)
    backward = dict(zip(("gaze_x", "gaze_y", "gaze_z"), -one.gaze, strict=True))
    table = write_table(tmp_path / "t.csv", [{"path": f"{index}.jpg"} | cells | backward for index in range(1000)])
    calibration = write_calibration(tmp_path / "c.yml")
    assert "Failed: the rows fail" in str(gazeprep.check("custom", table, calibration=calibration))
    with pytest.raises(GazeprepError, match=r"the rows fail a self-check[\s\S]*gaze against target"):
        run_build(table, dataset="custom", calibration=calibration)


def test_a_video_listed_twice_without_frames_is_refused(media):
    table = write_table(media / "t.csv", [{"path": "day 1/v.MOV", "step": step} for step in range(3)])
    with pytest.raises(GazeprepError, match=r"t\.csv: line 2: .*column frame"):
        read_all("custom", table, fov=60)


def test_the_documented_reader_works_through_its_entry_point(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "adding-a-dataset.md").read_text(encoding="utf-8")
    (tmp_path / "mylab_reader.py").write_text(page.split("```python")[1].split("```")[0])
    rawfiles.write_text(tmp_path / "mylab-1.dist-info" / "METADATA", ["Name: mylab", "Version: 1"])
    entry_point = ["[gazeprep.datasets]", "mylab = mylab_reader:MyLab"]
    rawfiles.write_text(tmp_path / "mylab-1.dist-info" / "entry_points.txt", entry_point)
    monkeypatch.syspath_prepend(tmp_path)
    rawfiles.write_text(tmp_path / "raw" / "ann" / "gaze.txt", ["7 10 20 90 100 0 3 -4", "8 10 20"])
    read = read_all("mylab", tmp_path / "raw")
    np.testing.assert_allclose(read.rows["ann/desk/webcam/7"]["gaze"], [0, 0.6, -0.8])
    assert costs(read) == [("gaze.txt", 2, "malformed_row", 1)]


@pytest.mark.parametrize(
    ("subject_from", "subjects"),
    [
        ("folder", ["lab_a", "lab_b"]),
        ("file", ["P01_x_1", "P02_y_1"]),
        ("**/{subject}_*", ["P01", "P02"]),
        ("*/{subject}", ["ann", "bo"]),
    ],
)
def test_subjects_come_from_names(tmp_path, subject_from, subjects):
    files = ["lab_a/ann/P01_x_1.jpg", "lab_b/bo/P02_y_1.jpg"]
    for file in files:
        rawfiles.touch(tmp_path / file)
    for raw in (tmp_path, write_table(tmp_path / "t.csv", [{"path": file} for file in files])):
        for chosen in (subjects, subjects[1:]):
            read = read_all("custom", raw, fov=60, subject_from=subject_from, subjects=chosen)
            assert [row["subject"] for row in read.rows.values()] == chosen


def test_overlays_are_never_samples(media):
    shutil.copy(media / "a.jpg", overlay := media / "day 1" / "a.jpg.gaze.jpg")
    assert len(read_all("custom", media, fov=60).rows) == 7
    read = read_all("custom", write_table(media / "t.csv", [{"path": "a.jpg"}, {"path": overlay}]), fov=60)
    assert len(read.rows) == 1 and read.skipped == {"overlay": 1}
    with pytest.raises(GazeprepError, match="is an overlay"):
        read_all("custom", overlay, fov=60)


def test_two_labs_keep_their_subjects_apart(media, run_build):
    from gazeprep.store.command import command_for
    from gazeprep.training.options import FoldOptions
    from gazeprep.training.selection import training_spans

    def build(split, out, **options):
        table = write_table(media / f"{split}.csv", [{"path": "a.jpg", "subject": "P01", "split": split} | BOX])
        return gazeprep.open_store(run_build(table, out, "custom", mode="crop", fov=60, **options))

    ours, theirs = build("train", "ours", name="oslo"), build("test", "theirs", name="lima")
    assert (ours["key"][0], theirs["key"][0]) == ("oslo/P01/a.jpg/0/0", "lima/P01/a.jpg/0/0")
    assert "--name oslo" in command_for(ours.recipe) and ours.recipe.in_words().startswith("oslo:")
    with pytest.raises(GazeprepError, match="theirs has no training rows"):  # and P01 of oslo is not held out
        training_spans([ours, theirs], FoldOptions())
    assert build("train", "again", like=ours.path)["key"][0] == ours["key"][0]
    with pytest.raises(GazeprepError, match="name is oslo there"):
        build("train", "ours", name="lima")


def test_a_subject_is_one_person_in_any_spelling_across_stores(media, run_build):
    from support.training_kit import TINY

    def build(out, **splits):
        labels = BOX | {"path": "a.jpg", "gaze_pitch_deg": 1, "gaze_yaw_deg": 2}
        rows = [labels | {"subject": name, "split": split} for split in splits for name in splits[split]]
        return run_build(write_table(media / f"{out}.csv", rows), out, "custom", mode="crop", fov=60, name="oslo")

    first, second = build("first", train=["01", "02", "03", "06"]), build("second", train=["7"], test=["1"])
    gazeprep.train([first, second], out=media / "run", **TINY)
    (score,) = gazeprep.evaluate(media / "run", first, subjects="01,02").scores
    assert score.trained_on == ["02"]  # 01 is held out as 1
    (score,) = gazeprep.evaluate(media / "run", build("third", test=["3", "5"])).scores
    assert list(score.subjects) == ["5"]
