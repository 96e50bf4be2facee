"""What a model is made of: heads of one or more stacks, and perhaps a field basis."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..core import Dense, Network, Tape, Transform, inlet
from ..core.activations import Exp
from ..core.arrays import Array, blocks

COVERAGES = np.linspace(0, 1, 201)
FEW_VALUES = 1000  # of inputs, for which leaving out those that a stack does not read is not worth it
GRADIENT_VALUES = 2**17  # the rows' own gradients come in blocks of this size, which stay in the cache


def find_cliffs(network: Network) -> list[int]:
    """The layers that take the asinh of a sum of exponentials. They are all but a step where that sum changes sign."""
    names = [layer.activation if isinstance(layer, Dense) else "" for layer in network.layers]
    return [i for i, pair in enumerate(pairwise(names), 1) if pair == ("exp", "asinh")]


@dataclass(frozen=True, eq=False)
class Stack:
    """A trained network with what the build learned about it."""

    network: Network
    directions: Array  # (k, weights): draws from the uncertainty of the weights; k may be 0
    peaks: Array  # for fixed-point formats: each dense unit's largest |z| on the training rows, or its largest exp(z)

    @classmethod
    def measured(cls, network: Network, x: Array, directions: Array | None = None) -> "Stack":
        """Wrap a network whose training inputs were x (n, inputs), normalized."""
        tape, weights, peaks = Tape(network.layers), network.matrices(), []
        for rows in blocks(len(x), 256):
            tape.forward(weights, inlet(x[rows]), slopes=False)
            layers = zip(tape.activations, tape.sums, tape.outputs)
            sizes = [np.abs(a if isinstance(f, Exp) else z).max(axis=1) for f, z, a in layers if f]
            peaks.append(np.concatenate(sizes))
        none = np.empty((0, network.weights.size))
        return cls(network, none if directions is None else directions, np.max(peaks, axis=0))

    @property
    def reads(self) -> Array:
        """Which of the head's entries it has a link from. With bends, each stack has entries of its own."""
        return np.count_nonzero(self.network.matrices(self.network.mask)[0][:, :-1], axis=0) > 0

    def reading(self, entries: Array) -> "Stack":
        """The same stack on just the entries in this mask, which must hold all that it `reads`."""
        old, kept = self.network, np.ones(self.network.weights.size, dtype=bool)
        old.matrices(kept)[0][:, :-1] = entries
        layers = (replace(old.layers[0], inputs=int(entries.sum())), *old.layers[1:])
        return Stack(Network(layers, old.weights[kept], old.mask[kept]), self.directions[:, kept], self.peaks)

    def draws(self, x: Array) -> tuple[Array, Array]:
        """The outputs (n, k) at normalized rows x, and how they move (n, k, draws) along each of `directions`."""
        network, draws = self.network, len(self.directions)
        if not draws:
            return network(x), np.empty((len(x), network.outputs, 0))
        if x.size > FEW_VALUES and not (reads := self.reads).all():
            return self.reading(reads).draws(x[:, reads])
        tape, weights, size = Tape(network.layers), network.matrices(), network.weights.size
        values, rates = np.empty((network.outputs, len(x))), np.empty((network.outputs, len(x), draws))
        for rows in blocks(len(x), max(GRADIENT_VALUES // size, 32)):
            values[:, rows] = tape.forward(weights, inlet(x[rows]))
            for k, seed in enumerate(np.eye(network.outputs)):
                tape.backward(seed[:, None])
                np.matmul(tape.jacobian(slice(None), np.empty((size, tape.rows))).T, self.directions.T, rates[k, rows])
        return values.T, rates.swapaxes(0, 1)

    def moments(self, x: Array) -> tuple[Array, Array]:
        """The outputs (n, k) at normalized rows x, and the mean square of their `draws`."""
        values, rates = self.draws(x)
        return values, np.einsum("ijk,ijk->ij", rates, rates) / (rates.shape[2] or 1)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Turns a model's own doubt v at a point into an interval of half-width quantile * sqrt(floor^2 + v)."""

    floor: Array  # per output, normalized: the error that remains where the model has no doubt
    quantiles: Array  # at COVERAGES, of |error| / sqrt(floor^2 + v) on unseen rows

    def quantile(self, coverage: float) -> float:
        return float(np.interp(coverage, COVERAGES, self.quantiles))

    def half_width(self, doubt: Array, coverage: float) -> Array:
        return self.quantile(coverage) * np.sqrt(self.floor**2 + doubt)


@dataclass(frozen=True, eq=False)
class Head:
    """Serves some of a model's slots with the mean of its stacks: slots = outputs.inverse(mean(inputs.forward(x)))."""

    inputs: Transform
    stacks: tuple[Stack, ...]
    outputs: Transform
    calibration: Calibration

    @property
    def n_links(self) -> int:
        return sum(stack.network.n_links for stack in self.stacks)

    def deviations(self, x: Array) -> tuple[Array, Array]:
        """The normalized outputs (n, k) at normalized rows x, and the ways (n, k, ways) in which they may be off.

        These are each stack's draws, and its distance from the others. Their squares add up to `doubt`, and their
        products between two rows to the covariance.
        """
        values, rates = zip(*(stack.draws(x) for stack in self.stacks))
        mean, count = np.mean(values, axis=0), len(values)
        ways = [rate / (count * rate.shape[2] or 1) ** 0.5 for rate in rates]
        return mean, np.concatenate([*ways, *((value - mean)[..., None] / count**0.5 for value in values)], axis=2)

    def doubt(self, x: Array) -> Array:
        """The variance (n, k) of the normalized outputs at normalized rows x: within the stacks, and between them."""
        values, within = zip(*(stack.moments(x) for stack in self.stacks))
        return np.mean(within, axis=0) + np.var(values, axis=0)


@dataclass(frozen=True, eq=False)
class Field:
    """Serves many correlated outputs from a few coefficients: outputs.inverse(coefficients @ basis)."""

    basis: Array  # (coefficients, outputs served)
    outputs: Transform
    calibration: Calibration
