"""Gaze error against the head's pose and the face's place in the picture."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gazeprep._util.arrays import Array
from gazeprep.evaluation.scoring import Answers
from gazeprep.geometry import angle_between, head_to_pitchyaw, pitchyaw_to_head, transpose

_MOST_BINS = 15


def covariates(answers: Answers) -> dict[str, Array]:
    """In degrees, in the camera frame, which all views share."""
    head, origin = answers.read("camera/head"), answers.read("camera/origin")
    pitchyaw = head_to_pitchyaw(head)
    rolled = transpose(pitchyaw_to_head(pitchyaw)) @ head
    ray = np.where(np.isnan(origin), answers.read(f"{answers.view}/rotation")[:, 2], origin)
    angles = {
        "head pitch": pitchyaw[:, 0],
        "head yaw": pitchyaw[:, 1],
        "head roll": np.arctan2(rolled[:, 1, 0], rolled[:, 0, 0]),
        "angle off the camera's axis": angle_between(ray, np.array([0, 0, 1])),
    }
    return {name: np.degrees(values) for name, values in angles.items()}


def binned(angle: Array, error: Array) -> tuple[Array, Array, Array]:
    """The mean angle, the mean error and its standard error, in bins of equal count."""
    known = np.flatnonzero(np.isfinite(angle + error))
    bins = min(int(len(known) ** 0.5 / 2) + 1, _MOST_BINS)
    groups = [group for group in np.array_split(known[np.argsort(angle[known])], bins) if len(group)]
    rows = [(angle[g].mean(), error[g].mean(), error[g].std() / len(g) ** 0.5) for g in groups]
    return tuple(np.reshape(rows, (-1, 3)).T)


def plot_errors(sides: list[Answers], path: Path) -> None:
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True)
    for answers in sides:
        label = f"{answers.checkpoint.path.parent.name} ({answers.view})".replace("$", r"\$").lstrip("_")
        for axes, (name, angle) in zip(panels, covariates(answers).items(), strict=True):
            axes.errorbar(*binned(angle, answers.gaze_error), marker="o", markersize=3, label=label)
            axes.set_xlabel(f"{name} (°)")
            axes.grid(alpha=0.3)
    panels[0].set(ylabel="gaze error (°), mean and standard error", ylim=0)
    panels[0].legend()
    figure.savefig(path)
