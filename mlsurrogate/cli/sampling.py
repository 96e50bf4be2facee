"""The commands that say which runs to make: `design` for the first, and `suggest` for the next."""

import argparse
from pathlib import Path
from typing import Any

from ..analysis import suggest_samples
from ..core import Column
from ..core.choices import check_choice
from ..core.text import listing
from ..data.tables import Table, read_table
from ..exploration import design as design_for
from ..inspection import built
from ..loading import load
from ..storage import config
from .building import as_classes
from .commands import check_output, write_columns
from .predicting import inputs_for
from .words import READING, add_group, given, word

INPUT_FORMS = "T=300:900, p=1:1e4:log, ribs=2:9:integer, angle=0:360:period or alloy=Al,Ti"


def add_commands(commands: Any) -> None:
    """Add both to argparse's subparsers."""
    first = _command(commands, design, "Write a first design: runs that fill the inputs evenly.")
    first.add_argument("inputs", nargs="+", metavar="INPUT", help=f"such as {INPUT_FORMS}; or one nn_config.toml")
    first.add_argument("--count", type=int, required=True, help="of runs")
    following = _command(commands, suggest, "Write the runs that would improve a model the most.")
    following.add_argument("model", type=Path)
    following.add_argument("table", type=Path, help="the runs so far, also those that failed or have not ended")
    following.add_argument("--count", type=int, default=10, help="of runs; default: 10")
    following.add_argument("--outputs", nargs="+", metavar="X", help="their columns; default: as the model names them")
    add_group(following, "reading the table", READING)


def _command(commands: Any, run: Any, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(run.__name__, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=run)
    parser.add_argument("-o", "--output", type=Path, help="a CSV file or an .xlsx workbook; default: standard output")
    parser.add_argument("--seed", type=int, default=0, help="fixes every random step")
    parser.add_argument("--force", action="store_true", help="replace an earlier result, but never an input")
    return parser


def design(options: argparse.Namespace) -> None:
    path = Path(options.inputs[0]) if len(options.inputs) == 1 and options.inputs[0].endswith(".toml") else None
    check_output(options, [path])
    inputs = config.read_config(path)[0] if path else list(map(_column, options.inputs))
    write_columns(dict(design_for(inputs, options.count, options.seed)), options.output, "runs")


def _column(text: str) -> Column:
    name, _, values = text.partition("=")
    parts = [word(part) for part in values.split(":")]
    if name and "," in values and ":" not in values:
        return Column(name, levels=[level for level in values.split(",") if level])
    if not name or len(parts) < 2 or not all(isinstance(end, int | float) for end in parts[:2]):
        raise ValueError(f"the input {text!r} is not understood; write it like {INPUT_FORMS}")
    low, high, *marks = parts
    for mark in marks:
        check_choice(f"the kind of {name!r}", mark, ["log", "integer", "period"])
    maptype = "auto" if "log" not in marks else "log" if high > 0 else "neg_log"
    period = high - low if "period" in marks else None
    return Column(name, maptype, (low, high), integer="integer" in marks, period=period)


def suggest(options: argparse.Namespace) -> None:
    check_output(options, [options.table, options.model])
    model = load(options.model)
    inputs = built(model).inputs
    table = read_table(options.table, **given(options, READING))
    outputs = options.outputs or list(model.model_.outputs.names)
    if model.model_.classes is not None and len(outputs) != 1:
        raise ValueError("say which column holds the classes, with --outputs")
    if absent := [name for name in outputs if name not in table.names]:
        raise ValueError(f"{options.table} has no column {listing(absent)}; name the results with --outputs")
    y = table[outputs].values if model.model_.classes is None else as_classes(table[outputs[0]])
    x = inputs_for(model, table[[name for name in table if name not in outputs]])
    rows = suggest_samples(model, x, y, options.count, seed=options.seed)
    if not isinstance(rows, Table):
        rows = Table(list(inputs.names), rows)
    write_columns(dict(rows), options.output, "runs")
