"""Whether the gradients agree with the values. Gaussian processes look for a contradiction in two ways.

- They predict the slopes along one input from the rest. Noise scatters the given slopes about that prediction, but a
  wrong sign, other units or a misplaced column change their regression on it.
- Where the values are too few for that, the trapezoid rule between neighbours suggests a factor on each input's
  slopes. It counts if values and slopes are far likelier with it than without.

Where the rows can tell neither, nothing is refused.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core.arrays import Array, rms
from ..core.text import listing
from ..data.geometry import nearest
from ..training import Samples, process
from ..training.process import Covariance
from ..training.slopes import Slopes
from .problem import Problem

OBSERVATIONS = 300
OUTPUTS = 4  # of a head that has several
EVALUATIONS = 30
FEWEST_SLOPES = 5
FEWEST_ROWS = 8
NEIGHBOURS = 3
TOLERATED = 1.5  # a factor on the slopes, which is left to their inferred weight
SURE = 6.0  # standard errors
DECISIVE = 14.0  # nats
CLEARLY = 0.6  # of the error, that mended slopes leave at most
MOST = 0.65  # of the slopes, which a factor must suit
SLIGHT = 1e-3  # a difference in normalized slopes that is too small to be judged
SMOOTH = 0.03  # the error below which no jump hides among the rows
TELLING = 0.25  # the error up to which the values alone can judge the slopes

Factors = dict[int, float]  # by input: how many times the right slopes the given ones are


def check_agreement(problem: Problem, serves: str, names: Sequence[str]) -> None:
    """Raise ValueError if the slopes along some input contradict the values."""
    features, rows = problem.features.subsets[0], np.arange(len(problem))
    slopes = problem.slopes(features, 0, rows)
    if slopes is None or problem.features.wide or len(rows) < FEWEST_ROWS:
        return
    samples = replace(problem.samples(features, 0, rows), slopes=slopes).under(np.ones(len(features)))
    samples = samples.thinned(OBSERVATIONS)
    assert samples.slopes is not None
    for k in range(min(problem.outputs, OUTPUTS)):
        processes = _Processes(
            replace(samples, y=samples.y[:, [k]]), replace(samples.slopes, y=samples.slopes.y[:, [k]])
        )
        factors = processes.by_regression() or processes.by_likelihood()
        if factors:
            columns = problem.features.transform.columns[features]
            told = [f"{names[columns[j]]!r} (by a factor of {factor:.2g})" for j, factor in factors.items()]
            raise ValueError(
                f"the gradients of {serves} contradict its values along {listing(told)}. Check their signs and "
                "units, and that they are shaped like jacobian(x): rows, outputs, inputs. Give NaN for any that you "
                "do not trust"
            )


class _Processes:
    """Processes on the values and the slopes of one output."""

    def __init__(self, samples: Samples, slopes: Slopes) -> None:
        self.samples = replace(samples, slopes=slopes)
        self.slopes = slopes
        self.given = _arrays(self.samples)
        self.values = _arrays(replace(samples, slopes=None))
        self.guess = Covariance.first_guess("matern52", samples.x.shape[1], product=False)

    @cached_property
    def alone(self) -> Covariance:
        """Tuned on the values, and with no trust in the slopes.

        The values keep the noise that they show here. Else the slopes, which are more, would pass them off as noise.
        """
        tuned = process.tune(self.guess, *self.values, EVALUATIONS)[0]
        sizes = self.slopes.by_input(self.slopes.y[:, 0] ** 2)
        return replace(tuned, jitter=tuned.nugget, nugget=1e-20, slope_nuggets=1 + sizes)

    @cached_property
    def wary(self) -> Covariance:
        return process.tune(self.alone, *self.given, EVALUATIONS, self.slopes)[0]

    @cached_property
    def best(self) -> Covariance:
        """The values alone may miss detail that the slopes show, so those also get a hearing on their own terms."""
        trusting = process.tune(self.guess, *self.given, EVALUATIONS, self.slopes)[0]
        return min(self.wary, trusting, key=self._misfit)

    def _misfit(self, covariance: Covariance) -> float:
        return process.misfit(covariance, *self.given, self.slopes)

    def by_regression(self) -> Factors:
        if self._regressions(self.wary, 0.0):
            factors = self._regressions(self.best, self._left_out(self.best))
            if factors:
                return factors
        # Slopes that are far too small can talk a process into ignoring their input, so the values are asked alone too.
        factors = self._regressions(self.alone, self.error_alone)
        return factors if factors and self.error_alone < min(TELLING, self._left_out(self.best)) else {}

    @cached_property
    def error_alone(self) -> float:
        return float(rms(process.solve(self.alone, *self.values).smoother.left_out(np.arange(len(self.samples)))[0]))

    def _left_out(self, covariance: Covariance) -> float:
        smoother = process.solve(covariance, *self.given, self.slopes).smoother.by_row(self.slopes)
        return float(rms(smoother.left_out(np.arange(len(self.samples)))[0]))

    def _regressions(self, covariance: Covariance, error: float) -> Factors:
        """The factors that are surely not 1, by generalized least squares, where more is at stake than this error."""
        samples, slopes = self.samples, self.slopes
        solution = process.solve(covariance, *self.given, slopes)
        smoother = solution.smoother
        assert smoother.rest is not None and smoother.unit is not None
        # Without all slopes, neighbours cannot show that a jump, and not their size, is what the process objects to.
        complete = len(slopes) > 0.9 * len(np.unique(slopes.rows)) * samples.x.shape[1]
        found = {}
        for j in np.flatnonzero(np.bincount(slopes.inputs) >= FEWEST_SLOPES).tolist():
            own = len(samples) + np.flatnonzero(slopes.inputs == j)
            # Along these axes, the errors of predicting all of them from the rest are independent.
            shares, axes = np.linalg.eigh(smoother.rest[own] @ smoother.rest[own].T)
            shares = np.maximum(shares, 1e-16 * shares[-1] + 1e-300)
            given = samples.targets[own, 0] * np.sqrt(samples.weights[own])
            predicted = given + axes @ ((smoother.residual - smoother.lag)[own, 0] @ axes / shares)
            noise = solution.variance[0] * np.mean(solution.nuggets[own] * samples.weights[own])
            factor, precision = _regression(given @ axes, predicted @ axes, smoother.unit[0] / shares - noise)
            sure = abs(factor - 1) * np.sqrt(precision) > SURE and not 1 / TOLERATED < factor < TOLERATED
            widespread = np.mean(np.abs(given - factor * predicted) < np.abs(given - predicted)) > MOST
            smoothed = abs(factor) < 1 / TOLERATED and error > SMOOTH and not complete
            if sure and widespread and not smoothed and rms(given - predicted) > max(2 * error, SLIGHT):
                mended = slopes.y.copy()
                mended[slopes.inputs == j, 0] = predicted / np.sqrt(samples.weights[own])
                if not self._holds_nearby(mended):
                    found[j] = factor
        return found

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Neighbours among the rows that have slopes."""
        rows = np.unique(self.slopes.rows)
        x, own = self.samples.x[rows], np.arange(len(rows))
        ends = nearest(x, x, min(NEIGHBOURS, len(rows) - 1), apart=(own, own))[0]
        return rows.repeat(ends.shape[1]), rows[ends.ravel()]

    def _trapezoids(self, slopes: Array) -> tuple[Array, Array]:
        """The steps in value between neighbours, and what each input's mean slope makes of them."""
        x, y, (starts, ends) = self.samples.x, self.samples.y[:, 0], self._pairs
        gradients = np.zeros(x.shape)
        np.add.at(gradients, self.slopes.rows, self.slopes.directions * slopes)
        return y[ends] - y[starts], (gradients[starts] + gradients[ends]) / 2 * (x[ends] - x[starts])

    def _holds_nearby(self, mended: Array) -> bool:
        """Whether the given slopes lead from one neighbour to the next, and better than the mended ones.

        A process smooths a jump into slopes that are not there, but most neighbours lie on one side of it.
        """
        steps, parts = self._trapezoids(self.slopes.y)
        misses = np.abs(steps - parts.sum(axis=1))
        others = np.abs(steps - self._trapezoids(mended)[1].sum(axis=1))
        return bool(np.mean(misses < others) > 0.55 and np.median(misses) < 3 * np.median(np.abs(steps)))

    def by_likelihood(self) -> Factors:
        factors = self._suggested()
        if not factors:
            return {}
        each = np.array([factors.get(j, 1.0) for j in self.slopes.inputs.tolist()])
        mended = _Processes(self.samples, replace(self.slopes, y=self.slopes.y / each[:, None]))
        tuned = process.tune(self.guess, *mended.given, EVALUATIONS, mended.slopes)[0]
        gain = self._misfit(self.best) - mended._misfit(tuned) - np.log(np.abs(each)).sum()
        # A peak or a jump also makes smaller slopes likelier, but those do not then predict the values.
        error = mended._left_out(tuned)
        better = error < CLEARLY * min(self._left_out(self.best), self.error_alone)
        return factors if better and gain > DECISIVE * len(factors) ** 0.5 else {}

    def _suggested(self) -> Factors:
        """The factors under which the trapezoid rule holds best."""
        if len(np.unique(self.slopes.rows)) < self.samples.x.shape[1] + FEWEST_SLOPES:
            return {}
        steps, parts = self._trapezoids(self.slopes.y)
        sizes = rms(parts, axis=0) + 1e-300
        inverse = np.linalg.pinv(parts / sizes)
        wanted = inverse @ steps
        deviations = rms(parts / sizes @ wanted - steps) * np.linalg.norm(inverse, axis=1)
        clear = (np.minimum(np.abs(wanted), np.abs(wanted - sizes)) > 3 * deviations) & parts.any(axis=0)
        factors = {j: float(sizes[j] / wanted[j]) for j in np.flatnonzero(clear).tolist()}
        if factors and max(factors.values()) < 0 and np.median(wanted) < 0:  # the unclear ones are likely to be too
            return dict.fromkeys(np.unique(self.slopes.inputs).tolist(), -1.0)
        return {j: factor for j, factor in factors.items() if not 1 / TOLERATED < factor < TOLERATED}


def _regression(given: Array, predicted: Array, variance: Array) -> tuple[float, float]:
    """The factor between them, and its inverse variance. `variance` is the variance of each prediction."""
    plain = predicted @ given / (predicted @ predicted + 1e-300)
    scatter = np.sum((given - plain * predicted) ** 2) / (len(given) - 1)
    weighed = predicted / (np.maximum(variance, 0) + scatter + 1e-100)
    precision = float(weighed @ predicted)
    return float(weighed @ given) / (precision + 1e-300), precision


def _arrays(samples: Samples) -> tuple[Array, Array, Array, Array]:
    return samples.x, samples.targets, samples.weights, process.trend_columns(samples.points, linear=False)
