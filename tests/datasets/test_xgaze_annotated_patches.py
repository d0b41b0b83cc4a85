"""XGaze's patches, made here by the official procedure, with the annotations and the calibration beside them."""

import shutil

import cv2
import h5py
import numpy as np
import pytest

import gazeprep
from gazeprep.errors import GazeprepError
from support import rawfiles
from support.marks import centroid

SUBJECTS, FRAMES, CAMERAS = {"subject0000": "train"}, (0, 1), (0, 3, 4)


def write(root, folder="", first_frame=0):
    """Each patch has a white dot on the subject's right eye."""
    truth = rawfiles.write_xgaze(root, SUBJECTS, FRAMES, CAMERAS)
    shutil.rmtree(root / "data/train")
    patches = rawfiles.write_xgaze_patches(root / folder, SUBJECTS, FRAMES, CAMERAS, size=448)
    with h5py.File(root / folder / "train/subject0000.h5", "r+") as file:
        file["frame_index"][...] += first_frame
        for key, one in truth.items():
            eye = np.diag([1, 1, 300 / np.linalg.norm(one.origin)]) @ patches[key].camera_to_norm @ one.eyes[0]
            image, centre = np.zeros((448, 448, 3), np.uint8), 960 * eye[:2] / eye[2] + 224
            cv2.circle(image, np.rint(16 * centre).astype(int).tolist(), 16 * 7, (255, 255, 255), -1, cv2.LINE_AA, 4)
            file["face_patch"][patches[key].position] = image
    return truth


@pytest.mark.parametrize(("folder", "first_frame"), [("", 0), ("xgaze_448", 1)])
def test_they_give_camera_labels_and_the_official_eye_patches(tmp_path, run_build, folder, first_frame):
    truth = write(tmp_path / "raw", folder, first_frame)
    options = {"size": None, "eyes": "128x128", "eye_distance": 600, "eye_focal": 1800}
    store = gazeprep.open_store(run_build(tmp_path / "raw", dataset="xgaze", **options))
    assert store.views == ("norm", "eye_left", "eye_right") and store.recipe.from_master and len(store) == len(truth)
    with h5py.File(tmp_path / "raw" / folder / "train/subject0000.h5") as file:
        originals = {patch.tobytes() for patch in file["face_patch"]}
    for row, key in enumerate(store["key"]):
        one = truth[key.partition("/")[2]]
        for name in ("origin", "target", "eyes", "gaze"):
            np.testing.assert_allclose(store[f"camera/{name}"][row], getattr(one, name), atol=1e-3)
        assert np.linalg.norm(centroid(store["eye_right/image"][row], (64, 64), 30) - 64) < 0.5
        assert not store["eye_left/image"][row].any() and store["norm/image"][row].tobytes() in originals


def test_what_lies_outside_the_patches_is_refused(tmp_path, run_build):
    write(tmp_path / "raw")
    for options, message in (
        ({"mode": "crop"}, "cannot give crops"),
        ({"norm_distance": 600, "norm_focal": 100}, "more area"),
    ):
        with pytest.raises(GazeprepError, match=message):
            run_build(tmp_path / "raw", dataset="xgaze", **options)


def test_patches_of_other_frames_do_not_get_these_labels(tmp_path, run_build):
    write(tmp_path / "raw")
    with h5py.File(tmp_path / "raw/train/subject0000.h5", "r+") as file:
        file["face_mat_norm"][0] = rawfiles.rodrigues([0, 0, 0.1]) @ file["face_mat_norm"][0]
    card = gazeprep.info(run_build(tmp_path / "raw", dataset="xgaze"))
    assert card.rows == 5 and card.skipped == {"conflicting_rows": 1}


def test_patches_without_annotations_and_annotations_without_patches_are_counted(tmp_path, run_build):
    write(raw := tmp_path / "raw", "downloads/xgaze_448")
    (raw / "data/train/subject0000").mkdir(parents=True)  # left over, and empty
    patches = raw / "downloads/xgaze_448/train"
    shutil.copy(patches / "subject0000.h5", patches / "subject0003.h5")
    (patches / "subject0004.h5").write_bytes((patches / "subject0000.h5").read_bytes()[:900])
    shutil.copy(raw / "data/annotation_train/subject0000.csv", raw / "data/annotation_train/subject0004.csv")
    card = gazeprep.info(path := run_build(raw, dataset="xgaze", size=256))
    lost = {problem["file"].rpartition("/")[2]: problem["samples"] for problem in card.problems}
    assert card.rows == 6 and lost == {"subject0003.h5": 6, "subject0004.h5": 6}
    assert gazeprep.open_store(run_build(raw, "like", "xgaze", like=path, size=None)).recipe.size == 256
