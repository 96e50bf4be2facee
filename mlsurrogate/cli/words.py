"""How the library's keywords and values are spelt on the command line."""

import argparse
import ast
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..core.choices import check_choice
from ..training import TRAINERS, Trainer


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_option(name: str, value: Any) -> str:
    """What to type for the keyword `name=value`."""
    if value is None or value is True:
        return option(name)
    entries = value if isinstance(value, list) else [value]
    words = [",".join(map(str, entry)) if isinstance(entry, tuple) else str(entry) for entry in entries]
    return shlex.join([option(name), *words])


def add_group(parser: argparse.ArgumentParser, title: str, keywords: Mapping[str, dict[str, Any]]) -> None:
    group = parser.add_argument_group(title)
    for name, arguments in keywords.items():
        group.add_argument(option(name), **arguments)


def given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of these keywords that the user typed, with their values."""
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def word(text: str) -> Any:
    """A number, a list with commas such as 8,8, or the text itself."""
    if "," in text:
        return [word(part) for part in text.split(",") if part]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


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


def _one(description: str, kind: Any = str) -> dict[str, Any]:
    return {"help": description, "type": kind, "metavar": "X"}


def _several(description: str, kind: Any = str) -> dict[str, Any]:
    return {**_one(description, kind), "nargs": "+"}


def _switch(description: str) -> dict[str, Any]:
    return {"help": description, "action": argparse.BooleanOptionalAction}


_SHIFTING = _one("none, mean (the default), min, min_centered, quantile or auto")
_SCALING = _one("none, std (the default), max, max_centered, range, quantile or auto")
_PER_FEATURE = _switch("turn it off for one shift, scale and map for all columns")

# The arguments of argparse's `add_argument`, by the keyword of the library.
SETTINGS = {
    "inputs": _several("default: all other columns of numbers, but no index"),
    "outputs": _several("the columns to predict"),
    "seed": _one("fixes every random step", int),
    "effort": _one("fast, standard or thorough"),
    "target_error": _one("stop at this error on unseen rows, with the smallest model that meets it", float),
    "time_limit": _one("seconds after which the best model so far is saved", float),
    "layers": _several("your own widths, as 16 pa 16 1; the last is the number of outputs or classes", word),
    "paths": _several("groups of inputs that start apart, as a,b c", lambda text: text.split(",")),
    "activation": _several("one name for the hidden layers, or with --layers one for each dense layer"),
    "initializer": _one("scaled, glorot, he, uniform or normal"),
    "trainer": _one(f"{', '.join(TRAINERS)}, or with values, as 'Adam(step_size=0.01)'", _trainer),
    "out_of_sample": _one("what predictions do outside the training ranges: warn, ignore, clip, nan or raise"),
    "missing": _one("for NaN and inf in the table: raise, or drop"),
    "screen_failed_runs": _switch("set aside values that look like failed runs, such as -999"),
    "class_weight": _several("balanced, or pairs such as hot:5"),
    "valid_percentage": _one("the share of rows held out to validate, from 10 to 50", float),
    "final_learning": _switch("train on the validation rows too, at the very end"),
    "initial_beta_reg": _one("where Levenberg-Marquardt's weight penalty starts", float),
    "links_maximum_number": _one("a hard cap on live weights and biases", int),
    "disconnect_inputs_if_possible": _switch("leave out inputs that do not help"),
    "inputs_shifting": _SHIFTING,
    "inputs_scaling": _SCALING,
    "inputs_normalize_per_feature": _PER_FEATURE,
    "outputs_shifting": _SHIFTING,
    "outputs_scaling": _SCALING,
    "outputs_normalize_per_feature": _PER_FEATURE,
    "n_jobs": _one("the number of cores to build on; -1 for all", int),
    "verbose": _switch("show progress; by default only in a terminal"),
    "use_gpu": _switch("train with CuPy"),
    "gpu_id": _one("the card to train on", int),
}
READING = {
    "sheet": _one("the name of a workbook's sheet, or its number from 1"),
    "encoding": _one("of the text, such as cp1252 or utf-16"),
    "delimiter": _one(r"the character between cells; \t for a tab", lambda text: text.replace(r"\t", "\t")),
    "decimal": _one("a point or a comma; stating it also allows thousands separators"),
    "header": _one("the number of the line that holds the names, or 0 if there is none", int),
    "skip": _several("the numbers of lines to leave out", int),
    "labels": _several("columns to read as text, although some of their cells look like numbers"),
    "comments": _several("what a comment starts with; '' if there are none"),
}
