"""Means of several fits, and the honest view of their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array, rms
from ..training.ridge import Ridge
from .fitting import WANDER, Fit
from .job import Job


@dataclass(frozen=True, eq=False)
class Blend:
    """Fits under one target transform, to be averaged. `unseen` is how their mean does on unseen rows."""

    fits: tuple[Fit, ...]
    unseen: Array
    score: float
    correction: float | None = None  # a factor on the residuals of `unseen`, once it is settled
    scatter: float = 0.0  # the variance among its fits on unseen rows, over its squared error
    floor: float = 0.0  # the least that its error can be, where `unseen` may hold rows that it has seen

    @classmethod
    def of_folds(cls, job: Job, fits: Sequence[Fit]) -> "Blend":
        """Fits of one recipe. Each row is predicted by those that did not train on it."""
        stacked = np.array([fit.unseen for fit in fits])
        with np.errstate(invalid="ignore"):
            unseen = np.nansum(stacked, axis=0) / (~np.isnan(stacked)).sum(axis=0)
        return cls(tuple(fits), unseen, fits[0].score if len(fits) == 1 else job.score(unseen, fits[0].target))

    @classmethod
    def of_blends(cls, job: Job, blends: Sequence["Blend"]) -> "Blend":
        """Blends that predict the same rows with equally many fits."""
        fits, unseen = tuple(fit for b in blends for fit in b.fits), np.mean([b.unseen for b in blends], axis=0)
        if fits[0].fold is not None:
            return cls(fits, unseen, job.score(unseen, fits[0].target))
        bound = np.linalg.norm([fit.bound for fit in fits]) / len(fits)  # reached if their errors are unrelated
        return cls(fits, unseen, job.left_out_score(unseen, float(bound), fits[0].target))

    @property
    def target(self) -> int:
        return self.fits[0].target

    @property
    def links(self) -> int:
        return sum(fit.network.n_links for fit in self.fits)

    @property
    def planes(self) -> bool:
        return all(len(fit.plain.layers) == 1 and isinstance(fit.trainer, Ridge) for fit in self.fits)

    def flattery(self, job: Job) -> float:
        """By how much the residuals of `unseen` are too small. For leave-one-out, the audit rows tell."""
        if self.correction is not None or self.fits[0].fold is not None or self.planes:
            return self.correction or 1.0
        rows = job.known(self.unseen)
        audit = job.split.audit[rows]
        if audit.all() or not audit.any():
            return job.split.flattery
        # Compare the bulk of the rows, since a few audit rows say little about the tail.
        roots = np.sqrt(np.abs(self.unseen - job.targets[self.target].forward(job.y)))[rows]
        return max(float(roots[audit].mean() / (roots[~audit].mean() + 1e-300)) ** 2, 1.0)

    def corrected(self, job: Job) -> Array:
        """`unseen`, with residuals of the size that new rows will show."""
        if not job.regression:
            return self.unseen
        truth = job.targets[self.target].forward(job.y)
        audit = job.split.audit[:, None] & (self.correction is None)
        wrong = self.unseen - truth
        return truth + wrong * np.where(audit, 1.0, self.flattery(job))

    def retrained(self, job: Job, fits: Sequence[Fit]) -> "Blend":
        """Take over weights that have seen every row. Only leave-one-out can still tell how they do on new ones."""
        if self.fits[0].fold is None and job.regression:
            unseen = np.mean([np.asarray(fit.unseen) for fit in fits], axis=0)
            return replace(self, fits=tuple(fits), unseen=unseen, correction=self.flattery(job))
        # The share of the squared error that training rows do not show falls in proportion to the rows.
        gains = [
            old.held(job).mean() * max(0, 1 - old.fitted / (old.score + 1e-300)) * (new is not old)
            for old, new in zip(self.fits, fits)
        ]
        gain = np.mean(gains) if len(job.split.folds) > 1 else 0  # a single hold-out is reported as it was measured
        taught = tuple(replace(a, progress=b.progress, directions=b.directions) for a, b in zip(self.fits, fits))
        return replace(self, fits=taught, correction=self.flattery(job) * float(np.sqrt(1 - gain)))

    def magnification(self, job: Job) -> float:
        """The factor from the RMS of `corrected` to the RMS that is expected over the whole sampled region.

        Leave-one-out sees that RMS through a few extreme rows, so it is off several times, either way. The posterior
        sees the whole region, and the rows left out tell by how much it is too sure, which is itself half believed.
        """
        if self.fits[0].fold is not None or self.planes or not len(rows := job.known(self.unseen)):
            return 1.0
        unseen, truth = self.corrected(job), job.targets[self.target].forward(job.y)[rows]
        fitted = np.mean([fit.network(job.x[np.ix_(rows, fit.features)]) for fit in self.fits], axis=0)
        share = len(self.fits) ** -0.5  # of a member's variance that stays in the mean: their errors are half alike
        doubt = share * np.mean([np.asarray(fit.doubt)[rows, None] for fit in self.fits], axis=0)
        boldness = job.size(
            (unseen[rows] - truth) / np.sqrt(job.size(fitted - truth, rows) ** 2 + doubt + 1e-300), rows
        )
        wander = 1.25 * WANDER * rms(np.array([fit.wander for fit in self.fits])) * share**0.5
        expected = boldness**0.5 * np.hypot(job.size(job.residuals(fitted, self.target, rows), rows), wander)
        return float(expected[0] / (job.score(unseen, self.target) + 1e-300))

    def error(self, job: Job) -> float:
        return max(job.error(self.corrected(job), self.target) * self.magnification(job), self.floor)


def consensus(job: Job, blends: Sequence[Blend], most_fits: int, most_links: float) -> Blend:
    """The mean of the good single fits that agree between the rows, for rows too few to trust the best score.

    The fits are compared on the virtual rows.
    """
    top = min(blends, key=lambda blend: blend.score)
    close = [blend for blend in blends if blend.target == top.target and blend.score < 2 * top.score]
    if len(close) > 2 and len(job.virtual.x):
        z = np.array([blend.fits[0].network(job.virtual.x[:, blend.fits[0].features]) for blend in close])
        astray = np.sqrt(np.mean((z - np.median(z, axis=0)) ** 2, axis=(1, 2)))
        close = [blend for blend, distance in zip(close, astray) if distance <= 2 * np.median(astray)]
    count = min(most_fits, int((np.cumsum([blend.links for blend in close]) <= most_links).sum()))
    return Blend.of_blends(job, close[:count])


def best_mixture(job: Job, blends: Sequence[Blend], most_fits: int, most_links: float, gain: float) -> Blend:
    """Start from the best blend, and add others one by one while each lowers the score by the share `gain`."""
    chosen = [min(blends, key=lambda blend: blend.score)]
    best = chosen[0]
    while True:
        trials = [
            (Blend.of_blends(job, [*chosen, blend]), blend)
            for blend in blends
            if not any(blend is taken for taken in chosen)
            and (blend.target, len(blend.fits)) == (best.target, len(chosen[0].fits))
            and len(best.fits) + len(blend.fits) <= most_fits
            and best.links + blend.links <= most_links
        ]
        mixed, added = min(trials, key=lambda trial: trial[0].score, default=(best, best))
        if not mixed.score < (1 - gain) * best.score:
            return best
        best, chosen = mixed, [*chosen, added]
