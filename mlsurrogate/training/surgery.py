"""Changes to the structure of a dense stack: sizing, widening, rewiring and removing links and units."""

from collections.abc import Sequence

import numpy as np

from ..core import ACTIVATIONS, Dense, Network
from ..core.arrays import Array
from ..core.layers import INITIALIZERS

FIRST_SIZE = 0.5  # of the usual initial weights: a start close to linear ends smoother


def width_for(inputs: int, outputs: int, depth: int, links: float) -> int:
    """The widest `depth` hidden layers that stay within `links`, or 1."""
    a, b, c = depth - 1, inputs + depth + outputs, outputs - min(links, 1e9)
    return max(1, int(-c / b if a == 0 else (np.sqrt(max(b * b - 4 * a * c, 0)) - b) / (2 * a)))


def hidden_widths(network: Network) -> list[int]:
    return [layer.units for layer in network.layers[:-1]]


def activations(network: Network) -> list[str]:
    return [layer.activation for layer in network.layers if isinstance(layer, Dense)]


def widened(network: Network, widths: Sequence[int], rng: "np.random.Generator") -> Network:
    """Add hidden units without changing the function: nothing reads a new unit yet."""
    weights, masks, inputs = [], [], network.inputs
    pieces = zip(network.matrices(), network.matrices(network.mask), activations(network), [*widths, network.outputs])
    for old, old_mask, activation, units in pieces:
        new = FIRST_SIZE * INITIALIZERS["scaled"](Dense(inputs, units, activation), rng)
        mask, kept = np.ones(new.shape, dtype=bool), np.append(np.arange(old.shape[1] - 1), inputs)
        new[: len(old)] = 0
        new[: len(old), kept], mask[: len(old), kept] = old, old_mask
        weights.append(new)
        masks.append(mask)
        inputs = units
    return Network.from_matrices(network.layers, weights, masks)


def rewired(network: Network, old: Array, new: Array, flat: Array | None = None) -> Array:
    """Lay the weights, or a vector like them, out for inputs `new` instead of `old`. Inputs it lacks get zero."""
    flat = network.weights if flat is None else flat
    first = network.matrices(flat)[0]
    matrix = np.zeros((len(first), len(new) + 1, *flat.shape[1:]), dtype=flat.dtype)
    _, had, has = np.intersect1d(old, new, return_indices=True)
    matrix[:, has], matrix[:, -1] = first[:, had], first[:, -1]
    return np.concatenate(
        [matrix.reshape(len(first) * (len(new) + 1), *flat.shape[1:]), flat[network.layers[0].size :]]
    )


def with_inputs(network: Network, old: Array, new: Array) -> Network:
    """The network reading inputs `new` instead of `old`. An input that goes is held at zero."""
    first = Dense(len(new), network.layers[0].units, activations(network)[0])
    return Network((first, *network.layers[1:]), rewired(network, old, new), rewired(network, old, new, network.mask))


def live_inputs(network: Network) -> Array:
    return np.count_nonzero(network.matrices(network.mask)[0][:, :-1], axis=0) > 0


def compacted(network: Network) -> Network:
    """Remove the units that nothing reads, and fold those that read nothing into the next biases."""
    weights = [w.copy() for w in network.matrices()]
    masks = [m.copy() for m in network.matrices(network.mask)]
    for i, name in enumerate(activations(network)[:-1]):
        idle = np.append(~masks[i][:, :-1].any(axis=1), False)
        weights[i + 1][:, -1] += weights[i + 1][:, idle] @ ACTIVATIONS[name](weights[i][idle[:-1], -1])
        masks[i + 1][:, -1] |= masks[i + 1][:, idle].any(axis=1)
        masks[i + 1][:, idle] = False
    for i in reversed(range(len(weights) - 1)):
        read = np.count_nonzero(masks[i + 1][:, :-1], axis=0) > 0
        masks[i][~read] = False
        read[0] |= not read.any()  # a layer cannot be empty
        for matrices in (weights, masks):
            matrices[i], matrices[i + 1] = matrices[i][read], matrices[i + 1][:, np.append(read, True)]
    return Network.from_matrices(network.layers, weights, masks)


def lifelines(network: Network) -> Array:
    """Mask one strong path from each input to an output."""
    protected = np.zeros(network.weights.size, dtype=bool)
    sources = np.arange(network.inputs)
    for weights, mask in zip(network.matrices(), network.matrices(protected)):
        units = np.abs(weights[:, sources]).argmax(axis=0)
        mask[units, sources], sources = True, np.unique(units)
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
