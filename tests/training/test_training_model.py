import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from gazeprep.errors import GazeprepError, UsageError
from gazeprep.training.loss import angular_loss, geodesic_loss
from gazeprep.training.model import GazeModel
from support.training_kit import direction, one_thread  # noqa: F401


def pictures(size, count=3):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_losses_are_the_angles_between_directions_and_between_rotations():
    a, b = Rotation.random(500, rng=1), Rotation.random(500, rng=2)
    found = geodesic_loss(torch.tensor(a.as_matrix()), torch.tensor(b.as_matrix()))
    np.testing.assert_allclose(found, (a * b.inv()).magnitude(), atol=1e-9)
    u, v = a.apply([0, 0, 1]), b.apply([0, 0, 1])
    np.testing.assert_allclose(angular_loss(torch.tensor(u), torch.tensor(3 * v)), np.arccos((u * v).sum(1)), atol=1e-9)


@pytest.mark.parametrize("error", [0, 1e-7, 1e-3, np.pi])
def test_gradients_are_finite_through_the_svd_at_any_error(error):
    model = GazeModel("test_resnet", 32, head_pose=True)
    torch.nn.init.zeros_(model.last.weight)  # the output is the identity, whose singular values coincide
    output, turn = model(pictures(32)), Rotation.from_rotvec([0, error, 0])
    gaze, head = (torch.tensor(np.stack([v] * 3)).float() for v in (turn.apply([0, 0, -1]), turn.as_matrix()))
    loss = (angular_loss(output.gaze, gaze) + geodesic_loss(output.head, head)).mean()
    loss.backward()
    assert loss.item() == pytest.approx(2 * error, abs=1e-5)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.last.bias.grad.abs().max() <= 1.01


def test_outputs_follow_the_conventions():
    model, turn = GazeModel("test_resnet", 32, head_pose=True), Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
    with torch.no_grad():
        model.last.weight.zero_()
        model.last.bias.copy_(torch.tensor([0.4, -0.7, *(turn @ np.diag([3, 2, 0.5])).ravel()]))
        output = model(pictures(32))
    np.testing.assert_allclose(output.gaze[0], direction(0.4, -0.7), atol=1e-6)
    assert output.gaze[0, 1] < 0 < output.gaze[0, 0]  # up, and toward the picture's right
    np.testing.assert_allclose(output.head[0], turn, atol=1e-5)


def test_pixels_are_normalized_like_imagenet():
    model, seen = GazeModel("resnet18", 32, head_pose=False), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert model(pictures(32)).head is None
    expected = (pictures(32).permute(0, 2, 3, 1).numpy() / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(seen[0].permute(0, 2, 3, 1), expected, atol=1e-5)


def test_gazetr_has_the_published_shape():
    model = GazeModel("gazetr", 80, head_pose=True)
    layers = model.backbone.layers
    assert model(pictures(80)).features.shape == (3, 32)
    assert model.backbone.positions.shape == (1, 1 + 3 * 3, 32)
    assert [(x.self_attn.num_heads, x.linear1.out_features, x.dropout.p, x.norm_first) for x in layers] == [
        (8, 512, 0.1, False)
    ] * 6
    assert not torch.equal(layers[0].linear1.weight, layers[1].linear1.weight)


def test_a_transformer_with_a_fixed_input_is_made_for_the_patch_size():
    assert GazeModel("test_vit", 48, head_pose=True)(pictures(48)).head.shape == (3, 3, 3)


@pytest.mark.parametrize("name", ["resnet17", "hf-hub:timm/resnet18.a1_in1k", ""])
def test_unknown_backbones_are_refused(name):
    with pytest.raises(UsageError, match="unknown backbone"):
        GazeModel(name, 32, head_pose=True)


def test_an_unknown_tag_is_named():
    with pytest.raises(GazeprepError, match=r"resnet18\.nothing"):
        GazeModel("resnet18.nothing", 32, head_pose=True)
