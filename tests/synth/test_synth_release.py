"""Synthetic releases: the traps are in the files, the readers accept them, and labels match the pictures."""

import shutil

import av
import cv2
import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.io import loadmat

import gazeprep
from gazeprep.cli import main
from gazeprep.datasets.registry import open_release
from gazeprep.datasets.release import Selection
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import angle_between
from gazeprep.geometry.face_models import MPII_KEYPOINTS
from gazeprep.synth import Camera, mpii
from gazeprep.synth.release import synthesize
from support.reading import read_all

OPTIONS = {
    "mpii": {"frames": 4},
    "xgaze": {"subjects": "subject0000,subject0001", "frames": 1, "scale": 0.15},
    "eyediap": {"subjects": 1, "frames": 21, "cameras": "vga,hd", "scale": 0.5},
    "eve": {"subjects": "train01,test01", "frames": 18, "scale": 0.25},
    "gaze360": {"subjects": 2, "frames": 8},
    "gazecapture": {"subjects": 2, "frames": 4},
}
EVERYTHING = {
    "mpii": Selection(),
    "xgaze": Selection(),
    "eyediap": Selection(stride=1, cameras=("hd", "vga")),
    "eve": Selection(stride=1),
    "gaze360": Selection("full-360"),
    "gazecapture": Selection(),
}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synth")
    return {dataset: synthesize(dataset, folder / dataset, **options) for dataset, options in OPTIONS.items()}


def read_tables(dataset, root, selection):
    release = open_release(dataset, root, selection)
    return [release.read(source) for source in release.sources()]


def video_frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("dataset", "rows"),
    [
        ("mpii", 3 * 4),
        ("xgaze", 2 * 18),
        ("eyediap", 2 * 2 * (21 - 10)),
        ("eve", 5 * (18 - 6) + 5 * (18 - 2)),
        ("gaze360", 2 * 2 * (8 - 6)),
        ("gazecapture", 2 * 4),
    ],
)
def test_the_readers_find_nothing_wrong(raw, dataset, rows):
    tables = read_tables(dataset, raw[dataset], EVERYTHING[dataset])
    assert [str(problem) for table in tables for problem in table.problems] == []
    checks = [check for table in tables for check in table.checks]
    assert checks
    assert [str(check) for check in checks if not check.passed] == []
    assert sum(map(len, tables)) == rows


@pytest.mark.parametrize(
    ("dataset", "options", "selection"),
    [
        ("mpii", {"frames": 5}, Selection()),
        ("xgaze", {"frames": 2, "scale": 0.2, "cameras": "cam00,cam04,cam06,cam09"}, Selection()),
        ("eyediap", {"frames": 3, "cameras": "hd", "recordings": 2}, Selection(stride=1, cameras=("hd",))),
        ("eve", {"frames": 2, "cameras": "basler,webcam_l"}, Selection(stride=1)),
        ("gazecapture", {"frames": 8}, Selection()),
    ],
)
def test_the_pictures_show_pupils_where_the_readers_labels_put_them(tmp_path, dataset, options, selection):
    root = synthesize(dataset, tmp_path, subjects=1, independent=True, **options)
    misses = []
    for table in read_tables(dataset, root, selection):
        for row in range(len(table)):
            path, position = root / table["media"][row], table["position"][row]
            picture = cv2.imread(str(path)) if position < 0 else video_frames(path)[position]
            grey = cv2.cvtColor(picture[::-1, ::-1] if table["turned"][row] else picture, cv2.COLOR_BGR2GRAY)
            camera = Camera(table["K"][row], grey.shape[::-1], table["lens"][row])
            # All but EYEDIAP mark an eye between its corners, in front of the eyeball's centre.
            across, _, back = table["head"][row].T
            between = table["eyes"][row].mean(axis=0) + (dataset != "eyediap") * 6.5 * back
            for centre in (between - 33.2 * across, between + 33.2 * across):
                sight = table["target"][row] - centre
                pupil = centre + 12.5 * sight / np.linalg.norm(sight)
                if angle_between(sight, -centre) > np.radians(45):
                    continue  # seen too obliquely to be told from the lashes
                scale, expected = camera.K[0, 0] / pupil[2], camera.pixels(pupil[None])[0]
                reach = round(4 * scale)
                around = cv2.getRectSubPix(cv2.GaussianBlur(grey, (0, 0), 1.5 * scale), (2 * reach + 1,) * 2, expected)
                darkest = np.argwhere(around == around.min()).mean(axis=0)
                misses.append(np.linalg.norm(darkest - reach) / scale)
    assert len(misses) >= 6
    assert np.median(misses) < (
        1.5 if dataset == "xgaze" else 0.6
    )  # mm; XGaze's generic face is not quite the drawn one


def test_mpii_poses_are_fits_to_the_distorted_landmarks_and_targets_lie_on_the_monitor(raw):
    folder = raw["mpii"] / "p02"
    camera, pose, size = (
        loadmat(folder / "Calibration" / f"{name}.mat") for name in ("Camera", "monitorPose", "screenSize")
    )
    lines = [line.split(" ") for line in (folder / "p02.txt").read_text().splitlines()]
    assert {len(line) for line in lines} == {28}
    assert max(int(line[1]) for line in lines) > size["width_pixel"].item()
    for line in lines:
        pixels, numbers = np.array(line[1:15], int).astype(float), np.array(line[15:27], float)
        fit = cv2.solvePnP(
            MPII_KEYPOINTS,
            pixels[2:].reshape(6, 2),
            camera["cameraMatrix"],
            camera["distCoeffs"],
            numbers[:3, None] + 0.02,
            numbers[3:6, None] + 5,
            True,
        )
        np.testing.assert_allclose(fit[2].ravel(), numbers[3:6], atol=0.02)
        on_screen = [*(pixels[:2] * size["width_mm"].item() / size["width_pixel"].item()), 0]
        target = cv2.Rodrigues(pose["rvects"])[0] @ on_screen + pose["tvecs"].ravel()
        np.testing.assert_allclose(target, numbers[9:], atol=1e-4)
        picture = cv2.imread(str(folder / line[0]))
        assert picture.shape == (720, 1280, 3) and 0.5 < (picture.max(axis=-1) == 0).mean() < 0.9


def test_xgaze_files_are_landscape_422_with_tags_on_the_portrait_cameras(raw):
    tagged = []
    for path in sorted(raw["xgaze"].glob("data/train/subject0000/frame0000/*.JPG")):
        with Image.open(path) as picture:
            assert picture.size == (900, 600) and picture.layer[0][1:3] == (2, 1)
            tagged += [int(path.stem[3:])] * (picture.getexif()[0x0112] != 1)
    assert tagged == [4, 5, 8, 9]
    for table, fields in (("annotation_train/subject0000.csv", 149), ("annotation_test/subject0001.csv", 144)):
        assert {line.count(",") + 1 for line in (raw["xgaze"] / "data" / table).read_text().splitlines()} == {fields}
    model = np.loadtxt(raw["xgaze"] / "calibration" / "face_model.txt")
    centre = (model[[20, 23, 26, 29]].mean(axis=0) + model[[15, 19]].mean(axis=0)) / 2
    assert model.shape == (50, 3)
    np.testing.assert_allclose(centre, [-0.016599, -10.291475, 27.276112], atol=1e-5)


def test_eyediap_has_zero_rows_and_an_unmarked_tracker_failure(raw):
    poses = np.loadtxt(raw["eyediap"] / "Data" / "1_A_CS_M" / "head_pose.txt", delimiter=";", skiprows=1)
    states = next(raw["eyediap"].glob("Annotations/**/1_A_CS_M/gaze_state.txt")).read_text().split()[1::2]
    assert np.flatnonzero(~poses[:, 1:].any(axis=1)).tolist() == [16, 17]
    assert np.flatnonzero(poses[:, 11] < poses[0, 11] - 0.15).tolist() == [18, 19]
    assert (states[7], states[13], states[18]) == ("BK", "NL", "OK")


def test_eve_keeps_two_rates_in_step_and_withholds_test_gaze(raw):
    (clip,), (test_clip,) = ((raw["eve"] / name).iterdir() for name in ("train01", "test01"))
    with h5py.File(clip / "basler.h5") as fast, h5py.File(clip / "webcam_c.h5") as slow:
        assert len(fast) == 28 and fast["head_rvec/data"].shape == (36, 3, 1)
        assert np.array_equal(fast["face_PoG_tobii/data"][::2], slow["face_PoG_tobii/data"])
        warp = slow["face_W/data"][5]
    with h5py.File(test_clip / "basler.h5") as withheld:
        assert len(withheld) == 20 and "face_g_tobii" not in withheld
    full, face = video_frames(clip / "webcam_c.mp4"), video_frames(clip / "webcam_c_face.mp4")
    assert (len(full), len(face), len(video_frames(clip / "basler.mp4"))) == (18, 18, 36)
    assert cv2.PSNR(cv2.warpPerspective(full[5], warp, (256, 256)), face[5]) > 30


@pytest.mark.parametrize("dataset", OPTIONS)
def test_a_seed_gives_the_same_bytes_for_any_worker_count(tmp_path, dataset):
    options = {"subjects": 1, "frames": 3, "scale": 0.1, "noise": 1} | (
        {"cameras": 2} if dataset in ("xgaze", "eyediap", "eve") else {}
    )
    one, three, other = (
        contents(synthesize(dataset, tmp_path / f"{seed}-{workers}", seed=seed, workers=workers, **options))
        for seed, workers in ((0, 1), (0, 3), (1, 1))
    )
    assert one == three
    assert one != other


@pytest.mark.parametrize(("dataset", "least", "most"), [("mpii", 24e3, 36e3), ("xgaze", 6e6, 7e6)])
def test_noise_gives_pictures_their_real_weight(tmp_path, dataset, least, most):
    options = {"cameras": 1} if dataset == "xgaze" else {}
    (picture,) = synthesize(dataset, tmp_path, subjects=1, frames=1, noise=1, **options).rglob("*.[jJ][pP][gG]")
    assert least < picture.stat().st_size < most


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("unheard-of", {}),
        ("mpii", {"subjects": 0}),
        ("mpii", {"subjects": 16}),
        ("mpii", {"subjects": "p15"}),
        ("mpii", {"subjects": ""}),
        ("mpii", {"cameras": 1}),
        ("mpii", {"frames": 0}),
        ("mpii", {"frames": 2.5}),
        ("eve", {"seed": -1}),
        ("eve", {"workers": 0}),
        ("xgaze", {"scale": 2}),
        ("xgaze", {"scale": float("nan")}),
        ("xgaze", {"noise": -1}),
        ("eyediap", {"subjects": "12", "recordings": "CS_M"}),
    ],
)
def test_absurd_options_are_refused(tmp_path, dataset, options):
    with pytest.raises(UsageError):
        synthesize(dataset, tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_a_failed_run_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(mpii, "write_jpeg", full_disk)
    with pytest.raises(GazeprepError, match="No space"):
        synthesize("mpii", tmp_path, subjects=1, frames=2)
    assert not any(tmp_path.iterdir())


def test_the_command_prints_the_folder_and_never_overwrites(tmp_path):
    arguments = ["synth", "mpii", str(tmp_path), "--subjects", "p03,p05", "--frames", "1"]
    first = CliRunner().invoke(main, arguments)
    assert (first.exit_code, first.stdout) == (0, f"{tmp_path}\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p03", "p05", "readme.txt"]
    shutil.rmtree(tmp_path / "p03")
    assert CliRunner().invoke(main, arguments).exit_code == 1
    with pytest.raises(GazeprepError, match="is a file"):
        synthesize("mpii", tmp_path / "readme.txt")
    assert not (tmp_path / "p03").exists()


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("mpii", {"frames": 3}),
        ("eve", {"frames": 2, "cameras": 3}),
        ("eyediap", {"frames": 8, "cameras": 2, "recordings": 1, "independent": True}),
        ("xgaze", {"frames": 1, "cameras": 3}),
    ],
)
def test_screens_and_extrinsics_agree_with_the_targets(tmp_path, dataset, options):
    synthesize(dataset, tmp_path, subjects=1, scale=0.1, **options)
    cameras = "vga,hd" if dataset == "eyediap" else None
    in_world = {}
    for row in read_all(dataset, tmp_path, stride=1, cameras=cameras).rows.values():
        if dataset != "xgaze":
            pixel = gazeprep.point_of_gaze(row["origin"], row["gaze"], row["screen"])
            np.testing.assert_allclose(pixel, row["screen_target"], atol=0.5)
        if dataset != "mpii":
            instant = row["clock"] if dataset == "eve" else row["frame"]
            target = (row["target"] - row["extrinsics"][:, 3]) @ row["extrinsics"][:, :3]
            assert np.linalg.norm(target - in_world.setdefault(instant, target)) < 0.01
