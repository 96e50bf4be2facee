"""The way between a table of physical values and the numbers at one end of a network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array
from .maps import Direct, Map
from .normalizers import Normalizer


@dataclass(frozen=True, eq=False)
class Transform:
    """Entry i is column `columns[i]` of a table, under `maps[i]`, normalized. A column may enter twice, or never."""

    columns: Array
    maps: tuple[Map, ...]
    normalizer: Normalizer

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
        return cls(columns, tuple(m for part in parts for m in part.maps), Normalizer(shift, scale))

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
        return self.normalizer.transform(self.mapped(table))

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
        return slope / self.normalizer.scale

    def select(self, entries: Array) -> "Transform":
        """Keep only the entries at these positions."""
        normalizer = Normalizer(self.normalizer.shift[entries], self.normalizer.scale[entries])
        return Transform(self.columns[entries], tuple(self.maps[i] for i in entries), normalizer)
