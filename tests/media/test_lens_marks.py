"""Marks at known 3D points, drawn where OpenCV projects them, land where a view's matrices say."""

import cv2
import numpy as np
import pytest

from gazeprep.datasets.frames import FrameReader
from gazeprep.datasets.table import Table, lens_columns
from gazeprep.recipe import Recipe
from gazeprep.views.cutting import Cutter
from support import rawfiles
from support.lenses import COEFFICIENTS, lens, opencv_pixels
from support.marks import HALF_PIXEL, centroid

K, SIZE = rawfiles.camera_matrix(700, 706, 803, 596), (1600, 1200)


@pytest.mark.parametrize("model", COEFFICIENTS)
def test_marks_land_through_every_lens(model, tmp_path):
    for number, turn in enumerate([(0, 0, 0), (0.25, 0.55, 0.1), (-0.3, -0.5, -0.2)]):
        head = rawfiles.rodrigues(np.array(turn, float))
        origin = 450 * head[:, 2]
        marks, picture = origin + rawfiles.MARKS @ head.T, np.zeros(SIZE[::-1])
        y, x = np.indices(picture.shape)
        for u, v in opencv_pixels(marks, K, model):
            near = np.s_[int(v) - 15 : int(v) + 16, int(u) - 15 : int(u) + 16]
            picture[near] += 240 * np.exp(-((x[near] - u) ** 2 + (y[near] - v) ** 2) / (2 * 3**2))
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.rint(picture).astype(np.uint8))

        corners = origin + (rawfiles.MPII_MODEL - rawfiles.MPII_MODEL.mean(axis=0)) @ head.T
        labels = {"K": K, "head": head, "origin": origin, "keypoints": opencv_pixels(corners, K, model)}
        table = Table.of(1, media=f"{number}.png", **labels, **lens_columns(lens(model)))
        cutter = Cutter(table, Recipe(dataset="custom", mode="both", size=128), None)
        np.testing.assert_allclose(cutter.table["keypoints"][0], rawfiles.pixels(corners, K), atol=1e-6)
        [cut] = cutter.cut_all(FrameReader(table, tmp_path))
        for view in ("crop", "norm"):
            expected = marks @ (cut.arrays[f"{view}/warp"] @ K).T
            for mark in expected[:, :2] / expected[:, 2:]:
                assert np.linalg.norm(centroid(cut.images[f"{view}/image"], mark, 12) - mark) < HALF_PIXEL
