"""The way between a table of physical values and the numbers at one end of a network."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .arrays import Array, namespace
from .maps import Direct, Map
from .normalizers import Normalizer


def bend(n: Array, bends: Array) -> Array:
    """(exp(b n) - 1) / b, which is n itself for b = 0. Where n is a log, this is a power (Box and Cox, 1964)."""
    xp = namespace(n)
    return xp.where(bends == 0, n, xp.expm1(bends * n) / (bends + (bends == 0)))


@dataclass(frozen=True, eq=False)
class Transform:
    """Entry i is column `columns[i]` of a table, under `maps[i]`, normalized. A column may enter twice, or never.

    Inputs may then pass through `bend`. Outputs never do, so `inverse` knows no bends.
    """

    columns: Array
    maps: tuple[Map, ...]
    normalizer: Normalizer
    bends: Array | None = None  # one for each entry, or None if all are 0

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
        bends = np.concatenate([np.zeros(len(part)) if part.bends is None else part.bends for part in parts])
        return cls(columns, tuple(m for part in parts for m in part.maps), Normalizer(shift, scale)).bent(bends)

    def bent(self, bends: Array) -> "Transform":
        """With these bends, unless all are 0."""
        return replace(self, bends=bends) if bends.any() else self

    def __len__(self) -> int:
        return len(self.columns)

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
        n = self.normalizer.transform(self.mapped(table))
        return n if self.bends is None else bend(n, self.bends)

    def inverse(self, n: Array) -> Array:
        """The physical values (n, k) of this transform's own columns."""
        p = self.normalizer.inverse(n)
        for m, entries in self.by_map.items():
            p[:, entries] = m.inverse(p[:, entries])
        return p

    def slope(self, p: Array) -> Array:
        """d(normalized) / d(physical) at values p (n, k) of this transform's own columns."""
        slope = np.ones(p.shape)
        for m, entries in self.by_map.items():
            slope[:, entries] = m.slope(p[:, entries])
        if self.bends is not None:
            slope *= 1 + self.bends * replace(self, columns=np.arange(len(self))).forward(p)
        return slope / self.normalizer.scale

    def select(self, entries: Array) -> "Transform":
        """Keep only the entries at these positions."""
        normalizer = Normalizer(self.normalizer.shift[entries], self.normalizer.scale[entries])
        chosen = Transform(self.columns[entries], tuple(self.maps[i] for i in entries), normalizer)
        return chosen if self.bends is None else chosen.bent(self.bends[entries])
