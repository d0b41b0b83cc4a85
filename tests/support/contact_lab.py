"""A trained run and a store of people who look at a device. The "faces" are plain colours that encode the gaze."""

from types import SimpleNamespace

import numpy as np
import pytest

import gazeprep
from gazeprep.synth import VideoWriter
from support.custom_files import write_table

BOX = {"box_x1": 20.5, "box_y1": 20.5, "box_x2": 42.5, "box_y2": 42.5}
# Pitch and yaw in degrees.
DEVICE, OTHERS = (-8, 6), [(-8, 32), (-30, -12), (16, -18)]
FRAMES = 120
CONTACT = np.arange(FRAMES) // 10 % 2 == 0  # a second at the device, a second away
HIDDEN = np.isin(np.arange(FRAMES), [*range(43, 48), *range(73, 76)])


def film(path, degrees):
    with VideoWriter(path, (64, 64), fps=10) as video:
        for pitch, yaw in degrees:
            video.write(np.full((64, 64, 3), (128 + 2.5 * pitch, 128 + 2.5 * yaw, 128), np.uint8))


def watch(folder, name, rng):
    """One person's video, and its rows."""
    targets = np.where(CONTACT[:, None], DEVICE, np.array(OTHERS)[np.arange(FRAMES) // 20 % 3])
    film(folder / f"{name}.mp4", targets + rng.normal(0, 1.5, targets.shape))
    rows = []
    for frame in range(FRAMES):
        row = {
            "path": f"{name}.mp4",
            "subject": name,
            "frame": frame,
            "eye_contact": ("no", "yes")[int(CONTACT[frame])],
        }
        head = {"head_pitch_deg": 15, "head_yaw_deg": -25 if frame < 20 else 0, "head_roll_deg": 0}
        rows.append(row | ({"visibility": "gone"} if HIDDEN[frame] else {"visibility": "whole"} | BOX | head))
    return rows


@pytest.fixture(scope="module")
def lab(tmp_path_factory, cluster):
    import torch

    torch.set_num_threads(1)
    folder, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)

    def build(name, rows):
        table, options = write_table(folder / f"{name}.csv", rows), {"mode": "crop", "size": 32, "shard_size": 256}
        return gazeprep.build("custom", table, folder / f"{name}.zarr", fov=60, scheduler=cluster, **options)

    degrees = rng.uniform(-42, 42, (400, 2))
    film(folder / "samples.mp4", degrees)
    rows = [{"frame": n, "gaze_pitch_deg": pitch, "gaze_yaw_deg": yaw} for n, (pitch, yaw) in enumerate(degrees)]
    samples = build("samples", [{"path": "samples.mp4"} | row | BOX for row in rows])
    recipe = {"backbone": "test_resnet", "pretrained": False, "batch_size": 50, "lr": 3e-3}
    run = gazeprep.train(samples, folder / "run", epochs=16, lr_step=10, **recipe)
    other_run = gazeprep.train(samples, folder / "other", epochs=1, **recipe)
    people = {name: watch(folder, name, rng) for name in ("ann", "bo", "cy", "di")}
    store = build("people", people["ann"] + people["bo"] + people["cy"])
    return SimpleNamespace(run=run, other_run=other_run, store=store, people=people, build=build, samples=samples)
