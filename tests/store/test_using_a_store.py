"""A store as a table, as folds and as a picture."""

import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import gazeprep
from gazeprep.errors import GazeprepError
from gazeprep.reporting.drawing import GAZE_COLOUR
from support.own_data import HEADER, paint

MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def store(releases, cluster, tmp_path_factory):
    path = tmp_path_factory.mktemp("using") / "mpii.zarr"
    return gazeprep.open_store(gazeprep.build("mpii", releases("mpii"), path, size=32, eyes="30x18", scheduler=cluster))


@pytest.fixture
def own(tmp_path, run_build):
    """Two rows with a lab's own columns. The second has no picture."""
    paint(tmp_path / "a.bmp", (0, 0, 200))
    subject = '"' + MARKUP.replace('"', '""') + '"'
    rows = [f"a.bmp,{subject},60,16,8,48,40,5,10,1.5,round", "b.bmp,bo,60,16,8,48,40,5,20,,rimless"]
    (tmp_path / "labels.csv").write_text("\n".join([f"{HEADER},lux,glasses", *rows]))
    return gazeprep.open_store(run_build(tmp_path / "labels.csv", "own.zarr", "custom", mode="crop"))


def test_the_table_holds_what_the_raw_lines_say(store, releases):
    table = store.to_pandas()
    assert table.index.name == "key" and table.index.tolist() == store["key"].tolist()
    assert table.row.tolist() == list(range(36)) and set(table.split) == {"all"}
    for line in (releases("mpii") / "p01/p01.txt").read_text().splitlines():
        path, *numbers, _ = line.split()
        values, row = np.array(numbers, float), table.loc[f"mpii/p01/{path[:5]}/webcam/{int(path[6:10])}"]
        x, y, z = values[23:] - values[20:23]
        assert (row.subject, row.recording, row.frame, row.norm_status) == ("p01", path[:5], int(path[6:10]), 0)
        assert [row.screen_x_px, row.screen_y_px, row.camera_origin_z] == values[[0, 1, 22]].tolist()
        assert [row.camera_pitch, row.camera_yaw] == pytest.approx([np.arctan2(-y, np.hypot(x, z)), np.arctan2(-x, -z)])
    for view in store.views:
        np.testing.assert_array_equal(table[[f"{view}_pitch", f"{view}_yaw"]], store[f"{view}/pitchyaw"])
        np.testing.assert_allclose(table[f"{view}_head_pitch"], np.arcsin(store[f"{view}/head"][:, 1, 2]))


def test_changing_a_table_changes_no_other(store):
    table = store.to_pandas()
    table.loc[table.index[0], ["norm_yaw", "camera_pitch"]] = 9
    assert (store.to_pandas()[["norm_yaw", "camera_pitch"]] < 9).all(axis=None)


def test_the_table_has_a_lab_s_own_columns_and_the_failed_rows(own):
    table = own.to_pandas()
    assert table.extra_glasses.tolist() == ["round", "rimless"] and table.crop_status.tolist() == [0, 1]
    np.testing.assert_array_equal(table.extra_lux, [1.5, np.nan])
    assert np.degrees(table.camera_yaw).tolist() == pytest.approx([10, 20]) and np.isnan(table.crop_yaw.iloc[1])


def test_reading_a_store_does_not_import_pandas(store):
    code = f"import sys, gazeprep; gazeprep.open_store({str(store.path)!r})['frame']; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_folds_name_the_subjects_that_the_store_has(mpii, run_build):
    found = gazeprep.folds(run_build(mpii, subjects="p00,p02"))
    assert [(fold.number, fold.train, fold.test) for fold in found] == [(0, ["p02"], ["p00"]), (2, ["p00"], ["p02"])]


def test_a_fold_never_trains_on_the_test_split(tmp_path, run_build):
    raw = gazeprep.synthesize("eve", tmp_path / "eve", frames=2, cameras=1, scale=0.1)
    [fold] = gazeprep.folds(store := gazeprep.open_store(run_build(raw, "eve.zarr", "eve")))
    assert set(store["subject"]) == {"train01", "val01", "test01"}
    assert (fold.train, fold.test) == (["train01"], ["val01"])


def test_a_store_without_folds_says_so(own, caplog):
    assert gazeprep.folds(own) == [] and "has no folds" in caplog.text


def test_the_arrow_points_where_the_row_looks(store):
    for row in np.argsort(store["norm/pitchyaw"][:, 1])[[0, -1]]:
        picture = np.asarray(store.show(row, "norm", size=200))[:200]
        y, x = np.nonzero((np.abs(picture - np.array(GAZE_COLOUR)) < 30).all(axis=2))
        tip = 100 + 100 * store["norm/gaze"][row, :2]
        assert np.hypot(x - tip[0], y - tip[1]).min() < 4 and np.linalg.norm(tip - 100) > 20


def test_rows_are_chosen_in_any_way(store, caplog):
    table, expected = store.to_pandas(), np.asarray(store.show([3, 4]))
    mask, part = table.row.isin([3, 4]), table.iloc[3:5]
    plain = part.reset_index()
    for rows in (slice(3, 5), list(part.index), part, part.norm_yaw, mask, mask.to_numpy(), plain, plain.key):
        np.testing.assert_array_equal(store.show(rows), expected)
    assert not np.array_equal(store.show([4, 3]), expected)
    assert store.show(table, store.views, count=2).height == 2 * store.show(0).height and "first 2 of 36" in caplog.text
    for arguments, message in [(["nobody"], "no key nobody"), ([[]], "nothing to show"), ([0, "face"], "no view face")]:
        with pytest.raises(GazeprepError, match=message):
            store.show(*arguments)


def test_one_line_of_the_table_is_shown_and_wrong_rows_are_explained(store):
    table = store.to_pandas()
    plain = table.reset_index()
    for rows in (table.iloc[35], plain.iloc[35], -1, plain.row[35:], plain.row == 35):
        np.testing.assert_array_equal(store.show(rows), store.show(35))
    wrong = [(36, "no row 36: its rows are 0 to 35"), ([0, -37], "no row -37"), ([True], "mask has 1 entries")]
    for rows, message in [*wrong, (plain.norm_yaw, "floating values"), ([[1, 2]], "nested values")]:
        with pytest.raises(GazeprepError, match=message):
            store.show(rows)


def test_a_failed_row_is_grey_and_a_name_stays_text(own):
    assert own.show(1).getpixel((80, 80)) == (128, 128, 128)
    parser, images, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: images.extend([dict(attributes)["alt"]] if tag == "img" else [])
    parser.handle_data = texts.append
    parser.feed(own._repr_html_())
    assert images == ["samples"] and f"{MARKUP} (1), bo (1)" in texts
