"""Arrays that DataLoader workers share."""

from typing import Any

import numpy as np
import torch

from gazeprep._util.arrays import Array


class SharedArray:
    """A fork shares any array. To a spawned worker it travels as a tensor, which torch moves into shared memory.

    Attributes:
        array: The numbers. For text, the index of each entry among the distinct ones.
    """

    def __init__(self, array: Array):
        self._texts = None
        if array.dtype == object:
            self._texts, array = np.unique(array, return_inverse=True)
        elif array.dtype in (np.uint32, np.uint64):  # torch has little use for unsigned types beyond a byte
            array = array.astype(np.int64)
        self.array = array
        self._tensor = torch.from_numpy(array)

    def take(self, indices: Array) -> Array:
        """A copy of the entries at these indices along the first axis, with text as text."""
        values = self.array.take(indices, axis=0)
        return values if self._texts is None else self._texts[values]

    def __getstate__(self) -> tuple[torch.Tensor, Any]:
        return self._tensor, self._texts

    def __setstate__(self, state: tuple[torch.Tensor, Any]) -> None:
        self._tensor, self._texts = state
        self.array = self._tensor.numpy()
