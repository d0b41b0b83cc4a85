"""A row is reused only if its media have the same content."""

import os
import shutil
import time

import h5py
import pytest
from PIL import Image

import gazeprep
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.errors import GazeprepError
from gazeprep.pipeline import planner, update
from gazeprep.pipeline.digests import row_digests
from support import rawfiles
from support.own_data import colours, paint, write_labels
from support.stores import arrays, assert_same_arrays, edit_field, file_states

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def reads(monkeypatch):
    """Collects the number of rows in each pass that reads media to compare them."""
    counts, divide = [], planner.divide
    monkeypatch.setattr(
        planner, "divide", lambda plan, rows, *more: counts.append(len(rows)) or divide(plan, rows, *more)
    )
    return counts


def black_out(pictures):
    for picture in pictures:
        Image.new("RGB", Image.open(picture).size).save(picture)


def test_a_retake_with_the_same_size_and_time_is_noticed(run_build, cluster, tmp_path, caplog):
    paint(picture := tmp_path / "lab/1.bmp", RED)
    table, old = write_labels(picture.parent, {"1.bmp": 10}), picture.stat()
    time.sleep(0.1)  # so that the build trusts its stamp
    copy = gazeprep.convert(run_build(table, dataset="custom", mode="crop"), tmp_path / "copy", scheduler=cluster)
    paint(picture, BLUE)
    os.utime(picture, ns=(old.st_atime_ns, old.st_mtime_ns))
    path = run_build(table, dataset="custom", mode="crop")
    assert colours(gazeprep.open_store(path)) == {"1.bmp": BLUE} and "0 added, 1 replaced, 0 removed" in caplog.text
    assert colours(gazeprep.open_store(gazeprep.convert(path, copy, scheduler=cluster))) == {"1.bmp": BLUE}


@pytest.mark.parametrize("dataset", ["mpii", "eve"])
def test_untouched_media_are_not_read_and_copies_are_read_once(dataset, releases, run_build, reads, tmp_path):
    raw = releases(dataset)
    time.sleep(0.1)
    before = file_states(path := run_build(raw, dataset=dataset))
    rows = len(gazeprep.open_store(path))
    run_build(raw, dataset=dataset)
    assert reads == []
    copy = shutil.copytree(raw, tmp_path / "copy")
    time.sleep(0.1)
    for source in (copy, copy, raw, copy.parent / "copy"):
        assert file_states(run_build(source, dataset=dataset)) == before
    assert reads == [rows]
    os.truncate(tmp_path / ".store.zarr.stamps", 100)
    assert file_states(run_build(raw, dataset=dataset)) == before and reads == [rows, rows]
    run_build(raw, dataset=dataset, recheck=True)
    assert reads == [rows] * 3


def test_a_replaced_video_redoes_its_rows(releases, run_build, tmp_path):
    raw = shutil.copytree(releases("eve"), tmp_path / "eve")
    run_build(raw, dataset="eve")
    shutil.copy(next(raw.glob("val01/*/webcam_c.mp4")), next(raw.glob("train01/*/webcam_c.mp4")))
    path = run_build(raw, dataset="eve")
    assert run_build.decoded == 3
    assert_same_arrays(path, run_build(raw, "fresh", "eve"))


def test_a_replaced_patch_redoes_its_row_alone(run_build, tmp_path):
    rawfiles.write_xgaze_patches(raw := tmp_path / "raw")
    run_build(raw, dataset="xgaze")
    with h5py.File(min(raw.rglob("*.h5")), "r+") as file:
        file["face_patch"][1] = 0
    path = run_build(raw, dataset="xgaze")
    assert run_build.decoded == 1
    assert_same_arrays(path, run_build(raw, "fresh", "xgaze"))


def test_a_resumed_build_does_not_keep_replaced_media(mpii, run_build, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(update, "Assembly", lambda *_: 1 / 0)
        run_build(mpii)
    black_out(sorted(mpii.glob("p01/*/*.jpg"))[:2])
    path = run_build(mpii)
    assert run_build.decoded == 2
    assert_same_arrays(path, run_build(mpii, "fresh"))


def test_a_blacked_out_copy_gets_no_faces_from_the_cache(mpii, releases, run_build, tmp_path, monkeypatch):
    monkeypatch.setenv("GAZEPREP_CACHE", str(tmp_path / "cache"))
    expected = arrays(whole := run_build(releases("mpii"), None))
    black_out(mpii.glob("p01/*/*.jpg"))
    with pytest.raises(GazeprepError, match=rf"{mpii} disagrees with {whole}, which was made from {releases('mpii')}"):
        run_build(mpii, None)
    part = gazeprep.open_store(run_build(mpii, None, subjects="p00,p01"))
    assert run_build.decoded == 12 and not part["crop/image"][12:].any() and part["crop/image"][:12].any()
    assert_same_arrays(whole, expected)
    run_build(mpii, None, accept_changes=True)
    assert not gazeprep.open_store(whole)["crop/image"][12:24].any()


def test_a_moved_folder_of_own_data_takes_its_rows_from_the_cache(run_build, tmp_path, monkeypatch):
    monkeypatch.setenv("GAZEPREP_CACHE", str(tmp_path / "cache"))
    paint(tmp_path / "lab/1.bmp", RED)
    first = run_build(write_labels(tmp_path / "lab", {"1.bmp": 10}), None, "custom", mode="crop")
    second = run_build((tmp_path / "lab").rename(tmp_path / "moved") / "labels.csv", None, "custom", mode="crop")
    assert first != second and run_build.decoded == 0
    assert_same_arrays(first, second)


def test_packed_bytes_do_not_depend_on_a_stores_history(mpii, run_build, tmp_path):
    run_build(mpii, "grown", subjects="p01")
    run_build(mpii, "grown")
    edit_field(mpii / "p01/p01.txt", 0, 24, "12.5")
    copy = shutil.copytree(mpii, tmp_path / "copy")
    stores = [run_build(mpii, "grown"), run_build(copy, "fresh"), run_build(copy, "forced", overwrite=True)]
    assert len({gazeprep.pack(store, store.with_suffix(".zip")).read_bytes() for store in stores}) == 1


def test_an_untouched_video_of_ones_own_is_not_read_for_its_frame_times(shared, tmp_path, monkeypatch):
    release = open_release("custom", shared / "faces/conversation.mp4", make_selection(fov=60))
    release.hints = tmp_path / "hints"
    first = release.read(*release.sources())
    monkeypatch.setattr("av.open", lambda *_, **__: 1 / 0)
    assert len(first) == 433 and (row_digests(release.read(*release.sources()))[0] == row_digests(first)[0]).all()
