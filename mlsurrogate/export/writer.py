"""What the writers of source code share: names, brackets, and which values get a statement of their own."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import Function, Value

WIDTH = 116
LONGEST = 60  # operations in one expression
OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "bitwise_and": "&",
    "bitwise_or": "|",
}


def unknown(node: Value, language: str) -> NotImplementedError:
    """The error for an operation that a writer lacks."""
    return NotImplementedError(f"the model uses the operation {node.op!r}, which cannot be written as {language}")


def wrapped(items: Iterable[str], indent: str = "    ", width: int = WIDTH) -> str:
    """Items with commas between them, in lines that never break inside one."""
    lines = [indent]
    for item in items:
        if len(lines[-1]) + len(item) > width and lines[-1] != indent:
            lines.append(indent)
        lines[-1] += f"{item}, "
    return "\n".join(line.rstrip() for line in lines)


def quoted(text: str) -> str:
    """A string literal of C that is also safe inside any comment, and holds no trigraph."""
    plain = set(range(32, 127)) - set(b'"\\*?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _key(data: Array) -> tuple[Any, ...]:
    return data.dtype, data.shape, data.tobytes()


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def bare(expression: str) -> str:
    """Drop the brackets that enclose a whole expression."""
    depth = 0
    for i, character in enumerate(expression):
        depth += (character == "(") - (character == ")")
        if not depth:
            return expression[1:-1] if 0 < i == len(expression) - 1 else expression
    return expression


def progression(columns: Array) -> tuple[int, int] | None:
    """The start and the step of columns that rise evenly."""
    steps = set((columns[1:] - columns[:-1]).tolist()) or {1}
    return (int(columns[0]), min(steps)) if len(steps) == 1 and min(steps) > 0 else None


def lattice(columns: Array) -> tuple[int, int, int, int] | None:
    """The numbers with which column i is start + outer * (i // period) + inner * (i % period), if there are any.

    The columns that repeat or transpose the slopes of a Jacobian are of this kind.
    """
    if len(columns) < 16:  # a table is plainer
        return None
    steps = np.diff(columns)
    period = int(np.argmax(steps != steps[0])) + 1
    start = int(columns[0])
    outer = int(columns[period]) - start
    inner = int(steps[0])
    i = np.arange(len(columns))
    fits = min(outer, inner) >= 0 and np.array_equal(columns, start + outer * (i // period) + inner * (i % period))
    return (start, period, outer, inner) if fits else None


class Writer:
    """Turns functions into text. Constant arrays are collected, to be declared once each."""

    def __init__(self) -> None:
        self.arrays: dict[str, tuple[str, Array]] = {}  # by name: the role, and the numbers
        self._names: dict[tuple[Any, ...], str] = {}
        self._taken: Counter[str] = Counter()

    def spelled(self, name: str) -> str:
        """The name that a constant array has in the text."""
        raise NotImplementedError

    def holds(self, data: Array) -> bool:
        """Whether these numbers are among the constant arrays."""
        return _key(data) in self._names

    def array(self, data: Array, role: str) -> str:
        """The name of a constant array."""
        key = _key(data)
        if key not in self._names:
            self._taken[role] += 1
            self._names[key] = self.spelled(f"{role}_{self._taken[role]}")
            self.arrays[self._names[key]] = role, data
        return self._names[key]

    @staticmethod
    def variables(function: Function, also: Iterable[Value] = ()) -> dict[Value, str]:
        """Name the values that are named, shared, long or in `also`. The others are written where they are read."""
        nodes = function.nodes
        kept = function.shared().union(also)
        names = {function.input: function.input.name}
        taken = Counter(names.values())
        sizes: dict[Value, int] = {}
        for node in nodes:
            sizes[node] = 1 + sum(sizes[arg] for arg in node.args if arg not in names)
            if node.op not in ("constant", "input") and (node.name or node in kept or sizes[node] > LONGEST):
                stem = node.name or "v"
                taken[stem] += 1
                names[node] = stem if node.name and taken[stem] == 1 else f"{stem}{'_' * bool(node.name)}{taken[stem]}"
        return names
