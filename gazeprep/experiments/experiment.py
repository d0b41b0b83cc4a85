"""`gazeprep experiment`: from a manifest to its table. All progress is in files, so any part can run anywhere."""

import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gazeprep._util.outputs import output_folder
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.experiments import DEFAULT_FOLDER, tables
from gazeprep.experiments.runs import ExperimentRuns
from gazeprep.experiments.spec import ExperimentSpec, stores_of
from gazeprep.experiments.stores import ExperimentStores
from gazeprep.options import WorkerOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """The state of an experiment's jobs and cells, the files written, and the text that the command prints."""

    jobs: list[dict[str, Any]]  # index, name, description and done
    cells: list[tables.Result]
    files: list[str]
    text: str

    def to_dict(self) -> dict[str, Any]:
        """All but the text, as `--json` prints it."""
        return {name: value for name, value in asdict(self).items() if name != "text"}

    def __str__(self) -> str:
        return "\n".join([self.text, *self.files])


def experiment(
    manifest: PathLike,
    out: PathLike = DEFAULT_FOLDER,
    *,
    raw: PathLike | None = None,
    list_jobs: bool = False,
    only: int | None = None,
    collect: bool = False,
    miniature: bool = False,
    master: bool = False,
    detector_model: PathLike | None = None,
    landmarks: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Experiment:
    """Build, train and score what is missing or out of date, and write the table.

    Args:
        manifest: A file, or the name of a shipped one.
        out: The folder for stores, runs and tables.
        raw: Holds a folder for each dataset; by default $GAZEPREP_RAW, else `raw`.
        list_jobs: List the jobs, and run none.
        only: Run this job alone, counted from 0.
        collect: Write the table from the jobs that are done.
        miniature: Run on a few synthetic faces.
        master: Read each release once, into a master, and cut every store from that.
        detector_model, landmarks, workers, scheduler: As for `build`.
        device: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one works.
        progress: Whether to show progress bars.
    """
    if list_jobs + (only is not None) + collect > 1:
        raise UsageError("give one of --list, --only and --collect")
    if miniature and raw is not None:
        raise UsageError("a miniature makes its own synthetic releases, so --raw does not apply")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UsageError("an experiment does not run under torchrun: give each GPU its own jobs with --only")
    WorkerOptions(workers=workers, scheduler=scheduler)  # checks them
    # By the pack's name, so that a store keeps its name on a machine that has the pack elsewhere.
    detector = {"detector_model": detector_model and Path(detector_model).name, "landmarks": landmarks}
    spec = ExperimentSpec(manifest, {name: value for name, value in detector.items() if value}, miniature)
    if only is not None and not 0 <= only < len(spec.jobs):
        raise UsageError(f"there is no job {only}: {spec.path.name} has jobs 0 to {len(spec.jobs) - 1}")
    # Synthetic stores must never be taken for real ones, nor cuts from a master for builds from the raw data.
    folder = Path(out).expanduser().resolve() / ("miniature" if miniature else "") / ("master" if master else "")
    stores = ExperimentStores(folder, raw, miniature, detector_model, stores_of(spec.jobs) if master else [])
    stores.check_inputs(stores_of(spec.jobs))
    page, sheet, table = f"{spec.path.stem}.md", f"{spec.path.stem}.csv", f"experiment {spec.path.stem}"
    if not list_jobs and only is None:
        with output_folder(folder, table, [page, sheet]):
            pass  # taken names are refused before the training, but the lock is not held through it
    to_run = {} if list_jobs or collect else {n: job for n, job in enumerate(spec.jobs) if only in (None, n)}
    to_update = list(filter(stores.is_complete, stores_of(spec.jobs))) if collect else stores_of(to_run.values())
    stores.update(to_update, workers, scheduler, progress)
    runs = ExperimentRuns(folder / "runs", stores, {"device": device, "progress": progress})
    for index, job in to_run.items():
        if runs.pending(job):
            log.info("Job %d of 0 to %d: %s", index, len(spec.jobs) - 1, job)
            runs.complete(job)

    jobs = [
        {"index": index, "name": job.name, "description": str(job), "done": not runs.pending(job)}
        for index, job in enumerate(spec.jobs)
    ]
    cells = tables.collect(spec, runs)
    if list_jobs or only is not None:
        shown = jobs if only is None else [jobs[only]]
        lines = (f"{job['index']}\t{'done' if job['done'] else 'pending'}\t{job['description']}" for job in shown)
        return Experiment(jobs, cells, [], "\n".join(lines))
    text = tables.markdown(spec, cells, miniature)
    with output_folder(folder, table, [page, sheet]) as output:
        output.draft(page).write_text(text, encoding="utf-8")
        tables.write_results(output.draft(sheet), spec, cells, miniature)
    return Experiment(jobs, cells, [str(folder / page), str(folder / sheet)], text)
