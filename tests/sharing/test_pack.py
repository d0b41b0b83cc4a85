import zipfile

import numpy as np
import pytest
import zarr

import gazeprep
from gazeprep.errors import GazeprepError
from support.sharing_tools import contents, flip_byte, run
from support.sharing_tools import stock as stock


def test_zip_holds_the_store_and_zarr_opens_it_in_place(stock, tmp_path):
    store = stock.store()
    packed = gazeprep.pack(store, tmp_path / "a.zip")
    with zipfile.ZipFile(packed) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == contents(store)
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
    with zarr.storage.ZipStore(packed, mode="r") as zipped:
        group, folder = zarr.open_group(zipped, mode="r"), zarr.open_group(store, mode="r")
        for name in ("norm/image", "crop/gaze", "key"):
            np.testing.assert_array_equal(group[name][:], folder[name][:])
    assert gazeprep.pack(packed, tmp_path / "b.zip").read_bytes() == packed.read_bytes()


def test_zip64_is_read_in_place_and_pulled(stock, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1000)  # stands for 2 GiB
        packed = gazeprep.pack(stock.store(), tmp_path / "a.zip")
    assert b"PK\x06\x06" in packed.read_bytes()[-200:]
    assert contents(gazeprep.pull(packed, tmp_path / "copy")) == contents(stock.store())


def test_command_shows_the_terms_and_keeps_an_existing_file(stock, tmp_path):
    path = tmp_path / "a.zip"
    earlier = gazeprep.pack(stock.store(mode="crop", size=48), path).read_bytes()
    refused = run("pack", stock.store(), path)
    assert refused.exit_code == 1 and "--overwrite" in refused.stderr and path.read_bytes() == earlier
    done = run("pack", stock.store(), path, "--overwrite")
    assert done.stdout == f"{path}\n" and "CC BY-NC-SA" in done.stderr and "Zhang" in done.stderr
    assert gazeprep.verify(path).ok


@pytest.mark.parametrize("damage", [flip_byte, lambda path: path.unlink()])
@pytest.mark.parametrize("file", ["norm/image/c.1.0.0.0", "crop/gaze/c.0.0"])
def test_damaged_store_is_not_packed(stock, tmp_path, file, damage):
    store = stock.copy(tmp_path / "store")
    damage(store / file)
    earlier = gazeprep.pack(stock.store(), tmp_path / "a.zip").read_bytes()
    with pytest.raises(GazeprepError, match=file):
        gazeprep.pack(store, tmp_path / "a.zip", overwrite=True)
    assert (tmp_path / "a.zip").read_bytes() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zip", "store"]


def test_zip_cannot_replace_a_folder_or_lie_in_the_store(stock, tmp_path):
    store = stock.copy(tmp_path / "store")
    (tmp_path / "folder").mkdir()
    for path, message in ((store / "a.zip", "inside a store"), (store, "folder"), (tmp_path / "folder", "folder")):
        with pytest.raises(GazeprepError, match=message):
            gazeprep.pack(store, path, overwrite=True)
    assert contents(store) == contents(stock.store())
