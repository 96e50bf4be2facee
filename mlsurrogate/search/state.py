"""One head's search in progress: its job, its budget and its best blend so far.

A stage of the search is a generator that yields a list of independent tasks and is sent their results. So the stages
read from top to bottom, while the caller decides where tasks run and what happens between rounds.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ..core import Network
from ..core.arrays import Array
from ..data.settings import EFFORTS, Settings
from ..training import LevenbergMarquardt, Progress, Trainer
from ..training.first_order import FirstOrder
from .blends import Blend, best_mixture
from .fitting import Fit, Task
from .job import Job
from .surgery import FIRST_SIZE, ends_in_cliff, set_cliff
from .work import step_cost

T = TypeVar("T")
Stage = Generator[list[Task], list[Fit], T]

GOOD_ENOUGH = 7e-7  # an error below which time is better spent elsewhere
ROUGH = 0.015  # a stalled error above this suggests noise, or a function that a small network cannot follow
ALL_ROWS = 10**9
POOL = 8
MOST_MEMBERS = 4


@dataclass(eq=False)
class Search:
    job: Job
    settings: Settings
    rng: "np.random.Generator"
    budget: float
    cap: float = np.inf  # on links
    target: float | None = None  # the error that the user asked of this head
    deadline: float = np.inf
    minor: bool = False  # a field's lesser component, which earns only growth
    origin: Sequence[Fit] = ()  # the stacks of a model to resume
    best: Blend | None = None
    plane: Blend | None = None  # the best linear fit, which nothing worse may replace
    averages: bool = True  # whether the model may be a mean of several stacks
    pool: list[Blend] = field(default_factory=list)  # the best single fits, from which means are made
    spent: float = 0.0
    seconds: float = 0.0
    reason: str = ""
    noisy: bool = False  # whether noise, and not the network, limits the error
    learned: bool = False  # whether the final learning is done

    @property
    def trainer(self) -> Trainer:
        return self.settings.trainer or LevenbergMarquardt(initial_penalty=self.settings.initial_beta_reg)

    @property
    def result(self) -> Blend:
        if self.best is None:
            raise RuntimeError("this search has no model yet")
        return self.best

    @property
    def training_rows(self) -> int:
        held = self.job.split.audit if self.job.split.leave_one_out else self.job.split.folds[0]
        return int(((self.job.weight > 0) & ~held).sum())

    @property
    def outputs(self) -> int:
        return self.job.y.shape[1]

    @property
    def weights_supported(self) -> float:
        """The most weights that the rows can determine, with the penalty's help."""
        return min(max(0.7 * self.training_rows * self.outputs, 70), 2 * self.cap)

    def activation(self, ours: str) -> str:
        return self.settings.activation if isinstance(self.settings.activation, str) else ours

    def decay(self, ours: float) -> float:
        """A weight decay, in proportion to `initial_beta_reg`."""
        return ours * min(self.settings.initial_beta_reg / Settings.initial_beta_reg, 100)

    @property
    def stretch(self) -> float:
        """How many standard budgets this one is, from 1 up."""
        return max(EFFORTS[self.settings.effort], 1.0)

    @property
    def usual(self) -> float:
        """The budget by which stages are sized. More effort buys more rounds and starts, not longer ones."""
        return self.budget / self.stretch

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def meets_goal(self, blend: Blend | None = None) -> bool:
        blend = blend or self.best
        if blend is None or (self.target is None and not self.job.regression):
            return False
        return blend.error(self.job) <= (self.target or GOOD_ENOUGH)

    def seed(self) -> int:
        return int(self.rng.integers(2**62))

    def start(self, network: Network, features: Array, target: int, trainer: Trainer | None = None) -> Fit:
        """An untrained fit, validated in the cheapest way that suits its trainer."""
        trainer = trainer or self.trainer
        by_formula = self.job.split.leave_one_out and not isinstance(trainer, FirstOrder)
        return Fit(features, target, trainer, Progress(network, 0), None if by_formula else 0)

    def fresh(
        self, features: Array, target: int, widths: Sequence[int], hidden: Sequence[str], bends: bool = True
    ) -> Fit:
        """A new random stack for the search's own trainer, with these activations unless the user chose one."""
        initializer, names = self.settings.initializer, [*map(self.activation, hidden), "linear"]
        network = Network.random(len(features), [*widths, self.outputs], names, self.seed(), initializer)
        if initializer == "scaled" and not isinstance(self.trainer, FirstOrder):
            for matrix, name in zip(network.matrices(), names):
                matrix *= 1.0 if name == "sin" or ends_in_cliff(network) else FIRST_SIZE
        if ends_in_cliff(network):
            set_cliff(network, self.job.targets[target].normalizer)
        if self.settings.trainer is None and self.job.regression and bends:
            network = network.warped(live=self.job.features.pliant[features])
        return self.start(network, features, target)

    def step_cost(self, fit: Fit, rows: int = ALL_ROWS) -> float:
        return step_cost(fit.trainer, fit.network, min(rows, self.training_rows), self.job.gpu_id is not None)

    def task(self, fit: Fit, work: float, rows: int = ALL_ROWS, most: int = ALL_ROWS, final: bool = False) -> Task:
        """Train `fit` for about this much work and at most `most` steps, or as long as the user's trainer says."""
        trainer, own, cost = fit.trainer, self.settings.trainer, self.step_cost(fit, rows)
        steps = int(np.clip(work / cost * (1 if isinstance(trainer, FirstOrder) else 2), 4, max(most, 4)))
        if type(trainer) is type(own) and not final:
            if isinstance(own, FirstOrder) and (own.iterations or own.epochs):
                steps, work = own.plan(min(rows, self.training_rows))[1], np.inf
            elif isinstance(own, LevenbergMarquardt) and own.iterations:
                steps, work = own.iterations, np.inf
        if isinstance(trainer, FirstOrder):
            trainer = replace(trainer, iterations=steps, epochs=None, patience=None if final else trainer.patience)
            work = steps * cost
        elif isinstance(trainer, LevenbergMarquardt):
            trainer = replace(trainer, iterations=steps)
        enough = 0.1 * GOOD_ENOUGH if self.job.regression else 0.0
        return Task(
            self.job, fit, trainer, rows, self.seed(), min(work, 2 * steps * cost), self.deadline, final, enough
        )

    def run(self, tasks: list[Task]) -> Stage[list[Fit]]:
        """Hand out one round of tasks, and count the work that they did."""
        fits = yield tasks
        self.spent += sum(fit.work for fit in fits)
        self.seconds += sum(fit.seconds for fit in fits)
        return fits

    def train(self, fits: Sequence[Fit], work: float, rows: int = ALL_ROWS, most: int = ALL_ROWS) -> Stage[list[Fit]]:
        """Give each fit this much work, and keep any fit, or mean of fits, that beats the best."""
        trained = yield from self.run([self.task(fit, work, rows, most) for fit in fits])
        blends = [self.alone(fit) for fit in trained]
        for blend in blends:
            self.offer(blend)
        if self.averages and self.target is None:
            kept = [blend for blend in self.pool if blend.fits[0] not in fits] + blends  # one state of each network
            self.pool = sorted((blend for blend in kept if not blend.planes), key=lambda blend: blend.score)[:POOL]
            gain = 0.03 if self.minor or self.stretch > 1 else 0.08
            if len(self.pool) > 1 and not self.meets_goal():
                self.offer(best_mixture(self.job, self.pool, round(MOST_MEMBERS * self.stretch**0.4), self.cap, gain))
        return trained

    def start_over(self, best: Blend) -> None:
        """Take this as the best, and forget the fits before it."""
        self.best, self.pool = best, [] if best.planes or best.score == np.inf else [best]

    def merit(self, fit: Fit) -> float:
        """The measure by which to choose maps and shapes. On noisy rows their scores alone are nearly the same."""
        if fit.score < ROUGH or fit.unseen is None or not self.job.regression:
            return fit.score
        return float(np.hypot(fit.score, fit.wander)) * self.job.unevenness(fit.unseen, fit.target)

    def alone(self, fit: Fit) -> Blend:
        return Blend.of_folds(self.job, [fit])

    def offer(self, blend: Blend) -> None:
        if blend.links > self.cap:
            return
        if blend.planes and (self.plane is None or blend.score < self.plane.score):
            self.plane = blend
        # A plane's leave-one-out is exact and a network's is not, so a network must win by a margin.
        margin = 0.95 if self.best is not None and self.best.planes and not blend.planes else 1.0
        if self.best is None or blend.score < margin * self.best.score:
            self.best = blend
