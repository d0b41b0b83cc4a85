"""The head's surface and its 68 landmarks, in MPIIFaceGaze's head frame and in millimetres.

Skull, jaw, nose and lips vary between subjects. The eye and mouth corners do not: they are MPII's generic ones, so a
pose annotated with a generic face is the pose that was drawn.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.geometry import unit
from gazeprep.geometry.face_models import MPII_KEYPOINTS, eye_centres

FACE_CENTRE = MPII_KEYPOINTS.mean(axis=0)
EYEBALL_RADIUS = 12.5
EYEBALLS = eye_centres(MPII_KEYPOINTS) + np.array([0, 0, 6.5])  # the subject's right, then left
EYE_HALF_WIDTH = (MPII_KEYPOINTS[3, 0] - MPII_KEYPOINTS[2, 0]) / 2
MOUTH_HALF_WIDTH, MOUTH_Y = MPII_KEYPOINTS[5, :2]
NOSE_TIP_OF_68 = 30

_SQUARENESS = 2.5  # a horizontal cross-section is a superellipse: flatter in front than an ellipse
_MIDDLE_Z = 78.0


def bump(x: Array, y: Array, centre: tuple[float, float], spread: tuple[float, float]) -> Array:
    """A Gaussian of height 1 at the points (x, y), with this centre and these standard deviations."""
    # The floor keeps float32 clear of denormal numbers, which are slow.
    return np.exp(-0.5 * np.minimum(((x - centre[0]) / spread[0]) ** 2 + ((y - centre[1]) / spread[1]) ** 2, 30))


@dataclass(frozen=True)
class Shape:
    """One person's head. Lengths are in millimetres.

    Attributes:
        half_width: Half the skull's width.
        crown: y of the top of the head.
        chin: y of the bottom of the head.
        jaw: The exponent of the jaw's outline; larger is squarer.
        nose_height: How far the nose stands out.
        nose_width: A factor on the usual nose's width.
        cheeks: How far the cheeks stand out.
        lips: The thickness of the lower lip.
        brow_y: y of the brows.
        brow_arch: How much the brows curve.
        eye_opening: From the line between an eye's corners to either lid.
    """

    half_width: float
    crown: float
    chin: float
    jaw: float
    nose_height: float
    nose_width: float
    cheeks: float
    lips: float
    brow_y: float
    brow_arch: float
    eye_opening: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Shape":
        """An ordinary adult's head."""
        return cls(
            half_width=rng.uniform(70, 78),
            crown=rng.uniform(-116, -104),
            chin=rng.uniform(108, 116),
            jaw=rng.uniform(2.2, 3.2),
            nose_height=rng.uniform(16, 21),
            nose_width=rng.uniform(0.9, 1.15),
            cheeks=rng.uniform(1.0, 4.0),
            lips=rng.uniform(8.0, 11.5),
            brow_y=rng.uniform(-22, -18),
            brow_arch=rng.uniform(2.0, 4.5),
            eye_opening=rng.uniform(5.7, 6.6),
        )

    @cached_property
    def vertices(self) -> Array:
        """A grid (rows from crown to chin, columns around from the nape, 3), finest at the eyes and the nose."""
        y = np.concatenate(
            [
                -30 + (self.crown + 30) * np.cos(np.linspace(0.01, np.pi / 2, 11)),
                [-24, -19, -15, -12, -9, -6, -3, 0, 3, 6, 9, 12, 16, 22, 28, 33, 37, 40, 43, 46, 49, 52, 56],
                [60, 64, 68.6, 73, 78],
                84 + (self.chin - 84) * np.sin(np.linspace(0, np.pi / 2 - 0.02, 7)),
            ]
        )[:, None]
        half = np.concatenate([np.arange(0, 38, 2.3), [40, 44, 50, 57, 65, 74, 83, 90, 96, 102, 112, 130, 155, 180]])
        angle = np.radians(np.concatenate([-half[:0:-1], half]))
        radius = (np.abs(np.sin(angle)) ** _SQUARENESS + np.abs(np.cos(angle)) ** _SQUARENESS) ** (-1 / _SQUARENESS)
        width, middle, half_depth = self._cross_section(y)
        x = width * radius * np.sin(angle)
        y = np.broadcast_to(y, x.shape)
        z = np.where(np.cos(angle) > 0, self.depth(x, y), middle - half_depth * radius * np.cos(angle))
        ears = 11 * bump(np.degrees(np.abs(angle)), y, (96, 18), (4.5, 16))
        return np.stack([x + np.sign(x) * ears, y, z], axis=-1)

    @cached_property
    def normals(self) -> Array:
        """The outward unit normal (rows, columns, 3) at each vertex."""
        down, around = np.gradient(self.vertices, axis=(0, 1))
        return unit(np.cross(down, around))

    @cached_property
    def triangles(self) -> Array:
        """Indices (3, T) into the flattened grid, clockwise in a picture that shows their outside."""
        rows, columns, _ = self.vertices.shape
        corner = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).ravel()
        upper, lower = [corner, corner + 1, corner + columns], [corner + 1, corner + columns + 1, corner + columns]
        return np.concatenate([upper, lower], axis=1)

    @cached_property
    def landmarks(self) -> Array:
        """The usual 68 points (68, 3), on the surface, with the eyes at rest."""
        turn = np.linspace(0, np.pi, 17)
        jaw_y = 5 + (self.chin - 7) * np.sin(turn) ** 1.15
        jaw = np.stack(
            [-0.97 * np.cos(turn) * self._cross_section(jaw_y)[0] * (1 + 0.5 * np.sin(turn) ** 6), jaw_y], axis=-1
        )
        brow_x = np.linspace(13, 55, 5)
        brow = np.stack([brow_x, self.brow_line(brow_x)], axis=-1)
        nose = [(0, 0), (0, 14), (0, 28), (0, 42), (-11, 48.4), (-6, 50), (0, 51), (6, 50), (11, 48.4)]
        eyes = []
        for first, last in MPII_KEYPOINTS[:4, :2].reshape(2, 2, 2):
            along, lid = np.array([0, 1, 2, 3, 2, 1]) / 3, np.array([0, -1, -1, 0, 1, 1]) * 8 / 9
            eyes.append(first + np.outer(along, last - first) + np.outer(lid, [0, self.eye_opening]))
        across = np.array([-1, -0.62, -0.25, 0, 0.25, 0.62, 1, 0.65, 0.3, 0, -0.3, -0.65])
        top, bottom = self.lip_lines(across)
        outer = np.stack([across * MOUTH_HALF_WIDTH, np.where(np.arange(12) < 7, top, bottom)], axis=-1)
        inner = [(part * MOUTH_HALF_WIDTH, MOUTH_Y) for part in (-0.85, -0.3, 0, 0.3, 0.85, 0.3, 0, -0.3)]
        flat = np.concatenate([jaw, brow[::-1] * [-1, 1], brow, nose, *eyes, outer, inner])
        return np.column_stack([flat, self.depth(*flat.T)])

    def brow_line(self, x: Array) -> Array:
        """y of the brows' middle line at each x."""
        return self.brow_y + self.brow_arch * (((np.abs(x) - 36) / 20) ** 2 - 0.5)

    def lip_lines(self, across: Array) -> tuple[Array, Array]:
        """y of the upper and the lower outline of the lips; `across` is -1 and 1 at the corners."""
        fullness = 1 - across**2
        bow = 0.8 * fullness - 0.18 * np.exp(-np.minimum((across / 0.15) ** 2, 15)) * fullness
        return MOUTH_Y - self.lips * bow, MOUTH_Y + self.lips * fullness

    def depth(self, x: Array, y: Array) -> Array:
        """z of the front of the head at the points (x, y), which may have any shape."""
        z = self._face(x, y) + _keypoint_bumps(x, y) @ self._keypoint_bump_heights
        from_axis = (np.abs(x) - EYEBALLS[1, 0]) ** 2 + y**2
        eyeball = EYEBALLS[1, 2] - np.sqrt(np.maximum(EYEBALL_RADIUS**2 - from_axis, 0))
        return np.where(from_axis < EYEBALL_RADIUS**2, np.minimum(z, eyeball), z)

    @cached_property
    def _keypoint_bump_heights(self) -> Array:
        """The dents that make the surface pass through the six keypoints. Those at the eyes are the sockets."""
        x, y, z = MPII_KEYPOINTS.T
        return np.linalg.solve(_keypoint_bumps(x, y), z - self._face(x, y))

    def _face(self, x: Array, y: Array) -> Array:
        width, middle, half_depth = self._cross_section(y)
        skull = middle - half_depth * np.maximum(1 - np.abs(x / width) ** _SQUARENESS, 0) ** (1 / _SQUARENESS)
        side = np.abs(x)
        ridge = np.interp(y, [-14, 0, 38, 43, 47, 53], [0, 0.2, 0.97, 1, 0.7, 0])
        spread = self.nose_width * np.interp(y, [0, 25, 45], [6, 6.3, 7.5])
        return skull - (
            self.nose_height * ridge * np.exp(-0.5 * (x / spread) ** 2)
            + 4 * bump(side, y, (13 * self.nose_width, 43), (3.5, 4.5))
            + 3.5 * bump(side, y, (30, self.brow_y), (20, 6))
            + self.cheeks * bump(side, y, (44, 30), (14, 14))
            + 4 * bump(x, y, (0, 63), (14, 4))
            + 4 * bump(x, y, (0, 74), (13, 3.5))
            - 4 * bump(x, y, (0, 85), (18, 5))
        )

    def _cross_section(self, y: Array) -> tuple[Array, Array, Array]:
        """The head at height y: its half width, the z of its middle, and its half depth."""
        dome = np.sqrt(1 - np.clip((y + 25) / (self.crown + 25), 0, 1) ** 2)
        low = np.clip((y - 15) / (self.chin - 15), 0, 1)
        middle = _MIDDLE_Z - 52 * low**3
        front = -7 + 33 * (1 - np.sqrt(1 - low**10))
        return self.half_width * dome * np.sqrt(1 - low**self.jaw), middle, (middle - front) * dome


def _keypoint_bumps(x: Array, y: Array) -> Array:
    return np.stack([bump(x, y, (at_x, at_y), (11, 10)) for at_x, at_y, _ in MPII_KEYPOINTS], axis=-1)
