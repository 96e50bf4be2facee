"""Builds with `gradients=`, beside the same builds on the values alone, JENN, and SMT's GEKPLS.

    python benchmarks/gradients.py
    python benchmarks/gradients.py --only Borehole Ishigami --seeds 1 --noise 0.1 --no-peers

The functions are from UQTestFuns and mf2. Each gets five runs an input on a Latin hypercube, and its gradients by
fourth-order differences. An error is the RMSE on new rows over their standard deviation. Each peer runs in two
settings, and the better is picked on the test rows. Errors count as at least 1e-6, and ratios as at most 1000.
"""

import argparse
import contextlib
import io
import time
import warnings
import zlib
from statistics import geometric_mean
from typing import NamedTuple

import timing  # noqa: F401  # isort: skip

import mf2
import numpy as np
import uqtestfuns
from accuracy import FLOOR
from published import FREE_DIMENSION, names
from scipy.stats import qmc

import mlsurrogate as ms

FUNCTIONS = [
    "Franke1", "Ishigami", "DetteExp", "park91a", "hartmann6", "OTLCircuit", "Piston", "Borehole", "RobotArm",
    "WingWeight", "Welch20D",
]  # fmt: skip
RUNS_AN_INPUT = 5
TEST_ROWS = 2000
LARGEST_RATIO = 1000


class Function(NamedTuple):
    inputs: int
    physical: object  # from the unit cube to rows of inputs
    values: object


def function_named(name):
    if hasattr(mf2, name):
        own = getattr(mf2, name)
        return Function(own.ndim, lambda unit: own.l_bound + unit * (own.u_bound - own.l_bound), own.high)
    own = uqtestfuns.create(name, FREE_DIMENSION if name in names(input_dimension="M") else None)
    marginals = own.prob_input.marginals
    return Function(len(marginals), lambda unit: np.column_stack([m.icdf(u) for m, u in zip(marginals, unit.T)]), own)


def draw(function, count, rng):
    """A Latin hypercube that keeps off the very ends, so that differences stay inside."""
    return function.physical(1e-3 + 0.998 * qmc.LatinHypercube(function.inputs, seed=rng).random(count))


def differences(f, x):
    steps = np.diag(1e-4 * x.std(axis=0))
    return np.transpose([(8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * h.sum()) for h in steps])


def error(predicted, truth):
    found = np.sqrt(np.mean((np.ravel(predicted) - truth) ** 2)) / truth.std()
    return max(float(found), FLOOR) if np.isfinite(found) else np.inf


class Judged(NamedTuple):
    error: float
    reported: float  # the report's RMSE over that on the new rows which are not flagged
    covered: float  # the share of those within the 90% intervals
    seconds: float


def ours(x, y, new, truth, seed, **keywords):
    started = time.process_time()
    model = ms.Regressor(seed=seed).fit(x, y, **keywords)
    seconds = time.process_time() - started
    predicted = model.predict(new)
    low, high = model.predict_interval(new)
    inside = ~model.out_of_sample(new).inputs.any(axis=1)
    rmse = np.sqrt(np.mean((predicted - truth)[inside] ** 2))
    covered = np.mean(((low <= truth) & (truth <= high))[inside])
    return Judged(error(predicted, truth), model.report_.rmse[0] / rmse, covered, seconds)


def jenn(x, y, gradients, new, seed):
    from jenn import NeuralNet

    for width in (12, 24):
        model = NeuralNet([x.shape[1], width, width, 1])
        model.fit(x.T, y[None], gradients.T[None], is_normalize=True, alpha=0.02, max_iter=3000, random_state=seed)
        yield model.predict(new.T)


def from_smt(model, new):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            model.train()
    except (ValueError, np.linalg.LinAlgError):  # as where a gradient is zero
        return np.full(len(new), np.nan)
    return model.predict_values(new)


def gekpls(x, y, gradients, new, seed):
    from smt.surrogate_models import GEKPLS

    limits = np.column_stack([np.minimum(x.min(axis=0), new.min(axis=0)), np.maximum(x.max(axis=0), new.max(axis=0))])
    for count in (2, min(x.shape[1], 4)):
        options = {"n_comp": count, "extra_points": count if count > 2 else 1, "theta0": [0.01] * count, "n_start": 3}
        model = GEKPLS(xlimits=limits, hyper_opt="Cobyla", print_global=False, seed=seed, **options)
        model.set_training_values(x, y)
        for j, column in enumerate(gradients.T):
            model.set_training_derivatives(x, column[:, None], j)
        yield from_smt(model, new)


def problem(name, seed, noise=0.0):
    """The runs with their values and gradients, and new rows with their values."""
    function = function_named(name)
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    x = draw(function, RUNS_AN_INPUT * function.inputs, rng)
    new = draw(function, TEST_ROWS, rng)
    gradients = differences(function.values, x)
    gradients += noise * np.sqrt(np.mean(gradients**2, axis=0)) * rng.standard_normal(x.shape)
    return x, function.values(x), gradients, new, function.values(new)


def mean_ratio(theirs, own):
    return geometric_mean(np.clip(np.divide(theirs, own), 1 / LARGEST_RATIO, LARGEST_RATIO))


def honesty(results):
    reported = np.array([result.reported for result in results])
    return (
        f"reported / true error {np.median(reported):.2f} (median), under a half in {np.mean(reported < 0.5):.0%}; "
        f"90% intervals cover {np.mean([result.covered for result in results]):.0%}; "
        f"{np.mean([result.seconds for result in results]):.1f} s a build"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=FUNCTIONS, metavar="FUNCTION")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--noise", type=float, default=0.0, help="on the gradients, as a share of each input's RMS")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # peers stop at their limits, and new rows may lie outside the ranges
    peers = [] if options.no_peers else [jenn, gekpls]
    print(f"{'':<16}{'ours':>9}{'reported':>9}{'covered':>9}{'values':>9}", *(f"{p.__name__:>8}" for p in peers))
    own, plain, best = [], [], []
    for name in options.only:
        for seed in range(options.seeds):
            x, y, gradients, new, truth = problem(name, seed, options.noise)
            own.append(ours(x, y, new, truth, seed, gradients=gradients))
            plain.append(ours(x, y, new, truth, seed))
            errors = [min(error(each, truth) for each in peer(x, y, gradients, new, seed)) for peer in peers]
            best.append(min(errors, default=np.inf))
            found = f"{own[-1].error:>9.1e}{own[-1].reported:>8.2g}x{own[-1].covered:>9.0%}{plain[-1].error:>9.1e}"
            print(f"{name:<16}{found}", *(f"{each:>8.1e}" for each in errors), flush=True)
    errors = [result.error for result in own]
    print(f"\n{mean_ratio([result.error for result in plain], errors):.1f}x lower error than from the values alone")
    if peers:
        print(f"{mean_ratio(best, errors):.1f}x lower error than the better peer")
    print(f"With gradients: {honesty(own)}\nValues alone: {honesty(plain)}")


if __name__ == "__main__":
    main()
