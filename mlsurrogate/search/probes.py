"""Probe points: inputs that a user may ask about, which show where a fit is unsure.

On exact data, most of an RMS error sits in a few corners and gaps of the region, which the rows at hand miss.
"""

from typing import NamedTuple

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..data.geometry import nearest
from ..data.layout import Layout
from .region import Region

NEIGHBOURHOOD = 10_000  # rows among which neighbours are sought
END_GAPS = 3  # between the outermost values of an input, which tell how far beyond them the next may fall


class Probes(NamedTuple):
    x: Array  # (m, columns); m may be 0
    weight: Array  # (m,)
    inside: Array  # (m,): whether a point lies within the ranges. The others are where a few new rows will fall

    @classmethod
    def none(cls, columns: int) -> "Probes":
        return cls(np.empty((0, columns)), np.empty(0), np.empty(0, dtype=bool))

    def under(self, features: Transform) -> "Probes":
        """As normalized features, without the points that a map cannot take."""
        with np.errstate(all="ignore"):
            x = features.forward(self.x)
        kept = np.isfinite(x).all(axis=1)
        return (
            Probes(x[kept], self.weight[kept], self.inside[kept])
            if self.inside[kept].any()
            else self.none(len(features))
        )


def probe_points(layout: Layout, region: Region, count: int, rng: "np.random.Generator") -> Probes:
    """Physical points that are spread like the runs but fill the gaps between them, and that are not flagged."""
    if region.dependent:
        return _of_dependent(layout, region, count, rng)
    # The ends of each input are drawn more often, since the errors are largest there, and the weights undo that.
    preference = min(1.2 / np.sqrt(max((~layout.is_category).sum(), 1)), 0.9) * ~layout.is_category
    turns = 2 * np.pi * rng.random((count, len(layout.box)))
    shares = (turns - preference * np.sin(turns)) / (2 * np.pi)
    weight = (1 - preference * np.cos(turns)).prod(axis=1)
    unit = layout.draw(shares)
    levelled = {j for axis in layout.axes for j in axis.columns}
    for j, values in enumerate(layout.distinct):
        if j not in levelled and len(values) > 2 * END_GAPS and not layout.is_complete[j]:
            unit[:, j] = _with_tails(shares[:, j], values)
    points = layout.ranges.wrapped(region.physical(layout, unit))
    inside = _in_box(unit)
    kept = ~region.flags(points)
    return Probes(points[kept], weight[kept], inside[kept])


def _of_dependent(layout: Layout, region: Region, count: int, rng: "np.random.Generator") -> Probes:
    """Free draws that land in the region. If hardly any does, a user gets there only with rows like the runs."""
    if not layout.axes:
        shares = rng.random((20 * count, len(layout.box)))
        shares[::4] = layout.draw(shares[::4])  # the others reach the rims of clusters
        free = region.physical(layout, shares)
        with np.errstate(all="ignore"):
            if region.balls is None and region.flags(free).mean() > 0.99:  # a slab without thickness
                free = region.onto_slab(layout, free)
            within = _in_box(layout.box.forward(free))
        landed = free[within][~region.flags(free[within])]
        if len(landed) > count / 5:
            return Probes(landed[:count], np.ones(len(landed[:count])), np.ones(len(landed[:count]), dtype=bool))
    rows = layout.unit[:NEIGHBOURHOOD]
    starts = rng.integers(len(rows), size=count)
    neighbours = nearest(
        rows[starts], rows, 2 * len(layout.box), apart=(layout.groups[starts], layout.groups[: len(rows)])
    )[0]
    ends = neighbours[np.arange(count), rng.integers(neighbours.shape[1], size=count)]
    start, end = region.physical(layout, rows[starts]), region.physical(layout, rows[ends])
    # Between neighbours, and on a grid only there; a new row may also lie a step beyond the outermost.
    points = start + rng.uniform(0 if layout.axes else -1, 1, (count, 1)) * (end - start)
    with np.errstate(all="ignore"):  # a straight line leaves a curved slab
        points = np.where(region.flags(points)[:, None], region.onto_slab(layout, points), points)
    points = layout.ranges.snapped(points[np.isfinite(points).all(axis=1)])
    points = points[~region.flags(points)]
    with np.errstate(all="ignore"):
        inside = _in_box(layout.box.forward(points))
    return Probes(points, np.ones(len(points)), inside)


def _in_box(unit: Array) -> Array:
    return np.abs(unit - 0.5).max(axis=1) <= 0.5 + 1e-9


def _with_tails(shares: Array, values: Array) -> Array:
    """One more draw from the source of these rising values. It falls into each gap, or past an end, equally often."""
    places = shares * (len(values) + 1) - 1
    below = np.log(np.clip(places + 1, 0.01, 1)) * (values[END_GAPS] - values[0]) / END_GAPS
    above = np.log(np.clip(len(values) - places, 0.01, 1)) * (values[-1 - END_GAPS] - values[-1]) / END_GAPS
    return np.interp(places, np.arange(len(values)), values) + below + above
