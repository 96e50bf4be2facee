"""The activations of `core` as formulas on a graph, recorded from the code that training runs."""

from functools import cache, partial
from typing import Any

import numpy as np

from ..core import ACTIVATIONS
from .values import Formula, Value, apply, argument, elementwise, function, where


class _Buffer(np.lib.mixins.NDArrayOperatorsMixin):
    """Lets `Activation.apply`, which writes into its caller's arrays, run on a graph."""

    size = 1
    dtype = np.dtype(float)

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __setitem__(self, index: Any, other: "_Buffer") -> None:
        self.value = where(other.value, 1.0, 0.0) if other.value.kind == "b" else other.value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None) -> "_Buffer":
        target = out[0] if out else _Buffer()
        target.value = apply(ufunc.__name__, *(arg.value if isinstance(arg, _Buffer) else arg for arg in args))
        return target


def _recorded(name: str, z: Value) -> Value:
    out = _Buffer()
    ACTIVATIONS[name].apply(_Buffer(z), out)  # type: ignore[arg-type]
    return out.value


def _recorded_slope(name: str, z: Value) -> Value:
    slope = _Buffer()
    ACTIVATIONS[name].apply(_Buffer(z), _Buffer(), slope)  # type: ignore[arg-type]
    return slope.value


@cache
def activation(name: str) -> Formula:
    """The activation of this name."""
    formula = partial(_recorded, name)
    if len(function(name, argument("z", 1), formula).nodes) <= 2:  # a single call needs no function around it
        return formula
    return elementwise(name, formula, partial(_recorded_slope, name))
