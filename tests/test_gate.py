"""Default builds on problems of many kinds: none may get clearly less accurate, larger, or less honest.

A failure prints the measured row. To see all of them, run `pytest tests/test_gate.py -rP`.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import mlsurrogate as ms

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

TEST_ROWS = 1000
NEGLIGIBLE = 1e-6  # of the spread: below it, a report need not tell one error from another


class Figures(NamedTuple):
    error: float  # RMSE / std on new rows, or the share of wrong labels
    links: int
    optimism: float  # the error on new rows over the reported one
    pessimism: float  # the reverse
    uncovered: float  # the share of new values outside the 90% intervals
    flagged: float  # the share of new rows for which the model does not answer


# The most that each figure may be. They leave room for another seed, since another BLAS acts like one.
# fmt: off
BOUNDS = {
    #                      error  links  optimism  pessimism  uncovered  flagged
    "power_law":   (    1.0e-02,   400,        8,         5,       0.3,    0.02),
    "polynomial":  (    1.5e-01,  5000,        3,         3,       0.3,    0.02),
    "additive":    (    6.0e-02,  5000,        3,        10,       0.3,    0.02),
    "oscillation": (    1.2e-01,  5000,        3,        12,       0.3,    0.02),
    "bump":        (    2.0e-02,  1000,        3,         8,      0.35,    0.02),
    "ridge":       (    5.0e-05,   400,        3,         8,       0.3,    0.02),
    "kink":        (    6.0e-03,   400,       15,         3,       0.3,    0.02),
    "noisy":       (    2.8e-01,  1500,      1.3,       1.3,      0.16,    0.02),
    "few_rows":    (    5.0e-03,   400,        5,        15,       0.6,    0.02),
    "grid":        (    1.0e-02,  3000,        4,        10,       0.4,    0.02),
    "field":       (    3.0e-04,  2000,        3,        10,       0.3,    0.02),
    "classes":     (    6.5e-02, 40000,        4,         3,         0,    0.02),
}
# fmt: on


def scattered(rows, inputs, function, noise=0.0):
    """Rows from the unit cube. The new ones lie within the ranges of the others."""

    def make(rng):
        x = rng.random((rows, inputs))
        new = rng.uniform(x.min(axis=0), x.max(axis=0), (TEST_ROWS, inputs))
        y, wanted = function(x), function(new)
        if noise:
            y = y + rng.normal(0, noise, y.shape)
            wanted = wanted + rng.normal(0, noise, wanted.shape)
        return x, y, new, wanted

    return make


def power_law(rng):
    def drag(x):
        return 3e-4 * x[:, 0] ** 1.8 * np.sqrt(x[:, 1]) / (x[:, 2] + 0.1 * x[:, 1])

    u, _, new, _ = scattered(80, 3, np.copy)(rng)
    x, new = 10 ** (u * [1, 3, 2]), 10 ** (new * [1, 3, 2])
    return x, drag(x), new, drag(new)


def grid(rng):
    def lift(x):
        return np.tanh(2 * x[:, 0] - x[:, 1]) * (1 + x[:, 2] ** 2) + np.sin(3 * x[:, 1])

    x = np.array(list(itertools.product(*(np.linspace(0, 1, levels) for levels in (7, 6, 4)))))
    new = rng.random((TEST_ROWS, 3))
    return x, lift(x), new, lift(new)


def polynomial(x):
    a, b, c, d = (2 * x - 1).T
    return a**3 - 2 * a * b + b**2 * c + 0.5 * d


def additive(x):
    return np.sin(5 * x[:, 0]) + np.exp(x[:, 1]) + 4 * (x[:, 2] - 0.4) ** 2 + np.log(0.3 + x[:, 3]) + x[:, 4]


def decays(x):
    t = np.linspace(0, 1, 50)
    return (1 + x[:, :1]) * np.exp(-(1 + 2 * x[:, 1:]) * t) * np.cos(6 * t)


def rings(x):
    return np.digitize(np.hypot(x[:, 0] - 0.5, x[:, 1] - 0.4), [0.25, 0.45])


PROBLEMS = {
    "power_law": power_law,
    "polynomial": scattered(60, 4, polynomial),
    "additive": scattered(70, 5, additive),
    "oscillation": scattered(120, 2, lambda x: np.sin(9 * x[:, 0]) * np.cos(6 * x[:, 1])),
    "bump": scattered(100, 2, lambda x: np.exp(-20 * ((x - [0.4, 0.6]) ** 2).sum(axis=1)) + 0.3 * x[:, 0]),
    "ridge": scattered(100, 8, lambda x: np.tanh((x - 0.5) @ [2, -1.5, 1, 0.7, -0.5, 0.3, 0, 0])),
    "kink": scattered(150, 2, lambda x: np.abs(x[:, 0] - 0.3 - 0.4 * x[:, 1]) + 0.2 * x[:, 1]),
    "noisy": scattered(250, 4, lambda x: np.sin(4 * x[:, 0] * x[:, 1]) + x[:, 2], noise=0.1),
    "few_rows": scattered(15, 1, lambda x: x[:, 0] * np.sin(7 * x[:, 0])),
    "grid": grid,
    "field": scattered(40, 2, decays),
    "classes": scattered(300, 2, rings),
}


def measure(name, seed=0):
    x, y, new, wanted = PROBLEMS[name](np.random.default_rng(0))
    classes = y.dtype.kind == "i"
    model = (ms.Classifier if classes else ms.Regressor)(effort="fast", seed=seed).fit(x, y)
    answered = ~model.out_of_sample(new).inputs.any(axis=1)
    got = model.predict(new)
    if classes:
        error = np.mean(got != wanted)
        found = max(np.mean((got != wanted)[answered]), 1 / len(x))
        reported = max(model.report_.overall, 1 / len(x))
        uncovered = 0.0
    else:
        spread = np.sqrt(np.mean(wanted.var(axis=0)))
        error = rms(got - wanted) / spread
        slack = NEGLIGIBLE * spread
        found = max(rms((got - wanted)[answered]), slack)
        reported = max(rms(model.report_.rmse), slack)
        low, high = model.predict_interval(new, coverage=0.9)
        uncovered = np.mean(((wanted < low - slack) | (wanted > high + slack))[answered])
    return Figures(error, model.n_links_, found / reported, reported / found, uncovered, np.mean(~answered))


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_default_build_stays_within_its_bounds(name):
    measured, bounds = measure(name), Figures(*BOUNDS[name])
    shown = ", ".join(f"{key} {value:.3g}" for key, value in measured._asdict().items())
    print(f"{name}: {shown}")
    over = [f"{key} over {most:g}" for key, value, most in zip(Figures._fields, measured, bounds) if not value <= most]
    assert not over, f"{name} has {' and '.join(over)}. Measured: {shown}"
