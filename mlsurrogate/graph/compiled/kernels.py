"""Activations in their quickest forms for numpy. Constant factors and terms cost nothing, since they are folded."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from ...core.activations import TANGENT_FROM, has_avx512
from ...core.arrays import Array

LEVELS = 1024  # of the table of tanh, to a unit of z
SATURATED = 20  # beyond this, tanh is 1 to the last bit
ROUNDER = np.array(1.5 * 2**52 / LEVELS)  # adding it rounds to a level, and leaves that level's number in the low bits
REACH = 1e12  # further down, the number of a level could wrap around
THREE, NINE = np.array(3.0), np.array(9.0)  # quicker operands than Python's floats
# The number of values from which more calls of less arithmetic win.
TABLE_FROM = 1000
ROOT_FROM = 96
COMPARISON_FROM = 1000


def _silu_slope(half: Any) -> Any:
    tanh = np.tanh(half)
    return (half * (tanh + 1.0) * (1.0 - tanh) + tanh) * 0.5 + 0.5


def _sine(tangent: Any) -> Any:
    """From the tangent of half the angle."""
    return tangent / (np.square(tangent) + 1.0) * 2.0


def _cosine(tangent: Any) -> Any:
    return np.reciprocal(np.square(tangent) + 1.0) * 2.0 + -1.0


def formulas(rows: int) -> dict[str, Callable[[Any], Any]]:
    """What to compute on this many rows in place of the activations, and of their slopes, that they name."""

    def root(half: Any) -> Any:
        return np.hypot(half, 1.0) if half.width * rows < ROOT_FROM or rows == 1 else np.sqrt(np.square(half) + 1.0)

    def by_tangent(z: Any) -> bool:
        return z.width * rows >= TANGENT_FROM and has_avx512()

    return {
        "sin": lambda z: _sine(np.tan(z * 0.5)) if by_tangent(z) else np.sin(z),
        "cos": lambda z: _cosine(np.tan(z * 0.5)) if by_tangent(z) else np.cos(z),
        "sigmoid": lambda z: np.tanh(z * 0.5) * 0.5 + 0.5,
        "sigmoid_slope": lambda z: (1.0 - np.square(np.tanh(z * 0.5))) * 0.25,
        "silu": lambda z: z * 0.5 * (np.tanh(z * 0.5) + 1.0),
        "silu_slope": lambda z: _silu_slope(z * 0.5),
        "squareplus": lambda z: root(z * 0.5) + z * 0.5 + -1.0,
        "squareplus_slope": lambda z: z * 0.5 / root(z * 0.5) * 0.5 + 0.5,
        "relu_slope": lambda z: np.sign(np.maximum(z, 0.0)) if z.width * rows < COMPARISON_FROM else (z > 0.0) * 1.0,
    }


def is_tabled(values: int) -> bool:
    """With AVX-512, numpy's tanh is over twice as quick as the table. With AVX2 the table is, by as much."""
    return values >= TABLE_FROM and not has_avx512()


def third_of_tanh(z: Array, out: Array, a: Array, b: Array) -> Iterator[Callable[[], object]]:
    """The calls that give tanh(z) / 3 within 2e-16 for z above -REACH, by arithmetic that numpy always vectorises.

    Split z into the nearest level k and a rest r, so small that 3 tanh r = r (3 - r^2) to the last bit. With
    K = 3 tanh k from a table and R = 3 tanh r, the addition theorem gives tanh(z) / 3 = (K + R) / (9 + K R).
    a and b are spare arrays.
    """
    index = a.view(np.int64)
    first = np.array((ROUNDER - SATURATED).view(np.int64))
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
