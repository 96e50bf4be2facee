"""The parser: the commands, and the options of each."""

import argparse
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from . import sampling
from .commands import build, export, init, lock, predict, show
from .words import READING, SETTINGS, add_group

SUMMARIES: dict[Callable[[argparse.Namespace], None], str] = {
    init: "Write an nn_config.toml with one stanza for each column of a table.",
    lock: "Copy a configuration, with the ranges and normalisation that its columns have in a table.",
    build: "Build a model from a table of runs, and save it in a folder.",
    predict: "Write a table again, with a model's predictions and a flag for rows outside its ranges.",
    show: "Print a model's columns, ranges and report.",
    export: "Write a model as C, Fortran, an FMU, CasADi, ONNX or Python, by the ending of the path.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")

    def parse_known_args(self, *arguments: Any, **keywords: Any) -> Any:
        options, unknown = super().parse_known_args(*arguments, **keywords)
        if unknown:
            near = difflib.get_close_matches(unknown[0].partition("=")[0], self._option_string_actions, n=1)
            self.error(f"{unknown[0]!r} is not understood" + (f" (did you mean {near[0]}?)" if near else ""))
        return options, unknown


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="mlsurrogate", description="From a file of runs to a surrogate model.", allow_abbrev=False)
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None], *paths: str) -> argparse.ArgumentParser:
        own = commands.add_parser(run.__name__, help=SUMMARIES[run], description=SUMMARIES[run], allow_abbrev=False)
        own.set_defaults(run=run)
        for name in paths:
            own.add_argument(name, type=Path)
        if run is not show:
            own.add_argument("--force", action="store_true", help="replace an earlier result, but never an input")
        if "table" in paths or run is export:
            add_group(own, "reading the table", READING)
        return own

    add = command(init, "table").add_argument
    add("config", type=Path, nargs="?", default=Path("nn_config.toml"), help="default: nn_config.toml")
    add("--outputs", **SETTINGS["outputs"])
    add("--inputs", **SETTINGS["inputs"])
    command(lock, "table", "config", "locked")
    builder = command(build, "table", "model")
    add = builder.add_argument
    add("--config", type=Path, help="an nn_config.toml, which names and describes the columns")
    add("--classify", action="store_true", help="the output holds classes, as text or numbers")
    add("--groups", metavar="NAME", help="a column; rows that agree in it never straddle a validation split")
    add("--sample-weight", metavar="NAME", help="a column with a weight for each row")
    add("--coordinates", type=Path, help="a table with one row for each output: its time, frequency or position")
    add("--checkpoint", type=Path, help="a folder to which the model of each round is added")
    add("--resume", type=Path, help="a checkpoint or model to go on from")
    add_group(builder, "settings", SETTINGS)
    add = command(predict, "model", "table").add_argument
    add("-o", "--output", type=Path, help="a CSV file or an .xlsx workbook; default: standard output")
    add("--interval", type=float, metavar="COVERAGE", help="add the ends of intervals that cover this share, as 0.9")
    add("--coordinates", type=Path, help="a table of the points at which to predict a field; default: its own")
    command(show, "model")
    add = command(export, "model").add_argument
    add("path", help="such as out/pump.c, pump.f90, pump.fmu, pump.casadi, pump.onnx or pump.py")
    add("--interval", type=float, metavar="COVERAGE", help="add intervals that cover this share to the C, as 0.9")
    add("--precision", help="double or float for C; float64 or float32 for ONNX")
    add("--bits", type=int, help="write integer C with weights of this width")
    add("--granularity", help="of the fixed-point formats: layer, neuron (the default) or weight")
    add("--table", type=Path, help="the training runs; with them --bits is far more accurate")
    sampling.add_commands(commands)
    return top
