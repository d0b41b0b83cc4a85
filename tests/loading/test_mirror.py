import csv

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader

import gazeprep
from gazeprep import GazeDataset, JitteredCrops
from gazeprep.errors import UsageError
from gazeprep.synth.camera import Camera
from gazeprep.synth.renderer import Light, locate, render
from gazeprep.synth.subject import Subject
from support.batches import assert_same
from support.jitter import item_with_box
from support.stores import psnr

CORNERS = ("right_eye_outer", "right_eye_inner", "left_eye_inner", "left_eye_outer", "mouth_right", "mouth_left")
CAMERA = Camera.pinhole(700, (300.0, 250.0), (640, 480))  # not centred, so no flip of the frame gives the other scene


def scene(side):
    """Head, origin and target. With side -1 all are on the other side, and turn and roll the other way."""
    head = Rotation.from_euler("xyz", [8, 20 * side, 10 * side], degrees=True).as_matrix()
    return head, np.array([70.0 * side, -20, 520]), np.array([-150.0 * side, 90, 0])


@pytest.fixture(scope="module")
def store(cluster, tmp_path_factory):
    """Row 0 is a rendered scene. Row 1 is rendered and labelled from its mirror image, lamp included."""
    folder, subject, rows = tmp_path_factory.mktemp("scenes"), Subject(3), []
    for name, side in (("a.png", 1), ("b.png", -1)):
        head, origin, target = scene(side)
        Image.fromarray(render(subject, CAMERA, head, origin, target, Light((0.8 * side, -0.3, -0.6)))).save(
            folder / name
        )
        features = locate(subject, head, origin)
        row = {"path": name, "fx": 700, "fy": 700, "cx": 300, "cy": 250, "eye_contact": 0}
        row |= {"image_width": 640, "image_height": 480}
        for corner, (x, y) in zip(CORNERS, CAMERA.pixels(features.keypoints), strict=True):
            row |= {f"{corner}_x": x, f"{corner}_y": y}
        vectors = {
            "origin_{}_mm": origin,
            "target_{}_mm": target,
            "head_rotvec_{}_rad": Rotation.from_matrix(head).as_rotvec(),
        }
        vectors |= {"right_eye_{}_mm": features.eyes[0], "left_eye_{}_mm": features.eyes[1]}
        rows.append(
            row | {key.format(axis): it for key, v in vectors.items() for axis, it in zip("xyz", v, strict=True)}
        )
    with (folder / "t.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    out, options = tmp_path_factory.mktemp("mirror") / "store", {"size": 64, "eyes": "60x36", "margin": 0.3}
    return gazeprep.open_store(gazeprep.build("custom", folder / "t.csv", out, scheduler=cluster, **options))


@pytest.mark.parametrize("view", ["crop", "norm", "eye_left", "eye_right"])
def test_a_flipped_item_is_what_the_mirrored_scene_gives(store, view):
    parts = ("K", "head", "origin", "target", "gaze", "keypoints", "eyes")
    fields = [f"camera/{part}" for part in parts] + ["crop/bbox", "crop/warp", "crop/context"]
    fields += [f"{it}/{part}" for it in store.views for part in ("image", "gaze", "pitchyaw", "head", "rotation")]
    flipped, (plain, expected) = (
        GazeDataset(store, view, fields=fields, mirror=1)[0],
        GazeDataset(store, view, fields=fields),
    )
    for name in ("image", "gaze", "pitchyaw", "head", "rotation", *fields):
        if flipped[name].dtype != torch.uint8:
            np.testing.assert_allclose(flipped[name], expected[name], atol=1e-5, err_msg=name)
            assert name == "camera/K" or not torch.allclose(plain[name], expected[name], atol=1e-3)
            continue
        # A normalized patch has its principal point at width / 2, half a pixel off the middle that a flip keeps.
        shift = 0 if name.startswith("crop") or (name, view) == ("image", "crop") else 1
        a, b, c = (it[name].numpy() for it in (flipped, expected, plain))
        width = a.shape[2] - shift
        assert psnr(a[..., :width], b[..., shift:]) > max(27, psnr(c, b) + 8), name


@pytest.mark.parametrize("view", ["norm", "eye_left"])
def test_a_flipped_warp_leads_to_the_flipped_pixels(store, view):
    other = view.replace("left", "right")
    item = GazeDataset(store, view, fields=[f"{view}/warp", "camera/keypoints"], mirror=1)[0]
    x, y, w = store[f"{other}/warp"][0] @ [*store["camera/keypoints"][0, 0], 1]  # the right eye's outer corner
    flipped = item[f"{view}/warp"].numpy() @ [*item["camera/keypoints"][3], 1]
    np.testing.assert_allclose(flipped[:2] / flipped[2], [item["image"].shape[2] - 1 - x / w, y / w])


def test_flipped_landmarks_are_those_of_the_mirrored_scene(store):
    from gazeprep.loading.mirror import mirror_array

    seen, expected = (CAMERA.pixels(locate(Subject(3), *scene(side)[:2]).landmarks)[None] for side in (1, -1))
    stored = {"camera/landmarks": seen, "camera/K": CAMERA.K[None]}
    np.testing.assert_allclose(mirror_array("camera/landmarks", stored.get, store.recipe), expected, atol=1e-6)


def test_a_jittered_crop_flips_with_its_own_box_and_labels(store):
    flipped, crops = JitteredCrops(store, seed=0, mirror=1)[0], JitteredCrops(store, seed=0)
    expected = item_with_box(crops, 1, flipped["bbox"].numpy())
    assert (
        flipped["image"].equal(crops[0]["image"].flip(2))
        and psnr(*(it["image"].numpy() for it in (flipped, expected))) > 27
    )
    for name in ("gaze", "pitchyaw", "head", "rotation"):
        np.testing.assert_allclose(flipped[name], expected[name], atol=1e-6)


def test_a_field_without_a_mirror_image_is_refused(store):
    for name in ("extra/eye_contact", "camera/screen_target"):
        with pytest.raises(UsageError, match=f"field '{name}' is not defined"):
            GazeDataset(store, fields=[name], mirror=0.5)
    assert (
        GazeDataset(store, fields="extra/eye_contact", symmetric="extra/eye_contact", mirror=1)[0]["extra/eye_contact"]
        == 0
    )
    with pytest.raises(UsageError, match="between 0 and 1"):
        GazeDataset(store, mirror=50)


def test_a_field_with_a_mirror_image_is_flipped_even_if_called_symmetric(store):
    item = GazeDataset(store, fields="camera/origin", mirror=1, symmetric="camera/origin")[0]
    np.testing.assert_allclose(item["camera/origin"], store["camera/origin"][0] * [-1, 1, 1])


def test_flips_have_their_chance_and_follow_the_seed_and_the_epoch(built):
    def flips(dataset):
        return dataset.read_batch(np.arange(len(dataset)))["mirrored"]

    dataset, epochs = GazeDataset(built, fields="mirrored", mirror=0.3), []
    torch.manual_seed(0)
    assert (flips(dataset) != flips(dataset)).any()  # so a loop that never calls set_epoch is augmented too
    for epoch in range(50):
        dataset.set_epoch(epoch)
        epochs.append(flips(dataset))
    assert (
        np.mean(epochs) == pytest.approx(0.3, abs=0.03)
        and 0.05 < np.mean(epochs, 0).min() < np.mean(epochs, 0).max() < 0.6
    )
    assert (flips(GazeDataset(built, fields="mirrored", mirror=0.3, seed=1)) != epochs[0]).any()
    workers = DataLoader(dataset, 54, num_workers=1, persistent_workers=True)
    for epoch in (3, 4):
        dataset.set_epoch(epoch)
        assert_same(next(iter(workers))["mirrored"], torch.from_numpy(epochs[epoch]))
