"""Targets on a screen, and labels that are keyed by time."""

import numpy as np
import pytest

import gazeprep
from gazeprep.datasets.custom.times import match_frames
from gazeprep.errors import GazeprepError
from support import rawfiles
from support.custom_files import write_phone_video, write_table
from support.reading import costs, read_all
from support.screen_recording import SCREEN, on_screen, write_screen_recording

ORIGIN = {"origin_x_mm": 20, "origin_y_mm": 30, "origin_z_mm": 520}
SIZES = SCREEN.partition("camera")[0]


@pytest.fixture
def read(tmp_path):
    write_phone_video(tmp_path / "v.mp4", [np.zeros((64, 48), np.uint8)] * 8)  # at 0 33 67 100 190 215 400 433 ms
    rawfiles.write_jpeg(tmp_path / "a.jpg", np.zeros((48, 64), np.uint8))

    def read(rows, screen=None, path="v.mp4", **options):
        if screen:
            (tmp_path / "screen.toml").write_text(screen)
            options["screen"] = tmp_path / "screen.toml"
        return read_all(
            "custom", write_table(tmp_path / "t.csv", [{"path": path} | it for it in rows]), fov=60, **options
        )

    return read


def dots(*pixels):
    return [{"frame": n, "screen_x_px": x, "screen_y_px": y} | ORIGIN for n, (x, y) in enumerate(pixels)]


def labels(result):
    return {row["frame"]: row["extra/dot"] for row in result.rows.values()}


@pytest.mark.parametrize("screen", [SCREEN, SIZES + f"rotation = [0, {np.pi}, 0]\ntranslation = [172, 8, 0]"])
def test_a_pixel_becomes_a_target_and_leads_back(read, screen):
    (row,) = read(dots((200, 950)), screen, "a.jpg").rows.values()
    np.testing.assert_allclose(row["target"], on_screen(200, 950), atol=1e-9)
    np.testing.assert_allclose(gazeprep.point_of_gaze(row["origin"], row["gaze"], row["screen"]), [200, 950])


def test_each_camera_names_its_own_screen(read, tmp_path):
    (tmp_path / "low.toml").write_text(SIZES + "camera = [172, 204]")
    rows = [row | {"camera": row["frame"]} for row in dots((960, 540), (960, 540))]
    with pytest.raises(GazeprepError, match="column screen_file"):
        read(rows, SCREEN)
    rows[1]["screen_file"] = "low.toml"
    assert [row["target"][1] for row in read(rows, SCREEN).rows.values()] == pytest.approx([105, -107])
    assert costs(read(rows)) == [("t.csv", 2, "no_screen", 1)]


@pytest.mark.parametrize(
    ("screen", "pixels", "cause"),
    [
        (SCREEN.replace("344, 194", "34.4, 19.4"), [(9, 9)], "centimetres"),
        (SCREEN.replace("344, 194", "194, 344"), [(9, 9)], "width first"),
        (SCREEN.replace("172, -8", "0.172, -0.008"), [(9, 9)], "in metres"),
        (SCREEN.replace("camera", "camrea"), [(9, 9)], "camrea"),
        (SCREEN.replace("172, -8", "960, -8"), [(9, 9)], "in pixels"),
        (SCREEN, [(10, 10), (90, 50), (50, 90)], "percentages"),
        (SIZES, [(9, 9)], "either camera"),
        (SIZES + "rotation = [0, 180, 0]\ntranslation = [172, 8, 0]", [(9, 9)], "degrees"),
        (SIZES + "rotation = [0, 0, 0]\ntranslation = [-172, 8, 0]", [(9, 9)], "face the screen"),
        (SCREEN, [(0.2, 0.9), (0.5, 0.5)], "fractions"),
        (SCREEN, [(0, 0), (-800, 400), (800, -400)], "line 3: .*from its centre"),
    ],
)
def test_a_screen_that_cannot_be_meant_is_refused(read, screen, pixels, cause):
    with pytest.raises(GazeprepError, match=cause):
        read(dots(*pixels), screen, "a.jpg")


def test_a_number_that_stands_for_no_target_gives_no_label(read):
    result = read(dots((200, 950), (1925, 100), (900, 0), (-9999, -9999)), SCREEN)
    assert len(result.rows) == 3 and costs(result) == [("t.csv", 5, "implausible_geometry", 1)]


def test_an_interval_under_other_names_does_not_label_the_whole_video(read):
    row = {"onset": 0.1, "offset": 0.2, "screen_x_px": 200, "screen_y_px": 950} | ORIGIN
    with pytest.raises(GazeprepError, match="onset and offset look like start_s and end_s"):
        read([row], SCREEN)


def test_an_empty_column_of_frames_or_times_chooses_nothing(read):
    assert labels(read([{"frame": "", "time_s": 0.19, "dot": 1}])) == {4: 1}
    assert labels(read([{"time_s": "", "dot": 1}])) == dict.fromkeys(range(8), 1)


def test_a_calibration_on_another_machine_is_not_passed_over(read):
    result = read([{"calibration": r"C:\lab\camera.yml", "fov_deg": 60}], path="a.jpg")
    assert costs(result) == [("camera.yml", None, "unreadable_calibration", 1)]


def test_intervals_label_their_frames(read):
    rows = [(0, 0.1, 1), (0.1, 0.2, 2), (0.39, 9, 3), (0.42, 0.5, 4)]
    result = read([dict(zip(("start_s", "end_s", "dot"), row, strict=True)) for row in rows])
    assert labels(result) == {0: 1, 1: 1, 2: 1, 3: 2, 4: 2, 6: 3} and result.skipped == {"no_label": 1}
    assert costs(result) == [("t.csv", 4, "conflicting_rows", 1)]
    assert [row["time"] for row in result.rows.values()] == pytest.approx([0, 0.033, 0.067, 0.1, 0.19, 0.4])


def test_a_moment_labels_the_nearest_frame(read):
    rows = [{"time_ms": 5000 + ms, "video_start_s": 5, "dot": ms} for ms in (25, 36, 70, 300, 395, 2000)]
    assert labels(read(rows)) == {1: 36, 2: 70, 6: 395}
    assert labels(read(rows, stride=2)) == {2: 70, 6: 395}
    with pytest.raises(GazeprepError, match=r"line 2: v\.mp4: most rows lie outside"):
        read([{"time_s": ms} for ms in (0, 33, 67)])


def test_times_and_pixels_are_carried_along_where_frames_and_gaze_are_given(read):
    (row,) = read([dots((3, 4))[0] | {"time_s": 7, "gaze_x": 0, "gaze_y": 0, "gaze_z": -1}]).rows.values()
    assert (row["extra/time_s"], row["extra/screen_x_px"], row["frame"]) == (7, 3, 0)


@pytest.mark.parametrize("seed", range(5))
def test_matching_agrees_with_plain_loops(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.02, 0.06, 60))
    moments, edges = rng.uniform(0, times[-1], 90), np.sort(rng.uniform(0, times[-1], 20)).reshape(-1, 2)
    expected = {(r, f) for r, (a, b) in enumerate(edges) for f, time in enumerate(times) if a <= time < b}
    assert set(zip(*match_frames(*edges.T, times), strict=True)) == expected
    best = {}
    for distance, row, frame in sorted(
        (abs(times - t).min(), r, abs(times - t).argmin()) for r, t in enumerate(moments)
    ):
        if distance <= 0.05:
            best.setdefault(frame, row)
    assert {f: r for r, f in zip(*match_frames(moments, moments * np.nan, times), strict=True)} == best


def test_a_recording_and_a_timed_log_of_pixels_give_gaze(tmp_path, run_build, detector_pack):
    _, truth = write_screen_recording(tmp_path / "raw", people=2, dots=3)
    log, screen = tmp_path / "raw/log.csv", tmp_path / "raw/screen.toml"
    reading = {"fov": 60, "screen": screen, "subject_from": "file", "name": "lab"}
    detecting = {"detector": "insightface", "detector_model": detector_pack, "landmarks": 5}

    def build(raw, out, **options):
        return gazeprep.open_store(run_build(raw, out, "custom", **options))

    def errors(store):
        return np.degrees(np.arccos((store["camera/gaze"][:] * truth).sum(axis=1)))

    with pytest.raises(GazeprepError, match="give --screen"):
        build(log, "store", fov=60, **detecting)
    with pytest.raises(GazeprepError, match="Add --detector"):
        build(log, "store", **reading)
    store = build(log, "store", mode="crop", **reading, **detecting)
    assert errors(store).mean() < 1.5 and store["key"][-1] == "lab/P01/P01.mp4/0/5"
    assert "detection/origin" in store.attrs.dataset["origin"] and np.isfinite(store["crop/gaze"]).all()
    np.testing.assert_array_equal(store["camera/origin"], store["detection/origin"])

    master = build(log, "master", mode="master", size=64, **reading, **detecting)
    cut = build(master.path, "cut", mode="crop", **detecting)
    assert errors(cut).mean() < 1.5 and cut["key"][-1] == store["key"][-1] and cut.attrs.dataset == store.attrs.dataset

    before = store["camera/target"][:]
    screen.write_text(SCREEN.replace("-8", "-18"))
    moved = build(log, "store", mode="crop", **reading, **detecting)
    np.testing.assert_allclose(moved["camera/target"][:] - before, [[0, 10, 0]] * 12, atol=1e-9)
    np.testing.assert_allclose(
        np.cross(moved["camera/gaze"], moved["camera/target"][:] - moved["camera/origin"]), 0, atol=1e-9
    )
