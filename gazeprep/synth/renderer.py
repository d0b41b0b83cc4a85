"""A subject's picture, and where its features truly are.

Everything is in the camera frame. `head` rotates MPIIFaceGaze's head frame to the camera, and `origin` is the mean of
the six keypoints.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.errors import UsageError
from gazeprep.geometry import fold_radius_squared, unit
from gazeprep.geometry.face_models import KEYPOINTS_OF_68, eye_centres, pose_points
from gazeprep.synth.camera import Camera
from gazeprep.synth.raster import rasterize
from gazeprep.synth.shape import EYEBALLS, FACE_CENTRE, NOSE_TIP_OF_68
from gazeprep.synth.subject import Subject

# What a hand can hide: x1, y1, x2, y2 in the head frame. Sides are the subject's.
COVERS = {
    "mouth": (-60, 38, 60, 120),
    "eyes": (-75, -28, 75, 24),
    "right_eye": (-75, -32, -6, 30),
    "left_eye": (6, -32, 75, 30),
    "right_half": (-90, -70, 0, 120),
    "left_half": (0, -70, 90, 120),
    "face": (-90, -70, 90, 120),
}

_PIXELS_PER_MM = (1.15, 2.2)  # the head is drawn at a resolution within these bounds, then resized into the frame
_NEAREST_MM = 20.0
_RING = np.stack([np.cos(np.linspace(0, 2 * np.pi, 24)), np.sin(np.linspace(0, 2 * np.pi, 24))], axis=-1)


@dataclass(frozen=True)
class Light:
    """One lamp, and ambient light.

    Attributes:
        direction: Toward the lamp, of any length.
        ambient: The share of the light that has no direction.
        colour: The gains of red, green and blue.
        brightness: The gain of all three; 0.3 is dim.
    """

    direction: tuple[float, ...] = (-0.3, -0.45, -0.85)
    ambient: float = 0.45
    colour: tuple[float, ...] = (1.0, 1.0, 1.0)
    brightness: float = 1.0

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Light":
        """An ordinary indoor light, from the camera's side and mostly from above."""
        x, y, ambient, warmth, brightness = rng.uniform((-0.9, -0.8, 0.35, -0.07, 0.7), (0.9, 0.1, 0.6, 0.07, 1.1))
        return cls((x, y, -1.0), ambient, (1 + warmth, 1.0, 1 - warmth), brightness)


@dataclass(frozen=True)
class Features:
    """Points of a posed subject in camera-frame millimetres; `Camera.pixels` finds them in the picture.

    Attributes:
        landmarks: The usual 68 points (..., 68, 3).
        eyeballs: The centres (..., 2, 3) that the subject's right and left eye turn about.
    """

    landmarks: Array
    eyeballs: Array

    @property
    def keypoints(self) -> Array:
        """The eye and mouth corners (..., 6, 3)."""
        return self.landmarks[..., KEYPOINTS_OF_68, :]

    @property
    def eyes(self) -> Array:
        """The midpoints (..., 2, 3) of the corners of the subject's right and left eye."""
        return eye_centres(self.keypoints)

    @property
    def nose_tip(self) -> Array:
        """The tip of the nose (..., 3)."""
        return self.landmarks[..., NOSE_TIP_OF_68, :]


def locate(subject: Subject, head: Array, origin: Array) -> Features:
    """Where a subject's features lie, for head rotations (..., 3, 3) and origins (..., 3) in millimetres."""
    return Features(to_camera(subject.shape.landmarks, head, origin), to_camera(EYEBALLS, head, origin))


def to_camera(points: Array, head: Array, origin: Array) -> Array:
    """Head-frame points (P, 3) in the camera frame (..., P, 3), for `head` (..., 3, 3) and `origin` (..., 3)."""
    return pose_points(points - FACE_CENTRE, np.asarray(head, float), np.asarray(origin, float))


def backdrop(size: tuple[int, int], rng: np.random.Generator) -> Array:
    """An out-of-focus room as an RGB uint8 frame of `size` (width, height)."""
    coarse = rng.uniform(70, 170) + rng.normal(0, 6, 3) + rng.normal(0, 22, (4, 6, 1)) + rng.normal(0, 3, (4, 6, 3))
    smooth = cv2.resize(np.clip(coarse, 0, 255).astype(np.uint8), (96, 64), interpolation=cv2.INTER_CUBIC)
    return cv2.resize(smooth, size)


def render(
    subject: Subject,
    camera: Camera,
    head: Array,
    origin: Array,
    target: Array,
    light: Light | None = None,
    *,
    blink: float = 0.0,
    cover: str | None = None,
    background: Array | None = None,
) -> Array:
    """Take a picture of a subject.

    Args:
        subject: The person.
        camera: The camera, lens included.
        head: The rotation (3, 3) from the head frame to the camera.
        origin: The face's centre (3,) in millimetres.
        target: The point (3,) that both eyes look at, in millimetres.
        light: By default, `Light()`.
        blink: From 0 (open) to 1 (shut).
        cover: What a hand hides: "mouth", "eyes", "left_eye", "right_eye", "left_half", "right_half" or "face".
        background: A frame to draw over, such as a `backdrop` or the picture of a person farther away. It is left
            unchanged. By default, plain grey.

    Returns:
        An RGB uint8 frame (height, width, 3).

    Raises:
        UsageError: The cover is unknown, the background does not fit, or the head is not in front of the camera.
    """
    light = light or Light()
    head, origin, target = (np.asarray(value, float) for value in (head, origin, target))
    width, height = camera.size
    if cover is not None and cover not in COVERS:
        raise UsageError(f"unknown cover {cover!r}: choose from {', '.join(COVERS)}")
    if background is not None and (background.shape != (height, width, 3) or background.dtype != np.uint8):
        raise UsageError(f"the background must be a uint8 RGB frame of {width} x {height}, the camera's size")
    vertices = to_camera(subject.shape.vertices.reshape(-1, 3), head, origin)
    if not (vertices[:, 2].min() > _NEAREST_MM and np.isfinite([*vertices[0], *target]).all()):
        raise UsageError("the head must lie in front of the camera, at a finite pose and target in millimetres")
    frame = np.full((height, width, 3), 120, np.uint8) if background is None else background.copy()
    exposure = np.multiply(light.colour, light.brightness)

    def fill(points: Array, colour: Array) -> None:
        _fill_hull(frame, camera, to_camera(points, head, origin), colour * exposure)

    fill(np.concatenate([_ring(50, 50, 50, 78), _ring(54, 175, 52, 88)]), 0.6 * subject.skin)
    fill(np.concatenate([_ring(62, 150, 56, 92), _ring(175, 200, 70, 96), _ring(200, 650, 90, 96)]), subject.shirt)
    facing = subject.shape.normals.reshape(-1, 3) @ (unit(np.array(light.direction)) @ head)
    shade = light.ambient + 1.1 * (1 - light.ambient) * np.maximum(facing, 0)
    texture = subject.texture((target - origin) @ head + FACE_CENTRE, float(blink))
    _draw_head(frame, camera, subject, vertices, texture, shade, exposure)
    if cover is not None:
        x1, y1, x2, y2 = COVERS[cover]
        corners = np.array([(x, y) for x in (x1 + 15, x2 - 15) for y in (y1 + 15, y2 - 15)])
        outline = (corners[:, None] + 15 * _RING).reshape(-1, 2)
        fill(np.concatenate([np.insert(outline, 2, z, axis=1) for z in (-30, -5)]), 0.8 * subject.skin)
    return frame


def _draw_head(
    frame: Array, camera: Camera, subject: Subject, vertices: Array, texture: Array, shade: Array, exposure: Array
) -> None:
    pixels = np.ascontiguousarray(camera.pixels(vertices).T)
    in_frame = camera.K[0, 0] / vertices[:, 2].mean()  # pixels per millimetre
    zoom = np.clip(in_frame / 2, *_PIXELS_PER_MM) / in_frame
    margin = 2 + 2 / zoom
    low = np.clip(np.floor(pixels.min(axis=1) - margin), 0, camera.size).astype(int)
    high = np.clip(np.ceil(pixels.max(axis=1) + margin), 0, camera.size).astype(int)
    if (high <= low).any():
        return
    window = frame[low[1] : high[1], low[0] : high[0]]
    width, height = np.ceil((high - low) * zoom).astype(int).tolist()
    pixels = (pixels - low[:, None] + 0.5) * ([width, height] / (high - low))[:, None] - 0.5
    triangles = subject.shape.triangles
    if not (seen := _in_view(camera, vertices)).all():
        triangles = triangles[:, seen[triangles].all(axis=0)]
    values = np.vstack([subject.texels, shade])
    (column, row, lit), covered = rasterize(pixels, vertices[:, 2], values, triangles, (width, height))

    colour = cv2.remap(texture, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    gain = cv2.merge([cv2.convertScaleAbs(lit, alpha=160 * channel) for channel in exposure])
    mask = covered.view(np.uint8)
    drawn = cv2.copyTo(cv2.multiply(colour, gain, scale=1 / 160), mask, cv2.resize(window, (width, height)))
    drawn = cv2.GaussianBlur(drawn, (3, 3), 0.55)  # softens the outline, which the rasterizer leaves in steps
    size = window.shape[1::-1]
    drawn = cv2.resize(drawn, size, interpolation=cv2.INTER_AREA if zoom > 1 else cv2.INTER_LINEAR)
    cv2.copyTo(drawn, cv2.resize(cv2.dilate(mask, None), size, interpolation=cv2.INTER_NEAREST), window)


def _ring(half_width: float, y: float, half_depth: float, z: float) -> Array:
    return np.insert(_RING * [half_width, half_depth] + [0, z], 1, y, axis=1)


def _in_view(camera: Camera, points: Array) -> Array:
    """Past its turning point, a lens polynomial would fold points back into the picture."""
    x, y, z = points.T
    return (z > _NEAREST_MM) & (x * x + y * y <= min(fold_radius_squared(tuple(camera.lens)), 100) * z * z)


def _fill_hull(frame: Array, camera: Camera, points: Array, colour: Array) -> None:
    # Parts of the body lie far outside a narrow view, where the lens model means nothing, so they go without it.
    plain = Camera(camera.K, camera.size)
    points = points[_in_view(plain, points)]
    if len(points) >= 3:
        hull = cv2.convexHull(np.round(plain.pixels(points) * 16).astype(np.int32))
        cv2.fillConvexPoly(frame, hull, colour.tolist(), cv2.LINE_AA, 4)
