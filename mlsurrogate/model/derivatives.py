"""Exact derivatives of a model, by the chain rule through the steps that `structure.py` lists."""

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..graph import Function, argument, gradients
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
    x = argument("n", len(head.inputs))
    mean = head.mixture.mean(x)
    rates = {str(k): gradients(mean[k], [x])[0] for k in range(mean.width)}
    n, *found = Function("slopes", x, {"mean": mean, **rates}).run(head.inputs.forward(p))
    n, inner = n.T, np.transpose(found, (2, 0, 1))
    values = head.outputs.inverse(n.T)
    inner *= head.inputs.slope(p[:, head.inputs.columns]).T[:, None] * _inverse_slope(head.outputs, values).T
    slopes = np.zeros((p.shape[1], *n.shape))
    for j, rate in zip(head.inputs.columns, inner):  # an input may enter under several maps
        slopes[j] += rate
    return values, slopes.T


def _inverse_slope(transform: Transform, p: Array) -> Array:
    """d(physical) / d(normalized). The sign map is flat in both directions."""
    slope = transform.slope(p)
    return np.where(slope == 0, 0.0, 1 / slope)
