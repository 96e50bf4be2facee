"""Leaving rows out by formula, against fits that are really made without them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import COVARIANCES, kriging, trend

from mlsurrogate.training import Samples, polynomial, process
from mlsurrogate.training.ridge import ridge

ROWS = 36
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (ROWS, 3))
Y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1], X[:, 1] * X[:, 2] + X[:, 0]]) + RNG.normal(0, 0.3, (ROWS, 2))
GROUPS = {
    "rows": np.arange(ROWS),
    "fours": np.arange(ROWS) % 9,
    "uneven": RNG.permutation(np.repeat([0, 1, 2, 5, -1], [1, 2, 14, 9, 10])),
}
WEIGHTS = {"even": np.ones(ROWS), "weighted": 10 ** RNG.uniform(-1, 1, ROWS)}

pytestmark = [
    pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS),
    pytest.mark.parametrize("weight", WEIGHTS.values(), ids=WEIGHTS),
]


def assert_equals_refits(smoother, groups, weight, refit):
    """`refit` gives the mean at the rows that it is told to leave out, and its variance for a noise of 1."""
    residuals, variances = smoother.left_out(groups)
    assert np.isnan(residuals[groups < 0]).all()
    for out in (groups == group for group in np.unique(groups[groups >= 0])):
        mean, variance = refit(out)
        assert_allclose(residuals[out] / np.sqrt(weight[out, None]), mean - Y[out], atol=1e-6)
        assert_allclose(variances[out] / weight[out, None], np.outer(variance, smoother.noise), rtol=1e-5)


def penalized(columns, penalties, weight):
    def refit(out):
        kept = columns[~out].T * weight[~out]
        covariance = np.linalg.inv(kept @ columns[~out] + np.diag(penalties))
        return columns[out] @ covariance @ kept @ Y[~out], (columns[out] @ covariance * columns[out]).sum(axis=1)

    return refit


def up_to(degree):
    return np.array([term for term in np.ndindex((degree + 1,) * 3) if sum(term) <= degree])


def test_ridge(groups, weight):
    network, _, smoother = ridge(Samples(X, Y, weight[:, None]), np.random.default_rng(0))
    # At the minimum, the residuals pull on a slope as hard as the penalty does.
    penalty = (X[:, 0] * weight) @ (Y - network(X))[:, 0] / network.matrices()[0][0, 0]
    assert_equals_refits(smoother, groups, weight, penalized(trend(X, True), [0, *[penalty] * 3], weight))


def test_a_polynomial_of_given_terms(groups, weight):
    fit = polynomial.least_squares(X, Y, weight, up_to(2), np.random.default_rng(0))
    assert_equals_refits(fit.smoother, groups, weight, penalized(polynomial.basis(X, fit.terms).T, [0] * 10, weight))


@pytest.mark.parametrize("degree", [2, 5], ids=["more rows", "more terms"])
def test_a_decaying_polynomial(groups, weight, degree):
    prior, point = polynomial._DecayPrior(X, Y, weight, up_to(degree)), np.array([-0.5, -1, -1.5, 0.3, 0.1, -3])
    fit = prior.expansion(point, 0, np.random.default_rng(0))
    penalties = np.exp(2 * (point[-1] - prior.design @ point[:-1]))
    assert_equals_refits(fit.smoother, groups, weight, penalized(polynomial.basis(X, fit.terms).T, penalties, weight))


@pytest.mark.parametrize(("name", "linear"), [("gaussian", False), ("matern32 product warp", True)])
def test_a_process(groups, weight, name, linear):
    solution = process.solve(COVARIANCES[name], X, Y, weight, trend(X, linear))

    def refit(out):
        mean, share = kriging(COVARIANCES[name], X[~out], Y[~out], solution.nuggets[~out], linear, X[out])
        return mean, share / (solution.nuggets * weight)[0]

    assert_equals_refits(solution.smoother, groups, weight, refit)


def test_a_process_on_inducing_centres(groups, weight):
    """Its weights sum to 0, and their penalty is the process's own norm."""
    covariance = COVARIANCES["matern52"]
    solution = process.solve_inducing(covariance, X, Y, weight, trend(X, False), 8)
    between = covariance.between(covariance.scaled(X), solution.centres)
    contrasts = np.vstack([np.eye(7), -np.ones(7)])
    sizes, axes = np.linalg.eigh(contrasts.T @ between[:8] @ contrasts)
    columns = np.column_stack([np.ones(ROWS), between @ contrasts @ axes])
    penalties = [0, *(-between[:8].mean() * covariance.nugget * sizes)]
    assert_equals_refits(solution.smoother, groups, weight, penalized(columns, penalties, weight))
