"""Where a model runs."""

import logging
import os
import re

import torch

from gazeprep.errors import UsageError
from gazeprep.loading.devices import usable_device

log = logging.getLogger(__name__)


def choose_device(name: str | None) -> torch.device:
    """The device for a model. Under torchrun, a GPU without a number is this process's own.

    Args:
        name: "cpu", "cuda", "cuda:N" or "mps". None or "auto" is an NVIDIA GPU if one works, and else the CPU.

    Raises:
        UsageError: The named device cannot be used.
    """
    own_gpu, has_peers = f"cuda:{os.environ.get('LOCAL_RANK', 0)}", int(os.environ.get("WORLD_SIZE", 1)) > 1
    if name and name != "auto":
        if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
            raise UsageError(f"device is {name!r}; choose cpu, cuda, cuda:N or mps")
        if name == "mps" and has_peers:
            raise UsageError("mps takes one process: run this without torchrun")
        return usable_device(own_gpu if name == "cuda" else name)
    if not torch.cuda.device_count():
        return torch.device("cpu")
    try:
        return usable_device(own_gpu)
    except UsageError as error:
        if has_peers and torch.cuda.is_available():  # the others may have their GPUs, and would wait for this one
            raise
        log.warning("the model falls back to the CPU, since %s", error)
        return torch.device("cpu")
