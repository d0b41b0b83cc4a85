"""Reading a store with numpy alone. Every chunk is checked before it is used."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gazeprep._util.arrays import Array, span_starts
from gazeprep.errors import StoreError
from gazeprep.problems import Log
from gazeprep.store import codecs
from gazeprep.store.attributes import parse_root
from gazeprep.store.files import Files
from gazeprep.store.schema import LOG_GROUP, chunk_file, crc_name
from gazeprep.store.shards import index_bytes, parse_index
from gazeprep.store.workspace import work_folder

_SPAN_FIELDS = ("subject", "recording", "camera_id", "split")


@dataclass(frozen=True)
class RowSpan:
    """Consecutive rows from one camera in one recording."""

    subject: str
    recording: str
    camera_id: str
    split: str
    start: int
    stop: int


def open_store(path: "str | os.PathLike[str] | Store") -> "Store":
    """A complete store, from its folder or its zip."""
    if isinstance(path, Store):
        return path
    store = Store(Path(path))
    if not store.attrs.complete:
        raise _unfinished(store.path)
    return store


def _unfinished(path: Path) -> StoreError:
    return StoreError(f"{path} is unfinished: run the gazeprep command that was writing it again, and it will resume")


class Store:
    """`store[name]` is a whole label array, and `store.image(name, row)` one image."""

    def __init__(self, path: Path):
        self.path = path = path.expanduser().resolve()
        if not path.exists():
            raise _unfinished(path) if work_folder(path).exists() else StoreError(f"{path} does not exist")
        self.files = Files(path)
        try:
            self.attrs, self.recipe = parse_root(self.files.read("zarr.json"), path)
        except FileNotFoundError:
            raise StoreError(f"{path} is not a gazeprep store: it has no zarr.json") from None
        self.columns = self.attrs.labels
        self._rows, self.shard_size, self.label_chunk = self.attrs.rows, self.attrs.shard_size, self.attrs.label_chunk
        self._images = self.recipe.images
        self._nodes: dict[str, dict[str, Any]] = {}
        self._last_chunk: dict[str, tuple[int, Array]] = {}
        self._indices: dict[str, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last_chunk": {}, "_indices": {}}

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, name: str) -> bool:
        return name in self.columns or name in self._images

    def __getitem__(self, name: str) -> Any:
        """A label array, read whole; or an image array, which reads what is indexed along its rows."""
        return Images(self, name) if name in self._images else self.read(name)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self._rows} rows of {self.recipe.dataset}, views {', '.join(self.views)}>"

    @property
    def views(self) -> tuple[str, ...]:
        return self.recipe.views

    @property
    def shards(self) -> int:
        return math.ceil(self._rows / self.shard_size)

    @property
    def label_chunks(self) -> int:
        return math.ceil(self._rows / self.label_chunk)

    @property
    def log(self) -> Log:
        """The frames that got no row, and the bad input."""
        return msgspec.convert(self.node(LOG_GROUP)["attributes"], Log)

    def read(self, name: str, rows: Array | slice | None = None, dtype: Any = None) -> Array:
        """Rows of a label array, touching only the chunks they lie in.

        Args:
            name: The array, such as "crop/gaze".
            rows: Row numbers, a mask with one entry for each row, or a slice. All rows by default.
            dtype: The type of the result, by default the stored one.
        """
        if name not in self.columns:
            raise StoreError(f"{self.path} has no label array {name!r}; it has {', '.join(self.columns)}")
        column = self.columns[name]
        if rows is None or isinstance(rows, slice):
            rows = np.arange(*(rows or slice(None)).indices(self._rows))
        rows = np.asarray(rows)
        if rows.dtype == bool and rows.shape == (self._rows,):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise IndexError(f"rows must be whole numbers or a mask of {self._rows}, not {rows.dtype} {rows.shape}")
        rows = rows.astype(np.int64, copy=False)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self._rows:
            raise IndexError(f"{self.path} has rows 0 to {self._rows - 1}")
        if (np.diff(rows) < 0).any():
            ascending, back = np.unique(rows, return_inverse=True)
            return self.read(name, ascending, dtype)[back]
        values = np.empty((len(rows), *column.shape), dtype or column.dtype)
        chunks = rows // self.label_chunk
        starts = span_starts(chunks).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            index = int(chunks[start])
            values[start:stop] = self.chunk(name, index).take(rows[start:stop] - index * self.label_chunk, axis=0)
        return values

    def spans(self) -> list[RowSpan]:
        """The rows in groups, without ever holding a string for each row."""
        starts: list[tuple[int, list[str]]] = []
        for index in range(self.label_chunks):
            first = index * self.label_chunk
            columns = [self.chunk(name, index)[: self._rows - first] for name in _SPAN_FIELDS]
            for row in span_starts(*columns).tolist():
                fields = [column[row] for column in columns]
                if not starts or starts[-1][1] != fields:
                    starts.append((first + row, fields))
        stops = [start for start, _ in starts[1:]] + [self._rows]
        return [RowSpan(a, b, c, d, start, stop) for (start, (a, b, c, d)), stop in zip(starts, stops, strict=True)]

    def image(self, name: str, row: int, crc: int | None = None, out: Array | None = None) -> Array:
        """The (H, W, 3) RGB image of a good row. `name` is an image array, such as "crop/image"."""
        chunk = self.encoded(name, row, crc)
        width, height = self._images[name]
        try:
            return codecs.decode_image(
                chunk, self.recipe.codec, np.empty((height, width, 3), np.uint8) if out is None else out
            )
        except (ValueError, RuntimeError) as error:
            raise self._damaged(self.shard_file(name, row // self.shard_size), f"cannot be decoded ({error})") from None

    def encoded(self, name: str, row: int, crc: int | None = None) -> bytes:
        """An image's chunk, checked against the checksum among the labels. Give that as `crc` to save looking it up."""
        if name not in self._images:
            raise StoreError(f"{self.path} has no image array {name!r}; it has {', '.join(self._images)}")
        if crc is None:
            index = np.array([row])
            if self.read(f"{name.partition('/')[0]}/status", index)[0]:
                raise StoreError(f"row {row} of {self.path} has no {name}: its status is not 0")
            crc = int(self.read(crc_name(name), index)[0])
        shard, slot = divmod(row, self.shard_size)
        file = self.shard_file(name, shard)
        try:
            offset, length = self.shard_index(file)[slot].tolist()
            chunk = self.files.read_range(file, offset, length)
        except FileNotFoundError:
            raise self._damaged(file, "is missing") from None
        if not codecs.is_intact(chunk, crc):
            raise self._damaged(file, f"does not hold the image that belongs to row {row}")
        return chunk

    def shard_file(self, name: str, shard: int) -> str:
        return chunk_file(name, shard, 4)

    def label_file(self, name: str, index: int) -> str:
        return chunk_file(name, index, 1 + len(self.columns[name].shape))

    def shard_index(self, file: str) -> Array:
        index = self._indices.get(file)
        if index is None:
            size = index_bytes(self.shard_size)
            try:
                index = parse_index(self.files.read_range(file, -size, size), self.shard_size)
            except FileNotFoundError:
                raise self._damaged(file, "is missing") from None
            if index is None:
                raise self._damaged(file, "has a damaged index")
            self._indices[file] = index
        return index

    def node(self, name: str) -> dict[str, Any]:
        """The metadata of an array or a group. The root holds their checksums, and they those of the label chunks, so
        whatever is read belongs to the store as it was opened."""
        if name not in self._nodes:
            data = self._read_file(f"{name}/zarr.json")
            if codecs.checksum(data) != self.attrs.nodes.get(name):
                raise self._damaged(f"{name}/zarr.json", "fails its checksum")
            self._nodes[name] = json.loads(data)
        return self._nodes[name]

    def chunk(self, name: str, index: int) -> Array:
        """One label chunk, decoded and padded to full length."""
        last = self._last_chunk.get(name)
        if last is None or last[0] != index:
            file = self.label_file(name, index)
            data = self._read_file(file)
            if not codecs.is_intact(data, self.node(name)["attributes"]["crc32c"][index]):
                raise self._damaged(file, "fails its checksum")
            last = self._last_chunk[name] = index, codecs.decode_labels(data, self.columns[name])
        return last[1]

    def file_names(self) -> list[str]:
        """Every file of the store, the root's metadata last."""
        return [
            *(f"{name}/zarr.json" for name in self.attrs.nodes),
            *(self.label_file(name, index) for name in self.columns for index in range(self.label_chunks)),
            *(self.shard_file(name, shard) for name in self._images for shard in range(self.shards)),
            "zarr.json",
        ]

    def _read_file(self, file: str) -> bytes:
        try:
            return self.files.read(file)
        except FileNotFoundError:
            raise self._damaged(file, "is missing") from None

    def _damaged(self, file: str, fault: str) -> StoreError:
        try:
            replaced = Store(self.path).attrs != self.attrs
        except StoreError:
            replaced = True
        if replaced:
            return StoreError(f"{self.path} was replaced or removed while it was open: open it again")
        return StoreError(f"{self.path / file} {fault}. Run `gazeprep verify` on the store, then build it again.")


def select_spans(
    stores: Sequence[Store], splits: tuple[str, ...] | None, subjects: tuple[str, ...] | None
) -> list[list[RowSpan]]:
    """Each store's spans in these splits and of these subjects. A name that no store has is an error."""
    spans = [store.spans() for store in stores]
    for field, wanted in (("split", splits), ("subject", subjects)):
        present = {getattr(span, field) for of_store in spans for span in of_store}
        if unknown := sorted(set(wanted or ()) - present):
            where = ", ".join(str(store.path) for store in stores)
            raise StoreError(f"no {field} {', '.join(unknown)} in {where}; there are {', '.join(sorted(present))}")
    return [
        [r for r in of_store if (splits is None or r.split in splits) and (subjects is None or r.subject in subjects)]
        for of_store in spans
    ]


class Images:
    """An image array. An integer gives one image; a slice or a list of rows gives a stack."""

    def __init__(self, store: Store, name: str):
        self._store, self._name = store, name
        width, height = store.recipe.images[name]
        self.shape = (len(store), height, width, 3)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, int | np.integer):
            return self._store.image(self._name, range(len(self))[rows])
        rows = np.arange(len(self))[rows]
        images = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for image, row in zip(images, rows.tolist(), strict=True):
            self._store.image(self._name, row, out=image)
        return images
