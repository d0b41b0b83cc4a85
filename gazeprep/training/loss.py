"""The angular and the geodesic loss, in radians for each sample.

Both are arctangents: the arccosines that define them have an infinite slope at zero error.
"""

import torch
from torch import Tensor


def angular_loss(gaze: Tensor, truth: Tensor) -> Tensor:
    """Radians (...) between directions (..., 3) of any length."""
    return torch.atan2(torch.linalg.cross(gaze, truth).norm(dim=-1), (gaze * truth).sum(dim=-1))


def geodesic_loss(head: Tensor, truth: Tensor) -> Tensor:
    """Radians (...) between rotations (..., 3, 3)."""
    # Row by row, these sum to twice the sine along the axis, and to the trace, which is twice the cosine plus 1.
    sine = torch.linalg.cross(head, truth).sum(dim=-2).norm(dim=-1)
    return torch.atan2(sine, (head * truth).sum(dim=(-1, -2)) - 1)
