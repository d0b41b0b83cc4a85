"""The method on arrays: geometry, clusters, the classifier and its file."""

import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open
from sklearn.metrics import matthews_corrcoef
from sklearn.svm import SVC

from gazeprep.contact import EyeContactDetector, NoContactCluster, origin_from_box, plane_points
from gazeprep.contact.clusters import SUBSAMPLE, valleys
from gazeprep.contact.scores import Score, best_threshold, head_bucket
from gazeprep.errors import GazeprepError, UsageError

DEVICE, OTHERS = (30, 60), [(-250, 40), (260, -120), (20, 330)]
BIAS = (-45, 20)


def scene(seed, targets=(DEVICE, *OTHERS), count=600, spread=20, shares=None):
    """Features that know the true point, a biased estimate of the ray to it, and the number of its target."""
    rng = np.random.default_rng(seed)
    which = rng.choice(len(targets), count, p=shares)
    point = np.array(targets)[which] + rng.normal(0, spread, (count, 2))
    origin = rng.normal([0, 0, 500], 40, (count, 3))
    gaze = np.column_stack([point + BIAS, np.zeros(count)]) - origin
    features = np.tanh(point / 300 @ np.random.default_rng(0).normal(size=(2, 40))) + rng.normal(0, 0.05, (count, 40))
    return features, origin, gaze / np.linalg.norm(gaze, axis=1, keepdims=True), which


@pytest.fixture(scope="module")
def fitted():
    return EyeContactDetector().fit(*scene(0)[:3])


def test_importing_needs_no_torch():
    code = "import sys, gazeprep; gazeprep.contact.EyeContactDetector(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_rays_meet_the_plane_or_are_left_out():
    origin = np.array([[10.0, 20, 500]] * 3 + [[10, 20, -500]])
    gaze = np.array([[3.0, -1, -5], [3, -1, 5], [1, 0, 0], [0, 0, -1]])
    np.testing.assert_array_equal(plane_points(origin, gaze), [[310, -80], *[[np.nan] * 2] * 3])


@pytest.mark.parametrize("centre", [(0, 0, 600), (250, 0, 500), (-30, -300, 900), (150, 120, 450)])
def test_a_box_leads_back_to_the_ball_it_frames(centre):
    K = np.array([[900, 0, 630], [0, 900, 350], [0, 0, 1.0]])
    directions = np.random.default_rng(0).normal(size=(20000, 3))
    ball = centre + 60 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    pixels = cv2.projectPoints(ball, np.zeros(3), np.zeros(3), K, None)[0][:, 0]
    middle, half = (pixels.max(axis=0) + pixels.min(axis=0)) / 2, np.ptp(pixels, axis=0).max() / 2
    estimate = origin_from_box(np.concatenate([middle - half, middle + half]), K, 120)
    assert np.linalg.norm(estimate - centre) < 0.03 * np.linalg.norm(centre)


def test_valleys_part_at_walls_but_not_at_ripples():
    reachability = np.array([np.inf, *[1.0] * 9, 1.2, *[1.0] * 9, 9, *[2.0] * 9, 30, 30, 30])
    assert sorted((part.start, part.stop) for part, _ in valleys(reachability, 5)) == [(0, 20), (20, 30)]


@pytest.mark.parametrize("seed", range(4))
def test_the_nearest_cluster_wins_though_it_is_biased_and_small(seed):
    features, origin, gaze, which = scene(seed, shares=[0.12, 0.6, 0.14, 0.14])
    detector = EyeContactDetector().fit(features, origin, gaze)
    np.testing.assert_allclose(detector.clusters.centre, np.add(DEVICE, BIAS), atol=10)
    assert detector.clusters.summary()["clusters"] == 4
    assert not (detector.clusters.label[which > 0] == 1).any() and not (detector.clusters.label[which == 0] == 0).any()
    features, _, _, which = scene(seed + 100)
    assert matthews_corrcoef(which == 0, detector.predict(features)) > 0.97


def test_a_stray_clump_at_the_camera_is_warned_of_and_can_be_ruled_out(caplog):
    features, origin, gaze, _ = scene(
        0, [(45, -30), (45, 90), *OTHERS], spread=10, shares=[0.06, 0.49, 0.15, 0.15, 0.15]
    )
    np.testing.assert_allclose(EyeContactDetector().fit(features, origin, gaze).clusters.centre, (0, -10), atol=8)
    assert "raise --min-cluster" in caplog.text
    caplog.clear()
    clusters = EyeContactDetector(min_cluster=0.1).fit(features, origin, gaze).clusters
    np.testing.assert_allclose(clusters.centre, (0, 110), atol=8)
    assert not caplog.text


def test_points_beyond_the_subsample_get_their_clusters_label():
    features, origin, gaze, which = scene(1, count=3 * SUBSAMPLE)
    label = EyeContactDetector().fit(features, origin, gaze).clusters.label
    assert np.mean(label[which == 0] == 1) > 0.85 and (label[which > 0] == 0).all()


def test_the_margin_is_unused_and_the_papers_variant_has_none():
    features, origin, gaze, _ = scene(2)
    wide = EyeContactDetector(margin=25).fit(features, origin, gaze).clusters
    gap = np.linalg.norm(wide.points[:, None] - wide.points[wide.label == 1], axis=2).min(axis=1)
    limit = np.median(origin[:, 2]) * np.tan(np.radians(25))
    np.testing.assert_array_equal(np.isnan(wide.label), (gap > 0) & (gap <= limit))
    assert np.isnan(wide.label).sum() > 50
    paper = EyeContactDetector(margin=0, components=0).fit(features, origin, gaze).clusters
    np.testing.assert_array_equal(paper.label, wide.label == 1)


def test_doubtful_rows_are_left_out():
    features, origin, gaze, _ = scene(3)
    confidence = np.ones(len(gaze))
    gaze[:20] *= -1
    confidence[20:40], features[40:60, 3], origin[60:80] = 0.3, np.nan, np.nan
    detector = EyeContactDetector().fit(features, origin, gaze, confidence)
    clean = EyeContactDetector().fit(features[80:], origin[80:], gaze[80:])
    assert np.isnan(detector.clusters.label[:80]).all()
    np.testing.assert_array_equal(detector.clusters.label[80:], clean.clusters.label)
    assert np.isnan(detector.decision_function(features)).nonzero()[0].tolist() == list(range(40, 60))
    with pytest.raises(UsageError, match="not finite"):
        detector.predict(features)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": OTHERS}, "no cluster of gaze points lies near the camera"),
        ({"targets": [DEVICE]}, "nothing but the cluster"),
        ({"targets": [DEVICE], "spread": 45}, "nothing but the cluster"),
        ({"targets": [DEVICE], "spread": 90}, "nothing but the cluster"),
        ({"targets": [DEVICE], "spread": 0}, "nothing but the cluster"),
        ({"targets": [DEVICE], "spread": 200}, "no compact cluster"),
        ({"count": 99}, "clustering needs 100"),
    ],
)
def test_nonsense_is_not_fitted(seed, options, message):
    features, origin, gaze, _ = scene(seed, **{"count": 400} | options)
    detector = EyeContactDetector().fit_labels(features, np.arange(len(features)) % 2)
    with pytest.raises(NoContactCluster, match=message):
        detector.fit(features, origin, gaze)
    with pytest.raises(UsageError, match="not fitted"):
        detector.predict(features)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("components", [0, 3])
def test_scores_are_those_of_a_weighted_svm_after_pca(kernel, components):
    features, _, _, which = scene(4, count=200, spread=90)
    reduced = features - features.mean(axis=0)
    if components:
        reduced = reduced @ np.linalg.svd(reduced)[2][:components].T
    reduced /= np.sqrt(reduced.var(axis=0).sum())
    weights = {value: len(which) / 2 / np.sum((which == 0) == value) for value in (False, True)}
    expected = SVC(kernel=kernel, gamma=1, class_weight=weights).fit(reduced, which == 0).decision_function(reduced)
    detector = EyeContactDetector(kernel=kernel, components=components, cost=1).fit_labels(features, which == 0)
    np.testing.assert_allclose(detector.decision_function(features), expected, atol=0.03)


@pytest.mark.parametrize("settings", [{}, {"components": 0, "kernel": "linear", "margin": 0}])
def test_a_saved_detector_predicts_the_same(tmp_path, settings):
    features, origin, gaze, _ = scene(5, count=300)
    detector = EyeContactDetector(**settings).fit(features, origin, gaze)
    loaded = EyeContactDetector.load(detector.save(tmp_path / "new" / "contact.safetensors"))
    assert loaded.settings == detector.settings
    np.testing.assert_allclose(loaded.decision_function(features), detector.decision_function(features), atol=1e-12)


def test_other_files_are_refused(tmp_path, fitted):
    path = fitted.save(tmp_path / "d")
    arrays, whole = safetensors.numpy.load_file(path), path.read_bytes()
    with safe_open(path, "np") as file:
        header = file.metadata()
    changed = [{"weights": arrays["weights"][1:]}, {"bias": np.array([np.nan])}, {"mean": np.zeros((2, 2))}]
    contents = [b"", whole[:-9], pickle.dumps({"mean": 1}), safetensors.numpy.save(arrays)]
    for content in contents + [safetensors.numpy.save(arrays | change, header) for change in changed]:
        path.write_bytes(content)
        with pytest.raises(GazeprepError, match="damaged, or not an eye-contact detector"):
            EyeContactDetector.load(path)


def test_wrong_usage(fitted):
    features, origin, gaze, _ = scene(6, count=120)
    for call, message in (
        (lambda: fitted.predict(features[:, :7]), "fitted on 40 features, not 7"),
        (lambda: fitted.predict(features[0]), r"shape \(N, D\)"),
        (lambda: EyeContactDetector().fit(features, origin, gaze[:, :2]), "gaze has shape"),
        (lambda: EyeContactDetector().fit(features, origin / 1000, gaze), "millimetres"),
        (lambda: EyeContactDetector().fit_labels(features, np.arange(120)), "1, 0 or NaN"),
        (lambda: EyeContactDetector().fit_labels(features, np.ones(120)), "no frame without eye contact"),
        (lambda: EyeContactDetector(margin=float("nan")), "margin is nan"),
    ):
        with pytest.raises(GazeprepError, match=message):
            call()
    assert fitted.predict(features[:0]).shape == (0,)


def test_scores_by_person():
    rng = np.random.default_rng(0)
    person, truth = rng.choice(np.array(list("abcd"), object), 400), rng.uniform(size=400) < 0.3
    truth[person == "c"] = True
    predicted = (truth ^ (rng.uniform(size=400) < 0.2)) & (person != "d")
    each = [matthews_corrcoef(truth[person == name], predicted[person == name]) for name in "ab"] + [0]
    score = Score.of(truth, predicted, person)
    assert np.isnan(score.by_person["c"])
    expected = [matthews_corrcoef(truth, predicted), np.mean(each), np.std(each, ddof=1)]
    np.testing.assert_allclose([score.pooled, score.mean, score.sd], expected)


def test_the_angle_baseline_gets_its_best_threshold():
    rng = np.random.default_rng(0)
    angle = rng.integers(0, 25, 200).astype(float)
    truth = angle + rng.normal(0, 4, 200) < 9
    assert best_threshold(angle, truth) == max(range(25), key=lambda limit: matthews_corrcoef(truth, angle <= limit))


def test_head_buckets():
    degrees = np.array([-50, -20.1, -20, -10.1, -10, 0, 10, 10.1, 20, 20.1, np.nan])
    assert head_bucket(degrees).tolist() == [0, 0, 1, 1, 2, 2, 2, 3, 3, 4, -1]
