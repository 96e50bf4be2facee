"""Quick evaluation of a block of rows."""

from collections import defaultdict

import numpy as np

from ...core.arrays import Array
from .circuit import Circuit
from .program import Program

MOST_ROWS = 1024
LAYER_VALUES = 2**16  # so that the buffers of a block stay near the processor


class BatchEvaluator:
    """Keeps its programs between calls, since binding one costs as much as a thousand rows."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.most_rows = _rounded_up(min(MOST_ROWS, LAYER_VALUES // circuit.width + 1))
        self._idle: defaultdict[int, list[Program]] = defaultdict(list)

    def __call__(self, x: Array) -> Array | None:
        """The outputs (n, m) before their policies, or None if an input's policy may have to act on the rows (n, d)."""
        program, idle = self._loaded(x)
        t = self.circuit.mix.dot(program.run()).T[: len(x)] if program.gate.passes() else None
        idle.append(program)
        if t is None or self.circuit.linear:
            return t
        with np.errstate(all="ignore"):
            return self.circuit.physical(t)

    def unguarded(self, p: Array) -> tuple[Array, Array]:
        """The same for any inputs after their policies, and which rows were near enough for that to be right."""
        (program, idle), circuit = self._loaded(p), self.circuit
        with np.errstate(all="ignore"):
            y = circuit.physical(circuit.mix.dot(program.run()).T[: len(p)])
        near = circuit.furthest > np.abs(program.features[:-1, : len(p)]).T
        idle.append(program)
        return y, np.asarray(near.all(axis=1))

    def _loaded(self, x: Array) -> tuple[Program, list[Program]]:
        """A program that holds these rows and that no other thread can take, and the list to put it back on."""
        count = len(x)
        idle = self._idle[size := _rounded_up(count)]
        try:
            program = idle.pop()
        except IndexError:
            program = Program(self.circuit, (size,))
        inputs = program.gate.values.T
        inputs[:count] = x
        if count < size:
            inputs[count:] = x[0]
        return program, idle


def _rounded_up(count: int) -> int:
    """Keep three significant bits, so that few programs serve all counts with little waste."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step
