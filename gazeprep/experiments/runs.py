"""An experiment's runs and scores. Each counts only while the stores hold what it was made from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from gazeprep._util.outputs import output_folder, starts_with
from gazeprep.errors import GazeprepError, StoreError, UsageError
from gazeprep.evaluation.models import RunSource
from gazeprep.evaluation.scoring import ScoredPredictions, mean, pnp_head_errors
from gazeprep.experiments.spec import Job, TestSpec, short_digest
from gazeprep.experiments.stores import ExperimentStores
from gazeprep.training.checkpoint import open_run, saved_checkpoint
from gazeprep.training.data import describe_run, same_samples, training_set
from gazeprep.training.options import FoldOptions, InferenceOptions, RunOptions
from gazeprep.training.selection import TestSelection, choose_test_rows
from gazeprep.training.train import train
from gazeprep.view_table import FACE_VIEWS

# All that scoring reads, as far as a store has it. The images are known by their checksums.
_SCORED_COLUMNS = (
    "key",
    "camera/gaze",
    "camera/head",
    "detection/head",
    *(f"{view}/{name}" for view in FACE_VIEWS for name in ("status", "crc", "rotation")),
)


@dataclass
class ExperimentRuns:
    """The runs in an experiment's folder.

    Attributes:
        folder: Holds a folder for each run.
        stores: They must not be updated once this object is in use, since it remembers what it has read from them.
        running: The options `device` and `progress`, for training and scoring.
    """

    folder: Path
    stores: ExperimentStores
    running: dict[str, Any]
    _run_folders: dict[str, Path] = field(default_factory=dict)
    _test_digests: dict[str, str] = field(default_factory=dict)

    def pending(self, job: Job) -> list[TestSpec]:
        """The job's tests that have no current score."""
        return [test for test in job.tests if self.read_score(job, test) is None]

    def name(self, job: Job) -> str:
        """The name of the job's run, as far as `read_score` or `complete` have found it."""
        return self._run_folders[job.name].name if job.name in self._run_folders else job.name

    def read_score(self, job: Job, test: TestSpec) -> dict[str, Any] | None:
        """The test's score, or None unless it comes from the run and the stores as they are on disk."""
        if not any(self.folder.glob(f"{job.name}*/scores/{test.name}.json")):
            return None  # without reading any store
        try:
            path, origin = self._run_folder(job) / "scores" / f"{test.name}.json", self._origin(job, test)
        except GazeprepError:
            return None  # a store or the model is missing or unfit, which running the job mends or reports
        try:
            score = dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError):
            raise StoreError(f"{path} is damaged: delete it, and the experiment will score that run again") from None
        return score if score.get("origin") == origin else None

    def complete(self, job: Job) -> None:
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
                    scored = ScoredPredictions(
                        RunSource(
                            checkpoint, InferenceOptions(device=self.running["device"]), self.running["progress"]
                        ),
                        rows,
                    )
                    if not scored.score.scored:  # the labels are withheld, and a server takes the predictions
                        scored.write_predictions(output.draft(predictions))
                score = asdict(scored.score) if checkpoint else _score_pnp(rows)
                output.draft(score_name).write_text(json.dumps(score | {"origin": origin}, indent=1))

    def _run_folder(self, job: Job) -> Path:
        if job.name not in self._run_folders:
            self._run_folders[job.name] = self._find_run_folder(job) if job.stores else self.folder / job.name
        return self._run_folders[job.name]

    def _find_run_folder(self, job: Job) -> Path:
        """The job's name belongs to its first run. One on other data adds their digest, so that no run is lost."""
        options = RunOptions.of(job.options)
        record = describe_run(training_set([self.stores.open(spec) for spec in job.stores], options), options)
        data = [asdict(record.preprocessing), *(part.digest for part in record.data)]
        first, later = self.folder / job.name, self.folder / f"{job.name}-{short_digest(data)}"
        if (saved := saved_checkpoint(first)) is None:
            return later if later.exists() else first
        same = saved.record.preprocessing == record.preprocessing and same_samples(saved.record.data, record.data)
        return first if same and not saved.record.mixes_head_zeros else later

    def _test_rows(self, test: TestSpec) -> TestSelection:
        return choose_test_rows([self.stores.open(test.store)], FoldOptions.of(test.rows))[0]

    def _origin(self, job: Job, test: TestSpec) -> dict[str, Any]:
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


def _digest_test_rows(selection: TestSelection) -> str:
    """Of the rows' content and of what a score says is missing, however the store is laid out."""
    store, rows = selection.store, selection.rows
    without_row = store.log.frames_without_row({span.subject for span in selection.spans})
    digest = xxhash.xxh3_64(json.dumps([selection.notes, without_row], sort_keys=True).encode())
    if selection.mirrored is not None:
        digest.update(selection.mirrored.tobytes())
    for name in _SCORED_COLUMNS:
        if name in store:
            values = store.read(name, rows)
            digest.update(json.dumps(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return digest.hexdigest()


def _score_pnp(selection: TestSelection) -> dict[str, Any]:
    if "detection/head" not in selection.store:
        raise UsageError(
            f"the metric pnp needs a fitted pose, and {selection.store.path} has none: build norm with a detector"
        )
    errors = pnp_head_errors(selection.store, selection.rows)
    scored = int(np.isfinite(errors).sum())
    return {"pnp_degrees": mean(errors), "rows": len(errors), "scored": scored, "notes": selection.notes}
