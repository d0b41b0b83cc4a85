"""Where a model runs."""

import os

import torch

from gazeprep.errors import UsageError


def choose_device(name: str | None) -> torch.device:
    """The device named "cpu", "cuda" or "cuda:N". None is a GPU, if any; under torchrun, this process's own."""
    kind, _, number = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    number = number or os.environ.get("LOCAL_RANK", "0")
    if kind == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not number.isdecimal():
        raise UsageError(f"device is {name!r}; choose cpu, cuda or cuda:N")
    if int(number) >= torch.cuda.device_count():
        raise UsageError(f"there is no cuda:{number}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", int(number))
