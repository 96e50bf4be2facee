"""A circuit as a list of numpy calls, bound to buffers for a fixed number of rows.

A call costs as much as some thousands of multiplications, so for few rows several stacks run side by side as one
chain of block-diagonal matrices. A row then costs the same few calls however many outputs there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import prod

import numpy as np

from ...core import Map
from ...core.arrays import Array, empty_aligned
from .circuit import Circuit, Member, passing
from .kernels import SPARES, Kernel, Step, kernel

CHAIN_UNITS = 128  # for one row; in a wider chain, the zeros between blocks cost more than further calls


class Gate:
    """Buffers for values, and a check of their limits in one call: (low, values) <= (values, high)."""

    def __init__(self, limits: tuple[Array, Array], rows: tuple[int, ...]) -> None:
        stacked = empty_aligned((3, len(limits[0]), *rows))
        stacked[0].T[...], stacked[2].T[...] = limits
        self.values, self.lesser, self.greater = stacked[1], stacked[:2].ravel(), stacked[1:].ravel()
        self.all_true = b"\1" * self.lesser.size

    def passes(self) -> bool:
        """Whether all values lie within their limits. NaN does not."""
        return (self.lesser <= self.greater).tobytes() == self.all_true

    def passes_clipped(self, low: Array, high: Array) -> bool:
        """Move the values of a single row to within these limits, and check again."""
        np.minimum(np.maximum(self.values, low), high, out=self.values)
        return self.passes()


@dataclass(frozen=True, eq=False)
class Stage:
    """One layer of a chain. Each run of its units has one kernel; `slope` receives theirs, if it is wanted."""

    matrix: Array
    runs: list[tuple[Kernel, slice]]
    slope: Array


class Program:
    """Write `gate.values` (d, *rows), and if the gate passes them, `run`. A program serves one thread at a time.

    `rows` is () for a single row, else (n,).
    """

    def __init__(self, circuit: Circuit, rows: tuple[int, ...], slopes: bool = False) -> None:
        self.circuit, self.rows, self.gate = circuit, rows, Gate(circuit.inputs, rows)
        self.features, self.taps = self._with_ones(len(circuit.columns)), self._with_ones(circuit.mix.shape[1] - 1)
        self.steps = list(self._feature_steps(self.features[:-1]))
        bundles = _bundles(circuit.members, CHAIN_UNITS / prod(rows) ** 0.5)
        self.chains = [_chain(bundle, len(circuit.columns), prod(rows), slopes) for bundle in bundles]
        widest = max(len(stage.matrix) for chain in self.chains for stage in chain)
        work, tap = [self._with_ones(widest) for _ in range(1 + SPARES)], 0
        for chain in self.chains:
            taps = self.taps[tap : (tap := tap + len(chain[-1].matrix))]
            self.steps += _chain_steps(chain, self.features, taps, work, slopes)

    def run(self) -> Array:
        """The taps (taps + 1, *rows), which last until the next run."""
        for step in self.steps:
            step()
        return self.taps

    def _with_ones(self, units: int) -> Array:
        buffer = empty_aligned((units + 1, *self.rows))
        buffer[-1] = 1
        return buffer

    def _feature_steps(self, features: Array) -> Iterator[Step]:
        circuit, values, shifts = self.circuit, self.gate.values, empty_aligned(features.shape)
        shifts.T[...] = circuit.shifts  # repeated for each row, since broadcasting costs as much as three calls
        if circuit.input_maps or not np.array_equal(circuit.columns, np.arange(len(values))):
            yield partial(values.take, circuit.columns, 0, features, "clip")
            values = features
        for m, entries in circuit.input_maps:
            yield partial(_map_in_place, m, features[entries].T)
        yield partial(np.subtract, values, shifts, features)


def _map_in_place(m: Map, p: Array) -> None:
    p[...] = m.forward(p)


def _bundles(members: Sequence[Member], most_units: float) -> list[list[Member]]:
    bundles, width = [[members[0]]], members[0].width
    for member in members[1:]:
        if width + member.width > most_units:
            bundles.append([])
            width = 0
        bundles[-1].append(member)
        width += member.width
    return bundles


def _chain(members: list[Member], features: int, rows: int, slopes: bool) -> list[Stage]:
    """Join members layer by layer. One that ends early passes its taps on; the last stage has all taps in order."""
    stages, gain, lift = [], np.ones(features), np.zeros(features)
    reads = [np.array(member.features, dtype=int) for member in members]  # each member's units in the stage before
    for depth in range(max(len(member.layers) for member in members)):
        layers = [m.layers[depth] if depth < len(m.layers) else ("linear", passing(m.taps)) for m in members]
        order = sorted(range(len(members)), key=lambda i: layers[i][0])
        matrix, runs, unit = np.zeros((sum(len(w) for _, w in layers), len(gain) + 1)), [], 0
        for activation, alike in groupby(order, key=lambda i: layers[i][0]):
            first = unit
            for i in alike:
                own = np.arange(unit, unit := unit + len(layers[i][1]))
                np.add.at(matrix, np.ix_(own, np.append(reads[i], -1)), layers[i][1])
                reads[i] = own
            runs.append((kernel(activation, (unit - first) * rows, slopes), slice(first, unit)))
        matrix[:, -1] += matrix[:, :-1] @ lift
        matrix[:, :-1] *= gain
        gain, lift = np.empty((2, unit))
        for chosen, units in runs:
            matrix[units] *= chosen.rate
            gain[units], lift[units] = chosen.gain, chosen.lift
        stages.append(Stage(matrix, runs, np.ones(unit)))
    return stages


def _chain_steps(chain: list[Stage], h: Array, taps: Array, work: list[Array], slopes: bool) -> Iterator[Step]:
    """The hidden layers take turns in two buffers, and lie at their ends, just before the ones."""
    for depth, stage in enumerate(chain[:-1]):
        after = work[depth % 2][-len(stage.matrix) - 1 :]
        free = [work[1 - depth % 2], *work[2:]]  # the layer before is spent, and reusing it spares the cache
        yield partial(stage.matrix.dot, h, after[:-1])
        for chosen, units in stage.runs:
            spares = [spare[units] for spare in free]
            yield from chosen.steps(after[units], spares, stage.slope[units] if slopes else None)
        h = after
    yield partial(chain[-1].matrix.dot, h, taps)
