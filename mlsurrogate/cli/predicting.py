"""The columns that `predict` adds to a table, for every kind of model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..bezier import BezierSimplex
from ..core.arrays import Array
from ..core.text import listing
from ..data.tables import Table
from ..storage import config

FLAG = "out_of_sample"


def with_predictions(model: Any, table: Table, coverage: float | None) -> dict[str, Array]:
    columns = {name: table[name] for name in table}
    for name, column in _predicted(model, table, coverage):
        while name in columns:  # true values stay, to be compared
            name += "_predicted"
        columns[name] = column
    return columns


def _predicted(model: Any, table: Table, coverage: float | None) -> Iterator[tuple[str, Array]]:
    """The columns to add to the table, with their names."""

    def columns(values: Array) -> Array:
        return values.reshape(len(table), -1).T

    x = inputs_for(model, table)
    if isinstance(model, BezierSimplex):  # whose values have no names, and whose simplex has no outside
        yield from ((f"y{j}", column) for j, column in enumerate(columns(model.predict(x))))
        return
    names = model.model_.outputs.names
    if model.model_.classes is None:
        yield from zip(names, columns(model.predict(x)))
    else:
        p = model.predict_proba(x)
        yield "class", np.where(np.isnan(p[:, 0]), "", model.classes_[p.argmax(axis=1)].astype(object))
        yield from zip((f"p({name})" for name in names), p.T)
    if coverage is not None:
        for end, values in zip(("low", "high"), model.predict_interval(x, coverage)):
            yield from zip((f"{name}_{end}" for name in names), columns(values))
    yield FLAG, model.out_of_sample(x).rows.astype(float)


def inputs_for(model: Any, table: Table) -> Table | Array:
    """By name, unless the model or the table has no names."""
    names = model.names_ if isinstance(model, BezierSimplex) else model.model_.inputs.own_names
    nameless = table.names == [f"column{j + 1}" for j in range(len(table.names))]
    if names and not (nameless and set(names) - set(table)):
        return table
    taken = config.default_inputs(table, table.names)
    if not isinstance(model, BezierSimplex) and len(taken) != len(wanted := model.model_.inputs.names):
        raise ValueError(
            f"the table has {len(taken)} columns of numbers, which are taken by position, but the model's inputs are "
            f"{listing(wanted)}; keep just those columns, in that order"
        )
    return table[taken].values
