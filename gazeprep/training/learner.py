"""A model with its optimizer: one step, and the state that a resumed run needs."""

from typing import Any

import numpy as np
import torch
import torch.distributed
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gazeprep.loading.devices import image_layout
from gazeprep.training.checkpoint import Checkpoint, new_model
from gazeprep.training.loss import angular_loss, geodesic_loss
from gazeprep.training.record import Record

_LR_DECAY = 0.1


class Learner:
    """The network of a `record` on a device, with Adam; new, or as the checkpoint `resumed` left both."""

    def __init__(self, record: Record, device: torch.device, resumed: Checkpoint | None = None):
        self.settings, self.device, self.steps = record.settings, device, 0
        torch.manual_seed(self.settings.seed)
        model = resumed.model() if resumed else new_model(record, self.settings.pretrained)
        self.model = model.to(device, memory_format=image_layout(device)).train()  # type: ignore[call-overload]
        self.optimizer = torch.optim.Adam(self.model.parameters(), self.settings.lr, fused=device.type == "cuda")
        self._dtype = _dtype(self.settings.precision, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        if resumed:
            self._restore(resumed)
        distributed = torch.distributed.is_initialized()
        self._rank = torch.distributed.get_rank() if distributed else 0
        self._network = DistributedDataParallel(self.model) if distributed else self.model

    def set_epoch(self, epoch: int) -> None:
        """Set the learning rate of this epoch, counted from 0."""
        self.optimizer.param_groups[0]["lr"] = self.settings.lr * _LR_DECAY ** (epoch // self.settings.lr_step)

    def step(self, batch: dict[str, Any]) -> Tensor:
        """Learn from a batch with `image`, `gaze` and `head`.

        Returns:
            (2, 2): the sums of the gaze and the head errors in radians, then their counts. It stays on the device,
            since reading it would wait for the step.
        """
        # Dropout follows from the seed and the step, so there is no generator whose state could be lost.
        torch.manual_seed(np.random.SeedSequence([self.settings.seed, self.steps, self._rank]).generate_state(1)[0])
        image, gaze, head = (batch[name].to(self.device, non_blocking=True) for name in ("image", "gaze", "head"))
        with torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = self._network(image)
        errors = torch.stack([angular_loss(output.gaze, gaze), gaze.new_zeros(len(gaze))])
        counted = torch.ones_like(errors)
        counted[1] = head[:, 0, 0].isfinite() & (output.head is not None)  # own data may lack the head in some rows
        if output.head is not None:
            errors[1] = geodesic_loss(output.head, head.nan_to_num()) * counted[1]
        self.optimizer.zero_grad()
        self._scaler.scale(errors.sum() / len(gaze)).backward()
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.steps += 1
        return torch.stack([errors.detach().sum(dim=1), counted.sum(dim=1)])

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What a resumed run needs: values for the header, and the weights with the optimizer's moments."""
        moments = {
            f"{index}/{name}": tensor
            for index, values in self.optimizer.state_dict()["state"].items()
            for name, tensor in values.items()
        }
        return {"steps": self.steps, "scaler": self._scaler.state_dict()}, self.model.state_dict() | moments

    def _restore(self, resumed: Checkpoint) -> None:
        state, parameters = self.optimizer.state_dict(), list(self.model.parameters())
        for key, tensor in resumed.tensors().items():
            index, _, name = key.rpartition("/")
            if index:
                # Fused Adam needs each moment laid out in memory like its parameter, and the file is row-major.
                value = tensor.clone() if name == "step" else torch.empty_like(parameters[int(index)]).copy_(tensor)
                state["state"].setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(state)
        if resumed.state["scaler"]:
            self._scaler.load_state_dict(resumed.state["scaler"])
        self.steps = resumed.state["steps"]


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
