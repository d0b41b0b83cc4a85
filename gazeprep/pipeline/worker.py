"""What a worker does with a task: make or take over each row, and commit shard by shard."""

import os
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.durable import publish
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.release import Release
from gazeprep.datasets.table import Table
from gazeprep.errors import GazeprepError
from gazeprep.media.tiles import encode_tiled
from gazeprep.pipeline.plan import Action
from gazeprep.pipeline.records import record_path, write_record
from gazeprep.pipeline.reuse import is_whole_shard
from gazeprep.pipeline.survey import require_present
from gazeprep.pipeline.tasks import Task
from gazeprep.pipeline.worker_detector import WorkerDetector
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.store.codecs import JPEG_QUALITY, encode_image, seal, sealed_crc
from gazeprep.store.reader import Store
from gazeprep.store.schema import Column, chunk_file, crc_name, source_array, view_of
from gazeprep.store.shards import ShardWriter
from gazeprep.views.cutting import Cut, Cutter
from gazeprep.views.faces import ideal_table
from gazeprep.views.labels import annotation_arrays, fill_in_origins, view_labels

# Records also hold what does not go into the arrays: the faults, for the log, and the media's stamps.
_RECORD_COLUMNS = {"fault": Column("string"), "fault_file": Column("string"), "stamp": Column("uint64")}


@dataclass(frozen=True)
class Job:
    """What all tasks of a build share."""

    recipe: Recipe
    columns: dict[str, Column]
    release: Release | None
    detector: WorkerDetector | None
    donors: list[Path]
    shard_size: int
    target: Path
    records: Path
    scratch: Path


@dataclass(frozen=True)
class Effort:
    """What a task cost."""

    seconds: float
    waiting: float  # how many of these seconds were spent waiting for the disk


def read_content(shared: tuple[Release, str], task: Task) -> Array:
    """The `datasets.frames.CONTENT` of each of a task's rows. `shared` is the release and the name of the build."""
    release, build = shared
    table = task.table(release, np.arange(len(task.rows)), build)
    content = release.frames(table).read_all()
    for number in set(task.rows["source"][content["media_size"] < 0].tolist()):
        require_present(release, task.sources[number])
    return content


def write_shards(job: Job, task: Task) -> Effort:
    """Write the image shards and the records of a task, whose rows are consecutive whole shards."""
    began = time.perf_counter()
    if not job.scratch.is_dir():
        raise GazeprepError(f"a worker cannot see {job.scratch.parent}: it needs the same paths as the driver")
    cv2.setNumThreads(1)
    writer = _TaskWriter(job, task)
    with closing(writer.cuts()) as cuts:
        for start in range(0, len(task.rows), job.shard_size):
            writer.write_shard((task.start + start) // job.shard_size, slice(start, start + job.shard_size), cuts)
    return Effort(time.perf_counter() - began, writer.frames.waited if writer.frames else 0)


class _TaskWriter:
    """Holds the labels of a task's rows. Those of rows that are not decoded are complete from the start."""

    def __init__(self, job: Job, task: Task):
        self.job, self.task = job, task
        self.frames: FrameReader | None = None
        rows = task.rows
        self.arrays = {name: column.blank(len(rows)) for name, column in (job.columns | _RECORD_COLUMNS).items()}
        taken = rows["action"] != Action.DECODE
        self.donors = {n: _open_donor(job.scratch, job.donors[n]) for n in set(rows["donor"][taken].tolist())}
        for number, donor in self.donors.items():
            own = np.flatnonzero(taken & (rows["donor"] == number))
            for name in job.columns.keys() & donor.columns.keys():
                self.arrays[name][own] = donor.read(name, rows["donor_row"][own])
        for name in ("digest", "label_digest", "media_digest"):
            self.arrays[name][:] = rows[name]
        relabelled = np.flatnonzero(rows["action"] == Action.RELABEL)
        if job.release and len(relabelled):
            table = task.table(job.release, relabelled, job.scratch.name)
            self._annotate(relabelled, table, ideal_table(table, job.recipe.undistort))

    def cuts(self) -> Generator[Cut, None, None]:
        """The cut of each row to decode, in turn; by then its labels are in `arrays`."""
        job, task = self.job, self.task
        rows = np.flatnonzero(task.rows["action"] == Action.DECODE)
        if job.release is None or not len(rows):
            return
        table = task.table(job.release, rows, job.scratch.name)
        cutter = Cutter(table, job.recipe, job.detector.load() if job.detector else None)
        self._annotate(rows, table, cutter.table)
        self.frames = job.release.frames(table)
        checked = None
        for index, (row, cut) in enumerate(zip(rows.tolist(), cutter.cut_all(self.frames), strict=True)):
            if cut.status == Status.MISSING_FILE:
                source = task.sources[task.rows["source"][row]]
                if checked != (source, row // job.shard_size):
                    checked = source, row // job.shard_size
                    require_present(job.release, source)
            digest, size, stamp, _ = self.frames.content[index].item()
            self._set(row, cut.arrays | {"status": cut.status})
            self._set(row, {"media_digest": digest, "media_size": size, "stamp": stamp})
            if cut.fault:
                self._set(row, {"fault": cut.fault, "fault_file": table["media"][index]})
            yield cut

    def write_shard(self, shard: int, span: slice, cuts: Iterator[Cut]) -> None:
        """Write the task's rows in `span` as the store's shard number `shard`, and last its record."""
        job, rows = self.job, self.task.rows[span]
        arrays = {name: values[span] for name, values in self.arrays.items()}
        # A task may run twice at once, so its drafts have names of their own.
        drafts = {name: job.scratch / uuid.uuid4().hex for name in job.recipe.images}
        with ExitStack() as stack:
            writers = {
                name: stack.enter_context(closing(ShardWriter(draft, job.shard_size)))
                for name, draft in drafts.items()
                if not self._link(name, rows, draft)
            }
            for slot, (action, number, old_row) in enumerate(rows[["action", "donor", "donor_row"]].tolist()):
                images = next(cuts).images if action == Action.DECODE else None
                for name, writer in writers.items():
                    if arrays[f"{view_of(name)}/status"][slot] != Status.OK:
                        continue
                    crcs = arrays[crc_name(name)]
                    if images is not None:
                        chunk = self._encode(images[name], span.start + slot)
                    elif self.donors[number].recipe.codec == job.recipe.codec:
                        chunk = self.donors[number].encoded(name, old_row, int(crcs[slot]))
                    else:
                        chunk = self._encode(
                            self.donors[number].image(name, old_row, int(crcs[slot])), span.start + slot
                        )
                    crcs[slot] = sealed_crc(chunk)
                    writer.add(slot, chunk)
            for writer in writers.values():
                writer.finish()
        for name, draft in drafts.items():
            publish(draft, job.target / chunk_file(name, shard, 4))
        labelled = rows["action"] != Action.TAKE
        if job.recipe.fits_pose:
            fill_in_origins(arrays, labelled)
        for view in job.recipe.views:
            for name, values in view_labels(view, arrays).items():
                arrays[name][labelled] = values[labelled]
        write_record(record_path(job.records, shard), job.scratch / uuid.uuid4().hex, arrays)

    def _annotate(self, rows: Array, table: Table, ideal: Table) -> None:
        """`table` is as it was read, and `ideal` has its pixel coordinates in the ideal frame."""
        self._set(rows, annotation_arrays(ideal, self.job.recipe.name))
        as_read = {source_array(name): values for name, values in table.columns.items()}
        self._set(rows, {name: values for name, values in as_read.items() if name in self.arrays})

    def _encode(self, image: Array, row: int) -> bytes:
        if (self.job.recipe.mode, self.job.recipe.codec) != ("master", "jpeg"):
            return encode_image(image, self.job.recipe.codec)
        # Views enlarge a picture that was small enough to keep whole, and halved colour would show in them.
        return seal(encode_tiled(image, JPEG_QUALITY, full_colour=self.arrays["master/warp"][row, 0, 0] == 1))

    def _set(self, rows: Array | int, values: dict) -> None:
        for name, value in values.items():
            self.arrays[name][rows] = value

    def _link(self, name: str, rows: Array, draft: Path) -> bool:
        """Share the file, if the shard is exactly one of a donor's."""
        donor = self.donors.get(int(rows["donor"][0]))
        if donor is None or not is_whole_shard(rows, donor, self.job.shard_size, self.job.recipe.codec):
            return False
        try:
            os.link(donor.path / donor.shard_file(name, int(rows["donor_row"][0]) // donor.shard_size), draft)
        except OSError:  # another disk, a zip, or a file system without links
            return False
        return True


@lru_cache(maxsize=4)
def _open_donor(build: Path, path: Path) -> Store:
    """`build` is there so that a later build opens the store anew."""
    return Store(path)
