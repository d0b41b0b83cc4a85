"""A seeded person: a head's shape, and the texture painted on it."""

from collections.abc import Sequence

import cv2
import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import unit
from gazeprep.synth.shape import EYE_HALF_WIDTH, EYEBALLS, MOUTH_HALF_WIDTH, MOUTH_Y, Shape, bump

TEXELS_PER_CELL = 7  # the texture is the vertex grid, enlarged

_EDGE = 0.9  # mm over which a painted edge fades: about a rendered pixel, so that edges do not alias
_SKINS = np.array([(244, 208, 186), (226, 178, 148), (198, 146, 110), (160, 110, 80), (118, 80, 60)])
_HAIRS = np.array([(22, 19, 18), (48, 34, 26), (88, 58, 36), (150, 116, 70), (120, 60, 34), (140, 136, 132)])
_IRISES = np.array([(52, 32, 22), (84, 52, 28), (100, 78, 40), (66, 92, 66), (66, 96, 128), (84, 96, 106)])


class Subject:
    """A person. Making one costs several frames' time, so keep it. Threads may share it.

    Args:
        seed: Anything that `numpy.random.default_rng` takes. The same seed gives the same person.

    Attributes:
        shape: The head's surface and landmarks.
        skin, hair, iris, shirt: RGB colours (3,), from 0 to 255.
        iris_radius, pupil_radius: In millimetres.
        texels: The column and row (2, V) of each of the shape's vertices in the texture.
    """

    def __init__(self, seed: int | Sequence[int] | np.random.Generator = 0) -> None:
        rng = np.random.default_rng(seed)
        self.shape = Shape.random(rng)
        tone = rng.uniform(0, len(_SKINS) - 1)
        self.skin = np.array([np.interp(tone, range(len(_SKINS)), channel) for channel in _SKINS.T])
        self.skin *= rng.uniform(0.97, 1.03, 3)
        self.hair = rng.choice(_HAIRS) * rng.uniform(0.8, 1.15)
        self.iris = rng.choice(_IRISES) * rng.uniform(0.8, 1.1)
        self.iris_radius = float(rng.uniform(5.4, 6.0))
        self.pupil_radius = float(rng.uniform(1.8, 2.6))
        self.shirt = rng.uniform(30, 170, 3)

        rows, columns, _ = self.shape.vertices.shape
        row, column = TEXELS_PER_CELL * np.indices((rows, columns), np.float32)
        self.texels = np.stack([column.ravel(), row.ravel()])  # where each vertex lies in the texture
        row, column = np.indices((int(row.max()) + 1, int(column.max()) + 1), np.float32) / TEXELS_PER_CELL
        surface = cv2.remap(self.shape.vertices.astype(np.float32), column, row, cv2.INTER_LINEAR)
        self._without_eyes = self._paint_head(surface, rng)
        self._eye_patches = []
        for centre in EYEBALLS:
            near = (np.abs(surface - centre) < [EYE_HALF_WIDTH + 3, 13, 20]).all(axis=-1)
            left, top, width, height = cv2.boundingRect(near.astype(np.uint8))
            window = np.s_[top : top + height, left : left + width]
            self._eye_patches.append((window, np.moveaxis(surface[window] - centre, -1, 0).astype(np.float32, "C")))

    def texture(self, target: Array, blink: float) -> Array:
        """The head's RGB uint8 texture (rows, columns, 3).

        Args:
            target: The point (3,) that both eyes look at, in head-frame millimetres.
            blink: From 0 (open) to 1 (shut).
        """
        texture = self._without_eyes.copy()
        for (window, offsets), gaze in zip(self._eye_patches, unit(target - EYEBALLS), strict=True):
            texture[window] = self._paint_eye(texture[window], offsets, gaze.tolist(), blink)
        return texture

    def _paint_eye(self, skin: Array, offsets: Array, gaze: list[float], blink: float) -> Array:
        """`offsets` (3, H, W) lead from the eyeball's centre to the texels."""
        x, y, z = offsets
        along = x * gaze[0] + y * gaze[1] + z * gaze[2]
        from_axis = np.sqrt(np.maximum(x * x + y * y + z * z - along * along, 0))
        from_axis[along < 0] = 2 * self.iris_radius  # the axis also leaves the eyeball at the back
        arc = 1 - (x / float(EYE_HALF_WIDTH)) ** 2
        # Lids follow a vertical gaze part of the way, the upper one more.
        lower = self.shape.eye_opening + 3.0 * gaze[1]
        upper = (1 - blink) * (6.0 * gaze[1] - self.shape.eye_opening) + blink * (lower - 1.5)
        lower -= 1.5 * blink
        below_lid = y - upper * np.maximum(arc, 0)
        opening = _inside(np.minimum(np.minimum(below_lid, lower * arc - y), 6 * arc)) * min(1, 8 * (1 - blink))

        eyeball = np.full((3, *x.shape), [[[236]], [[230]], [[224]]], np.float32)
        _mix(eyeball, np.array([205, 150, 140]), np.clip(0.7 - 2.2 * arc, 0, 1))
        _mix(eyeball, 0.55 * self.iris, _inside(self.iris_radius - from_axis))
        _mix(eyeball, self.iris, _inside(self.iris_radius - 1 - from_axis))
        _mix(eyeball, np.array([8, 8, 10]), _inside(self.pupil_radius - from_axis))
        eyeball *= np.clip(0.72 + 0.09 * below_lid, 0.72, 1)

        planes = np.moveaxis(skin, -1, 0).astype(np.float32, "C")
        span = np.clip(3 * arc + 0.9, 0, 1)
        planes *= 1 - 0.3 * span * _inside(0.5 - np.abs(y - lower * np.maximum(arc, 0) - 0.3))
        _mix(planes, np.array([28, 20, 18]), 0.9 * span * _inside(0.85 - np.abs(below_lid + 0.6)))
        planes += (eyeball - planes) * opening
        return cv2.merge(list(planes.astype(np.uint8)))

    def _paint_head(self, surface: Array, rng: np.random.Generator) -> Array:
        shape = self.shape
        x, y, z = cv2.split(surface)
        # Behind the ears, x is pushed out of the reach of every feature of the face.
        side = np.abs(x) + 4 * np.maximum(z - 45, 0)

        def grain(rows: int, columns: int) -> Array:
            coarse = rng.standard_normal((rows, columns), np.float32)
            return cv2.resize(coarse, x.shape[::-1], interpolation=cv2.INTER_CUBIC)

        planes = np.full((3, *x.shape), self.skin[:, None, None], np.float32)
        _mix(planes, self.skin * [1, 0.78, 0.78], float(rng.uniform(0.2, 0.6)) * bump(side, y, (42, 34), (15, 13)))
        strands = grain(24, 200)
        beard = np.clip((y - 54 + 0.006 * x * x * (y > 20)) / 8, 0, 1) * np.clip((80 - z) / 20, 0, 1)
        _mix(planes, self.hair, float(rng.choice([0, 0, 0.15, 0.4])) * beard * (1 + 0.3 * grain(150, 200)))

        # Hollows get less light from every direction, which shading by normals alone would miss.
        nose = shape.nose_width
        fold = side - 17 * nose - 0.55 * (y - 44)
        crease = y + 3.5 + (shape.eye_opening + 0.5) * (1 - ((side - 33) / 15) ** 2) - 1
        planes *= (
            (1 + 0.018 * grain(30, 40) + 0.012 * grain(140, 180))
            * (1 - 0.2 * bump(side, y, (31, -4), (14, 8)))
            * (1 - 0.16 * bump(side, y, (17, -2), (4, 9)))
            * (1 - 0.1 * bump(side, y, (31, 13), (10, 2.5)))
            * (1 - 0.22 * bump(side, crease, (33, 0), (9, 0.8)))
            * (1 + 0.1 * bump(side, y, (0, 32), (4, 12)))
            * (1 - 0.26 * bump(side, y, (0, 51), (12, 2.6)))
            * (1 - 0.25 * bump(side, y, (17.5 * nose, 44), (1.8, 5)))
            * (1 - 0.75 * bump(side, y, (8.5 * nose, 47.5), (3.2, 1.8)))
            * (1 - 0.13 * bump(fold, y, (0, 57), (2.2, 11)))
            * (1 - 0.2 * bump(side, y, (0, MOUTH_Y.item() + shape.lips + 4), (13, 3)))
            * (1 - 0.35 * bump(z, y, (76, 18), (5, 10)))
        )

        across = np.minimum(side / float(MOUTH_HALF_WIDTH), 2)
        top, bottom = shape.lip_lines(across)
        lips = self.skin * np.array([0.86, 0.58, 0.62]) * rng.uniform(0.88, 1.05)
        _mix(planes, lips, _inside(np.minimum(y - top, bottom - y) / 2))
        planes *= 1 - 0.15 * _inside(np.minimum(y - top, float(MOUTH_Y) - y) / 2)
        _mix(planes, 0.25 * lips, 0.9 * _inside(np.minimum(0.8 - np.abs(y - float(MOUTH_Y)), 20 * (1.02 - across))))

        thickness = float(rng.uniform(2.2, 3.8)) * np.clip((62 - side) / 22, 0, 1)
        brow = np.minimum(thickness - np.abs(y - shape.brow_line(side)), np.minimum(side - 11, 57 - side) / 2)
        _mix(planes, np.minimum(0.7 * self.hair, 0.4 * self.skin), 0.9 * _inside((brow + 0.3 * strands) / 2.5))

        forehead, parting, length = rng.uniform((-72, -0.2, -8), (-52, 0.2, 70)).tolist()
        hairline = np.interp(z, [8, 26, 52, 66, 88, 100], [forehead, -38, -12, 4, -4, max(length, 45)])
        hairline = np.where(z > 55, np.maximum(hairline, min(length, 60) * (length > 30)), hairline)
        hair = _inside((hairline + parting * x * (z < 40) - y + 1.5 * strands) / 4)
        _mix(planes, self.hair, hair)
        planes *= 1 + 0.14 * hair * strands
        return cv2.merge(list(np.clip(planes, 0, 255).astype(np.uint8)))


def _inside(distance: Array) -> Array:
    """Coverage from a signed distance to an edge in millimetres, positive inside."""
    return np.clip(distance / _EDGE + 0.5, 0, 1)


def _mix(planes: Array, colour: Array, coverage: Array) -> None:
    """Blend an RGB colour into planes (3, H, W) in place, each texel by its `coverage` (H, W) from 0 to 1."""
    planes += (colour.astype(np.float32)[:, None, None] - planes) * coverage
