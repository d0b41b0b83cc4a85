"""`gazeprep evaluate`: a run's errors on stores."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import Output, output_file, output_folder, starts_with
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.evaluation.comparison import Comparison, compare
from gazeprep.evaluation.leaderboard import Leaderboard, leaderboard_split, write_leaderboard
from gazeprep.evaluation.plots import plot_errors
from gazeprep.evaluation.scoring import PREDICTION_COLUMNS, Score, ScoredPredictions
from gazeprep.training.checkpoint import RunLike, open_run
from gazeprep.training.inference import matching_view
from gazeprep.training.options import FoldOptions, InferenceOptions
from gazeprep.training.selection import Stores, choose_test_rows, open_stores

_ENDINGS = (".score.txt", ".predictions.csv", ".errors.png")


@dataclass(frozen=True)
class Evaluation:
    """A run's scores, with the comparisons and the leaderboard file if they were asked for."""

    run: str
    scores: list[Score]  # one for each store
    comparisons: list[Comparison]
    leaderboard: Leaderboard | None
    files: list[str]

    def to_dict(self) -> dict[str, Any]:
        """All of it, as `--json` prints it."""
        return asdict(self)

    def __str__(self) -> str:
        parts = [*self.scores, *self.comparisons, self.leaderboard, "\n".join(self.files)]
        return "\n\n".join(str(part) for part in parts if part)


@InferenceOptions.document
def evaluate(
    run: RunLike,
    stores: Stores,
    *,
    split: Names = None,
    subjects: Names = None,
    fold: int | None = None,
    against: RunLike | None = None,
    against_stores: Stores | None = None,
    leaderboard: PathLike | None = None,
    out: PathLike | None = None,
    progress: bool = True,
    **given: Any,
) -> Evaluation:
    """Score a run on each store.

    Args:
        run: The run's folder, or a checkpoint file.
        stores: One store or several.
        split, subjects, fold: The test rows; by default those of all subjects that the run was not trained on.
        against: Another run, to compare with on the keys that both score.
        against_stores: Its stores, if they differ.
        leaderboard: A file to write for the dataset's evaluation server.
        out: The folder for each store's score, predictions and plot; by default `evaluation` in the run's.
        progress: Whether to show progress bars.
        **given: The options below.
    """
    checkpoint, opened, force = open_run(run), open_stores(stores), InferenceOptions.of(given).force
    if leaderboard is not None:
        whole = leaderboard_split(opened[0], force)
        if len(opened) > 1 or subjects is not None or fold is not None or name_list(split) not in (None, (whole,)):
            raise UsageError("the leaderboard takes the whole test split of one store")
        split = whole
    sides = [(checkpoint, opened)]
    if against is not None:
        sides.append((open_run(against), open_stores(against_stores or opened)))
        if len(sides[1][1]) != len(opened):
            raise UsageError("give the other run as many stores as this one, in the same order")
    elif against_stores:
        raise UsageError("--against-store names the stores of another run, so it needs --against")
    # All that can be refused is refused before the first image is read.
    for model, of_model in sides:
        for store in of_model:
            matching_view(model, store.recipe, str(store.path), force)
    wanted = FoldOptions(split=split, subjects=subjects, fold=fold)
    chosen = [choose_test_rows(of_model, wanted, model.record.subjects) for model, of_model in sides]
    folder = checkpoint.path.parent / "evaluation" if out is None else Path(out).expanduser().resolve()

    scores, comparisons, board, files = [], [], None, []
    stems = [store.path.stem for store in opened]
    names = [stem if stems.count(stem) == 1 else f"{stem}-{number}" for number, stem in enumerate(stems)]
    with ExitStack() as stack:
        outputs = {}
        for name in sorted(set(names)):  # all processes take the locks in one order
            claimed = [name + ending for ending in _ENDINGS]
            guard = output_folder(folder, f"evaluate {name}", claimed, recognize=_is_beside_predictions)
            outputs[name] = stack.enter_context(guard)
        if leaderboard is not None:
            submission = stack.enter_context(output_file(leaderboard, "leaderboard", ledger=False))
        for number, name in enumerate(names):
            scored = [
                ScoredPredictions(model, rows[number], progress=progress, **given)
                for (model, _), rows in zip(sides, chosen, strict=True)
            ]
            scores.append(scored[0].score)
            files += _write(scored, outputs[name], name)
            if against is not None:
                comparisons.append(compare(*scored))
            if leaderboard is not None:
                board = write_leaderboard(scored[0], submission)
    return Evaluation(str(checkpoint.path.parent), scores, comparisons, board, files)


def _is_beside_predictions(file: Path) -> bool:
    """Where there is no ledger, the header of the predictions tells that a store's three files are an evaluation's."""
    name = file.name.rsplit(".", 2)[0]
    return starts_with(file.with_name(name + _ENDINGS[1]), ",".join(PREDICTION_COLUMNS).encode())


def _write(scored: list[ScoredPredictions], output: Output, name: str) -> list[str]:
    score, predictions, plot = (name + ending for ending in _ENDINGS)
    output.draft(score).write_text(f"{scored[0].score}\n", encoding="utf-8")
    scored[0].write_predictions(output.draft(predictions))
    if scored[0].score.scored:
        plot_errors(scored, output.draft(plot))
    output.publish()
    return output.files
