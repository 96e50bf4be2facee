"""One fit as a pure task: train a network for a while, then predict the rows that it has not seen."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import Network
from ..core.arrays import Array
from ..core.devices import device
from ..core.layers import STRAIGHT
from ..training import LevenbergMarquardt, Progress, Samples, Trainer
from ..training.levenberg import CountedProgress, penalty_groups
from ..training.posterior import Posterior
from .job import Job
from .work import step_cost, work_done

WANDER = 2.0  # how much further networks err between rows than their posterior says
SCORED_ROWS = 10_000  # enough to know an error well
TELLING_ROWS = 1000  # rows that really are unseen, from which their plain RMS is trusted


@dataclass(frozen=True, eq=False)
class Fit:
    """A network for a job, and what is known of it on unseen rows."""

    features: Array  # which of the job's features it reads
    target: int  # which of the job's target transforms it predicts under
    trainer: Trainer
    progress: Progress
    fold: int | None = None  # the fold that it holds out; None to hold out the audit rows and use leave-one-out
    unseen: Array | None = None  # (n, k): its output for each row as if it had not trained on it; NaN if unknown
    doubt: Array | None = None  # (n,): the variance that it gives those outputs
    directions: Array | None = None
    score: float = np.inf
    fitted: float = np.inf  # the score on its own training rows
    wander: float = 0.0  # the RMS of the posterior's deviation over the sampled region, on the scale of the score
    bound: float = 0.0  # the least score that its wander, and any rows beyond those it trained on, allow
    work: float = 0.0  # that its last task took
    seconds: float = 0.0

    @property
    def network(self) -> Network:
        return self.progress.network

    @property
    def plain(self) -> Network:
        """The network without its bends, for surgery."""
        return self.network.unwarped()[0]

    def held(self, job: Job) -> Array:
        return job.split.audit if self.fold is None else job.split.folds[self.fold]

    def remapped(self, job: Job, features: Array, target: int) -> "Fit":
        """Go on under other maps of the same columns. A bend that was learned for another map starts anew."""
        bends = self.network.unwarped()[1]
        bends = np.where(features == self.features, bends, STRAIGHT * (job.features.pliant[features] & bends.any()))
        fit = self.reshaped(self.plain, np.arange(len(features)), bends)
        return replace(fit, features=features, target=target, progress=replace(fit.progress, damping=None))

    def reshaped(self, network: Network, kept: Array, bends: Array | None = None) -> "Fit":
        """Go on from a plain network of the same depth that reads the features at the positions `kept`."""
        penalty, old = self.progress.penalty, self.network
        bends = old.unwarped()[1][kept] if bends is None else bends
        network = network.warped(bends)
        if penalty is not None:
            by_group, depth = np.zeros(len(self.plain.layers) + old.inputs + 1), len(self.plain.layers)
            by_group[penalty_groups(old)] = penalty
            penalty = by_group[np.r_[:depth, depth + kept, -1]][penalty_groups(network)]
        progress = Progress(network, 0, penalty=penalty, damping=self.progress.damping)
        return Fit(self.features[kept], self.target, self.trainer, progress, self.fold)


@dataclass(frozen=True, eq=False)
class Task:
    """Train `fit` with `trainer` on at most `rows` rows. With `final`, no row is held out."""

    job: Job
    fit: Fit
    trainer: Trainer
    rows: int
    seed: int
    work: float = np.inf  # after which Levenberg-Marquardt stops; first-order trainers are given a count of steps
    deadline: float = np.inf
    final: bool = False
    enough: float = 0.0  # the training error at which to stop

    def __call__(self) -> Fit | None:
        """The trained fit, or None if the deadline had passed before it could start."""
        started = time.time()
        if started > self.deadline:
            return None
        rows, gpu = len(self.training_rows()), self.job.gpu_id is not None
        with device(self.job.gpu_id) as xp:
            for progress in self.steps(xp):
                work = work_done(self.trainer, progress, rows, gpu)
                spent = isinstance(progress, CountedProgress) and progress.matrices >= 4 and work > self.work
                if progress.reason or spent or time.time() > self.deadline:
                    break
            if isinstance(progress, CountedProgress):  # the posterior costs about three more steps
                work += 3 * step_cost(self.trainer, progress.network, rows, gpu)
            return replace(self.assess(progress, xp), work=work, seconds=time.time() - started)

    def training_rows(self) -> Array:
        job = self.job
        return np.flatnonzero((job.weight > 0) & (self.final | ~self.fit.held(job)))[: self.rows]

    def steps(self, xp: Any) -> Iterator[Progress]:
        job, fit = self.job, self.fit
        samples = job.samples(fit.features, fit.target, self.training_rows()).on(xp)
        if isinstance(self.trainer, LevenbergMarquardt):
            return self.trainer.resume(fit.progress, samples, self.enough)
        watch = getattr(self.trainer, "patience", None)
        validation = job.samples(fit.features, fit.target, np.flatnonzero(fit.held(job))) if watch else None
        return self.trainer.steps(fit.network, samples, np.random.default_rng(self.seed), validation)

    def assess(self, progress: Progress, xp: Any) -> Fit:
        """Predict the rows of other groups than those trained on and, if the job allows, leave out each of those."""
        job, fit, trained = self.job, self.fit, self.training_rows()
        unseen, doubt, directions = np.full(job.y.shape, np.nan), np.zeros(len(job)), None
        wander = bound = 0.0
        other = fit.held(job) & (not self.final)
        if fit.fold is None:
            other = ~np.isin(job.groups, job.groups[trained])
        rows = np.flatnonzero(other)[:SCORED_ROWS]
        x = job.x[np.ix_(rows, fit.features)]
        unseen[rows] = progress.network(x)
        if progress.penalty is not None and job.regression and job.y.shape[1] == 1:
            samples = job.samples(fit.features, fit.target, trained)
            posterior = Posterior(progress, samples.on(xp), np.random.default_rng(self.seed))
            directions, doubt[rows] = posterior.samples, posterior.variance(Samples(x, unseen[rows]).on(xp))
            if fit.fold is None:
                unseen[trained, 0], doubt[trained] = posterior.left_out(job.groups[trained])
                wander = self._wander(posterior, xp, unseen, doubt) if len(fit.plain.layers) > 1 else 0.0
                telling = not self.final and (chosen := other & ~job.split.audit).sum() > TELLING_ROWS
                bound = max(WANDER * wander, job.score(unseen, fit.target, chosen) if telling else 0.0)
        seen = np.full(job.y.shape, np.nan)
        seen[trained[:2000]] = progress.network(job.x[np.ix_(trained[:2000], fit.features)])
        if fit.fold is None:
            score = job.left_out_score(unseen, bound, fit.target, not self.final)
            fitted = job.tempered(seen, fit.target)
        else:
            score, fitted = job.score(unseen, fit.target), job.score(seen, fit.target)
        found = unseen, doubt, directions, score, fitted, wander, bound
        return Fit(fit.features, fit.target, self.trainer, progress, fit.fold, *found)

    def _wander(self, posterior: Posterior, xp: Any, unseen: Array, doubt: Array) -> float:
        """From the virtual rows or, for want of them, from the real ones as they were left out."""
        job, known = self.job, ~np.isnan(unseen[:, 0])
        x = job.virtual.x[: max(2 * len(posterior.rows), 600), self.fit.features]
        if not len(x):
            return job.judged_size(unseen[known], doubt[known], self.fit.target, job.weight[known])
        z = posterior.network(x)
        return job.judged_size(
            z, posterior.variance(Samples(x, z).on(xp)), self.fit.target, job.virtual.weight[: len(x)]
        )
