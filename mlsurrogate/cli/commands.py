"""What each command does. They check paths, and leave the work to the library."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.arrays import Array
from ..data.tables import BINARY_FORMATS, WORKBOOKS, Table, read_cells, read_table
from ..estimators import Classifier, Estimator, Regressor
from ..loading import load
from ..model.display import model_text
from ..storage import config, folder
from ..storage.csv_text import csv_text
from ..storage.workbook import workbook_bytes
from .building import build_arguments
from .predicting import inputs_for, with_predictions
from .words import READING, given

C_ENDINGS = (".h", ".c")
INTEGER_C_ENDINGS = (*C_ENDINGS, "-float.c")


def init(options: argparse.Namespace) -> None:
    _check_target(options.config, [options.table], options.force)
    config.write_config(options.config, _table(options), options.outputs, options.inputs, overwrite=True)
    print(f"Wrote {options.config}.")


def lock(options: argparse.Namespace) -> None:
    _check_target(options.locked, [options.table, options.config], options.force)
    config.lock_config(options.config, _table(options), options.locked, overwrite=True)
    print(f"Wrote {options.locked}.")


def build(options: argparse.Namespace) -> None:
    manifest = options.model / folder.MANIFEST
    resumed = options.resume and options.resume / folder.MANIFEST
    sources = [options.table, options.config, options.coordinates, resumed]
    _check_target(manifest, sources, options.force)
    x, y, keywords = build_arguments(options, _table(options))
    model: Estimator = Classifier() if options.classify else Regressor()
    places = {"checkpoint_address": options.checkpoint, "checkpoint_to_start_build_from": options.resume}
    try:
        model.build(x, y, write_model_to=options.model, coordinates=_coordinates(options), **places, **keywords)
    except KeyboardInterrupt:
        if model.__sklearn_is_fitted__() and not manifest.exists():
            model.save(options.model)
            print(f"Saved the unfinished model in {options.model}.")
        raise
    print(f"{model.report_}\n\nSaved the model in {options.model}.")


def predict(options: argparse.Namespace) -> None:
    check_output(options, [options.table, options.model, options.coordinates])
    model = load(options.model)
    if options.interval is not None and not isinstance(model, Regressor):
        raise ValueError(f"--interval has no effect on a {type(model).__name__}; only a Regressor has intervals")
    if options.coordinates and not isinstance(model, Regressor):
        raise ValueError(f"--coordinates has no effect on a {type(model).__name__}; only a Regressor has them")
    table = _table(options)
    cells = read_cells(options.table, **given(options, READING))
    columns = with_predictions(model, table, cells, options.interval, _coordinates(options))
    write_columns(columns, options.output, "predictions")


def check_output(options: argparse.Namespace, sources: Sequence[Path | None]) -> None:
    """Raise unless a table can be written to the file after -o, if there is one."""
    if not options.output:
        return
    if options.output.suffix.lower() in {*BINARY_FORMATS, *WORKBOOKS, ".npy"} - {".xlsx"}:
        raise ValueError(f"{options.output}: tables are written as CSV or a workbook; use .csv or .xlsx")
    _check_target(options.output, sources, options.force)


def write_columns(columns: dict[str, Array], path: Path | None, sheet: str) -> None:
    if path and path.suffix.lower() == ".xlsx":
        folder.replace_file(path, workbook_bytes(columns, sheet))
    elif path:
        folder.replace_file(path, "".join(csv_text(columns)).encode())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a redirected table reads back, whatever the locale
        sys.stdout.writelines(csv_text(columns))
        sys.stdout.flush()


def show(options: argparse.Namespace) -> None:
    model = load(options.model)
    print(model_text(model.model_) if isinstance(model, Estimator) else getattr(model, "report_", model))


def export(options: argparse.Namespace) -> None:
    from .. import export as exports
    from ..export.casadi_function import save_casadi

    writers: dict[str, Callable[..., exports.Export]] = {
        ".c": exports.to_c,
        ".f90": exports.to_fortran,
        ".fmu": exports.to_fmu,
        ".casadi": save_casadi,
        ".onnx": exports.to_onnx,
        ".py": exports.to_python,
    }
    path = Path(options.path)
    kind = ".c" if path.suffix in ("", ".h") else path.suffix
    keywords = given(options, ["precision"])
    if kind not in writers:
        raise ValueError(f"{path}: the ending picks the format; use one of {', '.join(writers)}")
    if keywords and kind not in (".c", ".onnx"):
        raise ValueError("--precision is for C and ONNX")
    if kind != ".c" and (options.bits is not None or options.interval is not None):
        raise ValueError("--bits and --interval are for C")
    if options.bits is None and (options.granularity or options.table):
        raise ValueError("--granularity and --table have no effect without --bits")
    model = load(options.model)
    integers = options.bits is not None or isinstance(model, exports.QuantizedModel)
    endings = INTEGER_C_ENDINGS if integers else C_ENDINGS
    if options.interval is not None:
        if integers:
            raise ValueError("--interval is for C in doubles; integer C has no intervals")
        keywords["coverage"] = options.interval
        endings = (*C_ENDINGS, "-interval.c")
    targets = [path.with_name(path.stem + ending) for ending in endings] if kind == ".c" else [path]
    for target in targets:
        _check_target(target, [options.model, options.table], options.force)
    if options.bits is not None:
        x = inputs_for(model, _table(options)) if options.table and isinstance(model, Estimator) else None
        model = exports.quantize(model, options.bits, options.granularity or "neuron", x)
    written = writers[kind](model, options.path, **keywords)
    print(f"{model.report_}\n\n{replace(written, loss=None)}" if integers else written)


def _table(options: argparse.Namespace) -> Table:
    return read_table(options.table, **given(options, READING))


def _coordinates(options: argparse.Namespace) -> Array | None:
    return read_table(options.coordinates).values if options.coordinates else None


def _check_target(target: Path, sources: Sequence[Path | None], force: bool) -> None:
    """Even --force replaces no file that the command reads."""
    if not target.exists():
        return
    for source in filter(None, sources):
        read = [source]
        if source.is_dir():  # of samples, or a model
            read = [*source.glob("*.[tT][xX][tT]"), *source.glob("*.npz"), source / folder.MANIFEST]
        if any(file.exists() and target.samefile(file) for file in read):
            raise FileExistsError(
                f"{target} is an input of this command, and is never overwritten; choose another name"
            )
    if not force or not target.is_file():
        raise FileExistsError(f"{target} exists; choose another name, or pass --force to replace a file")
