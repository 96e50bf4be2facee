"""A field in two forms: by its columns, which usually share a basis, or by a pointwise model of inputs and coordinates.

A front or a peak that moves takes a basis dozens of components, each a rough function of the inputs. As a function of
inputs and coordinates it is simple. Both forms are validated on whole runs, and the better is kept.
"""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core import Column, Map, Ranges
from ..core.arrays import Array, rms
from ..core.maps import Asinh, Direct
from ..core.normalizers import is_constant
from ..data.curves import Curves
from ..data.dataset import Dataset
from ..data.settings import RunOptions, Settings
from ..model import Coordinates, ErrorScale, Model
from ..model.pointwise import joined_ranges
from . import tuning
from .assembly import out_of_fold
from .build import Build, Round
from .candidates import SOLVED
from .fields import FEWEST_OUTPUTS, field_scale, is_ordered
from .mapping import output_maps
from .plan import Plan
from .state import Search

# The values that a pointwise model is trained on. With few, the same work buys many more steps.
POINTS_PER_RUN = 40
FEWEST_ROWS = 4000
MOST_ROWS = 100_000
SIZEABLE = 0.01  # the error of a field's columns from which the pointwise form is tried
HOPELESS = 0.05  # the error from which it is tried at the first look
FIRST_LOOK = 0.15  # of their work
CLEAR_LEAD = 3.0  # with which the pointwise form makes the rest of their work pointless
FEW_COMPONENTS = 4  # which describe a field whose features stay in place
LOOKED_AT = 200  # runs, and as many times ten points, that tell what kind of field it is
STACK_OPTIMISM = 1.5  # in place of the search's own, which is for runs that are few and long
CHALLENGE = 3  # times as long as preparing the columns took: what trying the pointwise form takes at least


class FieldBuild:
    """Like `Build`, which it runs for either form or both."""

    def __init__(
        self,
        data: Dataset,
        curves: Curves | None,
        settings: Settings,
        options: RunOptions,
        origin: Model | None = None,
        frozen: bool = False,
    ) -> None:
        self.started = time.monotonic()
        self.settings = settings
        self.options = options
        self.frozen = frozen
        self.declared = curves is not None
        self.history = list[Round]()
        self.finished = False
        stored = None if origin is None else origin.coordinates
        if curves is None and stored is not None:
            if not len(stored.points):
                raise ValueError("the model to resume was built on each run's own coordinates; give coordinates")
            curves = Curves(stored.points, stored.shape)
        self.curves = curves or Curves(np.arange(data.y.shape[1], dtype=float)[:, None], ())
        self.origin = None if origin is None else origin.pointwise
        shared = self.curves.runs is None
        if origin is not None and self.origin is None and not shared:
            raise ValueError("the model to resume needs runs that share their coordinates; build afresh")
        self.declared |= stored is not None
        gaps = self.declared and origin is None and np.isnan(data.y).any(axis=1).mean() > 0.5 and self._is_free(data)
        self.columns: Build | None = None
        self.pointwise: Pointwise | None = None
        if shared and self.origin is None and not gaps:
            self.columns = Build(data, settings, options, origin, frozen)
        self.data = data if self.columns is None else self.columns.plan.data  # without the runs that failed
        self.may_move = self.columns is not None and origin is None and self._may_move(self.data)
        # Assembling a wide field takes about as long as preparing it, and a time limit has to cover both.
        self.preparing = time.monotonic() - self.started
        if self.columns is not None and self.columns.plan.basis is not None:
            self.columns.deadline -= self.preparing

    def _is_free(self, data: Dataset) -> bool:
        """Whether the user has fixed nothing about the outputs that a pointwise model would not keep."""
        plain = all(
            replace(column, out_of_sample=None, phys_bounds_mode="empirical") == Column(column.name)
            for column in data.given_outputs.values()
        )
        return plain and data.classes is None and self.settings.layers is None

    def _may_move(self, data: Dataset) -> bool:
        if len(self.curves.points) < (2 if self.declared else FEWEST_OUTPUTS) or not self._is_free(data):
            return False
        y = data.y[:LOOKED_AT]
        y = y[~np.isnan(y).any(axis=1)]
        if len(y) <= FEW_COMPONENTS or is_constant(y).all():
            return False
        with np.errstate(all="ignore"):
            t = np.nan_to_num(field_scale(y).forward(y))
        t = t - t.mean(axis=0)
        t /= np.abs(t).max() + 1e-300
        if self.curves.quantities > 1:
            return True
        sizes = np.linalg.svd(t[:, :: t.shape[1] // (10 * LOOKED_AT) + 1], compute_uv=False)
        ordered = self.declared or is_ordered(t)
        return bool(ordered and np.linalg.norm(sizes[FEW_COMPONENTS:]) > SIZEABLE * np.linalg.norm(sizes))

    @property
    def ready(self) -> bool:
        return any(form is not None and form.ready for form in (self.columns, self.pointwise))

    def share_done(self) -> float:
        running = self.pointwise.build if self.pointwise else self.columns
        return running.share_done() if running else 0.0

    def rounds(self) -> Generator[Round, None, None]:
        """Yield the links and the overall error after each round that changed the model."""
        if self.columns is None:
            yield from self._pointwise_rounds(np.inf)
        else:
            yield from self._both_forms(self.columns)
        self.finished = True

    def _both_forms(self, columns: Build) -> Generator[Round, None, None]:
        looked = not self.may_move
        with closing(columns.rounds()) as rounds:
            for found in rounds:
                yield self._record(found)
                if not looked and self._share_spent(columns) > FIRST_LOOK:
                    looked = True
                    if (yield from self._challenge(columns, HOPELESS)):
                        return
        if self.may_move and self.pointwise is None:
            yield from self._challenge(columns, SIZEABLE)

    def _record(self, found: Round) -> Round:
        self.history.append(found)
        return found

    @staticmethod
    def _share_spent(build: Build) -> float:
        searches = build.last_round.searches
        whole = build.budget.field_budget or sum(search.budget for search in searches)
        return sum(search.spent for search in searches) / whole

    def _challenge(self, columns: Build, least: float) -> Generator[Round, None, bool]:
        """Try the pointwise form if the columns leave at least this error. Return whether it leads clearly."""
        least = max(least, self.settings.target_error or 0)
        # The running error is quick to tell, but leaves out the components that a cap on links has no room for.
        small = columns.history[-1][1] < least and not self.settings.links_maximum_number
        if small or time.monotonic() + CHALLENGE * self.preparing > columns.deadline:
            return False
        error = self._error(columns.of_last_round())
        if error < least:
            return False
        yield from self._pointwise_rounds(error)
        return self.pointwise is not None and CLEAR_LEAD * self._error(self.pointwise.model()) < error

    def _pointwise_rounds(self, to_beat: float) -> Generator[Round, None, None]:
        settings = replace(self.settings, outputs=None, target_error=None, screen_failed_runs=False)
        if settings.time_limit:
            left = settings.time_limit - (time.monotonic() - self.started) - 2 * self.preparing
            settings = replace(settings, time_limit=max(left, 1e-3))
        tuned = replace(tuning.TUNED, stack_optimism=STACK_OPTIMISM, few_runs=0)
        if self.may_move:  # polynomials and processes cannot follow a moving feature, and mislead about its inputs
            tuned = replace(tuned, without=(*tuned.without, *(name for name in SOLVED if name != "linear")))
        self.pointwise = Pointwise(self.data, self.curves, settings, self.options, self.origin, self.frozen, tuned)
        with closing(self.pointwise.build.rounds()) as rounds:
            for links, error in rounds:
                if error * self.pointwise.contrast < to_beat:
                    yield self._record((links, error * self.pointwise.contrast))

    @cached_property
    def _spreads(self) -> Array:
        return spreads(self.data.y, self.curves.quantities)

    def _error(self, model: Model) -> float:
        """Over all points together, for the worst quantity."""
        quantities = self.curves.quantities
        spread = self._spreads
        wrong = model.report.error * (spread if model.pointwise is None else pooled(spread, quantities))
        # A column with its own head may have its error in logs, where the field's is physical.
        physical = [isinstance(scale, Direct) for scale in field_scales(self.data.y, quantities)]
        wrong = np.where(np.resize(physical, len(wrong)), model.report.rmse, wrong)
        return float(np.max(pooled(wrong, quantities) / pooled(spread, quantities)))

    def checkpoint(self) -> Model | None:
        columns = self.columns.checkpoint() if self.columns else None
        if self.pointwise is None:
            return self._better(columns, None)
        pointwise = self.pointwise.checkpoint()
        return None if pointwise is None else self._better(columns, pointwise)

    def model(self) -> Model:
        forms = (self.columns, self.pointwise)
        model = self._better(*(form.model() if form and form.ready else None for form in forms))
        assert model is not None
        return replace(model, report=replace(model.report, finished=self.finished))

    def _better(self, columns: Model | None, pointwise: Model | None) -> Model | None:
        if columns is not None and self.declared:
            ranges = coordinate_ranges(self.curves.points, self.settings)
            columns = replace(columns, coordinates=Coordinates(ranges, self.curves.points, self.curves.shape))
        if pointwise is None:
            return columns
        model, notes = pointwise, []
        if columns is not None:
            errors = self._error(columns), self._error(pointwise)
            model = pointwise if errors[1] < errors[0] else columns
            notes.append("Over all points, the error was {:.2g} by columns and {:.2g} pointwise.".format(*errors))
        told = model.report
        history = (*self.history[:-1], (model.n_links, told.overall))
        seconds = time.monotonic() - self.started
        return replace(model, report=replace(told, notes=(*told.notes, *notes), history=history, seconds=seconds))


def coordinate_ranges(points: Array, settings: Settings) -> Ranges:
    count = points.shape[1]
    names = ["coordinate"] if count == 1 else [f"coordinate{i}" for i in range(count)]
    return Ranges.fit(points, "input", names, policy=settings.policy)


def field_scales(y: Array, quantities: int) -> list[Map]:
    """One scale for each quantity, at all points."""
    return [field_scale(y[:, j::quantities]) for j in range(quantities)]


def spreads(y: Array, quantities: int) -> Array:
    """How much each output differs between runs."""
    y = y[: 10 * LOOKED_AT]
    scale = ErrorScale.fit(y, field_scales(y, quantities) * (y.shape[1] // quantities))
    return np.where(is_constant(y), 0.0, scale.transform.normalizer.scale)


def pooled(values: Array, quantities: int) -> Array:
    """For each output, the RMS of the values of its quantity."""
    return np.tile(rms(values.reshape(-1, quantities), axis=0) + 1e-300, len(values) // quantities)


class Pointwise:
    """The build of a pointwise model, on one row for each run and point, and the field that it gives."""

    def __init__(
        self,
        data: Dataset,
        curves: Curves,
        settings: Settings,
        options: RunOptions,
        origin: Model | None,
        frozen: bool,
        tuned: tuning.Tuning,
    ) -> None:
        self.data = data
        self.curves = curves
        self.ranges = coordinate_ranges(curves.points, settings)
        if curves.runs is None or curves.values is None:
            values = data.y.reshape(-1, curves.quantities)
            runs, points = np.divmod(np.arange(len(values), dtype=np.int32), len(curves.points))
        else:
            place = np.full(curves.runs.max() + 1, -1)
            place[data.origin] = np.arange(len(data.x))
            points = np.flatnonzero(place[curves.runs] >= 0)
            values, runs = curves.values[points], place[curves.runs[points]]
        count = int(np.clip(POINTS_PER_RUN * len(data.x), FEWEST_ROWS, MOST_ROWS))
        rows, self.stands_for = telling_rows(values, runs, count, np.random.default_rng(settings.seed))
        runs = runs[rows]
        self.points = points[rows]
        inputs = joined_ranges(data.inputs, self.ranges)
        outputs = Ranges.fit(values, "output", policy=settings.policy)
        if origin is not None:
            if (len(origin.inputs), len(origin.outputs)) != (len(inputs), len(outputs)):
                raise ValueError("the model to resume has other coordinates or quantities; build afresh")
            inputs, outputs = inputs.covering(origin.inputs), outputs.covering(origin.outputs)
        weight = data.weight[runs]
        gradients = None
        if data.gradients is not None:
            gradients = data.gradients.reshape(len(values), curves.quantities, -1)[rows]
            gradients = np.pad(gradients, [(0, 0), (0, 0), (0, len(self.ranges))], constant_values=np.nan)
        scales = field_scales(data.y, curves.quantities)
        long = replace(
            data,
            x=np.hstack([data.x[runs], curves.points[self.points]]),
            y=values[rows],
            weight=weight / weight.mean(),
            groups=data.layout.groups[runs],
            held=None if data.held is None else data.held[runs],
            origin=np.arange(len(rows)),
            inputs=inputs,
            outputs=outputs,
            given_outputs=_kept_physical(values[rows], scales, outputs.names),
            flat=not curves.shape,
            coordinates=len(self.ranges),
            failed_x=np.empty((0, len(inputs))),
            gradients=gradients,
        )
        self.build = Build(long, settings, options, origin, frozen, tuned)
        self.region = Plan(data, replace(settings, layers=None, paths=None), None).region.boundaries
        self.contrast = 1.0  # the spread of all values, over that between runs
        if curves.runs is None:
            self.spread = pooled(spreads(data.y, curves.quantities), curves.quantities)
            self.scale = ErrorScale.fit(long.y, scales)
            self.contrast = float(np.max(self.scale.transform.normalizer.scale / self.spread[: curves.quantities]))

    @property
    def ready(self) -> bool:
        return self.build.ready

    def model(self) -> Model:
        return self._field(self.build.model(), self.build.searches)

    def checkpoint(self) -> Model | None:
        model = self.build.checkpoint()
        return None if model is None else self._field(model, self.build.last_round.searches)

    def _field(self, pointwise: Model, searches: list[Search]) -> Model:
        data, curves = self.data, self.curves
        # The runs' own region is what a query is held to; the points only have their ranges.
        bare = Coordinates(self.ranges, curves.points[:0], curves.shape)
        notes = (*data.notes, "The field is served pointwise, by a model of the inputs and the coordinates.")
        told = replace(pointwise.report, notes=notes, validation="whole runs were left out")
        pointwise = replace(pointwise, coordinates=bare, region=self.region, report=told)
        if curves.runs is not None:
            return pointwise
        error, rmse = self._errors_along(pointwise, searches)
        scales = self.scale.names * len(curves.points)
        told = replace(told, names=data.outputs.names, scales=scales, error=error / self.spread, rmse=rmse)
        told = replace(told, notes=(*notes, _along(curves, error / self.spread)))
        # A point that no front has reached in any run has no range to speak of, so the whole field's serves to warn.
        low = np.tile(pointwise.outputs.quiet_low, len(curves.points))
        high = np.tile(pointwise.outputs.quiet_high, len(curves.points))
        outputs = replace(data.outputs, quiet_low=np.minimum(data.outputs.quiet_low, low))
        outputs = replace(outputs, quiet_high=np.maximum(outputs.quiet_high, high))
        return replace(pointwise.at(curves.points), outputs=outputs, report=told)

    def _errors_along(self, pointwise: Model, searches: list[Search]) -> Array:
        """The RMSE of each output on runs that were left out: on the scale of its errors, and physical."""
        long, count = self.build.plan.data, len(self.curves.points)
        predicted = out_of_fold(self.build.plan, searches, pointwise)
        misses = self.scale.misses(predicted, long.y) * self.scale.transform.normalizer.scale
        own = long.origin >= 0
        points = self.points[long.origin[own]]
        weight = self.stands_for[long.origin[own]] * long.weight[own]
        found = np.zeros((2, count, self.curves.quantities))
        for wrong, errors in zip((misses[own], (predicted - long.y)[own]), found):
            for column, error in zip(wrong.T, errors.T):
                known = np.isfinite(column)
                size = rms(column[known]) + 1e-300
                squares = np.bincount(points[known], weight[known] * (column[known] / size) ** 2, count)
                counts = np.bincount(points[known], weight[known], count)
                # A point with few values of its own takes after the whole field.
                error[:] = size * np.sqrt((squares + squares.sum() / counts.sum()) / (counts + 1))
        return found.reshape(2, -1)


def _kept_physical(values: Array, scales: list[Map], names: tuple[str, ...]) -> dict[int, Column]:
    """The quantities that the search would try under asinh, which makes a pulse a square wave in a vast background."""
    return {
        j: Column(names[j], maptype="direct")
        for j, p in enumerate(values.T)
        if isinstance(scales[j], Direct) and any(isinstance(m, Asinh) for m in output_maps(p[~np.isnan(p)]))
    }


def _along(curves: Curves, error: Array) -> str:
    """The error in five stretches of the first coordinate, which hold equally many points."""
    order = np.argsort(curves.points[:, 0], kind="stable")
    error = error.reshape(len(order), -1)
    stretches = np.array_split(order, min(len(order), 5))
    told = [f"{rms(error[own]):.1e} up to {curves.points[own[-1], 0]:.3g}" for own in stretches]
    return f"The error along the {'first ' * (curves.points.shape[1] > 1)}coordinate: {', '.join(told)}."


def telling_rows(values: Array, runs: Array, count: int, rng: "np.random.Generator") -> tuple[Array, Array]:
    """About `count` shuffled rows, and how many each stands for. Half are taken where the values change."""
    known = np.flatnonzero(~np.isnan(values).all(axis=1))
    if len(known) <= count:
        return rng.permutation(known), np.ones(len(known))
    if len(known) < len(values):
        values, runs = values[known], runs[known]
    chance = np.full(len(known), values.shape[1] / len(known))
    for column in values.T:
        change = np.abs(np.diff(column))
        change[np.isnan(change) | (runs[1:] != runs[:-1])] = 0
        change /= change.sum() + 1e-300
        chance[1:] += change
    for _ in range(4):  # a narrow feature has too few rows for its half, and leaves the rest to the others
        chance *= count / chance.sum()
        np.minimum(chance, 1, out=chance)
    chosen = rng.permutation(np.flatnonzero(rng.random(len(known)) < chance))
    return known[chosen], 1 / chance[chosen]
