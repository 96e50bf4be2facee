"""The columns that `predict` adds to a table, for every kind of model."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..bezier import BezierSimplex
from ..core.arrays import Array
from ..core.text import listing
from ..data.tables import Table
from ..storage import config
from ..storage.csv_text import Numeral

FLAG = "out_of_sample"


def with_predictions(
    model: Any, table: Table, cells: Table, coverage: float | None, coordinates: Array | None = None
) -> dict[str, Array]:
    """The table's columns, as `cells` has them written, and then the model's."""
    columns = {name: _passed_through(table, cells, name) for name in table}
    for name, column in _predicted(model, table, coverage, coordinates):
        while name in columns:  # true values stay, to be compared
            name += "_predicted"
        columns[name] = column
    return columns


def _passed_through(table: Table, cells: Table, name: str) -> Array:
    if name in table.labels or name not in cells.labels:
        return table[name]
    texts, values = cells[name].tolist(), table[name].tolist()
    with suppress(ValueError):
        if list(map(float, texts)) == values:  # as in most tables, where no cell needs a look of its own
            return np.fromiter(map(Numeral, texts), object)
    return np.array(list(map(_numeral, texts, values)), dtype=object)


def _numeral(cell: str, value: float) -> Numeral | float:
    """Only a number with a decimal comma or thousands separators is rewritten, as the result has decimal points."""
    if "," in cell or ("." in cell and _is_other_number(cell, value)):
        return value
    return Numeral(cell)


def _is_other_number(cell: str, value: float) -> bool:
    try:
        return float(cell) != value
    except ValueError:  # such as 1.250.000, or Fortran's 1.5D+03
        return True


def _predicted(
    model: Any, table: Table, coverage: float | None, coordinates: Array | None
) -> Iterator[tuple[str, Array]]:
    """The columns to add to the table, with their names."""

    def columns(values: Array) -> Array:
        return values.reshape(len(table), -1).T

    x = inputs_for(model, table)
    if isinstance(model, BezierSimplex):  # whose values have no names, and whose simplex has no outside
        yield from ((f"y{j}", column) for j, column in enumerate(columns(model.predict(x))))
        return
    names = model.model_.outputs.names
    at = {} if coordinates is None else {"coordinates": coordinates}
    if model.model_.classes is None:
        y = columns(model.predict(x, **at))
        names = [f"y{j}" for j in range(len(y))] if at else names
        yield from zip(names, y)
    else:
        p = model.predict_proba(x)
        yield "class", np.where(np.isnan(p[:, 0]), "", model.classes_[p.argmax(axis=1)].astype(object))
        yield from zip((f"p({name})" for name in names), p.T)
    if coverage is not None:
        for end, values in zip(("low", "high"), model.predict_interval(x, coverage, **at)):
            yield from zip((f"{name}_{end}" for name in names), columns(values))
    yield FLAG, model.out_of_sample(x, **at).rows.astype(float)


def inputs_for(model: Any, table: Table) -> Table | Array:
    """By name, unless the model or the table has no names."""
    names = model.names_ if isinstance(model, BezierSimplex) else model.model_.inputs.own_names
    nameless = table.names == [f"column{j + 1}" for j in range(len(table.names))]
    if names and not (nameless and set(names) - set(table)):
        return table
    if isinstance(model, BezierSimplex):
        return table[config.default_inputs(table, table.names, categories=False)].values
    wanted = model.model_.inputs.names
    is_exact = nameless and not table.labels and len(table.names) == len(wanted)
    taken = table.names if is_exact else config.default_inputs(table, table.names, any(model.model_.inputs.levels))
    if len(taken) != len(wanted):
        raise ValueError(
            f"the table has {len(taken)} columns of numbers, which are taken by position, but the model's inputs are "
            f"{listing(wanted)}; keep just those columns, in that order"
        )
    return np.column_stack([table[name] for name in taken])
