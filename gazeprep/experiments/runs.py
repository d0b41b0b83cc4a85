"""An experiment's runs and scores. Each counts only while the stores hold what it was made from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from gazeprep._util.outputs import output_folder, starts_with
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.evaluation.scoring import Answers, mean, pnp_head_errors
from gazeprep.experiments.design import Job, Test, short_digest
from gazeprep.experiments.stores import Stores
from gazeprep.training.checkpoint import MODEL_FILE, RESUME_FILE, open_run
from gazeprep.training.data import TrainingSet, same_samples
from gazeprep.training.selection import Chosen, choose_test_rows
from gazeprep.training.train import train

# All that scoring reads, as far as a store has it. The images are known by their checksums.
_SCORED_COLUMNS = (
    "key",
    "camera/gaze",
    "camera/head",
    "detection/head",
    *(f"{view}/{name}" for view in ("crop", "norm") for name in ("status", "crc", "rotation")),
)


@dataclass
class Runs:
    """The runs in an experiment's folder.

    Attributes:
        folder: Holds a folder for each run.
        stores: They must not be updated once this object is in use, since it remembers what it has read from them.
        running: The options `device` and `progress`, for training and scoring.
    """

    folder: Path
    stores: Stores
    running: dict[str, Any]
    _run_folders: dict[str, Path] = field(default_factory=dict)
    _test_digests: dict[str, str] = field(default_factory=dict)

    def pending(self, job: Job) -> list[Test]:
        """The job's tests that have no current score."""
        return [test for test in job.tests if self.read_score(job, test) is None]

    def name(self, job: Job) -> str:
        """The name of the job's run, as far as `read_score` or `run` have found it."""
        return self._run_folders[job.name].name if job.name in self._run_folders else job.name

    def read_score(self, job: Job, test: Test) -> dict[str, Any] | None:
        """The test's score, or None unless it comes from the run and the stores as they are on disk."""
        if not any(self.folder.glob(f"{job.name}*/scores/{test.name}.json")):
            return None  # without reading any store
        try:
            path, origin = self._score_file(job, test), self._origin(job, test)
        except GazeprepError:
            return None  # a store or the model is missing or unfit, which running the job mends or reports
        try:
            score = dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError):
            raise StoreError(f"{path} is damaged: delete it, and the experiment will score that run again") from None
        return score if score.get("origin") == origin else None

    def run(self, job: Job) -> None:
        """Train the job's run unless it is finished, and score its pending tests."""
        # The test rows are chosen first: a fault in them should not come after a day of training.
        tests = [(test, self._test_rows(test)) for test in self.pending(job)]
        run, checkpoint = self._run_folder(job), None
        if stores := [self.stores.open(spec) for spec in job.stores]:
            checkpoint = open_run(train(stores, run, **self.running, **job.options))
        for test, rows in tests:
            score_name, predictions = names = f"{test.name}.json", f"{test.name}.csv"
            with output_folder(run / "scores", f"score {test.name}", names, recognize=_is_of_a_score) as output:
                origin = self._origin(job, test)
                if checkpoint:
                    answers = Answers(checkpoint, rows, **self.running)
                    if not answers.score.scored:  # the labels are withheld, and a server takes the predictions
                        answers.write_predictions(output.draft(predictions))
                score = asdict(answers.score) if checkpoint else _score_pnp(rows)
                output.draft(score_name).write_text(json.dumps(score | {"origin": origin}, indent=1))

    def _run_folder(self, job: Job) -> Path:
        if job.name not in self._run_folders:
            self._run_folders[job.name] = self._find_run_folder(job) if job.stores else self.folder / job.name
        return self._run_folders[job.name]

    def _find_run_folder(self, job: Job) -> Path:
        """The job's name belongs to its first run. One on other data adds their digest, so that no run is lost."""
        selection = {name: job.options.get(name) for name in ("view", "split", "subjects", "fold")}
        stores = [self.stores.open(spec) for spec in job.stores]
        samples = TrainingSet(stores, **selection, jitter=job.options.get("jitter", 0), seed=0)
        data = [asdict(samples.preprocessing), *(part.digest for part in samples.description)]
        first, later = self.folder / job.name, self.folder / f"{job.name}-{short_digest(data)}"
        saved = [first / name for name in (MODEL_FILE, RESUME_FILE) if (first / name).exists()]
        if not saved:
            return later if later.exists() else first
        record = open_run(saved[0]).record
        same = record.preprocessing == samples.preprocessing and same_samples(record.data, samples.description)
        return first if same else later

    def _score_file(self, job: Job, test: Test) -> Path:
        return self._run_folder(job) / "scores" / f"{test.name}.json"

    def _test_rows(self, test: Test) -> Chosen:
        selection = (test.rows.get(name) for name in ("split", "subjects", "fold"))
        return choose_test_rows(None, [self.stores.open(test.store)], *selection)[0]

    def _origin(self, job: Job, test: Test) -> dict[str, Any]:
        """What a score made now would come from."""
        if test.name not in self._test_digests:
            self._test_digests[test.name] = _digest_test_rows(self._test_rows(test))
        origin: dict[str, Any] = {"test_rows": self._test_digests[test.name]}
        if job.stores:
            checkpoint = open_run(self._run_folder(job))
            origin["training_data"] = [data.digest for data in checkpoint.record.data]
            origin["weights_crc32"] = checkpoint.state.get("crc32")
        return origin


def _is_of_a_score(file: Path) -> bool:
    """Where there is no ledger, a score and its predictions are known by how they begin."""
    return any(starts_with(file, start) for start in (b'{\n "store": ', b'{\n "pnp_degrees": ', b"key,status,"))


def _digest_test_rows(chosen: Chosen) -> str:
    """Of the rows' content and of what a score says is missing, however the store is laid out."""
    store, rows = chosen.store, chosen.rows
    without_row = store.log.frames_without_row({span.subject for span in chosen.spans})
    digest = xxhash.xxh3_64(json.dumps([chosen.notes, without_row], sort_keys=True).encode())
    for name in _SCORED_COLUMNS:
        if name in store:
            values = store.read(name, rows)
            digest.update(json.dumps(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return digest.hexdigest()


def _score_pnp(chosen: Chosen) -> dict[str, Any]:
    if "detection/head" not in chosen.store:
        raise UsageError(
            f"the metric pnp needs a fitted pose, and {chosen.store.path} has none: build norm with a detector"
        )
    errors = pnp_head_errors(chosen.store, chosen.rows)
    scored = int(np.isfinite(errors).sum())
    return {"pnp_degrees": mean(errors), "rows": len(errors), "scored": scored, "notes": chosen.notes}
