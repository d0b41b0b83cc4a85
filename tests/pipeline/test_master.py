"""Stores cut from a master against stores built from the raw data."""

import shutil
from functools import partial

import numpy as np
import pytest
import zarr
from PIL import Image

import gazeprep
from gazeprep.datasets.custom.columns import GROUPS
from gazeprep.detect.search import overlap
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.geometry import pitchyawroll_to_head
from gazeprep.status import Status
from gazeprep.synth import Camera, Subject, locate, render
from support import rawfiles
from support.custom_files import write_table
from support.marks import assert_marks_land
from support.stores import arrays, assert_same_arrays, edit_field, file_states, psnr

CLOSE = partial(np.testing.assert_allclose, rtol=0, atol=1e-9)
PIXELS = ("image", "crc", "context", "context_crc", "media_digest")


def assert_same_labels(cut, built):
    cut, built = gazeprep.open_store(cut), gazeprep.open_store(built)
    assert cut.columns == built.columns
    for name in cut.columns:
        if not name.endswith(PIXELS):
            same = np.testing.assert_array_equal if cut[name].dtype != float else CLOSE
            same(cut[name], built[name], err_msg=name)


def lowest_psnr(cut, built):
    cut, built = gazeprep.open_store(cut), gazeprep.open_store(built)
    return min(psnr(a, b) for name in cut.recipe.images for a, b in zip(cut[name][:], built[name][:], strict=True))


@pytest.mark.parametrize("dataset", ["mpii", "xgaze", "eyediap", "eve"])
def test_every_view_equals_that_from_the_raw_data(dataset, releases, run_build, tmp_path):
    master = run_build(releases(dataset), "master", dataset, mode="master", size=None)
    assert (gazeprep.open_store(master)["master/warp"][:, 0, 0] == 1).all()  # these small pictures are not enlarged
    packed = gazeprep.pack(master, tmp_path / "master.zip")
    for raw, options in (
        (master, {"size": 448, "margin": 0.3, "eyes": "60x36"}),
        (packed, {"size": 64, "undistort": False, "box_noise": 0.1, "seed": 3}),
    ):
        cut, built = (
            run_build(it, out, dataset, overwrite=True, **options) for it, out in ((raw, "a"), (releases(dataset), "b"))
        )
        assert_same_labels(cut, built)
        assert lowest_psnr(cut, built) > 38
        assert gazeprep.info(cut).skipped == gazeprep.info(built).skipped
    assert gazeprep.diff(cut, built).options == {"from_master": (True, False)}
    assert "from_master=True" in str(gazeprep.info(cut)) and "--raw MASTER" in gazeprep.info(cut).command
    assert (
        zarr.open_group(master, mode="r")["master/image"][0] == gazeprep.open_store(master)["master/image"][0]
    ).all()


def test_marks_land_through_a_reduced_master_of_turned_and_portrait_cameras(run_build, tmp_path):
    truth = rawfiles.write_xgaze(tmp_path / "raw", {"subject0000": "train"}, [2], [0, 3, 4, 5, 8], pictures=True)
    for size, reductions in ((448, {4}), (256, None)):
        master = run_build(tmp_path / "raw", f"master{size}", "xgaze", mode="master", size=size)
        factors = set((1 / gazeprep.open_store(master)["master/warp"][:, 0, 0]).tolist())
        assert factors == reductions or (reductions is None and not factors <= {4, 8})
        assert_marks_land(zarr.open_group(run_build(master, f"cut{size}", "xgaze", size=size), mode="r"), truth)


@pytest.fixture
def photographs(shared, tmp_path):
    """Real faces with fine detail: 430, 270 and 60 px across their boxes."""
    portrait = Image.open(shared / "faces/portrait.jpg")
    portrait.save(tmp_path / "large.png")
    portrait.resize((800, 1200), Image.LANCZOS).save(tmp_path / "medium.jpg", quality=95)
    portrait.resize((180, 270), Image.LANCZOS).save(tmp_path / "small.jpg", quality=95)
    box = np.array([410, 270, 840, 700])
    corners = ("box_x1", "box_y1", "box_x2", "box_y2")
    rows = [
        {"path": name, "fov_deg": 40, "gaze_pitch_deg": 3, "gaze_yaw_deg": 5}
        | dict(zip(corners, box * scale, strict=True))
        for name, scale in (("large.png", 1), ("medium.jpg", 800 / 1280), ("small.jpg", 180 / 1280))
    ]
    return write_table(tmp_path / "labels.csv", rows)


def test_photographs_keep_38_db_and_their_boxes(photographs, run_build, detector_pack):
    master = run_build(photographs, "master", "custom", mode="master", size=None)
    for size in (224, 448):
        options = {"dataset": "custom", "mode": "crop", "size": size, "margin": 0.3}
        cut, built = run_build(master, f"a{size}", **options), run_build(photographs, f"b{size}", **options)
        assert_same_labels(cut, built)
        assert lowest_psnr(cut, built) > 38
    options |= {"detector": "insightface", "detector_model": detector_pack}
    cut, built = (
        gazeprep.open_store(run_build(raw, out, **options)) for raw, out in ((master, "c"), (photographs, "d"))
    )
    assert cut.good("crop").all() and min(map(overlap, cut["detection/bbox"], built["detection/bbox"])) > 0.93


def test_steep_poses_are_held_with_the_detectors_boxes_and_a_margin(run_build, detector_pack, tmp_path):
    camera, origin, rows = Camera.from_fov(18, 1400, 1400), np.array([0, 0, 2000.0]), []
    poses = [(0, 0, 45), (0, 70, 0), (0, -70, 10), (45, 0, -20), (-45, 0, 0), (35, 60, 25), (-35, -60, -25)]
    for number, pose in enumerate(poses):
        subject, head = Subject(number), pitchyawroll_to_head(np.radians(pose))
        Image.fromarray(render(subject, camera, head, origin, (0, 0, 0))).save(tmp_path / f"{number}.jpg", quality=95)
        keypoints = camera.pixels(locate(subject, head, origin).keypoints).ravel()
        labels = zip(
            (*GROUPS["keypoints"], *GROUPS["origin"], *GROUPS["head_deg"]), (*keypoints, *origin, *pose), strict=True
        )
        rows.append({"path": f"{number}.jpg", "fov_deg": 18} | dict(labels))
    table = write_table(tmp_path / "labels.csv", rows)
    master = run_build(table, "master", "custom", mode="master", size=224)
    assert (gazeprep.open_store(master)["master/warp"][:, 0, 0] < 1).all()
    for detector in ("gt", "insightface"):
        options = {"size": 224, "margin": 0.3, "detector": detector, "detector_model": detector_pack, "landmarks": 5}
        cut, built = (
            gazeprep.open_store(run_build(raw, f"{out}-{detector}", "custom", **options))
            for raw, out in ((master, "a"), (table, "b"))
        )
        assert Status.BEYOND_MASTER not in [*cut["crop/status"], *cut["norm/status"]] and cut.good("crop").sum() >= 5
    assert np.nanmedian(list(map(overlap, cut["detection/bbox"], built["detection/bbox"]))) > 0.93


def test_what_a_master_lacks_is_never_black_or_blurred(releases, photographs, run_build, caplog):
    master = run_build(photographs, "master", "custom", mode="master", size=128)
    finer = gazeprep.open_store(run_build(master, "finer", "custom", mode="crop", size=448))
    assert finer["crop/status"].tolist() == [22, 22, 0] and "2 rows need more area or detail" in caplog.text
    with pytest.raises(GazeprepError, match="more area or detail"):
        run_build(run_build(releases("mpii"), "other", mode="master", size=None), "wider", mode="crop", margin=1.0)


def test_a_narrower_selection_is_cut_and_a_wider_one_refused(releases, run_build):
    raw = releases("eve")
    master = run_build(raw, "master", "eve", mode="master", size=64, stride=5, split="train,val")
    options = {"dataset": "eve", "stride": 10, "cameras": "webcam_c", "subjects": "val01", "split": "val"}
    assert_same_labels(run_build(master, "a", **options), run_build(raw, "b", **options))
    assert len(gazeprep.open_store(run_build(master, "all", "eve"))) == len(gazeprep.open_store(master))
    for wider, message in (({"stride": 3}, "stride is 5"), ({"split": "test"}, "only the splits train, val")):
        with pytest.raises(UsageError, match=message):
            run_build(master, "c", "eve", **wider)
    for dataset, source, options, message in (
        ("mpii", master, {}, "master of eve, not of mpii"),
        ("eve", master, {"mode": "master"}, "convert"),
        ("eve", master.with_name("a"), {}, "is no master"),
        ("eve", raw, {"mode": "master", "eyes": "60x36"}, "when you cut it"),
    ):
        with pytest.raises(GazeprepError, match=message):
            run_build(source, "c", dataset, **options)


def test_a_cut_follows_its_master_row_by_row(mpii, run_build, tmp_path):
    pictures, later = sorted(mpii.glob("p01/*/*.jpg")), (mpii / "p00").rename(tmp_path / "p00")
    pictures[0].rename(tmp_path / "away")

    def update():
        return run_build(run_build(mpii, "master", mode="master", size=64), "cut")

    assert gazeprep.info(cut := update()).failed["crop"] == {"missing_file": 1}
    assert file_states(cut) == file_states(update())
    later.rename(mpii / "p00")  # every row of the master moves down by twelve
    (tmp_path / "away").rename(pictures[0])
    shutil.copy(pictures[2], pictures[1])
    edit_field(mpii / "p02/p02.txt", 0, 24, "12.5")
    assert_same_arrays(update(), arrays(run_build(tmp_path / "master", "fresh")))
    update()
    assert run_build.decoded == 0
    with (tmp_path / "master/master/image/c.1.0.0.0").open("r+b") as shard:
        shard.write(b"rot")
    with pytest.raises(GazeprepError, match=r"master/image/c\.1\.0\.0\.0"):
        run_build(tmp_path / "master", "other")


def test_a_master_is_shared_and_shown_like_any_store(releases, run_build, cluster, tmp_path):
    master = run_build(releases("mpii"), "master", mode="master", size=64, codec="lz4", subjects="p00")
    small = gazeprep.convert(master, tmp_path / "small", codec="jpeg", scheduler=cluster)
    pulled = gazeprep.pull(gazeprep.pack(small, tmp_path / "small.zip"), tmp_path / "pulled")
    assert gazeprep.verify(pulled).ok and b"master" in gazeprep.report(pulled).read_bytes()
    assert lowest_psnr(run_build(pulled, "a"), run_build(master, "b")) > 38


@pytest.mark.parametrize("camera", [{"eye_focal": 1800}, {"eye_fov": float(np.degrees(2 * np.arctan(64 / 1800)))}])
def test_the_normalized_cameras_can_be_chosen(releases, run_build, camera):
    options = {"size": 64, "norm_distance": 600, "norm_focal": 200, "eyes": "128x128", "eye_distance": 600} | camera
    store = gazeprep.open_store(run_build(releases("mpii"), mode="norm", **options))
    for view, point, size, millimetres in (
        ("norm", store["camera/origin"], 64, 192),
        ("eye_left", store["camera/eyes"][:, 1], 128, 128 / 3),  # XGaze's 42.7 mm
    ):
        edge = point + store[f"{view}/rotation"][:, 0] * millimetres / 2
        pixel = (store[f"{view}/warp"] @ store["camera/K"] @ edge[..., None])[..., 0]
        np.testing.assert_allclose(pixel[:, :2] / pixel[:, 2:], np.tile([size, size / 2], (36, 1)), atol=1e-6)


def test_the_usual_camera_by_other_numbers_is_the_same_recipe(releases, run_build):
    run_build(releases("mpii"), size=224, subjects="p00")
    run_build(releases("mpii"), size=224, subjects="p00", norm_distance=600, norm_focal=960)
    assert run_build.decoded == 0
    for options in (
        {"norm_focal": 960},
        {"norm_distance": 0.6, "norm_focal": 960},
        {"eye_distance": 600, "eye_focal": 960},
    ):
        with pytest.raises(UsageError):
            run_build(releases("mpii"), "other", **options)


def test_a_model_knows_the_camera_that_it_was_trained_with(releases, run_build, tmp_path):
    from gazeprep.training.checkpoint import build_options
    from support.training_kit import TINY

    wide = run_build(releases("mpii"), "wide", mode="norm", norm_distance=600, norm_focal=100)
    run = gazeprep.train(wide, tmp_path / "run", **TINY)
    options = build_options(run)
    assert options["size"] * options["norm_distance"] / options["norm_focal"] == pytest.approx(192)
    with pytest.raises(GazeprepError, match="width in millimetres is the usual, not 192"):
        gazeprep.evaluate(run, run_build(releases("mpii"), mode="norm"))


def test_a_cut_never_takes_its_masters_place_and_may_move_to_a_better_master(releases, run_build):
    small, large = (
        run_build(releases("mpii"), f"m{size}", mode="master", size=size, subjects="p00") for size in (32, 128)
    )
    for out in (small, small / "inside"):
        with pytest.raises(UsageError, match="place of its own"):
            run_build(small, out, overwrite=True)
    with pytest.raises(GazeprepError, match="view eye_left needs more area or detail"):
        run_build(small, eyes="60x36")
    run_build(small)
    run_build(large)
    assert run_build.decoded == 12
