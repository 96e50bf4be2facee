"""A small problem with a known answer, and builds that take hundredths of a second."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import mlsurrogate as ms

HERE = Path(__file__).parent


def inputs(rows, seed=0, low=0.1, high=0.9):
    return np.random.default_rng(seed).uniform(low, high, (rows, 3))


def truth(x):
    """The third input has no effect. A polynomial meets this at once."""
    return np.sin(3 * x[:, 0]) + x[:, 1] ** 2


def front(x):
    """The third input has no effect. This takes the whole search, and stacks win it."""
    return np.tanh(6 * (x[:, 0] - x[:, 1] ** 2 - 0.2)) + x[:, 1] / (1 + 3 * x[:, 0] ** 2)


def two_outputs(x):
    return np.column_stack([truth(x), 1000 * (x[:, 0] - x[:, 2] ** 2)])


def side(x):
    """Two classes of about equal size, parted by a curve."""
    return truth(x) > 1.1


X, NEW = inputs(160), inputs(200, seed=1, low=0.15, high=0.85)
Y = truth(X)


def small(width=1, kind=ms.Regressor, **settings):
    """An estimator with a given network and trainer, whose result owes nothing to the search."""
    return kind(**{"layers": [5, width], "trainer": ms.LevenbergMarquardt(iterations=30), **settings})


def small_classifier(classes=2, **settings):
    return small(classes, ms.Classifier, **settings)


def error(predicted, true):
    """The worst output's RMSE / std."""
    assert np.shape(predicted) == np.shape(true)
    return np.max(np.sqrt(np.mean((predicted - true) ** 2, axis=0)) / np.std(true, axis=0))


def members(model):
    """Those of all heads, with the members that read only some inputs unwrapped."""
    return [getattr(member, "member", member) for head in model.model_.heads for member in head.members]


def python(code, *arguments, **options):
    """Run code in a new interpreter that can import this module."""
    preamble = f"import sys; sys.path.insert(0, {str(HERE)!r})\n"
    command = [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300, **options})
