"""A Gaussian process as a stack. It has nothing to get stuck in, so it holds up on detail too fine for a small network.

The covariance of two rows is exp(-sum of s_j d_j^2), plus a nugget for a row with itself. d_j is the chord between
the two values of input j on an arc, so that d_j^2 = 2 - 2 (sin sin + cos cos) is linear in one row's sines. Hence a
layer of sines, a layer of exponentials with a unit for each row, and a linear layer give the process's mean exactly.
All outputs share the steepnesses s and the nugget, which climb the marginal likelihood by Rprop (Riedmiller, 1993).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core import Dense, Network
from ..core.arrays import Array, to_host
from ..training import Progress, Samples, Trainer
from ..training.cholesky import Cholesky

PROCESS = ["sin", "exp", "linear"]
MOST_UNITS = 1000  # one for each row
TUNING_ROWS = 400
TUNING_STEPS = 20
ARC = 1.5  # radians that an input's range spans
LEAST_NUGGET = 1e-5


def process_network(inputs: int, rows: int, outputs: int) -> Network:
    sizes = [inputs, 2 * inputs, rows, outputs]
    layers = [Dense(*shape) for shape in zip(sizes, sizes[1:], PROCESS)]
    return Network.from_matrices(layers, [np.zeros((layer.units, layer.inputs + 1)) for layer in layers])


@dataclass(frozen=True)
class Kriging(Trainer):
    """Replaces a `process_network` by one for these samples."""

    def steps(
        self, network: Network, samples: Samples, rng: "np.random.Generator", validation: Samples | None = None
    ) -> Iterator[Progress]:
        x, y = to_host(samples.x), to_host(samples.y)
        noise = np.ones(len(x)) if samples.weight is None else 1 / to_host(samples.weight).mean(axis=1)
        rates, mean = np.diag(ARC / np.maximum(np.ptp(x, axis=0), 1)), y.mean(axis=0)
        first = np.block([[rates, np.zeros((len(rates), 1))], [rates, np.full((len(rates), 1), np.pi / 2)]])
        sines, few = np.sin(x @ first[:, :-1].T + first[:, -1]), slice(TUNING_ROWS)
        before = np.hypot(*network.matrices()[1][0, :-1].reshape(2, -1)) / 2  # a trained network's steepnesses
        steepness, nugget = _tuned(sines[few], (y - mean)[few], noise[few], before if before.all() else 6 / len(before))
        weights = Cholesky(_covariance(sines, steepness) + np.diag(nugget * noise)).solve(y - mean)
        second = np.column_stack([2 * sines * np.tile(steepness, 2), np.full(len(x), -2 * steepness.sum())])
        last = np.column_stack([weights.T, mean])
        matrices = [first, second, last]
        yield Progress(Network.from_matrices(network.layers, matrices, [m != 0 for m in matrices]), 1, "solved")


def _covariance(sines: Array, steepness: Array) -> Array:
    return np.exp(2 * (sines * np.tile(steepness, 2)) @ sines.T - 2 * steepness.sum())


def _tuned(sines: Array, y: Array, noise: Array, start: Array | float) -> tuple[Array, float]:
    """The steepnesses and the nugget. Each output has a variance of its own, which is solved for."""
    inputs = sines.shape[1] // 2
    logs = np.log(np.append(np.full(inputs, start), 0.03))
    strides, before = np.full(len(logs), 0.7), np.zeros(len(logs))
    for _ in range(TUNING_STEPS):
        covariance = _covariance(sines, np.exp(logs[:-1]))
        root = Cholesky(covariance + np.diag(np.exp(logs[-1]) * noise)).inverse_factor()
        whitened = root @ y
        a = root.T @ (whitened / (np.sqrt(np.mean(whitened**2, axis=0) * y.shape[1]) + 1e-300))
        pull = a @ a.T - root.T @ root  # the likelihood's slope by each entry of the covariance
        covariance *= pull
        by_steepness = (sines * (covariance @ sines)).sum(axis=0).reshape(2, -1).sum(axis=0) - covariance.sum()
        signs = np.sign(np.append(by_steepness, pull.diagonal() @ noise))
        strides *= np.where(signs * before < 0, 0.5, 1.15)
        logs, before = np.clip(logs + signs * strides, np.log(LEAST_NUGGET), 9.0), signs
    return np.exp(logs[:-1]), float(np.exp(logs[-1]))
