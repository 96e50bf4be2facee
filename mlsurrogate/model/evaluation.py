"""How a model turns physical inputs into outputs, as a graph. The library and every export of floats run this.

1. The inputs are mapped and normalized, each distinct entry once however many heads read it.
2. Each head gives the weighted sum of its members, and undoes its output normalizers and maps.
3. The results fill the head's slots. With m outputs, slot j < m is output j, and slot m + i is the field's coefficient
   i. Two heads that share a slot multiply: one gives the magnitude and the other the sign.
4. The field, if there is one, fills its outputs from the coefficients. A head on one of those gives its sign.
5. A classifier's outputs pass through softmax. A regressor's are moved onto any relations that they have to keep.

policies.py wraps these steps.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.maps import Direct
from ..graph import (
    Formula,
    Function,
    Value,
    argument,
    by_map,
    chained,
    dense,
    function,
    gather,
    gradients,
    jacobian,
    join,
    normalized,
    physical,
    rows,
    scattered,
    substituted,
    transposed,
)
from .members import Member
from .parts import Head
from .structure import Structure


class Evaluation:
    """The values of a model's graph at the physical inputs p, with no policy on either side.

    formulas: if given, each member becomes a function of its own, with these in place of the activations they name.
    """

    def __init__(self, model: Structure, p: Value, formulas: Mapping[str, Formula] | None = None) -> None:
        self.model = model
        self.p = p
        self._formulas = formulas
        self._entries, self._places = _distinct_entries(model)
        self._read = p[self._entries.columns]
        self._mapped = by_map(self._entries.maps, self._read, "forward")
        self._normalized = normalized(self._entries, self._mapped) if len(self._entries) else self._mapped
        self.inputs = [self._normalized[own] for own in self._places]  # of each head
        self.means = [self._mean(i, head) for i, head in enumerate(model.heads)]  # normalized
        self.centre = join(self.means)
        self.outputs = wired(model, physical(model.tail, self.centre).named("values"))
        if model.relations is not None:
            self.outputs = model.relations.restored(self.outputs)

    def at(self, i: int, graph: Callable[[Value], Value]) -> Value:
        """A graph at the normalized inputs of head i. Writers have no empty values, so without any it is a constant."""
        if self.inputs[i].width:
            return graph(self.inputs[i])
        return rows(function("constant", self.inputs[i], graph).run(np.empty((1, 0)))[0], self.p)

    def _mean(self, i: int, head: Head) -> Value:
        if self._formulas is None or not len(head.inputs):
            return self.at(i, head.mixture.mean)
        calls = [self._as_function(f"head{i}_{member.kind}{k}", member) for k, member in enumerate(head.members)]
        return head.mixture.weighed([call(self.inputs[i]) for call in calls]).named(f"head{i}")

    def _as_function(self, name: str, member: Member) -> Function:
        n = argument("n", member.inputs)
        return Function(name, n, {"y": substituted(member.mean(n), self._formulas or {})}, str(member))

    def results(self) -> dict[str, Value]:
        """What the policies need: the outputs as `raw`, the inputs, those under a map, and the region's depths."""
        results = {"raw": self.outputs, "inputs": self.p}
        under_map = np.flatnonzero([not isinstance(m, Direct) for m in self._entries.maps])
        if under_map.size:
            results["mapped"] = self._mapped[under_map]
        return results | {f"boundary{i}": boundary.depth(self.p) for i, boundary in enumerate(self.model.region)}

    def jacobian(self) -> Value:
        """The slopes (m, d) of the outputs, in row-major order.

        A model is narrowest at its heads' means. Each head is swept by itself, so the cost does not grow with the
        product of inputs and outputs, and an infinite slope of a map stays with the heads that read it.
        """
        known = {}
        count = self.p.width
        if not len(self._entries):
            return rows(np.zeros(self.outputs.width * count), self.p)
        (rates,) = gradients(self._normalized.across("sum"), [self._read])  # each entry depends on one column
        for head, own, n, mean in zip(self.model.heads, self._places, self.inputs, self.means):
            if n.width:
                by_entries = transposed(jacobian(mean, n), n.width) * rates[own.repeat(mean.width)]
                known[mean] = transposed(scattered(by_entries, head.inputs.columns, count, mean.width), mean.width)
        return chained(self.outputs, known)


def _distinct_entries(model: Structure) -> tuple[Transform, list[Array]]:
    """The entries that the heads read, sorted by kind of map; and the places of each head's among them."""
    every = Transform.joined([head.inputs for head in model.heads])
    keys = list(
        zip(every.columns.tolist(), every.maps, every.normalizer.shift.tolist(), every.normalizer.scale.tolist())
    )
    found = {key: i for i, key in enumerate(keys)}
    place = {key: i for i, key in enumerate(sorted(found, key=lambda key: (key[1].name, key[0])))}
    ends = np.cumsum([len(head.inputs) for head in model.heads])
    places = np.split(np.array([place[key] for key in keys], dtype=int), ends[:-1])
    return every.select(np.array([found[key] for key in place], dtype=int)), places


def wired(model: Structure, values: Value) -> Value:
    """The outputs, from the physical values of the model's `tail`."""
    _, signs, coefficients = model.wiring
    y = placed(model, values, None if model.field is None else field_values(model, values[coefficients]))
    if signs.size:
        y = multiplied(y, model.tail.columns[signs], values[signs])
    return y if model.classes is None else _softmax(y.named("logits"))


def field_values(model: Structure, coefficients: Value, shift: Any = 0.0) -> Value:
    """The physical outputs of the field, after its normalized ones have been shifted."""
    field: Any = model.field
    return physical(field.outputs, dense(coefficients, field.basis.T).named("field") + shift)


def placed(model: Structure, values: Value, of_field: Value | None) -> Value:
    """One entry an output, before any signs: from values for the model's `tail`, and values for the field."""
    direct = model.wiring[0]
    parts = [(model.tail.columns[direct], values[direct])]
    if model.field is not None and of_field is not None:
        parts.append((model.field.outputs.columns, of_field))
    return gather(parts)


def multiplied(y: Value, places: Array, factors: Value) -> Value:
    """y with some of its entries multiplied: magnitudes by their signs."""
    return replaced(y, places, y[places] * factors)


def replaced(y: Value, places: Array, values: Value) -> Value:
    """y with other values in these places."""
    rest = np.setdiff1d(np.arange(y.width), places)
    return gather([(places, values), (rest, y[rest])])


def _softmax(logits: Any) -> Value:
    weights = np.exp(logits - logits.across("max").as_held())
    return weights / weights.across("sum")
