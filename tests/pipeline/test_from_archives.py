import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import gazeprep
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Source
from gazeprep.errors import GazeprepError
from gazeprep.pipeline import planner
from gazeprep.pipeline.plan import Plan, new_rows
from gazeprep.pipeline.tasks import divide
from support import rawfiles
from support.archives import add_bytes, tarred, tarred_by_subject, zipped
from support.gazecapture_files import write_gazecapture


def as_gazecapture_comes(folder, path):
    shutil.copy(folder / "GazeCapture_supplementary.h5", path.parent)
    return tarred_by_subject(folder, path)


@pytest.mark.parametrize(
    ("dataset", "pack", "name"),
    [
        ("xgaze", tarred, "xgaze.tar"),
        ("gaze360", zipped, "gaze360.zip"),
        ("gazecapture", zipped, "with-its-supplement.zip"),
        ("gazecapture", as_gazecapture_comes, "gazecapture.tar"),
    ],
)
def test_an_archive_gives_the_store_of_its_folder(
    releases, run_build, tmp_path, caplog, monkeypatch, dataset, pack, name
):
    folder = releases(dataset)
    archive = pack(folder, tmp_path / name)
    checked, expected = (gazeprep.check(dataset, raw).to_dict() | {"root": ""} for raw in (archive, folder))
    assert checked == expected
    ours, theirs = run_build(archive, "ours", dataset), run_build(folder, "theirs", dataset)
    assert (ours / "zarr.json").read_bytes() == (theirs / "zarr.json").read_bytes()  # whose checksums cover all

    with monkeypatch.context() as patch:
        patch.setattr(planner, "read_content", None)  # the one way in which planning reads pictures
        run_build(archive, "ours", dataset)
        assert "up to date" in caplog.text
    for raw, store in ((folder, "ours"), (archive, "theirs")):
        run_build(raw, store, dataset)
        assert "up to date" in caplog.text


@pytest.mark.parametrize("pack", [None, tarred, as_gazecapture_comes])
def test_the_hidden_files_of_macos_cost_no_row(tmp_path, pack):
    raw = folder = tmp_path / "release"
    truth = write_gazecapture(folder, {"00002": ("train", "iPhone 6")}, count=24)
    for picture in sorted(folder.rglob("*.jpg")):
        picture.with_name(f"._{picture.name}").write_bytes(b"attributes")
    if pack:
        with tarfile.open(raw := pack(folder, tmp_path / "gazecapture.tar"), "a") as archive:
            add_bytes(archive, "._00002.tar.gz", b"attributes")
    release = open_release("gazecapture", raw, make_selection())
    assert all(subject.is_dir() for subject in release.packed_subjects())
    [source] = release.sources()
    assert source.has_pictures and len(release.read(source)) == len(truth)


def test_missing_and_renamed_pictures_and_a_changed_archive(mpii, run_build, tmp_path):
    first, second, third = sorted(mpii.glob("p00/day*/*.jpg"))[:3]
    first.rename(first.with_suffix(".JPG"))
    second.unlink()
    archive = zipped(mpii, tmp_path / "a.zip")
    card = gazeprep.info(store := run_build(archive, subjects="p00"))
    assert card.failed["crop"] == {"missing_file": 1}
    assert card.problems[0]["file"] == second.relative_to(mpii).as_posix()
    shutil.copy(third, second)
    run_build(zipped(mpii, archive), subjects="p00")
    assert run_build.decoded == 1 and not gazeprep.info(store).problems
    assert not list(tmp_path.glob(".*hints"))


def test_a_cut_download_is_named_and_leaves_nothing(releases, run_build, tmp_path):
    whole = tarred(releases("mpii") / "p01", tmp_path / "p01.tar.gz", "w:gz").read_bytes()
    archive = tarred_by_subject(releases("mpii"), tmp_path / "mpii.tar")
    with tarfile.open(archive, "a") as file:
        add_bytes(file, "p01.tar.gz", whole[:-999])
    with pytest.raises(GazeprepError, match=r"p01\.tar\.gz in .*mpii\.tar is cut short or damaged"):
        run_build(archive)
    assert not list(tmp_path.glob("*store*"))
    assert len(gazeprep.open_store(run_build(archive, subjects="p02"))) == 12
    archive.write_bytes(archive.read_bytes()[:100_000])
    with pytest.raises(GazeprepError, match=r"mpii\.tar is cut short or damaged"):
        run_build(archive, subjects="p02")


@pytest.mark.parametrize(
    ("dataset", "write", "name", "pack"),
    [
        ("mpii", rawfiles.write_mpii, "a.tar.gz", lambda *paths: tarred(*paths, "w:gz")),
        ("mpii", rawfiles.write_mpii, "a.tar", lambda *paths: tarred(*paths, "w:gz")),
        ("mpii", rawfiles.write_mpii, "a.zip", lambda *paths: zipped(*paths, zipfile.ZIP_BZIP2)),
        ("eyediap", rawfiles.write_eyediap, "a.zip", zipped),
        ("xgaze", lambda root: rawfiles.write_xgaze_patches(root, size=32), "a.tar", tarred),
    ],
)
def test_what_cannot_be_read_in_place_must_be_extracted(tmp_path, dataset, write, name, pack):
    write(tmp_path / "raw")
    with pytest.raises(GazeprepError, match=f"{name} is an archive. Extract it"):
        gazeprep.check(dataset, pack(tmp_path / "raw", tmp_path / name))


def test_few_compressed_subjects_are_shared_by_two_tasks():
    subjects, rows_each = 300, 1650
    plan = Plan(None, {}, {}, new_rows(subjects * rows_each), {}, [Source((), "")] * subjects, is_packed=True)
    plan.rows["source"] = np.arange(len(plan.rows)) // rows_each
    tasks = divide(plan, np.arange(len(plan.rows)), plan.shard_size, workers=16)
    assert sum(len(task.sources) for task in tasks) < 1.2 * subjects
