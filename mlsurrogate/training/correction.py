"""A fine level of fidelity as a multiple of a coarse one plus a polynomial, under a prior that the coarse one gives.

Two solvers of one problem differ in much the same terms as they are made of. So each coefficient of the correction has
a prior deviation like the size of that term in an expansion of the coarse level. They also differ as if the inputs were
a little shifted and stretched (the space mapping of Bandler and others, 1994). To first order that adds multiples of
the coarse level's slopes, which are polynomials in the same terms. Three numbers are left to tune, so a handful of
fine runs is enough.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebmulx

from ..core.arrays import Array
from .polynomial import SAMPLES, Expansion
from .smoother import Smoother

POWERS = (0.6, 1.0, 1.4)  # of the coarse terms' sizes
MAPPINGS = (-2.0, -1.0, 0.0, 1.0, 2.0)  # the log of the size of the space mapping, beside that of those terms
NOISES = 10.0 ** np.arange(-18, 2.1, 0.5)  # as shares of the prior's variance
TAPER = 5.0  # the degree from which terms fade, since higher ones explode just beyond the runs
STRETCH = 1.7  # brings an input that runs from -1 to 1 to a deviation of 1
CHOICES = 3.0  # nats


def priors(coarse: Expansion) -> list[tuple[Array, float]]:
    """Roots (terms, q) of covariances for the coefficients, each with the nats by which it is unusual."""
    deviations = coarse.samples.std(axis=0) * np.sqrt(coarse.smoother.noise[0])
    taper = np.exp(-((coarse.terms.max(axis=1) / TAPER) ** 2)) * coarse.terms.any(axis=1)
    sizes = np.hypot(coarse.coefficients[:, 0], deviations) * taper
    tangents = _tangents(coarse.terms, coarse.coefficients[:, 0] * taper)
    return [
        (np.hstack([np.diag(_unit(sizes**power)), _unit(tangents) * np.exp(mapping)]), _rarity(power, mapping))
        for power in POWERS
        for mapping in MAPPINGS
    ]


def corrected(
    terms: Array, columns: Array, y: Array, weight: Array, priors: list[tuple[Array, float]], rng: "np.random.Generator"
) -> Expansion:
    """Fit under the likeliest of the priors. Of the terms' `columns` (n, p), the first and the last have none."""
    root_weight = np.sqrt(weight)[:, None]
    columns, y = columns * root_weight, y * root_weight
    free = columns[:, [0, -1]]
    to_free = np.linalg.pinv(free)
    axes = np.linalg.qr(free)[0]
    left = y - axes @ (axes.T @ y)
    projected = columns[:, :-1] - axes @ (axes.T @ columns[:, :-1])
    regressions = [_Regression(projected @ root, left, root, rarity) for root, rarity in priors]
    best = min(regressions, key=lambda regression: regression.misfit)

    def coefficients(factors: Array, targets: Array) -> Array:
        found = np.vstack([best.root @ factors, np.zeros((1, factors.shape[1]))])
        found[[0, -1]] += to_free @ (targets - columns @ found)
        return found

    gains = best.turn.T * (best.sizes / (best.sizes**2 + best.noise))
    # A draw from the prior, less what the rows would make of it, is a draw from the posterior.
    draws = rng.standard_normal((best.root.shape[1], SAMPLES)) / np.sqrt(best.noise)
    errors = rng.standard_normal((len(y), SAMPLES))
    draws -= gains @ (best.sizes[:, None] * (best.turn @ draws) - best.axes.T @ errors)
    rest = best.axes * np.sqrt(best.noise / (best.sizes**2 + best.noise))
    hat = np.hstack([axes, best.axes]) if best.beyond else None
    smoother = Smoother(-rest @ (rest.T @ left) - best.unreachable, np.array([best.variance * best.noise]), hat, rest)
    operations = 30.0 * len(priors) * columns.size * (len(terms) + min(columns.shape))
    mean = coefficients(gains @ (best.axes.T @ left), y)
    return Expansion(terms, mean, coefficients(draws, errors).T, smoother, CHOICES, operations)


class _Regression:
    """Regression on columns whose factors are standard normal, with the likeliest noise."""

    def __init__(self, columns: Array, y: Array, root: Array, rarity: float) -> None:
        self.root = root
        freedom = len(y) - 2
        axes, sizes, turn = np.linalg.svd(columns, full_matrices=False)
        rank = min(freedom, int((sizes > 1e-13 * sizes[0]).sum()))
        self.axes, self.sizes, self.turn = axes[:, :rank], sizes[:rank], turn[:rank]
        self.beyond = rank < freedom  # whether part of the rows' space is out of the columns' reach
        along = self.axes.T @ y
        self.unreachable = (y - self.axes @ along) * self.beyond
        spreads = self.sizes[:, None] ** 2 + NOISES
        variances = ((along**2 / spreads).sum(axis=0) + (self.unreachable**2).sum() / NOISES) / freedom + 1e-300
        misfits = (freedom * np.log(variances) + np.log(spreads).sum(axis=0) + (freedom - rank) * np.log(NOISES)) / 2
        misfits += np.maximum(np.log(NOISES / 1e-6), 0) / 8  # a few rows cannot tell noise from detail
        i = np.flatnonzero(misfits <= misfits.min() + 0.1)[-1]
        self.misfit, self.noise, self.variance = misfits[i] + rarity, NOISES[i], variances[i]


def _rarity(power: float, mapping: float) -> float:
    return ((power - 1) / 0.3) ** 2 / 2 + (mapping / 1.5) ** 2 / 2


def _unit(values: Array) -> Array:
    return values / (np.linalg.norm(values) + 1e-300)


def _tangents(terms: Array, coefficients: Array) -> Array:
    """The coefficients (terms, 2 d) of the slope along each input, and of that times the input."""
    places = {tuple(term): i for i, term in enumerate(terms.tolist())}
    found = np.zeros((len(terms), terms.shape[1], 2))
    for i, j in zip(*np.nonzero(terms)):
        slope = chebder(np.eye(terms[i, j] + 1)[-1] * coefficients[i])
        for kind, series in enumerate((slope, STRETCH * chebmulx(slope))):
            for degree, value in enumerate(series):
                place = places.get((*terms[i, :j], degree, *terms[i, j + 1 :]))
                if place:  # the constant has no prior
                    found[place, j, kind] += value
    return found.reshape(len(terms), -1)
