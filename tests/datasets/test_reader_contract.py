"""What holds for every reader. To add one, add a line to READERS."""

import errno
import os
import pickle
import shutil
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gazeprep.datasets import hdf5
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import COLUMNS, KEY_FIELDS
from gazeprep.errors import GazeprepError, UsageError
from support import custom_files, gaze360_files, gazecapture_files, rawfiles
from support.reading import assert_true_to, read_all

GEOMETRY = ("K", "head", "origin", "eyes")
# The dataset, a writer that returns the truth by key, options that select all it writes, and the always finite columns.
READERS = {
    "mpii": ("mpii", rawfiles.write_mpii, {}, GEOMETRY),
    "xgaze": ("xgaze", rawfiles.write_xgaze, {}, GEOMETRY),
    "xgaze-patches": ("xgaze", rawfiles.write_xgaze_patches, {}, ("head", "camera_to_norm")),
    "eyediap": ("eyediap", rawfiles.write_eyediap, {"stride": 1, "cameras": "vga,hd"}, GEOMETRY),
    "eve": ("eve", rawfiles.write_eve, {"stride": 1}, GEOMETRY),
    "gaze360": ("gaze360", gaze360_files.write_gaze360, {}, ("K", "origin", "bbox")),
    "gazecapture": ("gazecapture", gazecapture_files.write_gazecapture, {}, (*GEOMETRY, "screen")),
    "custom": ("custom", custom_files.write_custom, {}, GEOMETRY),
}


def entrance(dataset, root, above=0):
    """What `--raw` names: a release may lie below it, but a lab's own table is named itself."""
    return root / "labels.csv" if dataset == "custom" else [root, *root.parents][above]


@pytest.fixture(scope="module", params=READERS)
def case(request, tmp_path_factory):
    dataset, write, options, finite = READERS[request.param]
    root = tmp_path_factory.mktemp("raw") / "release"
    truth = write(root)
    release = open_release(dataset, entrance(dataset, root), make_selection(**options))
    return SimpleNamespace(
        dataset=dataset,
        raw=entrance(dataset, root),
        root=root,
        truth=truth,
        options=options,
        finite=finite,
        release=release,
    )


@pytest.fixture
def copy(case, tmp_path):
    return shutil.copytree(case.root, tmp_path / "данные 数据" / "my downloads" / "release")


def assert_whole(case, raw):
    read = read_all(case.dataset, raw, **case.options)
    assert (read.problems, read.stops, read.warnings) == ([], set(), set())
    assert_true_to(read, case.truth, only=["gaze"])
    for row in read.rows.values():
        path = read.release.root / row["media"]
        assert path.name.lower() in {sibling.name.lower() for sibling in path.parent.iterdir()}
    return read


def test_rows_hold_the_truth(case):
    read = assert_whole(case, case.raw)
    assert_true_to(read, case.truth)
    assert not read.skipped


def test_sources_and_rows_are_sorted_and_well_formed(case):
    sources = case.release.sources()
    for before, after in pairwise(source.prefix for source in sources):
        assert before < after and after[: len(before)] != before
    for source in sources:
        table = case.release.read(source)
        assert (case.release.root / source.file).exists() and source.has_pictures
        keys = list(zip(*(table[name].tolist() for name in KEY_FIELDS), strict=True))
        assert keys and keys == sorted(set(keys))
        assert all(key[: len(source.prefix)] == source.prefix and "/" not in "".join(key[:3]) for key in keys)
        for name, (shape, kind, _) in COLUMNS.items():
            assert (table[name].shape, table[name].dtype) == ((len(keys), *shape), np.dtype(kind)), name
        for name in case.finite:
            assert np.isfinite(table[name]).all(), name
        if "head" in case.finite:
            np.testing.assert_allclose(table["head"] @ table["head"].mT - np.eye(3), 0, atol=1e-12)
        assert not any(Path(media).is_absolute() or ".." in Path(media).parts for media in table["media"])


def test_release_is_small_and_survives_pickling(case):
    sent = pickle.dumps(case.release)
    assert len(sent) < 2000
    assert pickle.loads(sent).sources() == case.release.sources()


def test_filled_in_selection_is_a_fixed_point(case):
    assert open_release(case.dataset, case.raw, case.release.selection).selection == case.release.selection


def test_card_names_the_terms(case):
    card = case.release.card()
    assert all(card[field] for field in ("title", "licence", "head_model", "origin"))
    assert card.keys() >= {"citation", "url"}


def test_subjects_select_rows(case):
    subject = min(case.truth).partition("/")[0]
    read = read_all(case.dataset, case.raw, **case.options, subjects=subject)
    assert set(read.rows) == {key for key in case.truth if key.startswith(f"{subject}/")}


def test_stride_counts_what_it_leaves_out(case):
    read = read_all(case.dataset, case.raw, **case.options | {"stride": 2})
    assert set(read.rows) == {key for key in case.truth if int(key.rpartition("/")[2]) % 2 == 0}
    assert read.skipped == {"stride": len(case.truth) - len(read.rows)}


@pytest.mark.parametrize("options", [{"stride": 0}, {"stride": -3}, {"protocol": "unheard-of"}])
def test_wrong_usage(case, options):
    with pytest.raises(UsageError):
        open_release(case.dataset, case.raw, make_selection(**case.options | options))


def test_raw_may_lie_above_a_moved_release(case, copy):
    here = read_all(case.dataset, case.raw, **case.options)
    for above in (1, 2):
        there = assert_whole(case, entrance(case.dataset, copy, above))
        assert there.release.root == copy
        assert [row["media"] for row in there.rows.values()] == [row["media"] for row in here.rows.values()]


def test_windows_text_and_litter_change_nothing(case, copy):
    for path in list(copy.rglob("*")):
        if path.is_dir():
            (path / "index.html").write_text("<html>")
            (path / "index.html?C=M;O=A").write_text("<html>")
        else:
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        if path.suffix in (".txt", ".csv", ".xml", ".json"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n \r\n")
    shutil.copytree(copy, copy.parent / "__MACOSX")
    assert_whole(case, entrance(case.dataset, copy, 1))


def test_a_missing_last_newline_changes_nothing(case, copy):
    for path in copy.rglob("*"):
        if path.suffix in (".txt", ".csv"):
            path.write_text(path.read_text().rstrip("\n"))
    assert_whole(case, entrance(case.dataset, copy))


def test_letter_case_changes_nothing(case, copy):
    if case.dataset == "custom":
        pytest.skip("a lab's own names are its keys")
    for path in sorted(copy.rglob("*"), reverse=True):
        if path.name != rawfiles.EVE_CLIP:  # free text, which the key spells as it is
            path.rename(path.with_name(path.name.swapcase()))
    assert_whole(case, copy)


def test_a_failing_disk_is_not_bad_data(case, monkeypatch):
    source = case.release.sources()[0]

    def fail(*args, **kwargs):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def fail_like_h5py(*args, **kwargs):
        raise KeyError("Unable to open object (file read failed: errno = 5, error message = 'Input/output error')")

    monkeypatch.setattr(Path, "open", fail)
    monkeypatch.setattr(hdf5, "h5d", SimpleNamespace(open=fail_like_h5py))
    with pytest.raises(OSError, match="Input/output"):
        case.release.read(source)


def test_a_vanished_release_is_not_bad_data(case, copy):
    release = open_release(case.dataset, entrance(case.dataset, copy), make_selection(**case.options))
    source = release.sources()[0]
    shutil.rmtree(copy)
    with pytest.raises(OSError):
        release.read(source)


def test_damage_to_any_file_is_reported_and_never_raised(case, copy):
    """Each annotation and calibration file in turn is emptied, halved and filled with noise."""
    if case.dataset == "custom":
        pytest.skip("its one table is the whole release")
    release = open_release(case.dataset, copy, make_selection(**case.options))
    source = release.sources()[0]
    whole = release.read(source)
    noise = np.random.default_rng(0).bytes(3000)
    for path in [path for path in copy.rglob("*") if path.is_file() and path.stat().st_size]:
        content = path.read_bytes()
        for damaged in (b"", content[: len(content) // 2], noise):
            path.write_bytes(damaged)
            table = release.read(source)
            assert table.problems or len(table) == len(whole), path
            assert not any(str(copy) in str(problem) for problem in table.problems)
            kept = [whole["media"].tolist().index(media) for media in table["media"]]
            if whole["position"][0] >= 0:
                kept = [whole["position"].tolist().index(position) for position in table["position"]]
            np.testing.assert_array_equal(table["gaze"], whole["gaze"][kept], err_msg=str(path))
        path.write_bytes(content)


def test_an_empty_folder_is_refused(case, tmp_path):
    with pytest.raises(GazeprepError, match=tmp_path.name):
        open_release(case.dataset, tmp_path, make_selection(**case.options))
