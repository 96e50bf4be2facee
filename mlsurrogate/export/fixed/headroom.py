"""How large a model's values grow, which decides where the point of each format lies."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...core import ACTIVATIONS, Dense, Network, Normalizer, Transform, warp
from ...core.activations import Exp
from ...core.arrays import Array
from ...model import Model, Stack
from ...model.members.stack import find_cliffs
from ...model.parts import stacks_of
from .formats import Scheme, exponent_for
from .ports import Ports

HEADROOM = 2  # a format holds this many times the largest value seen
USUAL_EXPONENTS = (1, 3)  # normalized inputs that reach outside these powers of two are brought into them


def input_reach(transform: Transform, ports: Ports, rates: Array) -> Array:
    """The largest size, within the ranges, of each of a network's inputs after a warp."""
    ends = transform.normalizer.transform(ports.all("span")[ports.places(transform)].reshape(-1, 2).T)
    return np.abs(warp(ends, rates)).max(axis=0)


def _stretched(transform: Transform, shifts: Array | float, scales: Array) -> Transform:
    normalizer = Normalizer(transform.normalizer.shift * shifts, transform.normalizer.scale * scales)
    return replace(transform, normalizer=normalizer)


def levelled(model: Model) -> Model:
    """The same function, with factors moved into the weights from values that have to share a format."""
    ports, heads, field = Ports.around(model)[0], [], model.field
    slots = np.ones(len(model.outputs) + (len(field.basis) if field else 0))
    if field is not None:
        # A field's coefficients span decades. Half of that goes into the basis, so the leading vectors get most bits.
        entries = model.wiring[2]
        slots[len(model.outputs) :] = np.ldexp(1.0, -(np.frexp(model.tail.normalizer.scale[entries])[1] // 2))
        field = replace(field, basis=field.basis / slots[len(model.outputs) :, None])
    for head in model.heads:
        reaches = [input_reach(head.inputs, ports, stack.network.unwarped()[1]) for stack in stacks_of(head)]
        exponents = np.frexp(np.max(reaches, axis=0))[1]
        factors, stacks = np.ldexp(1.0, exponents - exponents.clip(*USUAL_EXPONENTS)), []
        for stack in stacks_of(head):
            plain, rates = stack.network.unwarped()
            network = replace(plain, weights=plain.weights.copy(), mask=plain.mask.copy())
            network.matrices()[0][:, :-1] *= factors
            peaks = _level_exp(network, stack.peaks)
            network = network.warped(rates * factors)  # warp(n / s, b s) = warp(n, b) / s
            stacks.append(Stack(network, np.empty((0, network.weights.size)), peaks))
        own = slots[head.outputs.columns]
        inputs, outputs = _stretched(head.inputs, 1.0, factors), _stretched(head.outputs, own, own)
        heads.append(replace(head, inputs=inputs, members=tuple(stacks), outputs=outputs))
    return replace(model, heads=tuple(heads), field=field)


def _level_exp(network: Network, peaks: Array) -> Array:
    """Make each exponential that a plain dense layer reads peak at 1, in place. Return the stack's new peaks."""
    peaks, matrices, start = peaks.copy(), network.matrices(), 0
    for i, (layer, after) in enumerate(pairwise(network.layers)):
        own = peaks[start : (start := start + len(matrices[i]))]
        if getattr(layer, "activation", "") == "exp" and isinstance(after, Dense) and i + 1 not in find_cliffs(network):
            sizes = np.where((own > 0) & (own < np.exp(Exp.top)), own, 1.0)  # one that is cut off must stay so
            matrices[i][:, -1] -= np.log(sizes)
            network.matrices(network.mask)[i][:, -1] = True
            matrices[i + 1][:, :-1] *= sizes
            own /= sizes
    return peaks


def extra_bits(model: Model) -> int:
    """Up to four bits that activations need for their range alone, where they have no bound and grow large."""
    exponents = [
        sum_exponent(peak)
        for head in model.heads
        for stack in stacks_of(head)
        for layer, peak in zip(stack.network.layers[:-1], sum_peaks(stack))
        if isinstance(layer, Dense) and not _bounded(layer)
    ]
    return int(np.clip(max(exponents, default=0) - USUAL_EXPONENTS[1] - 1, 0, 4))


def _bounded(layer: Dense) -> bool:
    return bool(np.isfinite(ACTIVATIONS[layer.activation].bounds).all())


def sum_peaks(stack: Stack) -> list[float]:
    """How far the sums of each layer reach. Layers with the same bounded activation agree, to share a table."""
    layers = stack.network.layers
    dense = [(i, layer) for i, layer in enumerate(layers) if isinstance(layer, Dense)]
    units, peaks = [layer.units for _, layer in dense], [0.0] * len(layers)
    names = np.repeat([layer.activation for _, layer in dense], units)
    for (i, layer), own in zip(dense, np.split(stack.peaks, np.cumsum(units))):
        peaks[i] = float((stack.peaks[names == layer.activation] if _bounded(layer) else own).max())
    return peaks


def sum_exponent(peak: float) -> int:
    return exponent_for(HEADROOM * peak)


def input_fraction(reach: Array, scheme: Scheme) -> int:
    """The fraction bits that normalized inputs of these sizes share."""
    return scheme.activation_bits - 1 - exponent_for(HEADROOM * reach.max())
