"""From one lab's camera to another lab's DataLoader."""

import numpy as np
import torch
import zarr
from torch.utils.data import DataLoader

import gazeprep
from support.sharing_tools import serving


def test_real_faces_through_build_pack_pull_and_a_data_loader(shared, detector_pack, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    options = {"fov": 60, "detector": "insightface", "detector_model": detector_pack, "landmarks": 5, "stride": 40}
    built = gazeprep.build("custom", shared / "faces", tmp_path / "faces.zarr", size=96, scheduler=cluster, **options)
    packed = gazeprep.pack(built, tmp_path / "public" / "faces.zip")
    with serving(packed.parent) as server:
        pulled = gazeprep.pull(f"{server.url}/faces.zip", tmp_path / "other lab" / "faces.zarr")
    assert gazeprep.diff(built, pulled).same

    group = zarr.open_group(built, mode="r")
    for store, view in ((pulled, "norm"), (packed, "crop")):
        loader = DataLoader(gazeprep.GazeDataset(store, view, labelled=False), batch_size=2, num_workers=2)
        batches = list(loader)
        keys, good = [key for batch in batches for key in batch["key"]], group[f"{view}/status"][:] == 0
        assert keys == group["key"][:][good].tolist()
        assert {key.split("/")[2] for key in keys} == {"conversation.mp4", "group.jpg", "portrait.jpg"}
        images = torch.cat([batch["image"] for batch in batches]).permute(0, 2, 3, 1).numpy()
        np.testing.assert_array_equal(images, group[f"{view}/image"][:][good])
        red, _, blue = images[:, 32:64, 32:64].mean(axis=(1, 2)).T
        assert (red >= blue).all()  # skin, in RGB

    assert "Least certain detections" in gazeprep.report(pulled, raw=shared / "faces").read_text()
