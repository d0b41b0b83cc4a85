"""Box augmentation when loading, and the margin, box noise and occlusion of a build."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import gazeprep
from gazeprep.errors import UsageError
from gazeprep.loading.jitter import JitteredCrops
from support.jitter import item_with_box
from support.stores import psnr
from support.training_kit import builder

LABELS = ("gaze", "pitchyaw", "head", "rotation")


@pytest.fixture(scope="module")
def build(cluster, tmp_path_factory, releases):
    make = builder(cluster, tmp_path_factory.mktemp("stores"))
    return lambda name, **options: gazeprep.open_store(make("mpii", releases("mpii"), name, **{"size": 64} | options))


@pytest.fixture(scope="module")
def store(build):
    return build("margin", margin=0.3)


@pytest.fixture(scope="module")
def noisy(build):
    return build("noisy", box_noise=0.2, seed=5)


def changes(old, new):
    """Growth and shift, in sides of the old boxes."""
    sides = old[:, 2:] - old[:, :2]
    shift = (new[:, :2] + new[:, 2:] - old[:, :2] - old[:, 2:]) / 2 / sides
    return np.column_stack([(new[:, 2] - new[:, 0]) / sides[:, 0] - 1, shift])


def pixels(item):
    return item["image"].permute(1, 2, 0).numpy()


def assert_like_the_build(crops, built, box, least_psnr):
    assert len(built) == len(crops)
    for index, expected in enumerate(gazeprep.GazeDataset(built)):
        item = item_with_box(crops, index, built[box][index])
        assert (item["key"], item["subject"]) == (expected["key"], expected["subject"])
        assert all(torch.allclose(item[name], expected[name], rtol=0, atol=1e-7) for name in LABELS)
        assert psnr(pixels(item), pixels(expected)) > least_psnr


def test_the_context_extends_the_crop(store):
    assert store["crop/context"].shape == (36, 104, 104, 3)  # 64 + 2 * ceil(19.2)
    assert psnr(store["crop/context"][:][:, 20:-20, 20:-20], store["crop/image"][:]) > 45


def test_a_new_box_gives_what_a_build_from_the_raw_frame_gives(store, noisy):
    assert np.abs(noisy["crop/pitchyaw"] - store["crop/pitchyaw"]).max() > np.radians(2)  # the labels do move
    assert_like_the_build(JitteredCrops(store), noisy, "crop/bbox", 33)


def test_a_padded_box_is_padded_anew(build, detector_pack):
    options = {"mode": "crop", "detector": "insightface", "detector_model": detector_pack, "square": "pad"}
    options |= {"subjects": "p00"}
    crops = JitteredCrops(build("padded", margin=0.3, **options))
    assert_like_the_build(crops, build("padded-noisy", box_noise=0.2, **options), "detection/bbox", 33)


def test_a_photograph_at_full_size_is_as_close(cluster, shared, detector_pack, tmp_path):
    def make(name, **options):
        options |= {"mode": "crop", "size": 256, "fov": 60, "detector": "insightface", "detector_model": detector_pack}
        return gazeprep.open_store(builder(cluster, tmp_path)("custom", shared / "faces/portrait.jpg", name, **options))

    crops, built = JitteredCrops(make("wide", margin=0.3), labelled=False), make("noisy", box_noise=0.2, seed=1)
    assert psnr(pixels(item_with_box(crops, 0, built["crop/bbox"][0])), built["crop/image"][0]) > 35


def test_no_jitter_is_the_stored_crop(store):
    for item, stored in zip(JitteredCrops(store, 0), gazeprep.GazeDataset(store), strict=True):
        assert psnr(pixels(item), pixels(stored)) > 45 and torch.allclose(item["gaze"], stored["gaze"])


def test_boxes_fill_their_range_stay_in_the_context_and_keep_the_camera_frame_labels(store):
    crops, items = JitteredCrops(store, 0.2, seed=1), []
    for epoch in range(10):
        crops.set_epoch(epoch)
        items += list(crops)
    batch = torch.utils.data.default_collate(items)
    moved = changes(np.tile(store["crop/bbox"], (10, 1)), batch["bbox"].numpy())
    assert len(np.unique(moved)) == moved.size and np.abs(moved).max() <= 0.2
    assert (moved.min(axis=0) < -0.19).all() and (moved.max(axis=0) > 0.19).all()
    assert (np.abs(moved[:, 1:]) + moved[:, :1] / 2).max() <= 20 / 64
    back = torch.einsum("nji,nj->ni", batch["rotation"], batch["gaze"])
    np.testing.assert_allclose(back, np.tile(store["camera/gaze"], (10, 1)), atol=1e-6)


def test_boxes_depend_on_seed_and_epoch_alone_even_in_persistent_workers(store):
    crops = JitteredCrops(store, seed=2)
    loader = DataLoader(crops, batch_size=36, num_workers=1, persistent_workers=True)
    for epoch in (0, 3):
        crops.set_epoch(epoch)
        assert torch.equal(next(iter(loader))["bbox"][-1], crops[-1]["bbox"])
    assert not torch.equal(JitteredCrops(store, seed=1)[0]["bbox"], JitteredCrops(store, seed=2)[0]["bbox"])


def test_more_jitter_than_the_margin_holds_is_an_error(store, noisy):
    with pytest.raises(UsageError, match=r"jitter of 0\.2 at most.*--margin 0\.315"):
        JitteredCrops(store, 0.21)
    with pytest.raises(UsageError, match=r"--margin 0\.3 "):
        JitteredCrops(noisy, 0.2)
    with pytest.raises(UsageError, match="at least 0 and less than 1"):
        JitteredCrops(store, -0.1)


def test_box_noise_is_bounded_and_depends_on_the_seed_and_the_key_alone(build, store, noisy):
    moved = changes(store["crop/bbox"], noisy["crop/bbox"])
    assert np.abs(moved).max() <= 0.2 and (moved.std(axis=0) > 0.08).all()
    part, other = (build(f"part-{seed}", box_noise=0.2, seed=seed, subjects="p01", shard_size=5) for seed in (5, 6))
    np.testing.assert_array_equal(part["crop/image"][:], noisy["crop/image"][12:24])
    assert (other["crop/bbox"] != part["crop/bbox"]).all()
    np.testing.assert_array_equal(noisy["camera/gaze"], store["camera/gaze"])


def test_occlusion_blacks_out_its_share_of_both_views_and_leaves_the_labels(build, store):
    hidden = build("hidden", occlusion=0.3)

    def newly_black(view):
        lit = store[f"{view}/image"][:].max(axis=-1) > 0
        return (lit & (hidden[f"{view}/image"][:].max(axis=-1) == 0)).mean(axis=(1, 2))

    assert np.median(newly_black("crop")) == pytest.approx(0.3, abs=0.03) and newly_black("norm").min() > 0.15
    np.testing.assert_array_equal(hidden["crop/gaze"], store["crop/gaze"])


@pytest.mark.parametrize("damage", [{"occlusion": 0.3}, {"box_noise": 0.3}])
def test_the_landmark_model_sees_the_damage(releases, detector_pack, damage):
    from gazeprep.datasets.frames import FrameReader
    from gazeprep.datasets.registry import make_selection, open_release
    from gazeprep.detect.models import InsightFace
    from gazeprep.detect.packs import load_pack
    from gazeprep.geometry import crop_warp, square_box
    from gazeprep.recipe import Recipe
    from gazeprep.views.cutting import Cutter

    class Watching(InsightFace):
        """The test pack has no 106-point model, so this notes what one would be shown."""

        def landmarks(self, ideal, bbox):
            self.shown = ideal.render([ideal.window(crop_warp(square_box(bbox), 32), (32, 32))])[0]
            return np.full((106, 2), np.nan)

    release = open_release("mpii", releases("mpii"), make_selection())
    table, models = release.read(release.sources()[0]).take(slice(1)), Watching(load_pack(detector_pack, False))
    crops = []
    for options in ({}, damage):
        cutter = Cutter(table, Recipe("mpii", size=32, detector="insightface", **options), models)
        crops.append(next(cutter.cut_all(FrameReader(table, release.root))).images["crop/image"])
    assert psnr(models.shown, crops[1]) > 35 and psnr(models.shown, crops[0]) < 25
