"""The whole search for one head, from top to bottom."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..training.surgery import activations
from . import candidates
from .candidates import SMALL_CAP, Maps, best_maps, free
from .caution import HANDFUL
from .correction import corrections
from .designed import train_architecture
from .distilling import distil
from .ensemble import Ensemble
from .fitting import Candidate, Fit
from .learning import final_learning
from .plan import Part
from .race import Crossed, Entry, cross, race
from .refinement import needed_inputs, promote, reconnect, refine, trim
from .shrinking import shrink
from .stacks import Descent
from .state import Search, Stage

JOINT_OUTPUTS = 30  # beyond which one head's outputs are too many for Levenberg-Marquardt
SCREENING_ROWS = 400  # left-out rows on which cross-validated candidates are compared before the best get every fold


def search_head(search: Search, part: Part, frozen: bool = False) -> Stage[None]:
    """Find the head's model, leave it in `search.best`, and name in `search.reason` why the search ended."""
    stored: list[Fit] = []
    if part.origin:
        stored = yield from search.run([search.task(candidate, 0) for candidate in part.origin])
        stored = [_by_formula(search, fit) for fit in stored]
        search.offer(stored)
        if frozen or (search.target is None and sum(fit.links for fit in stored) <= search.cap):
            search.best = Ensemble.of(search.validator, stored, part.origin_weights)
        yield []
    if frozen:
        search.reason = "frozen_structure"
    elif part.architecture is not None:
        yield from train_architecture(search, part.architecture, stored)
    else:
        yield from _automatic(search, stored, part.minor)
        search.reason = "work_budget" if search.left < search.tuning.round * search.usual else "no_further_gain"
        search.reason = "link_budget" if search.result.links > 0.8 * search.cap else search.reason
    if search.meets_goal() and (search.target or (part.architecture is None and not frozen)):
        search.reason = "target_error" if search.target else "precise_enough"
    if search.settings.final_learning:
        yield from final_learning(search, frozen)
        if part.architecture is None and not frozen:
            yield from distil(search)


def _by_formula(search: Search, stored: Fit) -> Fit:
    """Let a stored member go on with all rows, where the formula can judge it afresh. On noise, that would flatter."""
    candidate = stored.candidate
    fresh = search.candidate(candidate.name, candidate.recipe, candidate.features, candidate.target)
    exact = fresh.fold is None and candidate.least < search.tuning.rough
    return replace(stored, onward=(fresh,)) if exact else stored


def _automatic(search: Search, stored: list[Fit], minor: bool) -> Stage[None]:
    problem, small = search.problem, search.cap < SMALL_CAP or search.target is not None
    fits = yield from race(search, candidates.linear(search), np.inf, rounds=1)
    maps = best_maps([fit for fit in fits if not fit.candidate.screen or problem.features.wide])
    maps = problem.maps if problem.features.wide else [each for each in maps if _is_whole(search, each)]
    if _finished(search) or not len(maps[0][0]):
        return
    maps = problem.maps[:1] if minor else maps
    classical = problem.regression and free(search) and not problem.features.wide
    suits_stacks = (
        (problem.regression and problem.outputs <= JOINT_OUTPUTS) or search.settings.trainer is not None or small
    )
    if problem.features.wide:
        suits_stacks = small and search.settings.disconnect_inputs_if_possible
    polynomials, processes, probes = list[Fit](), list[Fit](), list[Fit]()
    if classical:
        yield from race(search, corrections(search), search.tuning.promotion * search.usual, rounds=1)
        polynomials = yield from _polynomials(search, maps)
        maps = _reordered(polynomials, maps)
    if classical and not small and not search.meets_goal():
        processes = yield from _processes(search, maps)
        maps = _reordered(processes, maps)
    if suits_stacks and len(maps) > 1 and not _finished(search):
        probes = yield from race(search, candidates.map_probes(search, maps), search.tuning.stack_maps * search.opening)
        maps = maps if problem.features.wide else best_maps([fit for fit in probes if fit.score < 2 * probes[0].score])
    stacks = _resumable(search, stored) or [fit for fit in probes[:1] if search.meets_goal(fit.estimate)]
    for fit in processes[:1]:
        processes = yield from _with_variants(search, fit)
    if suits_stacks and not (stacks or _finished(search)):
        raced = yield from race(search, candidates.shapes(search, maps), search.tuning.stack_shapes * search.usual)
        stacks = search.ranked([*raced, *probes[:1]])
    # The kind that leads goes on first, and the others get what work it leaves.
    leaders = search.ranked([*polynomials[:1], *processes[:1], *stacks[:1]])
    for fit in sorted(leaders, key=partial(_turn, search)):
        if not isinstance(fit.candidate.recipe, Descent):
            yield from promote(search, fit, min(search.tuning.promotion * search.usual, search.left))
        elif not _finished(search):
            stacks = [(yield from _refine_stacks(search, stacks))]
    if stacks and not _finished(search):
        yield from _restart_stacks(search, stacks[0], maps)
    if classical and small and not search.meets_goal():  # a process is large, so here it is the last resort
        for fit in (yield from _processes(search, maps))[:1]:
            best, *_ = yield from _with_variants(search, fit)
            yield from promote(search, best, search.tuning.promotion * search.usual)
    rough = not problem.regression or problem.features.wide or search.result.estimate.at_rows > search.tuning.rough
    if rough and not (minor or search.meets_goal()) and (search.cap >= SMALL_CAP or problem.features.wide):
        yield from _cross_validated(search)


def _turn(search: Search, fit: Fit) -> int:
    """A polynomial or a process that has seen only a few of the rows cannot be ranked beside a stack yet.

    If it is precise already, it goes first. If it is rough, it goes last, since more rows soon make it dear.
    """
    if isinstance(fit.candidate.recipe, Descent) or 4 * fit.rows > search.rows:
        return 0
    return 1 if fit.estimate.at_rows > search.tuning.rough else -1


def _is_whole(search: Search, maps: Maps) -> bool:
    return any(np.array_equal(maps[0], subset) for subset in search.problem.features.subsets)


def _finished(search: Search) -> bool:
    """Under a target the search goes on, unless the model is as small as any stack could be."""
    smallest = 3 * (len(search.problem.features.subsets[0]) + 2) * search.problem.outputs
    return search.meets_goal() and (search.target is None or search.result.links <= smallest)


def _polynomials(search: Search, maps: list[Maps]) -> Stage[list[Fit]]:
    work = search.tuning.polynomials * search.opening
    fits = yield from race(search, candidates.solved(search, ["sparse"], maps), work, rounds=1)
    # Repeats mislead the tuning of a decaying prior, and on a grid its high degrees pass for low ones.
    layout = search.validator.layout
    misled = (layout.repeats and search.validator.groups > HANDFUL) or layout.axes
    if not (search.meets_goal() or misled):
        fits += yield from race(search, candidates.solved(search, ["decaying"], _reordered(fits, maps)), work, rounds=1)
    return search.ranked(fits)


def _processes(search: Search, maps: list[Maps]) -> Stage[list[Fit]]:
    """Choose the maps with one kernel, and then the kernel, and drop the inputs that the best does not need."""
    work = search.tuning.processes * search.opening
    fits = yield from race(search, candidates.solved(search, ["gaussian"], maps), work, rounds=1)
    if not fits or search.meets_goal():
        return fits
    others = candidates.other_kernels(search, best_maps(fits))
    fits = search.ranked(fits + (yield from race(search, others, 2 * work, rounds=1)))
    return list(dict.fromkeys([(yield from trim(search, fits[0], work / 2)), *fits]))


def _with_variants(search: Search, fit: Fit) -> Stage[list[Fit]]:
    """The best process beside its variants, unless it is far behind."""
    if search.meets_goal() or fit.score > search.tuning.hopeless * search.result.estimate.score:
        return [fit]
    work = search.tuning.processes * search.opening
    return search.ranked([fit, *(yield from race(search, candidates.refined_processes(search, fit), work, rounds=1))])


def _resumable(search: Search, stored: list[Fit]) -> list[Fit]:
    """The best of the stored stacks that Levenberg-Marquardt can go on with."""
    stacks = [fit for fit in stored if isinstance(fit.candidate.recipe, Descent) and fit.links <= 3 * search.cap]
    return [fit for fit in search.ranked(stacks)[:1] if fit.candidate.recipe.formula_for(1)]


def _reordered(fits: Sequence[Fit], maps: list[Maps]) -> list[Maps]:
    first = best_maps(fits)
    return first + [(f, t) for f, t in maps if not any(t == target and np.array_equal(f, own) for own, target in first)]


def _refine_stacks(search: Search, stacks: list[Fit]) -> Stage[Fit]:
    """Refine the winners of the race, and settle which inputs the best needs."""
    work = search.tuning.round * search.usual
    fit = yield from refine(search, stacks)
    wider = yield from reconnect(search, fit, work)
    return (yield from (trim(search, fit, work / 2) if wider is fit else refine(search, [wider])))


def _restart_stacks(search: Search, best: Fit, maps: list[Maps]) -> Stage[None]:
    """Start anew while that pays, and prune the best if it must be small."""
    tuning = search.tuning
    failures = 0
    while failures < tuning.restarts * (search.budget / search.usual) ** 0.5 and _worth_a_restart(search, best):
        before = search.result.estimate.score
        starts = _restarts(search, best, maps)
        if 2 * search.cost(starts[0]) > search.left:
            break
        fits = yield from race(search, starts, min(3 * tuning.round * search.usual, search.left))
        best = search.ranked([best, (yield from refine(search, fits))])[0]
        failures = 0 if search.result.estimate.score < 0.95 * before else failures + 1
    if best.links > search.cap or (search.target is not None and search.meets_goal(best.estimate)):
        yield from shrink(search, best)


def _worth_a_restart(search: Search, best: Fit) -> bool:
    """Each start goes astray in other places. That tells on exact rows, but noise or another kind's lead swamps it."""
    noisy = best.estimate.at_rows > search.tuning.rough and best.score < 1.5 * best.fitted
    behind = best.score > search.tuning.hopeless * search.result.estimate.score
    return not (noisy or behind or search.meets_goal(best.estimate) or _finished(search)) and search.left > 0


def _restarts(search: Search, best: Fit, maps: list[Maps]) -> list[Candidate]:
    """New starts of the best stack's size: in its shape or the plainest, under its maps or the next best."""
    recipe, features = best.candidate.recipe, search.problem.features
    names = activations(recipe.network.unwarped()[0])[:-1] if isinstance(recipe, Descent) else []
    cliff = best.candidate.name == "cliff"
    own = tuple(names[:-2] if cliff else names)
    choices = [(best.candidate.features, best.candidate.target)] * 2
    choices += [(features.on_columns_of(subset, best.candidate.features), target) for subset, target in maps[:3]]
    found = []
    for k in range(6):
        hidden = own if k % 3 == 0 else (candidates.SOFT,) * max(len(own), 3 + k % 3)
        chosen = choices[0 if cliff or k == 0 else search.rng.integers(len(choices))]
        found.append(candidates.stack(search, best.candidate.name, hidden, best.links, chosen, cliff))
    return found


def _cross_validated(search: Search) -> Stage[None]:
    """For rough or wide data and for classes. Each member starts afresh without its fold, and all are averaged.

    The formula flatters a stack here, because its whole shape follows the noise.
    """
    problem, folds = search.problem, search.validator.split.folds
    budget = search.tuning.cross_validation * search.usual + max(search.left, 0) - search.overtime
    if problem.regression and not problem.features.wide:
        budget *= min(len(problem) / 400, 1) ** 2  # few rows cannot tell a wide stack's thousands of links
        if search.validator.groups <= HANDFUL and search.validator.layout.curves:
            return  # a fold of one or two runs is won by luck
    until, work = search.spent + budget, max(0.065 * budget, min(budget / 3, 0.3))
    if budget < 0.15 * search.usual:
        return
    leader = search.result.fits[0].candidate
    features = problem.features.subsets[0]
    features = features if problem.features.wide else problem.features.on_columns_of(features, leader.features)
    first = min(len(folds), -(-SCREENING_ROWS // int(folds[0].sum())), 2 if budget > 2 else 1)
    entries, cost = list[Crossed](), 0.0
    for entry in candidates.crossed(search, (features, leader.target), work):
        start = entry()
        if start.name not in search.tuning.without and (len(entries) < 2 or cost < 0.55 * budget):
            entries.append(Crossed(entry))
            cost += first * (work if isinstance(start.recipe, Descent) else search.cost(start))
    entries = yield from cross(search, entries, first, work)
    if entries[0].mean(search).score > 1.4 * search.result.estimate.score:
        return
    finalists = _finalists(search, entries, (until - search.spent) / max(len(folds) - first, 1))
    kept = None if problem.features.wide else needed_inputs(search, entries[0].fits[0])
    if kept is not None:
        winner, *others = (Crossed(partial(_of_inputs, each.entry, kept)) for each in finalists)
        (winner,) = yield from cross(search, [winner], first, work)
        if winner.mean(search).score < 1.02 * entries[0].mean(search).score:
            finalists = yield from cross(search, [winner, *others], first, work)
    each = sum(entry.fits[0].work for entry in finalists) + 1e-9
    count = min(
        len(folds), first + (until - search.spent) / each + 0.5, search.cap / max(finalists[0].fits[0].links, 1)
    )
    finalists = yield from cross(search, finalists, int(count), work)
    search.offer([entry.mean(search) for entry in finalists])


def _of_inputs(entry: Entry, kept: np.ndarray) -> Candidate:
    return entry().of_inputs(kept)


def _finalists(search: Search, entries: list[Crossed], work: float) -> list[Crossed]:
    """The winner and the two that complement it best, as far as this much work a fold goes."""
    winner = entries[0].mean(search)
    paired = {
        entry: Ensemble.of(search.validator, [winner, entry.mean(search)]).estimate.score for entry in entries[1:]
    }
    chosen = [
        entries[0],
        *(entry for entry in sorted(paired, key=paired.__getitem__)[:2] if paired[entry] < 1.01 * winner.score),
    ]
    return chosen[: max(1, int((np.cumsum([entry.fits[0].work for entry in chosen]) < work).sum()))]
