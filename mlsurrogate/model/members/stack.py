"""A trained network as a member."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, ClassVar

import numpy as np

from ...core import Dense, Network, Pool, Tape, Warp, inlet, warp
from ...core.activations import Exp
from ...core.arrays import Array, blocks
from ...core.layers import SIZE, skipping
from ...core.network import lay_out
from ...graph import Function, Value, activation, argument, dense, gradients, join, rows
from .base import Member, Stored


def find_cliffs(network: Network) -> list[int]:
    """The layers that take the asinh of a sum of exponentials. They are all but a step where that sum changes sign."""
    names = [layer.activation if isinstance(layer, Dense) else "" for layer in network.layers]
    return [i for i, pair in enumerate(pairwise(names), 1) if pair == ("exp", "asinh")]


@dataclass(frozen=True, eq=False)
class Stack(Member):
    """A network, with what the build learned about it."""

    kind: ClassVar[str] = "stack"
    network: Network
    samples: Array  # (k, weights): posterior samples of the weights, less the trained ones; k may be 0
    peaks: Array  # for fixed-point formats: each dense unit's largest |z| on the training rows, or its largest exp(z)

    @classmethod
    def measured(cls, network: Network, n: Array, samples: Array | None = None) -> "Stack":
        """Wrap a network whose normalized training inputs were n (rows, inputs)."""
        tape = Tape(network.layers)
        weights = network.matrices()
        peaks = []
        for block in blocks(len(n), 256):
            tape.forward(weights, inlet(n[block]), slopes=False)
            layers = zip(tape.activations, tape.sums, tape.outputs)
            sizes = [np.abs(a if isinstance(f, Exp) else z).max(axis=1) for f, z, a in layers if f]
            peaks.append(np.concatenate(sizes))
        none = np.empty((0, network.weights.size))
        return cls(network, none if samples is None else samples, np.max(peaks, axis=0))

    @property
    def reads(self) -> Array:
        return self.network.reads

    @property
    def outputs(self) -> int:
        return self.network.outputs

    @property
    def n_links(self) -> int:
        return self.network.n_links

    def __str__(self) -> str:
        return str(self.network)

    def reading(self, entries: Array) -> "Stack":
        """The same stack on just the entries in this mask, which must hold all that it `reads`."""
        network, kept = self.network.reading(entries)
        return Stack(network, self.samples[:, kept], self.peaks)

    def _pass(self, n: Value) -> tuple[list[Value], list[Value]]:
        """What each layer reads, followed by the outputs; and what each layer makes of it before any activation."""
        values = [n]
        sums = []
        for i, (layer, matrix) in enumerate(zip(self.network.layers, self.network.matrices()), 1):
            h: Any = values[-1]
            if isinstance(layer, Dense):
                z = dense(h, matrix[:, :-1], matrix[:, -1]).named(f"z{i}")
            elif isinstance(layer, Warp):
                z = warp(h, SIZE * matrix[:, 0])
            else:
                z = np.maximum(h[0::2], h[1::2]) if layer.kind == "max" else (h[0::2] + h[1::2]) * 0.5
            sums.append(z)
            a = (activation(layer.activation)(z) if isinstance(layer, Dense) else z).named(f"a{i}")
            values.append(join([a, h]) if skipping(layer) else a)
        return values, sums

    def _narrowed(self, n: Value) -> "tuple[Stack, Value]":
        """This stack and its argument without the entries that it does not read."""
        reads = self.reads
        return (self.reading(reads), n[reads]) if reads.any() and not reads.all() else (self, n)

    def mean(self, n: Value) -> Value:
        stack, read = self._narrowed(n)
        return stack._pass(read)[0][-1]

    def variance(self, n: Value) -> Value:
        if not len(self.samples):
            return super().variance(n)
        return join(np.square(moves).across("sum") / len(self.samples) for moves in self._moves(n))

    def _moves(self, n: Value) -> list[Any]:
        """For each output, how far each posterior sample moves it, to first order."""
        stack, read = self._narrowed(n)
        values, sums = stack._pass(read)
        return [stack._moves_of(values[-1][k], values, sums) for k in range(self.outputs)]

    def _moves_of(self, y: Value, values: list[Value], sums: list[Value]) -> Value:
        """The samples times the gradient of y, which for a dense layer is the outer product of delta and its input."""
        terms = [rows(np.zeros(len(self.samples)), y)]
        network = self.network
        layers = zip(network.layers, network.matrices(self.samples.T), values, sums, gradients(y, sums))
        for layer, samples, h, z, delta in layers:
            if isinstance(layer, Dense) and samples.any():
                unit, source = np.indices((layer.units, layer.inputs)).reshape(2, -1)
                terms.append(dense(delta, samples[:, -1].T))
                if layer.inputs:
                    terms.append(dense(delta[unit] * h[source], samples[:, :-1].reshape(len(unit), -1).T))
            elif isinstance(layer, Warp) and samples.any():
                rates = network.unwarped()[1]
                slopes = h * z + (h - z) / np.where(rates == 0, 1.0, rates)
                terms.append(dense(delta * slopes, SIZE * samples[:, 0].T))
        return reduce(add, terms)

    def deviations(self, n: Array) -> Array:
        shape = len(n), self.outputs, len(self.samples)
        if not len(self.samples):
            return np.empty(shape)
        given = argument("n", self.inputs)
        moves = Function("moves", given, {"moves": join(self._moves(given))}).run_in_blocks(n)
        return moves.reshape(shape) / len(self.samples) ** 0.5

    def stored(self) -> dict[str, Any]:
        network = self.network
        layers = self.network.unwarped()[0].layers
        return {
            "warp": isinstance(network.layers[0], Warp),
            "layers": [f"p{layer.kind[0]}" if isinstance(layer, Pool) else layer.units for layer in layers],
            "activation": [layer.activation for layer in layers if isinstance(layer, Dense)],
            **({"skips": network.skips} if network.skips else {}),
            "weights": network.weights,
            "mask": network.mask,
            "samples": self.samples,
            "peaks": self.peaks,
        }

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Stack":
        layers = lay_out(inputs, stored.table["layers"], stored.table["activation"], stored.table.get("skips", 0))
        if stored.table["warp"]:
            layers = (Warp(inputs), *layers)
        size = sum(layer.size for layer in layers)
        units = sum(layer.units for layer in layers if isinstance(layer, Dense))
        network = Network(layers, stored.array("weights", (size,)), stored.array("mask", (size,), bool))
        return cls(network, stored.array("samples", (-1, size)), stored.array("peaks", (units,)))
