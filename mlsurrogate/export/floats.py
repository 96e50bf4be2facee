"""The steps of `Model.predict` as a graph of floats. Every floating-point export is written from it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from ..core import Ranges, Transform
from ..core.arrays import Array
from ..core.maps import Direct, Map
from ..graph import (
    Formula,
    Function,
    Links,
    Value,
    apply,
    argument,
    constant,
    dense,
    function,
    gather,
    join,
    ordered,
    rows,
    where,
)
from ..model import Head, Model

GIVE_NAN = ("nan", "raise")  # the policies that leave no value outside a range, since a graph cannot raise

# tanh z = z P(z^2) / Q(z^2) within 2.2e-8 up to |z| = 9, beyond which a float holds only 1. A minimax fit.
_P = (1.34196354e-08, 2.06611292e-05, 0.00349898802, 0.133839735, 1.0)
_Q = (7.80465341e-07, 0.000329102516, 0.0258901758, 0.46717295, 1.0)


def _rational_tanh(z: Value) -> Value:
    s = z * z
    above, below = (reduce(lambda total, c: total * s + c, terms[2:], s * terms[0] + terms[1]) for terms in (_P, _Q))
    return z * above / below


_TANH = function("tanh", argument("z", 1), _rational_tanh, "tanh, for -9 to 9")


def _quick_tanh(z: Value) -> Value:
    # Each limit has a loop of its own. In one loop they become branches, and compilers then do not vectorize it.
    return _TANH(apply("minimum", apply("maximum", z, -9.0).named("raised"), 9.0).named("limited"), "each")


# As accurate as a float can show, and several times quicker than the C library.
QUICK: dict[str, Formula] = {"tanh": _quick_tanh, "sigmoid": lambda z: _quick_tanh(z * 0.5) * 0.5 + 0.5}


def by_map(maps: tuple[Map, ...], value: Value, direction: str) -> Value:
    """Send each column through the `forward` or `inverse` of its map."""
    places: dict[Map, list[int]] = {}
    for i, m in enumerate(maps):
        places.setdefault(m, []).append(i)
    parts = [(np.array(found), getattr(m, direction)(value[found])) for m, found in places.items()]
    return value if set(maps) == {Direct()} else gather(parts)


def _normalized(transform: Transform, p: Value) -> Value:
    t, normalizer = by_map(transform.maps, p[transform.columns], "forward"), transform.normalizer
    return ((t - constant(normalizer.shift, "shift")) / constant(normalizer.scale, "scale")).named("normalized")


def _physical(transform: Transform, n: Value) -> Value:
    t = n * constant(transform.normalizer.scale, "scale") + constant(transform.normalizer.shift, "shift")
    return by_map(transform.maps, t.named("transformed"), "inverse")


def constant_outputs(head: Head) -> Array:
    """The normalized outputs (1, k) of a head that reads no input."""
    return head.mixture(np.empty((1, 0)))


def substituted(result: Value, formulas: Mapping[str, Formula]) -> Value:
    """The same graph with these formulas in place of the functions that they name."""
    new: dict[Value, Value] = {}
    for node in ordered([result]):
        args, name = [new[arg] for arg in node.args], node.data.name if node.op == "each" else node.op
        same = Value(node.op, args, node.width, node.kind, node.data, node.peak) if args else node
        new[node] = (formulas[name](*args) if name in formulas else same).named(node.name)
    return new[result]


def _head(name: str, head: Head, p: Value, formulas: Mapping[str, Formula]) -> Value:
    if not len(head.inputs):
        return rows(head.outputs.inverse(constant_outputs(head))[0], p)

    def body(x: Value) -> Value:
        n = _normalized(head.inputs, x)
        means = [
            function(f"{name}_{member.kind}{k}", n, lambda h: substituted(member.mean(h), formulas), str(member))(n)  # noqa: B023
            for k, member in enumerate(head.members)
        ]
        mean = reduce(Value.__add__, (value * weight for value, weight in zip(means, head.weights)))
        return where(apply("isfinite", n).across("all"), _physical(head.outputs, mean), np.nan)

    return function(name, p, body, "Physical inputs to physical values: maps, scaling, the members' mean, and back")(p)


def _softmax(logits: Value) -> Value:
    weights = apply("exp", logits - logits.across("max"))
    return weights / weights.across("sum")


def multiplied(y: Value, places: Array, factors: Value) -> Value:
    """y with some of its entries multiplied: magnitudes by their signs."""
    rest = np.setdiff1d(np.arange(y.width), places)
    return gather([(places, y[places] * factors), (rest, y[rest])])


def _combined(model: Model, values: Value) -> Value:
    first, factors, coefficients = model.wiring
    slots, parts = model.tail.columns, [(model.tail.columns[first], values[first])]
    if model.field is not None:
        basis = model.field.basis.T
        n = dense(values[coefficients], Links(basis), np.zeros(len(basis))).named("field")
        parts.append((model.field.outputs.columns, _physical(model.field.outputs, n)))
    y = gather(parts)
    if factors.size:
        y = multiplied(y, slots[factors], values[factors])
    return y if model.classes is None else _softmax(y.named("logits"))


def outside(ranges: Ranges, p: Value) -> Value:
    low, high = _limits(ranges)
    return (~((p >= low) & (p <= high))).named(f"{ranges.side}s_outside")


def _limits(ranges: Ranges) -> tuple[Value, Value]:
    return constant(ranges.low, f"{ranges.side}_low"), constant(ranges.high, f"{ranges.side}_high")


def clipped(ranges: Ranges, p: Value) -> Value:
    return where(constant(ranges.policies == "clip", "clips"), apply("clip", p, *_limits(ranges)), p)


def _limited(ranges: Ranges, p: Value, flags: Value) -> Value:
    return where(flags & constant(np.isin(ranges.policies, GIVE_NAN), "gives_nan"), np.nan, clipped(ranges, p))


def describe(model: Model, formulas: Mapping[str, Formula] | None = None) -> Function:
    """The whole model. `formulas` replaces activations by name.

    Results: y; raw, which is y before the outputs' policies; and the flags inputs_outside and outputs_outside.
    """
    x = argument("x", len(model.inputs))
    inputs_outside = outside(model.inputs, x)
    p = _limited(model.inputs, x, inputs_outside).named("inputs")
    values = join(_head(f"head{i}", head, p, formulas or {}) for i, head in enumerate(model.heads)).named("values")
    whole = (apply("isfinite", p).across("all") & ~apply("isnan", values).across("any")).named("whole")
    raw = where(whole, _combined(model, values), np.nan).named("raw")
    outputs_outside = outside(model.outputs, raw)
    y = _limited(model.outputs, raw, outputs_outside).named("y")
    results = {"y": y, "raw": raw, "inputs_outside": inputs_outside, "outputs_outside": outputs_outside}
    return Function("evaluate", x, results)


def with_status(whole: Function) -> Function:
    """The outputs, and a status: 1 if an input is flagged, plus 2 if an output is."""
    inputs, outputs = (whole.results[f"{side}_outside"].across("any") for side in ("inputs", "outputs"))
    return replace(
        whole, name="predict", results={"y": whole.result, "status": where(inputs, 1, 0) + where(outputs, 2, 0)}
    )
