"""Checkpoints and exported models on frames in memory, and on a file that stands in for a camera."""

import json
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.contact.observations import model_checksum
from gazeprep.errors import GazeprepError
from gazeprep.geometry import angle_between, geodesic_distance, nearest_rotation
from gazeprep.prediction import overlay, streams
from gazeprep.training import exporting
from support import two_people
from support.exports import RUN, traced_once
from support.training_kit import one_thread, read_csv  # noqa: F401
from support.two_people import FOV, FPS

WITHOUT_TORCH = """
import json, sys
sys.modules.update(torch=None, timm=None, roma=None, sklearn=None)
import numpy as np, gazeprep
run, exported, frame, options = *sys.argv[1:3], np.load(sys.argv[3]), json.loads(sys.argv[4])
patches, faces = gazeprep.Preprocessor.like(run, **options)(frame), gazeprep.Predictor(exported, **options)(frame)
assert all(np.array_equal(a.image, b.image) for a, b in zip(patches, faces, strict=True))
print(json.dumps([[face.gaze.tolist(), face.head.tolist()] for face in faces]))
gazeprep.predict
"""


@pytest.fixture
def options(detector_pack):
    return {"fov": FOV, "detector_model": detector_pack, "landmarks": 5}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with traced_once():
        return gazeprep.export_model(RUN, tmp_path_factory.mktemp("exported") / "gaze.onnx")


def test_an_exported_model_answers_as_its_checkpoint_does_without_torch(exported, options, tmp_path):
    frame = two_people.frames()[0]
    np.save(tmp_path / "frame.npy", frame)
    command = [sys.executable, "-c", WITHOUT_TORCH, RUN, exported, tmp_path / "frame.npy", json.dumps(options)]
    answers = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    faces = gazeprep.Predictor(RUN, **options)(frame)
    assert len(faces) == 2 and model_checksum(exported) == model_checksum(RUN)
    for face, (gaze, head) in zip(faces, answers, strict=True):
        assert np.degrees([angle_between(face.gaze, gaze), geodesic_distance(face.head, np.array(head))]).max() < 0.01
    assert gazeprep.__path__[0].encode() not in exported.read_bytes()


def test_the_rotation_without_an_svd_is_the_nearest():
    matrices = np.random.default_rng(0).normal(size=(2000, 3, 3)) * np.logspace(-3, 3, 2000)[:, None, None]
    found = exporting.nearest_rotation(torch.tensor(matrices).float()).double().numpy()
    assert np.degrees(geodesic_distance(found, nearest_rotation(matrices))).max() < 0.01


def test_a_damaged_or_foreign_model_is_refused(exported, tmp_path):
    changed, foreign = onnx.load(exported), onnx.load(exported)
    weights = max(changed.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = weights.raw_data[::-1]
    del foreign.metadata_props[:]
    cases = {"checksum": changed.SerializeToString(), "did not write it": foreign.SerializeToString()}
    for message, data in (cases | {"damaged": exported.read_bytes()[:999]}).items():
        (tmp_path / "bad.onnx").write_bytes(data)
        with pytest.raises(GazeprepError, match=f"bad.onnx.*{message}"):
            gazeprep.Predictor(tmp_path / "bad.onnx", fov=FOV)
    with pytest.raises(GazeprepError, match="needs the run that it came from"):
        gazeprep.evaluate(exported, RUN.with_name("lz4.zip"))


def test_the_point_of_gaze_lies_on_the_ray(options, tmp_path):
    (screen := tmp_path / "screen.toml").write_text(
        "pixels = [1920, 1080]\nmillimetres = [344, 194]\ncamera = [172, -8]"
    )
    video = two_people.film(tmp_path / "two.mp4", two_people.frames()[:2])
    gazeprep.predict(RUN, video, tmp_path / "out", screen=screen, overlay=False, **options)
    rows = read_csv(tmp_path / "out/faces.csv")
    assert [row["track"] for row in rows] == ["0", "1", "0", "1"]
    for row in rows:
        origin, gaze = (np.array([float(row[name.format(a)]) for a in "xyz"]) for name in ("origin_{}_mm", "gaze_{}"))
        point = 172 - 344 * float(row["screen_x_px"]) / 1920, 194 * float(row["screen_y_px"]) / 1080 + 8, 0
        np.testing.assert_allclose(origin - gaze * origin[2] / gaze[2], point, atol=0.05)


@pytest.fixture
def camera(monkeypatch, tmp_path):
    """Camera 0 is OpenCV's reader of a file, and there is no other."""
    files, capture = {0: two_people.film(tmp_path / "two.mp4", two_people.frames()[:6])}, cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(str(files.get(number, tmp_path / "none.mp4"))))
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.chdir(tmp_path)


def test_a_camera_gives_a_table_even_without_a_display(camera, exported, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = CliRunner().invoke(main, ["predict", str(exported), "0", "--stride", "2", *flags])
    assert "6 faces in 3 frames" in result.stdout and "no window" in result.stderr
    rows = read_csv("predictions/faces.csv")
    assert [(row["path"], row["frame"], row["track"]) for row in rows] == [
        ("camera 0", f, t) for f in "024" for t in "01"
    ]
    assert 0 == float(rows[0]["time"]) < float(rows[-1]["time"])
    missing = CliRunner().invoke(main, ["predict", str(exported), "7", "--overwrite", *flags])
    assert missing.exit_code == 1 and "camera 7 cannot be opened" in missing.stderr
    assert gazeprep.predict(exported, np.int64(0), stride=9, overlay=False, **options).frames == 1
    with pytest.raises(GazeprepError, match="20270102131500") as error:
        gazeprep.predict(exported, "20270102131500", **options)
    assert "camera 2" not in str(error.value)


@pytest.mark.parametrize("ending", ["q", "Ctrl-C"])
def test_the_window_shows_the_overlay_until_the_user_ends_it(camera, exported, options, monkeypatch, ending):
    shown = []

    def key(_):
        if len(shown) == 3 and ending == "Ctrl-C":
            raise KeyboardInterrupt
        return ord("q") if len(shown) == 3 else -1

    monkeypatch.setenv("DISPLAY", "stand-in")
    toolkit = {"imshow": lambda _, bgr: shown.append(bgr), "waitKey": key}
    for name in ("namedWindow", "imshow", "waitKey", "getWindowProperty", "destroyWindow"):
        monkeypatch.setattr(cv2, name, toolkit.get(name, lambda *_: 1))
    assert gazeprep.predict(exported, 0, "out", **options).frames == 3 and len(read_csv("out/faces.csv")) == 6
    assert all((np.abs(bgr.astype(int) - (10, 214, 255)).max(axis=-1) < 40).any() for bgr in shown)


def test_lost_frames_do_not_slow_the_overlay():
    assert overlay._frame_rate(np.array([np.nan, 0, 0.04, 0.08, np.nan])) == 25


def test_a_videos_table_does_not_grow_by_its_columns(tmp_path):
    files = streams.MediaFiles(two_people.film(tmp_path / "v.mp4", two_people.frames()[:5]), 2, FOV, None)
    table = files.table(files.sources[0])
    assert table["time"] == pytest.approx(np.array([0, 2, 4]) / FPS)
    assert {name for name, values in table.columns.items() if values.strides[0]} == {"frame", "position", "time"}
