"""Reading a store with numpy alone. Every chunk is checked before it is used."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from gazeprep._util.arrays import Array, span_starts
from gazeprep._util.names import Names
from gazeprep._util.paths import PathLike
from gazeprep.errors import StoreError
from gazeprep.problems import Log
from gazeprep.status import Status
from gazeprep.store import codecs
from gazeprep.store.attributes import parse_root
from gazeprep.store.files import Files
from gazeprep.store.schema import LATER_COLUMNS, LOG_GROUP, chunk_file, crc_name, view_of
from gazeprep.store.shards import index_bytes, parse_index
from gazeprep.store.workspace import work_folder

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

SPAN_FIELDS = ("subject", "recording", "camera_id", "split")


@dataclass(frozen=True)
class RowSpan:
    """Consecutive rows from one camera in one recording."""

    subject: str
    recording: str
    camera_id: str
    split: str
    start: int  # the first row
    stop: int  # the row after the last

    def __len__(self) -> int:
        return self.stop - self.start


def rows_of(spans: Sequence[RowSpan]) -> Array:
    """The row numbers (N,) of these spans, in their order."""
    return np.concatenate([np.arange(0), *(np.arange(span.start, span.stop) for span in spans)])


def open_store(path: "PathLike | Store") -> "Store":
    """Open a complete store.

    Args:
        path: Its folder or its zip. An open store is returned as it is.

    Raises:
        StoreError: There is no such store, it is unfinished or damaged, or only a later release can read it.
    """
    if isinstance(path, Store):
        return path
    store = Store(Path(path))
    if not store.attrs.complete:
        raise _unfinished(store.path)
    return store


def _unfinished(path: Path) -> StoreError:
    return StoreError(f"{path} is unfinished: run the gazeprep command that was writing it again, and it will resume")


class Store:
    """An open store: `store[name]` is a whole label array, and `store.image(name, row)` one image.

    Get one from `open_store`. Every array has one row for each sample. The arrays at the top, such as `key` and
    `subject`, say which sample that is. Those in `camera/` are in the camera's frame. Each view has a group with its
    images and its labels, such as `norm/image` and `norm/pitchyaw`. `columns` and `recipe.images` list them all.
    In a notebook, a store shows its counts and three samples.

    Attributes:
        path: Its folder or zip.
        attrs: What its root says of it.
        recipe: The options that it was built with.
        columns: The type of each label array, by name.
        shard_size: Rows in each file of an image array.
        label_chunk: Rows in each file of a label array.
        files: Its files, as bytes.
    """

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
        self._shards: dict[tuple[str, int], tuple[str, memoryview]] = {}  # the file and the index of each one read

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last_chunk": {}, "_shards": {}}

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, name: str) -> bool:
        return name in self.columns or name in LATER_COLUMNS or name in self._images

    def __getitem__(self, name: str) -> Any:
        """A label array, read whole; or an image array, which reads what is indexed along its rows."""
        return Images(self, name) if name in self._images else self.read(name)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self._rows} rows of {self.recipe.name}, views {', '.join(self.views)}>"

    def _repr_html_(self) -> str:
        from gazeprep.reporting.notebook import summary_html

        return summary_html(self)

    def show(self, rows: Any = None, view: Names = None, *, count: int = 12, size: int = 160) -> "Image":
        """Draw samples with their gaze as a yellow arrow, and their head's axes in a corner.

        Args:
            rows: A row number or a key, a list of either, a slice, a mask, or part of `to_pandas()`, such as
                `table.iloc[5]`. By default, good rows from all over the store.
            view: The view or views to draw. By default those of the face.
            count: The most samples to draw.
            size: The side of each patch, in pixels.

        Returns:
            A Pillow image, which a notebook displays. Elsewhere use its `save` or `show`.
        """
        from gazeprep.reporting.notebook import show

        return show(self, rows, view, count, size)

    def to_pandas(self) -> "pd.DataFrame":
        """The labels as a table with a row for each sample, in the store's order and indexed by key.

        Failed rows are included. Angles are in radians, and lengths in millimetres. The columns are:

        - `row`, the row's number in the store.
        - `subject`, `recording`, `camera_id`, `split`, `frame`, `time`, `clock`, `timestamp` and `status`, as stored.
        - For each view, `<view>_status`, the gaze as `<view>_pitch` and `<view>_yaw`, and the head pose as
          `<view>_head_pitch` and `<view>_head_yaw`. Those four angles are also given for `camera`.
        - `camera_origin_x`, `camera_origin_y` and `camera_origin_z`, where the gaze starts.
        - `screen_x_px` and `screen_y_px`, the target on the screen; and `pupil_right_mm` and `pupil_left_mm`.
        - `detection_score` if a detector was used, and `extra_<name>` for each of a custom dataset's own columns.
        """
        from gazeprep.store.dataframe import to_pandas

        return to_pandas(self)

    @property
    def views(self) -> tuple[str, ...]:
        """The names of its views, such as ("crop", "norm")."""
        return self.recipe.views

    @property
    def shards(self) -> int:
        """The number of files in each image array."""
        return math.ceil(self._rows / self.shard_size)

    @property
    def label_chunks(self) -> int:
        """The number of files in each label array."""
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

        Returns:
            A new array (len(rows), ...), in the order of `rows`. NaN if the store is older than the array.
        """
        column = self.columns.get(name) or LATER_COLUMNS.get(name)
        if column is None:
            raise StoreError(f"{self.path} has no label array {name!r}; it has {', '.join(self.columns)}")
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
        if name not in self.columns:
            return np.asarray(column.blank(len(rows)), dtype)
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

    def good(self, view: str, rows: Array | slice | None = None) -> Array:
        """For each of `rows` (as in `read`), whether it has the images and the geometry of this view."""
        return np.asarray(self.read(f"{view}/status", rows) == Status.OK)

    def spans(self) -> list[RowSpan]:
        """All rows, divided wherever the subject, recording, camera or split changes. Holds no string for each row."""
        starts: list[tuple[int, list[str]]] = []
        for index in range(self.label_chunks):
            first = index * self.label_chunk
            columns = [self.chunk(name, index)[: self._rows - first] for name in SPAN_FIELDS]
            for row in span_starts(*columns).tolist():
                fields = [column[row] for column in columns]
                if not starts or starts[-1][1] != fields:
                    starts.append((first + row, fields))
        stops = [start for start, _ in starts[1:]] + [self._rows]
        return [
            RowSpan(subject, recording, camera_id, split, start, stop)
            for (start, (subject, recording, camera_id, split)), stop in zip(starts, stops, strict=True)
        ]

    def image(self, name: str, row: int, crc: int | None = None, out: Array | None = None) -> Array:
        """Decode one image.

        Args:
            name: The image array, such as "crop/image".
            row: A row that is good in that view.
            crc: The image's checksum from the labels, to save looking it up.
            out: A contiguous array to decode into.

        Returns:
            (H, W, 3) uint8, RGB.
        """
        if crc is None or name not in self._images:
            crc = self._image_crc(name, row)
        if out is None:
            width, height = self._images[name]
            out = np.empty((height, width, 3), np.uint8)
        file, offset, length = self._locate_image(name, row)
        if length == codecs.PLAIN_HEADER + out.nbytes + codecs.SEAL and self.recipe.codec != "jpeg":
            header, sealed = bytearray(codecs.PLAIN_HEADER), bytearray(codecs.SEAL)
            try:
                read = self.files.read_into(file, offset, (header, out, sealed))
            except FileNotFoundError:
                raise self._damaged(file, "is missing") from None
            if read == length and codecs.is_plain_image(header, out, sealed, crc):
                return out  # anything else takes the general way, which also names the damage
        try:
            return codecs.decode_image(self.encoded(name, row, crc), self.recipe.codec, out)
        except (ValueError, RuntimeError) as error:
            raise self._damaged(file, f"cannot be decoded ({error})") from None

    def encoded(self, name: str, row: int, crc: int | None = None) -> bytes:
        """The stored bytes of an image, checked against its checksum. The arguments are those of `image`."""
        if crc is None or name not in self._images:
            crc = self._image_crc(name, row)
        file, offset, length = self._locate_image(name, row)
        chunk = self._read_file(file, offset, length)
        if not codecs.is_intact(chunk, crc):
            raise self._damaged(file, f"does not hold the image that belongs to row {row}")
        return chunk

    def _image_crc(self, name: str, row: int) -> int:
        if name not in self._images:
            raise StoreError(f"{self.path} has no image array {name!r}; it has {', '.join(self._images)}")
        index = np.array([row])
        if not self.good(view_of(name), index)[0]:
            raise StoreError(f"row {row} of {self.path} has no {name}: its status is not 0")
        return int(self.read(crc_name(name), index)[0])

    def _locate_image(self, name: str, row: int) -> tuple[str, int, int]:
        """The file, the offset and the length of an image's chunk."""
        shard, slot = divmod(row, self.shard_size)
        found = self._shards.get((name, shard))
        if found is None:
            file = self.shard_file(name, shard)
            found = self._shards[name, shard] = file, self.shard_index(file).astype(np.uint64).ravel().data
        file, index = found
        return file, index[2 * slot], index[2 * slot + 1]

    def shard_file(self, name: str, shard: int) -> str:
        """The file of an image array's shard with this number, relative to the store."""
        return chunk_file(name, shard, 4)

    def label_file(self, name: str, index: int) -> str:
        """The file of a label array's chunk with this number, relative to the store."""
        return chunk_file(name, index, 1 + len(self.columns[name].shape))

    def shard_index(self, file: str) -> Array:
        """The offset and the length in bytes of each image in a shard's `file`, as (shard_size, 2)."""
        size = index_bytes(self.shard_size)
        tail = self._read_file(file, -size, size)
        if len(tail) != size or not codecs.is_intact(tail):
            raise self._damaged(file, "has a damaged index")
        return parse_index(tail)

    def node(self, name: str) -> dict[str, Any]:
        """The checked metadata of an array or a group.

        Checksums form a chain: the root lists those of the metadata files, which list those of the label chunks, which
        hold those of the images. So all that is read belongs to the store as it was opened.
        """
        if name not in self._nodes:
            data = self._read_file(f"{name}/zarr.json")
            if codecs.checksum(data) != self.attrs.nodes.get(name):
                raise self._damaged(f"{name}/zarr.json", "fails its checksum")
            self._nodes[name] = json.loads(data)
        return self._nodes[name]

    def chunk_checksums(self, name: str) -> list[int]:
        """The checksum of each chunk of a label array."""
        return self.node(name)["attributes"]["crc32c"]

    def chunk(self, name: str, index: int) -> Array:
        """The chunk `index` of a label array, as (label_chunk, ...). The last is padded to that length."""
        last = self._last_chunk.get(name)
        if last is None or last[0] != index:
            file = self.label_file(name, index)
            data = self._read_file(file)
            if not codecs.is_intact(data, self.chunk_checksums(name)[index]):
                raise self._damaged(file, "fails its checksum")
            last = self._last_chunk[name] = index, codecs.decode_labels(data, self.columns[name])
        return last[1]

    def require_view(self, view: str) -> None:
        """Raise StoreError, with what to do instead, unless the store has this view."""
        if view not in self.views:
            advice = ". It is a master: cut a store from it with `gazeprep build --raw`" * (
                self.recipe.mode == "master"
            )
            raise StoreError(f"{self.path} has no view {view!r}; it has {', '.join(self.views)}{advice}")

    def size(self) -> int:
        """The bytes of the store's files that are there."""
        if self.path.is_file():
            return self.path.stat().st_size
        paths = (self.path / name for name in self.file_names())
        return sum(path.stat().st_size for path in paths if path.exists())

    def file_names(self) -> list[str]:
        """Every file of the store, the root's metadata last."""
        return [
            *(f"{name}/zarr.json" for name in self.attrs.nodes),
            *(self.label_file(name, index) for name in self.columns for index in range(self.label_chunks)),
            *(self.shard_file(name, shard) for name in self._images for shard in range(self.shards)),
            "zarr.json",
        ]

    def _read_file(self, file: str, offset: int = 0, length: int | None = None) -> bytes:
        try:
            return self.files.read(file) if length is None else self.files.read_range(file, offset, length)
        except FileNotFoundError:
            raise self._damaged(file, "is missing") from None

    def _damaged(self, file: str, fault: str) -> StoreError:
        try:
            replaced = Store(self.path).attrs != self.attrs
        except StoreError:
            replaced = True
        if replaced:
            return StoreError(f"{self.path} was replaced or removed while it was open: open it again")
        return StoreError(
            f"{self.path / file} {fault}. Run `gazeprep verify` on the store, then build or pull it again."
        )


def select_spans(
    stores: Sequence[Store], splits: tuple[str, ...] | None, subjects: tuple[str, ...] | None
) -> list[list[RowSpan]]:
    """Choose rows of several stores by name.

    Args:
        stores: The stores.
        splits: The wanted splits; None for all.
        subjects: The wanted subjects; None for all.

    Returns:
        The chosen spans of each store.

    Raises:
        StoreError: No store has one of the names.
    """
    spans = [store.spans() for store in stores]
    for field, wanted in (("split", splits), ("subject", subjects)):
        present = {getattr(span, field) for of_store in spans for span in of_store}
        if unknown := sorted(set(wanted or ()) - present):
            where = ", ".join(str(store.path) for store in stores)
            raise StoreError(f"no {field} {', '.join(unknown)} in {where}; choose from {', '.join(sorted(present))}")
    return [
        [
            span
            for span in of_store
            if (splits is None or span.split in splits) and (subjects is None or span.subject in subjects)
        ]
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
