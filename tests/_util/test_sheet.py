"""Tables in general. tests/datasets/test_custom_table.py has the ways in which spreadsheets spell them."""

import random

import numpy as np
import pandas as pd
import pytest

from gazeprep._util.sheet import read_clean_table, read_sheet
from gazeprep.errors import GazeprepError

NUMBERS = ("gaze_x", "gaze_y", "absent")


@pytest.mark.parametrize(
    "text",
    [
        "key,gaze_x,gaze_y,note\n007,0.5,-1e-3,a b\nNA ,,2,\n",
        '"","Key","gaze_x","gaze_y"\r\n"1","007",0.5,-0.001\r\n"2","NA",NA,2\r\n\r\n',
        "gaze_y\tkey\tgaze_x\n-.001\t007\t.5\n2\tNA\tnan",
    ],
)
def test_tables_as_pandas_and_r_write_them_are_clean(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    columns = read_clean_table(tmp_path / "t.csv", "key", NUMBERS)
    assert columns.pop("key").tolist() == ["007", "NA"]
    np.testing.assert_equal(columns, {"gaze_x": [0.5, np.nan], "gaze_y": [-0.001, 2]})


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"])
def test_an_empty_file_gets_its_error_and_no_log_line(tmp_path, caplog, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(GazeprepError, match="has no header"):
        read_sheet(tmp_path / "t.csv", "key")
    assert not caplog.records


def test_a_damaged_table_is_never_read_otherwise_than_by_the_careful_reader(tmp_path):
    rng, path, clean = random.Random(0), tmp_path / "t.csv", 0
    for _ in range(400):
        separator = rng.choice(",;\t")
        cells = [["key", "gaze_x", "gaze_y"], *([f"k{row}", "1.250", str(row)] for row in range(3))]
        for row in rng.choices(cells[1:], k=rng.randint(1, 2)):
            at = rng.randrange(len(row))
            odd = rng.choice(["", " ", "7", "1,5", '"1,5"', "1_0", "True", "x\n", "\0", "inf", "key", '"a\nb"'])
            row[at : at + rng.randint(0, 1)] = [odd] * rng.randint(0, 1)
        path.write_text("".join(separator.join(row) + "\n" for row in cells))
        if columns := read_clean_table(path, "key", NUMBERS):
            sheet, clean = read_sheet(path, "key"), clean + 1
            assert not sheet.misshapen
            assert sheet.lines.tolist() == [2, 3, 4]
            assert columns.pop("key").tolist() == sheet.columns["key"].tolist()
            for name, values in columns.items():
                np.testing.assert_equal(sheet.numbers(name), (values, np.zeros(3, bool)))
    assert 40 < clean < 360


def test_a_second_sheet_of_rows_is_not_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for subject in ("ann", "bo"):
            pd.DataFrame({"path": [f"{subject}.jpg"]}).to_excel(book, sheet_name=subject, index=False)
    with pytest.raises(GazeprepError, match="several sheets with a column named path"):
        read_sheet(tmp_path / "t.xlsx", "path")
