"""Gaze360's raw layout. The pictures are small already, so `scale` does not apply.

As in the real release, boxes are fractions of a full frame, there are five sensors, and labels are in the eyes' frame.
Three frames at each end of a track are `unused`, unless the frames are `independent`.

There are no body pictures. In each recording one person faces the camera, and one has their back to it and no face box.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.manifest import load_manifest
from gazeprep.geometry import gaze_to_pitchyaw, pitchyaw_to_head, rotvec_to_matrix, unit
from gazeprep.synth import Camera, locate
from gazeprep.synth.request import Choice, Layout, Request, Task, in_turns, write_mat, write_picture
from gazeprep.synth.script import Rigid, Screen, Script, Setup, random_script

_SPLITS = load_manifest("gaze360").splits
_FULL_FRAME = np.array([3382, 4096])
_SENSOR = Camera.pinhole(1500, (1690.5, 2047.5), (3382, 4096))
# From the first sensor's frame to the rig's, whose z axis points up. The others follow at 72° each.
_SENSOR_TO_RIG = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_SETUP = Setup(Screen((2000, 2000), (2000, 1600), (0, 0, 0)), (0, 0, 1500), (120, 120, 150), (14, 20, 10))
_HEAD_MM, _FACE_MM, _EYE_MM = 300, 137, 36  # the sides of the boxes


def _write(request: Request) -> Iterator[Task]:
    rows: dict[str, list[Any]] = defaultdict(list)
    for name in request.subjects:
        split = next(number for number, members in enumerate(_SPLITS.values()) if name in members)
        for track in (0, 1):  # the second person stands with their back to the camera
            rng, person = request.rng(name, track), request.person(f"{name}/{track}")
            script = random_script(rng, _SETUP, request.frames, 1 if request.independent else 4)
            script = _turned_away(script) if track else script
            eyes, sensor = locate(person, script.head, script.origin).eyes, int(rng.integers(5))
            for frame in range(request.frames):
                is_unused = not request.independent and not 3 <= frame < request.frames - 3
                row = _annotate(script, frame, eyes[frame], sensor, has_face=not track)
                row |= {"recording": int(name[4:]), "person_identity": track, "frame": frame, "ts": frame / 8}
                for field, value in (row | {"split": 3 if is_unused else split}).items():
                    rows[field].append(value)
                corner, size = (row["person_head_bbox"].reshape(2, 2) * _FULL_FRAME).round().astype(int).tolist()
                camera = Camera.pinhole(_SENSOR.K[0, 0], tuple(_SENSOR.K[:2, 2] - corner), tuple(size))
                path = f"imgs/{name}/head/{track:06d}/{frame:06d}.jpg"
                yield partial(write_picture, request, path, script, frame, person, camera)
    names = {"recordings": [f"rec_{number:03d}" for number in range(80)], "splits": [*_SPLITS, "unused"]}
    cells = {field: np.array(values, object) for field, values in names.items()}
    write_mat(request.root / "metadata.mat", cells | {field: np.array(values) for field, values in rows.items()})


def _turned_away(script: Script) -> Script:
    """The same motion after half a turn about the seat."""
    half_turn = np.diag([-1.0, 1, -1])
    return replace(script.seen_from(Rigid(half_turn, _SETUP.seat - half_turn @ _SETUP.seat)), lights=script.lights)


def _annotate(script: Script, frame: int, eyes: Array, sensor: int, has_face: bool) -> dict[str, Any]:
    """One row's geometry, from a script in the frame of `sensor` and the two `eyes` (2, 3)."""
    sensors = rotvec_to_matrix(np.radians([[0, 0, -72 * number] for number in range(5)])) @ _SENSOR_TO_RIG
    middle, target, origin = eyes.mean(axis=0), script.target[frame], script.origin[frame]
    targets = sensors[sensor] @ target @ sensors  # in each sensor's frame
    nearest = int(targets[:, 2].argmax())
    boxes = {"face": (origin, _FACE_MM), "eye_right": (eyes[0], _EYE_MM), "eye_left": (eyes[1], _EYE_MM)}
    return {
        "person_cam": sensor,
        "target_cam": nearest,
        "person_eyes3d": sensors[sensor] @ middle / 1000,
        "target_pos3d": sensors[sensor] @ target / 1000,
        # In the level frame whose z axis is the ray to the eyes.
        "gaze_dir": pitchyaw_to_head(gaze_to_pitchyaw(-middle)).T @ unit(target - middle) * [-1, -1, 1],
        "person_eyes2d": _fractions(middle),
        "target_pos2d": _fractions(targets[nearest]),
        "person_head_bbox": _box(middle, _HEAD_MM),
        "person_body_bbox": _box(middle, 2 * _HEAD_MM),
        **{f"person_{part}_bbox": _box(*box) if has_face else np.full(4, -1.0) for part, box in boxes.items()},
    }


def _fractions(point: Array) -> Array:
    return np.asarray((_SENSOR.pixels(point[None])[0] + 0.5) / _FULL_FRAME)


def _box(centre: Array, millimetres: float) -> Array:
    """A square of whole pixels about a point, as x, y, width and height in fractions of the full frame."""
    side = np.round(_SENSOR.K[0, 0] * millimetres / centre[2])
    return np.concatenate([np.round(_fractions(centre) * _FULL_FRAME - side / 2) / _FULL_FRAME, side / _FULL_FRAME])


LAYOUT = Layout(_write, frames=12, real_noise_sigma=3, subjects=Choice(in_turns(_SPLITS), 3))
