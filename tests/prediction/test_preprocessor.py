"""Frames in memory against builds of the same frames."""

import cv2
import numpy as np
import pytest
from PIL import Image

import gazeprep
from gazeprep import Preprocessor
from gazeprep.detect.search import overlap
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.training.preprocessing import Reference
from support import two_people
from support.custom_files import write_table
from support.landmark_model import pack_with_landmarks
from support.two_people import CAMERA, FOV, FPS, ORIGINS

RELEASED = gazeprep.__path__[0] + "/../tests/released/1"
LENS = np.array([-0.2, 0.05, 0.002, -0.001, 0])
BOXES = np.array([[40.5, 60, 130, 190], [-20, 100, 90, 180.25]])


@pytest.fixture(scope="module")
def scene(tmp_path_factory, cluster):
    """Two pictures without loss, a calibration with a lens, and a way to build them."""
    folder = tmp_path_factory.mktemp("scene")
    pictures = [two_people.frames()[n] for n in (0, -1)]
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number}.png")
    file = cv2.FileStorage(str(folder / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    file.write("camera_matrix", CAMERA.K), file.write("distortion_coefficients", LENS), file.release()

    def build(name, boxes=False, **options):
        rows = [{"path": f"{n}.png"} for n in range(2)]
        for row, box in zip(rows, BOXES, strict=True):
            row |= dict(zip(("box_x1", "box_y1", "box_x2", "box_y2"), box, strict=True)) if boxes else {}
        options |= {"calibration": folder / "camera.yml", "size": 48, "scheduler": cluster, "progress": False}
        table = write_table(folder / f"{name}.csv", rows)
        return gazeprep.open_store(gazeprep.build("custom", table, folder / f"{name}.zarr", **options))

    return pictures, folder / "camera.yml", build


@pytest.fixture(scope="module")
def annotated(releases, cluster, tmp_path_factory):
    options = {"subjects": "p00", "size": 32, "box_noise": 0.05, "scheduler": cluster, "progress": False}
    return gazeprep.open_store(
        gazeprep.build("mpii", releases("mpii"), tmp_path_factory.mktemp("gt") / "s.zarr", **options)
    )


@pytest.fixture
def pack(detector_pack):
    return {"detector_model": detector_pack, "landmarks": 5}


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "crop", "square": "pad", "undistort": False},
        {"box": "keypoints", "eyes": "30x18", "margin": 0.2},
        {"eyes": "20x20", "norm_distance": 700, "norm_focal": 170, "eye_distance": 500, "eye_fov": 7},
    ],
    ids=["detector", "gt-like", "chosen cameras"],
)
def test_patches_equal_a_builds(scene, pack, options, request):
    pictures, calibration, build = scene
    store = build(request.node.callspec.id, detector="insightface", **pack, **options)
    for view in store.recipe.views:
        cut = Preprocessor.like(store.path, view=view, calibration=calibration, **pack)
        faces = [cut(picture)[0] for picture in pictures]
        np.testing.assert_array_equal([face.image for face in faces], store[f"{view}/image"][:])
        np.testing.assert_array_equal([face.rotation for face in faces], store[f"{view}/rotation"])
        np.testing.assert_array_equal([face.bbox for face in faces], store["detection/bbox"])
        if "detection/origin" in store:
            np.testing.assert_array_equal([face.origin for face in faces], store["detection/origin"])


def test_a_given_box_is_cut_as_a_tables_is_and_no_detector_stands_in_for_it(scene, pack):
    pictures, calibration, build = scene
    store = build("boxes", boxes=True, mode="crop")
    cut = Preprocessor.like(store, calibration=calibration, detector_model="no/such/pack")
    faces = [cut(picture, bbox=BOXES)[n] for n, picture in enumerate(pictures)]
    np.testing.assert_array_equal([face.image for face in faces], store["crop/image"][:])
    np.testing.assert_array_equal([face.rotation for face in faces], store["crop/rotation"])
    assert cut(pictures[0], bbox=[]) == cut(pictures[0], bbox=[5000, 0, 5100, 100]) == []
    with pytest.raises(GazeprepError, match=r"boxes\.zarr: its boxes come from a detector"):
        cut(pictures[0])
    assert len(Preprocessor.like(store, calibration=calibration, force=True, **pack)(pictures[0])) == 2


def test_annotated_faces_are_framed_alike_and_their_labels_lead_back(annotated, pack):
    store = annotated
    assert len(Preprocessor.like(store, fov=FOV, **pack)(two_people.frames()[0])) == 2  # noise makes no own boxes
    K, bbox = store["camera/K"][0], store["crop/bbox"][0]
    picture = np.zeros((round(2 * K[1, 2]), round(2 * K[0, 2]), 3), np.uint8)
    (face,) = Preprocessor.like(store, K=K)(picture, bbox)
    for gaze in (store["crop/gaze"][0], store["crop/pitchyaw"][0]):
        np.testing.assert_allclose(face.gaze_to_camera(gaze), store["camera/gaze"][0], atol=1e-6)
    np.testing.assert_allclose(face.head_to_camera(store["crop/head"][0]), store["camera/head"][0], atol=1e-6)
    assert np.linalg.norm(face.origin - store["camera/origin"][0]) < 0.15 * face.origin[2]


def test_a_box_says_whose_face_is_normalized(annotated, pack):
    cut, frame = Preprocessor.like(annotated, "norm", fov=FOV, **pack), two_people.frames()[0]
    near, far = cut(frame)
    np.testing.assert_allclose([near.origin, far.origin], ORIGINS[:, 0], rtol=0.12, atol=25)
    (chosen,) = cut(frame, far.bbox)
    assert overlap(chosen.bbox, far.bbox) > 0.9 and chosen.image.shape == far.image.shape


@pytest.mark.parametrize("follow", [True, False])
def test_two_people_who_cross_and_change_size_keep_their_tracks(pack, follow):
    cut = Preprocessor.like(f"{RELEASED}/lz4.zip", fov=FOV, follow=follow, **pack)
    seen = [cut(frame, time=n / FPS) for n, frame in enumerate(two_people.frames())]
    apart = np.abs(np.diff(CAMERA.pixels(ORIGINS)[..., 0], axis=0))[0] > 40
    pairs = {(two_people.who(face.bbox, n), face.track) for n in np.flatnonzero(apart) for face in seen[n]}
    assert pairs == {(0, 0), (1, 1)} and min(map(len, seen)) == 1
    assert [[face.track for face in seen[n]] for n in (0, -1)] == [[0, 1], [1, 0]]  # largest first
    if follow:
        fresh = {n: cut(two_people.frames()[n]) for n in (2, 3, 4, 32, 33, 34)}
        overlaps = [max(overlap(a.bbox, b.bbox) for b in seen[n]) for n, faces in fresh.items() for a in faces]
        assert 0.93 < np.median(overlaps) < 1 and fresh[2][0].track is None


@pytest.mark.parametrize("arrival", [1, 6, 7])
def test_a_new_face_is_found_within_half_a_second(pack, arrival):
    both = two_people.frames()[0]
    alone = both.copy()
    alone[:, 240:] = both[0, 0]
    cut = Preprocessor.like(f"{RELEASED}/lz4.zip", fov=FOV, **pack)
    counts = [len(cut(both if n >= arrival else alone, time=n / FPS)) for n in range(arrival + FPS // 2)]
    assert counts[:arrival] == [1] * arrival and counts[-1] == 2


def test_a_clock_that_stands_still_hides_no_face(pack):
    cut, frame = Preprocessor.like(f"{RELEASED}/lz4.zip", fov=FOV, **pack), two_people.frames()[0]
    assert [len(cut(it, time=0)) for it in (0 * frame, frame)] == [0, 2]


def test_no_track_goes_on_into_a_frame_of_another_size(pack):
    cut, frame = Preprocessor.like(f"{RELEASED}/lz4.zip", fov=FOV, **pack), two_people.frames()[0]
    frames = frame, frame[:240]
    assert [[face.track for face in cut(it, time=n / FPS)] for n, it in enumerate(frames)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(("channels", "warnings"), [([0, 1, 2], 0), ([1, 1, 1], 0), ([2, 1, 0], 1)])
def test_frames_in_bgr_get_one_warning(pack, caplog, channels, warnings):
    cut = Preprocessor.like(f"{RELEASED}/lz4.zip", fov=FOV, **pack)
    assert all(cut(frame[..., channels]) for frame in two_people.frames()[:2])
    assert caplog.text.count("BGR") == warnings


def test_a_landmark_model_that_crops_never_used_is_no_mismatch(scene, detector_pack, cluster, tmp_path):
    pictures, calibration, build = scene
    pack = pack_with_landmarks(tmp_path / "pack", detector_pack, np.random.default_rng(0).uniform(-0.5, 0.5, (106, 2)))
    both = build("106", detector="insightface", detector_model=pack)
    # While the store has its fitted origins, its crops come with the same.
    face = Preprocessor.like(both, calibration=calibration, detector_model=pack)(pictures[0])[0]
    np.testing.assert_array_equal(face.origin, both["detection/origin"][0])
    crops = gazeprep.convert(both.path, tmp_path / "crops.zarr", view="crop", scheduler=cluster)
    cut = Preprocessor.like(crops, calibration=calibration, detector_model=pack.rename(tmp_path / "renamed"))
    np.testing.assert_array_equal(cut(pictures[0])[0].image, both["crop/image"][0])
    # Without the landmark model at hand, and between stores, the pack's name has to do.
    (tmp_path / "renamed/2d106det.onnx").unlink()
    pack = (tmp_path / "renamed").rename(pack)
    assert Preprocessor.like(crops, calibration=calibration, detector_model=pack)(pictures[0])
    plain = build("plain", detector="insightface", detector_model=pack, mode="crop")
    assert Reference.of_store(gazeprep.open_store(crops), "crop").view_in(plain, force=False) == "crop"
    with pytest.raises(GazeprepError, match="detector model is scrfd"):
        Preprocessor.like(crops, calibration=calibration, detector_model=detector_pack)(pictures[0])


def test_converted_crops_keep_the_origin_that_their_labels_start_at(scene, detector_pack, cluster, tmp_path):
    pictures, calibration, _ = scene
    pack = pack_with_landmarks(tmp_path / "pack", detector_pack, np.random.default_rng(0).uniform(-0.5, 0.5, (106, 2)))
    target = {"target_x_mm": 30, "target_y_mm": 90, "target_z_mm": 0}
    Image.fromarray(alone := pictures[0] * (np.arange(480) < 240)[:, None]).save(tmp_path / "alone.png")
    table = write_table(tmp_path / "targets.csv", [{"path": "alone.png"} | target])
    options = {"detector": "insightface", "detector_model": pack, "calibration": calibration, "size": 48}
    both = gazeprep.build("custom", table, tmp_path / "both.zarr", scheduler=cluster, **options)
    crops = gazeprep.open_store(gazeprep.convert(both, tmp_path / "crops.zarr", view="crop", scheduler=cluster))
    (face,) = Preprocessor.like(crops, calibration=calibration, detector_model=pack)(alone)
    ray = [30, 90, 0] - face.origin
    np.testing.assert_allclose(crops["camera/gaze"][0], ray / np.linalg.norm(ray), atol=1e-9)


PICTURE = np.zeros((270, 480, 3), np.uint8)


@pytest.mark.parametrize(
    ("made", "called", "message"),
    [
        ({}, {"rgb": PICTURE / 255}, "not float64"),
        ({}, {"rgb": PICTURE[..., 0]}, r"of shape \(270, 480\)"),
        ({}, {"rgb": PICTURE.transpose(2, 0, 1)}, r"of shape \(3, 270, 480\)"),
        ({}, {"rgb": None}, "not NoneType"),
        ({}, {"rgb": Image.fromarray(PICTURE)}, "not Image"),
        ({}, {"bbox": [1, 2, 3]}, r"\(4,\) or \(N, 4\)"),
        ({}, {"bbox": [0.1, 0.2, 0.5, 0.7]}, "fractions"),
        ({}, {"bbox": [200, 100, 50, 50]}, "width and height"),
        ({}, {"bbox": "face"}, "finite numbers"),
        ({}, {"time": float("nan")}, "time must be finite"),
        ({"K": None}, {}, "Give one of"),
        ({"fov": 60}, {}, "Give one of"),
        ({"K": None, "fov": 1.05}, {}, "fov"),
        ({"K": CAMERA.K.T}, {}, "not of the form"),
        ({"K": CAMERA.scaled(2).K}, {}, "another size"),
        ({"view": "face"}, {}, "it has crop"),
    ],
)
def test_what_is_wrong_is_named(made, called, message):
    with pytest.raises(UsageError, match=message):
        cut = Preprocessor.like(f"{RELEASED}/lz4.zip", **{"K": CAMERA.K} | made)
        cut(**{"rgb": PICTURE, "bbox": [10, 10, 90, 90]} | called)
