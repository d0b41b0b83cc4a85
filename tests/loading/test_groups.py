import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import gazeprep
from gazeprep import Clips, GazeDataset, JitteredCrops, Loader, MultiView
from gazeprep.errors import GazeprepError, UsageError
from support.batches import assert_same
from support.stores import arrays


def parts(key):
    """The recording, the camera and the frame."""
    recording, camera, frame = key.rsplit("/", 2)
    return recording, camera, int(frame)


def expected_clips(dataset, length, stride):
    have = {item["key"] for item in dataset}
    clips = [[f"{at}/{camera}/{frame + n * stride}" for n in range(length)] for at, camera, frame in map(parts, have)]
    return sorted(clip for clip in clips if have.issuperset(clip))


@pytest.mark.parametrize("seed", range(3))
def test_clips_are_all_the_windows_without_a_gap(built, videos, seed):
    for store, stride in ((built[1], 10), (videos, 1)):
        kept = np.random.default_rng(seed).random(len(gazeprep.open_store(store))) < 0.85
        dataset = GazeDataset(store, where=kept, labelled=False)
        for length in (1, 3):
            assert sorted(clip["key"] for clip in Clips(dataset, length)) == expected_clips(dataset, length, stride)


def test_a_selection_of_every_other_frame_is_all_gaps(videos):
    with pytest.raises(GazeprepError, match="no clip of 2 frames: the longest without a gap has 1"):
        Clips(GazeDataset(videos, where=lambda table: table.frame % 2 == 0), 2)


def test_stills_make_clips_only_when_they_are_declared_frames(built):
    stills = GazeDataset(built[0])
    for centred in (False, True):
        with pytest.raises(GazeprepError, match="has still pictures"):
            Clips(stills, 2, centred=centred)
    stride = int(stills.frames[1] - stills.frames[0])
    assert sorted(clip["key"] for clip in Clips(stills, 2, stride=stride)) == expected_clips(stills, 2, stride)


def test_rows_that_lie_further_apart_than_the_stride_are_no_clip(videos, monkeypatch):
    store = gazeprep.open_store(videos)
    dataset, read = GazeDataset(store), store.read
    dense = Clips(dataset, 2).members.tolist()
    monkeypatch.setattr(store, "read", lambda name, *more: read(name, *more) * 50 if name == "frame" else read(name))
    with pytest.raises(GazeprepError, match="no clip of 2 frames"):
        Clips(dataset, 2)
    assert Clips(dataset, 2, stride=50).members.tolist() == dense


def test_clips_with_a_step_stack_their_frames_and_are_found_by_key(videos):
    first = parts(Clips(GazeDataset(videos, cameras="webcam_c"), 7)[-1]["key"][0])[2]
    dataset = GazeDataset(videos, cameras="webcam_c", where=lambda table: table.frame.between(first, first + 6))
    clips = Clips(dataset, 3, step=2)
    assert [parts(clip["key"][0])[2] - first for clip in clips] == [0, 2, 4]
    assert_same(clips[1], torch.utils.data.default_collate([dataset[key] for key in clips[1]["key"]]))
    assert [clips.index_of(item["key"]) for item in dataset] == [0, 0, 1, 1, 2, 2, 2]
    with pytest.raises(KeyError):
        Clips(dataset, 3, step=3)[dataset[-1]["key"]]
    dataset.transform = lambda item: item["pitchyaw"][1]
    assert clips[0].tolist() == [float(dataset[index]) for index in range(3)]


def test_a_frame_lost_while_recording_is_a_gap(videos, monkeypatch):
    store = gazeprep.open_store(videos)
    dataset, read = GazeDataset(store, cameras="webcam_c"), store.read
    before = [clip["key"] for clip in Clips(dataset, 2)]
    late = read("frame") > parts(before[3][0])[2]
    monkeypatch.setattr(store, "read", lambda name, *more: read(name, *more) + (late / 30 if name == "time" else 0))
    assert Clips(dataset, 2).members.tolist() == [
        [dataset.index_of(it) for it in keys] for keys in before[:3] + before[4:]
    ]


def test_views_are_one_instant_whatever_the_frame_rates(videos):
    dataset = GazeDataset(videos, where=lambda table: (table.camera_id != "basler") | (table.frame != 8))
    views, have = MultiView(dataset), {parts(item["key"])[1:] for item in dataset}
    assert views.cameras == ("basler", "webcam_c") and views[0]["image"].shape == (2, 3, 16, 16)
    expected = [[("basler", 2 * n), ("webcam_c", n)] for n in range(60)]
    found = [[parts(key)[1:] for key in item["key"]] for item in views]
    assert found == [pair for pair in expected if have.issuperset(pair)] and len(found) > 10
    assert len(MultiView(dataset, tolerance=0.02)) > len(views)

    clips, frames = Clips(views, 3), {webcam[1] for _, webcam in found}
    assert [parts(clip["key"][0][1])[2] for clip in clips] == [n for n in sorted(frames) if {n + 1, n + 2} <= frames]
    assert_same(list(Loader(clips, 4)), list(DataLoader(clips, 4)))


@pytest.mark.parametrize("mirror", [0, 1])
def test_the_views_of_an_instant_agree_through_their_extrinsics(videos, mirror):
    fields = ("camera/extrinsics", "camera/target", "camera/screen", "camera/pupils")
    item, plain = (MultiView(GazeDataset(videos, fields=fields, mirror=it))[2] for it in (mirror, 0))
    rotation, shift = item["camera/extrinsics"][..., :3], item["camera/extrinsics"][..., 3]
    shared = torch.einsum("nji,nj->ni", rotation, item["camera/target"] - shift)
    assert shared[0].allclose(shared[1], atol=0.1) and rotation.det().allclose(torch.ones(2).double(), atol=1e-5)
    target = GazeDataset(videos, fields="camera/screen_target")[item["key"][0]]["camera/screen_target"]
    pixel = torch.cat([target, torch.ones(1)])
    assert (item["camera/screen"][0] @ pixel).allclose(item["camera/target"][0], atol=0.1)
    assert item["camera/pupils"].equal(plain["camera/pupils"].flip(1) if mirror else plain["camera/pupils"])


def test_stills_are_grouped_by_frame_number(releases, run_build):
    path = run_build(releases("xgaze"), dataset="xgaze")
    views = MultiView(GazeDataset(path, labelled=False))
    assert views.cameras == ("cam00", "cam03", "cam04")
    assert sorted(key for item in views for key in item["key"]) == sorted(arrays(path)["key"])
    assert all(len({parts(key)[::2] for key in item["key"]}) == 1 for item in views)


def test_cameras_of_different_rates_are_never_matched_by_frame_number(videos, monkeypatch):
    store = gazeprep.open_store(videos)
    monkeypatch.setattr(store, "columns", {name: it for name, it in store.columns.items() if name != "clock"})
    with pytest.raises(GazeprepError, match=r"differ in frame rate.*Build it again"):
        MultiView(GazeDataset(store))


@pytest.mark.parametrize("group", [MultiView, lambda dataset: Clips(dataset, 4)])
def test_the_samples_of_an_item_flip_and_jitter_together(videos, group):
    (batch,) = Loader(group(JitteredCrops(videos, mirror=0.5, fields="mirrored")), 1000)
    (still,) = Loader(group(JitteredCrops(videos, 0)), 1000)
    assert (batch["mirrored"] == batch["mirrored"][:, :1]).all() and 0.2 < batch["mirrored"].float().mean() < 0.8
    growth = batch["bbox"].diff(dim=-1)[..., 1:].sum(-1) / still["bbox"].diff(dim=-1)[..., 1:].sum(-1)
    assert growth.allclose(growth[:, :1]) and growth[:, 0].std() > 0.05


def test_what_cannot_be_grouped_is_refused(videos):
    dataset = GazeDataset(videos)
    for make in (lambda: Clips(dataset, 0), lambda: Clips(dataset, 2, 0), lambda: MultiView(Subset(dataset, [0]))):
        with pytest.raises(UsageError):
            make()
    with pytest.raises(GazeprepError, match="no instant has all of the cameras basler, webcam_c"):
        MultiView(GazeDataset(videos, where=lambda table: (table.camera_id != "basler") | (table.frame % 2 == 1)))
