"""CasADi's own derivatives of the exported function are the library's, and IPOPT finds an optimum with them."""

import sys

import casadi
import numpy as np
import pytest
from exported import CASES, assert_agrees, case_of
from numpy.testing import assert_allclose

import mlsurrogate as ms
from mlsurrogate.export import to_casadi


@pytest.mark.parametrize("name", CASES)
def test_values_slopes_and_flags_equal_the_librarys(name):
    model, x = case_of(name)
    given = casadi.MX.sym("x", x.shape[1])
    y, status = to_casadi(model, status=True)(given)
    both = casadi.Function("both", [given], [y, casadi.jacobian(y, given), status])
    values, slopes, flags = (np.array([part.full() for part in parts]) for parts in zip(*map(both, x)))
    slopes[np.isnan(values[..., 0])] = np.nan  # CasADi gives a constant the slope 0, even if it is NaN
    assert_agrees(model, x, values[..., 0], slopes, flags.ravel())


@pytest.mark.parametrize("name", ["members", "bent", "field"])
def test_second_derivatives_match_differences_also_on_the_centres_of_a_process(name):
    model, x = case_of(name)
    given = casadi.SX.sym("x", x.shape[1])
    second = casadi.Function("second", [given], [casadi.hessian(casadi.sum1(to_casadi(model)(given)), given)[0]])
    for row in x[[0, 1, 2, -5, -4, -3, -2, -1]]:
        steps = 1e-7 * np.eye(len(row))
        measured = (model.jacobian(row + steps) - model.jacobian(row - steps)).sum(axis=1) / 2e-7
        assert_allclose(second(row).full(), measured, rtol=1e-4, atol=1e-5)


def test_ipopt_finds_a_known_optimum():
    x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    y = (x[:, 0] - 1) ** 2 + 2 * (x[:, 1] - 1) ** 2
    model = ms.Regressor(layers=[8, 1], trainer=ms.LevenbergMarquardt(100)).fit(x, y)
    given = casadi.MX.sym("x", 2)
    problem = {"x": given, "f": to_casadi(model)(given), "g": casadi.sum1(given)}
    solver = casadi.nlpsol("solver", "ipopt", problem, {"ipopt": {"print_level": 0, "sb": "yes"}, "print_time": False})
    found = solver(x0=[-1, 1], lbx=x.min(axis=0), ubx=x.max(axis=0), ubg=0.5)["x"].full().ravel()
    assert solver.stats()["success"] and solver.stats()["iter_count"] < 15
    assert_allclose(found, [0, 0.5], atol=2e-3)
    assert abs(np.diff(model.jacobian(found)[0])) < 1e-6  # the gradient is normal to the constraint


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "casadi", None)
    with pytest.raises(ImportError, match="pip install casadi"):
        to_casadi(case_of("bent")[0])
