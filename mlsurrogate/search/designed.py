"""Training a network that the user laid out: with the user's own trainer, or as well as the budget allows."""

import time
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.devices import device
from ..training import LevenbergMarquardt, Progress, Soap, Trainer
from ..training.first_order import FirstOrder
from ..training.gauss_newton import MOST_WEIGHTS
from ..training.levenberg import DEFAULT_ITERATIONS
from ..training.surgery import FIRST_SIZE
from . import candidates
from .architecture import Architecture
from .candidates import Maps
from .ensemble import Ensemble
from .fitting import Candidate, Fit
from .race import race
from .stacks import Descent
from .state import Search, Stage

ROUNDS = 10  # in which one training shows its progress
EPOCHS_A_ROUND = 20  # at least
STARTS = 3  # of Levenberg-Marquardt, which race before the best goes on
RACE_ROWS = 6000
LATER_ROWS = 20_000
FEWEST_STEPS = 100  # Levenberg-Marquardt is chosen if the budget affords this many


def train_architecture(search: Search, architecture: Architecture, stored: list[Fit]) -> Stage[None]:
    """With a trainer, just that training. Without, choose the maps and the trainer, and race a few starts."""
    if architecture.trainer is not None:
        start = _start(search, architecture, search.problem.maps[0], architecture.trainer, stored)
        yield from _as_told(search, replace(start, fold=0, recipe=replace(_descent(start), exactly=True)))
        return
    maps = yield from _best_maps(search)
    # A resumed network is precise already, and the usual first penalty would undo that.
    precise = LevenbergMarquardt(initial_penalty=1e-9 if stored else search.settings.initial_beta_reg)
    first = _start(search, architecture, maps, precise, stored, rows=RACE_ROWS)
    if _affords(search, first):
        others = [
            _start(search, architecture, maps, precise, stored, rows=RACE_ROWS)
            for _ in range(0 if stored else STARTS - 1)
        ]
        fits = yield from search.run([search.task(start, 0.1 * search.budget) for start in (first, *others)])
        yield from _until_settled(search, search.ranked(fits)[0])
    else:
        trainers = [Soap(0.01, regularization=search.starts.decay(decay), batch_size=128) for decay in (0.003, 0.1)]
        starts = [
            _start(search, architecture, maps, trainer, stored, most_steps=max(2000, 10 * search.rows))
            for trainer in trainers
        ]
        fits = yield from search.run([search.task(start, 0.45 * search.left) for start in starts])
        search.best, search.reason = Ensemble.of(search.validator, search.ranked(fits)[:1]), "work_budget"


def _as_told(search: Search, candidate: Candidate) -> Stage[None]:
    """Run the user's trainer here, so that it can pause for progress, checkpoints and limits."""
    recipe, task = _descent(candidate), search.task(candidate, np.inf)
    if search.settings.layers is None and not (search.settings.time_limit or search.target):
        _accept(search, *(yield from search.run([task])))  # one column's network, which may train beside the others
        return
    total, shortest = _schedule(search, recipe.trainer)
    lesson, pause = task.lesson(), shortest
    with device(lesson.gpu_id) as xp:
        steps = recipe.steps(lesson, xp)
    while not search.reason:
        started = time.monotonic()
        with device(lesson.gpu_id) as xp:  # entered anew each round, because the caller may never come back
            progress = next(p for p in steps if p.reason or p.steps >= pause or time.monotonic() > search.deadline)
            _accept(search, task.validated(recipe.outcome(lesson, progress, xp, posterior=bool(progress.reason))))
        search.spent = search.budget * progress.steps / total
        search.seconds += time.monotonic() - started
        if search.target and search.meets_goal():
            return
        pause = progress.steps + max(total / ROUNDS, shortest)
        yield []


def _accept(search: Search, fit: Fit) -> None:
    """Take the latest state of the user's training, even if an earlier one was better."""
    recipe = _descent(fit.candidate)
    if fit.reason == "diverged":
        name = type(recipe.trainer).__name__
        raise ValueError(f"{name} diverged within {recipe.progress.steps} iterations; lower its step_size")
    search.best, search.reason = Ensemble.of(search.validator, [fit]), fit.reason


def _descent(candidate: Candidate) -> Descent:
    return cast(Descent, candidate.recipe)


def _start(
    search: Search, architecture: Architecture, maps: Maps, trainer: Trainer, stored: list[Fit], **limits: Any
) -> Candidate:
    """A random start of the architecture, or the stored network of a resumed build."""
    features, target = maps
    if stored and isinstance(stored[0].candidate.recipe, Descent):
        network = stored[0].candidate.recipe.network
    else:
        initializer, columns = search.settings.initializer, search.problem.features.transform.columns[features]
        network = architecture.network(columns, int(search.rng.integers(2**62)), initializer)
        # A smaller start ends better, except where units are then nearly linear and this trainer leaves that slowly.
        slow = {"sin", "tanh", "sigmoid"} if isinstance(trainer, FirstOrder) else {"sin"}
        if initializer == "scaled" and slow.isdisjoint(np.atleast_1d(architecture.activation)):
            network = network.with_weights(FIRST_SIZE * network.weights)
    return search.candidate("design", Descent(trainer, Progress(network, 0), **limits), features, target)


def _best_maps(search: Search) -> Stage[Maps]:
    """Probe the maps in a search of its own, so that no probe can become the user's model."""
    problem = search.problem
    each_once = [maps for maps in problem.maps if len(maps[0]) == len(problem.features.subsets[0])]
    if len(each_once) == 1 or not problem.regression:
        return each_once[0]
    plain = replace(search.settings, layers=None, paths=None, activation=None)
    scout = replace(search, best=None, pool=(), cap=np.inf, target=None, settings=plain)
    fits = yield from race(scout, candidates.solved(scout, ["linear"], each_once), np.inf, rounds=1)
    if not problem.features.wide:
        probes = candidates.map_probes(scout, candidates.best_maps(fits))
        fits = yield from race(scout, probes, search.tuning.stack_maps * search.usual)
    search.spent, search.seconds = scout.spent, scout.seconds
    return candidates.best_maps(fits)[0]


def _affords(search: Search, start: Candidate) -> bool:
    recipe, gpu = _descent(start), search.problem.gpu_id is not None
    return (
        recipe.network.weights.size <= MOST_WEIGHTS and FEWEST_STEPS * recipe.step_cost(search.rows, gpu) < search.left
    )


def _until_settled(search: Search, fit: Fit) -> Stage[None]:
    best, unseen_rows = fit, search.rows > RACE_ROWS
    search.best = Ensemble.of(search.validator, [best])
    while (unseen_rows or not fit.reason) and not search.meets_goal() and search.left > 0.05 * search.budget:
        onward = replace(fit.candidate, recipe=replace(_descent(fit.candidate), rows=LATER_ROWS))
        (fit,) = yield from search.run([search.task(onward, 0.1 * search.budget)])
        best, unseen_rows = min(best, fit, key=lambda fit: fit.score), False
        search.best = Ensemble.of(search.validator, [best])
    search.reason = "no_further_gain" if fit.reason else "work_budget"


def _schedule(search: Search, trainer: Trainer) -> tuple[int, float]:
    """The steps of the whole training, and the fewest in a round for its validation to cost little beside them."""
    if not isinstance(trainer, FirstOrder):
        return getattr(trainer, "iterations", None) or DEFAULT_ITERATIONS, 1
    rows = len(search.validator.training_rows(0))
    batch, total = trainer.plan(rows)
    return total, 1 if search.target else EPOCHS_A_ROUND * rows / batch
