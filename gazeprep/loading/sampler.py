"""Seeded shuffling that keeps a store larger than memory streaming, and can balance stores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch.distributed
from torch.utils.data import ConcatDataset, Dataset, Sampler, Subset

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError
from gazeprep.loading.arguments import require_at_least
from gazeprep.loading.dataset import GazeDataset
from gazeprep.loading.groups import Groups


class ShardSampler(Sampler[int]):
    """A torch sampler that shuffles a store while reading only a few of its files at a time.

    A full shuffle reads from every shard (a file of images) at once, which is slow for a store larger than memory. This
    sampler shuffles the shards, and then the items within each `window` of shards. A shard mostly holds one subject, so
    a batch mixes about `window` subjects at most.

    A shuffled `Loader` makes its own `ShardSampler`. In a `DataLoader`, give one as `sampler`, and call `set_epoch` on
    both the sampler and the dataset before each epoch.

    In distributed training, every process gets its own shards and the same number of items. To make the numbers equal,
    up to `num_replicas - 1` items are repeated.

    Args:
        dataset: A `GazeDataset`, `JitteredCrops`, `Clips` or `MultiView`, or any `Subset` or `ConcatDataset` of them.
        seed: Together with the epoch, it decides the order. All processes need the same seed.
        window: The number of shards that are shuffled together. None shuffles all items at once.
        rank: This process's number; by default that of `torch.distributed`, or 0.
        num_replicas: The number of processes; by default that of `torch.distributed`, or 1.
        balance: True gives each store an equal share of every epoch, spread evenly through it. A list gives each
            store's weight. An epoch keeps its length, so small stores repeat and large ones give a new part each time.

    Raises:
        UsageError: An argument is out of range.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        seed: int = 0,
        window: int | None = 64,
        rank: int | None = None,
        num_replicas: int | None = None,
        balance: bool | Sequence[float] = False,
    ):
        self.seed, self.window, self._rank, self._num_replicas, self.epoch = seed, window, rank, num_replicas, 0
        require_at_least(0, seed=seed, rank=rank)
        require_at_least(1, window=window)
        if self.rank >= self.num_replicas:
            raise UsageError(f"rank is {self.rank}; it must be less than num_replicas, which is {self.num_replicas}")
        self._store, shard, stores = _locate(dataset)
        self._shard = np.unique(shard * stores + self._store, return_inverse=True)[1]
        self.weights = None if balance is False else _weights(balance, np.bincount(self._store, minlength=stores))

    @property
    def rank(self) -> int:
        """This process's number. It is looked up at each use, since the process group may be joined later."""
        return rank_and_processes()[0] if self._rank is None else self._rank

    @property
    def num_replicas(self) -> int:
        """The number of processes."""
        return rank_and_processes()[1] if self._num_replicas is None else self._num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, counted from 0. Each epoch has another order."""
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._shard) // self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        return map(int, self.order())

    def order(self) -> Array:
        """This rank's indices for the epoch, (len(self),) int."""
        rng = np.random.default_rng([self.seed, self.epoch])
        if self.weights is None:
            return self._shuffled(np.arange(len(self._shard)), rng)
        quotas = np.diff(np.round(np.cumsum(self.weights) * len(self)).astype(int), prepend=0)
        passes, places = [], []
        for store, quota in enumerate(quotas):
            items = np.flatnonzero(self._store == store)
            places.append((np.arange(quota) + rng.random(quota)) / quota)
            while quota > 0:  # no item comes again before all have come
                chosen = rng.choice(items, min(quota * self.num_replicas, len(items)), replace=False)
                passes.append(self._shuffled(chosen, rng))
                quota -= len(passes[-1])
        return np.concatenate(passes)[np.argsort(np.concatenate(places))]

    def _shuffled(self, items: Array, rng: np.random.Generator) -> Array:
        """This rank's share of some items, in a random order."""
        if not len(items):
            return items
        shard = items if self.window is None else self._shard[items]
        turn = rng.permutation(shard.max() + 1)[shard]
        share = -(-len(items) // self.num_replicas)
        mine = np.resize(np.argsort(turn, kind="stable"), (self.num_replicas, share))[self.rank]
        # Windows of equal size, so that the last is not a handful of subjects.
        shards = np.cumsum(np.diff(turn[mine], prepend=turn[mine[0]]) != 0)
        windows = -(-(shards[-1] + 1) // (self.window or 1))
        window = shards * windows // (shards[-1] + 1)
        return items[mine[np.argsort(window + rng.random(share))]]


def rank_and_processes() -> tuple[int, int]:
    """This process's rank in the group of `torch.distributed`, and the group's size; 0 and 1 without a group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _locate(dataset: Any) -> tuple[Array, Array, int]:
    """Each item's store (N,) and its shard in that store (N,), and the number of stores."""
    if isinstance(dataset, GazeDataset) and len(dataset) == len(dataset.rows):
        sizes = np.array([store.shard_size for store in dataset.stores])
        return dataset.store_index, dataset.rows // sizes[dataset.store_index], len(sizes)
    if isinstance(dataset, ConcatDataset):
        owners, shards, counts = zip(*map(_locate, dataset.datasets), strict=True)
        firsts = np.cumsum([0, *counts])
        numbered = [owner + first for owner, first in zip(owners, firsts, strict=False)]
        return np.concatenate(numbered), np.concatenate(shards), int(firsts[-1])
    if isinstance(dataset, Groups):
        chosen = dataset.members.reshape(len(dataset), -1)[:, 0]
    elif isinstance(dataset, Subset):
        chosen = np.asarray(dataset.indices, int)
    else:  # nothing tells where the items of a user's own dataset lie, so each counts as a shard
        return np.zeros(len(dataset), int), np.arange(len(dataset)), 1
    owner, shard, stores = _locate(dataset.dataset)
    return owner[chosen], shard[chosen], stores


def _weights(balance: bool | Sequence[float], counts: Array) -> list[float]:
    """Each store's share of an epoch, given the number of items that each has."""
    weights = np.ones(len(counts)) if balance is True else np.asarray(balance, float)
    if weights.shape != counts.shape or not (np.isfinite(weights) & (weights >= 0)).all() or not weights @ counts:
        raise UsageError(f"balance is {balance}; give True, or a weight for each of the {len(counts)} stores")
    weights = weights * (counts > 0)
    return list((weights / weights.sum()).tolist())
