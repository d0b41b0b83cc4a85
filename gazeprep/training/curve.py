"""The training errors over time."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from gazeprep._util.outputs import Output, starts_with
from gazeprep._util.spreadsheet import write_csv

Point = dict[str, float | None]
CURVE_FILES = ("curve.csv", "curve.png")


def has_curve(folder: Path) -> bool:
    """Whether the folder holds a curve's table, to judge by its header."""
    return starts_with(folder / CURVE_FILES[0], b"epoch,lr,gaze_degrees,head_degrees\r\n")


def describe_point(point: Point) -> str:
    """A point of the curve in words, for the progress bar."""
    text = f"epoch {point['epoch']:.1f}, gaze error {point['gaze_degrees']:.1f}°"
    return text if point["head_degrees"] is None else f"{text}, head error {point['head_degrees']:.1f}°"


def write_curve(output: Output, points: list[Point]) -> None:
    """Draft the curve as a table and a picture. Each point has epoch, lr, gaze_degrees and head_degrees."""
    table, picture = map(output.draft, CURVE_FILES)
    write_csv(table, list(points[0]), [list(point.values()) for point in points])
    figure = Figure(figsize=(7, 4))
    axes = figure.subplots()
    errors = pd.DataFrame(points).set_index("epoch").filter(like="_degrees").dropna(axis="columns", how="all")
    axes.plot(errors, ".-", label=errors.columns.str.removesuffix("_degrees").tolist())
    axes.set(xlabel="epoch", ylabel="mean error on the training batches (°)", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(picture)
