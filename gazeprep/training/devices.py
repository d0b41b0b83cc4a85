"""Where a model runs, and what feeds it."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from gazeprep.errors import StoreError, UsageError

_MOST_DEFAULT_WORKERS = 12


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


def load_batches(dataset: Dataset[Any], device: torch.device, workers: int | None, **batching: Any) -> Iterator[Any]:
    """The batches of a `DataLoader`.

    Args:
        dataset: Gives the items.
        device: Where they will go. Batches for a GPU are pinned.
        workers: Loading processes; None for as many as suit the device.
        **batching: `batch_size` or `batch_sampler`.
    """
    on_gpu = device.type == "cuda"
    if workers is None:
        # On a CPU the model needs the cores far more than reading does.
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        spare = cpus // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        workers = min(max(spare, 1), _MOST_DEFAULT_WORKERS) if on_gpu else 0
    try:
        yield from DataLoader(dataset, num_workers=workers, pin_memory=on_gpu, **batching)
    except StoreError as error:  # from a worker, it arrives with that worker's traceback in its message
        raise StoreError(str(error).rpartition("StoreError: ")[2].strip()) from None
