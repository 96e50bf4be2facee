"""What each command does. They check paths, and leave the work to the library."""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ..arguments import RunOptions, Settings
from ..bezier import BezierSimplex
from ..core.arrays import Array, blocks
from ..core.choices import check_choice, warn
from ..estimators import Classifier, Estimator, Regressor
from ..loading import load
from ..model.display import model_text
from ..model.report import listing
from ..storage import config, folder
from ..storage.csv_text import csv_line
from ..storage.tables import Table, read_table

FLAG = "out_of_sample"
C_ENDINGS = (".h", ".c", "-float.c")
FORMATS = {".c": "c", ".h": "c", "": "c", ".onnx": "onnx", ".py": "python"}
SETTINGS = [f for kind in (Settings, RunOptions) for f in fields(kind) if f.name != "executor"]
READING: dict[str, dict[str, Any]] = {
    "encoding": {},
    "delimiter": {"type": lambda text: text.replace(r"\t", "\t")},
    "decimal": {},
    "header": {"type": int},
    "skip": {"type": int, "nargs": "+"},
    "labels": {"nargs": "+"},
    "comments": {"nargs": "+"},
}


def init(options: argparse.Namespace) -> None:
    """Write an nn_config.toml with one stanza for each column of a table."""
    _check_target(options.config, [options.table], options.force)
    config.write_config(options.config, _table(options), options.outputs, options.inputs, overwrite=True)
    print(f"Wrote {options.config}.")


def lock(options: argparse.Namespace) -> None:
    """Copy a configuration, with the ranges and normalisation that its columns have in a table."""
    _check_target(options.locked, [options.table, options.config], options.force)
    config.lock_config(options.config, _table(options), options.locked, overwrite=True)
    print(f"Wrote {options.locked}.")


def build(options: argparse.Namespace) -> None:
    """Build a model from a table of runs, and save it in a folder."""
    manifest = options.model / folder.MANIFEST
    sources = [options.table, options.config, options.resume and options.resume / folder.MANIFEST]
    _check_target(manifest, sources, options.force)
    settings = {f.name: vars(options)[f.name] for f in SETTINGS if vars(options)[f.name] is not None}
    for name in ("activation", "class_weight"):  # either one word or a list
        if len(settings.get(name, ())) == 1 and ":" not in settings[name][0]:
            settings[name] = settings[name][0]
    table, inputs, outputs = _table(options), settings.pop("inputs", None), settings.pop("outputs", None)
    if options.config:
        settings["inputs"], settings["outputs"] = config.read_config(options.config)
        inputs = inputs or _present(settings["inputs"], table, options.config)
        if outputs:  # building some of a file's outputs is no reason to warn of the others
            settings["outputs"] = [column for column in settings["outputs"] if column.name in outputs]
        outputs = outputs or _present(settings["outputs"], table, options.config)
    per_row = {key: name for key in ("groups", "sample_weight") if (name := vars(options)[key])}
    inputs, outputs = config.choose_columns(table, outputs, inputs, list(per_row.values()))
    for key, name in per_row.items():
        check_choice(option(key), name, table.names)
        settings[key] = table[name]
    if options.config and (unread := [n for n in table if n not in {*inputs, *outputs, *per_row.values()}]):
        warn(f"These columns are not used: {listing(unread)}.")
    if not options.classify and (text := [name for name in outputs if name in table.labels]):
        raise ValueError(f"output {text[0]!r} holds text; correct the column, or pass --classify if those are classes")
    y = _labels(table[outputs[0]]) if options.classify and len(outputs) == 1 else table[outputs]
    if isinstance(settings.get("class_weight"), list):
        settings["class_weight"] = dict(
            _class_weight(pair, outputs[0] in table.labels) for pair in options.class_weight
        )
    model: Estimator = Classifier() if options.classify else Regressor()
    places = {"checkpoint_address": options.checkpoint, "checkpoint_to_start_build_from": options.resume}
    try:
        model.build(table[inputs], y, write_model_to=options.model, **places, **settings)
    except KeyboardInterrupt:
        if model.__sklearn_is_fitted__() and not manifest.exists():
            model.save(options.model)
            print(f"Saved the unfinished model in {options.model}.")
        raise
    print(f"{model.report_}\n\nSaved the model in {options.model}.")


def predict(options: argparse.Namespace) -> None:
    """Write a table again as CSV, with a model's predictions and a flag for rows outside its ranges."""
    if options.output:
        _check_target(options.output, [options.table, options.model], options.force)
    model, table = load(options.model), _table(options)
    if options.interval is not None and not isinstance(model, Regressor):
        raise ValueError(f"--interval has no effect on a {type(model).__name__}; only a Regressor has intervals")
    columns = {name: table[name] for name in table}
    for name, column in _predicted(model, table, options.interval):
        while name in columns:  # true values stay, to be compared
            name += "_predicted"
        columns[name] = column
    if options.output:
        folder.replace_file(options.output, "".join(_csv(columns)).encode())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a redirected table reads back, whatever the locale
        sys.stdout.writelines(_csv(columns))
        sys.stdout.flush()


def show(options: argparse.Namespace) -> None:
    """Print a model's columns, ranges and report."""
    model = load(options.model)
    print(model_text(model.model_) if isinstance(model, Estimator) else getattr(model, "report_", model))


def export(options: argparse.Namespace) -> None:
    """Write a model as C, ONNX or one Python file, by the ending of the path."""
    from .. import export as exports

    path, chosen = options.path, {"precision": options.precision} if options.precision else {}
    if (kind := FORMATS.get(path.suffix)) is None:
        raise ValueError(f"{path}: the ending picks the format; use .c, .onnx or .py")
    if (kind == "python" and chosen) or (kind != "c" and options.bits is not None):
        raise ValueError("--precision is for C and ONNX, and --bits is for C")
    if options.bits is None and (options.granularity or options.table):
        raise ValueError("--granularity and --table have no effect without --bits")
    model = load(options.model)
    integers = options.bits is not None or isinstance(model, exports.QuantizedModel)
    for target in [path.with_name(path.stem + end) for end in C_ENDINGS[: 2 + integers]] if kind == "c" else [path]:
        _check_target(target, [options.model, options.table], options.force)
    if options.bits is not None:
        x = _inputs(model, _table(options)) if options.table and isinstance(model, Estimator) else None
        model = exports.quantize(model, options.bits, options.granularity or "neuron", x)
        print(model.report_)
    print(getattr(exports, f"to_{kind}")(model, path, **chosen))


def _predicted(model: Any, table: Table, coverage: float | None) -> Iterator[tuple[str, Array]]:
    """The columns to add to the table, with their names."""

    def columns(values: Array) -> Array:
        return values.reshape(len(table), -1).T

    x = _inputs(model, table)
    if isinstance(model, BezierSimplex):  # whose values have no names, and whose simplex has no outside
        yield from ((f"y{j}", column) for j, column in enumerate(columns(model.predict(x))))
        return
    names = model.model_.outputs.names
    if model.model_.classes is None:
        yield from zip(names, columns(model.predict(x)))
    else:
        p = model.predict_proba(x)
        yield "class", np.where(np.isnan(p[:, 0]), "", model.classes_[p.argmax(axis=1)].astype(object))
        yield from zip((f"p({name})" for name in names), p.T)
    if coverage is not None:
        for end, values in zip(("low", "high"), model.predict_interval(x, coverage)):
            yield from zip((f"{name}_{end}" for name in names), columns(values))
    yield FLAG, model.out_of_sample(x).rows.astype(float)


def _inputs(model: Any, table: Table) -> Table | Array:
    """By name, unless the model or the table has no names."""
    names = model.names_ if isinstance(model, BezierSimplex) else model.model_.inputs.own_names
    nameless = table.names == [f"column{j + 1}" for j in range(len(table.names))]
    if names and not (nameless and set(names) - set(table)):
        return table
    return table[config.default_inputs(table, table.names)].values


def _table(options: argparse.Namespace) -> Table:
    return read_table(options.table, **{key: vars(options)[key] for key in READING if vars(options)[key] is not None})


def _check_target(target: Path, sources: Sequence[Path | None], force: bool) -> None:
    """Even --force replaces no file that the command reads."""
    if not target.exists():
        return
    for source in (source for source in sources if source and source.exists()):
        read = (
            [*source.glob("*.[tT][xX][tT]"), *source.glob("*.npz"), source / folder.MANIFEST]
            if source.is_dir()
            else [source]
        )
        if any(file.exists() and target.samefile(file) for file in read):
            raise FileExistsError(
                f"{target} is an input of this command, and is never overwritten; choose another name"
            )
    if not force or target.is_dir():
        raise FileExistsError(f"{target} exists; choose another name, or pass --force to replace a file")


def _present(columns: Sequence[Any], table: Table, path: Path) -> list[str]:
    if names := [column.name for column in columns if column.name in table.names]:
        return names
    wanted = listing([column.name for column in columns])
    raise ValueError(f"{path} names {wanted}, but the table has {listing(table.names)}; make the names agree")


def _labels(column: Array) -> Array:
    """A column of a table as classes: an empty cell is missing, and whole numbers are integers."""
    if column.dtype == object:
        return np.array([label or None for label in column], dtype=object)
    return column.astype(int) if np.isfinite(column).all() and (column == column.round()).all() else column


def _class_weight(pair: str, is_text: bool) -> tuple[Any, float]:
    label, _, weight = pair.rpartition(":")
    if not label or isinstance(word(weight), str):
        raise ValueError(f"--class-weight takes 'balanced', or pairs such as stable:1 chaotic:5, not {pair!r}")
    return label if is_text else word(label), float(weight)


def _csv(columns: dict[str, Array]) -> Iterator[str]:
    yield csv_line(columns)
    for rows in blocks(len(next(iter(columns.values()))), 4096):
        yield from map(csv_line, zip(*(column[rows].tolist() for column in columns.values())))


def word(text: str) -> Any:
    """A number, a list with commas such as 8,8, or the text itself."""
    if "," in text:
        return [word(part) for part in text.split(",") if part]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def option(name: str) -> str:
    return "--" + name.replace("_", "-")
