"""Correlations of a Gaussian process, as functions of the squared distance q between two rows.

Each is given less 1. A smooth response has long length scales, where all correlations are close to 1 and only their
differences count; without the 1, those keep their digits. The formulas work on arrays and on the values of a graph.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Kernel = Callable[[Any], tuple[Any, Any]]  # from q to the correlation less 1, and its slope by q


def gaussian(q: Any) -> tuple[Any, Any]:
    """exp(-q), for a response that is smooth everywhere."""
    value = np.expm1(-q)
    return value, -1.0 - value


def matern52(q: Any) -> tuple[Any, Any]:
    """Matérn's kernel of order 5/2, for a response with two derivatives."""
    t = np.sqrt(q) * -(5**0.5)
    decay = np.exp(t)
    return (((t - 3.0) * t + 3.0) * decay - 3.0) / 3.0, (t - 1.0) * decay * (5 / 6)


def matern32(q: Any) -> tuple[Any, Any]:
    """Matérn's kernel of order 3/2, for a response with creases."""
    t = np.sqrt(q) * -(3**0.5)
    decay = np.exp(t)
    return (1.0 - t) * decay - 1.0, decay * -1.5


KERNELS: dict[str, Kernel] = {kernel.__name__: kernel for kernel in (gaussian, matern52, matern32)}
