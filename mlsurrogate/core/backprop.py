"""Backpropagation. One backward pass yields gradients, per-row Jacobians and input derivatives.

Arrays here are laid out units by rows, and each layer's input ends with a row of ones, so that a layer is one product:

    z = W h        a = f(z)        delta = dL/dz = f'(z) * (W_next^T delta_next)        dL/dW = delta h^T
"""

from collections.abc import Sequence
from itertools import islice

from .activations import ACTIVATIONS
from .arrays import Array, empty_aligned, namespace
from .layers import LEAST_RATE, SIZE, Dense, Layer, Warp, skipping


def inlet(x: Array) -> Array:
    """Lay rows x (n, d) out as a tape takes them: (d + 1, n), ending with ones."""
    h = namespace(x).ones((x.shape[1] + 1, len(x)), dtype=x.dtype if x.dtype.kind == "f" else float)
    h[:-1] = x.T
    return h


def matrices(layers: Sequence[Layer], flat: Array) -> list[Array]:
    """View the first axis of `flat` as one matrix a layer, of that layer's `shape`."""
    views = []
    start = 0
    for layer in layers:
        views.append(flat[start : start + layer.size].reshape(*layer.shape, *flat.shape[1:]))
        start += layer.size
    return views


class Tape:
    """The record of one forward pass. Its buffers are reused, so a result lasts until the next pass."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.activations = [ACTIVATIONS[layer.activation] if isinstance(layer, Dense) else None for layer in layers]
        self.linear = [activation is ACTIVATIONS["linear"] for activation in self.activations]
        self.skipping = [skipping(layer) for layer in layers]
        self.warped = isinstance(layers[0], Warp)
        self.first = 1 if self.warped else 0  # the first layer after any warp
        self.rows = -1

    def _allocate(self, like: Array, rows: int) -> None:
        self.xp = namespace(like)
        self.rows = rows
        self.values = []  # what the next layer reads: a layer's outputs, what skips it, and ones
        self.outputs = []
        self.slopes = []
        self.pulls = []  # dL/d(values), until the first rows of it turn into the deltas
        self.deltas = []
        for layer, skipped in zip(self.layers, self.skipping):
            units, width = layer.units, layer.units + skipped
            room = empty_aligned((2 * width + units + 1, rows), like)
            room[-1] = 1
            self.pulls.append(room[:width])
            self.deltas.append(room[:units])
            self.slopes.append(room[width : width + units])
            self.values.append(room[width + units :])
            self.outputs.append(self.values[-1][:units])

    @property
    def sums(self) -> list[Array]:
        """Between `forward` and `backward`: each dense layer's z, and any other's output."""
        kinds = zip(self.activations, self.linear, self.deltas, self.outputs)
        return [z if activation and not linear else out for activation, linear, z, out in kinds]

    def forward(self, weights: list[Array], h: Array, slopes: bool = True) -> Array:
        """Run an `inlet` through the layers' matrices and return the outputs (m, n). `backward` needs the slopes."""
        if h.shape[1] != self.rows:
            self._allocate(weights[0], h.shape[1])
        self.weights = weights
        self.inputs = [h, *self.values]
        if self.warped:
            self._warp(h[:-1], self.outputs[0])
        for i, layer in enumerate(self.layers[self.first :], self.first):
            h = self.inputs[i]
            out = self.outputs[i]
            activation = self.activations[i]
            if self.skipping[i]:
                self.values[i][len(out) :] = h
            if self.linear[i]:
                weights[i].dot(h, out)
            elif activation:
                z = weights[i].dot(h, self.deltas[i])  # the deltas are free until the backward pass
                activation.apply(z, out, self.slopes[i] if slopes else None)
            else:
                # A pool's slope is the share that the first of each pair has in its result.
                first, second = h[0:-1:2], h[1:-1:2]
                self.slopes[i][...] = first >= second if getattr(layer, "kind", "") == "max" else 0.5
                self._pool(i, h[:-1], out)
        return self.outputs[-1]

    def _warp(self, n: Array, out: Array) -> None:
        self.rates = SIZE * self.weights[0] + LEAST_RATE
        self.xp.multiply(self.rates, n, out)
        self.xp.expm1(out, out)
        out /= self.rates
        self._warp_slopes: Array | None = None

    @property
    def warp_slopes(self) -> Array:
        """The slope of each warped input u with respect to its weight. Most passes never ask for it."""
        if self._warp_slopes is None:
            n = self.inputs[0][:-1]
            u = self.outputs[0]
            self._warp_slopes = SIZE * (n * u + (n - u) / self.rates)
        return self._warp_slopes

    def _pool(self, i: int, h: Array, out: Array) -> Array:
        self.xp.multiply(h[0::2], self.slopes[i], out)
        out += h[1::2] * (1 - self.slopes[i])
        return out

    def backward(self, seed: Array) -> None:
        """Carry dL/d(outputs), (m, n), back to every layer."""
        xp, deltas = self.xp, self.deltas
        deltas[-1][...] = seed
        for i in range(len(deltas) - 1, self.first - 1, -1):
            delta = deltas[i]
            if self.activations[i] is None:
                below = self.pulls[i - 1]
                below[0::2] = delta * self.slopes[i]
                below[1::2] = delta - below[0::2]
                continue
            if not self.linear[i]:
                delta *= self.slopes[i]
            if i:
                # `matmul` reads the strided matrix where it lies, but is slow for an outer product.
                product = xp.matmul if len(delta) > 1 else xp.dot
                product(self.weights[i][:, :-1].T, delta, out=self.pulls[i - 1])
                if self.skipping[i]:
                    self.pulls[i - 1] += self.pulls[i][len(delta) :]

    def gradient(self, out: list[Array]) -> None:
        """After `backward`: write dL/dW, summed over the rows, into one matrix a layer."""
        if self.warped:
            out[0][:, 0] = (self.deltas[0] * self.warp_slopes).sum(axis=1)
        for delta, h, matrix in islice(zip(self.deltas, self.inputs, out), self.first, None):
            if len(matrix):
                delta.dot(h.T, matrix)

    def jacobian(self, rows: slice, out: Array) -> Array:
        """After `backward`: write each of these rows' own gradient into a column of `out` (weights, rows)."""
        parts = matrices(self.layers, out)
        if self.warped:
            self.xp.multiply(self.deltas[0][:, rows], self.warp_slopes[:, rows], parts[0][:, 0])
        for delta, h, block in islice(zip(self.deltas, self.inputs, parts), self.first, None):
            if len(block):
                self.xp.multiply(delta[:, None, rows], h[None, :, rows], block)
        return out

    def input_gradient(self) -> Array:
        """After `backward`: dL/d(inputs), (d, n)."""
        if self.warped:
            return self.deltas[0] * (1 + self.rates * self.outputs[0])
        through = self.weights[0][:, :-1].T @ self.deltas[0]
        return through + self.pulls[0][len(self.deltas[0]) :] if self.skipping[0] else through

    def tangent(self, direction: list[Array]) -> Array:
        """The rate (m, n) at which the outputs change as the weights move along `direction`."""
        rate = direction[0] * self.warp_slopes if self.warped else self.xp.zeros_like(self.inputs[0][:-1])
        for i, activation in enumerate(self.activations[self.first :], self.first):
            if activation is None:
                rate = self._pool(i, rate, self.xp.empty_like(self.slopes[i]))
                continue
            own = direction[i] @ self.inputs[i]
            if i:
                own += self.weights[i][:, :-1] @ rate
            if not self.linear[i]:
                own *= self.slopes[i]
            rate = self.xp.concatenate([own, rate]) if self.skipping[i] else own
        return rate
