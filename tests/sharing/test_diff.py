import json
import math
import shutil

import numpy as np
import pytest
import zarr

import gazeprep
from support.sharing_tools import run
from support.sharing_tools import stock as stock


def test_a_store_equals_its_zip_and_its_lossless_twin(stock, tmp_path):
    assert run("diff", stock.store(), gazeprep.pack(stock.store(), tmp_path / "a.zip")).exit_code == 0
    found = gazeprep.diff(stock.store(), stock.store(codec="zstd"))
    assert found.same and found.options == {"codec": ("lz4", "zstd")}
    assert found.pixels["norm/image"].decoded == 12


def test_jpeg_changes_pixels_alone(stock):
    a, b = stock.store(), stock.store(codec="jpeg")
    result = run("diff", a, b, "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == 1 and not found["same"] and not found["labels"] and not found["statuses"]
    images = [zarr.open_group(path, mode="r")["crop/image"][:].astype(float) for path in (a, b)]
    assert found["pixels"]["crop/image"]["mean_levels"] == pytest.approx(np.abs(images[0] - images[1]).mean())


def test_rows_are_matched_by_key(stock):
    found = gazeprep.diff(stock.store(subjects="p01"), stock.store())
    assert (found.common, found.rows_only_in) == (6, {"a": 0, "b": 6})
    assert all(key.startswith("mpii/p00/") for key in found.keys_only_in["b"])
    assert not found.same and not found.labels and found.pixels["norm/image"].same_bytes == 6
    assert "option subjects" in str(found) and "6 rows are only in b" in str(found)


def test_stores_without_a_common_row(stock):
    found = gazeprep.diff(stock.store(), stock.store("eve"))
    assert found.common == 0 and not found.same and found.options["dataset"] == ("mpii", "eve")
    assert "agree" not in str(found)


def test_other_views_and_sizes(stock):
    found = gazeprep.diff(stock.store(), stock.store(mode="crop", size=48))
    assert "norm/image" in found.arrays_only_in["a"] and not found.arrays_only_in["b"]
    assert list(found.labels) == ["crop/warp"] and "crop/image: the images have different sizes" in str(found)


def test_label_differences_in_degrees(stock, tmp_path):
    def gaze(degrees):
        return {"gaze_x": math.sin(math.radians(degrees)), "gaze_z": -math.cos(math.radians(degrees))}

    rows = [gaze(0) | {"note": "same"} for _ in range(4)]
    a = stock.own(tmp_path / "a", rows)
    unknown = dict.fromkeys(("gaze_x", "gaze_y", "gaze_z"), "")
    b = stock.own(
        tmp_path / "b", [rows[0] | gaze(2), rows[1] | gaze(7), rows[2] | {"note": "other"}, rows[3] | unknown]
    )
    found = gazeprep.diff(a, b)
    assert set(found.labels) == {"camera/gaze", "crop/gaze", "crop/pitchyaw", "extra/note"}
    for name in ("camera/gaze", "crop/gaze", "crop/pitchyaw"):
        labels = found.labels[name]
        assert (labels.differing, labels.known_in_one, labels.unit) == (2, 1, "°") and "picture 1" in labels.worst
        assert (labels.mean, labels.max) == pytest.approx((3, 7))
    assert found.labels["extra/note"].differing == 1 and found.pixels["crop/image"].agree
    assert "mean 3°, at most 7°" in str(found)


def test_rotations_differ_by_their_angle(stock):
    a, b = stock.store(), stock.store(box_noise=0.3)
    turns = [zarr.open_group(path, mode="r")["crop/rotation"][:] for path in (a, b)]
    degrees = np.degrees(np.arccos((np.einsum("nij,nij->n", *turns) - 1) / 2))
    found = gazeprep.diff(a, b)
    assert found.labels["crop/rotation"].max == pytest.approx(degrees.max())
    assert not any(name.startswith(("camera/", "norm/")) for name in found.labels)


def test_statuses(stock, tmp_path):
    raw = shutil.copytree(stock.raw("mpii"), tmp_path / "raw")
    min(raw.rglob("*.jpg")).unlink()
    found = gazeprep.diff(stock.store(), stock.build("mpii", raw, tmp_path / "holed"))
    assert found.statuses["norm/status"] == {"ok -> missing_file": 1} and not found.same
    assert found.labels["norm/gaze"].known_in_one == 1 and found.pixels["norm/image"].rows == 11


def test_one_changed_image_is_found_beyond_the_sample(stock, tmp_path, monkeypatch):
    monkeypatch.setattr("gazeprep.sharing.diff._PIXEL_SAMPLE", 1)
    a = stock.own(tmp_path / "a", [{}] * 4)
    shutil.copy(tmp_path / "a" / "picture 0.png", tmp_path / "a" / "picture 3.png")
    b = stock.build("custom", tmp_path / "a" / "labels.csv", tmp_path / "b", fov=60, mode="crop", codec="zstd")
    pixels = gazeprep.diff(a, b).pixels["crop/image"]
    assert (pixels.agree, pixels.decoded, pixels.differing) == (False, 4, 1)
