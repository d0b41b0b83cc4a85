"""EYEDIAP's raw layout, without the depth stream. The room is the VGA camera's frame."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError
from gazeprep.geometry import rotvec_to_matrix
from gazeprep.media.writing import VideoWriter
from gazeprep.synth.camera import Camera
from gazeprep.synth.faults import Faults
from gazeprep.synth.noise import add_noise
from gazeprep.synth.renderer import backdrop, to_camera
from gazeprep.synth.request import Choice, Layout, Request, Task
from gazeprep.synth.script import Rigid, Screen, Script, Stage, draw_script
from gazeprep.synth.shape import EYEBALLS
from gazeprep.synth.subject import Subject

_HALF_TURN = np.diag([1.0, -1.0, -1.0])
_TO_WORLD = Rigid(_HALF_TURN, np.array([0, 0, 1000.0]))
_HEAD_ORIGIN = EYEBALLS.mean(axis=0) + np.array([0, 35, 85])  # the tracker's, deep inside the head
_CAMERAS = {
    "vga": (Camera.pinhole(522.3, (323.7, 269.1), (640, 480)), Rigid(np.eye(3), np.zeros(3))),
    "hd": (Camera.pinhole(1950, (955.2, 546.8), (1920, 1080)), Rigid.camera_at((170, 70, 30), (0, -30, 950))),
}
_DEPTH_CAMERA = Camera.pinhole(585, (319.5, 239.5), (640, 480)), Rigid(np.eye(3), np.array([25.0, 0, 0]))
_SCREEN = Screen((1680, 1050), (640.0, 400.0), (0, -230, 40), (0.05, 0, 0))
_SCREEN_STAGE = Stage(_SCREEN, (0, -60, 820), (90, 20, 50), (14, 22, 9))
_BALL_PLANE = Screen((760, 560), (760.0, 560.0), (0, -20, 680))
_BALL_STAGE = Stage(_BALL_PLANE, (0, -30, 1120), (90, 20, 50), (14, 25, 9))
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
    _write_screen_calibration(request.root / "Metadata" / "ScreenCalibration" / "screen_calibration.txt")
    (participants := request.root / "Metadata" / "Participants").mkdir()
    for subject in request.subjects:
        np.savetxt(participants / f"eyes_position_{subject}.txt", (EYEBALLS - _HEAD_ORIGIN) @ _HALF_TURN / 1000, "%.4f")
        person = request.person(subject)
        names = [
            f"{subject}_{condition}_{recording}"
            for recording in request.recordings
            for condition, took_part in (("A", subject not in ("12", "13")), ("B", int(subject) >= 12))
            if took_part and (condition == "A" or recording.startswith("FT"))
        ]
        if not names:
            raise UsageError(f"EYEDIAP's participant {subject} has FT recordings only: add one to the recordings")
        for name in names:
            yield from _write_recording(request, name, person)


def _write_recording(request: Request, name: str, person: Subject) -> Iterator[Task]:
    _, _, kind, motion = name.split("_")
    stage = _BALL_STAGE if kind == "FT" else _SCREEN_STAGE
    if motion == "S":
        stage = replace(stage, sway=(6, 4, 6), turn=(2, 2, 2))
    period = 1 if request.independent else _PERIODS[kind]
    script = draw_script(request.rng(name), stage, request.frames, period, jumps=kind == "DS")
    faults = Faults.at(np.arange(request.frames), request.independent)
    folder = request.root / "Data" / name
    folder.mkdir(parents=True)
    _write_tables(folder, script, faults, kind, request.scale)

    acted = script
    if kind != "DS":  # DS has no gaze state to own up to these
        acted = replace(
            script, blink=1.0 * faults.blink, target=script.target + np.outer(faults.looks_away, [300, 0, 0])
        )
        states = np.select([faults.blink, faults.looks_away], ["BK", "NL"], "OK")
        path = request.root / "Annotations" / "GazeState" / "GazeStateExport" / "Data" / name / "gaze_state.txt"
        _write_lines(path, [f"{index}\t{state}" for index, state in enumerate(states)])
    for camera_name, (full_size, placement) in _CAMERAS.items():
        camera = full_size.scaled(request.scale)
        _write_calibration(folder / f"rgb_{camera_name}_calibration.txt", camera, placement)
        if camera_name in request.cameras:
            path, ball = folder / f"rgb_{camera_name}.mov", placement(script.target) if kind == "FT" else None
            yield partial(_write_video, request, path, acted.seen_from(placement), person, camera, ball)


def _write_tables(folder: Path, script: Script, faults: Faults, kind: str, scale: float) -> None:
    def everywhere(points: Array) -> Array:
        """Room points (N, P, 3) as pixels of the three cameras, then as metres in the world."""
        views = (_CAMERAS["vga"], _DEPTH_CAMERA, _CAMERAS["hd"])
        parts = [*(camera.scaled(scale).pixels(place(points)) for camera, place in views), _TO_WORLD(points) / 1000]
        return np.hstack([part.reshape(len(points), -1) for part in parts])

    def write(table: str, rows: Array, lost: Array) -> None:
        lines = (f"{index};{_joined(row, 4)}" for index, row in enumerate(np.where(lost[:, None], 0, rows)))
        _write_lines(folder / f"{table}.txt", [_HEADERS[table], *lines])

    # The tracker slips onto the chest and reports that as calmly as a good pose.
    head = script.head @ rotvec_to_matrix(np.outer(faults.head_wrong, [np.radians(50), 0, 0]))
    origin = script.origin + np.outer(faults.head_wrong, [0, 250, 0])
    position = _TO_WORLD(to_camera(_HEAD_ORIGIN[None], head, origin))[:, 0] / 1000
    write("head_pose", np.hstack([(_TO_WORLD.rotation @ head @ _HALF_TURN).reshape(-1, 9), position]), faults.head_lost)
    write("eye_tracking", everywhere(to_camera(EYEBALLS, head, origin)), faults.head_lost)
    if kind == "FT":
        write("ball_tracking", everywhere(script.target[:, None]), faults.target_lost)
    else:  # the one table that is in the VGA camera's frame
        write("screen_coordinates", np.hstack([script.screen_target, script.target / 1000]), faults.target_lost)


def _write_calibration(path: Path, camera: Camera, placement: Rigid) -> None:
    lines = ["[resolution]", "{};{}".format(*camera.size), "[intrinsics]", *map(_joined, camera.K)]
    _write_lines(path, lines + _pose_lines(_TO_WORLD.after(placement.inverse())))


def _write_screen_calibration(path: Path) -> None:
    across, down = _SCREEN.mm_per_pixel / 1000
    _write_lines(path, ["[k_x]", f"{across:.9f}", "[k_y]", f"{down:.9f}", *_pose_lines(_SCREEN.to_room)])


def _pose_lines(pose: Rigid) -> list[str]:
    return ["[R]", *map(_joined, pose.rotation), "[T]", *map(_joined, pose.translation[:, None] / 1000)]


def _joined(values: Array, decimals: int = 8) -> str:
    return ";".join(f"{value:.{decimals}f}" for value in values)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), newline="\n")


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
