"""The inputs of a study, and designs that fill them.

A design is a Latin hypercube: each input meets every one of as many strata as there are runs. Runs then swap the values
of single inputs, which keeps that property, while that lowers the sum of 1 / distance^4 over all pairs.
Distances are those between the values that will be run, so they hold for every kind of input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..analysis.sampling import as_table, halton, physical, places
from ..core import Column, Map
from ..core.arrays import Array
from ..core.choices import check_number
from ..core.kinds import Kind
from ..core.maps import Direct
from ..data import Settings
from ..data.categories import Coder, declared_kind
from ..data.geometry import squared_distances
from ..data.tables import Table
from ..inspection import Levels, Uniform

MOST_RUNS = 10**6
SWAPS = 8  # that are tried for each run
SWAP_WORK = 3e7  # pairs of runs that all swaps may compare; a long design is even enough as it starts
TOUCHING = 1e-9  # a squared distance that stands in for zero


def design(inputs: Sequence[Column], count: int, seed: int = 0) -> Table:
    """Return `count` runs that fill the inputs evenly, as a table with a column for each.

    inputs: a `Column` for each, with `phys_bounds_mode=(low, high)`, `levels` or a `period`. One whose `maptype`
        is a kind of log, "asinh" or "logit" is filled evenly under that map.
    """
    space = Space.of(inputs)
    check_number("count", count, 1, MOST_RUNS, whole=True)
    check_number("seed", seed, 0, whole=True)
    if count > space.size:
        raise ValueError(f"count is {count}, but these inputs allow only {space.size} different runs; ask for fewer")
    return space.table(space.design(count, seed))


@dataclass(frozen=True)
class Mapped(Uniform):
    """Values that are even under a map."""

    map: Map = Direct()  # noqa: RUF009  # a map is frozen

    def ppf(self, u: Any) -> Any:
        first, last = self.map.forward(np.array([self.low, self.high]))
        p = self.map.inverse(first + (last - first) * u)
        return np.clip(np.rint(p) if self.whole else p, self.low, self.high)

    def cdf(self, p: Array) -> Array:
        first, last = self.map.forward(np.array([self.low, self.high]))
        return (self.map.forward(np.clip(p, self.low, self.high)) - first) / (last - first)


@dataclass(frozen=True)
class Space:
    """What each input is, and how its values are spread. Its rows are physical, with indices for texts."""

    columns: tuple[Column, ...]
    kinds: tuple[Kind, ...]
    marginals: tuple[Uniform | Levels, ...]

    @classmethod
    def of(cls, inputs: Sequence[Column]) -> "Space":
        if not (isinstance(inputs, Sequence) and inputs and all(isinstance(each, Column) for each in inputs)):
            raise TypeError(
                "inputs must be a list of columns, such as [ms.Column('T', phys_bounds_mode=(300, 900))], "
                f"not {inputs!r}"
            )
        Settings(inputs=inputs)
        kinds = tuple(declared_kind(column) or Kind() for column in inputs)
        columns = tuple(
            replace(column, phys_bounds_mode=(0.0, column.period)) if column.period and not column.bounds else column
            for column in inputs
        )
        return cls(columns, kinds, tuple(map(_marginal, columns, kinds)))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def size(self) -> float:
        """How many different runs there are."""
        return math.prod(map(_count, self.marginals))

    def table(self, x: Array) -> Table:
        return as_table(self.names, self.kinds, x)

    def run(self, row: Array) -> dict[str, Any]:
        """One row by name, with a level just as it was declared, and a count as an int."""
        run: dict[str, Any] = {}
        for column, kind, value in zip(self.columns, self.kinds, row.tolist()):
            if column.levels:
                code = Coder(kind).code
                run[column.name] = next(level for level in column.levels if code(str(level)) == value)
            else:
                run[column.name] = round(value) if kind.integer else value
        return run

    def places(self, x: Array) -> Array:
        return places(self.kinds, self.marginals, x)

    def at(self, shares: Array) -> Array:
        """The rows at these shares (n, d) of each input's range."""
        return physical(shares, list(self.marginals))

    def design(self, count: int, seed: int) -> Array:
        """So many different rows, and no more than there are."""
        rng = np.random.default_rng([seed, count])
        strata = halton(count, len(self.columns), rng).argsort(axis=0).argsort(axis=0)
        x = self.at((strata + rng.uniform(0.25, 0.75, strata.shape)) / count)
        for _ in range(min(SWAPS * count, int(SWAP_WORK / count**2))):
            self._swap(x, int(rng.integers(count)), int(rng.integers(len(self.columns))))
        x = distinct(x)
        while len(x) < count:  # of inputs that are all discrete
            x = distinct(np.vstack([x, self.at(rng.random((2 * count, len(self.columns))))]))
        return x[:count]

    def _swap(self, x: Array, i: int, j: int) -> None:
        """Swap input j of run i with that of the run for which it pays most, which may be run i itself."""
        whole = self.places(x)
        own = places([self.kinds[j]], [self.marginals[j]], x[:, [j]])
        along = squared_distances(own, own)
        others = np.abs(squared_distances(whole, whole) - along) + TOUCHING
        # Entry (k, m) is what the pairs (i, m) and (k, m) gain if i swaps with k.
        gain = (others[i] + along[i]) ** -2 + (others + along) ** -2
        gain -= (others[i] + along) ** -2 + (others + along[i]) ** -2
        gain[:, i] = 0
        np.fill_diagonal(gain, 0)
        k = gain.sum(axis=1).argmax()
        x[[i, k], j] = x[[k, i], j]


def distinct(x: Array) -> Array:
    """The first of each set of equal rows, in their order."""
    return x[np.sort(np.unique(x, axis=0, return_index=True)[1])]


def _marginal(column: Column, kind: Kind) -> Uniform | Levels:
    if column.levels:
        return Levels(kind.codes)
    if not column.bounds:
        raise ValueError(f"input {column.name!r} has no range; give it phys_bounds_mode=(low, high), or levels")
    low, high = column.bounds
    if kind.integer:
        high = min(high, low + kind.period - 0.5) if kind.period else high  # a whole turn ends where it starts
        low, high = math.ceil(low), math.floor(high)
        if low > high:
            raise ValueError(f"input {column.name!r} takes whole numbers, and {column.bounds} holds none; widen it")
    marginal = Uniform(float(low), float(high), whole=kind.integer)
    if column.maptype in ("auto", "direct") or low == high:
        return marginal
    if column.maptype in ("log", "neg_log", "abs_log"):
        marginal = replace(marginal, log=True)
    try:
        under = column.map_for(np.append(np.linspace(low, high, 101), np.clip(0.0, low, high)))
    except ValueError:
        raise ValueError(
            f"input {column.name!r} has maptype {column.maptype!r}, which cannot take all values from {low:g} to "
            f"{high:g}; change its bounds, or use 'asinh' or 'direct'"
        ) from None
    if column.maptype in ("offset_log", "asinh", "logit"):
        return Mapped(marginal.low, marginal.high, whole=marginal.whole, map=under)
    return marginal


def _count(marginal: Uniform | Levels) -> float:
    if isinstance(marginal, Levels):
        return len(marginal.values)
    return int(marginal.high - marginal.low) + 1 if marginal.whole or marginal.low == marginal.high else math.inf
