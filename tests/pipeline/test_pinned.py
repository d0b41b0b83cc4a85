"""Stores of format 1 beside the raw data that they were built from. They pin digests, fingerprints and geometry."""

import dataclasses
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gazeprep
from gazeprep import revisions
from gazeprep.datasets.table import Table
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.digests import row_digests
from gazeprep.recipe import Recipe
from support.stores import arrays, assert_same_arrays, file_states, psnr

ARCHIVE = Path(__file__).parents[1] / "released/1/with_raw.tar.xz"
GAINED = {
    "mpii": {"camera/screen"},
    "xgaze": {"camera/extrinsics"},
    "eyediap": {"camera/extrinsics"},  # it has too few dots to determine the screen
    "eve": {"camera/screen", "camera/extrinsics", "camera/pupils", "clock", "timestamp"},
}
STORES = {
    **{name: (name, name, {"eyes": "8x6"}) for name in ("mpii", "xgaze", "eyediap", "eve")},
    "custom": ("custom", "custom/labels.csv", {"mode": "crop"}),
    "detected": ("mpii", "mpii", {"detector": "insightface", "landmarks": 5}),
}


@pytest.fixture
def rebuild(tmp_path, run_build, request):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")

    def run(name, out=None, **more):
        dataset, raw, options = STORES[name]
        if "detector" in options:
            more["detector_model"] = request.getfixturevalue("detector_pack")
        return run_build(tmp_path / "raw" / raw, out or f"stores/{name}.zarr", dataset, size=16, **options, **more)

    return run


@pytest.mark.parametrize("name", STORES)
def test_a_released_store_opens_whole_and_is_adopted_without_decoding(name, rebuild, run_build, tmp_path, caplog):
    released = arrays(path := tmp_path / f"stores/{name}.zarr")
    store = gazeprep.open_store(path)
    assert_same_arrays(released, {array: store[array][:] for array in (*store.columns, *store.recipe.images)})
    assert gazeprep.verify(store).ok and store.attrs.format_version == 1

    adopted = arrays(rebuild(name))
    redone = 2 if name == "custom" else 0  # its pictures are uncompressed, so their size proves nothing
    assert run_build.decoded == redone and f"0 added, {redone} replaced, 0 removed" in caplog.text
    assert adopted.pop("media_digest").all() and adopted.pop("label_digest").all()
    for array, values in released.items():
        if values.dtype == float:
            np.testing.assert_allclose(adopted[array], values, atol=1e-9, err_msg=array)
        elif not (redone and array.startswith("crop/")):
            np.testing.assert_array_equal(adopted[array], values, err_msg=array)
    before = file_states(path)
    assert file_states(rebuild(name)) == before and "up to date" in caplog.text


@pytest.mark.parametrize("name", STORES)
def test_rows_are_made_as_they_were_while_no_revision_is_raised(name, rebuild, tmp_path):
    """If this fails, raise the number in gazeprep/revisions.py, and pin a store of the new revision here."""
    released, fresh = arrays(tmp_path / f"stores/{name}.zarr"), arrays(path := rebuild(name, "fresh"))
    assert set(gazeprep.open_store(path).attrs.revisions.values()) == {1}
    for array, values in released.items():
        if array.endswith("/image"):
            assert psnr(fresh[array], values) > 45, array
        elif values.dtype == float:
            np.testing.assert_allclose(fresh[array], values, atol=0.05 if name == "detected" else 1e-9, err_msg=array)


@pytest.mark.parametrize("name", GAINED)
def test_a_released_store_gains_later_arrays_without_decoding(name, rebuild, run_build, cluster, tmp_path):
    def known(path):
        store = gazeprep.open_store(path)
        return {array for array in GAINED["eve"] if np.isfinite(store[array]).any()}

    released = shutil.copytree(path := tmp_path / f"stores/{name}.zarr", tmp_path / "released")
    old = gazeprep.open_store(released)
    assert not known(released) and old.read("camera/screen", np.array([0])).shape == (1, 3, 3)
    assert old.to_pandas().clock.isna().all()
    converted = gazeprep.convert(released, tmp_path / "converted", scheduler=cluster)
    assert not known(converted) and gazeprep.diff(released, converted).same

    for store in (path, converted):
        assert known(rebuild(name, store)) == GAINED[name] and run_build.decoded == 0
    difference = gazeprep.diff(released, path)
    assert difference.same and set(difference.older_than["a"]) == GAINED["eve"]
    assert "an earlier release wrote a without them" in str(difference)
    assert gazeprep.diff(path, converted).same


def test_a_released_build_that_was_interrupted_resumes(rebuild, run_build, tmp_path):
    path = rebuild("mpii", "stores/interrupted.zarr")
    assert run_build.decoded == 2 and gazeprep.diff(path, tmp_path / "stores/mpii.zarr").rows_only_in == {
        "a": 0,
        "b": 0,
    }
    assert gazeprep.verify(path).ok and not (tmp_path / "stores/interrupted.zarr.work").exists()


def test_adoption_does_not_trust_the_size_of_an_uncompressed_picture(rebuild, run_build, tmp_path):
    Image.new("RGB", (80, 45), (0, 0, 255)).save(tmp_path / "raw/custom/0.bmp")
    for picture in (tmp_path / "raw/mpii").rglob("*.jpg"):
        os.utime(picture)  # as a plain copy leaves them
    assert gazeprep.open_store(rebuild("custom"))["crop/image"][0][8, 8].tolist() == [0, 0, 255]
    rebuild("mpii")
    assert run_build.decoded == 0


def test_a_released_store_refuses_another_release(rebuild, releases, run_build):
    with pytest.raises(GazeprepError, match="disagrees with"):
        run_build(releases("mpii"), "stores/mpii.zarr", size=16, eyes="8x6")


def test_a_raised_revision_makes_the_stores_that_use_it_stale(mpii, run_build, monkeypatch):
    for mode in ("crop", "norm"):
        run_build(mpii, mode, mode=mode)
    with monkeypatch.context() as patch:
        patch.setitem(revisions.REVISIONS, "norm", 2)
        for mode, decoded in (("crop", 0), ("norm", 36), ("norm", 0)):
            run_build(mpii, mode, mode=mode)
            assert run_build.decoded == decoded
    with pytest.raises(GazeprepError, match="upgrade gazeprep"):
        run_build(mpii, "norm", mode="norm")


def test_a_new_column_changes_labels_but_no_digest():
    table = Table.of(2, subject="p00", frame=[0, 1], K=np.eye(3))
    wider = Table({"pupil": np.array([3.0, 4.0]), **table.columns, "note": np.array(["a", "b"], object)})
    (digest, labels), (wider_digest, wider_labels) = row_digests(table), row_digests(wider)
    assert (digest == wider_digest).all() and (labels != wider_labels).all()


def test_fingerprints_survive_other_defaults(monkeypatch):
    released = {"dataset": "mpii", "mode": "crop", "size": 32, "protocol": "crop-paper", "cameras": ("webcam",)}
    for field in dataclasses.fields(Recipe):
        if field.name in ("mode", "size", "codec"):
            monkeypatch.setattr(field, "default", released.get(field.name, "zstd"))
    assert Recipe(**released, stride=1).fingerprint == "b22991ef59658d73"  # that of released/1/lz4.zip


def test_a_conversion_of_a_released_store_is_up_to_date_the_second_time(rebuild, cluster, tmp_path):
    source, out = tmp_path / "stores/mpii.zarr", tmp_path / "copy"
    first, second = (file_states(gazeprep.convert(source, out, codec="jpeg", scheduler=cluster)) for _ in range(2))
    assert first == second
