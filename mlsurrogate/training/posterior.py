"""What the Gauss-Newton matrix says about a trained network with one output (the Laplace approximation).

With A = J^T J + penalty and noise variance s^2, the weights have covariance s^2 A^-1, and J A^-1 J^T is the hat matrix
of the linearized fit. Leaving rows out by that formula holds at a minimum. Short of one, the residuals are first
carried to the minimum of the linearized problem, or else it would magnify what training has merely not reached yet.
"""

import numpy as np

from ..core.arrays import Array, namespace, to_host
from .base import Progress, Samples
from .gauss_newton import Linearization
from .levenberg import noise_variance
from .smoother import Smoother

SAMPLES = 32


class Posterior:
    """The uncertainty of a network that Levenberg-Marquardt trained on `samples`."""

    def __init__(self, progress: Progress, samples: Samples, rng: "np.random.Generator") -> None:
        samples = samples.under(progress.balance)
        self.network, self.rows, self.xp = progress.network, samples, namespace(samples.x)
        point, mask = Linearization(self.network, samples), self.network.mask
        loss, curvature = point.move(point.weights[point.live]), point.curvature()
        # A penalty lost in rounding cannot pull the weights away from a row that is left out, which would flatter.
        penalty = self.xp.maximum(self.xp.asarray(np.asarray(progress.penalty)[mask]), 10 * curvature.rounding)
        self.root = curvature.factor(penalty).inverse_factor()  # A^-1 = root^T root
        open_shares = (penalty + curvature.rounding) * (self.root**2).sum(axis=0)
        self.determined = float((1 - open_shares).clip(0, 1).sum())  # how many weights the rows fix
        self.residual = to_host(point.residuals())
        self.noise = noise_variance(loss, self.determined, samples)
        self.to_minimum = -self.root @ (point.gradient() + penalty * point.weights[point.live])  # in whitened weights
        draws = self.xp.asarray(rng.standard_normal((SAMPLES, len(self.root))))
        self.samples = np.zeros((SAMPLES, mask.size))  # of the weights, less the trained ones
        self.samples[:, mask] = to_host(draws @ self.root) * self.noise**0.5

    def _whitened(self, samples: Samples) -> Array:
        """(weights, rows), such that its columns' products are the entries of J A^-1 J^T."""
        whitened = np.empty((len(self.root), samples.observations))
        start = 0
        for jacobian in Linearization(self.network, samples).jacobians():
            stop = start + jacobian.shape[1]
            whitened[:, start:stop] = to_host(self.root @ jacobian)
            start = stop
        return whitened

    def smoother(self) -> Smoother:
        hat = self._whitened(self.rows).T
        lag = -(hat @ to_host(self.to_minimum))
        return Smoother(self.residual, np.array([self.noise]), hat=hat, lag=lag[:, None]).by_row(self.rows.slopes)
