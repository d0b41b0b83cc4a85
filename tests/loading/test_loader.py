import gc
import json
import shutil
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import gazeprep
from gazeprep import Clips, GazeDataset, JitteredCrops, Loader, ShardSampler
from gazeprep.errors import StoreError, UsageError
from gazeprep.loading.memory import Buffers
from support.batches import assert_same
from support.stores import arrays, flip_byte

FIELDS = ("camera/K", "frame", "split", "eye_left/image", "mirrored")


class OwnItems(GazeDataset):
    def __len__(self):
        return super().__len__() // 2

    def __getitem__(self, index):
        item = super().__getitem__(2 * index)
        return item["image"], item["pitchyaw"], index


DATASETS = {
    "plain": lambda stores: GazeDataset(stores, labelled=False),
    "mirrored": lambda stores: GazeDataset(stores, "norm", fields=FIELDS, mirror=0.5, seed=1),
    "jittered": lambda stores: JitteredCrops(stores, mirror=0.5, seed=0, fields=["camera/origin"]),
    "clips": lambda stores: Clips(JitteredCrops(stores[1], mirror=0.5, seed=0), 2),
    "subset": lambda stores: Subset(Subset(GazeDataset(stores), range(40, 0, -1)), [3, 1, -1, 4, 1, 5, 9, 2, 6]),
    "joined": lambda stores: GazeDataset(stores[0], mirror=0.5, seed=0) + GazeDataset(stores[1]),
    "transformed": lambda stores: GazeDataset(stores, image_transform=lambda it: it / 255, transform=dict.popitem),
    "subclass": lambda stores: OwnItems(stores, mirror=0.5, seed=0),
}


def keys(batches):
    return [key for batch in batches for key in batch["key"]]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gazeprep")]


@pytest.mark.parametrize("kind", DATASETS)
def test_batches_are_those_of_a_dataloader_and_of_single_items(built, kind):
    dataset = DATASETS[kind](built)
    for threads in (0, 3):
        batches = list(loader := Loader(dataset, 7, threads=threads))
        assert len(batches) == len(loader)
        assert_same(batches, list(DataLoader(dataset, 7)))
    assert_same(batches[0], torch.utils.data.default_collate([dataset[index] for index in range(7)]))
    sampler = ShardSampler(dataset, seed=4)
    shuffled = list(Loader(dataset, 4, shuffle=True, seed=4, drop_last=True))
    assert_same(shuffled, list(DataLoader(dataset, 4, sampler=sampler, drop_last=True)))


@pytest.fixture(scope="module")
def noisy(cluster, tmp_path_factory):
    """A store of pictures that LZ4 cannot shrink, and of flat ones that it can."""
    from PIL import Image

    folder, rng = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0)
    for number in range(8):
        Image.fromarray(rng.integers(256 if number % 2 else 1, size=(32, 32, 3), dtype="u1")).save(
            folder / f"{number}.png"
        )
    lines = [f"{number}.png,-0.5,-0.5,31.5,31.5,0,{number}" for number in range(8)]
    (folder / "t.csv").write_text("\n".join(["path,box_x1,box_y1,box_x2,box_y2,gaze_pitch_deg,gaze_yaw_deg", *lines]))
    options = {"mode": "crop", "size": 32, "fov": 60, "shard_size": 4, "scheduler": cluster}
    return gazeprep.build("custom", folder / "t.csv", tmp_path_factory.mktemp("noisy-store") / "store", **options)


def test_compressed_and_plain_chunks_give_what_zarr_reads_also_from_a_zip(noisy, tmp_path):
    store = gazeprep.open_store(noisy)
    lengths = [len(store.encoded("crop/image", row)) for row in range(8)]
    assert max(lengths[::2]) < 200 and set(lengths[1::2]) == {16 + 32 * 32 * 3 + 4}
    gazeprep.pack(noisy, tmp_path / "store.zip")
    for path in (noisy, tmp_path / "store.zip"):
        (batch,) = Loader(GazeDataset(path), 8)
        np.testing.assert_array_equal(batch["image"].permute(0, 2, 3, 1), arrays(noisy)["crop/image"])
        assert batch["image"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("damage", ["header", "pixels", "seal", "swapped", "cut", "missing"])
def test_damage_to_a_plain_chunk_reaches_the_caller(noisy, tmp_path, damage):
    path = shutil.copytree(noisy, tmp_path / "store")
    dataset, file = GazeDataset(path), path / "crop/image/c.1.0.0.0"
    offset, length = gazeprep.open_store(noisy).shard_index("crop/image/c.1.0.0.0")[1].tolist()
    if damage == "swapped":
        shutil.copy(path / "crop/image/c.0.0.0.0", file)
    elif damage == "cut":
        dataset[4]  # the index is read before the file is cut
        with file.open("r+b") as opened:
            opened.truncate(offset + length - 2)
    elif damage == "missing":
        file.unlink()
    else:
        flip_byte(file, offset + {"header": 9, "pixels": 1000, "seal": length - 1}[damage])
    batches = iter(Loader(dataset, 1, sampler=[1, 3, 5, 1], threads=2))
    assert len(keys([next(batches), next(batches)])) == 2
    with pytest.raises(StoreError, match=r"c\.1\.0\.0\.0"):
        next(batches)
    assert not loader_threads()


def test_what_the_caller_holds_is_never_overwritten(built):
    dataset = GazeDataset(built)
    loader, expected = Loader(dataset, 2, threads=2), [it["image"] for it in DataLoader(dataset, 2)]
    ways = [lambda it: it[1], lambda it: it.numpy()[1][::-1][::-1], lambda it: torch.from_dlpack(it.detach())[1]]
    held = [ways[number % 3](batch["image"]) for number, batch in enumerate(loader)]
    for _ in range(3):
        for batch in loader:
            batch["image"].zero_()
    for view, images in zip(held, expected, strict=True):
        np.testing.assert_array_equal(view, images[1])


def test_a_buffer_is_used_again_when_its_last_view_goes():
    buffers = Buffers(spare=2, pinned=False)
    view = torch.from_numpy(buffers.allocate((4, 8))[:2])
    address = view.data_ptr()
    other = buffers.allocate((4, 8))
    assert other.ctypes.data != address
    del view
    decoys = [np.empty(32, "u1") for _ in range(20)]  # would take the memory, had it been freed
    assert buffers.allocate((8, 4)).ctypes.data == address not in [it.ctypes.data for it in decoys]


def test_small_lossless_images_are_read_by_one_thread_unless_more_is_done_to_them(built, monkeypatch):
    monkeypatch.setattr("gazeprep.loading.loader._default_threads", lambda: 5)
    threads = {kind: Loader(make(built), 2).threads for kind, make in DATASETS.items()}
    assert threads == {kind: 1 if kind in ("plain", "mirrored", "subset", "joined") else 5 for kind in DATASETS}
    assert Loader(Clips(GazeDataset(built[1]), 2), 2).threads == 1
    assert Loader(GazeDataset(built), 2, threads=3).threads == 3


@pytest.mark.parametrize(("recipe", "threads"), [({"size": 128}, 1), ({"size": 224}, 5), ({"codec": "jpeg"}, 5)])
def test_large_or_compressed_images_are_read_by_all_threads(built, monkeypatch, recipe, threads):
    monkeypatch.setattr("gazeprep.loading.loader._default_threads", lambda: 5)
    dataset = GazeDataset(built)
    dataset.stores[1].recipe = replace(dataset.stores[1].recipe, **recipe)
    assert Loader(dataset, 2).threads == threads


def test_leaving_the_loop_leaves_no_thread(built):
    loader = Loader(GazeDataset(built), 2, threads=3)
    gc.disable()
    try:
        for _ in loader:
            assert loader_threads()
            break
        assert not loader_threads()
        with pytest.raises(KeyError):
            for batch in loader:
                batch["absent"]
        assert not loader_threads()
    finally:
        gc.enable()


def test_each_pass_is_a_new_epoch_and_any_batch_can_be_resumed(built):
    def make(seed=5, **options):
        return Loader(JitteredCrops(built, mirror=0.5), 8, shuffle=True, seed=seed, **options)

    loader, batches, states = make(threads=2), [], []
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            states.append(json.loads(json.dumps(loader.state_dict())))
    assert keys(batches[:7]) != keys(batches[7:]) and sorted(keys(batches[:7])) == sorted(set(keys(batches[7:])))
    for done in (1, 6, 7, 10):
        resumed, rest = make(threads=1), []
        resumed.load_state_dict(states[done - 1])
        for epoch in range(states[done - 1]["epoch"], 2):
            resumed.set_epoch(epoch)
            rest += resumed
        assert_same(rest, batches[done:])
    resumed.set_epoch(1, start=5)
    assert_same(list(resumed), batches[12:])
    with pytest.raises(UsageError, match="seed is 5, not 6"):
        make(seed=6).load_state_dict(states[0])


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def flips(batches):
    return sorted(key for batch in batches for key, flip in zip(batch["key"], batch["mirrored"], strict=True) if flip)


@pytest.mark.parametrize("kind", [GazeDataset, JitteredCrops])
def test_no_ordinary_loop_repeats_its_flips_or_its_order(built, kind):
    torch.manual_seed(0)
    dataset = kind(built, mirror=0.5, fields="mirrored")
    first, second = (list(Loader(dataset, 27, shuffle=True)) for _ in range(2))  # a new one for each epoch
    assert keys(first) != keys(second) and flips(first) != flips(second)
    assert flips(DataLoader(dataset, 27)) != flips(DataLoader(dataset, 27))  # also after a Loader has read it
    wrapped = Loader(Wrapper(kind(built, mirror=0.5, fields="mirrored", seed=1)), 27)
    assert flips(wrapped) != flips(wrapped)
    torch.manual_seed(0)
    assert_same(list(Loader(dataset, 27, shuffle=True)), first)


def test_an_epoch_is_its_loaders_own_and_a_drawn_seed_is_resumed(built):
    dataset = GazeDataset(built, mirror=0.5, fields="mirrored")
    loader = Loader(dataset, 9, shuffle=True, threads=0)
    loader.sampler.set_epoch(7)  # as one does for a DataLoader
    batches = iter(loader)
    next(batches)
    state, resumed = loader.state_dict(), Loader(dataset, 9, shuffle=True)
    assert (state["epoch"], state["batch"]) == (7, 1)
    validation = Loader(Subset(dataset, range(4)), 4)
    validation.set_epoch(2)
    list(validation)
    resumed.load_state_dict(state)
    assert_same(list(batches), list(resumed))


def test_ranks_share_the_items(built):
    dataset = GazeDataset(built)
    everything = keys(Loader(dataset, 64))
    shuffled = [keys(Loader(dataset, 4, shuffle=True, rank=rank, num_replicas=4)) for rank in range(4)]
    assert [len(it) for it in shuffled] == [14] * 4 and set().union(*shuffled) == set(everything)
    assert keys(it for rank in range(4) for it in Loader(dataset, 4, rank=rank, num_replicas=4)) == everything


def test_the_rank_comes_from_the_process_group(built, monkeypatch):
    dataset = GazeDataset(built)
    made_before = Loader(dataset, 4, shuffle=True)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    expected = keys(Loader(dataset, 4, shuffle=True, rank=1, num_replicas=3, seed=0))
    assert keys(Loader(dataset, 4, shuffle=True)) == keys(made_before) == expected
    assert len(keys(Loader(dataset, 4))) == 54


def test_balanced_stores_share_every_part_of_an_epoch(built):
    dataset = Subset(GazeDataset(built), range(42))  # 36 of MPII and 6 of EVE
    order = keys(Loader(dataset, 6, shuffle=True, balance=True, window=2))
    assert {sum(key.startswith("eve") for key in order[start : start + 6]) for start in range(0, 42, 6)} == {3}
    counts = Counter(order)
    assert {count for key, count in counts.items() if key.startswith("eve")} == {3, 4}
    assert {count for key, count in counts.items() if key.startswith("mpii")} == {1}
    ranks = [list(ShardSampler(dataset, balance=[6, 1], rank=rank, num_replicas=2)) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == list(range(42))


def test_tensors_go_to_the_device(built):
    batch = next(iter(Loader(Clips(GazeDataset(built[1]), 2), 4, device="meta")))
    assert batch["image"].is_meta and batch["gaze"].is_meta and batch["image"].shape == (4, 2, 3, 32, 32)
    assert_same(batch["key"], next(iter(DataLoader(Clips(GazeDataset(built[1]), 2), 4)))["key"])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"threads": -1},
        {"balance": True},
        {"shuffle": True, "balance": [1]},
        {"shuffle": True, "sampler": [0]},
        {"rank": 2, "num_replicas": 2},
        {"device": "cuda:99"},
        {"device": "gpu"},
        {"num_replicas": 2},
    ],
)
def test_bad_options_are_refused(built, options):
    with pytest.raises(UsageError):
        Loader(GazeDataset(built), **{"batch_size": 4} | options)


def test_a_store_in_place_of_a_dataset_is_refused(built):
    with pytest.raises(UsageError, match=r"GazeDataset\(store\)"):
        Loader(str(built), 4)
