"""`gazeprep score`: the errors of any program's predictions. Needs no torch."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import Output, output_file, output_folder, starts_with
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.evaluation.comparison import compare
from gazeprep.evaluation.leaderboard import leaderboard_split, write_leaderboard
from gazeprep.evaluation.options import FrameOptions
from gazeprep.evaluation.predictions import PredictionSource
from gazeprep.evaluation.results import Evaluation
from gazeprep.evaluation.scoring import PREDICTION_COLUMNS, ScoredPredictions
from gazeprep.evaluation.table import PredictionTable
from gazeprep.store.reader import Store
from gazeprep.training.options import FoldOptions
from gazeprep.training.selection import Stores, TestSelection, choose_test_rows, open_stores

log = logging.getLogger(__name__)
_ENDINGS = (".score.txt", ".predictions.csv", ".errors.png")
PredictionsLike: TypeAlias = pd.DataFrame | PathLike | PredictionSource


def score(
    predictions: PredictionsLike,
    store: Stores,
    frame: str = FrameOptions.frame,
    *,
    split: Names = None,
    subjects: Names = None,
    fold: int | None = None,
    sample_lists: PathLike | None = None,
    against: PredictionsLike | None = None,
    against_frame: str | None = None,
    against_stores: Stores | None = None,
    leaderboard: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Evaluation:
    """Score predictions against a store's labels. docs/scoring.md has the details.

    Args:
        predictions: A DataFrame or a table file with `key`, and either `gaze_x`, `gaze_y` and `gaze_z`, or
            `gaze_pitch_rad` and `gaze_yaw_rad`, or the same in `_deg`. The keys may be a DataFrame's index.
        store: One store or several.
        frame: "camera", or the view whose frame the predictions are in: "crop" or "norm".
        split, subjects, fold: The test rows; by default those of all subjects that have a prediction.
        sample_lists: The folder of the lists that repeat and mirror the samples of the dataset's protocol.
        against: Other predictions, to compare with on the keys that both score.
        against_frame, against_stores: Their frame and stores, if those differ.
        leaderboard: A file to write for the dataset's evaluation server.
        out: A folder for each store's report, predictions and plot. Without it they are not written.
        force: Write the leaderboard file although pictures or predictions are missing.

    Returns:
        The scores. Missing, doubled and unknown keys and likely mistakes are in them, and are logged as warnings.

    Raises:
        GazeprepError: The table is unfit, none of its keys is a test row, or a key has predictions that differ.
    """
    frames, stores = FrameOptions(frame=frame, against_frame=against_frame), open_stores(store)
    if leaderboard is not None:
        whole = leaderboard_split(stores[0], force)
        if len(stores) > 1 or (subjects, fold) != (None, None) or name_list(split) not in (None, (whole,)):
            raise UsageError(f"the leaderboard takes the whole {whole} split of one store")
        split = whole
    wanted = FoldOptions(split=split, subjects=subjects, fold=fold, sample_lists=sample_lists)
    sides = [_prepare(predictions, stores, frames.frame, wanted)]
    if against is not None:
        other_stores = open_stores(against_stores or stores)
        if len(other_stores) != len(stores):
            raise UsageError("give the other model as many stores as this one, in the same order")
        sides.append(_prepare(against, other_stores, frames.against_frame or frames.frame, wanted))
    elif against_stores or against_frame:
        raise UsageError("--against-store and --against-frame describe another model, so they need --against")

    scores, samples, comparisons, board, files = [], [], [], None, []
    with ExitStack() as stack:
        # Names that are taken are refused before a model reads its first image.
        names, outputs, inputs = _file_names(stores), {}, [predictions, against]
        if out is not None:
            for name in sorted(names):  # all processes take the locks in one order
                claimed = [name + ending for ending in _ENDINGS]
                guard = output_folder(out, f"evaluate {name}", claimed, inputs=inputs, recognize=_is_beside_predictions)
                outputs[name] = stack.enter_context(guard)
        if leaderboard is not None:
            submission = stack.enter_context(output_file(leaderboard, "leaderboard", ledger=False))
        for number, name in enumerate(names):
            scored = [ScoredPredictions(source, selections[number]) for source, selections in sides]
            for side in scored:
                for warning in side.warnings:
                    log.warning("%s: %s", side.name, warning)
            scores.append(scored[0].score)
            samples.append(scored[0].errors)
            if against is not None:
                comparisons.append(compare(*scored))
            if leaderboard is not None:
                board = write_leaderboard(scored[0], submission, force)
            if out is not None:
                files += _write(scored, outputs[name], name)
    return Evaluation(sides[0][0].name, scores, comparisons, board, files, samples)


def _prepare(
    predictions: PredictionsLike, stores: list[Store], frame: str, wanted: FoldOptions
) -> tuple[PredictionSource, list[TestSelection]]:
    source = predictions if isinstance(predictions, PredictionSource) else PredictionTable(predictions, stores, frame)
    return source, choose_test_rows(stores, wanted, source.untested, source.why_untested)


def _file_names(stores: list[Store]) -> list[str]:
    stems = [store.path.stem for store in stores]
    return [stem if stems.count(stem) == 1 else f"{stem}-{number}" for number, stem in enumerate(stems)]


def _is_beside_predictions(file: Path) -> bool:
    """Where there is no ledger, the header of the predictions tells that a store's three files are an evaluation's."""
    name = file.name.rsplit(".", 2)[0]
    return starts_with(file.with_name(name + _ENDINGS[1]), ",".join(PREDICTION_COLUMNS).encode())


def _write(scored: list[ScoredPredictions], output: Output, name: str) -> list[str]:
    from gazeprep.evaluation.plots import plot_errors  # matplotlib is slow to import

    report, predictions, plot = (name + ending for ending in _ENDINGS)
    output.draft(report).write_text(f"{scored[0].score}\n", encoding="utf-8")
    scored[0].write_predictions(output.draft(predictions))
    if scored[0].score.scored:
        plot_errors(scored, output.draft(plot))
    output.publish()
    return output.files
