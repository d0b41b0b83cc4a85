import shutil

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError
from support.stores import arrays, assert_same_arrays, edit_field


def test_bad_pictures_and_rows_cost_only_themselves(mpii, run_build, cluster):
    clean = arrays(run_build(mpii, "clean"))
    pictures = sorted(mpii.glob("p00/*/*.jpg"))
    pictures[1].unlink()
    pictures[2].write_bytes(b"")
    pictures[5].write_bytes(pictures[5].read_bytes()[:-300])
    cv2.imwrite(str(pictures[6]), np.zeros((90, 160, 3), np.uint8))
    edit_field(mpii / "p02/p02.txt", 11, 25, "nan")
    path = run_build(mpii)
    built, card = arrays(path), gazeprep.info(path)

    bad = [1, 2, 5, 6]
    assert built["status"][bad].tolist() == built["norm/status"][bad].tolist() == [1, 2, 2, 3]
    for name in ("gaze", "pitchyaw", "head", "rotation", "warp", "bbox"):
        assert np.isnan(built[f"crop/{name}"][bad]).all()
    good = np.setdiff1d(range(35), bad)
    assert_same_arrays(*({name: values[good] for name, values in side.items()} for side in (built, clean)))
    assert len(gazeprep.GazeDataset(path)) == 31
    assert card.failed["crop"] == {"missing_file": 1, "unreadable": 2, "wrong_size": 1}
    expected = {("p02/p02.txt", 12), *((str(pictures[row].relative_to(mpii)), None) for row in bad)}
    assert {(problem["file"], problem["line"]) for problem in card.problems} == expected

    command = ["build", "mpii", "--raw", mpii, "--out", path, "--size", "32", "--scheduler", cluster]
    relaxed, strict = (CliRunner().invoke(main, [*map(str, command), *more]) for more in ([], ["--strict"]))
    assert (relaxed.exit_code, strict.exit_code) == (0, 1)
    assert "p02/p02.txt:12" in relaxed.stderr and "unreadable 2" in relaxed.stderr


def test_bad_videos_cost_only_themselves(releases, run_build, tmp_path):
    raw = shutil.copytree(releases("eve"), tmp_path / "eve")
    [train], [val], [test] = (list((raw / name).iterdir()) for name in ("train01", "val01", "test01"))
    shutil.copy(train / "webcam_c.mp4", train / "basler.mp4")  # half as many frames as its table has rows
    (val / "basler.mp4").write_bytes((val / "basler.mp4").read_bytes()[:2000])
    (test / "webcam_c.mp4").unlink()
    card = gazeprep.info(run_build(raw, dataset="eve"))
    assert card.good["crop"] == 12
    assert card.failed["crop"] == {"missing_file": 3, "unreadable": 6, "wrong_frame_count": 6}
    assert sorted(problem["samples"] for problem in card.problems) == [3, 6, 6]


def test_a_build_with_no_usable_sample_fails_and_leaves_nothing(mpii, run_build, tmp_path):
    for picture in mpii.rglob("*.jpg"):
        picture.write_text("<html>")
    with pytest.raises(GazeprepError, match=r"no usable sample.*36 unreadable.*p00/day01"):
        run_build(mpii)
    assert not list(tmp_path.glob("store*"))


def test_files_as_people_save_them_change_nothing(releases, run_build, tmp_path):
    raw = shutil.copytree(releases("xgaze"), tmp_path / "my données 数据" / "ETH XGaze")
    for file in list(raw.rglob("*.JPG")):
        (file.parent / f"._{file.name}").write_bytes(b"\0\5\26\7")
        (file.parent / "index.html").write_text("<html>")
        file.rename(file.with_suffix(".jpg"))
    for file in raw.rglob("*.csv"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    (raw.parent / "__MACOSX/ETH XGaze/data").mkdir(parents=True)
    assert_same_arrays(run_build(raw.parent, "é out", "xgaze"), run_build(releases("xgaze"), "clean", "xgaze"))


def contradict(raw, subject):
    for line in range(12):
        edit_field(raw / subject / f"{subject}.txt", line, 21, "400.0")


@pytest.mark.parametrize("bad", [12, 1])
def test_rows_that_are_kept_in_spite_of_bad_annotations_are_not_counted_as_lost(mpii, run_build, bad):
    run_build(mpii)
    contradict(mpii, "p01") if bad == 12 else edit_field(mpii / "p02/p02.txt", 3, 21, "what")
    card = gazeprep.info(run_build(mpii, keep_missing=True))
    assert card.rows == 36 and card.skipped == {} and [problem["samples"] for problem in card.problems] == [0]
    card = gazeprep.info(run_build(mpii, drop_missing=True))
    assert card.rows == 36 - bad and [problem["samples"] for problem in card.problems] == [bad]


def test_a_recording_that_contradicts_its_reader_loses_its_rows_and_many_stop_the_build(mpii, run_build, tmp_path):
    contradict(mpii, "p01")
    card, checked = gazeprep.info(run_build(mpii, "one")), gazeprep.check("mpii", mpii)
    assert card.subjects == {"p00": 12, "p02": 12} and card.skipped == {"failed_self_check": 12}
    assert card.problems[0]["file"] == "p01/p01.txt" and "face centre against head pose" in card.problems[0]["detail"]
    assert checked.ok and checked.samples == 24 and checked.subjects[1].lost == 12

    contradict(mpii, "p02")
    with pytest.raises(GazeprepError, match=r"24 of the 36 rows.*fail a self-check[\s\S]*p01"):
        run_build(mpii)
    assert not list(tmp_path.glob("store*")) and not gazeprep.check("mpii", mpii).ok


def test_a_store_keeps_its_rows_of_a_recording_that_fails_later(mpii, run_build):
    origins = gazeprep.open_store(run_build(mpii))["camera/origin"]
    contradict(mpii, "p01")
    assert (gazeprep.open_store(run_build(mpii))["camera/origin"] == origins).all() and run_build.decoded == 0
    with pytest.raises(GazeprepError, match="12 rows that"):
        run_build(mpii, overwrite=True)
    assert len(gazeprep.open_store(run_build(mpii, drop_missing=True))) == 24


def test_an_absent_subject_is_named(mpii, run_build):
    with pytest.raises(GazeprepError, match="no annotations of p07"):
        run_build(mpii, subjects="p00,p07")
