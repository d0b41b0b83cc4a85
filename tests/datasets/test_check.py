import json
import shutil

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from support import rawfiles
from support.gazecapture_files import write_gazecapture
from support.rawfiles import EVE_CLIP, edit_line, set_fields


def run(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


def film(path, frames):
    rawfiles.write_video(path, [np.zeros((16, 16), np.uint8)] * frames, 30, "mpeg4")


def film_all(root):
    """Tiny videos, as long as their tables."""
    for video in root.rglob("*.mov"):
        film(video, 31)
    for video in root.rglob("*.mp4"):
        if video.with_suffix(".h5").exists():
            with h5py.File(video.with_suffix(".h5")) as file:
                film(video, len(file["face_o/data"]))


@pytest.mark.parametrize(
    ("dataset", "write", "samples", "missing"),
    [
        ("mpii", rawfiles.write_mpii, 12, 13),
        ("xgaze", rawfiles.write_xgaze, 36, 107),
        ("xgaze", rawfiles.write_xgaze_patches, 36, 107),
        ("eyediap", rawfiles.write_eyediap, 12, 14),
        ("eve", rawfiles.write_eve, 15, 51),
    ],
)
def test_a_sound_partial_copy_passes(tmp_path, dataset, write, samples, missing):
    write(tmp_path)
    film_all(tmp_path)
    text, report = run(dataset, "--raw", tmp_path), json.loads(run(dataset, "--raw", tmp_path, "--json").stdout)
    assert text.exit_code == 0 and text.stdout.endswith(f"OK: {samples} samples can be built.\n")
    assert (report["ok"], report["samples"], len(report["missing_subjects"])) == (True, samples, missing)
    assert report["problems"] == report["failures"] == report["warnings"] == report["unexpected_subjects"] == []


def test_what_is_missing_or_damaged_is_named_without_failing(tmp_path):
    rawfiles.write_mpii(tmp_path, ["p00", "p01", "p20"])
    (tmp_path / "p00/day01/0005.jpg").unlink()
    (tmp_path / "p00/day01/0043.jpg").rename(tmp_path / "p00/day01/0043.JPG")
    edit_line(tmp_path / "p00/p00.txt", 2, set_fields(" ", {20: "nan"}))
    for day in tmp_path.glob("p01/day*"):
        shutil.rmtree(day)
    result = gazeprep.check("mpii", tmp_path)
    first, second, _ = result.subjects
    assert (first.samples, first.lost, first.missing_media) == (4, 2, ["p00/day01/0005.jpg"])
    assert (second.samples, second.skipped, second.missing_media) == (0, {"no_pictures": 6}, [])
    assert result.ok and result.unexpected_subjects == ["p20"]
    for line in ("p00/p00.txt:2: field 21 is 'nan'", "p00: 6 of 2927 pictures", "p00/day01/0005.jpg", "p02, p03"):
        assert line in str(result)
    assert "Lost frames have" in str(result) and "no_pictures: the subject has annotations, but" in str(result)


@pytest.mark.parametrize(
    ("dataset", "write", "annotations", "media"),
    [
        ("mpii", rawfiles.write_mpii, "p00/p00.txt", "p00"),
        ("xgaze", rawfiles.write_xgaze, "data/annotation_train/subject0003.csv", "data/train/subject0003"),
        ("eve", rawfiles.write_eve, f"val02/{EVE_CLIP}/basler.h5", f"val02/{EVE_CLIP}/basler.mp4"),
        ("gazecapture", write_gazecapture, "00002/info.json", "00002"),
    ],
)
def test_media_without_their_annotation_file_are_a_problem(tmp_path, dataset, write, annotations, media):
    write(tmp_path)
    (tmp_path / annotations).unlink()
    (problem,) = gazeprep.check(dataset, tmp_path).problems
    assert (problem.file, problem.reason) == (media, "unreadable_annotations")
    assert problem.detail.endswith(f"{annotations.rpartition('/')[2]} is missing")


def test_a_build_records_a_subject_without_info_json(tmp_path, run_build):
    write_gazecapture(tmp_path / "raw", count=2, pictures=True)
    (tmp_path / "raw/00002/info.json").unlink()
    store = gazeprep.open_store(run_build(tmp_path / "raw", dataset="gazecapture", mode="crop"))
    assert [(it.subject, it.reason) for it in store.log.problems] == [("00002", "unreadable_annotations")]
    assert not gazeprep.check("gazecapture", tmp_path / "raw", split="test").problems  # 00002 is for training


def test_expectations_follow_the_selection(tmp_path):
    rawfiles.write_eyediap(tmp_path / "eyediap")
    result = gazeprep.check("eyediap", tmp_path, protocol="cs-clean", subjects="1,2,12")
    assert result.missing_subjects == ["2"]  # 12 has no screen recordings
    assert result.subjects[0].shortfalls == ["1_A_CS_S (vga) is missing"]
    rawfiles.write_eve(tmp_path / "eve")
    (tmp_path / "eve/val02" / EVE_CLIP / "basler.mp4").unlink()
    result = gazeprep.check("eve", tmp_path, split="val", cameras="basler,webcam_r")
    (report,) = result.subjects
    assert report.shortfalls == ["1 of 31 clips have basler.h5", "0 of 31 clips have webcam_r.h5"]
    assert (report.lost, report.missing_media) == (3, [f"val02/{EVE_CLIP}/basler.mp4"])
    assert result.missing_subjects == ["val01", "val03", "val04", "val05"] and not result.ok


def test_a_confirmed_contradiction_fails_and_an_unverified_one_warns(tmp_path):
    rawfiles.write_xgaze(tmp_path)
    cameras = tmp_path / "calibration" / "cam_calibration"
    shutil.copyfile(cameras / "cam00.xml", cameras / "cam04.xml")
    warned = run("xgaze", "--raw", tmp_path)
    assert warned.exit_code == 0 and "cost no sample (3):\n  subject0000/train/cam04" in warned.stdout
    rawfiles.write_xgaze_cameras(cameras, focal_scale=0.25)
    failed = run("xgaze", "--raw", tmp_path)
    assert failed.exit_code == 1 and 'samples (3):\n  subject0000/train: the check "face model' in failed.stdout
    as_json = run("xgaze", "--raw", tmp_path, "--json")
    assert as_json.exit_code == 1 and len(json.loads(as_json.stdout)["failures"]) == 3


def test_videos_are_compared_with_their_tables(tmp_path):
    rawfiles.write_eyediap(tmp_path)
    rawfiles.write_eve(tmp_path / "eve", ["val02"], ["webcam_c"])
    film_all(tmp_path)
    film(tmp_path / "Data/1_A_CS_M/rgb_vga.mov", 15)
    film(tmp_path / "Data/1_A_FT_S/rgb_vga.mov", 40)
    (tmp_path / "Data/10_A_CS_S/rgb_vga.mov").write_text("<html>")
    first, tenth = gazeprep.check("eyediap", tmp_path).subjects
    assert first.odd_videos == [
        "Data/1_A_CS_M/rgb_vga.mov has 15 frames, but its labels are for 31 (2 samples lost)",  # frames 20 and 30
        "Data/1_A_FT_S/rgb_vga.mov has 40 frames, but its labels are for 31 (0 samples lost)",
    ]
    assert (first.samples, tenth.samples, tenth.lost) == (6, 0, 4) and "not a video" in tenth.odd_videos[0]
    film(tmp_path / "eve/val02" / EVE_CLIP / "webcam_c.mp4", 13)
    result = gazeprep.check("eve", tmp_path)
    assert "has 13 frames, but its labels are for 12 (2 samples lost)" in str(result) and not result.ok


@pytest.mark.parametrize(
    ("dataset", "write", "picture", "source"),
    [
        ("mpii", rawfiles.write_mpii, "p00/day01/0006.jpg", "darus-3240"),
        ("xgaze", rawfiles.write_xgaze, "data/test/subject0001/frame0606/cam00.JPG", "ait.ethz.ch/xgaze"),
    ],
)
def test_pictures_without_annotation_and_the_source_of_missing_parts(tmp_path, dataset, write, picture, source):
    write(tmp_path)
    rawfiles.touch(tmp_path / picture)
    result = gazeprep.check(dataset, tmp_path, stride=2)
    assert f"Pictures without annotation (1):\n  {picture}" in str(result) and source in str(result)


def test_exit_status_of_wrong_input(tmp_path):
    rawfiles.write_mpii(tmp_path)
    assert run("mpii", "--raw", tmp_path, "--subjects", "p99").exit_code == 2
    wrong, nothing = run("eve", "--raw", tmp_path), run("mpii", "--raw", tmp_path, "--subjects", "p09")
    assert wrong.exit_code == 1 and "is MPIIFaceGaze" in wrong.stderr
    assert nothing.exit_code == 1 and "no sample can be built" in nothing.stdout
