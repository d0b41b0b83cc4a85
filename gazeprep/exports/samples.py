"""Which rows an export holds, in which files and in what order."""

import hashlib
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gazeprep._util.arrays import Array, finite_rows
from gazeprep.datasets.manifest import load_manifest
from gazeprep.errors import UsageError
from gazeprep.geometry import mirror_gaze, mirror_rotation
from gazeprep.store.reader import RowSpan, Store

log = logging.getLogger(__name__)
XGAZE_CAMERAS = 18


@dataclass(frozen=True)
class Part:
    """The samples of one subject in one split. The arrays have an entry for each."""

    split: str  # this and the subject are safe as file names
    subject: str
    rows: Array
    camera: Array  # numbers from 0
    frame: Array
    labelled: Array
    mirrored: Array

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Array | slice) -> "Part":
        arrays = (self.rows, self.camera, self.frame, self.labelled, self.mirrored)
        return Part(self.split, self.subject, *(array[which] for array in arrays))


@dataclass(frozen=True)
class Faces:
    """One view of a store at one size, mirrored where a sample asks for it."""

    store: Store
    view: str
    size: int

    def image(self, row: int, crc: int, mirrored: bool) -> Array:
        image = self.store.image(f"{self.view}/image", row, crc)
        if self.size != len(image):
            method = cv2.INTER_AREA if self.size < len(image) else cv2.INTER_LINEAR
            image = cv2.resize(image, (self.size, self.size), interpolation=method)
        return cv2.flip(image, 1) if mirrored else image

    def label(self, name: str, part: Part) -> Array:
        """`gaze`, `head` or `rotation`."""
        values = self.store.read(f"{self.view}/{name}", part.rows)
        values[part.mirrored] = (mirror_gaze if name == "gaze" else mirror_rotation)(values[part.mirrored])
        return values


class Samples:
    """The good rows of some spans. Each step that leaves rows out counts them by reason."""

    def __init__(self, store: Store, spans: list[RowSpan], views: Sequence[str]):
        self._store = store
        self.left_out: Counter[str] = Counter()
        self.cameras = _camera_numbers(store, spans)
        self.subjects = safe_names(span.subject for span in spans)
        splits = safe_names(span.split for span in spans)
        grouped = defaultdict(list)
        for span in spans:
            grouped[span.split, span.subject].append(span)
        good = np.logical_and.reduce([store.read(f"{view}/status") == 0 for view in views])
        frame, labelled = store.read("frame"), finite_rows(store.read(f"{views[0]}/pitchyaw"))
        self.parts = []
        for (split, subject), own in sorted(grouped.items(), key=lambda item: self._rank(*item[0])):
            rows = np.concatenate([np.arange(span.start, span.stop) for span in own])
            camera = np.repeat([self.cameras[span.camera_id] for span in own], [span.stop - span.start for span in own])
            mirrored = np.zeros(len(rows), bool)
            part = Part(splits[split], self.subjects[subject], rows, camera, frame[rows], labelled[rows], mirrored)
            if store.recipe.dataset == "xgaze":  # a store goes camera by camera, its files frame by frame
                part = part.take(np.lexsort((part.camera, part.frame)))
            self.parts.append(part)
        self._keep([good[part.rows] for part in self.parts], "failed")

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def follow_lists(self, folder: str | os.PathLike[str]) -> None:
        """MPII's 45,000-sample protocol: the lists choose, order, repeat and mirror the rows."""
        from gazeprep.datasets.sample_lists import read_sample_lists

        if self._store.recipe.dataset != "mpii":
            raise UsageError(f"sample lists belong to mpii, but {self._store.path} is {self._store.recipe.dataset}")
        lists = defaultdict(list)
        for key, mirrored in read_sample_lists(folder):
            lists[key.split("/")[1]].append((key, mirrored))
        parts = []
        for part in self.parts:
            place = {key: index for index, key in enumerate(self._store.read("key", part.rows))}
            listed = [(place[key], mirrored) for key, mirrored in lists[part.subject] if key in place]
            indices, flags = np.array(listed, int).reshape(-1, 2).T
            self.left_out["listed_but_absent"] += len(lists[part.subject]) - len(listed)
            self.left_out["not_listed"] += len(part) - len(np.unique(indices))
            parts.append(replace(part.take(indices), mirrored=flags.astype(bool)))
        self.parts = [part for part in parts if len(part)]

    def drop_unlabelled(self) -> None:
        self._keep([part.labelled for part in self.parts], "unlabelled")

    def separate_unlabelled(self) -> None:
        """A file has gaze for all its rows or for none, and so has a split: readers take a missing label for zero."""
        with_gaze = {part.split for part in self.parts if part.labelled.any()}
        parts = []
        for part in self.parts:
            split = f"{part.split}.unlabelled" if part.split in with_gaze else part.split
            parts += [part.take(part.labelled), replace(part.take(~part.labelled), split=split)]
        self.parts = [part for part in parts if len(part)]

    def drop_partial_frames(self) -> None:
        """Some readers take the camera from the row number, so one missing row would shift all that follow."""
        count = len(self.cameras)
        if count != XGAZE_CAMERAS:
            log.warning("there are %d cameras, so readers that take the camera from row %% 18 will be wrong", count)
        frames = [np.unique(part.frame, return_inverse=True, return_counts=True) for part in self.parts]
        self._keep([counts[frame] == count for _, frame, counts in frames], "partial_frame")

    def _keep(self, masks: list[Array], reason: str) -> None:
        self.left_out[reason] += sum(int((~mask).sum()) for mask in masks)
        self.parts = [part.take(mask) for part, mask in zip(self.parts, masks, strict=True) if mask.any()]

    def _rank(self, split: str, subject: str) -> tuple[str, int, str]:
        """XGaze's leaderboard needs its official order, which is not sorted."""
        official = load_manifest("xgaze").splits.get(split, ()) if self._store.recipe.dataset == "xgaze" else ()
        return split, official.index(subject) if subject in official else len(official), subject


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Each name as one that is a plain file name and one label field, and is distinct even where case is ignored."""
    distinct = sorted(set(names))
    spellings = Counter(name.lower() for name in distinct)
    safe = {}
    for name in distinct:
        plain = re.sub(r"[^A-Za-z0-9_-]|^-", "_", name[:64])
        kept = name and plain == name and spellings[name.lower()] == 1
        safe[name] = name if kept else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return safe


def _camera_numbers(store: Store, spans: list[RowSpan]) -> dict[str, int]:
    present = sorted({span.camera_id for span in spans})
    if store.recipe.dataset not in ("xgaze", "eyediap", "eve"):
        return {name: number for number, name in enumerate(present)}
    return {name: load_manifest(store.recipe.dataset).cameras.index(name) for name in present}
