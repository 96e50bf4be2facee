"""Each activation as the fewest and cheapest numpy calls, for evaluation.

A kernel writes f(z) = gain * g(rate * z) + lift. The three constants go into the neighbouring matrices, where they
cost nothing, and only g is computed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...core import ACTIVATIONS, arrays
from ...core.activations import Exp
from ...core.arrays import Array

Step = Callable[[], object]  # one call, bound to its buffers

ZERO, ONE, THREE, NINE = (np.array(value) for value in (0.0, 1.0, 3.0, 9.0))  # quicker operands than Python's floats
TOP = np.array(Exp.top)
SPARES = 3
LEVELS = 1024  # of the table of tanh, to a unit of z
SATURATED = 20  # beyond this, tanh is 1 to the last bit
ROUNDER = np.array(1.5 * 2**52 / LEVELS)  # adding it rounds to a level, and leaves that level's number in the low bits
# The number of values from which more calls of less arithmetic win.
TABLE_FROM = 448
ROOT_FROM = 96


class Kernel(NamedTuple):
    """`steps(z, spares, slope)` overwrite z with g(z), and write g'(z) to `slope` unless that is None."""

    steps: Callable[[Array, Sequence[Array], Array | None], Iterator[Step]]
    rate: float = 1.0
    gain: float = 1.0
    lift: float = 0.0


def kernel(activation: str, values: int, slopes: bool) -> Kernel:
    """The quickest way to apply an activation to this many values."""
    tabled = values >= TABLE_FROM and not slopes and not arrays.tanh_is_vectorised()
    tanh = Kernel(_tabled_tanh, gain=3.0) if tabled else Kernel(_tanh)
    kernels = {
        "linear": Kernel(lambda z, spares, slope: iter(())),
        "tanh": tanh,
        "sigmoid": Kernel(tanh.steps, rate=0.5, gain=tanh.gain / 2, lift=0.5),
        "silu": Kernel(_tabled_silu if tabled else _silu, rate=0.5, gain=tanh.gain),
        "squareplus": Kernel(_squareplus, rate=0.5, lift=-1.0),
        "sin": Kernel(_sin),
        "relu": Kernel(_relu),
        "exp": Kernel(_exp),
        "asinh": Kernel(_asinh),
        "expm1": Kernel(_expm1),  # which bends inputs
    }
    return kernels.get(activation) or Kernel(partial(_as_in_training, activation))


def _tanh(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    yield partial(np.tanh, z, z)
    if slope is not None:
        yield partial(np.square, z, slope)
        yield partial(np.subtract, ONE, slope, slope)


def _silu(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    """g = z (1 + tanh z), and g' = (1 + tanh z) + g (1 - tanh z)."""
    tanh, gate = spares[:2]
    yield partial(np.tanh, z, tanh)
    yield partial(np.add, ONE, tanh, gate)
    yield partial(np.multiply, z, gate, z)
    if slope is not None:
        yield partial(np.subtract, ONE, tanh, slope)
        yield partial(np.multiply, slope, z, slope)
        yield partial(np.add, slope, gate, slope)


def _squareplus(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    """g = z + sqrt(z^2 + 1), and g' = g / sqrt(z^2 + 1)."""
    root = spares[0]
    if z.size < ROOT_FROM:
        yield partial(np.hypot, z, np.ones_like(z), root)
    else:
        yield partial(np.square, z, root)
        yield partial(np.add, root, ONE, root)
        yield partial(np.sqrt, root, root)
    yield partial(np.add, z, root, z)
    if slope is not None:
        yield partial(np.divide, z, root, slope)


def _sin(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    if slope is not None:
        yield partial(np.cos, z, slope)
    yield partial(np.sin, z, z)


def _relu(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    yield partial(np.maximum, z, ZERO, out=z)
    if slope is not None:
        yield partial(np.sign, z, slope)


def _exp(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    if slope is not None:
        yield partial(np.less, z, TOP, slope)
    yield partial(np.minimum, z, TOP, out=z)
    yield partial(np.exp, z, z)
    if slope is not None:
        yield partial(np.multiply, slope, z, slope)


def _asinh(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    if slope is not None:
        yield partial(np.hypot, z, ONE, slope)
        yield partial(np.reciprocal, slope, slope)
    yield partial(np.arcsinh, z, z)


def _expm1(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    if slope is not None:
        yield partial(np.exp, z, slope)
    yield partial(np.expm1, z, z)


def _as_in_training(activation: str, z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    yield partial(ACTIVATIONS[activation].apply, z, spares[0], slope)
    yield partial(np.copyto, z, spares[0])


def _tabled_tanh(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    return _third_of_tanh(z, z, *spares[:2])


def _tabled_silu(z: Array, spares: Sequence[Array], slope: Array | None) -> Iterator[Step]:
    gate = spares[2]
    yield from _third_of_tanh(z, gate, *spares[:2])
    yield partial(np.add, gate, ONE / 3, gate)
    yield partial(np.multiply, z, gate, z)


def _third_of_tanh(z: Array, out: Array, a: Array, b: Array) -> Iterator[Step]:
    """tanh(z) / 3 within 2e-16 for |z| < 1e12, by arithmetic that numpy vectorises on every processor.

    Split z into the nearest level k and a rest r, so small that 3 tanh r = r (3 - r^2) to the last bit. With
    K = 3 tanh k from a table and R = 3 tanh r, the addition theorem gives tanh(z) / 3 = (K + R) / (9 + K R).
    """
    index, first = a.view(np.int64), np.array((ROUNDER - SATURATED).view(np.int64))
    yield partial(np.add, z, ROUNDER, a)
    yield partial(np.subtract, a, ROUNDER, b)  # k
    yield partial(np.subtract, z, b, out)  # r
    yield partial(np.subtract, index, first, index)
    yield partial(_table().take, index, None, b, "clip")  # K
    yield partial(np.square, out, a)
    yield partial(np.subtract, THREE, a, a)
    yield partial(np.multiply, out, a, out)  # R
    yield partial(np.multiply, out, b, a)
    yield partial(np.add, a, NINE, a)
    yield partial(np.add, out, b, out)
    yield partial(np.divide, out, a, out)


@cache
def _table() -> Array:
    return 3 * np.tanh(np.arange(-SATURATED * LEVELS, SATURATED * LEVELS + 1) / LEVELS)
