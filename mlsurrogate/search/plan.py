"""From a data set to its heads: which outputs each serves, under which transforms, validated how."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..core import ACTIVATIONS, CrossEntropy, Logistic, Loss, Map, Normalizer, SquaredError, Transform, natural_scale
from ..core.arrays import Array, rms
from ..core.maps import Direct, Logit, Sign
from ..core.normalizers import is_constant
from ..data.dataset import Dataset
from ..data.settings import Settings
from ..training import Adam
from . import tuning
from .agreement import check_agreement
from .architecture import Architecture
from .caution import cautious
from .coarse import Coarse, Feed
from .fields import FEWEST_OUTPUTS, OWN_HEADS, Basis, find_basis
from .fitting import Candidate
from .gradients import Gradients, of_slots, roomier
from .mapping import Features, Scaling, input_features, output_maps
from .probes import Probes, probe_points
from .problem import Problem
from .region import Region
from .splits import split_rows
from .validation import Validator
from .work import standard_budget

MAJOR_COMPONENTS = 3  # of a field, which get the whole search
NAMED_TRAINER = Architecture((120, 60, 1), "relu", Adam(0.005, 0.01, iterations=6000))  # "twolayer" and "binary"


@dataclass(frozen=True, eq=False)
class Part:
    """One head to be built."""

    serves: str
    slots: Array
    rows: Array  # of the data set
    validator: Validator
    architecture: Architecture | None = None
    ending: Transform | None = None  # replaces the job's target transform, for a head that classifies
    share: float = 1.0  # of the standard budget
    origin: tuple[Candidate, ...] = ()  # the members of a model to resume
    origin_weights: Array | None = None
    minor: bool = False  # a field's lesser component, for which wide stacks are not worth their work
    feed: Feed | None = None  # from a coarser level


@dataclass(eq=False)
class Plan:
    """Starts without heads. `add_fresh_heads` adds them, or `resuming.add_stored_heads`."""

    data: Dataset
    settings: Settings
    gpu_id: int | None
    parts: list[Part] = field(default_factory=list)
    constants: dict[int, float] = field(default_factory=dict)  # slots that need no network
    basis: Basis | None = None

    def __post_init__(self) -> None:
        self.scaling = Scaling.of(self.settings, "outputs")
        self.split = split_rows(self.data, self.settings)
        self.architecture: Architecture | None = None
        if self.settings.layers is not None:
            self.architecture = Architecture.checked(self.settings, self.data.inputs.names, len(self.data.outputs))
        self.coarse: Coarse | None = None if self.data.coordinates else self.data.coarse  # which knows no points
        self._normalized: dict[Transform, Array] = {}
        self._probes: dict[bytes, Probes] = {}
        self.tuning = tuning.TUNED

    @cached_property
    def region(self) -> Region:
        data = self.data
        lacking: Array = np.isnan(data.y)
        if data.y.shape[1] >= FEWEST_OUTPUTS:  # the run of a field fails as a whole
            lacking = np.all(lacking, axis=1, keepdims=True)
        patterns = {lost.tobytes(): lost for lost in lacking.T}  # np.unique takes seconds on columns this long
        failures = [(data.x[~lost], np.vstack([data.failed_x, data.x[lost]])) for _, lost in sorted(patterns.items())]
        region = Region.of(data.layout, data.x, data.inputs.names, failures)
        return region if self.coarse is None else self.coarse.narrowed(region, data.x)

    def _validator(self, problem: Problem, rows: Array, unknown: float = 1.0) -> Validator:
        """`unknown` is the share of the response that a coarser level leaves to be learned."""
        data, whole = self.data, len(rows) == len(self.data.x)
        layout = data.layout if whole else data.layout.take(rows)
        split = self.split if whole else split_rows(data, self.settings, rows)
        validator = Validator(problem, layout, split, Probes.none(problem.x.shape[1]))
        # The error on a user's own rows, or of a user's own network on its hold-out, is reported as it is measured.
        measured = data.held is not None or (self.architecture is not None and split.fixed)
        if measured or not problem.regression or problem.features.wide or not len(layout.box):
            return validator
        if (key := rows.tobytes()) not in self._probes:
            rng = np.random.default_rng(self.settings.seed)
            self._probes[key] = probe_points(layout, self.region, self.tuning.probes, rng)
        probes = self._probes[key].under(problem.features.transform)
        return cautious(replace(validator, probes=probes), self.region, unknown)

    def add_fresh_heads(self) -> None:
        data, architecture, slots = self.data, self.architecture, np.arange(len(self.data.outputs))
        probe = data.classes is None and (architecture is None or architecture.trainer is None)
        features = input_features(data.x, data.inputs, data.given_inputs, self.settings, probe)
        if data.classes is not None:
            self.add("classes", slots, data.y, features, [Transform.identity(slots)], CrossEntropy(), architecture)
        else:
            self._add_shared([j for j in slots.tolist() if not self._add_special(j, features)], features)

    def add(
        self,
        serves: str,
        slots: Array,
        y: Array,
        features: Features,
        targets: list[Transform],
        loss: Loss | None = None,
        architecture: Architecture | None = None,
        ending: Transform | None = None,
        share: float = 1.0,
    ) -> None:
        """Add a head for the columns y, on the rows that have them all."""
        data, rows, loss = self.data, np.flatnonzero(~np.isnan(y).any(axis=1)), loss or SquaredError()
        if len(rows) < 3:
            raise ValueError(f"only {len(rows)} rows have all of {serves}, which share a network; give at least 3")
        if features.transform not in self._normalized:
            self._normalized[features.transform] = np.ascontiguousarray(features.transform.forward(data.x))
        x, y = self._normalized[features.transform], y[rows]
        x = x if len(rows) == len(x) else x[rows]
        plain = Transform.identity(np.arange(y.shape[1]))
        scale = self._error_scale(y, slots) if isinstance(loss, SquaredError) else plain
        problem = Problem(x, features, y, tuple(targets), scale, loss, data.weight[rows], self.tuning, self.gpu_id)
        feed = self.coarse.feed(problem, slots, data.x[rows]) if self.coarse else None
        if data.gradients is not None and problem.regression:
            problem = self._with_gradients(problem, slots, rows, feed)
            if slots[0] < len(data.outputs) + MAJOR_COMPONENTS and not data.coordinates:
                check_agreement(problem, serves, data.inputs.names)
            share *= standard_budget(problem.observations(np.arange(len(rows)))) / standard_budget(len(rows))
        validator = self._validator(problem, rows, 1.0 if feed is None else feed.unexplained(problem, data.x[rows]))
        if feed is not None:
            validator = feed.added_to(validator, data.x[rows], self._probes.get(rows.tobytes()), data.inputs)
        self.parts.append(Part(serves, slots, rows, validator, architecture, ending, share, feed=feed))

    def _with_gradients(self, problem: Problem, slots: Array, rows: Array, feed: Feed | None) -> Problem:
        x = self.data.x[rows]
        derivatives = of_slots(self.data, self.basis, slots, rows, problem.y)
        fed = np.empty((len(x), 0, x.shape[1])) if feed is None else feed.rates(x)
        gradients = Gradients.of(derivatives, problem.features.transform, x, fed)
        return problem if gradients is None else replace(problem, gradients=gradients, tuning=roomier(self.tuning))

    def add_binary(
        self, serves: str, j: int, features: Features, ending: Map, architecture: Architecture | None = None
    ) -> None:
        """Add a head that tells whether output j is positive, as a sign or as a probability."""
        p, plain = self.data.y[:, [j]], Transform.identity(np.arange(1))
        y, natural = np.where(np.isnan(p), np.nan, p > 0), replace(features, subsets=features.subsets[:1])
        self.add(
            serves, np.array([j]), y, natural, [plain], Logistic(), architecture, replace(plain, maps=(ending,)), 0.5
        )

    def _add_special(self, j: int, features: Features) -> bool:
        """Serve what is constant, a sign or has a named trainer. Return whether output j needs nothing more."""
        name, p, column = self.data.outputs.names[j], self.data.y[:, j], self.data.given_outputs.get(j)
        maptype, trainer = (column.maptype, column.trainer or "generic") if column else ("auto", "generic")
        named = None
        if trainer != "generic":
            if self.architecture is not None:
                raise ValueError(f"output {name!r} has trainer {trainer!r}, but `layers` gives all outputs one network")
            named = replace(NAMED_TRAINER, trainer=self.settings.trainer or NAMED_TRAINER.trainer)
        if self.architecture is None and is_constant(p):
            self.constants[j] = float(np.nanmax(p))
            return True
        if (self.architecture is None and _is_sign(p, maptype)) or trainer == "binary":
            self.add_binary(name, j, features, _binary_ending(p, name, maptype), named)
            return True
        if named is not None:
            self._add_values(name, np.array([j]), features, named)
        if maptype == "abs_log" and np.nanmin(p) < 0:
            self.add_binary(f"sign of {name}", j, features, Sign())
        return named is not None

    def _add_shared(self, outputs: list[int], features: Features) -> None:
        """Serve these outputs through a basis, one joint head, or a head each."""
        data, architecture, columns = self.data, self.architecture, np.array(outputs, dtype=int)
        if architecture is None:
            self.basis = self.coarse.extended_basis(data.y, columns) if self.coarse else None
            if self.basis is None:
                self.basis = find_basis(data.y, columns, self.scaling, data.given_outputs)
                self.coarse = self.coarse and self.coarse.of_outputs(len(data.outputs))
        if self.basis is not None:
            self._add_components(self.basis, features)
        elif len(columns) > 1 and (architecture is not None or self.scaling.physical):
            self._add_values("all outputs", columns, features, architecture)
        else:
            for j in outputs:
                self._add_values(data.outputs.names[j], np.array([j]), features, architecture)

    def _add_values(self, serves: str, columns: Array, features: Features, architecture: Architecture | None) -> None:
        given = {i: self.data.given_outputs[j] for i, j in enumerate(columns.tolist()) if j in self.data.given_outputs}
        y = self.data.y[:, columns]
        y = np.where([i in given and given[i].maptype == "abs_log" for i in range(len(columns))], np.abs(y), y)
        known = y[~np.isnan(y).any(axis=1)]
        shared = self.scaling.imposed(y)
        options = []
        for i, p in enumerate(y.T):
            fixed = given[i].map_for(p) if i in given and given[i].maptype != "auto" else shared
            options.append([fixed] if fixed else output_maps(p[~np.isnan(p)]))
        count = 1 if architecture is not None and architecture.trainer is not None else max(map(len, options))
        choices = [[maps[min(k, len(maps) - 1)] for maps in options] for k in range(count)]
        targets = [self.scaling.transform(known, range(len(columns)), maps, given) for maps in choices]
        if architecture is not None and not isinstance(architecture.activation, str):
            targets = [_into_range(target, known, architecture.activation[-1]) for target in targets]
        self.add(serves, columns, y, features, targets, architecture=architecture)

    def _add_components(self, basis: Basis, features: Features) -> None:
        coefficients, first = basis.coefficients(self.data.y), len(self.data.outputs)
        count = coefficients.shape[1]

        singles = [[k] for k in range(min(count, OWN_HEADS))]
        for picked in [*singles, *([list(range(OWN_HEADS, count))] if count > OWN_HEADS else [])]:
            y = coefficients[:, picked]
            known = y[~np.isnan(y[:, 0])]
            target = Scaling("mean", "std", False).transform(known, range(len(picked)), [Direct()] * len(picked), {})
            name = (
                f"component {picked[0] + 1}" if len(picked) == 1 else f"components {picked[0] + 1} to {picked[-1] + 1}"
            )
            self.add(
                name, first + np.array(picked), y, features, [target], share=max(1.2 / (picked[0] + 1) ** 0.6, 0.15)
            )
            self.parts[-1] = replace(self.parts[-1], minor=len(picked) == 1 and picked[0] >= MAJOR_COMPONENTS)

    def _error_scale(self, y: Array, slots: Array) -> Transform:
        """Each output's natural scale, in units of its spread, or of the pooled spread where physical size counts."""
        components = slots[0] >= len(self.data.outputs)
        physical = self.data.given_outputs if self.data.coordinates else {}  # as the whole field's errors are
        maps = [Direct() if components or j in physical else natural_scale(p) for j, p in zip(slots.tolist(), y.T)]
        scale = Scaling("mean", "std", True).transform(y, range(len(slots)), maps, {})
        if components or self.scaling.physical:
            pooled = np.full(len(slots), rms(scale.normalizer.scale))
            return replace(scale, normalizer=Normalizer(scale.normalizer.shift, pooled))
        return scale


def _is_sign(p: Array, maptype: str) -> bool:
    """neurosynchro declares its sign column as `direct`, so that counts too if it holds nothing but signs."""
    return maptype == "sign" or (maptype == "direct" and bool((np.abs(p[~np.isnan(p)]) == 1).all()))


def _binary_ending(p: Array, name: str, maptype: str) -> Map:
    values = set(np.unique(p[~np.isnan(p)]).tolist())
    if maptype == "sign" or values == {-1.0, 1.0}:
        return Sign()
    if values == {0.0, 1.0}:
        return Logit()
    raise ValueError(
        f"output {name!r} has trainer 'binary', but its values are not 0 and 1, or -1 and 1; "
        "use maptype 'sign', or trainer 'generic'"
    )


def _into_range(target: Transform, y: Array, activation: str) -> Transform:
    """Rescale the targets to lie inside what a bounded last activation can reach, clear of its flat ends."""
    low, high = ACTIVATIONS[activation].bounds
    if low == -np.inf:
        return target
    high = min(high, low + 3)
    unit = Normalizer.fit(target.mapped(y), "min", "range")
    scale = unit.scale / (0.8 * (high - low))
    return replace(target, normalizer=Normalizer(unit.shift - (low + 0.1 * (high - low)) * scale, scale))
