"""Gaze360 from the build on: gazes that point anywhere, no head poses, clips and GazeHub's files."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import gazeprep
from gazeprep.reporting.drawing import AWAY_COLOUR, GAZE_COLOUR, draw_gaze
from gazeprep.reporting.statistics import heat_maps
from gazeprep.training.loss import angular_loss
from support.gaze360_files import edit_metadata, write_gaze360
from support.training_kit import one_thread  # noqa: F401

FRAMES = range(130, 146)
UNUSED = [130, 131, 132, 138, 143, 144, 145]  # both ends, and one in which the target hides the head
USED = [frame for frame in FRAMES if frame not in UNUSED]
YAW = dict(zip(FRAMES, np.radians([0, 0, 0, -179, -130, -70, -15, 10, 0, 60, 110, 179, 180, 0, 0, 0]), strict=True))
PITCH = {frame: 0.5 * np.sin(frame) for frame in FRAMES}


def gaze_dir(pitch, yaw):
    return np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), -np.cos(pitch) * np.cos(yaw)], axis=-1)


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    raw, gazes = tmp_path_factory.mktemp("gaze360"), {frame: gaze_dir(PITCH[frame], YAW[frame]) for frame in FRAMES}
    write_gaze360(raw, {"rec_001": "train", "rec_022": "test"}, 16, pictures=True, gazes=gazes, unused=UNUSED)
    edit_metadata(raw, lambda it: it.update(ts=it["ts"] + (it["frame"] > 135)))  # the paper's clips ignore a delay
    return raw


@pytest.fixture(scope="module")
def store(raw, cluster, tmp_path_factory):
    options = {"protocol": "clips", "size": 32, "margin": 0.25, "scheduler": cluster, "progress": False}
    return gazeprep.open_store(gazeprep.build("gaze360", raw, tmp_path_factory.mktemp("store") / "s.zarr", **options))


def predictions(store, change):
    rows = store.to_pandas().query("split == 'test'").dropna(subset="camera_yaw")
    pitch, yaw = change(rows["frame"].map(PITCH), rows["frame"].map(YAW))
    return pd.DataFrame({"gaze_pitch_rad": pitch, "gaze_yaw_rad": yaw})


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_centred_clips_are_the_papers_seven_frames(store, jitter):
    kind, options = (gazeprep.JitteredCrops, {"jitter": jitter}) if jitter else (gazeprep.GazeDataset, {})
    front = kind(store, split="test", where=lambda rows: rows["camera_yaw"].abs() < np.pi / 2, **options)
    clips = gazeprep.Clips(front, 7, centred=True)
    assert len(clips) == len(front) == 8
    for track, centre in ((track, centre) for track in ("000000/1", "000007/3") for centre in (135, 136, 137, 139)):
        keys = [f"gaze360/rec_022/{track}/{frame}" for frame in range(centre - 3, centre + 4)]
        clip = clips[keys[3]]
        assert clip["key"] == keys and clip["image"].shape == (7, 3, 32, 32)
        assert clip["gaze"].isnan().any(dim=1).tolist() == [int(key[-3:]) in UNUSED for key in keys]
        if not jitter:
            assert torch.equal(clip["image"][3], front[keys[3]]["image"])
    assert len(gazeprep.Clips(kind(store, **options), 9, centred=True)) == 4 * (9 - 2)  # none reaches another track


def test_yaw_wraps_in_the_loss_the_score_and_the_plot(store, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (figures.append(figure), path.touch()))
    left, right = (torch.tensor(gaze_dir(0.0, np.radians(yaw))) for yaw in (179, -179))
    assert np.degrees(angular_loss(left, right).item()) == pytest.approx(2)
    table = predictions(store, lambda pitch, yaw: (pitch, (yaw + 0.05) % (2 * np.pi)))
    [score] = gazeprep.score(table, store, frame="camera", split="test", out=tmp_path / "scored").scores
    expected = 2 * np.arcsin(np.sin(0.025) * np.cos(table["gaze_pitch_rad"]))
    assert score.gaze_degrees == pytest.approx(np.degrees(expected).mean(), abs=1e-3)
    assert (score.scored, score.mistake, score.left_out) == (18, None, {"unlabelled": 14})
    [by_yaw] = (axes for axes in figures[0].axes if axes.get_xlabel() == "gaze yaw (°)")
    assert by_yaw.lines[0].get_xdata() == pytest.approx(
        np.reshape(sorted(np.degrees([YAW[n] for n in USED])), (3, 3)).mean(1)
    )


@pytest.mark.parametrize(
    ("change", "slips"),
    [
        (lambda pitch, yaw: (yaw, pitch), ["pitch and yaw are swapped"]),
        (lambda pitch, yaw: (-pitch, -yaw), ["the signs of pitch and yaw are flipped"]),
        (lambda pitch, yaw: (pitch, yaw.clip(-1.2, 1.2)), None),  # a model that knows only the front
    ],
)
def test_hints_name_slips_and_not_gazes_away(store, change, slips):
    [score] = gazeprep.score(predictions(store, change), store, frame="camera", split="test").scores
    assert (score.mistake and score.mistake.slips) == slips


def test_a_mirror_keeps_a_gaze_away(store):
    plain, flipped = (gazeprep.GazeDataset(store, mirror=chance)["gaze360/rec_022/000000/1/134"] for chance in (0, 1))
    assert plain["gaze"][2] > 0.5 and torch.equal(flipped["gaze"], plain["gaze"] * torch.tensor([-1, 1, 1]))
    assert np.degrees(flipped["pitchyaw"][1].item()) == pytest.approx(130, abs=2)


def test_the_report_shows_every_direction(store, raw, tmp_path, caplog):
    [heat_map] = heat_maps(store, "crop")
    assert (heat_map.reach, heat_map.samples) == (180, 36)
    gazeprep.report(store, tmp_path / "page.html", raw=raw)
    assert "raw frames of" not in caplog.text
    for z, colour in ((-0.6, GAZE_COLOUR), (0.6, AWAY_COLOUR)):
        image = np.zeros((200, 200, 3), np.uint8)
        draw_gaze(image, np.array([100, 100]), np.array([0.8, 0, z]), 100)
        assert tuple(image[100, 140]) == colour


def test_gazehub_files_hold_the_published_labels(store, tmp_path):
    gazeprep.export(store, tmp_path, "gazehub")
    assert sorted(path.name for path in (tmp_path / "Label").iterdir()) == ["test.label", "train.label"]
    header, *lines = (tmp_path / "Label/test.label").read_text().splitlines()
    assert header == "Face Left Right Origin 3DGaze 2DGaze" and len(lines) == 18
    for number, line in enumerate(lines, 1):
        face, _, _, origin, vector, angles = line.split(" ")
        assert face == f"test/Face/{number}.jpg" and (tmp_path / "Image" / face).is_file()
        assert origin.startswith(("rec_022/head/000000/000", "rec_022/head/000007/000"))
        frame = int(origin[-10:-4])
        np.testing.assert_allclose(np.array(vector.split(","), float), gaze_dir(PITCH[frame], YAW[frame]), atol=1e-7)
        np.testing.assert_allclose(np.array(angles.split(","), float), [YAW[frame], PITCH[frame]], atol=1e-7)


def test_a_model_trains_without_head_poses_and_never_on_unused_frames(store, tmp_path):
    options = {"backbone": "test_resnet", "pretrained": False, "epochs": 1, "batch_size": 6, "device": "cpu"}
    run = gazeprep.train(store, tmp_path / "run", **options)
    [score] = gazeprep.evaluate(run, store, fold=0).scores
    assert (score.scored, score.trained_on) == (18, []) and np.isfinite(score.gaze_degrees)
    [fold] = gazeprep.folds(store)
    assert (fold.train, fold.test) == (["rec_001"], ["rec_022"])
