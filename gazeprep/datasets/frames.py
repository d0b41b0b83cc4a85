"""The frames of a table's rows, read ahead of their use, and the content that each is made from."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from gazeprep._util.archives import stat_of
from gazeprep._util.arrays import Array, span_starts
from gazeprep.datasets.table import Table
from gazeprep.geometry.camera import is_centred
from gazeprep.media.content import digest_of, file_digest, stamp_of
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MAX_PICTURE_BYTES, MediaError, open_media
from gazeprep.media.kinds import MEDIA_KINDS, MediaKind, Wanted
from gazeprep.media.regions import WarpedFrame
from gazeprep.status import Status

CONTENT = np.dtype(
    [
        ("media_digest", np.uint64),  # of the picture, video or patch; the status if it cannot be read; 0 if unread
        ("media_size", np.int64),  # bytes of the file; -1 if it cannot be opened
        ("stamp", np.uint64),  # stays the same while the file does; 0 if that cannot be told
        ("size_tells", bool),  # False for a format that may be uncompressed, so that all retakes are equally long
    ]
)
_FIXED_LENGTH = (".bmp", ".tif", ".tiff", ".avi")
_FILES_AHEAD = 4


class FrameReader:
    """Iterates, row by row, over the frame or the reason why there is none.

    Attributes:
        content: A CONTENT record for each row, filled in as the row is read. Digests need `with_digests`.
        waited: Seconds in which there was nothing to do but wait for the disk.
    """

    def __init__(self, table: Table, root: Path, with_digests: bool = False, size_tolerance: int = 0):
        self._table, self._root, self._with_digests = table, root, with_digests
        self._size_tolerance = size_tolerance  # as in `Release`
        self.content = np.zeros(len(table), CONTENT)
        self.waited = 0.0

    def __iter__(self) -> Iterator[Frame | MediaError]:
        for rows, data in self._load_ahead():
            for row, frame in enumerate(self._decode(rows, data), rows.start):
                yield self._fitted(row, frame) if isinstance(frame, Frame) else frame

    def stat_all(self) -> Array:
        """`content` without digests, at the cost of one `stat` for each file."""
        for rows in self._spans():
            try:
                self._note_file(rows, _stat(self._path(rows)))
            except MediaError as error:
                self._note_fault(rows, error)
        return self.content

    def read_all(self) -> Array:
        """`content`, from reading every file and decoding none."""
        for rows, data in self._load_ahead():
            if self._kind(rows).digest_per_frame:
                deque(self._decode(rows, data), maxlen=0)
        return self.content

    def _spans(self) -> list[slice]:
        """Consecutive rows that one pass over one file gives."""
        media, position = self._table["media"], self._table["position"]
        backward = np.flatnonzero(np.diff(position) < 0) + 1
        pictures = np.flatnonzero(position < 0)
        starts = np.unique(np.concatenate([span_starts(media), pictures, backward])).tolist()
        return [slice(start, stop) for start, stop in pairwise([*starts, len(media)])]

    def _path(self, rows: slice) -> Path:
        return self._root / str(self._table["media"][rows.start])

    def _kind(self, rows: slice) -> MediaKind:
        return MEDIA_KINDS[self._table["media_kind"][rows.start]]

    def _load_ahead(self) -> Iterator[tuple[slice, bytearray | MediaError]]:
        with ThreadPoolExecutor(_FILES_AHEAD) as pool:
            loads = ((rows, pool.submit(self._load, rows)) for rows in self._spans())
            pending = deque(islice(loads, _FILES_AHEAD))
            while pending:
                pending.extend(islice(loads, 1))
                rows, load = pending.popleft()
                began = time.perf_counter()
                data = load.result()
                self.waited += time.perf_counter() - began
                yield rows, data

    def _load(self, rows: slice) -> bytearray | MediaError:
        """Note the file's content, and give a picture's bytes. Other files are opened again by their decoder."""
        kind, data = self._kind(rows), bytearray()
        try:
            with open_media(self._path(rows)) as file:
                # Before the read, so that a write in between makes the stamp out of date and not the digest.
                stat = stat_of(file)
                stamp = self._note_file(rows, stat)
                if kind.loaded_whole:
                    if stat.st_size > MAX_PICTURE_BYTES:
                        limit = f"{MAX_PICTURE_BYTES >> 20} MiB"
                        raise MediaError(Status.WRONG_SIZE, f"is beyond the limit of {limit} for a picture")
                    data = bytearray(stat.st_size)
                    del data[file.readinto(data) :]  # type: ignore[attr-defined]
                if self._with_digests and not kind.digest_per_frame:
                    digest = digest_of(data) if kind.loaded_whole else file_digest(file, stamp)
                    self.content["media_digest"][rows] = digest
        except MediaError as error:
            self._note_fault(rows, error)
            return error
        return data

    def _note_file(self, rows: slice, stat: os.stat_result) -> int:
        stamp = stamp_of(stat)
        fixed_length = self._table["media"][rows.start].lower().endswith(_FIXED_LENGTH)
        self.content[rows] = 0, stat.st_size, stamp, not fixed_length
        if stamp and self._kind(rows).digest_per_frame:
            self.content["stamp"][rows] += self._table["position"][rows].astype(np.uint64)
        return stamp

    def _note_fault(self, rows: slice, error: MediaError) -> None:
        self.content[rows] = error.status, -1, 0, 0

    def _decode(self, rows: slice, data: bytearray | MediaError) -> Iterator[Frame | MediaError]:
        kind, table = self._kind(rows), self._table
        if isinstance(data, MediaError):
            yield from [data] * (rows.stop - rows.start)
            return
        of_file = (table[name][rows.start].item() for name in ("frame_count", "turned", "hd_is_bt709", "bit_depth"))
        frames = kind.frames(Wanted(self._path(rows), data, table["position"][rows], *of_file))
        for row, frame in enumerate(frames, rows.start):
            if kind.digest_per_frame:
                digest = digest_of(frame.decode().pixels) if isinstance(frame, Frame) else frame.status
                self.content["media_digest"][row] = digest
            if isinstance(frame, Frame) and math.isfinite(table["picture_to_media"][row, 0, 0]):
                frame = WarpedFrame(frame.decode().pixels, table["picture_to_media"][row])
            yield frame

    def _fitted(self, row: int, frame: Frame) -> Frame | MediaError:
        """The frame at the size that the row's pixels count in, or why it does not fit the row."""
        width, height = self._table["shown_size"][row].tolist()
        try:
            if width:
                frame.scale_to((width, height))
        except MediaError as error:
            return error
        misfit = self._misfit(row, frame.size)
        return MediaError(Status.WRONG_SIZE, misfit) if misfit else frame

    def _misfit(self, row: int, size: tuple[int, int]) -> str | None:
        """Why a picture of this upright size cannot belong to the row's calibration."""
        expected = tuple(self._table["size"][row].tolist())
        if any(expected) and max(abs(expected[0] - size[0]), abs(expected[1] - size[1])) > self._size_tolerance:
            return "is {} x {}, but its calibration is for {} x {}".format(*size, *expected)
        if not any(expected) and self._table["centred"][row] and not is_centred(self._table["K"][row], size):
            return "is {} x {}, which does not fit its principal point. Was K made for another size?".format(*size)
        return None


def _stat(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError:  # opening it finds another letter case, and tells a bad file from a bad disk
        with open_media(path) as file:
            return stat_of(file)
