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
    """The result of `experiment`.

    Attributes:
        jobs: For each job its `index`, `name`, `description`, and whether it is `done`.
        cells: The table's cells, row by row.
        files: The files that were written.
        text: What the command prints: the table as Markdown, or the list of jobs.
    """

    jobs: list[dict[str, Any]]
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
    """Make a table of results: build its stores, train and score what is missing or out of date, and write the table.

    A job is one training and its tests. Tables in one folder share equal stores and trainings. Jobs that need the same
    store wait for the one that builds it, but a job stops if another process is training its run.

    **The manifest** is a TOML file. A key that is unknown, or a value that is impossible, is an error before anything
    runs.

    | Key | Where | Meaning |
    |---|---|---|
    | `title` | Top | The table's heading. |
    | `labels` | Top | The headings of the columns that name each row. |
    | `choices` | Top | Optional sentences about your decisions, which are repeated under the table. |
    | `datasets.NAME` | Top | Optional build options for one dataset. |
    | `name` | `[[columns]]` | The column's heading. |
    | `label` | `[[rows]]` | The row's names, one for each of `labels`. |
    | `paper` | `[[rows]]` | Optional figures to compare with, by column name. |
    | `skip` | `[[rows]]` | Optional names of columns to leave empty. |

    Each cell merges the following keys from the top of the file, its row and its column. The later one wins.

    | Key | Meaning |
    |---|---|
    | `build` | The options of `build` that decide a store's content, including a dataset's own. |
    | `test_build` | Further build options for the test store alone, such as `box_noise`. |
    | `train` | A list of `datasets`, and the options of `train` that decide the weights. |
    | `test` | A `dataset`, its `split` or `subjects`, and perhaps `sample_lists`. |
    | `folds` | A list of folds, with one training for each. The cell is the mean of the folds' means. |
    | `metric` | `gaze` (the default), `head`, or `pnp`: the error of the pose fitted to landmarks, with no model. |

    The test dataset `off-axis` is a set of rendered heads, 45° off the camera's axis. Each cell is scored after the
    last epoch, on the rows that are good in its own view. So cells that use a detector may differ in their samples;
    `evaluate` with `against` compares two runs on the same ones. Where a dataset, such as EVE, withholds its test
    labels, the cell says `no labels`, and the predictions are saved by key.

    **The folder** `out` holds:

    | Path | Content |
    |---|---|
    | `NAME.md` | The table, the manifest's choices, and notes, such as subjects that the stores lack. |
    | `NAME.csv` | A line for each cell, with the paper's figure, the samples scored and left out, and the runs. |
    | `stores/` | Ordinary stores, named after their dataset and build options. |
    | `runs/` | Ordinary runs. In each, `scores/` has a JSON file for each test, and any saved predictions. |

    **When the data change**, each result is kept only as long as it still holds:

    - Before any training, each store that is needed goes through `build` once, which updates it. A change that `build`
      refuses needs another `out`. So does a detector pack with the same name and other weights.
    - A finished store whose raw folder is missing or empty is used as it is, so pulled stores work too.
    - A run is kept while its training samples are the same. Otherwise the job is trained again in `runs/NAME-DIGEST`,
      and the earlier run stays.
    - A score records digests of the training data, of the weights, and of the test rows' keys, images and labels. It is
      `pending` again if one of these changes or is deleted. A new shard size changes none of them.

    Args:
        manifest: A TOML file, or the name of a shipped one: `table1`, `table2`, or `table4` to `table10`. These are
            the CROp paper's tables, without the derived entries "% Increase" in Table 6 and "Avg." in Table 10.
        out: The folder for stores, runs and tables.
        raw: A folder that holds a folder for each dataset; by default $GAZEPREP_RAW, or else `raw`. It is an error to
            give one that holds none of the manifest's datasets.
        list_jobs: Only list the jobs, each as `done` or `pending`. This writes nothing, and updates no store.
        only: Run just this job, counted from 0: its stores, its training and its tests.
        collect: Update the finished stores, and write the table from the jobs that are done. Other cells say `pending`.
        miniature: Check that the manifest runs, in the folder `out/miniature`. It uses a few synthetic faces at 32 px,
            one epoch, two folds, no ImageNet weights, and timm's tiny `test_resnet` in place of ResNet-18.
        master: Read each release once, into a master, and cut every store from that. It works in `out/master`.
        detector_model: The face detector's model pack, by name or folder. It is part of the stores' names, so give it
            with `list_jobs` and `collect` too.
        landmarks: How many points a head pose is fitted to, 106 or 5. It is part of the stores' names as well.
        workers: How many local workers build the stores.
        scheduler: The address of a Dask scheduler that builds them instead.
        device: Where models are trained and scored: "cpu", "cuda", "cuda:N" or "mps"; by default an NVIDIA GPU, if one
            works. With "cpu" or "mps", face detectors run on the CPU, and otherwise on any GPU that works.
        progress: Whether to show progress bars.

    Returns:
        The state of each job and cell, and the files written.

    Raises:
        GazeprepError: The manifest is faulty, or a store cannot be built.
    """
    if list_jobs + (only is not None) + collect > 1:
        raise UsageError("give only one of --list, --only and --collect")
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
    stores = ExperimentStores(folder, raw, miniature, detector_model, stores_of(spec.jobs) if master else [], device)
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
            log.info("Job %d (the jobs are 0 to %d): %s", index, len(spec.jobs) - 1, job)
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
