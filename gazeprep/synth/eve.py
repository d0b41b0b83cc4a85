"""EVE's raw layout. The room's origin is the centre of the screen.

As in the real release, videos are 1080p H.264 with B-frames, at 60 and 30 frames a second, with face and eye videos
beside them. The HDF5 files have all 28 keys, but none for gaze in the test split. Time stamps are nanoseconds.

Of the `script.Faults`, a blink or a lost target marks the gaze invalid, and a lost head marks the face invalid. Invalid
rows hold zeros.

Unlike in the real release, the screen video is a dot, the mouse file is empty, and all cameras agree exactly.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import h5py
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.manifest import load_manifest
from gazeprep.geometry import gaze_to_pitchyaw, head_to_pitchyaw, matrix_to_rotvec, norm_rotation, norm_warp, rotate
from gazeprep.synth import Camera, Subject, VideoWriter, add_noise, backdrop, locate
from gazeprep.synth.request import Choice, Layout, Request, Task, write_lines
from gazeprep.synth.script import Faults, Rigid, Screen, Script, Setup, random_script

_SCREEN = Screen((1920, 1080), (553.0, 311.0), (0, 0, 0))
_SETUP = Setup(_SCREEN, (0, 0, 620), (80, 30, 50), (12, 20, 8))
_CAMERAS = {  # focal length, position, frames per second
    "webcam_c": (1420, (0, -185, 15), 30),
    "basler": (1781, (-6, 270, 10), 60),
    "webcam_l": (1450, (265, -180, 15), 30),
    "webcam_r": (1480, (-265, -180, 15), 30),
}
_SCRIPT_FPS = 60
_PATCHES = {"face": (1200, 256), "left": (1800, 128), "right": (1800, 128)}  # focal length and size, at 600 mm
_FIRST_STAMP_NS = 1_580_000_000 * 10**9
_STIMULI = ("image_MIT-i{}", "video_Wikimedia-Synthetic{}.org", "wikipedia_wikipedia-random{}")
_CLIPS = tuple(f"step{7 + 2 * n:03d}_{_STIMULI[n % 3].format(1000 + n)}" for n in range(60))
_TRAIN, _VAL, _TEST = (load_manifest("eve").splits[split] for split in ("train", "val", "test"))


def _write(request: Request) -> Iterator[Task]:
    frames = 2 * request.frames
    faults = Faults.at(np.arange(frames) // 2, request.independent)
    for subject in request.subjects:
        person = request.person(subject)
        for clip in request.recordings:
            folder = request.root / subject / clip
            folder.mkdir(parents=True)
            period = 1 if request.independent else 36
            script = random_script(request.rng(subject, clip), _SETUP, frames, period, jumps="_video_" not in clip)
            script = replace(script, blink=1.0 * faults.blink)
            for name in request.cameras:
                focal, position, fps = _CAMERAS[name]
                rng = request.rng(subject, name)
                camera = Camera.pinhole(focal, tuple(rng.uniform((945, 520), (975, 580))), (1920, 1080))
                camera = camera.scaled(request.scale)
                placement = Rigid.camera_at(position, _SETUP.seat + rng.uniform(-15, 15, 3))
                seen = script.seen_from(placement)
                groups = _groups(seen, person, camera, faults, labelled=subject not in _TEST)
                _write_hdf5(folder / f"{name}.h5", camera, placement, groups, _SCRIPT_FPS // fps)
                _write_stamps(folder / f"{name}.timestamps.txt", frames * fps // _SCRIPT_FPS, fps)
                warps = {part: groups[f"{part}_W"][0] for part in _PATCHES}
                yield partial(_write_videos, request, folder, name, seen, person, camera, warps)
            yield partial(_write_screen, folder, script.screen_target[::2], request.scale)


def _groups(
    script: Script, person: Subject, camera: Camera, faults: Faults, labelled: bool
) -> dict[str, tuple[Array, Array]]:
    """Each HDF5 group's data and validity."""
    features = locate(person, script.head, script.origin)
    tracked = ~faults.head_lost
    measured = ~(faults.blink | faults.target_lost)
    groups = {
        "facial_landmarks": (camera.pixels(features.landmarks), tracked),
        "head_rvec": (matrix_to_rotvec(script.head)[..., None], tracked),
        "head_tvec": (features.nose_tip[..., None], tracked),
    }
    origins = {"face": script.origin, "right": features.eyes[:, 0], "left": features.eyes[:, 1]}
    for part, (focal, size) in _PATCHES.items():
        origin = origins[part]
        rotation = norm_rotation(origin, script.head)
        groups[f"{part}_o"] = origin, tracked
        groups[f"{part}_R"] = rotation, tracked
        groups[f"{part}_W"] = norm_warp(origin, rotation, camera.K, focal, 600, (size, size)), tracked
        groups[f"{part}_h"] = head_to_pitchyaw(rotation @ script.head), tracked
        if labelled:
            groups[f"{part}_g_tobii"] = gaze_to_pitchyaw(rotate(rotation, script.target - origin)), tracked & measured
            groups[f"{part}_PoG_tobii"] = script.screen_target, measured
            if part != "face":
                groups[f"{part}_p"] = np.full(len(origin), 2 * person.pupil_radius), measured
    return groups


def _write_hdf5(
    path: Path, camera: Camera, placement: Rigid, groups: dict[str, tuple[Array, Array]], step: int
) -> None:
    screen_to_camera = placement.after(_SCREEN.to_room)
    constants = {
        "camera_matrix": camera.K,
        "camera_transformation": screen_to_camera.matrix(),
        "inv_camera_transformation": screen_to_camera.inverse().matrix(),
        "millimeters_per_pixel": _SCREEN.mm_per_pixel,
        "pixels_per_millimeter": 1 / _SCREEN.mm_per_pixel,
    }
    with h5py.File(path, "w") as file:
        for name, value in constants.items():
            file[name] = value.astype(np.float32)
        for name, (data, valid) in groups.items():
            stored = data.astype(np.float32)
            stored[~valid] = 0
            file[f"{name}/data"], file[f"{name}/validity"] = stored[::step], valid[::step]


def _write_stamps(path: Path, frames: int, fps: int) -> None:
    write_lines(path, (str(_FIRST_STAMP_NS + index * 10**9 // fps) for index in range(frames)))


def _write_videos(
    request: Request, folder: Path, name: str, script: Script, person: Subject, camera: Camera, warps: dict[str, Array]
) -> None:
    rng, fps = request.rng(*folder.parts[-2:], name), _CAMERAS[name][2]
    room = backdrop(camera.size, rng)
    with (
        VideoWriter(folder / f"{name}.mp4", camera.size, fps) as full,
        VideoWriter(folder / f"{name}_face.mp4", (256, 256), fps) as face,
        VideoWriter(folder / f"{name}_eyes.mp4", (256, 128), fps) as eyes,
    ):
        for index in range(0, len(script.head), _SCRIPT_FPS // fps):
            frame = add_noise(script.picture(index, person, camera, room), request.noise_sigma, rng)
            patches = {
                part: cv2.warpPerspective(frame, warps[part][index], (size, size))
                for part, (_, size) in _PATCHES.items()
            }
            full.write(frame)
            face.write(patches["face"])
            eyes.write(np.hstack([patches["right"], patches["left"]]))


def _write_screen(folder: Path, targets: Array, scale: float) -> None:
    """The stimulus is a dot at the point of gaze, and the mouse is never moved."""
    _write_stamps(folder / "screen.timestamps.txt", len(targets), 30)
    (folder / "screen.mouse.txt").touch()
    scaled = Camera(np.eye(3), _SCREEN.pixels).scaled(scale).size
    for name, (width, height) in (("screen.mp4", scaled), ("screen.128x72.mp4", (128, 72))):
        with VideoWriter(folder / name, (width, height)) as video:
            for dot in (targets * width / _SCREEN.pixels[0]).astype(int).tolist():
                video.write(cv2.circle(np.zeros((height, width, 3), np.uint8), dot, width // 64, (255, 255, 255), -1))


LAYOUT = Layout(
    _write,
    frames=30,
    real_noise_sigma=1.1,
    subjects=Choice((_TRAIN[0], _VAL[0], _TEST[0], *_TRAIN[1:], *_VAL[1:], *_TEST[1:]), 3),
    cameras=Choice(tuple(_CAMERAS), len(_CAMERAS)),
    recordings=Choice(_CLIPS, 1),
)
