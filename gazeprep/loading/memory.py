"""Where the Loader's batches lie: reused buffers, and the way to a GPU."""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gazeprep._util.arrays import Array


class Buffers:
    """Arrays to decode into. Fresh memory costs a page fault for each 4 kB, so one that nobody holds is used again.

    Args:
        spare: The most unused buffers of one size to keep.
        pinned: Whether to lock them in memory, from where a GPU copies them by itself.
    """

    def __init__(self, spare: int, pinned: bool):
        self._pinned = pinned
        self._unused: dict[int, deque[Array]] = defaultdict(partial(deque, maxlen=spare))

    def allocate(self, shape: tuple[int, ...]) -> Array:
        """A uint8 array. Its memory is given out again only when it and all its views and tensors are gone."""
        size = math.prod(shape)
        unused = self._unused[size]
        try:
            buffer = unused.pop()
        except IndexError:
            pinned = self._pinned
            buffer = torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy() if pinned else np.empty(size, "u1")
        # A view refers to the last array in its chain of bases. Behind a memoryview that is `loan`, and not `buffer`.
        loan = np.frombuffer(buffer.data, np.uint8)
        weakref.finalize(loan, unused.append, buffer).atexit = False
        return loan.reshape(shape)


class Transfer:
    """Takes batches to a device. To a GPU they go on a stream of their own, so that training does not wait for them."""

    def __init__(self, device: torch.device):
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, read: Callable[[], Any]) -> Any:
        """Read a batch and copy it, in any thread. The copy is complete on return, so its source may be used again."""
        if self._device.type == "mps":  # which crashes if two threads use it, so `receive` makes the copy
            return tree_map_only(torch.Tensor, torch.Tensor.contiguous, read())  # see `devices.image_layout`
        if self._stream is None:
            return tree_map_only(torch.Tensor, lambda it: it.to(self._device), read())
        with torch.cuda.device(self._device):  # a new thread would pin its memory through GPU 0
            batch = read()
            with torch.cuda.stream(self._stream):
                pinned = tree_map_only(torch.Tensor, torch.Tensor.pin_memory, batch)  # decoded images are already
                moved = tree_map_only(torch.Tensor, lambda it: it.to(self._device, non_blocking=True), pinned)
                copied = torch.cuda.Event(blocking=True)
                copied.record()
        copied.synchronize()
        return moved

    def receive(self, batch: Any) -> Any:
        """Hand over a batch in the caller's thread. Its memory must outlast the work that the caller queues on it."""
        if self._device.type == "mps":
            # It has no float64, and float32 would spoil a time stamp, so such tensors stay on the CPU.
            return tree_map_only(torch.Tensor, lambda it: it if it.dtype == torch.float64 else it.to("mps"), batch)
        if self._stream is not None:
            for leaf in tree_leaves(batch):
                if isinstance(leaf, torch.Tensor):
                    leaf.record_stream(torch.cuda.current_stream(self._device))
        return batch
