"""A field at other coordinates than those of its build."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

from ..core import OutOfSampleWarning
from ..core.arrays import Array, blocks
from ..core.choices import warn
from ..data.curves import is_per_run, read_points
from ..data.geometry import nearest
from .parts import Coordinates
from .surrogate import Flags, Model

NEIGHBOURS = 6  # for each dimension, from which a value is interpolated


@dataclass(frozen=True, eq=False)
class Elsewhere:
    """Answers like a model. A pointwise model is asked there, and any other is interpolated between its own points."""

    field: Model
    coordinates: Coordinates
    points: Array

    @classmethod
    def of(cls, field: Model, points: Array) -> "Elsewhere":
        """The field keeps the last one, since a calibration asks at the same points many times."""
        assert field.coordinates is not None
        last = vars(field).get("_elsewhere")
        if last is None or not np.array_equal(last.points, points):
            last = vars(field)["_elsewhere"] = cls(field, field.coordinates, points)
        return last

    @cached_property
    def _lost(self) -> Array:
        ranges = self.coordinates.ranges
        return (ranges.outside(self.points) & ranges.under(["nan"])).any(axis=1, keepdims=True)

    @cached_property
    def model(self) -> Model:
        """The one that is asked. Its inputs are the runs' alone."""
        if self.field.pointwise is None:
            return self.field
        return self.field.pointwise.at(self.coordinates.ranges.clipped(self.points))

    @cached_property
    def _stencils(self) -> list[tuple[Array, Array]]:
        """Of the full size, and of a third of that, whose results differ by more than the error."""
        own, ranges = self.coordinates.points, self.coordinates.ranges
        varying = ranges.high > ranges.low
        size = (ranges.high - ranges.low)[varying]
        points = ranges.clipped(self.points)[:, varying] / size
        count = NEIGHBOURS * len(size)
        return [_stencil(points, own[:, varying] / size, min(each, len(own))) for each in (count, count // 3)]

    def _moved(self, values: Array, stencil: int = 0) -> Array:
        """From the model's outputs (n, m, ...) to those at the points."""
        shape, quantities = values.shape, self.coordinates.quantities
        values = values.reshape(len(values), shape[1] // quantities, quantities * prod(shape[2:]))
        if self.field.pointwise is None:
            neighbours, weights = self._stencils[stencil]
            values = reduce(add, (values[:, near] * weight[:, None] for near, weight in zip(neighbours.T, weights.T)))
        values = np.where(self._lost, np.nan, values)
        return values.reshape(len(values), len(self.points) * quantities, *shape[2:])

    def _check(self) -> None:
        if said := self.coordinates.ranges.message(self.points):
            warn(said, OutOfSampleWarning)

    def predict(self, x: Array) -> Array:
        self._check()
        return self.coordinates.by_point(self._moved(self.model.predict(x)))

    def jacobian(self, x: Array) -> Array:
        self._check()
        return self.coordinates.by_point(self._moved(self.model.with_jacobian(x)[1]), -2)

    def interval(self, x: Array, coverage: float) -> tuple[Array, Array]:
        self._check()
        ends = self.model.interval(x, coverage)
        low, high = map(self._moved, ends)
        if self.field.pointwise is None:
            raw = self.field.outputs.clipped(self.field.raw(x))
            y = self._moved(raw)
            interpolation_error = np.abs(y - self._moved(raw, 1))
            low, high = np.minimum(low, y) - interpolation_error, np.maximum(high, y) + interpolation_error
        return self.coordinates.by_point(low), self.coordinates.by_point(high)

    def out_of_sample(self, x: Array) -> Flags:
        """An output is also flagged if its point lies outside the coordinates' ranges."""
        flags = self.model.out_of_sample(x)
        outside = self.coordinates.ranges.outside(self.points).any(axis=1).repeat(self.coordinates.quantities)
        outputs = (self._moved(flags.outputs.astype(float)) > 0.5) | outside
        return Flags(flags.inputs, outputs, np.asarray(flags.inputs.any(axis=1) | outputs.any(axis=1)))


Question = Callable[[Elsewhere, Array], Sequence[Array]]


def answers_at(field: Model, coordinates: Any, read: Callable[[Model], tuple[Array, bool]], ask: Question) -> list[Any]:
    """Each of a field's answers at the user's coordinates. If every run has its own, an answer is a list.

    `read` gives the rows for a model, and whether the user gave a single one.
    """
    if field.coordinates is None:
        raise ValueError("this model has no coordinates; give them to fit too")
    per_run = is_per_run(coordinates)
    points = [read_points(own, len(field.coordinates.ranges)) for own in (coordinates if per_run else [coordinates])]
    rows, single = read(Elsewhere.of(field, points[0]).model)
    if not per_run:
        return [answer[0] if single else answer for answer in ask(Elsewhere.of(field, points[0]), rows)]
    if len(points) != len(rows):
        raise ValueError(f"x has {len(rows)} rows but coordinates has {len(points)}; give one array a row")
    answers = [ask(Elsewhere.of(field, own), row[None]) for own, row in zip(points, rows)]
    return [[answer[0] for answer in each] for each in zip(*answers)]


def _stencil(points: Array, own: Array, count: int) -> tuple[Array, Array]:
    """Each point's nearest among `own`, and their weights in a cubic polyharmonic spline with a linear trend."""
    neighbours = nearest(points, own, count)[0]
    weights = np.empty(neighbours.shape)
    for rows in blocks(len(points), 1024):
        offsets = own[neighbours[rows]] - points[rows, None]
        offsets /= np.abs(offsets).max(axis=(1, 2), keepdims=True) + 1e-300
        trend = np.concatenate([np.ones_like(offsets[..., :1]), offsets], axis=2)
        kernel = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=3) ** 3
        corner = np.zeros((len(trend), trend.shape[2], trend.shape[2]))
        system = np.block([[kernel, trend], [trend.swapaxes(1, 2), corner]])
        wanted = np.hstack([np.linalg.norm(offsets, axis=2) ** 3, corner[:, 0] + np.eye(trend.shape[2])[0]])
        weights[rows] = (np.linalg.pinv(system, hermitian=True) @ wanted[..., None])[:, :count, 0]
    return neighbours, weights
