"""Derivatives of a graph, as graphs.

The slopes of a value of width w along g directions are one value of width w * g, which holds them entry by entry:
a Jacobian in row-major order. A sweep carries all directions at once, from the inputs forward or from the outputs back.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..core.arrays import Array
from .values import Function, Value, gather, join, matmul, ordered, rows, where

FEW_REPEATS = 4  # of a column in a take, up to which their slopes are added one by one

# The slope of a numpy function with respect to each argument, given its result y and its arguments. None is 0.
SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "negative": lambda y, a: (-1.0,),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1.0 / b, -y / b),
    "square": lambda y, a: (a * 2.0,),
    "sqrt": lambda y, a: (where(y > 0.0, 0.5 / y, 0.0),),  # so that sqrt(maximum(t, 0)) is flat where it is cut off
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
    "sign": lambda y, a: (None,),
    "rint": lambda y, a: (None,),
    "maximum": lambda y, a, b: _either(a >= b),
    "minimum": lambda y, a, b: _either(a <= b),
    "clip": lambda y, a, low, high: (where(y == a, 1.0, 0.0), where(a < low, 1.0, 0.0), where(a > high, 1.0, 0.0)),
    "where": lambda y, test, a, b: (None, *_either(test)),
}


def _either(test: Value) -> tuple[Value, Value]:
    return where(test, 1.0, 0.0), where(test, 0.0, 1.0)


def jacobian(y: Value, x: Value) -> Value:
    """dy/dx, by a sweep from whichever of the two is narrower."""
    if y.width > x.width:
        return chained(y, {x: rows(np.eye(x.width), x)})
    return transposed(gradients(y, [x])[0], y.width)


def chained(y: Value, known: Mapping[Value, Value]) -> Value:
    """The slopes of y, given those of some values before it. Whatever else it depends on stands still."""
    count = next(slopes.width // value.width for value, slopes in known.items())
    found = dict(known)
    for node in _between(list(known), y):
        if node not in known and any(arg in found for arg in node.args):
            terms = list(_forward(node, found, count))
            found |= {node: reduce(add, terms)} if terms else {}
    return found[y] if y in found else _zeros(y, count)


def gradients(y: Value, variables: Sequence[Value]) -> list[Value]:
    """For each variable, the slopes of all of y with respect to it, as the transposed Jacobian."""
    nodes = _between(variables, y)
    found = {y: rows(np.eye(y.width), y)}
    moving = set(nodes)
    for node in reversed(nodes):
        if node in found and node.op != "rows" and moving.intersection(node.args):
            for arg, term in _backward(node, found[node], y.width):
                found[arg] = found[arg] + term if arg in found else term
    return [found[v] if v in found else _zeros(v, y.width) for v in variables]


def transposed(matrix: Value, columns: int) -> Value:
    """A value that holds a matrix with this many columns, in the other order."""
    return matrix[np.arange(matrix.width).reshape(-1, columns).T]


def scattered(terms: Value, places: Array, width: int, count: int = 1) -> Value:
    """Add up terms, `count` numbers each, at their places among `width`. This undoes a take, for slopes."""
    filled, first, repeats = np.unique(places, return_index=True, return_counts=True)
    if repeats.max() > FEW_REPEATS:
        terms = matmul(filled[:, None] == places, terms)
        places = filled
    elif repeats.max() > 1:  # without a matrix, whose zeros would spread an infinite slope
        halves = first, np.setdiff1d(np.arange(len(places)), first)
        return reduce(add, (scattered(terms[_spread(own, count)], places[own], width, count) for own in halves))
    parts = [(_spread(places, count), terms)]
    if len(filled) < width:
        empty = _spread(np.setdiff1d(np.arange(width), filled), count)
        parts.append((empty, rows(np.zeros(len(empty)), terms)))
    return gather(parts)


def _between(variables: Sequence[Value], y: Value) -> list[Value]:
    """The nodes on the way from the variables to y, in order."""
    moving = set(variables)
    nodes = ordered([y])
    for node in nodes:
        if node.kind == "f" and node.op != "rows" and not node.held and moving.intersection(node.args):
            moving.add(node)
    return [node for node in nodes if node in moving]


def _forward(node: Value, found: Mapping[Value, Value], count: int) -> Iterator[Value]:
    """The terms of a node's slopes, from those of its arguments."""
    match node.op:
        case "dense" | "matmul":
            yield matmul(node.data.weights, found[node.args[0]])
        case "take":
            yield found[node.args[0]][_spread(node.data, count)]
        case "join":
            yield join(found[arg] if arg in found else _zeros(arg, count) for arg in node.args)
        case "sum":
            yield matmul(np.ones((1, node.args[0].width)), found[node.args[0]])
        case _:
            for arg, slope in _slopes(node, count):
                if arg in found:
                    yield found[arg][_spread(np.arange(node.width) % arg.width, count)] * slope


def _backward(node: Value, delta: Value, count: int) -> Iterator[tuple[Value, Value]]:
    """Each argument of a node, with the term that it receives."""
    first = node.args[0]
    match node.op:
        case "dense" | "matmul":
            yield first, matmul(node.data.weights.T, delta)
        case "take":
            yield first, scattered(delta, node.data, first.width, count)
        case "join":
            ends = np.cumsum([arg.width for arg in node.args])
            yield from ((arg, delta[(end - arg.width) * count : end * count]) for arg, end in zip(node.args, ends))
        case "sum":
            yield first, delta[_spread(np.zeros(first.width, dtype=int), count)]
        case _:
            for arg, slope in _slopes(node, count):
                term = delta * slope
                yield arg, matmul(np.ones((1, node.width)), term) if arg.width < node.width else term


def _slopes(node: Value, count: int) -> Iterator[tuple[Value, Any]]:
    """The arguments of an element-wise node, each with the node's slope, repeated for the directions."""
    if node.op == "each":
        slopes = ((node.data.slope or _slope_of(node.data))(node.args[0], "each"),)
    elif node.op in SLOPES:
        slopes = SLOPES[node.op](node, *node.args)
    else:
        raise NotImplementedError(f"the operation {node.op!r} has no derivative")
    for arg, slope in zip(node.args, slopes):
        if slope is not None and arg.op != "constant":
            repeats = isinstance(slope, Value) and slope.width > 1
            yield arg, slope[np.arange(slope.width).repeat(count)] if repeats else slope


def _slope_of(function: Function) -> Function:
    return Function(f"{function.name}_slope", function.input, {"y": jacobian(function.result, function.input)})


def _spread(entries: Array, count: int) -> Array:
    """Where the slopes of these entries lie."""
    return (entries[:, None] * count + np.arange(count)).ravel()


def _zeros(like: Value, count: int) -> Value:
    return rows(np.zeros(like.width * count), like)
