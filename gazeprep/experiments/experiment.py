"""`gazeprep experiment`: from a manifest to its table. All progress is in files, so any part can run anywhere."""

import json
import logging
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from gazeprep._util.durable import publish, write_file
from gazeprep._util.paths import PathLike
from gazeprep.errors import StoreError, UsageError
from gazeprep.evaluation.scoring import Answers, mean, pnp_head_errors
from gazeprep.experiments import tables
from gazeprep.experiments.design import OFF_AXIS, Design, Job, StoreSpec, Test
from gazeprep.experiments.off_axis import write_off_axis
from gazeprep.pipeline.build import build
from gazeprep.pipeline.cluster import check_worker_options
from gazeprep.store.reader import Store, open_store
from gazeprep.synth.release import synthesize
from gazeprep.training.checkpoint import Checkpoint, open_run
from gazeprep.training.selection import Chosen, choose_test_rows
from gazeprep.training.train import train

log = logging.getLogger(__name__)
# The fewest people that give every shipped manifest its training, fold and test subjects.
_MINIATURES: dict[str, dict[str, Any]] = {
    "mpii": {"subjects": 3, "frames": 2},
    "xgaze": {"subjects": "subject0000,subject0003,subject0083", "frames": 1, "cameras": 2, "scale": 0.1},
    "eyediap": {"subjects": 2, "frames": 11, "recordings": 1},
    "eve": {"subjects": "train01,train02,val01,test01", "frames": 11, "cameras": 1, "scale": 0.4},
}


@dataclass(frozen=True)
class Experiment:
    jobs: list[dict[str, Any]]  # index, name, description and done
    cells: list[tables.Result]
    files: list[str]
    text: str

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "text"}

    def __str__(self) -> str:
        return "\n".join([self.text, *self.files])


def experiment(
    manifest: PathLike,
    out: PathLike = "runs/experiments",
    *,
    raw: PathLike | None = None,
    list_jobs: bool = False,
    only: int | None = None,
    collect: bool = False,
    miniature: bool = False,
    detector_model: PathLike | None = None,
    landmarks: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Experiment:
    """Build, train and score what is missing, and write the table. The options are those of `gazeprep experiment`.

    `manifest` is a file, or the name of a shipped one. `raw` is the folder that holds a folder for each dataset.
    """
    if list_jobs + (only is not None) + collect > 1:
        raise UsageError("give one of --list, --only and --collect")
    if miniature and raw is not None:
        raise UsageError("a miniature makes its own synthetic releases, so --raw does not apply")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UsageError("an experiment does not run under torchrun: give each GPU its own jobs with --only")
    check_worker_options(workers, scheduler)
    # By the pack's name, so that a store keeps its name on a machine that has the pack elsewhere.
    detector = {"detector_model": detector_model and Path(detector_model).name, "landmarks": landmarks}
    design = Design(manifest, {name: value for name, value in detector.items() if value}, miniature)
    if only is not None and not 0 <= only < len(design.jobs):
        raise UsageError(f"there is no job {only}: {design.path.name} has jobs 0 to {len(design.jobs) - 1}")
    # Synthetic stores must never be taken for real ones.
    folder = Path(out).expanduser().resolve() / ("miniature" if miniature else "")
    building = {"workers": workers, "scheduler": scheduler, "progress": progress}
    lab = _Lab(folder, raw, miniature, detector_model, building, {"device": device, "progress": progress})
    for index, job in enumerate(design.jobs):
        if not list_jobs and not collect and only in (None, index) and lab.pending(job):
            log.info("Job %d of 0 to %d: %s", index, len(design.jobs) - 1, job)
            lab.run(job)

    jobs = [
        {"index": index, "name": job.name, "description": str(job), "done": not lab.pending(job)}
        for index, job in enumerate(design.jobs)
    ]
    cells = tables.collect(design, lab.read_score)
    if list_jobs or only is not None:
        shown = jobs if only is None else [jobs[only]]
        lines = (f"{job['index']}\t{'done' if job['done'] else 'pending'}\t{job['description']}" for job in shown)
        return Experiment(jobs, cells, [], "\n".join(lines))
    text = tables.markdown(design, cells, miniature)
    page, sheet = folder / f"{design.path.stem}.md", folder / f"{design.path.stem}.csv"
    folder.mkdir(parents=True, exist_ok=True)
    page.write_text(text, encoding="utf-8")
    tables.write_results(sheet, design, cells, miniature)
    return Experiment(jobs, cells, [str(page), str(sheet)], text)


@dataclass
class _Lab:
    """The folder of stores and runs, and the means to fill it."""

    folder: Path
    raw: PathLike | None
    miniature: bool
    detector_model: PathLike | None
    building: dict[str, Any]
    running: dict[str, Any]

    def pending(self, job: Job) -> list[Test]:
        return [test for test in job.tests if not self._score_file(job, test).exists()]

    def read_score(self, job: Job, test: Test) -> dict[str, Any] | None:
        path = self._score_file(job, test)
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else None
        except (ValueError, TypeError):
            raise StoreError(f"{path} is damaged: delete it, and the experiment will score that run again") from None

    def run(self, job: Job) -> None:
        # The tests are built and chosen first: a fault in them should not come after a day of training.
        stores, tests = [self._store(spec) for spec in job.stores], self.pending(job)
        selections = ([test.rows.get(name) for name in ("split", "subjects", "fold")] for test in tests)
        chosen = [choose_test_rows(None, [self._store(t.store)], *s)[0] for t, s in zip(tests, selections, strict=True)]
        run = self.folder / "runs" / job.name
        checkpoint = None
        if stores:
            checkpoint = open_run(train(stores, run, **self.running, **job.options))
        (run / "scores").mkdir(parents=True, exist_ok=True)
        for test, rows in zip(tests, chosen, strict=True):
            path = self._score_file(job, test)
            score = self._score(checkpoint, rows, path.with_suffix(".csv")) if checkpoint else _score_pnp(rows)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            write_file(draft, json.dumps(score, indent=1).encode())
            publish(draft, path)

    def _score_file(self, job: Job, test: Test) -> Path:
        return self.folder / "runs" / job.name / "scores" / f"{test.name}.json"

    def _score(self, checkpoint: Checkpoint, rows: Chosen, predictions: Path) -> dict[str, Any]:
        answers = Answers(checkpoint, rows, **self.running)
        if not answers.score.scored:  # the labels are withheld, and a server takes the predictions
            answers.write_predictions(predictions)
        return asdict(answers.score)

    def _store(self, spec: StoreSpec) -> Store:
        path = self.folder / "stores" / f"{spec.name}.zarr"
        try:
            return open_store(path)
        except StoreError:
            pass  # missing or unfinished
        options = dict(spec.options)
        if "detector_model" in options:
            options["detector_model"] = self.detector_model
        dataset = "custom" if spec.dataset == OFF_AXIS else spec.dataset
        return open_store(build(dataset, self._raw(spec.dataset), path, **self.building, **options))

    def _raw(self, dataset: str) -> Path | None:
        if dataset != OFF_AXIS and not self.miniature:
            return None if self.raw is None else Path(self.raw, dataset)
        path = self.folder / "raw" / dataset
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{dataset}.lock")):
            if dataset == OFF_AXIS:
                table = path / "labels.csv"
                return table if table.exists() else write_off_axis(path, *((2, 2) if self.miniature else (80, 40)))
            if not path.exists():
                draft = path.with_name(f".{dataset}-{uuid.uuid4().hex}")
                publish(synthesize(dataset, draft, **_MINIATURES.get(dataset, {})), path)
        return path


def _score_pnp(chosen: Chosen) -> dict[str, Any]:
    if "detection/head" not in chosen.store:
        raise UsageError(
            f"the metric pnp needs a fitted pose, and {chosen.store.path} has none: build norm with a detector"
        )
    errors = pnp_head_errors(chosen.store, chosen.rows)
    scored = int(np.isfinite(errors).sum())
    return {"pnp_degrees": mean(errors), "rows": len(errors), "scored": scored, "notes": chosen.notes}
