import numpy as np
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep.geometry import fit_screen, screen_matrix, screen_points

# 1920 x 1080 pixels on 344 x 194 mm, with the lens 8 mm above the middle of the top edge.
LAPTOP = np.array([[-344 / 1920, 0, 172], [0, 194 / 1080, 8], [0, 0, 0]])


def test_a_level_gaze_meets_the_screen_straight_ahead():
    np.testing.assert_allclose(gazeprep.point_of_gaze([0, 105, 500], [0, 0, -1], LAPTOP), [960, 540])
    np.testing.assert_allclose(gazeprep.point_of_gaze([0, 8, 344], [1, 0, -2], LAPTOP), [0, 0], atol=1e-9)


def test_a_gaze_that_never_meets_the_screen_has_no_point():
    gazes = [[0, 0, 1], [1, 0, 0], [0, 0, 0], [np.nan, 0, -1], [0, 0, -1]]
    points = gazeprep.point_of_gaze([0, 0, 500], gazes, LAPTOP)
    assert np.isnan(points[:4]).all() and np.isfinite(points[4]).all()
    assert np.isnan(gazeprep.point_of_gaze([0, 0, 500], [0, 0, -1], np.full((3, 3), np.nan))).all()


def test_pixels_come_back_from_any_screen_and_any_leading_dimensions():
    rng = np.random.default_rng(0)
    rotation = Rotation.random(5, rng).as_matrix()
    corner, scale = rng.normal(0, 200, (5, 3)), rng.uniform(0.1, 0.5, (5, 2))
    pixels, origin = rng.uniform(-500, 2500, (7, 5, 2)), rng.normal(0, 500, (7, 1, 3))
    target = np.einsum("nij,mnj->mni", rotation[..., :2], pixels * scale) + corner
    screen = screen_matrix(rotation, corner, scale)
    np.testing.assert_allclose(screen_points(pixels, screen), target, atol=1e-9)
    np.testing.assert_allclose(gazeprep.point_of_gaze(origin, 0.3 * (target - origin), screen), pixels, atol=1e-6)


def test_a_screen_is_fitted_only_to_dots_that_determine_it():
    rng = np.random.default_rng(1)
    pixels = rng.uniform(0, 1000, (50, 2))
    points = np.column_stack([pixels, np.ones(50)]) @ LAPTOP.T
    np.testing.assert_allclose(fit_screen(pixels, points), LAPTOP, atol=1e-6)
    assert np.isnan(fit_screen(pixels, points + rng.normal(0, 10, points.shape))).all()
    assert np.isnan(fit_screen(pixels[:3], points[:3])).all()
    on_a_line = pixels[:, :1] * [1, 0.5]
    assert np.isnan(fit_screen(on_a_line, np.column_stack([on_a_line, np.ones(50)]) @ LAPTOP.T)).all()
