"""Which inputs are categories, and their cells as the numbers that a physical row holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import Column
from ..core.arrays import Array
from ..core.kinds import Kind
from .frames import Coders, as_array, is_missing, open_columns

MOST_LEVELS = 200
NAMING = 2 / 3  # with more different texts than this share of the rows, a column only names them
TRUTHS = {"false": 0.0, "true": 1.0}


class Coder:
    """Reads the cells of one category. A missing one gives NaN, and an unknown text a value below all levels."""

    def __init__(self, kind: Kind) -> None:
        self.is_text = bool(kind.levels)
        lowest = min(kind.values, default=0.0)
        self.unknown = -1.0 if self.is_text else lowest - max(abs(lowest), 1.0)
        self.known: dict[Any, float] = {name: float(i) for i, name in enumerate(kind.levels)}
        numerals = {_number(name): code for name, code in self.known.items() if _number(name) is not None}
        self.known |= numerals
        self.keeps_numbers = not numerals  # beside a level such as "6061", a number is a name and no index

    def __call__(self, column: Any) -> Any:
        if isinstance(column, str):
            return np.array(self.code(column))
        cells = _cells(column)
        if cells.dtype.kind in "fiub" and self.keeps_numbers:
            return cells.astype(float)
        return np.array([self.code(cell) for cell in cells.ravel().tolist()], dtype=float).reshape(cells.shape)

    def code(self, cell: Any) -> float:
        if cell in self.known:
            return self.known[cell]
        if _is_gap(cell):
            return np.nan
        number = _number(cell)
        if number is not None and self.keeps_numbers and not (self.is_text and isinstance(cell, str)):
            return number
        if self.is_text:
            return self.known.get(str(cell), self.unknown)
        return TRUTHS.get(str(cell).lower(), self.unknown)


def coders_for(kinds: Mapping[int, Kind], count: int) -> Coders:
    """A coder for each category among `count` inputs, and None for the others; or nothing without a category."""
    found = {j: Coder(kind) for j, kind in kinds.items() if kind.codes}
    return tuple(found.get(j) for j in range(count)) if found else ()


def _cells(column: Any) -> Array:
    """Of a list that mixes numbers and text, numpy would make text."""
    return np.array(column, dtype=object) if isinstance(column, list | tuple) else as_array(column)


def _is_gap(cell: Any) -> bool:
    return not cell if isinstance(cell, str) else bool(is_missing(np.array([cell], dtype=object)).all())


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None


def only_names_rows(texts: Sequence[Any]) -> bool:
    """Whether too few rows share a text for it to be a level."""
    count = len(set(texts))
    return count > min(max(NAMING * len(texts), 1), MOST_LEVELS)


def _of_levels(levels: Sequence[Any]) -> Kind:
    """Levels that are all numbers stand for themselves. An index could be taken for one of them."""
    values = {_number(level) for level in levels}
    if None in values or len(values) < len(levels) or not np.isfinite(np.array(list(values))).all():
        return Kind(levels=tuple(map(str, levels)))
    return Kind(values=tuple(sorted(value for value in values if value is not None)))


def declared_kind(column: Column) -> Kind | None:
    if column.levels is not None:
        return _of_levels(column.levels)
    return Kind(integer=column.integer, period=column.period or 0.0) if column.integer or column.period else None


def found_kind(column: Any, name: str, is_text: bool = False) -> Kind | None:
    """The category that a column holds by its type, if any. `is_text` holds even where all texts read as numbers."""
    cells = _cells(column)
    declared = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    is_category = is_text or declared.startswith(("categor", "enum", "dictionary"))
    if cells.dtype.kind == "b" and cells.ndim == 1:
        return Kind(values=(0.0, 1.0))
    if cells.ndim != 1 or not (is_category or cells.dtype.kind in "OU"):
        return None
    listed = cells.tolist()
    types = set(map(type, listed))
    if not (is_category or any(issubclass(kind, str | bool | np.bool_) for kind in types)):
        return None
    if any(kind.__hash__ is None for kind in types):
        return None
    levels = [cell for cell in set(listed) if not _is_gap(cell)]
    if levels and all(isinstance(level, bool | np.bool_) for level in levels):
        return Kind(values=(0.0, 1.0))
    numerals = sum(_number(level) is not None for level in levels)
    if not levels or (numerals == len(levels) and not is_category):
        return None
    way = f"or declare its levels with ms.Column({name!r}, levels=[...])"
    if 2 * numerals >= len(levels) and not is_category:
        text = min(str(level) for level in levels if _number(level) is None)
        raise ValueError(f"input {name!r} must hold numbers, as it mostly does, not {text!r}; correct that, {way}")
    if only_names_rows(listed):
        raise ValueError(
            f"input {name!r} has {len(levels)} different levels in {len(listed)} rows, such as "
            f"{min(map(str, levels))!r}, so it only names them; leave it out, convert it to numbers, {way}"
        )
    return _of_levels(sorted(levels, key=str))


def as_run(kind: Kind, p: Array, name: str) -> Kind:
    """The kind with the values that the training column p has, once those are checked. NaN is passed over."""
    if kind.codes:
        wrong = ~np.isin(p, kind.values or kind.codes) & ~np.isnan(p)
        if wrong.any():
            raise ValueError(
                f"input {name!r} is none of its levels {kind.listed} in row {wrong.argmax()} (counted from 0); correct "
                "that row, or declare its level and build afresh"
            )
        return replace(kind, values=tuple(np.unique(p[~np.isnan(p)]).astype(float).tolist()))
    if kind.integer and (wrong := np.abs(p - np.rint(p)) > 0).any():
        raise ValueError(
            f"input {name!r} has integer=True, but is {float(p[wrong][0])!r} in row {wrong.argmax()} (counted from 0); "
            "round the column, or leave out integer=True"
        )
    return kind


def kinds_in(data: Any, names: Sequence[str] | None, declared: Sequence[Column]) -> dict[int, Kind]:
    """By position, the kinds of the inputs in a build's data: those with these `names`, or else all."""
    columns = open_columns(data, names)
    given = dict(enumerate(declared))
    if names is not None:
        positions = {name: j for j, name in enumerate(names)}
        given = {positions[column.name]: column for column in declared if column.name in positions}
    texts = getattr(data, "__dict__", {}).get("labels", ())  # of a Table, which has read its numbers already
    kinds = {}
    for j in sorted({*columns, *given}):
        column = given.get(j, Column(f"x{j}" if names is None else names[j]))
        kind = declared_kind(column)
        # Whoever fixes the map or the range of a boolean column takes it for a number.
        if kind is None and j in columns and column.maptype == "auto" and not column.bounds:
            kind = found_kind(columns[j], column.name, column.name in texts)
        if kind is not None:
            kinds[j] = kind
    return kinds
