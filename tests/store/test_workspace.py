"""What users keep in and beside a store's folder outlives the store."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import gazeprep
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.store.workspace import Workspace
from support.sharing_tools import contents
from support.sharing_tools import stock as stock


def add_own_files(store, stock):
    before = contents(store)
    (store / "NOTES.txt").write_text("notes")
    (store / "norm/image/c.0.0.0.0.bak").write_text("backup")
    stock.copy(store / "nested.zarr")
    zarr.create_array(
        store / "camera/mine", data=np.arange(3), chunk_key_encoding={"name": "default", "separator": "."}
    )
    return {name: data for name, data in contents(store).items() if name not in before}


@pytest.mark.parametrize("root", ["sound", "damaged", "missing"])
def test_a_replacement_carries_over_the_foreign_files_and_no_others(stock, tmp_path, root):
    store, other = stock.copy(tmp_path / "store"), stock.store(mode="crop", size=48)
    mine = add_own_files(store, stock)
    if root != "sound":
        (store / "zarr.json").write_text("{") if root == "damaged" else (store / "zarr.json").unlink()
    gazeprep.pull(other, store, overwrite=True)
    assert contents(store) == contents(other) | mine


def test_a_crash_at_any_rename_of_a_swap_loses_nothing(stock, tmp_path, monkeypatch):
    other, replace = stock.store(mode="crop", size=48), Path.replace
    for step in itertools.count():
        workspace, renames = Workspace(stock.copy(tmp_path / str(step))), itertools.count()
        mine = add_own_files(workspace.store, stock)

        def crash(source, target, renames=renames, step=step):
            if next(renames) == step:
                raise KeyboardInterrupt
            return replace(source, target)

        try:
            with workspace.locked(), monkeypatch.context() as patch:
                patch.setattr(Path, "replace", crash)
                workspace.swap(shutil.copytree(other, workspace.sibling))
            break
        except KeyboardInterrupt:
            with Workspace(workspace.store).locked():
                assert contents(workspace.store) == contents(other if step else stock.store()) | mine
    assert step == 2 + 4


@pytest.mark.parametrize("action", ["discard", "set_aside"])
def test_an_unfinished_store_goes_and_the_foreign_files_stay(stock, tmp_path, action):
    workspace = Workspace(stock.copy(tmp_path / "store"))
    root = json.loads((workspace.store / "zarr.json").read_text())
    root["attributes"]["gazeprep"] |= {"complete": False, "nodes": {}}
    (workspace.store / "zarr.json").write_text(json.dumps(root))
    mine = add_own_files(workspace.store, stock)
    with workspace.locked():
        getattr(workspace, action)(workspace.store)
        workspace.clear()
    assert contents(workspace.store) == mine and not workspace.folder.exists()


def test_a_foreign_file_with_a_name_that_the_new_store_needs_stops_the_swap(stock, tmp_path):
    store = stock.copy(tmp_path / "store", mode="crop", size=48)
    (store / "norm").write_text("mine")
    before = contents(store)
    with pytest.raises(GazeprepError, match="store/norm is not the store's"):
        gazeprep.pull(stock.store(), store, overwrite=True)
    assert contents(store) == before


def test_a_work_folder_and_a_note_of_the_users_are_not_cleared(stock, tmp_path):
    work, note = tmp_path / "store.work", tmp_path / "store.damaged.json"
    for file in (work / "scratch-1/a", work / "records-2020", work / "leftover-data/a", note):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    before = contents(work)
    stock.build("mpii", stock.raw("mpii"), tmp_path / "store")
    assert contents(work) == before and note.read_text() == "{}"
    stock.copy(work / "retired")
    before = contents(work)
    with pytest.raises(GazeprepError, match="not gazeprep's work folder"):
        stock.build("mpii", stock.raw("mpii"), tmp_path / "store")
    assert contents(work) == before


def test_a_store_is_not_named_like_a_zip(stock, tmp_path):
    out = tmp_path / "a.zip"
    for write in (
        lambda: stock.build("mpii", stock.raw("mpii"), out),
        *(lambda f=f: f(stock.store(), out) for f in (gazeprep.convert, gazeprep.pull)),
    ):
        with pytest.raises(UsageError, match="gazeprep pack"):
            write()
    assert not any(tmp_path.iterdir())
