from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torchvision.transforms as v1
from torchvision.transforms import v2

from gazeprep import Clips, GazeDataset
from gazeprep.errors import UsageError
from support.batches import assert_same

FLIP = v2.RandomHorizontalFlip()
SETTINGS = SimpleNamespace(augment=FLIP, colour=v2.ColorJitter(0.1))
FIELDS = ("eye_left/image", "eye_right/image")


class OwnFlip(v2.RandomVerticalFlip):
    pass


class Wrapper:
    def __init__(self, inner):
        self.steps = {"first": [inner]}

    def __call__(self, value):
        return self.steps["first"][0](value)


def closure(inner):
    return lambda value: inner(value)


GEOMETRIC = [
    FLIP,
    OwnFlip(),
    v1.RandomRotation(10),
    v2.RandomAffine(5),
    v2.RandomResizedCrop(16),
    v2.RandAugment(),
    v2.TrivialAugmentWide(),
    v2.Compose([v2.ColorJitter(0.1), v2.RandomApply([v2.RandomChoice([v2.Identity(), v2.RandomPerspective()])])]),
    v1.Compose([v1.RandomApply(torch.nn.ModuleList([v1.RandomHorizontalFlip()]))]),
    torch.nn.Sequential(v2.ElasticTransform()),
    v2.Lambda(v2.functional.horizontal_flip),
    partial(v1.functional.rotate, angle=5),
    Wrapper(FLIP),
    Wrapper(FLIP).__call__,
    closure(v2.RandomRotation(3)),
    lambda item: FLIP(item),
    lambda item: SETTINGS.augment(item),
    lambda item: v2.RandomHorizontalFlip()(item),
]


@pytest.mark.parametrize("argument", ["transform", "image_transform"])
def test_stock_geometric_transforms_are_refused_however_nested(built, argument):
    dataset = GazeDataset(built[1])
    for transform in GEOMETRIC:
        with pytest.raises(UsageError, match=f"^{argument} holds torchvision's .* mirror="):
            GazeDataset(built[1], **{argument: transform})
        with pytest.raises(UsageError):
            setattr(dataset, argument, transform)


def test_a_users_own_flip_may_be_a_transform_but_not_an_image_transform(built):
    def flip(item):
        return v2.functional.hflip(item["image"]), item["pitchyaw"] * torch.tensor([1, -1])

    mirrored = GazeDataset(built[1], mirror=1)[0]
    assert_same(GazeDataset(built[1], transform=flip)[0], (mirrored["image"], mirrored["pitchyaw"]))
    with pytest.raises(UsageError, match="flip"):
        GazeDataset(built[1], image_transform=lambda image: v2.functional.hflip(image))


def test_transforms_that_keep_directions_are_taken(built):
    steps = [v2.Resize((40, 40)), v2.CenterCrop(36), v2.Pad(2), v2.RandomPhotometricDistort(), v2.GaussianBlur(3)]
    steps += [v2.Lambda(lambda images: SETTINGS.colour(images))]
    steps += [v2.RandomErasing(1), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]
    dataset = GazeDataset(built[1], fields=FIELDS, image_transform=v2.Compose(steps))
    assert {Clips(dataset, 2)[0][name].shape for name in ("image", *FIELDS)} == {(2, 3, 40, 40)}


def assert_inverts_every_image(store, invert):
    plain, inverted = (GazeDataset(store, fields=FIELDS, image_transform=it) for it in (None, invert))
    for item, changed in ((plain[0], inverted[0]), (Clips(plain, 3)[0], Clips(inverted, 3)[0])):
        assert_same(changed, item | {name: 255 - item[name] for name in ("image", *FIELDS)})


@pytest.mark.parametrize("invert", [v2.Compose([v2.RandomInvert(1)]), v1.RandomInvert(1), lambda image: 255 - image])
def test_the_hook_covers_every_image_and_no_label(built, invert):
    assert_inverts_every_image(built[1], invert)


def test_the_frames_of_a_clip_are_changed_alike(built):
    torch.manual_seed(0)
    plain, changed = (Clips(GazeDataset(built[1], image_transform=it), 3) for it in (None, v2.RandomInvert()))
    kept = {tuple((changed[0]["image"] == plain[0]["image"]).flatten(1).all(1).tolist()) for _ in range(20)}
    assert kept == {(True,) * 3, (False,) * 3}


def test_albumentations(built, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # else importing it asks a server for updates
    A = pytest.importorskip("albumentations")
    for invert in (A.InvertImg(p=1), A.Compose([A.InvertImg(p=1)]), A.Compose([A.InvertImg(p=1), A.ToTensorV2()])):
        assert_inverts_every_image(built[1], invert)
    harmless = A.Compose([A.Resize(40, 40), A.CenterCrop(36, 36), A.CoarseDropout(), A.ChannelShuffle(), A.Normalize()])
    assert GazeDataset(built[1], image_transform=harmless)[0]["image"].shape == (3, 36, 36)
    for moving in (A.HorizontalFlip(), A.Rotate(), A.D4(), A.RandomCrop(8, 8), A.GridDistortion(), A.Transpose()):
        for argument in ("transform", "image_transform"):
            with pytest.raises(UsageError, match=type(moving).__name__):
                GazeDataset(built[1], **{argument: A.Compose([A.OneOf([A.Blur(), moving])])})


def test_a_pipeline_through_pillow_takes_clips(built):
    through_pillow = v2.Compose([v2.ToPILImage(), v2.RandomInvert(1), v2.PILToTensor()])
    clip = Clips(GazeDataset(built[1], image_transform=through_pillow), 2)[0]
    assert clip["image"].equal(255 - Clips(GazeDataset(built[1]), 2)[0]["image"])
