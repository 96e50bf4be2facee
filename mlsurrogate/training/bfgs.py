"""Minimising a smooth function of a few dozen numbers by BFGS (Nocedal and Wright, 2006, chapter 6)."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array

LONGEST_STEP = 2.0  # in any one number; they are logarithms, so a longer step is a leap in the dark
BACKTRACKS = 5


def minimize(
    objective: Callable[[Array], tuple[float, Array]], start: Array, evaluations: int, tolerance: float
) -> tuple[Array, int]:
    """Descend until two steps in a row gain less than `tolerance`. Return the point, and the evaluations used.

    `objective` gives the value and the gradient. Where it has none, its value is infinite.
    """
    point = start
    value, gradient = objective(point)
    inverse_hessian = np.eye(len(point)) / max(np.abs(gradient).max(), 1.0)
    used, small_gains, scaled = 1, 0, False
    while used < evaluations and small_gains < 2 and np.isfinite(value):
        step = -inverse_hessian @ gradient
        step *= min(1.0, LONGEST_STEP / (np.abs(step).max() + 1e-300))
        for _ in range(BACKTRACKS):
            new_value, new_gradient = objective(point + step)
            used += 1
            if new_value < value + 1e-4 * (gradient @ step):
                break
            step *= 0.3
        else:
            break
        change = new_gradient - gradient
        curvature = change @ step
        if curvature > 1e-10:
            if not scaled:
                inverse_hessian = np.eye(len(point)) * curvature / (change @ change)
                scaled = True
            turn = np.eye(len(point)) - np.outer(step, change) / curvature
            inverse_hessian = turn @ inverse_hessian @ turn.T + np.outer(step, step) / curvature
        else:  # the function is straight or falls ever faster, so be bolder
            inverse_hessian *= 3
        small_gains = small_gains + 1 if value - new_value < tolerance else 0
        point, value, gradient = point + step, new_value, new_gradient
    return point, used
