"""`gazeprep evaluate`: apply a model to stores, and score what it predicts."""

from collections.abc import Sequence
from typing import Any

from gazeprep._util.names import Names
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.evaluation.models import BatchFunction, FunctionSource, RunSource
from gazeprep.evaluation.predictions import PredictionSource
from gazeprep.evaluation.results import Evaluation
from gazeprep.evaluation.score import score
from gazeprep.training.checkpoint import RunLike, open_run
from gazeprep.training.options import InferenceOptions
from gazeprep.training.selection import Stores


@InferenceOptions.document
def evaluate(
    run: RunLike | BatchFunction,
    stores: Stores,
    *,
    split: Names = None,
    subjects: Names = None,
    fold: int | None = None,
    sample_lists: PathLike | None = None,
    view: str | None = None,
    fields: Sequence[str] = (),
    against: RunLike | BatchFunction | None = None,
    against_stores: Stores | None = None,
    leaderboard: PathLike | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    **given: Any,
) -> Evaluation:
    """Score a model on each store.

    Args:
        run: A run's folder or checkpoint file, or a function of a batch of `GazeDataset`. The function gives, in the
            view's frame, pitch and yaw in radians (B, 2) or directions (B, 3); or a dict with those as `pitchyaw` or
            `gaze`, and perhaps rotations (B, 3, 3) as `head`. It is called without gradients and, if it is a torch
            module, in evaluation mode. Its batches go to `device`, or else to where its parameters are, or the CPU.
        stores: One store or several.
        split, subjects, fold: The test rows; by default those of all subjects that the run was not trained on. For a
            function that is all rows.
        sample_lists: The folder of the lists that repeat and mirror the samples of the dataset's protocol.
        view, fields: What a function's batches hold; by default the crop, where the store has it.
        against: Another run or function, to compare with on the keys that both score.
        against_stores: Its stores, if they differ.
        leaderboard: A file to write for the dataset's evaluation server.
        out: The folder for each store's report, predictions and plot; by default `evaluation` in a run's folder.
        progress: Whether to show progress bars.
        **given: The options below.

    Returns:
        What `gazeprep.score` returns.
    """
    options = InferenceOptions.of(given)
    if (view or fields) and not (callable(run) or callable(against)):
        raise UsageError("view and fields are for a function; a run reads the view that it was trained on")
    if out is None and not callable(run):
        out = open_run(run).path.parent / "evaluation"

    def source(model: RunLike | BatchFunction) -> PredictionSource:
        if callable(model):
            return FunctionSource(model, options, progress, view, fields)
        return RunSource(open_run(model), options, progress)

    return score(
        source(run),
        stores,
        split=split,
        subjects=subjects,
        fold=fold,
        sample_lists=sample_lists,
        against=None if against is None else source(against),
        against_stores=against_stores,
        leaderboard=leaderboard,
        out=out,
        force=options.force,
    )
