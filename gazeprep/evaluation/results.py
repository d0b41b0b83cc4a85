"""What `score` and `evaluate` return, and its tables."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from gazeprep.errors import UsageError
from gazeprep.evaluation.comparison import Comparison
from gazeprep.evaluation.leaderboard import Leaderboard
from gazeprep.evaluation.report import Score


@dataclass(frozen=True)
class Evaluation:
    """The scores of one model. `print` gives the report.

    Attributes:
        run: The model's name: the run's folder, the table's path or the function's name.
        scores: The errors on each store.
        comparisons: A comparison for each store, if another model was given.
        leaderboard: The submission file, if one was asked for.
        files: The paths of the reports, predictions and plots that were written.
    """

    run: str
    scores: list[Score]
    comparisons: list[Comparison]
    leaderboard: Leaderboard | None
    files: list[str]
    _samples: list[pd.DataFrame] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The whole result as plain values, as `--json` prints it."""
        return {
            "run": self.run,
            "scores": list(map(asdict, self.scores)),
            "comparisons": list(map(asdict, self.comparisons)),
            "leaderboard": self.leaderboard and asdict(self.leaderboard),
            "files": self.files,
        }

    def to_pandas(self, by: str = "subject") -> pd.DataFrame:
        """The errors as a table: `gaze_degrees` and, where known, `head_degrees`, `screen_px` and `screen_cm`.

        Args:
            by: "subject" for each subject's means, "sample" for each sample by key, or "fold" as in `fold_table`.
                Where there are several stores, the index begins with the store's path.
        """
        if by == "fold":
            return fold_table(self)
        if by == "sample":
            tables = self._samples
        elif by == "subject":
            tables = [pd.DataFrame.from_dict(it.subjects, orient="index").rename_axis("subject") for it in self.scores]
        else:
            raise UsageError(f"by is {by!r}; choose from subject, sample, fold")
        return _joined({score.store: table for score, table in zip(self.scores, tables, strict=True)})

    def __str__(self) -> str:
        parts = [*self.scores, *self.comparisons, self.leaderboard, "\n".join(self.files)]
        return "\n\n".join(str(part) for part in parts if part)


def fold_table(results: Evaluation | Iterable[Evaluation]) -> pd.DataFrame:
    """The mean errors of each fold, followed by the rows "mean" and "std" over the folds.

    Args:
        results: A result for each fold, or one for the predictions of all folds together. A result whose subjects are
            not those of the protocol's folds counts as one fold, and is named after them.

    Returns:
        `samples`, `gaze_degrees` and, where known, `head_degrees`, `screen_px` and `screen_cm`. "std" is the sample
        standard deviation. Where there are several stores, the index begins with the store's path.
    """
    rows: dict[str, list[pd.DataFrame]] = {}
    for result in [results] if isinstance(results, Evaluation) else results:
        for score in result.scores:
            rows.setdefault(score.store, []).append(pd.DataFrame.from_dict(score.folds, orient="index"))
    if not rows:
        raise UsageError("give at least one result")
    tables = {store: pd.concat(parts) for store, parts in rows.items()}
    return _joined(
        {store: pd.concat([it, it.agg(["mean", "std"])]).rename_axis("fold") for store, it in tables.items()}
    )


def _joined(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat(tables, names=["store"]) if len(tables) > 1 else next(iter(tables.values()))
    unknown = [name for name in joined if name != "gaze_degrees" and joined[name].isna().all()]
    return joined.drop(columns=unknown)
