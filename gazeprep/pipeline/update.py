"""The one way a store gets written: resume or start an unfinished store, take over what exists, then swap."""

import errno
import logging
import math
import sys
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from tqdm import tqdm

from gazeprep import __version__
from gazeprep._util.arrays import Array
from gazeprep.datasets.release import Release
from gazeprep.detect.packs import Pack
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.assembly import Assembly
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.guards import good_rows_among, require_space, require_subjects_of
from gazeprep.pipeline.plan import Plan
from gazeprep.pipeline.records import record_path
from gazeprep.pipeline.reuse import Reuse, find_reuse, same_pixels
from gazeprep.pipeline.tasks import Job, divide
from gazeprep.pipeline.worker import detector_device, still_bad, write_shards
from gazeprep.status import BAD_MEDIA, Status
from gazeprep.store.existing import existing_store
from gazeprep.store.reader import Store
from gazeprep.store.schema import CONVENTIONS, FORMAT_VERSION, chunk_file
from gazeprep.store.verify import Damage, noted_damage
from gazeprep.store.workspace import Workspace
from gazeprep.store.writer import LABEL_CHUNK, create_store, finish_store

log = logging.getLogger(__name__)
_LIBRARIES = ("numpy", "opencv-python", "simplejpeg", "av", "numcodecs", "dask", "insightface", "onnxruntime")
_MEDIA_REASONS = {status.label for status in BAD_MEDIA}


@dataclass
class Update:
    """Needs the workspace locked."""

    workspace: Workspace
    workers: Workers
    plan: Plan
    donors: list[tuple[Store, list[Damage]]]  # complete stores to take rows from
    afresh: bool  # trust nothing that is at the destination
    progress: bool
    release: Release | None = None
    pack: Pack | None = None

    def run(self) -> None:
        space, plan = self.workspace, self.plan
        self._identity = plan.identity(self.afresh)
        here = existing_store(space.store, self.afresh)
        occupied = space.store.exists() and any(space.store.iterdir())
        self._target = space.sibling if occupied and (here is None or here.attrs["complete"]) else space.store
        self._job = Job(
            plan.recipe,
            plan.extra,
            self.release,
            self.pack,
            plan.shard_size,
            self._target,
            space.records(self._identity),
            space.scratch,
        )
        if here and self._is_up_to_date(here):
            log.info("The store is up to date.")
            if not space.sibling.exists():
                space.clear()
            return
        try:
            self._write(here)
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "a disk failed"
            raise GazeprepError(
                f"{cause} while writing {space.store} ({error}). Finished shards are kept: run the command again."
            ) from None

    def _is_up_to_date(self, here: Store) -> bool:
        plan = self.plan
        if self.afresh or not self.donors or self.donors[0][0].path != here.path or self.donors[0][1]:
            return False
        if here.recipe.differences(plan.recipe) or len(here) != plan.rows:
            return False
        reuse = find_reuse(plan, self.donors[:1])
        if (
            plan.chosen_shard_size not in (None, here.shard_size)
            or not np.array_equal(reuse.row, np.arange(plan.rows))
            or _annotation_problems(here.log["problems"]) != _annotation_problems(plan.problems)
        ):
            return False
        tasks = divide(plan, reuse, plan.per_shard(reuse.fresh), self.workers.count)
        return all(unchanged for _, unchanged in self.workers.map(still_bad, self._job, tasks))

    def _write(self, here: Store | None) -> None:
        space, plan, target, records = self.workspace, self.plan, self._target, self._job.records
        resuming = self._resume_or_set_aside()
        leftovers = [] if self.afresh else [Store(path) for path in space.leftovers()]
        donors = list(self.donors)
        for leftover in filter(self._can_give, leftovers):
            require_subjects_of(leftover, plan)
            donors.append((leftover, noted_damage(leftover)))
        reuse = find_reuse(plan, donors)
        pending = np.array(
            [not (resuming and self._is_finished(n)) for n in range(math.ceil(plan.rows / plan.shard_size))]
        )
        # A finished shard may be a link to one that has been found damaged since.
        pending |= plan.per_shard(reuse.retried == Status.NOT_WRITTEN)
        require_space(space, plan, reuse, pending, [store for store, _ in donors])
        attrs = self._attributes()
        if not resuming:
            space.discard(records)
            create_store(target, attrs, space.scratch)
        records.mkdir(exist_ok=True)
        self._run_tasks(reuse, pending)

        assembly = Assembly(target, attrs, records)
        if assembly.outcomes[Status.NOT_WRITTEN]:
            raise GazeprepError(f"records vanished from {records} during the build: run the command again")
        if here and target != space.store and not self.afresh:
            self._require_good_rows_kept(here, assembly.bad_media)
        if not assembly.outcomes[Status.OK]:
            space.discard(target)
            space.discard(records)
            raise GazeprepError(_nothing_usable(assembly, plan))
        account = {"skipped": plan.skipped, "problems": plan.problems + assembly.problems}
        finish_store(target, assembly.attrs | {"complete": True}, account, space.scratch)
        if target != space.store:
            space.swap(target)
        space.clear()

    def _resume_or_set_aside(self) -> bool:
        """Whether the target is an interrupted run of this very plan. One of another plan is kept for its rows."""
        space, target = self.workspace, self._target
        if not (target / "zarr.json").exists():
            return False
        unfinished = Store(target)
        if unfinished.attrs["id"] == self._identity:
            return True
        records = space.records(unfinished.attrs["id"])
        if self.afresh or not self._can_give(unfinished):
            space.discard(target)
        else:
            attrs = Assembly(target, unfinished.attrs, records).attrs
            finish_store(target, attrs | {"complete": False}, {"skipped": {}, "problems": []}, space.scratch)
            space.set_aside(target)
        space.discard(records)
        return False

    def _can_give(self, store: Store) -> bool:
        return same_pixels(store.recipe, self.plan.recipe)

    def _is_finished(self, shard: int) -> bool:
        shards = (self._target / chunk_file(name, shard, 4) for name in self.plan.recipe.images)
        return all(path.exists() for path in (record_path(self._job.records, shard), *shards))

    def _require_good_rows_kept(self, here: Store, bad_media: dict[str, int]) -> None:
        """Rows that have to be made again must not trade their pixels for a missing file."""
        if lost := good_rows_among(here, set(bad_media)):
            for shard in {bad_media[key] for key in lost}:
                record_path(self._job.records, shard).unlink()
            raise GazeprepError(
                f"{len(lost)} good rows of {here.path} would be lost, such as {min(lost)}: they must be made again, "
                "but their media are now missing or damaged. Restore those, or add --overwrite."
            )

    def _run_tasks(self, reuse: Reuse, pending: Array) -> None:
        tasks = divide(self.plan, reuse, pending, self.workers.count)
        rows, fresh = sum(map(len, tasks)), sum(int(task.reuse.fresh.sum()) for task in tasks)
        log.info(
            "%d rows: %d to decode, %d to take over, %d finished before.",
            *(self.plan.rows, fresh, rows - fresh, self.plan.rows - rows),
        )
        if self.pack and fresh:
            for device in sorted(set(self.workers.on_each(detector_device, self.pack))):
                level = logging.WARNING if "did not start" in device else logging.INFO
                log.log(level, "The detector (%s) runs on %s.", self.pack.name, device)
        seconds = waiting = 0.0
        pace = {"smoothing": 0.05, "mininterval": 0.2 if sys.stderr.isatty() else 30}  # a job's log stays short
        with tqdm(desc="building", total=rows, unit=" samples", disable=not self.progress, **pace) as bar:
            for index, effort in self.workers.map(write_shards, self._job, tasks):
                seconds, waiting = seconds + effort.seconds, waiting + effort.waiting
                bar.update(len(tasks[index]))
        if waiting > max(0.25 * seconds, 1):
            log.warning(
                "The disk is the limit: workers waited for raw data %.0f%% of the time.", 100 * waiting / seconds
            )

    def _attributes(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "format_version": FORMAT_VERSION,
            "id": self._identity,
            "rows": plan.rows,
            "shard_size": plan.shard_size,
            "label_chunk": min(plan.rows, LABEL_CHUNK),
            "recipe": plan.recipe.to_dict(),
            "fingerprint": plan.recipe.fingerprint,
            "extra": plan.extra,
            "dataset": plan.card,
            "conventions": CONVENTIONS,
            "statuses": {status.label: status.value for status in Status},
            "versions": {"gazeprep": __version__} | {name: _version(name) for name in _LIBRARIES},
        }


def _annotation_problems(problems: list[dict[str, Any]]) -> set[tuple[Any, ...]]:
    return {(p["file"], p["line"], p["reason"]) for p in problems if p["reason"] not in _MEDIA_REASONS}


def _nothing_usable(assembly: Assembly, plan: Plan) -> str:
    counts = ", ".join(f"{count} {status.label}" for status, count in assembly.outcomes.most_common())
    message = f"no usable sample, so no store was written ({counts})"
    if assembly.problems:
        return "{}; for one, {file} {detail}".format(message, **assembly.problems[0])
    if assembly.outcomes[Status.NO_GEOMETRY] and plan.recipe.detector == "gt":
        return f"{message}. The annotations do not say where the faces are: add --detector insightface."
    return message


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:  # installed under another name, such as onnxruntime-gpu
        return None
