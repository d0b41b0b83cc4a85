"""The frames of a table's rows, read ahead of their use."""

import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array, run_starts
from gazeprep.datasets.table import Table
from gazeprep.geometry.camera import is_centred
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MAX_PICTURE_BYTES, MediaError, open_media
from gazeprep.media.pictures import picture_frame
from gazeprep.media.video import video_frames
from gazeprep.status import Status

_FILES_AHEAD = 4


class FrameReader:
    """Iterates, row by row, over the frame or the reason why there is none."""

    def __init__(self, table: Table, root: Path):
        self._table, self._root = table, root
        self.media_sizes = np.full(len(table), -1)  # bytes of each row's file, filled in as it is read
        self.waited = 0.0  # seconds in which there was nothing to do but wait for the disk

    def __iter__(self) -> Iterator[Frame | MediaError]:
        for row, frame in enumerate(self._frames()):
            misfit = isinstance(frame, Frame) and self._misfit(row, frame.header.size)
            yield MediaError(Status.WRONG_SIZE, misfit) if misfit else frame

    def _misfit(self, row: int, size: tuple[int, int]) -> str | None:
        expected = tuple(self._table["size"][row].tolist())
        if any(expected):
            return (
                None if expected == size else "is {} x {}, but its calibration is for {} x {}".format(*size, *expected)
            )
        if self._table["centred"][row] and not is_centred(self._table["K"][row], size):
            return "is {} x {}, which does not fit its calibration's principal point".format(*size)
        return None

    def _frames(self) -> Iterator[Frame | MediaError]:
        media, position = self._table["media"], self._table["position"]
        # A new run begins with each picture, with each file, and wherever a video would have to go backward.
        backward = np.flatnonzero(np.diff(position) < 0) + 1
        starts = np.union1d(np.union1d(run_starts(media), np.flatnonzero(position < 0)), backward).tolist()
        with ThreadPoolExecutor(_FILES_AHEAD) as pool:
            loads = (pool.submit(_load, self._root / media[start], position[start] < 0) for start in starts)
            pending = deque(islice(loads, _FILES_AHEAD))
            for start, stop in pairwise([*starts, len(media)]):
                pending.extend(islice(loads, 1))
                began = time.perf_counter()
                try:
                    data, self.media_sizes[start:stop] = pending.popleft().result()
                    self.waited += time.perf_counter() - began
                    yield from self._run(data, start, position[start:stop])
                except MediaError as error:
                    yield from [error] * (stop - start)

    def _run(self, data: bytearray, row: int, positions: Array) -> Iterator[Frame | MediaError]:
        path, turned = self._root / self._table["media"][row], bool(self._table["turned"][row])
        if positions[0] < 0:
            yield picture_frame(data, turned)
        elif np.isfinite(self._table["camera_to_norm"][row]).all():
            from gazeprep.media.patches import patch_frames

            yield from patch_frames(path, positions)
        else:
            yield from video_frames(path, positions, int(self._table["frame_count"][row]), turned)


def media_size(path: Path) -> int:
    """A file's size as FrameReader records it."""
    try:
        with open_media(path) as file:
            return os.fstat(file.fileno()).st_size
    except MediaError:
        return -1


def _load(path: Path, is_picture: bool) -> tuple[bytearray, int]:
    """A picture's bytes and size. Of a video only the size, while the system is asked to fetch its start."""
    with open_media(path) as file:
        size = os.fstat(file.fileno()).st_size
        if not is_picture:
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 2**26, os.POSIX_FADV_WILLNEED)
            return bytearray(), size
        if size > MAX_PICTURE_BYTES:
            raise MediaError(Status.WRONG_SIZE, f"is beyond the limit of {MAX_PICTURE_BYTES >> 20} MiB for a picture")
        data = bytearray(size)
        del data[file.readinto(data) :]  # type: ignore[attr-defined]
        return data, size
