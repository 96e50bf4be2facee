"""Levenberg-Marquardt with corrected steps and an inferred weight penalty.

It minimises F(w) = loss(w) + sum(a w^2) / 2. With J the Jacobian at w and A = J^T J + diag(a) + damping, a step is

    p = -A^-1 (J^T r(w) + a w)

A precise fit lies in a long curved valley, which that straight step soon leaves. So it is corrected a few times,

    p = p - A^-1 (J^T r(w + p) + a (w + p) + damping p),

with fresh residuals but the same J and the same factor of A. A correction costs one forward and one backward pass,
far less than forming A. The first resembles geodesic acceleration (Transtrum and Sethna, 2012); later ones follow
the valley further.

The penalty a has one value for each input's weights, one for each layer's others, and one for any warp. It follows
MacKay's evidence rule (1992), a = noise variance * g / |w|^2, where g counts the group's weights that the data fix.
The weights of any slopes are inferred at the same steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core import Network, SquaredError
from ..core.arrays import Array, namespace, to_host
from .base import Progress, Samples, Trainer
from .gauss_newton import Curvature, Linearization
from .slopes import Slopes

DEFAULT_ITERATIONS = 200
CORRECTIONS = 8
STEPS_BETWEEN_INFERENCES = 4
WARM_UP = 16  # steps in which misfit would be taken for noise, and units be silenced before they found their use
MOST_DETERMINED = 0.92  # weights a row
RETRIES = 11
EXACT = 1e-11  # an RMS residual at which normalized targets count as met
SETTLED = 1e-3  # F fell by less than this share between two inferences


@dataclass(frozen=True, eq=False)
class CountedProgress(Progress):
    """With what this run has cost: matrices formed, factors taken, and passes through the network."""

    matrices: int = 0
    factors: int = 0
    passes: int = 0


@dataclass(frozen=True)
class LevenbergMarquardt(Trainer):
    """The most accurate trainer for up to a few thousand weights.

    iterations: the most steps to take (default 200).
    regularization: the L2 coefficient on the summed loss; None infers it from the data.
    initial_penalty: where an inferred coefficient starts.
    """

    iterations: int | None = None
    regularization: float | None = None
    initial_penalty: float = 0.1

    def __post_init__(self) -> None:
        self._check("iterations", 1, whole=True)
        self._check("regularization", 0)
        self._check("initial_penalty", 0, open_low=True)

    def steps(
        self, network: Network, samples: Samples, rng: "np.random.Generator", validation: Samples | None = None
    ) -> Iterator[Progress]:
        return self.resume(Progress(network, 0), samples)

    def resume(self, start: Progress, samples: Samples, enough: float = 0.0) -> Iterator[Progress]:
        """Go on from an earlier run's network, penalty and damping, and stop early at an RMS residual of `enough`."""
        network, xp = start.network, namespace(samples.x)
        first = self.initial_penalty if self.regularization is None else self.regularization
        penalty = np.full(network.weights.size, first) if start.penalty is None else start.penalty.copy()
        samples = samples.under(start.balance)
        descent = _Descent(network, samples, xp.asarray(penalty[network.mask]), start.damping or 1e-2 * len(samples))
        few_rows = samples.size < 1.5 * network.n_links  # which mislead for longer, and are met exactly too easily
        warm_up, enough = (3 * WARM_UP, 0.0) if few_rows else (WARM_UP, enough)
        warm_up *= start.penalty is None and isinstance(samples.loss, SquaredError)
        groups = penalty_groups(network)[network.mask]
        mark, reason, settled, total = descent.objective(), "", 0, self.iterations or DEFAULT_ITERATIONS
        for step in range(1, total + 1):
            with np.errstate(all="ignore"):  # a step that overflows is rejected like any other bad step
                curvature = descent.here.curvature()
                if step % STEPS_BETWEEN_INFERENCES == 0:
                    settled = settled + 1 if mark - descent.objective() < SETTLED * mark and step > warm_up else 0
                    if samples.slopes is not None:
                        samples = samples.under(_balance(descent, curvature, samples.slopes))
                        descent.weigh(samples)
                        curvature = descent.here.curvature()
                    if self.regularization is None:
                        early = step <= warm_up
                        descent.penalty = _inferred(descent, curvature, groups, samples, 0.01 if early else 1.0)
                    mark = descent.objective()
                moved = descent.step(curvature)
            if descent.loss < max(enough, EXACT) ** 2 / 2 * samples.size:
                reason = "exact"
            elif settled >= 2 or not (moved or self.regularization is None):
                reason = "converged"
            elif step == total:
                reason = "iterations"
            penalty = penalty.copy()
            penalty[network.mask] = to_host(descent.penalty)
            latest = network.with_weights(to_host(descent.here.weights))
            inferences = step // STEPS_BETWEEN_INFERENCES
            balance = None if samples.slopes is None else samples.slopes.balance
            matrices = step if balance is None else step + 3 * inferences
            counts = matrices, descent.factors + 3 * inferences, descent.passes
            yield CountedProgress(latest, start.steps + step, reason, penalty, descent.damping, balance, *counts)
            if reason:
                return


class _Descent:
    """The state between steps. Of three linearizations, one is `here` and the others hold trials."""

    def __init__(self, network: Network, samples: Samples, penalty: Array, damping: float) -> None:
        self.network = network
        self.weights = namespace(samples.x).asarray(network.weights[network.mask])
        self.penalty, self.damping = penalty, damping
        self.factors = self.passes = 0
        self.weigh(samples)

    def weigh(self, samples: Samples) -> None:
        """From now on, take the loss on these samples."""
        self.here = Linearization(self.network, samples)
        self.trial = Linearization(self.network, samples, self.here)
        self.spare = Linearization(self.network, samples, self.here)
        self.loss = self.here.move(self.weights)

    def objective(self) -> float:
        return self._penalised(self.loss, self.weights)

    def _penalised(self, loss: float, weights: Array) -> float:
        return loss + float(self.penalty @ weights**2) / 2

    def step(self, curvature: Curvature) -> bool:
        """Raise the damping until a step lowers F, and take it. Return whether one did."""
        w, before, first_damping = self.weights, self.objective(), self.damping
        slope = self.here.gradient() + self.penalty * w
        for attempt in range(RETRIES):
            factor = curvature.factor(self.penalty + self.damping)
            p = -factor.solve(slope)
            self.factors, self.passes = self.factors + 1, self.passes + 1
            if -float(slope @ p) < 1e-13 * before:
                self.damping = first_damping  # nothing is left to gain, however short the step
                break
            loss = self.trial.move(w + p)
            after = self._penalised(loss, w + p)
            for _ in range(CORRECTIONS):
                q = p - factor.solve(self.trial.gradient(self.here) + self.penalty * (w + p) + self.damping * p)
                corrected_loss = self.spare.move(w + q)
                self.passes += 1
                gain = after - self._penalised(corrected_loss, w + q)
                if not gain > 0:
                    break
                p, loss, after, self.trial, self.spare = q, corrected_loss, after - gain, self.spare, self.trial
                if gain < 0.1 * (before - after):
                    break
            if after < before:
                self.weights, self.loss, self.here, self.trial = w + p, loss, self.trial, self.here
                self.damping = max(self.damping / 2, 1e-20)
                return True
            self.damping = self.damping * 2.0 ** (attempt + 1) + float(curvature.rounding.mean())
        return False


def penalty_groups(network: Network) -> Array:
    """Number the weights by the penalty that they share."""
    plain = network.unwarped()[0]
    depth = len(plain.layers)
    groups = np.full(network.weights.size, depth + network.inputs)  # the last group is the warp's
    matrices = network.matrices(groups)[-depth:]
    for i, matrix in enumerate(matrices):
        matrix[...] = i
    sources, targets = network.ends()
    from_inputs = (sources >= 0) & (sources < network.inputs) & (sources != targets)
    groups[from_inputs] = depth + sources[from_inputs]
    return groups


def noise_variance(loss: float, determined: float, samples: Samples) -> float:
    """The residual variance, allowing for the weights that were fitted. A likelihood has none to estimate."""
    if not isinstance(samples.loss, SquaredError):
        return 1.0
    return 2 * loss / max(samples.size - determined, 0.02 * samples.size, 1)


def _balance(descent: _Descent, curvature: Curvature, slopes: Slopes) -> Array:
    """New weights for the slopes. None moves by more than a factor of ten."""
    leverages = descent.here.leverages(curvature.factor(descent.penalty + descent.damping).inverse_factor())
    wanted = slopes.balanced(to_host(descent.here.residuals()), to_host(leverages)).balance
    return np.clip(np.nan_to_num(wanted), slopes.balance / 10, slopes.balance * 10)


def _inferred(descent: _Descent, curvature: Curvature, groups: Array, samples: Samples, trust: float) -> Array:
    """One round of the evidence rule. No value moves by more than a factor of ten."""
    variances = to_host((curvature.factor(descent.penalty).inverse_factor() ** 2).sum(axis=0))
    penalty, weights = to_host(descent.penalty), to_host(descent.weights)
    determined = np.bincount(groups, np.clip(1 - (penalty + to_host(curvature.rounding)) * variances, 0, 1)) + 1e-3
    noise = noise_variance(descent.loss, determined.sum(), samples)
    wanted = (trust * noise * determined / (np.bincount(groups, weights**2) + 1e-300))[groups]
    if determined.sum() > MOST_DETERMINED * samples.size:  # no row is left over to tell the noise by
        wanted = np.maximum(wanted, 3 * penalty)
    return namespace(descent.weights).asarray(np.clip(wanted, penalty / 10, penalty * 10).clip(1e-18, 1e8))
