"""Layers: their shapes, and how their weights start. The weights themselves live in the network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .activations import ACTIVATIONS
from .arrays import Array, namespace

SIZE = 0.3  # a warp's rate for a weight of 1, so that one damping suits all weights
STRAIGHT = 1e-3  # where a rate starts, since the slope with respect to it loses digits at 0
LEAST_RATE = 1e-30  # stands in for 0: it changes no digit of the result, and a float32 can hold it


@dataclass(frozen=True)
class Dense:
    """a = activation(W h + b). Its matrix is (units, inputs + 1), with the biases in the last column.

    With `skip`, the next layer reads h too, after a. Then no unit is spent on merely handing a value on.
    """

    inputs: int
    units: int
    activation: str = "linear"
    skip: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.units, self.inputs + 1

    @property
    def size(self) -> int:
        return self.units * (self.inputs + 1)


@dataclass(frozen=True)
class Pool:
    """The mean or the larger of each two neighbours. It has no weights."""

    inputs: int
    kind: str  # "average" or "max"

    @property
    def units(self) -> int:
        return self.inputs // 2

    @property
    def shape(self) -> tuple[int, int]:
        return 0, self.inputs + 1

    @property
    def size(self) -> int:
        return 0


@dataclass(frozen=True)
class Warp:
    """A first layer that passes each input through `warp`, at a rate of SIZE times its one weight.

    Physics is full of powers and exponentials. One rate saves the several units that would approximate each.
    """

    inputs: int

    @property
    def units(self) -> int:
        return self.inputs

    @property
    def shape(self) -> tuple[int, int]:
        return self.inputs, 1

    @property
    def size(self) -> int:
        return self.inputs


def warp(n: Any, rates: Array) -> Any:
    """(exp(b n) - 1) / b with one rate b a column. It is n for b = 0, and a power where n is a log (Box and Cox, 1964).

    n is an array (rows, inputs), or a value of a graph.
    """
    if not rates.any():
        return n
    xp = namespace(n)
    b = xp.asarray(np.where(np.abs(rates) < LEAST_RATE, LEAST_RATE, rates))
    return xp.expm1(n * b) / b


Layer = Dense | Pool | Warp
POOLS = {"pa": "average", "pm": "max"}


def skipping(layer: Layer) -> int:
    """How many values skip this layer."""
    return layer.inputs if isinstance(layer, Dense) and layer.skip else 0


def _without_biases(layer: Dense, weights: Array) -> Array:
    return np.column_stack([weights, np.zeros(layer.units)])


def _scaled(layer: Dense, rng: "np.random.Generator") -> Array:
    gain = ACTIVATIONS[layer.activation].gain
    matrix = rng.standard_normal((layer.units, layer.inputs + 1))
    matrix[:, :-1] *= gain / np.sqrt(max(layer.inputs, 1))
    matrix[:, -1] *= 0.0 if layer.activation == "linear" else 0.3  # units that start apart share the work sooner
    return matrix


def _glorot(layer: Dense, rng: "np.random.Generator") -> Array:
    limit = np.sqrt(6 / (layer.inputs + layer.units))
    return _without_biases(layer, rng.uniform(-limit, limit, (layer.units, layer.inputs)))


def _he(layer: Dense, rng: "np.random.Generator") -> Array:
    return _without_biases(layer, rng.normal(0, np.sqrt(2 / max(layer.inputs, 1)), (layer.units, layer.inputs)))


INITIALIZERS: dict[str, Callable[[Dense, "np.random.Generator"], Array]] = {
    "scaled": _scaled,
    "glorot": _glorot,
    "he": _he,
    "uniform": lambda layer, rng: rng.uniform(-1, 1, (layer.units, layer.inputs + 1)),
    "normal": lambda layer, rng: _without_biases(layer, rng.normal(0, 0.05, (layer.units, layer.inputs))),
}
