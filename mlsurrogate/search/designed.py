"""Training a network that the user laid out: with the user's own trainer, or as well as the budget allows."""

import time
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.devices import device
from ..training import LevenbergMarquardt, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.gauss_newton import MOST_WEIGHTS
from ..training.levenberg import DEFAULT_ITERATIONS
from .fitting import Fit, Task
from .layout import Design
from .probes import choose_maps, linear_fits
from .state import ALL_ROWS, Search, Stage
from .surgery import FIRST_SIZE

ROUNDS = 10  # in which one training shows its progress
EPOCHS_A_ROUND = 20  # at least
STARTS = 3  # of Levenberg-Marquardt, which race before the best goes on
RACE_ROWS = 6000
LATER_ROWS = 20_000
FEWEST_STEPS = 100  # Levenberg-Marquardt is chosen if the budget affords this many
SHARE = 0.1  # of the budget, for one task of Levenberg-Marquardt
RESERVE = 0.15  # of the budget, for the final learning


def train_design(search: Search, design: Design) -> Stage[None]:
    """With a trainer, just that training. Without, choose the maps and the trainer, and race a few starts."""
    features, target = search.job.features.subsets[0], 0
    if design.trainer is not None:
        fit = _start(search, design, features, target, design.trainer)
        task = Task(search.job, fit, fit.trainer, ALL_ROWS, search.seed())
        if search.settings.layers is not None or search.settings.time_limit or search.target:
            yield from _in_rounds(search, task)
        else:  # one column's fixed network, which an executor can train beside the others
            _accept(search, *(yield from search.run([task])))
        return
    if search.job.regression and len(search.job.features.subsets) * len(search.job.targets) > 1:
        features, target = yield from _best_maps(search)

    def start(trainer: Trainer) -> Fit:
        return _start(search, design, features, target, trainer)

    # A resumed network is precise already, and the usual first penalty would undo that.
    first = start(LevenbergMarquardt(initial_penalty=1e-9) if search.origin else search.trainer)
    if first.network.weights.size <= MOST_WEIGHTS and FEWEST_STEPS * search.step_cost(first, RACE_ROWS) < search.left:
        others = [] if search.origin else [start(search.trainer) for _ in range(STARTS - 1)]
        yield from _race(search, [first, *others])
    else:
        starts = [start(Soap(0.01, regularization=search.decay(decay), batch_size=128)) for decay in (0.003, 0.1)]
        yield from search.train(starts, 0.4 * search.left, most=max(2000, 10 * len(search.job)))
        search.reason = "work_budget"


def _start(search: Search, design: Design, features: Array, target: int, trainer: Trainer) -> Fit:
    """An untrained fit of the design, or the stored network of a resumed build."""
    if search.origin:
        return search.start(search.origin[0].network, features, target, trainer)
    initializer = search.settings.initializer
    network = design.network(search.job.features.transform.columns[features], search.seed(), initializer)
    # A smaller start ends better, except with units that are then nearly linear and that this trainer is slow to bend.
    slow = {"sin", "tanh", "sigmoid"} if isinstance(trainer, FirstOrder) else {"sin"}
    if initializer == "scaled" and slow.isdisjoint(np.atleast_1d(design.activation)):
        network = network.with_weights(FIRST_SIZE * network.weights)
    return search.start(network, features, target, trainer)


def _best_maps(search: Search) -> Stage[tuple[Array, int]]:
    """Probe the maps in a search of its own, so that no probe can become the user's model."""
    plain = replace(search.settings, layers=None, paths=None, activation=None)
    scout, inputs = replace(search, best=None, cap=np.inf, settings=plain), len(search.job.features.subsets[0])
    linear = [fit for fit in (yield from linear_fits(scout)) if len(fit.features) == inputs]  # each input once
    probe = (yield from choose_maps(scout, linear))[0]
    search.spent, search.seconds = scout.spent, scout.seconds
    # Of very many inputs a probe reads only a few, but the design reads all.
    return probe.features if len(probe.features) == inputs else linear[0].features, probe.target


def _race(search: Search, starts: list[Fit]) -> Stage[None]:
    """Train each start for a while, and then the best until it settles."""
    fit = min((yield from search.train(starts, SHARE * search.budget, RACE_ROWS)), key=lambda fit: fit.score)
    unseen_rows = search.training_rows > RACE_ROWS
    while (unseen_rows or fit.progress.reason in ("", "iterations")) and not search.meets_goal():
        if search.left < RESERVE * search.budget:
            search.reason = "work_budget"
            return
        (fit,), unseen_rows = (yield from search.train([fit], SHARE * search.budget, LATER_ROWS)), False
    search.reason = "no_further_gain"


def _in_rounds(search: Search, task: Task) -> Stage[None]:
    """Run the task here and not on an executor, so that it can pause for progress, checkpoints, limits and Ctrl-C."""
    total, shortest = _schedule(search, task.trainer)
    pause = shortest
    with device(search.job.gpu_id) as xp:
        steps = task.steps(xp)
    while not search.reason:
        started = time.time()
        with device(search.job.gpu_id) as xp:  # entered anew each round, because the caller may never come back
            progress = next(p for p in steps if p.reason or p.steps >= pause or time.time() > search.deadline)
            # Without its penalty a fit is scored on the validation rows alone, and costs no Gauss-Newton pass.
            scored = task.assess(replace(progress, penalty=None), xp)
        _accept(search, replace(scored, progress=progress))
        search.spent, search.seconds = search.budget * progress.steps / total, search.seconds + time.time() - started
        if search.target and search.meets_goal():
            return
        pause = progress.steps + max(total / ROUNDS, shortest)
        yield []


def _accept(search: Search, fit: Fit) -> None:
    """Take the latest state of the user's training, even if an earlier one scored better."""
    if fit.progress.reason == "diverged":
        name = type(fit.trainer).__name__
        raise ValueError(f"{name} diverged within {fit.progress.steps} iterations; lower its step_size")
    search.best, search.reason = search.alone(fit), fit.progress.reason


def _schedule(search: Search, trainer: Trainer) -> tuple[int, float]:
    """The steps of the whole training, and the fewest in a round for its scoring to cost little beside them."""
    if not isinstance(trainer, FirstOrder):
        return getattr(trainer, "iterations", None) or DEFAULT_ITERATIONS, 1
    batch, total = trainer.plan(search.training_rows)
    return total, 1 if search.target else EPOCHS_A_ROUND * search.training_rows / batch
