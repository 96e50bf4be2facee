"""Making the most of a fit that has won a race: more training, rows and units, and fewer inputs."""

from dataclasses import replace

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


def refine(search: Search, fit: Fit) -> Stage[Fit]:
    """Train a stack round by round, with more rows or units as it needs them, until it stalls. Return its best."""
    tuning, best, stalls = search.tuning, fit, 0
    grew = quick = False
    while stalls < 2 and search.left > tuning.round * search.usual / 2:
        if search.meets_goal(best.estimate) or (search.meets_goal() and search.target is None):
            break
        recipe = fit.candidate.recipe
        if not isinstance(recipe, Descent):
            break
        rough = fit.estimate.at_rows > tuning.rough
        overfits = fit.estimate.at_rows > (tuning.overfit**0.3 if rough else tuning.overfit) * fit.fitted
        lacks_rows = fit.rows < min(search.rows, MOST_ROWS)
        if lacks_rows and (overfits or stalls or 2 * fit.rows > search.rows / 2):
            recipe = _if_affordable(search, replace(recipe, rows=2 * fit.rows), recipe)
        grew = not (overfits or grew or quick)
        if grew:
            recipe = _if_affordable(search, recipe.grown(tuning.growth, search.rng), recipe)
        onward = replace(fit.candidate, recipe=_for_a_round(recipe))
        work = min(max(tuning.round * search.usual, 0.8 * search.cost(onward)), search.left)
        (fit,) = yield from search.run([search.task(onward, work)])

        gained = fit.score < (tuning.progress**0.25 if rough else tuning.progress) * best.score
        quick = fit.score < tuning.progress**3 * best.score  # then more units would only make each step dearer
        starved = fit.score > STARVED * fit.fitted and not lacks_rows
        stalls = 0 if gained else 1 if lacks_rows and not rough else stalls + 1 + starved
        if rough and fit.score < tuning.progress**0.6 * best.score and fit.score < 2 * search.result.estimate.score:
            search.overtime = tuning.overtime * search.usual if search.cap == np.inf else 0.0  # hard, and not noisy
        if fit.score < best.score:
            search.offer([fit], instead_of=[best])
            best = fit
        trained = isinstance(fit.candidate.recipe, Descent) and fit.candidate.recipe.progress.steps > 200
        hopeless = trained and fit.score > tuning.hopeless * search.result.estimate.score and starved
        if hopeless or (fit.reason in ("exact", "diverged") and not lacks_rows):
            break
    return best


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
    exact = fit.estimate.at_rows < search.tuning.rough / 10
    if not (absent.size and exact and isinstance(recipe, Descent)) or search.meets_goal() or offered.wide:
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
