"""The gaze plane, the scores and the timeline as pictures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gazeprep._util.arrays import finite_rows
from gazeprep.contact.clusters import Clusters
from gazeprep.contact.glances import AWAY, CONTACT, UNKNOWN, Timeline
from gazeprep.contact.scores import BUCKETS, Score

_MOST_POINTS, _MOST_BARS = 20_000, 24
# Okabe and Ito's, which colour-blind readers can tell apart.
_GREEN, _ORANGE, _BLUE, _GREY = "#009e73", "#e69f00", "#0072b2", "#b0b0b0"
_STATES = {CONTACT: (_GREEN, "eye contact"), AWAY: (_ORANGE, "looking away"), UNKNOWN: ("#dddddd", "unknown: no face")}


def plot_plane(clusters: Clusters, path: Path) -> None:
    """Draw the gaze points, coloured by their labels, into the picture `path`."""
    figure = Figure(figsize=(7, 6.6), layout="constrained")
    axes = figure.subplots()
    points, label, number = clusters.points, clusters.label, clusters.cluster
    meets = finite_rows(points)
    drawn = meets & (np.arange(len(points)) % (len(points) // _MOST_POINTS + 1) == 0)
    for rows, colour, name in (
        ((label == 0) & (number < 0), _ORANGE, "looking away, in no cluster"),
        ((label == 0) & (number > 0), _BLUE, "looking away, in another cluster"),
        (np.isnan(label) & meets, _GREY, "unused: too near that to tell"),
        (label == 1, _GREEN, "eye contact: the nearest cluster"),
    ):
        x, y = points[rows & drawn].T
        axes.scatter(x, y, s=5, color=colour, linewidths=0, label=f"{name} ({rows.sum()})")
    for one in range(number.max() + 1):
        x, y = np.median(points[number == one], axis=0)
        axes.text(x, y, str(one + 1), ha="center", va="center", weight="bold", clip_on=True)
    axes.plot(0, 0, "k+", markersize=12, markeredgewidth=2, label="camera")
    reach = max(1.2 * np.quantile(np.abs(points[meets]), 0.98), 50)
    # Both axes run backward, which shows the plane as the person sees it.
    axes.set(xlim=(reach, -reach), ylim=(reach, -reach), aspect="equal", xlabel="x (mm)", ylabel="y (mm)")
    axes.set_title("Gaze on the camera plane, as the person faces it")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)


def plot_bars(groups: dict[str, dict[str, Score]], protocol: str, path: Path) -> None:
    """Draw a bar for each group's score by each method into the picture `path`. `protocol` goes into the title."""
    names = list(groups)[:_MOST_BARS]
    figure = Figure(figsize=(max(1.3 * len(names), 7), 4.2), layout="constrained")
    axes = figure.subplots()
    methods = list(groups[names[0]])
    for number, (method, colour) in enumerate(zip(methods, (_GREEN, _BLUE, _ORANGE), strict=False)):
        scores = [groups[name][method] for name in names]
        places = np.arange(len(names)) + 0.27 * (number - (len(methods) - 1) / 2)
        axes.bar(places, [s.mean for s in scores], 0.26, yerr=[s.sd for s in scores], color=colour, label=method)
    ticks = [f"{name[:24]}\n{groups[name][methods[0]].frames} frames" for name in names]
    axes.set_xticks(range(len(names)), ticks, parse_math=False)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlim=(-0.6, len(names) - 0.4), ylabel="Matthews correlation", title=f"Mean and SD over people, {protocol}")
    figure.legend(loc="outside lower center", ncols=len(methods), frameon=False)
    figure.savefig(path)


def plot_buckets(grid: list[list[dict[str, Score]]], path: Path) -> None:
    """Draw each method's scores by head pose into the picture `path`. `grid` goes by pitch, then yaw."""
    methods = list(grid[0][0])
    figure = Figure(figsize=(4.2 * len(methods) + 1.5, 4.8), layout="constrained")
    panels = figure.subplots(1, len(methods), sharey=True, squeeze=False)[0]
    for axes, method in zip(panels, methods, strict=True):
        values = np.array([[cell[method].pooled for cell in row] for row in grid])
        image = axes.imshow(values, vmin=-1, vmax=1, cmap="RdBu", origin="lower")
        for (row, column), value in np.ndenumerate(values):
            text = f"{value:.2f}\n({grid[row][column][method].frames})".replace("nan", "–")
            axes.text(column, row, text, ha="center", va="center", color="white" if abs(value) > 0.6 else "black")
        axes.set_xticks(range(len(BUCKETS)), BUCKETS, rotation=30)
        axes.set_yticks(range(len(BUCKETS)), BUCKETS)
        axes.set(title=method, xlabel="head yaw (°)")
    panels[0].set_ylabel("head pitch (°), normalized camera")
    figure.colorbar(image, ax=panels, shrink=0.8, label="pooled Matthews correlation (frames)")
    figure.savefig(path)


def plot_timelines(timelines: list[tuple[str, Timeline]], path: Path) -> None:
    """Draw each timeline under its title into the picture `path`."""
    figure = Figure(figsize=(12, 1 + 1.05 * len(timelines)), layout="constrained")
    panels = figure.subplots(len(timelines), squeeze=False)[:, 0]
    for axes, (name, timeline) in zip(panels, timelines, strict=True):
        for spans, band in ((timeline.spans, (0.35, 1)), (timeline.frames, (0, 0.25))):
            for state, (colour, _) in _STATES.items():
                axes.broken_barh([(s.start, s.duration) for s in spans if s.state == state], band, color=colour, lw=0)
        axes.set_yticks([0.125, 0.85], ["frames", "glances"])
        axes.set(xlim=(timeline.spans[0].start, timeline.spans[-1].end), ylim=(0, 1.35))
        title = f"{name[-80:]}: {len(timeline.glances)} glances, {timeline.seconds(CONTACT):.1f} s of eye contact"
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
    panels[-1].set_xlabel("seconds")
    handles = [Patch(color=colour, label=text) for colour, text in _STATES.values()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)
