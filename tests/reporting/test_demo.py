import cv2
import numpy as np

import gazeprep
from gazeprep.reporting.drawing import GAZE_COLOUR
from support.sharing_tools import contents, run


def test_demo_builds_all_four_and_can_be_run_again(tmp_path, monkeypatch, cluster):
    monkeypatch.chdir(tmp_path)
    result = run("demo", "--workers", 2)
    assert result.exit_code == 0 and result.stdout.splitlines()[-1] == str(tmp_path / "demo" / "xgaze.html")
    before = contents(tmp_path / "demo" / "stores")
    again = gazeprep.demo(scheduler=cluster)
    assert contents(tmp_path / "demo" / "stores") == before
    assert set(again.stores) == {"mpii", "xgaze", "eyediap", "eve"}
    for dataset, store in again.stores.items():
        card = gazeprep.info(store)
        assert card.good == {"crop": card.rows, "norm": card.rows} and card.labelled
        assert 'alt="raw frame"' in again.reports[dataset].read_text()
    picture = cv2.imread(str(again.picture), cv2.IMREAD_COLOR_RGB)
    arrows = (np.abs(picture - np.array(GAZE_COLOUR)) < 45).all(axis=2)
    assert all(tile.any() for strip in np.array_split(arrows, 4) for tile in np.array_split(strip, 6, axis=1))


def test_demo_keeps_out_of_other_folders(tmp_path):
    (tmp_path / "faces.jpg").write_text("mine")
    result = run("demo", tmp_path)
    assert result.exit_code == 1 and "faces.jpg exists already" in result.stderr
    assert contents(tmp_path) == {"faces.jpg": b"mine"}
