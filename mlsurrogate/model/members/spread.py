"""A member of inputs and coordinates, at fixed points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...graph import Function, Value, argument, gather, rows, spread
from .base import Member, Stored

SAMPLED_POINTS = 32


@dataclass(frozen=True, eq=False)
class Spread(Member):
    """Gives the member's first output at every point, then its second, and so on."""

    kind: ClassVar[str] = "spread"
    member: Member
    is_coordinate: Array  # for each of that member's entries; the others are the head's
    points: Array  # (k, entries that are coordinates), normalized

    @property
    def reads(self) -> Array:
        return self.member.reads[~self.is_coordinate]

    @property
    def outputs(self) -> int:
        return self.member.outputs * len(self.points)

    @property
    def n_links(self) -> int:
        return self.member.n_links

    def __str__(self) -> str:
        return f"{self.member} at {len(self.points)} points"

    def mean(self, n: Value) -> Value:
        return self._at_points(self.member.mean, n)

    def variance(self, n: Value) -> Value:
        return self._at_points(self.member.variance, n)

    def deviations(self, n: Array) -> Array:
        """The standard deviations at a few of the points, each of which stands for those that follow it."""
        step = -(-len(self.points) // SAMPLED_POINTS)
        points = self.points[::step]
        long = np.empty((len(n), len(points), self.member.inputs))
        long[..., ~self.is_coordinate] = n[:, None]
        long[..., self.is_coordinate] = points
        found = np.linalg.norm(self.member.deviations(long.reshape(len(n) * len(points), self.member.inputs)), axis=2)
        found = found.reshape(len(n), len(points), self.member.outputs).swapaxes(1, 2)
        return found[..., np.arange(len(self.points)) // step].reshape(len(n), self.outputs, 1)

    def _at_points(self, graph: Callable[[Value], Value], n: Value) -> Value:
        count = len(self.points)
        own = argument("n", self.member.inputs)
        function = Function("point", own, {"y": graph(own)})
        if not own.width:
            return rows(function.run(np.empty((1, 0)))[0].repeat(count), n)
        fixed = self.is_coordinate.repeat(count)
        parts = [(np.flatnonzero(~fixed), n[np.arange(n.width).repeat(count)])] if n.width else []
        parts += [(np.flatnonzero(fixed), rows(self.points.T, n))] if fixed.any() else []
        return spread(function, gather(parts))

    def stored(self) -> dict[str, Any]:
        return {"parts": (self.member,), "is_coordinate": self.is_coordinate, "points": self.points}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Spread":
        is_coordinate = stored.array("is_coordinate", dtype=bool)
        points = stored.array("points", (-1, int(is_coordinate.sum())))
        member, *_ = stored.members("parts", len(is_coordinate), outputs // max(len(points), 1))
        return cls(member, is_coordinate, points)
