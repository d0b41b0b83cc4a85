"""Arrays that DataLoader workers share."""

import torch

from gazeprep._util.arrays import Array


class SharedArray:
    """A fork shares any array. To a spawned worker it travels as a tensor, which torch moves into shared memory."""

    def __init__(self, array: Array):
        self.array = array
        self._tensor = torch.from_numpy(array)

    def __getstate__(self) -> dict[str, torch.Tensor]:
        return {"tensor": self._tensor}

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        self._tensor = state["tensor"]
        self.array = self._tensor.numpy()
