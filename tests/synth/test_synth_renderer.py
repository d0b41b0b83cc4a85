"""The rendered head: a real detector finds it, and its eyes point where they are told to."""

import av
import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gazeprep.errors import UsageError
from gazeprep.geometry.face_models import MPII_KEYPOINTS
from gazeprep.synth import COVERS, Camera, Light, Subject, VideoWriter, backdrop, locate, render

VGA = Camera.from_fov(60, 640, 480)
AHEAD = np.array([0, 0, 500.0])
LENS_CENTRE = np.zeros(3)


@pytest.fixture(scope="module")
def people():
    return [Subject(seed) for seed in range(4)]


@pytest.fixture(scope="module")
def detector(detector_pack):
    from insightface.app import FaceAnalysis

    analysis = FaceAnalysis(name=detector_pack, allowed_modules=["detection"])
    analysis.prepare(ctx_id=-1, det_size=VGA.size)
    return analysis


def turned(pitch, yaw, roll=0):
    return Rotation.from_euler("YXZ", [yaw, -pitch, roll], degrees=True).as_matrix()


@pytest.mark.parametrize(
    ("yaw", "distance", "brightness"),
    [(0, 550, 1), (45, 550, 1), (10, 550, 0.3), (-20, 1200, 1)],
    ids=["frontal", "turned", "dim", "small"],
)
def test_the_detector_finds_the_face_and_its_keypoints(detector, people, yaw, distance, brightness):
    head, origin = turned(0, yaw), np.array([0, 0, distance])
    for seed, person in enumerate(people):
        room, light = backdrop(VGA.size, np.random.default_rng(seed)), Light(brightness=brightness)
        frame = render(person, VGA, head, origin, origin - 600 * head[:, 2], light, background=room)
        (face,) = detector.get(frame[..., ::-1])
        truth = locate(person, head, origin)
        expected = VGA.pixels(np.vstack([truth.eyes, truth.nose_tip, truth.keypoints[4:]]))
        millimetres = np.linalg.norm(face.kps - expected, axis=1) * distance / VGA.K[0, 0]
        assert face.det_score > 0.65
        assert millimetres.max() < 10


@pytest.mark.parametrize(
    ("pose", "look"),
    [
        ((0, 0, 0), (0, 0)),
        ((0, 0, 0), (0, 25)),
        ((0, 0, 0), (-20, -15)),
        ((10, -30, 8), (18, 22)),
        ((-15, 5, -10), (5, -25)),
    ],
)
def test_the_pupil_lies_where_the_line_of_sight_leaves_the_eyeball(pose, look):
    """Off axis and through a lens, with OpenCV's projection as the reference. A degree moves the pupil by 0.22 mm."""
    K, lens = np.array([[2000, 0, 640], [0, 2020, 500], [0, 0, 1.0]]), np.array([-0.5, 0.3, 0.003, -0.002, 0])
    head, origin = turned(*pose), np.array([70, -30, 500.0])
    target = origin - 400 * (head @ turned(*look))[:, 2]
    person = Subject(0)
    person.iris = np.array([0, 255, 0])  # so that nothing but the pupil is dark within it
    frame = render(person, Camera(K, (1280, 960), lens), head, origin, target, Light(ambient=1))
    for side in (-1, 1):
        centre = origin + head @ [side * 33.2048, -22.865, 6.5]
        pupil = centre + 12.5 * (target - centre) / np.linalg.norm(target - centre)
        expected = cv2.projectPoints(pupil[None], np.zeros(3), np.zeros(3), K, lens)[0].ravel()
        left, top = np.round(expected).astype(int) - 24
        dark = (frame[top : top + 48, left : left + 48].max(axis=-1) < 60).astype(np.uint8)
        blob = cv2.morphologyEx(dark, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
        rows, columns = np.nonzero(blob)
        found = np.array([left + columns.mean(), top + rows.mean()])
        assert np.linalg.norm(found - expected) * pupil[2] / K[0, 0] < 0.3


def test_every_subject_has_the_generic_keypoints(people):
    for person in people:
        keypoints = locate(person, np.eye(3), MPII_KEYPOINTS.mean(axis=0)).keypoints
        np.testing.assert_allclose(keypoints, MPII_KEYPOINTS, atol=1e-6)


def test_a_seed_names_one_person(people):
    first, again, other = (
        render(one, VGA, np.eye(3), AHEAD, LENS_CENTRE) for one in (people[0], Subject(0), people[1])
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("options", "visible"),
    [({}, [True, True]), ({"blink": 1}, [False, False]), ({"cover": "left_eye"}, [True, False])],
)
def test_a_hidden_eye_tells_nothing_of_the_gaze(people, options, visible):
    one, other = (render(people[0], VGA, np.eye(3), AHEAD, [x, -23, 0], **options) for x in (-150, 150))
    halves = np.split(cv2.absdiff(one, other), 2, axis=1)
    assert [half.max() > 20 for half in halves] == visible


def test_drawing_over_a_background_leaves_it_alone(people):
    room = backdrop(VGA.size, np.random.default_rng(0))
    before = room.copy()
    cut_off = render(people[0], VGA, np.eye(3), [290, 0, 500], LENS_CENTRE, background=room)
    outside = render(people[0], VGA, np.eye(3), [2000, 0, 500], LENS_CENTRE, background=room)
    assert np.array_equal(room, before) and np.array_equal(outside, before)
    assert np.array_equal(cut_off[:, :320], before[:, :320]) and not np.array_equal(cut_off[240, -9], before[240, -9])


@pytest.mark.parametrize(
    ("origin", "options", "message"),
    [
        ([0, 0, 0.5], {}, "millimetres"),
        ([0, np.nan, 500], {}, "finite"),
        (AHEAD, {"cover": "hat"}, next(iter(COVERS))),
        (AHEAD, {"background": np.zeros((4, 4, 3), np.uint8)}, "640 x 480"),
    ],
)
def test_impossible_pictures_are_refused(people, origin, options, message):
    with pytest.raises(UsageError, match=message):
        render(people[0], VGA, np.eye(3), origin, LENS_CENTRE, **options)


def test_a_video_keeps_order_and_colour_across_b_frames(tmp_path):
    colours = [(20 * index, 200 - 20 * index, 60) for index in range(8)]
    with VideoWriter(tmp_path / "clip.mp4", (64, 48)) as video:
        for colour in colours:
            video.write(np.full((48, 64, 3), colour, np.uint8))
        with pytest.raises(UsageError, match="64 x 48"):
            video.write(np.zeros((64, 48, 3), np.uint8))
    with av.open(str(tmp_path / "clip.mp4")) as container:
        frames = list(container.decode(video=0))
    assert av.video.frame.PictureType.B in [frame.pict_type for frame in frames]
    np.testing.assert_allclose([frame.to_ndarray(format="rgb24")[24, 32] for frame in frames], colours, atol=5)
