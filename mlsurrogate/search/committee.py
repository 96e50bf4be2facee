"""The stage for noisy or wide data and for classes: cross-validate a few recipes and average the best.

Leave-one-out flatters here, because the whole shape of a network bends to the noise. So each fit starts afresh
without its fold, and the fits of all folds together are the ensemble.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .blends import Blend, best_mixture
from .fitting import Fit
from .inputs import effects
from .job import Job
from .recipes import Recipe, recipes
from .state import ROUGH, Search, Stage

MEMBERS = 5
SCREENING_ROWS = 400  # unseen rows on which recipes are compared before the best run on every fold
SCREENING_SHARE = 0.55  # of the budget
MANY_INPUTS = 10
FEW_ROWS = 100  # below which every recipe runs on every fold
FIT_SHARE = 0.065


@dataclass(frozen=True)
class _Entry:
    recipe: Recipe
    blend: Blend

    @property
    def rank(self) -> float:
        return self.blend.score * self.blend.links**0.005  # a hundred times the links must gain 2%

    @property
    def cost(self) -> float:
        return self.blend.fits[0].work


def convene(search: Search, champion: Fit | None, budget: float) -> Stage[None]:
    """Spend about `budget`, and replace the best model unless it is clearly better on rows that neither has seen."""
    job, until = search.job, search.spent + budget
    work = max(FIT_SHARE * budget, min(budget / 3, 0.3))
    first = min(len(job.split.folds), -(-SCREENING_ROWS // job.split.folds[0].sum()), 2 if budget > 2 else 1)
    first = len(job.split.folds) if len(job) < FEW_ROWS and budget > 1 else first
    tried, cost = list[Recipe](), 0.0
    for recipe in recipes(search, champion, work):
        task = recipe.task(search, 0, work)
        affordable = len(tried) < 2 or cost < SCREENING_SHARE * budget or task.work < 0.02
        if task.fit.network.n_links * first <= search.cap and affordable:
            tried, cost = [*tried, recipe], cost + first * task.work
    entries = yield from _train(search, [_Entry(recipe, search.result) for recipe in tried], range(first), work)
    entries.sort(key=lambda entry: entry.rank)
    if not entries or _beats(job, search.result, entries[0].blend, 1.2):
        return
    screened = [entry.blend for entry in entries]
    alike = entries[len(entries) // 2].blend.score < 1.5 * entries[0].blend.score
    # Growth has had its try at the inputs, but among many, leave-one-out may have defended idle ones.
    if champion is None or len(champion.features) >= MANY_INPUTS:
        entries = yield from _with_fewer_inputs(search, entries, range(first), work)
    finalists = _finalists(search, entries, (until - search.spent) / max(MEMBERS - first, 1e-9))
    reachable = first + (until - search.spent) / (sum(entry.cost for entry in finalists) + 1e-9)
    members = int(min(MEMBERS, reachable + 0.5, search.cap * first / finalists[0].blend.links))
    finalists = yield from _train(search, finalists, range(first, members), work)
    blend = best_mixture(job, [entry.blend for entry in finalists], 3 * MEMBERS, search.cap, gain=0.01)
    if blend.links <= search.cap and not _beats(job, search.result, blend, 1.0):
        blend = search.plane if search.plane and _beats(job, search.plane, blend, 1.0) else blend
        search.best, search.reason = _as_ensemble(job, _thinned(search, blend), screened), "no_further_gain"
    search.noisy = job.regression and alike and search.result.score > ROUGH and len(entries) > 1


def _train(search: Search, entries: Sequence[_Entry], members: range, work: float) -> Stage[list[_Entry]]:
    """Add these members to each entry; from member 0, the entry starts anew."""
    fits = iter((yield from search.run([e.recipe.task(search, member, work) for e in entries for member in members])))
    grown = [[*(entry.blend.fits if members.start else ()), *(next(fits) for _ in members)] for entry in entries]
    return [_Entry(entry.recipe, Blend.of_folds(search.job, own)) for entry, own in zip(entries, grown)]


def _finalists(search: Search, entries: list[_Entry], work: float) -> list[_Entry]:
    """The winner and those that complement it best, as far as this much work a member goes."""
    if search.target and (enough := [entry for entry in entries if search.meets_goal(entry.blend)]):
        return [min(enough, key=lambda entry: entry.blend.links)]
    winner = entries[0]
    paired = {
        Blend.of_blends(search.job, [winner.blend, entry.blend]).score: entry
        for entry in entries[1:]
        if entry.blend.target == winner.blend.target and not entry.blend.planes
    }
    chosen = [winner, *(paired[score] for score in sorted(paired)[:2] if score < 1.01 * winner.blend.score)]
    return chosen[: max(1, int((np.cumsum([entry.cost for entry in chosen]) < work).sum()))]


def _beats(job: Job, holder: Blend, rival: Blend, margin: float) -> bool:
    """Whether the holder beats the rival by more than chance, on rows that it really has not seen."""
    rows = ~np.isnan(rival.unseen[:, 0]) & ~np.isnan(holder.unseen[:, 0])
    if not holder.planes:  # a plane's leave-one-out is exact
        rows &= holder.fits[0].held(job)
        margin *= 1 + 5 / np.sqrt(rows.sum() + 1)
    scores = [job.score(blend.unseen, blend.target, rows) for blend in (holder, rival)]
    return margin * scores[0] < scores[1]


def _thinned(search: Search, blend: Blend) -> Blend:
    """One member, if that meets the target or if the members agree so closely that averaging cannot help."""
    job, one = search.job, replace(blend, fits=blend.fits[:1])
    one_recipe = len(blend.fits) <= len(job.split.folds) and len({str(fit.network) for fit in blend.fits}) == 1
    if (blend.planes and search.settings.final_learning) or (one_recipe and search.target and search.meets_goal(blend)):
        return one
    rows = np.arange(min(len(job), 1000))
    residuals = [job.residuals(fit.network(job.x[np.ix_(rows, fit.features)]), fit.target, rows) for fit in blend.fits]
    return one if np.var(residuals, axis=0).mean() < 0.002 * blend.score**2 else blend


def _as_ensemble(job: Job, blend: Blend, screened: list[Blend]) -> Blend:
    """Allow for the gain from averaging, which `unseen` lacks because each row has one fit a recipe.

    A mean's squared error is its members' less their variance (Krogh and Vedelsby, 1995). That variance is taken
    from the two good recipes that differ least on unseen rows.
    """
    winner, per_row = screened[0], max(len(blend.fits) / len({fit.fold for fit in blend.fits}), 1)
    peers = [b for b in screened[1:] if b.target == winner.target and b.score < 1.3 * winner.score]
    if not job.regression or not peers or len(blend.fits) == 1:
        return blend
    rows = job.known(winner.unseen)
    own, *others = (job.residuals(b.unseen[rows], b.target, rows) for b in (winner, *peers))
    variance = min(np.mean((own - other) ** 2) / 2 for other in others)
    scatter = float(variance) / winner.score**2
    gain = min(scatter * (1 / per_row - 1 / len(blend.fits)), 0.3)
    return replace(blend, correction=float(np.sqrt(1 - gain)), scatter=scatter / (1 - gain))


def _with_fewer_inputs(search: Search, entries: list[_Entry], members: range, work: float) -> Stage[list[_Entry]]:
    """The winner alone, without the inputs that it barely responds to, if that is no worse; else all entries."""
    if not search.settings.disconnect_inputs_if_possible or search.job.wide:
        return entries
    winner = entries[0]
    fit = winner.blend.fits[0]
    effect = effects(search.job, fit)
    kept = effect > 0.2 * effect.max()
    # Where inputs that help a little shade into those that help much, none is cut.
    if kept.all() or not kept.any() or effect[kept].min() <= 3 * np.median(effect[~kept]):
        return entries
    fewer = replace(winner, recipe=replace(winner.recipe, features=fit.features[kept]))
    (trimmed,) = yield from _train(search, [fewer], members, work)
    unused = effect[~kept].max() < 0.1 * winner.blend.score  # then a worse score is only the luck of another start
    return [trimmed] if unused or trimmed.blend.score < 1.02 * winner.blend.score else entries
