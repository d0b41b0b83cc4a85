"""What all our datasets share: they read whole batches, and an item is a slice of a batch."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from gazeprep._util.arrays import Array

Item = dict[str, Any]
# By name, an array with an entry for each item. Images are (..., H, W, 3), and text has the dtype `object`.
Batch = dict[str, Array]
# Takes a shape, and returns a uint8 array of that shape to decode images into.
Allocate = Callable[[tuple[int, ...]], Array]


def new_images(shape: tuple[int, ...]) -> Array:
    """A fresh uint8 array."""
    return np.empty(shape, np.uint8)


class BatchDataset(Dataset[Item]):
    """A map-style dataset whose items come from `read_batch`.

    Attributes:
        images: The names of an item's images.
    """

    images: tuple[str, ...]
    _count: int  # of the items that `read_batch` has; a user's subclass may give itself another length

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def index_of(self, key: str) -> int:
        """The index of the first item that holds the sample with this key. KeyError if none does."""

    @abstractmethod
    def read_batch(self, indices: Array, allocate: Allocate = new_images) -> Batch:
        """The items at `indices` (N,), none of them negative, as arrays and before any transform."""

    @property
    @abstractmethod
    def has_transform(self) -> bool:
        """Whether `apply_transforms` changes items."""

    @abstractmethod
    def apply_transforms(self, item: Item) -> Any:
        """An item after the user's transforms."""

    @property
    def has_own_items(self) -> bool:
        """Whether a user's subclass makes its items itself, so that `read_batch` would bypass it."""
        return type(self).__getitem__ is not BatchDataset.__getitem__

    def __getitem__(self, index: int | str) -> Any:
        """The item at an index, or the first one with a key."""
        return self._items([self.index_of(index) if isinstance(index, str) else index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Several items at once. A DataLoader calls this."""
        return [self[index] for index in indices] if self.has_own_items else self._items(indices)

    def positions(self, indices: Sequence[int]) -> Array:
        """Indices as an array (N,) without negative entries. IndexError for one out of range."""
        valid = range(self._count)
        return np.array([valid[index] for index in indices], np.int64)

    def collate(self, batch: Batch) -> Item:
        """A batch as torch's `default_collate` makes it from the items, without a copy: images stay channels-last."""
        collated: Item = {}
        for name, values in batch.items():
            if values.dtype == object:
                collated[name] = values.tolist() if values.ndim == 1 else _transposed_text(values)
            else:
                collated[name] = torch.from_numpy(_planes_first(values) if name in self.images else values)
        return collated

    def split(self, batch: Batch) -> list[Item]:
        """A batch as its items."""
        columns = []
        for name, values in batch.items():
            if name in self.images:
                columns.append([channels_first(image) for image in values])
            else:
                columns.append(values.tolist() if values.dtype == object else list(torch.from_numpy(values)))
        return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]

    def _items(self, indices: Sequence[int]) -> list[Any]:
        return [self.apply_transforms(item) for item in self.split(self.read_batch(self.positions(indices)))]


def channels_first(images: Array) -> torch.Tensor:
    """Images (..., H, W, 3) as a contiguous tensor (..., 3, H, W): collating a permuted view is much slower."""
    planes = np.empty(_planes_first(images).shape, np.uint8)
    for place in np.ndindex(images.shape[:-3]):
        cv2.split(images[place], list(planes[place]))
    return torch.from_numpy(planes)


def _planes_first(images: Array) -> Array:
    return images.swapaxes(-1, -2).swapaxes(-2, -3)


def _transposed_text(text: Array) -> Any:
    """Torch collates lists of text with the batch as the last axis, and that as a tuple."""
    return tuple(text) if text.ndim == 1 else [_transposed_text(part) for part in text.swapaxes(0, 1)]
