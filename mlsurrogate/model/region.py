"""Where, within the ranges of its inputs, a model has no runs to go by."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.kinds import Encoding
from ..graph import Value, argument, by_map, dense, function, normalized

FEW_COORDINATES = 64  # of all centres together, up to which differences are as quick as one product
MOST_LOSS = 1e-4  # of a squared radius, that rounding may cost where the square of a difference is expanded


@dataclass(frozen=True, eq=False)
class Boundary:
    """Closed balls around `centres`, in the coordinates u = projection @ inputs.forward(row).

    A row is outside if it lies in none of the balls or, with `excludes`, in any. All columns of `inputs` are then
    flagged, and their policies act. Inputs under `clip` are clipped first.
    """

    inputs: Transform
    projection: Array  # (k, len(inputs))
    centres: Array  # (c, k)
    radii: Array  # (c,)
    excludes: bool
    reason: str  # ends the sentence "This row lies ...", as in "between the only two levels that were run"
    rounding: float = 2.0**-52  # of the floats in which it is evaluated

    def __post_init__(self) -> None:
        count, axes = len(self.radii), len(self.projection)
        fits = self.centres.shape == (count, axes) and self.projection.shape == (axes, len(self.inputs))
        if not (fits and self.centres.size and self.projection.size and self.radii.min() >= 0):
            raise ValueError(f"the projection, centres and radii of the boundary {self.reason!r} do not fit")

    @property
    def is_relation(self) -> bool:
        """Whether it is a slab around a linear relation among its inputs."""
        return not self.excludes and len(self.radii) == 1 and len(self.projection) < len(self.inputs)

    @property
    def is_between_levels(self) -> bool:
        """Whether it excludes what lies between two levels of each of its inputs, at 0 and 1 when normalized."""
        return self.excludes and len(self.radii) == 1 and bool((self.centres == 0.5).all())

    @property
    def marks_failures(self) -> bool:
        """Whether it excludes places where runs failed."""
        return self.excludes and not self.is_between_levels

    @property
    def is_exact(self) -> bool:
        """Whether it only holds inputs to the values that they can take: levels, or whole numbers."""
        return not self.excludes and not self.radii.any()

    def moved(self, p: Array, targets: Array, free: Array | bool = True) -> Array:
        """The physical rows p, taken the shortest way to these coordinates, or as near as they get.

        Only the `free` entries move, and never those of a category's indicators or an angle's sine and cosine.
        """
        entries = np.flatnonzero(np.array([not isinstance(m, Encoding) for m in self.inputs.maps]) & free)
        moving, p = self.inputs.select(entries), p.copy()
        if entries.size:
            with np.errstate(all="ignore"):
                way = targets - self.inputs.forward(p) @ self.projection.T
                steps = way @ np.linalg.pinv(self.projection[:, entries], rcond=1e-9).T
                p[:, moving.columns] = moving.inverse(moving.forward(p) + steps)
        return p

    def depth(self, p: Value) -> Value:
        """How deep physical rows lie in any ball: the most by which a squared radius exceeds the squared distance."""
        n = normalized(self.inputs, by_map(self.inputs.maps, p[self.inputs.columns], "forward"))
        u: Any = dense(n, self.projection)
        if len(self.centres) == 1:
            return self.radii**2 - np.square(u - self.centres[0]).across("sum")
        squares = (self.centres**2).sum(axis=1)
        if self.centres.size <= FEW_COORDINATES or self.rounding * squares.max() >= MOST_LOSS * self.radii.min() ** 2:
            distances = reduce(add, (np.square(u[k] - along) for k, along in enumerate(self.centres.T)))
            return (self.radii**2 - distances).across("max")
        return dense(u, 2 * self.centres, self.radii**2 - squares).across("max") - np.square(u).across("sum")

    @property
    def depths_inside(self) -> tuple[float, float]:
        """The lowest and highest `depth` of a row that is not outside."""
        return (-np.inf, -np.finfo(float).tiny) if self.excludes else (0.0, np.inf)

    def outside(self, depth: Any) -> Any:
        """Whether each row (rows, 1) is outside, from its `depth` in an array or a graph."""
        within = depth >= 0.0
        return within if self.excludes else ~within

    def beyond(self, p: Array) -> Array:
        """Whether each of the physical rows p is outside."""
        return self.outside(function("depth", argument("p", p.shape[1]), self.depth).run_in_blocks(p))[:, 0]

    def columns(self, inputs: int) -> Array:
        """Which of a model's inputs it flags."""
        return np.isin(np.arange(inputs), self.inputs.columns)

    def allowing_for(self, rounding: float, low: Array, high: Array) -> "Boundary":
        """With radii that still hold the same rows, between `low` and `high`, if those have this relative error."""
        ends = np.array([low, high])
        with np.errstate(all="ignore"):
            own = ends[:, self.inputs.columns]
            sizes = np.abs(self.inputs.mapped(ends) / self.inputs.normalizer.scale) + np.abs(
                own * self.inputs.slope(own)
            )
        slack = np.abs(self.projection) @ np.nan_to_num(sizes, posinf=0.0).max(axis=0)
        return replace(self, radii=self.radii + 2 * rounding * np.linalg.norm(slack), rounding=rounding)
