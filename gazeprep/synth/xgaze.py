"""ETH-XGaze's raw layout.

As in the real release, pictures are 6000 x 4000 JPEGs with 4:2:2 colour. Cameras 3, 6 and 13 are upside down. Cameras
4, 5, 8 and 9 are portrait, and are stored as landscape with an EXIF tag. Test rows have no gaze, one test picture has
no row, and the last seventh of the frames is dim.

The rig is invented, and so is `face_model.txt`, apart from its eye, nostril and mouth corners. There is no
person-specific subset, and there are no updated annotations.

Every rendered head has MPIIFaceGaze's generic corners. The poses here are those of XGaze's model, laid over these by
least squares. That differs by 6.5° of pitch and 0.7° of roll, and leaves the corners a few millimetres apart.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.manifest import load_manifest
from gazeprep.geometry import matrix_to_rotvec, nearest_rotation, pitchyaw_to_gaze, rotate
from gazeprep.geometry.face_models import KEYPOINTS_OF_68, MPII_KEYPOINTS, XGAZE_KEYPOINTS, XGAZE_NOSTRILS
from gazeprep.media.writing import write_jpeg
from gazeprep.synth import Camera, Subject, add_noise, backdrop, locate
from gazeprep.synth.request import Choice, Layout, Request, Task, write_lines
from gazeprep.synth.script import Rigid, Screen, Script, Setup, random_script
from gazeprep.synth.shape import FACE_CENTRE, Shape

_TRAIN, _TEST = (load_manifest("xgaze").splits[split] for split in ("train", "test"))
_SUBJECTS = (*_TRAIN[:2], _TEST[0], *_TRAIN[2:], *_TEST[1:])
# fmt: off
# Where each camera stands as seen from the seat: pitch and yaw in degrees. The room is cam00's frame.
_RIG = (
    (0, 0), (0, 13), (0, 35), (-14, 34), (-28, 12), (-27, -2), (-13, -25), (0, -25), (27, -1), (26, 13),
    (30, 37), (-2, 55), (-38, 36), (-40, 5), (-38, -33), (0, -52), (31, -24), (38, 6),
)
# fmt: on
_CAMERAS = load_manifest("xgaze").cameras

# How the upright picture is turned to be stored, and the EXIF orientation that the file then claims.
_PORTRAIT = {
    **dict.fromkeys(("cam04", "cam05"), (cv2.ROTATE_90_COUNTERCLOCKWISE, 6)),
    **dict.fromkeys(("cam08", "cam09"), (cv2.ROTATE_90_CLOCKWISE, 8)),
}
_STORED = _PORTRAIT | dict.fromkeys(("cam03", "cam06", "cam13"), (cv2.ROTATE_180, 1))
_SETUP = Setup(Screen((1920, 1600), (1440.0, 1200.0), (0, 0, 20)), (0, 5, 1000), (15, 12, 25), (7, 9, 6))
_MODEL_ROWS_OF_68 = [8, *range(17, 60), 61, 62, 63, 65, 66, 67]
_JPEG_QUALITY = 95

# From MPII's head frame to XGaze's: the motion that best lays MPII's six keypoints on XGaze's.
_MODEL_CENTRE = XGAZE_KEYPOINTS.mean(axis=0)
_MODEL_ROTATION = nearest_rotation((XGAZE_KEYPOINTS - _MODEL_CENTRE).T @ (MPII_KEYPOINTS - FACE_CENTRE))
_TO_MODEL = Rigid(_MODEL_ROTATION, _MODEL_CENTRE - _MODEL_ROTATION @ FACE_CENTRE)


def _write(request: Request) -> Iterator[Task]:
    rig = {name: _camera(request, name) for name in _CAMERAS}
    calibration = request.root / "calibration"
    (calibration / "cam_calibration").mkdir(parents=True)
    for name, (camera, placement) in rig.items():
        _write_calibration(calibration / "cam_calibration" / f"{name}.xml", camera, placement)
    model = _TO_MODEL(Shape.random(request.rng("model")).landmarks)
    model[[*KEYPOINTS_OF_68, 31, 35]] = np.vstack([XGAZE_KEYPOINTS, XGAZE_NOSTRILS])
    np.savetxt(calibration / "face_model.txt", model[_MODEL_ROWS_OF_68], "%.6f")

    for subject in request.subjects:
        split = "test" if subject in _TEST else "train"
        person, folder = request.person(subject), request.root / "data" / split / subject
        script = random_script(request.rng(subject), _SETUP, request.frames + 1)
        for index in range(request.frames - request.frames // 7, request.frames):  # a session ends in dim light
            script.lights[index] = replace(script.lights[index], brightness=0.4)
        lines = []
        for name in request.cameras:
            camera, placement = rig[name]
            seen = script.seen_from(placement)
            numbers = _annotations(seen, person, camera, labelled=split == "train")[: request.frames]
            for index, row in enumerate(numbers):
                lines.append(",".join([f"frame{index:04d}", f"{name}.JPG", *(f"{value:.6f}" for value in row)]))
            # As in the real test split, there is a picture that has no row.
            unlisted = 1 if split == "test" and name == request.cameras[0] else 0
            for index in range(request.frames + unlisted):
                path = folder / f"frame{index:04d}" / f"{name}.JPG"
                yield partial(_write_picture, request, path, seen, index, person, camera)
        write_lines(request.root / "data" / f"annotation_{split}" / f"{subject}.csv", sorted(lines))


def _camera(request: Request, name: str) -> tuple[Camera, Rigid]:
    focal, k1, k2, k3, p1, p2, distance = request.rng(name).uniform(
        (12800, 0.2, -1, -15, -0.002, -0.002, 1000), (14200, 0.4, 4, 20, 0.002, 0.002, 1150)
    )
    width, height = (4000, 6000) if name in _PORTRAIT else (6000, 4000)
    camera = Camera.pinhole(focal, ((width - 1) / 2, (height - 1) / 2), (width, height))
    aim = np.array([0, 0, _SETUP.seat[2]])
    position = aim + pitchyaw_to_gaze(np.radians(_RIG[_CAMERAS.index(name)])) * (
        aim[2] if name == "cam00" else distance
    )
    return replace(camera, lens=np.array([k1, k2, p1, p2, k3])).scaled(request.scale), Rigid.camera_at(position, aim)


def _annotations(script: Script, person: Subject, camera: Camera, labelled: bool) -> Array:
    head = script.head @ _TO_MODEL.rotation.T
    translation = script.origin - rotate(head, _TO_MODEL(FACE_CENTRE))
    landmarks = camera.pixels(locate(person, script.head, script.origin).landmarks).reshape(len(head), -1)
    gaze = [script.screen_target, script.target] if labelled else []
    return np.hstack([*gaze, matrix_to_rotvec(head), translation, landmarks])


def _write_calibration(path: Path, camera: Camera, placement: Rigid) -> None:
    storage = cv2.FileStorage(".xml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    entries = {
        "image_Width": camera.size[0],
        "image_Height": camera.size[1],
        "Camera_Matrix": camera.K,
        "Distortion_Coefficients": camera.lens[None],
        "cam_translation": placement.translation[:, None],
        "cam_rotation": placement.rotation,
    }
    for name, value in entries.items():
        storage.write(name, value)
    path.write_text(storage.releaseAndGetString(), newline="\r\n")


def _write_picture(request: Request, path: Path, script: Script, index: int, person: Subject, camera: Camera) -> None:
    rng = request.rng(*path.parts[-3:])
    frame = script.picture(index, person, camera, backdrop(camera.size, rng))
    turn, orientation = _STORED.get(path.stem, (None, 1))
    if turn is not None:
        frame = cv2.rotate(frame, turn)
    write_jpeg(path, add_noise(frame, request.noise_sigma, rng), _JPEG_QUALITY, "422", orientation)


LAYOUT = Layout(
    _write, frames=2, real_noise_sigma=3.25, subjects=Choice(_SUBJECTS, 3), cameras=Choice(_CAMERAS, len(_CAMERAS))
)
