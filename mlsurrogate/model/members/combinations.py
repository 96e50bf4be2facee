"""Members that are made of others."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...graph import Value
from .base import Member, Stored


@dataclass(frozen=True, eq=False)
class _Combination(Member):
    parts: tuple[Member, ...]

    @property
    def reads(self) -> Array:
        return np.any([part.reads for part in self.parts], axis=0)

    @property
    def outputs(self) -> int:
        return self.parts[0].outputs

    @property
    def n_links(self) -> int:
        return sum(part.n_links for part in self.parts)


@dataclass(frozen=True, eq=False)
class Sum(_Combination):
    """Members that add up, each fitted to the residual of those before it. Their errors count as independent."""

    kind: ClassVar[str] = "sum"

    def __str__(self) -> str:
        return f"sum({', '.join(map(str, self.parts))})"

    def mean(self, n: Value) -> Value:
        return reduce(add, (part.mean(n) for part in self.parts))

    def variance(self, n: Value) -> Value:
        return reduce(add, (part.variance(n) for part in self.parts))

    def deviations(self, n: Array) -> Array:
        return np.concatenate([part.deviations(n) for part in self.parts], axis=2)

    def stored(self) -> dict[str, Any]:
        return {"parts": self.parts}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Sum":
        return cls(stored.members("parts", inputs, outputs))


@dataclass(frozen=True, eq=False)
class Mixture(_Combination):
    """An ensemble: the weighted mean of members. Its variance is that within them plus that between them."""

    kind: ClassVar[str] = "mixture"
    weights: Array

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.parts) or min(self.weights) < 0 or not abs(sum(self.weights) - 1) < 1e-9:
            raise ValueError(
                f"{len(self.parts)} members need as many weights of 0 or more that sum to 1, not {self.weights}"
            )

    def __str__(self) -> str:
        counts = Counter(map(str, self.parts))
        return " + ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())

    def weighed(self, values: list[Value]) -> Value:
        """The weighted sum of one value a member."""
        return reduce(add, (value * weight for value, weight in zip(values, self.weights)))

    def mean(self, n: Value) -> Value:
        return self.weighed([part.mean(n) for part in self.parts])

    def variance(self, n: Value) -> Value:
        within = self.weighed([part.variance(n) for part in self.parts])
        if len(self.parts) == 1:
            return within
        means = [part.mean(n) for part in self.parts]
        centre = self.weighed(means)
        return within + self.weighed([np.square(mean - centre) for mean in means])

    def deviations(self, n: Array) -> Array:
        means = [part(n) for part in self.parts]
        roots = np.sqrt(self.weights)
        centre = np.average(means, axis=0, weights=self.weights)
        within = [part.deviations(n) * root for part, root in zip(self.parts, roots)]
        between = [(mean - centre)[..., None] * root for mean, root in zip(means, roots)]
        return np.concatenate(within + between, axis=2)

    def stored(self) -> dict[str, Any]:
        return {"parts": self.parts, "weights": np.asarray(self.weights).tolist()}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Mixture":
        return cls(stored.members("parts", inputs, outputs), stored.array("weights"))
