"""The one judge of how wrong a fit will be on new rows. Ranks, stops, ensembles, the report and intervals all ask it.

It has two kinds of evidence:

- Rows that were left out, by formula or in a real fold: each group of the layout, and on a grid each level of each
  axis. Their RMS is unbiased, but it rests on a few extreme rows, and they lie further from the rest than a query.
- The fit's own variance at probe points, which fill the region that the model answers for. It sees every gap and
  corner, but has to be scaled by how far the left-out rows show it to be too sure.

The estimate is a geometric mean of the two, for whichever way of leaving out is worst, times the fit's optimism: the
formula holds fixed whatever was chosen on all rows, such as terms, length scales or the shape of a network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core import Normalizer, Transform
from ..core.arrays import Array, rms
from ..core.maps import Direct
from ..data.layout import Layout
from ..model import Member, Stack
from ..training.smoother import Smoother
from .probes import Probes
from .problem import Problem, differences
from .splits import Split
from .tuning import Tuning

FITTED_ROWS = 2000
WITNESSES = 4
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a fit shows where it was not trained, in the normalized units of its target. NaN is not known."""

    target: int
    predictions: Array  # (partitions, scored rows, k): out of fold
    variances: Array  # of those, without the noise
    noise: Array  # (k,): the variance of a row of weight 1
    probe_predictions: Array  # (probes, k)
    probe_variances: Array
    optimism: float = 1.0  # by which the errors out of fold are too small
    least: float = 0.0  # that the error can be, for a member that may have been trained on the rows it is tried on


@dataclass(frozen=True, eq=False)
class Estimate:
    evidence: Evidence
    errors: Array  # (k,): RMSE / std of each output, over the rows that are not flagged; or the share of wrong classes
    score: float  # by which fits are ranked: over all outputs, and over all rows that the same source would give
    at_rows: float  # the plain RMS over left-out groups, which is what noise keeps from falling
    partition: int  # the way of leaving out that shows the largest error

    @property
    def error(self) -> float:
        return float(self.errors.max())


@dataclass(frozen=True, eq=False)
class Validator:
    problem: Problem
    layout: Layout
    split: Split
    probes: Probes
    floor: float = 0.0  # the error that the rows cannot rule out, however well they are met
    caution: float = 1.0  # a factor on the reported errors, where what is left out is too little to go by

    @cached_property
    def scored(self) -> Array:
        """The rows on which fits are compared."""
        return np.flatnonzero(np.any(self.split.folds, axis=0))

    @cached_property
    def partitions(self) -> list[Array]:
        """Each way of leaving out, as a label for each row. A negative one is never left out."""
        axes = self.layout.axes if self.by_formula else ()
        return [self.layout.groups, *map(self.layout.levels_to_leave_out, axes)]

    @cached_property
    def groups(self) -> int:
        return len(np.unique(self.layout.groups))

    @property
    def by_formula(self) -> bool:
        """Whether a fit may train on all rows, provided that it has a formula for leaving some out."""
        return self.problem.regression and not self.split.fixed and not self.problem.features.wide

    def training_rows(self, fold: int | None) -> Array:
        return np.arange(len(self.problem)) if fold is None else np.flatnonzero(~self.split.folds[fold])

    def of_fold(self, member: Member, features: Array, target: int, fold: int) -> Evidence:
        """The evidence on a member that was trained without this fold."""
        evidence = self._direct(member, features, target, self.split.folds[fold][self.scored])
        return self._with_noise(evidence)

    def of_formula(self, member: Member, features: Array, target: int, smoother: Smoother, choices: float) -> Evidence:
        """The evidence on a member that was trained on the first rows, as many as its smoother has."""
        count, groups = len(smoother.residual), self.layout.groups
        unseen = ~np.isin(groups[self.scored], groups[:count])
        evidence = self._direct(member, features, target, unseen)
        trained = self.scored[self.scored < count]
        samples = self.problem.samples(features[:0], target, trained)
        root_weight = np.sqrt(self.problem.weight[trained, None])
        # Linearized, a stack can seem to miss a row without bound, which its units would not let it.
        most = np.ptp(samples.y, axis=0) if isinstance(member, Stack) and len(trained) else np.inf
        for i, labels in enumerate(self.partitions):
            wanted = np.isin(labels[:count], labels[trained])
            residuals, variances = smoother.left_out(np.where(wanted, labels[:count], -1))
            leak = _leak(self.layout.axes[i - 1].count) if i and isinstance(member, Stack) else 1.0
            misses = leak * residuals[trained] / root_weight
            evidence.predictions[i, : len(trained)] = samples.y + misses.clip(-most, most)
            evidence.variances[i, : len(trained)] = variances[trained] / root_weight**2
        by_formula = len(trained) / (len(trained) + unseen.sum())
        # The best of e^c fits that are equally good seems better by the factor e^(c / groups).
        left_out = len(np.unique(groups[:count]))
        luck = self.problem.tuning.race_luck / np.sqrt(left_out) if choices else 0.0  # of being the best of many
        optimism = np.exp(min(choices / left_out + luck, 20))
        return replace(evidence, noise=smoother.noise, optimism=float(optimism**by_formula))

    def of_folds(self, parts: Sequence[Evidence]) -> Evidence:
        """The evidence on the mean of one recipe's members, each of which was trained without a fold of its own."""
        predictions, variances = parts[0].predictions, parts[0].variances
        for part in parts[1:]:
            variances = np.where(np.isnan(predictions), part.variances, variances)
            predictions = np.where(np.isnan(predictions), part.predictions, predictions)
        at_probes = np.mean([part.probe_predictions for part in parts], axis=0)
        probe_variances = np.mean([part.probe_variances for part in parts], axis=0)
        if self.layout.axes:  # folds cannot show the error between the levels, but their members differ there
            probe_variances += np.var([part.probe_predictions for part in parts], axis=0) * len(parts)
        gain = self.problem.tuning.averaging ** (1 - 1 / len(parts)) if self.problem.regression else 1.0
        joined = Evidence(parts[0].target, predictions, variances, parts[0].noise, at_probes, probe_variances, gain)
        return self._with_noise(replace(joined, least=parts[0].least))

    def ease(self, evidence: Evidence, reference: Evidence) -> float:
        """How much easier than all rows those are that the evidence covers, as another fit's errors show."""
        known, rows = self.known(reference)
        shared = self.known(evidence)[0][known]
        if not self.problem.regression or shared.all() or not shared.any():
            return 1.0
        wrong = self._misses(reference, 0, self.problem.scale)
        ratio = rms(self.size(wrong, rows)) / (rms(self.size(wrong[shared], rows[shared])) + TINY)
        return float(np.clip(ratio, 0.8, 1.25))

    def of_mixture(self, parts: Sequence[Evidence], weights: Array) -> Evidence:
        """The evidence on a weighted mean of fits. Its variance is that of a head: within them, and between them."""

        # A fit that was not tried between the levels of a grid is taken to miss there as the others do.
        known = next((part for part in parts if not np.isnan(part.predictions[1:]).all()), parts[0])
        filled = [_filled(part, known) for part in parts]
        truth = self.problem.truth(parts[0].target, self.scored)
        optimism = min(part.optimism for part in parts)
        each = np.array([truth + (part.predictions - truth) * (part.optimism / optimism) for part in filled])
        predictions = np.tensordot(weights, each, 1)
        variances = np.tensordot(weights, [part.variances for part in filled] + (each - predictions) ** 2, 1)

        at_probes = np.array([part.probe_predictions for part in parts])
        probe_predictions = np.tensordot(weights, at_probes, 1)
        probe_variances = np.tensordot(weights, [part.probe_variances for part in parts], 1)
        # A fit that strays moves the mean only by its weight.
        probe_variances += np.tensordot(weights**2 / (weights @ weights), (at_probes - probe_predictions) ** 2, 1)
        noise = weights @ [part.noise for part in parts]
        least = float(weights @ [part.least for part in parts] * (weights @ weights) ** 0.25)
        return Evidence(
            parts[0].target, predictions, variances, noise, probe_predictions, probe_variances, optimism, least
        )

    def estimate(self, evidence: Evidence, scale: Transform | None = None) -> Estimate:
        """Judge the evidence on the problem's own scale, or on another."""
        if not self.problem.regression:
            return self._of_classes(evidence)
        scale = scale or self.problem.scale
        inside, everywhere, at_rows = self._at_groups(evidence, scale)
        by_axis = np.array([self._between_levels(evidence, i, scale) for i in range(1, len(self.partitions))])
        between = np.linalg.norm(by_axis.reshape(-1, len(at_rows)), axis=0)
        errors = np.hypot(inside, between) * evidence.optimism
        # Levels are few, so what they show is noisy, and would hide how much better a fit meets the rows themselves.
        anywhere = float(rms(np.hypot(everywhere, between)))
        limiting = int(np.argmax([rms(inside), *map(rms, by_axis)]))
        levels = self.layout.axes[limiting - 1].count if limiting else 1
        score = np.sqrt(anywhere * max(float(rms(everywhere)), anywhere / levels**2 if limiting else 0))
        score *= evidence.optimism * self._handicap(evidence.target)
        least = evidence.least
        return Estimate(evidence, np.maximum(errors, least), max(float(score), least), float(rms(at_rows)), limiting)

    def contradictions(self, estimates: Sequence[Estimate]) -> Array:
        """For each of these fits, best first, the error that its distance from the others at the probe points shows.

        Two fits cannot both be closer to the truth than half of that distance. The formula misses this where a stack
        has shaped itself around the levels of a grid, or around a few runs.
        """
        problem, weight = self.problem, self.probes.weight * self.probes.inside
        if len(estimates) < 2 or not weight.any() or not self.layout.description:
            return np.zeros(len(estimates))
        values = [problem.physical(e.evidence.probe_predictions, e.evidence.target) for e in estimates]
        found = []
        for i, own in enumerate(values):
            witnesses = [j for j in range(len(values)) if j != i][:WITNESSES]
            squares = [weight @ (differences(problem.scale, own, values[j]) ** 2).mean(axis=1) for j in witnesses]
            claims = np.array([estimates[j].error for j in witnesses])
            found.append(np.quantile(np.sqrt(np.maximum(squares / weight.sum() - 4 * claims**2, 0) / 2), 0.3))
        return np.array(found)

    def strays(self, estimates: Sequence[Estimate]) -> Array:
        """How far each fit lies between the levels of a grid from the median of those that seem about as good."""
        problem, weight = self.problem, self.probes.weight * self.probes.inside
        found = np.zeros(len(estimates))
        if not (self.layout.axes and weight.any()):
            return found
        values = np.array([problem.physical(e.evidence.probe_predictions, e.evidence.target) for e in estimates])
        scores = np.array([e.score for e in estimates])
        for i, own in enumerate(values):
            equals = np.flatnonzero(scores < 2 * scores[i])[: 3 * WITNESSES]
            if len(equals) > WITNESSES:
                squares = differences(problem.scale, own, np.median(values[equals], axis=0)) ** 2
                found[i] = np.sqrt(weight @ squares.mean(axis=1) / weight.sum())
        return found

    def at_least(self, estimate: Estimate, error: float) -> Estimate:
        least = max(estimate.evidence.least, error)
        evidence = replace(estimate.evidence, least=least)
        score = max(estimate.score, self.problem.tuning.contradiction * least)
        return replace(estimate, evidence=evidence, errors=np.maximum(estimate.errors, least), score=score)

    def reported(self, estimate: Estimate) -> Array:
        """The errors that a user is told, and that `target_error` bounds."""
        cautious = np.minimum(estimate.errors * self.caution, 1.0)
        return np.maximum(np.maximum(estimate.errors, cautious), self.floor)

    def physical_error(self, estimate: Estimate) -> Array:
        """The RMSE of each output in its own units."""
        y = self.problem.y
        plain = Transform.identity(np.arange(y.shape[1]))
        spread = rms(y - y.mean(axis=0), axis=0) + TINY
        measured = replace(estimate.evidence, least=0.0)
        errors = self.estimate(measured, replace(plain, normalizer=Normalizer(y[0], spread))).errors
        return errors * spread * self.shortfall(estimate)

    def shortfall(self, estimate: Estimate) -> Array:
        """By how much the reported errors exceed what the evidence shows."""
        measured = self.estimate(replace(estimate.evidence, least=0.0)).errors
        return np.maximum(self.reported(estimate) / (measured + TINY), 1.0)

    def unseen(self, estimate: Estimate) -> Array:
        """The part of the reported errors that left-out groups do not show, in units of what those do."""
        inside, _, at_rows = self._at_groups(estimate.evidence, self.problem.scale) * estimate.evidence.optimism
        return np.sqrt(np.maximum(self.reported(estimate) ** 2 - inside**2, 0)) / (at_rows + 1e-100)

    def known(self, evidence: Evidence, partition: int = 0) -> tuple[Array, Array]:
        """Which of the scored rows have a prediction out of fold, and those rows."""
        known = ~np.isnan(evidence.predictions[partition, :, 0])
        return known, self.scored[known]

    def standardized(self, evidence: Evidence, partition: int = 0) -> Array:
        """The errors (scored rows, k) out of fold, each in units of its own deviation; NaN where unknown."""
        if not self.problem.regression:
            return self.problem.probabilities(evidence.predictions[partition]) - self.problem.y[self.scored]
        truth = self.problem.truth(evidence.target, self.scored)
        noise = evidence.noise / self.problem.weight[self.scored, None]
        return (evidence.predictions[partition] - truth) / np.sqrt(noise + evidence.variances[partition] + TINY)

    def fitted_error(self, member: Member, features: Array, target: int, rows: Array) -> float:
        """The RMS error of a member on its own training rows."""
        rows = rows[:FITTED_ROWS]
        z = member(self.problem.x[np.ix_(rows, features)])
        return float(rms(self.size(self.problem.residuals(z, target, rows), rows)))

    def _direct(self, member: Member, features: Array, target: int, among: Array) -> Evidence:
        """Evaluate a member at the probe points, and at the scored rows in the mask `among`."""
        shape = (len(self.partitions), len(self.scored), self.problem.outputs)
        predictions, variances = np.full(shape, np.nan), np.full(shape, np.nan)
        x = np.vstack([self.probes.x[:, features], self.problem.x[np.ix_(self.scored[among], features)]])
        with np.errstate(all="ignore"):
            mean, variance = (np.nan_to_num(part, nan=1e30).clip(-1e30, 1e30) for part in member.moments(x))
        count = len(self.probes.x)
        predictions[0, among], variances[0, among] = mean[count:], variance[count:]
        return Evidence(target, predictions, variances, np.zeros(shape[2]), mean[:count], variance[:count])

    def _with_noise(self, evidence: Evidence) -> Evidence:
        """Take the noise from the errors out of fold, for a member that has no estimate of its own."""
        known, rows = self.known(evidence)
        if not self.problem.regression:
            return evidence
        wrong = evidence.predictions[0, known] - self.problem.truth(evidence.target, rows)
        return replace(evidence, noise=self.size(wrong, rows) ** 2)

    def size(self, values: Array, rows: Array) -> Array:
        """The weighted RMS of each column of values (rows, k)."""
        weight = self.problem.weight[rows, None]
        return rms(values * np.sqrt(weight / weight.mean()), axis=0)

    def _handicap(self, target: int) -> float:
        """Where errors count in logs, a fit of the plain values must win clearly: its misses near zero are huge."""
        plain = isinstance(self.problem.targets[target].maps[0], Direct)
        return 2.0 if plain and not isinstance(self.problem.scale.maps[0], Direct) else 1.0

    def _misses(self, evidence: Evidence, partition: int, scale: Transform) -> Array:
        """The errors (known rows, k) out of fold."""
        problem, (known, rows) = self.problem, self.known(evidence, partition)
        predicted = problem.physical(evidence.predictions[partition, known], evidence.target)
        return differences(scale, predicted, problem.y[rows])

    def _left_out(self, evidence: Evidence, scale: Transform) -> Array:
        """Each output's RMS error where its groups are left out."""
        return self.size(self._misses(evidence, 0, scale), self.known(evidence)[1])

    def _at_groups(self, evidence: Evidence, scale: Transform) -> Array:
        """Each output's error (3, k) from leaving out groups: within the ranges, everywhere, and at those rows."""
        problem, probes, at_rows = self.problem, self.probes, self._left_out(evidence, scale)
        if not len(probes.x):
            return np.array([at_rows] * 3)
        known, rows = self.known(evidence)
        overconfidence = self.size(self.standardized(evidence)[known], rows)
        deviation = overconfidence * np.sqrt(evidence.noise + evidence.probe_variances)
        ends = (problem.physical(evidence.probe_predictions + side * deviation, evidence.target) for side in (1, -1))
        squares = (differences(scale, *ends) / 2) ** 2
        inside = probes.weight * probes.inside
        # The part of the left-out errors that is noise is as large anywhere, whatever its distribution.
        noise_share = np.mean(evidence.noise / (evidence.noise + evidence.variances[0, known] + TINY), axis=0)
        expected = np.maximum(np.sqrt(inside @ squares / inside.sum()), at_rows * np.maximum(noise_share**2, 0.1))
        expected = np.maximum(expected, np.minimum(at_rows, 1) ** 3)  # a fit that knows nothing cannot judge itself
        # Left-out rows may lie outside the ranges of the rest, as new ones may, but the report does not speak of those.
        tuning = problem.tuning
        error = expected**tuning.report_trust * at_rows ** (1 - tuning.report_trust)
        wrong = self._misses(evidence, 0, scale)
        at_probes = np.maximum(_tempered(squares, probes.weight, tuning), at_rows / 30)
        score = at_probes**tuning.rank_trust * _tempered(wrong**2, problem.weight[rows], tuning) ** (
            1 - tuning.rank_trust
        )
        return np.array([error, score, at_rows])

    def _between_levels(self, evidence: Evidence, partition: int, scale: Transform) -> Array:
        """What the gaps of one axis add to each output's error.

        A level that is left out doubles a gap, so its error is scaled down by as much as the fit's variance is.
        """
        known, rows = self.known(evidence, partition)
        if not known.any():
            return np.zeros(self.problem.outputs)
        # Where a ragged grid ends, leaving a level out is extrapolation, which no query between the levels meets.
        variances = evidence.variances[partition, known] + evidence.noise + TINY
        usual = np.quantile(variances, 0.8, axis=0)
        wrong = self._misses(evidence, partition, scale) * np.sqrt(usual / np.maximum(variances, usual))
        excess = self.size(wrong, rows) ** 2 - self._left_out(evidence, scale) ** 2
        probe_variance = evidence.probe_variances.mean(axis=0) if len(self.probes.x) else np.inf
        share = np.sqrt(probe_variance / np.minimum(variances, usual).mean(axis=0))
        levels = self.layout.axes[partition - 1].count
        least = 0.8 * (3 / max(levels, 3)) ** 3  # a few levels may not resolve the response at all
        return np.sqrt(np.maximum(excess, 0)) * share.clip(least, max(least, 0.5))

    def _of_classes(self, evidence: Evidence) -> Estimate:
        """Classes are ranked by the RMS error of their probabilities, which is steadier than the share wrong."""
        problem, (known, rows) = self.problem, self.known(evidence)
        logits = evidence.predictions[0, known]
        score = float(rms(self.size(problem.residuals(logits, 0, rows), rows)))
        wrong = np.average(problem.misclassified(logits, rows), weights=problem.weight[rows])
        if not self.split.fixed:  # a few rows may all be right by luck, which their probabilities show
            p = problem.probabilities(logits / problem.temperature(logits, rows))
            unsure = 1 - p.max(axis=1) if problem.outputs > 1 else np.minimum(p, 1 - p)[:, 0]
            wrong = max(wrong, 0.8 * np.average(unsure, weights=problem.weight[rows]))
        least_score = np.sqrt(1.5 * evidence.least / problem.outputs)  # what a calibrated classifier that wrong has
        return Estimate(evidence, np.array([max(wrong, evidence.least)]), max(score, least_score), score, 0)


def _leak(levels: int) -> float:
    """By how much the formula flatters a stack on a level that is left out, and that helped to shape its units."""
    return 1 + 5 / max(levels - 2, 1) ** 2.5


def _tempered(squares: Array, weight: Array, tuning: Tuning) -> Array:
    """Between the RMS and a measure of the bulk, which agree for Gaussian errors.

    A few corners dominate an RMS, and both kinds of evidence are least sure of those. That would make ranks a lottery.
    """
    size = np.sqrt(weight @ squares / weight.sum())
    bulk = 1.48 * (weight @ squares**0.25 / weight.sum()) ** 2
    return size ** (1 - tuning.tempering) * np.minimum(bulk, size) ** tuning.tempering


def _filled(evidence: Evidence, stand_in: Evidence) -> Evidence:
    if not np.isnan(evidence.predictions[1:]).all():
        return evidence
    predictions = np.concatenate([evidence.predictions[:1], stand_in.predictions[1:]])
    return replace(
        evidence, predictions=predictions, variances=np.concatenate([evidence.variances[:1], stand_in.variances[1:]])
    )
