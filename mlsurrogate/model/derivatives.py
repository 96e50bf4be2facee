"""Exact derivatives of a model, by the chain rule through the steps that `structure.py` lists."""

import numpy as np

from ..core import Network, Tape, Transform, inlet
from ..core.arrays import Array
from .parts import Head
from .structure import Structure


def differentiate(model: Structure, p: Array) -> tuple[Array, Array]:
    """The outputs (n, m) and their slopes (n, m, d) at inputs p, with no policy on either side."""
    parts = [_head_slopes(head, p) for head in model.heads]
    values, slopes = (np.concatenate(part, axis=1) for part in zip(*parts))
    y, (first, factors, coefficients) = model.combine(values), model.wiring
    jacobian = np.empty((*y.shape, p.shape[1]))
    jacobian[:, model.tail.columns[first]] = slopes[:, first]
    if (field := model.field) is not None:
        rate = _inverse_slope(field.outputs, field.outputs.inverse(values[:, coefficients] @ field.basis))
        jacobian[:, field.outputs.columns] = rate[..., None] * (field.basis.T @ slopes[:, coefficients])
    jacobian[:, model.tail.columns[factors]] *= values[:, factors, None]  # a sign has no slope of its own
    if model.classes is not None:
        jacobian = y[..., None] * (jacobian - y[:, None] @ jacobian)
    return y, jacobian


def _head_slopes(head: Head, p: Array) -> tuple[Array, Array]:
    """A head's physical values (n, k) and their slopes (n, k, d)."""
    h = inlet(head.inputs.forward(p))
    n, inner = (np.mean(part, axis=0) for part in zip(*(_network_slopes(s.network, h) for s in head.stacks)))
    values = head.outputs.inverse(n.T)
    inner *= head.inputs.slope(p[:, head.inputs.columns]).T[:, None] * _inverse_slope(head.outputs, values).T
    slopes = np.zeros((p.shape[1], *n.shape))
    for j, rate in zip(head.inputs.columns, inner):  # an input may enter under several maps
        slopes[j] += rate
    return values, slopes.T


def _network_slopes(network: Network, h: Array) -> tuple[Array, Array]:
    """The outputs (m, n) and their slopes (d, m, n), by one sweep an output or one an input, whichever are fewer."""
    tape, weights = Tape(network.layers), network.matrices()
    n = tape.forward(weights, h)
    slopes = np.empty((network.inputs, *n.shape))
    if network.outputs <= network.inputs:
        for k, seed in enumerate(np.eye(network.outputs)):
            tape.backward(seed[:, None])
            slopes[:, k] = tape.input_gradient()
    else:
        direction = network.matrices(np.zeros(network.weights.size))
        for j in range(network.inputs):
            direction[0][:, -1] = weights[0][:, j]  # moving an input moves the first biases by its weights
            slopes[j] = tape.tangent(direction)
    return n, slopes


def _inverse_slope(transform: Transform, p: Array) -> Array:
    """d(physical) / d(normalized). The sign map is flat in both directions."""
    slope = transform.slope(p)
    return np.where(slope == 0, 0.0, 1 / slope)
