"""Fields that a model of inputs and coordinates serves, one point at a time.

Its heads are spread over the points, and so the field has an ordinary graph for the exports. The library gives the
points to that model as rows instead, in memory that does not grow with their number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import Ranges
from ..core.arrays import Array, blocks
from ..graph import Compiled
from .members import Spread
from .parts import Calibration, Head

PER_COLUMN = ("policies", "low", "high", "quiet_low", "quiet_high", "even_in_log")


def some_ranges(ranges: Ranges, columns: Array) -> Ranges:
    """These columns of the ranges."""
    kinds = {i: ranges.kinds[j] for i, j in enumerate(columns.tolist()) if j in ranges.kinds}
    arrays: dict[str, Any] = {name: getattr(ranges, name)[columns] for name in PER_COLUMN}
    return replace(ranges, names=tuple(ranges.names[j] for j in columns), kinds=kinds, **arrays)


def joined_ranges(inputs: Ranges, coordinates: Ranges) -> Ranges:
    """The inputs of a pointwise model. A coordinate gives way to an input of the same name."""
    arrays: dict[str, Any] = {key: np.append(getattr(inputs, key), getattr(coordinates, key)) for key in PER_COLUMN}
    names = list(inputs.names)
    for name in coordinates.names:
        while name in names:
            name += "_"
        names.append(name)
    return replace(inputs, names=tuple(names), **arrays)


def spread_head(head: Head, inputs: int, points: Array, quantities: int) -> Head:
    """A head of a pointwise model as one of the inputs alone. Output i * quantities + j is quantity j at point i."""
    count = len(points)
    is_coordinate = head.inputs.columns >= inputs
    along = head.inputs.select(np.flatnonzero(is_coordinate))
    with np.errstate(all="ignore"):
        normalized = replace(along, columns=along.columns - inputs).forward(points)
    outputs = head.outputs.select(np.arange(len(head.outputs)).repeat(count))
    outputs = replace(outputs, columns=(head.outputs.columns[:, None] + quantities * np.arange(count)).ravel())
    old = head.calibration
    noise = None if old.noise is None else Spread(old.noise, is_coordinate, normalized)
    calibration = Calibration(old.floor.repeat(count), old.quantiles, noise)
    member = Spread(head.mixture, is_coordinate, normalized)
    return Head.of(head.inputs.select(np.flatnonzero(~is_coordinate)), [member], outputs, calibration)


@dataclass(frozen=True, eq=False)
class PointByPoint:
    """Stands in for a field's `Compiled`."""

    point: Compiled  # of the pointwise model
    points: Array
    inputs: int
    names: tuple[str, ...]  # of the results that come from it
    checks: Compiled  # of the inputs, followed by those results

    @property
    def widths(self) -> dict[str, int]:
        return self.checks.widths

    @property
    def most_rows(self) -> int:
        return self.checks.most_rows

    def row(self, x: Array, also: str = "") -> Any:
        return self.checks.row(self._with_results(x[None])[0], also)

    def block(self, x: Array, out: Mapping[str, Array]) -> dict[str, Array] | None:
        return self.checks.block(self._with_results(x), out)

    def _with_results(self, x: Array) -> Array:
        """The rows x may end in the levels of an interval, which follow the coordinates."""
        inputs, (count, dimensions) = self.inputs, self.points.shape
        long = np.empty((len(x), count, x.shape[1] + dimensions))
        long[..., :inputs] = x[:, None, :inputs]
        long[..., inputs : inputs + dimensions] = self.points
        long[..., inputs + dimensions :] = x[:, None, inputs:]
        long = long.reshape(len(x) * count, -1)
        found = {name: np.empty((len(long), self.point.widths[name])) for name in self.names}
        for rows in blocks(len(long), self.point.most_rows):
            out = {name: values[rows] for name, values in found.items()}
            if results := self.point.block(long[rows], out):  # the field's own limits decide
                for name, values in out.items():
                    values[...] = results[name]
        if "jacobian" in found:
            found["jacobian"] = found["jacobian"].reshape(len(long), -1, inputs + dimensions)[..., :inputs]
        return np.concatenate([x[:, :inputs], *(values.reshape(len(x), -1) for values in found.values())], axis=1)
