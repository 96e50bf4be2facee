"""The steps that a graph is compiled to, and what a call is worth.

Each column that a step computes is a numbered register, which holds one number a row.
"""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ..values import Function

ONE = 0  # the register that holds 1; the inputs come next
FEW_ROWS = 16  # work is small up to this many rows,
FEW_VALUES = 3000  # or up to this many values in the average call
CALL = 24_000  # multiplications within a product of matrices that take as long as one more call
REDUCERS = {"max": np.maximum, "any": np.maximum, "all": np.minimum}  # a truth value is held as 0 or 1


@dataclass(frozen=True, eq=False)
class Step:
    """out = op(operands). An operand is an array of registers or, in floats, of constants.

    op: a numpy function of single entries, one of REDUCERS, or
        dot      matrix @ operand + bias
        matmul   matrix @ operand, where the operand and the result hold several columns
    """

    op: str
    operands: tuple[Array, ...]
    out: Array
    matrix: Array = None  # type: ignore[assignment]
    bias: Array = None  # type: ignore[assignment]

    @property
    def is_elementwise(self) -> bool:
        return self.matrix is None and self.op not in REDUCERS


def is_constant(operand: Array) -> bool:
    return operand.dtype.kind == "f"


def is_cheap(entries: int, rows: int) -> bool:
    """Whether this many more entries in a matrix cost less than a call. Loading one costs as much as three rows."""
    return entries * (rows + 3) <= CALL


def is_small(function: Function, rows: int) -> bool:
    """Whether the number of calls counts for more than their arithmetic and the use of the cache."""
    widths = [node.width for node in function.nodes if node.op != "constant"]
    return rows <= FEW_ROWS or sum(widths) * rows <= FEW_VALUES * len(widths)


def producers(steps: list[Step]) -> dict[Step, list[Step]]:
    """For each step, those whose results it reads."""
    owner = np.full(max((step.out.max() for step in steps), default=0) + 1, -1)
    for i, step in enumerate(steps):
        owner[step.out] = i
    found = {}
    for step in steps:
        read = np.concatenate([operand for operand in step.operands if not is_constant(operand)])
        found[step] = [steps[i] for i in dict.fromkeys(owner[read].tolist()) if i >= 0]
    return found


def summed_columns(matrix: Array, places: Array, width: int) -> Array:
    """A matrix of this width, with each column of `matrix` added at its place."""
    result = np.zeros((len(matrix), width))
    if np.bincount(places).max(initial=0) > 1:
        np.add.at(result.T, places, matrix.T)
    else:
        result[:, places] = matrix
    return result
