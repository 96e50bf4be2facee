"""What a built surrogate holds, and its outputs computed plainly.

A row passes these steps, here and in every export:

1. Each input's policy acts. If an input is then not finite, or a map has no finite value for it, the row is NaN.
2. Each head fills its slots. With m outputs, slot j < m is output j, and slot m + i is the field's coefficient i.
   Two heads that share a slot multiply: one gives the magnitude and the other the sign.
3. The field, if there is one, fills its outputs from the coefficients.
4. A classifier's outputs pass through softmax.
5. Each output's policy acts.

The policies are left to `Model`.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..core import Ranges, Transform, softmax
from ..core.arrays import Array
from .parts import Field, Head
from .report import Report


@dataclass(frozen=True, eq=False)
class Structure:
    """Ranges and heads, and how the heads' slots become outputs."""

    inputs: Ranges
    outputs: Ranges
    heads: tuple[Head, ...]
    report: Report
    field: Field | None = None
    classes: Array | None = None  # a classifier's labels, in the order of the outputs
    flat: bool = False  # whether the training targets were 1-D: one output, or labels

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # without what is cached

    @property
    def n_links(self) -> int:
        return sum(head.n_links for head in self.heads)

    @cached_property
    def tail(self) -> Transform:
        """The output transforms of all heads, joined in order."""
        return Transform.joined([head.outputs for head in self.heads])

    @cached_property
    def wiring(self) -> tuple[Array, Array, Array]:
        """Entries of `tail`: those that first fill an output, those that multiply one, and the coefficients."""
        slots, first = np.unique(self.tail.columns, return_index=True)
        is_output = slots < len(self.outputs)
        return first[is_output], np.setdiff1d(np.arange(len(self.tail)), first), first[~is_output]

    def serves_field(self, head: Head) -> bool:
        return bool(head.outputs.columns[0] >= len(self.outputs))

    def plainly(self, p: Array) -> Array:
        """The outputs (n, m) before their policies, for any inputs (n, d) after theirs."""
        lost, means = ~np.isfinite(p).all(axis=1), []
        with np.errstate(all="ignore"):
            for head in self.heads:
                n = head.inputs.forward(p)
                lost |= ~np.isfinite(n).all(axis=1)
                means.append(sum(stack.network(n) for stack in head.stacks) / len(head.stacks))
            raw = self.combine(self.tail.inverse(np.hstack(means)))
        raw[lost] = np.nan
        return raw

    def combine(self, values: Array) -> Array:
        """The outputs (n, m) before their policies, from the physical values (n, len(tail)) of the heads."""
        first, factors, coefficients = self.wiring
        y = np.empty((len(values), len(self.outputs)))
        y[:, self.tail.columns[first]] = values[:, first]
        if self.field is not None:
            y[:, self.field.outputs.columns] = self.field.outputs.inverse(values[:, coefficients] @ self.field.basis)
        if factors.size:
            y[:, self.tail.columns[factors]] *= values[:, factors]
        return y if self.classes is None else softmax(y)

    def field_moments(self, p: Array) -> tuple[Array, Array]:
        """The normalized field (n, outputs served), and the variance that its coefficients' doubt puts on it."""
        basis = np.empty((0, 0)) if self.field is None else self.field.basis
        values, variance = np.zeros((2, len(p), len(basis)))
        for head in filter(self.serves_field, self.heads):
            (mean, doubt), own = head.moments(head.inputs.forward(p)), head.outputs.columns - len(self.outputs)
            values[:, own], variance[:, own] = head.outputs.inverse(mean), doubt * head.outputs.normalizer.scale**2
        return values @ basis, variance @ basis**2

    def field_doubt(self, p: Array) -> Array:
        return self.field_moments(p)[1]
