"""An experiment's results beside the paper's figures, as Markdown and CSV."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.spreadsheet import write_csv
from gazeprep.experiments.runs import ExperimentRuns
from gazeprep.experiments.spec import ExperimentSpec

MINIATURE = "A miniature on synthetic faces. It shows that the experiment runs; its numbers mean nothing."


@dataclass(frozen=True)
class Result:
    """One cell of an experiment's table.

    Attributes:
        row: The labels of its row.
        column: The name of its column.
        metric: "gaze", "head" or "pnp".
        state: "done", "pending", or "no labels" if the dataset withholds them and there are only predictions.
        degrees: The mean error, once it is done. For several folds, it is the mean of their means.
        paper_degrees: The figure that the manifest gives for comparison, if any.
        scored: How many test rows were scored.
        left_out: How many were not.
        runs: The names of the runs, one for each fold.
        notes: What a reader of the figure should know, such as subjects that the stores lack.
    """

    row: list[str]
    column: str
    metric: str
    state: str
    degrees: float | None
    paper_degrees: float | None
    scored: int
    left_out: int
    runs: list[str]
    notes: list[str]


def collect(spec: ExperimentSpec, runs: ExperimentRuns) -> list[Result]:
    """A result for each cell of the table, row by row, from the scores that are current."""
    results = []
    for label, cells in spec.rows:
        for column, cell in cells.items():
            scores = [score for job, test in cell.parts if (score := runs.read_score(job, test))]
            values = [score[f"{cell.metric}_degrees"] for score in scores]
            state = "pending" if len(scores) < len(cell.parts) else "done" if np.isfinite(values).all() else "no labels"
            results.append(
                Result(
                    label,
                    column,
                    cell.metric,
                    state,
                    float(np.mean(values)) if state == "done" else None,
                    cell.paper,
                    sum(score["scored"] for score in scores),
                    sum(score["rows"] - score["scored"] for score in scores),
                    [runs.name(job) for job, _ in cell.parts],
                    list(dict.fromkeys(note for score in scores for note in score["notes"])),
                )
            )
    return results


def markdown(spec: ExperimentSpec, results: list[Result], miniature: bool) -> str:
    """The table as a Markdown page, from the results that `collect` gave."""
    remaining = iter(results)
    grid = [[*spec.manifest.labels, *spec.columns], ["---"] * (len(spec.manifest.labels) + len(spec.columns))]
    for label, cells in spec.rows:
        grid.append([*label, *(_cell(next(remaining)) if name in cells else "" for name in spec.columns)])
    lines = [f"# {_text(spec.manifest.title)}", "", *([f"**{MINIATURE}**", ""] if miniature else [])]
    brackets = " The paper's figure is in brackets." if any(it.paper_degrees is not None for it in results) else ""
    lines += [f"Mean error in degrees after the last epoch.{brackets}", ""]
    lines += ["| " + " | ".join(map(_text, line)) + " |" for line in grid]
    notes = dict.fromkeys(f"{result.column}: {note}" for result in results for note in result.notes)
    for heading, items in (("Our choices", spec.manifest.choices), ("Notes", notes)):
        lines += ["", f"## {heading}", "", *(f"- {_text(item)}" for item in items)] if items else []
    return "\n".join(lines) + "\n"


def write_results(path: Path, spec: ExperimentSpec, results: list[Result], miniature: bool) -> None:
    """Write a CSV file with a row for each result."""
    names = ["column", "metric", "state", "degrees", "paper_degrees", "scored", "left_out"]
    rows = ([*r.row, *(getattr(r, name) for name in names), miniature, " ".join(r.runs)] for r in results)
    write_csv(path, [*spec.manifest.labels, *names, "miniature", "runs"], rows)


def _cell(result: Result) -> str:
    ours = result.state if result.degrees is None else f"{result.degrees:.2f}"
    return ours if result.paper_degrees is None else f"{ours} ({result.paper_degrees:.2f})"


def _text(text: str) -> str:
    """Markdown that shows as this very text."""
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", " ".join(text.split()))
