"""Builds with `fidelity=`, beside the same builds on the fine runs alone, and SMT's MFK.

    python benchmarks/fidelity.py
    python benchmarks/fidelity.py --coarse noise --no-peers       a coarse level that tells nothing
    python benchmarks/fidelity.py --apart --only borehole         no fine run has a coarse twin

The functions are the pairs of mf2 with two inputs or more. Each gets four fine runs and twenty coarse ones an input, on
Latin hypercubes, and the coarse ones include the fine points. Errors and ratios are those of gradients.py. MFK runs
with two kernels, and the better is picked on the test rows.
"""

import argparse
import warnings
import zlib

import timing  # noqa: F401  # isort: skip

import mf2
import numpy as np
from gradients import TEST_ROWS, draw, error, from_smt, function_named, honesty, mean_ratio, ours

FUNCTIONS = [
    "bohachevsky", "booth", "branin", "currin", "himmelblau", "six_hump_camelback", "park91a", "park91b", "hartmann6",
    "borehole",
]  # fmt: skip
FINE_RUNS, COARSE_RUNS = 4, 20  # an input


def problem(name, seed, apart=False, coarse="own"):
    """The runs with their values and levels, and new rows with their fine values."""
    function = function_named(name)
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    fine = draw(function, FINE_RUNS * function.inputs, rng)
    new = draw(function, TEST_ROWS, rng)
    shared = fine[:0] if apart else fine
    cheap = np.vstack([draw(function, COARSE_RUNS * function.inputs - len(shared), rng), shared])
    y = function.values(fine)
    values = {
        "own": getattr(mf2, name).low(cheap),
        "noise": rng.normal(y.mean(), y.std(), len(cheap)),
        "unrelated": np.sin((cheap - fine.mean(axis=0)) / fine.std(axis=0) @ rng.normal(size=function.inputs) / 2),
    }[coarse]
    level = np.repeat([0, 1], [len(cheap), len(fine)])
    return np.vstack([cheap, fine]), np.append(values, y), level, new, function.values(new)


def mfk(x, y, level, new, seed):
    from smt.applications.mfk import MFK

    for kernel in ("squar_exp", "matern52"):
        model = MFK(
            theta0=[0.1] * x.shape[1], corr=kernel, n_start=3, hyper_opt="Cobyla", print_global=False, seed=seed
        )
        model.set_training_values(x[level == 0], y[level == 0], name=0)
        model.set_training_values(x[level == 1], y[level == 1])
        yield from_smt(model, new)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=FUNCTIONS, metavar="FUNCTION")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--coarse", choices=["own", "noise", "unrelated"], default="own")
    parser.add_argument("--apart", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # peers stop at their limits, and new rows may lie outside the ranges
    print(f"{'':<20}{'ours':>9}{'reported':>9}{'covered':>9}{'fine':>9}{'' if options.no_peers else 'MFK':>9}")
    own, plain, theirs = [], [], []
    for name in options.only:
        for seed in range(options.seeds):
            x, y, level, new, truth = problem(name, seed, options.apart, options.coarse)
            own.append(ours(x, y, new, truth, seed, fidelity=level))
            plain.append(ours(x[level == 1], y[level == 1], new, truth, seed))
            found = f"{own[-1].error:>9.1e}{own[-1].reported:>8.2g}x{own[-1].covered:>9.0%}{plain[-1].error:>9.1e}"
            if not options.no_peers:
                theirs.append(min(error(each, truth) for each in mfk(x, y, level, new, seed)))
                found += f"{theirs[-1]:>9.1e}"
            print(f"{name:<20}{found}", flush=True)
    errors = [result.error for result in own]
    print(f"\n{mean_ratio([result.error for result in plain], errors):.2f}x lower error than from the fine runs alone")
    if theirs:
        print(f"{mean_ratio(theirs, errors):.2f}x lower error than MFK")
    print(f"With fidelity: {honesty(own)}\nFine runs alone: {honesty(plain)}")


if __name__ == "__main__":
    main()
