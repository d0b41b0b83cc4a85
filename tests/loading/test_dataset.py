import copy
import pickle

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from gazeprep import GazeDataset, ShardSampler, open_store
from gazeprep.errors import GazeprepError
from support.stores import arrays


def test_items_equal_what_zarr_reads(built):
    stored = [arrays(path) for path in built]
    fields = ("camera/K", "frame", "split", "eye_left/image")
    dataset = GazeDataset(built, "norm", fields=fields)
    assert len(dataset) == 36 + 18  # EVE's test subject has no gaze
    for item in dataset:
        store = stored[item["key"].startswith("eve")]
        row = store["key"].tolist().index(item["key"])
        assert item["image"].dtype == torch.uint8 and item["image"].is_contiguous()
        np.testing.assert_array_equal(item["image"].permute(1, 2, 0), store["norm/image"][row])
        np.testing.assert_array_equal(item["eye_left/image"].permute(1, 2, 0), store["eye_left/image"][row])
        for name in ("gaze", "pitchyaw", "head", "rotation"):
            np.testing.assert_array_equal(item[name].numpy(), store[f"norm/{name}"][row].astype("f4"), strict=True)
        for name in ("subject", *fields[:3]):
            np.testing.assert_array_equal(item[name], store[name][row])


def test_selection_and_transform(built):
    assert len(GazeDataset(built, labelled=False)) == 36 + 27
    assert set(GazeDataset(built, subjects=["p01", "val01"], transform=lambda item: item["subject"])) == {
        "p01",
        "val01",
    }
    assert GazeDataset(built[1], split="test", labelled=False)[0]["gaze"].isnan().all()
    for options, message in [
        ({"split": "test"}, "labelled=False"),
        ({"subjects": "val99"}, "no subject val99"),
        ({"view": "face"}, "it has crop, norm"),
        ({"fields": ["pupil"]}, "no array 'pupil'"),
    ]:
        with pytest.raises(GazeprepError, match=message):
            GazeDataset(built[1], **options)


def test_cameras_and_where(built):
    def keys(stores, **options):
        return [item["key"] for item in GazeDataset(stores, **options)]

    items = list(GazeDataset(built, "norm"))
    camera = items[-1]["key"].split("/")[3]
    assert keys(built, cameras=["webcam", camera]) == [
        it["key"] for it in items if it["key"].split("/")[3] in ("webcam", camera)
    ]
    middle = float(np.median([it["pitchyaw"][1] for it in items[36:]]))
    left = [it["key"] for it in items if it["pitchyaw"][1] > middle]
    assert keys(built, where=lambda table: table.norm_yaw > middle) == left
    assert keys(built, where=lambda table: table.norm_yaw.sort_values() > middle) == left
    assert keys(built, where=[np.arange(36) < 2, None]) == [it["key"] for it in items[:2] + items[36:]]
    table = open_store(built[0]).to_pandas().sort_values("norm_yaw")
    others = [it["key"] for it in items[12:36]]
    for where in (
        table.subject != "p00",
        table.query("subject != 'p00'"),
        table.query("subject != 'p00'").reset_index(),
        lambda rows: rows[rows.subject != "p00"].frame >= 0,
        lambda rows: (rows.subject != "p00").astype("boolean").replace(False, None),
        [False] * 12 + [True] * 24,
    ):
        assert keys(built[0], where=where) == others
    for options, message in [
        ({"where": table.frame > 0}, "has no key 'mpii/"),
        ({"where": lambda rows: rows.sort_values("norm_yaw").reset_index().frame > 0}, "matched by key"),
        ({"cameras": "cam9"}, "no camera cam9"),
        ({"cameras": "webcam"}, "its cameras"),
        ({"where": lambda table: table.frame}, "must give True or False"),
        ({"where": lambda table: table.frame < 0}, "`where` keeps none"),
        ({"where": [None]}, "one entry for each store"),
    ]:
        with pytest.raises(GazeprepError, match=message):
            GazeDataset(built, **options)


def test_items_are_found_by_key(built):
    dataset = GazeDataset(built, where=lambda table: table.row != 5)
    for index, item in enumerate(dataset):
        assert dataset.index_of(item["key"]) == index and dataset[item["key"]]["image"].equal(item["image"])
    for key in (arrays(built[0])["key"][5], item["key"] + "99", item["key"] + "x", "mpii/p99/day01/webcam/1", ""):
        with pytest.raises(KeyError):
            dataset[key]


def test_changing_an_item_does_not_change_the_dataset(built):
    dataset = GazeDataset(built, fields=["camera/K"])
    before = copy.deepcopy(dataset[0])
    for name in ("image", "gaze", "camera/K"):
        dataset[0][name].zero_()
        assert dataset[0][name].equal(before[name])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches(built, start):
    dataset = GazeDataset(built)
    expected = list(DataLoader(dataset, 8))  # also leaves files open for a fork to inherit
    for batch, same in zip(DataLoader(dataset, 8, num_workers=2, multiprocessing_context=start), expected, strict=True):
        assert batch["key"] == same["key"] and batch["image"].equal(same["image"]) and batch["gaze"].equal(same["gaze"])
    assert dataset._labels["gaze"]._tensor.is_shared() == (start == "spawn")
    assert dataset[5]["gaze"].equal(expected[0]["gaze"][5])
    assert pickle.loads(pickle.dumps(dataset))[5]["image"].equal(expected[0]["image"][5])


def test_a_store_that_gives_no_row_is_an_error(built, tmp_path):
    mpii, eve = built
    _, subject, day, _, frame = GazeDataset(mpii)[0]["key"].split("/")
    (tmp_path / f"{subject}.txt").write_text(f"{day}/{int(frame):04d}.jpg left\n")
    for options, store, cause in [
        ({"split": "train"}, mpii, "its splits are all"),
        ({"subjects": "p01"}, eve, "its subjects test01, train01, val01"),
        ({"subjects": "p01,test01"}, eve, "labelled=False"),
    ]:
        for stores in (built, built[::-1]):
            with pytest.raises(GazeprepError, match=f"{store}; .*{cause}"):
                GazeDataset(stores, **options)
    with pytest.raises(GazeprepError, match="the sample lists name none"):
        GazeDataset(mpii, subjects="p01", sample_lists=tmp_path)
    with pytest.raises(GazeprepError, match="belong to mpii, not to eve"):
        GazeDataset(eve, sample_lists=tmp_path)
    assert len(GazeDataset(built, split=["train", "all"])) == 36 + 9


def test_open_files_stay_bounded(releases, run_build):
    path = run_build(releases("mpii"), mode="crop", shard_size=1)
    before = psutil.Process().num_fds()
    dataset = GazeDataset([path] * 10)
    assert len(list(dataset)) == 360
    assert psutil.Process().num_fds() - before <= 128


def test_sample_lists_repeat_and_mirror(built, tmp_path):
    plain = GazeDataset(built[0], "norm")[0]
    _, subject, day, _, frame = plain["key"].split("/")
    line = f"{day}/{int(frame):04d}.jpg"
    (tmp_path / f"{subject}.txt").write_text(f"{line} right\n{line} left\n")
    mirrored, same = GazeDataset(built[0], "norm", sample_lists=tmp_path)
    flip = torch.diag(torch.tensor([-1.0, 1, 1]))
    assert same["image"].equal(plain["image"]) and mirrored["image"].equal(plain["image"].flip(2))
    assert mirrored["gaze"].equal(flip @ plain["gaze"]) and mirrored["head"].equal(flip @ plain["head"] @ flip)
    assert mirrored["pitchyaw"].tolist() == [plain["pitchyaw"][0], -plain["pitchyaw"][1]]


def test_sampler_is_seeded_covers_everything_and_stays_in_few_shards(built):
    dataset = GazeDataset(built[0])
    sampler = ShardSampler(dataset, seed=3, window=3)
    order = list(sampler)
    assert sorted(order) == list(range(36)) and order == list(ShardSampler(dataset, seed=3, window=3))
    assert [len({index // 4 for index in order[start : start + 12]}) for start in (0, 12, 24)] == [3, 3, 3]
    sampler.set_epoch(1)
    assert list(sampler) != order
    ranks = [list(ShardSampler(dataset, rank=rank, num_replicas=5)) for rank in range(5)]
    assert [len(indices) for indices in ranks] == [8] * 5 and set().union(*ranks) == set(range(36))
