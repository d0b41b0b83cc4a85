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

from gazeprep._util.durable import publish
from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.release import Release, Source
from gazeprep.datasets.table import Table
from gazeprep.detect.models import load_models
from gazeprep.detect.packs import Pack
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.records import record_path, write_record
from gazeprep.pipeline.reuse import FRESH, Reuse
from gazeprep.pipeline.survey import read_source, require_present, row_digests
from gazeprep.pipeline.tasks import Job, Task
from gazeprep.status import Status
from gazeprep.store.codecs import encode_image, sealed_crc
from gazeprep.store.reader import Store
from gazeprep.store.schema import Column, chunk_file, crc_name, label_columns
from gazeprep.store.shards import ShardWriter
from gazeprep.views.cutting import Cut, Cutter
from gazeprep.views.labels import annotation_arrays, view_labels

# Records also say what was wrong with which file; the driver moves that into the log.
FAULT_COLUMNS = {"fault": Column("string"), "fault_file": Column("string")}
_last_table: dict[tuple[Path, Source], Table] = {}


@dataclass(frozen=True)
class Effort:
    seconds: float
    waiting: float  # for the disk


def detector_device(pack: Pack) -> str:
    return load_models(pack).device


def write_shards(job: Job, task: Task) -> Effort:
    began = time.perf_counter()
    if not job.scratch.is_dir():
        raise GazeprepError(f"a worker cannot see {job.scratch.parent}: it needs the same paths as the driver")
    run = _TaskRun(job, task)
    with closing(run.cuts()) as cuts:
        for number, start in enumerate(range(0, len(task), job.shard_size), task.first_shard):
            run.write_shard(number, slice(start, min(start + job.shard_size, len(task))), cuts)
    return Effort(time.perf_counter() - began, run.frames.waited if run.frames else 0)


def still_bad(job: Job, task: Task) -> bool:
    """Whether the task's rows with bad media fail just as before."""
    with closing(_TaskRun(job, task).cuts()) as cuts:
        return all(cut.status == was for cut, was in zip(cuts, task.reuse.retried[task.reuse.fresh], strict=True))


class _TaskRun:
    def __init__(self, job: Job, task: Task):
        cv2.setNumThreads(1)
        self.job, self.task = job, task
        self.columns = label_columns(job.recipe, job.extra)
        self.arrays = {name: column.blank(len(task)) for name, column in (self.columns | FAULT_COLUMNS).items()}
        self.donors = {
            number: _open_donor(job.scratch, task.reuse.stores[number])
            for number in set(task.reuse.store.tolist()) - {FRESH}
        }
        self.frames: FrameReader | None = None

    def cuts(self) -> Generator[Cut, None, None]:
        """The cut of each fresh row in turn; by then its labels are in `arrays`."""
        job, rows = self.job, np.flatnonzero(self.task.reuse.fresh)
        if job.release is None or not len(rows):
            return
        table, sources = self._fresh_table(job.release)
        cutter = Cutter(table, job.recipe, load_models(job.pack) if job.pack else None)
        for name, values in annotation_arrays(cutter.table, job.recipe.dataset).items():
            self.arrays[name][rows] = values
        self.arrays["digest"][rows] = self.task.digests[rows]
        self.frames = FrameReader(table, job.release.root)
        checked = None
        for index, (row, cut) in enumerate(zip(rows.tolist(), cutter.cut_all(self.frames), strict=True)):
            if cut.status == Status.MISSING_FILE and checked != (sources[index], row // job.shard_size):
                checked = sources[index], row // job.shard_size
                require_present(job.release, sources[index])
            made = cut.arrays | {"status": cut.status, "media_size": self.frames.media_sizes[index]}
            if cut.fault:
                made |= {"fault": cut.fault, "fault_file": table["media"][index]}
            for name, value in made.items():
                self.arrays[name][row] = value
            yield cut

    def _fresh_table(self, release: Release) -> tuple[Table, list[Source]]:
        tables, sources, offset = [], [], 0
        for source, first, count in self.task.spans:
            rows = np.flatnonzero(self.task.reuse.store[offset : offset + count] == FRESH)
            if source and len(rows):
                table = _cached_table(self.job.scratch, release, source)
                table = table.take(first + rows[first + rows < len(table)])
                if not np.array_equal(row_digests(table), self.task.digests[offset + rows]):
                    raise GazeprepError(f"{release.root / source.file} changed during the build")
                tables.append(table)
                sources += [source] * len(rows)
            offset += count
        return Table({name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns}), sources

    def write_shard(self, shard: int, rows: slice, cuts: Iterator[Cut]) -> None:
        job, reuse = self.job, self.task.reuse[rows]
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        for number, donor in self.donors.items():
            taken = reuse.store == number
            for name in self.columns if taken.any() else ():
                arrays[name][taken] = donor.read(name, reuse.row[taken])

        # A task may run twice at once, so its drafts have names of their own.
        drafts = {name: job.scratch / uuid.uuid4().hex for name in job.recipe.images}
        with ExitStack() as stack:
            writers = {
                name: stack.enter_context(closing(ShardWriter(draft, job.shard_size)))
                for name, draft in drafts.items()
                if not self._link(name, reuse, draft)
            }
            for slot, (number, old_row) in enumerate(zip(reuse.store.tolist(), reuse.row.tolist(), strict=True)):
                images = next(cuts).images if number == FRESH else {}
                for name, writer in writers.items():
                    crcs = arrays[crc_name(name)]
                    if arrays[f"{name.partition('/')[0]}/status"][slot] != Status.OK:
                        continue
                    if number == FRESH:
                        chunk = encode_image(images[name], job.recipe.codec)
                    elif self.donors[number].recipe.codec == job.recipe.codec:
                        chunk = self.donors[number].encoded(name, old_row, int(crcs[slot]))
                    else:
                        chunk = encode_image(
                            self.donors[number].image(name, old_row, int(crcs[slot])), job.recipe.codec
                        )
                    crcs[slot] = sealed_crc(chunk)
                    writer.add(slot, chunk)
            for writer in writers.values():
                writer.finish()
        for name, draft in drafts.items():
            publish(draft, job.target / chunk_file(name, shard, 4))
        for view in job.recipe.views:
            for name, values in view_labels(view, arrays).items():
                arrays[name][reuse.fresh] = values[reuse.fresh]
        write_record(record_path(job.records, shard), job.scratch / uuid.uuid4().hex, arrays)

    def _link(self, name: str, reuse: Reuse, draft: Path) -> bool:
        """Share the file, if the shard is exactly one of a donor's."""
        donor = self.donors.get(int(reuse.store[0]))
        if donor is None or not reuse.is_shard_of(donor, self.job.shard_size, self.job.recipe.codec):
            return False
        try:
            os.link(donor.path / donor.shard_file(name, int(reuse.row[0]) // donor.shard_size), draft)
        except OSError:  # another disk, a zip, or a file system without links
            return False
        return True


@lru_cache(maxsize=4)
def _open_donor(build: Path, path: Path) -> Store:
    return Store(path)


def _cached_table(build: Path, release: Release, source: Source) -> Table:
    """Consecutive tasks mostly share a source, so the last one is kept."""
    table = _last_table.get((build, source))
    if table is None:
        _last_table.clear()
        table = _last_table[build, source] = read_source(release, source)
    return table
