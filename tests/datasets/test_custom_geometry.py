"""A lab's lenses, and geometry that cannot be meant."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.status import Status
from support import rawfiles
from support.custom_files import CORNERS, write_table
from support.reading import costs, read_all

K = rawfiles.camera_matrix(500, 500, 639.5, 359.5)
PINHOLE = {"fx": 500, "fy": 500, "cx": 639.5, "cy": 359.5}
NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tau_x", "tau_y")
USUAL = [-0.1, 0.02, 0.003, -0.002, 0.002, 0.05, -0.03, 0.01, 0.002, -0.001, 0.003, 0.001, 0.01, -0.02]
FISHEYE = {"fisheye_k1": -0.02, "fisheye_k2": 0.01, "fisheye_k3": -0.005, "fisheye_k4": 0.001}


def box(*edges):
    return dict(zip(("box_x1", "box_y1", "box_x2", "box_y2"), edges, strict=True))


@pytest.fixture
def lab(tmp_path):
    Image.new("RGB", (1280, 720), "grey").save(tmp_path / "a.jpg")

    def table(*rows):
        return write_table(tmp_path / "t.csv", [{"path": "a.jpg", "frame": n} | row for n, row in enumerate(rows)])

    return table


@pytest.mark.parametrize("lens", [FISHEYE, *(dict(zip(NAMES[:count], USUAL, strict=False)) for count in (8, 12, 14))])
def test_a_face_far_off_axis_is_found_through_each_lens(lab, lens):
    head, origin = rawfiles.rodrigues(np.array([0, 0.6, 0])), np.array([340, 40, 500.0])
    points = (rawfiles.MPII_MODEL - rawfiles.MPII_MODEL.mean(axis=0)) @ head.T + origin
    projection = cv2.fisheye.projectPoints if lens is FISHEYE else cv2.projectPoints
    pixels = projection(points[None], np.zeros(3), np.zeros(3), K, np.array([*lens.values()]))[0].ravel()
    cells = dict(zip((f"{corner}_{axis}" for corner in CORNERS for axis in "xy"), pixels, strict=True))
    (row,) = read_all("custom", lab(PINHOLE | lens | cells)).rows.values()
    np.testing.assert_allclose(row["origin"], origin, atol=0.05)
    np.testing.assert_allclose(row["head"], head, atol=1e-3)


@pytest.mark.parametrize("given_as", ["columns", "file", "file of a picture"])
@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        ({"fx": 0.39, "fy": 0.69, "cx": 0.5, "cy": 0.5}, "normalized"),
        (PINHOLE | {"fx": 35, "fy": 35}, "millimetres"),
        ({"fx": 250, "fy": 250, "cx": 320, "cy": 180}, "made for another size"),
        ({"fx": 750, "fy": 750, "cx": 960, "cy": 540, "image_width": 1280, "image_height": 720}, "another size"),
        (PINHOLE | {"fy": 50000}, "another order"),
    ],
)
def test_an_implausible_camera_is_refused_however_it_is_given(lab, tmp_path, camera, cause, given_as):
    (file := tmp_path / "camera.json").write_text(json.dumps(camera | {"k1": 0}))
    raw = {"columns": lambda: lab(camera), "file": lambda: lab({}), "file of a picture": lambda: tmp_path / "a.jpg"}
    with pytest.raises(GazeprepError, match=cause):
        read_all("custom", raw[given_as](), calibration=None if given_as == "columns" else file)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([box(0.35, 0.3, 0.65, 0.7)], "line 2: .*fractions"),
        ([box(35, 30, 65, 70), {}], "line 2: .*percentages"),
        ([box(100, 100, 200, 240), box(500, 300, 200, 240), box(600, 300, 200, 240)], "line 3: .*width and a height"),
        ([{f"{corner}_{axis}": 0.4 + n / 50 for n, corner in enumerate(CORNERS) for axis in "xy"}], "fractions"),
    ],
)
def test_faces_that_are_not_in_pixels_are_refused(lab, rows, cause):
    with pytest.raises(GazeprepError, match=cause):
        read_all("custom", lab(*rows), fov=60)


def test_a_cropped_picture_and_a_face_in_the_corner_are_plausible(lab):
    cropped = PINHOLE | {"cx": 200, "image_width": 1280, "image_height": 720}
    read = read_all("custom", lab(cropped | box(10, 10, 90, 90), cropped | box(500, 200, 700, 420)))
    assert len(read.rows) == 2 and not read.problems


def test_a_few_implausible_rows_cost_only_themselves(lab, run_build):
    good = PINHOLE | box(500, 200, 700, 420)
    table = lab(good, good, good, good | box(0.3, 0.3, 0.6, 0.6), good | {"cx": 320, "cy": 240})
    assert costs(read_all("custom", table)) == [("t.csv", 5, "implausible_geometry", 1)]
    store = gazeprep.open_store(run_build(table, dataset="custom", mode="crop"))
    assert store["status"].tolist() == [0, 0, 0, Status.WRONG_SIZE]
