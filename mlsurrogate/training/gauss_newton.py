"""A network's loss on some samples, with its gradient and its Gauss-Newton matrix J^T J over the live weights."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..core import Network, Tape, inlet
from ..core.arrays import Array, blocks, namespace
from ..core.layers import Layer
from .base import Samples
from .cholesky import Cholesky
from .slopes import IMAGINARY_STEP

TAPE_VALUES = 2**21  # rows times units on one tape; longer data is run through it piece by piece
JACOBIAN_ROWS = 512  # J is never whole, so memory does not grow with the rows
MOST_WEIGHTS = 12_000  # at which the few matrices in use take 5 GB
STEP = 1e-4  # of a central difference, which then has about nine digits

Piece = tuple[Any, Array, Array | None]  # what a tape reads, the targets, and their weights


class Linearization:
    """The network around one vector of weights. `move` sets the weights, and the rest speak of that point."""

    def __init__(self, network: Network, samples: Samples, shared: "Linearization | None" = None) -> None:
        size = network.weights.size
        if size > MOST_WEIGHTS:
            raise MemoryError(
                f"Levenberg-Marquardt would need {32e-9 * size**2:.0f} GB for {size} weights, and stops at "
                f"{MOST_WEIGHTS}; use narrower layers, or a first-order trainer such as ms.Soap()"
            )
        xp = self.xp = namespace(samples.x)
        self.network, self.loss = network, samples.loss
        self.tape = Tape(network.layers) if samples.slopes is None else _Differences(network.layers)
        self.live = slice(None) if network.mask.all() else xp.asarray(np.flatnonzero(network.mask))
        self.weights, self.flat = xp.array(network.weights), xp.empty(size)
        self.matrices, self.gradients = network.matrices(self.weights), network.matrices(self.flat)
        rows = TAPE_VALUES // sum(layer.units for layer in network.layers) * (1 if xp is np else 32)
        self.pieces: list[Piece] = shared.pieces if shared else _pieces(samples, max(rows, JACOBIAN_ROWS))
        self.taped = False

    def _passes(self) -> Iterator[tuple[Array, Array, Array | None]]:
        """Yield each piece's outputs, targets and weights while the tape holds it."""
        for h, y, weight in self.pieces:
            if not self.taped:
                self.tape.forward(self.matrices, h)
            self.taped = len(self.pieces) == 1
            yield self.tape.outputs[-1], y, weight

    def move(self, live_weights: Array) -> float:
        """Go to these weights and return the summed loss there."""
        self.weights[self.live], self.taped = live_weights, False
        return sum(float(_weighed(self.loss.value(z, y), weight).sum()) for z, y, weight in self._passes())

    def residuals(self) -> Array:
        """Fitted less true (observations, outputs), times the roots of the weights."""
        parts = [_weighed(z - y, None if weight is None else weight**0.5) for z, y, weight in self._passes()]
        return self.xp.concatenate(parts, axis=1).T

    def leverages(self, root: Array) -> Array:
        """The diagonal of J root^T root J^T, as the mean over the outputs of each observation."""
        found = self.xp.concatenate([((root @ j) ** 2).sum(axis=0) for j in self.jacobians()])
        outputs = self.network.outputs
        ends = np.cumsum([0, *(y.size for _, y, _ in self.pieces)]).tolist()
        return self.xp.concatenate([found[a:b].reshape(outputs, -1).sum(axis=0) for a, b in pairwise(ends)]) / outputs

    def gradient(self, anchor: "Linearization | None" = None) -> Array:
        """The gradient of the loss; with an `anchor`, this point's residuals carried back by the anchor's Jacobian."""
        total, carrier = 0.0, anchor or self
        for (z, y, weight), _ in zip(self._passes(), carrier._passes() if anchor else self.pieces):
            carrier.tape.backward(_weighed(self.loss.slope(z, y), weight))
            carrier.tape.gradient(self.gradients)
            total = total + self.flat[self.live]
        return self.xp.asarray(total)

    def jacobians(self) -> Iterator[Array]:
        """Yield blocks (live weights, rows) whose J J^T add up to the Gauss-Newton matrix."""
        xp, buffer = self.xp, None
        for z, _, weight in self._passes():
            for root in self.loss.roots(z):
                self.tape.backward(root if weight is None else root * xp.sqrt(weight))
                for rows in blocks(z.shape[1], JACOBIAN_ROWS * (1 if xp is np else 32)):
                    if buffer is None or buffer.shape[1] != rows.stop - rows.start:
                        buffer = xp.empty((len(self.weights), rows.stop - rows.start))
                    yield self.tape.jacobian(rows, buffer)[self.live]

    def curvature(self) -> "Curvature":
        products = (j @ j.T for j in self.jacobians())  # the same memory on both sides, so BLAS does half the work
        total = next(products)
        for product in products:
            total += product
        return Curvature(total)


def _pieces(samples: Samples, rows: int) -> list[Piece]:
    xp = namespace(samples.x)
    if samples.slopes is None:
        return [
            (inlet(part.x), xp.ascontiguousarray(part.y.T), None if part.weight is None else part.weight.T)
            for part in map(samples.take, blocks(len(samples), rows))
        ]
    points, y, weight = samples.points, samples.targets, samples.weights
    steps = points.imag * (STEP / IMAGINARY_STEP)
    factors = np.where(np.arange(len(y)) < len(samples), 0.5, [[0.5 / STEP], [-0.5 / STEP]])
    pieces: list[Piece] = []
    for block in blocks(len(y), rows // 2):
        ends = np.vstack([points[block].real + steps[block], points[block].real - steps[block]])
        read = inlet(xp.asarray(ends)), xp.asarray(factors[:, block].ravel())
        pieces.append((read, xp.asarray(y[block].T.copy()), xp.asarray(weight[None, block])))
    return pieces


class _Differences:
    """A tape on which each observation is a weighted sum of two rows: for a slope, their central difference."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.tape = Tape(layers)
        self.gradient = self.tape.gradient

    def forward(self, weights: list[Array], read: tuple[Array, Array]) -> None:
        h, self.factors = read
        self.count = len(self.factors) // 2
        z = self.tape.forward(weights, h) * self.factors
        self.outputs = [z[:, : self.count] + z[:, self.count :]]

    def backward(self, seed: Array) -> None:
        xp = namespace(self.factors)
        both = xp.empty((len(seed), 2 * self.count))
        both[:, : self.count] = both[:, self.count :] = seed
        self.tape.backward(both * self.factors)

    def jacobian(self, rows: slice, out: Array) -> Array:
        behind = slice(rows.start + self.count, rows.stop + self.count)
        self.tape.jacobian(rows, out)
        out += self.tape.jacobian(behind, namespace(out).empty_like(out))
        return out


class Curvature:
    """J^T J, ready to be factored with different diagonals added."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal().copy()
        self.rounding = 5e-16 * self.diagonal + 1e-30  # what forming the matrix may have lost

    def factor(self, added: Array | float) -> Cholesky:
        """Factor J^T J + diag(added), adding more until rounding no longer makes it indefinite."""
        for extra in 10.0 ** np.arange(0, 16):
            namespace(self.matrix).fill_diagonal(self.matrix, self.diagonal + added + float(extra) * self.rounding)
            try:
                return Cholesky(self.matrix)
            except np.linalg.LinAlgError:
                continue
        return Cholesky(namespace(self.matrix).eye(len(self.matrix)) * 1e300)  # not finite: allow no step at all


def _weighed(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight
