import json
import shutil

import av
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError
from gazeprep.training.checkpoint import build_options
from gazeprep.training.inference import infer
from support.training_kit import TINY, builder, constant_run, direction, one_thread, read_csv  # noqa: F401


@pytest.fixture(scope="module")
def build(cluster, tmp_path_factory):
    return builder(cluster, tmp_path_factory.mktemp("stores"))


@pytest.fixture(scope="module")
def run(build, releases, tmp_path_factory):
    return constant_run(build("mpii", releases("mpii")), tmp_path_factory.mktemp("run"), pitchyaw=(0, -0.6))


@pytest.fixture
def options(detector_pack):
    return {"fov": 60, "detector_model": detector_pack, "landmarks": 5}


@pytest.mark.parametrize("trained", ["gt crop", "gt norm", "padded crop"])
def test_a_video_gives_the_patches_and_answers_of_a_store(build, releases, shared, options, tmp_path, trained):
    detector = {"detector": "insightface", "detector_model": options["detector_model"], "square": "pad"}
    view, video = trained.split()[1], shared / "faces/conversation.mp4"
    data = build("mpii", releases("mpii"), trained, mode=view, subjects="p00", **detector if "pad" in trained else {})
    run = gazeprep.train(data, tmp_path / "run", **TINY)
    framing = build_options(run, options["detector_model"], 5)
    store = gazeprep.open_store(build("custom", video, f"video {trained}", fov=60, stride=70, **framing))

    largest = [face for face in gazeprep.predict(run, video, stride=70, patches=True, **options).faces if not face.face]
    stored = infer(run, store)
    assert [face.frame for face in largest] == store["frame"][stored.rows].tolist() and len(largest) > 2
    np.testing.assert_array_equal([face.patch for face in largest], store[f"{view}/image"][stored.rows])
    np.testing.assert_array_equal([face.bbox for face in largest], store["detection/bbox"][stored.rows])
    np.testing.assert_allclose([face.gaze for face in largest], stored.gaze, atol=1e-5)
    np.testing.assert_allclose([face.head for face in largest], stored.head, atol=1e-5)


def test_every_face_gets_its_gaze_in_the_camera_frame_and_an_arrow(run, shared, options, tmp_path):
    photo = shutil.copy(shared / "faces/group.jpg", tmp_path / "=group.jpg")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = ["predict", str(run), str(photo), "--out", str(tmp_path / "out"), *flags, "--json"]
    faces = json.loads(CliRunner().invoke(main, command).stdout)["faces"]
    drawn = np.asarray(Image.open(tmp_path / "out/=group.jpg.gaze.jpg")).astype(int)
    height, width = drawn.shape[:2]
    assert len(faces) > 3 and (width, height) == Image.open(photo).size
    yellow = np.abs(drawn - (255, 214, 10)).max(axis=-1) < 70
    for face in faces:
        eyes, side = np.mean(face["keypoints"][:2], axis=0), max(np.subtract(face["bbox"][2:], face["bbox"][:2]))
        # The model says 0.6 rad to the right of the lens, so the gaze turns with the face's place in the picture.
        bearing = np.arctan((eyes[0] - width / 2) / (width / 2) * np.tan(np.radians(30)))
        assert np.arctan2(-face["gaze"][0], -face["gaze"][2]) == pytest.approx(bearing - 0.6, abs=0.04)
        x, y = np.rint(eyes + 0.7 * side * direction(0, -0.6)[:2]).astype(int)
        assert yellow[y - 2 : y + 3, x - 2 : x + 3].any()
    rows = read_csv(tmp_path / "out/faces.csv")
    assert [float(row["gaze_x"]) for row in rows] == pytest.approx([face["gaze"][0] for face in faces], abs=1e-6)
    assert rows[0]["path"] == "'=group.jpg"
    again = CliRunner().invoke(main, command)
    assert again.exit_code == 1 and "--overwrite" in again.stderr


def test_an_overlay_video_lasts_as_long_as_the_video(run, shared, options, tmp_path):
    video = shared / "faces/conversation.mp4"
    result = gazeprep.predict(run, video, tmp_path, stride=100, **options)
    with av.open(video) as source, av.open(result.files[0]) as overlay:
        frames = list(overlay.decode(video=0))
        assert len(frames) == result.frames == -(-source.streams.video[0].frames // 100)
        assert frames[-1].time == pytest.approx(
            float((len(frames) - 1) * 100 / source.streams.video[0].average_rate), 0.01
        )


def test_bad_files_in_a_folder_are_counted_and_overlays_are_not_taken_for_media(run, shared, options, tmp_path, caplog):
    (tmp_path / "a").mkdir()
    shutil.copy(shared / "faces/portrait.jpg", tmp_path / "a")
    Image.new("RGB", (101, 77)).save(tmp_path / "empty.png")
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    for _ in range(2):
        result = gazeprep.predict(run, tmp_path, tmp_path / "out", overwrite=True, **options)
        assert (result.frames, result.failed) == (2, {"unreadable": 2, "no_face": 1})
    assert {face.path for face in result.faces} == {"a/portrait.jpg"} and "broken.jpg" in caplog.text
    assert (tmp_path / "out/a/portrait.jpg.gaze.jpg").exists()
    with pytest.raises(GazeprepError, match="no frame that can be read"):
        gazeprep.predict(run, tmp_path / "broken.jpg", **options)


@pytest.mark.parametrize(("change", "message"), [({"fov": None}, "--fov"), ({"landmarks": None}, "--landmarks 5")])
def test_what_is_missing_is_named(run, shared, options, change, message):
    with pytest.raises(GazeprepError, match=message) as raised:
        gazeprep.predict(run, shared / "faces/portrait.jpg", **options | change)
    assert "--mode" not in str(raised.value)
