"""How the runs were laid out, read from their geometry: repeats, runs of many rows, and the axes of a grid.

A row that is left out must lie as far from the others as a user's query will. So whatever lies much closer together
than that is left out together. Distances are taken in the unit box: each input from 0 to 1, in logs if it was
sampled so, and an indicator for each level of a category that has more than two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core import Normalizer, Ranges, Transform
from ..core.arrays import Array
from ..core.kinds import Level
from ..core.maps import Direct, Log, Map, NegLog
from ..core.normalizers import is_constant
from ..core.text import listing
from .geometry import connected, firsts, merged, nearest, numbered

WIDEST = 200  # inputs that are looked at
SAMPLE = 2000  # rows that are compared pair by pair
QUERIES = 200
SAME = 1e-6  # values closer than this are one, whatever else the rows look like
NEAR = 0.1  # of the distance from a query to the runs: rows this close are near repeats
ALONG = 0.5  # likewise, for the steps of a trajectory
APART = 4  # how much further groups must lie from each other than their own rows do
MOST_AXES = 8  # the coarsest


@dataclass(frozen=True, eq=False)
class Axis:
    """Inputs that were run at a few levels. There are several where they change together."""

    columns: tuple[int, ...]
    levels: Array  # each row's level, numbered in the order of the first column

    @cached_property
    def count(self) -> int:
        return len(firsts(self.levels))


@dataclass(frozen=True, eq=False)
class Layout:
    ranges: Ranges
    box: Transform  # from physical rows to the unit box, without the inputs that are constant
    unit: Array  # (n, d): the rows in that box
    levels: Array  # (n, d): values that are the same but for rounding or jitter share a number, which rises with them
    groups: Array  # rows with the same number never straddle a split
    axes: tuple[Axis, ...]
    description: str  # empty for scattered runs
    repeats: bool = False  # whether a good share of the rows repeat others, or nearly

    @classmethod
    def of(cls, x: Array, ranges: Ranges, given: Array | None, order: Array, classes: bool) -> "Layout":
        """Read shuffled rows x. `given` holds the user's own groups, and `order` each row's original place."""
        box = _unit_box(x, ranges)
        unit = box.forward(x)
        levels = np.array([_levels(column) for column in unit.T], dtype=int).reshape(-1, len(x)).T
        bare = cls(ranges, box, unit, levels, np.arange(len(x)) if given is None else given, (), "")
        if not len(box):
            return bare
        if bare.is_exhaustive:
            return replace(bare, repeats=True)
        names = [ranges.names[j] for j in box.columns]
        edges = _Edges(bare.metric.forward(x), order)
        repeats = edges.groups(SAME)
        found = _shared_levels(bare, repeats)
        # The rows of a class cluster by nature, and the close levels of a grid are left out by its axes.
        near = None if classes or _is_grid(bare, found) else edges.distinct_groups(NEAR * bare.query_distance)
        if near is not None:
            repeats, found = near, _shared_levels(bare, near)
        runs, told = given, "your groups"
        if given is None:
            runs, told = _runs(found, names)
        if runs is None and not found and not classes and bare.curves:
            chains = edges.distinct_groups(ALONG * bare.query_distance)
            if chains is not None and _many(chains):
                runs, told = chains, "trajectories"
        axes = () if classes else _axes(bare, found, runs)
        groups = _joined(repeats, runs)
        description = _description(repeats, runs, told, axes, names)
        return replace(bare, groups=groups, axes=axes, description=description, repeats=_many(repeats))

    def take(self, rows: Array) -> "Layout":
        axes = tuple(replace(axis, levels=axis.levels[rows]) for axis in self.axes)
        return replace(self, unit=self.unit[rows], levels=self.levels[rows], groups=self.groups[rows], axes=axes)

    def levels_to_leave_out(self, axis: Axis) -> Array:
        """The levels of an axis, with -1 for those whose absence would test something other than a gap.

        These are the two ends, and any level that holds all the rows of a level of another axis, unless it is a single
        point, as in the centre of a factorial design.
        """
        kept = [axis.levels.min(), axis.levels.max()] if len(axis.columns) == 1 else []
        points = self._points_at(axis)
        for other in self.axes:
            pairs = np.unique(np.column_stack([other.levels, axis.levels]), axis=0)
            only = (np.bincount(pairs[:, 0])[pairs[:, 0]] == 1) & (points[pairs[:, 1]] > 1)
            kept += [] if other is axis else pairs[only, 1].tolist()
        return np.where(np.isin(axis.levels, kept), -1, axis.levels)

    @property
    def has_only_a_centre(self) -> bool:
        """Whether an input was run at two levels, and at one point between them."""
        return any(axis.count == 3 and self._points_at(axis)[np.unique(axis.levels)[1]] == 1 for axis in self.axes)

    def _points_at(self, axis: Axis) -> Array:
        return np.bincount(axis.levels[firsts(self.groups)], minlength=axis.levels.max() + 1)

    @cached_property
    def group_count(self) -> int:
        return len(firsts(self.groups))

    @cached_property
    def distinct(self) -> list[Array]:
        """Each input's distinct values in the unit box, rising."""
        return [column[firsts(levels)] for column, levels in zip(self.unit.T, self.levels.T)]

    @cached_property
    def indicators(self) -> list[Array]:
        """The entries of the box that belong together, for each category that has several."""
        levels = np.array([isinstance(m, Level) for m in self.box.maps], dtype=bool)
        return [np.flatnonzero(self.box.columns == j) for j in np.unique(self.box.columns[levels])]

    @cached_property
    def followers(self) -> list[tuple[Array, Array]]:
        """For each of those, the entries that its level decides, and their values (levels, entries).

        These are its indicators, and any input such as the density of a material.
        """
        found = []
        for entries in self.indicators:
            _, first, level = np.unique(self.unit[:, entries].argmax(axis=1), return_index=True, return_inverse=True)
            decided = np.flatnonzero((self.levels == self.levels[first[level]]).all(axis=0))
            found.append((decided, self.unit[np.ix_(first, decided)]))
        return sorted(found, key=lambda pair: len(pair[1]))  # a finer category may decide a coarser one

    @cached_property
    def is_category(self) -> Array:
        """For each entry of the box."""
        return np.array([bool(self.ranges.kind(j).values) for j in self.box.columns], dtype=bool)

    @cached_property
    def is_complete(self) -> Array:
        """For each entry of the box, whether it can take no value between those that were run."""
        complete = self.is_category.copy()
        for i, j in enumerate(self.box.columns):
            if self.ranges.kind(j).integer:
                ends = self.box.select(np.array([i])).inverse(self.distinct[i][[0, -1], None])
                complete[i] = len(self.distinct[i]) > np.rint(np.ptp(ends))
        return complete

    @property
    def is_exhaustive(self) -> bool:
        """Whether every row that the inputs can take was run, and more than once. A query then repeats a run."""
        if not self.is_complete.all():
            return False
        x = self.physical(self.unit, np.zeros(len(self.ranges)))
        counts = np.unique(x, axis=0, return_counts=True)[1]
        return bool(counts.min() > 1 and len(counts) == math.prod(len(np.unique(p)) for p in x.T))

    @cached_property
    def metric(self) -> Transform:
        """The box, with each angle that goes all the way round on a circle of length 1."""
        ranges, box = self.ranges, self.box
        circles = np.flatnonzero((ranges.periods > 0) & (ranges.high - ranges.low >= ranges.periods))
        parts = [box.select(np.flatnonzero(~np.isin(box.columns, circles)))]
        for j in np.intersect1d(circles, box.columns):
            normalizer = Normalizer(np.zeros(2), np.full(2, 2 * np.pi))
            parts.append(Transform(np.array([j, j]), tuple(ranges.kind(j).encodings), normalizer))
        return Transform.joined(parts)

    def physical(self, unit: Array, row: Array) -> Array:
        """The nearest physical rows that the inputs can take. What the box leaves out comes from `row`."""
        x, box = np.tile(row, (len(unit), 1)), self.box
        numbers = box.select(np.flatnonzero([not isinstance(m, Level) for m in box.maps]))
        x[:, numbers.columns] = numbers.inverse(unit[:, np.isin(box.columns, numbers.columns)])
        for entries in self.indicators:
            values = np.array([vars(box.maps[i])["value"] for i in entries])
            x[:, box.columns[entries[0]]] = values[unit[:, entries].argmax(axis=1)]
        return self.ranges.snapped(x)

    def draw(self, shares: Array, between: bool = True) -> Array:
        """Points at these shares (m, d) of each input's distinct values, and `between` them unless there are two."""
        columns = []
        for share, values, complete in zip(shares.T, self.distinct, self.is_complete):
            if between and len(values) > 2 and not complete:
                columns.append(np.interp(share, np.linspace(0, 1, len(values)), values))
            else:
                columns.append(values[(share * len(values)).astype(int).clip(0, len(values) - 1)])
        unit = np.array(columns).reshape(-1, len(shares)).T
        for entries, values in self.followers:
            unit[:, entries] = values[np.minimum(shares[:, entries[0]] * len(values), len(values) - 1).astype(int)]
        return unit

    @cached_property
    def query_distance(self) -> float:
        """How far a typical query lies from the nearest run."""
        rng = np.random.default_rng(0)
        queries = self.draw(rng.random((QUERIES, len(self.box))))
        # Categories may exclude each other, as columns of indicators do, so they come from one run together.
        together = np.concatenate([np.flatnonzero(self.is_category), *(entries for entries, _ in self.followers)])
        queries[:, together] = self.unit[np.ix_(rng.integers(len(self.unit), size=QUERIES), together)]
        return float(np.median(nearest(queries, self.unit[:100_000])[1]))

    @cached_property
    def curves(self) -> bool:
        """Whether most rows lie in line with their two nearest neighbours, as on a path or in a sweep of one input."""
        rows = np.unique(self.unit[:20_000].round(6), axis=0)
        if (~self.is_category).sum() < 2 or len(rows) < 8:
            return False
        some = np.arange(0, len(rows), len(rows) // QUERIES + 1)
        positions, distances = nearest(rows[some], rows, 2, apart=(some, np.arange(len(rows))))
        steps = (rows[positions] - rows[some, None]) / (distances[..., None] + 1e-300)
        return bool(np.median(np.abs((steps[:, 0] * steps[:, 1]).sum(axis=1))) > 0.985)


def _unit_box(x: Array, ranges: Ranges) -> Transform:
    columns = np.flatnonzero(~is_constant(x))[:WIDEST]
    in_log = ranges.even_in_log & (np.sign(ranges.low) == np.sign(ranges.high))
    entries: list[tuple[int, Map]] = []
    for j in columns:
        values = np.unique(x[:, j]).tolist() if ranges.kind(j).values else []
        number = (Log() if ranges.low[j] > 0 else NegLog()) if in_log[j] else Direct()
        entries += [(j, Level(value)) for value in values] if len(values) > 2 else [(j, number)]
    plain = replace(Transform.identity(np.array([j for j, _ in entries], dtype=int)), maps=tuple(m for _, m in entries))
    return replace(plain, normalizer=Normalizer.fit(plain.mapped(x), "min", "range")) if len(columns) else plain


def _levels(values: Array) -> Array:
    """Number the levels of one input. Values that scatter far less than the gaps between them are one level."""
    order = np.argsort(values)
    gaps = np.diff(values[order])
    jitter = 0.04 * (gaps @ gaps)
    rounding = SAME / len(values)
    starts = np.flatnonzero(np.append(True, gaps > jitter))
    widths = np.maximum.reduceat(values[order], starts) - values[order][starts]
    tolerance = jitter if widths.max() < jitter and len(starts) < np.sum(gaps > rounding) / 2 else rounding
    levels = np.empty(len(values), dtype=int)
    levels[order] = np.append(0, np.cumsum(gaps > tolerance))
    return levels


def _whitened(unit: Array) -> Array:
    """Stretch the directions in which dependent inputs barely vary, since all that the rows tell may lie in those."""
    centred = unit - unit.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    return centred @ (directions / np.sqrt(np.clip(4 * variances / variances.max(), 1e-7, 1)))


class _Edges:
    """Pairs of rows that may be near: neighbours within a sample, in the user's order, and along a slanted line."""

    def __init__(self, unit: Array, order: Array) -> None:
        self.unit = unit = _whitened(unit)
        sample = np.arange(min(len(unit), SAMPLE))
        neighbours = nearest(unit[sample], unit[sample], 4, apart=(sample, sample))[0]
        slant = np.random.default_rng(0).normal(size=unit.shape[1])
        lines = [np.argsort(order), np.argsort(unit @ slant)]
        self.first = np.concatenate([sample.repeat(neighbours.shape[1]), *(line[1:] for line in lines)])
        self.second = np.concatenate([neighbours.ravel(), *(line[:-1] for line in lines)])
        self.lengths = np.sqrt(sum((column[self.first] - column[self.second]) ** 2 for column in unit.T))

    def groups(self, reach: float) -> Array:
        near = self.lengths <= reach
        return connected(len(self.unit), self.first[near], self.second[near])

    def distinct_groups(self, reach: float) -> Array | None:
        """The groups at this reach, if they stand apart and are not just the denser spots of one cloud."""
        groups = self.groups(reach)
        sizes = np.bincount(groups)
        if sizes.max() == 1 or len(sizes) < 4 or sizes.max() > len(groups) / 2:
            return None
        joined = np.flatnonzero(sizes[groups] > 1)[:QUERIES]
        steps = np.full(len(groups), np.inf)
        for end in (self.first, self.second):
            np.minimum.at(steps, end, self.lengths)
        gaps = nearest(self.unit[joined], self.unit[:100_000], apart=(groups[joined], groups[:100_000]))[1]
        return groups if np.median(gaps) > APART * np.median(steps[joined]) else None


def _shared_levels(layout: Layout, repeats: Array) -> list[Axis]:
    """The inputs with three levels or more that several rows share. Those with the same rows at each are one axis.

    An input that follows from a category, as a density does from the material, has no levels of its own.
    """
    following = {j for entries, _ in layout.followers for j in entries.tolist()}
    distinct = firsts(repeats)
    columns: dict[bytes, list[int]] = {}
    for j, levels in enumerate(layout.levels.T):
        own = levels[distinct]
        sizes = np.bincount(own)
        sizes = sizes[sizes > 0]
        if len(sizes) > 2 and np.median(sizes) >= 2 and j not in following:
            columns.setdefault(firsts(own)[numbered(own)].tobytes(), []).append(j)
    return [Axis(tuple(together), layout.levels[:, together[0]]) for together in columns.values()]


def _runs(found: list[Axis], names: Sequence[str]) -> tuple[Array | None, str]:
    """Several inputs that change together mark runs, unless they are just one of many axes of a grid."""
    widest = max(found, key=lambda axis: len(axis.columns), default=None)
    if widest is None or len(widest.columns) < 2 or len(found) > max(2, len(widest.columns)):
        return None, ""
    return widest.levels, f"runs that share {listing([names[j] for j in widest.columns])}"


def _within(groups: Array | None, levels: Array) -> bool:
    """Whether each level lies within one group, so that it is left out whole already."""
    return groups is not None and len(np.unique(levels * (groups.max() + 1) + groups)) == len(np.unique(levels))


def _is_grid(layout: Layout, found: list[Axis]) -> bool:
    """Whether every input lies on one of several axes, and a fair share of their combinations was run."""
    levelled = sum(len(axis.columns) for axis in found) == sum(len(values) > 2 for values in layout.distinct)
    combinations = np.prod([float(axis.count) for axis in found])
    return levelled and len(found) > 1 and bool(combinations < 20 * len(layout.unit))


def _axes(layout: Layout, found: list[Axis], runs: Array | None) -> tuple[Axis, ...]:
    """Those whose gaps matter: all of a grid, and else the coarse ones. A rounded reading is no axis."""
    grid = _is_grid(layout, found)
    coarse = [axis for axis in found if grid or 1 / (axis.count - 1) > layout.query_distance / 2]
    crossing = [axis for axis in coarse if not _within(runs, axis.levels)]
    crossing = [axis for axis in crossing if not layout.is_complete[list(axis.columns)].all()]
    return tuple(sorted(crossing, key=lambda axis: axis.count)[:MOST_AXES])


def _joined(repeats: Array, runs: Array | None) -> Array:
    if runs is None:
        return repeats
    joined = merged(repeats, runs)
    # Runs that all start from one shared row would leave nothing to split.
    return joined if joined.max() >= len(np.unique(runs)) / 2 else numbered(runs)


def _many(repeats: Array) -> bool:
    return bool(repeats.max() + 1 < 0.8 * len(repeats))


def _description(repeats: Array, runs: Array | None, told: str, axes: Sequence[Axis], names: Sequence[str]) -> str:
    parts = []
    if runs is not None:
        parts.append(f"{len(np.unique(runs))} {told.removeprefix('your ')}")
    if axes:
        ordered = sorted(axes, key=lambda axis: axis.columns)
        counts = " x ".join(str(axis.count) for axis in ordered)
        parts.append(f"{counts} levels of {listing([names[axis.columns[0]] for axis in ordered])}")
    if runs is None and _many(repeats):
        parts.append(f"repeats or near repeats of {repeats.max() + 1} points")
    return " and ".join(parts)
