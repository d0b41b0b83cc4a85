"""Predictions are the store's own labels, moved by angles that are known beforehand."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial.transform import Rotation

import gazeprep
from gazeprep.cli import main
from gazeprep.datasets.manifest import load_manifest
from gazeprep.errors import GazeprepError
from gazeprep.training.checkpoint import open_run
from support.training_kit import TINY, builder, constant_run, degrees_between, one_thread  # noqa: F401

ANGLES, VECTOR = ["gaze_pitch_rad", "gaze_yaw_rad"], ["gaze_x", "gaze_y", "gaze_z"]
ERROR = np.repeat([1.0, 2.0, 6.0], 12)  # degrees, for p00, p01 and p02


@pytest.fixture(scope="module")
def build(cluster, tmp_path_factory):
    return builder(cluster, tmp_path_factory.mktemp("score"))


@pytest.fixture(scope="module")
def store(build, releases):
    return gazeprep.open_store(build("mpii", releases("mpii")))


def raised(store, degrees=ERROR, view="norm"):
    """A change of pitch alone is an error of just that angle."""
    angles = store[f"{view}/pitchyaw"] + np.radians(degrees)[..., None] * [1, 0]
    return pd.DataFrame(angles, pd.Index(store["key"], name="key"), ANGLES)


@pytest.fixture
def lists(store, tmp_path):
    """Every picture of p00 once as it is, then its first five mirrored, then the first once more."""
    names = ["{2}/{4:0>4}.jpg".format(*key.split("/")) for key in store["key"][:12]]
    lines = [f"{name} left" for name in names] + [f"{name} right" for name in names[:5]] + [f"{names[0]} left"]
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/p00.txt").write_text("\n".join(lines))
    return tmp_path / "lists"


def test_errors_are_pooled_and_by_subject_and_fold(store):
    result = gazeprep.score(raised(store).sample(frac=1, random_state=0), store)
    (score,) = result.scores
    assert (score.scored, score.gaze_degrees, score.mistake) == (36, pytest.approx(3), None)
    assert not any(score.keys.values()) and "over 3 folds: 3.00° ± 2.65°" in str(result)
    assert result.to_pandas()["gaze_degrees"].to_dict() == pytest.approx({"p00": 1, "p01": 2, "p02": 6})
    np.testing.assert_allclose(result.to_pandas("sample").loc[store["key"], "gaze_degrees"], ERROR)
    apart = gazeprep.fold_table(gazeprep.score(raised(store)[12 * n : 12 * n + 12], store) for n in range(3))
    for table in (result.to_pandas("fold"), apart):
        assert table["gaze_degrees"].to_dict() == pytest.approx({"0": 1, "1": 2, "2": 6, "mean": 3, "std": 7**0.5})


@pytest.mark.parametrize("frame", ["camera", "crop", "norm"])
def test_each_frame_and_form_gives_the_same_errors(store, frame):
    turn = Rotation.from_rotvec([0, np.radians(4), 0]).as_matrix()
    to_frame = np.eye(3) if frame == "camera" else store[f"{frame}/rotation"]
    gaze = np.einsum("...ij,...j->...i", to_frame, store["camera/gaze"] @ turn.T)
    head = Rotation.from_matrix(to_frame @ store["camera/head"] @ turn).as_rotvec()
    angles = np.column_stack([np.arcsin(-gaze[:, 1]), np.arctan2(-gaze[:, 0], -gaze[:, 2])])
    expected = degrees_between(store["camera/gaze"] @ turn.T, store["camera/gaze"]).mean()
    for names, values in (
        (VECTOR, 3 * gaze),
        (ANGLES, angles),
        (["Gaze pitch (deg)", "gaze_yaw_deg"], np.degrees(angles)),
    ):
        table = pd.DataFrame(np.hstack([values, head]), columns=[*names, *(f"head_rotvec_{a}_rad" for a in "xyz")])
        (score,) = gazeprep.score(table.assign(key=store["key"]), store, frame).scores
        assert (score.gaze_degrees, score.head_degrees) == pytest.approx((expected, 4))


def test_a_store_without_the_view_knows_the_norm_frame_but_not_the_crops(store, build, releases):
    crops, norms = (build("mpii", releases("mpii"), mode, mode=mode) for mode in ("crop", "norm"))
    assert gazeprep.score(raised(store), crops).scores[0].gaze_degrees == pytest.approx(3)
    with pytest.raises(GazeprepError, match="has no view crop"):
        gazeprep.score(raised(store), norms, "crop")


def test_errors_on_the_screen(store, tmp_path):
    screen, origin = store["camera/screen"], store["camera/origin"]
    pixels = gazeprep.point_of_gaze(origin, store["camera/gaze"], screen) + np.array([30, 40])
    aimed = np.einsum("nij,nj->ni", screen, np.column_stack([pixels, np.ones(36)])) - origin
    expected = np.linalg.norm(origin + aimed - store["camera/target"], axis=1) / 10
    aimed[0] *= -1
    result = gazeprep.score(pd.DataFrame(aimed, store["key"], VECTOR), store, "camera", out=tmp_path)
    assert (result.scores[0].screen_px, result.scores[0].screen_cm) == pytest.approx((50, expected[1:].mean()), 0.01)
    assert "1 predictions point away from the screen" in str(result)
    np.testing.assert_allclose(pd.read_csv(result.files[1])[["screen_x_px", "screen_y_px"]][1:], pixels[1:], atol=1e-4)


def test_missing_doubled_and_unknown_keys_are_counted_and_named(store, caplog):
    table = raised(store)[12:]
    table.iloc[1] = np.nan
    table = pd.concat([table[1:], table[5:7], table[8:9].set_axis(["mpii/p01/day99/webcam/1"])])
    (score,) = gazeprep.score(table, store).scores
    assert score.keys == {"missing": 2, "doubled": 2, "unknown": 1, "outside": 0}
    assert (score.rows, score.left_out) == (24, {"no_prediction": 2})
    assert score.gaze_degrees == pytest.approx((10 * 2 + 12 * 6) / 22)
    assert all(key in text for text in (caplog.text, str(score)) for key in (*store["key"][[12, 17]], "day99"))
    assert "subjects that have no prediction are not tested (1 of 3, with 12 rows)" in str(score)
    assert gazeprep.score(raised(store), store, fold=1).scores[0].keys["outside"] == 24


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: pd.concat([it, it[:2] + 0.1]), "2 keys are doubled, with different predictions"),
        (lambda it: it.rename(index=str.upper), "no key of predictions is in .* the first is 'MPII/P00"),
        (lambda it: it.reset_index(drop=True), "no column key"),
        (lambda it: it[:0], "is empty"),
        (lambda it: it.set_axis(["pitch", "yaw"], axis=1), "has no gaze.*gaze_pitch_rad, gaze_yaw_rad"),
        (lambda it: it.assign(gaze_yaw_rad="left"), "other than numbers in gaze_yaw_rad"),
        (lambda it: it.assign(gaze_x=1, gaze_y=0, gaze_z=0), "row 0: gaze_x and gaze_pitch_rad belong to different"),
        (lambda it: it.assign(mirrored=2), "mirrored must be 1 or 0"),
        (lambda it: it.to_numpy(), "must be a DataFrame or the path"),
    ],
)
def test_an_unfit_table_is_refused(store, change, message):
    with pytest.raises(GazeprepError, match=message):
        gazeprep.score(change(raised(store)), store)


def test_the_command_reads_a_spreadsheets_file_and_needs_no_torch(store, tmp_path):
    text = raised(store).to_csv(sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "mine.csv").write_text(f"My model\n\n{text}", encoding="utf-8-sig")
    code = "import sys; sys.modules.update(torch=None, sklearn=None); from gazeprep.cli import main; main()"
    arguments = ["score", tmp_path / "mine.csv", store.path, "--json", "--out", tmp_path]
    result = json.loads(
        subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True).stdout
    )
    assert result["scores"][0]["gaze_degrees"] == pytest.approx(3) and len(result["files"]) == 3
    (tmp_path / "mine.csv").write_text(text.replace(";", ";x", 3).replace(";x", ";", 2))
    failed = CliRunner().invoke(main, ["score", str(tmp_path / "mine.csv"), str(store.path)])
    assert failed.exit_code == 1 and "mine.csv, line 2: gaze_pitch_rad is 'x" in failed.stderr


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda it: it.set_axis(ANGLES[::-1], axis=1), "pitch and yaw are swapped"),
        (lambda it: it * [1, -1], "the sign of yaw is flipped"),
        (np.degrees, "the angles are in degrees, not radians"),
    ],
)
def test_a_slip_is_named_in_the_report_and_the_log(store, caplog, slip, words):
    (score,) = gazeprep.score(slip(raised(store, 1.0)), store).scores
    assert score.mistake.slips == [words] and score.mistake.gaze_degrees == pytest.approx(1)
    assert words in caplog.text and words in str(score)


def test_the_wrong_frame_is_named(store):
    (score,) = gazeprep.score(raised(store, 0.5), store, "camera").scores
    assert score.mistake.slips == ["the predictions are in the norm frame, not camera"]


def test_two_tables_are_compared_on_their_common_keys(store):
    result = gazeprep.score(raised(store), store, against=raised(store, 3.0, "crop")[6:], against_frame="crop")
    (comparison,) = result.comparisons
    assert (comparison.common, comparison.only, comparison.better) == (30, (6, 0), (2, 1))
    assert comparison.gaze_degrees == pytest.approx(((6 + 24 + 72) / 30, 3))


def test_the_leaderboard_takes_a_table_but_not_an_incomplete_one(build, tmp_path):
    subjects = load_manifest("xgaze").splits["test"]
    raw = gazeprep.synthesize("xgaze", tmp_path / "raw", subjects=subjects, frames=1, cameras=1, scale=0.05)
    xgaze = gazeprep.open_store(build("xgaze", raw))
    table = pd.DataFrame([[subjects.index(name) / 100, 0.2] for name in xgaze["subject"]], xgaze["key"], ANGLES)
    with pytest.raises(GazeprepError, match="no prediction for 1 test rows"):
        gazeprep.score(table[1:], xgaze, leaderboard=tmp_path / "board.txt")
    gazeprep.score(table, xgaze, leaderboard=tmp_path / "board.txt")
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "board.txt", delimiter=","), [[n / 100, 0.2] for n in range(15)], atol=1e-7
    )
    assert "in degrees, not radians" in str(gazeprep.score(np.degrees(table), xgaze))


def test_the_sample_lists_weigh_repeats_and_undo_the_mirror(store, lists):
    items = list(gazeprep.GazeDataset(store, "norm", sample_lists=lists))
    errors = np.linspace(1, 3, 18)  # each sample has its own
    table = pd.DataFrame([item["pitchyaw"].tolist() for item in items], [item["key"] for item in items], ANGLES)
    table["gaze_pitch_rad"] += np.radians(errors)
    in_order = gazeprep.score(table, store, sample_lists=lists)
    np.testing.assert_allclose(in_order.to_pandas("sample")["gaze_degrees"], errors, atol=1e-4)
    flagged = table.assign(mirrored=[False] * 12 + [True] * 5 + [False])[::-1]
    assert gazeprep.score(flagged, store, sample_lists=lists).scores[0].gaze_degrees == pytest.approx(2, abs=1e-4)

    (once,) = gazeprep.score(table[:12], store, sample_lists=lists).scores
    assert once.gaze_degrees == pytest.approx(errors[[*range(12), *range(5), 0]].mean(), abs=1e-4)
    assert "mirrors 5 samples" in str(once)
    with pytest.raises(GazeprepError, match="Keep the order of the lists"):
        gazeprep.score(table[::-1], store, sample_lists=lists)
    with pytest.raises(GazeprepError, match="add --sample-lists"):
        gazeprep.score(table, store)


def test_what_evaluate_writes_by_the_sample_lists_scores_alike(store, lists, tmp_path):
    def too_high(batch):
        return {"pitchyaw": batch["pitchyaw"] + torch.tensor([np.radians(2), 0]), "head": batch["head"]}

    result = gazeprep.evaluate(too_high, store, subjects="p00", view="norm", sample_lists=lists, out=tmp_path)
    (again,) = gazeprep.score(result.files[1], store, "camera", sample_lists=lists).scores
    assert (again.scored, again.gaze_degrees, again.head_degrees) == pytest.approx((18, 2, 0), abs=1e-3)
    assert "fit far better" not in str(again)


def test_plain_predictions_in_the_order_of_the_lists_are_noticed(store, lists):
    lines = (lists / "p00.txt").read_text().splitlines()[:12]
    (lists / "p00.txt").write_text("\n".join(lines).replace("left", "right"))
    assert "fit far better as they are" in str(gazeprep.score(raised(store)[:12], store, sample_lists=lists))


def test_labels_that_come_back_with_the_batch_are_no_predictions(store):
    def add_to_batch(batch):
        batch["pitchyaw"] = batch["pitchyaw"] + torch.tensor([np.radians(2), 0])
        return batch

    (score,) = gazeprep.evaluate(add_to_batch, store).scores
    assert score.gaze_degrees == pytest.approx(2, abs=1e-4) and np.isnan(score.head_degrees)


def test_an_eyes_view_is_scored_by_that_eyes_own_gaze(build, releases):
    def at_the_target(batch):
        ray = batch["camera/target"] - batch["camera/eyes"][:, 1]
        return (batch["rotation"].double() @ ray[..., None])[..., 0]

    store = build("mpii", releases("mpii"), name="eyes", eyes="20x12", subjects="p00")
    (score,) = gazeprep.evaluate(at_the_target, store, view="eye_left", fields=["camera/target", "camera/eyes"]).scores
    assert (score.scored, score.gaze_degrees, score.screen_px) == pytest.approx((12, 0, 0), abs=1e-3)


def test_sample_lists_leave_another_dataset_beside_them_whole(store, build, releases, lists, tmp_path):
    eve = gazeprep.open_store(build("eve", releases("eve"), split="train"))
    run = gazeprep.train([store, eve], tmp_path / "run", sample_lists=lists, **TINY)
    assert [it.samples for it in open_run(run).record.data] == [18, len(eve)]
    result = gazeprep.evaluate(lambda batch: batch["gaze"], [store, eve], sample_lists=lists)
    assert [it.scored for it in result.scores] == [18, len(eve)]
    with pytest.raises(GazeprepError, match="belong to mpii"):
        gazeprep.GazeDataset(eve, sample_lists=lists)


def test_a_run_trains_and_is_scored_by_the_sample_lists(store, lists, tmp_path):
    run = constant_run(store, tmp_path / "run", pitchyaw=(0, 0.5), view="norm", sample_lists=lists)
    assert open_run(run).record.data[0].samples == 18
    truth = store["norm/gaze"][[*range(12), *range(5), 0]]
    truth[12:17, 0] *= -1
    (score,) = gazeprep.evaluate(run, store, subjects="p00", sample_lists=lists).scores
    expected = degrees_between(truth, [-np.sin(0.5), 0, -np.cos(0.5)]).mean()
    assert (score.scored, score.gaze_degrees) == (18, pytest.approx(expected, abs=1e-3))


def test_a_file_that_gazeprep_wrote_is_read_in_the_camera_frame(store, tmp_path):
    file = gazeprep.score(raised(store), store, out=tmp_path).files[1]
    resaved, loaded = tmp_path / "from Excel.csv", pd.read_csv(file)
    loaded.to_csv(resaved, sep=";", decimal=",", encoding="utf-8-sig", index=False)
    for ours, theirs, frame in [(file, raised(store), None), (raised(store), file, "norm"), (resaved, loaded, None)]:
        (comparison,) = gazeprep.score(ours, store, frame, against=theirs).comparisons
        assert comparison.gaze_degrees == pytest.approx((ERROR.mean(), ERROR.mean()), abs=1e-3)
    assert gazeprep.score(file, store, "norm").scores[0].preprocessing == "predictions in the norm frame"


def test_what_evaluate_writes_scores_alike(store, tmp_path):
    result = gazeprep.evaluate(gazeprep.train(store, tmp_path, fold=0, **TINY), store)
    again = gazeprep.score(result.files[1], store, "camera")
    pd.testing.assert_frame_equal(again.to_pandas(), result.to_pandas(), rtol=1e-3)


def test_evaluate_takes_any_function_of_a_batch(store, tmp_path, monkeypatch):
    class Raise(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dropout = torch.nn.Dropout()

        def forward(self, batch):
            return self.dropout(batch["pitchyaw"]) + torch.tensor([np.radians(2), 0])

    def exact(batch):
        return {"gaze": batch["gaze"].numpy(), "head": batch["head"]}

    monkeypatch.chdir(tmp_path)
    module = Raise()
    result = gazeprep.evaluate(module, store, view="norm", against=exact, batch_size=5)
    assert result.comparisons[0].gaze_degrees == pytest.approx((2, 0), abs=1e-4) and module.dropout.training
    assert gazeprep.evaluate(exact, store, fold=2).scores[0].head_degrees == pytest.approx(0, abs=1e-4)
    assert not result.files and not list(tmp_path.iterdir())
    with pytest.raises(GazeprepError, match=r"gave gaze of shape \(36,\) for a batch of 36"):
        gazeprep.evaluate(lambda batch: batch["gaze"][:, 0], store)
    with pytest.raises(GazeprepError, match="gave a tuple"):
        gazeprep.evaluate(lambda batch: tuple(batch["pitchyaw"].T), store, batch_size=2)
