"""`gazeprep evaluate`: a run's errors on stores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gazeprep._util.names import Names, name_list
from gazeprep._util.paths import PathLike
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.evaluation.comparison import Comparison, compare
from gazeprep.evaluation.leaderboard import Leaderboard, require_whole_test_set, write_leaderboard
from gazeprep.evaluation.plots import plot_errors
from gazeprep.evaluation.scoring import Answers, Score
from gazeprep.loading.dataset import StoreLike
from gazeprep.training.checkpoint import RunLike, open_run
from gazeprep.training.inference import matching_view
from gazeprep.training.selection import choose_test_rows, open_stores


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
        if Path(leaderboard).expanduser().exists():
            raise GazeprepError(f"{leaderboard} exists already: name a new file for the leaderboard")
        Path(leaderboard).expanduser().parent.mkdir(parents=True, exist_ok=True)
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
    folder.mkdir(parents=True, exist_ok=True)

    options = {"force": force, "batch_size": batch_size, "device": device, "workers": workers, "progress": progress}
    scores, comparisons, board, files = [], [], None, []
    for number, store in enumerate(opened):
        answers = [Answers(model, rows[number], **options) for (model, _), rows in zip(sides, chosen, strict=True)]
        scores.append(answers[0].score)
        twin = [other.path.stem for other in opened].count(store.path.stem) > 1
        files += _write(answers, folder, store.path.stem + f"-{number}" * twin)
        if against is not None:
            comparisons.append(compare(*answers))
        if leaderboard is not None:
            board = write_leaderboard(answers[0], Path(leaderboard).expanduser().resolve())
    return Evaluation(str(checkpoint.path.parent), scores, comparisons, board, files)


def _write(answers: list[Answers], folder: Path, name: str) -> list[str]:
    score, predictions, plot = (folder / f"{name}.{end}" for end in ("score.txt", "predictions.csv", "errors.png"))
    score.write_text(f"{answers[0].score}\n", encoding="utf-8")
    answers[0].write_predictions(predictions)
    if not answers[0].score.scored:
        plot.unlink(missing_ok=True)  # of an earlier selection
        return [str(score), str(predictions)]
    plot_errors(answers, plot)
    return [str(score), str(predictions), str(plot)]
