"""What a built surrogate holds, and its outputs computed plainly.

A row passes these steps, here and in every export:

1. Each input's policy acts. If an input is then not finite, or a map has no finite value for it, the
   row is NaN.
2. Each head fills its slots. With m outputs, slot j < m is output j, and slot m + i is the field's coefficient i.
   Two heads that share a slot multiply: one gives the magnitude and the other the sign.
3. The field, if there is one, fills its outputs from the coefficients. A head on one of those gives its sign.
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
from ..core.maps import Sign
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
        """Entries of `tail`: those that fill an output, the signs that multiply one, and the coefficients."""
        signs_last = np.argsort([isinstance(m, Sign) for m in self.tail.maps], kind="stable")
        slots, places = np.unique(self.tail.columns[signs_last], return_index=True)
        first, is_output = signs_last[places], slots < len(self.outputs)
        fills = first[is_output & ~np.isin(slots, [] if self.field is None else self.field.outputs.columns)]
        return fills, np.setdiff1d(np.arange(len(self.tail)), [*fills, *first[~is_output]]), first[~is_output]

    def serves_field(self, head: Head) -> bool:
        return bool(head.outputs.columns[0] >= len(self.outputs))

    def plainly(self, p: Array) -> Array:
        """The outputs (n, m) before their policies, for any inputs (n, d) after theirs."""
        with np.errstate(all="ignore"):
            read = [head.inputs.forward(p) for head in self.heads]
            means = [head.mixture(n) for head, n in zip(self.heads, read)]
            raw = self.combine(self.tail.inverse(np.hstack(means)))
            raw[self.lost(p, read)] = np.nan
        return raw

    def lost(self, p: Array, read: list[Array]) -> Array:
        """The rows that step 1 makes NaN, given what each head read from them."""
        return ~np.all([np.isfinite(values).all(axis=1) for values in (p, *read)], axis=0)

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

    def field_variance(self, p: Array) -> Array:
        """The variance (n, outputs served) that the doubt of its coefficients puts on the normalized field."""
        basis = np.empty((0, 0)) if self.field is None else self.field.basis
        variance = np.zeros((len(p), len(basis)))
        for head in filter(self.serves_field, self.heads):
            doubt = head.mixture.moments(head.inputs.forward(p))[1]
            variance[:, head.outputs.columns - len(self.outputs)] = doubt * head.outputs.normalizer.scale**2
        return variance @ basis**2
