"""A graph of one point as the graph of many, side by side.

A value of width w at k points is one value of width w * k, which holds them entry by entry, as slopes are held.
"""

import numpy as np

from .rewriting import flattened
from .values import REDUCTIONS, Function, Value, constant, join, matmul, rows


def spread(function: Function, given: Value) -> Value:
    """The function's result at each of the points whose inputs `given` holds."""
    function = flattened(function) if any(node.op == "call" for node in function.nodes) else function
    count = given.width // function.input.width
    new = {function.input: given}

    def picked(arg: Value, entries: np.ndarray) -> Value:
        if arg.op == "constant":
            return constant(arg.data[entries % arg.width].repeat(count), arg.name, arg.kind)
        return new[arg][(entries[:, None] % arg.width * count + np.arange(count)).ravel()]

    for node in function.nodes:
        every = np.arange(node.width)
        match node.op:
            case "input" | "constant":
                continue
            case "rows":
                new[node] = rows(np.broadcast_to(node.args[0].data, node.width).repeat(count), given)
            case "take":
                new[node] = picked(node.args[0], node.data)
            case "join":
                new[node] = join(new[arg] for arg in node.args)
            case "dense":
                new[node] = matmul(node.data.weights, new[node.args[0]]) + picked(node.args[1], every)
            case "matmul":
                new[node] = matmul(node.data.weights, new[node.args[0]])
            case "sum":
                new[node] = matmul(np.ones((1, node.args[0].width)), new[node.args[0]])
            case op if op in REDUCTIONS:
                raise NotImplementedError(f"the operation {op!r} cannot be spread over points")
            case _:
                new[node] = node.reading([picked(arg, every) for arg in node.args])
    return new[function.result]
