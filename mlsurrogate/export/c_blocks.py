"""A function with many outputs, restated as calls that each compute one block of them.

C keeps its working arrays on the stack. Restated, none of them grows with the number of outputs: what all outputs
share is computed once, and each block's function takes that as its parameters and writes straight to the result.
"""

from copy import copy
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import REDUCTIONS, Function, Links, Value, dense, gather, join
from ..graph.values import matmul

BLOCK = 512


def in_blocks(function: Function) -> Function:
    """The same function, with a result of the op "blocks": calls whose results lie side by side.

    Each further result has the same number of entries for each output, and is cut with them.
    If the function has a status, so has each call, and the whole status is their bitwise or.
    """
    blocks = _Blocks(function.name)
    restated = blocks.restated(function, function.input)
    result = function.result
    calls = []
    for columns in _split(result.width):
        results = {}
        for name, node in function.results.items():
            if name == "status":
                results[name] = blocks.status(node, restated, result.width, columns)
            else:
                own = np.arange(node.width).reshape(result.width, -1)[columns]
                results[name] = blocks.picked(restated[node], own.ravel())
        calls.append(blocks.call(results))
    whole = Value("blocks", calls, result.width, result.kind, peak=result.peak)
    return Function(function.name, function.input, {"y": whole}, function.about)


def _split(width: int) -> list[Array]:
    return np.split(np.arange(width), range(BLOCK, width, BLOCK))


def _changed(node: Value, **attributes: Any) -> Value:
    result = copy(node)
    vars(result).update(attributes)
    return result


class _Blocks:
    """Makes the functions of the blocks. The `data` of a function's input is the value that its caller passes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0
        self.parameters: dict[Value, Value] = {}
        self.known: dict[tuple[Value, bytes], Value] = {}

    def restated(self, function: Function, given: Value) -> dict[Value, Value]:
        """For each node, an equal one that calls nothing wide, and reads wide values by blocks where it can."""
        restated: dict[Value, Value] = {}
        for node in function.nodes:
            args = tuple(restated[arg] for arg in node.args)
            if node.op == "input":
                restated[node] = given
            elif node.op == "call" and node.width > BLOCK:
                restated[node] = self.restated(node.data, args[0])[node.data.result]
            elif node.op in REDUCTIONS and args[0].width > BLOCK:
                parts = [self.picked(args[0], columns).across(node.op) for columns in _split(args[0].width)]
                restated[node] = join(self.call({"y": part}) for part in parts).across(node.op)
            elif node.op == "take" and node.width <= BLOCK < args[0].width:
                restated[node] = self.call({"y": self.picked(args[0], node.data)})
            else:
                restated[node] = _changed(node, args=args)
        return restated

    def call(self, results: dict[str, Value]) -> Value:
        self.count += 1
        inputs = [node for node in Function("", results["y"], results).nodes if node.op == "input"]
        block = Function(f"{self.name}_block{self.count}", inputs[0], results)
        result = block.result
        return Value("call", [node.data for node in inputs], result.width, result.kind, block, result.peak)

    def parameter(self, node: Value) -> Value:
        """A value of the caller's, as a block sees it."""
        if node.op == "constant":
            return node
        if node not in self.parameters:
            name = f"given{len(self.parameters) + 1}"
            self.parameters[node] = Value("input", [], node.width, node.kind, node, node.peak).named(name)
        return self.parameters[node]

    def status(self, node: Value, restated: dict[Value, Value], width: int, columns: Array) -> Value:
        """The status if these columns were the only outputs."""
        if node.op == "any" and node.args[0].width == width:
            return self.picked(restated[node.args[0]], columns).across("any")
        if node.op in ("add", "where", "bitwise_or"):
            return _changed(node, args=tuple(self.status(arg, restated, width, columns) for arg in node.args))
        return self.parameter(restated[node])

    def picked(self, node: Value, columns: Array) -> Value:
        """node[columns] inside a block, without computing the other columns of a wide node."""
        key = (node, columns.tobytes())
        if key not in self.known:
            self.known[key] = self._picked(node, columns)
        return self.known[key]

    def _picked(self, node: Value, columns: Array) -> Value:
        if node.width <= BLOCK or node.op == "input":
            return self.parameter(node)[columns]
        distinct, order = np.unique(columns, return_inverse=True)
        if len(distinct) < len(columns):
            return self.picked(node, distinct)[order]
        if node.op == "take":
            return self.picked(node.args[0], node.data[columns])
        if node.op == "matmul":
            count = node.width // len(node.data.weights)
            units, order = np.unique(columns // count, return_inverse=True)
            weights, (h,) = node.data.weights[units], node.args
            if count <= BLOCK:
                return matmul(weights, self.parameter(h))[order * count + columns % count]
            points, among = np.unique(columns % count, return_inverse=True)  # of a field that is served pointwise
            read = self.picked(h, np.arange(h.width).reshape(-1, count)[:, points].ravel())
            return matmul(weights, read)[order * len(points) + among]
        if node.op == "join":
            starts = np.cumsum([0, *(part.width for part in node.args)])
            owners = np.searchsorted(starts, columns, side="right") - 1
            places = {k: np.flatnonzero(owners == k) for k in np.unique(owners)}
            return gather([(at, self.picked(node.args[k], columns[at] - starts[k])) for k, at in places.items()])
        if node.op == "dense":
            h, biases = node.args
            shifts = np.broadcast_to(node.data.shifts, node.data.weights.shape)
            links = Links(node.data.weights[columns], node.data.bits, shifts[columns])
            if h.op == "input":  # a copy, since the first block may overwrite the input
                h = Value("take", [h], h.width, h.kind, np.arange(h.width), h.peak)
            return dense(self.parameter(h), links, np.broadcast_to(biases.data, node.width)[columns])
        narrowed = _changed(node, width=len(columns), peak=node.peak[columns])
        if node.op == "constant":
            return _changed(narrowed, data=node.data[columns])
        args = [self.picked(arg, columns) if arg.width == node.width else self.parameter(arg) for arg in node.args]
        return _changed(narrowed, args=tuple(args))
