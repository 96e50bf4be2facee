"""The steps of `Model.predict` as a graph of integers. The emulation runs it, and the integer C is written from it."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ...core import ACTIVATIONS, Dense, Pool, Transform, warp
from ...core.activations import Exp
from ...core.arrays import Array
from ...core.maps import Sign
from ...graph import NAN, Function, Links, Value, apply, argument, clip, constant, dense, gather, rows, where
from ...model import Head, Model, Stack
from ...model.members.stack import find_cliffs
from ...model.parts import stacks_of
from ...model.policies import GIVE_NAN
from ..floats import constant_outputs
from . import exponentials
from .boundaries import beyond
from .curves import WARP_BITS, table, warped
from .formats import Fixed, Scheme, exponent_for, fraction_for, largest, scaled, shifted
from .headroom import HEADROOM, input_fraction, input_reach, sum_exponent, sum_peaks
from .ports import MOST, Ports


def _sums(h: Fixed, matrix: Array, scheme: Scheme, exponent: int, bits: int) -> Fixed:
    """W h + b, rounded to `bits` bits that reach 2^exponent, and saturated."""
    weights, biases, fraction = matrix[:, :-1], matrix[:, -1], bits - 1 - exponent
    reach = np.ldexp(h.value.peak, -h.fraction)
    # No format is finer than a 64-bit sum can take at its worst, or than could change the result.
    worst = np.abs(weights) @ reach + np.abs(biases) + 2.0**exponent
    finest = np.minimum(fraction_for(worst, 62) - h.fraction, fraction + exponent_for(reach.sum()) + 2)[:, None]
    coarsest = np.minimum(scheme.coarsest(weights), finest)
    fractions = np.where(weights == 0, coarsest, np.minimum(scheme.fractions(weights, coarsest), finest))
    own = fractions.max(axis=1)
    if scheme.granularity != "layer":
        own = np.where(weights.any(axis=1), own, fraction - h.fraction)
    integers = scheme.integers(weights, fractions).astype(np.int64)
    links = Links(integers, scheme.bits, (own[:, None] - fractions) * (integers != 0))
    drop = own + h.fraction - fraction
    down, up = drop.clip(0), (-drop).clip(0, 62)
    # Half of the last bit that is kept rides in the bias, so that a plain shift rounds.
    total = dense(h.value, links, np.rint(np.ldexp(biases, own + h.fraction) + 2**down // 2).astype(np.int64))
    total = total.named("sums") >> constant(down, "formats")
    if up.any():  # weights so coarse that the sum has fewer bits than its format
        up = up.clip(0, bits)
        total = clip(total, -largest(bits), largest(bits)) << constant(up, "formats")
    return Fixed(clip(total, -largest(bits), largest(bits)), fraction)


def _stack(stack: Stack, h: Fixed, scheme: Scheme) -> Fixed:
    network, peaks, cliffs = stack.network, sum_peaks(stack), find_cliffs(stack.network)
    for i, (layer, matrix) in enumerate(zip(network.layers, network.matrices())):
        if not isinstance(layer, Dense):
            first, second = h.value[0::2], h.value[1::2]
            larger = layer == Pool(layer.inputs, "max")
            h = replace(h, value=apply("maximum", first, second) if larger else shifted(first + second, 1))
        elif i in cliffs:
            h = exponentials.asinh_of_sums(h.value, matrix, peaks[i], scheme)
        elif layer.activation == "exp":
            h = _exponents(h, matrix, scheme)
            h = h if i + 1 in cliffs else exponentials.exp(h.value, peaks[i], scheme)
        elif layer.activation == "linear":
            bits = scheme.wide if i + 1 == len(network.layers) else scheme.activation_bits
            h = _sums(h, matrix, scheme, sum_exponent(peaks[i]), bits)
        else:
            name, bits = layer.activation, scheme.activation_bits
            curve = table(name, ACTIVATIONS[name], sum_exponent(peaks[i]), scheme.wide, bits)
            z = _sums(h, matrix, scheme, curve.exponent, scheme.wide)
            h = Fixed(curve.function(z.value, "each"), curve.fraction)
        h.value.named(f"a{i + 1}")
    return h


def _exponents(h: Fixed, matrix: Array, scheme: Scheme) -> Fixed:
    """The sums of a layer of exponentials, whose range does not depend on the data."""
    exponent, fraction = exponent_for(Exp.top), exponentials.fraction_of_exponents(scheme)
    z = _sums(h, matrix, scheme, exponent, fraction + 1 + exponent)
    return replace(z, value=apply("minimum", z.value, round(Exp.top * 2**fraction)))


def emulate(stack: Stack, n: Array, scheme: Scheme) -> Array:
    """One stack's normalized outputs in fixed point, at the normalized rows n."""
    fraction, h = input_fraction(np.abs(n), scheme), argument("x", n.shape[1], largest(scheme.activation_bits))
    out = _stack(stack, Fixed(h, fraction), scheme)
    return np.ldexp(Function("stack", h, {"y": out.value}).run(np.rint(np.ldexp(n, fraction)))[0], -out.fraction)


def emulate_head(head: Head, n: Array, scheme: Scheme) -> Array:
    """The same for a head of stacks, whose warps are taken as exact."""
    outputs = []
    for stack in stacks_of(head):
        network, rates = stack.network.unwarped()
        outputs.append(emulate(replace(stack, network=network), warp(n, rates), scheme))
    return np.average(outputs, axis=0, weights=head.weights)


@dataclass(frozen=True)
class _Affine:
    """Real numbers, as value * unit + shift."""

    value: Value
    unit: Array
    shift: Array

    @classmethod
    def of(cls, n: Fixed, ending: Transform, members: int = 1) -> "_Affine":
        value = n.value
        if ending.limits is not None:
            limits = np.clip(np.rint(np.ldexp(ending.limits * members, n.fraction)), -value.peak, value.peak)
            value = clip(value, *(constant(end, "limits", "i") for end in limits))
        return cls(value, np.ldexp(ending.normalizer.scale, -n.fraction) / members, ending.normalizer.shift)

    def __getitem__(self, entries: Array) -> "_Affine":
        return _Affine(self.value[entries], self.unit[entries], self.shift[entries])

    @property
    def reach(self) -> Array:
        return self.value.peak * np.abs(self.unit) + np.abs(self.shift)

    def to(self, fraction: Array | int, limit: int, offset: Array | float = 0.0) -> Value:
        return scaled(self.value, np.ldexp(self.unit, fraction), np.ldexp(self.shift - offset, fraction), limit)


def _normalized(start: Transform, rates: Array, q: Value, ports: Ports, scheme: Scheme) -> Fixed:
    """A stack's inputs after its warp."""
    places, reach = ports.places(start), input_reach(start, ports, rates)
    unit = np.ldexp(1 / start.normalizer.scale, -ports.all("fraction")[places])
    n = _Affine(q[places], unit, start.normalizer.transform(ports.all("offset")[places]))
    if rates.any():
        straight = input_reach(start, ports, 0 * rates)
        exponent = exponent_for(HEADROOM * max(straight.max(), reach.max()))
        fraction = WARP_BITS - 1 - exponent
        value = warped(n.to(fraction, largest(WARP_BITS)), exponent, rates, straight, scheme.activation_bits)
        n = _Affine(value, np.full(len(start), 2.0**-fraction), np.zeros(len(start)))
    fraction = input_fraction(reach, scheme)
    return Fixed(n.to(fraction, largest(scheme.activation_bits)), fraction)


def _head(name: str, head: Head, q: Value, ports: Ports, scheme: Scheme) -> _Affine:
    if not len(head.inputs):
        fixed = head.outputs.normalizer.inverse(head.outputs.limited(constant_outputs(head)))[0]
        return _Affine(rows(np.zeros(len(fixed), dtype=int), q), np.zeros(len(fixed)), fixed)
    members, by_rates = [], {}
    for k, stack in enumerate(stacks_of(head)):
        network, rates = stack.network.unwarped()
        if rates.tobytes() not in by_rates:
            by_rates[rates.tobytes()] = _normalized(head.inputs, rates, q, ports, scheme)
        n = by_rates[rates.tobytes()]
        h = argument("x", n.value.width, n.value.peak)
        out = _stack(replace(stack, network=network), Fixed(h, n.fraction), scheme)
        function = Function(f"{name}_stack{k}", h, {"y": out.value}, str(network))
        members.append(Fixed(function(n.value.named(f"{name}_inputs")), out.fraction))
    common = min(member.fraction for member in members)
    values = [shifted(member.value, member.fraction - common) for member in members]
    shares = np.rint(head.weights * 2**scheme.activation_bits).astype(int).tolist()
    if len(set(shares)) == 1:
        return _Affine.of(Fixed(reduce(Value.__add__, values), common), head.outputs, len(members))
    parts = [shifted(value * share, scheme.activation_bits) for value, share in zip(values, shares)]
    return _Affine.of(Fixed(reduce(Value.__add__, parts), common), head.outputs)


def _to_ports(t: _Affine, ending: Transform, ports: Ports) -> tuple[Array, Value]:
    places = ports.places(ending)
    fractions = ports.all("fraction")[places]
    q, signs = t.to(fractions, MOST, ports.all("offset")[places]), np.array([m == Sign() for m in ending.maps])
    q = apply("maximum", q, floors) if (floors := ports.floors[places]).max() > -MOST else q
    if signs.any():
        one = 2 ** int(fractions[signs][0])
        q = where(constant(signs, "signs"), where(q < 0, -one, one), q)
    return places, q


def _values(model: Model, heads: list[_Affine], ports: Ports, scheme: Scheme) -> Value:
    count, parts, coefficients = len(model.outputs), [], []
    for head, t in zip(model.heads, heads):
        own = head.outputs.columns < count
        if own.any():
            parts.append(_to_ports(t[own], head.outputs.select(np.flatnonzero(own)), ports))
        if not own.all():
            coefficients.append((head.outputs.columns[~own] - count, t[~own]))
    if model.field is not None:
        bits, basis = scheme.activation_bits, model.field.basis.T
        fraction = bits - 1 - exponent_for(max(t.reach.max() for _, t in coefficients))
        c = gather([(slots, t.to(fraction, largest(bits))) for slots, t in coefficients]).named("coefficients")
        exponent = exponent_for(np.sum([np.abs(basis[:, slots]) @ t.reach for slots, t in coefficients], 0).max())
        n = _sums(Fixed(c, fraction), np.column_stack([basis, np.zeros(len(basis))]), scheme, exponent, scheme.wide)
        parts.append(_to_ports(_Affine.of(n, model.field.outputs), model.field.outputs, ports))
    return gather(parts)


def _probabilities(model: Model, heads: list[_Affine], ports: Ports, scheme: Scheme) -> Value:
    fraction, one = exponentials.fraction_of_exponents(scheme), ports.each[0].fraction
    logits = gather([(head.outputs.columns, t.to(fraction, 2**60)) for head, t in zip(model.heads, heads)])
    weights = exponentials.relative(logits.named("logits"), logits.across("max"), scheme).value
    return clip((weights << one) // weights.across("sum"), 0, 2**one)


def describe(model: Model, scheme: Scheme, inputs: Ports, outputs: Ports) -> Function:
    """The whole of a `levelled` model, from codes to codes. Results: y, and the flags of the ports on either side."""
    x = argument("x", len(inputs), MOST)
    q, inputs_outside, void = inputs.checked(x)
    for boundary in model.region:
        flags = beyond(boundary, q, inputs) & constant(
            np.isin(inputs.all("column"), boundary.inputs.columns), "bounded"
        )
        inputs_outside = inputs_outside | flags.named("beyond")
        void = void | (flags & inputs.under(*GIVE_NAN))
    heads = [_head(f"head{i}", head, q.named("inputs"), inputs, scheme) for i, head in enumerate(model.heads)]
    ending = _values if model.classes is None else _probabilities
    raw = where(void.across("any").named("lost"), NAN, ending(model, heads, outputs, scheme)).named("raw")
    y, outputs_outside, void = outputs.checked(raw)
    results = {"y": where(void, NAN, y), "inputs_outside": inputs_outside, "outputs_outside": outputs_outside}
    return Function("evaluate", x, results)
