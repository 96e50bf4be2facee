"""A model and its settings as the document and arrays of a model folder. docs/format.md describes the result."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from ..core import MAPS, Dense, Map, Network, Normalizer, Pool, Ranges, Transform
from ..core.arrays import Array
from ..core.choices import check_choice
from ..core.columns import POLICIES
from ..core.network import lay_out
from ..data import Settings
from ..model import Calibration, Field, Head, HeadReport, Model, Report, Stack
from ..model.parts import COVERAGES
from . import folder
from .settings import plain, plain_label, settings_from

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
TRANSFORM_KEYS = ("columns", "maptype", "map_parameter", "x_mean", "x_std")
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
    out, report = _Encoder(), model.report
    document: dict[str, Any] = {"flat": model.flat, "named": [model.inputs.named, model.outputs.named]}
    for ranges in (model.inputs, model.outputs):
        key = SIDES[ranges.side]
        if short := out.lists(key, {name: getattr(ranges, attribute) for attribute, name in RANGE_KEYS.items()}):
            stanzas = zip(zip(*short.values()), _maptypes(model, ranges))
            document[key] = [{**dict(zip(short, values)), "maptype": maptype} for values, maptype in stanzas]
    if model.classes is not None and model.classes.dtype.kind == "O":
        document["classes"] = [plain_label(label) for label in model.classes]
    elif model.classes is not None:
        out.arrays["classes"] = model.classes
    if (field := model.field) is not None:
        document["field"] = out.transform("field", "output", field.outputs)
        out.keep("field", basis=field.basis, floor=field.calibration.floor, quantiles=field.calibration.quantiles)
    document["heads"], document["stacks"] = [], []
    for i, (head, told) in enumerate(zip(model.heads, report.heads)):
        ends = out.transform(f"head{i}", "input", head.inputs) | out.transform(f"head{i}", "output", head.outputs)
        document["heads"].append(asdict(told) | ends)
        out.keep(f"head{i}", floor=head.calibration.floor, quantiles=head.calibration.quantiles)
        for stack in head.stacks:
            document["stacks"].append({"head": i} | out.stack(f"stack{len(document['stacks'])}", stack))
    document["report"] = out.report(report)
    return document, out.arrays


class _Encoder:
    """Each method keeps the arrays of one part under a prefix, and returns what goes into the TOML."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def keep(self, prefix: str, **arrays: Any) -> None:
        self.arrays |= {f"{prefix}.{key}": np.asarray(value) for key, value in arrays.items()}

    def lists(self, prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Short lists stay readable; long ones become arrays."""
        self.keep(prefix, **{key: value for key, value in values.items() if len(value) > READABLE})
        return {key: np.asarray(value).tolist() for key, value in values.items() if len(value) <= READABLE}

    def transform(self, prefix: str, side: str, t: Transform) -> dict[str, Any]:
        parameters = [next(iter(vars(m).values()), 0.0) for m in t.maps]
        values = (t.columns, [m.name for m in t.maps], parameters, t.normalizer.shift, t.normalizer.scale)
        lists = dict(zip(TRANSFORM_KEYS, values)) | ({} if t.bends is None else {"bend": t.bends})
        return self.lists(prefix, {f"{side}_{key}": value for key, value in lists.items()})

    def stack(self, prefix: str, stack: Stack) -> dict[str, Any]:
        network = stack.network
        self.keep(prefix, weights=network.weights, mask=network.mask, directions=stack.directions, peaks=stack.peaks)
        return {
            "layers": [f"p{layer.kind[0]}" if isinstance(layer, Pool) else layer.units for layer in network.layers],
            "activation": [layer.activation for layer in network.layers if isinstance(layer, Dense)],
        }

    def report(self, report: Report) -> dict[str, Any]:
        self.keep("report", history=np.array(report.history, dtype=float).reshape(-1, 2))
        lists = ("names", "scales", "error", "rmse", "disconnected", "suspect_rows")
        told = {key: getattr(report, key) for key in ("validation", "seconds", "finished", "notes")}
        return self.lists("report", {key: getattr(report, key) for key in lists}) | told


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


def decode(document: Mapping[str, Any], arrays: Mapping[str, Array]) -> Model:
    """Put a model together again, and raise ValueError or LookupError unless its pieces fit."""
    inputs, outputs = (_ranges(document, arrays, side, named) for side, named in zip(SIDES, document["named"]))
    field, slots = None, len(outputs)
    if "field" in document:
        part = _Part("field", document["field"], arrays)
        ending = part.transform("output", slots)
        field = Field(part.get("basis", (-1, len(ending))), ending, part.calibration(len(ending)))
        slots += len(field.basis)
    heads, stacks = [], [_Part(f"stack{k}", table, arrays) for k, table in enumerate(document["stacks"])]
    for i, table in enumerate(document["heads"]):
        part = _Part(f"head{i}", table, arrays)
        start, ending = part.transform("input", len(inputs)), part.transform("output", slots)
        own = tuple(stack.stack(len(start), len(ending)) for stack in stacks if stack.table["head"] == i)
        heads.append(Head(start, own, ending, part.calibration(len(ending))))
    served = [head.outputs.columns for head in heads] + ([field.outputs.columns] if field else [])
    if len(set(np.concatenate(served).tolist())) != slots or not all(head.stacks for head in heads):
        raise ValueError("an output has no head, or a head has no stack")
    if f"stack{len(stacks)}.weights" in arrays:
        raise ValueError(f"{folder.MANIFEST} lists fewer stacks than the weights file holds")
    classes = np.fromiter(document["classes"], dtype=object) if "classes" in document else arrays.get("classes")
    if classes is not None and classes.shape != (len(outputs),):
        raise ValueError(f"there are {classes.size} classes but {len(outputs)} outputs")
    report = _Part("report", document["report"], arrays).report(document["heads"])
    return Model(inputs, outputs, tuple(heads), report, field, classes, bool(document["flat"]))


def _map(name: str, parameter: float) -> Map:
    """A map has one parameter or none."""
    return MAPS[name](*(parameter for _ in fields(MAPS[name])))


def _ranges(document: Mapping[str, Any], arrays: Mapping[str, Array], side: str, named: bool) -> Ranges:
    key = SIDES[side]
    table = {name: [stanza[name] for stanza in document[key]] for name in RANGE_KEYS.values() if key in document}
    part = _Part(key, table, arrays)
    names = part.get("name", dtype=str)
    policies, in_log = part.get("out_of_sample", names.shape, str), part.get("even_in_log", names.shape, bool)
    for policy in set(policies.tolist()):
        check_choice("out_of_sample", policy, POLICIES)
    low, high = part.get("phys_min", names.shape), part.get("phys_max", names.shape)
    if (low > high).any():
        raise ValueError(f"phys_min lies above phys_max for {names.tolist()[np.argmax(low > high)]!r}")
    # A range that was widened by hand takes the quiet range with it.
    quiet = np.minimum(part.get("quiet_min", names.shape), low), np.maximum(part.get("quiet_max", names.shape), high)
    return Ranges(side, tuple(names.tolist()), bool(named), policies, low, high, *quiet, in_log)


@dataclass(frozen=True)
class _Part:
    """One part of a stored model. A value stands in its TOML table, or else among the arrays under its prefix."""

    prefix: str
    table: Mapping[str, Any]
    arrays: Mapping[str, Array]

    def get(self, key: str, shape: tuple[int, ...] = (-1,), dtype: type = float, finite: bool = True) -> Array:
        """An array of this shape, in which -1 stands for any length."""
        value: Array = np.asarray(self.table[key] if key in self.table else self.arrays[f"{self.prefix}.{key}"], dtype)
        if value.ndim != len(shape) or any(wanted not in (-1, size) for wanted, size in zip(shape, value.shape)):
            raise ValueError(f"{self.prefix} {key} has shape {value.shape}, which does not fit the rest")
        if finite and dtype is float and not np.isfinite(value).all():
            raise ValueError(f"{self.prefix} {key} is not finite")
        return value

    def transform(self, side: str, width: int) -> Transform:
        columns = self.get(f"{side}_columns", dtype=int)
        names = self.get(f"{side}_maptype", columns.shape, str)
        parameters, shift, scale = (self.get(f"{side}_{key}", columns.shape) for key in TRANSFORM_KEYS[2:])
        if not scale.all() or ((columns < 0) | (columns >= width)).any():
            raise ValueError(f"{self.prefix} has a scale of zero, or an {side} that does not exist")
        pairs = list(zip(names.tolist(), parameters.tolist()))
        maps = {(name, value): _map(name, value) for name, value in set(pairs)}
        straight = Transform(columns, tuple(maps[pair] for pair in pairs), Normalizer(shift, scale))
        is_bent = side == "input" and ("input_bend" in self.table or f"{self.prefix}.input_bend" in self.arrays)
        return straight.bent(self.get("input_bend", columns.shape)) if is_bent else straight

    def calibration(self, count: int) -> Calibration:
        return Calibration(self.get("floor", (count,)), self.get("quantiles", COVERAGES.shape))

    def stack(self, inputs: int, outputs: int) -> Stack:
        layers = lay_out(inputs, self.table["layers"], self.table["activation"])
        size, units = sum(layer.size for layer in layers), sum(layer.units for layer in layers if layer.size)
        network = Network(layers, self.get("weights", (size,)), self.get("mask", (size,), bool))
        if network.outputs != outputs:
            raise ValueError(f"{self.prefix} has {network.outputs} outputs, but its head has {outputs}")
        return Stack(network, self.get("directions", (-1, size)), self.get("peaks", (units,)))

    def report(self, heads: list[Mapping[str, Any]]) -> Report:
        """It does not affect predictions, so an error that overflowed is no reason to refuse the model."""
        told: dict[str, Any] = {key: self.table[key] for key in ("validation", "seconds", "finished")}
        told |= {key: tuple(self.get(key, dtype=str).tolist()) for key in ("names", "scales", "disconnected")}
        told |= {key: self.get(key, (len(told["names"]),), finite=False) for key in ("error", "rmse")}
        return Report(
            **told,
            heads=tuple(HeadReport(**{f.name: table[f.name] for f in fields(HeadReport)}) for table in heads),
            suspect_rows=tuple(self.get("suspect_rows", dtype=int).tolist()),
            notes=tuple(self.table["notes"]),
            history=tuple((int(links), error) for links, error in self.arrays["report.history"].tolist()),
        )
