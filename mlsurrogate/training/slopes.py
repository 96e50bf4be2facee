"""Observed derivatives, and how much they weigh beside the values.

An *observation* is a value or a slope. Wherever both are listed, the values come first.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.arrays import Array

IMAGINARY_STEP = 1e-30
FIRST_WEIGHT = 0.1
HEAVIEST = 100.0  # the slopes along an idle input are met exactly, and would otherwise outweigh all else


@dataclass(frozen=True, eq=False)
class Slopes:
    """Derivatives of the targets at some of the rows, each along a direction among the inputs."""

    rows: Array  # (s,), rising
    directions: Array  # (s, d), of length 1
    y: Array  # (s, k)
    balance: Array  # (d,): the weight of a slope along each input, if a value at its row weighs 1

    @classmethod
    def of(cls, rows: Array, directions: Array, y: Array) -> "Slopes":
        """With a first guess at the weights, under which no input's slopes outweigh the values."""
        slopes = cls(rows, directions, y, np.empty(0))
        return replace(slopes, balance=FIRST_WEIGHT / np.maximum(slopes.by_input((y**2).mean(axis=1)), 1))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def inputs(self) -> Array:
        """The first input that each direction moves."""
        return (self.directions != 0).argmax(axis=1)

    def take(self, kept: Array | slice) -> "Slopes | None":
        rows = self.rows[kept]
        return Slopes(rows, self.directions[kept], self.y[kept], self.balance) if len(rows) else None

    def by_input(self, values: Array) -> Array:
        """The mean of one value a slope, for each input. One without slopes gets the mean of all."""
        counts = np.bincount(self.inputs, minlength=self.directions.shape[1])
        sums = np.bincount(self.inputs, values, len(counts))
        return np.where(counts > 0, sums / np.maximum(counts, 1), values.mean())

    def balanced(self, residual: Array, leverage: Array) -> "Slopes":
        """Weighted so that a fit misses the slopes along each input as much as it misses the values.

        It takes the weighted residual (observations, k) and the leverage of each observation. The misses are those of
        generalized cross-validation, since the residuals themselves vanish wherever the weights are high.
        """
        squares = (residual**2).mean(axis=1)
        free = np.maximum(1 - leverage, 1e-9)
        values = slice(len(squares) - len(self))
        slopes = slice(values.stop, None)
        of_values = squares[values].mean() / free[values].mean() ** 2
        of_slopes = self.by_input(squares[slopes] / self.balance[self.inputs]) / self.by_input(free[slopes]) ** 2
        return replace(self, balance=np.clip(of_values / np.maximum(of_slopes, 1e-100), 1e-30, HEAVIEST))


def observed(values: Array, points: Array) -> Array:
    """The values (..., observations) of analytic functions at `Samples.points`, as the values and slopes observed."""
    if not np.iscomplexobj(points):
        return values
    return np.where(points.imag.any(axis=1), values.imag / IMAGINARY_STEP, values.real)
