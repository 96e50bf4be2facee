"""A sheet is read by the same rules as text."""

import datetime
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mlsurrogate import read_table

NAMES = ["% water", "head, in", "# of blades"]
ROWS = [[1.25, -20, 3], [2.5, 1e-30, 4]]


@pytest.fixture
def saved(tmp_path):
    def saved(rows=None, hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, own in (sheets or {"runs": rows}).items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in own:
                sheet.append(row)
        book.save(tmp_path / "runs.xlsx")
        return tmp_path / "runs.xlsx"

    return saved


def edited(path, old, new):
    """Change the first sheet's XML, to get what other programs than openpyxl write."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"], count = re.subn(old, new, members["xl/worksheets/sheet1.xml"])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    "rows",
    [
        [NAMES, *ROWS],
        [[], [None, "Pump trials"], [], *([None, *row] for row in [NAMES, ["kg", "m", "-"], *ROWS])],
        [["Inputs", None, "Outputs"], NAMES, ROWS[0], [], ["# second day"], ROWS[1], ["", "", "", ""]],
        [NAMES, ["1.25", " -20 ", "3"], ["2.5", "1e-30", 4]],
        [NAMES, ROWS[0], NAMES[::-1], ROWS[1][::-1]],
    ],
    ids=["plain", "margin, title and units", "groups and remarks", "numbers as text", "joined"],
)
@pytest.mark.filterwarnings("error")
def test_every_layout_gives_the_same_table(saved, rows):
    table = read_table(saved(rows))
    assert table.names == NAMES
    assert_array_equal(table.values, ROWS)


def test_kinds_of_cell(saved):
    day = datetime.datetime(2024, 2, 1, 9, 30)
    rows = [["x", "on", "when", "note"], ["#DIV/0!", True, day, 'a "b"\tc\nd'], [None, False], [2, True, day, "#2"]]
    table = read_table(saved(rows))
    assert_array_equal(table["x"], [np.nan, np.nan, 2])
    assert {name: column.tolist() for name, column in table.labels.items()} == {
        "on": ["TRUE", "FALSE", "TRUE"],
        "when": ["2024-02-01 09:30:00", "", "2024-02-01 09:30:00"],
        "note": ['a "b" c d', "", "#2"],
    }


def test_pandas_index_and_decimal_commas_in_text(saved, tmp_path):
    pd.DataFrame(ROWS, columns=NAMES).to_excel(tmp_path / "frame.xlsx")
    assert read_table(tmp_path / "frame.xlsx").names == ["index", *NAMES]
    path = saved([["x"], [1.25], ["2,5"]])
    with pytest.raises(ValueError, match=r"sheet 'runs', line 3: '2,5'.*decimal=','"):
        read_table(path)
    assert read_table(path, decimal=",")["x"].tolist() == [1.25, 2.5]


def test_the_only_visible_sheet_with_numbers_is_taken_and_else_one_must_be_chosen(saved):
    sheets = {"about": [["Made in 2024"]], "empty": [], "a": [["x"], [1]], "b": [["x"], [2]]}
    assert read_table(saved(hidden=["a"], **sheets))["x"] == 2
    path = saved(**sheets)
    with pytest.raises(ValueError, match=r"'a', 'b' all hold numbers.*sheet='a'"):
        read_table(path)
    assert [read_table(path, sheet=sheet)["x"] for sheet in ("a", "b", 3, "4")] == [1, 2, 1, 2]
    for wrong in ("c", 0):
        with pytest.raises(ValueError, match=r"there is no sheet .*'about'"):
            read_table(path, sheet=wrong)


def test_a_formula_gives_its_result_and_is_refused_without_one(saved):
    path = saved([["x", "y"], [1, "=A2*3"], [2, 5]])
    with pytest.raises(ValueError, match="runs!B2 was never calculated"):
        read_table(path)
    assert read_table(edited(path, rb"</f><v\s*(/>|></v>)", b"</f><v>3</v>"))["y"].tolist() == [3, 5]


def test_a_wrong_stated_size_loses_no_row(saved):
    path = edited(saved([NAMES, *ROWS]), rb'<dimension ref="[^"]*"', b'<dimension ref="A1:B2"')
    assert_array_equal(read_table(path).values, ROWS)


def test_what_is_no_workbook_or_too_large_is_refused(saved, monkeypatch):
    path = saved([NAMES, *ROWS])
    monkeypatch.setattr("mlsurrogate.data.tables.reading.MAX_BYTES", path.stat().st_size)
    with pytest.raises(ValueError, match="unpacks to over the limit"):
        read_table(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"runs\.xlsx: not a workbook"):
        read_table(path)
