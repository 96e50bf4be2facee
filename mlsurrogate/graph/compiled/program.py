"""Calls bound to buffers, and the check of their results."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.arrays import Array, empty_aligned
from ..rewriting import flattened
from ..values import Function
from . import kernels
from .checks import Checks
from .folding import folded
from .merging import merged
from .placement import Call, Grid, Operand, Placement, in_a_row
from .steps import FEW_ROWS, REDUCERS, is_constant, is_small

MOST_ROWS = 1792  # enough to hide the cost of a call; at a power of two, lines would evict each other from the cache
BLOCK_VALUES = 2**16  # in the widest value of a block, so that its buffers stay near the processor
TILED = 4096  # up to this many values, constants are repeated for each row: broadcasting costs as much as three calls
EXTREMES = ("maximum", "minimum")  # which take `out` by keyword only, and are vectorised only for whole arrays
PLANNED_ROWS = (1, 4, FEW_ROWS, 128, MOST_ROWS)  # a block takes the placement of the first of these that holds it


class Compiled:
    """Runs a function quickly, and tells whether its results lie within limits. Threads may share it.

    limits: low and high ends, by the name of a result. Any other result has to be finite.
    """

    def __init__(self, function: Function, limits: Mapping[str, Any]) -> None:
        self.function = function
        self.widths = {name: value.width for name, value in function.results.items()}
        self._checks = Checks.of(function, limits)
        self._placements: dict[int, Placement] = {}
        # A thread pops a program while it uses it, so no two share buffers.
        self._idle: defaultdict[int, list[Program]] = defaultdict(list)
        self._idle_for_row = self._idle[1]

    @cached_property
    def most_rows(self) -> int:
        """The rows of a block. They are few where values are wide, yet enough to pay for loading a large matrix."""
        nodes = [node for function in self.function.family() for node in function.nodes]
        widest = max(sum(self.widths.values()), *(node.width for node in nodes))
        loaded = max((min(node.data.weights.shape) for node in nodes if node.op == "dense"), default=0)
        return _rounded_up(min(MOST_ROWS, max(BLOCK_VALUES // widest + 1, min(loaded // 2, 256))))

    def row(self, x: Array, also: str = "") -> Any:
        """The first result for one row (d,), with the one that `also` names; None unless all are within limits."""
        idle = self._idle_for_row
        try:
            program = idle.pop()
        except IndexError:
            program = self._program(1)
        program.inputs[...] = x
        found: Any = None
        if program.run():
            found = (program.first.copy(), program.results[also].copy()) if also else program.first.copy()
        idle.append(program)
        return found

    def block(self, x: Array, out: Mapping[str, Array]) -> dict[str, Array] | None:
        """Run up to `most_rows` rows (n, d). If all results are within their limits, write those named to `out`.

        Else return all results.
        """
        count = len(x)
        size = _rounded_up(count)
        idle = self._idle[size]
        try:
            program = idle.pop()
        except IndexError:
            program = self._program(size)
        program.rows_in[:count] = x
        if count < size:
            program.rows_in[count:] = x[0]
        results = None
        if program.run():
            for name, array in out.items():
                array[...] = program.rows_out[name][:count]
        else:
            results = {name: program.rows_out[name][:count].copy(order="F") for name in self.widths}
        idle.append(program)
        return None if results is None else self._mended(x, results)

    def _mended(self, x: Array, results: dict[str, Array]) -> dict[str, Array]:
        """The zeros of a folded matrix turn an infinity into NaN, and spread it. So such rows are run plainly."""
        spoiled = ~np.all([np.isfinite(values).all(axis=1) for values in results.values()], axis=0)
        if spoiled.any():
            for values, plain in zip(results.values(), self.function.run(x[spoiled])):
                values[spoiled] = plain
        return results

    def _program(self, rows: int) -> "Program":
        planned = min(next(count for count in PLANNED_ROWS if count >= rows), self.most_rows)
        if planned not in self._placements:
            self._placements[planned] = _planned(self._checks.function, planned)
        program = Program(self._placements[planned], rows, self._checks)
        program.first = program.results[next(iter(self.widths))]
        return program


def _planned(function: Function, rows: int) -> Placement:
    with np.errstate(all="ignore"):
        flat = flattened(function, kernels.formulas(rows))
        small = is_small(flat, rows)
        steps, results = folded(flat, rows, small)
        return Placement(merged(steps, rows) if small else steps, results, function.input.width, rows, small)


def _rounded_up(count: int) -> int:
    """Keep four significant bits, so that few programs serve all counts with little waste."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


class Program:
    """A placement's calls on buffers for this many rows. Write `inputs` (d, rows), `run`, and read `results`.

    For a single row the buffers have no second axis.
    """

    first: Array  # of the results

    def __init__(self, placement: Placement, rows: int, checks: Checks) -> None:
        self.rows = () if rows == 1 else (rows,)
        self.memory = empty_aligned((placement.lines, *self.rows))
        self.memory.fill(1)
        self.inputs = self.memory[: placement.inputs]
        self._spares = dict[tuple[int, int], Array]()
        self._tiles = dict[tuple[bytes, tuple[int, ...]], Array]()
        self._room = BLOCK_VALUES  # for tiles that are larger than TILED
        self.calls = [bound for call in placement.calls for bound in self._bound(call)]
        self._run = np.errstate(all="ignore")(_run_all)  # whatever is not finite fails the check

        # One comparison checks all limits: (low, values) <= (values, high).
        width = checks.limits.shape[1]
        gate = empty_aligned((3, width, *self.rows))
        gate[0].T[...], gate[2].T[...] = checks.limits
        self.calls.append(partial(self.memory.take, placement.results[:width], 0, gate[1], "clip"))
        self.lesser, self.greater = gate[:2].ravel(), gate[1:].ravel()
        self.all_passed = b"\1" * self.lesser.size

        self.results = {
            name: gate[1, columns] if columns.stop <= width else self._gathered(placement.results[columns])
            for name, columns in checks.columns.items()
        }
        self.rows_in = self.inputs.reshape(-1, rows).T
        self.rows_out = {name: values.reshape(-1, rows).T for name, values in self.results.items()}

    def _gathered(self, lines: Array) -> Array:
        row = in_a_row(lines)
        if isinstance(row, slice):
            return self.memory[row]
        values = empty_aligned((len(lines), *self.rows))
        self.calls.append(partial(self.memory.take, lines, 0, values, "clip"))
        return values

    def run(self) -> bool:
        """Compute the results, and tell whether they lie within their limits."""
        self._run(self.calls)
        return (self.lesser <= self.greater).tobytes() == self.all_passed

    def _spare(self, number: int, width: int) -> Array:
        if (number, width) not in self._spares:
            self._spares[number, width] = empty_aligned((width, *self.rows))
        return self._spares[number, width]

    def _bound(self, call: Call) -> Iterator[Callable[[], object]]:
        out = self.memory[call.out].reshape(*call.shape, *self.rows)
        args = []
        for i, operand in enumerate(call.operands):
            if isinstance(operand, np.ndarray) and not is_constant(operand):
                spare = self._spare(i, len(operand))
                yield partial(self.memory.take, operand, 0, spare, "clip")
                args.append(spare.reshape(*call.shape, *self.rows))
            else:
                args.append(self._view(operand, call, out))
        if call.matrix is not None:
            if call.op == "matmul":
                args[0] = args[0].reshape(call.matrix.shape[1], -1)
                out = out.reshape(len(call.matrix), -1)
            yield partial(call.matrix.dot, args[0], out)
        elif call.op == "max" and not self.rows:  # several times quicker than a reduction
            yield partial(_take_largest, args[0], out)
        elif call.op in REDUCERS:
            yield partial(REDUCERS[call.op].reduce, args[0], 0, None, out, True)
        elif call.op == "where":
            yield partial(_choose, out, *args)
        elif call.op == "third_of_tanh":
            spares = (self._spare(i, call.out.stop - call.out.start).reshape(out.shape) for i in (1, 2))
            yield from kernels.third_of_tanh(args[0], out, *spares)
        elif call.op in EXTREMES:
            yield partial(getattr(np, call.op), *args, out=out)
        else:
            yield partial(getattr(np, call.op), *args, out)

    def _view(self, operand: Operand, call: Call, out: Array) -> Array:
        if isinstance(operand, slice):
            return self.memory[operand].reshape(*call.shape, *self.rows)
        if isinstance(operand, Grid):
            line, entry = self.memory.strides
            return as_strided(self.memory[operand.start], out.shape, (*(line * s for s in operand.strides), entry))
        is_single = (operand == operand[0]).all()
        if is_single and self.rows and call.op not in EXTREMES:
            return np.array(operand[0])
        column = operand.reshape(*call.shape, *(1 for _ in self.rows))
        key = operand.tobytes(), out.shape
        if key not in self._tiles:
            if not is_single and out.size > max(TILED, self._room):
                return column
            self._room -= out.size
            self._tiles[key] = empty_aligned(out.shape)
            self._tiles[key][...] = column
        return self._tiles[key]


def _run_all(calls: list[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _take_largest(values: Array, out: Array) -> None:
    out[0] = values[values.argmax()]


def _choose(out: Array, test: Array, then: Array, otherwise: Array) -> None:
    out[...] = np.where(test, then, otherwise)
