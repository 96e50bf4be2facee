"""The minimiser of hyperparameters, on functions whose minimum is known."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

from mlsurrogate.training.bfgs import BACKTRACKS, minimize


def valley(point):
    return rosen(point), rosen_der(point)


def test_it_follows_a_curved_valley_to_its_end():
    point, used = minimize(valley, np.array([-1.2, 1.0]), 200, 1e-14)
    assert_allclose(point, 1, atol=1e-5)
    assert used < 100


def test_it_solves_an_ill_conditioned_quadratic_in_a_few_steps_for_each_number():
    rng = np.random.default_rng(0)
    turn, centre = np.linalg.qr(rng.normal(size=(8, 8)))[0], rng.normal(size=8)
    hessian = turn * np.logspace(0, 3, 8) @ turn.T
    point, _ = minimize(
        lambda p: ((p - centre) @ hessian @ (p - centre) / 2, hessian @ (p - centre)), 0 * centre, 80, 0
    )
    assert_allclose(point, centre, atol=1e-4)


def test_it_counts_its_evaluations_and_returns_a_better_point_when_they_run_out():
    values = []

    def counted(point):
        values.append(rosen(point))
        return valley(point)

    point, used = minimize(counted, np.array([-1.2, 1.0]), 10, 0)
    assert 10 <= used == len(values) < 10 + BACKTRACKS
    assert rosen(point) == min(values) < values[0]


def test_it_backs_away_from_where_there_is_no_value():
    def walled(point):
        return (np.inf, 0 * point) if point[0] <= 0 else (10 * point[0] - np.log(point[0]), 10 - 1 / point)

    assert_allclose(minimize(walled, np.array([0.9]), 100, 1e-12)[0], 0.1, atol=1e-5)
    assert_array_equal(minimize(walled, np.array([-1.0]), 100, 0)[0], -1)
