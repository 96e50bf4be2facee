"""The cells of a text table: which of them are numbers, and their values."""

import math
import re

_FAILED = re.compile(
    r"(?i:[+-]?(?:nan[qs]?|nan\(\w*\)|1\.#(?:ind|[qs]nan)0*)|#?n/a|null|none|missing|<na>)"
    r"|NA|#(?:DIV/0!|VALUE!|NUM!|REF!|NULL!|NAME\?)"
)
_INFINITE = re.compile(r"[+-]?(?:inf|infinity|∞|1\.#inf0*)", re.IGNORECASE)
# Fortran writes D for double precision, and drops the letter from an exponent of three digits.
_NUMBER = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eEdD]([+-]?\d+))?")
_LETTERLESS = re.compile(r"([+-]?\d?\.\d+)([+-][1-3]\d\d)")
_NUMERALS = re.compile(r"[\d\s.,'\u2019+\-\u2212eEdD%]+")  # most labels can be told by their letters alone
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:[,'\u2019\s]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[.'\u2019\s]\d{3})+(?:,\d*)?"),
}


def is_failed(cell: str) -> bool:
    """Whether the cell is one of the ways in which programs write NaN or infinity."""
    return bool(_FAILED.fullmatch(cell) or _INFINITE.fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether the cell is meant as a finite number in some convention, even one that `to_float` refuses."""
    if _NUMBER.fullmatch(cell):
        return True
    if not _NUMERALS.fullmatch(cell):
        return False
    cell = cell.removesuffix("%").rstrip().replace("\u2212", "-")
    return bool(_match(cell.replace(",", ".")) or is_grouped(cell, ".") or is_grouped(cell, ","))


def is_grouped(cell: str, decimal: str) -> bool:
    """Whether the cell can be a number with thousands separators, given the decimal mark."""
    return bool(_GROUPED[decimal].fullmatch(cell))


def is_text(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not is_failed(cell)


def to_float(cell: str, decimal: str, thousands: bool) -> float | None:
    """The cell's value, NaN for an empty or failed one, and None where it is no number in this convention."""
    cell = cell.replace("\u2212", "-")
    if not cell or _FAILED.fullmatch(cell):
        return math.nan
    if _INFINITE.fullmatch(cell):
        return -math.inf if cell.startswith("-") else math.inf
    if thousands and is_grouped(cell, decimal):
        cell = re.sub(rf"[^\d+\-{decimal}]", "", cell)
    match = _match(with_point(cell, decimal))
    return float(f"{match[1]}e{match[2] or 0}") if match else None


def _match(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(cell) or _LETTERLESS.fullmatch(cell)


def with_point(text: str, decimal: str) -> str:
    # Among decimal commas a point must stay unreadable, since it may separate thousands.
    return text if decimal == "." else text.replace(".", "?").replace(",", ".")
