"""Numpy calls recorded as a graph, and the passes over it: derivatives, rewriting and compiling.

It knows nothing of models. `model` states its evaluation in these terms, and `export` writes that out.
"""

from .activations import activation
from .compiled import Compiled
from .derivatives import chained, gradients, jacobian, scattered, transposed
from .rewriting import flattened, substituted
from .spreading import spread
from .transforms import by_map, normalized, physical, transformed
from .values import (
    NAN,
    REDUCTIONS,
    Formula,
    Function,
    Links,
    Value,
    apply,
    argument,
    clip,
    constant,
    dense,
    elementwise,
    function,
    gather,
    join,
    lookup,
    ordered,
    rows,
    where,
)

__all__ = [
    "NAN",
    "REDUCTIONS",
    "Compiled",
    "Formula",
    "Function",
    "Links",
    "Value",
    "activation",
    "apply",
    "argument",
    "by_map",
    "chained",
    "clip",
    "constant",
    "dense",
    "elementwise",
    "flattened",
    "function",
    "gather",
    "gradients",
    "jacobian",
    "join",
    "lookup",
    "normalized",
    "ordered",
    "physical",
    "rows",
    "scattered",
    "spread",
    "substituted",
    "transformed",
    "transposed",
    "where",
]
