"""The parser. Its options and their help derive from the settings and from `read_table`."""

import argparse
import ast
import difflib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..core.choices import check_choice
from ..data import RunOptions, Settings
from ..data.tables import read_table
from ..training import TRAINERS, Trainer
from .commands import build, export, init, lock, predict, show
from .words import READING, SETTINGS, option, word


def _trainer(text: str) -> Trainer:
    """Such as Adam, or Momentum(step_size=0.05). The text is parsed and never run."""
    name, _, rest = text.partition("(")
    try:
        check_choice("a trainer", name, TRAINERS)
        call = ast.parse(f"{name}({rest or ')'}", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("name each value")
        return TRAINERS[name](**{str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords})
    except (SyntaxError, ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{error}; write it like 'Adam(step_size=0.01)'") from None


def _described(*documented: Any) -> dict[str, str]:
    """The lines `name, other: text` of docstrings, as the help of each name."""
    lines = re.findall(r"(?m)^([\w, ]+): (.*)", "\n".join(inspect.getdoc(thing) or "" for thing in documented))
    return {name: text.replace("%", "%%") for names, text in lines for name in names.split(", ")}


def _add_settings(parser: argparse.ArgumentParser) -> None:
    group, helps = parser.add_argument_group("settings"), _described(Settings, RunOptions)
    helps |= {"inputs": "default: all other columns of numbers, but no index.", "outputs": "the columns to predict."}
    types = {"trainer": _trainer, "layers": word, "paths": lambda text: text.split(",")}
    for f in SETTINGS:
        kinds = getattr(f.type, "__args__", (f.type,))
        how: dict[str, Any] = {"type": types.get(f.name, kinds[0] if kinds[0] in (int, float) else str)}
        if any(hasattr(kind, "__origin__") for kind in kinds):  # a sequence or a mapping
            how["nargs"] = "+"
        how = {"action": argparse.BooleanOptionalAction} if bool in kinds else how | {"metavar": "X"}
        group.add_argument(option(f.name), help=helps.get(f.name), **how)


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
        own = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        own.set_defaults(run=run)
        for name in paths:
            own.add_argument(name, type=Path)
        if run is not show:
            own.add_argument("--force", action="store_true", help="replace an earlier result, but never an input")
        if "table" in paths or run is export:
            group, helps = own.add_argument_group("reading the table"), _described(read_table)
            for name, how in READING.items():
                group.add_argument(option(name), metavar="X", help=helps[name], **how)
        return own

    add = command(init, "table").add_argument
    add("config", type=Path, nargs="?", default=Path("nn_config.toml"), help="default: nn_config.toml")
    add("--outputs", nargs="+", metavar="NAME", help="the columns to predict")
    add("--inputs", nargs="+", metavar="NAME", help="default: all other columns of numbers, but no index")
    command(lock, "table", "config", "locked")
    builder = command(build, "table", "model")
    add = builder.add_argument
    add("--config", type=Path, help="an nn_config.toml, which names and describes the columns")
    add("--classify", action="store_true", help="the output holds classes, as text or numbers")
    add("--groups", metavar="NAME", help="a column; rows that agree in it never straddle a validation split")
    add("--sample-weight", metavar="NAME", help="a column with a weight for each row")
    add("--checkpoint", type=Path, help="a folder to which the model of each round is added")
    add("--resume", type=Path, help="a checkpoint or model to go on from")
    _add_settings(builder)
    add = command(predict, "model", "table").add_argument
    add("-o", "--output", type=Path, help="default: standard output")
    add("--interval", type=float, metavar="COVERAGE", help="add the ends of intervals that cover this share, as 0.9")
    command(show, "model")
    add = command(export, "model").add_argument
    add("path", help="such as out/pump.c, pump.onnx or pump.py")
    add("--precision", help="double or float for C; float64 or float32 for ONNX")
    add("--bits", type=int, help="write integer C with weights of this width")
    add("--granularity", help="of the fixed-point formats: layer, neuron (the default) or weight")
    add("--table", type=Path, help="the training runs; with them --bits is far more accurate")
    return top
