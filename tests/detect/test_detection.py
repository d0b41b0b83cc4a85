import functools
import http.server
import shutil
import socket
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep.detect.detector import load_detector
from gazeprep.detect.packs import load_pack
from gazeprep.detect.search import ExpectedFace, find_faces, find_subject, overlap
from gazeprep.errors import GazeprepError
from gazeprep.geometry.face_models import XGAZE_KEYPOINTS, XGAZE_NOSTRILS
from gazeprep.media.frame import ArrayFrame
from gazeprep.media.ideal import IdealFrame
from gazeprep.recipe import Recipe
from gazeprep.status import Status
from support.geometry import aligned_by_scipy
from support.landmark_model import pack_with_landmarks
from support.stores import edit_field

POINTS = [35, 39, 89, 93, 52, 61, 78, 84]  # eye, mouth and nostril corners of the 106


def ideal(bgr):
    return IdealFrame(ArrayFrame(np.ascontiguousarray(bgr[..., ::-1])), np.eye(3), np.zeros(5))


@pytest.fixture(scope="module")
def models(detector_pack):
    return load_detector("insightface", load_pack(detector_pack, with_landmarks=False), None)


@pytest.fixture(scope="module")
def stock(detector_pack):
    from insightface.app import FaceAnalysis

    app = FaceAnalysis(name=detector_pack, allowed_modules=["detection"], providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=0, det_size=(640, 640))
    return lambda bgr: [face.bbox for face in app.get(bgr)]


@pytest.mark.parametrize("name", ["portrait.jpg", "group.jpg"])
def test_boxes_agree_with_the_stock_run(shared, models, stock, name):
    picture = cv2.imread(str(shared / "faces" / name))
    found = [face.bbox for face in find_faces(models, ideal(picture), 256, 640)]
    np.testing.assert_array_equal(found[0], find_subject(models, ideal(picture), None, False, 256).bbox)
    expected = stock(picture)
    assert len(found) == len(expected)
    assert np.median([max(overlap(box, ours) for ours in found) for box in expected]) > 0.9


def test_a_bystander_never_gets_the_label(shared, models, stock):
    picture = cv2.imread(str(shared / "faces/group.jpg"))
    boxes = stock(picture)
    assert len(boxes) > 1
    assert find_subject(models, ideal(picture), None, True, 256) == Status.AMBIGUOUS_FACE
    for box in boxes:
        subject = ExpectedFace((box[:2] + box[2:]) / 2, box[3] - box[1])
        assert overlap(find_subject(models, ideal(picture), subject, True, 256).bbox, box) > 0.8
        hidden = cv2.rectangle(picture.copy(), box[:2].astype(int) - 15, box[2:].astype(int) + 15, (90, 90, 90), -1)
        assert find_subject(models, ideal(hidden), subject, True, 256) == Status.WRONG_FACE
        far_behind = ExpectedFace(subject.centre, subject.side / 3)  # this face covers the subject's
        assert find_subject(models, ideal(picture), far_behind, True, 256) == Status.WRONG_FACE
    assert find_subject(models, ideal(picture * 0), subject, True, 256) == Status.NO_FACE


def test_a_small_face_is_found_at_a_larger_input(shared, models):
    small = cv2.resize(cv2.imread(str(shared / "faces/portrait.jpg")), (64, 96), interpolation=cv2.INTER_AREA)
    picture = cv2.copyMakeBorder(small, 300, 324, 700, 516, cv2.BORDER_CONSTANT)
    assert not models.detect_whole(ideal(picture), 192, 1)
    assert 700 < find_subject(models, ideal(picture), None, False, 256).centre[0] < 764


def test_annotations_do_not_move_a_box(mpii, run_build, detector_pack):
    options = {"mode": "crop", "detector": "insightface", "detector_model": detector_pack, "subjects": "p00"}
    before = gazeprep.open_store(run_build(mpii, "before", **options))
    line = (mpii / "p00/p00.txt").read_text().split()
    for field in (18, 21):
        edit_field(mpii / "p00/p00.txt", 0, field, str(float(line[field]) + 15))
    after = gazeprep.open_store(run_build(mpii, "after", **options))
    assert after["camera/origin"][0, 0] == pytest.approx(before["camera/origin"][0, 0] + 15)
    np.testing.assert_array_equal(after["crop/bbox"], before["crop/bbox"])


def test_square_pad_blacks_out_and_takes_the_rotation_from_the_detected_box(releases, run_build, detector_pack):
    options = {"dataset": "eyediap", "mode": "crop", "detector": "insightface", "detector_model": detector_pack}
    grown, padded = (
        gazeprep.open_store(run_build(releases("eyediap"), s, square=s, **options)) for s in ("grow", "pad")
    )
    box, square = padded["detection/bbox"][0], padded["crop/bbox"][0]
    np.testing.assert_array_equal(square, grown["crop/bbox"][0])
    np.testing.assert_allclose(padded["crop/rotation"][0], aligned_by_scipy(box, padded["camera/K"][0]), atol=1e-9)
    x = square[0] + (np.arange(32) + 0.5) * (square[2] - square[0]) / 32
    inside = (box[0] <= x) & (x <= box[2])
    assert not inside.all() and not padded["crop/image"][0][:, ~inside].any()
    np.testing.assert_array_equal(padded["crop/image"][0][:, inside], grown["crop/image"][0][:, inside])


def test_norm_mode_fits_the_generic_face_to_106_landmarks(shared, releases, run_build, detector_pack, tmp_path):
    generic = np.loadtxt(shared / "samples/xgaze/calibration/face_model.txt")[[20, 23, 26, 29, 32, 38, 15, 19]]
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (106, 2))
    points[POINTS] = Rotation.from_euler("y", 20, degrees=True).apply(generic)[:, :2] / 140 + [0.05, 0.1]
    pack = pack_with_landmarks(tmp_path / "pack", detector_pack, points)
    options = {"mode": "norm", "detector": "insightface", "detector_model": pack, "subjects": "p00"}
    store = gazeprep.open_store(run_build(releases("mpii"), **options))
    for row in range(len(store)):
        box, K, head, origin = (
            store[name][row] for name in ("detection/bbox", "camera/K", "detection/head", "detection/origin")
        )
        side = 1.5 * max(box[2:] - box[:2])
        expected = (box[:2] + box[2:]) / 2 + side / 2 * (points + 1 / 192)  # half an input pixel to its centre
        np.testing.assert_allclose(store["detection/landmarks"][row], expected, atol=1e-3)
        centre = (generic[:4].mean(axis=0) + generic[6:].mean(axis=0)) / 2
        fitted = ((generic - centre) @ head.T + origin) @ K.T
        assert np.abs(fitted[:, :2] / fitted[:, 2:] - expected[POINTS]).max() < 0.015 * side
        np.testing.assert_allclose(store["norm/rotation"][row][2], origin / np.linalg.norm(origin))
        assert np.degrees(np.arctan2(*(store["norm/rotation"][row] @ head)[[0, 2], 2])) == pytest.approx(20, abs=7)


def test_five_points_give_about_the_annotated_pose_and_framing(releases, run_build, detector_pack):
    options = {"detector": "insightface", "detector_model": detector_pack, "landmarks": 5, "box": "keypoints"}
    detected, gt = (gazeprep.open_store(run_build(releases("mpii"), n, **o)) for n, o in [("a", options), ("b", {})])
    turn = Rotation.from_matrix(detected["detection/head"].transpose(0, 2, 1) @ gt["camera/head"])
    assert np.median(np.degrees(turn.magnitude())) < 15
    assert np.median([overlap(a, b) for a, b in zip(detected["crop/bbox"], gt["crop/bbox"], strict=True)]) > 0.85


def test_landmarks_in_another_order_stop_the_build(releases, run_build, detector_pack, tmp_path, caplog):
    points = np.zeros((106, 2))
    points[POINTS] = np.concatenate([XGAZE_KEYPOINTS, XGAZE_NOSTRILS])[:, :2] / 140 + [0, 0.1]
    options = {"mode": "norm", "detector": "insightface", "subjects": "p00"}
    run_build(
        releases("mpii"), "a", detector_model=pack_with_landmarks(tmp_path / "p", detector_pack, points), **options
    )
    assert "as medians of 12 faces: head pose" in caplog.text and "worst landmark" in caplog.text
    points[[52, 61]] = points[[61, 52]]  # the mouth's corners
    pack = pack_with_landmarks(tmp_path / "swapped", detector_pack, points)
    with pytest.raises(GazeprepError, match=r"worst landmark [345]\d\.\d mm.*Nothing was written"):
        run_build(releases("mpii"), detector_model=pack, **options)
    assert not list(tmp_path.glob("store*"))


def test_a_pack_without_landmarks_says_what_to_do(releases, run_build, detector_pack):
    with pytest.raises(GazeprepError, match="--landmarks 5"):
        run_build(releases("mpii"), detector="insightface", detector_model=detector_pack)


def test_only_a_real_detector_fits_a_pose_and_only_where_it_is_needed():
    assert not Recipe("mpii", mode="both").fits_pose
    crops = Recipe("mpii", mode="crop", detector="insightface")
    assert not crops.fits_pose
    for change in ({"mode": "norm"}, {"eyes": (60, 36)}, {"box": "keypoints"}):
        assert replace(crops, **change).fits_pose


def test_pictures_of_many_shapes_share_one_session(models):
    for height in range(40, 200, 32):
        models.detect_whole(ideal(np.zeros((height, 192, 3), np.uint8)), 192, 1)
    sessions = models._detector.resolution_sessions
    assert len(sessions) >= 5 and len(set(map(id, sessions.values()))) == 1


def test_a_download_that_stalls_ends_and_frees_the_lock(tmp_path, monkeypatch):
    from insightface.utils import storage

    monkeypatch.setattr("gazeprep.detect.packs._STALL_SECONDS", 0.05)
    monkeypatch.setenv("INSIGHTFACE_HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(storage, "MODEL_ZOO_RELEASE_DOWNLOAD_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        for _ in range(2):
            with pytest.raises(GazeprepError, match="ReadTimeout"):
                gazeprep.fetch("stalled")
    assert not (tmp_path / "models" / "stalled").exists()


def test_fetch_downloads_once_and_never_leaves_half_a_pack(detector_pack, tmp_path, monkeypatch):
    from insightface.utils import storage

    shutil.make_archive(str(tmp_path / "served/whole"), "zip", detector_pack)
    (tmp_path / "served/cut.zip").write_bytes((tmp_path / "served/whole.zip").read_bytes()[:100_000])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(storage, "MODEL_ZOO_RELEASE_DOWNLOAD_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("INSIGHTFACE_HOME", str(tmp_path))
        for name in ("cut", "absent"):
            with pytest.raises(GazeprepError, match=f"gazeprep fetch {name}"):
                gazeprep.fetch(name)
            assert not (tmp_path / "models" / name).exists()
        folder = gazeprep.fetch("whole")
        (tmp_path / "served/whole.zip").unlink()
        assert gazeprep.fetch("whole") == folder and (folder / "det_2.5g.onnx").exists()
        server.shutdown()
