"""A lab's table as spreadsheets and people write it."""

import csv
import io
import pickle

import numpy as np
import openpyxl
import pytest

from gazeprep._util.file_errors import MAX_TEXT_BYTES
from gazeprep.errors import GazeprepError
from support.custom_files import write_calibration, write_table
from support.reading import costs, read_all

PLAIN = """\
path,subject,origin_x_mm,origin_y_mm,origin_z_mm,eye_contact,note
in/a.jpg,Zoë,-12.5,3.125,1400,yes,"left, then right"
in/b.jpg,p 2,0.25,7,650,no,
"""
SEMICOLONS = PLAIN.replace(",", ";").replace("left;", "left,")
COMMAS = SEMICOLONS.replace(".5", ",5").replace(".125", ",125").replace(".25", ",25")


@pytest.fixture
def read(tmp_path):
    calibration = write_calibration(tmp_path / "camera.yml")

    def read(content):
        path = tmp_path / "labels.csv"
        if isinstance(content, list):
            write_table(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_all("custom", path, calibration=calibration)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "sep=;\n" + COMMAS,
        COMMAS.replace("1400", "1\u202f400,0"),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        'Study 3, "pilot",,\n\n' + PLAIN.replace("\n", ",,\n,,,,,,,,\n\n"),
        PLAIN.replace("path", " PATH ").replace("origin_x_mm", "Origin X (mm)").replace("yes", "TRUE"),
        PLAIN.replace("in/", ".\\in\\").replace("-12", "−12").replace("p 2", "p\xa02").replace(",7,", ", 7 ,"),
        PLAIN + PLAIN,
        COMMAS.replace("\n", "\r\n").encode("cp1252"),
        SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=range(13),
)
def test_spellings_give_the_same_rows(read, text):
    result = read(text)
    assert list(result.rows) == ["Zoë/in%2Fa.jpg/0/0", "p 2/in%2Fb.jpg/0/0"] and not result.problems
    rows = [(row["origin"].tolist(), row["extra/eye_contact"], row["extra/note"]) for row in result.rows.values()]
    assert rows == [([-12.5, 3.125, 1400], 1, "left, then right"), ([0.25, 7, 650], 0, "")]


@pytest.mark.parametrize("seed", range(8))
def test_any_numbers_in_any_dialect_come_back(read, seed):
    rng = np.random.default_rng(seed)
    origin = rng.uniform([-900, -900, 200], 2000, (30, 3)).round(2)
    mark, file = ".,"[seed % 2], io.StringIO()
    writer = csv.writer(file, delimiter=",;\t|"[seed // 2])
    order = rng.permutation(4)
    writer.writerow(np.array(["path", "origin_x_mm", "origin_y_mm", "origin_z_mm"])[order])
    for row in rng.permutation(30):
        writer.writerow(np.array([f"{row:02d}.png", *(str(value).replace(".", mark) for value in origin[row])])[order])
    np.testing.assert_array_equal([row["origin"] for row in read(file.getvalue()).rows.values()], origin)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("1400", '"1,400"'), "line 2: .* thousands or decimals"),
        (COMMAS.replace("1400", "1.400"), "line 2: origin_z_mm is '1.400'"),
        (PLAIN.replace('right"', "right"), "line 2 has a stray quotation mark"),
        (PLAIN.replace("path", "file"), "no header with a column named path"),
        (PLAIN.replace("note", "Eye contact"), "two columns are named eye_contact"),
        ("", "no header"),
        ("path\n", "no rows"),
        ("path,gaze_x\na.jpg,1", "has gaze_x, but lacks gaze_y, gaze_z"),
        ("path,gaze_pitch,gaze_yaw\na.jpg,1,2", "gaze_pitch .* looks like gaze_pitch_deg or gaze_pitch_rad"),
        ("path,origin_x_m\na.jpg,1", "looks like origin_x_mm"),
        ("path,subjcet\na.jpg,1", "looks like subject"),
        ("path,participant\na.jpg,1", "looks like subject"),
        ("path,frame_idx\na.mp4,1", "looks like frame"),
        ("path,k4\na.jpg,0.1", "lens model"),
        ("path,k1,k2,p1,p2\na.jpg,0,0,0,0", "lacks fx"),
        ("path,subject\na.jpg,ann\nb.jpg,", "line 3 has no subject"),
        ("path,subject\na.jpg,Zoë\nb.jpg,zoe\u0308", "line 3: .* look like one person"),
        ("path,subject\na.jpg,01\nb.jpg,1.0", "line 3: .* look like one person"),
        ("path,subject,split\na.jpg,ann,\nb.jpg,bo,test", "line 2 has no split"),
        ("path,fx,fy,cx,cy,k1,k2,p1,p2,lens_model\na.jpg,600,600,320,240,0,0,0,0,fisheye", "fisheye_k1"),
        ("path,fx,fy,cx,cy,k1,k2,p1,p2,lens_model\na.jpg,600,600,320,240,0,0,0,0,eucm", "the model eucm"),
        ("path,gaze_x,gaze_y,gaze_z,gaze_pitch_deg,gaze_yaw_deg\na.jpg,0,0,-1,0,0", "gaze twice"),
        ("path,gaze_pitch_rad,gaze_yaw_rad\na.jpg,1,2\nb.jpg,3,25", "line 3: gaze_yaw_rad is 25. Is it in degrees"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_ambiguous_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(GazeprepError, match=f"labels.csv: .*{message}"):
        read(content)


def test_a_comma_in_another_column_casts_no_doubt_on_decimal_points(read):
    result = read('path,size,areas\na.jpg,1.125,"1,2"\nb.jpg,2.5,none')
    assert [row["extra/size"] for row in result.rows.values()] == [1.125, 2.5]


def test_a_table_beyond_the_limit_is_refused_unread(read, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(GazeprepError, match="limit of 512 MiB"):
        read_all("custom", tmp_path / "huge.csv", fov=60)


def test_a_look_alike_column_can_be_carried_along(read):
    (row,) = read("path,extra/gaze_x,extra/zarr.json,,score\na.jpg,1,2,x,3").rows.values()
    extras = {name: value for name, value in row.items() if name.startswith("extra/")}
    assert extras == {"extra/gaze_x": 1, "extra/zarr_json": 2, "extra/column_4": "x", "extra/score": 3}


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"origin_x_mm": "#DIV/0!"}, "malformed_row"),
        ({"origin_x_mm": ""}, "malformed_row"),
        ({"origin_x_mm": "inf"}, "non_finite"),
        ({"origin_z_mm": 0.6}, "impossible_pose"),
        ({"frame": 1.5}, "malformed_row"),
        ({"frame": -1}, "malformed_row"),
        ({"path": "b.mp4", "frame": ""}, "malformed_row"),
        ({"path": "Total", "eye_contact": "2 of 3"}, "malformed_row"),
        ({"box_x2": 5}, "malformed_row"),
        ({"gaze_z": 0}, "malformed_row"),
    ],
)
def test_a_bad_cell_costs_its_row_alone(read, cells, reason):
    good = {"frame": 0, "origin_x_mm": 0, "origin_y_mm": 0, "origin_z_mm": 600, "eye_contact": 1}
    good |= {"box_x1": 10, "box_y1": 10, "box_x2": 90, "box_y2": 90, "gaze_x": 0, "gaze_y": 0, "gaze_z": -2}
    result = read([{"path": "a.jpg"} | good, {"path": "b.jpg"} | good | cells, {"path": "c.jpg"}])
    assert costs(result) == [("labels.csv", 3, reason, 1)]
    first, last = result.rows.values()
    assert first["gaze"].tolist() == [0, 0, -1] and first["extra/eye_contact"] == 1
    assert np.isnan(last["gaze"]).all() and np.isnan(last["extra/eye_contact"])


def test_lines_are_counted_past_cells_of_several_lines(read):
    result = read('title\npath,note\na.jpg,"two\nlines"\nb.jpg\nc.jpg,1,5\nd.jpg,x\nd.jpg,y\n')
    assert list(result.rows) == ["unknown/a.jpg/0/0"]
    assert [cost[1:3] for cost in costs(result)] == [
        (5, "malformed_row"),
        (6, "malformed_row"),
        (7, "conflicting_rows"),
    ]


def test_a_workbook_gives_the_rows_of_the_clean_file(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    page = book.create_sheet()
    rows = [["in/a.jpg", "Zoë", -12.5, 3.125, 1400, True, "left, then right"], ["in/b.jpg", "p 2", 0.25, 7, 650, False]]
    for row in [[], ["Pilot"], PLAIN.splitlines()[0].split(","), rows[0], [], rows[1], ["Total", None, 3]]:
        page.append(row)
    book.save(path := tmp_path / "labels.xlsx")
    result = read_all("custom", path, calibration=tmp_path / "camera.yml")
    np.testing.assert_equal(result.rows, read(PLAIN).rows)
    assert costs(result) == [("labels.xlsx", 7, "malformed_row", 1)]

    page.merge_cells("B4:B6")
    book.save(path)
    with pytest.raises(GazeprepError, match="line 6 has no subject"):
        read_all("custom", path, fov=60)


def test_a_long_table_comes_in_parts_that_need_no_table_and_follow_the_keys(read, tmp_path):
    order = np.random.default_rng(0).permutation(700).tolist()
    rows = [{"path": f"{n % 50}.jpg", "frame": n, "subject": n % 3, "note": "x" if n == 9 else n} for n in order]
    result = read([*rows, rows[0], rows[1] | {"note": "other"}])
    keys = sorted((str(n % 3), f"{n % 50}.jpg", n) for n in order if n != order[1])
    assert list(result.rows) == [f"{subject}/{file}/0/{n}" for subject, file, n in keys]
    assert [row["extra/note"] for row in result.rows.values()] == ["x" if n == 9 else str(n) for *_, n in keys]
    assert costs(result) == [("labels.csv", 3, "conflicting_rows", 1)]
    release, parts = pickle.loads(pickle.dumps((result.release, result.release.sources())))
    (tmp_path / "labels.csv").write_text("")
    assert [len(release.read(part)) for part in parts] == [256, 256, 187]
