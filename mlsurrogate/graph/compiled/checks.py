"""The limits within which the results of a compiled function have to lie."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..values import Function

LARGEST = np.finfo(float).max
WIDE = 200  # for a wider result without limits, it is quicker to check just that its sum is finite


@dataclass(frozen=True, eq=False)
class Checks:
    """A function whose first results are those that are checked."""

    function: Function
    columns: dict[str, slice]  # of each result, when all lie side by side
    limits: Array  # (2, checked columns)

    @classmethod
    def of(cls, function: Function, limits: Mapping[str, Any]) -> "Checks":
        checked, unchecked = {}, {}
        for name, value in function.results.items():
            if value.width > WIDE and name not in limits:
                checked[f"sum of {name}"] = value.across("sum")
                unchecked[name] = value
            else:
                checked[name] = value
        results = checked | unchecked
        ends = np.cumsum([0, *(value.width for value in results.values())]).tolist()
        columns = {name: slice(start, stop) for name, start, stop in zip(results, ends, ends[1:])}
        both = np.repeat([[-LARGEST], [LARGEST]], ends[len(checked)], axis=1)
        for name, (low, high) in limits.items():
            both[0, columns[name]], both[1, columns[name]] = low, high
        return cls(replace(function, results=results), columns, both)
