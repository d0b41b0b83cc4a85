"""Scripted recordings from a phone's front camera, with a table that `build custom` reads."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep._util.spreadsheet import write_csv
from gazeprep.datasets.custom.columns import GROUPS
from gazeprep.errors import UsageError
from gazeprep.geometry import gaze_to_pitchyaw, matrix_to_rotvec, pitchyaw_to_gaze, pitchyawroll_to_head
from gazeprep.synth import Camera, Light, Subject, VideoWriter, backdrop, locate
from gazeprep.synth.script import Screen, Script, Setup, random_script

FOV = 60.0
FPS = 10
_CAMERA = Camera.from_fov(FOV, 480, 360)
_SEAT, _SWAY = (0, 0, 470), (70, 35, 70)
_DEVICE_CENTRE, _DEVICE_SIZE = np.array([0, 70, 0]), np.array([65, 120, 0])  # an upright phone, just below the lens
_OTHER_TARGETS = 5
_OTHER_DISTANCE = (190, 330)  # mm from the device's centre
_DWELL = (1.0, 4.0)  # seconds on one target
# Seconds between two events, and the length of one.
_BLINKS, _HIDING = ((2.0, 6.0), (0.1, 0.25)), ((6.0, 14.0), (0.8, 2.0))
# The visibility column's categories, and the hand that causes each. The last one leaves the picture instead.
_HIDDEN = {"no_mouth": "mouth", "one_eye": "left_eye", "no_eyes": "eyes", "no_face": None}
_WHOLE = "whole_face"


@dataclass(frozen=True)
class Recording:
    """One person's video of N frames.

    Attributes:
        script: In the camera frame. Its `target` is where the eyeballs point.
        eye_contact: Whether the person looks at the device (N,), be the eyes seen or not.
        visibility: How much of the face shows (N,), as the table's column of that name words it.
    """

    script: Script
    eye_contact: Array
    visibility: Array


def write_recordings(
    out: str | os.PathLike[str], people: int = 6, seconds: float = 60, seed: int = 0, bias_degrees: float = 6.0
) -> Path:
    """Write a video per person, who looks in turn at the phone and around it.

    Args:
        out: A new or empty folder.
        people: How many people.
        seconds: The length of each video.
        seed: Chooses the people and what they do.
        bias_degrees: By how much the eyes are drawn turned from where they look, give or take 2° per person, as real
            eyes' optical axes are. Any estimate from the pictures inherits that bias.

    Returns:
        The path of the table of labels.
    """
    return _write(
        out, people, seed, lambda rng: random_recording(rng, round(seconds * FPS), bias_degrees), labelled_gaze=False
    )


def write_gaze_samples(out: str | os.PathLike[str], people: int = 60, frames: int = 80, seed: int = 0) -> Path:
    """Write independent frames with their gaze, all around the camera, to train a model on.

    Args:
        out: A new or empty folder.
        people: How many people. Each gets one video.
        frames: How many frames each video has.
        seed: Chooses the people and what they do.

    Returns:
        The path of the table of labels.
    """
    setup = Setup(Screen((1000, 1000), (1000, 1000), (0, 40, 0)), _SEAT, _SWAY, (22, 28, 10))

    def make_recording(rng: np.random.Generator) -> Recording:
        return Recording(random_script(rng, setup, frames), np.full(frames, np.nan), np.full(frames, _WHOLE))

    return _write(out, people, seed, make_recording, labelled_gaze=True)


def random_recording(rng: np.random.Generator, frames: int, bias_degrees: float) -> Recording:
    """Make up `frames` frames of one person's looks, blinks and hiding. `write_recordings` explains the bias."""
    turn = 2 * np.pi * (np.arange(_OTHER_TARGETS) + rng.uniform()) / _OTHER_TARGETS
    ring = np.stack([np.cos(turn), np.sin(turn), np.zeros_like(turn)], axis=1)
    others = _DEVICE_CENTRE + ring * rng.uniform(*_OTHER_DISTANCE, (_OTHER_TARGETS, 1))
    centre, contact = np.empty((frames, 3)), np.empty(frames, bool)
    start, at_device = 0, rng.uniform() < 0.5
    while start < frames:
        dwell = slice(start, start + round(rng.uniform(*_DWELL) * FPS))
        centre[dwell], contact[dwell] = _DEVICE_CENTRE if at_device else rng.choice(others), at_device
        start = dwell.stop
        at_device = not at_device and rng.uniform() < 0.75
    fixations = np.repeat(rng.uniform(-0.5, 0.5, (frames, 3)), FPS // 3, axis=0)[:frames]
    target = centre + fixations * np.where(contact[:, None], _DEVICE_SIZE, [80, 80, 0])

    origin = np.add(_SEAT, _SWAY * _smooth_paths(rng, frames))
    gaze = gaze_to_pitchyaw(target - origin)
    # The head follows the eyes halfway and late, and moves on its own as well.
    lag = np.maximum(np.arange(frames)[:, None] - np.arange(FPS // 2), 0)
    angles = np.radians([16, 20, 8]) * _smooth_paths(rng, frames)
    angles[:, :2] += (gaze[lag].mean(axis=1) + gaze_to_pitchyaw(-origin)) / 2
    bias = np.radians([0, bias_degrees] + rng.uniform(-2, 2, 2) * bool(bias_degrees))
    drawn = origin + pitchyaw_to_gaze(gaze + bias) * np.linalg.norm(target - origin, axis=1, keepdims=True)

    blink, visibility = np.zeros(frames), np.full(frames, _WHOLE, object)
    for event in _events(rng, frames, *_BLINKS):
        blink[event] = 1
    for number, event in enumerate(_events(rng, frames, *_HIDING), int(rng.integers(len(_HIDDEN)))):
        visibility[event] = list(_HIDDEN)[number % len(_HIDDEN)]
    script = Script(
        pitchyawroll_to_head(angles), origin, drawn, np.full((frames, 2), np.nan), blink, [Light.random(rng)] * frames
    )
    return Recording(script, contact, visibility)


def _smooth_paths(rng: np.random.Generator, frames: int) -> Array:
    """Three smooth paths between -1 and 1."""
    knots = np.arange(0, frames + 2 * FPS, 2 * FPS)
    return np.stack([np.interp(np.arange(frames), knots, rng.uniform(-1, 1, len(knots))) for _ in range(3)], axis=1)


def _events(
    rng: np.random.Generator, frames: int, pause: tuple[float, float], length: tuple[float, float]
) -> Iterator[slice]:
    """The frames of each event, where the seconds before one lie in `pause` and its own in `length`."""
    stop = 0
    while (start := stop + round(rng.uniform(*pause) * FPS)) < frames:
        stop = start + round(rng.uniform(*length) * FPS)
        yield slice(start, stop)


def _write(
    out: str | os.PathLike[str],
    people: int,
    seed: int,
    make_recording: Callable[[np.random.Generator], Recording],
    labelled_gaze: bool,
) -> Path:
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty")
    rows = []
    for person in range(people):
        entropy, name = [seed, person, int(labelled_gaze)], f"s{seed}p{person:02d}"
        rng, subject = np.random.default_rng([*entropy, 1]), Subject(entropy)
        recording = make_recording(rng)
        script = recording.script
        _write_video(folder / f"{name}.mp4", recording, subject, backdrop(_CAMERA.size, rng))
        keypoints = _CAMERA.pixels(locate(subject, script.head, script.origin).keypoints).reshape(-1, 12)
        face = np.hstack([keypoints, matrix_to_rotvec(script.head), script.origin]).round(5)
        face[recording.visibility == "no_face"] = np.nan
        labels = (
            script.target.round(2)
            if labelled_gaze
            else np.stack([recording.eye_contact * 1, recording.visibility], axis=1)
        )
        rows += [[f"{name}.mp4", name, frame, FOV, *face[frame], *labels[frame]] for frame in range(len(face))]
    header = ["path", "subject", "frame", "fov_deg", *GROUPS["keypoints"], *GROUPS["head_rotvec"], *GROUPS["origin"]]
    header += GROUPS["target"] if labelled_gaze else ("eye_contact", "visibility")
    write_csv(folder / "labels.csv", header, rows)
    return folder / "labels.csv"


def _write_video(path: Path, recording: Recording, subject: Subject, room: Array) -> None:
    with VideoWriter(path, _CAMERA.size, FPS) as video:
        for frame, visibility in enumerate(recording.visibility):
            hand = _HIDDEN.get(visibility)
            video.write(
                room if visibility == "no_face" else recording.script.picture(frame, subject, _CAMERA, room, hand)
            )
