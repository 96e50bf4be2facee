"""Candidates, fits, and the pure task that turns one into the other."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array
from ..model import Member
from ..training import Samples
from ..training.ridge import screen
from ..training.slopes import observed
from . import work as costs
from .recipes import LINEAR_ROWS, Lesson, Outcome, Recipe
from .validation import Estimate, Evidence, Validator

# Nats. Fine runs are few, and a coarse level doubles the candidates, of which one then meets them all by luck.
FED_LUCK = 16.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A recipe under a choice of maps, and how it is validated."""

    name: str
    recipe: Recipe
    features: Array  # which of the problem's features it reads
    target: int  # which of the problem's targets it predicts
    fold: int | None = None  # that it holds out; None for all rows and the formula
    screen: int = 0  # read only so many of the features, chosen on its own training rows
    greedy: bool = True  # whether those are chosen one after another, or each on its own merit
    least: float = 0.0  # the error that it has at least; see `Evidence`

    def of_inputs(self, kept: Array) -> "Candidate":
        return replace(self, recipe=self.recipe.of_inputs(kept), features=self.features[kept])


@dataclass(frozen=True, eq=False)
class Fit:
    """One trained member, or the mean of one for each of several folds."""

    members: tuple[Member, ...]
    onward: tuple[Candidate, ...]  # by which each member's training goes on
    estimate: Estimate
    fitted: float  # the error on its own training rows
    rows: int  # that a member was trained on; each slope counts as one
    reason: str  # why its training has ended, if more work would not help
    choices: float = 0.0  # see `Outcome`
    work: float = 0.0  # that its last task took
    seconds: float = 0.0

    @property
    def candidate(self) -> Candidate:
        return self.onward[0]

    @property
    def score(self) -> float:
        return self.estimate.score

    @property
    def links(self) -> int:
        return sum(member.n_links for member in self.members)

    @classmethod
    def of_folds(cls, validator: Validator, fits: "list[Fit]", reference: Evidence) -> "Fit":
        """The mean of single fits that each held out another fold. The reference shows how hard those folds are."""
        evidence = validator.of_folds([fit.estimate.evidence for fit in fits])
        evidence = replace(evidence, optimism=evidence.optimism * validator.ease(evidence, reference))
        members = tuple(fit.members[0] for fit in fits)
        onward = tuple(fit.candidate for fit in fits)
        return replace(fits[0], members=members, onward=onward, estimate=validator.estimate(evidence))


@dataclass(frozen=True, eq=False)
class Task:
    """Train a candidate for about this much work, and validate it. It holds all it needs to run anywhere."""

    validator: Validator
    candidate: Candidate
    work: float
    seed: int
    cap: float = np.inf
    enough: float = 0.0
    all_inputs: bool = False
    seconds: float = np.inf  # left until the time limit; not a time of day, since a worker's clock may differ
    owed: bool = False  # whether it must run even after the time limit, since its head has no model yet
    final: bool = False  # whether it trains on its fold too

    def __call__(self) -> Fit:
        started = time.monotonic()
        task = replace(self, candidate=self._screened())
        fit = task.validated(task.candidate.recipe.train(task.lesson()))
        return replace(fit, seconds=time.monotonic() - started)

    @property
    def rows(self) -> Array:
        return self.validator.training_rows(None if self.final else self.candidate.fold)

    def lesson(self) -> Lesson:
        problem, candidate, fold = self.validator.problem, self.candidate, self.candidate.fold
        feed = problem.feed
        fed = () if feed is None else tuple(np.flatnonzero(candidate.features >= feed.first).tolist())
        held = None if fold is None else np.flatnonzero(self.validator.split.folds[fold])
        return Lesson(
            samples=self._samples(),
            watched=None if held is None else problem.samples(candidate.features, candidate.target, held),
            warps=problem.features.warps[candidate.features],
            work=self.work,
            groups=self.validator.groups,
            repeats=self.validator.layout.repeats,
            cap=self.cap,
            all_inputs=self.all_inputs,
            enough=self.enough,
            deadline=time.monotonic() + self.seconds,
            rng=np.random.default_rng(self.seed),
            tuning=problem.tuning,
            gpu_id=problem.gpu_id,
            fed=fed,
            coarse_runs=None if feed is None else feed.runs[:, candidate.features],
        )

    def validated(self, outcome: Outcome) -> Fit:
        validator, candidate = self.validator, self.candidate
        fit = outcome.member, candidate.features, candidate.target
        if candidate.fold is None and outcome.smoother is not None:
            unguided = validator.problem.feed is not None and not candidate.recipe.has_coarse_prior
            choices = outcome.choices + (FED_LUCK if unguided and outcome.choices else 0.0)
            evidence: Evidence = validator.of_formula(*fit, outcome.smoother, choices)
        else:
            evidence = validator.of_fold(*fit, candidate.fold or 0)
        evidence = self._with_feed_errors(evidence, outcome.member)
        estimate = validator.estimate(replace(evidence, least=candidate.least))
        fitted = validator.fitted_error(*fit, self.rows[: outcome.rows])
        onward = replace(candidate, recipe=outcome.recipe)
        work = outcome.work + costs.validation(
            outcome.member.n_links, len(validator.probes.x) + len(validator.scored) // 4
        )
        return Fit((outcome.member,), (onward,), estimate, fitted, outcome.rows, outcome.reason, outcome.choices, work)

    def _with_feed_errors(self, evidence: Evidence, member: Member) -> Evidence:
        """Add what the errors of a coarser level's model do to a member that reads it."""
        validator, features, feed = self.validator, self.candidate.features, self.validator.problem.feed
        if feed is None or (features < feed.first).all():
            return evidence

        def effect(x: Array, moves: Array) -> Array:
            x, moves = x[:, features], moves[:, features]
            with np.errstate(all="ignore"):
                return np.nan_to_num((member(x + moves) - member(x - moves)) / 2, nan=1e30).clip(-1e30, 1e30)

        x = validator.problem.x[validator.scored]
        return replace(
            evidence,
            predictions=evidence.predictions + effect(x, feed.misses[validator.scored]),
            variances=evidence.variances + effect(x, feed.deviations[validator.scored]) ** 2,
            probe_variances=evidence.probe_variances + effect(validator.probes.x, feed.probe_deviations) ** 2,
        )

    def _samples(self, most: int | None = None) -> Samples:
        problem = self.validator.problem
        which = self.candidate.features, self.candidate.target, self.rows[:most]
        return replace(problem.samples(*which), slopes=problem.slopes(*which))

    def _screened(self) -> Candidate:
        candidate = self.candidate
        if not 0 < candidate.screen < len(candidate.features):
            return candidate
        samples = self._samples(LINEAR_ROWS).first(LINEAR_ROWS)
        kept = screen(observed(samples.points.T, samples.points).T, samples.targets, candidate.screen, candidate.greedy)
        return replace(candidate, features=candidate.features[kept], screen=0)
