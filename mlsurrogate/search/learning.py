"""The final learning: each member of the model trains a little more, on every row."""

from dataclasses import replace

from ..model import Member, Stack
from ..training import LevenbergMarquardt
from ..training.first_order import FirstOrder
from .ensemble import Ensemble
from .fitting import Candidate, Fit
from .recipes import Expansion, Kriging
from .stacks import Descent
from .state import Search, Stage
from .validation import Validator

FINAL_ROWS = 20_000


def final_learning(search: Search, frozen: bool = False, brief: bool = False) -> Stage[None]:
    """With `frozen`, it is all the training that a stored model gets."""
    before = search.result
    learning = [fit for fit in before.fits if frozen or _has_more_to_learn(search, fit)]
    count = sum(len(fit.members) for fit in learning)
    work = max((0.5 if frozen else search.tuning.final) * search.usual, search.budget - search.spent) / max(count, 1)
    onward = [_on_all_rows(search, fit, i, brief) for fit in learning for i in range(len(fit.members))]
    trained = iter((yield from search.run([search.task(candidate, work, final=True) for candidate in onward])))
    learned = {fit: _learned(search.validator, fit, [next(trained) for _ in fit.members]) for fit in learning}
    after = Ensemble.of(search.validator, [learned.get(fit, fit) for fit in before.fits], before.weights)
    misses_target = search.target is not None and search.meets_goal() and not search.meets_goal(after.estimate)
    if not misses_target and after.links <= max(search.cap, before.links):
        search.best = after
    search.learned = True


def _has_more_to_learn(search: Search, fit: Fit) -> bool:
    return fit.candidate.fold is not None or isinstance(fit.candidate.recipe, Descent)


def _on_all_rows(search: Search, fit: Fit, i: int, brief: bool) -> Candidate:
    candidate, recipe = fit.onward[i], fit.onward[i].recipe
    if isinstance(recipe, Expansion):
        recipe = replace(recipe, terms=getattr(fit.members[i], "terms", None), rows=FINAL_ROWS)
    if isinstance(recipe, Kriging) and recipe.rows >= search.rows:
        recipe = replace(recipe, rows=FINAL_ROWS)
    if not isinstance(recipe, Descent):
        return replace(candidate, recipe=recipe)
    trainer, done = recipe.trainer, recipe.progress.steps
    steps = max(done // 10, 10)
    if isinstance(trainer, FirstOrder):
        steps = steps if recipe.exactly else done // 4 or 500
        step_size = trainer.step_size * (0.3 if trainer.anneals else 1)
        trainer = replace(trainer, step_size=step_size, iterations=steps, epochs=None, patience=None)
        recipe = replace(recipe, trainer=trainer, exactly=True)
    elif isinstance(trainer, LevenbergMarquardt) and recipe.exactly:
        recipe = replace(recipe, trainer=replace(trainer, iterations=steps))
    elif isinstance(trainer, LevenbergMarquardt):
        steps = 15 if brief or search.meets_goal() else 100 if candidate.fold is not None else 300
        recipe = replace(recipe, rows=FINAL_ROWS, most_steps=steps)
    return replace(candidate, recipe=recipe)


def _learned(validator: Validator, fit: Fit, trained: list[Fit]) -> Fit:
    """Only the formula can still judge a member that has seen every row, and it catches one that has gone astray."""
    if any(new.reason == "diverged" for new in trained):
        return fit
    if fit.candidate.fold is None:
        new = replace(trained[0], estimate=validator.at_least(trained[0].estimate, fit.estimate.evidence.least))
        return new if new.score < 1.5 * fit.score else fit
    return replace(fit, members=tuple(_as_unsure(new.members[0], old) for new, old in zip(trained, fit.members)))


def _as_unsure(new: Member, old: Member) -> Member:
    """Training on mini-batches gives no posterior, but the intervals were calibrated with the old one."""
    if isinstance(new, Stack) and isinstance(old, Stack) and not len(new.samples):
        return replace(new, samples=old.samples)
    return new
