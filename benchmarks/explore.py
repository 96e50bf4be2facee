"""`explore` beside the smallest one-shot design that reaches the same error, on functions of UQTestFuns.

    python benchmarks/explore.py [--only Piston Franke1] [--seeds 0 1 2] [--effort fast]

The rival is `ms.design` with a default build, and is told its true error: its size goes down in steps of 12% from the
study's until two steps in a row miss the target, or else up until one meets it. Inputs are even over their ranges, or
over the middle 99.8% of a distribution without ends. Seconds are CPU time.
"""

import argparse
import time
import warnings
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

import timing  # noqa: F401  # isort: skip

import numpy as np
import uqtestfuns

import mlsurrogate as ms

FUNCTIONS = ["LimNonPoly", "Ishigami", "Friedman6D", "OTLCircuit", "Piston", "Borehole", "WingWeight", "Welch20D"]
TARGETS = (1e-2, 1e-3)
LADDER = np.unique(np.rint(6 * 1.12 ** np.arange(45)).astype(int)).tolist()
MOST_RUNS = 400
TEST_ROWS = 5000
TIMED = range(80, 121)  # rounds are timed at about 100 runs
PAUSE = 0.1  # seconds between two runs that mark a new round


class Outcome(NamedTuple):
    ratio: float  # the study's runs over the rival's
    excess: float  # its true error over the target
    seconds: list[float]  # of each timed round


class Problem:
    def __init__(self, name):
        self.name = name
        self.function = uqtestfuns.create(name)
        ends = [
            marginal.icdf(np.array([0.0, 1.0] if marginal.distribution == "uniform" else [0.001, 0.999]))
            for marginal in self.function.prob_input.marginals
        ]
        self.inputs = [ms.Column(f"x{j}", phys_bounds_mode=own) for j, own in enumerate(ends)]
        self.x = np.random.default_rng(0).uniform(*np.transpose(ends), (TEST_ROWS, len(ends)))
        self.one_shot_errors = {}  # which the targets share

    def error(self, model):
        return float(ms.analysis.error_table(model, self.x, self.function(self.x)).error[0])

    def one_shot_error(self, count, settings):
        key = count, str(settings)
        if key not in self.one_shot_errors:
            x = ms.design(self.inputs, count, settings["seed"]).values
            self.one_shot_errors[key] = self.error(
                ms.Regressor(inputs=self.inputs, **settings).fit(x, self.function(x))
            )
        return self.one_shot_errors[key]

    def smallest_design(self, target, start, settings):
        def suffices(rung):
            return rung >= 0 and self.one_shot_error(LADDER[rung], settings) <= target

        first = int(np.searchsorted(LADDER, start, side="right")) - 1
        rung = first + 1
        while lower := next((step for step in (1, 2) if suffices(rung - step)), 0):
            rung -= lower
        while rung > first and rung < len(LADDER) - 1 and not suffices(rung):
            rung += 1
        return LADDER[rung]

    def compare(self, target, settings):
        clock = []

        def simulate(run):
            clock.append(time.process_time())
            return self.function(np.array([list(run.values())]))[0]

        study = ms.explore(simulate, self.inputs, target, MOST_RUNS, **settings)
        pauses = enumerate(np.diff([*clock, time.process_time()]), 1)
        seconds = [pause for runs, pause in pauses if runs in TIMED and pause > PAUSE]
        error = self.error(study.model)
        rival = self.smallest_design(target, len(clock), settings)
        print(
            f"{self.name:<20}{settings['seed']:>4}{target:>8.0e}{len(clock):>6}{rival:>10}{len(clock) / rival:>7.2f}"
            f"{study.error:>10.1e}{error:>10.1e}  {study.reason:<14}",
            *(f"{pause:.1f}" for pause in seconds),
            flush=True,
        )
        return Outcome(len(clock) / rival, error / target, seconds)


def summarize(target, outcomes):
    ratios = [outcome.ratio for outcome in outcomes]
    honest = sum(outcome.excess < 2 for outcome in outcomes)
    print(
        f"{target:.0e}: {geometric_mean(ratios):.2f} of the runs, at worst {max(ratios):.2f}; the true error is "
        f"{geometric_mean(outcome.excess for outcome in outcomes):.2f} of the target, and under twice the target in "
        f"{honest} of {len(outcomes)}"
    )
    if seconds := [pause for outcome in outcomes for pause in outcome.seconds]:
        print(f"  a round at about 100 runs: mean {np.mean(seconds):.1f} s, longest {max(seconds):.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=FUNCTIONS, metavar="FUNCTION")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--effort", help="of every build on both sides; by default each side's own")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ms.OutOfSampleWarning)  # small designs miss the extremes of an output
    effort = {"effort": options.effort} if options.effort else {}
    print("function            seed  target  runs  one-shot  ratio    tested      true  stopped        seconds a round")
    outcomes = {target: [] for target in TARGETS}
    for seed, problem, target in product(options.seeds, map(Problem, options.only), TARGETS):
        outcomes[target].append(problem.compare(target, {"seed": seed, **effort}))
    for target, own in outcomes.items():
        summarize(target, own)


if __name__ == "__main__":
    main()
