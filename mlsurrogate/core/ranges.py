"""The ranges that a model was trained on, and the policies for values outside them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .arrays import Array
from .columns import Column
from .kinds import Kind
from .maps import Direct, Map, natural_scale
from .text import listing

TAIL = 5  # the spread of this many outermost values tells how far the next sample may fall
WIDEST_MARGIN = 0.1  # of an input's range
OUTPUT_MARGIN = 0.5  # of an output's range: its extremes lie in corners of the inputs, which samples seldom reach
OPEN_ARC = 3  # a gap this many times as wide as any other is a part of the circle that was not run


class OutOfSampleWarning(UserWarning):
    """A value lies further outside the training range than sampling explains."""


class OutOfSampleError(ValueError):
    """A value lies outside the training range of a column whose policy is `raise`."""


@dataclass(frozen=True, eq=False)
class Ranges:
    """One side of a model. Outside [low, high] a value is flagged; outside the wider warning bounds, `warn` speaks."""

    side: str  # "input" or "output"
    names: tuple[str, ...]
    named: bool  # whether the names are the user's own
    policies: Array
    low: Array
    high: Array
    quiet_low: Array  # the warning bounds
    quiet_high: Array
    even_in_log: Array  # whether an input's samples are spread evenly over its decades, and not over its values
    kinds: Mapping[int, Kind] = field(default_factory=dict)  # by position, of the inputs that are not plain numbers

    @classmethod
    def fit(
        cls,
        p: Array,
        side: str = "input",
        names: Sequence[str] | None = None,
        given: Mapping[int, Column] | None = None,
        policy: str = "warn",
        kinds: Mapping[int, Kind] | None = None,
    ) -> "Ranges":
        """Measure the samples p (n, k), passing over NaN. `given` holds what the user fixed, by position."""
        low, high = np.fmin.reduce(p, axis=0).astype(float), np.fmax.reduce(p, axis=0).astype(float)
        if side == "input":
            quiet = np.array([_input_bounds(*column) for column in zip(p.T, low, high)])
            in_log = np.array([_even_in_log(column) for column in p.T])
        else:
            quiet = _output_bounds(p, low, high)
            in_log = np.zeros(p.shape[1], dtype=bool)
        for j, kind in (kinds or {}).items():
            if kind.period:
                (low[j], high[j]), quiet[j] = _arc(p[:, j], kind.period)
            if kind.values:
                quiet[j] = low[j], high[j]
            in_log[j] &= not kind.encodings
        policies = np.full(p.shape[1], policy, dtype="<U6")
        for j, column in (given or {}).items():
            policies[j] = column.out_of_sample or policy
            if column.bounds and not column.locked:
                quiet[j] = column.bounds
            if column.bounds:
                low[j], high[j] = column.bounds
        default = (f"{'x' if side == 'input' else 'y'}{j}" for j in range(p.shape[1]))
        quiet_low, quiet_high = np.minimum(quiet[:, 0], low), np.maximum(quiet[:, 1], high)
        told = tuple(names or default), names is not None, policies
        return cls(side, *told, low, high, quiet_low, quiet_high, in_log, dict(kinds or {}))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def own_names(self) -> tuple[str, ...] | None:
        """The names by which tables are matched; None where they were made up, and columns go by position."""
        return self.names if self.named else None

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """For each column, the texts that its values 0, 1 and so on stand for; none if it holds numbers."""
        return tuple(self.kind(j).levels for j in range(len(self)))

    def kind(self, j: int) -> Kind:
        return self.kinds.get(j, Kind())

    def covering(self, other: "Ranges") -> "Ranges":
        """Cover the other's ranges too, and keep its kinds."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return replace(
            self,
            kinds=other.kinds,
            low=low,
            high=np.where(self.periods > 0, np.minimum(high, low + self.periods), high),
            quiet_low=np.minimum(self.quiet_low, other.quiet_low),
            quiet_high=np.maximum(self.quiet_high, other.quiet_high),
        )

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The finite limits within which each column's policy has nothing to do."""
        cases = [self.policies == "warn", self.policies == "ignore"]
        largest = np.finfo(float).max
        return (
            np.select(cases, [self.quiet_low, -largest], self.low),
            np.select(cases, [self.quiet_high, largest], self.high),
        )

    @cached_property
    def clips(self) -> tuple[Array, Array]:
        """The limits to which values are moved. They are infinite unless the policy is `clip`, and for a category."""
        clipped = self.policies == "clip"
        clipped[[j for j, kind in self.kinds.items() if kind.values]] = False
        return np.where(clipped, self.low, -np.inf), np.where(clipped, self.high, np.inf)

    @cached_property
    def any_clips(self) -> bool:
        return bool((self.policies == "clip").any())

    @cached_property
    def periods(self) -> Array:
        """Of each column; 0 for one that does not repeat."""
        periods = np.zeros(len(self))
        periods[list(self.kinds)] = [kind.period for kind in self.kinds.values()]
        return periods

    @cached_property
    def any_periods(self) -> bool:
        return bool(self.periods.any())

    @cached_property
    def turns(self) -> tuple[Array, Array]:
        """The ends of the one period around each range. They are infinite for a column without a period."""
        spare = np.where(self.periods > 0, np.maximum(self.periods - (self.high - self.low), 0) / 2, np.inf)
        return self.low - spare, self.high + spare

    def wrapped(self, p: Any) -> Any:
        """The values p (n, k), of an array or a graph, with each angle in its `turns`. One that is there stays."""
        if not self.any_periods:
            return p
        repeats = self.periods > 0
        periods = np.where(repeats, self.periods, 1.0)
        with np.errstate(all="ignore"):
            turned = p - np.rint((p - np.where(repeats, self.low / 2 + self.high / 2, 0.0)) / periods) * periods
        return np.where((p < self.turns[0]) | (p > self.turns[1]), np.clip(turned, *self.turns), p)

    def snapped(self, p: Array) -> Array:
        """The nearest rows (n, k) whose categories are at levels that were run, and whose counts are whole."""
        p = p.copy()
        for j, kind in self.kinds.items():
            p[:, j] = kind.snapped(p[:, j])
        return p

    def under(self, policies: Collection[str]) -> Array:
        """Which columns have one of these policies."""
        return reduce(np.logical_or, (self.policies == policy for policy in policies))

    def outside(self, p: Any) -> Any:
        """Flag the values p (n, k), of an array or a graph, outside their range. The ends are inside; NaN is not."""
        return ~((p >= self.low) & (p <= self.high))

    def clipped(self, p: Any) -> Any:
        """The values p (n, k), of an array or a graph, after the policy `clip`."""
        return np.clip(p, *self.clips) if self.any_clips else p

    def message(self, p: Array, first_row: int = 0) -> str:
        """Act on `raise`, and return what `warn` has to say about the rows p (n, k), if anything."""
        if ((p >= self.bounds[0]) & (p <= self.bounds[1])).all():
            return ""
        beyond = (p < self.bounds[0]) | (p > self.bounds[1])
        refused, warned = self.policies == "raise", self.policies == "warn"
        unknown = ~np.isfinite(p) & (refused | warned)
        if self.side == "input" and unknown.any():
            row, j = np.argwhere(unknown)[0]
            raise ValueError(
                f"input {self.names[j]!r} is {p[row, j]} in row {first_row + row}; remove rows with NaN or inf, "
                "or build with out_of_sample='nan' to get NaN for them"
            )
        if (beyond & refused).any():
            raise OutOfSampleError(self._describe(p, beyond & refused, first_row))
        return self._describe(p, beyond & warned, first_row) if (beyond & warned).any() else ""

    def _describe(self, p: Array, bad: Array, first_row: int) -> str:
        row, j = np.argwhere(bad)[0]
        kind = self.kind(j)
        if kind.values:
            return (
                f"input {self.names[j]!r} is at a level in row {first_row + row} that was never run; the model knows "
                f"{listing([kind.label(value) for value in kind.values])}, and out_of_sample(x) flags every other"
            )
        return (
            f"{self.side} {self.names[j]!r} is {p[row, j]:.6g} in row {first_row + row}, outside the training range "
            f"[{self.low[j]:.6g}, {self.high[j]:.6g}]; out_of_sample(x) flags every such row"
        )


def _known(p: Array) -> Array:
    """Enough of a column's values to tell how it was sampled."""
    some = p[:: len(p) // 100_000 + 1].astype(float)
    return some[~np.isnan(some)]


def _even_in_log(p: Array) -> bool:
    """Whether a log-uniform design makes the samples at least twenty times likelier than a uniform one."""
    known = _known(p)
    sizes = np.abs(known)
    if not (known.size and ((known > 0).all() or (known < 0).all()) and sizes.max() / 1.5 > sizes.min()):
        return False
    logs = np.log(sizes)
    return bool(np.sum(np.log(np.ptp(sizes) / np.ptp(logs)) - logs) > 3)


def _arc(p: Array, period: float) -> tuple[tuple[float, float], Array]:
    """The range of angles and its warning bounds: the whole circle, unless the samples leave a clear part of it out."""
    known = np.unique(p[~np.isnan(p)]).astype(float)
    around = np.unique(known % period)
    gaps = np.diff(around, append=around[0] + period)
    if len(gaps) > 1 and gaps.max() <= OPEN_ARC * np.sort(gaps)[-2]:
        start = -period / 2 if known[0] < 0 else 0.0
        return (start, start + period), np.array([start, start + period])
    if np.ptp(known) > period - gaps.max() / 2:  # they are written across the seam, as 350 and 10 are
        known = np.where(around > around[gaps.argmax()], around - period, around)
    return (known.min(), known.max()), _input_bounds(known, known.min(), known.max())


def _input_bounds(p: Array, low: float, high: float) -> Array:
    """Widen [low, high] by what one more sample from the same source could exceed it by."""
    known = np.append(_known(p), [low, high])
    scale = natural_scale(known)
    t = scale.forward(np.unique(known))
    reach = WIDEST_MARGIN * abs(t[-1] - t[0])
    # A few levels, each visited many times, are a design: no sample falls beyond them by chance.
    levels = len(t) <= 2 * TAIL and len(t) < len(p) / 2
    inner = min(TAIL, len(t)) - 1
    margins = np.zeros(2) if levels else np.clip(3 * (t[[0, -1]] - t[[inner, -1 - inner]]), -reach, reach)
    return _with_margins(np.array([low, high]), scale, margins)


def _output_bounds(p: Array, low: Array, high: Array) -> Array:
    """The warning bounds (k, 2). A field has too many columns to find the natural scale of each in turn."""

    def bounds(ends: Array, scale: Map) -> Array:
        t = scale.forward(ends)
        return _with_margins(ends, scale, OUTPUT_MARGIN * (t - t[::-1]))

    ends = np.array([low, high])
    quiet = bounds(ends, Direct())
    # Only values that are a thousandth of the largest call for another scale, and around zero it takes many.
    small = np.abs(ends).max(axis=0) / 1e3
    share = (~((p >= small) | (p <= -small))).mean(axis=0)
    for j in np.flatnonzero(share > np.where((low <= 0) & (high >= 0), 0.25, 0)):
        quiet[:, j] = bounds(ends[:, j], natural_scale(np.append(_known(p[:, j]), ends[:, j])))
    return quiet.T


def _with_margins(ends: Array, scale: Map, margins: Array) -> Array:
    """The low and the high ends, moved by these margins on this scale, or else by rounding."""
    low, high = ends
    with np.errstate(over="ignore"):
        quiet = np.nan_to_num(scale.inverse(scale.forward(ends) + margins))
    rounding = 1e-7 * np.abs(ends) * (low == high) + 1e-7 * (high - low) * (margins == 0)
    return np.array([quiet[0] - rounding[0], quiet[1] + rounding[1]])
