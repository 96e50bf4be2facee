"""nn_config.toml: the columns of a model as [[params]] and [[results]] stanzas, with neurosynchro's keys."""

import re
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Column, Normalizer, natural_scale
from ..core.arrays import Array
from ..core.choices import check_choice, keyword, warn
from ..core.columns import LOCKED, NORMALIZATION_MODES
from ..core.normalizers import is_constant
from ..core.text import listing
from ..data import Settings
from ..data.categories import found_kind, only_names_rows
from ..data.frames import column_names, columns_by_name, numbers, without_other_numbers
from ..data.tables import Table
from .folder import PathLike, read_toml, replace_file, toml_text

SECTIONS = ("params", "results")
KEYS = tuple(f.name for f in fields(Column))
DEFAULT_MODE = "gaussian"
FEWEST_TO_LOCK = 3
FEWEST_TO_COUNT = 10  # rows, from which 1, 2, 3 and so on is a counter under any name

_ROW_NUMBERS = re.compile(r"index|Unnamed: \d+")  # what pandas calls an index that has become a column
_RUN_NUMBERS = re.compile(r"(run|case|sample|row|trial)?[ _-]?(id|no\.?|nr\.?|number|index|#)?|.*[ _]id", re.IGNORECASE)


def read_config(path: PathLike) -> tuple[list[Column], list[Column]]:
    """The input and output columns of a configuration file, locked or not."""
    return _read(Path(path), ignored=())


def write_config(
    path: PathLike,
    table: Any,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a configuration to edit, with one stanza a column and every choice left to the build.

    table: any data with named columns.
    outputs: their names; by default those that a neurosynchro header marks.
    inputs: their names; by default all other columns, but not an index or one that only names the rows.
    """
    sides = choose_columns(table, outputs, inputs)
    columns = columns_by_name(table)
    for name in sides[1]:
        if np.asarray(columns[name]).dtype.kind not in "fiub":
            raise ValueError(f"output {name!r} holds text, but a configuration describes outputs that are numbers")
    _write(Path(path), [[{"name": name, "maptype": "auto"} for name in names] for names in sides], overwrite)


def lock_config(path: PathLike, table: Any, locked_path: PathLike, *, overwrite: bool = False) -> None:
    """Measure the range and normalisation of each column of the configuration `path`, and write it to `locked_path`.

    Later builds from the locked file keep those numbers, whatever rows they get. A maptype of "auto" becomes the
    column's natural scale. `table` has named columns, or is an array of the inputs and then the outputs.
    """
    sides = _read(Path(path), ignored=LOCKED)
    names = [column.name for side in sides for column in side]
    columns = columns_by_name(without_other_numbers(table, names))
    if not columns:
        array = numbers(table, "table")
        if array.shape[1:] != (len(names),):
            raise ValueError(f"the array has shape {array.shape}, but {path} has {len(names)} stanzas, one a column")
        columns = dict(zip(names, array.T))
    absent = [repr(name) for name in names if name not in columns]
    if len(absent) == len(names):
        raise ValueError(f"no stanza of {path} names a column of the table, which has {listing(list(columns))}")
    if absent:
        warn(f"The table has no column {listing(absent)}, so those stanzas are left unlocked.")
    locked = [
        [lock(column, columns[column.name]) if column.name in columns else column for column in side]
        for lock, side in zip((_locked_input, _locked), sides)
    ]
    _write(Path(locked_path), [[column.stanza() for column in side] for side in locked], overwrite)


def choose_columns(
    table: Any, outputs: Sequence[str] | None, inputs: Sequence[str] | None, used: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Check the names of a table's inputs and outputs, and fill in the defaults. `used` columns serve otherwise."""
    names = column_names(table)
    if names is None:
        raise ValueError("the table needs named columns; give a data frame, a dict of arrays or ms.read_table(file)")
    if outputs is None:
        outputs = table.results if isinstance(table, Table) else []
    outputs = [outputs] if isinstance(outputs, str) else list(outputs)
    if not outputs:
        raise ValueError(f"say which columns to predict, with {keyword('outputs')}; the table has {listing(names)}")
    for name in outputs:
        check_choice("an output", name, names)
    if inputs is None:
        offered = table.inputs if isinstance(table, Table) and table.inputs else names
        taken = {*outputs, *used}
        inputs = default_inputs(table, [name for name in offered if name not in taken])
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    if not inputs:
        raise ValueError(f"no column is left to be an input; name them with {keyword('inputs')}")
    for name in inputs:
        check_choice("an input", name, names)
    _check_sides([Column(name) for name in inputs], [Column(name) for name in outputs])
    return inputs, outputs


def default_inputs(table: Any, names: Sequence[str], categories: bool = True) -> list[str]:
    """Those of these columns that hold numbers or `categories`, and are no index. A warning names the others."""
    by_name = columns_by_name(table)
    columns = {name: np.asarray(by_name[name]) for name in names}
    index = table.index if isinstance(table, Table) else None
    numeric = [name for name, values in columns.items() if values.dtype.kind in "fiub"]
    inputs = [name for name in numeric if name != index and not _is_named_counter(name, columns[name])]
    # In a sweep of a single input, that input may well be 1, 2, 3 and so on.
    no_counters = [name for name in inputs if not _counts_every_row(columns[name])]
    if not all(is_constant(columns[name].astype(float)) for name in no_counters):
        inputs = no_counters
    texts = [name for name, values in columns.items() if categories and name != index and _holds_levels(values)]
    inputs = sorted([*inputs, *texts], key=names.index)
    others = sorted(set(names) - set(inputs), key=names.index)
    if others:
        warn(f"Left out, being an index, names or remarks: {listing(list(map(repr, others)))}.")
    return inputs


def _holds_levels(values: Array) -> bool:
    """A column that is mostly empty holds remarks."""
    texts = [cell for cell in values.tolist() if isinstance(cell, str) and cell] if values.dtype.kind in "OU" else []
    return len(texts) > len(values) / 2 and not only_names_rows(texts)


def _is_named_counter(name: str, values: Array) -> bool:
    """A refractive index or an inner diameter is an input, so the name alone does not decide."""
    if _ROW_NUMBERS.fullmatch(name):
        return np.array_equal(values, np.round(values))
    if not _RUN_NUMBERS.fullmatch(name):
        return False
    steps = np.diff(values.astype(float))  # of one, but for gaps where runs were removed
    return bool(steps.size and (steps >= 1).all() and np.median(steps) == 1)


def _counts_every_row(values: Array) -> bool:
    return len(values) >= FEWEST_TO_COUNT and values[0] in (0, 1) and bool((np.diff(values.astype(float)) == 1).all())


def _check_sides(inputs: list[Column], outputs: list[Column]) -> None:
    Settings(inputs=inputs, outputs=outputs)
    both = {column.name for column in inputs} & {column.name for column in outputs}
    if both:
        raise ValueError(f"{min(both)!r} is both an input and an output; remove it from one side")


def _read(path: Path, ignored: Sequence[str]) -> tuple[list[Column], list[Column]]:
    document = read_toml(path)
    try:
        for key in document:
            check_choice("a section", key, SECTIONS)
        inputs, outputs = (_columns(section, document.get(section), ignored) for section in SECTIONS)
        _check_sides(inputs, outputs)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
    return inputs, outputs


def _columns(section: str, stanzas: Any, ignored: Sequence[str]) -> list[Column]:
    if not (stanzas and isinstance(stanzas, list) and all(isinstance(stanza, dict) for stanza in stanzas)):
        raise ValueError(f"there are no [[{section}]] stanzas; start one for each column, with double brackets")
    for number, stanza in enumerate(stanzas, 1):
        where = f"[[{section}]] stanza {number}"
        for key in stanza:
            check_choice(f"a key of {where}", key, KEYS)
        if stanza.get("name", "") == "":
            raise ValueError(f'{where} has no name; add a line such as name = "speed"')
    return [Column(**{key: value for key, value in stanza.items() if key not in ignored}) for stanza in stanzas]


def _locked_input(column: Column, data: Any) -> Column:
    """A category keeps its levels, and an angle has nothing to measure."""
    if column.levels or column.period:
        return column
    kind = found_kind(data, column.name) if column.maptype == "auto" and not column.bounds else None
    return _locked(column, data) if kind is None else replace(column, levels=kind.levels or kind.values)


def _locked(column: Column, data: Any) -> Column:
    values = numbers(data, f"column {column.name!r}")
    p = np.where(np.isfinite(values), values, np.nan).astype(float)
    known = p[~np.isnan(p)]
    if len(known) < FEWEST_TO_LOCK:
        raise ValueError(f"column {column.name!r} has {len(known)} finite values, and locking needs {FEWEST_TO_LOCK}")
    chosen = natural_scale(np.append(known, column.bounds or ())) if column.maptype == "auto" else column.map_for(p)
    t = chosen.forward(known)[:, None]
    mode = column.normalization_mode or DEFAULT_MODE
    normalizer = Normalizer.fit(t, *NORMALIZATION_MODES[mode])
    n = normalizer.transform(t)
    bounds = column.bounds or (known.min(), known.max())
    measured = (normalizer.shift[0], normalizer.scale[0], *bounds, n.min(), n.max())
    return replace(
        column, maptype=chosen.name, normalization_mode=mode, **asdict(chosen), **dict(zip(LOCKED, measured))
    )


def _write(path: Path, sides: Sequence[list[Any]], overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True")
    replace_file(path, toml_text(dict(zip(SECTIONS, sides))).encode())
