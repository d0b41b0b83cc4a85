"""Opening a release: selections, finding the root, and what is said when it is not there."""

import csv
import json
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import gazeprep
from gazeprep._util.file_errors import BadFile, read_text
from gazeprep.datasets.manifest import dataset_options, find_manifest, installed_manifests, load_manifest
from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.release import Selection
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.recipe import Recipe
from gazeprep.store.reader import RowSpan, Store
from support import rawfiles

DATASETS = ("mpii", "xgaze", "eyediap", "eve")


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    raw = tmp_path_factory.mktemp("raw")
    for dataset in DATASETS:
        getattr(rawfiles, f"write_{dataset}")(raw / dataset)
    return raw


def opened(dataset, raw, **options):
    return open_release(dataset, raw, make_selection(**options))


def test_raw_defaults_to_the_environment_and_then_to_a_folder_here(raw, monkeypatch, tmp_path):
    monkeypatch.setenv("GAZEPREP_RAW", str(raw))
    assert opened("eve", None).root == raw / "eve"
    monkeypatch.delenv("GAZEPREP_RAW")
    monkeypatch.chdir(tmp_path)
    rawfiles.write_mpii(tmp_path / "raw" / "mpii")
    assert opened("mpii", None).root == tmp_path / "raw" / "mpii"


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_is_found_among_the_others(raw, dataset):
    assert opened(dataset, raw).root == raw / dataset


def test_one_meaning_gives_one_selection(raw):
    default = opened("eve", raw).selection
    assert default == Selection("crop-paper", None, None, ("basler", "webcam_c", "webcam_l", "webcam_r"), 10)
    assert opened("eve", raw, cameras="webcam_r, Basler,webcam_l,webcam_c", stride=np.int64(10)).selection == default
    assert opened("eyediap", raw, protocol="gazehub").selection == Selection("gazehub", None, None, ("vga",), 15)
    xgaze = opened("xgaze", raw, split="test_person_specific").selection
    assert (xgaze.splits, xgaze.options["annotations"], xgaze.stride, len(xgaze.cameras)) == (
        ("test_specific",),
        "official",
        1,
        18,
    )


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("mpii", {"subjects": "p15"}, "p00 to p14"),
        ("mpii", {"subjects": ""}, "no subject is named"),
        ("mpii", {"split": "train"}, "choose from all"),
        ("mpii", {"annotations": "updated"}, "does not apply"),
        ("xgaze", {"subjects": "subject0011"}, "subject0000 to subject0119"),
        ("xgaze", {"cameras": "cam18"}, "cam17"),
        ("xgaze", {"annotations": "best"}, "official, updated"),
        ("eyediap", {"subjects": "01"}, "1 to 16"),
        ("eyediap", {"cameras": "depth"}, "vga, hd"),
        ("eyediap", {"fov": 60}, "--fov does not apply"),
        ("eve", {"subjects": "val06"}, "val01 to val05"),
        ("eve", {"stride": 2.5}, "whole number"),
        ("eve", {"calibration": "camera.xml"}, "--calibration does not apply"),
        ("unheard-of", {}, "custom, eve, eyediap, gaze360, gazecapture, mpii, xgaze"),
    ],
)
def test_wrong_usage_is_reported_before_the_folder_is_looked_at(tmp_path, dataset, options, message):
    with pytest.raises(UsageError, match=message):
        opened(dataset, tmp_path / "nowhere", **options)


@pytest.mark.parametrize(
    ("dataset", "subject"), list(zip(DATASETS, ["p14", "subject0119", "16", "val05"], strict=True))
)
def test_a_subject_that_was_not_downloaded_is_no_error(raw, dataset, subject):
    assert opened(dataset, raw, subjects=subject).sources() == []


@pytest.mark.parametrize(
    ("dataset", "files", "target", "message"),
    [
        ("mpii", ["MPIIFaceGaze.zip"], "", "MPIIFaceGaze.zip is an archive.*extract"),
        ("mpii", ["MPIIFaceGaze.zip"], "MPIIFaceGaze.zip", "is an archive. Extract"),
        ("eyediap", ["EYEDIAP1.tar.gz"], "", "EYEDIAP1.tar.gz is an archive"),
        ("mpii", ["MPIIFaceGaze_normalizad/p00.mat"], "", "pre-normalized.*download MPIIFaceGaze.zip"),
        ("mpii", ["MPIIGaze/Evaluation Subset/x", "MPIIGaze/Data/Original/p00/x"], "", "is MPIIGaze.*only the eyes"),
        ("eve", ["x/p00/p00.txt"], "", "is MPIIFaceGaze. Name the dataset mpii"),
        ("mpii", ["train/subject0000.h5"], "", "patch release. Name the dataset xgaze"),
        ("xgaze", ["data/annotation_train/subject0000.csv"], "data", "inside the release"),
        ("mpii", ["a/p00/p00.txt", "b/p00/p00.txt"], "", "several releases"),
        ("eve", ["holiday/a.jpg", "notes.txt"], "", "It holds holiday, notes.txt"),
        ("eve", [], "absent", "does not exist"),
    ],
)
def test_a_wrong_folder_is_described(tmp_path, dataset, files, target, message):
    for file in files:
        rawfiles.touch(tmp_path / file)
    with pytest.raises(GazeprepError, match=message) as error:
        opened(dataset, tmp_path / target)
    assert not isinstance(error.value, UsageError)


def test_the_search_never_enters_frames_or_goes_round_in_circles(raw, tmp_path, monkeypatch):
    (tmp_path / "xgaze").symlink_to(raw / "xgaze")
    (tmp_path / "data").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    with pytest.raises(GazeprepError, match="is ETH-XGaze"):
        opened("eyediap", tmp_path)
    assert len(listed) < 200 and not any("subject0" in path for path in listed)


def test_a_package_adds_a_reader_through_an_entry_point(tmp_path, monkeypatch):
    rawfiles.write_text(tmp_path / "lab_reader.py", ["def open_lab(raw, selection):", "    return raw, selection"])
    rawfiles.write_text(tmp_path / "lab-1.dist-info" / "METADATA", ["Metadata-Version: 2.1", "Name: lab", "Version: 1"])
    points = ["[gazeprep.datasets]", "lab = lab_reader:open_lab"]
    rawfiles.write_text(tmp_path / "lab-1.dist-info" / "entry_points.txt", points)
    monkeypatch.syspath_prepend(tmp_path)
    assert opened("lab", tmp_path, split="b,a") == (tmp_path, Selection(splits=("a", "b")))


PLUG_IN_READER = """
from gazeprep.datasets.published import PublishedRelease
from gazeprep.datasets.release import Source
from gazeprep.datasets.table import Table

class Desk(PublishedRelease):
    name = "desk"

    def sources(self):
        return [Source((path.stem,), f"notes/{path.name}") for path in sorted(self.root.glob("notes/*.gaze"))]

    def _read(self, source):
        return Table.of(1, subject=source.prefix[0], media=source.file, time=self.selection.options["delay"])

    def missing_parts(self, subject, sources, frames):
        return [f"{frames} of 2 frames"]
"""
PLUG_IN_MANIFEST = """
title = "Desk"
licence = "CC0"
citation = ""
url = ""
head_model = "none"
origin = "the nose"
default_protocol = "half"
splits.all = ["Ann", "Bo"]
protocols.half = { stride = 2, folds = [["Bo"]] }
options.delay = { type = "number", default = 0.5, limits = [0, 1], unit = "seconds", help = "The camera's delay." }
layouts.raw = { title = "Desk", example = "notes/Ann.gaze", patterns = ['notes/.+[.]gaze'] }
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs the dataset `desk`, and gives its manifest's file."""
    site = tmp_path / "site"
    rawfiles.write_text(site / "desk" / "__init__.py", [])
    rawfiles.write_text(site / "desk" / "reader.py", [PLUG_IN_READER])
    rawfiles.write_text(site / "desk" / "desk.toml", [PLUG_IN_MANIFEST])
    rawfiles.write_text(site / "desk-1.dist-info" / "METADATA", ["Name: desk", "Version: 1"])
    points = ["[gazeprep.datasets]", "desk = desk.reader:Desk"]
    rawfiles.write_text(site / "desk-1.dist-info" / "entry_points.txt", points)
    monkeypatch.syspath_prepend(site)
    find_manifest.cache_clear()
    yield site / "desk" / "desk.toml"
    find_manifest.cache_clear()
    for module in ("desk", "desk.reader"):
        sys.modules.pop(module, None)


def test_a_plug_in_has_a_manifest_options_a_layout_and_a_check(plug_in, tmp_path):
    assert load_manifest("desk").protocols["half"].folds == (("Bo",),)
    assert dataset_options().keys() == {
        "annotations",
        "calibration",
        "delay",
        "fov",
        "name",
        "screen",
        "subject_from",
        "supplement",
    }
    assert "desk.reader" not in sys.modules

    raw = tmp_path / "raw"
    rawfiles.touch(raw / "download" / "notes" / "Ann.gaze")
    release = opened("desk", raw, subjects="ann")
    assert (release.root, release.card()["licence"]) == (raw / "download", "CC0")
    assert release.selection == Selection("half", None, ("Ann",), None, 2, {"delay": 0.5})
    result = gazeprep.check("desk", raw, delay=1)
    assert (result.samples, result.missing_subjects, result.subjects[0].shortfalls) == (1, ["Bo"], ["1 of 2 frames"])
    for dataset, options, message in [
        ("desk", {"delay": 3}, "between 0 and 1"),
        ("desk", {"fov": 60}, "--fov does not apply to desk"),
        ("mpii", {"delay": 1}, "--delay does not apply to mpii"),
        ("mpii", {}, "is Desk. Name the dataset desk"),
    ]:
        with pytest.raises(GazeprepError, match=message):
            opened(dataset, raw, **options)


def test_a_faulty_manifest_is_named_and_stops_no_other_dataset(plug_in, raw):
    plug_in.write_text(PLUG_IN_MANIFEST.replace("folds", "fold"))
    with pytest.raises(GazeprepError, match=r"desk\.toml.*unknown field `fold`"):
        opened("desk", raw)
    assert opened("mpii", raw).root == raw / "mpii"
    assert list(installed_manifests()) == ["custom", "eve", "eyediap", "gaze360", "gazecapture", "mpii", "xgaze"]


def test_a_dataset_that_is_not_installed_has_no_manifest():
    assert find_manifest("elsewhere") is None
    with pytest.raises(GazeprepError, match="no manifest of the dataset elsewhere"):
        load_manifest("elsewhere")


def test_manifests_are_read_without_numpy():
    program = "import sys, gazeprep.datasets.manifest as m; print(*m.dataset_options(), 'numpy' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == "fov calibration screen name subject_from supplement annotations False\n"
    )


def test_a_looping_link_is_a_bad_file_and_not_a_failing_disk(tmp_path):
    rawfiles.touch(tmp_path / "a.jpg")
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    assert [source.file for source in opened("custom", tmp_path, fov=60).sources()] == ["a.jpg", "loop.jpg"]
    for name, missing in (("loop.jpg", False), ("absent.jpg", True)):
        with pytest.raises(BadFile) as error:
            read_text(tmp_path / name)
        assert error.value.missing == missing


def test_reading_eve_imports_nothing_slow(raw):
    program = (
        "import sys; from gazeprep.datasets.registry import *; r = open_release('eve', sys.argv[1], make_selection());"
        "print(len(r.read(r.sources()[0])), *sorted({'scipy', 'cv2', 'av', 'zarr', 'dask'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, raw], text=True) == "3\n"


@pytest.mark.parametrize("dataset", DATASETS)
def test_folds_are_disjoint_sets_of_known_subjects(dataset):
    manifest = load_manifest(dataset)
    everyone = [subject for members in manifest.splits.values() for subject in members]
    assert len(set(everyone)) == len(everyone) == {"mpii": 15, "xgaze": 110, "eyediap": 16, "eve": 54}[dataset]
    assert manifest.default_protocol in manifest.protocols
    for protocol in manifest.protocols.values():
        held_out = [subject for fold in protocol.folds for subject in fold]
        assert len(set(held_out)) == len(held_out) and set(held_out) <= set(everyone)


def test_xgaze_splits_are_the_official_ones_in_order(shared):
    official = json.loads((shared / "samples/xgaze/train_test_split.json").read_text())
    splits = load_manifest("xgaze").splits
    assert {split: [f"{subject}.h5" for subject in members] for split, members in splits.items()} == official
    assert load_manifest("xgaze").protocols["crop-paper"].folds == (splits["train"][60:],)


def test_head_pitch_offset_stands_the_xgaze_model_upright(shared):
    """A head whose eyes and mouth lie in one upright plane has MPII pitch zero, by that model's construction."""
    model = np.loadtxt(shared / "samples/xgaze/calibration/face_model.txt")
    eyes_to_mouth = model[[32, 38]].mean(axis=0) - model[[20, 23, 26, 29]].mean(axis=0)
    head = rawfiles.rodrigues([-np.arctan2(eyes_to_mouth[2], eyes_to_mouth[1]), 0, 0])
    assert (head @ eyes_to_mouth)[2] == pytest.approx(0, abs=1e-9)
    offset = load_manifest("xgaze").head_pitch_offset_degrees
    assert np.degrees(np.arcsin(head[1, 2])) + offset == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(head @ rawfiles.rodrigues([-np.radians(offset), 0, 0]), np.eye(3), atol=1e-5)


def test_eyediap_manifest_agrees_with_the_list_of_recordings(shared):
    rows = list(csv.DictReader((shared / "samples/eyediap/recordings.csv").read_text().splitlines()))
    assert load_manifest("eyediap").expected["recordings"] == [row["recording"] for row in rows]
    for row in filter(lambda row: row["palmero_fold"], rows):
        subject, _, target, _ = row["recording"].split("_")
        assert (
            subject
            in load_manifest("eyediap").protocols[f"palmero-{target.lower()}"].folds[int(row["palmero_fold"]) - 1]
        )


def test_a_plug_in_s_store_has_its_folds(plug_in):
    spans = [RowSpan(subject, "", "", "all", row, row + 1) for row, subject in enumerate(["Ann", "Bo"])]
    store = Mock(Store, recipe=Recipe("desk", protocol="half"), spans=lambda: spans)
    assert [(fold.train, fold.test) for fold in gazeprep.folds(store)] == [(["Ann"], ["Bo"])]
