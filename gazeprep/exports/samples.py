"""Which rows an export holds, in which files and in what order."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import Exports, find_manifest
from gazeprep.datasets.sample_lists import apply_sample_lists
from gazeprep.geometry import mirror_gaze, mirror_rotation
from gazeprep.store.reader import RowSpan, Store, rows_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """N samples of one subject in one split, either all with gaze or all without.

    Attributes:
        split: The split, spelt so that it is safe as a file name.
        subject: The subject, spelt likewise.
        labelled: Whether the samples have gaze.
        rows: (N,) their rows in the store.
        camera: (N,) their cameras' numbers, from 0.
        frame: (N,) their frame numbers.
        mirrored: (N,) whether each is flipped from left to right.
    """

    split: str
    subject: str
    labelled: bool
    rows: Array
    camera: Array
    frame: Array
    mirrored: Array

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Faces:
    """One view of a store at one size, mirrored where a sample asks for it."""

    store: Store
    view: str
    size: int  # pixels
    rules: Exports  # of the store's dataset

    def image(self, row: int, crc: int, mirrored: bool) -> Array:
        """The (size, size, 3) RGB face of a good row, whose image has the checksum `crc`."""
        image = self.store.image(f"{self.view}/image", row, crc)
        if self.size != len(image):
            method = cv2.INTER_AREA if self.size < len(image) else cv2.INTER_LINEAR
            image = cv2.resize(image, (self.size, self.size), interpolation=method)
        return cv2.flip(image, 1) if mirrored else image

    def label(self, name: str, part: Part) -> Array:
        """The view's `gaze` (N, 3), `head` (N, 3, 3) or `rotation` (N, 3, 3) for the samples of `part`."""
        values = self.store.read(f"{self.view}/{name}", part.rows)
        values[part.mirrored] = (mirror_gaze if name == "gaze" else mirror_rotation)(values[part.mirrored])
        return values


class Samples:
    """The good rows of some spans. Each step that leaves rows out counts them by reason.

    Args:
        store: The store.
        spans: The rows to start from.
        views: The views that a row must have. The first is the face.

    Attributes:
        rules: What other programs expect of this dataset's files.
        cameras: The number of each camera.
        subjects: Each subject's name in the files.
        left_out: The number of samples by reason.
    """

    def __init__(self, store: Store, spans: list[RowSpan], views: Sequence[str]):
        self._store, self._manifest = store, find_manifest(store.recipe.dataset)
        self.rules = rules_of(store)
        self.left_out: Counter[str] = Counter()
        present = sorted({span.camera_id for span in spans})
        self._all_cameras = self._manifest.cameras if self._manifest and self._manifest.cameras else present
        self.cameras = {name: self._all_cameras.index(name) for name in present}
        self.subjects = safe_names(span.subject for span in spans)
        splits = safe_names(span.split for span in spans)

        spans = sorted(spans, key=self._file_order)
        table = pd.DataFrame(
            [(splits[span.split], self.subjects[span.subject], self.cameras[span.camera_id]) for span in spans],
            columns=["split", "subject", "camera"],
        )
        table["file"] = table.groupby(["split", "subject"], sort=False).ngroup()
        rows = rows_of(spans)
        self._table = table.loc[table.index.repeat([len(span) for span in spans])].assign(
            rows=rows,
            frame=store.read("frame", rows),
            unlabelled=~finite_rows(store.read(f"{views[0]}/pitchyaw", rows)),
            mirrored=False,
        )
        self._keep(np.all([store.good(view, rows) for view in views], axis=0), "failed")
        if self.rules.whole_frames:  # a store goes camera by camera, but these files frame by frame
            self._table = self._table.sort_values(["frame", "camera"])

    def __len__(self) -> int:
        return len(self._table)

    def follow_lists(self, folder: PathLike) -> None:
        """Let the dataset's evaluation lists in `folder` choose, order, repeat and mirror the rows."""
        keys = self._store.read("key", self._table["rows"].to_numpy())
        listed = apply_sample_lists(folder, self._store.recipe.dataset, keys)
        subjects = {key.split("/")[1] for key in keys}
        self.left_out["listed_but_absent"] += sum(key.split("/")[1] in subjects for key in listed.absent)
        self.left_out["not_listed"] += len(keys) - len(np.unique(listed.positions))
        self._table = self._table.iloc[listed.positions].assign(mirrored=listed.mirrored)

    def drop_unlabelled(self) -> None:
        """Leave out the samples without gaze."""
        self._keep(~self._table["unlabelled"], "unlabelled")

    def separate_unlabelled(self) -> None:
        """Move the samples without gaze out of each split that has gaze: readers take a missing label for zero."""
        split, unlabelled = self._table["split"], self._table["unlabelled"]
        moved = unlabelled & split.isin(split[~unlabelled])
        self._table = self._table.assign(split=np.where(moved, split + ".unlabelled", split))

    def drop_partial_frames(self) -> None:
        """Leave out the frames that lack a camera: some readers take the camera from the row number."""
        count, expected = len(self.cameras), len(self._all_cameras)
        if count != expected:
            message = "the export has %d cameras, so readers that work out the camera as row %% %d will get it wrong"
            log.warning(message, count, expected)
        cameras_in_frame = self._table.groupby(["file", "unlabelled", "frame"])["camera"].transform("size")
        self._keep(cameras_in_frame == count, "partial_frame")

    def parts(self) -> list[Part]:
        """The samples that are left, divided and ordered as the files hold them."""
        return [
            Part(
                split,
                subject,
                not unlabelled,
                *(part[name].to_numpy() for name in ("rows", "camera", "frame", "mirrored")),
            )
            for (_, unlabelled, split, subject), part in self._table.groupby(["file", "unlabelled", "split", "subject"])
        ]

    def _keep(self, mask: Array, reason: str) -> None:
        self.left_out[reason] += int((~mask).sum())
        self._table = self._table[mask]

    def _file_order(self, span: RowSpan) -> tuple[str, int, str]:
        """By name, unless a leaderboard needs the subjects in the manifest's order."""
        official = self._manifest.splits.get(span.split, ()) if self._manifest and self.rules.whole_frames else ()
        return span.split, official.index(span.subject) if span.subject in official else len(official), span.subject


def rules_of(store: Store) -> Exports:
    """What other programs expect of the files of a store's dataset."""
    manifest = find_manifest(store.recipe.dataset)
    return manifest.exports if manifest else Exports()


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
