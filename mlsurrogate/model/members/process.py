"""A Gaussian process as a member. `training/process.py` has the model and finds its numbers."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from ...core import warp
from ...core.arrays import Array
from ...core.kernels import KERNELS, Kernel
from ...graph import Value, dense, elementwise, join
from ...training import Samples
from ...training.partials import HIGHER_DERIVATIVES, Partials
from ...training.process import Covariance, Solution, VarianceForm, trend_columns, variance_form
from ...training.slopes import Slopes
from .base import Member, Stored


def _part(kernel: Kernel, which: int, q: Value) -> Value:
    return kernel(q)[which]


# A kernel states its own slope, since that of a square root is infinite at a centre.
_CORRELATIONS = {
    name: elementwise(name, partial(_part, kernel, 0), slope=partial(_part, kernel, 1))
    for name, kernel in KERNELS.items()
}
_RATES = {
    name: elementwise(f"{name}_rate", partial(_part, kernel, 1), slope=partial(_part, HIGHER_DERIVATIVES[name], 0))
    for name, kernel in KERNELS.items()
}


@dataclass(frozen=True, eq=False)
class Process(Member):
    """trend(n) @ coefficients + D(n, centres) @ weights. With slopes, D goes on with its derivatives along those."""

    kind: ClassVar[str] = "process"
    covariance: Covariance
    centres: Array  # (m, inputs): normalized rows
    weights: Array  # (m + slopes, outputs)
    coefficients: Array  # (1, outputs) for a constant trend, or (1 + inputs, outputs) for a linear one
    nuggets: Array  # (m + slopes,): the noise of each, as a share of the amplitude
    amplitudes: Array  # (outputs,): the variance of the process
    slopes: Slopes | None = None  # only their rows and directions count

    @classmethod
    def solved(cls, covariance: Covariance, x: Array, solution: Solution, slopes: Slopes | None = None) -> "Process":
        """For a solution on the rows x."""
        numbers = solution.weights, solution.coefficients, solution.nuggets, solution.variance
        return cls(covariance, x[: len(solution.centres)], *numbers, slopes)

    @property
    def has_trend(self) -> bool:
        return len(self.coefficients) > 1

    @property
    def reads(self) -> Array:
        return np.ones(self.centres.shape[1], dtype=bool)

    @property
    def outputs(self) -> int:
        return self.weights.shape[1]

    @property
    def n_links(self) -> int:
        return self.centres.size + self.weights.size + self.coefficients.size

    def __str__(self) -> str:
        product = "" if self.covariance.shares is None else " product"
        slopes = "" if self.slopes is None else f", {len(self.slopes)} slopes"
        return f"process({self.covariance.kernel}{product}, {len(self.centres)} centres{slopes})"

    def mean(self, n: Value) -> Value:
        smooth = dense(self._correlations(n), self._by_partials(self.weights.T), self.coefficients[0])
        return smooth + dense(n, self.coefficients[1:].T) if self.has_trend else smooth

    def variance(self, n: Value) -> Value:
        form, correlations = self._form, self._correlations(n)

        def of_trend(matrix: Array) -> Value:
            return dense(n, matrix[:, 1:] if self.has_trend else np.zeros((len(matrix), self.inputs)), matrix[:, 0])

        along = of_trend(form.along)
        naive = along * (of_trend(form.inner) - dense(correlations, self._by_partials(2 * form.axes)))
        explained = np.square(dense(correlations, self._by_partials(form.root)) - of_trend(form.offsets))
        left = np.maximum(naive.across("sum") - explained.across("sum"), 0.0)
        return dense(left, self.amplitudes[:, None])

    @cached_property
    def _form(self) -> VarianceForm:
        """It takes as much room as all pairs of centres, so it is not stored, and only intervals pay for it."""
        points = Samples(self.centres, self.weights[: len(self.centres)], slopes=self.slopes).points
        trend = trend_columns(points, self.has_trend)
        return variance_form(self.covariance, self.centres, self.nuggets, trend, self.slopes)

    @cached_property
    def _partials(self) -> Partials | None:
        return None if self.slopes is None else self.covariance.partials(self.centres, self.slopes)

    def _by_partials(self, matrix: Array) -> Array:
        """From a column for each observation to one for each entry of `_correlations`."""
        count, partials = len(self.centres), self._partials
        if partials is None:
            return matrix
        return np.hstack([matrix[:, :count], matrix[:, count + partials.slopes] * (-2 * partials.factors)])

    def _correlations(self, n: Value) -> Value:
        """D at each centre, followed by half of each partial derivative of D by the scaled row."""
        covariance, count, partials = self.covariance, len(self.centres), self._partials
        rate = _RATES[covariance.kernel]
        correlation, centres = _CORRELATIONS[covariance.kernel], covariance.scaled(self.centres)
        scaled = (warp(n, covariance.rates) if covariance.rates.any() else n) * covariance.scales
        if covariance.shares is None:
            terms = join([scaled, np.square(scaled).across("sum")])
            squares = dense(terms, np.column_stack([-2 * centres, np.ones(count)]), (centres**2).sum(axis=1))
            squares = np.absolute(squares)
            if partials is None:
                return correlation(squares)
            differences = scaled[partials.inputs] - centres[partials.rows, partials.inputs]
            return join([correlation(squares), rate(squares)[partials.rows] * differences])
        differences = scaled[np.arange(self.inputs).repeat(count)] - centres.T.ravel()
        factors = singles = correlation(np.square(differences)) * covariance.shares.repeat(count)
        while factors.width > count:  # (1 + a) (1 + b) - 1 for pairs of inputs, until one is left
            half = factors.width // count // 2 * count
            first, second = factors[:half], factors[half : 2 * half]
            paired = first + second + first * second
            factors = join([paired, factors[2 * half :]]) if factors.width > 2 * half else paired
        if partials is None:
            return factors
        own = partials.inputs * count + partials.rows
        rates = rate(np.square(differences[own])) * differences[own] * covariance.shares[partials.inputs]
        return join([factors, (factors[partials.rows] + 1.0) * rates / (singles[own] + 1.0)])

    def stored(self) -> dict[str, Any]:
        covariance = self.covariance
        slopes = {}
        if self.slopes is not None:
            slopes["slope_nuggets"] = np.asarray(covariance.slope_nuggets).tolist()
            slopes |= {"slope_rows": self.slopes.rows, "slope_directions": self.slopes.directions}
        return slopes | {
            "kernel": covariance.kernel,
            "inverse_lengths": covariance.scales.tolist(),
            "warp_rates": covariance.rates.tolist(),
            **({} if covariance.shares is None else {"shares": covariance.shares.tolist()}),
            "nugget": float(covariance.nugget),
            "centres": self.centres,
            "weights": self.weights,
            "coefficients": self.coefficients,
            "nuggets": self.nuggets,
            "amplitudes": self.amplitudes,
        }

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Process":
        if stored.table["kernel"] not in KERNELS:
            raise ValueError(f"there is no kernel {stored.table['kernel']!r}")
        shares = stored.array("shares", (inputs,)) if "shares" in stored.table else None
        scales, rates = stored.array("inverse_lengths", (inputs,)), stored.array("warp_rates", (inputs,))
        covariance = Covariance(stored.table["kernel"], scales, rates, shares, float(stored.array("nugget", ())))
        centres, coefficients = stored.array("centres", (-1, inputs)), stored.array("coefficients", (-1, outputs))
        slopes = None
        if "slope_nuggets" in stored.table:
            covariance = replace(covariance, slope_nuggets=stored.array("slope_nuggets", (inputs,)))
            slopes = _restored_slopes(stored, *centres.shape)
        nuggets = stored.array("nuggets", (len(centres) + len(slopes or ()),))
        if len(coefficients) not in (1, 1 + inputs) or not len(centres) or (nuggets <= 0).any():
            raise ValueError("a process needs centres, positive nuggets, and a constant or a linear trend")
        weights = stored.array("weights", (len(nuggets), outputs))
        return cls(covariance, centres, weights, coefficients, nuggets, stored.array("amplitudes", (outputs,)), slopes)


def _restored_slopes(stored: Stored, centres: int, inputs: int) -> Slopes:
    rows = stored.array("slope_rows", dtype=int)
    directions = stored.array("slope_directions", (len(rows), inputs))
    if not len(rows) or ((rows < 0) | (rows >= centres)).any() or not directions.any(axis=1).all():
        raise ValueError("each slope of a process needs a centre and a direction")
    return Slopes(rows, directions, np.empty((len(rows), 0)), np.ones(inputs))
