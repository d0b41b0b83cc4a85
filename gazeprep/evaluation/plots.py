"""Gaze error against the head's pose, or without one the gaze, and the face's place in the picture."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gazeprep._util.arrays import Array
from gazeprep.evaluation.scoring import ScoredPredictions
from gazeprep.geometry import angle_between, gaze_to_pitchyaw, head_to_pitchyaw, pitchyaw_to_head, transpose

_MOST_BINS = 15


def covariates(scored: ScoredPredictions) -> dict[str, Array]:
    """The angles (N,) that errors are plotted against, by title: in degrees, in the camera frame."""
    head, origin = scored.read("camera/head"), scored.read("camera/origin")
    pitchyaw = head_to_pitchyaw(head)
    rolled = transpose(pitchyaw_to_head(pitchyaw)) @ head
    view = scored.frame if scored.frame in scored.store.views else scored.store.views[0]
    ray = np.where(np.isnan(origin), scored.read(f"{view}/rotation")[:, 2], origin)
    angles = {
        "head pitch": pitchyaw[:, 0],
        "head yaw": pitchyaw[:, 1],
        "head roll": np.arctan2(rolled[:, 1, 0], rolled[:, 0, 0]),
        "angle off the camera's axis": angle_between(ray, np.array([0, 0, 1])),
    }
    if np.isnan(head).all():  # bins are ranges between -180° and 180°, so none averages across the seam
        pitch, yaw = gaze_to_pitchyaw(scored.read("camera/gaze")).T
        angles = {"gaze pitch": pitch, "gaze yaw": yaw} | {
            name: it for name, it in angles.items() if "head" not in name
        }
    return {name: np.degrees(values) for name, values in angles.items()}


def binned(angle: Array, error: Array) -> tuple[Array, Array, Array]:
    """The mean of the angles (N,), and the mean and standard error of the errors (N,), in bins of equal count."""
    known = pd.DataFrame({"angle": angle, "error": error}).dropna().sort_values("angle")
    count = min(int(len(known) ** 0.5 / 2) + 1, _MOST_BINS)
    bins = known.groupby(np.linspace(0, count, len(known), endpoint=False).astype(int))
    return bins["angle"].mean().to_numpy(), bins["error"].mean().to_numpy(), bins["error"].sem(ddof=0).to_numpy()


def plot_errors(sides: list[ScoredPredictions], path: Path) -> None:
    """Draw the gaze errors of one model, or of two, against the `covariates`, into the picture `path`."""
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    angles = [covariates(scored) for scored in sides]
    titles = list(dict.fromkeys(title for own in angles for title in own))
    panels = figure.subplots(1, len(titles), sharey=True)
    for scored, own in zip(sides, angles, strict=True):
        label = f"{Path(scored.name).name} ({scored.frame})".replace("$", r"\$").lstrip("_")
        for name, angle in own.items():
            axes = panels[titles.index(name)]
            axes.errorbar(
                *binned(angle, scored.errors["gaze_degrees"].to_numpy()), marker="o", markersize=3, label=label
            )
            axes.set_xlabel(f"{name} (°)")
            axes.grid(alpha=0.3)
    panels[0].set(ylabel="gaze error (°), mean and standard error", ylim=0)
    panels[0].legend()
    figure.savefig(path)
