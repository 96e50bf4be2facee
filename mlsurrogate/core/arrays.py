"""The one seam between host and device: numerical code asks an array for its module and never names one."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CACHE_LINE = 64  # bytes


def namespace(array: Array) -> Any:
    """Return the module that made `array`: CuPy for an array on a GPU, else numpy."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> Array:
    """Return a numpy copy of an array, wherever it lives."""
    xp = namespace(array)
    return np.array(array) if xp is np else xp.asnumpy(array)


def empty_aligned(shape: tuple[int, ...], like: Array | None = None) -> Array:
    """An empty array, of the type and on the device of `like`, that starts on a cache line for vector instructions."""
    xp, dtype = (np, np.dtype(float)) if like is None else (namespace(like), like.dtype)
    if xp is not np:
        return xp.empty(shape, dtype)
    memory = np.empty(math.prod(shape) + CACHE_LINE // dtype.itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE // dtype.itemsize
    return memory[start : start + math.prod(shape)].reshape(shape)


def blocks(count: int, size: int) -> list[slice]:
    """Cut range(count) into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def rms(values: Array, axis: int | None = None) -> Any:
    """Root mean square that neither overflows nor underflows, whatever the units."""
    size = np.max(np.abs(values), axis=axis, keepdims=True)
    size = np.where(size > 0, size, 1.0)
    return np.squeeze(size, axis) * np.sqrt(np.mean((values / size) ** 2, axis=axis))
