"""A synthetic test set of faces far from the axis of a wide camera, laid out as a lab's own data."""

from pathlib import Path

import numpy as np

from gazeprep._util.spreadsheet import write_csv
from gazeprep.datasets.custom.columns import GROUPS
from gazeprep.geometry import matrix_to_rotvec, norm_rotation, pitchyaw_to_gaze, pitchyawroll_to_head
from gazeprep.media.writing import write_jpeg
from gazeprep.synth import Camera, Light, Subject, backdrop, locate, render

_ANGLE, _DISTANCE = np.radians(45), 500  # millimetres
_HEAD_RANGE, _EYE_RANGE = np.radians([15, 20, 8]), np.radians([20, 25])  # to either side of facing the camera


def write_off_axis(folder: Path, subjects: int, frames: int, seed: int = 0) -> Path:
    """Render faces 45° off the axis, in every direction around it.

    Args:
        folder: For the pictures and their table.
        subjects, frames: How many people, and how many pictures of each.
        seed: The seed for the people and their poses.

    Returns:
        The table's path, for `build custom`.
    """
    camera, rows = Camera.from_fov(120, 1024, 1024), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(subjects):
        rng, subject = np.random.default_rng([seed, number]), Subject([seed, number, 45])
        room = backdrop(camera.size, rng)
        for frame in range(frames):
            around = rng.uniform(0, 2 * np.pi)
            origin = _DISTANCE * np.array(
                [*np.sin(_ANGLE) * np.array([np.cos(around), np.sin(around)]), np.cos(_ANGLE)]
            )
            turn = _HEAD_RANGE * rng.uniform(-1, 1, 3)
            head = norm_rotation(origin, np.eye(3)).T @ pitchyawroll_to_head(turn)
            target = origin + _DISTANCE * head @ pitchyaw_to_gaze(_EYE_RANGE * rng.uniform(-1, 1, 2))
            path = f"s{number:02d}/{frame:03d}.jpg"
            write_jpeg(
                folder / path, render(subject, camera, head, origin, target, Light.random(rng), background=room), 95
            )
            keypoints = camera.pixels(locate(subject, head, origin).keypoints)
            numbers = camera.K[[0, 1, 0, 1], [0, 1, 2, 2]], keypoints.ravel(), origin, target, matrix_to_rotvec(head)
            rows.append([path, f"s{number:02d}", "test", *np.concatenate(numbers).tolist()])
    columns = [name for group in ("pinhole", "keypoints", "origin", "target", "head_rotvec") for name in GROUPS[group]]
    write_csv(folder / "labels.csv", ["path", "subject", "split", *columns], rows)
    return folder / "labels.csv"
