"""Quick evaluation of one row and of its Jacobian, where the cost is the number of numpy calls."""

from collections.abc import Iterator
from functools import partial, reduce
from math import isfinite

import numpy as np

from ...core.arrays import Array
from ...core.maps import Direct, Sign
from .circuit import Circuit
from .kernels import Step
from .program import Gate, Program, Stage

MOST_INPUTS = 512  # for a Jacobian, which keeps a matrix of features by inputs
FEW_MAPS = 10  # up to this many, mapping outputs back one by one beats the array calls
LARGEST_MIXED = 300  # up to here no inverse map overflows


class RowEvaluator:
    """Serves a row (d,) on which no policy but `clip` has to act, and answers None for any other."""

    def __init__(self, circuit: Circuit | None, inputs: int) -> None:
        self.circuit, self.shape = circuit, (inputs,)
        # A thread pops a worker while it uses it, so no two share buffers.
        self._predictors: list[_Predictor] = []
        self._differentiators: list[_Differentiator] = []

    def __call__(self, x: Array) -> Array | None:
        """The outputs (m,)."""
        if self.circuit is None:
            return None
        try:
            worker = self._predictors.pop()
        except IndexError:
            worker = _Predictor(self.circuit)
        y = worker.outputs(x)
        self._predictors.append(worker)
        return y

    def with_jacobian(self, x: Array) -> tuple[Array, Array] | None:
        """The outputs (m,) and their slopes (m, d)."""
        if self.circuit is None or len(x) > MOST_INPUTS:
            return None
        try:
            worker = self._differentiators.pop()
        except IndexError:
            worker = _Differentiator(self.circuit)
        y = worker.outputs(x)
        slopes = None if y is None else worker.slopes(y)
        self._differentiators.append(worker)
        return None if y is None or slopes is None else (y, slopes)


class _Predictor(Program):
    """A program for one row, with a second gate for the outputs."""

    def __init__(self, circuit: Circuit, slopes: bool = False) -> None:
        super().__init__(circuit, (), slopes)
        self.exit = Gate(circuit.outputs, ())
        self.clips = not slopes  # what is clipped has no slope, which the general path sees to
        self.inverses = [(j, m.inverse) for j, m in enumerate(circuit.maps) if not isinstance(m, Direct)]
        self.one_by_one = len(self.inverses) <= FEW_MAPS and not circuit.signed.size and not circuit.classifies

    def outputs(self, x: Array) -> Array | None:
        self.gate.values[...] = x
        if not (self.gate.passes() or (self.clips and self.gate.passes_clipped(*self.circuit.input_clips))):
            return None
        y = self.circuit.mix.dot(self.run())
        if self.one_by_one:
            for j, inverse in self.inverses:
                if abs(t := y.item(j)) <= LARGEST_MIXED:
                    y[j] = inverse(t)
                else:
                    with np.errstate(all="ignore"):
                        y[j] = inverse(y[j])
        else:
            with np.errstate(all="ignore"):  # an output that overflows is stopped at the exit
                y = self.circuit.physical(y)
        self.exit.values[...] = y
        if self.exit.passes():
            return y
        return self.exit.values.copy() if self.clips and self.exit.passes_clipped(*self.circuit.output_clips) else None


class _Differentiator(_Predictor):
    """Records the units' slopes on the way forward, and carries them back in one sweep. By the chain rule,

    d(mixed) / d(inputs) = mix @ d(taps) / d(features) @ d(features) / d(inputs).
    """

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit, slopes=True)
        self.mix = circuit.mix[: len(self.exit.values), :-1].copy()  # a sign has no slope
        self.taps_by_features, tap = np.empty((self.mix.shape[1], len(circuit.columns))), 0
        for chain in self.chains:
            self.steps += _backward_steps(chain, self.taps_by_features[tap : (tap := tap + len(chain[-1].matrix))])
        self.features_by_inputs = (circuit.columns[:, None] == np.arange(len(self.gate.values))).astype(float)
        places = np.flatnonzero(self.features_by_inputs)  # one a feature, which is 1 unless a map changes it
        self.mapped = [(m, circuit.columns[entries], places[entries]) for m, entries in circuit.input_maps]
        self.mixed_by_outputs = np.ones(len(circuit.mix))

    def slopes(self, y: Array) -> Array | None:
        """After `outputs`. None where a map is too steep for finite slopes."""
        if self.circuit.linear and not self.mapped:
            return self._mixed_by_inputs()
        with np.errstate(all="ignore"):
            for m, columns, places in self.mapped:
                self.features_by_inputs.put(places, m.slope(self.gate.values[columns]))
            slopes = self._mixed_by_inputs()
            if self.circuit.output_maps:
                for m, entries in self.circuit.output_maps:
                    self.mixed_by_outputs[entries] = np.inf if type(m) is Sign else m.slope(y[entries])
                slopes /= self.mixed_by_outputs[: len(y), None]
            if self.circuit.classifies:
                slopes = y[:, None] * (slopes - y.dot(slopes))
            flat = slopes.ravel()
            return slopes if isfinite(flat.dot(flat)) else None

    def _mixed_by_inputs(self) -> Array:
        return self.mix.dot(self.taps_by_features.dot(self.features_by_inputs))


def _backward_steps(chain: list[Stage], out: Array) -> Iterator[Step]:
    """Write the slopes (taps, features) of a chain to `out`."""
    weights = [stage.matrix[:, :-1].copy() for stage in chain]
    if len(chain) == 1:
        out[...] = weights[0]  # a plane's slopes never change
        return
    # Taps that share no first unit can travel back as one row, and be told apart at the end.
    reach = reduce(np.matmul, (w != 0 for w in weights[:0:-1]))
    together = len(reach) > 1 and reach.sum(axis=0).max() <= 1
    delta = weights[-1].sum(axis=0, keepdims=True) if together else weights[-1]
    for stage, w in zip(chain[-2:0:-1], weights[-2:0:-1]):
        scaled, below = np.empty_like(delta), np.empty((len(delta), w.shape[1]))
        yield partial(np.multiply, delta, stage.slope[None], scaled)
        yield partial(scaled.dot, w, below)
        delta = below
    scaled = np.empty_like(delta)
    parted = np.empty(reach.shape) if together else scaled
    yield partial(np.multiply, delta, chain[0].slope[None], scaled)
    if together:
        yield partial(np.multiply, scaled, reach.astype(float), parted)
    yield partial(parted.dot, weights[0], out)
