"""The one rule by which fits are ranked and combined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array
from ..model import Member
from .fitting import Fit
from .tuning import Tuning
from .validation import Estimate, Validator

CONSIDERED = 12  # fits
PRIOR_ROWS = 20  # that the usual correlation is worth


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A weighted mean of fits under one target."""

    fits: tuple[Fit, ...]
    weights: Array
    estimate: Estimate

    @classmethod
    def of(cls, validator: Validator, fits: Sequence[Fit], weights: Array | None = None) -> "Ensemble":
        weights = np.full(len(fits), 1 / len(fits)) if weights is None else weights
        if len(fits) == 1:
            return cls(tuple(fits), weights, fits[0].estimate)
        evidence = validator.of_mixture([fit.estimate.evidence for fit in fits], weights)
        return cls(tuple(fits), weights, validator.estimate(evidence))

    @property
    def links(self) -> int:
        return sum(fit.links for fit in self.fits)

    @property
    def parts(self) -> list[tuple[Member, Array, float]]:
        """Each member, with the features that it reads and its weight."""
        return [
            (member, candidate.features, weight / len(fit.members))
            for fit, weight in zip(self.fits, self.weights)
            for member, candidate in zip(fit.members, fit.onward)
        ]

    def same_as(self, other: "Ensemble") -> bool:
        members = [[fit.members for fit in ensemble.fits] for ensemble in (self, other)]
        return members[0] == members[1] and self.estimate.error == other.estimate.error

    @property
    def target(self) -> int:
        return self.fits[0].candidate.target


def rank(fit: Fit, tuning: Tuning) -> float:
    """Lower is better. Of fits that the rows cannot tell apart, that is the smaller."""
    return max(fit.score, tuning.good_enough / 10) * max(fit.links, 1) ** tuning.link_price


def cross_checked(validator: Validator, ranked: Sequence[Fit]) -> dict[Fit, Fit]:
    """From each fit with its estimate raised by what the others show, to the fit as it was."""
    estimates = [fit.estimate for fit in ranked]
    checked = {}
    for fit, floor, stray in zip(ranked, validator.contradictions(estimates), validator.strays(estimates)):
        estimate = validator.at_least(fit.estimate, floor)
        checked[replace(fit, estimate=replace(estimate, score=float(np.hypot(estimate.score, stray))))] = fit
    return checked


def combine(validator: Validator, fits: Sequence[Fit], cap: float) -> Ensemble:
    """Start from the best fit, and add others one by one while each lowers the expected error enough.

    The weights are those of least variance (Bates and Granger, 1969). The sizes of the fits' errors come from the
    validator, and their correlations from the rows that were left out.
    """
    tuning, columns = validator.problem.tuning, validator.problem.features.transform.columns
    best, *others = sorted(fits, key=lambda fit: rank(fit, tuning))

    def inputs(fit: Fit) -> set[int]:
        return {j for candidate in fit.onward for j in columns[candidate.features].tolist()}

    # An input that the best fit has shown to be idle stays disconnected.
    alike = [f for f in others if f.candidate.target == best.candidate.target and inputs(f) <= inputs(best)]
    offered = [best, *(fit for fit in alike[:CONSIDERED] if fit.score < 4 * best.score)]
    scores = np.array([fit.score for fit in offered]) / (best.score + 1e-300)
    covariance = np.outer(scores, scores) * _correlations(validator, offered)
    chosen, weights, variance = [0], np.ones(1), 1.0
    while len(chosen) < tuning.most_fits and best.score > 0:
        links = sum(offered[i].links for i in chosen)
        room = [i for i, fit in enumerate(offered) if i not in chosen and links + fit.links <= cap]
        trials = [(*_least_variance(covariance, [*chosen, i]), i) for i in room]
        lower, new_weights, added = min(trials, key=lambda trial: trial[0], default=(np.inf, weights, 0))
        price = (1 + offered[added].links / max(links, 1)) ** tuning.link_price
        if not np.sqrt(lower / variance) * price < 1 - tuning.member_gain:
            break
        chosen, weights, variance = [*chosen, added], new_weights, lower
    return Ensemble.of(validator, [offered[i] for i in chosen], weights)


def _correlations(validator: Validator, fits: Sequence[Fit]) -> Array:
    """Between the fits' errors, on the rows that all have left out."""
    errors = np.array([validator.standardized(fit.estimate.evidence) for fit in fits])
    errors = errors[:, ~np.isnan(errors).any(axis=(0, 2))]
    rows = errors.shape[1]
    errors = errors.reshape(len(fits), -1).clip(-1e100, 1e100)
    errors /= np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300
    found = (rows * errors @ errors.T + PRIOR_ROWS * validator.problem.tuning.usual_correlation) / (rows + PRIOR_ROWS)
    found *= 0.4 if validator.layout.axes else 1.0  # between the levels of a grid, each goes its own way
    np.fill_diagonal(found, 1)
    return found


def _least_variance(covariance: Array, chosen: list[int]) -> tuple[float, Array]:
    """The variance and the weights of the best mean of these fits; infinite if one would need a negative weight."""
    weights = np.linalg.solve(covariance[np.ix_(chosen, chosen)], np.ones(len(chosen)))
    return (1 / weights.sum() if (weights > 0).all() else np.inf), weights / weights.sum()
