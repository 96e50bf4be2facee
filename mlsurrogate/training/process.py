"""Gaussian processes: kriging with a trend, and with hyperparameters by restricted maximum likelihood.

    y = trend + f + noise        cov(f) = variance * (1 + D)        cov(noise) = variance * nugget / weight

D is a kernel of `core.kernels` on the warped inputs, each times its inverse length scale. It is either radial, a
function of the distance between two rows, or the product over the inputs of 1 + share * D_j. With small shares that
product is a sum of one-input terms, and with larger ones it lets the inputs interact.

The trend is projected out of the covariance. The 1 then drops out, so a nugget at the level of rounding is possible,
and noise-free data are met exactly. With P the inverse of what remains, the likelihood's slope by the covariance is
(P - a a^T / variance) / 2, where a = P y (Rasmussen and Williams, 2006, section 5.4). All outputs share the
hyperparameters, and each has a variance of its own.

Slopes are further observations, whose covariance `partials.py` has. Those along each input have a nugget of their own.
Wherever there are `slopes`, the targets, the weights and the trend have a row for each of them too.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core import warp
from ..core.arrays import Array, blocks
from ..core.kernels import KERNELS
from ..data.geometry import squared_distances
from .bfgs import minimize
from .cholesky import Cholesky
from .partials import Joint, Partials
from .slopes import Slopes, observed
from .smoother import Smoother

ROUNDING = 3e-16  # the least nugget is this, times the root of the rows, times the mean size of D
TOLERANCE = 0.03  # nats
# The priors are weak, and in units of a normalized input. An inverse length may fall far below its usual value.
USUAL_SCALE, SCALE_SPREAD = 0.4, 2.0
RATE_SPREAD = 0.3
SHARE_SPREAD = 3.0
FIRST_SLOPE_NUGGET = 1e-3
NUGGET_SPREAD = 2.0  # of the logs of the slopes' nuggets about their mean


@dataclass(frozen=True, eq=False)
class Covariance:
    """The hyperparameters. Each array has one entry an input."""

    kernel: str
    scales: Array  # inverse length scales
    rates: Array  # of the input warp; an input whose rate is 0 stays straight
    shares: Array | None = None  # for a product over the inputs
    nugget: float = 1e-4  # above the least, as a share of the mean size of D
    jitter: float = 0.0  # raises the least, where rows nearly repeat and their differences would be mostly rounding
    slope_nuggets: Array | None = None  # like `nugget`, for a process that has seen slopes

    @classmethod
    def first_guess(cls, kernel: str, inputs: int, product: bool) -> "Covariance":
        scale = 0.7 if product else 0.7 / np.sqrt(inputs)
        return cls(kernel, np.full(inputs, scale), np.zeros(inputs), np.full(inputs, 0.5) if product else None)

    def of_inputs(self, kept: Array) -> "Covariance":
        shares = None if self.shares is None else self.shares[kept]
        nuggets = None if self.slope_nuggets is None else self.slope_nuggets[kept]
        return replace(self, scales=self.scales[kept], rates=self.rates[kept], shares=shares, slope_nuggets=nuggets)

    def scaled(self, x: Array) -> Array:
        """Rows (n, d) in the space where distances are taken."""
        return (warp(x, self.rates) if self.rates.any() else x) * self.scales

    def partials(self, x: Array, slopes: Slopes) -> Partials:
        """Those that make up the slopes at the rows x, in the space where distances are taken."""
        stretch = np.exp((self.rates * x[slopes.rows]).clip(-100, 100)) * self.scales
        return Partials.of(slopes.rows, slopes.directions * stretch)

    def among(self, x: Array, slopes: Slopes | None) -> Array:
        """D among the values at the rows x and any slopes."""
        scaled = self.scaled(x)
        values = self.between(scaled, scaled)
        if slopes is None:
            return values
        return Joint(self.kernel, self.shares, scaled, values, self.partials(x, slopes)).correlation

    def slope_excess(self, slopes: Slopes) -> Array:
        """By how much the nugget of each slope exceeds that of a value."""
        assert self.slope_nuggets is not None
        return self.slope_nuggets[slopes.inputs] - self.nugget - self.jitter

    def between(self, a: Array, b: Array) -> Array:
        """D between two sets of scaled rows."""
        kernel = KERNELS[self.kernel]
        if self.shares is None:
            return kernel(squared_distances(a, b))[0]
        total = np.zeros((len(a), len(b)))
        for share, one, other in zip(self.shares, a.T, b.T):
            total += share * kernel((one[:, None] - other) ** 2)[0] * (1 + total)
        return total


@dataclass(frozen=True, eq=False)
class Solution:
    """The mean is trend @ coefficients + D(row, centres) @ weights."""

    centres: Array  # (m, d), scaled
    weights: Array  # (m + slopes, k)
    coefficients: Array  # (trend's columns, k)
    nuggets: Array  # (m + slopes,): the noise of each, as a share of the variance
    variance: Array  # (k,)
    smoother: Smoother
    leverage: Array  # of each observation


class VarianceForm(NamedTuple):
    """The variance at a row with the trend's columns f and the correlations k, as a share of the process's own:

    a . (inner f - 2 axes k) - |root k - offsets f|^2, where a = along f.
    """

    along: Array
    inner: Array
    axes: Array
    root: Array
    offsets: Array


def trend_columns(x: Array, linear: bool) -> Array:
    """At rows x, or at `Samples.points`."""
    return observed(np.vstack([np.ones(len(x)), *(x.T if linear else ())]), x).T


def tune(
    start: Covariance, x: Array, y: Array, weight: Array, trend: Array, evaluations: int, slopes: Slopes | None = None
) -> tuple[Covariance, int]:
    """The likeliest hyperparameters near `start`, and how often the likelihood was evaluated."""
    likelihood = _Likelihood(start, x, _Rows(y, weight, trend), slopes)
    with np.errstate(all="ignore"):  # a step that overflows is rejected like any other bad step
        best, used = minimize(likelihood, likelihood.first_point(), evaluations, TOLERANCE)
    return likelihood.covariance(best), used


def misfit(covariance: Covariance, x: Array, y: Array, weight: Array, trend: Array, slopes: Slopes | None) -> float:
    """The negative log posterior of these hyperparameters, which `tune` lowers."""
    likelihood = _Likelihood(covariance, x, _Rows(y, weight, trend), slopes)
    with np.errstate(all="ignore"):
        return likelihood(likelihood.first_point())[0]


def solve(
    covariance: Covariance, x: Array, y: Array, weight: Array, trend: Array, slopes: Slopes | None = None
) -> Solution:
    """Condition the process on all rows."""
    rows, centres = _Rows(y, weight, trend), covariance.scaled(x)
    correlation = covariance.among(x, slopes)
    size = _mean_size(correlation[: len(x), : len(x)])
    nugget = (rows.least_nugget + covariance.jitter + covariance.nugget) * size
    excess = np.zeros(len(y))
    if slopes is not None:
        excess[len(x) :] = covariance.slope_excess(slopes) * size
        correlation.flat[:: len(y) + 1] += excess / weight
    while (factor := rows.factor(correlation, nugget, size)) is None:
        nugget *= 4
    weights = factor.solve(rows.y)
    root = rows.off_trend(factor.inverse_factor().T)
    variance = rows.variance(root.T @ rows.y)
    weights = rows.off_trend(weights)
    in_theory = -nugget * weights
    weights = weights * rows.root_weight
    left = y - correlation @ weights
    coefficients = rows.coefficients(left)
    # Large weights cancel, and what that rounds away is an error of every prediction too.
    residual = (trend @ coefficients - left) * rows.root_weight
    rounding = residual - in_theory
    noise = nugget * variance + (rounding[: len(x)] ** 2).mean(axis=0)
    smoother = Smoother(residual, noise, rest=np.sqrt(nugget) * root, lag=rounding, unit=nugget * variance)
    nuggets = np.maximum(nugget + excess, rows.least_nugget * size)
    leverage = 1 - nuggets * np.einsum("ij,ij->i", root, root)
    return Solution(centres, weights, coefficients, nuggets / weight, variance, smoother, leverage)


def solve_inducing(covariance: Covariance, x: Array, y: Array, weight: Array, trend: Array, count: int) -> Solution:
    """Learn from all rows with only the first `count` as centres (the subset of regressors).

    That is ridge regression on the whitened correlations with those centres, so its cost grows only as the rows do.
    """
    rows, scaled = _Rows(y, weight, trend), covariance.scaled(x)
    centres = scaled[:count]
    inner = _Rows(y[:count], np.ones(count), np.ones((count, 1)))
    correlation = covariance.between(centres, centres)
    size = _mean_size(correlation)
    jitter = 100 * inner.least_nugget * size
    while (factor := inner.factor(correlation, jitter, size)) is None:
        jitter *= 4
    whitener = inner.off_trend(factor.inverse_factor().T)
    basis = np.vstack([covariance.between(scaled[block], centres) @ whitener for block in blocks(len(x), 1024)])
    free = rows.off_trend(basis * rows.root_weight)
    gram = free.T @ free
    nugget = covariance.nugget * size + 1e-14 * gram.diagonal().max()
    root = Cholesky(gram + nugget * np.eye(count)).inverse_factor().T
    hat = free @ root
    along = hat.T @ rows.y
    residual = hat @ along - rows.y
    noise = (residual**2).sum(axis=0) / max(rows.freedom - (hat**2).sum(), 1)
    smoother = Smoother(residual, noise, hat=np.hstack([rows.axes, hat]))
    coefficients = rows.coefficients(y - basis @ (root @ along))
    # Between its centres the stored process is less sure than this fit, so its variance is scaled to agree on average.
    crossed = covariance.between(scaled[-count:], centres)
    explained = (((crossed - correlation.mean(axis=0)) @ whitener) ** 2).sum(axis=1)
    between = correlation[0, 0] - 2 * crossed.mean() + correlation.mean() - explained.mean()
    variance = noise * (hat**2).sum() / len(x) / max(between, jitter / count)
    nuggets = np.full(count, jitter)
    return Solution(centres, whitener @ (root @ along), coefficients, nuggets, variance, smoother, smoother.leverage)


def variance_form(
    covariance: Covariance, x: Array, nuggets: Array, trend: Array, slopes: Slopes | None = None
) -> VarianceForm:
    """For a process with centres at the rows x."""
    correlation, nugget = covariance.among(x, slopes), float(nuggets[: len(x)].min())
    size = _mean_size(correlation[: len(x), : len(x)])
    weighed = np.where(np.arange(len(nuggets)) < len(x), nuggets, nugget)  # the rest of a slope's noise counts as D
    correlation.flat[:: len(nuggets) + 1] += nuggets - weighed
    rows = _Rows(np.zeros((len(nuggets), 1)), nugget / weighed, trend)
    while (factor := rows.factor(correlation, nugget, size)) is None:
        nugget *= 4
    axes = (rows.axes * rows.root_weight).T
    root = (rows.off_trend(factor.inverse_factor().T) * rows.root_weight).T
    along = rows.to_coefficients.T
    of_axes = (correlation + np.diag(weighed)) @ axes.T @ along
    return VarianceForm(along, axes @ of_axes, axes, root, root @ of_axes)


class _Rows:
    """Weighted targets, less their trend."""

    def __init__(self, y: Array, weight: Array, trend: Array) -> None:
        self.root_weight = np.sqrt(weight)[:, None]
        axes, sizes, turn = np.linalg.svd(trend * self.root_weight, full_matrices=False)
        kept = sizes > 1e-10 * sizes[0]
        self.axes = axes[:, kept]
        self.to_coefficients = turn[kept].T / sizes[kept]
        self.y = self.off_trend(y * self.root_weight)
        self.freedom = max(len(y) - self.axes.shape[1], 1)
        self.least_nugget = ROUNDING * np.sqrt(len(y))

    @cached_property
    def pair_weights(self) -> Array | None:
        return None if (self.root_weight == 1).all() else self.root_weight * self.root_weight.T

    def off_trend(self, values: Array) -> Array:
        return values - self.axes @ (self.axes.T @ values)

    def coefficients(self, y: Array) -> Array:
        return self.to_coefficients @ (self.axes.T @ (y * self.root_weight))

    def variance(self, whitened: Array) -> Array:
        return (whitened**2).sum(axis=0) / self.freedom + 1e-300

    def factor(self, correlation: Array, nugget: float, size: float) -> Cholesky | None:
        """Factor D + nugget off the trend. Along the trend, where D is indefinite, `size` stands in for it."""
        weighted = correlation if self.pair_weights is None else correlation * self.pair_weights
        along = weighted @ self.axes
        half = along - self.axes @ (self.axes.T @ along) / 2 - self.axes * (size / 2)
        matrix = weighted - np.hstack([half, self.axes]) @ np.hstack([self.axes, half]).T
        matrix.flat[:: len(matrix) + 1] += nugget
        try:
            return Cholesky(matrix)
        except np.linalg.LinAlgError:
            if not np.isfinite(nugget):
                raise
            return None


class _Likelihood:
    """The negative log posterior and its gradient.

    A point holds the logs of the scales, the rates in units of their spread, the logits of the shares, and the log of
    the nugget. Rates and shares that are not in use have no slope, and so stay where they are. With slopes it goes on:
    the log of a nugget for them all, and what each input adds to that.
    """

    def __init__(self, start: Covariance, x: Array, rows: _Rows, slopes: Slopes | None = None) -> None:
        self.start, self.x, self.rows, self.slopes = start, x, rows, slopes
        self.nugget = 3 * x.shape[1]  # its place in a point
        self.warped = start.rates != 0

    def first_point(self) -> Array:
        start = self.start
        logits = 0 * start.scales if start.shares is None else np.log(start.shares / (1 - start.shares))
        point = np.concatenate([np.log(start.scales), start.rates / RATE_SPREAD, logits, [np.log(start.nugget)]])
        if self.slopes is None:
            return point
        logs = np.log(np.full(len(logits), FIRST_SLOPE_NUGGET) if start.slope_nuggets is None else start.slope_nuggets)
        return np.concatenate([point, [np.median(logs)], (logs - np.median(logs)) / NUGGET_SPREAD])

    def covariance(self, point: Array) -> Covariance:
        logs, rates, logits = point[: self.nugget].reshape(3, -1).clip(-30, 30)
        shares = None if self.start.shares is None else 1 / (1 + np.exp(-logits))
        nugget = np.exp(point[self.nugget].clip(-50, 50))
        found = replace(self.start, scales=np.exp(logs), rates=rates * RATE_SPREAD, shares=shares, nugget=nugget)
        if self.slopes is None:
            return found
        logs = point[self.nugget + 1] + NUGGET_SPREAD * point[self.nugget + 2 :]
        return replace(found, slope_nuggets=np.exp(logs.clip(-50, 50)))

    def __call__(self, point: Array) -> tuple[float, Array]:
        covariance, rows = self.covariance(point), self.rows
        scaled = covariance.scaled(self.x)
        pairs = _Radial(covariance, scaled) if covariance.shares is None else _Product(covariance, scaled)
        size = _mean_size(pairs.correlation)
        nugget = rows.least_nugget + covariance.jitter + covariance.nugget
        correlation, count = pairs.correlation, len(scaled)
        if self.slopes is not None:
            partials = covariance.partials(self.x, self.slopes)
            joint = Joint(covariance.kernel, covariance.shares, scaled, correlation, partials)
            excess = np.append(np.zeros(count), covariance.slope_excess(self.slopes))
            correlation = joint.correlation
            correlation.flat[:: len(excess) + 1] += excess * size / rows.root_weight[:, 0] ** 2
        factor = rows.factor(correlation, nugget * size, size) if np.isfinite(size) else None
        if factor is None:
            return np.inf, 0 * point
        root = rows.off_trend(factor.inverse_factor().T)
        whitened = root.T @ rows.y
        variance = rows.variance(whitened)
        value = rows.freedom / 2 * np.log(variance).mean() + np.log(factor.lower.diagonal()).sum()
        value -= rows.axes.shape[1] / 2 * np.log(size * (1 + nugget))

        a = root @ (whitened / np.sqrt(variance * len(variance)))
        pull = (root @ root.T - a @ a.T) / 2
        by_nuggets = pull.diagonal().copy()
        if rows.pair_weights is not None:
            pull *= rows.pair_weights
        gradient = np.zeros(len(point))
        gradient[self.nugget] = by_nuggets[:count].sum() * size * covariance.nugget
        by_logs, by_rates, by_logits = gradient[: self.nugget].reshape(3, -1)
        by_size = by_nuggets.sum() * nugget  # since the nuggets follow the size of D
        if self.slopes is None:
            by_scaled, by_logits[:] = pairs.slopes(pull - by_size / count**2)
        else:
            pulls = joint.pulls(pull)
            by_size += by_nuggets @ excess
            by_scaled, by_shares = pairs.slopes(pull[:count, :count] - by_size / count**2, pulls.pairs)
            by_scaled += pulls.scaled
            by_logits += by_shares + pulls.logits
            by_logs += np.bincount(partials.inputs, pulls.factors, len(by_logs))
            by_stretch = pulls.factors * self.x[partials.rows, partials.inputs]
            by_rates += RATE_SPREAD * self.warped * np.bincount(partials.inputs, by_stretch, len(by_logs))
            by_inputs = np.bincount(self.slopes.inputs, by_nuggets[count:], len(by_logs))
            by_inputs *= size * np.asarray(covariance.slope_nuggets)
            gradient[self.nugget + 1 :] = np.append(by_inputs.sum(), NUGGET_SPREAD * by_inputs)
        by_logs += (by_scaled * scaled).sum(axis=0)
        by_rates += self._by_rates(covariance, scaled, by_scaled)
        prior, prior_gradient = self._prior(point)
        return value + prior, gradient + prior_gradient

    def _by_rates(self, covariance: Covariance, scaled: Array, by_scaled: Array) -> Array:
        straight = self.x * covariance.scales
        moved = self.x * scaled + (straight - scaled) / np.where(self.warped, covariance.rates, 1.0)
        return RATE_SPREAD * self.warped * (by_scaled * moved).sum(axis=0)

    def _prior(self, point: Array) -> tuple[float, Array]:
        logs, rates, logits = point[: self.nugget].reshape(3, -1)
        usual = USUAL_SCALE / np.sqrt(len(logs)) if self.start.shares is None else USUAL_SCALE
        excess = (logs - np.log(usual)) / SCALE_SPREAD
        heavy = np.hypot(1, np.minimum(excess, 0))  # the tail towards an idle input
        value = (heavy - 1).sum() + (np.maximum(excess, 0) ** 2).sum() / 2
        apart = logits - 0.65 * logits.mean()  # the shares may all be small at less cost than one alone
        value += (rates @ rates + apart @ logits / SHARE_SPREAD**2) / 2
        gradient = np.zeros(len(point))
        gradient[: self.nugget] = np.concatenate([excess / heavy / SCALE_SPREAD, rates, apart / SHARE_SPREAD**2])
        own = point[self.nugget + 2 :]
        gradient[self.nugget + 2 :] = own / np.hypot(1, own)
        return value + (np.hypot(1, own) - 1).sum(), gradient


class _Radial:
    """D among some rows, and the chain rule from a slope by D to the slopes by the scaled rows and by the shares."""

    def __init__(self, covariance: Covariance, scaled: Array) -> None:
        self.scaled = scaled
        self.correlation, self.slope = KERNELS[covariance.kernel](squared_distances(scaled, scaled))

    def slopes(self, pull: Array, further: Array | None = None) -> tuple[Array, Array]:
        """`further` is `Pulls.pairs`."""
        pull *= self.slope
        if further is not None:
            pull += further * (1 - np.eye(len(pull)))
        return 4 * (pull.sum(axis=1)[:, None] * self.scaled - pull @ self.scaled), np.zeros(self.scaled.shape[1])


class _Product:
    """The same for a product over the inputs. It works on the pairs below the diagonal, an input at a time."""

    def __init__(self, covariance: Covariance, scaled: Array) -> None:
        self.count, self.shares = len(scaled), np.asarray(covariance.shares)
        self.first, self.second = np.tril_indices(self.count, -1)
        self.terms = []
        self.total = np.zeros(len(self.first))
        for share, column in zip(self.shares, scaled.T.copy()):
            difference = column[self.first] - column[self.second]
            value, slope = KERNELS[covariance.kernel](difference * difference)
            value *= share
            self.total += value * (1 + self.total)
            self.terms.append((value, slope * difference))
        self.correlation = np.zeros((self.count, self.count))
        self.correlation[self.first, self.second] = self.total
        self.correlation += self.correlation.T

    def slopes(self, pull: Array, further: Array | None = None) -> tuple[Array, Array]:
        pull = pull if further is None else pull + further
        by_total = 2 * pull[self.first, self.second] * (1 + self.total)
        by_scaled, by_logits = [], []
        for share, (value, slope) in zip(self.shares, self.terms):
            by_value = by_total / (1 + value)
            by_logits.append(by_value @ value * (1 - share))
            by_value *= slope
            ahead, behind = (np.bincount(end, by_value, self.count) for end in (self.first, self.second))
            by_scaled.append(2 * share * (ahead - behind))
        return np.transpose(by_scaled), np.array(by_logits)


def _mean_size(correlation: Array) -> float:
    return 1e-300 - float(correlation.mean())
