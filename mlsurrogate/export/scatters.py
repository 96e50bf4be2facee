"""Sums of terms that are mostly zeros, restated so that a loop adds only the rest.

A sweep back through a take pads its slopes with zeros, which is the quick way in numpy. In a polynomial's Jacobian,
loops would spend most of their time on those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..graph import Function, Value, rows

FEW_TERMS = 100  # which take little time to compile one by one

Piece = tuple[Value, Array, Array]  # a value, some of its columns, and the places to which they are added


def with_scatters(function: Function) -> Function:
    """The same function with nodes of the op "scatter", whose data holds the places that each argument is added to."""
    shared = function.shared()
    sums = {node for node in function.nodes if _is_sum(node)}
    inner = {arg for node in sums for arg in node.args if arg in sums and arg not in shared}
    new: dict[Value, Value] = {}
    for node in function.nodes:
        pieces = list(_terms(node, inner)) if node in sums and node not in inner else []
        kept = [piece for piece in pieces if not _is_zero(piece[0])]
        if 0 < len(kept) < len(pieces):
            new[node] = _scatter(node.width, [(new[source], columns, at) for source, columns, at in kept])
        else:
            new[node] = _as_scatter(_folded(node.reading([new[arg] for arg in node.args])))
    return replace(function, results={name: new[node] for name, node in function.results.items()})


def _folded(node: Value) -> Value:
    """A sweep starts from constant rows, so its first step is known."""
    if node.op != "dense" or node.kind != "f" or node.args[0].op != "rows":
        return node
    start, biases = node.args
    numbers = np.broadcast_to(start.args[0].data, start.width)
    return rows(node.data.weights @ numbers + biases.data, start.args[1])


def _as_scatter(node: Value) -> Value:
    """A layer that only adds each entry to one place, as the sum over a process's centres does, needs no matrix."""
    if node.op != "dense" or node.kind != "f" or node.args[0].width <= FEW_TERMS or node.args[1].data.any():
        return node
    places = node.data.weights.argmax(axis=0)
    if not np.array_equal(node.data.weights, np.arange(node.width)[:, None] == places):
        return node
    return Value("scatter", node.args[:1], node.width, "f", [places])


def _is_sum(node: Value) -> bool:
    return node.op == "add" and node.kind == "f" and all(arg.width == node.width > 1 for arg in node.args)


def _is_zero(node: Value) -> bool:
    return node.op == "rows" and not node.args[0].data.any()


def _terms(total: Value, inner: set[Value]) -> Iterator[Piece]:
    """What a sum and the sums within it add up, seen through takes and joins."""
    every = np.arange(total.width)
    waiting = [(arg, every, every) for arg in total.args]
    while waiting:
        node, columns, places = waiting.pop()
        if node in inner:
            waiting += [(arg, columns, places) for arg in node.args]
        elif node.op == "take":
            waiting.append((node.args[0], node.data[columns], places))
        elif node.op == "join":
            start = 0
            for part in node.args:
                own = (start <= columns) & (columns < start + part.width)
                if own.any():
                    waiting.append((part, columns[own] - start, places[own]))
                start += part.width
        else:
            yield node, columns, places


def _scatter(width: int, pieces: list[Piece]) -> Value:
    """One argument for each source, read in the order of its columns."""
    by_source: dict[Value, list[Array]] = {}
    for source, columns, places in pieces:
        by_source.setdefault(source, []).append(np.array([columns, places]))
    args = []
    targets = []
    for source, parts in by_source.items():
        columns, places = np.hstack(parts)
        order = np.argsort(columns, kind="stable")
        args.append(Value("take", [source], len(columns), "f", columns[order]))
        targets.append(places[order])
    return Value("scatter", args, width, "f", targets)
