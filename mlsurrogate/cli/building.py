"""From the options of `build` and a table to the arguments of `Estimator.build`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Column
from ..core.arrays import Array
from ..core.choices import check_choice, warn
from ..core.text import listing
from ..data.tables import Table
from ..storage import config
from .words import SETTINGS, given, option, word


def build_arguments(options: argparse.Namespace, table: Table) -> tuple[Table, Table | Array, dict[str, Any]]:
    """The inputs, the targets and the keywords."""
    keywords = given(options, SETTINGS)
    inputs = keywords.pop("inputs", None)
    outputs = keywords.pop("outputs", None)
    if options.config:
        params, results = config.read_config(options.config)
        if outputs:  # building some of a file's outputs is no reason to warn of the others
            results = [column for column in results if column.name in outputs]
        keywords |= {"inputs": params, "outputs": results}
        inputs = inputs or _present(params, table, options.config)
        outputs = outputs or _present(results, table, options.config)
    per_row = given(options, ["groups", "sample_weight"])
    if options.coordinates and inputs and not outputs:  # too many to name, and the coordinates check their number
        taken = {*inputs, *per_row.values()}
        outputs = config.default_inputs(table, [name for name in table if name not in taken], categories=False)
    inputs, outputs = config.choose_columns(table, outputs, inputs, list(per_row.values()))
    for key, name in per_row.items():
        check_choice(option(key), name, table.names)
        keywords[key] = table[name]
    used = {*inputs, *outputs, *per_row.values()}
    unread = [name for name in table if name not in used]
    if options.config and unread:
        warn(f"These columns are not used: {listing(unread)}.")
    if options.activation and len(options.activation) == 1:
        keywords["activation"] = options.activation[0]
    if options.class_weight:
        keywords["class_weight"] = _class_weights(options.class_weight, outputs[0] in table.labels)
    return table[inputs], _targets(table, outputs, options.classify), keywords


def _present(columns: Sequence[Column], table: Table, path: Path) -> list[str]:
    names = [column.name for column in columns if column.name in table.names]
    if names:
        return names
    wanted = listing([column.name for column in columns])
    raise ValueError(f"{path} names {wanted}, but the table has {listing(table.names)}; make the names agree")


def _targets(table: Table, outputs: list[str], classify: bool) -> Table | Array:
    text = [name for name in outputs if name in table.labels]
    if text and not classify:
        raise ValueError(f"output {text[0]!r} holds text; correct the column, or pass --classify if those are classes")
    return as_classes(table[outputs[0]]) if classify and len(outputs) == 1 else table[outputs]


def as_classes(column: Array) -> Array:
    """A column of a table as classes: an empty cell is missing, and whole numbers are integers."""
    if column.dtype == object:
        return np.array([label or None for label in column], dtype=object)
    return column.astype(int) if np.isfinite(column).all() and (column == column.round()).all() else column


def _class_weights(words: list[str], is_text: bool) -> str | dict[Any, float]:
    if len(words) == 1 and ":" not in words[0]:
        return words[0]
    return dict(_class_weight(pair, is_text) for pair in words)


def _class_weight(pair: str, is_text: bool) -> tuple[Any, float]:
    label, _, weight = pair.rpartition(":")
    if not label or isinstance(word(weight), str):
        raise ValueError(f"--class-weight takes 'balanced', or pairs such as stable:1 chaotic:5, not {pair!r}")
    return label if is_text else word(label), float(weight)
