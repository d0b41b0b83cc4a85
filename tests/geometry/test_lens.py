import numpy as np
import pytest

from gazeprep.datasets.table import Table, lens_columns, lens_of
from gazeprep.geometry import distort, fisheye_lens, fold_radius_squared, project, undistort
from gazeprep.geometry.lens import full_lens
from gazeprep.pipeline.digests import row_digests
from support.lenses import COEFFICIENTS, lens, opencv_pixels

K = np.array([[500.0, 0, 642], [0, 510, 355], [0, 0, 1]])


def points_within(degrees, count=300):
    rng = np.random.default_rng(0)
    off_axis, around = np.radians([0, *rng.uniform(0, degrees, count - 1)]), rng.uniform(0, 2 * np.pi, count)
    return 600 * np.column_stack([*np.sin(off_axis) * [np.cos(around), np.sin(around)], np.cos(off_axis)])


@pytest.mark.parametrize("model", COEFFICIENTS)
def test_both_ways_agree_with_opencv(model):
    points = points_within(48 if model.isdigit() else 85)
    ideal, seen = project(points, K), opencv_pixels(points, K, model)
    np.testing.assert_allclose(distort(ideal, K, lens(model)), seen, atol=1e-8)
    np.testing.assert_allclose(undistort(seen, K, lens(model)), ideal, atol=1e-6)


def test_a_batch_may_mix_the_models():
    points, lenses = points_within(48), np.array([full_lens(lens(model)) for model in COEFFICIENTS])
    seen = np.array([opencv_pixels(points, K, model) for model in COEFFICIENTS])
    ideal = np.broadcast_to(project(points, K), seen.shape)
    np.testing.assert_allclose(distort(ideal, K, lenses), seen, atol=1e-8)
    together = undistort(seen, K, lenses)
    for model, pixels, result in zip(COEFFICIENTS, seen, together, strict=True):
        np.testing.assert_array_equal(result, undistort(pixels, K, lens(model)))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([-1 / 3, 0, 0, 0], 1),  # r - r³/3 turns at 1
        ([0, 0, 0, 0, 0, 0.25, 0, 0], 4),  # r / (1 + r²/4) turns at 2
        ([0, 0, 0, 0, 0, -0.5, 0, 0], 2),  # r / (1 - r²/2) has a pole
        ([0.1, 0, 0, 0, 0], np.inf),
        (fisheye_lens([-1 / 3, 0, 0, 0]), np.tan(1) ** 2),  # θ - θ³/3 turns at one radian
        (fisheye_lens([-0.1, 0, 0, 0]), np.inf),  # turns only behind the camera
    ],
)
def test_the_fold_radius(given, expected):
    assert fold_radius_squared(tuple(given)) == pytest.approx(expected)


def test_a_fisheye_pixel_at_more_than_a_right_angle_has_no_ideal_pixel():
    pixels = K[:2, 2] + np.array([[500 * 1.5, 0], [500 * 1.6, 0], [500 * 3, 0]])
    ideal = undistort(pixels, K, lens("equidistant"))
    assert ideal[0, 0] == pytest.approx(642 + 500 * np.tan(1.5)) and np.isnan(ideal[1:]).all()


def test_a_table_holds_every_model_and_each_has_its_own_digest():
    lenses = np.array([np.zeros(15), *(full_lens(lens(model)) for model in COEFFICIENTS)])
    table = Table.of(len(lenses), **lens_columns(lenses))
    np.testing.assert_array_equal(lens_of(table.columns), lenses)
    assert all(len(set(digests)) == len(lenses) for digests in row_digests(table))
    assert row_digests(table)[0][2] == row_digests(Table.of(1, lens=COEFFICIENTS["5"]))[0][0]
