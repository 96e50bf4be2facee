"""The model of a coarser level of fidelity, as further features of the heads of a finer one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import Normalizer, Ranges, Transform
from ..core.arrays import Array, rms
from ..core.maps import Direct
from ..data.geometry import nearest
from ..data.layout import NEAR, Layout
from ..graph import Function, argument, gradients
from ..model import Boundary, Chain, Head, Selection
from .fields import BASIS_ROWS, MOST_COMPONENTS, NEGLIGIBLE, Basis, field_scale
from .mapping import Features
from .probes import Probes
from .problem import Fed, Problem
from .region import Region
from .validation import Validator

REACH = 2.0  # times the span of the coarse values, by which the feed may go beyond them
RUNS = 300  # of a coarse level, that a prior is taken from


@dataclass(frozen=True, eq=False)
class Source:
    """A coarse head with one output, and what it showed of its errors. z is its normalized output."""

    head: Head
    x: Array  # its runs, physical
    values: Array
    gain: float  # on its variance, which makes it that of its errors
    layout: Layout  # of its runs
    misses: Array  # by how far z moves at each of those runs if that is left out
    variances: Array  # and its variance then; NaN where unknown


@dataclass(frozen=True, eq=False)
class Feed:
    """A source as one head reads it: with one feature for each of its targets, under the map of that target."""

    source: Source
    ending: Transform  # from z to the physical value, for each feature
    transform: Transform  # and on to the features

    @classmethod
    def of(cls, source: Source, targets: Sequence[Transform]) -> "Feed":
        values, each = source.values[:, None], np.zeros(len(targets), dtype=int)
        maps = [target.maps[0] if target.maps[0].accepts(values).all() else Direct() for target in targets]
        transform = replace(Transform.identity(np.arange(len(maps))), maps=tuple(maps))
        transform = replace(transform, normalizer=Normalizer.fit(transform.mapped(values[:, each])))
        # The value is held within reach of those that were seen, where the feature's map can take it.
        n = transform.forward(values[:, each])
        reach = REACH * np.ptp(n, axis=0)
        ending = replace(source.head.outputs.select(each), columns=transform.columns)
        with np.errstate(all="ignore"):
            ends = np.sort(transform.inverse(np.array([n.min(axis=0) - reach, n.max(axis=0) + reach])), axis=0)
            z = np.where(ending.maps[0].accepts(ends), ending.forward(ends), np.nan)
        low, high = z if ending.slope(values[:1, each])[0, 0] > 0 else z[::-1]
        limits = np.array([np.fmax(low, ending.all_limits[0]), np.fmin(high, ending.all_limits[1])])
        return cls(source, replace(ending, limits=limits), transform)

    def _runs(self, plain: Transform) -> Array:
        """Some coarse runs, as these features followed by the feed's."""
        values = self.source.values[:RUNS, None].repeat(len(self.transform), axis=1)
        with np.errstate(all="ignore"):
            runs = np.hstack([plain.forward(self.source.x[:RUNS]), self.transform.forward(values)])
        return runs[np.isfinite(runs).all(axis=1)]

    def _z(self, x: Array) -> tuple[Array, Array]:
        head = self.source.head
        with np.errstate(all="ignore"):
            return head.mixture.moments(head.inputs.forward(x))

    def _features(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.transform.forward(self.ending.inverse(z.repeat(len(self.ending), axis=1)))

    def at(self, x: Array, runs: bool) -> tuple[Array, Array, Array]:
        """At physical rows: the features, their deviation, and how far they move without a coarse run at that row.

        A fine run that has a coarse twin meets the coarse model where it is exact, which no query does. So for `runs`,
        the twin is left out too.
        """
        z, variance = self._z(x)
        miss = np.zeros_like(z)
        if runs:
            layout = self.source.layout
            with np.errstate(all="ignore"):
                twins, distances = nearest(np.nan_to_num(layout.box.forward(x), nan=-1e3).clip(-1e3, 1e3), layout.unit)
            shared = (distances < NEAR * layout.query_distance + 1e-6) & ~np.isnan(self.source.misses[twins])
            miss = np.where(shared, self.source.misses[twins], 0.0)
            variance = np.where(shared, self.source.variances[twins], variance)
        deviation = np.sqrt(self.source.gain * variance)
        features = self._features(z)
        spread = (self._features(z + deviation) - self._features(z - deviation)) / 2
        return features, spread, self._features(z + miss) - features

    def rates(self, x: Array) -> Array:
        """The slopes (n, features, d) of the features by the physical inputs."""
        head = self.source.head
        given = argument("n", len(head.inputs))
        slopes = Function("slopes", given, {"slopes": gradients(head.mixture.mean(given), [given])[0]})
        with np.errstate(all="ignore"):
            n = head.inputs.forward(x)
            by_entries = slopes.run_in_blocks(n) * head.inputs.slope(x[:, head.inputs.columns])
            values = self.ending.inverse(head.mixture(n).repeat(len(self.ending), axis=1))
            by_z = self.transform.slope(values) / self.ending.slope(values)
            by_inputs = by_entries @ (head.inputs.columns[:, None] == np.arange(x.shape[1]))
            return by_z[..., None] * by_inputs[:, None]

    def unexplained(self, problem: Problem, x: Array) -> float:
        """At most how much of a problem's values at the rows x a straight line in the feed leaves to be learned."""
        line = np.column_stack([np.ones(len(x)), self.at(x, runs=False)[0][:, 0]])
        y = problem.targets[0].forward(problem.y)
        left = rms(y - line @ np.linalg.lstsq(line, y, rcond=None)[0]) / (y.std() + 1e-300)
        return min(3 * float(left) ** (1 - 2 / len(x)), 1.0)

    def added_to(self, validator: Validator, x: Array, drawn: Probes | None, ranges: Ranges) -> Validator:
        """With the feed as further features, at the physical rows x and at any probe points that were drawn."""
        problem, probes, plain = validator.problem, validator.probes, validator.problem.features
        first, count = len(plain.transform), len(self.transform)
        points = x[:0]
        if drawn is not None and len(probes.x):
            with np.errstate(all="ignore"):
                n = plain.transform.forward(drawn.x)
                kept = np.isfinite(np.hstack([n, self.source.head.inputs.forward(drawn.x)])).all(axis=1)
            points = drawn.x[kept]
            probes = Probes(n[kept], drawn.weight[kept], drawn.inside[kept] | ~ranges.outside(points).any(axis=1))
        at_rows, deviations, misses = self.at(x, runs=True)
        at_probes, probe_deviations, _ = self.at(points, runs=False)
        subsets = [np.append(subset, first + target) for subset in plain.subsets for target in range(count)]
        features = Features(
            Transform.joined([plain.transform, replace(self.transform, columns=np.full(count, x.shape[1]))]),
            (*plain.subsets, *subsets),
            np.append(plain.warps, np.zeros(count, dtype=bool)),
        )
        errors = (np.pad(each, [(0, 0), (first, 0)]) for each in (deviations, misses, probe_deviations))
        fed = Fed(first, self._runs(plain.transform), *errors)
        problem = replace(problem, x=np.hstack([problem.x, at_rows]), features=features, feed=fed)
        return replace(validator, problem=problem, probes=probes._replace(x=np.hstack([probes.x, at_probes])))

    def into(self, head: Head, entries: Array) -> Head:
        """A head whose members read these entries of the feed after its inputs, with the coarse head inside it."""
        coarse, calibration = self.source.head, head.calibration
        ending, feed = (replace(each.select(entries), columns=0 * entries) for each in (self.ending, self.transform))
        chain = Chain(coarse.mixture, ending, feed, head.mixture, self.source.gain)
        if calibration.noise is not None:
            noise = Selection(np.arange(len(head.inputs)), chain.inputs, calibration.noise)
            calibration = replace(calibration, noise=noise)
        return Head.of(Transform.joined([head.inputs, coarse.inputs]), [chain], head.outputs, calibration)


@dataclass(frozen=True, eq=False)
class Coarse:
    """What a level learns from those below it."""

    sources: dict[int, Source]  # by the slot that each serves
    basis: Basis | None  # whose first components the slots beyond the outputs are
    boundaries: tuple[Boundary, ...]  # of the regions that they answer for

    def feed(self, problem: Problem, slots: Array, x: Array) -> Feed | None:
        """For the head of these slots, if a source serves them and its maps can take the physical rows x."""
        source = self.sources.get(int(slots[0]))
        if source is None or len(slots) > 1 or not problem.regression:
            return None
        feed = Feed.of(source, problem.targets)
        return feed if np.isfinite(feed.at(x, runs=False)[0]).all() else None

    def narrowed(self, region: Region, x: Array) -> Region:
        """What the sources do not answer for is flagged too, unless one of the finer runs x lies there."""
        of_kinds = {boundary.reason for boundary in region.boundaries if not boundary.radii.any()}
        theirs = (each for each in self.boundaries if each.reason not in of_kinds and not each.beyond(x).any())
        return replace(region, boundaries=(*region.boundaries, *theirs))

    def extended_basis(self, y: Array, columns: Array) -> Basis | None:
        """The coarse basis, with further vectors for what it misses of these columns of y, if it can serve them."""
        basis = self.basis
        if basis is None or not np.array_equal(basis.transform.columns, columns):
            return None
        complete = y[~np.isnan(y[:, columns]).any(axis=1)][:BASIS_ROWS]
        with np.errstate(all="ignore"):
            t = basis.transform.forward(complete)
        if len(t) < 3 or not np.isfinite(t).all():
            return None
        _, sizes, vectors = np.linalg.svd(t - t @ basis.vectors.T @ basis.vectors, full_matrices=False)
        further = vectors[sizes > NEGLIGIBLE * np.linalg.norm(t, 2)][: MOST_COMPONENTS - len(basis.vectors)]
        return Basis(basis.transform, np.vstack([basis.vectors, further]), field_scale(complete[:, columns]))

    def of_outputs(self, count: int) -> "Coarse":
        """Without the components, for a level that has another basis."""
        return replace(
            self, sources={slot: source for slot, source in self.sources.items() if slot < count}, basis=None
        )
