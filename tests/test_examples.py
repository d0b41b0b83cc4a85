import runpy
import sys
from pathlib import Path

import pytest
import torch

import gazeprep
from support.training_kit import builder, one_thread  # noqa: F401

EXAMPLE = Path(__file__).parents[1] / "examples/own_model.py"


def test_a_users_own_network_is_trained_and_scored_leaving_one_out(releases, cluster, tmp_path, monkeypatch, capsys):
    stores = [builder(cluster, tmp_path)(name, releases(name), mode="norm") for name in ("mpii", "xgaze")]
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *map(str, stores), "2"])
    torch.manual_seed(0)
    left = runpy.run_path(str(EXAMPLE))

    table = gazeprep.fold_table(left["results"])
    assert list(table.index) == ["0", "1", "2", "mean", "std"] and str(table.round(2)) in capsys.readouterr().out
    trained_on = {tuple(item["key"].split("/")[:2]) for item in left["dataset"]}
    assert {name for dataset, name in trained_on if dataset == "mpii"} == {"p00", "p01"} and len(trained_on) > 2
    held_out = torch.utils.data.default_collate(list(gazeprep.GazeDataset(stores[0], "norm", subjects="p02")))
    pitch, yaw = left["network"](held_out).detach().T
    gaze = -torch.stack([pitch.cos() * yaw.sin(), pitch.sin(), pitch.cos() * yaw.cos()], dim=1)
    expected = (gaze * held_out["gaze"]).sum(dim=1).acos().rad2deg().mean().item()
    assert table.loc["2", "gaze_degrees"] == pytest.approx(expected, abs=0.01)
    assert len(EXAMPLE.read_text().splitlines()) < 40
