"""What a subject does in front of a screen, frame by frame."""

from dataclasses import dataclass, replace

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import (
    gaze_to_pitchyaw,
    norm_rotation,
    pitchyaw_to_gaze,
    pitchyawroll_to_head,
    rotate,
    rotvec_to_matrix,
)
from gazeprep.geometry.screen import FACING_THE_VIEWER
from gazeprep.synth.camera import Camera
from gazeprep.synth.renderer import Light, render
from gazeprep.synth.subject import Subject

_EYE_RANGE = np.radians([22, 27])  # pitch and yaw of the eyes in the head, to either side
_FAULT_CYCLE = 150  # ticks after which the faults repeat


@dataclass(frozen=True)
class Rigid:
    """The motion p -> rotation · p + translation.

    Attributes:
        rotation: A matrix (3, 3).
        translation: Millimetres (3,).
    """

    rotation: Array
    translation: Array

    @classmethod
    def camera_at(cls, position: tuple[float, ...] | Array, aim: tuple[float, ...] | Array) -> "Rigid":
        """From the room to an upright camera that stands at `position` and looks at `aim`."""
        rotation = norm_rotation(np.subtract(aim, position, dtype=float), np.eye(3))
        return cls(rotation, -rotation @ position)

    def __call__(self, points: Array) -> Array:
        """Move points (..., 3)."""
        return points @ self.rotation.T + self.translation

    def after(self, first: "Rigid") -> "Rigid":
        """The motion that applies `first`, then this one."""
        return Rigid(self.rotation @ first.rotation, self(first.translation))

    def inverse(self) -> "Rigid":
        """The motion that undoes this one."""
        return Rigid(self.rotation.T, -self.translation @ self.rotation)

    def matrix(self) -> Array:
        """The homogeneous matrix (4, 4)."""
        return np.vstack([np.column_stack([self.rotation, self.translation]), [0, 0, 0, 1]])


@dataclass(frozen=True)
class Screen:
    """A flat screen in the room.

    Its own frame starts at the top left corner: x right and y down as the viewer sees it, z away from the viewer.

    Attributes:
        pixels: Its width and height in pixels.
        millimetres: Its width and height in millimetres.
        centre: Its centre in the room, in millimetres.
        tilt: A rotation vector in radians, from facing straight into the room.
    """

    pixels: tuple[int, int]
    millimetres: tuple[float, float]
    centre: tuple[float, float, float]
    tilt: tuple[float, float, float] = (0, 0, 0)

    @property
    def mm_per_pixel(self) -> Array:
        """A pixel's width and height (2,)."""
        return np.divide(self.millimetres, self.pixels)

    @property
    def to_room(self) -> Rigid:
        """The motion from millimetres of its own frame to the room."""
        rotation = rotvec_to_matrix(np.array(self.tilt, float)) @ FACING_THE_VIEWER
        return Rigid(rotation, self.centre - rotation[:, :2] @ self.millimetres / 2)

    def points(self, pixels: Array) -> Array:
        """Screen pixels (..., 2) to points (..., 3) of the room."""
        return self.to_room(np.insert(pixels * self.mm_per_pixel, 2, 0, axis=-1))

    def hit(self, origin: Array, gaze: Array) -> Array:
        """The pixels (N, 2) at which rays of the room, from `origin` (N, 3) along `gaze` (N, 3), meet its plane."""
        start, step = self.to_room.inverse()(origin), gaze @ self.to_room.rotation
        return (start - step * start[:, 2:] / step[:, 2:])[:, :2] / self.mm_per_pixel


@dataclass(frozen=True)
class Setup:
    """A screen and a seat in a room, whose axes are like those of a camera that faces the subject.

    Attributes:
        screen: What the subject looks at.
        seat: The face's mean position, in millimetres.
        sway: How far the face moves to either side along each axis, in millimetres.
        turn: The head's pitch, yaw and roll to either side of facing the screen, in degrees.
    """

    screen: Screen
    seat: tuple[float, float, float]
    sway: tuple[float, float, float]
    turn: tuple[float, float, float]


@dataclass(frozen=True)
class Script:
    """A subject's pose and gaze in each of N frames, in the room's frame or in a camera's.

    Attributes:
        head: Rotations (N, 3, 3) from the head frame.
        origin: The face's centre (N, 3) in millimetres.
        target: The point (N, 3) that the eyes look at, in millimetres.
        screen_target: That point (N, 2) in whole pixels of the screen.
        blink: From 0 (open) to 1 (shut) (N,).
        lights: Each frame's light.
    """

    head: Array
    origin: Array
    target: Array
    screen_target: Array
    blink: Array
    lights: list[Light]

    def seen_from(self, to_camera: Rigid) -> "Script":
        """The same script in a camera's frame, given the motion from the room to that camera."""
        return replace(
            self,
            head=to_camera.rotation @ self.head,
            origin=to_camera(self.origin),
            target=to_camera(self.target),
            lights=[replace(light, direction=tuple(to_camera.rotation @ light.direction)) for light in self.lights],
        )

    def picture(
        self, index: int, subject: Subject, camera: Camera, background: Array, cover: str | None = None
    ) -> Array:
        """Frame `index` of a script in the camera's frame, in RGB. The other arguments are `render`'s."""
        pose = self.head[index], self.origin[index], self.target[index], self.lights[index]
        return render(subject, camera, *pose, blink=self.blink[index], cover=cover, background=background)


@dataclass(frozen=True)
class Faults:
    """When things go wrong in a recording, as masks (N,) over its frames.

    Attributes:
        blink: The eyes are shut.
        target_lost: The tracker has no target.
        looks_away: The subject does not look at the target.
        head_lost: The tracker has no head pose.
        head_wrong: The tracker reports a wrong head pose.
    """

    blink: Array
    target_lost: Array
    looks_away: Array
    head_lost: Array
    head_wrong: Array

    @classmethod
    def at(cls, ticks: Array, independent: bool) -> "Faults":
        """The faults of frames at `ticks` (N,), which count 30ths of a second. `independent` frames have none.

        No fault falls on a multiple of 5, so that the usual strides keep every row.
        """
        tick = np.full(len(ticks), -1) if independent else ticks % _FAULT_CYCLE
        return cls(
            blink=np.isin(tick, (6, 7, 8)),
            target_lost=tick == 11,
            looks_away=np.isin(tick, (13, 14)),
            head_lost=np.isin(tick, (16, 17)),
            head_wrong=np.isin(tick, (18, 19)),
        )


def random_script(rng: np.random.Generator, setup: Setup, frames: int, period: int = 1, jumps: bool = False) -> Script:
    """Make up what a subject does before a screen.

    Args:
        rng: The source of randomness.
        setup: The room.
        frames: How many frames.
        period: Frames from one random pose and target to the next, with smooth motion between. With 1, the frames are
            independent, and each has its own light.
        jumps: Whether the target jumps to its next place, and does not glide.

    Returns:
        A script in the room's frame, without blinks.
    """
    keys = _random_keyframes(rng, setup, frames // period + 2, _EYE_RANGE)
    if period > 1:  # a calm start keeps the mean gaze of even a short clip near the face's direction, as checks expect
        keys[:1] = _random_keyframes(rng, setup, 1, _EYE_RANGE / 2)
    before, phase = np.divmod(np.arange(frames), period)
    blend = np.repeat((1 - np.cos(np.pi * phase / period))[:, None] / 2, keys.shape[1], axis=1)
    if jumps:
        blend[:, 6:] = blend[:, 6:].round()
    angles, origin, pixels = np.split(keys[before] + blend * (keys[before + 1] - keys[before]), [3, 6], axis=1)
    lights = [Light.random(rng) for _ in range(frames)] if period == 1 else [Light.random(rng)] * frames
    pixels = pixels.round()
    return Script(pitchyawroll_to_head(angles), origin, setup.screen.points(pixels), pixels, np.zeros(frames), lights)


def _random_keyframes(rng: np.random.Generator, setup: Setup, count: int, eye_range: Array) -> Array:
    """Rows (count, 8) of head angles, origin and screen pixel. Gazes that miss the screen are dropped."""
    keys = np.empty((0, 8))
    while len(keys) < count:
        origin = setup.seat + setup.sway * rng.uniform(-1, 1, (256, 3))
        angles = np.radians(setup.turn) * rng.uniform(-1, 1, (256, 3))
        angles[:, :2] += gaze_to_pitchyaw(setup.screen.centre - origin)
        gaze = rotate(pitchyawroll_to_head(angles), pitchyaw_to_gaze(eye_range * rng.uniform(-1, 1, (256, 2))))
        pixels = setup.screen.hit(origin, gaze)
        on_screen = ((pixels >= 1) & (pixels + 1 <= setup.screen.pixels)).all(axis=1)
        keys = np.vstack([keys, np.hstack([angles, origin, pixels])[on_screen]])
    return keys[:count]
