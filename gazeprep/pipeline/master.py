"""A master store as the raw data of a build. When the master is updated, the next cut redoes the changed rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gazeprep._util.archives import in_archive, through_archives
from gazeprep._util.arrays import Array, finite_rows
from gazeprep._util.paths import PathLike
from gazeprep.datasets.frames import CONTENT, FrameReader
from gazeprep.datasets.manifest import find_manifest
from gazeprep.datasets.registry import complete_selection, open_release, raw_path
from gazeprep.datasets.release import Release, Selection, Source
from gazeprep.datasets.table import COLUMNS, EXTRA, Table
from gazeprep.errors import GazeprepError, LaterStoreError, StoreError, UsageError
from gazeprep.media.frame import Frame
from gazeprep.media.headers import MediaError
from gazeprep.media.regions import RegionFrame
from gazeprep.media.tiles import TiledJpeg
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.reader import RowSpan, Store, open_store
from gazeprep.store.schema import source_array

_MEDIA = "the master's row "  # and its number, in place of a file's name


def open_raw(dataset: str, raw: PathLike | None, selection: Selection) -> Release:
    """`open_release`, for which `raw` may also be a master store's folder or zip."""
    path = raw_path(dataset, raw)
    if (path / "zarr.json").exists() or (path.is_file() and _is_packed_store(path)):
        return MasterRelease(dataset, open_store(path), selection)
    return open_release(dataset, raw, selection)


def _is_packed_store(path: Path) -> bool:
    inside = through_archives(path)
    if in_archive(inside) and not (inside / "zarr.json").exists():  # Store would list millions of members
        return False
    try:
        return bool(Store(path))
    except StoreError as error:
        return isinstance(error, LaterStoreError)


class MasterRelease(Release):
    """The rows of a master, with the very annotations that its own build read.

    Args:
        dataset: The dataset that the master must be of.
        master: The store.
        selection: As the user gave it. What is not given is the master's, and what is given must be within that.
    """

    is_partial = True

    def __init__(self, dataset: str, master: Store, selection: Selection):
        if master.recipe.mode != "master":
            raise GazeprepError(
                f"{master.path} is no master, so nothing can be cut from it. Build one with --mode master, "
                "or use `gazeprep convert` to re-encode this one or cut it down."
            )
        if master.recipe.dataset != dataset:
            raise UsageError(f"{master.path} is a master of {master.recipe.dataset}, not of {dataset}")
        manifest = find_manifest(dataset)
        self.name, self.revision = dataset, master.attrs.revisions.get("reader", 1)  # type: ignore[misc]
        self.root, self._content, self._card = master.path, master.attrs.content_hash, master.attrs.dataset
        self.own_data = None if manifest and manifest.splits else master.path
        self.selection = _narrowed(master, selection)
        if self.own_data:
            target, origin, gaze = (finite_rows(master[source_array(it)][:]) for it in ("target", "origin", "gaze"))
            if (target & ~origin & ~gaze).any():
                self.rows_without_origin = "some" if gaze.any() else "all"

    @property
    def _master(self) -> Store:
        return _open(self.root, self._content)[0]

    def card(self) -> dict[str, Any]:
        """The master's."""
        return self._card

    def sources(self) -> list[Source]:
        """One for each subject."""
        return [Source((subject,), ".") for subject in _open(self.root, self._content)[1] if self._spans(subject)]

    def still_has(self, source: Source) -> bool:
        """Always: a master that has gone gives an error of its own."""
        return True

    def read(self, source: Source) -> Table:
        """A subject's selected rows, with the master's account of the frames that it lacks."""
        master, (subject,) = self._master, source.prefix
        rows = np.concatenate([np.arange(span.start, span.stop) for span in self._spans(subject)])
        wanted = master.read("frame", rows) % (self.selection.stride or 1) == 0
        rows = rows[wanted]
        stored = {name: source_array(name) for name in COLUMNS} | {n: n for n in master.columns if n.startswith(EXTRA)}
        columns = {name: master.read(array, rows) for name, array in stored.items() if array in master}
        # Columns that an earlier release did not know get their defaults. Nothing is computed again.
        columns = Table.of(len(rows), frame=np.arange(len(rows))).columns | columns
        columns["media"] = np.array([f"{_MEDIA}{row}" for row in rows.tolist()], object)

        log, accounts = master.log, {subject}
        if source == self.sources()[0]:
            accounts.add("")  # a lab's own table keeps one account for all its subjects
        skipped = sum((Counter(log.skipped.get(name, {})) for name in accounts), Counter(stride=int((~wanted).sum())))
        problems = [problem for problem in log.problems if problem.subject in accounts and not problem.is_of_media]
        return Table(columns, +skipped, problems)

    def frames(self, table: Table) -> FrameReader:
        """The regions of these rows."""
        return _MasterFrames(table, self._master)

    def _spans(self, subject: str) -> list[RowSpan]:
        selection, spans = self.selection, _open(self.root, self._content)[1][subject]
        selected = (span for span in spans if selection.includes(span.subject, span.split))
        return [span for span in selected if not selection.cameras or span.camera_id in selection.cameras]


class _MasterFrames(FrameReader):
    """A row's content is known from the master's labels, so nothing needs to be read for it."""

    def __init__(self, table: Table, master: Store):
        self._master, self.waited = master, 0.0
        self._rows = np.array([int(media.removeprefix(_MEDIA)) for media in table["media"]], np.int64)
        self.content = np.zeros(len(table), CONTENT)
        self.content["media_digest"] = self._read("media_digest") ^ self._read("master/crc")
        self.content["media_size"] = self._read("media_size")

    def stat_all(self) -> Array:
        return self.content

    read_all = stat_all

    def __iter__(self) -> Iterator[Frame | MediaError]:
        master = self._master
        names = ("status", "crc", "frame_size", "bbox", "warp")
        for row, *values in zip(self._rows.tolist(), *(self._read(f"master/{n}").tolist() for n in names), strict=True):
            status, crc, (width, height), (left, top, right, bottom), warp = values
            if status in BAD_MEDIA:
                yield MediaError(Status(status), "has no picture: its file was bad")
                continue
            if status != Status.OK:  # where the master's detector failed, the cut's annotations might not have
                yield MediaError(Status.BEYOND_MASTER if master.recipe.detects else Status(status), "")
                continue
            if master.recipe.codec == "jpeg":
                image: TiledJpeg | Array = TiledJpeg(master.encoded("master/image", row, crc)[:-4])
            else:
                image = master.image("master/image", row, crc)
            edges = left + 0.5, top + 0.5, right + 0.5, bottom + 0.5
            yield RegionFrame(image, (int(width), int(height)), edges, 1 / warp[0][0])

    def _read(self, name: str) -> Array:
        return self._master.read(name, self._rows)


@lru_cache(maxsize=2)
def _open(path: Path, content: str) -> tuple[Store, dict[str, list[RowSpan]]]:
    """The master and each subject's spans, once for each process."""
    master, spans = open_store(path), dict[str, list[RowSpan]]()
    if master.attrs.content_hash != content:
        raise GazeprepError(f"{path} changed during the build")
    for span in master.spans():
        spans.setdefault(span.subject, []).append(span)
    return master, spans


def _narrowed(master: Store, given: Selection) -> Selection:
    """The user's selection, filled in from the master's. Raises UsageError if the master does not have all of it."""
    recipe, manifest = master.recipe, find_manifest(master.recipe.dataset)
    theirs = Selection(
        recipe.protocol, recipe.splits, recipe.subjects, recipe.cameras, recipe.stride, recipe.own_options
    )
    # Another protocol brings its own stride and cameras.
    inherited = ("splits", "subjects") if given.protocol not in (None, recipe.protocol) else tuple(vars(theirs))
    wanted = replace(given, **{name: getattr(theirs, name) for name in inherited if not getattr(given, name)})
    wanted = replace(wanted, options=recipe.own_options | given.options)
    if manifest:
        wanted = complete_selection(recipe.dataset, manifest, wanted)

    lacks = []
    for name in ("splits", "subjects", "cameras"):
        has = getattr(theirs, name)
        if has and not set(getattr(wanted, name) or ["all"]) <= set(has):
            lacks.append(f"it has only the {name} {', '.join(has)}")
    if (wanted.stride or 1) % (theirs.stride or 1):
        lacks.append(f"its stride is {theirs.stride}, of which {wanted.stride} is no multiple")
    if manifest and len({repr(manifest.protocols[it.protocol or ""].rules) for it in (wanted, theirs)}) > 1:
        lacks.append(f"its protocol {theirs.protocol} chooses frames by other rules than {wanted.protocol}")
    for name in given.options:
        if wanted.options[name] != recipe.own_options.get(name):
            lacks.append(f"its annotations are read already, so leave out --{name.replace('_', '-')}")
    if lacks:
        raise UsageError(f"{master.path} does not hold this selection: {'; '.join(lacks)}")
    return wanted
