"""What the Gauss-Newton matrix says about a trained network with one output (the Laplace approximation).

With A = J^T J + penalty and noise variance s^2, the weights have covariance s^2 A^-1. For a group g of rows, let
H = J_g A^-1 J_g^T. Had the group been left out, its residuals r would have been (I - H)^-1 r, to first order.
That holds at a minimum. Short of one, r is first carried to the minimum of the linearized problem, or else the
formula would magnify what training has merely not reached yet.
"""

import numpy as np

from ..core.arrays import Array, blocks, namespace, to_host
from .base import Progress, Samples
from .gauss_newton import Linearization
from .levenberg import noise_variance

SAMPLES = 32
ROWS = 1024


class Posterior:
    """The uncertainty of a network that Levenberg-Marquardt trained on `samples`."""

    def __init__(self, progress: Progress, samples: Samples, rng: "np.random.Generator") -> None:
        self.network, self.rows, self.xp = progress.network, samples, namespace(samples.x)
        point, mask = Linearization(self.network, samples), self.network.mask
        loss, curvature = point.move(point.weights[point.live]), point.curvature()
        # A penalty lost in rounding cannot pull the weights away from a row that is left out, which would flatter.
        penalty = self.xp.maximum(self.xp.asarray(np.asarray(progress.penalty)[mask]), 10 * curvature.rounding)
        self.root = curvature.factor(penalty).inverse_factor()  # A^-1 = root^T root
        determined = float((1 - (penalty + curvature.rounding) * (self.root**2).sum(axis=0)).clip(0, 1).sum())
        self.noise = noise_variance(loss, determined, samples)
        self.to_minimum = -self.root @ (point.gradient() + penalty * point.weights[point.live])  # in whitened weights
        draws = self.xp.asarray(rng.standard_normal((SAMPLES, len(self.root))))
        self.samples = np.zeros((SAMPLES, mask.size))  # of the weights, less the trained ones
        self.samples[:, mask] = to_host(draws @ self.root) * self.noise**0.5

    def _whitened(self, samples: Samples) -> Array:
        """(weights, rows), such that its columns' products are the entries of J A^-1 J^T."""
        parts = [self.root @ j for j in Linearization(self.network, samples).jacobians()]
        return to_host(self.xp.concatenate(parts, axis=1))

    def variance(self, samples: Samples) -> Array:
        """The variance of the output at rows that were not trained on, as the posterior samples estimate it."""
        draws, parts = self.xp.asarray(self.samples[:, self.network.mask]), [np.empty(0)]
        if len(samples):
            parts += [
                to_host(((draws @ j) ** 2).mean(axis=0)) for j in Linearization(self.network, samples).jacobians()
            ]
        return np.concatenate(parts)

    def left_out(self, groups: Array) -> tuple[Array, Array]:
        """The output at each training row had its whole group been left out, and that output's variance."""
        y = to_host(self.rows.y)[:, 0]
        root_weight = np.ones(len(y)) if self.rows.weight is None else np.sqrt(to_host(self.rows.weight)[:, 0])
        residual = (self.network(to_host(self.rows.x))[:, 0] - y) * root_weight
        spread, sizes = np.empty(len(y)), np.bincount(groups)[groups]
        order, to_minimum = np.argsort(groups, kind="stable"), to_host(self.to_minimum)
        for size in np.unique(sizes).tolist():
            alike = order[sizes[order] == size].reshape(-1, size)
            for rows in (alike[block] for block in blocks(len(alike), max(ROWS // size, 1))):
                u = self._whitened(self.rows.take(self.xp.asarray(rows.ravel()))).T.reshape(*rows.shape, -1)
                if size == 1:
                    inverse = 1 / np.maximum(1 - np.einsum("gip,gip->gi", u, u), 1e-10)[..., None]
                else:
                    leverage, axes = np.linalg.eigh(u @ u.transpose(0, 2, 1))
                    inverse = axes / np.maximum(1 - leverage, 1e-10)[:, None] @ axes.transpose(0, 2, 1)
                settled = residual[rows] + u @ to_minimum
                residual[rows] += (inverse @ settled[..., None])[..., 0] - settled
                spread[rows] = np.maximum(inverse.diagonal(axis1=1, axis2=2) - 1, 0)
        return y + residual / root_weight, self.noise * spread / root_weight**2
