"""Passes that turn a graph into an equal one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import Array
from .values import Formula, Function, Links, Value, ordered


def substituted(result: Value, formulas: Mapping[str, Formula]) -> Value:
    """The same graph with these formulas in place of the functions of one number that they name."""
    new: dict[Value, Value] = {}
    for node in ordered([result]):
        args = [new[arg] for arg in node.args]
        name = _name(node)
        new[node] = formulas[name](*args).named(node.name) if name in formulas else node.reading(args)
    return new[result]


def flattened(function: Function, formulas: Mapping[str, Formula] | None = None) -> Function:
    """The same function without calls, and with one node for all that compute the same.

    formulas: what to put in place of the functions of one number that they name.
    """
    known: dict[tuple[Any, ...], Value] = {}

    def inlined(results: list[Value], given: Mapping[Value, Value], formulas: Mapping[str, Formula]) -> list[Value]:
        new = dict(given)
        for node in ordered(results, given):
            args = [new[arg] for arg in node.args]
            if _name(node) in formulas:
                new[node] = inlined([formulas[_name(node)](*args)], {args[0]: args[0]}, {})[0]
            elif node.op in ("call", "each"):
                new[node] = inlined([node.data.result], {node.data.input: args[0]}, formulas)[0]
            else:
                same = node.reading(args)
                new[node] = known.setdefault((node.op, same.width, node.kind, _key(node.data), *map(id, args)), same)
        return [new[node] for node in results]

    results = inlined(list(function.results.values()), {function.input: function.input}, formulas or {})
    return replace(function, results=dict(zip(function.results, results)))


def _name(node: Value) -> str:
    return node.data.name if node.op == "each" else node.op


def _key(data: Any) -> Any:
    if isinstance(data, Links):
        return _Matrix(data.matrix)
    return data.tobytes() if isinstance(data, np.ndarray) else data


@dataclass(frozen=True, eq=False)
class _Matrix:
    """A matrix as the key of a dict. It may be too large to copy."""

    numbers: Array

    def __hash__(self) -> int:
        return hash(self.numbers[0].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Matrix) and np.array_equal(self.numbers, other.numbers)
