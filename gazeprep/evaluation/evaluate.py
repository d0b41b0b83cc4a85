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
    """Apply a model to each store, and score its predictions as `score` does.

    The model is a run of `train`, or your own function of a batch of `GazeDataset`. The function gives its answer in
    the view's frame, as pitch and yaw in radians (B, 2) or as directions (B, 3). It may also give a dictionary with
    those as `pitchyaw` or `gaze`, and with head rotations (B, 3, 3) as `head`. Labels that it hands back with the batch
    are ignored. In an eye's view, the error is measured against that eye's own gaze.

    The function is called without gradients. A torch module is put in evaluation mode meanwhile, and gets its batches
    on its own device. For a plain function, call `eval()` yourself and give `device`.

    A run refuses a store whose patches are not made like its training data, unless you give `force`. It compares the
    view, the size, the detector and its weights, and the options `box`, `square` and `landmarks`. A detector's box is
    about a quarter larger than an annotated one. So a run that was trained on annotated faces takes detected ones only
    from a store built with `box="keypoints"`. A run that was trained on a table's own boxes takes no detected faces.

    Args:
        run: A run's folder or checkpoint file, or a function of a batch.
        stores: One store or several.
        split, subjects, fold: Choose the test rows. By default they are those of all subjects that the run was not
            trained on. For a function, the default is all rows.
        sample_lists: The folder of the lists of MPII's 45,000-sample protocol. The model is shown the mirrored images
            that they ask for.
        view: The view that a function is shown; by default the crop, where the store has it.
        fields: Other arrays for a function's batches, as in `GazeDataset`.
        against: Another run or function, to compare with on the samples that both score.
        against_stores: Its stores, if they differ.
        leaderboard: A file to write for XGaze's evaluation server, as in `score`.
        out: The folder for the files that `score` describes. For a run, the default is `evaluation` in its folder.
        progress: Whether to show progress bars.
        **given: The options below.

    Returns:
        The scores. `print` gives the report, and `to_pandas` a table.

    Raises:
        GazeprepError: The run cannot be read, a store is not made like its training data, or there is no test row.
        UsageError: The function's answer has another shape.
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
