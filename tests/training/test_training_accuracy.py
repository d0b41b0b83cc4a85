"""scripts/accuracy.py in short: a tiny network, trained on four cameras of synthetic XGaze."""

import runpy
from pathlib import Path

import numpy as np

from support.training_kit import one_thread  # noqa: F401


def test_a_model_learns_unseen_people_transfers_and_needs_the_crop_rotation(tmp_path, cluster):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/accuracy.py"))
    data = {"train_subjects": 20, "unseen_subjects": 3, "cameras": "cam00,cam04,cam07,cam09", "test_frames": 8}
    model = {"backbone": "test_resnet", "pretrained": False, "lr": 3e-3, "batch_size": 16, "jitter": 0.05}
    figures = script["measure"](tmp_path, script["Budget"](epochs=12, lr_step=9, **data, **model), cluster)

    def share_of_baseline(score):
        return score.gaze_degrees / np.nanmin([score.baselines["mean_gaze"], score.baselines["head_direction"]])

    unseen = figures.scores["xgaze"]
    assert (unseen.scored, unseen.trained_on) == (120, [])
    assert share_of_baseline(unseen) < 1 / 3 and unseen.head_degrees < 6
    # With either angle's sign reversed in one reader, the model would do worse than the baselines.
    for name in ("mpii", "eyediap", "eve"):
        assert share_of_baseline(figures.scores[name]) < 0.9 and figures.scores[name].head_degrees < 13, name
    for name in ("gaze360", "gazecapture"):
        assert share_of_baseline(figures.scores[name]) < 0.9, name
    assert figures.scores["gazecapture"].head_degrees < 13
    assert figures.off_axis_without_rotation > 2 * figures.scores["off-axis"].gaze_degrees
