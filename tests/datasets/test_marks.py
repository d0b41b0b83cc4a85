"""From raw files to the store: marks at known 3D points must land where the stored matrices put them."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest
import zarr
from PIL import Image

import gazeprep
from support import rawfiles
from support.gaze360_files import FOCAL, write_gaze360
from support.gazecapture_files import write_gazecapture
from support.marks import HALF_PIXEL, assert_marks_land, centroid
from support.rawfiles import gaze_angles


def build(dataset, raw, out, cluster, **options):
    gazeprep.build(dataset, raw=raw, out=out, scheduler=cluster, **options)
    return zarr.open_group(out, mode="r")


def assert_has_b_frames(path):
    with av.open(str(path)) as container:
        assert av.video.frame.PictureType.B in {frame.pict_type for frame in container.decode(video=0)}


def test_mpii_with_lens_distortion(tmp_path, cluster):
    truth = rawfiles.write_mpii(tmp_path / "raw", ["p00"], pictures=True)
    assert_marks_land(build("mpii", tmp_path / "raw", tmp_path / "store", cluster), truth)
    with pytest.raises(AssertionError, match=r"crop: \d+\.\d\d px"):  # the lens is strong enough to matter
        assert_marks_land(build("mpii", tmp_path / "raw", tmp_path / "ideal", cluster, undistort=False), truth)


@pytest.fixture(scope="module")
def xgaze(tmp_path_factory):
    raw = tmp_path_factory.mktemp("xgaze")
    return raw, rawfiles.write_xgaze(raw, {"subject0000": "train"}, [2], [0, 3, 4, 5, 6, 8, 13], pictures=True)


@pytest.mark.parametrize("size", [128, 448])  # which the decoder meets at different reductions
def test_xgaze_at_full_size_with_turned_and_portrait_cameras(xgaze, tmp_path, cluster, size):
    raw, truth = xgaze
    assert_marks_land(build("xgaze", raw, tmp_path / "store", cluster, size=size), truth)


def test_eyediap_in_both_cameras(tmp_path, cluster):
    truth = rawfiles.write_eyediap(tmp_path / "raw", ["1_A_CS_M", "2_A_FT_M"], count=10, pictures=True)
    assert_has_b_frames(tmp_path / "raw/Data/1_A_CS_M/rgb_hd.mov")
    _, _, R, T = rawfiles.EYEDIAP_CAMERAS["hd"]
    assert np.abs(R - R.T).max() > 0.05 and np.abs(R @ T + T).max() > 0.05  # the pose is not its own inverse
    assert_marks_land(
        build("eyediap", tmp_path / "raw", tmp_path / "store", cluster, cameras="vga,hd", stride=1), truth
    )


@pytest.fixture(scope="module")
def eve(tmp_path_factory):
    raw = tmp_path_factory.mktemp("eve")
    return raw, rawfiles.write_eve(raw, ["train01"], count=9, pictures=True)


@pytest.mark.parametrize("stride", [1, 5])
def test_eve_at_both_frame_rates(eve, tmp_path, cluster, stride):
    raw, truth = eve
    assert_has_b_frames(raw / "train01" / rawfiles.EVE_CLIP / "basler.mp4")
    store = build("eve", raw, tmp_path / "store", cluster, stride=stride, shard_size=4)
    assert_marks_land(store, {key: one for key, one in truth.items() if int(key.rpartition("/")[2]) % stride == 0})


def test_gazecapture_in_all_four_orientations(tmp_path, cluster):
    truth = write_gazecapture(tmp_path / "raw", {"00002": ("train", "iPhone 6")}, 4, pictures=True)
    assert_marks_land(build("gazecapture", tmp_path / "raw", tmp_path / "store", cluster), truth)


@pytest.mark.parametrize(("protocol", "aside", "limit"), [("faces", 0, HALF_PIXEL), ("full-360", 0.5, 4)])
def test_gaze360_keeps_its_label_and_is_not_corrected_twice(tmp_path, cluster, protocol, aside, limit):
    """The pictures were never turned toward the eyes, so 15° off a sensor's axis the marks land only nearly."""
    recordings = {"rec_001": "train", "rec_022": "test"}
    truth = write_gaze360(tmp_path / "raw", recordings, 3, pictures=True, aside=aside)
    store = build("gaze360", tmp_path / "raw", tmp_path / "store", cluster, protocol=protocol)
    assert "norm" not in store and store["key"].shape == (len(truth),)
    for row, key in enumerate(store["key"][:]):
        one, K = truth[key.partition("/")[2]], store["camera/K"][row].copy()
        K[0, 0] = K[1, 1] = FOCAL  # so few targets do not give it
        expected = one.marks @ (store["crop/warp"][row] @ K).T
        for mark in expected[:, :2] / expected[:, 2:]:
            assert np.linalg.norm(centroid(store["crop/image"][row], mark, 20) - mark) < limit
        np.testing.assert_allclose(store["camera/gaze"][row], one.gaze, atol=1e-12)
        assert np.degrees(np.arccos(store["crop/gaze"][row] @ one.gaze)) < 1.2


def test_xgaze_patches_keep_their_rows_and_labels(tmp_path, cluster):
    truth = rawfiles.write_xgaze_patches(tmp_path / "raw")
    store = build("xgaze", tmp_path / "raw", tmp_path / "store", cluster, mode="norm", size=224)
    ones = [truth.pop(key.partition("/")[2]) for key in store["key"][:]]
    assert not truth
    assert store["norm/image"][:, 100, 100].tolist() == [[200, 100, one.position] for one in ones]
    np.testing.assert_allclose(store["norm/gaze"][:], [one.camera_to_norm @ one.gaze for one in ones], atol=1e-9)
    np.testing.assert_allclose(store["camera/head"][:], [one.head for one in ones], atol=1e-9)


@pytest.fixture(scope="module")
def photograph(shared, tmp_path_factory):
    """The real MPII photograph as a release, and what the reference normalizations make of it."""
    samples, raw = shared / "samples" / "mpii", tmp_path_factory.mktemp("photograph")
    expected = json.loads((samples / "example" / "expected.json").read_text())
    for source, target in (
        ("example/day01_0087.jpg", "day01/0087.jpg"),
        ("calibration/p00/Camera.mat", "Calibration/Camera.mat"),
    ):
        (raw / "p00" / target).parent.mkdir(parents=True)
        shutil.copyfile(samples / source, raw / "p00" / target)
    given = expected["input"]
    pose = [*expected["head_rvec"], *expected["head_tvec"], *expected["face"]["origin"], *given["gaze_target"]]
    fields = ["day01/0087.jpg", 0, 0, *np.ravel(given["landmarks"]), *pose, "left"]
    rawfiles.write_text(raw / "p00" / "p00.txt", [" ".join(map(str, fields))])
    return raw, expected, samples / "example"


def grey_levels_apart(image, path):
    return np.abs(image.astype(float) - np.asarray(Image.open(path))).mean()


@pytest.mark.parametrize("undistort", [True, False])
def test_real_photograph_matches_the_reference_face(photograph, tmp_path, cluster, undistort):
    raw, expected, example = photograph
    store, face = build("mpii", raw, tmp_path / "store", cluster, size=224, undistort=undistort), expected["face"]
    assert store["key"][:].tolist() == ["mpii/p00/day01/webcam/87"]
    same, other = ("undistorted", "not_undistorted")[:: 1 if undistort else -1]
    image = store["norm/image"][0]
    apart = grey_levels_apart(image, example / f"expected_face224_{same}.png")
    assert apart < 1 and apart < grey_levels_apart(image, example / f"expected_face224_{other}.png")
    np.testing.assert_allclose(store["norm/rotation"][0], face["R"], atol=1e-8)
    warp = store["norm/warp"][0]
    np.testing.assert_allclose(warp / warp[2, 2], np.divide(face["W"], face["W"][2][2]), atol=1e-6)
    np.testing.assert_allclose(store["norm/gaze"][0], face["gaze_unit"], atol=1e-8)
    np.testing.assert_allclose(store["norm/pitchyaw"][0], face["gaze_pitch_yaw"], atol=1e-8)
    np.testing.assert_allclose(gaze_angles(-store["norm/head"][0][:, 2]), face["head_pitch_yaw"], atol=1e-8)


def test_real_photograph_matches_the_reference_eyes(photograph, tmp_path, cluster):
    raw, expected, example = photograph
    store = build("mpii", raw, tmp_path / "store", cluster, mode="norm", eyes="60x36")
    for view in ("eye_right", "eye_left"):
        equalized = cv2.equalizeHist(cv2.cvtColor(store[f"{view}/image"][0], cv2.COLOR_RGB2GRAY))
        assert grey_levels_apart(equalized, example / f"expected_{view}_60x36.png") < 4
        np.testing.assert_allclose(store[f"{view}/gaze"][0], expected[view]["gaze_unit"], atol=1e-6)
        head = rawfiles.rodrigues(expected[view]["head_rvec_normalized"])
        np.testing.assert_allclose(store[f"{view}/head"][0], head, atol=1e-6)


def test_real_photograph_builds_with_the_detector(photograph, detector_pack, tmp_path, cluster):
    raw, expected, _ = photograph
    options = {"detector": "insightface", "detector_model": detector_pack, "landmarks": 5}
    store = build("mpii", raw, tmp_path / "store", cluster, **options)
    assert store["status"][0] == store["crop/status"][0] == store["norm/status"][0] == 0
    box, landmarks = store["detection/bbox"][0], np.array(expected["input"]["landmarks"])
    assert (landmarks > box[:2]).all() and (landmarks < box[2:]).all() and box[2] - box[0] < 450
    gaze = np.transpose(expected["face"]["R"]) @ expected["face"]["gaze_unit"]
    for view in ("crop", "norm"):
        np.testing.assert_allclose(store[f"{view}/rotation"][0].T @ store[f"{view}/gaze"][0], gaze, atol=1e-8)
        in_patch = cv2.perspectiveTransform(landmarks[None].astype(float), store[f"{view}/warp"][0])[0]
        assert (in_patch > 0).all() and (in_patch < 256).all() and in_patch[3, 0] - in_patch[0, 0] > 110
