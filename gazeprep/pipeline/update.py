"""The one way a store gets written: reuse what exists, make the rest, then swap."""

import errno
import logging
import math
import shutil
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gazeprep import __version__
from gazeprep._util.progress import in_bytes, progress_bar
from gazeprep.datasets.release import Release
from gazeprep.errors import GazeprepError
from gazeprep.pipeline.assembly import Assembly
from gazeprep.pipeline.cluster import Workers
from gazeprep.pipeline.destination import Destination
from gazeprep.pipeline.detector_gaps import require_small_gaps
from gazeprep.pipeline.losses import require_no_spoilt_rows
from gazeprep.pipeline.plan import NONE, Action, Donor, Plan
from gazeprep.pipeline.reuse import is_whole_shard, same_pixels
from gazeprep.pipeline.tasks import divide
from gazeprep.pipeline.worker import Job, write_shards
from gazeprep.pipeline.worker_detector import WorkerDetector
from gazeprep.problems import Log
from gazeprep.status import Status
from gazeprep.store.attributes import Attributes
from gazeprep.store.inventory import count_changes
from gazeprep.store.schema import CONVENTIONS, FORMAT_VERSION, label_columns
from gazeprep.store.writer import LABEL_CHUNK, create_store, finish_store

log = logging.getLogger(__name__)
_LIBRARIES = ("numpy", "opencv-python", "simplejpeg", "av", "numcodecs", "dask", "insightface", "onnxruntime")
_BYTES_PER_VALUE = {"lz4": 0.98, "zstd": 0.85, "jpeg": 0.2}  # a little above what photographs take
_MASTER_SHARE = 0.2  # much of a master's image is black, and the rest is mostly smooth
_LABEL_BYTES = 5000  # a row's record and its share of the label arrays


class Update:
    """Carries out a plan, every row of which has raw data or a donor.

    Args:
        destination: Where the store goes, locked.
        workers: The cluster.
        plan: The rows.
        origin: The raw data or the store that they come from, if that is known.
        progress: Whether to show a bar.
        release: The raw data, if any row is to be decoded or relabelled.
        detector: The detector, if the recipe has one.
    """

    def __init__(
        self,
        destination: Destination,
        workers: Workers,
        plan: Plan,
        origin: Path | None,
        progress: bool,
        release: Release | None = None,
        detector: WorkerDetector | None = None,
    ):
        plan.chosen_shard_size = destination.options.shard_size
        self._destination, self._workers, self._plan = destination, workers, plan
        self._origin, self._progress, self._release, self._detector = origin, progress, release, detector

    def run(self) -> None:
        """Write the store unless it is up to date, and say what changed."""
        destination = self._destination
        changes = self._changes(destination.current) if destination.current else None
        try:
            if destination.current and self._is_up_to_date():
                log.info("The store is up to date.")
                destination.confirm(self._plan, self._origin)
            else:
                self._write()
                if changes:
                    log.info("%s", changes)
        except OSError as error:
            cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "a disk failed"
            raise GazeprepError(
                f"{cause} while writing {destination.path} ({error}). Finished shards are kept: run the command again."
            ) from None

    def _changes(self, current: Donor) -> str:
        plan, old = self._plan, current.rows.copy()
        if current.store.recipe.name != plan.recipe.name:
            old["key"] = ~old["key"]  # no row is the same
        taken = plan.rows[plan.rows["donor"] == plan.donor_number(current)]
        unchanged = int(np.sum(taken["digest"] == old["digest"][taken["donor_row"]]))
        return count_changes(old, plan.rows, unchanged if same_pixels(current.store.recipe, plan.recipe) else 0)

    def _is_up_to_date(self) -> bool:
        plan, current = self._plan, self._destination.current
        if current is None or current.is_damaged or self._destination.options.overwrite:
            return False
        store, rows = current.store, plan.rows
        if store.recipe.differences(plan.recipe) or plan.chosen_shard_size not in (None, store.shard_size):
            return False
        if (rows["donor"] != plan.donor_number(current)).any() or not np.array_equal(rows["key"], current.rows["key"]):
            return False
        if not np.array_equal(rows["digest"], current.rows["digest"]):
            return False
        if not self._destination.is_writable:  # its rows are right, though it may lack newer arrays
            return True
        same_libraries = store.attrs.versions == _versions()  # others may decode what these could not
        return (
            np.array_equal(rows["donor_row"], np.arange(len(rows)))
            and all(np.array_equal(rows[name], current.rows[name]) for name in ("label_digest", "media_digest"))
            and store.columns == label_columns(plan.recipe, plan.extra)
            and "dimension_names" in store.node("status")
            and (same_libraries or not (rows["action"] == Action.DECODE).any())
            and store.log.skipped == plan.log.skipped
            and _annotation_problems(store.log) == _annotation_problems(plan.log)
        )

    def _write(self) -> None:
        destination, plan = self._destination, self._plan
        workspace, attrs = destination.workspace, self._attributes()
        if not destination.is_writable:
            raise GazeprepError(f"{destination.path} needs an update, but its folder is read-only")
        self._require_space()
        if self._release and self._detector and plan.recipe.fits_pose and (plan.rows["action"] == Action.DECODE).any():
            require_small_gaps(self._workers, plan, self._release, self._detector, workspace.scratch.name)
        target, records = destination.target(), workspace.records(attrs.id)
        create_store(target, attrs, workspace.scratch)
        records.mkdir()
        donors = [donor.store.path for donor in plan.donors]
        places = (target, records, workspace.scratch)
        self._run_tasks(Job(plan.recipe, attrs.labels, self._release, self._detector, donors, plan.shard_size, *places))

        assembly = Assembly(target, attrs, records)
        if assembly.outcomes[Status.NOT_WRITTEN]:
            raise GazeprepError(f"temporary files vanished from {records} during the build: run the command again")
        if failure := _unusable(assembly, plan):
            workspace.discard(target)
            workspace.discard(records)
            raise GazeprepError(failure)
        if destination.current and not destination.options.drop_missing:
            require_no_spoilt_rows(plan, assembly.rows["status"], assembly.problems, destination.current)
        attrs = replace(assembly.attrs, complete=True, id=assembly.attrs.content_hash)
        destination.stamps.add(plan.rows)
        destination.stamps.add(assembly.rows)
        destination.save_stamps()
        finish_store(target, attrs, Log(plan.log.skipped, plan.log.problems + assembly.problems), workspace.scratch)
        if target != destination.path:
            workspace.swap(target)
        destination.save_stamps(attrs, self._origin)
        workspace.clear()

    def _require_space(self) -> None:
        plan, folder = self._plan, self._destination.workspace.folder
        row_bytes = 3 * sum(map(math.prod, plan.recipe.images.values())) * _BYTES_PER_VALUE[plan.recipe.codec]
        row_bytes *= _MASTER_SHARE if plan.recipe.mode == "master" else 1
        linkable = [_can_link(donor.store.path, self._destination.workspace.scratch) for donor in plan.donors]
        needed, size = float(len(plan.rows) * _LABEL_BYTES), plan.shard_size
        for start in range(0, len(plan.rows), size):
            rows = plan.rows[start : start + size]
            number = rows["donor"][0]
            can_link = number != NONE and linkable[number]
            if not (can_link and is_whole_shard(rows, plan.donors[number].store, size, plan.recipe.codec)):
                needed += len(rows) * row_bytes
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise GazeprepError(
                f"{self._destination.path} needs about {in_bytes(needed)} more, but its disk has "
                f"{in_bytes(free)} free. Make room, or choose --codec jpeg, one --mode or fewer "
                "--subjects."
            )

    def _run_tasks(self, job: Job) -> None:
        plan, rows = self._plan, len(self._plan.rows)
        tasks = divide(plan, np.arange(rows), plan.shard_size, self._workers.count)
        fresh = np.count_nonzero(plan.rows["action"] == Action.DECODE)
        parts = {"to decode from the raw data": fresh, "to reuse from an existing store": rows - fresh}
        log.info("Writing %d rows: %s.", rows, ", ".join(f"{count} {what}" for what, count in parts.items() if count))
        if self._detector and fresh:
            self._detector.log_devices(self._workers)
        seconds = waiting = 0.0
        with progress_bar("building", rows, "samples", self._progress, lasting=True) as bar:
            for index, effort in self._workers.map(write_shards, job, tasks):
                seconds, waiting = seconds + effort.seconds, waiting + effort.waiting
                bar.update(len(tasks[index].rows))
        if waiting > max(0.25 * seconds, 1):
            log.warning(
                "The workers spent %.0f%% of their time waiting for raw data. A faster disk would shorten the build.",
                100 * waiting / seconds,
            )

    def _attributes(self) -> Attributes:
        plan = self._plan
        return Attributes(
            format_version=FORMAT_VERSION,
            id=self._destination.new_build_name(self._origin),
            rows=len(plan.rows),
            shard_size=plan.shard_size,
            label_chunk=min(len(plan.rows), LABEL_CHUNK),
            recipe=plan.recipe.to_dict(),
            fingerprint=plan.recipe.fingerprint,
            revisions=plan.revisions,
            made_from=plan.made_from,
            labels=label_columns(plan.recipe, plan.extra),
            extra=plan.extra,
            dataset=plan.card,
            conventions=CONVENTIONS,
            statuses={status.label: status.value for status in Status},
            versions=_versions(),
        )


def _can_link(store: Path, scratch: Path) -> bool:
    """Whether a store's files can be shared by hard links. Not if it is a zip, on another disk, or on exFAT."""
    try:
        (scratch / "link").hardlink_to(store / "zarr.json")
    except OSError:
        return False
    (scratch / "link").unlink()
    return True


def _annotation_problems(account: Log) -> set[tuple[str, int | None, str]]:
    return {(problem.file, problem.line, problem.reason) for problem in account.problems if not problem.is_of_media}


def _unusable(assembly: Assembly, plan: Plan) -> str | None:
    """Why the store is not worth having, if it is not."""
    for view, statuses in assembly.statuses.items():
        if Status.BEYOND_MASTER in statuses and Status.OK not in statuses:
            return (
                f"no store was written, since the view {view} needs more area or detail than these data have. Make "
                "it smaller, or cut it from a larger master, larger patches or the raw data."
            )
    if assembly.outcomes[Status.OK]:
        return None
    counts = ", ".join(f"{count} {Status(status).label}" for status, count in assembly.outcomes.most_common())
    message = f"no usable sample, so no store was written ({counts})"
    if assembly.problems:
        return f"{message}; for one, {assembly.problems[0].file} {assembly.problems[0].detail}"
    if assembly.outcomes[Status.NO_GEOMETRY] and not plan.recipe.detects:
        return f"{message}. The annotations do not say where the faces are: add --detector insightface."
    return message


def _versions() -> dict[str, str | None]:
    return {"gazeprep": __version__} | {name: _version(name) for name in _LIBRARIES}


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:  # installed under another name, such as onnxruntime-gpu
        return None
