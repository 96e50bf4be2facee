"""The way between a table of physical values and the numbers at one end of a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Array
from .maps import Direct, Map
from .normalizers import Normalizer


@dataclass(frozen=True, eq=False)
class Transform:
    """Entry i is column `columns[i]` of a table, under `maps[i]`, normalized. A column may enter twice, or never.

    On the way back, normalized values are first clipped to any `limits`. An inverse map such as 10^t would otherwise
    turn a modest miss into an absurd value.
    """

    columns: Array
    maps: tuple[Map, ...]
    normalizer: Normalizer
    limits: Array | None = None  # (2, k): the low ones and the high ones, infinite for an entry that has none

    @classmethod
    def identity(cls, columns: Array) -> "Transform":
        """Pass these columns through as they are."""
        count = len(columns)
        return cls(np.asarray(columns), (Direct(),) * count, Normalizer(np.zeros(count), np.ones(count)))

    @classmethod
    def joined(cls, parts: "list[Transform]") -> "Transform":
        """The entries of all parts, in order."""
        shift = np.concatenate([part.normalizer.shift for part in parts])
        scale = np.concatenate([part.normalizer.scale for part in parts])
        columns = np.concatenate([part.columns for part in parts])
        maps = tuple(m for part in parts for m in part.maps)
        limits = np.hstack([part.all_limits for part in parts])
        return cls(columns, maps, Normalizer(shift, scale), limits if np.isfinite(limits).any() else None)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def all_limits(self) -> Array:
        """`limits`, with infinite ones in place of None."""
        return np.tile([[-np.inf], [np.inf]], len(self)) if self.limits is None else self.limits

    def limited(self, n: Any) -> Any:
        """Normalized values (n, k), of an array or a graph, within their limits."""
        return n if self.limits is None else np.clip(n, *self.limits)

    @cached_property
    def by_map(self) -> dict[Map, Array]:
        """The entries under each map other than `direct`, so that a map runs once however many columns share it."""
        entries: dict[Map, list[int]] = {}
        for i, m in enumerate(self.maps):
            entries.setdefault(m, []).append(i)
        return {m: np.array(found) for m, found in entries.items() if not isinstance(m, Direct)}

    def mapped(self, table: Array) -> Array:
        """The transformed values (n, k) of a whole physical table."""
        t = table[:, self.columns].astype(float, copy=False)
        for m, entries in self.by_map.items():
            t[:, entries] = m.forward(t[:, entries])
        return t

    def forward(self, table: Array) -> Array:
        """The normalized values (n, k) of a whole physical table."""
        n = self.mapped(table)  # a copy, and perhaps a large one
        n -= self.normalizer.shift
        n /= self.normalizer.scale
        return n

    def inverse(self, n: Array) -> Array:
        """The physical values (n, k) of this transform's own columns."""
        p = self.normalizer.inverse(self.limited(n))
        for m, entries in self.by_map.items():
            p[:, entries] = m.inverse(p[:, entries])
        return p

    def slope(self, p: Array) -> Array:
        """d(normalized) / d(physical) at values p (n, k) of this transform's own columns."""
        slope = np.ones(p.shape)
        for m, entries in self.by_map.items():
            slope[:, entries] = m.slope(p[:, entries])
        return slope / self.normalizer.scale

    def select(self, entries: Array) -> "Transform":
        """Keep only the entries at these positions."""
        normalizer = Normalizer(self.normalizer.shift[entries], self.normalizer.scale[entries])
        limits = None if self.limits is None else self.limits[:, entries]
        return Transform(self.columns[entries], tuple(self.maps[i] for i in entries), normalizer, limits)
