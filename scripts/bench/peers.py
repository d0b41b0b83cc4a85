"""The same patches and labels in other programs' formats. Each function writes them, and returns a loader's maker.

A maker takes the number of threads or workers. Its loader gives shuffled batches of uint8 images with their labels.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import h5py
import numpy as np
import simplejpeg

from gazeprep.store.codecs import JPEG_QUALITY, encode_jpeg

BATCH = 64
_LABELS = ("gaze", "pitchyaw", "head", "rotation")
Maker = Callable[[int], Iterable]


class _Samples:
    """Each row of a store as its image and its 23 labels."""

    def __init__(self, store):
        self.store, self.crcs = store, store["crop/crc"].tolist()
        self.labels = np.hstack([store[f"crop/{name}"].reshape(len(store), -1) for name in _LABELS]).astype("f4")

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        return self.store.image("crop/image", row, self.crcs[row]), self.labels[row]


class _Hdf5Samples:
    """The file stays open, and the labels are held in memory."""

    def __init__(self, path: Path, labels: np.ndarray):
        self.path, self.labels, self.patches = path, labels, None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        self.patches = self.patches or h5py.File(self.path, "r")["face_patch"]
        return self.patches[row], self.labels[row]


def write_lzf(path: Path, images) -> int:
    """Write images as ETH-XGaze's release has them, and return the bytes that they take."""
    with h5py.File(path, "w") as file:
        shape = images[0].shape
        patches = file.create_dataset("face_patch", (len(images), *shape), "u1", chunks=(1, *shape), compression="lzf")
        for index in range(len(images)):
            patches[index] = images[index]
        return patches.id.get_storage_size()


def hdf5(store, path: Path) -> Maker:
    from torch.utils.data import DataLoader

    write_lzf(path, store["crop/image"])
    samples = _Hdf5Samples(path, _Samples(store).labels)
    return lambda workers: DataLoader(samples, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)


def ffcv(store, path: Path, jpeg: bool, passes: int) -> Maker:
    """An epoch has each sample `passes` times: FFCV allocates its buffers for each, which a short one would show."""
    from ffcv.fields import NDArrayField, RGBImageField
    from ffcv.fields.decoders import NDArrayDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import ToTensor, ToTorchImage
    from ffcv.writer import DatasetWriter

    fields = {
        "image": RGBImageField("jpg" if jpeg else "raw", jpeg_quality=JPEG_QUALITY),
        "labels": NDArrayField(np.dtype("f4"), (23,)),
    }
    DatasetWriter(str(path), fields, num_workers=1).from_indexed_dataset(_Samples(store))

    def loader(threads: int) -> Iterable:
        pipelines = {
            "image": [SimpleRGBImageDecoder(), ToTensor(), ToTorchImage()],
            "labels": [NDArrayDecoder(), ToTensor()],
        }
        indices = np.tile(np.arange(len(store)), passes)
        return Loader(str(path), BATCH, threads, order=OrderOption.RANDOM, indices=indices, pipelines=pipelines)

    return loader


def webdataset(store, folder: Path, jpeg: bool) -> Maker:
    """With our own JPEG decoder, which is faster than its default. Shards and a buffer of 1,000 make the order."""
    import webdataset as wds
    from torch.utils.data import DataLoader

    folder.mkdir()
    samples = _Samples(store)
    with wds.ShardWriter(f"{folder}/%04d.tar", maxcount=max(len(store) // 8, 1), verbose=0) as writer:
        for row in range(len(samples)):
            image, labels = samples[row]
            data = encode_jpeg(image) if jpeg else image.tobytes()
            writer.write({"__key__": str(row), "image": data, "labels": labels.tobytes()})
    shape = samples[0][0].shape

    def decode(sample: dict) -> tuple[np.ndarray, np.ndarray]:
        data = sample["image"]
        image = simplejpeg.decode_jpeg(data) if jpeg else np.frombuffer(data, np.uint8).reshape(shape)
        return image, np.frombuffer(sample["labels"], "f4")

    def loader(workers: int) -> Iterable:
        shards = sorted(map(str, folder.iterdir()))
        batches = wds.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).map(decode).batched(BATCH)
        return DataLoader(batches, batch_size=None, num_workers=workers, persistent_workers=True)

    return loader
