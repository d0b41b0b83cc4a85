import numpy as np
import pytest

from gazeprep.datasets.table import Table
from gazeprep.media.frame import ArrayFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from gazeprep.views.cutting import Cutter

K = np.array([[100.0, 0, 32], [0, 100, 32], [0, 0, 1]])
FRAME = ArrayFrame(np.full((64, 64, 3), 200, np.uint8))


def assert_only_the_first_row_is_cut(table, recipe, view):
    good, bad = Cutter(table, recipe, None).cut_all([FRAME, FRAME])
    assert good.arrays[f"{view}/status"] == Status.OK
    np.testing.assert_allclose(good.arrays[f"{view}/rotation"], np.eye(3), atol=0.05)
    assert (good.images[f"{view}/image"] == 200).all()
    assert bad.arrays == {f"{view}/status": Status.NO_GEOMETRY}
    assert not bad.images


@pytest.mark.parametrize("box_noise", [0, 0.05])
def test_a_box_without_intrinsics_has_no_geometry(box_noise):
    table = Table.of(2, frame=[0, 1], K=[K, K * np.nan], bbox=[16, 16, 48, 48])
    assert_only_the_first_row_is_cut(table, Recipe("custom", mode="crop", size=32, box_noise=box_noise), "crop")


def test_a_ready_made_patch_without_a_rotation_has_no_geometry():
    table = Table.of(2, frame=[0, 1], size=(64, 64), camera_to_norm=[np.eye(3), np.eye(3) * np.nan])
    assert_only_the_first_row_is_cut(table, Recipe("xgaze", mode="norm", size=32, prenormalized=True), "norm")
