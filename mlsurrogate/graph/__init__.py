"""The one statement of evaluation, and the passes over it."""

from .activations import activation
from .derivatives import gradients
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
    "Formula",
    "Function",
    "Links",
    "Value",
    "activation",
    "apply",
    "argument",
    "clip",
    "constant",
    "dense",
    "elementwise",
    "function",
    "gather",
    "gradients",
    "join",
    "lookup",
    "ordered",
    "rows",
    "where",
]
