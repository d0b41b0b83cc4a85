"""A store says itself what it holds, so this release can read, or at least name, what later ones write."""

import hashlib
import json

import numpy as np
import pytest
from msgspec.structs import replace

import gazeprep
from gazeprep.errors import StoreError
from gazeprep.store.schema import Column
from gazeprep.store.writer import finish_store, write_labels
from support.stores import arrays, assert_same_arrays


def edit_attributes(path, change):
    root = json.loads((path / "zarr.json").read_text())
    change(root["attributes"]["gazeprep"])
    (path / "zarr.json").write_text(json.dumps(root))


def rewrite_labels(path, scratch, labels, **columns):
    store = gazeprep.open_store(path)
    labels = {name: store[name] for name in store.columns} | labels
    attrs, log = replace(store.attrs, labels=store.columns | columns), store.log
    finish_store(path, replace(attrs, nodes=write_labels(path, attrs, [labels])), log, scratch)


def new_mode(attrs):
    attrs["recipe"]["mode"] = "hologram"
    chosen = {name: attrs["recipe"][name] for name in ("dataset", "mode", "size", "protocol", "cameras", "stride")}
    attrs["fingerprint"] = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda attrs: attrs.update(format_version=99), "upgrade gazeprep"),
        (lambda attrs: attrs.update(format_version=99, rows="many"), "upgrade gazeprep"),
        (lambda attrs: attrs["recipe"].update(sharpen=2), "upgrade gazeprep"),
        (new_mode, "upgrade gazeprep"),
        (lambda attrs: attrs.update(rows=[3], versions={"gazeprep": "9.0"}), "upgrade gazeprep"),
        (lambda attrs: attrs["recipe"].update(mode="bosh"), "damaged"),
        (lambda attrs: attrs["recipe"].update(size=33), "damaged"),
        (lambda attrs: attrs["recipe"].update(sjze=attrs["recipe"].pop("size")), "damaged"),
    ],
)
def test_a_later_release_is_told_from_damage(releases, run_build, change, message):
    edit_attributes(path := run_build(releases("mpii"), subjects=None), change)
    with pytest.raises(StoreError, match=message):
        gazeprep.open_store(path)
    with pytest.raises(gazeprep.GazeprepError, match=message):
        run_build(releases("mpii"))


def test_an_array_of_a_later_release_is_read_and_shared_but_never_left_behind(releases, run_build, tmp_path):
    path, pupils = run_build(releases("mpii")), np.arange(72.0).reshape(36, 2)
    rewrite_labels(path, tmp_path, {"camera/iris": pupils}, **{"camera/iris": Column(shape=(2,))})
    copy = gazeprep.pull(gazeprep.pack(path, tmp_path / "packed.zip"), tmp_path / "copy")
    assert gazeprep.verify(copy).ok and (gazeprep.open_store(copy)["camera/iris"] == pupils).all()
    assert_same_arrays(copy, arrays(path))
    for write in (lambda: run_build(releases("mpii")), lambda: gazeprep.convert(path, tmp_path / "converted")):
        with pytest.raises(StoreError, match="camera/iris of a later release: upgrade"):
            write()


@pytest.mark.parametrize("name", ["crop/rotation", "norm/warp", "crop/bbox", "norm/gaze", "crop/head"])
def test_verify_holds_good_rows_to_finite_geometry_and_a_build_repairs_them(releases, run_build, tmp_path, name):
    expected = arrays(path := run_build(releases("mpii")))
    values = expected[name].copy()
    values[7, 0] = np.nan
    rewrite_labels(path, tmp_path, {name: values})
    assert [(damage.start, damage.stop) for damage in gazeprep.verify(path).damaged] == [(7, 8)]
    assert_same_arrays(run_build(releases("mpii")), expected)
    assert run_build.decoded == 1


def test_rows_are_chosen_by_number_or_by_mask_alike_for_labels_and_images(releases, run_build):
    store = gazeprep.open_store(run_build(releases("mpii")))
    mask = store["subject"] == "p01"
    assert store.read("key", mask).tolist() == store.read("key", mask.tolist()).tolist() == store["key"][12:24].tolist()
    assert (store["crop/image"][mask] == store["crop/image"][12:24]).all() and not len(store.read("key", []))
    for rows in (mask[:-1], [0.5], [[0]]):
        with pytest.raises(IndexError, match="whole numbers or a mask of 36"):
            store.read("key", rows)
