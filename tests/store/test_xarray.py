"""Stores as xarray sees them."""

import numpy as np
import pytest
import xarray as xr
import zarr

import gazeprep
from gazeprep.store import writer
from support.stores import file_states


def open_tree(place):
    return xr.open_datatree(place, engine="zarr", consolidated=False)


def assert_opens_whole(tree, store):
    for name in (*store.columns, *store.recipe.images):
        assert tree[name].dims[0] == "row" and len(set(tree[name].dims)) == tree[name].ndim
        np.testing.assert_array_equal(tree[name].values, store[name][:], err_msg=name)


@pytest.mark.filterwarnings("error:::xarray", "error:::zarr")
def test_a_store_opens_with_named_axes(releases, run_build):
    store = gazeprep.open_store(run_build(releases("mpii"), subjects="p00", eyes="30x18", margin=0.25))
    assert_opens_whole(tree := open_tree(store.path), store)
    assert tree["norm/image"].sizes == {"row": 12, "y": 32, "x": 32, "rgb": 3}
    assert tree["camera/eyes"].dims == ("row", "right_left", "xyz")
    assert xr.open_zarr(store.path, group="norm", consolidated=False).pitchyaw.dims == ("row", "pitch_yaw")
    assert xr.open_zarr(store.path, consolidated=False).subject.values.tolist() == ["p00"] * 12


def test_a_packed_master_of_jpegs_opens(releases, run_build, tmp_path):
    store = gazeprep.open_store(run_build(releases("mpii"), subjects="p00", mode="master", codec="jpeg"))
    with zarr.storage.ZipStore(gazeprep.pack(store, tmp_path / "master.zip"), mode="r") as archive:
        assert_opens_whole(open_tree(archive), store)


def test_a_build_names_the_axes_of_a_store_without_names_and_decodes_nothing(releases, run_build, monkeypatch):
    as_json = writer._json
    with monkeypatch.context() as patch:
        patch.setattr(writer, "_json", lambda it: as_json({key: it[key] for key in it if key != "dimension_names"}))
        path = run_build(releases("mpii"), subjects="p00")
    with pytest.raises(KeyError, match="dimension"):
        open_tree(path)
    before, files = gazeprep.open_store(path)["norm/gaze"], file_states(path / "norm/image")
    np.testing.assert_array_equal(open_tree(run_build(releases("mpii"), subjects="p00"))["norm/gaze"], before)
    assert run_build.decoded == 0 and file_states(path / "norm/image")["c.0.0.0.0"] == files["c.0.0.0.0"]
