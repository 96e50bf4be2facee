"""Gaussian processes against the textbook's dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import COVARIANCES, central_differences, kernel, kriging, restricted_likelihood, trend

from mlsurrogate.model import Process
from mlsurrogate.training import process
from mlsurrogate.training.process import Covariance

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-1.7, 1.7, (30, 3)), RNG.uniform(-2.5, 2.5, (20, 3))
Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1] * X[:, 2], 5 + 3 * np.abs(X[:, 0])])
WEIGHT = 10 ** RNG.uniform(-1, 1, 30)

every_covariance = pytest.mark.parametrize("covariance", COVARIANCES.values(), ids=COVARIANCES)
either_trend = pytest.mark.parametrize("linear", [False, True], ids=["constant", "linear"])
weighted_or_not = pytest.mark.parametrize("weight", [np.ones(30), WEIGHT], ids=["even", "weighted"])


def nuggets(covariance, x, weight):
    return covariance.nugget * (1 - kernel(covariance, x, x).mean()) / weight


def fitted(x, y, kernel_name="gaussian", product=False):
    ones, guess = np.ones((len(x), 1)), Covariance.first_guess(kernel_name, x.shape[1], product)
    covariance, _ = process.tune(guess, x, y, ones[:, 0], ones, 100)
    solution = process.solve(covariance, x, y, ones[:, 0], ones)
    return Process.solved(covariance, x, solution), solution


@every_covariance
@either_trend
@weighted_or_not
def test_the_mean_and_the_variance_are_those_of_universal_kriging(covariance, linear, weight):
    member = Process.solved(covariance, X, process.solve(covariance, X, Y, weight, trend(X, linear)))
    noise, rows = nuggets(covariance, X, weight), np.vstack([NEW, X[:3]])
    mean, share = kriging(covariance, X, Y, noise, linear, rows)
    amplitudes, _ = restricted_likelihood(covariance, X, Y, noise, linear)
    assert_allclose(member.moments(rows)[0], mean, atol=1e-7)
    assert_allclose(member.moments(rows)[1], np.outer(share, amplitudes), rtol=1e-6)


@every_covariance
@either_trend
def test_the_likelihood_is_the_restricted_one_and_has_its_gradient(covariance, linear):
    posterior = process._Likelihood(covariance, X, process._Rows(Y, WEIGHT, trend(X, linear)))
    start = posterior.first_point()
    in_use = np.concatenate([[True] * 3, covariance.rates != 0, [covariance.shares is not None] * 3, [True]])
    moved = start + in_use * np.linspace(-0.4, 0.5, len(start))

    def beyond_the_textbook(point):
        own = posterior.covariance(point)
        expected = restricted_likelihood(own, X, Y, nuggets(own, X, WEIGHT), linear)[1]
        return posterior(point)[0] - posterior._prior(point)[0] - expected

    assert beyond_the_textbook(moved) == pytest.approx(beyond_the_textbook(start), abs=1e-6)
    slopes, measured = posterior(moved)[1], central_differences(lambda point: posterior(point)[0], moved)
    assert_allclose(slopes[in_use], measured[in_use], rtol=1e-4, atol=1e-5)
    assert not slopes[3:6][covariance.rates == 0].any()


def test_tuning_finds_the_length_scales_and_the_noise_of_a_drawn_process():
    rng = np.random.default_rng(1)
    x, true = rng.uniform(-1.7, 1.7, (200, 3)), Covariance("matern52", np.array([1.2, 0.4, 0.0]), np.zeros(3))
    y = np.linalg.cholesky(kernel(true, x, x) + 0.05**2 * np.eye(200)) @ rng.normal(size=(200, 4))
    member, solution = fitted(x, y, "matern52")
    assert_allclose(member.covariance.scales, true.scales, rtol=0.15, atol=0.02)
    assert_allclose(np.sqrt(solution.smoother.noise), 0.05, rtol=0.2)


def test_smooth_rows_without_noise_are_met_to_many_digits():
    x, new = np.linspace(-1.7, 1.7, 20)[:, None], np.linspace(-1.7, 1.7, 101)[:, None]
    assert_allclose(fitted(x, np.sin(2 * x))[0](new), np.sin(2 * new), atol=1e-6)


@pytest.mark.parametrize("product", [False, True])
def test_rows_that_repeat_exactly_do_no_harm(product):
    x = np.tile(np.random.default_rng(2).uniform(-1.7, 1.7, (40, 2)), (2, 1))
    member, _ = fitted(x, np.sin(x[:, :1]) + x[:, 1:] ** 2, product=product)
    new = NEW[:, :2] / 2
    assert_allclose(member(new), np.sin(new[:, :1]) + new[:, 1:] ** 2, atol=1e-3)


@every_covariance
@either_trend
def test_with_every_row_as_an_inducing_centre_the_mean_is_the_exact_one(covariance, linear):
    solution = process.solve_inducing(covariance, X, Y, WEIGHT, trend(X, linear), len(X))
    mean, _ = kriging(covariance, X, Y, nuggets(covariance, X, WEIGHT), linear, NEW)
    assert_allclose(Process.solved(covariance, X, solution)(NEW), mean, atol=1e-5)


def test_a_few_inducing_centres_average_the_noise_of_all_rows_and_know_what_is_left():
    rng = np.random.default_rng(3)
    x, new = rng.uniform(-1.7, 1.7, (3000, 2)), rng.uniform(-1.7, 1.7, (500, 2))
    y = np.sin(x[:, :1] * x[:, 1:]) + rng.normal(0, 0.1, (3000, 1))
    few, _ = fitted(x[:100], y[:100])
    solution = process.solve_inducing(few.covariance, x, y, np.ones(3000), trend(x, False), 100)
    mean, variance = Process.solved(few.covariance, x, solution).moments(new)
    missed, missed_by_few = (np.sqrt(np.mean((p - np.sin(new[:, :1] * new[:, 1:])) ** 2)) for p in (mean, few(new)))
    assert missed < 0.3 * missed_by_few
    assert np.sqrt(solution.smoother.noise) == pytest.approx(0.1, rel=0.05)
    assert 1 / 3 < np.sqrt(variance.mean()) / missed < 3
