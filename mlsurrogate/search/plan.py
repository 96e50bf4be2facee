"""From a data set to its heads: which outputs each serves, under which transforms, validated how."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core import ACTIVATIONS, CrossEntropy, Logistic, Loss, Map, Normalizer, SquaredError, Transform, natural_scale
from ..core.arrays import Array, rms
from ..core.maps import Direct, Logit, Sign
from ..core.normalizers import is_constant
from ..data.dataset import Dataset
from ..data.settings import Settings
from ..training import Adam
from .fields import OWN_HEADS, Basis, find_basis
from .fitting import Fit
from .job import Job
from .kriging import MOST_UNITS
from .layout import Design
from .mapping import Features, Scaling, input_features, output_maps
from .splits import split_rows
from .virtual import Virtual, virtual_rows

MAJOR_COMPONENTS = 3  # of a field, which get the whole search
NAMED_TRAINER = Design((120, 60, 1), "relu", Adam(0.005, 0.01, iterations=6000))  # "twolayer" and "binary"


@dataclass(frozen=True, eq=False)
class Part:
    """One head to be built."""

    serves: str
    slots: Array
    rows: Array  # of the data set
    job: Job
    design: Design | None = None
    ending: Transform | None = None  # replaces the job's target transform, for a head that classifies
    share: float = 1.0  # of the standard budget
    origin: tuple[Fit, ...] = ()
    minor: bool = False
    backstop: bool = False  # whether it competes with other heads for their slots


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
        self.design: Design | None = None
        if self.settings.layers is not None:
            self.design = Design.checked(self.settings, self.data.inputs.names, len(self.data.outputs))
        self._normalized: dict[Transform, Array] = {}
        self._virtual: dict[bytes, Virtual] = {}

    def _virtual_near(self, rows: Array) -> Virtual:
        data, rng = self.data, np.random.default_rng(self.settings.seed)
        if (key := rows.tobytes()) not in self._virtual:
            natural = input_features(data.x, data.inputs, data.given_inputs, self.settings, probe=False).transform
            self._virtual[key] = virtual_rows(data.x[rows], data.groups[rows], natural, rng)
        return self._virtual[key]

    def add_fresh_heads(self) -> None:
        data, design, slots = self.data, self.design, np.arange(len(self.data.outputs))
        probe = data.classes is None and (design is None or design.trainer is None)
        features = input_features(data.x, data.inputs, data.given_inputs, self.settings, probe)
        if data.classes is not None:
            self.add("classes", slots, data.y, features, [Transform.identity(slots)], CrossEntropy(), design)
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
        design: Design | None = None,
        ending: Transform | None = None,
        share: float = 1.0,
    ) -> None:
        """Add a head for the columns y, on the rows that have them all."""
        data, rows, loss = self.data, np.flatnonzero(~np.isnan(y).any(axis=1)), loss or SquaredError()
        if len(rows) < 3:
            raise ValueError(f"only {len(rows)} rows have all of {serves}, which share a network; give at least 3")
        if features.transform not in self._normalized:
            self._normalized[features.transform] = np.ascontiguousarray(features.transform.forward(data.x))
        x, y, split = self._normalized[features.transform], y[rows], self.split
        if len(rows) < len(x):
            x, split = x[rows], split_rows(data, self.settings, rows)
        by_formula = isinstance(loss, SquaredError) and y.shape[1] == 1 and not features.wide
        if not by_formula or (design is not None and design.trainer is not None):
            split = replace(split, audit=np.zeros(len(rows), dtype=bool), leave_one_out=False)
        judge = self._judge(y, slots) if isinstance(loss, SquaredError) else Transform.identity(np.arange(y.shape[1]))
        weight, groups = data.weight[rows], data.groups[rows]
        virtual = self._virtual_near(rows) if split.leave_one_out else Virtual(data.x[:0], np.empty(0))
        virtual = virtual._replace(x=features.transform.forward(virtual.x))
        job = Job(x, virtual, features, y, tuple(targets), judge, loss, weight, groups, split, self.gpu_id)
        self.parts.append(Part(serves, slots, rows, job, design, ending, share))

    def add_binary(self, serves: str, j: int, features: Features, ending: Map, design: Design | None = None) -> None:
        """Add a head that tells whether output j is positive, as a sign or as a probability."""
        p, plain = self.data.y[:, [j]], Transform.identity(np.arange(1))
        y, natural = np.where(np.isnan(p), np.nan, p > 0), replace(features, subsets=features.subsets[:1])
        self.add(serves, np.array([j]), y, natural, [plain], Logistic(), design, replace(plain, maps=(ending,)), 0.5)

    def _add_special(self, j: int, features: Features) -> bool:
        """Serve what is constant, a sign or has a named trainer. Return whether output j needs nothing more."""
        name, p, column = self.data.outputs.names[j], self.data.y[:, j], self.data.given_outputs.get(j)
        maptype, trainer = (column.maptype, column.trainer or "generic") if column else ("auto", "generic")
        named = None
        if trainer != "generic":
            if self.design is not None:
                raise ValueError(f"output {name!r} has trainer {trainer!r}, but `layers` gives all outputs one network")
            named = replace(NAMED_TRAINER, trainer=self.settings.trainer or NAMED_TRAINER.trainer)
        if self.design is None and is_constant(p):
            self.constants[j] = float(np.nanmax(p))
            return True
        if (self.design is None and _is_sign(p, maptype)) or trainer == "binary":
            self.add_binary(name, j, features, _binary_ending(p, name, maptype), named)
            return True
        if named is not None:
            self._add_values(name, np.array([j]), features, named)
        if maptype == "abs_log" and np.nanmin(p) < 0:
            self.add_binary(f"sign of {name}", j, features, Sign())
        return named is not None

    def _add_shared(self, outputs: list[int], features: Features) -> None:
        """Serve these outputs through a basis, one joint head, or a head each."""
        data, design, columns = self.data, self.design, np.array(outputs, dtype=int)
        if design is None:
            self.basis = find_basis(data.y, columns, self.scaling, data.given_outputs)
        if self.basis is not None:
            self._add_components(self.basis, features)
        elif len(columns) > 1 and (design is not None or self.scaling.physical):
            self._add_values("all outputs", columns, features, design)
        else:
            for j in outputs:
                self._add_values(data.outputs.names[j], np.array([j]), features, design)

    def _add_values(self, serves: str, columns: Array, features: Features, design: Design | None) -> None:
        given = {i: self.data.given_outputs[j] for i, j in enumerate(columns.tolist()) if j in self.data.given_outputs}
        y = self.data.y[:, columns]
        y = np.where([i in given and given[i].maptype == "abs_log" for i in range(len(columns))], np.abs(y), y)
        known = y[~np.isnan(y).any(axis=1)]
        shared = self.scaling.imposed(y)
        options = []
        for i, p in enumerate(y.T):
            fixed = given[i].map_for(p) if i in given and given[i].maptype != "auto" else shared
            options.append([fixed] if fixed else output_maps(p[~np.isnan(p)]))
        count = 1 if design is not None and design.trainer is not None else max(map(len, options))
        choices = [[maps[min(k, len(maps) - 1)] for maps in options] for k in range(count)]
        targets = [self.scaling.transform(known, range(len(columns)), maps, given) for maps in choices]
        if design is not None and not isinstance(design.activation, str):
            targets = [_into_range(target, known, design.activation[-1]) for target in targets]
        self.add(serves, columns, y, features, targets, design=design)

    def _add_components(self, basis: Basis, features: Features) -> None:
        coefficients, first = basis.coefficients(self.data.y), len(self.data.outputs)
        count = coefficients.shape[1]

        def add(name: str, picked: Array, minor: bool = False, backstop: bool = False) -> None:
            y = coefficients[:, picked]
            known = y[~np.isnan(y[:, 0])]
            target = Scaling("mean", "std", False).transform(known, range(len(picked)), [Direct()] * len(picked), {})
            self.add(name, first + picked, y, features, [target], share=max(1.2 / (picked[0] + 1) ** 0.6, 0.15))
            self.parts[-1] = replace(self.parts[-1], minor=minor, backstop=backstop)

        for k in range(min(count, OWN_HEADS)):
            add(f"component {k + 1}", np.array([k]), minor=k >= MAJOR_COMPONENTS)
        if count > OWN_HEADS:
            add(f"components {OWN_HEADS + 1} to {count}", np.arange(OWN_HEADS, count))
        settings, lesser = self.settings, np.arange(MAJOR_COMPONENTS, min(count, OWN_HEADS))
        free = not (settings.links_maximum_number or settings.activation or settings.trainer or features.wide)
        if free and len(lesser) > 1 and len(coefficients) <= MOST_UNITS and len(features.subsets[0]):
            add("lesser components", lesser, backstop=True)

    def _judge(self, y: Array, slots: Array) -> Transform:
        """Each output's natural scale, in units of its spread, or of the pooled spread where physical size counts."""
        components = slots[0] >= len(self.data.outputs)
        maps = [Direct() if components else natural_scale(p) for p in y.T]
        judge = Scaling("mean", "std", True).transform(y, range(len(slots)), maps, {})
        if components or self.scaling.physical:
            pooled = np.full(len(slots), rms(judge.normalizer.scale))
            return replace(judge, normalizer=Normalizer(judge.normalizer.shift, pooled))
        return judge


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
