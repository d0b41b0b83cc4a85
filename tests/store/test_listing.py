import json
import shlex

import pytest
from click.testing import CliRunner

import gazeprep
from gazeprep import revisions
from gazeprep.cli import main
from gazeprep.pipeline import update
from support.stores import edit_field


def test_ls_gives_each_stores_recipe_rows_size_and_state(releases, run_build, tmp_path, monkeypatch):
    raw = releases("mpii")
    good = run_build(raw, "good", mode="crop", subjects="p00")
    gazeprep.pack(good, tmp_path / "good.zip")
    (run_build(raw, "holed", subjects="p00") / "crop/image/c.0.0.0.0").unlink()
    run_build(raw, "growing", subjects="p00")
    run_build(raw, "old", mode="norm", subjects="p00")
    with monkeypatch.context() as patch:
        patch.setattr(update, "Assembly", lambda *_: 1 / 0)
        for name in ("begun", "growing"):
            with pytest.raises(ZeroDivisionError):
                run_build(raw, name)
    (tmp_path / "notes.work").mkdir()
    (tmp_path / "thesis.zip").write_text("words")
    monkeypatch.setitem(revisions.REVISIONS, "norm", 2)
    monkeypatch.setenv("GAZEPREP_CACHE", str(tmp_path))

    listed = json.loads(CliRunner().invoke(main, ["ls", "--json"]).stdout)["stores"]
    assert [(it["path"].removeprefix(f"{tmp_path}/"), it["state"], it["rows"]) for it in listed] == [
        ("begun", "unfinished", 36),
        ("good", "complete", 12),
        ("good.zip", "complete", 12),
        ("growing", "update unfinished", 12),
        ("holed", "damaged", 12),
        ("old", "outdated", 12),
    ]
    assert listed[1]["bytes"] == gazeprep.info(good).bytes == sum(f.stat().st_size for f in good.rglob("*.*"))
    assert (
        "mpii: crop at 32 px, annotated faces, lz4, subjects p00" in CliRunner().invoke(main, ["ls", str(good)]).stdout
    )
    assert CliRunner().invoke(main, ["ls", str(tmp_path / "absent")]).exit_code == 1


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("mpii", {"mode": "master", "subjects": "p01"}),
        ("eve", {"cameras": "webcam_c", "stride": 7, "split": "val", "undistort": False, "box_noise": 0.1, "seed": 4}),
        ("xgaze", {"eyes": "16x8", "eye_distance": 600, "eye_fov": 5, "margin": 0.1, "codec": "zstd"}),
    ],
)
def test_the_command_that_info_prints_and_like_both_repeat_a_store(
    releases, run_build, cluster, tmp_path, dataset, options
):
    store, raw = run_build(releases(dataset), dataset=dataset, **options), str(releases(dataset))
    printed = [raw if word == "RAW" else word for word in shlex.split(gazeprep.info(store).command)[1:]]
    for name, command in {"printed": printed, "like": ["build", dataset, "--raw", raw, "--like", str(store)]}.items():
        result = CliRunner().invoke(main, [*command, "--out", str(tmp_path / name), "--scheduler", cluster])
        assert gazeprep.open_store(tmp_path / name).attrs == gazeprep.open_store(store).attrs
    assert "hold the same samples" in result.stderr


def test_like_says_where_a_colleagues_store_differs(mpii, releases, run_build, caplog):
    theirs = run_build(releases("mpii"), "theirs", mode="crop")
    edit_field(mpii / "p01/p01.txt", 0, 24, "12.5")
    run_build(mpii, like=theirs)
    assert "The stores differ" in caplog.text and "mpii/p01/" in caplog.text
    with pytest.raises(gazeprep.GazeprepError, match="store of mpii, not of eve"):
        run_build(mpii, "other", "eve", like=theirs)


def test_options_override_like_and_a_camera_keeps_its_area(releases, run_build):
    theirs = run_build(releases("mpii"), "theirs", subjects="p00", margin=0.2, norm_distance=600, norm_focal=120)
    for number, (given, camera) in enumerate(
        [({"size": 16}, (60, 600)), ({"mode": "crop"}, None), ({"mode": "master"}, None)]
    ):
        recipe = gazeprep.open_store(run_build(releases("mpii"), str(number), like=theirs, **given)).recipe
        assert recipe.norm_camera == (camera and pytest.approx(camera)) and recipe.subjects == ("p00",)
