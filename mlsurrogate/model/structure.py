"""What a built surrogate holds. evaluation.py says how its parts give outputs."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..core import Ranges, Transform
from ..core.arrays import Array
from ..core.maps import Sign
from .parts import Coordinates, Field, Head
from .region import Boundary
from .relations import Relations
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
    region: tuple[Boundary, ...] = ()  # a row outside any of these is flagged
    relations: Relations | None = None  # among the outputs
    coordinates: Coordinates | None = None
    source: Any = None  # the pointwise model whose heads these are, spread over the points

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
        first = signs_last[places]
        is_output = slots < len(self.outputs)
        fills = first[is_output & ~np.isin(slots, [] if self.field is None else self.field.outputs.columns)]
        return fills, np.setdiff1d(np.arange(len(self.tail)), [*fills, *first[~is_output]]), first[~is_output]

    @property
    def connected(self) -> set[int]:
        """The inputs that some head reads."""
        return {j for head in self.heads for j in head.inputs.columns.tolist()}

    def serves_field(self, head: Head) -> bool:
        return bool(head.outputs.columns[0] >= len(self.outputs))
