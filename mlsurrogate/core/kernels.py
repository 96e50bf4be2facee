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
    r = np.sqrt(q * 5.0)
    decay = np.exp(-r)
    linear = (r + 1.0) * decay
    return linear + q * decay * (5 / 3) - 1.0, linear * (-5 / 6)


def matern32(q: Any) -> tuple[Any, Any]:
    """Matérn's kernel of order 3/2, for a response with creases."""
    r = np.sqrt(q * 3.0)
    decay = np.exp(-r)
    return (r + 1.0) * decay - 1.0, decay * -1.5


KERNELS: dict[str, Kernel] = {kernel.__name__: kernel for kernel in (gaussian, matern52, matern32)}
