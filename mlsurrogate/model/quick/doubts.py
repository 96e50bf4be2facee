"""Quick evaluation of all stacks at one row, with the rates r at which they move along their directions D:

    z = W h        a = f(z)        r = f'(z) * (D h + W r_before)

Stacks of one kind are padded to one size, so that each product is a single call for all of them.
"""

from collections.abc import Sequence

import numpy as np

from ...core import ACTIVATIONS, Dense, Transform
from ...core.arrays import Array
from ..parts import Head, Stack

MOST_VALUES = 2**21  # of weights and directions, beyond which their padded copies cost more than the calls they save


class RowDoubts:
    """Gives `Stack.moments` of every stack in turn, joined. It is never written to, so threads share it."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self.inputs = Transform.joined([head.inputs for head in heads])
        kinds: dict[object, list[tuple[Stack, Array, Array]]] = {}
        entry = self.count = 0
        for head in heads:
            reads = np.arange(entry, entry := entry + len(head.inputs))
            for stack in head.stacks:
                network, first = stack.network, self.count
                self.count += network.outputs
                kind = (*_activations(stack), len(stack.directions), network.weights.size.bit_length() // 3)
                kinds.setdefault(kind, []).append((stack, reads, np.arange(first, self.count)))
        self.bundles = [_Bundle(*zip(*members)) for members in kinds.values()]

    @staticmethod
    def suits(heads: Sequence[Head]) -> bool:
        stacks = [stack for head in heads for stack in head.stacks]
        dense = all(isinstance(layer, Dense) for stack in stacks for layer in stack.network.layers)
        return dense and sum(stack.network.weights.size + stack.directions.size for stack in stacks) <= MOST_VALUES

    def __call__(self, p: Array) -> Array:
        """The values and the variances (2, 1, outputs of all stacks) at the physical row p (1, d)."""
        n, moments = np.append(self.inputs.forward(p), 1.0), np.empty((2, self.count + 1))
        for bundle in self.bundles:
            moments[0, bundle.fills], moments[1, bundle.fills] = bundle.moments(n)
        return moments[:, None, :-1]


class _Bundle:
    """Arrays here have one entry a stack first. Padding reads the last entry, a 1, and fills a spare last place."""

    def __init__(self, stacks: Sequence[Stack], reads: Sequence[Array], fills: Sequence[Array]) -> None:
        self.activations = [ACTIVATIONS[name] for name in _activations(stacks[0])]
        self.reads = np.pad(_stacked(reads, -1), [(0, 0), (0, 1)], constant_values=-1)[..., None]
        self.fills, self.draws = _stacked(fills, -1), len(stacks[0].directions)
        self.matrices, self.links = [], []
        for layer in zip(*(s.network.matrices(np.vstack([s.network.weights, s.directions]).T) for s in stacks)):
            both = np.concatenate([_stacked([m[:, part] for m in layer], 0) for part in np.s_[:-1, -1:]], axis=2)
            self.links.append(both[:, :, :-1, 0].copy())
            self.matrices.append(both.swapaxes(2, 3).reshape(len(both), -1, both.shape[2]))  # each unit's W, then D

    def moments(self, n: Array) -> tuple[Array, Array]:
        h, rates = n[self.reads], np.empty(0)
        for activation, matrix, links in zip(self.activations, self.matrices, self.links):
            sums = (matrix @ h).reshape(*links.shape[:2], 1 + self.draws)
            h, slope = np.ones((len(links), links.shape[1] + 1, 1)), np.empty((*links.shape[:2], 1))
            activation.apply(sums[..., :1], h[:, :-1], slope)
            rates = slope * (sums[..., 1:] + links @ rates if rates.size else sums[..., 1:])
        return h[:, :-1, 0], np.einsum("ijk,ijk->ij", rates, rates) / (self.draws or 1)


def _activations(stack: Stack) -> list[str]:
    return [layer.activation for layer in stack.network.layers if isinstance(layer, Dense)]


def _stacked(arrays: Sequence[Array], padding: int) -> Array:
    whole = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), padding, arrays[0].dtype)
    for own, array in zip(whole, arrays):
        own[tuple(map(slice, array.shape))] = array
    return whole
