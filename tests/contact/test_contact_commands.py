"""From stores and videos to scores and timelines, with a model from the trainer.

Most "faces" here are plain colours that encode the gaze, which a tiny network learns in seconds. Accuracy on rendered
people is the business of scripts/eye_contact.py.
"""

import csv
import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.metrics import matthews_corrcoef

import gazeprep
from gazeprep._util.outputs import LEDGER
from gazeprep.cli import main
from gazeprep.contact import EyeContactDetector, NoContactCluster
from gazeprep.contact.observations import observe
from gazeprep.contact.settings import ContactOptions
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.synth.recordings import FOV, FPS, random_recording, write_gaze_samples, write_recordings
from gazeprep.training.checkpoint import build_options
from support import two_people
from support.contact_lab import CONTACT, DEVICE, FRAMES, HIDDEN
from support.contact_lab import lab as lab


def contact(*arguments, code=0):
    result = CliRunner().invoke(main, ["contact", *map(str, arguments)])
    assert result.exit_code == code and not isinstance(result.exception, Exception), result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_fit_predict_and_attention(lab, tmp_path):
    fitted, table = tmp_path / "contact.safetensors", tmp_path / "predictions.csv"
    report = contact("fit", lab.run, lab.store, "--subjects", "ann,bo", "--out", fitted, "--json")
    assert (report["frames"], report["faces"], report["clusters"]) == (240, 224, 4)
    # The box spans 22 pixels at a focal length of 32 / tan 30°, and stands for 190 mm.
    distance, (pitch, yaw) = 190 / 22 * 32 * 3**0.5, np.radians(DEVICE)
    expected = [-distance * np.tan(yaw), -distance * np.tan(pitch) / np.cos(yaw)]
    np.testing.assert_allclose(report["device_mm"], expected, atol=25)
    assert Image.open(tmp_path / "contact-plane.png").width > 500

    assert "120 frames" in contact("predict", lab.run, fitted, lab.store, "--subjects", "cy", "--out", table)
    said = np.array([row["eye_contact"] for row in read_csv(table)])
    assert ((said == "") == HIDDEN).all() and matthews_corrcoef(CONTACT[~HIDDEN], said[~HIDDEN] == "1") > 0.95

    (from_table,) = contact("attention", table, "--out", tmp_path / "a", "--json")["recordings"]
    # The third of six glances outlasts half a second without a face, which does not count as eye contact.
    assert (from_table["glances"], from_table["shifts_toward"]) == (6, 5)
    assert from_table["unknown_seconds"] == pytest.approx(0.8)
    assert from_table["contact_seconds"] == pytest.approx(6 - 0.5, abs=0.15)
    from_store = contact(
        "attention", lab.store, "--run", lab.run, "--fitted", fitted, "--out", tmp_path / "b", "--json"
    )
    assert from_store["recordings"][2] == from_table

    assert "--overwrite" in contact("predict", lab.run, fitted, lab.store, "--out", table, code=1)
    assert "another model" in contact("predict", lab.other_run, fitted, lab.store, "--out", tmp_path / "x", code=1)
    assert "inside a store" in contact("fit", lab.run, lab.store, "--out", lab.store / "x", code=2)


def test_attention_fits_on_its_own_source(lab, tmp_path):
    text = contact("attention", lab.store, "--run", lab.run, "--out", tmp_path)
    assert [line.split(",")[0] for line in text.splitlines()[:3]] == [
        f"{n} {n}.mp4: 6 glances" for n in ("ann", "bo", "cy")
    ]
    names = {"attention.csv", "attention.json", "glances.csv", "plane.png", "predictions.csv", "timeline.png"}
    assert {path.name for path in tmp_path.iterdir()} == {*names, LEDGER}


def test_a_refused_fit_leaves_the_picture_and_no_detector(lab, tmp_path):
    away = lab.build("away", [row for rows in lab.people.values() for row in rows if row["eye_contact"] == "no"])
    with pytest.raises(NoContactCluster, match=r"no cluster .* near the camera.*d-plane\.png"):
        gazeprep.contact.fit(lab.run, away, tmp_path / "d")
    assert {path.name for path in tmp_path.iterdir()} == {"d-plane.png", LEDGER}


def test_leaving_one_person_out(lab, tmp_path):
    assert "counting them as no eye contact" in contact("evaluate", lab.run, lab.store, "--out", tmp_path)
    scores = json.loads((tmp_path / "scores.json").read_text())
    overall = scores["overall"]
    assert (overall["frames"], overall["no_face_share"], scores["notes"]) == (360, pytest.approx(8 / 120), [])
    for method in ("unsupervised", "supervised"):
        assert overall["faces"][method]["mean"] > 0.95 and list(overall["faces"][method]["by_person"]) == [
            "ann",
            "bo",
            "cy",
        ]
        assert overall["all_frames"][method]["mean"] == pytest.approx(
            matthews_corrcoef(CONTACT, CONTACT & ~HIDDEN), abs=0.04
        )
    assert {name: (it["frames"], it["no_face_share"]) for name, it in scores["visibility"].items()} == {
        "gone": (24, 1),
        "whole": (336, 0),
    }
    expected = np.zeros((5, 5), int)
    expected[3, 0], expected[3, 2] = 60, 276
    assert [[cell["frames"] for cell in row] for row in scores["head_pose"]] == expected.tolist()
    assert all(Image.open(tmp_path / f"{name}.png").width > 500 for name in ("plane", "bars", "buckets"))


def test_a_persons_own_labels_never_reach_their_detector(lab):
    lying = [row | {"eye_contact": row["eye_contact"] == "no"} for row in lab.people["di"]]
    scores = gazeprep.contact.evaluate(lab.run, lab.build("lying", lab.people["ann"] + lying)).overall.faces
    assert all(value < -0.9 for value in scores["supervised"].by_person.values())
    assert scores["unsupervised"].by_person["ann"] > 0.8 and scores["unsupervised"].by_person["di"] < -0.8


def test_across_datasets(lab):
    unlabelled = lab.build("plain", [{k: v for k, v in row.items() if k != "eye_contact"} for row in lab.people["di"]])
    result = gazeprep.contact.evaluate(lab.run, lab.store, train=unlabelled, subjects="bo")
    assert list(result.overall.faces) == ["unsupervised"] and result.overall.faces["unsupervised"].pooled > 0.8
    assert (result.protocol, result.overall.frames) == ("across datasets", FRAMES)

    refused = gazeprep.contact.evaluate(lab.run, lab.store, train=unlabelled, max_offset=2)
    assert refused.overall.faces["unsupervised"].mean == 0 and "not fitted" in str(refused)
    with pytest.raises(UsageError, match="no option subject; did you mean subjects"):
        gazeprep.contact.evaluate(lab.run, lab.store, subject="bo")
    with pytest.raises(UsageError, match="its own training frames"):
        gazeprep.contact.evaluate(lab.run, lab.store, train=lab.store)


def test_unusable_labels_are_refused(lab):
    typo = lab.build("typo", [lab.people["di"][0] | {"eye_contact": "yse"}, lab.people["di"][1]])
    for store, options, message in (
        (lab.samples, {}, "samples.zarr has no labels"),
        (typo, {}, "typo.zarr must be 1 or 0.*yse"),
        (lab.store, {"subjects": "ann"}, "two subjects or more"),
    ):
        with pytest.raises(GazeprepError, match=message):
            gazeprep.contact.evaluate(lab.run, store, **options)


def test_a_rendered_video_goes_to_a_timeline(lab, tmp_path, detector_pack, cluster):
    table = write_recordings(tmp_path / "raw", people=1, seconds=12, seed=8)
    gone = np.array([row["visibility"] == "no_face" for row in read_csv(table)])[::3]
    assert gone.any()
    framing = build_options(lab.run, detector_pack, 5)
    store = gazeprep.build("custom", table, tmp_path / "s.zarr", stride=3, scheduler=cluster, **framing)
    with pytest.raises(GazeprepError, match="no detector is known to repeat"):
        observe(lab.run, store)
    seen = observe(lab.run, store, ContactOptions(force=True))
    fitted = EyeContactDetector().fit_labels(seen.features, seen.label)

    video = shutil.copy(tmp_path / "raw" / "s8p00.mp4", tmp_path / "clip.mp4")
    options = {"fov": FOV, "stride": 3, "detector_model": detector_pack, "landmarks": 5}
    with pytest.raises(GazeprepError, match="no detector is known to repeat"):
        gazeprep.predict(lab.run, video, **options)
    (timeline,) = gazeprep.contact.attention(
        video, tmp_path / "out", run=lab.run, fitted=fitted, force=True, **options
    ).timelines.values()
    rows = read_csv(tmp_path / "out" / "predictions.csv")
    assert [float(row["time"]) for row in rows] == pytest.approx(np.arange(40) * 0.3)
    scores = np.array([float(row["score"] or "nan") for row in rows])
    np.testing.assert_allclose(scores, gazeprep.contact.predict(lab.run, fitted, store, force=True).score, atol=1e-3)
    assert np.isnan(scores[gone]).all() and timeline.seconds("unknown") == pytest.approx(0.3 * np.isnan(scores).sum())
    assert (tmp_path / "out" / "timeline.png").exists() and [p.name for p in (tmp_path / "out").glob(".*")] == [LEDGER]
    assert "--fov" in contact("attention", video, "--run", lab.run, "--out", tmp_path / "none", code=2)


def test_each_of_two_people_gets_a_timeline(lab, tmp_path, detector_pack):
    options = {"fov": two_people.FOV, "detector_model": detector_pack, "landmarks": 5, "force": True}
    (folder := tmp_path / "videos").mkdir()
    two_people.film(folder / "two.mp4", two_people.frames()[:8])
    two_people.film(folder / "nobody.mp4", [np.zeros_like(two_people.frames()[0])] * 3)
    # A detector to which the first person always looks at the device, and the second never.
    predictor = gazeprep.Predictor(lab.run, **options)
    faces = [face for frame in two_people.frames()[:8] for face in predictor(frame)]
    fitted = EyeContactDetector().fit_labels([face.features for face in faces], [1, 0] * 8)

    result = gazeprep.contact.attention(folder, tmp_path / "out", run=lab.run, fitted=fitted, workers=2, **options)
    seconds = {
        name[1::2]: [it.seconds(s) for s in ("contact", "away", "unknown")] for name, it in result.timelines.items()
    }
    whole = pytest.approx(8 / two_people.FPS)
    nobody = [0, 0, pytest.approx(3 / two_people.FPS)]
    assert seconds == {("nobody.mp4", 0): nobody, ("two.mp4", 0): [whole, 0, 0], ("two.mp4", 1): [0, whole, 0]}
    assert [line.partition(":")[0] for line in str(result).splitlines()[:3]] == [
        "nobody.mp4",
        "two.mp4 track 0",
        "two.mp4 track 1",
    ]
    for row in read_csv(tmp_path / "out/predictions.csv")[3:]:
        box = np.array([float(row[f"box_{edge}"]) for edge in ("x1", "y1", "x2", "y2")])
        assert two_people.who(box, int(row["frame"])) == int(row["track"])
    again = gazeprep.contact.attention(tmp_path / "out/predictions.csv")
    assert again.timelines == result.timelines
    assert [row["track"] for row in read_csv(tmp_path / "out/attention.csv")] == ["0", "0", "1"]


@pytest.mark.parametrize("seed", range(3))
def test_the_script_looks_where_it_says(seed):
    straight, biased = (random_recording(np.random.default_rng(seed), 60 * FPS, bias) for bias in (0, 10))
    x, y, z = straight.script.target.T
    on_device = (np.abs(x) < 45) & (y > 0) & (y < 140) & (np.abs(z) < 1e-6)
    np.testing.assert_array_equal(on_device, straight.eye_contact)
    assert 0.25 < on_device.mean() < 0.6 and 0.02 < straight.script.blink.mean() < 0.08
    assert set(straight.visibility) == {"whole_face", "no_mouth", "one_eye", "no_eyes", "no_face"}
    yaw = [np.degrees(np.arctan2(*(take.script.origin - take.script.target).T[::2])) for take in (straight, biased)]
    assert (np.abs(yaw[1] - yaw[0] - 10) <= 2).all()


def test_gaze_samples_build_with_consistent_labels(tmp_path):
    result = gazeprep.check("custom", write_gaze_samples(tmp_path, people=2, frames=6))
    assert (result.samples, result.problems, result.failures, result.warnings) == (12, [], [], [])
    with pytest.raises(UsageError, match="not empty"):
        write_gaze_samples(tmp_path)
