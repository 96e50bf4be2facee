"""Long and wide data beside a scikit-learn peer: python benchmarks/sizes.py CASE

One case a process, so that the peak of memory is its own. That peak includes the data.
"""

import argparse
import resource
import time
import warnings
from functools import partial

import timing  # noqa: F401  # isort: skip

import numpy as np
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.neural_network import MLPRegressor

import mlsurrogate as ms

COLUMNS = 20_000


def long(rng, rows):
    x = rng.random((rows + 5000, 10))
    a, b, c, d, e, f, g, h, i, j = x.T
    y = np.sin(3 * a * b) + np.exp(-c * d) * e + np.log(1 + f + g**2) + h * i / (1 + j)
    return x, y, rows, MLPRegressor(random_state=0)


def wide(rng, telling, shift):
    labels = rng.integers(5, size=1800)
    x = rng.standard_normal((len(labels), COLUMNS))
    x[:, :telling] += shift * rng.standard_normal((5, telling))[labels]
    return x, labels, 800, RidgeClassifierCV(np.logspace(0, 7, 15))


def field(rng, linear):
    x, t = rng.random((700, 6)), np.linspace(0, 1, COLUMNS)
    if linear:
        y = x @ rng.standard_normal((6, COLUMNS)) + 0.035 * rng.standard_normal((len(x), COLUMNS))
    else:
        a, b, c, d, e, f = x.T[..., None]
        y = a * np.sin(6 * t * (1 + b) + c) * np.exp(-t * d) + e * t ** (1 + f)
    return x, y, 500, RidgeCV(np.logspace(-4, 3, 15))


CASES = {
    "million": partial(long, rows=10**6),
    "hundred-thousand": partial(long, rows=10**5),
    "few-matter": partial(wide, telling=30, shift=0.8),
    "all-matter": partial(wide, telling=COLUMNS, shift=0.055),
    "curves": partial(field, linear=False),
    "planes": partial(field, linear=True),
}


def measure(model, x, y, rows):
    started = time.process_time()
    model.fit(x[:rows], y[:rows])
    seconds, predicted, true = time.process_time() - started, model.predict(x[rows:]), y[rows:]
    if y.dtype.kind == "i":
        return f"{np.mean(predicted != true):.3g} wrong, {seconds:.0f} s"
    return f"error {np.sqrt(np.mean((predicted - true) ** 2) / true.var(axis=0).mean()):.3g}, {seconds:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--seed", type=int, default=0, help="of our build")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ms.OutOfSampleWarning)
    x, y, rows, peer = CASES[options.case](np.random.default_rng(0))
    kind = ms.Classifier if y.dtype.kind == "i" else ms.Regressor
    ours = measure(kind(effort=options.effort, seed=options.seed), x, y, rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{options.case}: {ours}, {peak:.1f} GB; {type(peer).__name__}: {measure(peer, x, y, rows)}")


if __name__ == "__main__":
    main()
