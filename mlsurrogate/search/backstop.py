"""One Gaussian process for all the lesser components of a field, which takes over those that it predicts better.

The last components often hold a simulator's fine ripples. Each is too rough for its own small network, but they
vary on the same scales, which the process learns from all of them together.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import Network
from ..core.arrays import Array, rms
from .blends import Blend
from .plan import Part
from .recipes import Process
from .state import Search, Stage

Pair = tuple[Part, Search]

WORTH = 0.9  # of the field's error; for less of a gain, the process is not worth its many links


def train_backstop(search: Search) -> Stage[None]:
    """Cross-validate the process, and keep the fold's fit that did best."""
    recipe, folds = Process(search.job.features.subsets[0]), range(len(search.job.split.folds))
    fits = yield from search.run([recipe.task(search, fold, 0) for fold in folds])
    search.best = replace(Blend.of_folds(search.job, fits), fits=(min(fits, key=lambda fit: fit.score),))
    search.reason = "no_further_gain"


def misses(part: Part, search: Search) -> dict[int, float]:
    """The RMS error of each of a head's components, in the units of the coefficients. Their mean would miss no more."""
    job, blend = search.job, search.result
    rows = job.known(unseen := blend.corrected(job))
    errors = job.size(job.residuals(unseen[rows], blend.target, rows), rows) * blend.magnification(job)
    return dict(zip(part.slots.tolist(), np.minimum(errors, rms(job.judged, axis=0)) * job.judge.normalizer.scale))


def taken_over(own: dict[int, float], backstop: dict[int, float]) -> dict[int, float]:
    """The backstop's misses, for the components that it should serve instead of their own heads."""
    better = {slot: miss for slot, miss in backstop.items() if miss < own[slot]}
    return better if np.linalg.norm(list((own | better).values())) < WORTH * np.linalg.norm(list(own.values())) else {}


def shared_out(pairs: Sequence[Pair], outputs: int) -> list[Pair]:
    """These heads, with each component left to the one that serves it best."""
    others = [(part, search) for part, search in pairs if not part.backstop]
    for part, search in (pair for pair in pairs if pair[0].backstop):
        own = {slot: miss for pair in others if pair[0].slots[0] >= outputs for slot, miss in misses(*pair).items()}
        if taken := taken_over(own, misses(part, search)):
            kept = [pair for pair in others if pair[0].slots[0] not in taken]
            return [*kept, _restricted(part, search, np.flatnonzero(np.isin(part.slots, list(taken))))]
    return others


def _restricted(part: Part, search: Search, kept: Array) -> Pair:
    """The backstop for its outputs at these positions only."""
    job, blend, (fit,) = search.job, search.result, search.result.fits
    target, judge = (replace(t.select(kept), columns=np.arange(len(kept))) for t in (job.targets[0], job.judge))
    job = replace(job, y=job.y[:, kept], targets=(target,), judge=judge)
    *hidden, last = fit.network.matrices()
    weights = [*hidden, last[kept]]
    network = Network.from_matrices(fit.network.layers, weights, [matrix != 0 for matrix in weights])
    fit = replace(fit, progress=replace(fit.progress, network=network))
    blend = replace(blend, fits=(fit,), unseen=blend.unseen[:, kept])
    return replace(part, serves=f"{len(kept)} lesser components", slots=part.slots[kept]), replace(
        search, job=job, best=blend
    )
