"""Graphs as pure procedures of Fortran 2008. Every variable is an array, even of one entry."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import Function, Value
from .loops import LoopWriter, functions_of_one_number, targets
from .scatters import with_scatters
from .writer import OPERATORS, bare, indented, unknown, wrapped

LINE = 120  # the standard allows 132 characters, and 255 further lines in a statement
TERMS = 100  # in one statement
NUMBERS = 500  # in one data statement
ON_STACK = 2048  # the entries of the largest array that is not allocated
TYPES = {"f": "real(dp)", "i": "integer", "b": "logical"}
INTRINSICS = {
    **{name: name for name in ("sqrt", "exp", "log", "log10", "tanh", "sin", "cos", "sinh", "hypot")},
    "arcsinh": "asinh",
    "absolute": "abs",
}
SYMBOLS = {**OPERATORS, "power": "**", "bitwise_and": ".and.", "bitwise_or": ".or."}
# Functions of a, b and c. The standard leaves open what max and min make of a NaN, and compilers warn of ==.
HELPERS = {
    "square": "a * a",
    "maximum": "merge(a, b, a > b)",
    "minimum": "merge(a, b, a < b)",
    "clip": "merge(b, merge(c, a, a > c), a < b)",
    "sign": "merge(1.0_dp, merge(-1.0_dp, a, a < 0), a > 0)",
    "logaddexp": "merge(a, b, a > b) + log1p(exp(-abs(a - b)))",
    "equal": "a <= b .and. a >= b",
    "isfinite": "abs(a) <= huge(a)",
    "isnan": ".not. (a <= 0 .or. a > 0)",
    "quotient": "a / b",  # gfortran warns of a division that stands in a subscript
}
FROM_C = ("expm1", "log1p", "cbrt", "rint")  # which Fortran lacks, and its run-time library links anyway
HELPER = """pure function {name}({parameters}) result(r)
    {given}, intent(in) :: {parameters}
    {kind} :: r
    r = {formula}
end function
"""
INTERFACE = """pure function {name}(a) bind(c)
    import :: dp
    real(dp), value :: a
    real(dp) :: {name}
end function"""
# From their bits, since no literal has these values, and ieee_value cannot define a constant.
SPECIAL = {"nan": math.nan, "infinity": math.inf, "minus_infinity": -math.inf}


def folded(text: str) -> str:
    """The same code with long lines continued. They hold no strings, so they can break at any space or bracket."""
    lines = []
    for line in text.split("\n"):
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        while len(line) > LINE + 4 and not line.lstrip().startswith("!"):
            end = 1 + max(line.rfind(mark, 0, LINE) for mark in " ()")
            lines.append(f"{line[:end].rstrip()} &")
            line = indent + line[end:].lstrip()
        lines.append(line)
    return "\n".join(lines)


class FortranWriter(LoopWriter):
    """Writes the private part of a module, all of whose own names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.declared: list[str] = []  # the variables of the subroutine being written

    def specials(self) -> list[str]:
        """The constants that stand for numbers which are not finite."""
        bits = {self.spelled(name): np.float64(value).view(np.int64) for name, value in SPECIAL.items()}
        return [f"real(dp), parameter :: {name} = transfer({bits[name]}_int64, 1.0_dp)" for name in bits]

    def declarations(self) -> str:
        """What stands before `contains`. Data statements fill arrays of any size, which a constructor cannot."""
        lines = ["interface", indented(INTERFACE.format(name=name) for name in FROM_C), "end interface", ""]
        for name, (_, data) in self.arrays.items():
            lines += [f"{TYPES[data.dtype.kind]} :: {name}(0:{data.size - 1})", *self.data(name, data, 0)]
        return "\n".join(lines)

    def data(self, name: str, numbers: Array, first: int) -> list[str]:
        """The statements that fill an array whose lower bound is `first`."""
        items = [self.literal(value) for value in numbers.ravel().tolist()]
        lines = []
        for start in range(0, len(items), NUMBERS):
            part = items[start : start + NUMBERS]
            section = f"({first + start}:{first + start + len(part) - 1})" if len(items) > NUMBERS else ""
            listed = wrapped(part, width=LINE - 12).removesuffix(",").replace("\n", " &\n")
            lines.append(f"data {name}{section} / &\n{listed} /")
        return lines

    def procedures(self) -> str:
        """What stands after `contains`."""
        return "\n".join([*self.functions, *self.helpers.values()])

    def add(self, function: Function, name: str) -> None:
        """Write a function under this name, after those that it calls. Its results, a status too, go into arrays."""
        scalar = functions_of_one_number(function)
        for member in function.family():
            called = name if member is function else self.spelled(member.name)
            about = f"! {member.about}\n" if member.about else ""
            procedure = self._function if member in scalar else self._whole
            text = procedure(with_scatters(member), called)
            self.functions.append(about + text)

    def _function(self, function: Function, name: str) -> str:
        steps = self._steps(function, {function.input})
        body = self._body([*steps, self.assign("out", bare(self.read(function.result)))])
        lines = ["real(dp), intent(in) :: in", "real(dp) :: out", *body]
        return f"pure function {name}(in) result(out)\n{indented(lines)}\nend function\n"

    def _whole(self, function: Function, name: str) -> str:
        results = targets(function) | {key: node for key, node in function.results.items() if key == "status"}
        lines = self._steps(function, set())
        lines += [self.copy(node, target) for target, node in results.items()]
        if not re.search(r"\bin\b", "\n".join(lines)):
            lines.append("if (kind(in) < 0) return  ! so that no compiler warns of an unused argument")
        return self._subroutine(name, {"in": function.input}, results, lines)

    def part(self, name: str, given: Sequence[Value], nodes: Sequence[Value]) -> str:
        inputs = {self.names[node]: node for node in given}
        results = {self.names[node]: node for node in nodes if node in self.passed}
        callers = self.declared
        self.declared = []
        self.functions.append(self._subroutine(name, inputs, results, self.statements(nodes)))
        self.declared = callers
        return f"call {name}({', '.join(inputs | results)})"

    def _steps(self, function: Function, scalars: set[Value]) -> list[str]:
        self.plan(function)
        self.scalars = scalars
        self.declared = []
        return self.steps([node for node in self.names if node.op != "input"], function.results.values())

    def _subroutine(self, name: str, inputs: dict[str, Value], results: dict[str, Value], lines: list[str]) -> str:
        arguments = [
            f"{TYPES[node.kind]}, intent({intent}) :: {key}(0:{node.width - 1})"
            for intent, values in (("in", inputs), ("out", results))
            for key, node in values.items()
        ]
        # A recursive procedure never keeps its arrays in static memory, which threads would share.
        opening = f"pure recursive subroutine {name}({', '.join(inputs | results)})"
        return f"{opening}\n{indented([*arguments, *self._body(lines)])}\nend subroutine\n"

    def _body(self, lines: list[str]) -> list[str]:
        """These lines after the declarations that they need."""
        text = "\n".join(lines)
        return [*self.declared, *(f"integer :: {i}" for i in "ijk" if f"do {i} = " in text), *lines]

    def literal(self, value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return ".true." if value else ".false."
        if not isinstance(value, float):
            return str(int(value))
        if math.isfinite(value):
            return f"{float(value)!r}_dp"
        return self.spelled("nan" if math.isnan(value) else "infinity" if value > 0 else "minus_infinity")

    def at(self, array: str, i: str) -> str:
        return f"{array}({i})"

    def loop(self, stop: int, body: list[str], i: str = "i", start: int = 0, step: int = 1) -> str:
        return f"do {i} = {start}, {stop - 1}{f', {step}' if step > 1 else ''}\n{indented(body)}\nend do"

    def assign(self, target: str, *terms: str) -> str:
        first = f"{target} = {self._sum(terms[:TERMS])}"
        return first if len(terms) <= TERMS else f"{first}\n{self.assign(target, target, *terms[TERMS:])}"

    def increase(self, target: str, *terms: str) -> str:
        return f"{target} = {target} + ({self._sum(terms)})"

    @staticmethod
    def _sum(terms: tuple[str, ...]) -> str:
        return " + ".join(terms).replace("+ -", "- ")  # two operators may not follow each other

    def divided(self, i: str, period: int) -> tuple[str, str]:
        name = self._helper("quotient", "i", 2, given="i")
        return f"{name}({i}, {period})", f"mod({i}, {period})"

    def declare(self, node: Value) -> list[str]:
        name = self.names[node]
        shaped = f"{name}(0:{node.width - 1})"
        if node.width <= ON_STACK:
            self.declared.append(f"{TYPES[node.kind]} :: {shaped}")
            return []
        self.declared.append(f"{TYPES[node.kind]}, allocatable :: {name}(:)")
        return [f"allocate({shaped})"]

    def invoke(self, node: Value) -> str:
        return f"call {self.spelled(node.data.name)}({self.names[node.args[0]]}, {self.names[node]})"

    def accumulate(self, node: Value, term: str) -> str:
        total = self.read(node)
        if node.op == "max":
            return f"{total} = {self._helper('maximum', 'f', 2)}({total}, {term})"
        return f"{total} = {total} {dict(sum='+', any='.or.', all='.and.')[node.op]} ({term})"

    def _helper(self, op: str, kind: str, count: int, given: str = "f") -> str:
        name = self.spelled(op)
        types = {"given": TYPES[given], "kind": TYPES[kind]}
        self.helpers[name] = HELPER.format(name=name, parameters=", ".join("abc"[:count]), formula=HELPERS[op], **types)
        return name

    def operation(self, node: Value, args: list[str]) -> str:
        listed = ", ".join(map(bare, args))
        last = node.args[-1]
        if node.op in INTRINSICS or node.op in FROM_C:
            return f"{INTRINSICS.get(node.op, node.op)}({listed})"
        if node.op == "each":
            return f"{self.spelled(node.data.name)}({listed})"
        if node.op in HELPERS:
            return f"{self._helper(node.op, node.kind, len(args))}({listed})"
        if node.op in ("negative", "invert"):
            return f"({'-' if node.op == 'negative' else '.not. '}{args[0]})"
        if node.op == "where":
            return f"merge({bare(args[1])}, {bare(args[2])}, {bare(args[0])})"
        if node.op == "power" and last.op == "constant" and last.width == 1 and last.data[0].is_integer():
            return f"({args[0]} ** ({int(last.data[0])}))"  # a negative number has no real power
        if node.op not in SYMBOLS:
            raise unknown(node, "Fortran")
        return f"({args[0]} {SYMBOLS[node.op]} {args[1]})"
