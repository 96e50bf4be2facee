"""Small models: cut links in rounds, down to the cap, and on for as long as the target error still holds."""

from dataclasses import replace

import numpy as np

from ..core import warp
from ..training.gauss_newton import Linearization
from .fitting import Fit
from .state import ROUGH, Search, Stage
from .surgery import compacted, lifelines, live_inputs, surgeon, with_inputs

SHARE = 0.12  # of the links, in one round
ROWS = 6000


def shrink(search: Search, fit: Fit) -> Stage[None]:
    """Leave as the best model the most accurate within the cap or, if it meets the target, the smallest that does."""
    rounds = np.log(max(fit.network.n_links / search.cap, 1)) / SHARE + (8 if search.target else 2)
    work, share = max(search.left - 0.1 * search.budget, 0.3 * search.budget) / rounds, SHARE
    while (links := fit.network.n_links) > search.cap or (search.target and search.meets_goal(search.alone(fit))):
        count = max(1, round(share * links))
        start = _pruned(search, fit, int(min(count, links - search.cap)) if links > search.cap else count)
        if start.network.n_links >= links:
            return
        (smaller,) = yield from search.run(
            [search.task(start, work, ROWS, 80 if start.progress.penalty is not None else 10**4)]
        )
        blend = search.alone(smaller)
        broken = blend.score > 1.5 * fit.score and blend.score > ROUGH
        if search.target and search.meets_goal(blend):
            if blend.links <= search.cap and (blend.links < search.result.links or not search.meets_goal()):
                search.best = blend
        elif (links <= search.cap or broken) and count > 1 and share > SHARE / 4:
            share /= 2  # too large a bite: go back and take less
            continue
        elif not search.meets_goal():
            search.offer(blend)
        fit = smaller
    if search.cap < np.inf and not search.meets_goal():
        search.reason = "link_budget"
        yield from search.train([fit], max(search.left - 0.1 * search.budget, work), ROWS)


def _pruned(search: Search, fit: Fit, count: int) -> Fit:
    (old, bends), known = fit.network.unwarped(), fit.progress.penalty
    rows = search.task(fit, 0, ROWS).training_rows()
    penalty = np.full(old.weights.size, 1e-4 * len(rows)) if known is None else known[-old.weights.size :]
    samples = search.job.samples(fit.features, fit.target, rows)
    curvature = Linearization(old, replace(samples, x=warp(samples.x, bends))).curvature()
    root = curvature.factor(penalty[old.mask] + (fit.progress.damping or 0.0)).inverse_factor()
    disconnect = search.settings.disconnect_inputs_if_possible
    network = compacted(surgeon(old, root.T @ root, count, np.zeros_like(old.mask) if disconnect else lifelines(old)))
    kept = np.flatnonzero(live_inputs(network) | (not disconnect))
    return fit.reshaped(with_inputs(network, np.arange(old.inputs), kept), kept)
