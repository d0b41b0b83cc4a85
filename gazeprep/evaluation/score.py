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
    frame: str | None = None,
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
    """Score any program's predictions against a store's labels. This needs no torch.

    The predictions are a table with these columns. Other columns and the order of the rows do not matter.

    | Columns | Meaning |
    |---|---|
    | `key` | The sample's key. In a DataFrame, it may be the index. |
    | `gaze_pitch_rad`, `gaze_yaw_rad`, or the same in `_deg` | The gaze as angles |
    | `gaze_x`, `gaze_y`, `gaze_z` | Or the gaze as a vector of any length. Two forms in one table must agree. |
    | `head_pitch_rad`, `head_yaw_rad`, `head_roll_rad`, or the same in `_deg` | The head pose, which is optional |
    | `head_rotvec_x_rad`, `head_rotvec_y_rad`, `head_rotvec_z_rad` | Or the head pose as a rotation vector |
    | `mirrored` | Optional: 1 where the model saw a mirrored image. Such a prediction is mirrored back. |

    Keys that do not fit are counted in the report, and logged as warnings. A test row whose prediction is absent or
    empty is `missing`, and is not scored. Nor is a key that is `unknown` to the store, or `outside` the test rows. A
    `doubled` key counts once if its predictions lie within 0.5° of each other, as when a distributed sampler pads a
    batch.

    The function also looks for likely mistakes: swapped pitch and yaw, flipped signs, the wrong unit and the wrong
    frame, alone and together. It names one that would explain the error, and leaves the score as it is. It cannot tell
    `crop` from `norm` where the heads are level, since those frames then nearly agree.

    Args:
        predictions: A DataFrame, or the path of a workbook or a text table. A file may have any usual separator,
            decimal commas and a title above the header.
        store: One store or several.
        frame: The frame of the predictions: "norm" or "crop" for that view's, or "camera" for the real camera's. In a
            store without the normalized view, "norm" follows from the annotated head pose. The default is "camera" for
            a table that `score` or `evaluate` wrote, and otherwise "norm".
        split, subjects, fold: Choose the test rows. By default they are those of all subjects that have a prediction.
        sample_lists: The folder of the lists of MPII's 45,000-sample protocol. Each of their lines counts once. The
            column `mirrored` says which predictions are of mirrored images. Without it, keys in the order of each
            subject's list are mirrored where the list says. A table with each key once is taken as predictions for
            the plain pictures, and the report notes that this is not quite the protocol. It also warns if the
            mirrored samples would fit far better unmirrored.
        against: Other predictions, to compare with on the samples that both score.
        against_frame: Their frame. The default is "camera" for such a table, and otherwise `frame`.
        against_stores: Their stores, if those differ.
        leaderboard: A file to write for XGaze's evaluation server. It has a line `pitch,yaw` for each test row, in the
            normalized frame of the annotated pose. Subjects are in the official order, and each goes by frame and
            then by camera. A store that lacks a test subject, a camera or an annotation row is refused. The release
            states no row counts, so an annotation file that is cut off at the end of a line would go unnoticed.
        out: A folder for three files about each store. `NAME.score.txt` is the report. `NAME.predictions.csv` has
            each sample's status, its prediction in the camera frame and its errors, and can be scored again. Its
            `mirrored` samples stay mirrored. `NAME.errors.png` plots the gaze error against the head's angles (or the
            gaze's, if there is no head pose) and the angle off the camera's axis. The next scoring replaces these
            files, unless you have edited them.
        force: Write the leaderboard file although pictures or predictions are missing.

    Returns:
        The scores. `print` gives the report, and `to_pandas` a table.

    Raises:
        GazeprepError: The table cannot be read, none of its keys is a test row, or a key has predictions that differ.
    """
    frames, stores = FrameOptions(frame=frame, against_frame=against_frame), open_stores(store)
    if leaderboard is not None:
        whole = leaderboard_split(stores[0], force)
        if len(stores) > 1 or (subjects, fold) != (None, None) or name_list(split) not in (None, (whole,)):
            raise UsageError(f"the leaderboard takes the whole {whole} split of one store")
        split = whole
    wanted = FoldOptions(split=split, subjects=subjects, fold=fold, sample_lists=sample_lists)
    sides = [_prepare(predictions, stores, frames.frame, "norm", wanted)]
    if against is not None:
        other_stores = open_stores(against_stores or stores)
        if len(other_stores) != len(stores):
            raise UsageError("give the other model as many stores as this one, in the same order")
        sides.append(_prepare(against, other_stores, frames.against_frame, frames.frame or "norm", wanted))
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
    predictions: PredictionsLike, stores: list[Store], frame: str | None, usual_frame: str, wanted: FoldOptions
) -> tuple[PredictionSource, list[TestSelection]]:
    if not isinstance(predictions, PredictionSource):
        predictions = PredictionTable(predictions, stores, frame, usual_frame)
    return predictions, choose_test_rows(stores, wanted, predictions.untested, predictions.why_untested)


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
