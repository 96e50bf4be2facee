"""Calls bound to buffers, and the check of their results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.arrays import Array, empty_aligned
from ..rewriting import flattened
from ..values import Function
from . import kernels
from .folding import folded
from .layout import Call, Grid, Layout, Operand
from .merging import merged
from .steps import FEW_ROWS, REDUCERS, is_constant

LARGEST = np.finfo(float).max
MOST_ROWS = 1024  # enough to hide the cost of a call
BLOCK_VALUES = 2**16  # in the widest value of a block, so that its buffers stay near the processor
TILED = 4096  # up to this many values, constants are repeated for each row: broadcasting costs as much as three calls
PLANNED_ROWS = (1, 4, FEW_ROWS, 128, MOST_ROWS)  # a block takes the layout of the first of these that holds it


class Compiled:
    """Runs a function quickly, and tells whether its results lie within limits. Threads may share it.

    limits: low and high ends, by the name of a result. Any other result has to be finite.
    alternatives: results of which one entry a row is enough to lie within its limits. They come last.
    """

    def __init__(
        self, function: Function, limits: Mapping[str, tuple[Any, Any]], alternatives: Collection[str] = ()
    ) -> None:
        names = sorted(function.results, key=lambda name: name in alternatives)
        self.function = function.only(*names)
        ends = np.cumsum([0, *(function.results[name].width for name in names)]).tolist()
        self.columns = {name: slice(start, stop) for name, start, stop in zip(names, ends, ends[1:])}
        self.alternatives = [self.columns[name] for name in alternatives]
        self.limits = np.array([[-LARGEST], [LARGEST]]).repeat(ends[-1], axis=1)
        for name, (low, high) in limits.items():
            self.limits[0, self.columns[name]], self.limits[1, self.columns[name]] = low, high
        self._layouts: dict[int, Layout] = {}
        # A thread pops a program while it uses it, so no two share buffers.
        self._idle: defaultdict[int, list[Program]] = defaultdict(list)
        self._idle_for_row = self._idle[1]

    @cached_property
    def most_rows(self) -> int:
        """The rows of a block. They are few where values are wide, yet enough to pay for loading a large matrix."""
        nodes = [node for function in self.function.family() for node in function.nodes]
        widest = max(self.limits.shape[1], *(node.width for node in nodes))
        loaded = max((min(node.data.weights.shape) for node in nodes if node.op == "dense"), default=0)
        return _rounded_up(min(MOST_ROWS, max(BLOCK_VALUES // widest + 1, min(loaded // 2, 256))))

    def row(self, columns: slice, x: Array) -> Array | None:
        """These columns of the results for one row (d,), or None unless all results are within their limits."""
        idle = self._idle_for_row
        try:
            program = idle.pop()
        except IndexError:
            program = self._program(1)
        program.inputs[...] = x
        y = program.results[columns].copy() if program.run() else None
        idle.append(program)
        return y

    def block(self, x: Array, out: Mapping[str, Array]) -> dict[str, Array] | None:
        """Run up to `most_rows` rows (n, d). If all results are within their limits, write those named to `out`.

        Else return all results.
        """
        count = len(x)
        idle = self._idle[size := _rounded_up(count)]
        try:
            program = idle.pop()
        except IndexError:
            program = self._program(size)
        program.rows_in[:count] = x
        if count < size:
            program.rows_in[count:] = x[0]
        table = None
        if program.run():
            for name, array in out.items():
                array[...] = program.rows_out[:count, self.columns[name]]
        else:
            table = program.rows_out[:count].copy(order="F")
        idle.append(program)
        return None if table is None else self._mended(x, table)

    def _mended(self, x: Array, table: Array) -> dict[str, Array]:
        """The zeros of a folded matrix turn an infinity into NaN, and spread it. So such rows are run plainly."""
        spoiled = ~np.isfinite(table).all(axis=1)
        if spoiled.any():
            table[spoiled] = np.hstack(self.function.run(x[spoiled]))
        return {name: table[:, columns] for name, columns in self.columns.items()}

    def _program(self, rows: int) -> "Program":
        planned = min(next(count for count in PLANNED_ROWS if count >= rows), max(self.most_rows, rows))
        if planned not in self._layouts:
            with np.errstate(all="ignore"):
                steps, results = folded(flattened(self.function, kernels.formulas(planned)), planned)
                steps = merged(steps, planned) if planned <= FEW_ROWS else steps
                self._layouts[planned] = Layout(steps, results, self.function.input.width, planned)
        return Program(self._layouts[planned], rows, self.limits, self.alternatives)


def _rounded_up(count: int) -> int:
    """Keep three significant bits, so that few programs serve all counts with little waste."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


class Program:
    """A layout's calls on buffers for this many rows. Write `inputs` (d, rows), `run`, and read `results`.

    For a single row the buffers have no second axis.
    """

    def __init__(self, layout: Layout, rows: int, limits: Array, alternatives: list[slice]) -> None:
        self.rows = () if rows == 1 else (rows,)
        self.memory = empty_aligned((layout.lines, *self.rows))
        self.memory.fill(1)
        self.inputs, self._spares = self.memory[: layout.inputs], dict[tuple[int, int], Array]()
        # One comparison checks all limits: (low, results) <= (results, high).
        width = limits.shape[1]
        gate = empty_aligned((3, width, *self.rows))
        gate[0].T[...], gate[2].T[...] = limits
        self.results, self.lesser, self.greater = gate[1], gate[:2].ravel(), gate[1:].ravel()
        self.required = b"\1" * (rows * (width + min((columns.start for columns in alternatives), default=width)))
        self.alternatives = [(rows * (width + c.start), rows * (width + c.stop)) for c in alternatives]
        self.rows_in, self.rows_out = self.inputs.reshape(-1, rows).T, self.results.reshape(-1, rows).T
        self.calls = [bound for call in layout.calls for bound in self._bound(call)]
        self.calls.append(partial(self.memory.take, layout.results, 0, self.results, "clip"))
        self._run = np.errstate(all="ignore")(_run_all)  # whatever is not finite fails the check

    def run(self) -> bool:
        """Compute the results, and tell whether they lie within their limits."""
        self._run(self.calls)
        passed = (self.lesser <= self.greater).tobytes()
        for start, stop in self.alternatives:
            if not (self._any_in_each_row(passed[start:stop]) if self.rows else passed.find(1, start, stop) >= 0):
                return False
        return passed.startswith(self.required)

    def _any_in_each_row(self, passed: bytes) -> bool:
        return bool(np.frombuffer(passed, bool).reshape(-1, *self.rows).any(axis=0).all())

    def _spare(self, number: int, width: int) -> Array:
        if (number, width) not in self._spares:
            self._spares[number, width] = empty_aligned((width, *self.rows))
        return self._spares[number, width]

    def _bound(self, call: Call) -> Iterator[Callable[[], object]]:
        out, args = self.memory[call.out].reshape(*call.shape, *self.rows), []
        for i, operand in enumerate(call.operands):
            if isinstance(operand, np.ndarray) and not is_constant(operand):
                spare = self._spare(i, len(operand))
                yield partial(self.memory.take, operand, 0, spare, "clip")
                args.append(spare.reshape(*call.shape, *self.rows))
            else:
                args.append(self._view(operand, call.shape, out))
        if call.matrix is not None:
            if call.op == "matmul":
                args[0], out = args[0].reshape(call.matrix.shape[1], -1), out.reshape(len(call.matrix), -1)
            yield partial(call.matrix.dot, args[0], out)
        elif call.op in REDUCERS:
            yield partial(REDUCERS[call.op].reduce, args[0], 0, None, out, True)
        elif call.op == "where":
            yield partial(_choose, out, *args)
        elif call.op == "third_of_tanh":
            spares = (self._spare(i, call.out.stop - call.out.start).reshape(out.shape) for i in (1, 2))
            yield from kernels.third_of_tanh(args[0], out, *spares)
        elif call.op in ("maximum", "minimum"):  # which take `out` by keyword only
            yield partial(getattr(np, call.op), *args, out=out)
        else:
            yield partial(getattr(np, call.op), *args, out)

    def _view(self, operand: Operand, shape: tuple[int, ...], out: Array) -> Array:
        if isinstance(operand, slice):
            return self.memory[operand].reshape(*shape, *self.rows)
        if isinstance(operand, Grid):
            line, entry = self.memory.strides
            return as_strided(self.memory[operand.start], out.shape, (*(line * s for s in operand.strides), entry))
        if (operand == operand[0]).all() and self.rows:
            return np.array(operand[0])
        column = operand.reshape(*shape, *(1 for _ in self.rows))
        return np.broadcast_to(column, out.shape).copy() if prod(out.shape) <= TILED else column


def _run_all(calls: list[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _choose(out: Array, test: Array, then: Array, otherwise: Array) -> None:
    out[...] = np.where(test, then, otherwise)
