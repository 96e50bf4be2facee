"""One head's search in progress: what is fixed, the work spent, and the fits so far.

A stage of the search is a generator that yields a list of independent tasks and is sent their results. So the stages
read from top to bottom, while the caller decides where tasks run and what happens between rounds.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..data import Settings
from .ensemble import Ensemble, combine, cross_checked, rank
from .fitting import Candidate, Fit, Task
from .problem import Problem
from .recipes import Recipe
from .stacks import Starts
from .tuning import Tuning
from .validation import Estimate, Validator

T = TypeVar("T")
Stage = Generator[list[Task], list[Fit], T]

POOL = 24
PRUNING = 0.35  # of the budget, under a tight cap on links


@dataclass(eq=False)
class Search:
    validator: Validator
    settings: Settings
    rng: "np.random.Generator"
    budget: float
    usual: float  # the budget by which stages are sized: more effort buys more rounds and starts, not longer ones
    cap: float = np.inf  # on links
    target: float | None = None  # the error that the user asked of this head
    deadline: float = np.inf  # on the clock `time.monotonic`
    component: bool = False  # whether it serves a field
    pool: tuple[Fit, ...] = ()  # the best state of each line of training
    best: Ensemble | None = None
    overtime: float = 0.0  # granted to a rough fit that is still learning
    spent: float = 0.0
    seconds: float = 0.0
    reason: str = ""
    learned: bool = False  # whether the final learning is done

    @property
    def problem(self) -> Problem:
        return self.validator.problem

    @property
    def tuning(self) -> Tuning:
        return self.problem.tuning

    @property
    def result(self) -> Ensemble:
        if self.best is None:
            raise RuntimeError("this search has no model yet")
        return self.best

    @property
    def error(self) -> float:
        return float(self.validator.reported(self.result.estimate).max())

    @property
    def left(self) -> float:
        """The work that remains before any pruning and the final learning."""
        reserve = self.tuning.final + (PRUNING if self.cap < 1000 else 0)
        return self.budget + self.overtime - reserve * self.usual - self.spent

    @property
    def opening(self) -> float:
        """The budget by which the first races are sized. They use few rows, however many there are."""
        return min(self.usual, self.tuning.opening * self.usual**0.25)

    @cached_property
    def rows(self) -> int:
        """That a stack is trained on. Each slope counts as one."""
        return self.problem.observations(self.validator.training_rows(None if self.validator.by_formula else 0))

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.settings, self.rows, self.problem.outputs, self.problem.regression, self.rng)

    @property
    def links_supported(self) -> float:
        """The most links that the rows can determine, with the penalty's help."""
        return min(
            max(self.tuning.links_per_row * self.rows * self.problem.outputs, self.tuning.least_links), 2 * self.cap
        )

    def meets_goal(self, estimate: Estimate | None = None) -> bool:
        """Whether this estimate does, or else the best model's."""
        if estimate is None:
            return self.best is not None and self.meets_goal(self.best.estimate)
        if self.target is not None:
            return bool(self.validator.reported(estimate).max() <= self.target)
        return self.problem.regression and max(estimate.error, estimate.score) <= self.tuning.good_enough

    def ranked(self, fits: Sequence[Fit]) -> list[Fit]:
        return sorted(fits, key=lambda fit: rank(fit, self.tuning))

    def candidate(self, name: str, recipe: Recipe, features: np.ndarray, target: int) -> Candidate:
        """Validated in the cheapest way that suits the recipe."""
        by_formula = self.validator.by_formula and recipe.formula_for(self.problem.outputs)
        return Candidate(name, recipe, features, target, None if by_formula else 0)

    def cost(self, candidate: Candidate) -> float:
        inputs = candidate.screen or len(candidate.features)
        return candidate.recipe.cost(self.rows, inputs, self.problem.outputs, self.problem.gpu_id is not None)

    def task(self, candidate: Candidate, work: float, final: bool = False) -> Task:
        enough = 0.1 * self.tuning.good_enough if self.problem.regression else 0.0
        seed = int(self.rng.integers(2**62))
        all_inputs = not self.settings.disconnect_inputs_if_possible
        return Task(self.validator, candidate, work, seed, self.cap, enough, all_inputs, final=final)

    def run(self, tasks: list[Task]) -> Stage[list[Fit]]:
        """Hand out one round of tasks, and count the work that they did."""
        fits = yield tasks
        self.spent += sum(fit.work for fit in fits)
        self.seconds += sum(fit.seconds for fit in fits)
        return fits

    def offer(self, fits: Sequence[Fit], instead_of: Sequence[Fit] = ()) -> None:
        """Put fits in the pool, and make the best model of it anew."""
        kept = [fit for fit in self.pool if fit not in instead_of and fit not in fits]
        allowed = self.ranked([fit for fit in (*kept, *fits) if fit.links <= self.cap])
        if not allowed:
            return
        wanted = [fit for i, fit in enumerate(allowed) if i < POOL or self.meets_goal(fit.estimate)]
        checked = cross_checked(self.validator, wanted)
        enough = [fit for fit in checked if self.meets_goal(fit.estimate)]
        if enough:
            best = Ensemble.of(self.validator, [min(enough, key=lambda fit: fit.links)])
        else:
            best = combine(self.validator, list(checked), self.cap)
        self.pool = tuple(dict.fromkeys([*allowed[:POOL], *(checked[fit] for fit in best.fits)]))
        if self.best is None or not best.same_as(self.best):
            self.best = best

    def advance(self, fits: Sequence[Fit], work: float) -> Stage[list[Fit]]:
        """Train single fits on. Each stays in the pool at its best."""
        trained = yield from self.run([self.task(fit.candidate, work) for fit in fits])
        better = [(old, new) for old, new in zip(fits, trained) if new.score <= old.score]
        self.offer([new for _, new in better], [old for old, _ in better])
        return [
            new if new.score <= 2 * old.score else replace(old, reason="diverged") for old, new in zip(fits, trained)
        ]
