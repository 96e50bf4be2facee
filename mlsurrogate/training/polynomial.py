"""Polynomials in a basis of Chebyshev products. A term is a row of degrees, one for each input.

There are two ways to decide which terms count:

- `sparse` picks them one at a time by orthogonal least squares (Chen, Billings and Luo, 1989). A term must pay for the
  nats that it takes to name it, so among the many that fit by chance, the simple ones are preferred. It recovers a
  polynomial exactly from few rows, even among many inputs.
- `decaying` keeps them all, under a prior by which the coefficients fall with the degree at a rate for each input,
  and finds the rates by maximum likelihood. That is a Gaussian process with long length scales, in a form that loses
  no digits, for an analytic response to a few inputs.

The rows x may be `Samples.points`, of which some are slopes.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..core.arrays import Array
from .bfgs import minimize
from .slopes import observed
from .smoother import Smoother

HIGHEST_DEGREE = 40
MOST_FACTORS = 6  # inputs in one term
FIRST_CANDIDATES = 300
SPARE_DEGREES = 4  # that are tabled before a candidate needs them
EXACT = 1e-11  # an RMS residual at which normalized targets count as met
LEAST_NOISE = 1e-11  # under `decaying`, as a share of the largest coefficient's prior deviation
SAMPLES = 32
PREFERENCE = 0.5  # for simple terms: a gain counts less by e to this power for each nat that names the term
RIDGE = 1e-5  # on every coefficient, so that one which only a left-out group determines is seen to be open
LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(4 * HIGHEST_DEGREE)])

Term = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Expansion:
    """A fitted polynomial of inputs that run from -1 to 1."""

    terms: Array  # (p, d)
    coefficients: Array  # (p, k)
    samples: Array  # (SAMPLES, p): from the posterior of the coefficients, for a noise of 1
    smoother: Smoother
    choices: float  # the nats that were spent on choosing the terms or the prior
    operations: float  # roughly, the multiplications that it took


def box(x: Array) -> tuple[Array, Array]:
    """The centre and the reach that bring rows x just within -1 and 1. At the ends, high degrees are steep."""
    reach = 0.51 * np.ptp(x, axis=0)
    return (x.max(axis=0) + x.min(axis=0)) / 2, np.where(reach > 0, reach, 1.0)


def basis(x: Array, terms: Array) -> Array:
    """The terms' values (p, n) at rows x (n, d)."""
    return observed(_products(_tables(x, int(terms.max(initial=0))), terms), x)


def sparse(
    x: Array,
    y: Array,
    weight: Array,
    most_terms: int,
    most_operations: float,
    enough: float,
    rng: "np.random.Generator",
    all_inputs: bool = False,
) -> Expansion:
    """Add terms while they pay, or until the RMS residual is `enough`, and then drop those that no longer do.

    With `all_inputs`, an input that is then in no term gets a linear one.
    """
    most_terms -= x.shape[1] if all_inputs else 0
    root_weight = np.sqrt(weight)
    weighted = y * root_weight[:, None]
    terms, columns, operations = _selected(x, weighted, root_weight, most_terms, most_operations, enough)
    costs = np.array([_naming_cost(term) for term in terms])
    kept = _pruned(columns, costs, weighted)
    found = np.array(terms)[kept]
    if all_inputs:
        found = np.vstack([found, np.eye(x.shape[1], dtype=int)[~found.any(axis=0)]])
    operations += 20 * len(x) * len(terms) ** 2
    return least_squares(x, y, weight, found, rng, float(costs[kept].sum()), operations)


def least_squares(
    x: Array,
    y: Array,
    weight: Array,
    terms: Array,
    rng: "np.random.Generator",
    choices: float = 0,
    operations: float = 0,
) -> Expansion:
    """Fit given terms. Where the rows leave a coefficient open, it stays small."""
    root_weight = np.sqrt(weight)[:, None]
    ridge = RIDGE * np.eye(len(terms))
    axes, triangle = np.linalg.qr(np.vstack([basis(x, terms).T * root_weight, ridge]))
    axes, root = axes[: len(x)], np.linalg.inv(triangle)
    along = axes.T @ (y * root_weight)
    residual = axes @ along - y * root_weight
    noise = (residual**2).sum(axis=0) / max(len(x) - len(terms), 1)
    samples = rng.standard_normal((SAMPLES, len(terms))) @ root.T
    operations += 20 * len(x) * len(terms) ** 2
    return Expansion(terms, root @ along, samples, Smoother(residual, noise, hat=axes), choices, operations)


def decaying(x: Array, y: Array, weight: Array, count: int, rng: "np.random.Generator") -> Expansion:
    """Tune the prior on the `count` terms that it makes largest, and then once more on those that it makes so now."""
    inputs, operations = x.shape[1], 0.0
    two_valued = ((x.real == x.real.min(axis=0)) | (x.real == x.real.max(axis=0))).all(axis=0)
    point = np.append(_DecayPrior.usual(inputs), -8.0)
    for _ in range(2):
        terms = np.array(_lowest_terms(inputs, count, _DecayPrior.cost(point)))
        terms = terms[(terms[:, two_valued] <= 1).all(axis=1)]
        prior = _DecayPrior(x, y, weight, terms)
        with np.errstate(all="ignore"):
            point, used = minimize(prior, point, 25, 0.05)
        rank = min(len(x), len(terms))
        operations += 6 * (used + 1) * (len(terms) + rank) * rank**2 + 6 * len(x) * rank**2
    fit = prior.expansion(point, operations, rng)
    # Terms that move neither the mean nor the variance would only slow every prediction.
    sizes = np.abs(fit.coefficients).max(axis=1) + fit.samples.std(axis=0) * np.sqrt(fit.smoother.noise.max())
    least = max(1e-3 * np.median(np.abs(fit.smoother.left_out(np.arange(len(x)))[0])), 1e-13)
    kept = (sizes > least) | (terms.sum(axis=1) <= 1)
    return replace(fit, terms=terms[kept], coefficients=fit.coefficients[kept], samples=fit.samples[:, kept])


def _tables(x: Array, degree: int) -> Array:
    """Each input's Chebyshev polynomials, (d, degree + 1, n)."""
    return np.ascontiguousarray(chebvander(x, degree).transpose(1, 2, 0))


def _products(tables: Array, terms: Array) -> Array:
    values = np.ones((len(terms), tables.shape[2]), dtype=tables.dtype)
    for j in np.flatnonzero(terms.any(axis=0)):
        read = terms[:, j] > 0
        values[read] *= tables[j, terms[read, j]]
    return values


def _neighbours(term: Term, steps: tuple[int, ...]) -> list[Term]:
    moved = ((*term[:j], term[j] + step, *term[j + 1 :]) for j in range(len(term)) for step in steps)
    return [t for t in moved if min(t) >= 0 and max(t) <= HIGHEST_DEGREE and len(t) - t.count(0) <= MOST_FACTORS]


def _lowest_terms(inputs: int, count: int, cost: Callable[[Term], float]) -> list[Term]:
    """The `count` terms of least cost, which must not fall as a degree rises. The first is the constant."""
    waiting, found = [(0.0, (0,) * inputs)], list[Term]()
    seen = {waiting[0][1]}
    while waiting and len(found) + len(waiting) < 8 * count and len(found) < count:
        found.append(heapq.heappop(waiting)[1])
        for term in _neighbours(found[-1], (1,)):
            if term not in seen:
                seen.add(term)
                heapq.heappush(waiting, (cost(term), term))
    return found + [term for _, term in heapq.nsmallest(count - len(found), waiting)]


@cache
def _first_candidates(inputs: int) -> tuple[Term, ...]:
    return tuple(_lowest_terms(inputs, FIRST_CANDIDATES, _naming_cost))


def _naming_cost(term: Term) -> float:
    """Nats to say which inputs a term has, and to what degrees."""
    degrees = [degree for degree in term if degree]
    which = math.log(len(term) * 2) * len(degrees) - 0.5 * LOG_FACTORIALS[len(degrees)]
    return which + 1.5 * sum(map(math.log, degrees))


def _score(residual: Array, leverage: Array, choices: float, count: int) -> float:
    """The RMS error by leave-one-out, raised by what the choice of terms may have fitted by chance."""
    left_out = np.sqrt(np.mean((residual / np.maximum(1 - leverage, 1e-9)[:, None]) ** 2))
    return max(float(left_out), EXACT / 10) * math.exp(min(choices / max(len(residual) - count, 1), 50))


def _selected(
    x: Array, y: Array, root_weight: Array, most_terms: int, most_operations: float, enough: float
) -> tuple[list[Term], Array, float]:
    """The terms up to the best score on the weighted targets y, their weighted columns, and the operations taken."""
    candidates = _Candidates(x, root_weight, min(most_terms, int(0.8 * len(x))))
    residual, leverage = y, np.zeros(len(x))
    chosen: list[int] = []
    best_score, best_count, candidate = np.inf, 1, 0
    while candidate >= 0:
        axis = candidates.take(candidate)
        chosen.append(candidate)
        residual = residual - np.outer(axis, axis @ residual)
        leverage += axis**2
        score = _score(residual, leverage, candidates.costs[chosen].sum(), len(chosen))
        if score < best_score:
            best_score, best_count = score, len(chosen)
        stale = len(chosen) > best_count + max(12, best_count // 2, 2 * x.shape[1])
        if stale or score < max(enough, EXACT) or candidates.full or candidates.operations > most_operations:
            break
        candidate = candidates.best(residual, len(x) - len(chosen))
    chosen = chosen[:best_count]
    columns = np.array([candidates.columns.each[i] for i in chosen])
    return [candidates.terms[i] for i in chosen], columns, candidates.operations


def _pruned(columns: Array, costs: Array, y: Array) -> list[int]:
    """Drop the least significant term for as long as the score falls. The constant stays."""
    chosen = list(range(len(columns)))
    axes, triangle = np.linalg.qr(columns.T)
    root = np.linalg.inv(triangle)
    duals = axes @ root.T  # a term's coefficient is its dual's product with y
    residual, leverage = y - axes @ (axes.T @ y), (axes**2).sum(axis=1)
    score = _score(residual, leverage, costs[chosen].sum(), len(chosen))
    while len(chosen) > 1:
        lengths = np.linalg.norm(duals, axis=0)
        i = 1 + int(np.argmin((np.linalg.norm(y.T @ duals, axis=0) / lengths)[1:]))
        axis, fewer = duals[:, i] / lengths[i], chosen[:i] + chosen[i + 1 :]
        residual = residual + np.outer(axis, axis @ y)
        leverage = leverage - axis**2
        if (new_score := _score(residual, leverage, costs[fewer].sum(), len(fewer))) > score:
            break
        chosen, score = fewer, new_score
        duals = np.delete(duals - np.outer(axis, axis @ duals), i, axis=1)
    return chosen


class _Columns:
    """A growing matrix (terms, n) in pages. Moving it to a larger array would take its memory twice."""

    def __init__(self) -> None:
        self.each: list[Array] = []
        self.pages: list[Array] = []  # as far as they are filled
        self.last = np.empty(0)  # the whole of the last page

    def extend(self, columns: Array) -> None:
        if not self.pages or len(self.pages[-1]) + len(columns) > len(self.last):
            self.last = np.empty((len(columns) + FIRST_CANDIDATES, columns.shape[1]))
            self.pages.append(self.last[:0])
        start = len(self.pages[-1])
        page = self.pages[-1] = self.last[: start + len(columns)]
        page[start:] = columns
        self.each.extend(page[start:])

    def __matmul__(self, other: Array) -> Array:
        return np.concatenate([page @ other for page in self.pages])


class _Candidates:
    """The candidate terms of `sparse`, which grow by the neighbours of each term that is taken."""

    def __init__(self, x: Array, root_weight: Array, most_terms: int) -> None:
        self.x = x
        self.root_weight = root_weight
        self.tables = _tables(x, 0)
        self.axes = np.empty((max(most_terms, 1), len(x)))
        self.taken = 0
        self.operations = 0.0
        self.terms: list[Term] = []
        self.seen: set[Term] = set()
        self.columns = _Columns()
        self.costs = np.empty(0)
        self.unexplained = np.empty(0)  # the share of each column that lies off the axes
        self._add(_first_candidates(x.shape[1]))

    @property
    def full(self) -> bool:
        return self.taken == len(self.axes)

    def _add(self, terms: Sequence[Term]) -> None:
        new = [term for term in terms if term not in self.seen]
        if not new:
            return
        degrees = np.array(new)
        if degrees.max() >= self.tables.shape[1]:
            self.tables = _tables(self.x, min(degrees.max() + SPARE_DEGREES, HIGHEST_DEGREE))
        columns = observed(_products(self.tables, degrees), self.x)
        columns *= self.root_weight
        columns /= np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300
        self.columns.extend(columns)
        explained = ((columns @ self.axes[: self.taken].T) ** 2).sum(axis=1)
        self.unexplained = np.append(self.unexplained, (columns**2).sum(axis=1) - explained)
        self.costs = np.append(self.costs, [_naming_cost(term) for term in new])
        self.terms += new
        self.seen.update(new)

    def take(self, candidate: int) -> Array:
        """Add a candidate to the model, and return the unit vector that it adds to the model's span."""
        axis, before = self.columns.each[candidate], self.axes[: self.taken]
        for _ in range(2):  # once leaves rounding of the size of what was removed
            axis = axis - (before @ axis) @ before
        axis /= np.linalg.norm(axis)
        self.axes[self.taken] = axis
        self.taken += 1
        self.unexplained -= (self.columns @ axis) ** 2
        self._add(_neighbours(self.terms[candidate], (1, 2, -1)))
        self.operations += 20 * len(self.terms) * len(axis) + 3e6 + 5e4 * len(self.tables) ** 1.5
        return axis

    def best(self, residual: Array, freedom: int) -> int:
        """The candidate that gains the most likelihood for its cost, or -1 if none is independent of the model."""
        usable = self.unexplained > 1e-9
        along = ((self.columns @ residual) ** 2).sum(axis=1)
        share = along / np.where(usable, self.unexplained, np.inf) / (residual**2).sum()
        gain = -freedom / 2 * np.log(np.maximum(1 - share, 1e-12))
        # While much is left to explain, a term's gain is mostly luck, in proportion to its size.
        merit = np.log(gain + 1e-300) - PREFERENCE * self.costs
        return int(merit.argmax()) if usable.any() else -1


class _DecayPrior:
    """The negative log posterior of the prior of `decaying`, and its gradient.

    A term's log deviation is linear in the point: a rate for each input times its degree, a power of the degrees'
    factorials, and a power of the number of ways to order them. The last entry is the log of the noise.
    """

    def __init__(self, x: Array, y: Array, weight: Array, terms: Array) -> None:
        root_weight = np.sqrt(weight)[:, None]
        self.terms, self.count = terms, len(x)
        self.axes, self.columns = np.linalg.qr(basis(x, terms).T * root_weight)
        self.y = self.axes.T @ (y * root_weight)
        self.beyond = self.count > len(terms)  # whether part of the rows' space is out of the terms' reach
        self.unreachable = (y * root_weight - self.axes @ self.y) * self.beyond
        factorials = LOG_FACTORIALS[terms].sum(axis=1)
        self.design = np.column_stack([terms, -factorials, LOG_FACTORIALS[terms.sum(axis=1)] - factorials])

    @staticmethod
    def usual(inputs: int) -> Array:
        return np.append(np.full(inputs, -1.0), [0.4, 0.0])

    @staticmethod
    def cost(point: Array) -> Callable[[Term], float]:
        *rates, power = np.maximum([*-point[:-3], point[-3]], 0.05).tolist()
        factorials = (power * LOG_FACTORIALS).tolist()
        return lambda term: sum(rate * degree + factorials[degree] for rate, degree in zip(rates, term) if degree)

    def _solve(self, point: Array) -> tuple[Array, float, Array, Array, Array, Array]:
        """With K = G G^T + noise^2 I = R^T R, factor [G^T; noise I] = [upper; lower] R, which spares squaring G."""
        deviations = np.exp(self.design @ point[:-1])
        noise = np.exp(point[-1]) + LEAST_NOISE * deviations.max()
        rank = len(self.columns)
        both, triangle = np.linalg.qr(np.vstack([(self.columns * deviations).T, noise * np.eye(rank)]))
        whitened = np.linalg.solve(triangle.T, self.y)
        return deviations, noise, both[:-rank], both[-rank:], triangle, whitened

    def _variance(self, whitened: Array, noise: float) -> Array:
        return ((whitened**2).sum(axis=0) + (self.unreachable**2).sum(axis=0) / noise**2) / self.count + 1e-300

    def __call__(self, point: Array) -> tuple[float, Array]:
        if not (self.design @ point[:-1]).max() < 100:
            return np.inf, 0 * point
        deviations, noise, upper, _, triangle, whitened = self._solve(point)
        variance = self._variance(whitened, noise)
        value = self.count / 2 * np.log(variance).mean() + np.log(np.abs(triangle.diagonal())).sum()
        value += (self.count - len(triangle)) * np.log(noise)
        by_terms = (upper**2).sum(axis=1) - ((upper @ whitened) ** 2 / variance).mean(axis=1)
        by_noise = -by_terms.sum()  # scaling the noise and all deviations alike changes nothing
        free = np.exp(point[-1]) / noise
        by_terms[deviations.argmax()] += by_noise * (1 - free)
        spreads = np.append(np.full(self.terms.shape[1], 2.0), [0.4, 0.4])
        excess = (point[:-1] - self.usual(self.terms.shape[1])) / spreads
        heavy = np.hypot(1, excess)
        return value + heavy.sum(), np.append(by_terms @ self.design + excess / heavy / spreads, by_noise * free)

    def expansion(self, point: Array, operations: float, rng: "np.random.Generator") -> Expansion:
        deviations, noise, upper, lower, _, whitened = self._solve(point)
        rest = self.axes @ lower
        residual = -noise * rest @ whitened - self.unreachable
        smoother = Smoother(
            residual, noise**2 * self._variance(whitened, noise), self.axes if self.beyond else None, rest
        )
        # A draw from the prior, less what the rows would make of it, is a draw from the posterior.
        draws, errors = rng.standard_normal((SAMPLES, len(upper))), rng.standard_normal((SAMPLES, len(lower)))
        samples = (draws - (draws @ upper + errors @ lower) @ upper.T) * deviations / noise
        return Expansion(
            self.terms, deviations[:, None] * (upper @ whitened), samples, smoother, len(point), operations
        )
