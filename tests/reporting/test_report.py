import base64
import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.reporting.drawing import GAZE_COLOUR, draw_gaze, draw_head
from gazeprep.reporting.statistics import heat_maps
from support.sharing_tools import run
from support.sharing_tools import stock as stock

MARKUP = "<img src=x onerror=alert(1)>"
CHROMIUM = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1250,1500"
)


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.S)[1]


def cells(html):
    return [re.findall(r"<td.*?>(.*?)</td>", row) for row in re.findall(r"<tr>(.*?)</tr>", html)]


def pictures(html, alt):
    found = re.findall(rf'alt="{alt}" src="data:image/jpeg;base64,(.*?)"', html)
    return [cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_COLOR_RGB) for text in found]


def coloured(image, colour):
    """The (x, y) of the pixels of about this colour."""
    return np.argwhere((np.abs(image[..., :3] - np.array(colour)) < 45).all(axis=2))[:, ::-1]


@pytest.fixture(scope="module")
def own(stock, tmp_path_factory):
    """Five faces that look 20° up and 40° to the picture's left; one looks straight ahead; one picture is lost."""
    pitch, yaw = np.radians([20, 40])
    gaze = {"gaze_x": -np.cos(pitch) * np.sin(yaw), "gaze_y": -np.sin(pitch), "gaze_z": -np.cos(pitch) * np.cos(yaw)}
    place = {"origin_x_mm": 0, "origin_y_mm": 0, "origin_z_mm": 600, "subject": MARKUP}
    rows = [place | gaze] * 5 + [place | {"origin_z_mm": 3000, "subject": "far"}, place | {"path": f"{MARKUP}.png"}]
    return stock.own(tmp_path_factory.mktemp("report") / "own", rows)


def test_arrows_and_axes_point_the_right_way():
    image, start = np.zeros((200, 200, 3), np.uint8), np.array([100.0, 100.0])
    draw_gaze(image, start, np.full(3, np.nan), 100)
    draw_head(image, np.full(2, np.nan), np.eye(3), 100)
    assert not image.any()
    draw_gaze(image, start, np.array([-0.6, -0.3, -0.74]), 100)
    np.testing.assert_allclose(coloured(image, GAZE_COLOUR).min(axis=0), [40, 70], atol=2)
    draw_head(image, start, np.array([[0.8, 0, -0.6], [0, 1, 0], [0.6, 0, 0.8]]), 80)
    np.testing.assert_allclose(coloured(image, (48, 209, 88)).max(axis=0), [100, 180], atol=3)
    np.testing.assert_allclose(coloured(image, (64, 156, 255)).max(axis=0), [148, 100], atol=3)


def test_page_counts_drops_and_finds_the_odd_sample(own):
    page = gazeprep.report(own).read_text()
    assert [row[1:3] for row in cells(section(page, "counts")) if row] == [["6", "5"], ["1", "1"], ["7", "6"]]
    assert ["crop", "missing_file", "1"] in cells(section(page, "drops"))
    assert re.search(r"<b>(.*?)</b> custom/(\w+)", section(page, "suspects")).groups() == ("3000 mm", "far")
    assert gazeprep.info(own).fingerprint in section(page, "recipe")
    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="(.*?)"', page))
    # In a 224 px picture, an arrow of 112 px across the line of sight.
    tip = 111.5 - 112 * np.array([np.cos(np.radians(20)) * np.sin(np.radians(40)), np.sin(np.radians(20))])
    arrow = coloured(cv2.medianBlur(pictures(section(page, "samples"), "crop")[0], 3), GAZE_COLOUR)
    assert np.linalg.norm(arrow - tip, axis=1).min() < 6


def test_heat_map_has_up_and_left_where_a_face_has_them(own):
    [gaze] = heat_maps(gazeprep.open_store(own), "crop")
    assert (gaze.samples, gaze.peak, gaze.reach) == (6, 5, 60)
    [brightest] = coloured(gaze.image, (253, 231, 36))
    np.testing.assert_allclose((brightest + 0.5) / len(gaze.image), [(60 - 40) / 120, (60 - 20) / 120], atol=0.05)


@pytest.mark.parametrize("dataset", ["mpii", "xgaze", "eyediap", "eve"])
def test_raw_frames_come_from_the_default_place(stock, tmp_path, monkeypatch, dataset):
    store = stock.store(dataset)
    monkeypatch.setenv("GAZEPREP_RAW", str(tmp_path))
    assert not pictures(gazeprep.report(store, tmp_path / "r.html").read_text(), "raw frame")
    monkeypatch.setenv("GAZEPREP_RAW", str(stock.raw(dataset).parent))
    samples = section(gazeprep.report(store, tmp_path / "r.html").read_text(), "samples")
    assert len(pictures(samples, "raw frame")) == len(pictures(samples, "norm")) > 0


def test_another_release_is_not_passed_off_as_the_raw_frames(stock, tmp_path):
    store = stock.own(tmp_path / "a", [{}])
    stock.own(tmp_path / "b", [{"gaze_x": 0.6, "gaze_z": -0.8}])
    assert pictures(gazeprep.report(store, raw=tmp_path / "a" / "labels.csv").read_text(), "raw frame")
    result = run("report", store, "--raw", tmp_path / "b" / "labels.csv", "--json")
    assert json.loads(result.stdout)["report"] == str(tmp_path / "a.report.html") and "0 of the 1" in result.stderr
    assert not pictures((tmp_path / "a.report.html").read_text(), "raw frame")


def test_refusals(stock, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for options in ({"out": tmp_path / "index.html"}, {"out": tmp_path}, {"out": stock.store() / "r.html"}):
        with pytest.raises(GazeprepError, match="choose another"):
            gazeprep.report(stock.store(), **options)
    with pytest.raises(GazeprepError, match="nowhere"):
        gazeprep.report(stock.store(), tmp_path / "r.html", raw=tmp_path / "nowhere")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_page_in_chromium(own, tmp_path):
    page = gazeprep.report(own, tmp_path / "r.html", raw=own.with_suffix("") / "labels.csv")
    flags = [*CHROMIUM.split(), f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *flags, f"--screenshot={tmp_path}/shot.png", "--dump-dom", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "&lt;img src=x" in section(document, "counts") and '<img src="x"' not in document
    shot = cv2.imread(str(tmp_path / "shot.png"), cv2.IMREAD_COLOR_RGB)
    # The pictures, the heat map's empty cells and the bars are all painted.
    assert len(coloured(shot[:700], GAZE_COLOUR)) > 200
    assert (shot == 24).all(axis=2).sum() > 20_000 and (shot == (63, 143, 210)).all(axis=2).sum() > 1000
