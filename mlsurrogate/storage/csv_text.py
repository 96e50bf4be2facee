"""Writing CSV that reads back with every digit, and in which users' text stays text."""

import re
from collections.abc import Iterable, Iterator, Mapping

from ..core.arrays import Array, blocks

BLOCK_CELLS = 2**18

_FORMULA_START = re.compile(r"\s*(?:[=@]|[+-]\s*\S)")
_SIGNED_QUANTITY = re.compile(r"[+-]\.?\d[\w.,% ]*")  # such as -5V, in which a spreadsheet finds nothing to run
_NEEDS_NO_QUOTES = re.compile(r"[\w()]*")


class Numeral(str):
    """A cell from a column of numbers, kept as it was written: 007 and 12E3 may be meant as names."""

    __slots__ = ()


def csv_line(cells: Iterable[object]) -> str:
    """One row of text and numbers, with its line end."""
    return ",".join(map(_cell, cells)) + "\n"


def csv_text(columns: Mapping[str, Array]) -> Iterator[str]:
    """A whole table under its names, some rows at a time."""
    yield csv_line(columns)
    for rows in blocks(len(next(iter(columns.values()))), BLOCK_CELLS // len(columns) + 1):
        yield "\n".join(map(",".join, zip(*(_cells(column[rows]) for column in columns.values())))) + "\n"


def unguarded(cell: str) -> str:
    """A cell that was read back, without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def _cells(column: Array) -> list[str]:
    """Designs, labels and flags repeat their values, and writing a float with all its digits is slow."""
    values = column.tolist()
    if set(map(type, values)) == {Numeral}:
        return list(values)
    written = {value: _cell(value) for value in set(values)}
    return [written[value] for value in values]


def _cell(value: object) -> str:
    if isinstance(value, Numeral):
        return value
    if not isinstance(value, str):
        return str(value).removesuffix(".0")
    is_formula = _FORMULA_START.match(value) and not _SIGNED_QUANTITY.fullmatch(value)
    text = "'" + value if is_formula else value
    return text if _NEEDS_NO_QUOTES.fullmatch(text) else '"' + text.replace('"', '""') + '"'
