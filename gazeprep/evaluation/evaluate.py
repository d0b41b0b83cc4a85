"""`gazeprep evaluate`: a run's errors on stores."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gazeprep._util.names import Names, name_list
from gazeprep._util.outputs import Output, output_file, output_folder, starts_with
from gazeprep._util.paths import PathLike
from gazeprep.errors import UsageError
from gazeprep.evaluation.comparison import Comparison, compare
from gazeprep.evaluation.leaderboard import Leaderboard, require_whole_test_set, write_leaderboard
from gazeprep.evaluation.plots import plot_errors
from gazeprep.evaluation.scoring import PREDICTION_COLUMNS, Answers, Score
from gazeprep.loading.dataset import StoreLike
from gazeprep.training.checkpoint import RunLike, open_run
from gazeprep.training.inference import matching_view
from gazeprep.training.selection import choose_test_rows, open_stores

_ENDINGS = (".score.txt", ".predictions.csv", ".errors.png")


@dataclass(frozen=True)
class Evaluation:
    run: str
    scores: list[Score]  # one for each store
    comparisons: list[Comparison]
    leaderboard: Leaderboard | None
    files: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        parts = [*self.scores, *self.comparisons, self.leaderboard, "\n".join(self.files)]
        return "\n\n".join(str(part) for part in parts if part)


def evaluate(
    run: RunLike,
    stores: StoreLike | Sequence[StoreLike],
    *,
    split: Names = None,
    subjects: Names = None,
    fold: int | None = None,
    against: RunLike | None = None,
    against_stores: StoreLike | Sequence[StoreLike] | None = None,
    leaderboard: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    batch_size: int = 64,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Score each store. The options are those of `gazeprep evaluate`.

    Without `split`, `subjects` or `fold`, the rows are those of all subjects that the run was not trained on. Each
    store's score, predictions and plot go into `out`, by default the folder `evaluation` in the run's.
    """
    checkpoint, opened = open_run(run), open_stores(stores)
    if leaderboard is not None:
        if len(opened) > 1 or subjects is not None or fold is not None or name_list(split) not in (None, ("test",)):
            raise UsageError("the leaderboard takes the whole test split of one store")
        require_whole_test_set(opened[0], force)
        split = "test"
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
    chosen = [choose_test_rows(model.record, of_model, split, subjects, fold) for model, of_model in sides]
    folder = checkpoint.path.parent / "evaluation" if out is None else Path(out).expanduser().resolve()

    options = {"force": force, "batch_size": batch_size, "device": device, "workers": workers, "progress": progress}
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
            answers = [Answers(model, rows[number], **options) for (model, _), rows in zip(sides, chosen, strict=True)]
            scores.append(answers[0].score)
            files += _write(answers, outputs[name], name)
            if against is not None:
                comparisons.append(compare(*answers))
            if leaderboard is not None:
                board = write_leaderboard(answers[0], submission)
    return Evaluation(str(checkpoint.path.parent), scores, comparisons, board, files)


def _is_beside_predictions(file: Path) -> bool:
    """Where there is no ledger, the header of the predictions tells that a store's three files are an evaluation's."""
    name = file.name.rsplit(".", 2)[0]
    return starts_with(file.with_name(name + _ENDINGS[1]), ",".join(PREDICTION_COLUMNS).encode())


def _write(answers: list[Answers], output: Output, name: str) -> list[str]:
    score, predictions, plot = (name + ending for ending in _ENDINGS)
    output.draft(score).write_text(f"{answers[0].score}\n", encoding="utf-8")
    answers[0].write_predictions(output.draft(predictions))
    written = [score, predictions]
    if answers[0].score.scored:
        plot_errors(answers, output.draft(plot))
        written.append(plot)
    output.publish()
    return [str(output.folder / file) for file in written]
