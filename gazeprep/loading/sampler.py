"""Shuffling that keeps a store larger than memory streaming."""

from collections.abc import Iterator

import numpy as np
import torch.distributed
from torch.utils.data import Sampler

from gazeprep.errors import UsageError
from gazeprep.loading.dataset import GazeDataset


class ShardSampler(Sampler[int]):
    """Shuffles the shards, then the samples within each `window` of them, so that few files are in use at a time.

    Under DDP every rank gets shards of its own and the same number of samples; up to `num_replicas - 1` samples are
    repeated to that end. Call `set_epoch` before each epoch.
    """

    def __init__(
        self,
        dataset: GazeDataset,
        seed: int = 0,
        window: int = 64,
        rank: int | None = None,
        num_replicas: int | None = None,
    ):
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if num_replicas is None:
            num_replicas = torch.distributed.get_world_size() if distributed else 1
        if rank is None:
            rank = torch.distributed.get_rank() if distributed else 0
        if not 0 <= rank < num_replicas or window < 1:
            raise UsageError("rank must lie in [0, num_replicas), and window be at least 1")
        self.seed, self.window, self.rank, self.num_replicas, self.epoch = seed, window, rank, num_replicas, 0
        owner = dataset.store_index
        shard = dataset.rows // np.array([store.shard_size for store in dataset.stores])[owner]
        self._shard = np.unique(shard * len(dataset.stores) + owner, return_inverse=True)[1]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order."""
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._shard) // self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        turn = rng.permutation(self._shard.max() + 1)[self._shard]
        order = np.resize(np.argsort(turn, kind="stable"), len(self) * self.num_replicas)
        mine = order.reshape(self.num_replicas, -1)[self.rank]
        # Windows of equal size, so that the last is not a handful of subjects.
        shards = np.cumsum(np.diff(turn[mine], prepend=turn[mine[0]]) != 0)
        windows = -(-(shards[-1] + 1) // self.window)
        window = shards * windows // (shards[-1] + 1)
        return map(int, mine[np.argsort(window + rng.random(len(mine)))])
