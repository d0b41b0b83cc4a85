import csv

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep import GazeDataset, JitteredCrops
from gazeprep.geometry.face_models import MPII_KEYPOINTS
from gazeprep.loading.head_zero import GENERIC_FACE, derive_pitch_offset, head_pitch_offset

CORNERS = ("right_eye_outer", "right_eye_inner", "left_eye_inner", "left_eye_outer", "mouth_right", "mouth_left")
HEADS = Rotation.from_euler("xyz", np.random.default_rng(0).uniform(-20, 20, (30, 3)), degrees=True)


@pytest.fixture
def lab(run_build, tmp_path):
    """Builds a store of the poses HEADS, about a zero of the lab's own. The face is longer than the generic one."""

    def make(name, zero, keypoints=True, heads=HEADS):
        Image.new("RGB", (320, 240)).save(tmp_path / "0.png")
        rng, rows = np.random.default_rng(1), []
        for number, head in enumerate(heads):
            row = {"path": "0.png", "camera": f"{number:02d}", "fx": 400, "fy": 400, "cx": 160, "cy": 120}
            row |= {"box_x1": 100, "box_y1": 60, "box_x2": 220, "box_y2": 180, "gaze_pitch_deg": 0, "gaze_yaw_deg": 0}
            annotated = (head * Rotation.from_euler("xy", zero, degrees=True)).as_rotvec()
            for axis, turn, place in zip("xyz", annotated, (10, -20, 500), strict=True):
                row |= {f"head_rotvec_{axis}_rad": turn, f"origin_{axis}_mm": place}
            points = head.apply(MPII_KEYPOINTS * [1, 1.1, 1]) + np.array([10, -20, 500])
            pixels = 400 * points[:, :2] / points[:, 2:] + [160, 120] + rng.normal(0, 0.3, (6, 2))
            if keypoints:
                row |= {f"{it}_{axis}": pixels[n, k] for n, it in enumerate(CORNERS) for k, axis in enumerate("xy")}
            rows.append(row)
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return gazeprep.open_store(run_build(tmp_path / f"{name}.csv", name, "custom", mode="crop", margin=0.3))

    return make


def camera_heads(dataset):
    return np.array([(item["rotation"].T @ item["head"]).numpy() for item in dataset])


def degrees_off(heads):
    return np.degrees((Rotation.from_matrix(heads).inv() * HEADS).magnitude()).max()


def test_two_labs_get_one_zero_from_their_keypoints(lab):
    stores = [lab("a", (12, 0)), lab("b", (-5, 0))]
    assert [head_pitch_offset(store) for store in stores] == pytest.approx([12, -5], abs=1)
    for dataset in (GazeDataset(stores), JitteredCrops(stores)):
        assert dataset.head_zero.known and dataset.head_zero.model == GENERIC_FACE
        assert all(degrees_off(heads) < 1 for heads in camera_heads(dataset).reshape(2, 30, 3, 3))
    for unchanged in (GazeDataset(stores[0]), GazeDataset([stores[0]] * 2), GazeDataset(stores, heads="stored")):
        assert degrees_off(camera_heads(unchanged)[:30]) == pytest.approx(12, abs=1e-3)


def test_an_offset_that_nothing_tells_is_unknown(lab, built, caplog):
    blind = lab("blind", (12, 0), keypoints=False)
    assert head_pitch_offset(lab("turned", (0, 30))) is None
    assert head_pitch_offset(lab("still", (12, 0), heads=HEADS[[0] * 30])) is None
    dataset = GazeDataset([built[0], blind])
    assert dataset.head_zero.added_degrees == (0, None) and not dataset.head_zero.known
    assert "offset is unknown" in caplog.text and degrees_off(camera_heads(dataset)[36:]) == pytest.approx(12, abs=1e-3)
    strict = GazeDataset([built[0], blind], heads="strict", fields="camera/head")
    for name in ("head", "camera/head"):
        assert [bool(item[name].isnan().all()) for item in strict] == [False] * 36 + [True] * 30


def test_xgaze_beside_mpii_is_pitched_by_its_manifest(built, releases, run_build):
    store = gazeprep.open_store(run_build(releases("xgaze"), dataset="xgaze"))
    alone, mixed = GazeDataset(store, "norm"), GazeDataset([store, built[0]], "norm", fields="camera/head")
    assert mixed.head_zero.added_degrees == (6.704, 0) and alone.head_zero.added_degrees == (0,)
    turn = torch.tensor(Rotation.from_euler("x", -6.704, degrees=True).as_matrix()).float()
    for index, item in enumerate(alone):
        assert mixed[index]["head"].allclose(item["head"] @ turn, atol=1e-6) and mixed[index]["gaze"].equal(
            item["gaze"]
        )
    assert derive_pitch_offset(gazeprep.open_store(built[0])) == pytest.approx(0, abs=1.5)
