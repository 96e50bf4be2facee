"""Small models: cut a stack's links in rounds, down to the cap, and on for as long as the target error still holds."""

from dataclasses import replace

import numpy as np

from ..core import warp
from ..training.gauss_newton import Linearization
from ..training.surgery import compacted, lifelines, pruned, with_inputs
from .fitting import Candidate, Fit
from .stacks import Descent
from .state import Search, Stage

SHARE = 0.12  # of the links, in one round
ROWS = 6000


def shrink(search: Search, fit: Fit) -> Stage[None]:
    """Offer ever smaller stacks, until one is within the cap and the next would miss the target."""
    rounds = np.log(max(fit.links / search.cap, 1)) / SHARE + (8 if search.target else 2)
    work, share = (max(search.left, 0) + 0.3 * search.usual) / rounds, SHARE

    def meets_target(fit: Fit) -> bool:
        return search.target is not None and search.meets_goal(fit.estimate)

    while fit.links > search.cap or meets_target(fit):
        count = max(1, round(share * fit.links))
        start = _pruned(search, fit, int(min(count, fit.links - search.cap)) if fit.links > search.cap else count)
        if start is None:
            return
        (smaller,) = yield from search.run([search.task(start, work)])
        broken = smaller.score > max(1.5 * fit.score, search.tuning.rough)
        if not meets_target(smaller) and (fit.links <= search.cap or broken) and count > 1 and share > SHARE / 4:
            share /= 2  # too large a bite: go back and take less
            continue
        search.offer([smaller])
        fit = smaller
    if search.cap < np.inf and not search.meets_goal():
        yield from search.advance([fit], max(search.left, work))


def _pruned(search: Search, fit: Fit, count: int) -> Candidate | None:
    """The fit with `count` links fewer, or None if it can spare none."""
    candidate, recipe = fit.candidate, fit.candidate.recipe
    if not isinstance(recipe, Descent):
        return None
    old, rates = recipe.network.unwarped()
    rows, known = search.validator.training_rows(candidate.fold)[:ROWS], recipe.progress.penalty
    penalty = np.full(old.weights.size, 1e-4 * len(rows)) if known is None else known[-old.weights.size :]
    samples = search.problem.samples(candidate.features, candidate.target, rows)
    curvature = Linearization(old, replace(samples, x=warp(samples.x, rates))).curvature()
    root = curvature.factor(penalty[old.mask] + (recipe.progress.damping or 0.0)).inverse_factor()
    disconnect = search.settings.disconnect_inputs_if_possible
    network = compacted(pruned(old, root.T @ root, count, np.zeros_like(old.mask) if disconnect else lifelines(old)))
    if network.n_links >= old.n_links:
        return None
    kept = np.flatnonzero(network.reads | (not disconnect))
    smaller = recipe.reshaped(with_inputs(network, kept).warped(rates[kept]), kept)
    smaller = replace(smaller, rows=ROWS, most_steps=10**4 if known is None else 80)
    return replace(candidate, recipe=smaller, features=candidate.features[kept])
