"""The region within the ranges about which the runs can tell something. A row outside it is flagged.

Ordinary scattered runs and grids fill their ranges, and get no boundary. The others are:

- categories and counts, which take only their levels and whole numbers;
- an input at only two levels, between which anything may happen;
- inputs that depend on each other, linearly or by a power law, which fill only a slab;
- clusters, paths and sweeps of one input at a time, which are covered with balls;
- places where runs failed together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import Normalizer, Ranges, Transform
from ..core.arrays import Array, rms
from ..core.kinds import Fraction, Level
from ..core.maps import Direct, Log
from ..core.text import listing
from ..data.geometry import nearest, spread_out
from ..data.layout import SAMPLE, Layout
from ..model import Boundary

MOST_BALLS = 200
SEPARATE_SWITCHES = 4  # inputs at two levels that get a boundary each; more share one
SEPARATE_KINDS = 16  # likewise, for categories and counts
THIN = 0.15  # the deviation along a direction of the standardized inputs, below which they depend on each other
THINNEST = 1e-5  # a slab is wide enough for the rounding of float32
MARGIN = 1.3  # of a slab beyond the furthest run
EMPTY = 2.2  # how much further than the runs lie from each other a query must lie, for there to be a hole
COVERED_INPUTS = 30  # with more, all distances are alike
NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class Region:
    boundaries: tuple[Boundary, ...]
    row: Array  # one physical row, for the values of the inputs that the layout leaves out
    slab: Boundary | None = None
    balls: Boundary | None = None

    @classmethod
    def of(cls, layout: Layout, x: Array, names: Sequence[str], failures: Sequence[tuple[Array, Array]]) -> "Region":
        """For runs x. Each of `failures` holds the rows at which an output was obtained, and those at which not."""
        region = cls(tuple(_discrete(layout.ranges, x)), x[0])
        if not len(layout.box):
            return region
        region = replace(region, slab=_slab(layout, x, names, False) or _slab(layout, x, names, True))
        region = replace(region, balls=_balls(layout, region, x))
        failed = (_failed(layout.metric, *pair) for pair in failures)
        found = (*region.boundaries, *_switches(layout), region.slab, region.balls, *failed)
        return replace(region, boundaries=tuple(boundary for boundary in found if boundary is not None))

    @property
    def dependent(self) -> bool:
        return self.slab is not None or self.balls is not None

    def flags(self, x: Array) -> Array:
        """Which physical rows are outside."""
        flagged = np.zeros(len(x), dtype=bool)
        for boundary in self.boundaries:
            flagged |= boundary.beyond(x)
        return flagged

    def physical(self, layout: Layout, unit: Array) -> Array:
        return layout.physical(unit, self.row)

    def onto_slab(self, layout: Layout, x: Array) -> Array:
        """Move physical rows to the middle of the slab."""
        if self.slab is None:
            return x
        return layout.ranges.snapped(self.slab.moved(x, self.slab.centres))


def _discrete(ranges: Ranges, x: Array) -> list[Boundary]:
    """Balls of no size: around each level of a category, and around 0 for the fraction of a count."""
    found, whole = [], []
    many = len(ranges.kinds) > SEPARATE_KINDS
    for j, kind in ranges.kinds.items():
        values = np.unique(x[:, j]) if kind.values else np.empty(0)
        like_a_count = len(values) == ranges.high[j] - ranges.low[j] + 1 and not (values % 1).any()
        if kind.integer or (many and like_a_count):
            whole.append(j)
        elif kind.values:
            inputs, reason = Transform.identity(np.array([j])), "at a level that was never run"
            found.append(Boundary(inputs, np.eye(1), values[:, None], np.zeros(len(values)), False, reason))
    for together in [whole] if many and whole else [[j] for j in whole]:
        inputs = replace(Transform.identity(np.array(together)), maps=(Fraction(),) * len(together))
        centre = np.zeros((1, len(together)))
        found.append(Boundary(inputs, np.eye(len(together)), centre, np.zeros(1), False, "between whole numbers"))
    return found


def _switches(layout: Layout) -> list[Boundary]:
    """At its two levels an input is a half from the middle of its range, and between them it is nearer."""
    switches = [j for j, values in enumerate(layout.distinct) if len(values) == 2 and not layout.is_complete[j]]
    found = []
    for together in [[j] for j in switches] if len(switches) <= SEPARATE_SWITCHES else [switches]:
        nearest_run = np.linalg.norm(layout.unit[:, together] - 0.5, axis=1).min()
        inputs = layout.box.select(np.array(together))
        centre, radius = np.full((1, len(together)), 0.5), np.array([nearest_run - THINNEST])
        reason = "between the only two levels that were run"
        found.append(Boundary(inputs, np.eye(len(together)), centre, radius, True, reason))
    return found


def _slab(layout: Layout, x: Array, names: Sequence[str], in_logs: bool) -> Boundary | None:
    """The directions in which the runs are far thinner than chance makes them (Marchenko and Pastur, 1967)."""
    # A category's indicators sum to one, so its first is left out.
    box = layout.box.select(np.setdiff1d(np.arange(len(layout.box)), [entries[0] for entries in layout.indicators]))
    columns = box.columns
    points = min([layout.group_count, *(axis.count for axis in layout.axes if len(axis.columns) > 1)])
    if len(columns) < 2 or layout.group_count < 2 * len(np.unique(columns)) + 4:
        return None
    if len(np.unique(layout.unit[:SAMPLE], axis=0)) < len(columns) + 4:
        return None
    scales = [Log() if in_logs and low > 0 else Direct() for low in x.min(axis=0)[columns]]
    inputs = replace(box, maps=tuple(m if isinstance(m, Level) else scale for m, scale in zip(box.maps, scales)))
    inputs = replace(inputs, normalizer=Normalizer.fit(inputs.mapped(x)))
    n = inputs.forward(x)
    variances, directions = np.linalg.eigh(n.T @ n / len(n))
    deviations = np.sqrt(np.maximum(variances, 0))
    # Two skewed inputs look dependent when both are large in one row, so the rows must also be thin in the bulk.
    bulk = np.median(np.abs(n - np.median(n, axis=0)), axis=0) @ directions**2
    by_chance = max(1 - np.sqrt(len(columns) / points), 0.01)
    thin = (deviations < THIN * by_chance * np.minimum(bulk / 0.6, 1)) | (deviations < THINNEST / 10)
    if not thin.any():
        return None
    involved = np.flatnonzero(np.abs(directions[:, thin]).max(axis=1) > THINNEST / 10)
    across = n[:, involved] @ directions[involved][:, thin]
    projection = directions[involved][:, thin].T / np.maximum(np.abs(across).max(axis=0), THINNEST)[:, None]
    radius = MARGIN * max(np.linalg.norm(n[:, involved] @ projection.T, axis=1).max(), 1.0)
    strongest = [names[j] for j in np.unique(columns[np.abs(directions[:, thin]).max(axis=1) > 0.2])]
    reason = f"off the relation among {listing(strongest, 8)} that all runs kept"
    return Boundary(inputs.select(involved), projection, np.zeros((1, thin.sum())), np.array([radius]), False, reason)


def _balls(layout: Layout, region: Region, x: Array) -> Boundary | None:
    """Balls around the runs, if many points that combine their inputs' values freely lie far from all of them."""
    if len(layout.box) > COVERED_INPUTS or layout.group_count < 3 * len(layout.box) + 6:
        return None
    metric = layout.metric
    points = metric.forward(x)
    rng, rows, groups = np.random.default_rng(0), points[: 2 * SAMPLE], layout.groups[: 2 * SAMPLE]
    spacing = nearest(rows[:500], rows, apart=(groups[:500], groups))[1]
    spacing = spacing[np.isfinite(spacing)]
    drawn = region.onto_slab(layout, region.physical(layout, layout.draw(rng.random((500, len(layout.box))), False)))
    with np.errstate(all="ignore"):
        drawn = np.nan_to_num(metric.forward(drawn)).clip(points.min(axis=0), points.max(axis=0))
    gaps = [np.diff(layout.distinct[j]) for axis in layout.axes for j in axis.columns]
    cell = np.linalg.norm([np.median(own) / 2 for own in gaps] or [0])
    if not spacing.size:
        return None
    holes = np.quantile(nearest(drawn, rows)[1], 0.9) > EMPTY * max(np.quantile(spacing, 0.9), cell)
    if not (holes or _has_gap(layout)):
        return None
    reach = max(1.5 * np.quantile(spacing, 0.99), 1.05 * np.linalg.norm([own.max() / 2 for own in gaps] or [0]))
    centres, furthest = spread_out(points[:50_000], reach / 2, MOST_BALLS)
    furthest = max(furthest, nearest(points, centres)[1].max())
    radii = np.full(len(centres), max(np.hypot(reach, furthest), 1.01 * furthest))
    return Boundary(metric, np.eye(len(metric)), centres, radii, False, "far from every run")


def _has_gap(layout: Layout) -> bool:
    """Whether an input has many values on each side of a wide gap."""
    for values in (values for values in layout.distinct if len(values) >= 40):
        tenth = len(values) // 10
        gaps = np.diff(values[tenth:-tenth])
        if gaps.max() > 0.5 * gaps.sum():
            return True
    return False


def _failed(box: Transform, obtained: Array, failed: Array) -> Boundary | None:
    """A ball around each run that failed among others, out to the nearest that did not."""
    with np.errstate(all="ignore"):
        good, bad = box.forward(obtained[: 5 * SAMPLE]), box.forward(failed)
    bad = bad[np.isfinite(bad).all(axis=1)][: max(len(failed) * len(good) // len(obtained), 3)]
    if len(bad) < 3:
        return None
    # Distances count more along the inputs in which the failed runs differ from the others.
    differences = np.abs(bad.mean(axis=0) - good.mean(axis=0)) + np.abs(bad.std(axis=0) - good.std(axis=0))
    projection = np.diag(0.1 + differences / (differences.max() + 1e-300))
    good, bad = good @ projection, bad @ projection
    both, own = np.vstack([bad, good]), np.arange(len(bad))
    neighbours = nearest(bad, both, NEIGHBOURS, apart=(own, np.arange(len(both))))[0]
    shares, usual = (neighbours < len(bad)).mean(axis=1), len(bad) / len(both)
    if shares.mean() < usual + max(0.25 * (1 - usual), 4 * np.sqrt(usual * (1 - usual) / neighbours.size)):
        return None
    centres = bad[shares > 0]
    radii = 0.95 * nearest(centres, good)[1][:, 0]
    kept: list[int] = []
    for i in np.argsort(-radii):
        covered = np.linalg.norm(centres[kept] - centres[i], axis=1) + radii[i] < 1.05 * radii[kept]
        if not covered.any() and len(kept) < MOST_BALLS and radii[i] > 0:
            kept.append(i)
    return Boundary(box, projection, centres[kept], radii[kept], True, "where runs failed") if kept else None


def unseen_across(layout: Layout, region: Region, y: Array) -> float:
    """For runs along curves: how far the normalized outputs y may change across them, within the balls.

    The runs show nothing of that, so it is taken to be as much as they change along the curves.
    """
    if region.balls is None or not layout.curves or layout.axes:
        return 0.0
    rows, own = layout.unit[: 2 * SAMPLE], np.arange(min(len(y), 500))
    neighbours, distances = nearest(rows[own], rows, apart=(layout.groups[own], layout.groups[: len(rows)]))
    slope = rms(y[own] - y[neighbours[:, 0]]) / (rms(distances) + 1e-300)
    return float(min(slope * region.balls.radii[0] / 2, 1.0))
