"""Sparse and decaying polynomials against known coefficients and dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import central_differences

from mlsurrogate.training import polynomial

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (25, 2))
Y = np.column_stack([np.exp(X[:, 0] * X[:, 1]), np.sin(2 * X[:, 0])])
WEIGHT = 10 ** RNG.uniform(-1, 1, 25)
POINT = np.array([-0.7, -1.2, 0.3, 0.1, -4.0])


def design(x, terms):
    return np.cos(terms * np.arccos(x)[:, None]).prod(axis=2)


def up_to(degree):
    return np.array([(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)])


def sparse(x, y, most=100, **options):
    return polynomial.sparse(x, y[:, None], np.ones(len(x)), most, np.inf, 0.0, np.random.default_rng(0), **options)


def test_the_basis_is_of_chebyshev_products():
    terms = np.array([[0, 0], [1, 0], [3, 2], [0, 40]])
    assert_allclose(polynomial.basis(X, terms).T, design(X, terms), atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_terms_among_twenty_inputs_are_recovered_from_eighty_rows(seed):
    terms = np.zeros((6, 20), dtype=int)
    terms[[1, 2, 3, 3, 4, 5, 5], [2, 7, 2, 11, 19, 7, 15]] = [1, 2, 1, 1, 3, 2, 1]
    coefficients = [0.5, 2.0, -1.0, 0.7, 0.3, 0.01]
    x = np.random.default_rng(seed).uniform(-1, 1, (80, 20))
    fit = sparse(x, design(x, terms) @ coefficients)
    found = dict(zip(map(tuple, fit.terms), fit.coefficients[:, 0]))
    assert found == pytest.approx(dict(zip(map(tuple, terms), coefficients)), abs=1e-8)


def test_noise_earns_no_term():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (200, 5))
    fit = sparse(x, x[:, 3] + rng.normal(0, 0.1, 200))
    assert fit.terms.tolist() == [[0] * 5, [0, 0, 0, 1, 0]]
    assert np.sqrt(fit.smoother.noise) == pytest.approx(0.1, rel=0.15)


def test_the_terms_keep_to_their_limit_also_where_every_input_must_have_one():
    x = np.random.default_rng(2).uniform(-1, 1, (100, 4))
    y = np.exp(x[:, 0] + x[:, 1])
    free, whole = sparse(x, y, 9), sparse(x, y, 9, all_inputs=True)
    assert max(len(free.terms), len(whole.terms)) == 9
    assert free.terms.any(axis=0).tolist() == [True, True, False, False]
    assert whole.terms.any(axis=0).all()


def test_given_terms_get_weighted_least_squares_and_samples_of_its_covariance(monkeypatch):
    monkeypatch.setattr(polynomial, "SAMPLES", 20_000)
    fit = polynomial.least_squares(X, Y, WEIGHT, up_to(2), np.random.default_rng(0))
    columns = design(X, up_to(2))
    covariance = np.linalg.inv(columns.T * WEIGHT @ columns)
    assert_allclose(fit.coefficients, covariance @ (columns.T * WEIGHT) @ Y, atol=1e-8)
    assert_allclose(np.cov(fit.samples.T), covariance, atol=0.04 * covariance.max())


@pytest.mark.parametrize("degree", [3, 7], ids=["more rows", "more terms"])
def test_the_decaying_prior_has_its_gradient(degree):
    prior = polynomial._DecayPrior(X, Y, WEIGHT, up_to(degree))
    assert_allclose(prior(POINT)[1], central_differences(lambda point: prior(point)[0], POINT), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("degree", [3, 7], ids=["more rows", "more terms"])
def test_the_decaying_prior_gives_the_bayesian_linear_model(degree, monkeypatch):
    monkeypatch.setattr(polynomial, "SAMPLES", 20_000)
    prior = polynomial._DecayPrior(X, Y, WEIGHT, up_to(degree))
    fit, columns = prior.expansion(POINT, 0, np.random.default_rng(0)), design(X, up_to(degree))
    penalties = np.exp(2 * (POINT[-1] - prior.design @ POINT[:-1]))
    covariance = np.linalg.inv(columns.T * WEIGHT @ columns + np.diag(penalties))
    assert_allclose(fit.coefficients, covariance @ (columns.T * WEIGHT) @ Y, atol=1e-7)
    assert_allclose(fit.samples.var(axis=0), covariance.diagonal(), rtol=0.05)


def test_decaying_terms_meet_an_analytic_function_from_few_rows():
    def analytic(x):
        return np.exp(x[:, :1] + 0.2 * x[:, 1:])

    x, new = np.random.default_rng(3).uniform(-1, 1, (2, 60, 2))
    fit = polynomial.decaying(x, analytic(x), np.ones(60), 150, np.random.default_rng(0))
    assert_allclose(design(new, fit.terms) @ fit.coefficients, analytic(new), atol=1e-5)
    assert fit.terms[:, 0].max() > fit.terms[:, 1].max()
