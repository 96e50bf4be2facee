"""Recipes: the ways to get a member from some rows. Each is a small immutable record.

Training returns the member, and the recipe by which to go on from it. This file has what all share, and the recipes
that are solved outright; `stacks.py` has those that descend.
"""

from dataclasses import dataclass, replace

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

    def arrays(self, rows: int) -> tuple[Array, Array, Array]:
        """x, y and the weights of the first rows."""
        part = self.samples.take(slice(rows))
        return part.x, part.y, np.ones(len(part)) if part.weight is None else part.weight[:, 0]


@dataclass(frozen=True, eq=False)
class Outcome:
    member: Member
    recipe: "Recipe"  # by which to go on
    rows: int  # that it was trained on
    work: float
    reason: str  # why training has ended, if more work would not help
    smoother: Smoother | None = None
    choices: float = 0.0  # the nats of chance that went into what the smoother holds fixed


@dataclass(frozen=True, eq=False)
class Recipe:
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
        samples = lesson.samples.take(slice(LINEAR_ROWS))
        network, draws, smoother = ridge(samples, lesson.rng)
        work = costs.ridge(*samples.x.shape)
        return Outcome(Stack.measured(network, samples.x, draws), self, len(samples), work, "solved", smoother)


@dataclass(frozen=True, eq=False)
class Expansion(Recipe):
    """A polynomial: with `terms` just those, else sparse or decaying."""

    decaying: bool = False
    terms: Array | None = None
    rows: int = FIRST_ROWS  # at most

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        return costs.operations((3e6 if self.decaying else 1e6) * min(rows, self.rows))

    def train(self, lesson: Lesson) -> Outcome:
        operations = lesson.work / costs.operations(1)
        x, y, weight = lesson.arrays(min(self.rows, EXPANSION_ROWS))
        centre, reach = polynomial.box(x)
        boxed, most = (x - centre) / reach, int(min(MOST_TERMS, lesson.cap / y.shape[1]))
        if self.terms is not None:
            fit = polynomial.least_squares(boxed, y, weight, self.terms, lesson.rng)
        elif self.decaying:
            count = min(most, max((operations / 500) ** (1 / 3), operations / 500 / len(x) ** 2), 6 * len(x))
            fit = polynomial.decaying(boxed, y, weight, int(max(count, 2)), lesson.rng)
        else:
            fit = polynomial.sparse(boxed, y, weight, most, operations, lesson.enough, lesson.rng, lesson.all_inputs)
        member = Polynomial(centre, reach, fit.terms, fit.coefficients, fit.samples, fit.smoother.noise)
        cut_short = fit.operations > operations and not self.decaying and self.terms is None
        choices = fit.choices * (
            lesson.tuning.hyperparameter_nats if self.decaying else len(x) / max(len(x) - len(fit.terms), 1)
        )
        reason = "" if cut_short or len(x) < min(len(lesson.samples), EXPANSION_ROWS) else "solved"
        return Outcome(member, self, len(x), costs.operations(fit.operations), reason, fit.smoother, choices)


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
        count, inputs = lesson.samples.x.shape
        most = int(min(count, self.rows, EXACT_ROWS, max(lesson.cap / (inputs + lesson.samples.y.shape[1]) - 2, 3)))

        def affordable(work: float) -> int:
            sizes = np.geomspace(min(most, 60 + 12 * inputs), most, 30).round()
            return int(sizes[np.maximum((costs.likelihood(sizes, inputs, self.product) <= work).sum() - 1, 0)])

        tuning_rows = affordable(0.6 * lesson.work / EVALUATIONS)
        x, y, weight = lesson.arrays(tuning_rows)
        each = costs.likelihood(tuning_rows, inputs, self.product)
        allowed = int(np.clip(lesson.work / each, EVALUATIONS, 4 * EVALUATIONS))
        covariance, used = process.tune(self._first(lesson), x, y, weight, self._trend(x), allowed)

        rows = most
        inducing = (
            rows == EXACT_ROWS and min(count, self.rows) > 1.5 * rows and covariance.nugget > 1e-6
        )  # more rows average noise, but add no detail
        x, y, weight = lesson.arrays(min(self.rows, INDUCING_ROWS) if inducing else rows)
        if inducing:
            solution = process.solve_inducing(covariance, x, y, weight, self._trend(x), INDUCING_CENTRES)
        else:
            solution = process.solve(covariance, x, y, weight, self._trend(x))
        member = self._member(covariance, x, solution)
        work = used * each + costs.SOLVE * costs.likelihood(rows, inputs, self.product) * (1 + inducing * len(x) / 8000)
        choices = lesson.tuning.hyperparameter_nats * (1 + self.product + self.warp) * inputs * tuning_rows / len(x)
        reason = "solved" if tuning_rows == count and used < allowed else ""
        return Outcome(
            member,
            replace(self, start=covariance),
            len(x),
            float(work),
            reason,
            solution.smoother,
            choices + self.choices,
        )

    def _first(self, lesson: Lesson) -> Covariance:
        first = self.start or Covariance.first_guess(self.kernel, len(lesson.warps), self.product)
        rates = np.where(first.rates == 0, 1e-3 * (self.warp & lesson.warps), first.rates)
        jitter = REPEAT_JITTER if lesson.repeats else 0.0
        return replace(first, rates=rates, nugget=max(first.nugget, 1e-12), jitter=jitter)

    def _trend(self, x: Array) -> Array:
        if self.base is None:
            return process.trend_columns(x, self.trend)
        return polynomial.basis((x - self.base.centre) / self.base.reach, self.base.terms).T

    def _member(self, covariance: Covariance, x: Array, solution: process.Solution) -> Member:
        if self.base is None:
            return Process.solved(covariance, x, solution)
        trend = replace(self.base, coefficients=solution.coefficients, samples=self.base.samples[:0])
        rest = Process.solved(covariance, x, replace(solution, coefficients=0 * solution.coefficients[:1]))
        return Sum((trend, rest))
