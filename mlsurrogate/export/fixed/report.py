"""What fixed point costs in accuracy and in memory."""

from dataclasses import dataclass

from ...core.arrays import Array
from ...graph import Function
from ..c_code import CWriter
from ..floats import with_status
from ..precision import Errors
from .formats import Scheme

PARTS = {"weights": "weights", "formats": "formats", "links": "links", "biases": "biases", "table": "tables"}


@dataclass(frozen=True, eq=False)
class QuantizedReport:
    """What fixed point costs in accuracy and in memory."""

    scheme: Scheme
    corrected: bool  # whether the weights were refitted to make up for their rounding
    rows_given: bool
    loss: Errors  # against the float model
    error: Array | None  # against y, if it was given; a classifier's is its share of wrong labels
    changed: float | None  # the share of rows to which a classifier gives another label than the float model
    sizes: dict[str, int]  # the bytes of the arrays in the C, by what they hold
    taught: int = 0  # the heads in whose place stands a small stack that they taught

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    def __repr__(self) -> str:
        scheme = self.scheme
        how = "corrected" if self.corrected else "rounded"
        rows = "the rows given" if self.rows_given else "rows across the training ranges"
        lines = [
            f"{scheme.bits}-bit weights, {how}, with a format per {scheme.granularity}; "
            f"{scheme.activation_bits}-bit activations.",
            f"{self.bytes} bytes: {', '.join(f'{size} {part}' for part, size in self.sizes.items() if size)}.",
            f"Against the float model, on {rows}:\n{self.loss}",
        ]
        if self.taught:
            lines.append(f"A small stack stands in for {self.taught} head(s); the loss includes what it misses.")
        if self.changed is not None:
            lines.append(f"{self.changed:.2%} of the labels change.")
        if self.error is not None:
            lines.append(f"The error against y is {self.error.max():.2e}{' at worst' * (len(self.error) > 1)}.")
        return "\n".join(lines)


def array_sizes(graph: Function) -> dict[str, int]:
    """The bytes of the arrays that the C of this graph holds, by part."""
    writer = CWriter("model")
    writer.add(with_status(graph))
    by_role = writer.sizes()
    sizes = {part: by_role.pop(role, 0) for role, part in PARTS.items()}
    return {**sizes, "scales and ranges": by_role.total()}
