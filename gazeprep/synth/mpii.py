"""MPIIFaceGaze's raw layout.

As in the real release, pictures are 1280 x 720, have lens distortion, and are black outside a rectangle about the head.
Landmarks are whole distorted pixels, and the pose is their PnP fit. Days and numbers have gaps. p02, p07 and p10 each
have a target off the screen.

Unlike there, that target's label is right, and the screen is a 24-inch monitor, for a wider range of gaze.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.manifest import load_manifest
from gazeprep.geometry import matrix_to_rotvec, rotate, rotvec_to_matrix
from gazeprep.geometry.face_models import MPII_KEYPOINTS
from gazeprep.media.writing import write_jpeg
from gazeprep.synth import Camera, Subject, add_noise, backdrop
from gazeprep.synth.renderer import to_camera
from gazeprep.synth.request import Choice, Layout, Request, Task, write_mat
from gazeprep.synth.script import Screen, Script, Setup, random_script
from gazeprep.synth.shape import FACE_CENTRE

_WITH_OFF_SCREEN_TARGETS = ("p02", "p07", "p10")
_RECTANGLE_MM = 125  # from the face's centre to where the picture turns black
_JPEG_QUALITY = 80


def _write(request: Request) -> Iterator[Task]:
    (request.root / "readme.txt").write_text("Synthetic data in the layout of MPIIFaceGaze, made by gazeprep synth.\n")
    for name in request.subjects:
        rng, person, folder = request.rng(name), request.person(name), request.root / name
        fx, cx, cy, k1, k2, p1, p2 = rng.uniform(
            (985, 620, 350, -0.2, 0.1, -0.003, -0.003), (1060, 654, 374, -0.1, 0.25, 0.003, 0.003)
        )
        K = np.array([[fx, 0, cx], [0, fx * rng.uniform(0.995, 1.005), cy], [0, 0, 1]])
        camera = Camera(K, (1280, 720), np.array([k1, k2, p1, p2, -0.05])).scaled(request.scale)
        # A desktop monitor: the real laptops span too few degrees for a short training run to learn from.
        pixels = (1280, 800) if int(name[1:]) % 2 == 0 else (1440, 900)
        screen = Screen(pixels, (518.4, 324.0), (0, 172, 10), tuple(rng.uniform(-0.03, 0.03, 3)))
        _write_calibration(folder / "Calibration", camera, screen)

        script = random_script(rng, Setup(screen, (0, 15, 530), (110, 35, 70), (14, 22, 10)), request.frames)
        if name in _WITH_OFF_SCREEN_TARGETS:
            script.screen_target[script.screen_target[:, 0].argmax(), 0] = pixels[0] + 20
            script = replace(script, target=screen.points(script.screen_target))
        landmarks, script = _fit_to_whole_pixels(script, camera)
        rotvec, translation = _model_pose(script)
        paths = _picture_paths(request.frames, rng)
        whole = np.hstack([script.screen_target, landmarks.reshape(-1, 12)]).astype(int)
        real = np.hstack([rotvec, translation, script.origin, script.target])
        with (folder / f"{name}.txt").open("w", newline="\n") as file:
            for index, path in enumerate(paths):
                print(path, *whole[index], *(f"{v:.6f}" for v in real[index]), rng.choice(["left", "right"]), file=file)
                yield partial(_write_picture, request, name, path, script, index, person, camera)


def _picture_paths(count: int, rng: np.random.Generator) -> list[str]:
    """Days and numbers both have gaps."""
    per_day = min((count + 1) // 2, 1000)
    day, place = np.divmod(np.arange(count), per_day)
    numbers = 9 * place + rng.integers(1, 10, count)
    return [f"day{1 + 2 * one:02d}/{number:04d}.jpg" for one, number in zip(day, numbers, strict=True)]


def _model_pose(script: Script) -> tuple[Array, Array]:
    return matrix_to_rotvec(script.head), script.origin - rotate(script.head, FACE_CENTRE)


def _fit_to_whole_pixels(script: Script, camera: Camera) -> tuple[Array, Script]:
    """The release's poses are PnP fits to its integer landmarks, so the head is drawn at that fit."""
    landmarks = camera.pixels(to_camera(MPII_KEYPOINTS, script.head, script.origin)).round()
    rotvecs, translations = _model_pose(script)
    for index, pixels in enumerate(landmarks):
        guess = rotvecs[index].reshape(3, 1).copy(), translations[index].reshape(3, 1).copy()
        _, rotvec, translation = cv2.solvePnP(MPII_KEYPOINTS, pixels, camera.K, camera.lens, *guess, True)
        rotvecs[index], translations[index] = rotvec.ravel(), translation.ravel()
    head = rotvec_to_matrix(rotvecs)
    return landmarks, replace(script, head=head, origin=translations + rotate(head, FACE_CENTRE))


def _write_calibration(folder: Path, camera: Camera, screen: Screen) -> None:
    leftovers = {"retval": 0.3, "rvecs": np.zeros((100, 3)), "tvecs": np.zeros((100, 3))}
    files: dict[str, dict[str, object]] = {
        "Camera.mat": {"cameraMatrix": camera.K, "distCoeffs": camera.lens[None], **leftovers},
        "monitorPose.mat": {
            "rvects": matrix_to_rotvec(screen.to_room.rotation)[:, None],
            "tvecs": screen.to_room.translation[:, None],
        },
        "screenSize.mat": {
            "width_pixel": np.uint16(screen.pixels[0]),
            "height_pixel": np.uint16(screen.pixels[1]),
            "width_mm": screen.millimetres[0],
            "height_mm": screen.millimetres[1],
        },
    }
    folder.mkdir(parents=True)
    for name, variables in files.items():
        write_mat(folder / name, variables)


def _write_picture(
    request: Request, name: str, path: str, script: Script, index: int, person: Subject, camera: Camera
) -> None:
    rng = request.rng(name, path)
    frame = script.picture(index, person, camera, backdrop(camera.size, rng))
    corners = camera.pixels(script.origin[index] + _RECTANGLE_MM * np.array([[-1, -1, 0], [1, 1, 0]]))
    (left, top), (right, bottom) = np.clip(corners, 0, camera.size).astype(int)
    masked = np.zeros_like(frame)
    masked[top:bottom, left:right] = add_noise(frame[top:bottom, left:right], request.noise_sigma, rng)
    write_jpeg(request.root / name / path, masked, _JPEG_QUALITY)


LAYOUT = Layout(_write, frames=12, real_noise_sigma=3, subjects=Choice(load_manifest("mpii").splits["all"], 3))
