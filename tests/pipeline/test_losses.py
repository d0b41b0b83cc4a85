"""An update never gives up, unasked, what cannot be made again."""

import shutil

import numpy as np
import pytest
from PIL import Image

import gazeprep
from gazeprep import revisions
from gazeprep.errors import GazeprepError
from gazeprep.pipeline import update
from gazeprep.synth import VideoWriter
from support.own_data import HEADER, colours, paint, write_labels
from support.stores import arrays, assert_same_arrays, file_states

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def subjects(path):
    return sorted(set(gazeprep.open_store(path)["subject"]))


@pytest.mark.parametrize("place", ["elsewhere", "same folder", "hints lost"])
def test_a_toy_release_does_not_replace_the_real_subjects(mpii, run_build, tmp_path, place):
    before = file_states(path := run_build(mpii))
    toy = mpii if place == "same folder" else tmp_path / "toy"
    shutil.rmtree(mpii)
    gazeprep.synthesize("mpii", toy, subjects=1, frames=12, scale=0.2, seed=9)
    if place == "hints lost":
        (tmp_path / ".store.zarr.stamps").unlink()
    with pytest.raises(GazeprepError, match=rf"{toy} disagrees with {path}(.|\n)*p00: \d+ rows"):
        run_build(toy)
    with pytest.raises(GazeprepError, match=r"p01: 12 rows of day01, day03\n  p02: 12 rows(.|\n)*--drop-missing"):
        run_build(toy, overwrite=True, accept_changes=True)
    assert file_states(path) == before


def test_overwrite_does_not_drop_the_only_copy(mpii, releases, run_build, caplog):
    expected = arrays(path := run_build(mpii))
    shutil.rmtree(mpii / "p00")
    for options in ({}, {"codec": "zstd"}, {"subjects": "p01"}, {"stride": 2}, {"size": 48, "keep_missing": True}):
        with pytest.raises(GazeprepError, match=r"has 12 rows that .* can no longer give:\n  p00: 12 rows"):
            run_build(mpii, overwrite=True, **options)
    with pytest.raises(GazeprepError, match="has 36 rows that"):
        run_build(releases("eve"), dataset="eve", overwrite=True)
    assert_same_arrays(run_build(mpii, overwrite=True, keep_missing=True), expected)
    assert run_build.decoded == 24
    run_build(mpii, overwrite=True, drop_missing=True, codec="zstd")
    assert subjects(path) == ["p01", "p02"] and "0 added, 24 replaced, 12 removed" in caplog.text


def test_overwrite_drops_unasked_what_the_raw_data_can_give_again(mpii, run_build):
    run_build(mpii)
    assert len(gazeprep.open_store(run_build(mpii, subjects="p01", stride=2, overwrite=True))) == 6


def test_rows_that_cut_annotations_no_longer_list_need_a_choice(mpii, run_build, caplog):
    expected = arrays(run_build(mpii))
    lines = (mpii / "p01/p01.txt").read_text().splitlines(keepends=True)
    (mpii / "p01/p01.txt").write_text("".join(lines[:3] + lines[5:]))
    with pytest.raises(GazeprepError, match=r"p01: 2 rows of day01\n.*--keep-missing.*--drop-missing"):
        run_build(mpii)
    assert_same_arrays(run_build(mpii, keep_missing=True), expected)
    path = run_build(mpii, drop_missing=True)
    assert "0 added, 0 replaced, 2 removed" in caplog.text
    assert_same_arrays(path, run_build(mpii, "fresh"))


def test_a_deleted_picture_keeps_its_row_and_a_damaged_one_is_refused(mpii, run_build):
    before = file_states(path := run_build(mpii))
    picture = sorted(mpii.glob("p01/*/*.jpg"))[3]
    picture.write_bytes(picture.read_bytes()[:900])
    for overwrite in (False, True):
        with pytest.raises(GazeprepError, match=r"1 good rows whose media are now damaged:\n  p01"):
            run_build(mpii, overwrite=overwrite)
    picture.unlink()
    assert file_states(run_build(mpii)) == before
    assert gazeprep.info(run_build(mpii, drop_missing=True)).failed["crop"] == {"missing_file": 1}
    assert file_states(path) != before


def test_rows_of_an_earlier_revision_are_not_mixed_with_new_ones(mpii, run_build, monkeypatch):
    run_build(mpii)
    shutil.rmtree(mpii / "p00")
    monkeypatch.setitem(revisions.REVISIONS, "norm", 2)
    with pytest.raises(GazeprepError, match=r"p00: 12 rows(.|\n)*earlier revision"):
        run_build(mpii)


@pytest.fixture
def lab(tmp_path, run_build):
    """Builds the three pictures of a lab's table, or whichever are named."""
    for name, colour in {"a.bmp": RED, "b.bmp": GREEN, "c.bmp": BLUE}.items():
        paint(tmp_path / "lab" / name, colour)

    def build(names="a b c", out="store.zarr", **options):
        table = write_labels(tmp_path / "lab", {f"{name}.bmp": 10 for name in names.split()})
        return gazeprep.open_store(run_build(table, out, "custom", mode="crop", **options))

    build()
    return build


def test_a_renamed_file_is_neither_stored_twice_nor_decoded(lab, run_build, tmp_path):
    (tmp_path / "lab/a.bmp").rename(tmp_path / "lab/z.bmp")
    store = lab("z b c")
    assert colours(store) == {"b.bmp": GREEN, "c.bmp": BLUE, "z.bmp": RED} and run_build.decoded == 0
    assert_same_arrays(store.path, lab("z b c", "fresh").path)


@pytest.mark.parametrize("listed", ["a b c", "a c"])
def test_for_a_deleted_file_the_user_must_choose(lab, tmp_path, listed):
    (tmp_path / "lab/b.bmp").unlink()
    with pytest.raises(GazeprepError, match=r"ann: 1 rows of b.bmp\n.*--keep-missing.*--drop-missing"):
        lab(listed)
    assert colours(lab(listed, keep_missing=True)) == {"a.bmp": RED, "b.bmp": GREEN, "c.bmp": BLUE}
    dropped = lab(listed, drop_missing=True)
    assert dropped.read("recording", dropped["status"] == 0).tolist() == ["a.bmp", "c.bmp"]
    assert_same_arrays(lab(listed).path, lab(listed, "fresh").path)


def test_a_line_may_leave_a_table_while_its_file_stays(lab):
    assert colours(lab("c")) == {"c.bmp": BLUE}


def test_convert_and_pull_do_not_drop_rows_unasked(releases, run_build, cluster, tmp_path):
    whole, part = run_build(releases("mpii")), run_build(releases("mpii"), "part", subjects="p01")
    writes = {
        "pulled": lambda out, **more: gazeprep.pull(part, out, overwrite=True, **more),
        "converted": lambda out, **more: gazeprep.convert(part, out, overwrite=True, scheduler=cluster, **more),
        "cut": lambda out, **more: gazeprep.convert(
            out, out, subjects="p01", overwrite=True, scheduler=cluster, **more
        ),
    }
    for name, write in writes.items():
        out = shutil.copytree(whole, tmp_path / name)
        with pytest.raises(
            GazeprepError, match=r"24 rows that its replacement lacks.*:\n  p00: 12(.|\n)*--drop-missing"
        ):
            write(out)
        assert subjects(out) == ["p00", "p01", "p02"] and subjects(write(out, drop_missing=True)) == ["p01"]


@pytest.fixture
def blacked_out(mpii, tmp_path):
    copy = shutil.copytree(mpii, tmp_path / "black")
    for picture in sorted(copy.rglob("*.jpg"))[:2]:
        Image.new("RGB", Image.open(picture).size).save(picture)
    return copy


def test_overwrite_does_not_put_other_pictures_in_place_of_the_only_copy(
    mpii, blacked_out, run_build, cluster, tmp_path
):
    path, other = run_build(mpii).rename(tmp_path / "moved"), run_build(blacked_out, "other")
    before = file_states(path)
    for write in (
        lambda **more: run_build(blacked_out, path, size=48, overwrite=True, **more),
        lambda **more: gazeprep.convert(other, path, overwrite=True, scheduler=cluster, **more),
        lambda **more: gazeprep.pull(other, path, overwrite=True, **more),
    ):
        with pytest.raises(GazeprepError, match=r"p00: 2 rows of day01"):
            write()
    assert file_states(path) == before
    assert_same_arrays(write(drop_missing=True), other)


def test_an_interrupted_build_is_not_finished_from_another_copy(mpii, blacked_out, run_build, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(update, "Assembly", lambda *_: 1 / 0)
        run_build(mpii)
    with pytest.raises(GazeprepError, match="disagrees"):
        run_build(blacked_out, keep_missing=True)


def test_a_typo_or_another_table_removes_no_row_unasked(lab, run_build, tmp_path):
    table = tmp_path / "lab/labels.csv"
    other = table.with_name("tuesday.csv")
    other.write_text("".join(table.read_text().splitlines(keepends=True)[:2]))
    table.write_text(table.read_text().replace("b.bmp,ann,60", "b.bmp,ann,6o"))
    for raw in (table, other):
        with pytest.raises(GazeprepError, match=r"rows of b\.bmp"):
            run_build(raw, dataset="custom", mode="crop")


def test_a_shorter_retake_replaces_a_video_and_a_damaged_one_does_not(run_build, tmp_path):
    def film(frames):
        with VideoWriter(tmp_path / "a.mp4", (64, 48)) as video:
            for _ in range(frames):
                video.write(np.full((48, 64, 3), 20 * frames, np.uint8))

    (table := tmp_path / "labels.csv").write_text(f"{HEADER}\na.mp4,ann,60,16,8,48,40,5,10\n")
    for frames in (4, 2):
        film(frames)
        images = gazeprep.open_store(run_build(table, dataset="custom", mode="crop"))["crop/image"][:]
        assert len(images) == frames and abs(images.mean() - 20 * frames) < 3
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:200])
    with pytest.raises(GazeprepError, match=r"2 rows of a\.mp4"):
        run_build(table, dataset="custom", mode="crop")
