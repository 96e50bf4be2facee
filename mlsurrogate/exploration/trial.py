"""A model on trial: which runs to make next, and what they tell of its error over the whole of the inputs.

Suggested runs teach a model the most, but they lie where it is worst, so their misses overstate its error. Evenly drawn
runs would need dozens to meet the few places that hold most of that error. So a test draws its runs with a chance q
that grows as the square of the interval's width. The mean of miss^2 / q is then an unbiased estimate of the mean square
error, whatever the intervals are worth, and the better they are, the fewer runs it takes.

The same formula on suggested runs is a fair guess, which steers a study and never ends one.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..analysis import suggest_samples
from ..core import natural_scale
from ..core.arrays import Array
from ..core.columns import POLICIES
from ..core.normalizers import is_constant
from ..data.geometry import nearest
from ..estimators import Regressor
from ..inspection import ignoring
from ..model import ErrorScale
from ..model.errors import known_rms
from .space import Space, distinct

PROBES = (300, 2000)  # the fewest and the most
PROBE_VALUES = 40_000  # of all outputs together
EVEN = 0.2  # the chance where the interval has no width, beside a mean of 1 for the width's square
NEAR_FAILURE = 0.2  # a factor on the chance where the nearest run failed


class Trial:
    """A model beside the runs x and y. `quantities` numbers the outputs, and those with one number count together."""

    def __init__(self, model: Regressor, space: Space, x: Array, y: Array, quantities: Array, seed: int) -> None:
        self.model = model
        self.space = space
        self.x = x
        self.y = y
        self.quantities = quantities
        self.seed = seed
        # Only failures keep a study out of a part of its inputs.
        failed = tuple(each for each in model.model_.region if each.marks_failures)
        self.bare = replace(ignoring(model.model_, *POLICIES), region=failed)
        self.rng = np.random.default_rng([seed, len(x), 1])
        probes = space.at(self.rng.random((np.clip(PROBE_VALUES // y.shape[1], *PROBES), x.shape[1])))
        for boundary in failed:
            probes = probes[~boundary.beyond(probes)]
        self.probes = probes if len(probes) else x

    @cached_property
    def untried(self) -> Array:
        """The probes that have not been run. Of discrete inputs there may be few."""
        return distinct(np.vstack([self.x, self.probes]))[len(distinct(self.x)) :]

    @cached_property
    def expected(self) -> float:
        """The error by the model's own report."""
        return self._worst(self.model.report_.error**2 * self._variances / self._pooled(self._variances))

    def suggested(self, count: int) -> Array:
        model = Regressor._holding(self.bare, self.model.settings_)
        marginals = dict(enumerate(self.space.marginals))
        rows = model.rows(suggest_samples(model, self.x, self.y, 2 * count, marginals, seed=self.seed))[0]
        return rows[np.argsort(self._near_failure(rows), kind="stable")[:count]]

    def drawn(self, count: int) -> Array:
        """Runs for a test."""
        chance = self._untried_chance
        return self.untried[self.rng.choice(len(chance), count, replace=False, p=chance / chance.sum())]

    def error(self, x: Array, y: Array) -> float:
        """The error over all inputs, by runs that the model has not seen; NaN if a quantity failed in all of them."""
        if not np.bincount(self.quantities, np.isfinite(y).sum(axis=0)).all():
            return np.nan
        misses = self._misses(x, y) * np.sqrt(self._untried_chance.mean() / self._chance(x))[:, None]
        return self._worst(known_rms(misses) ** 2)

    def misfit(self) -> float:
        """The plain error on all runs, seen or not."""
        return self._worst(known_rms(self._misses(self.x, self.y)) ** 2)

    def _misses(self, x: Array, y: Array) -> Array:
        """In units of the spread. Where the model has no answer, it is a whole spread off."""
        misses = self._scale.misses(self.bare.predict(x), y) / np.sqrt(self._pooled(self._variances))
        return np.where(np.isfinite(y) & np.isnan(misses), 1.0, misses)

    def _near_failure(self, x: Array) -> Array:
        """Whether the nearest run failed. A model flags such rows only once several have failed side by side."""
        closest = nearest(self.space.places(x), self.space.places(self.x))[0][:, 0]
        return np.asarray(np.isnan(self.y[closest]).all(axis=1))

    def _chance(self, x: Array) -> Array:
        factor = np.where(self._near_failure(x), NEAR_FAILURE, 1.0)
        return (self._squared_widths(x) / self._mean_squared_width + EVEN) * factor

    @cached_property
    def _untried_chance(self) -> Array:
        return self._chance(self.untried)

    @cached_property
    def _mean_squared_width(self) -> float:
        return float(self._squared_widths(self.probes).mean()) or 1.0

    def _squared_widths(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            widths = np.nan_to_num(self._scale.misses(*self.bare.interval(x, 0.9)), nan=1.0)
        return (widths**2 / self._pooled(self._variances)).mean(axis=1)

    @cached_property
    def _scale(self) -> ErrorScale:
        """One map and one unit for all points of a quantity."""
        own = [self.y[:, self.quantities == i] for i in range(self.quantities.max() + 1)]
        maps = [natural_scale(values[np.isfinite(values)]) for values in own]
        transform = ErrorScale.fit(self.y, [maps[i] for i in self.quantities]).transform
        sizes = np.where(is_constant(self.y), 0.0, transform.normalizer.scale)
        largest = np.array([sizes[self.quantities == i].max() for i in range(len(own))])[self.quantities]
        units = np.where(largest > 0, largest, transform.normalizer.scale)
        return ErrorScale(replace(transform, normalizer=replace(transform.normalizer, scale=units)))

    @cached_property
    def _variances(self) -> Array:
        """Of each output over the inputs. Runs in the corners overstate it, and so may a wild model."""
        with np.errstate(all="ignore"):
            both = [self._scale.transform.forward(values) for values in (self.y, self.bare.predict(self.probes))]
        both = [np.where(np.isfinite(t), t, 0.0) for t in both]
        return np.minimum(*(t.var(axis=0) for t in both))

    def _pooled(self, squares: Array) -> Array:
        """For each output, the mean over its quantity; 1 for a quantity that does not vary."""
        means = np.bincount(self.quantities, squares) / np.bincount(self.quantities)
        return np.where(means > 1e-20, means, 1.0)[self.quantities]

    def _worst(self, squares: Array) -> float:
        return float(np.sqrt(np.max(np.bincount(self.quantities, squares) / np.bincount(self.quantities))))
