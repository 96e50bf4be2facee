"""A model and its settings as the document and arrays of a model folder. docs/format.md describes the result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import islice
from typing import Any

import numpy as np

from ..core import MAPS, Map, Normalizer, Ranges, Transform
from ..core.arrays import Array
from ..core.choices import check_choice
from ..core.columns import POLICIES
from ..core.kinds import ENCODINGS, Kind
from ..core.text import listing
from ..data import Settings
from ..model import MEMBERS, Boundary, Calibration, Coordinates, Field, Head, HeadReport, Member, Model, Report
from ..model.parts import COVERAGES
from ..model.relations import Relations
from . import folder
from .settings import plain, plain_label, settings_from
from .upgrades import upgraded

Table = Mapping[str, Any]

READABLE = 200  # columns up to which their numbers stand in the TOML and not in the weights file
RANGE_KEYS = {
    "names": "name",
    "policies": "out_of_sample",
    "low": "phys_min",
    "high": "phys_max",
    "quiet_low": "quiet_min",
    "quiet_high": "quiet_max",
    "even_in_log": "even_in_log",
}
TRANSFORM_KEYS = ("columns", "maptype", "map_parameters", "x_mean", "x_std")
LIMIT_KEYS = ("norm_low", "norm_high")
SIDES = {"input": "params", "output": "results"}


def save(path: folder.PathLike, model: Model, settings: Settings) -> None:
    document, arrays = encode(model)
    kind = "regressor" if model.classes is None else "classifier"
    folder.write(path, kind, {**document, "settings": plain(settings)}, arrays)


def check_savable(classes: Array | None) -> None:
    """Raise now what `save` would raise for these labels."""
    if classes is not None and classes.dtype.kind == "O":
        for label in classes:
            plain_label(label)


def load(path: folder.PathLike) -> tuple[Model, Settings]:
    document, arrays = folder.read(path)
    with folder.reading(path):
        return decode(document, arrays), settings_from(document["settings"])


def encode(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    """Take a model apart into a TOML document and named arrays."""
    out = _Encoder()
    report = model.report
    document: dict[str, Any] = {"flat": model.flat, "named": [model.inputs.named, model.outputs.named]}
    for ranges in (model.inputs, model.outputs):
        key = SIDES[ranges.side]
        if short := out.lists(key, _range_lists(ranges)):
            stanzas = zip(zip(*short.values()), _maptypes(model, ranges))
            document[key] = [
                {"number": j, **dict(zip(short, values)), "maptype": maptype}
                for j, (values, maptype) in enumerate(stanzas)
            ]
    if model.inputs.kinds:
        document["kinds"] = [_kind_stanza(j, kind) for j, kind in model.inputs.kinds.items()]
    if model.classes is not None and model.classes.dtype.kind == "O":
        document["classes"] = [plain_label(label) for label in model.classes]
    elif model.classes is not None:
        out.arrays["classes"] = model.classes
    if (field := model.field) is not None:
        document["field"] = out.transform("field", "output", field.outputs)
        out.keep("field", basis=field.basis, floor=field.calibration.floor, quantiles=field.calibration.quantiles)
    document["heads"] = [out.head(i, head, told) for i, (head, told) in enumerate(zip(model.heads, report.heads))]
    document["region"] = [out.boundary(i, boundary) for i, boundary in enumerate(model.region)]
    if model.relations is not None:
        document["relations"] = {"columns": model.relations.columns.tolist()}
        out.keep("relations", **{key: value for key, value in vars(model.relations).items() if key != "columns"})
    if (coordinates := model.coordinates) is not None:
        document["coordinates"] = {"shape": list(coordinates.shape)}
        document["coordinates"] |= out.lists("coordinates", _range_lists(coordinates.ranges))
        out.keep("coordinates", points=coordinates.points)
    if model.source is not None:
        document["source"], arrays = encode(model.source)
        out.keep("source", **arrays)
    document["members"] = out.members
    document["report"] = out.report(report)
    return document, out.arrays


def _range_lists(ranges: Ranges) -> dict[str, Any]:
    return {name: getattr(ranges, attribute) for attribute, name in RANGE_KEYS.items()}


def _transform_lists(side: str, t: Transform) -> dict[str, Any]:
    parameters = [getattr(m, f.name) for m in t.maps for f in fields(m)]
    values = (t.columns, [m.name for m in t.maps], parameters, t.normalizer.shift, t.normalizer.scale)
    listed = dict(zip(TRANSFORM_KEYS, values)) | dict(zip(LIMIT_KEYS, () if t.limits is None else t.limits))
    return {f"{side}_{key}": value for key, value in listed.items()}


class _Encoder:
    """Each method keeps the arrays of one part under a prefix, and returns what goes into the TOML."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.members: list[Table] = []

    def keep(self, prefix: str, **arrays: Any) -> None:
        self.arrays |= {f"{prefix}.{key}": np.asarray(value) for key, value in arrays.items()}

    def lists(self, prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Short lists stay readable; long ones become arrays."""
        self.keep(prefix, **{key: value for key, value in values.items() if len(value) > READABLE})
        return {key: np.asarray(value).tolist() for key, value in values.items() if len(value) <= READABLE}

    def transform(self, prefix: str, side: str, t: Transform) -> dict[str, Any]:
        return self.lists(prefix, _transform_lists(side, t))

    def head(self, number: int, head: Head, told: HeadReport) -> dict[str, Any]:
        prefix = f"head{number}"
        calibration = head.calibration
        self.keep(prefix, floor=calibration.floor, quantiles=calibration.quantiles)
        table = {"number": number, **asdict(told)}
        table["members"] = [self.member(member) for member in head.members]
        table["weights"] = np.asarray(head.weights).tolist()
        if calibration.noise is not None:
            table["noise"] = [self.member(calibration.noise)]
        return table | self.transform(prefix, "input", head.inputs) | self.transform(prefix, "output", head.outputs)

    def boundary(self, number: int, boundary: Boundary) -> dict[str, Any]:
        prefix = f"boundary{number}"
        self.keep(prefix, projection=boundary.projection, centres=boundary.centres, radii=boundary.radii)
        told = {"number": number, "reason": boundary.reason, "excludes": bool(boundary.excludes)}
        return told | self.transform(prefix, "input", boundary.inputs)

    def member(self, member: Member) -> int:
        """List a member after those that it is made of, and return its number."""
        if MEMBERS.get(member.kind) is not type(member):
            raise TypeError(f"{type(member).__name__} cannot be saved: MEMBERS does not list it as {member.kind!r}")
        table: dict[str, Any] = {}
        arrays = {}
        for key, value in member.stored().items():
            if isinstance(value, np.ndarray):
                arrays[key] = value
            elif isinstance(value, Transform):
                table |= {name: np.asarray(entries).tolist() for name, entries in _transform_lists(key, value).items()}
            elif isinstance(value, tuple) and all(isinstance(part, Member) for part in value):
                table[key] = [self.member(part) for part in value]
            else:
                table[key] = value
        number = len(self.members)
        self.keep(f"member{number}", **arrays)
        self.members.append({"number": number, "kind": member.kind, **table})
        return number

    def report(self, report: Report) -> dict[str, Any]:
        self.keep("report", history=np.array(report.history, dtype=float).reshape(-1, 2))
        lists = ("names", "scales", "error", "rmse", "disconnected", "suspect_rows")
        told = {key: getattr(report, key) for key in ("validation", "seconds", "finished", "notes")}
        told |= {"derivatives": report.derivatives} if report.derivatives else {}
        return self.lists("report", {key: getattr(report, key) for key in lists}) | told


def _kind_stanza(column: int, kind: Kind) -> dict[str, Any]:
    return {"input": column, **{key: value for key, value in asdict(kind).items() if value}}


def _maptypes(model: Model, ranges: Ranges) -> list[str]:
    """For the reader: each column's map, or "auto" where the heads differ or none reads it."""
    ends = [head.inputs if ranges.side == "input" else head.outputs for head in model.heads]
    ends += [model.field.outputs] if model.field is not None and ranges.side == "output" else []
    used: dict[int, set[str]] = {}
    for end in ends:
        for j, m in zip(end.columns.tolist(), end.maps):
            used.setdefault(j, set()).add(m.name)
    names = [used.get(j, set()) - ({"sign"} if "abs_log" in used.get(j, ()) else set()) for j in range(len(ranges))]
    return [min(found) if len(found) == 1 else "auto" for found in names]


def decode(document: Table, arrays: Mapping[str, Array]) -> Model:
    """Put a model together again, and raise ValueError or LookupError unless its pieces fit."""
    if document["format"] < 3:
        document, arrays = upgraded(document, arrays)
    inputs, outputs = (_ranges(document, arrays, side, named) for side, named in zip(SIDES, document["named"]))
    field = None
    slots = len(outputs)
    if "field" in document:
        part = _Part("field", document["field"], arrays)
        ending = part.transform("output", slots)
        field = Field(part.array("basis", (-1, len(ending))), ending, part.calibration(len(ending)))
        slots += len(field.basis)
    members, told = _in_order("members", document["members"]), _in_order("heads", document["heads"])
    heads = [_Part(f"head{i}", table, arrays, members).head(len(inputs), slots) for i, table in enumerate(told)]
    served = [head.outputs.columns for head in heads] + ([field.outputs.columns] if field else [])
    if len(set(np.concatenate(served).tolist())) != slots or f"head{len(heads)}.floor" in arrays:
        raise ValueError("a head is missing")
    classes = np.fromiter(document["classes"], dtype=object) if "classes" in document else arrays.get("classes")
    if classes is not None and classes.shape != (len(outputs),):
        raise ValueError(f"there are {classes.size} classes but {len(outputs)} outputs")
    for ranges in (inputs, outputs) if classes is None else (inputs,):  # the labels 1 and "1" share a name
        if len(set(ranges.names)) < len(ranges):
            raise ValueError(f"two of the [[{SIDES[ranges.side]}]] have the same name")
    report = _Part("report", document["report"], arrays).report(told)
    boundaries = enumerate(_in_order("region", document["region"]))
    region = tuple(_Part(f"boundary{i}", table, arrays).boundary(len(inputs)) for i, table in boundaries)
    if f"boundary{len(region)}.radii" in arrays:
        raise ValueError("a boundary of the region is missing")
    relations = None
    if "relations" in document:
        relations = _Part("relations", document["relations"], arrays).relations(len(outputs))
    model = Model(inputs, outputs, tuple(heads), report, field, classes, bool(document["flat"]), region, relations)
    return _with_coordinates(model, document, arrays) if "coordinates" in document else model


def _with_coordinates(model: Model, document: Table, arrays: Mapping[str, Array]) -> Model:
    part = _Part("coordinates", document["coordinates"], arrays)
    ranges = _checked_ranges(part, "input", True, [])
    points = part.array("points", (-1, len(ranges)))
    coordinates = Coordinates(ranges, points, tuple(part.array("shape", dtype=int).tolist()))
    fits = max(len(points), 1) * coordinates.quantities == len(model.outputs)
    source = None
    if "source" in document:
        own = {name.removeprefix("source."): array for name, array in arrays.items() if name.startswith("source.")}
        source = decode({**document["source"], "format": document["format"]}, own)
        fits &= (len(source.inputs), len(source.outputs)) == (len(model.inputs) + len(ranges), coordinates.quantities)
    if not fits:
        raise ValueError("the coordinates do not fit the inputs and the outputs")
    return replace(model, coordinates=coordinates, source=source)


def _in_order(key: str, stanzas: Sequence[Table]) -> list[Table]:
    """Stanzas by their numbers, so that it does no harm to move one."""
    ordered = sorted(stanzas, key=lambda stanza: stanza["number"])
    if [stanza["number"] for stanza in ordered] != list(range(len(ordered))):
        raise ValueError(f"one of the [[{key}]] is repeated or missing")
    return ordered


def _maps(names: list[str], parameters: list[float], known: Mapping[str, type[Map]]) -> tuple[Map, ...]:
    """Each map takes as many of the parameters as it has fields."""
    counts = {name: len(fields(known[name])) for name in set(names)}
    if sum(counts[name] for name in names) != len(parameters):
        raise ValueError(f"{len(parameters)} parameters do not fit the maps {listing(names, 4)}")
    left = iter(parameters)
    keys = [(name, tuple(islice(left, counts[name]))) for name in names]
    made = {(name, own): known[name](*own) for name, own in set(keys)}
    return tuple(made[key] for key in keys)


def _ranges(document: Table, arrays: Mapping[str, Array], side: str, named: bool) -> Ranges:
    key = SIDES[side]
    stanzas = _in_order(key, document.get(key, []))
    table = {name: [stanza[name] for stanza in stanzas] for name in RANGE_KEYS.values() if stanzas}
    kinds = document.get("kinds", []) if side == "input" else []
    return _checked_ranges(_Part(key, table, arrays), side, named, kinds)


def _checked_ranges(part: "_Part", side: str, named: bool, kind_stanzas: Sequence[Table]) -> Ranges:
    names = part.array("name", dtype=str)
    policies, in_log = part.array("out_of_sample", names.shape, str), part.array("even_in_log", names.shape, bool)
    for policy in set(policies.tolist()):
        check_choice("out_of_sample", policy, POLICIES)
    low, high = part.array("phys_min", names.shape), part.array("phys_max", names.shape)
    if (low > high).any():
        raise ValueError(f"phys_min lies above phys_max for {names.tolist()[np.argmax(low > high)]!r}")
    # A range that was widened by hand takes its warning bounds with it.
    quiet = (
        np.minimum(part.array("quiet_min", names.shape), low),
        np.maximum(part.array("quiet_max", names.shape), high),
    )
    kinds = _kinds(kind_stanzas, len(names))
    return Ranges(side, tuple(names.tolist()), bool(named), policies, low, high, *quiet, in_log, kinds)


def _kinds(stanzas: Sequence[Table], inputs: int) -> dict[int, Kind]:
    kinds = {}
    for stanza in stanzas:
        j = stanza["input"]
        part = _Part(f"the kind of input {j}", {"levels": [], "values": [], "period": 0.0, **stanza}, {})
        levels, values = tuple(map(str, part.table["levels"])), part.array("values")
        kind = Kind(levels, tuple(values.tolist()), bool(stanza.get("integer")), float(part.array("period", ())))
        named = not levels or (len(set(levels)) == len(levels) and set(kind.values) <= set(range(len(levels))))
        if j in kinds or j not in range(inputs) or not named or kind.period < 0 or (np.diff(values) <= 0).any():
            raise ValueError(f"the [[kinds]] stanza of input {j} is repeated, or does not fit the rest")
        kinds[j] = kind
    return kinds


@dataclass(frozen=True)
class _Part:
    """One part of a stored model. A value stands in its TOML table, or else among the arrays under its prefix."""

    prefix: str
    table: Mapping[str, Any]
    arrays: Mapping[str, Array]
    earlier: Sequence[Table] = ()  # the members that it may name

    def array(self, key: str, shape: tuple[int, ...] = (-1,), dtype: type = float, finite: bool = True) -> Array:
        """An array of this shape, in which -1 stands for any length."""
        value: Array = np.asarray(self.table[key] if key in self.table else self.arrays[f"{self.prefix}.{key}"], dtype)
        if value.ndim != len(shape) or any(wanted not in (-1, size) for wanted, size in zip(shape, value.shape)):
            raise ValueError(f"{self.prefix} {key} has shape {value.shape}, which does not fit the rest")
        if finite and dtype is float and not np.isfinite(value).all():
            raise ValueError(f"{self.prefix} {key} is not finite")
        return value

    def transform(self, side: str, width: int) -> Transform:
        columns = self.array(f"{side}_columns", dtype=int)
        names = self.array(f"{side}_maptype", columns.shape, str)
        shift, scale = self.array(f"{side}_x_mean", columns.shape), self.array(f"{side}_x_std", columns.shape)
        if not scale.all() or ((columns < 0) | (columns >= width)).any():
            raise ValueError(f"{self.prefix} has a scale of zero, or an {side} that does not exist")
        known = MAPS | ENCODINGS if side == "input" else MAPS
        maps = _maps(names.tolist(), self.array(f"{side}_map_parameters").tolist(), known)
        return Transform(columns, maps, Normalizer(shift, scale), self.limits(side, len(columns)))

    def limits(self, side: str, count: int) -> Array | None:
        keys = [f"{side}_{key}" for key in LIMIT_KEYS]
        if not any(key in self.table or f"{self.prefix}.{key}" in self.arrays for key in keys):
            return None
        low, high = (self.array(key, (count,), finite=False) for key in keys)
        if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
            raise ValueError(f"{self.prefix} has an {keys[0]} and an {keys[1]} with no number between them")
        return np.array([low, high])

    def calibration(self, count: int, noise: Member | None = None) -> Calibration:
        return Calibration(self.array("floor", (count,)), self.array("quantiles", COVERAGES.shape), noise)

    def head(self, inputs: int, slots: int) -> Head:
        start = self.transform("input", inputs)
        ending = self.transform("output", slots)
        noise = None
        if "noise" in self.table:
            (noise,) = self.members("noise", len(start), len(ending))
        members = self.members("members", len(start), len(ending))
        return Head(start, members, self.array("weights"), ending, self.calibration(len(ending), noise))

    def boundary(self, inputs: int) -> Boundary:
        balls = self.array("projection", (-1, -1)), self.array("centres", (-1, -1)), self.array("radii")
        return Boundary(
            self.transform("input", inputs), *balls, bool(self.table["excludes"]), str(self.table["reason"])
        )

    def relations(self, outputs: int) -> Relations:
        columns, totals = self.array("columns", dtype=int), self.array("totals")
        if len(set(columns.tolist()) & set(range(outputs))) < len(columns):
            raise ValueError("the relations name an output twice, or one that does not exist")
        count = len(columns)
        sizes, matrix = self.array("sizes", (count,)), self.array("matrix", (len(totals), count))
        variances, positive = self.array("variances", (2, count)), self.array("positive", (count,), bool)
        return Relations(columns, sizes, matrix, totals, variances, positive)

    def members(self, key: str, inputs: int, outputs: int) -> tuple[Member, ...]:
        numbers = self.array(key, dtype=int).tolist()
        if not numbers or not set(numbers) <= set(range(len(self.earlier))):
            raise ValueError(f"{self.prefix} has no {key}, or one that is not among the [[members]] before it")
        return tuple(self._member(number, inputs, outputs) for number in numbers)

    def _member(self, number: int, inputs: int, outputs: int) -> Member:
        part = _Part(f"member{number}", self.earlier[number], self.arrays, self.earlier[:number])
        check_choice(f"the kind of {part.prefix}", part.table["kind"], MEMBERS)
        member = MEMBERS[part.table["kind"]].restored(part, inputs, outputs)
        if (member.inputs, member.outputs) != (inputs, outputs):
            raise ValueError(
                f"{part.prefix} has {member.inputs} inputs and {member.outputs} outputs, "
                f"but its head has {inputs} and {outputs}"
            )
        return member

    def report(self, heads: list[Mapping[str, Any]]) -> Report:
        """It does not affect predictions, so an error that overflowed is no reason to refuse the model."""
        told: dict[str, Any] = {key: self.table[key] for key in ("validation", "seconds", "finished")}
        told |= {key: tuple(self.array(key, dtype=str).tolist()) for key in ("names", "scales", "disconnected")}
        told |= {key: self.array(key, (len(told["names"]),), finite=False) for key in ("error", "rmse")}
        return Report(
            **told,
            heads=tuple(HeadReport(**{f.name: table[f.name] for f in fields(HeadReport)}) for table in heads),
            suspect_rows=tuple(self.array("suspect_rows", dtype=int).tolist()),
            notes=tuple(self.table["notes"]),
            derivatives=int(self.table.get("derivatives", 0)),
            history=tuple((int(links), error) for links, error in self.arrays["report.history"].tolist()),
        )
