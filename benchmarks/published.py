"""The functions of UQTestFuns, beside scikit-learn's Gaussian process, libKriging and OpenTURNS' sparse chaos.

    python benchmarks/published.py --jobs 8                       every function with one output, at both sizes
    python benchmarks/published.py --only Borehole Ishigami --size few --effort fast
    python benchmarks/published.py --set "without=('sparse',)" link_price=0.02     other numbers for the search

Rows are drawn from each function's own input distributions, and a function of any dimension gets five inputs.
"few" is ten runs an input, and at least 20. "many" is fifty an input, from 100 to 400.

A ratio is the best peer's test error over ours. We get the raw columns and no settings. Each peer runs with logs of the
wide-ranging columns and with logs of all positive ones, and the best of all those runs is picked on the test rows.
"""

import argparse
import ast
import math
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import timing  # noqa: F401  # isort: skip

import numpy as np
import peers
import uqtestfuns
from accuracy import EFFORTS, Result, measure, ours

from mlsurrogate.search import tuning

PEERS = ["gp", "libkriging-gauss", "libkriging-matern", "chaos"]
SIZES = {"few": lambda inputs: max(10 * inputs, 20), "many": lambda inputs: min(max(50 * inputs, 100), 400)}
FREE_DIMENSION = 5
TEST_ROWS = 1000
LOST = 1.5  # a problem is lost when our error is this many times the peer's
LARGEST_RATIO = 100  # in the mean, so that no one problem decides it


class Comparison(NamedTuple):
    own: Result
    peer: Result

    @property
    def ratio(self):
        return self.peer.error / self.own.error


def names(**filters):
    return [name.removesuffix("()") for name in uqtestfuns.list_functions(tabulate=False, **filters)]


def draw(name, size):
    """A problem in the layout of problems.py. It is the same on every run, whichever others are chosen."""
    function = uqtestfuns.create(name, FREE_DIMENSION if name in names(input_dimension="M") else None)
    rng = np.random.default_rng(zlib.crc32(f"{name}-{size}".encode()))
    problem = {"task": "regression"}
    for part, rows in (("train", SIZES[size](function.input_dimension)), ("test", TEST_ROWS)):
        x = function.prob_input.get_sample(rows, rng)
        problem[f"x_{part}"] = x
        problem[f"y_{part}"] = np.reshape(function(x), (rows, 1))
    return problem


def peer_result(name, problem, peer, all_logs):
    try:
        error, seconds = measure(problem, peers.predictions, peer, problem, all_logs)
    except (RuntimeError, np.linalg.LinAlgError):  # a singular kernel matrix
        return Result(name, peer, math.inf, 0.0)
    return Result(name, peer, error if math.isfinite(error) else math.inf, seconds)


def compare(name, draw, size, effort, seed):
    """None if the rows that were drawn leave nothing to learn or to judge."""
    problem = draw(name, size)
    if not all(np.isfinite(y).all() and np.ptp(y) > 0 for y in (problem["y_train"], problem["y_test"])):
        return None
    error, seconds = measure(problem, ours, effort, problem, seed)
    own = Result(name, effort, error if math.isfinite(error) else math.inf, seconds)
    others = [peer_result(name, problem, peer, all_logs) for peer in PEERS for all_logs in (False, True)]
    return Comparison(own, min(others, key=lambda result: result.error))


def show(comparison):
    own, peer = comparison
    print(
        f"{own.problem:<26}{own.error:>9.1e}{own.seconds:>9.1f}   {peer.method:<18}{peer.error:>9.1e}"
        f"{peer.seconds:>9.1f}{comparison.ratio:>12.2f}x",
        flush=True,
    )


def capped_ratios(comparisons):
    return np.clip([comparison.ratio for comparison in comparisons], 1 / LARGEST_RATIO, LARGEST_RATIO)


def summarize(comparisons):
    ratios = capped_ratios(comparisons)
    worst = min(comparisons, key=lambda comparison: comparison.ratio)
    seconds = sum(comparison.own.seconds for comparison in comparisons)
    print(
        f"{len(ratios)} functions in {seconds:.0f} s: "
        f"geometric mean {geometric_mean(ratios):.2f}x, median {np.median(ratios):.2f}x, "
        f"{np.mean(ratios < 1 / LOST):.0%} lost by over {LOST}x, worst {worst.ratio:.2f}x ({worst.own.problem})"
    )


def draw_ratios(by_size, path):
    """For each size, the ratios of all functions in rising order, capped as in the mean."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    axes = Figure(figsize=(7.5, 3.6), layout="constrained").subplots()
    for size, comparisons in by_size.items():
        ratios = np.sort(capped_ratios(comparisons))
        label = f"{size} runs: geometric mean {geometric_mean(ratios):.1f} over {len(ratios)} functions"
        axes.plot(np.linspace(0, 100, len(ratios)), ratios, "o-", markersize=4, label=label)
    axes.axhline(1, color="0.3", linewidth=1)
    axes.set(yscale="log", xlabel="Functions, from mlsurrogate's worst to its best (%)")
    axes.set_ylabel("Best peer's error / mlsurrogate's")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(lambda ratio, _: f"≥ {ratio:g}" if ratio == LARGEST_RATIO else f"{ratio:g}")
    axes.yaxis.set_minor_formatter("")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.figure.savefig(path, dpi=130)


def tune(assignments):
    pairs = (assignment.split("=", 1) for assignment in assignments)
    tuning.TUNED = replace(tuning.TUNED, **{name: ast.literal_eval(value) for name, value in pairs})


def main(description, known, draw):
    """The command line for the functions named in `known`, whose problems come from `draw(name, size)`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", metavar="FUNCTION")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--effort", choices=EFFORTS, default="standard")
    parser.add_argument("--seed", type=int, default=0, help="of our builds")
    parser.add_argument("--jobs", type=int, default=1, help="functions to run at once")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="fields of search/tuning.py")
    parser.add_argument("--picture", help="a .png or .svg of the ratios")
    options = parser.parse_args()
    chosen = options.only or known
    if not set(chosen) <= set(known):
        parser.error(f"the functions are: {', '.join(known)}")
    by_size = {}
    with ProcessPoolExecutor(options.jobs, initializer=tune, initargs=(options.set,)) as pool:
        for size in options.size:
            print(f"\n{size:<26}{'error':>9}{'seconds':>9}   {'best peer':<18}{'error':>9}{'seconds':>9}{'ratio':>13}")
            comparisons = []
            run = partial(compare, draw=draw, size=size, effort=options.effort, seed=options.seed)
            for name, comparison in zip(chosen, pool.map(run, chosen)):
                if comparison is None:
                    print(f"{name:<26}left out: its values are constant or not finite")
                else:
                    show(comparison)
                    comparisons.append(comparison)
            if comparisons:
                summarize(comparisons)
                by_size[size] = comparisons
    if options.picture:
        draw_ratios(by_size, options.picture)


if __name__ == "__main__":
    main(__doc__, names(output_dimension=1), draw)
