"""Making the most of a fit that has won a race: more training, rows and units, and fewer inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array
from .fitting import Candidate, Fit
from .recipes import Expansion, Kriging
from .stacks import Descent
from .state import Search, Stage

MOST_LINKS = 2500
MOST_ROWS = 30_000
MOST_STEPS = 150  # of one round
EFFECT_ROWS = 1000
STARVED = 6  # a fit this many times better on its own rows than on others lacks rows, not training


@dataclass(frozen=True, eq=False)
class _Line:
    """One stack's course of training."""

    latest: Fit
    best: Fit
    stalls: int = 0
    may_grow: bool = True


def refine(search: Search, fits: Sequence[Fit]) -> Stage[Fit]:
    """Train stacks round by round, with more rows or units as each needs them, until they stall. Return the best.

    Those that keep up with the leader go on beside it: each goes astray in other corners, so their mean is better.
    """
    tuning, best = search.tuning, fits[0]
    lines = [_Line(fit, fit) for fit in fits[: tuning.lines] if isinstance(fit.candidate.recipe, Descent)]
    while search.left > tuning.round * search.usual / 2:
        if search.meets_goal(best.estimate) or (search.meets_goal() and search.target is None):
            break
        lines = [line for line in lines if line.stalls < 2 and (line.best is best or _keeps_up(search, line.best))]
        if not lines:
            break
        onward = [_next_round(search, line) for line in lines]
        work = [max(tuning.round * search.usual, 0.8 * search.cost(candidate)) for candidate in onward]
        share = min(search.left / sum(work), 1)
        trained = yield from search.run([search.task(each, share * own) for each, own in zip(onward, work)])
        lines = [_after_round(search, line, fit) for line, fit in zip(lines, trained)]
        best = min([best, *(line.best for line in lines)], key=lambda fit: fit.score)
    return best


def _keeps_up(search: Search, fit: Fit) -> bool:
    """Where a stack still misses its own rows widely, all work is better spent on the leader."""
    precise = fit.estimate.at_rows < search.tuning.rough
    return precise and fit.score < search.tuning.trailing * search.result.estimate.score


def _next_round(search: Search, line: _Line) -> Candidate:
    tuning, fit, recipe = search.tuning, line.latest, line.latest.candidate.recipe
    assert isinstance(recipe, Descent)
    rough = fit.estimate.at_rows > tuning.rough
    overfits = fit.estimate.at_rows > (tuning.overfit**0.3 if rough else tuning.overfit) * fit.fitted
    if _lacks_rows(search, fit) and (overfits or line.stalls or 4 * fit.rows > search.rows):
        recipe = _if_affordable(search, replace(recipe, rows=2 * fit.rows), recipe)
    if line.may_grow and not overfits:
        recipe = _if_affordable(search, recipe.grown(tuning.growth, search.rng), recipe)
    return replace(fit.candidate, recipe=_for_a_round(recipe))


def _after_round(search: Search, line: _Line, fit: Fit) -> _Line:
    tuning, best, recipe = search.tuning, line.best, fit.candidate.recipe
    assert isinstance(recipe, Descent)
    rough, lacks_rows = line.latest.estimate.at_rows > tuning.rough, _lacks_rows(search, line.latest)
    starved = fit.score > STARVED * fit.fitted and not lacks_rows
    hopeless = starved and recipe.progress.steps > 200 and fit.score > tuning.hopeless * search.result.estimate.score
    if hopeless or (fit.reason in ("exact", "diverged") and not lacks_rows):
        stalls = 2
    elif fit.score < (tuning.progress**0.25 if rough else tuning.progress) * best.score:
        stalls = 0
    elif lacks_rows and not rough:
        stalls = 1
    else:
        stalls = line.stalls + (2 if starved else 1)
    if rough and fit.score < tuning.progress**0.6 * best.score and fit.score < 2 * search.result.estimate.score:
        search.overtime = tuning.overtime * search.usual if search.cap == np.inf else 0.0  # hard, and not noisy
    quick = fit.score < tuning.progress**3 * best.score  # then more units would only make each step dearer
    may_grow = not quick and fit.links <= line.latest.links
    if fit.score >= best.score:
        return _Line(fit, best, stalls, may_grow)
    search.offer([fit], instead_of=[best])
    return _Line(fit, fit, stalls, may_grow)


def _lacks_rows(search: Search, fit: Fit) -> bool:
    return fit.rows < min(search.rows, MOST_ROWS)


def promote(search: Search, fit: Fit, work: float) -> Stage[None]:
    """Give a polynomial or a process ever more rows and work, while that pays and it has a chance to lead."""
    until, step = search.spent + work, work / 7
    while not (fit.reason or search.meets_goal()) and fit.score < search.tuning.in_reach * search.result.estimate.score:
        recipe = fit.candidate.recipe
        assert isinstance(recipe, Expansion | Kriging)
        onward = replace(fit.candidate, recipe=replace(recipe, rows=round(2.3 * fit.rows)))
        if search.spent + 0.7 * max(step, search.cost(onward)) > until:
            return
        (more,) = yield from search.run([search.task(onward, max(step, search.cost(onward)))])
        if more.score < fit.score:
            search.offer([more], instead_of=[fit])
        if more.score > 0.95 * fit.score:
            return
        fit, step = more, 2 * step


def _for_a_round(recipe: Descent) -> Descent:
    return recipe if recipe.progress.penalty is None else replace(recipe, most_steps=MOST_STEPS)


def _if_affordable(search: Search, larger: Descent, otherwise: Descent) -> Descent:
    gpu = search.problem.gpu_id is not None
    most = max(min(search.links_supported, MOST_LINKS * (3 if gpu else 1)), otherwise.network.n_links)
    return (
        larger
        if larger.network.n_links <= most and 55 * larger.step_cost(search.rows, gpu) < search.left
        else otherwise
    )


def trim(search: Search, fit: Fit, work: float) -> Stage[Fit]:
    """Train a fit again without the inputs that it barely responds to, and keep that if it is no worse."""
    kept = needed_inputs(search, fit)
    if kept is None:
        return fit
    fewer: Candidate = fit.candidate.of_inputs(kept)
    (trimmed,) = yield from search.run([search.task(fewer, max(work, search.cost(fewer)))])
    # Each idle input is one more way to follow noise, which the formula takes for skill.
    slack = 1.03 + min(0.01 * (len(fit.candidate.features) - len(kept)), 0.1)
    if not (trimmed.score < slack * fit.score or search.meets_goal(trimmed.estimate)):
        return fit
    search.offer([trimmed], instead_of=[fit])
    return trimmed


def reconnect(search: Search, fit: Fit, work: float) -> Stage[Fit]:
    """Let a stack read the inputs that were dropped before it, which may matter at the precision it has now."""
    features, recipe, offered = fit.candidate.features, fit.candidate.recipe, search.problem.features
    columns = offered.transform.columns
    absent = offered.subsets[0][~np.isin(columns[offered.subsets[0]], columns[features])]
    if not (absent.size and isinstance(recipe, Descent)) or search.meets_goal() or offered.wide:
        return fit
    onward = replace(fit.candidate, recipe=recipe.with_inputs(len(absent)), features=np.append(features, absent))
    (wider,) = yield from search.run([search.task(onward, max(work, search.cost(onward)))])
    if not wider.score < 0.7 * fit.score:
        return fit
    search.offer([wider], instead_of=[fit])
    return wider


def needed_inputs(search: Search, fit: Fit) -> Array | None:
    """The positions of the features that matter to a fit, or None if it needs them all.

    Where inputs that help a little shade into those that help much, none is cut.
    """
    if not search.settings.disconnect_inputs_if_possible or len(fit.candidate.features) < 2:
        return None
    effects = _effects(search, fit)
    rising = np.sort(effects)
    error = fit.estimate.at_rows
    gaps = rising[1:] / np.maximum(rising[:-1], 0.05 * error + 1e-300)
    cuts = np.flatnonzero((rising[:-1] < 1.5 * error) & ((gaps > 2) | (rising[:-1] < 0.05 * error)))
    if not cuts.size:
        return None
    kept = np.flatnonzero(effects > rising[cuts[gaps[cuts].argmax()]])
    return kept if kept.size else None


def _effects(search: Search, fit: Fit) -> Array:
    """How far the fit's output moves, in units of its error, when each of its features is shuffled."""
    problem, candidate, member = search.problem, fit.candidate, fit.members[0]
    rows = np.arange(min(len(problem), EFFECT_ROWS, 10**7 // (member.n_links + 1) + 100))
    x = problem.x[np.ix_(rows, candidate.features)]

    def response(x: Array) -> Array:
        z = member(x)
        return problem.residuals(z, candidate.target, rows) if problem.regression else problem.probabilities(z)

    usual, columns = response(x), np.arange(x.shape[1])
    shuffled = (np.where(columns == j, np.roll(x, 1, axis=0), x) for j in columns)
    return np.array([np.sqrt(np.mean((response(moved) - usual) ** 2)) for moved in shuffled])
