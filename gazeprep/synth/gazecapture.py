"""GazeCapture's raw layout, with FAZE's supplement inside. The pictures have one size, so `scale` does not apply.

As in the real release, a subject holds the device in all four orientations, and the supplement has a lens. Unlike
there, even subjects have an iPad Pro and odd ones an iPhone 6, every box is valid, and `motion.json` is empty.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.gazecapture.screens import screens
from gazeprep.datasets.gazecapture.supplement import NAME
from gazeprep.datasets.manifest import load_manifest
from gazeprep.geometry import matrix_to_rotvec, screen_points
from gazeprep.synth import Camera, Subject, locate
from gazeprep.synth.request import Choice, Layout, Request, Task, in_turns, write_lines, write_picture
from gazeprep.synth.script import Screen, Script, Setup, random_script

_SPLITS = load_manifest("gazecapture").splits
_POINTS = {"iPhone 6": (375, 667), "iPad Pro": (1024, 1366)}  # of the upright screen
_LENS = np.array([0.05, -0.08, 0.001, -0.001, 0])


def _write(request: Request) -> Iterator[Task]:
    with h5py.File(request.root / NAME, "w") as supplement:
        for name in request.subjects:
            rng, person, device = request.rng(name), request.person(name), list(_POINTS)[1 - int(name) % 2]
            files: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
            for frame in range(request.frames):
                script, camera, entries = _make_frame(rng, person, device, 1 + 4 * frame // request.frames)
                path = f"{name}/frames/{frame:05d}.jpg"
                entries["dotInfo"] |= {"DotNum": frame, "Time": 0.5}
                entries[NAME]["file_name"] = np.bytes_(path)
                for file, entry in entries.items():
                    for field, value in entry.items():
                        files[file][field].append(value)
                yield partial(write_picture, request, path, script, 0, person, camera)
            for field, values in files.pop(NAME).items():
                supplement.create_dataset(f"{name}/{field}", data=np.array(values), track_times=False)
            split = next(split for split, members in _SPLITS.items() if name in members)
            info = dict.fromkeys(("TotalFrames", "NumFaceDetections", "NumEyeDetections"), request.frames)
            others = {"info": info | {"Dataset": split, "DeviceName": device}, "motion": []}
            for file, content in {**files, **others, "frames": [f"{n:05d}.jpg" for n in range(request.frames)]}.items():
                write_lines(request.root / name / f"{file}.json", [json.dumps(content)])


def _make_frame(
    rng: np.random.Generator, person: Subject, device: str, orientation: int
) -> tuple[Script, Camera, dict[str, dict[str, Any]]]:
    """A script of one frame, its camera, and its entry in each file."""
    order = slice(None, None, -1 if orientation > 2 else 1)
    points, size = np.array(_POINTS[device][order]), (480, 640)[order]
    camera = Camera(Camera.pinhole(610, (238.0, 322.0)[order], size).K, size, _LENS)  # type: ignore[arg-type]
    matrix = screens(device, np.array([orientation]), points[None])[0]
    centre = screen_points(points / 2, matrix)
    screen = Screen(tuple(points), tuple(np.abs(np.diag(matrix)[:2]) * points), tuple(centre))
    script = random_script(rng, Setup(screen, (0, 0, 380), (50, 50, 50), (14, 20, 10)), 1)
    features = locate(person, script.head[0], script.origin[0])
    corner, _ = face = _box(camera.pixels(features.landmarks))
    eyes = [_box(camera.pixels(features.landmarks[first : first + 6]) - corner) for first in (36, 42)]
    boxes = {"appleFace": face, "appleRightEye": eyes[0], "appleLeftEye": eyes[1], "faceGrid": face * 25 // size}
    (x, y), (across, down, _) = script.screen_target[0], script.target[0]
    entries: dict[str, dict[str, Any]] = {
        **{file: dict(zip("XYWH", box.flat, strict=True), IsValid=1) for file, box in boxes.items()},
        "screen": {"W": int(points[0]), "H": int(points[1]), "Orientation": orientation},
        "dotInfo": {"XPts": x, "YPts": y, "XCam": -across / 10, "YCam": -down / 10},
        NAME: {
            "camera_parameters": camera.K[[0, 1, 0, 1], [0, 1, 2, 2]],
            "distortion_parameters": _LENS[:4],
            "head_pose": [*matrix_to_rotvec(script.head[0]), *features.eyes.mean(axis=0)],
            "3d_gaze_target": script.target[0],
        },
    }
    return script, camera, entries


def _box(pixels: Array) -> Array:
    """The corner and the size (2, 2) of the box about some pixels (P, 2)."""
    return np.array([pixels.min(axis=0), np.ptp(pixels, axis=0)])


LAYOUT = Layout(_write, frames=12, real_noise_sigma=3, subjects=Choice(in_turns(_SPLITS), 3))
