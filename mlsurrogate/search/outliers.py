"""Failed runs: rows that lie far from a fit that ignores them, while the rows around them do not."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.maps import AbsLog
from .fitting import SCORED_ROWS, Fit
from .inputs import effects
from .job import Job
from .probes import SHAPE_ROWS
from .state import Search, Stage

FAR = 6.0  # robust standard deviations of the residuals
GROSS = 0.05  # of the output's own robust spread; a smaller miss may just be a thinly sampled corner
MOST = 0.15  # of the rows
FEWEST_ROWS = 30
ROUNDS = 3


def set_aside(search: Search, fit: Fit) -> Stage[bool]:
    """Give no weight to rows that look like failed runs, if the other rows are then predicted better."""
    job = search.job
    if not job.regression or job.y.shape[1] > 1 or len(job) < FEWEST_ROWS:
        return False
    if isinstance(job.targets[fit.target].maps[0], AbsLog):  # which has real, needle-like dips where the sign changes
        return False
    centred, residuals, gross = _centred(job, fit.target), _residuals(job, fit), _gross(job, fit.target)
    if not (np.abs(residuals) > max(FAR / 2 * _spread(residuals), gross)).any():
        return False
    # A fit can bend to a wild value, so the first weights also distrust what is far from all other values.
    wrong = np.abs(residuals) + np.maximum(np.abs(centred) - 4 * _spread(centred), 0)
    robust, work = fit, 0.012 * search.usual
    for _ in range(ROUNDS):
        weighed = replace(job, weight=job.weight / (1 + (wrong / (4 * _spread(wrong))) ** 2))  # Cauchy's weights
        (robust,) = yield from search.run([replace(search.task(robust, work, SHAPE_ROWS), job=weighed)])
        wrong = _residuals(job, robust)
    suspects = _suspects(job.x[:, fit.features] * effects(job, robust), wrong, gross)  # near in what matters
    if not suspects.any():
        return False
    cleared = replace(job, weight=job.weight * ~suspects)
    tasks = [search.task(fit, 2 * work, SHAPE_ROWS), replace(search.task(robust, work, SHAPE_ROWS), job=cleared)]
    trusting, wary = (np.abs(_residuals(job, fit)) for fit in (yield from search.run(tasks)))
    # A fit that trusts the suspects would predict them, unseen, if they were real.
    if wary[~suspects].mean() < 0.95 * trusting[~suspects].mean() and (trusting > wary / 2)[suspects].mean() > 0.5:
        search.job = cleared
    return search.job is cleared


def _suspects(x: Array, residuals: Array, gross: float) -> Array:
    """Rows that miss by far, alone, and stand apart: a hard spot leaves a tail of lesser misses, a failure does not."""
    sizes, noise = np.abs(residuals), FAR * _spread(residuals)
    alone = sizes > max(noise, gross)
    if alone.mean() <= MOST:
        alone[alone] = _alone(x, residuals, np.flatnonzero(alone))
        for least in max(noise, gross) * np.array([1, 3, 10]):
            suspects = alone & (sizes > least)
            if ((sizes > max(least / 5, noise)) & ~suspects).sum() < 0.7 * suspects.sum():
                return suspects
    return np.zeros(len(x), dtype=bool)


def reinstate(search: Search, weight: Array, earlier: Fit | None = None) -> bool:
    """Give their `weight` back to the rows that the best model predicts after all, and tell whether there were any.

    That includes those that it misses by much less than an `earlier` fit did: a failed run never comes closer.
    """
    job, best = search.job, search.result
    if (job.weight == weight).all():
        return False
    wrong = np.abs(np.mean([_residuals(job, fit) for fit in best.fits], axis=0))
    far = wrong > max(0.75 * FAR * _spread(wrong), _gross(job, best.target))
    if earlier is not None and earlier.target == best.target:
        far &= wrong > 0.6 * np.abs(_residuals(job, earlier))
        far &= far[job.weight != weight].mean() > 0.6  # or else the suspects were only the hardest rows
    search.job = replace(job, weight=np.where(far, job.weight, weight))
    return bool((search.job.weight != job.weight).any())


def _centred(job: Job, target: int) -> Array:
    truth = job.targets[target].forward(job.y)[:, 0]
    return truth - np.median(truth)


def _gross(job: Job, target: int) -> float:
    return GROSS * _spread(_centred(job, target))


def _spread(values: Array) -> float:
    """A standard deviation about zero that a few wild values do not move."""
    return 1.5 * float(np.median(np.abs(values))) + 1e-300


def _residuals(job: Job, fit: Fit) -> Array:
    """On the scale that the network fits, where they are most alike from row to row."""
    z = fit.network(job.x[:, fit.features])
    z = z if fit.unseen is None else np.where(np.isnan(fit.unseen), z, fit.unseen)
    return (z - job.targets[fit.target].forward(job.y))[:, 0]


def _alone(x: Array, residuals: Array, rows: Array) -> Array:
    """Whether each of these rows misses alone. At a real peak or edge, the nearest rows miss too."""
    alone, usual, others = np.ones(len(rows), dtype=bool), _spread(residuals), x[: SCORED_ROWS // 2]
    lengths = (others**2).sum(axis=1)
    for i, row in enumerate(rows):
        distances = lengths - 2 * others @ x[row]
        nearest = np.argpartition(distances, 7)[:7]
        beside = residuals[[k for k in nearest[np.argsort(distances[nearest])] if k != row]]
        with_it = (beside[:3] * np.sign(residuals[row]) > FAR * usual).sum() >= 2
        calm = np.median(np.abs(beside)) < 2.5 * usual and not with_it
        alone[i] = calm or np.sort(np.abs(beside))[-2] < 0.003 * abs(residuals[row])
    return alone
