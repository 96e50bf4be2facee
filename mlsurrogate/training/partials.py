"""The covariance of a Gaussian process with its own derivatives (Rasmussen and Williams, 2006, section 9.4).

A slope is a sum of *partials*, one for each input that its direction moves. With D a function of the difference of two
scaled rows, both forms of kernel have

    dD/da_i = g u_i        d2D/da_i da_j = c u_i u_j + e_i if i = j

    radial, D = k(q):               u = 2 (a - b)      g = k'       c = k''      e = 2 k'
    product, D + 1 = F = prod f:    u = (log f)'       g = F        c = F        e = F (log f)''

Arrays of these have a row for each partial and a column for each row of the data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.kernels import KERNELS

NEAREST = 1e-10  # stands in for a distance of 0, where what divides by it is multiplied by 0


def _gaussian(q: Any) -> tuple[Any, Any]:
    decay = np.exp(-q)
    return decay, -decay


def _matern52(q: Any) -> tuple[Any, Any]:
    r = np.sqrt(q * 5.0)
    second = np.exp(-r) * (25 / 12)
    return second, second * -2.5 / (r + NEAREST)


def _matern32(q: Any) -> tuple[Any, Any]:
    r = np.sqrt(q * 3.0) + NEAREST
    second = np.exp(-r) * 2.25 / r
    return second, second * -1.5 * (r + 1.0) / (r * r)


# Each kernel's second and third derivatives by the squared distance.
HIGHER_DERIVATIVES: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "gaussian": _gaussian,
    "matern52": _matern52,
    "matern32": _matern32,
}


class Partials(NamedTuple):
    slopes: Array  # (p,), rising: the slope that each belongs to
    rows: Array
    inputs: Array
    factors: Array  # its share in that slope

    @classmethod
    def of(cls, rows: Array, directions: Array) -> "Partials":
        """For slopes at these rows, along directions in the space of the scaled rows."""
        slopes, inputs = np.nonzero(directions)
        return cls(slopes, rows[slopes], inputs, directions[slopes, inputs])

    def summed(self, values: Array) -> Array:
        """From a row for each partial to one for each slope."""
        if len(self.slopes) == self.slopes[-1] + 1:
            return values
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.slopes, prepend=-1)))


class Pulls(NamedTuple):
    """A function's slopes by what a `Joint` was made from."""

    pairs: Array  # (n, n), symmetric: by the squared distances of a radial kernel, or by D of a product
    scaled: Array  # (n, d): by the rows, beyond that
    logits: Array  # (d,): of the shares, beyond that
    factors: Array  # (p,): by the logs of the partials' factors


class Joint:
    """The covariance among values and slopes, from D among the scaled rows."""

    def __init__(self, kernel: str, shares: Array | None, scaled: Array, among: Array, partials: Partials) -> None:
        self.partials = partials
        self.shape = scaled.shape
        rows, inputs = partials.rows, partials.inputs
        differences = scaled[rows, inputs][:, None] - scaled.T[inputs]
        self.form: _Radial | _Product
        if shares is None:
            self.form = _Radial(kernel, scaled, rows, differences)
        else:
            self.form = _Product(kernel, shares[inputs, None], 1 + among[rows], differences)
        factors = partials.factors[:, None]
        self.u = self.form.u * factors
        self.alike = (inputs[:, None] == inputs) * factors.T
        self.crossed = self.u.T[rows]
        self.with_values = self.form.g * self.u
        self.with_slopes = (self.form.c * self.u)[:, rows] * self.crossed
        self.with_slopes -= (self.form.e * factors)[:, rows] * self.alike
        side = partials.summed(self.with_values)
        corner = partials.summed(partials.summed(self.with_slopes).T)
        self.correlation = np.block([[among, side.T], [side, corner.T]])

    def pulls(self, pull: Array) -> Pulls:
        """The chain rule, from the slope by `correlation`, for all but its block among the values."""
        partials, form = self.partials, self.form
        count, inputs = self.shape
        factors = partials.factors[:, None]
        side = 2 * pull[count + partials.slopes, :count]
        corner = pull[count + partials.slopes][:, count + partials.slopes]
        at_row = np.eye(count)[partials.rows]
        of_input = np.eye(inputs)[partials.inputs]
        by_cu = (corner * self.crossed) @ at_row
        by_e = -((corner * self.alike) @ at_row) * factors
        by_u = (side * form.g + 2 * by_cu * form.c) * factors
        by_pairs, by_differences, by_logits = form.pulls(by_u, side * self.u, by_cu * self.u, by_e)
        by_pairs = at_row.T @ by_pairs
        by_scaled = (at_row * by_differences.sum(axis=1)[:, None] - by_differences).T @ of_input
        by_factors = (by_u * form.u + 2 * by_e * form.e).sum(axis=1)
        return Pulls((by_pairs + by_pairs.T) / 2, by_scaled, by_logits @ of_input, by_factors)


class _Radial:
    def __init__(self, kernel: str, scaled: Array, rows: Array, differences: Array) -> None:
        own, places = np.unique(rows, return_inverse=True)
        squares = np.array([((scaled - row) ** 2).sum(axis=1) for row in scaled[own]])
        self.u = 2 * differences
        self.g = KERNELS[kernel](squares)[1][places]
        self.c, self.third = (each[places] for each in HIGHER_DERIVATIVES[kernel](squares))
        self.e = 2 * self.g

    def pulls(self, by_u: Array, by_g: Array, by_c: Array, by_e: Array) -> tuple[Array, Array, Array]:
        """The slopes by the squared distances, by the differences, and by the logit of each partial's share."""
        return (by_g + 2 * by_e) * self.c + by_c * self.third, 2 * by_u, np.zeros(len(by_u))


class _Product:
    def __init__(self, kernel: str, shares: Array, total: Array, differences: Array) -> None:
        squares = differences**2
        value, first = KERNELS[kernel](squares)
        second, third = HIGHER_DERIVATIVES[kernel](squares)
        self.shares = shares
        self.f = 1 + shares * value
        self.u = shares * 2 * differences * first / self.f
        self.second = shares * (2 * first + 4 * squares * second) / self.f  # f'' / f
        self.third = shares * differences * (12 * second + 8 * squares * third) / self.f
        self.curvature = self.second - self.u**2
        self.g = self.c = total
        self.e = total * self.curvature

    def pulls(self, by_u: Array, by_g: Array, by_c: Array, by_e: Array) -> tuple[Array, Array, Array]:
        """The slopes by D, by the differences, and by the logit of each partial's share."""
        by_bend = by_e * self.g
        by_differences = by_u * self.curvature + by_bend * (self.third - self.u * (self.second + 2 * self.curvature))
        by_logs = (by_u * self.u + by_bend * (self.curvature - self.u**2)) / self.f
        return by_g + by_c + by_e * self.curvature, by_differences, (by_logs * (1 - self.shares)).sum(axis=1)
