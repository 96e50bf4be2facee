"""A member that reads only some of its head's entries."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...graph import Value
from .base import Member, Stored


@dataclass(frozen=True, eq=False)
class Selection(Member):
    """The members of an ensemble may read different inputs, or the same under different maps."""

    kind: ClassVar[str] = "selection"
    entries: Array  # which of the head's entries `member` reads, in its own order
    width: int  # how many entries the head has
    member: Member

    @property
    def reads(self) -> Array:
        return np.isin(np.arange(self.width), self.entries[self.member.reads])

    @property
    def outputs(self) -> int:
        return self.member.outputs

    @property
    def n_links(self) -> int:
        return self.member.n_links

    def __str__(self) -> str:
        return str(self.member)

    def mean(self, n: Value) -> Value:
        return self.member.mean(n[self.entries])

    def variance(self, n: Value) -> Value:
        return self.member.variance(n[self.entries])

    def deviations(self, n: Array) -> Array:
        return self.member.deviations(n[:, self.entries])

    def stored(self) -> dict[str, Any]:
        return {"entries": self.entries, "parts": (self.member,)}

    @classmethod
    def restored(cls, stored: Stored, inputs: int, outputs: int) -> "Selection":
        entries = stored.array("entries", dtype=int)
        if ((entries < 0) | (entries >= inputs)).any():
            raise ValueError("a member reads an entry that its head lacks")
        (member,) = stored.members("parts", len(entries), outputs)
        return cls(entries, inputs, member)
