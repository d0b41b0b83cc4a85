import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError, StoreError
from gazeprep.pipeline import update
from support.stores import arrays, assert_same_arrays, edit_field, file_states, flip_byte


def test_the_same_build_rewrites_nothing_even_after_moves(mpii, run_build, tmp_path):
    before = file_states(run_build(mpii))
    assert run_build.decoded == 36
    assert file_states(run_build(mpii)) == before
    copy = shutil.copytree(tmp_path / "store.zarr", tmp_path / "copy")
    before = file_states(copy)
    assert file_states(run_build(mpii.rename(tmp_path / "moved é 数据"), "copy", recheck=True)) == before


def test_only_changed_rows_are_decoded_and_other_shards_are_linked(mpii, run_build):
    before = file_states(run_build(mpii))
    edit_field(mpii / "p01/p01.txt", 0, 24, "12.5")
    after = file_states(path := run_build(mpii))
    assert run_build.decoded == 1
    assert [name for name in after if name.startswith("crop/image/c") and after[name] != before[name]] == [
        "crop/image/c.3.0.0.0"
    ]
    assert_same_arrays(path, run_build(mpii, "fresh"))


def test_a_changed_calibration_redoes_its_subject(mpii, run_build):
    import scipy.io

    run_build(mpii)
    camera = scipy.io.loadmat(file := mpii / "p02/Calibration/Camera.mat")
    scipy.io.savemat(file, {"cameraMatrix": camera["cameraMatrix"], "distCoeffs": camera["distCoeffs"] * 1.01})
    run_build(mpii)
    assert run_build.decoded == 12


def test_unreadable_rows_are_tried_again(mpii, run_build):
    picture = sorted(mpii.glob("p00/*/*.jpg"))[3]
    content = picture.read_bytes()
    picture.write_bytes(content[:900])
    before = file_states(run_build(mpii))
    assert file_states(run_build(mpii)) == before
    picture.write_bytes(content)
    path = run_build(mpii)
    assert run_build.decoded == 1 and not gazeprep.info(path).problems
    assert_same_arrays(path, run_build(mpii, "fresh"))


def test_subjects_can_arrive_and_leave_one_at_a_time(mpii, releases, run_build, tmp_path):
    later = (mpii / "p00").rename(tmp_path / "p00")
    run_build(mpii)
    later.rename(mpii / "p00")
    shutil.rmtree(mpii / "p01")  # deleted to make room
    for pictures in (mpii / "p02").glob("day*"):
        shutil.rmtree(pictures)
    path = run_build(mpii)
    assert run_build.decoded == 12 and not gazeprep.info(path).skipped
    assert_same_arrays(path, run_build(releases("mpii"), "fresh"))


def test_a_selection_may_grow_but_not_shrink(mpii, run_build):
    run_build(mpii, subjects="p01")
    path = run_build(mpii, subjects="p00,p01")
    assert run_build.decoded == 12 and len(gazeprep.open_store(path)) == 24
    with pytest.raises(GazeprepError, match="subjects is p00,p01 there, not p00"):
        run_build(mpii, subjects="p00")


def test_default_names_share_rows_between_selections(mpii, run_build, tmp_path, monkeypatch):
    monkeypatch.setenv("GAZEPREP_RAW", str(mpii.parent))
    monkeypatch.setenv("GAZEPREP_CACHE", str(tmp_path / "cache"))
    part, whole = run_build(None, None, subjects="p01"), run_build(None, None)
    assert run_build.decoded == 24
    assert part != whole and whole.parent == tmp_path / "cache" and len(gazeprep.open_store(part)) == 12


def test_another_recipe_is_refused_until_overwrite(mpii, run_build):
    before = file_states(path := run_build(mpii))
    with pytest.raises(GazeprepError, match=r"mode is both there, not crop; size is 32 there, not 48.*--overwrite"):
        run_build(mpii, size=48, mode="crop")
    assert file_states(path) == before
    assert gazeprep.open_store(run_build(mpii, size=48, overwrite=True))["crop/image"][0].shape == (48, 48, 3)


def test_a_failed_overwrite_keeps_the_old_store(mpii, run_build):
    before = file_states(path := run_build(mpii))
    for picture in mpii.rglob("*.jpg"):
        picture.write_bytes(b"")
    with pytest.raises(GazeprepError, match="no usable sample"):
        run_build(mpii, overwrite=True)
    assert file_states(path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_other_folders_are_never_touched(mpii, run_build, tmp_path, overwrite):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").write_text("words")
    with pytest.raises(GazeprepError, match=r"not a gazeprep store \(it holds draft.tex\)"):
        run_build(mpii, "thesis", overwrite=overwrite)
    assert [entry.name for entry in (tmp_path / "thesis").iterdir()] == ["draft.tex"]


def test_an_open_reader_never_gets_mixed_rows(mpii, run_build):
    later = (mpii / "p00").rename(mpii.parent / "p00")
    path = run_build(mpii)
    store, dataset = gazeprep.open_store(path), gazeprep.GazeDataset(path)
    first = dataset[0]
    later.rename(mpii / "p00")  # every row moves down by twelve
    run_build(mpii)
    assert dataset[0]["image"].equal(first["image"]) and dataset[0]["key"] == first["key"]
    for read in (lambda: dataset[20], lambda: store["crop/gaze"]):
        with pytest.raises(StoreError, match="replaced"):
            read()


def swap(a, b):
    a.rename(parked := a.with_name("parked"))
    b.rename(a)
    parked.rename(b)


@pytest.mark.parametrize(
    ("damage", "shards"),
    [
        (lambda images: flip_byte(images / "c.2.0.0.0"), [2]),
        (lambda images: flip_byte(images / "c.2.0.0.0", -9), [2]),
        (lambda images: (images / "c.2.0.0.0").write_bytes(b""), [2]),
        (lambda images: (images / "c.8.0.0.0").unlink(), [8]),
        (lambda images: swap(images / "c.1.0.0.0", images / "c.5.0.0.0"), [1, 5]),
    ],
)
def test_damaged_shards_are_errors_then_named_then_repaired(mpii, run_build, damage, shards):
    expected = arrays(path := run_build(mpii))
    assert gazeprep.verify(path).ok
    damage(path / "crop/image")
    with pytest.raises(StoreError, match=f"crop/image/c.{shards[0]}.0.0.0"):
        gazeprep.GazeDataset(path)[4 * shards[0]]
    result = CliRunner().invoke(main, ["verify", str(path)])
    named = [line.split()[0] for line in result.stdout.splitlines() if "(rows" in line]
    assert result.exit_code == 1 and named == [f"crop/image/c.{shard}.0.0.0" for shard in shards]
    assert_same_arrays(run_build(mpii), expected)
    assert run_build.decoded == 4 * len(shards) and gazeprep.verify(path).ok


def test_a_flipped_byte_in_any_file_is_found(mpii, run_build):
    path, rng = run_build(mpii, mode="crop", shard_size=32), np.random.default_rng(0)
    for file in sorted(path.glob("*/**/*.*")):
        original = file.read_bytes()
        flip_byte(file, rng.integers(len(original)))
        assert str(file.relative_to(path)) in [damage.file for damage in gazeprep.verify(path).damaged]
        file.write_bytes(original)


@pytest.mark.parametrize("name", ["crop/gaze/c.0.0", "subject/c.0", "digest/c.0", "log/zarr.json", "norm/zarr.json"])
def test_lost_labels_and_metadata_are_repaired(mpii, run_build, name):
    expected = arrays(path := run_build(mpii))
    (path / name).unlink()
    assert_same_arrays(run_build(mpii), expected)
    assert gazeprep.verify(path).ok


def test_own_files_in_one_folder_get_their_own_default_stores(mpii, run_build, tmp_path, monkeypatch, detector_pack):
    monkeypatch.setenv("GAZEPREP_CACHE", str(tmp_path / "cache"))
    options = {"fov": 60, "mode": "crop", "detector": "insightface", "detector_model": detector_pack}
    pictures = sorted(mpii.glob("p00/day01/*.jpg"))[:2]
    stores = [gazeprep.open_store(run_build(picture, None, "custom", **options)) for picture in pictures]
    assert [store["recording"].tolist() for store in stores] == [[picture.name] for picture in pictures]
    assert stores[0].path != stores[1].path


def test_good_rows_are_not_traded_for_missing_files(mpii, run_build, tmp_path):
    expected = arrays(path := run_build(mpii))
    (path / "camera/screen_target/c.0.0").unlink()
    (mpii / "p01/day01").rename(tmp_path / "away")
    with pytest.raises(GazeprepError, match=r"p01: 6 rows of day01\nSome of them are damaged"):
        run_build(mpii)
    (tmp_path / "away").rename(mpii / "p01/day01")
    assert_same_arrays(run_build(mpii), expected)


def interrupted(run_build, monkeypatch, raw):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(update, "Assembly", lambda *_: 1 / 0)
        run_build(raw)


def test_a_resumed_update_repairs_a_shard_it_had_linked(mpii, run_build, monkeypatch):
    path = run_build(mpii, subjects="p00")
    interrupted(run_build, monkeypatch, mpii)
    with (path / "crop/image/c.0.0.0.0").open("r+b") as file:  # in place, so that the link has it too
        file.write(b"rot")
    assert not gazeprep.verify(path).ok
    assert gazeprep.verify(run_build(mpii)).ok and run_build.decoded == 4


def test_an_interrupted_builds_subjects_are_not_dropped_unasked(mpii, run_build, monkeypatch, tmp_path):
    interrupted(run_build, monkeypatch, mpii)
    (mpii / "p00").rename(tmp_path / "away")
    with pytest.raises(GazeprepError, match=r"interrupted build .* has 12 rows .*\n  p00"):
        run_build(mpii)
    (tmp_path / "away").rename(mpii / "p00")
    assert len(gazeprep.open_store(run_build(mpii))) == 36 and run_build.decoded == 0


def test_a_restored_store_is_no_longer_taken_for_damaged(mpii, run_build):
    shard = run_build(mpii) / "crop/image/c.0.0.0.0"
    for verdict in (False, True):
        flip_byte(shard)
        assert gazeprep.verify(shard.parents[2]).ok == verdict
    run_build(mpii)
    assert run_build.decoded == 0


def test_without_hard_links_an_update_needs_room_for_all_its_shards(mpii, run_build, monkeypatch):
    run_build(mpii, subjects="p00,p01", size=128, shard_size=4)
    one_subject = 12 * 2 * 128 * 128 * 3
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * one_subject))

    def refuse(*_):
        raise PermissionError

    with monkeypatch.context() as exfat, pytest.raises(GazeprepError, match=r"needs about 3\.\d+MB"):
        exfat.setattr(os, "link", refuse)
        run_build(mpii, size=128, shard_size=4)
    assert len(gazeprep.open_store(run_build(mpii, size=128, shard_size=4))) == 36
