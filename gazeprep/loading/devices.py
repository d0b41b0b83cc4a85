"""Whether torch can use a device, and how images should lie in its memory."""

import torch

from gazeprep.errors import UsageError

_OLDER_GPUS = (
    "PyPI's torch needs a driver for CUDA 13 and a card of compute capability 7.5 or more. For older ones: "
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
)


def usable_device(name: str | torch.device) -> torch.device:
    """The device of this name, with a GPU's number: what "cuda" means differs between threads.

    Raises:
        UsageError: There is no such device, or torch cannot compute on it.
    """
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"device is {name!r}; give one that torch knows, such as cpu, cuda, cuda:1 or mps") from None
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UsageError("there is no mps: it needs a Mac with Apple silicon")
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"there is no {device}: torch sees {torch.cuda.device_count()} GPUs")
    try:
        # torch also counts the GPUs whose driver is too old for it, and those for which it has no code.
        trial = torch.ones(1, device=device)
        trial.item()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        advice = "" if "out of memory" in cause or "busy" in cause else f" {_OLDER_GPUS}"
        raise UsageError(f"torch cannot use {device}: {cause}.{advice}") from None
    return trial.device


def image_layout(device: torch.device | str) -> torch.memory_format:
    """Channels-last, which is the fastest, except on mps: there it gives wrong gradients in many versions of torch."""
    return torch.contiguous_format if torch.device(device).type == "mps" else torch.channels_last
