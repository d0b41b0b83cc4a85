"""Calibrations as tools save them, written with each format's own library."""

import json
import pickle

import cv2
import numpy as np
import pytest
import yaml
from scipy.io import savemat

from gazeprep.datasets.calibration_files import read_calibration
from gazeprep.errors import GazeprepError
from gazeprep.geometry import distort, project

K = np.array([[610.5, 0, 322.25], [0, 604, 236.5], [0, 0, 1]])
ALL = np.array([-0.18, 0.11, 0.003, -0.002, 0.02, 0.05, -0.03, 0.01, 0.002, -0.001, 0.003, 0.001, 0.01, -0.02])
USUAL, FISH = ALL[:5], np.array([-0.02, 0.01, -0.005, 1e-05])
ONE_BASED = K + np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]])
MATLAB = {"RadialDistortion": USUAL[[0, 1, 4]], "TangentialDistortion": USUAL[2:4], "ImageSize": [480, 640]}
SIZE = {"image_width": 640, "image_height": 480}
POINTS = np.random.default_rng(0).uniform([-200, -150, 450], [200, 150, 700], (20, 3))


def ros(lens, model):
    matrices = {"camera_matrix": K, "distortion_coefficients": lens[None], "projection_matrix": np.eye(3, 4)}
    listed = {name: {"rows": len(m), "cols": m.shape[1], "data": m.ravel().tolist()} for name, m in matrices.items()}
    return SIZE | listed | {"distortion_model": model, "camera_name": "desk"}


def kalibr(lens, model, camera="pinhole"):
    cam = {"camera_model": camera, "intrinsics": [610.5, 604, 322.25, 236.5], "resolution": [640, 480]}
    return cam | {"distortion_model": model, "distortion_coeffs": lens.tolist()}


def write(path, content):
    if path.stem == "opencv":
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        for name, value in content.items():
            storage.write(name, value)
        storage.release()
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".mat":
        savemat(path, content)
    else:
        plain = json.dumps(content, default=np.ndarray.tolist)
        path.write_text(plain if path.suffix == ".json" else yaml.safe_dump(json.loads(plain)) + "---\n")
    return path


PINHOLE = {"fx": 610.5, "fy": 604, "cx": 322.25, "cy": 236.5}
FISH_BY_NAME = dict(zip(("k1", "k2", "k3", "k4"), FISH.tolist(), strict=True))
FILES = [
    ("product.json", SIZE | {"model": "Logitech C920", "camera_model": "C920", "K": K, "D": USUAL}, USUAL),
    ("realsense.json", SIZE | PINHOLE | {"model": "distortion.brown_conrady", "coeffs": USUAL}, USUAL),
    ("padded.json", SIZE | {"distortion_type": "fisheye", "K": K, "D": np.append(FISH, 0)}, FISH),
    ("nested.json", SIZE | {"camera_type": "fisheye", "intrinsics": PINHOLE, "distortion": FISH_BY_NAME}, FISH),
    *((f"opencv.{end}", SIZE | {"camera_matrix": K, "dist_coeffs": USUAL[None]}, USUAL) for end in ("xml", "json")),
    *(("opencv.yml", SIZE | {"K": K, "D": ALL[:count, None]}, ALL[:count]) for count in (5, 8, 12, 14)),
    ("opencv.xml", SIZE | {"fisheye_model": 1, "camera_matrix": K, "distortion_coefficients": FISH[:, None]}, FISH),
    ("ros.yaml", ros(USUAL, "plumb_bob"), USUAL),
    ("ros.yaml", ros(ALL[:8], "rational_polynomial"), ALL[:8]),
    ("ros.yaml", ros(FISH, "equidistant"), FISH),
    ("echo.txt", {"width": 640, "height": 480, "K": K.ravel(), "D": USUAL, "distortion_model": "plumb_bob"}, USUAL),
    ("kalibr.yaml", {"cam0": kalibr(ALL[:4], "radtan")}, ALL[:4]),
    ("kalibr.yaml", {"cam0": kalibr(FISH, "equidistant")}, FISH),
    ("plain.yaml", SIZE | {"camera_matrix": K, "dist_coeff": USUAL[None], "rms": 0.3}, USUAL),
    ("flat.json", SIZE | {"fx": 610.5, "fy": 604, "cx": 322.25, "cy": 236.5, "k1": -0.18}, np.array([-0.18, 0, 0, 0])),
    ("open3d.json", SIZE | {"intrinsic_matrix": K.T.ravel(), "distortion_model": "none"}, np.zeros(4)),
    ("a.npz", SIZE | {"mtx": K, "dist": USUAL[None], "rvecs": np.array([{}, None])}, USUAL),
    ("a.npz", {"DIM": (640, 480), "K": K, "D": FISH, "distortion_model": "fisheye"}, FISH),
    ("mpii.mat", SIZE | {"cameraMatrix": K, "distCoeffs": USUAL}, USUAL),
    ("old.mat", {"params": MATLAB | {"IntrinsicMatrix": ONE_BASED.T}}, USUAL),
    ("new.mat", MATLAB | {"K": ONE_BASED}, USUAL),
    ("jsonencode.json", MATLAB | {"IntrinsicMatrix": ONE_BASED.T}, USUAL),
]


@pytest.mark.parametrize(("name", "content", "lens"), FILES, ids=[file[0] for file in FILES])
def test_points_land_where_opencv_puts_them(tmp_path, name, content, lens):
    found = read_calibration(write(tmp_path / name, content))
    projection = cv2.fisheye.projectPoints if lens is FISH else cv2.projectPoints
    expected = projection(POINTS[None], np.zeros(3), np.zeros(3), K, lens)[0].reshape(-1, 2)
    np.testing.assert_allclose(distort(project(POINTS, found.K), found.K, found.lens), expected, atol=1e-6)
    assert found.size == (640, 480)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", {"cam0": kalibr(FISH[:1], "fov")}, "the model fov"),
        ("a.yaml", {"cam0": kalibr(FISH, "radtan", "omni")}, "the model omni"),
        ("a.yaml", {"cam0": kalibr(FISH[:0], "none", "ds")}, "the model ds"),
        ("opencv.xml", {"K": K, "D": FISH, "xi": 1.1}, "the model omnidirectional"),
        ("a.mat", {"p": {"MappingCoefficients": FISH}}, "the model Scaramuzza"),
        ("a.npz", {"K": K, "D": FISH}, "may be a fisheye"),
        ("a.json", {"K": K, "D": FISH, "model": "C920"}, "may be a fisheye"),
        ("a.json", {"K": K, "D": USUAL, "model_type": "MEI"}, "the model MEI"),
        ("a.json", {"K": K, "model": "fisheye", "k1": 0.1, "k2": 0, "p1": 0.02, "p2": 0}, "not the four numbers"),
        ("a.npz", {"K": np.array([{}]), "D": USUAL}, "not a readable calibration"),
        ("a.json", {"K": K}, "lacks distortion"),
        ("a.json", {"K": K, "D": ALL[:6]}, "not 4, 5, 8, 12 or 14"),
        ("a.json", {"K": K[:2], "D": USUAL}, "not 3 x 3"),
        ("a.json", [1, 2], "has no camera_matrix"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(GazeprepError, match=f"{name}: .*{message}"):
        read_calibration(write(tmp_path / name, content))


def test_one_of_several_cameras_is_chosen_by_name(tmp_path):
    path = write(tmp_path / "chain.yaml", {"cam0": kalibr(ALL[:4], "radtan"), "cam1": kalibr(FISH, "equidistant")})
    with pytest.raises(GazeprepError, match=r"chain\.yaml#cam0, chain\.yaml#cam1"):
        read_calibration(path)
    assert (read_calibration(tmp_path / "chain.yaml#cam1").lens[:4] == FISH).all()


@pytest.mark.parametrize("name", ["a.pkl", "a.npz", "a.mat", "a.yaml", "a.json", "a.xml"])
def test_a_pickle_under_any_name_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps({"K": K, "D": USUAL}))
    with pytest.raises(GazeprepError, match=name):
        read_calibration(tmp_path / name)
