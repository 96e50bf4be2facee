"""Where registers lie: in the lines of one array (lines, rows), as a block for each step.

Each block ends with a line of ones, so that a product that reads it needs no further call for its biases. Unless the
work is small, a block is used again once its last reader is done, which keeps the work in the cache.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ...core.arrays import Array
from .steps import ONE, Step, is_cheap, is_constant, summed_columns

COPY = 8  # multiplications that take as long as copying one number


@dataclass(frozen=True)
class Grid:
    """Lines that can be read where they lie: start + i * strides[0] + j * strides[1] over a call's `shape`."""

    start: int
    strides: tuple[int, int]


# Lines in a row; a grid of lines; an array of scattered lines, which have to be copied; or of constants.
Operand = slice | Grid | Array


@dataclass(frozen=True, eq=False)
class Call:
    """A step with lines in place of registers. A product's biases are now a column of its matrix."""

    op: str
    operands: Sequence[Operand]
    out: slice
    matrix: Array | None = None
    shape: tuple[int, ...] = (-1,)


class Placement:
    """The calls of a program, on `lines` lines of which the first hold the inputs. Threads and programs share it."""

    def __init__(self, steps: list[Step], results: Array, inputs: int, rows: int, small: bool) -> None:
        self.inputs = inputs
        self.lines = inputs + 1
        self.calls = list[Call]()
        self._rows = rows
        self._reuses = not small
        count = max([inputs, *(step.out.max() for step in steps)]) + 1
        self._line, self._ones = np.full(count, inputs), np.full(count, inputs)  # of each register, and after its block
        self._line[ONE + 1 : ONE + 1 + inputs] = np.arange(inputs)
        spent = _spent(steps, results, count) if self._reuses else {}
        free: dict[int, list[int]] = defaultdict(list)
        unclosed: list[Array] = []
        for i, (step, after) in enumerate(zip_longest(steps, steps[1:])):
            width = len(step.out)
            for done in spent.get(i, []) if step.is_elementwise else []:  # so that it may work in place
                free[len(done.out)].append(self._line[done.out[0]])
            start = int(free[width].pop()) if free[width] else self.lines
            self.calls.append(self._call(step, slice(start, start + width)))
            self._line[step.out] = np.arange(start, start + width)
            self.lines = max(self.lines, start + width)
            unclosed.append(step.out)
            if self._reuses or not _are_side_by_side(step, after):
                self._ones[np.concatenate(unclosed)] = start + width
                self.lines = max(self.lines, start + width + 1)
                unclosed.clear()
            for done in [] if step.is_elementwise else spent.get(i, []):
                free[len(done.out)].append(self._line[done.out[0]])
        self.results = self._line[results]

    def _call(self, step: Step, out: slice) -> Call:
        if step.op == "dot":
            operand, matrix = self._product(step)
            return Call("dot", [operand], out, matrix)
        operands = [operand if is_constant(operand) else in_a_row(self._line[operand]) for operand in step.operands]
        scattered = [o for o in operands if isinstance(o, np.ndarray) and not is_constant(o)]
        if not (self._reuses and step.is_elementwise and scattered):
            return Call(step.op, operands, out, step.matrix)
        shape = (-1, min(map(_period, scattered)))
        return Call(step.op, [_as_grid(operand, shape) for operand in operands], out, shape=shape)

    def _product(self, step: Step) -> tuple[Operand, Array]:
        """Read all lines from the first to the last that it needs, unless copying those that it needs is cheaper."""
        (registers,), matrix = step.operands, step.matrix
        lines, ones = self._line[registers], self._ones[registers]
        if step.bias.any():
            lines = np.append(lines, ones.max())
            matrix = np.column_stack([matrix, step.bias])
        row = in_a_row(lines)
        if isinstance(row, slice):
            return row, matrix
        first = lines.min()
        span = np.ptp(lines) + 1
        zeros = (span - len(lines)) * len(matrix) - COPY * len(lines)
        stale = self._reuses and ones.min() < ones.max()  # between two blocks there may be anything, even NaN
        if stale or not is_cheap(2 * zeros, self._rows):
            return lines, matrix
        return slice(first, first + span), summed_columns(matrix, lines - first, span)


def _are_side_by_side(step: Step, after: Step | None) -> bool:
    """Whether these are two products of one round. They share a block, so that one call can read them both."""
    if after is None or step.op != after.op or step.matrix is None:
        return False
    return set(step.out.tolist()).isdisjoint(after.operands[0].tolist())


def _spent(steps: list[Step], results: Array, count: int) -> dict[int, list[Step]]:
    """By the position of each step, the steps whose results it is the last to read."""
    last = np.zeros(count, dtype=int)
    for i, step in enumerate(steps):
        for operand in step.operands:
            if not is_constant(operand):
                last[operand] = i
    last[results] = len(steps)
    spent = defaultdict(list)
    for step in steps:
        spent[int(last[step.out].max())].append(step)
    return spent


def in_a_row(lines: Array) -> slice | Array:
    return slice(lines[0], lines[-1] + 1) if (lines[1:] - lines[:-1] == 1).all() else lines


def _period(lines: Array) -> int:
    """After how many lines their even spacing breaks, if that divides them; else their number."""
    gaps = np.diff(lines)
    period = int(np.argmax(gaps != gaps[0])) + 1
    return period if gaps[period - 1] != gaps[0] and len(lines) % period == 0 else len(lines)


def _as_grid(operand: Operand, shape: tuple[int, int]) -> Operand:
    """Repeated or evenly spaced lines as a grid, which numpy reads without a copy."""
    if not isinstance(operand, np.ndarray) or is_constant(operand):
        return operand
    lines = operand.reshape(shape)
    down, across = np.diff(lines, axis=0), np.diff(lines, axis=1)
    strides = int(down.flat[0]) if down.size else 0, int(across.flat[0])
    return Grid(int(lines[0, 0]), strides) if (down == strides[0]).all() and (across == strides[1]).all() else operand
