"""EYEDIAP's raw layout. The room is the VGA camera's frame.

As in the real release, videos are MPEG-4, and the tables are in metres of the world frame, with screen targets in the
VGA camera's. The HD camera's pose is not its own inverse. CS and FT recordings have gaze states.

Of the `script.Faults`, a blink is marked `BK` and a look away `NL`. A lost target or head gives rows of zeros. A wrong
head is 25 cm and 50° off, and has no mark.

Unlike the real release, this has no depth video or depth calibration, and its HD frames never repeat. The ball is not
drawn where it would hide the face.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError
from gazeprep.geometry import rotvec_to_matrix
from gazeprep.synth import Camera, Subject, VideoWriter, add_noise, backdrop
from gazeprep.synth.renderer import to_camera
from gazeprep.synth.request import Choice, Layout, Request, Task, write_lines
from gazeprep.synth.script import Faults, Rigid, Screen, Script, Setup, random_script
from gazeprep.synth.shape import EYEBALLS

_HALF_TURN = np.diag([1.0, -1.0, -1.0])
_TO_WORLD = Rigid(_HALF_TURN, np.array([0, 0, 1000.0]))
_HEAD_ORIGIN = EYEBALLS.mean(axis=0) + np.array([0, 35, 85])  # the tracker's, deep inside the head
_EYES_IN_HEAD = ["{:.4f} {:.4f} {:.4f}".format(*eye) for eye in (EYEBALLS - _HEAD_ORIGIN) @ _HALF_TURN / 1000]
_CAMERAS = {
    "vga": (Camera.pinhole(522.3, (323.7, 269.1), (640, 480)), Rigid(np.eye(3), np.zeros(3))),
    "hd": (Camera.pinhole(1950, (955.2, 546.8), (1920, 1080)), Rigid.camera_at((170, 70, 30), (0, -30, 950))),
}
_DEPTH_CAMERA = Camera.pinhole(585, (319.5, 239.5), (640, 480)), Rigid(np.eye(3), np.array([25.0, 0, 0]))
_SCREEN = Screen((1680, 1050), (640.0, 400.0), (0, -230, 40), (0.05, 0, 0))
_SCREEN_SETUP = Setup(_SCREEN, (0, -60, 820), (90, 20, 50), (14, 22, 9))
_BALL_PLANE = Screen((760, 560), (760.0, 560.0), (0, -20, 680))
_BALL_SETUP = Setup(_BALL_PLANE, (0, -30, 1120), (90, 20, 50), (14, 25, 9))
_BALL_RADIUS = 20
_FACE_CLEARANCE = 110  # mm around the face's centre in which the ball is not drawn, so that it never hides the eyes
_PERIODS = {"CS": 60, "DS": 33, "FT": 45}
_HEADERS = {
    "head_pose": "Head pose: (Rotation matrix (9 values, row by row);Translation(3 values, x,y,z))",
    "eye_tracking": "Eyes position: (VGA left, right);(depth left, right);(HD left, right);(3D left, right)",
    "screen_coordinates": "Screen coordinates: (2D x,y);(3D x,y,z)",
    "ball_tracking": "Ball position: (VGA x,y);(depth x,y);(HD x,y);(3D x,y,z)",
}


def _write(request: Request) -> Iterator[Task]:
    across, down = _SCREEN.mm_per_pixel / 1000
    screen_file = request.root / "Metadata" / "ScreenCalibration" / "screen_calibration.txt"
    _write_calibration(screen_file, ["[k_x]", f"{across:.9f}", "[k_y]", f"{down:.9f}"], _SCREEN.to_room)
    for subject in request.subjects:
        write_lines(request.root / "Metadata" / "Participants" / f"eyes_position_{subject}.txt", _EYES_IN_HEAD)
        person = request.person(subject)
        names = [] if subject in ("12", "13") else [f"{subject}_A_{recording}" for recording in request.recordings]
        if int(subject) >= 12:  # these came for a second session, with the floating target only
            names += [f"{subject}_B_{recording}" for recording in request.recordings if recording.startswith("FT")]
        if not names:
            raise UsageError(f"EYEDIAP's participant {subject} has FT recordings only: add one to the recordings")
        for name in names:
            yield from _write_recording(request, name, person)


def _write_recording(request: Request, name: str, person: Subject) -> Iterator[Task]:
    _, _, kind, motion = name.split("_")
    setup = _BALL_SETUP if kind == "FT" else _SCREEN_SETUP
    if motion == "S":
        setup = replace(setup, sway=(6, 4, 6), turn=(2, 2, 2))
    period = 1 if request.independent else _PERIODS[kind]
    script = random_script(request.rng(name), setup, request.frames, period, jumps=kind == "DS")
    faults = Faults.at(np.arange(request.frames), request.independent)
    folder = request.root / "Data" / name
    _write_tables(folder, script, faults, kind, request.scale)

    shown = script
    if kind != "DS":  # DS has no gaze state that could mark blinks and looks away
        shown = replace(
            script, blink=1.0 * faults.blink, target=script.target + np.outer(faults.looks_away, [300, 0, 0])
        )
        states = np.select([faults.blink, faults.looks_away], ["BK", "NL"], "OK")
        path = request.root / "Annotations" / "GazeState" / "GazeStateExport" / "Data" / name / "gaze_state.txt"
        write_lines(path, [f"{index}\t{state}" for index, state in enumerate(states)])
    for camera_name, (full_size, placement) in _CAMERAS.items():
        camera = full_size.scaled(request.scale)
        intrinsics = ["[resolution]", "{};{}".format(*camera.size), "[intrinsics]", *map(_joined, camera.K)]
        _write_calibration(
            folder / f"rgb_{camera_name}_calibration.txt", intrinsics, _TO_WORLD.after(placement.inverse())
        )
        if camera_name in request.cameras:
            path, ball = folder / f"rgb_{camera_name}.mov", placement(script.target) if kind == "FT" else None
            yield partial(_write_video, request, path, shown.seen_from(placement), person, camera, ball)


def _write_tables(folder: Path, script: Script, faults: Faults, kind: str, scale: float) -> None:
    def pixels_and_metres(points: Array) -> Array:
        """Room points (N, P, 3) as pixels of the three cameras, then as metres in the world."""
        views = (_CAMERAS["vga"], _DEPTH_CAMERA, _CAMERAS["hd"])
        parts = [*(camera.scaled(scale).pixels(place(points)) for camera, place in views), _TO_WORLD(points) / 1000]
        return np.hstack([part.reshape(len(points), -1) for part in parts])

    def write(table: str, rows: Array, lost: Array) -> None:
        lines = (f"{index};{_joined(row, 4)}" for index, row in enumerate(np.where(lost[:, None], 0, rows)))
        write_lines(folder / f"{table}.txt", [_HEADERS[table], *lines])

    # The tracker slips onto the chest and reports that like any good pose.
    head = script.head @ rotvec_to_matrix(np.outer(faults.head_wrong, [np.radians(50), 0, 0]))
    origin = script.origin + np.outer(faults.head_wrong, [0, 250, 0])
    position = _TO_WORLD(to_camera(_HEAD_ORIGIN[None], head, origin))[:, 0] / 1000
    write("head_pose", np.hstack([(_TO_WORLD.rotation @ head @ _HALF_TURN).reshape(-1, 9), position]), faults.head_lost)
    write("eye_tracking", pixels_and_metres(to_camera(EYEBALLS, head, origin)), faults.head_lost)
    if kind == "FT":
        write("ball_tracking", pixels_and_metres(script.target[:, None]), faults.target_lost)
    else:  # the one table that is in the VGA camera's frame
        write("screen_coordinates", np.hstack([script.screen_target, script.target / 1000]), faults.target_lost)


def _write_calibration(path: Path, first_lines: list[str], pose: Rigid) -> None:
    """A camera's or the screen's calibration: its own sections, then its pose in metres."""
    rotation, translation = map(_joined, pose.rotation), map(_joined, pose.translation[:, None] / 1000)
    write_lines(path, [*first_lines, "[R]", *rotation, "[T]", *translation])


def _joined(values: Array, decimals: int = 8) -> str:
    return ";".join(f"{value:.{decimals}f}" for value in values)


def _write_video(
    request: Request, path: Path, script: Script, person: Subject, camera: Camera, ball: Array | None
) -> None:
    rng = request.rng(*path.parts[-2:])
    room = backdrop(camera.size, rng)
    with VideoWriter(path, camera.size, 30, "mpeg4") as video:
        for index in range(request.frames):
            frame = script.picture(index, person, camera, room)
            if ball is not None:
                _draw_ball(frame, camera, ball[index], script.origin[index])
            video.write(add_noise(frame, request.noise_sigma, rng))


def _draw_ball(frame: Array, camera: Camera, ball: Array, face: Array) -> None:
    centre, face_pixel = camera.pixels(np.stack([ball, face]))
    radius, clearance = camera.K[0, 0] * np.array([_BALL_RADIUS / ball[2], _FACE_CLEARANCE / face[2]])
    if np.linalg.norm(centre - face_pixel) > radius + clearance:
        cv2.circle(
            frame, np.round(16 * centre).astype(int).tolist(), round(16 * radius), (240, 130, 30), -1, cv2.LINE_AA, 4
        )


LAYOUT = Layout(
    _write,
    frames=40,
    real_noise_sigma=3,
    subjects=Choice(tuple(str(number) for number in (*range(1, 12), 14, 15, 16, 12, 13)), 3),
    cameras=Choice(tuple(_CAMERAS), 1),
    recordings=Choice(("CS_M", "FT_M", "DS_S", "CS_S", "FT_S", "DS_M"), 3),
)
