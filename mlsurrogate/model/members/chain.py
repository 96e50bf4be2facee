"""A member that reads the prediction of a coarser level of fidelity as further inputs."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...core import Transform
from ...core.arrays import Array
from ...graph import Value, by_map, gradients, join, normalized, physical
from .base import Member, Stored


@dataclass(frozen=True, eq=False)
class Chain(Member):
    """Both have one output. `fine` reads the head's first entries and then the feed, and `coarse` reads the rest."""

    kind: ClassVar[str] = "chain"
    coarse: Member
    ending: Transform  # from the output of `coarse` to its physical value, once for each entry of the feed
    feed: Transform  # from those to the last inputs of `fine`
    fine: Member
    gain: float  # on the variance of `coarse`, which makes it that of its errors

    @property
    def _own(self) -> int:
        return self.fine.inputs - len(self.feed)

    @property
    def reads(self) -> Array:
        return np.append(self.fine.reads[: self._own], self.coarse.reads)

    @property
    def outputs(self) -> int:
        return self.fine.outputs

    @property
    def n_links(self) -> int:
        return self.coarse.n_links + self.fine.n_links

    def __str__(self) -> str:
        return f"{self.fine} on coarse ({self.coarse})"

    def _inputs(self, n: Value, z: Value) -> Value:
        """Those of `fine`, where `coarse` gives z."""
        value = physical(self.ending, z[self.ending.columns])
        fed = normalized(self.feed, by_map(self.feed.maps, value, "forward"))
        return join([n[: self._own], fed]) if self._own else fed

    def mean(self, n: Value) -> Value:
        return self.fine.mean(self._inputs(n, self.coarse.mean(n[self._own :])))

    def variance(self, n: Value) -> Value:
        z = self.coarse.mean(n[self._own :])
        inputs = self._inputs(n, z)
        (slope,) = gradients(self.fine.mean(inputs), [z])
        return self.fine.variance(inputs) + np.square(slope) * self.coarse.variance(n[self._own :]) * self.gain

    def stored(self) -> dict[str, Any]:
        parts = {"coarse": (self.coarse,), "fine": (self.fine,), "coarse_inputs": self.coarse.inputs}
        return parts | {"output": self.ending, "input": self.feed, "gain": float(self.gain)}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Chain":
        ending, feed = stored.transform("output", 1), stored.transform("input", 1)
        count = int(stored.array("coarse_inputs", (), int))
        if not 0 < count <= inputs or (len(ending), outputs) != (len(feed), 1) or not len(feed):
            raise ValueError("a chain needs one output, and a coarse member that reads some of its head's entries")
        (coarse,) = stored.members("coarse", count, 1)
        (fine,) = stored.members("fine", inputs - count + len(feed), 1)
        return cls(coarse, ending, feed, fine, float(stored.array("gain", ())))
