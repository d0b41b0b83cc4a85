"""Batches that threads decode straight into place, ahead of their use."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, default_collate

from gazeprep._util.arrays import Array
from gazeprep._util.threads import in_threads
from gazeprep.errors import UsageError
from gazeprep.loading.arguments import require_at_least
from gazeprep.loading.batches import BatchDataset
from gazeprep.loading.dataset import GazeDataset
from gazeprep.loading.devices import usable_device
from gazeprep.loading.draws import LOADER_PASS
from gazeprep.loading.groups import Groups
from gazeprep.loading.memory import Buffers, Transfer
from gazeprep.loading.sampler import ShardSampler, rank_and_processes
from gazeprep.store.reader import Store

_MOST_DEFAULT_THREADS = 8
_SMALL_IMAGE_PIXELS = 128 * 128  # a second thread is a loss at 64 px, and a gain at 224 px


class Loader:
    """Reads a dataset in batches, like a torch `DataLoader`, but with threads that decode straight into each batch.

    The batches hold the same values as a `DataLoader`'s. Images are channels-last in memory, so call `reshape` on them
    instead of `view`. You may keep a batch, since its memory is used again only once nothing refers to it. An error in
    a thread is raised in your loop, and leaving the loop ends the threads.

    Each pass over the loader is the next epoch, with a new order, new flips and new boxes. `set_epoch` chooses another
    epoch, on the loader, the dataset or the sampler. If you make a seeded loader anew for each epoch, you must call it,
    or every epoch repeats the first. Random transforms are repeatable only with `threads=0`.

    In distributed training, a shuffled loader gives each process its own items, as `ShardSampler` describes. This has
    been run with two processes on the CPU, under `torchrun`.

    To resume in the middle of an epoch, save `state_dict()` with your checkpoint, and later run:

    ```python
    loader.load_state_dict(state)
    for epoch in range(state["epoch"], epochs):
        for batch in loader:  # starts with the batch after the checkpoint
            ...
    ```

    Args:
        dataset: A `GazeDataset`, `JitteredCrops`, `Clips` or `MultiView`, or a `Subset` of one. A dataset with a
            transform, and any other map-style dataset, is read item by item, which is slower.
        batch_size: The number of items in a batch, for this process.
        shuffle: Whether to take the order from a `ShardSampler`.
        device: Where tensors are delivered; by default the CPU. For a GPU, they go through pinned memory and a stream
            of their own.
        threads: The number of threads that read. The default is this process's share of the cores, up to 8. It is 1
            for lz4 images of up to 128 x 128 pixels without jitter or transforms, where threads mostly wait for
            each other. With 0, your own thread reads, and nothing is read ahead.
        seed: Decides the order, and the flips and boxes of a dataset without its own seed. By default it is drawn from
            torch's generator. In distributed training, or with `num_replicas`, the default is 0 for all processes.
        window, balance: As for `ShardSampler`.
        rank, num_replicas: As for `ShardSampler`. Without `shuffle`, every process gets all items unless one of the two
            is given. Each then gets its own part, and no item is repeated.
        drop_last: Whether to leave out a last batch that is not full.
        sampler: Any other source of indices that has a length. Its `set_epoch` is called if it has one.
        prefetch: The number of batches that are read ahead, beyond one for each thread.

    Raises:
        UsageError: An argument is out of range, or excludes another.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int,
        shuffle: bool = False,
        device: str | torch.device | None = None,
        threads: int | None = None,
        *,
        seed: int | None = None,
        window: int | None = 64,
        balance: bool | Sequence[float] = False,
        rank: int | None = None,
        num_replicas: int | None = None,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        prefetch: int = 1,
    ):
        if isinstance(dataset, str | os.PathLike | Store):
            raise UsageError("a Loader takes a dataset, not a store: give it GazeDataset(store)")
        require_at_least(1, batch_size=batch_size)
        require_at_least(0, threads=threads, prefetch=prefetch, seed=seed)
        if threads is None:
            threads = 1 if _only_copies_small_images(dataset) else _default_threads()
        self.threads = threads
        if sampler is not None and (shuffle or num_replicas is not None):
            raise UsageError("a sampler decides the order by itself: give it without shuffle and num_replicas")
        if balance is not False and not shuffle:
            raise UsageError("balance needs shuffle=True")
        self.dataset, self.batch_size, self.drop_last, self.prefetch = dataset, batch_size, drop_last, prefetch
        self.sampler: Any = sampler
        self._shuffle, self._num_replicas = shuffle, num_replicas
        self._given_seed = sampler.seed if seed is None and isinstance(sampler, ShardSampler) else seed
        self._drawn_seed = int(torch.randint(2**31, ())) if self._given_seed is None else 0
        if shuffle:
            self.sampler = ShardSampler(dataset, seed or 0, window, rank, num_replicas, balance)
        elif sampler is None:
            if rank is None and num_replicas is None:
                rank, num_replicas = 0, 1
            elif rank is None and num_replicas != 1 and rank_and_processes()[1] == 1:
                raise UsageError(f"num_replicas is {num_replicas}: give `rank` too, or join the process group first")
            share = ShardSampler(dataset, rank=rank, num_replicas=num_replicas)
            count, parts = len(dataset), share.num_replicas  # type: ignore[arg-type]
            self.sampler = range(count * share.rank // parts, count * (share.rank + 1) // parts)
        self.device = usable_device("cpu" if device is None else device)
        self._transfer = None if self.device.type == "cpu" else Transfer(self.device)
        self._buffers = Buffers(2 * (self.threads + prefetch + 1), pinned=self.device.type == "cuda")
        self._last_epochs = self._epochs_of_parts()
        # The epoch and the batch at which the next pass starts, and those that follow the last batch handed out.
        self._next_pass = self._next_batch = max(it or 0 for it in self._last_epochs), 0

    @property
    def seed(self) -> int:
        """The seed in use."""
        if self._given_seed is not None:
            return self._given_seed
        return 0 if max(self._num_replicas or 1, rank_and_processes()[1]) > 1 else self._drawn_seed

    def __len__(self) -> int:
        """The batches of a whole epoch, for this process."""
        full, rest = divmod(len(self.sampler), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        for last, now in zip(self._last_epochs, self._epochs_of_parts(), strict=True):
            if now is not None and now != last:  # the caller has set it there, as for a DataLoader
                self.set_epoch(now)
        epoch, start = self._next_batch = self._next_pass
        self._next_pass = epoch + 1, 0
        for part in (self.sampler, *_parts(self.dataset)):
            # Our own datasets get the epoch through LOADER_PASS.
            if getattr(type(part), "set_epoch", None) not in (None, GazeDataset.set_epoch, Groups.set_epoch):
                part.set_epoch(epoch)
        self._last_epochs = self._epochs_of_parts()
        if self._shuffle:
            self.sampler.seed = self.seed
        order = self.sampler.order() if type(self.sampler) is ShardSampler else np.fromiter(self.sampler, np.int64)
        return self._batches(order, epoch, start)

    def set_epoch(self, epoch: int, start: int | None = None) -> None:
        """Choose the epoch of the next pass.

        Args:
            epoch: The epoch, counted from 0.
            start: The batches to skip without reading them. By default none, unless `load_state_dict` has just set a
                place in this epoch.
        """
        if epoch < 0 or not 0 <= (start or 0) <= len(self):
            raise UsageError(f"there is no batch {start or 0} of epoch {epoch}: an epoch has {len(self)}")
        if start is not None or epoch != self._next_pass[0]:
            self._next_pass = epoch, start or 0
        self._next_batch, self._last_epochs = self._next_pass, self._epochs_of_parts()

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, as plain values: the next `epoch` and `batch`, and what decides the order."""
        return {"epoch": self._next_batch[0], "batch": self._next_batch[1], **self._settings()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on where `state_dict` was taken. One process's state serves all processes.

        Raises:
            UsageError: The state is of a loader with another order, such as one with another batch size.
        """
        self._drawn_seed = state["seed"]
        for name, value in self._settings().items():
            if state[name] != value:
                raise UsageError(f"this state was saved by a loader whose {name} is {state[name]}, not {value}")
        self.set_epoch(state["epoch"], state["batch"])

    def _settings(self) -> dict[str, Any]:
        ours = self.sampler if isinstance(self.sampler, ShardSampler) else None
        of_sampler = {name: getattr(ours, name, None) for name in ("window", "weights", "num_replicas")}
        length = len(self.dataset)  # type: ignore[arg-type]
        return {"batch_size": self.batch_size, "length": length, "seed": self.seed, **of_sampler}

    def _epochs_of_parts(self) -> list[int | None]:
        return [getattr(part, "epoch", None) for part in (self.sampler, *_parts(self.dataset))]

    def _batches(self, order: Array, epoch: int, start: int) -> Iterator[Any]:
        count, size = len(self), self.batch_size
        read, order = self._reader(order)
        read = partial(_read_in_pass, (self.seed, epoch), read)
        jobs: Iterator[Callable[[], Any]]
        jobs = (partial(read, order[number * size : (number + 1) * size]) for number in range(start, count))
        if self._transfer:
            jobs = (partial(self._transfer.send, job) for job in jobs)
        with closing(in_threads(operator.call, jobs, self.threads, ahead=self.threads + self.prefetch)) as batches:
            for done, batch in enumerate(batches, start + 1):
                self._next_batch = (epoch, done) if done < count else (epoch + 1, 0)
                yield self._transfer.receive(batch) if self._transfer else batch

    def _reader(self, order: Array) -> tuple[Callable[[Array], Any], Array]:
        """A function from indices to a batch, and the order in the indices that it takes."""
        dataset: Any = self.dataset
        while type(dataset) is Subset:
            dataset, order = dataset.dataset, np.asarray(dataset.indices, np.int64)[order]
        if not isinstance(dataset, BatchDataset) or dataset.has_transform or dataset.has_own_items:
            fetch = getattr(dataset, "__getitems__", None) or (lambda indices: [dataset[it] for it in indices])
            return lambda indices: default_collate(fetch(indices.tolist())), order
        if len(order):
            dataset.positions([order.min(), order.max()])  # refuses indices out of range
        allocate = self._buffers.allocate
        return lambda indices: dataset.collate(dataset.read_batch(indices, allocate)), order % len(dataset)


def _read_in_pass(seed_and_epoch: tuple[int, int], read: Callable[[Array], Any], indices: Array) -> Any:
    before = LOADER_PASS.set(seed_and_epoch)
    try:
        return read(indices)
    finally:
        LOADER_PASS.reset(before)


def _parts(dataset: Any) -> Iterator[Any]:
    """A dataset, and all those inside it."""
    yield dataset
    if isinstance(dataset, Subset | Groups):
        yield from _parts(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _parts(part)


def _only_copies_small_images(dataset: Any) -> bool:
    """Reading such a dataset is mostly Python's own work, so a second thread would only compete for the GIL."""
    for part in _parts(dataset):
        if isinstance(part, Subset | Groups | ConcatDataset):
            continue
        if type(part) is not GazeDataset or part.has_transform:  # a subclass, such as JitteredCrops, does more
            return False
        arrays = [f"{part.view}/image", *part.fields]
        for store in part.stores:
            pixels = max(math.prod(size) for name, size in store.recipe.images.items() if name in arrays)
            if store.recipe.codec != "lz4" or pixels > _SMALL_IMAGE_PIXELS:
                return False
    return True


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), _MOST_DEFAULT_THREADS)
