"""What a subject does in front of a screen, frame by frame."""

from dataclasses import dataclass, replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import (
    gaze_to_pitchyaw,
    norm_rotation,
    pitchyaw_to_gaze,
    pitchyaw_to_head,
    rotate,
    rotvec_to_matrix,
)
from gazeprep.synth.camera import Camera
from gazeprep.synth.renderer import Light, render
from gazeprep.synth.subject import Subject

_EYE_RANGE = np.radians([22, 27])  # pitch and yaw of the eyes in the head, to either side
_FACING_THE_ROOM = np.diag([-1.0, 1.0, -1.0])


@dataclass(frozen=True)
class Rigid:
    """p -> rotation · p + translation."""

    rotation: Array
    translation: Array

    @classmethod
    def camera_at(cls, position: tuple[float, ...] | Array, aim: tuple[float, ...] | Array) -> "Rigid":
        """From the room to an upright camera that stands at `position` and looks at `aim`."""
        rotation = norm_rotation(np.subtract(aim, position, dtype=float), np.eye(3))
        return cls(rotation, -rotation @ position)

    def __call__(self, points: Array) -> Array:
        return points @ self.rotation.T + self.translation

    def after(self, first: "Rigid") -> "Rigid":
        return Rigid(self.rotation @ first.rotation, self(first.translation))

    def inverse(self) -> "Rigid":
        return Rigid(self.rotation.T, -self.translation @ self.rotation)

    def matrix(self) -> Array:
        return np.vstack([np.column_stack([self.rotation, self.translation]), [0, 0, 0, 1]])


@dataclass(frozen=True)
class Screen:
    """Its own frame starts at the top left corner: x right and y down as the viewer sees it, z away from the viewer."""

    pixels: tuple[int, int]
    millimetres: tuple[float, float]
    centre: tuple[float, float, float]  # in the room
    tilt: tuple[float, float, float] = (0, 0, 0)  # a rotation vector

    @property
    def mm_per_pixel(self) -> Array:
        return np.divide(self.millimetres, self.pixels)

    @property
    def to_room(self) -> Rigid:
        rotation = rotvec_to_matrix(np.array(self.tilt, float)) @ _FACING_THE_ROOM
        return Rigid(rotation, self.centre - rotation[:, :2] @ self.millimetres / 2)

    def points(self, pixels: Array) -> Array:
        return self.to_room(np.insert(pixels * self.mm_per_pixel, 2, 0, axis=-1))

    def hit(self, origin: Array, gaze: Array) -> Array:
        """The pixels at which rays (N, 3) of the room meet the screen's plane."""
        start, step = self.to_room.inverse()(origin), gaze @ self.to_room.rotation
        return (start - step * start[:, 2:] / step[:, 2:])[:, :2] / self.mm_per_pixel


@dataclass(frozen=True)
class Stage:
    """A room, with axes like those of a camera that faces the subject."""

    screen: Screen
    seat: tuple[float, float, float]  # the face's mean position
    sway: tuple[float, float, float]  # how far it strays to either side
    turn: tuple[float, float, float]  # pitch, yaw and roll to either side of facing the screen, in degrees


@dataclass(frozen=True)
class Script:
    head: Array  # (N, 3, 3)
    origin: Array  # (N, 3)
    target: Array  # (N, 3)
    screen_target: Array  # (N, 2), whole pixels
    blink: Array  # (N,)
    lights: list[Light]

    def seen_from(self, to_camera: Rigid) -> "Script":
        return replace(
            self,
            head=to_camera.rotation @ self.head,
            origin=to_camera(self.origin),
            target=to_camera(self.target),
            lights=[replace(light, direction=tuple(to_camera.rotation @ light.direction)) for light in self.lights],
        )

    def picture(self, index: int, subject: Subject, camera: Camera, background: Array) -> Array:
        pose = self.head[index], self.origin[index], self.target[index]
        return render(subject, camera, *pose, self.lights[index], blink=self.blink[index], background=background)


def draw_script(rng: np.random.Generator, stage: Stage, frames: int, period: int = 1, jumps: bool = False) -> Script:
    """A fresh pose and target every `period` frames, with smooth motion between them unless the target `jumps`.

    With a period of 1 the frames are independent, and each has its own light.
    """
    keys = _draw_keys(rng, stage, frames // period + 2, _EYE_RANGE)
    if period > 1:  # a calm start keeps the mean gaze of even a short clip near the face's direction, as checks expect
        keys[:1] = _draw_keys(rng, stage, 1, _EYE_RANGE / 2)
    before, phase = np.divmod(np.arange(frames), period)
    blend = np.repeat((1 - np.cos(np.pi * phase / period))[:, None] / 2, keys.shape[1], axis=1)
    if jumps:
        blend[:, 6:] = blend[:, 6:].round()
    angles, origin, pixels = np.split(keys[before] + blend * (keys[before + 1] - keys[before]), [3, 6], axis=1)
    lights = [Light.random(rng) for _ in range(frames)] if period == 1 else [Light.random(rng)] * frames
    pixels = pixels.round()
    return Script(_head(angles), origin, stage.screen.points(pixels), pixels, np.zeros(frames), lights)


def _draw_keys(rng: np.random.Generator, stage: Stage, count: int, eye_range: Array) -> Array:
    """Rows of head angles, origin and screen pixel. Head and eyes are drawn apart; misses are dropped."""
    keys = np.empty((0, 8))
    while len(keys) < count:
        origin = stage.seat + stage.sway * rng.uniform(-1, 1, (256, 3))
        angles = np.radians(stage.turn) * rng.uniform(-1, 1, (256, 3))
        angles[:, :2] += gaze_to_pitchyaw(stage.screen.centre - origin)
        gaze = rotate(_head(angles), pitchyaw_to_gaze(eye_range * rng.uniform(-1, 1, (256, 2))))
        pixels = stage.screen.hit(origin, gaze)
        on_screen = ((pixels >= 1) & (pixels + 1 <= stage.screen.pixels)).all(axis=1)
        keys = np.vstack([keys, np.hstack([angles, origin, pixels])[on_screen]])
    return keys[:count]


def _head(angles: Array) -> Array:
    return pitchyaw_to_head(angles[:, :2]) @ rotvec_to_matrix(angles * [0, 0, 1])
