import json

import cv2
import numpy as np
import pytest
import scipy.io
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep import geometry as g
from gazeprep.geometry.face_models import XGAZE_CENTRE, XGAZE_KEYPOINTS, XGAZE_NOSTRILS, fit_pose
from support.geometry import aligned_by_scipy

K = np.array([[1000.0, 0, 640], [0, 990, 360], [0, 0, 1]])


def test_crop_rotation_equals_constrained_alignment():
    rng = np.random.default_rng(0)
    Ks = np.tile(np.eye(3), (500, 1, 1))
    Ks[:, [0, 1, 0, 1], [0, 1, 2, 2]] = rng.uniform(200, 2000, (500, 4))
    Ks[::5, 0, 1] = rng.uniform(-5, 5, 100)
    corners = rng.uniform(-4000, 5000, (500, 2))  # far off the frame and the axis
    boxes = np.concatenate([corners, corners + rng.uniform(5, 1500, (500, 2))], axis=1)
    expected = [aligned_by_scipy(box, one) for box, one in zip(boxes, Ks, strict=True)]
    np.testing.assert_allclose(gazeprep.crop_rotation(boxes, Ks), expected, rtol=0, atol=1e-9)


def test_crop_rotation_broadcasts_and_takes_lists():
    box = [100, 50, 300, 250]
    assert gazeprep.crop_rotation(np.tile(box, (2, 5, 1)), K).shape == (2, 5, 3, 3)
    np.testing.assert_allclose(gazeprep.crop_rotation(box, [K, K])[1], aligned_by_scipy(box, K), atol=1e-12)
    np.testing.assert_allclose(gazeprep.crop_rotation([540, 260, 740, 460], K), np.eye(3), atol=1e-15)


def test_crop_warp_takes_box_edges_to_patch_edges():
    corners = g.transform_pixels(np.array([[10.0, 20], [110, 120]]), g.crop_warp(np.array([10.0, 20, 110, 120]), 64))
    np.testing.assert_allclose(corners, [[-0.5, -0.5], [63.5, 63.5]])
    np.testing.assert_allclose(g.square_box(np.array([10.0, 0, 30, 40])), [0, 0, 40, 40])


def test_angles_have_the_stated_signs_and_round_trip():
    up, left = [0, -0.5, -(0.75**0.5)], [-0.5, 0, -(0.75**0.5)]
    angles = np.degrees(g.gaze_to_pitchyaw(np.array([[0, 0, -1], up, left])))
    np.testing.assert_allclose(angles, [[0, 0], [30, 0], [0, 30]], atol=1e-12)
    pitchyaw = np.random.default_rng(1).uniform([-1.5, -3.1], [1.5, 3.1], (200, 2))
    np.testing.assert_allclose(g.gaze_to_pitchyaw(g.pitchyaw_to_gaze(pitchyaw)), pitchyaw, atol=1e-12)
    head = g.pitchyaw_to_head(pitchyaw)
    np.testing.assert_allclose(g.head_to_pitchyaw(head), pitchyaw, atol=1e-12)
    np.testing.assert_allclose(np.linalg.det(head), 1)


@pytest.mark.parametrize("scale", [0, 1e-9, 1])
def test_rotations_agree_with_scipy(scale):
    rotvec = np.random.default_rng(2).uniform(-1.7, 1.7, (100, 3)) * scale
    matrices = g.rotvec_to_matrix(rotvec)
    np.testing.assert_allclose(matrices, Rotation.from_rotvec(rotvec).as_matrix(), atol=1e-14)
    angles = np.linalg.norm(rotvec, axis=1)
    np.testing.assert_allclose(g.geodesic_distance(matrices, np.eye(3)), angles, rtol=1e-6, atol=1e-15)


def test_normalization_matches_the_official_xgaze_output(shared):
    for case in json.loads((shared / "samples/xgaze/synthetic_expected.json").read_text())["cases"]:
        given, expected = ({name: np.array(v) for name, v in case[part].items()} for part in ("input", "expected"))
        file = shared / f"samples/xgaze/calibration/cam_calibration/cam{case['camera']:02d}.xml"
        storage = cv2.FileStorage(str(file), cv2.FILE_STORAGE_READ)
        head = g.rotvec_to_matrix(given["head_rvec"])
        origin = head @ XGAZE_CENTRE + given["head_tvec"]
        rotation = g.norm_rotation(origin, head)
        warp = g.norm_warp(origin, rotation, storage.getNode("Camera_Matrix").mat(), 960, 300, (448, 448))
        np.testing.assert_allclose(rotation, expected["face_mat_norm"], atol=1e-8)
        gaze = g.rotate(rotation, given["gaze_target"] - origin)
        np.testing.assert_allclose(g.gaze_to_pitchyaw(gaze), expected["face_gaze"], atol=1e-8)
        np.testing.assert_allclose(g.head_to_pitchyaw(rotation @ head), expected["face_head_pose"], atol=1e-8)
        np.testing.assert_allclose(g.transform_pixels(given["pixels"], warp), expected["pixels_in_patch"], atol=1e-4)


def test_real_lenses_agree_with_opencv_and_invert(shared):
    rng = np.random.default_rng(3)
    for file in sorted(shared.glob("samples/mpii/calibration/*/Camera.mat")):
        camera = scipy.io.loadmat(file)
        K, lens = camera["cameraMatrix"], camera["distCoeffs"][0]
        points = rng.uniform([-200, -140, 450], [200, 140, 700], (50, 3))
        raw = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, lens)[0][:, 0]
        np.testing.assert_allclose(g.distort(g.project(points, K), K, lens), raw, atol=1e-9)
        np.testing.assert_allclose(g.undistort(raw, K, lens), g.project(points, K), atol=1e-6)


def test_pixels_beyond_the_fold_have_no_ideal_position():
    lens = np.array([-1 / 3, 0, 0, 0, 0])  # r - r³/3 peaks at r = 1, with 2/3
    assert g.fold_radius_squared(tuple(lens)) == pytest.approx(1)
    ideal = g.undistort(np.array([[640 + 600.0, 360], [640 + 700, 360]]), K, lens)
    assert np.isfinite(ideal[0]).all() and np.isnan(ideal[1]).all()


def test_pnp_recovers_poses():
    rng, model = np.random.default_rng(4), np.concatenate([XGAZE_KEYPOINTS, XGAZE_NOSTRILS])
    for _ in range(100):
        rotvec, translation = rng.uniform(-0.8, 0.8, 3), rng.uniform([-200, -100, 350], [200, 100, 1200])
        head, found = fit_pose(model, cv2.projectPoints(model, rotvec, translation, K, None)[0][:, 0], K)
        np.testing.assert_allclose(head, Rotation.from_rotvec(rotvec).as_matrix(), atol=1e-5)
        np.testing.assert_allclose(found, translation, atol=0.01)
    assert np.isnan(fit_pose(model, np.ones((8, 2)), K)[0]).all()


def test_head_angles_are_a_yaw_then_a_pitch_then_a_roll():
    pitch, yaw, roll = angles = np.random.default_rng(0).uniform(-1.2, 1.2, (3, 50))
    expected = Rotation.from_euler("YXZ", np.column_stack([yaw, -pitch, roll])).as_matrix()
    np.testing.assert_allclose(g.pitchyawroll_to_head(angles.T), expected, atol=1e-12)


@pytest.mark.parametrize(("scale", "size"), [(0.25, (160, 120)), (np.array([0.5, 2]), (320, 960))])
def test_resizing_takes_edges_to_edges(scale, size):
    edges = g.transform_pixels(np.array([[0, 0], [640, 480]]) - 0.5, g.resize_warp(scale))
    np.testing.assert_allclose(edges + 0.5, [(0, 0), size])
