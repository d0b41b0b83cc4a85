import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gazeprep.errors import UsageError
from gazeprep.recipe import Recipe
from gazeprep.store.schema import label_columns
from gazeprep.view_table import MODES, VIEWS, NormalizedCamera, View
from gazeprep.views.faces import Face
from gazeprep.views.framing import frame_views
from gazeprep.views.labels import view_labels

K = np.array([[900.0, 0, 630], [0, 910, 350], [0, 0, 1]])
EVERY_VIEW = Recipe("custom", size=100, eyes=(90, 40))


def random_face(seed):
    rng = np.random.default_rng(seed)
    head, origin = Rotation.from_rotvec(rng.uniform(-0.5, 0.5, 3)).as_matrix(), rng.uniform((-150, -90, 400), 700)
    return Face(np.array([500.0, 200, 700, 440]), origin, head, origin + [[-32, -20, 0], [32, -20, 0]] @ head.T)


def assert_shows(arrays, view, centre, millimetres, size):
    """A level stick of this length through `centre` spans the patch's width, at half its height."""
    ends = centre + np.outer([-0.5, 0.5], millimetres * arrays[f"{view}/rotation"][0])
    pixels = cv2.projectPoints(ends, np.zeros(3), np.zeros(3), K, None)[0]
    in_patch = cv2.perspectiveTransform(pixels, arrays[f"{view}/warp"])[:, 0]
    np.testing.assert_allclose(in_patch, [[0, size[1] / 2], [size[0], size[1] / 2]], atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_normalized_views_show_the_documented_width_about_their_own_centre(seed):
    face = random_face(seed)
    arrays = frame_views(face, K, EVERY_VIEW)
    assert_shows(arrays, "norm", face.origin, 140, (100, 100))
    assert_shows(arrays, "eye_right", face.eyes[0], 37.5, (90, 40))
    assert_shows(arrays, "eye_left", face.eyes[1], 37.5, (90, 40))


def test_a_new_view_takes_only_a_record(monkeypatch):
    monkeypatch.setitem(VIEWS, "eye_region", View("eye_region", NormalizedCamera(focal=500, width=100, distance=400)))
    monkeypatch.setitem(MODES, "norm", ("eye_region",))
    recipe, face = Recipe("custom", mode="norm", size=64, eyes=(60, 36)), random_face(0)
    assert recipe.images["eye_region/image"] == (64, 64)
    assert_shows(frame_views(face, K, recipe), "eye_region", face.origin, 80, (64, 64))


def test_framing_fills_arrays_that_the_store_has():
    arrays, columns = frame_views(random_face(0), K, EVERY_VIEW), label_columns(EVERY_VIEW, {})
    assert {name: values.shape for name, values in arrays.items()} == {
        name: columns[name].shape for view in EVERY_VIEW.views for name in VIEWS[view].geometry_arrays
    }


def test_an_unknown_view_is_an_error():
    with pytest.raises(UsageError, match="'eye_middle'; choose from crop, norm, eye_left, eye_right"):
        view_labels("eye_middle", {"eye_middle/rotation": np.eye(3)[None], "camera/gaze": np.ones((1, 3))})


def test_a_recipe_needs_no_numpy():
    code = "import sys, gazeprep.recipe; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
