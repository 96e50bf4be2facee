"""Writing an .xlsx workbook that reads back with every digit, and in which users' text stays text."""

import io
import math
import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

from ..core.arrays import Array
from ..data.tables.workbooks import import_openpyxl
from .csv_text import Numeral

MOST_ROWS = 1_048_575  # under the names
MOST_COLUMNS = 16_384

# What a spreadsheet would show as it was written. That leaves out 007, 12E3 and whole numbers of over 15 digits.
_ORDINARY = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,14})(?:[eE][+-]\d\d?)?|(?:\d+\.\d*|\.\d+)(?:[eE][+-]?[0-2]?\d\d?)?)")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def workbook_bytes(columns: Mapping[str, Array], title: str) -> bytes:
    """One sheet with the table under its names."""
    count = len(next(iter(columns.values())))
    if count > MOST_ROWS or len(columns) > MOST_COLUMNS:
        raise ValueError(
            f"a sheet holds {MOST_ROWS:,} rows of {MOST_COLUMNS:,} columns, but there are {count:,} of "
            f"{len(columns):,}; write CSV instead"
        )
    openpyxl = import_openpyxl()
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)

    def cell(value: Any) -> Any:
        if value == "":
            return None
        # Given values, openpyxl would round numbers to 16 digits, and take text that starts with = for a formula.
        text, data_type = _typed(value)
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = data_type
        return made

    for row in chain([columns], zip(*(column.tolist() for column in columns.values()))):
        sheet.append([cell(value) for value in row])
    packed = io.BytesIO()
    book.save(packed)
    return packed.getvalue()


def _typed(value: Any) -> tuple[str, str]:
    """A cell's text, and its type: "n" for a number, "s" for a string or "e" for an error."""
    if isinstance(value, Numeral) and _ORDINARY.fullmatch(value):
        value = float(value)
    if isinstance(value, float) and math.isnan(value):
        return "#N/A", "e"
    if type(value) in (int, float) and math.isfinite(value):
        return repr(value).removesuffix(".0"), "n"
    return _NOT_IN_XML.sub("\ufffd", str(value)), "s"
