"""Draw docs/images/views.png: one person who looks into the lens from three places, and the views of each."""

from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np

from gazeprep import geometry
from gazeprep.synth import Camera, Subject, render

SIZE = 224
CAMERA = Camera.from_fov(75, 1920, 640)
ORIGINS = np.array([[-400.0, 0, 750], [0, 0, 750], [400, 0, 750]])  # millimetres
ROLLS = np.radians([-14, 0, 14])


def yaw_text(gaze):
    return f"yaw {round(np.degrees(geometry.gaze_to_pitchyaw(gaze)[1]))}°".replace("-", "−")


def show(axes, picture, title, caption):
    axes.imshow(picture)
    axes.set(title=title, xlabel=caption, xticks=[], yticks=[])


plt.rcParams.update({"font.size": 12, "axes.titlesize": 12})
layout = [["frame"] * 6, ["crop0", "norm0", "crop1", "norm1", "crop2", "norm2"]]
figure, axes = plt.subplot_mosaic(layout, figsize=(10, 5.8), height_ratios=(2, 1), layout="constrained")
frame = None
for number, (origin, roll) in enumerate(zip(ORIGINS, ROLLS, strict=True)):
    facing_the_lens = geometry.norm_rotation(origin, np.eye(3)).T
    head = facing_the_lens @ geometry.rotvec_to_matrix(np.array([0, 0, roll]))
    frame = render(Subject(3), CAMERA, head, origin, np.zeros(3), background=frame)
    gaze, centre = -geometry.unit(origin), CAMERA.pixels(origin[None])[0]

    side = 150 * CAMERA.K[0, 0] / origin[2]
    bbox = np.concatenate([centre - side / 2, centre + side / 2])
    camera_to_crop, camera_to_norm = geometry.crop_rotation(bbox, CAMERA.K), geometry.norm_rotation(origin, head)
    views = {
        "crop": (camera_to_crop, geometry.crop_warp(bbox, SIZE)),
        "norm": (camera_to_norm, geometry.norm_warp(origin, camera_to_norm, CAMERA.K, 960, 600, (SIZE, SIZE))),
    }
    for name, (rotation, warp) in views.items():
        show(axes[f"{name}{number}"], cv2.warpPerspective(frame, warp, (SIZE, SIZE)), name, yaw_text(rotation @ gaze))
    axes["frame"].add_patch(plt.Rectangle(bbox[:2], side, side, fill=False, color="white"))
    axes["frame"].text(centre[0], 55, f"camera frame: {yaw_text(gaze)}", ha="center", color="white", weight="bold")

show(axes["frame"], frame, "One person looks into the lens from three places", "")
figure.savefig(Path(__file__).parents[1] / "docs/images/views.png", dpi=100)
