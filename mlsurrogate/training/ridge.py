"""Linear fits: the model that every head starts from, and the screening of very many inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core import Dense, Logistic, Network
from ..core.arrays import Array, to_host
from .base import Progress, Samples, Trainer

POSTERIOR_INPUTS = 500  # a wider fit reports no penalty, so that nobody forms its Gauss-Newton matrix


def linear_network(inputs: int, outputs: int) -> Network:
    return Network.from_matrices([Dense(inputs, outputs)], [np.zeros((outputs, inputs + 1))])


@dataclass(frozen=True)
class Ridge(Trainer):
    """Exact ridge regression, with the penalty that does best by leave-one-out. For classes it fits the indicators.

    It sets only the last layer, and takes any layers before it as they are.
    """

    def steps(
        self, network: Network, samples: Samples, rng: "np.random.Generator", validation: Samples | None = None
    ) -> Iterator[Progress]:
        x, y, fixed = to_host(samples.x), to_host(samples.y), network.weights[: -network.layers[-1].size]
        if fixed.size:
            x = Network(network.layers[:-1], fixed, network.mask[: fixed.size])(x)
        weight = np.ones(len(x)) if samples.weight is None else to_host(samples.weight).mean(axis=1)
        x_mean, y_mean, root = weight @ x / weight.sum(), weight @ y / weight.sum(), np.sqrt(weight)[:, None]
        x -= x_mean
        x *= root
        y = (y - y_mean) * root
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
        smallest = 1e-6 if len(squares) >= len(x) - 2 else 1e-15
        penalty = min(largest * np.geomspace(1e3, smallest, 28), key=left_out_error)
        slopes = (x.T @ (u @ (along / (squares + penalty)[:, None]))).T
        offset = 0.5 if isinstance(samples.loss, Logistic) else 0.0  # log-odds change sign at a half
        found = network.with_weights(np.append(fixed, np.column_stack([slopes, y_mean - offset - slopes @ x_mean])))
        penalties = np.tile(np.append(np.full(x.shape[1], penalty), 1e-12), y.shape[1])
        yield Progress(found, 1, "solved", penalties if x.shape[1] <= POSTERIOR_INPUTS and not fixed.size else None)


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
