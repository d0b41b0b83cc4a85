import json
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep.cli import main
from gazeprep.errors import GazeprepError
from gazeprep.experiments.spec import MANIFESTS, ExperimentSpec
from gazeprep.training.checkpoint import open_run
from support.training_kit import one_thread, read_csv  # noqa: F401

SHIPPED = sorted(path.stem for path in MANIFESTS.glob("*.toml"))
OWN = """
title = "Mine <b>"
labels = ["Method"]
build = { size = 32 }
train = { datasets = ["mpii"], backbone = "test_resnet", pretrained = false, epochs = 1, batch_size = 4 }
columns = [{ name = "MPII", test = { dataset = "mpii" }, folds = [0, 2] }]
rows = [
    { label = ["=crop|"], train = { view = "crop" }, paper = { MPII = 5.02 } },
    { label = ["norm"], train = { view = "norm" } },
]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


def trainings(*names):
    return {job.name: job for name in names for job in ExperimentSpec(name, {}, False).jobs if job.stores}


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_manifest_runs_in_miniature(name, folder, cluster, detector_pack):
    options = {"detector_model": detector_pack, "landmarks": 5, "scheduler": cluster, "progress": False}
    result = gazeprep.experiment(name, folder, miniature=True, **options)
    for cell in result.cells:
        if cell.column == "EVE test":
            (predictions,) = (folder / "miniature/runs" / cell.runs[0]).glob("scores/*.csv")
            assert cell.state == "no labels" and read_csv(predictions)[0]["key"].startswith("eve/test01/")
        else:
            assert cell.scored and 0 < cell.degrees < 90
        assert cell.paper_degrees and not any("TRAINED ON" in note for note in cell.notes)
    assert "synthetic" in (folder / "miniature" / f"{name}.md").read_text()
    assert len(read_csv(folder / "miniature" / f"{name}.csv")) == len(result.cells)


def test_the_shipped_tables_are_the_papers_trainings_and_share_them():
    assert sorted(int(name.removeprefix("table")) for name in SHIPPED) == [1, 2, 4, 5, 6, 7, 8, 9, 10]
    assert len(trainings("table1", "table2")) == 80
    assert len(trainings("table1", "table5", "table6", "table8", "table9")) == 12
    assert len(trainings("table1", "table4", "table10")) == 12 + 6 + 1
    for job in trainings(*SHIPPED).values():
        assert job.options.items() >= {"epochs": 25, "lr": 1e-4, "lr_step": 10}.items()
        for store in job.stores:
            assert store.options["size"] == (448 if store.dataset == "mpii" and "fold" in job.options else 256)
            padded = "detector" in store.options and "margin" not in store.options
            assert (store.options.get("square") == "pad") == padded


@pytest.mark.parametrize("name", SHIPPED)
def test_each_row_of_figures_is_a_line_of_the_paper(name, shared):
    lines = (shared / "papers/crop.txt").read_text().splitlines()
    printed = iter([float(n) for n in re.findall(r"\t(\d+\.\d\d)(?=\t|$)", line)] for line in lines)
    for _, cells in ExperimentSpec(name, {}, False).rows:
        figures = [cell.paper for cell in cells.values()]
        assert any(line[: len(figures)] == figures for line in printed)  # which also keeps the rows in order


def test_jobs_run_apart_are_collected_into_the_table(releases, cluster, tmp_path):
    (tmp_path / "own.toml").write_text(OWN)
    raw = shutil.copytree(releases("mpii"), tmp_path / "raw/mpii").parent

    def command(*flags):
        common = ["--out", tmp_path / "out", "--scheduler", cluster]
        result = CliRunner().invoke(main, ["experiment", *map(str, [tmp_path / "own.toml", *common, *flags])])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert [line.split("\t")[:2] for line in command("--list").splitlines()] == [[n, "pending"] for n in "0123"]
    assert not (tmp_path / "out").exists()
    command("--only", 1, "--raw", raw)
    shutil.rmtree(raw)  # the store serves from now on
    assert "| pending (5.02) |" in command("--collect")
    command("--only", 0)
    assert [job["done"] for job in json.loads(command("--list", "--json"))["jobs"]] == [True, True, False, False]
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/runs").rglob("*.*")}
    page = command()
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())

    crop, norm = read_csv(tmp_path / "out/own.csv")
    runs, (store,) = [tmp_path / "out/runs" / name for name in crop["runs"].split()], tmp_path.glob("out/stores/*.zarr")
    assert [open_run(run).record.data[0].subjects for run in runs] == [["p01", "p02"], ["p00", "p01"]]
    expected = np.mean([gazeprep.evaluate(run, store).scores[0].gaze_degrees for run in runs])
    assert (float(crop["degrees"]), crop["scored"], norm["state"]) == (pytest.approx(expected), "24", "done")
    assert f"| =crop\\| | {expected:.2f} (5.02) |" in page and r"Mine \<b\>" in page and crop["Method"] == "'=crop|"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", "no option epoch; did you mean epochs?"),
        ("size = 32", 'size = "32"', "size is '32'"),
        ("batch_size = 4", "batch_size = true", "batch_size is True"),
        ("size = 32", "size = 8", "size is 8"),
        ("folds =", "fold =", "unknown field `fold`"),
        (", folds = [0, 2]", "", "must name its test rows"),
        ('datasets = ["mpii"], ', "", "'datasets' is missing"),
        ("{ MPII = 5.02 }", "{ XG = 5.02 }", "XG, which is no column"),
        ('["norm"]', '["norm", "gt"]', "one label for each"),
        ('dataset = "mpii"', 'dataset = "../mpii"', "not the name of a dataset"),
        ('labels = ["Method"]', "labels = [", "line"),
    ],
)
def test_a_faulty_manifest_is_named_before_anything_runs(tmp_path, old, new, message):
    (tmp_path / "own.toml").write_text(OWN.replace(old, new))
    with pytest.raises(GazeprepError, match=f"own.toml: .*{re.escape(message)}"):
        gazeprep.experiment(tmp_path / "own.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [["table3"], ["table1", "--only", "12"], ["table1", "--list", "--collect"]])
def test_wrong_usage(flags, tmp_path):
    assert CliRunner().invoke(main, ["experiment", *flags, "--out", str(tmp_path)]).exit_code == 2


def test_a_manifest_takes_every_option_that_decides_a_store(tmp_path):
    (tmp_path / "own.toml").write_text(OWN.replace("size = 32", 'eyes = "60x36", fov = 60'))
    assert ExperimentSpec(tmp_path / "own.toml", {}, False).jobs[0].stores[0].options == {"eyes": "60x36", "fov": 60}
