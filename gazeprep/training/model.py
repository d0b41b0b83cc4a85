"""The network: a face patch in, gaze and head pose in that patch's view out."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import roma
import timm
import torch
from huggingface_hub import constants as hub_settings
from huggingface_hub.errors import LocalEntryNotFoundError
from torch import Tensor, nn

from gazeprep.errors import GazeprepError, UsageError
from gazeprep.loading.devices import image_layout

log = logging.getLogger(__name__)
GAZETR = "gazetr"


class ModelOutput(NamedTuple):
    """What the network gives for B patches, in the frame of their view."""

    gaze: Tensor  # (B, 3), unit vectors
    head: Tensor | None  # (B, 3, 3)
    features: Tensor  # (B, D), what the last layer reads


class GazeModel(nn.Module):
    """A backbone and one linear layer.

    Args:
        backbone: "gazetr", or the name of a timm model.
        size: The side of the patches that it learns from, in pixels. Others are resized.
        head_pose: Whether it gives the head's rotation too.
        pretrained: Whether the backbone starts from ImageNet weights.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str, size: int, head_pose: bool, pretrained: bool = False):
        super().__init__()
        self.size, self.head_pose = size, head_pose
        self.backbone = GazeTR(size, pretrained) if backbone == GAZETR else _timm_model(backbone, size, pretrained)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.backbone.pretrained_cfg[name]).view(1, 3, 1, 1))
        try:
            with torch.no_grad():
                width = self.backbone.eval()(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"backbone {backbone} cannot take patches of {size} px: {error}") from None
        self.last = nn.Linear(width, 11 if head_pose else 2)
        # Start near a frontal face: the SVD's gradient is ill-conditioned far from a rotation.
        with torch.no_grad():
            self.last.weight.mul_(0.1)
            self.last.bias.copy_(torch.cat([torch.zeros(2), torch.eye(3).flatten()])[: self.last.out_features])
        self.train()

    def forward(self, images: Tensor, to_rotation: Callable[[Tensor], Tensor] = roma.special_procrustes) -> ModelOutput:
        """Predict from patches.

        Args:
            images: RGB (B, 3, H, W). They are uint8, which crosses to the device fastest.
            to_rotation: Gives the rotations (B, 3, 3) that are nearest to matrices (B, 3, 3).
        """
        pixels = (images.contiguous(memory_format=image_layout(images.device)) - self.mean) / self.std
        if pixels.shape[-1] != self.size:  # every size of a view shows the same part of the face
            pixels = nn.functional.interpolate(pixels, (self.size, self.size), mode="bilinear", antialias=True)
        features = self.backbone(pixels).float()
        # In bfloat16, an angle would move in steps of up to 0.4 degrees.
        with torch.autocast(images.device.type, enabled=False):
            values = self.last(features)
            pitch, yaw = values[:, 0], values[:, 1]
            gaze = -torch.stack([pitch.cos() * yaw.sin(), pitch.sin(), pitch.cos() * yaw.cos()], dim=1)
            head = None
            if self.head_pose:
                # The SVD raises on an overflow, which the loss should report instead. mps has no SVD of its own.
                matrices = values[:, 2:].nan_to_num(0, 0, 0).view(-1, 3, 3)
                head = to_rotation(matrices.cpu()).to("mps") if matrices.is_mps else to_rotation(matrices)
        return ModelOutput(gaze, head, features)


class GazeTR(nn.Module):
    """GazeTR-Hybrid (Cheng and Lu, 2022): a small transformer over the cells of ResNet-18's last feature map.

    A 1 x 1 convolution narrows the cells to `width`. A class token joins them, and learned positions are added once.
    Six post-norm layers follow, each with 8 heads, a feed-forward width of 512 and a dropout of 0.1.
    """

    def __init__(self, size: int, pretrained: bool, width: int = 32):
        super().__init__()
        self.resnet = _timm_model("resnet18", size, pretrained)
        self.pretrained_cfg = self.resnet.pretrained_cfg
        self.narrow = nn.Conv2d(self.resnet.num_features, width, 1)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + math.ceil(size / 32) ** 2, width))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 8, 512, dropout=0.1, batch_first=True) for _ in range(6))
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """The features (B, width) of normalized pixels (B, 3, H, W)."""
        cells = self.narrow(self.resnet.forward_features(pixels)).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(cells.shape[0], -1, -1), cells], dim=1)
        return self.layers(tokens + self.positions)[:, 0]


def _timm_model(name: str, size: int, pretrained: bool) -> "timm.models.ResNet":
    # Registered names only: timm also takes addresses, and a name may come from someone else's checkpoint.
    if ":" in name or not timm.is_model(name):
        raise UsageError(f"unknown backbone {name!r}: give {GAZETR} or a name from timm.list_models()")
    config = timm.get_pretrained_cfg(name.partition(".")[0])
    sized = {"img_size": size} if config and config.fixed_input_size else {}
    try:
        return _create_from_cache_first(name, pretrained=pretrained, num_classes=0, **sized)
    except Exception as error:  # the hub's client raises many unrelated types
        advice = " Without a network, set HF_HOME to a cache that has its weights, or add --no-pretrained."
        raise GazeprepError(f"cannot make the backbone {name}: {error}.{advice if pretrained else ''}") from error


def _create_from_cache_first(name: str, **options: Any) -> "timm.models.ResNet":
    """`timm.create_model`, which by itself asks the hub for news even about weights that it has cached."""
    was_offline, random_state = hub_settings.HF_HUB_OFFLINE, torch.get_rng_state()
    hub_settings.HF_HUB_OFFLINE = True
    try:
        return timm.create_model(name, **options)
    except LocalEntryNotFoundError:
        torch.set_rng_state(random_state)  # so that a seed gives one run, with or without a download
    finally:
        hub_settings.HF_HUB_OFFLINE = was_offline
    log.info("Downloading the ImageNet weights of %s from Hugging Face. They are kept for later runs.", name)
    return timm.create_model(name, **options)
