import cv2
import numpy as np
import pytest

import gazeprep
from support.custom_files import write_table

BOX = {"box_x1": 8, "box_y1": 8, "box_x2": 40, "box_y2": 40}
LONG_NAME = "é" * 200 + ".jpg"  # 404 bytes, where file systems allow 255


@pytest.mark.parametrize("link_to_itself", [True, False])
def test_a_link_that_cannot_be_followed_costs_one_row(mpii, run_build, link_to_itself):
    picture = min(mpii.glob("p00/*/*.jpg"))
    picture.unlink()
    picture.symlink_to(picture.name if link_to_itself else LONG_NAME)
    card = gazeprep.info(run_build(mpii, subjects="p00"))
    assert (card.good["crop"], card.failed["crop"]) == (11, {"unreadable": 1})
    assert [problem["file"] for problem in card.problems] == [str(picture.relative_to(mpii))]


def test_a_table_may_name_loops_and_names_that_are_too_long(run_build, tmp_path):
    names = ["good.jpg", "loop.jpg", "loop.jpg/inside.jpg", LONG_NAME]
    table = write_table(tmp_path / "raw/labels.csv", [{"path": name} | BOX for name in names])
    cv2.imwrite(str(tmp_path / "raw/good.jpg"), np.full((48, 48, 3), 200, np.uint8))
    (tmp_path / "raw/loop.jpg").symlink_to("loop.jpg")
    card = gazeprep.info(run_build(table, dataset="custom", mode="crop", fov=60))
    assert (card.good["crop"], card.failed["crop"]) == (1, {"unreadable": 3})


def test_loops_in_a_folder_are_reported_if_named_like_media(shared, detector_pack, run_build, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    (raw / "good.jpg").symlink_to(shared / "faces/portrait.jpg")
    (raw / "long.jpg").symlink_to(LONG_NAME)
    for name in ("loop.jpg", "loop.mp4", "loop"):
        (raw / name).symlink_to(name)
    options = {"mode": "crop", "fov": 60, "detector": "insightface", "detector_model": detector_pack}
    card = gazeprep.info(run_build(raw, dataset="custom", **options))
    assert card.good["crop"] == 1
    assert {problem["file"] for problem in card.problems} == {"long.jpg", "loop.jpg", "loop.mp4"}
