"""Recipes: the ways to get a member from some rows. Each is a small immutable record.

Training returns the member, and the recipe by which to go on from it. This file has what all share, and the recipes
that are solved outright; `stacks.py` has those that descend.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from ..core.arrays import Array
from ..model import Member, Polynomial, Process, Stack, Sum
from ..training import Samples, polynomial, process
from ..training.process import Covariance
from ..training.ridge import ridge
from ..training.smoother import Smoother
from . import work as costs
from .tuning import Tuning

FIRST_ROWS = 400  # on which polynomials and processes are compared
LINEAR_ROWS = 5000
EXACT_ROWS = 2000  # up to which a Gaussian process has a centre at each row
INDUCING_ROWS = 12_000
INDUCING_CENTRES = 1000
EVALUATIONS = 25  # of the likelihood, that tuning usually takes
REPEAT_JITTER = 1e-10
MOST_TERMS = 400
EXPANSION_ROWS = 20_000
EXPANSION_SLOPES = 5000  # observations, up to which slopes join the values
BALANCINGS = 3


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a recipe gets. It may use just the first of the rows, which are shuffled."""

    samples: Samples
    watched: Samples | None  # the rows that it holds out, for a trainer that stops early
    warps: Array  # which of the inputs may be warped
    work: float
    groups: int  # that the rows form
    repeats: bool  # whether many rows repeat others, or nearly
    cap: float  # on links
    all_inputs: bool  # whether each input must stay connected
    enough: float  # the normalized training error at which to stop
    deadline: float
    rng: "np.random.Generator"
    tuning: Tuning
    gpu_id: int | None = None
    fed: tuple[int, ...] = ()  # the inputs that are a coarser level's prediction
    coarse_runs: Array | None = None  # some runs of that level, as rows like those of the samples


@dataclass(frozen=True, eq=False)
class Outcome:
    member: Member
    recipe: "Recipe"  # by which to go on
    rows: int  # that it was trained on; here and in the recipes, each slope counts as one
    work: float
    reason: str  # why training has ended, if more work would not help
    smoother: Smoother | None = None
    choices: float = 0.0  # the nats of chance that went into what the smoother holds fixed


@dataclass(frozen=True, eq=False)
class Recipe:
    has_coarse_prior: ClassVar[bool] = False

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        """The least work that gives a telling fit."""
        raise NotImplementedError

    def train(self, lesson: Lesson) -> Outcome:
        raise NotImplementedError

    def formula_for(self, outputs: int) -> bool:
        """Whether its outcomes have a smoother."""
        return True

    def of_inputs(self, kept: Array) -> "Recipe":
        """For just the inputs at these positions."""
        return self


@dataclass(frozen=True, eq=False)
class Linear(Recipe):
    """Ridge regression. For classes it fits the indicators."""

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        return costs.ridge(min(rows, LINEAR_ROWS), inputs)

    def train(self, lesson: Lesson) -> Outcome:
        samples = lesson.samples.first(LINEAR_ROWS)
        fits = []

        def solved(samples: Samples) -> Smoother:
            fits.append(ridge(samples, lesson.rng))
            return fits[-1][-1]

        solve_balanced(solved, samples)
        network, draws, smoother = fits[-1]
        member = Stack.measured(network, samples.x, draws)
        work = len(fits) * costs.ridge(samples.observations, samples.x.shape[1])
        return Outcome(member, self, samples.observations, work, "solved", smoother.by_row(samples.slopes))


@dataclass(frozen=True, eq=False)
class Expansion(Recipe):
    """A polynomial: with `terms` just those, else sparse or decaying."""

    decaying: bool = False
    terms: Array | None = None
    rows: int = FIRST_ROWS  # at most

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        return costs.operations((3e6 if self.decaying else 1e6) * min(rows, self.rows))

    def train(self, lesson: Lesson) -> Outcome:
        samples = lesson.samples.first(min(self.rows, EXPANSION_ROWS))
        samples = samples.first(max(len(samples), EXPANSION_SLOPES))
        centre, reach = polynomial.box(samples.x)
        count = samples.observations
        fits = []

        def solved(recipe: Expansion, samples: Samples) -> Smoother:
            fits.append(recipe._fit((samples.points - centre) / reach, samples, lesson))
            return fits[-1].smoother

        if samples.slopes is not None:  # a first guess at their weights, from how a fit to the values misses them
            values = solved(Expansion(), replace(samples, slopes=None))
            predicted = polynomial.basis((samples.points[len(samples) :] - centre) / reach, fits[0].terms).T
            misses = (predicted @ fits[0].coefficients - samples.slopes.y) * samples.weights[
                len(samples) :, None
            ] ** 0.5
            leverage = np.append(values.leverage, np.zeros(len(misses)))
            samples = samples.under(samples.slopes.balanced(np.vstack([values.residual, misses]), leverage).balance)
        solve_balanced(partial(solved, self), samples)
        fit = fits[-1]
        member = Polynomial(centre, reach, fit.terms, fit.coefficients, fit.samples, fit.smoother.noise)
        cut_short = costs.operations(fit.operations) > lesson.work and not self.decaying and self.terms is None
        choices = fit.choices * _share_of_values(fit.smoother.leverage, len(samples))
        choices *= lesson.tuning.hyperparameter_nats if self.decaying else count / max(count - len(fit.terms), 1)
        most = min(lesson.samples.observations, EXPANSION_ROWS, max(len(lesson.samples), EXPANSION_SLOPES))
        reason = "" if cut_short or count < most else "solved"
        work = costs.operations(sum(each.operations for each in fits))
        return Outcome(member, self, count, work, reason, fit.smoother.by_row(samples.slopes), choices)

    def _fit(self, x: Array, samples: Samples, lesson: Lesson) -> polynomial.Expansion:
        y, weight = samples.targets, samples.weights
        operations = lesson.work / costs.operations(1)
        most = int(min(MOST_TERMS, lesson.cap / y.shape[1]))
        if self.terms is not None:
            return polynomial.least_squares(x, y, weight, self.terms, lesson.rng)
        if self.decaying:
            count = min(most, max((operations / 500) ** (1 / 3), operations / 500 / len(x) ** 2), 6 * len(x))
            return polynomial.decaying(x, y, weight, int(max(count, 2)), lesson.rng)
        return polynomial.sparse(x, y, weight, most, operations, lesson.enough, lesson.rng, lesson.all_inputs)


@dataclass(frozen=True, eq=False)
class Kriging(Recipe):
    """A Gaussian process. Its hyperparameters are tuned on as many of its rows as the work affords."""

    kernel: str = "gaussian"
    product: bool = False
    warp: bool = False
    trend: bool = False  # linear; else constant
    base: Polynomial | None = None  # whose terms are the trend instead; their coefficients are fitted anew
    choices: float = 0.0  # that went into those terms
    start: Covariance | None = None
    rows: int = FIRST_ROWS  # at most

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        tuning = EVALUATIONS * costs.likelihood(min(rows, 60 + 12 * inputs), inputs, self.product)
        return tuning + costs.SOLVE * costs.likelihood(min(rows, self.rows, EXACT_ROWS), inputs, self.product)

    def of_inputs(self, kept: Array) -> "Recipe":
        return replace(self, start=self.start and self.start.of_inputs(kept), base=None, choices=0.0)

    def train(self, lesson: Lesson) -> Outcome:
        if lesson.fed and self.base is None and not self.trend:
            return replace(self, base=_linear_trend(lesson.samples, lesson.fed)).train(lesson)
        count, inputs = lesson.samples.observations, lesson.samples.x.shape[1]
        most = int(min(count, self.rows, EXACT_ROWS, max(lesson.cap / (inputs + lesson.samples.y.shape[1]) - 2, 3)))

        def affordable(work: float) -> int:
            sizes = np.geomspace(min(most, 60 + 12 * inputs), most, 30).round()
            return int(sizes[np.maximum((costs.likelihood(sizes, inputs, self.product) <= work).sum() - 1, 0)])

        tuning_rows = affordable(0.6 * lesson.work / EVALUATIONS)
        some = lesson.samples.first(most).thinned(tuning_rows)
        each = costs.likelihood(tuning_rows, inputs, self.product)
        allowed = int(np.clip(lesson.work / each, EVALUATIONS, 4 * EVALUATIONS))
        covariance, used = process.tune(self._first(lesson), *self._arrays(some), allowed, some.slopes)

        rows = most
        inducing = (
            rows == EXACT_ROWS and min(len(lesson.samples), self.rows) > 1.5 * rows and covariance.nugget > 1e-6
        )  # more rows average noise, but add no detail
        if inducing:
            samples = lesson.samples.take(slice(min(self.rows, INDUCING_ROWS)))
            solution = process.solve_inducing(covariance, *self._arrays(samples), INDUCING_CENTRES)
        else:
            samples = lesson.samples.first(rows)
            solution = process.solve(covariance, *self._arrays(samples), samples.slopes)
        member = self._member(covariance, samples, solution)
        seen = samples.observations
        work = used * each + costs.SOLVE * costs.likelihood(rows, inputs, self.product) * (1 + inducing * seen / 8000)
        choices = lesson.tuning.hyperparameter_nats * (1 + self.product + self.warp) * inputs * tuning_rows / seen
        choices *= _share_of_values(solution.leverage, len(samples))
        reason = "solved" if tuning_rows == count and used < allowed else ""
        return Outcome(
            member,
            replace(self, start=covariance),
            seen,
            float(work),
            reason,
            solution.smoother.by_row(samples.slopes),
            choices + self.choices,
        )

    def _first(self, lesson: Lesson) -> Covariance:
        first = self.start or Covariance.first_guess(self.kernel, len(lesson.warps), self.product)
        rates = np.where(first.rates == 0, 1e-3 * (self.warp & lesson.warps), first.rates)
        jitter = REPEAT_JITTER if lesson.repeats else 0.0
        return replace(first, rates=rates, nugget=max(first.nugget, 1e-12), jitter=jitter)

    def _arrays(self, samples: Samples) -> tuple[Array, Array, Array, Array]:
        """The rows, and the targets, weights and trend of the observations. The nuggets weigh the slopes."""
        if self.base is None:
            trend = process.trend_columns(samples.points, self.trend)
        else:
            trend = polynomial.basis((samples.points - self.base.centre) / self.base.reach, self.base.terms).T
        return samples.x, samples.targets, samples.under(np.ones(samples.x.shape[1])).weights, trend

    def _member(self, covariance: Covariance, samples: Samples, solution: process.Solution) -> Member:
        solved = Process.solved(covariance, samples.x, solution, samples.slopes)
        if self.base is None:
            return solved
        trend = replace(self.base, coefficients=solution.coefficients, samples=self.base.samples[:0])
        return Sum((trend, replace(solved, coefficients=0 * solution.coefficients[:1])))


def _linear_trend(samples: Samples, inputs: tuple[int, ...]) -> Polynomial:
    """The terms of a trend along these inputs, without their coefficients."""
    count = samples.x.shape[1]
    terms = np.vstack([np.zeros(count, dtype=int), np.eye(count, dtype=int)[list(inputs)]])
    none = np.empty((0, len(terms)))
    return Polynomial(np.zeros(count), np.ones(count), terms, none.T, none, np.zeros(samples.y.shape[1]))


def solve_balanced(solve: Callable[[Samples], Smoother], samples: Samples) -> None:
    """Solve, and again for as long as the fit shows that the slopes deserve other weights."""
    for _ in range(BALANCINGS):
        smoother, slopes = solve(samples), samples.slopes
        if slopes is None:
            return
        balance = slopes.balanced(smoother.residual, smoother.leverage).balance
        if np.abs(np.log(balance / slopes.balance))[slopes.inputs].mean() < np.log(3):
            return
        samples = samples.under(balance)


def _share_of_values(leverage: Array, values: int) -> float:
    """The part that the values have in a fit's choices. Slopes have the rest, as far as the fit heeds them."""
    if values == len(leverage):
        return 1.0
    return float(np.clip(leverage[:values].sum() / (leverage.sum() + 1e-300), values / len(leverage), 1))
