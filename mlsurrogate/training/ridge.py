"""Linear fits: the model that every head starts from, and the screening of very many inputs."""

import numpy as np

from ..core import Dense, Logistic, Network, SquaredError
from ..core.arrays import Array
from .base import Samples
from .posterior import SAMPLES
from .slopes import observed
from .smoother import Smoother

POSTERIOR_INPUTS = 500  # a wider fit gets no posterior samples


def linear_network(inputs: int, outputs: int) -> Network:
    return Network.from_matrices([Dense(inputs, outputs)], [np.zeros((outputs, inputs + 1))])


def screen(x: Array, y: Array, count: int, greedy: bool) -> Array:
    """The `count` columns of x that tell most about y: each alone or, if `greedy`, given those picked before."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    lengths = np.einsum("ij,ij->j", x, x) + 1e-300
    if not greedy:
        return np.sort(np.argsort(-((y.T @ x) ** 2).sum(axis=0) / lengths, kind="stable")[:count])
    picked: list[int] = []
    for _ in range(min(count, x.shape[1])):
        known = np.linalg.qr(x[:, picked])[0]
        gain = (((y - known @ (known.T @ y)).T @ x) ** 2).sum(axis=0) / lengths
        gain[picked] = -1
        picked.append(int(gain.argmax()))
    return np.sort(np.array(picked, dtype=int))


def ridge(samples: Samples, rng: "np.random.Generator") -> tuple[Network, Array | None, Smoother]:
    """Ridge regression, with the penalty that does best by leave-one-out. For classes it fits the indicators.

    Returns the linear network, posterior samples of its weights if it has one output, and its smoother.
    """
    root_weight = np.sqrt(samples.weights)[:, None]
    is_value = np.arange(samples.observations) < len(samples)
    weight = samples.weights * is_value  # in the means, which no slope depends on
    points = samples.points  # a copy, and the only one that wide data have room for
    x, y = observed(points.T, points).T, samples.targets
    x_mean, y_mean = weight @ x / weight.sum(), weight @ y / weight.sum()
    y = (y - is_value[:, None] * y_mean) * root_weight
    x[: len(samples)] -= x_mean
    x *= root_weight
    squares, axes = np.linalg.eigh(x @ x.T if len(x) < x.shape[1] else x.T @ x)
    largest = squares.max(initial=1e-300)
    squares, axes = squares[squares > 1e-14 * largest], axes[:, squares > 1e-14 * largest]
    u = axes if len(x) < x.shape[1] else x @ axes / np.sqrt(squares)
    along, u_squared = u.T @ y, u**2

    def left_out_error(penalty: float) -> float:
        kept = squares / (squares + penalty)
        rest = np.maximum(1 - weight / weight.sum() - u_squared @ kept, 1e-9)
        return float((((y - u @ (kept[:, None] * along)) / rest[:, None]) ** 2).sum())

    # With as many directions as rows, a tiny penalty leaves residuals and leverages that are only rounding.
    smallest = 1e-6 if len(squares) >= len(x) - 2 else 1e-12
    penalty = min(largest * np.geomspace(1e3, smallest, 24), key=left_out_error)
    kept = squares / (squares + penalty)
    slopes = (x.T @ (u @ (along / (squares + penalty)[:, None]))).T
    offset = 0.5 if isinstance(samples.loss, Logistic) else 0.0  # log-odds change sign at a half
    matrix = np.column_stack([slopes, y_mean - offset - slopes @ x_mean])
    network = Network.from_matrices([Dense(x.shape[1], y.shape[1])], [matrix])
    residual = u @ (kept[:, None] * along) - y
    noise = (residual**2).sum(axis=0) / max(len(x) - 1 - kept.sum(), 0.02 * len(x))
    smoother = Smoother(residual, noise, hat=np.hstack([np.sqrt(weight / weight.sum())[:, None], u * np.sqrt(kept)]))
    if y.shape[1] > 1 or not isinstance(samples.loss, SquaredError) or x.shape[1] > min(POSTERIOR_INPUTS, len(x)):
        return network, None, smoother
    moves = rng.standard_normal((SAMPLES, len(squares))) / np.sqrt(squares + penalty) @ axes.T
    biases = rng.standard_normal(SAMPLES) / np.sqrt(weight.sum()) - moves @ x_mean
    return network, np.column_stack([moves, biases]) * np.sqrt(noise), smoother
