"""Changes to the structure of a dense stack: sizing, widening, rewiring and removing links and units."""

from collections.abc import Sequence

import numpy as np

from ..core import ACTIVATIONS, Dense, Network
from ..core.arrays import Array
from ..core.network import BIAS

FIRST_SIZE = 0.5  # of the usual initial weights: a start close to linear ends smoother


def width_for(inputs: int, outputs: int, depth: int, links: float, skips: bool = False) -> int:
    """The widest `depth` hidden layers that stay within `links`, or 1."""
    if skips:
        a, b, c = depth * (depth - 1) / 2, depth * (inputs + 1 + outputs), outputs * (inputs + 1) - min(links, 1e9)
    else:
        a, b, c = depth - 1, inputs + depth + outputs, outputs - min(links, 1e9)
    return max(1, int(-c / b if a == 0 else (np.sqrt(max(b * b - 4 * a * c, 0)) - b) / (2 * a)))


def hidden_widths(network: Network) -> list[int]:
    return [layer.units for layer in network.layers[:-1]]


def activations(network: Network) -> list[str]:
    return [layer.activation for layer in network.layers if isinstance(layer, Dense)]


def _random_like(network: Network, inputs: int, widths: Sequence[int], rng: "np.random.Generator | int") -> Network:
    return Network.random(inputs, [*widths, network.outputs], activations(network), rng, skips=network.skips)


def widened(network: Network, widths: Sequence[int], rng: "np.random.Generator") -> Network:
    """Add hidden units without changing the function: no old unit reads a new one yet."""
    wider = _random_like(network, network.inputs, widths, rng)
    old_units = [np.arange(new.units) < old.units for old, new in zip(network.layers, wider.layers)]
    old = np.concatenate([np.ones(network.inputs, dtype=bool), *old_units])
    weights = FIRST_SIZE * wider.weights * ~old[wider.ends()[1]]
    return _holding(wider.with_weights(weights), old, network)


def with_more_inputs(network: Network, count: int) -> Network:
    """Add inputs after the others. Their links are live, and zero."""
    wider = _random_like(network, network.inputs + count, hidden_widths(network), 0)
    nodes = np.arange(wider.nodes)
    return _holding(wider.with_weights(0 * wider.weights), (nodes < network.inputs) | (nodes >= wider.inputs), network)


def _holding(whole: Network, nodes: Array, part: Network) -> Network:
    """The whole, with the weights of `part` between these inputs and units."""
    weights, mask, own = whole.weights.copy(), whole.mask.copy(), whole.part(nodes)[1]
    weights[own] = part.weights
    mask[own] = part.mask
    return Network(whole.layers, weights, mask)


def with_inputs(network: Network, kept: Array) -> Network:
    """The network reading just the inputs at these rising positions. An input that goes is held at zero."""
    return network.reading(np.isin(np.arange(network.inputs), kept))[0]


def compacted(network: Network) -> Network:
    """Remove the units that nothing reads, and fold those that read nothing into their readers' biases."""
    weights, mask = network.weights.copy(), network.mask.copy()
    sources, targets = network.ends()
    biases = np.flatnonzero(sources == BIAS)
    names = [layer.activation for layer in network.layers if isinstance(layer, Dense) for _ in range(layer.units)]
    hidden = list(enumerate(names[: -network.outputs], network.inputs))
    for unit, name in hidden:
        if not mask[(targets == unit) & (sources != BIAS)].any():
            onward = mask & (sources == unit)
            readers = biases[targets[onward] - network.inputs]
            weights[readers] += weights[onward] * ACTIVATIONS[name](weights[biases[[unit - network.inputs]]])
            mask[readers] = True
            mask[onward] = False
    kept = np.ones(network.nodes, dtype=bool)
    for unit, _ in reversed(hidden):
        kept[unit] = mask[sources == unit].any()
        mask[targets == unit] &= kept[unit]
    for own in network.matrices(targets):
        kept[own[0, 0]] |= not kept[own[:, 0]].any()  # a layer cannot be empty
    return Network(network.layers, weights * mask, mask).part(kept)[0]


def lifelines(network: Network) -> Array:
    """Mask one strong path from each input to an output."""
    protected = np.zeros(network.weights.size, dtype=bool)
    sources, targets = network.ends()
    reached = list(range(network.inputs))
    while reached:
        onward = np.flatnonzero(sources == reached.pop())
        if onward.size:
            strongest = onward[np.abs(network.weights[onward]).argmax()]
            protected[strongest] = True
            reached.append(targets[strongest])
    return protected & network.mask


def pruned(network: Network, covariance: Array, count: int, protected: Array) -> Network:
    """Optimal Brain Surgeon (Hassibi and Stork, 1993): cut `count` links, moving the others to make up for each.

    `covariance` is the inverse Gauss-Newton matrix over the live links, and is overwritten.
    """
    weights, live = network.weights[network.mask], np.ones(network.n_links, dtype=bool)
    free = ~protected[network.mask]
    for _ in range(min(count, int(free.sum()))):
        variances = np.maximum(covariance.diagonal(), 1e-300)
        i = int(np.argmin(np.where(live & free, weights**2 / variances, np.inf)))
        column = covariance[i] / variances[i]
        weights -= weights[i] * column
        covariance -= np.outer(column, covariance[i])
        live[i] = False
    flat, mask = np.zeros(network.weights.size), network.mask.copy()
    flat[network.mask], mask[network.mask] = np.nan_to_num(weights), live
    return Network(network.layers, flat * mask, mask)
