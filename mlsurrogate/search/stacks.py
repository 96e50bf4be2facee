"""Recipes for stacks: random starts of several kinds, and the training that goes on from any network."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import Network, Normalizer, SquaredError
from ..core.arrays import Array
from ..core.devices import device
from ..data import Settings
from ..model import Stack
from ..training import Adam, LevenbergMarquardt, Progress, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.levenberg import CountedProgress, penalty_groups
from ..training.posterior import Posterior
from ..training.surgery import FIRST_SIZE, activations, hidden_widths, widened, width_for, with_inputs, with_more_inputs
from . import work as costs
from .recipes import Lesson, Outcome, Recipe

ALL = 10**9
FIRST_ROWS = 1500  # that Levenberg-Marquardt starts on
TELLING_STEPS = 30
RUN_SHAPING = 24  # groups' worth of optimism
BATCH = 128

# An output that crosses zero amid large values has a cliff there on the asinh scale. But it is a difference of two
# smooth exponentials, so a stack for it can end with those, and with the map itself. Activations and their widths:
CLIFF = {"exp": 2, "asinh": 1}


@dataclass(frozen=True, eq=False)
class Descent(Recipe):
    """Train a network on, for as long as the work lasts. With `exactly`, for as long as its trainer says instead."""

    trainer: Trainer
    progress: Progress
    rows: int = ALL
    most_steps: int = ALL
    exactly: bool = False

    @property
    def network(self) -> Network:
        return self.progress.network

    def step_cost(self, rows: int, gpu: bool) -> float:
        return costs.step(self.trainer, self.network, min(rows, self.rows), gpu)

    def cost(self, rows: int, inputs: int, outputs: int, gpu: bool) -> float:
        if isinstance(self.trainer, FirstOrder):
            return 300 * self.step_cost(rows, gpu)
        few = rows * outputs < 1.5 * self.network.n_links  # which have a long warm-up
        return TELLING_STEPS * (2 if few and not self.progress.steps else 1) * self.step_cost(rows, gpu)

    def formula_for(self, outputs: int) -> bool:
        return outputs == 1 and isinstance(self.trainer, LevenbergMarquardt)

    def of_inputs(self, kept: Array) -> "Descent":
        plain, rates = self.network.unwarped()
        return self.reshaped(with_inputs(plain, kept).warped(rates[kept]), kept)

    def with_inputs(self, more: int) -> "Descent":
        """With further inputs after its own, which have no effect yet."""
        plain, rates = self.network.unwarped()
        network = with_more_inputs(plain, more).warped(np.append(rates, np.zeros(more)))
        return self.reshaped(network, np.append(np.arange(plain.inputs), np.zeros(more, dtype=int)))

    def grown(self, factor: float, rng: "np.random.Generator") -> "Descent":
        plain, rates = self.network.unwarped()
        widths = [max(width + 1, round(factor * width)) for width in hidden_widths(plain)]
        if activations(plain)[-3:-1] == list(CLIFF):
            widths[-2:] = CLIFF.values()
        return self.reshaped(widened(plain, widths, rng).warped(rates), np.arange(plain.inputs))

    def reshaped(self, network: Network, kept: Array) -> "Descent":
        """Go on from a network of the same depth that reads the inputs at the positions `kept`."""
        penalty, old = self.progress.penalty, self.network
        if penalty is not None:
            depth = len(old.unwarped()[0].layers)
            by_group = np.full(depth + old.inputs + 1, penalty.min())
            by_group[penalty_groups(old)] = penalty
            penalty = by_group[np.r_[:depth, depth + kept, -1]][penalty_groups(network)]
        balance = None if self.progress.balance is None else self.progress.balance[kept]
        progress = replace(self.progress, network=network, reason="", penalty=penalty, balance=balance)
        return replace(self, progress=progress)

    def steps(self, lesson: Lesson, xp: Any) -> Iterator[Progress]:
        """The states of this training, on the arrays of the module `xp`."""
        samples, trainer = lesson.samples.first(self.rows).on(xp), self.trainer
        if not self.exactly and isinstance(trainer, FirstOrder | LevenbergMarquardt):
            affordable = lesson.work / self.step_cost(samples.observations, xp is not np)
            count = affordable if isinstance(trainer, FirstOrder) else 2 * affordable  # its steps differ in cost
            trainer = replace(trainer, iterations=int(np.clip(count, 4, max(self.most_steps, 4))))
            trainer = replace(trainer, epochs=None, patience=None) if isinstance(trainer, FirstOrder) else trainer
        if isinstance(trainer, LevenbergMarquardt):
            return trainer.resume(self.progress, samples, lesson.enough)
        return trainer.steps(self.network, samples, lesson.rng, lesson.watched)

    def train(self, lesson: Lesson) -> Outcome:
        rows, gpu = min(lesson.samples.observations, self.rows), lesson.gpu_id is not None
        with device(lesson.gpu_id) as xp:
            for progress in self.steps(lesson, xp):
                counted = isinstance(progress, CountedProgress) and progress.matrices >= 4 and not self.exactly
                spent = counted and costs.done(self.trainer, progress, rows, gpu) > lesson.work
                if progress.reason or spent or time.monotonic() > lesson.deadline:
                    break
            return self.outcome(lesson, progress, xp)

    def outcome(self, lesson: Lesson, progress: Progress, xp: Any, posterior: bool = True) -> Outcome:
        samples, network = lesson.samples.first(self.rows), progress.network
        rows = samples.observations
        work = costs.done(self.trainer, progress, rows, xp is not np)
        x = samples.x[: max(200, min(5000, 2_000_000 // network.inputs))] if network.inputs else samples.x
        going_on = replace(self, progress=progress)
        reason = "" if progress.reason == "iterations" and not self.exactly else progress.reason
        if (
            not posterior
            or progress.penalty is None
            or network.outputs > 1
            or not isinstance(samples.loss, SquaredError)
        ):
            return Outcome(Stack.measured(network, x), going_on, rows, work, reason)
        laplace = Posterior(progress, samples.on(xp), lesson.rng)
        work += 3 * self.step_cost(rows, xp is not np)
        member = Stack.measured(network, x, laplace.samples)
        # One of a few long runs shapes the whole stack, and the formula takes back only a little of that.
        long_runs = len(samples) > 3 * lesson.groups and not lesson.repeats
        shaping = lesson.groups + (min(RUN_SHAPING, 2 * lesson.groups) if long_runs else 0)
        choices = np.log(lesson.tuning.stack_optimism) * min(3 * laplace.determined, shaping, len(samples))
        smoother = laplace.smoother() if lesson.watched is None else None
        return Outcome(member, going_on, rows, work, reason, smoother, float(choices))


@dataclass(frozen=True)
class Starts:
    """Makes the random starts of one head, as the user's settings allow."""

    settings: Settings
    rows: int
    outputs: int
    regression: bool
    rng: "np.random.Generator"

    def small(
        self, warps: Array, hidden: tuple[str, ...], links: float, cliff: Normalizer | None = None, skips: bool = False
    ) -> Descent:
        """A stack of about so many links for Levenberg-Marquardt, or for the user's trainer."""
        settings, depth = self.settings, len(hidden)
        while depth > 1 and width_for(len(warps), self.outputs, depth, links, skips) < (2 if skips else 4):
            depth -= 1
        widths = [max(width_for(len(warps), self.outputs, depth, links, skips), 2)] * depth
        names = [self._activation(name) for name in hidden[:depth]]
        if cliff is not None:
            widths, names = [*widths, *CLIFF.values()], [*names, *CLIFF]
        network = self._random(len(warps), widths, names, depth if skips else 0)
        trainer = settings.trainer or LevenbergMarquardt(initial_penalty=settings.initial_beta_reg)
        if cliff is not None:  # the normalized asinh of the difference of the exponentials
            difference, last = network.matrices()[-2:]
            difference[...] = [1, -1, 0]
            last[...] = np.append(1, -cliff.shift) / cliff.scale
        elif settings.initializer == "scaled" and not isinstance(trainer, FirstOrder):
            for matrix, name in zip(network.matrices(), [*names, "linear"]):
                matrix *= 1.0 if name == "sin" else FIRST_SIZE
        if settings.trainer is None and self.regression:
            network = network.warped(live=warps)
        told = bool(getattr(settings.trainer, "iterations", None) or getattr(settings.trainer, "epochs", None))
        rows = ALL if isinstance(trainer, FirstOrder) else max(FIRST_ROWS, 4 * network.n_links)
        return Descent(trainer, Progress(network, 0), rows, exactly=told)

    def wide(
        self, inputs: int, cap: float, activation: str, decay: float, waves: float = 0, adam: bool = False
    ) -> Descent:
        """A wide stack under weight decay. With `waves`, each input first passes sines of about that frequency."""
        width = 24 if self.rows < 150 else 48 if self.rows < 1000 and self.regression else 64
        widths = [max(min(width, width_for(inputs, self.outputs, 3, cap / 3)), 4)] * 3
        names = [self._activation(activation)] * 3
        waves = waves if self.settings.activation is None else 0
        if waves:
            widths[0], names[0] = inputs * max(2, min(8, 128 // inputs)), "sin"
        network = self._random(inputs, widths, names)
        network.matrices()[-1] *= 0.3
        if waves:
            make_waves(network, waves, self.rng)
        batch = BATCH if self.rows < 20_000 else 4 * BATCH
        trainer = (Adam if adam else Soap)(step_size=0.01, regularization=self.decay(decay), batch_size=batch)
        steps = max(200 * self.rows // BATCH, min(1200, 5 * self.rows)) * (2 if adam else 1)
        return Descent(trainer, Progress(network, 0), most_steps=steps)

    def decay(self, ours: float) -> float:
        """A weight decay, in proportion to `initial_beta_reg`."""
        return ours * min(self.settings.initial_beta_reg / Settings.initial_beta_reg, 100)

    def _activation(self, ours: str) -> str:
        return self.settings.activation if isinstance(self.settings.activation, str) else ours

    def _random(self, inputs: int, widths: list[int], names: list[str], skips: int = 0) -> Network:
        layers = [*widths, self.outputs]
        return Network.random(inputs, layers, [*names, "linear"], self.rng, self.settings.initializer, skips)


def make_waves(network: Network, frequency: float, rng: "np.random.Generator") -> None:
    """Let each unit of the first layer read one input. That resolves steps and discrete levels in single inputs."""
    inputs, first = network.inputs, network.matrices()[0]
    each = len(first) // inputs
    own = np.repeat(np.eye(inputs), each, axis=0)
    first[:, :-1] = own * rng.normal(0, frequency, (len(own), 1))
    first[:, -1] = rng.uniform(-np.pi, np.pi, len(own))
    first[::each] = 0.5 * np.eye(inputs, inputs + 1)  # one slow wave each, which is nearly the input itself
    network.matrices(network.mask)[0][:, :-1] = own
