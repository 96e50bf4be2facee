"""Reading a study's table back, after a spreadsheet may have sorted, rounded and extended it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core import Column, Normalizer
from ..core.arrays import Array
from ..core.kinds import Kind
from ..core.text import listing
from ..data.categories import Coder
from ..data.geometry import nearest
from ..data.tables import read_cells, read_table
from ..storage.csv_text import unguarded
from .space import Space

FEWEST_DIGITS = 3
ROUNDED = 5e-3  # by this share a number may be off the level that it stands for, as in 3.33E-07


class Runs(NamedTuple):
    x: Array
    y: Array
    outputs: list[str]
    texts: dict[str, list[str]]  # the other columns


def read_runs(path: Path, space: Space, outputs: list[str] | None) -> Runs:
    """Columns are found by name. Without `outputs`, those are all other columns that hold numbers."""
    try:
        return _read(path, space, outputs)
    except ValueError as error:
        raise ValueError(
            f"{error}. A study reads its table without options, so correct the file and save it as UTF-8 CSV, or use "
            "another folder"
        ) from None


def unrounded(runs: Runs, exact: Array) -> Runs:
    """With all digits again in each run that is a row of `exact` but for rounding. An edited run stays as it is."""
    values = np.hstack([runs.x, runs.y])
    if exact.shape[1] != values.shape[1]:
        return runs
    normalizer = Normalizer.fit(np.nan_to_num(exact))
    read, written = (normalizer.transform(np.nan_to_num(each, posinf=0, neginf=0)) for each in (values, exact))
    for row, source in zip(values, exact[nearest(read, written)[0][:, 0]]):
        changed = (row != source) & ~(np.isnan(row) & np.isnan(source))
        if all(map(_rounds_to, source[changed], row[changed])):
            row[:] = source
    return runs._replace(x=values[:, : runs.x.shape[1]], y=values[:, runs.x.shape[1] :])


def _rounds_to(exact: float, shown: float) -> bool:
    return any(float(f"{exact:.{digits}g}") == shown for digits in range(FEWEST_DIGITS, 17))


def _read(path: Path, space: Space, outputs: list[str] | None) -> Runs:
    written = {unguarded(name): name for name in read_cells(path, comments="").names}

    def heading(name: str) -> str:
        if _plain(name) not in written:
            raise ValueError(f"{path} has no column {name!r}, but {listing(list(written), 8)}")
        return written[_plain(name)]

    inputs = list(map(heading, space.names))
    others = [name for name in written.values() if name not in inputs]
    levels = [name for name, kind in zip(inputs, space.kinds) if kind.levels]
    if outputs is None:
        table = read_table(path, labels=levels, comments="")
        numeric = [name for name in others if name != table.index and np.isfinite(table[[name]].values).any()]
        outputs = list(map(unguarded, numeric))
    results = list(map(heading, outputs))
    remarks = sorted(set(others) - set(results), key=others.index)
    table = read_table(path, labels=levels + remarks, comments="")
    if textual := [name for name in results if name in table.labels]:
        raise ValueError(f"{path}: the result {textual[0]!r} holds text")
    x = [_values(path, table[name], column, kind) for name, column, kind in zip(inputs, space.columns, space.kinds)]
    texts = {unguarded(name): list(map(unguarded, table[name])) for name in remarks}
    return Runs(np.column_stack(x), table[results].values, outputs, texts)


def _plain(text: str) -> str:
    """A text as the table reader gives it back."""
    return text.replace("\n", " ").strip()


def _values(path: Path, cells: Array, column: Column, kind: Kind) -> Array:
    """One input's physical values."""
    p = np.full(len(cells), np.nan) if cells.dtype == object else cells
    if column.levels and cells.dtype == object:
        declared = {_plain(level): level for level in kind.levels}
        p = Coder(kind)([declared.get(unguarded(cell), cell) for cell in cells])
    if kind.levels:
        right = np.isin(p, kind.codes)
    else:
        right = np.isfinite(p) & np.isclose(p, kind.snapped(p), rtol=ROUNDED, atol=0)
    if not right.all():
        number = "a whole number" if kind.integer else "a number"
        wanted = f"one of {listing(column.levels)}" if column.levels else number
        run = right.argmin()
        raise ValueError(f"{path}: input {column.name!r} of run {run + 1} must be {wanted}, not {str(cells[run])!r}")
    return kind.snapped(p)
