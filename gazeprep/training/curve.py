"""The training errors over time."""

from pathlib import Path

from matplotlib.figure import Figure

from gazeprep._util.spreadsheet import write_csv

Point = dict[str, float | None]
_ERRORS = {"gaze_degrees": "gaze", "head_degrees": "head"}


def write_curve(folder: Path, points: list[Point]) -> None:
    write_csv(folder / "curve.csv", list(points[0]), [list(point.values()) for point in points])
    figure = Figure(figsize=(7, 4))
    axes = figure.subplots()
    for name, label in _ERRORS.items():
        if any(point[name] is not None for point in points):
            axes.plot(*zip(*((point["epoch"], point[name]) for point in points), strict=True), ".-", label=label)
    axes.set(xlabel="epoch", ylabel="mean error on the training batches (°)", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(folder / "curve.png")
