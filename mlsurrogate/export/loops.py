"""What C and Fortran share: a function of one row as loops over arrays, whose entries are counted from 0."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import REDUCTIONS, Function, Value
from .writer import Writer, bare, lattice, progression

SPELLED_OUT = 20_000  # a pruned layer of floats with more links than this would take too long to compile
LANES = 4  # at -O2, gcc vectorizes only a loop whose length is a multiple of the vector's
LONGEST = 150  # statements in one function; the time that compilers take grows with the square of its length
PART = 50  # statements in each part of a longer one
WHOLE_ROW = ("join", "dense", "matmul", "call", "scatter", *REDUCTIONS)


def targets(function: Function) -> dict[str, Value]:
    """The results that go into the caller's arrays, by the names of those. The first is `out`."""
    _, *others = function.results
    return {"out": function.result} | {name: function.results[name] for name in others if name != "status"}


def functions_of_one_number(function: Function) -> set[Function]:
    return {node.data for member in function.family() for node in member.nodes if node.op == "each"}


def _needs_no_copy(node: Value, variables: Container[Value]) -> bool:
    """Whether a value is as quick to read where its numbers are."""
    return node.op == "rows" or (node.op == "take" and node.args[0] in variables and bool(progression(node.data)))


class LoopWriter(Writer):
    """Decides which values are stored and which loops compute them. A language gives the syntax."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix
        self.most_spelled = SPELLED_OUT
        self.helpers: dict[str, str] = {}
        self.functions: list[str] = []
        self.names: dict[Value, str] = {}  # the variables of the function being written
        self.scalars: set[Value] = set()  # those of them that are no arrays
        self.passed: set[Value] = set()  # those that one part of the function hands to another

    def literal(self, value: Any) -> str:
        """The shortest text that reads back to the same bits."""
        raise NotImplementedError

    def at(self, array: str, i: str) -> str:
        """Entry i of an array."""
        raise NotImplementedError

    def loop(self, stop: int, body: list[str], i: str = "i", start: int = 0, step: int = 1) -> str:
        raise NotImplementedError

    def assign(self, target: str, *terms: str) -> str:
        """Set a variable to the sum of the terms."""
        raise NotImplementedError

    def increase(self, target: str, *terms: str) -> str:
        """Add the sum of the terms to a variable."""
        raise NotImplementedError

    def declare(self, node: Value) -> list[str]:
        """The lines that make room for a value."""
        raise NotImplementedError

    def invoke(self, node: Value) -> str:
        """The statement that makes a call."""
        raise NotImplementedError

    def part(self, name: str, given: Sequence[Value], nodes: Sequence[Value]) -> str:
        """Write a function that reads the given variables and computes these nodes. Return the call to it."""
        raise NotImplementedError

    def accumulate(self, node: Value, term: str) -> str:
        """One step of a reduction."""
        raise NotImplementedError

    def operation(self, node: Value, args: list[str]) -> str:
        """An element-wise operation on these expressions."""
        raise NotImplementedError

    def divided(self, i: str, period: int) -> tuple[str, str]:
        """The quotient and the remainder of an index."""
        raise NotImplementedError

    def stride(self, count: int, size: int) -> str:
        """A factor in an index into an array of this size."""
        return str(count)

    def spelled(self, name: str) -> str:
        return f"{self.prefix}_{name}"

    def plan(self, function: Function) -> None:
        """Choose the variables of a function."""
        stored = []
        for node in function.nodes:
            if node.op in WHOLE_ROW:
                stored.append(node)
            if node.op in ("dense", "matmul", "call") or (node.op == "take" and node.width > node.args[0].width):
                stored += node.args  # since they are read more than once
        results = targets(function)
        if len(results) > 1:  # so that `out` may be the same array as `in`
            stored += results.values()
        variables = self.variables(function, stored)
        in_place = {node for node in variables.keys() - stored if _needs_no_copy(node, variables)}
        self.names = {
            node: f"own_{name}" if name in results else name for node, name in variables.items() if node not in in_place
        }
        self.names |= {node: node.name for node in function.nodes if node.op == "input"}
        self.names[function.input] = "in"

    def copy(self, node: Value, target: str, start: int = 0) -> str:
        if node.width == 1:
            return self.assign(self.at(target, str(start)), bare(self.read(node)))
        place = f"{start} + i" if start else "i"
        return self.loop(node.width, [self.assign(self.at(target, place), bare(self.read(node, "i")))])

    def steps(self, nodes: Sequence[Value], results: Iterable[Value]) -> list[str]:
        """The lines that compute these variables, in parts if they are many. The results are read after them."""
        self.passed = set()
        if len(nodes) <= LONGEST:
            return self.statements(nodes)
        parts = [nodes[start : start + PART] for start in range(0, len(nodes), PART)]
        given = [[node for node in self._read_by(part) if node not in part] for part in map(dict.fromkeys, parts)]
        read_last = (read for node in results for read in self._variables_in(node))
        self.passed = {*read_last, *(node for own in given for node in own)}
        self.scalars -= self.passed
        lines = [line for node in nodes if node in self.passed for line in self.declare(node)]
        for own, part in zip(given, parts):
            lines.append(self.part(self.spelled(f"part{len(self.functions)}"), own, part))
        return lines

    def _read_by(self, nodes: Iterable[Value]) -> list[Value]:
        args = (arg for node in nodes if node.op != "rows" for arg in node.args)
        return list(dict.fromkeys(read for arg in args for read in self._variables_in(arg)))

    def _variables_in(self, node: Value) -> list[Value]:
        """Those in the expression for a value."""
        return [node] if node in self.names else self._read_by([node])

    def statements(self, nodes: Iterable[Value]) -> list[str]:
        return [line for node in nodes for line in self.statement(node)]

    def statement(self, node: Value) -> list[str]:
        """The lines that declare a variable and compute it."""
        declared = [] if node in self.passed else self.declare(node)
        return [*declared, *self._filled(node, self.names[node])]

    def _filled(self, node: Value, name: str) -> list[str]:
        if node.op == "dense":
            return self.sums(node, name)
        if node.op == "matmul":
            return self._products(node, name)
        if node.op == "call":
            return [self.invoke(node)]
        if node.op == "scatter":
            return [self._cleared(node), *(self._added(part, name, at) for part, at in zip(node.args, node.data))]
        if node.op == "join":
            starts = np.cumsum([0, *(part.width for part in node.args)]).tolist()
            return [self.copy(part, name, start) for part, start in zip(node.args, starts)]
        if node.op in REDUCTIONS:
            terms = node.args[0]
            step = self.accumulate(node, bare(self.read(terms, "i")))
            return [self.assign(self.read(node), bare(self.read(terms))), self.loop(terms.width, [step], start=1)]
        if node.width == 1:
            return [self.assign(self.read(node), bare(self.computed(node, "0")))]
        return self.entry_loops(node, self.assign(self.at(name, "i"), bare(self.computed(node, "i"))))

    def _cleared(self, node: Value) -> str:
        return self.loop(node.width, [self.assign(self.at(self.names[node], "i"), "0")])

    def _added(self, node: Value, target: str, places: Array) -> str:
        i = "i" if node.width > 1 else "0"
        step = self.increase(self.at(target, self._column(places, i)), bare(self.read(node, i)))
        return self.loop(node.width, [step]) if node.width > 1 else step

    def entry_loops(self, node: Value, step: str) -> list[str]:
        """Take this step for each entry i of a value."""
        return [self.loop(node.width, [step])]

    def vector_loops(self, count: int, step: str) -> list[str]:
        whole = count // LANES * LANES
        return [self.loop(stop, [step], start=start) for start, stop in ((0, whole), (whole, count)) if start < stop]

    def sums(self, node: Value, z: str) -> list[str]:
        """A dense layer."""
        weights = node.data.weights
        if weights.all() or np.count_nonzero(weights) > self.most_spelled:
            return self._matrix_sums(node, z)
        h, biases = node.args
        lines = []  # link by link, so that one that is pruned takes neither time nor space
        for i, (row, bias) in enumerate(zip(weights, np.broadcast_to(biases.data, node.width))):
            terms = [f"{self.literal(row[j])} * {self.read(h, str(j))}" for j in np.flatnonzero(row)]
            lines.append(self.assign(self.at(z, str(i)), self.literal(bias), *terms))
        return lines

    def _weight(self, node: Value, j: str) -> str:
        """The weight from input j to unit i."""
        weights = node.data.weights
        return self.at(self.array(weights.T, "weights"), f"{self.stride(len(weights), weights.size)} * {j} + i")

    def _matrix_sums(self, node: Value, z: str) -> list[str]:
        h, biases = node.args
        lines = [self.loop(node.width, [self.assign(self.at(z, "i"), self.read(biases, "i"))])]
        grouped = h.width // LANES * LANES
        # Inputs come four at a time, or each addition would wait for the last to reach memory.
        for start, stop, step in ((0, grouped, LANES), (grouped, h.width, 1)):
            if start < stop:
                sources = ["j", *(f"(j + {k})" for k in range(1, step))]
                terms = [f"{self._weight(node, j)} * {self.read(h, bare(j))}" for j in sources]
                added = self.vector_loops(node.width, self.increase(self.at(z, "i"), *terms))
                lines.append(self.loop(stop, added, "j", start, step))
        return lines

    def _products(self, node: Value, z: str) -> list[str]:
        (h,) = node.args
        units, inputs = node.data.weights.shape
        columns = node.width // units
        stride = self.stride(columns, max(node.width, h.width))
        term = f"{self._weight(node, 'j')} * {self.read(h, f'{stride} * j + k')}"
        added = self.loop(columns, [self.increase(self.at(z, f"{stride} * i + k"), term)], "k")
        return [self._cleared(node), self.loop(inputs, [self.loop(units, [added])], "j")]

    def read(self, node: Value, i: str = "0") -> str:
        """The expression for entry i of a value."""
        i = i if node.width > 1 else "0"
        if node not in self.names:
            return self.computed(node, i)
        return self.names[node] if node in self.scalars else self.at(self.names[node], i)

    def entry(self, data: Array, role: str, i: str) -> str:
        """Entry i of constant numbers."""
        if not i.isdigit():
            return self.at(self.array(data, role), i)
        text = self.literal(data[int(i)])
        return f"({text})" if text[0] == "-" else text

    def computed(self, node: Value, i: str) -> str:
        """The expression that computes entry i of a value from its arguments."""
        if node.op == "constant":
            return self.entry(node.data, node.name or "constant", i)
        if node.op == "take" and node.args[0].width > 1:
            return self.read(node.args[0], self._column(node.data, i))
        if node.op in ("take", "rows"):
            return self.read(node.args[0], i)
        return self.operation(node, [self.read(arg, i) for arg in node.args])

    def _column(self, columns: Array, i: str) -> str:
        """Entry i of the columns, from a formula if they are regular."""
        if i.isdigit():
            return str(columns[int(i)])
        if even := progression(columns):
            start, step = even
            terms = [(step, i)]
        elif regular := lattice(columns):
            start, period, outer, inner = regular
            terms = list(zip((outer, inner), self.divided(i, period)))
        else:
            return self.entry(columns, "columns", i)
        size = int(columns.max()) + 1
        parts = [term if step == 1 else f"{self.stride(step, size)} * ({term})" for step, term in terms if step]
        return " + ".join([str(start), *parts] if start or not parts else parts)
