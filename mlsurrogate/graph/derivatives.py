"""Derivatives of a graph, as graphs."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .values import Function, Value, dense, ordered, rows, where

# The slope of a numpy function with respect to each argument, given its result y and its arguments.
SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "negative": lambda y, a: (-1.0,),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1.0 / b, -y / b),
    "square": lambda y, a: (a * 2.0,),
    "sqrt": lambda y, a: (where(y > 0.0, 0.5 / y, 0.0),),
    "cbrt": lambda y, a: ((1 / 3) / np.square(y),),
    "power": lambda y, a, b: (b * a ** (b - 1.0), y * np.log(a)),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1.0,),
    "log": lambda y, a: (1.0 / a,),
    "log10": lambda y, a: (1.0 / a / math.log(10),),
    "logaddexp": lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    "tanh": lambda y, a: (1.0 - np.square(y),),
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "sinh": lambda y, a: (np.hypot(y, 1.0),),
    "arcsinh": lambda y, a: (1.0 / np.hypot(a, 1.0),),
    "hypot": lambda y, a, b: (a / y, b / y),
    "absolute": lambda y, a: (np.sign(a),),
    "sign": lambda y, a: (0.0,),
    "maximum": lambda y, a, b: (where(a >= b, 1.0, 0.0), where(a >= b, 0.0, 1.0)),
    "minimum": lambda y, a, b: (where(a <= b, 1.0, 0.0), where(a <= b, 0.0, 1.0)),
    "where": lambda y, test, a, b: (0.0, where(test, 1.0, 0.0), where(test, 0.0, 1.0)),
}


def gradients(y: Value, variables: Sequence[Value]) -> list[Value]:
    """The slopes of the single number y with respect to each of the variables, by one backward sweep."""
    nodes, live = ordered([y]), set(variables)
    for node in nodes:
        if node.kind == "f" and node.op != "rows" and live.intersection(node.args):
            live.add(node)
    found = {y: rows(1.0, y)}
    for node in reversed(nodes):
        if node in found and node.op != "rows" and live.intersection(node.args):
            for arg, share in zip(node.args, _carried_back(node, found[node])):
                if arg in live:
                    found[arg] = found[arg] + share if arg in found else share
    return [found[v] if v in found else rows(np.zeros(v.width), v) for v in variables]


def _carried_back(node: Value, delta: Any) -> Iterator[Value]:
    match node.op:
        case "dense":
            yield dense(delta, node.data.weights.T)
        case "take":
            yield dense(delta, np.arange(node.args[0].width)[:, None] == node.data)
        case "join":
            ends = np.cumsum([arg.width for arg in node.args])
            yield from (delta[end - arg.width : end] for arg, end in zip(node.args, ends))
        case "sum":
            yield delta[np.zeros(node.args[0].width, dtype=int)]
        case "each":
            yield delta * (node.data.slope or _slope_of(node.data))(node.args[0], "each")
        case _:
            for arg, slope in zip(node.args, SLOPES[node.op](node, *node.args)):
                yield (delta * slope).across("sum") if arg.width < node.width else delta * slope


def _slope_of(function: Function) -> Function:
    return Function(f"{function.name}_slope", function.input, {"y": gradients(function.result, [function.input])[0]})
