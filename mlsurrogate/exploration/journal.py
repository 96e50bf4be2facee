"""A study's runs, and the plain table in which each is kept as soon as it ends.

The table has a column for each input, one for each number of a result, and one that says why a run failed. It is
replaced in one step, so a kill leaves it whole. Columns that the user adds to it are carried along.
"""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import warn
from ..core.text import LISTED, listing
from ..data.tables import Table
from ..storage.csv_text import csv_line
from ..storage.folder import read_toml, replace_file, toml_text
from .reading import read_runs, unrounded
from .space import Space

TABLE = "runs.csv"
SPARE = "runs-spare.csv"  # holds the runs while a spreadsheet locks the table
DIGITS = "digits.npy"  # the table's numbers, since a spreadsheet saves only the digits that it shows
NOTES = "study.toml"
FAILURE = "failure"
LONGEST_MESSAGE = 300
BARE = "y"  # the name of a result that is no dict

_ENTRY = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")


@dataclass(frozen=True, eq=False)
class Run:
    row: Array  # physical
    result: Array  # a number for each output; empty if none is finite
    texts: Mapping[str, str]  # by column: why it failed, and the user's remarks


class Journal:
    """The runs so far. `x` (n, d) holds their inputs, and `y` (n, m) is NaN where a run gave no number."""

    def __init__(self, space: Space, folder: Path | None) -> None:
        if FAILURE in space.names:
            raise ValueError(f"no input can be named {FAILURE!r}, which is the column for the messages; rename it")
        self.space = space
        self.folder = folder
        self.runs: list[Run] = []
        self.outputs: list[str] = []  # known from the first run that gave a result
        self.is_dict = False  # whether the simulation returns dicts
        self.texts = [FAILURE]
        self._lines: dict[Run, str] = {}  # writing floats with all their digits is slow

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def x(self) -> Array:
        return np.reshape([run.row for run in self.runs], (len(self), len(self.space.columns)))

    @property
    def y(self) -> Array:
        return np.reshape(list(map(self._filled, self.runs)), (len(self), len(self.outputs)))

    def _filled(self, run: Run) -> Array:
        return run.result if run.result.size else np.full(len(self.outputs), np.nan)

    @property
    def failures(self) -> dict[int, str]:
        return {i: run.texts[FAILURE] for i, run in enumerate(self.runs) if run.texts.get(FAILURE)}

    def results_since(self, start: int) -> int:
        """How many of the runs from this one on gave a result."""
        return len([run for run in self.runs[start:] if run.result.size])

    def shaped(self, y: Array) -> Any:
        """Results (n, m) in the form that the simulation gave them: numbers, arrays, or a table for dicts."""
        if self.is_dict:
            return Table(list(self.outputs), y)
        last = _ENTRY.fullmatch(self.outputs[-1])
        return y.reshape(len(y), *(int(index) + 1 for index in last[2].split(","))) if last else y[:, 0]

    def quantities(self, is_field: bool) -> Array:
        """A label for each output. The points of a curve share one, as their errors count together."""
        entries = [_ENTRY.fullmatch(name) for name in self.outputs]
        sizes = Counter(entry[1] for entry in entries if entry)
        keys = [
            f"{entry[1]}[,{entry[2].partition(',')[2]}]" if entry and (is_field or sizes[entry[1]] > LISTED) else name
            for name, entry in zip(self.outputs, entries)
        ]
        return np.zeros(len(keys)) if is_field and not sizes else np.array(keys)

    def by_point(self) -> list[int]:
        """The outputs in the order of a field, in which all quantities at one point come together."""
        entries = [_ENTRY.fullmatch(name) for name in self.outputs]
        points = [int(entry[2].partition(",")[0]) if entry else 0 for entry in entries]
        return sorted(range(len(points)), key=points.__getitem__)

    def add(self, row: Array, returned: Any) -> None:
        """Record what a simulation returned, or the exception that it raised."""
        numbers, failure = _outcome(returned)
        self._check_names(list(numbers))
        is_first = bool(numbers) and not self.outputs
        if is_first:
            self.outputs = list(numbers)
            self.is_dict = isinstance(returned, Mapping)
            self._lines.clear()
        result = np.array([numbers[name] for name in self.outputs if numbers])
        self.runs.append(Run(row, _kept(result), {FAILURE: " ".join(failure.split())[:LONGEST_MESSAGE]}))
        self.write()
        if is_first:
            self.note()

    def order_last(self, rows: Array) -> None:
        """Put the latest runs in the order of these rows, so that a study does not depend on which ended first."""
        start = len(self) - len(rows)
        ended = {run.row.tobytes(): run for run in self.runs[start:]}
        ordered = [ended[row.tobytes()] for row in rows]
        if ordered != self.runs[start:]:
            self.runs[start:] = ordered
            self.write()

    def _check_names(self, names: list[str]) -> None:
        if clashes := set(names) & {*self.space.names, *self.texts}:
            raise ValueError(
                f"simulate returned a result named {min(clashes)!r}, and the table has such a column already; "
                "return a dict of the outputs alone, under other names"
            )
        if names and self.outputs and set(names) != set(self.outputs):
            raise ValueError(
                f"simulate returned {len(names)} number(s) ({listing(names, 4)}), but the earlier runs have "
                f"{len(self.outputs)} ({listing(self.outputs, 4)}); return the same each time, with curves on shared "
                "points and NaN for what is missing, or use another folder"
            )

    def write(self) -> None:
        if self.folder is None:
            return
        header = csv_line([*self.space.names, *self.outputs, *self.texts])
        text = "".join([header, *map(self._line, self.runs)])
        data = text.encode("utf-8-sig", "backslashreplace")  # Excel needs the mark
        try:
            replace_file(self.folder / TABLE, data)
        except PermissionError:
            replace_file(self.folder / SPARE, data)
            warn(f"{self.folder / TABLE} is locked, so the runs go to {SPARE} until it is closed.")
        else:
            (self.folder / SPARE).unlink(missing_ok=True)
        digits = io.BytesIO()
        np.save(digits, np.hstack([self.x, self.y]))
        replace_file(self.folder / DIGITS, digits.getvalue())

    def _line(self, run: Run) -> str:
        if run not in self._lines:
            result = ["" if np.isnan(value) else value for value in self._filled(run).tolist()]
            texts = [run.texts.get(name, "") for name in self.texts]
            self._lines[run] = csv_line([*self.space.run(run.row).values(), *result, *texts])
        return self._lines[run]

    def read(self) -> None:
        """Take over the folder's runs. If none gave a result, the simulation was at fault, and they are redone."""
        paths = [self.folder / name for name in (SPARE, TABLE)] if self.folder else []
        path = next((path for path in paths if path.exists()), None)
        if path is None:
            return
        notes = self.notes()
        if set(notes.get("inputs", self.space.names)) != set(self.space.names):
            raise ValueError(
                f"{self.folder} holds a study of the inputs {listing(notes['inputs'])}; give those, or another folder"
            )
        found = read_runs(path, self.space, notes.get("outputs"))
        if not np.isfinite(found.y).any():
            if FAILURE in found.texts:
                return
            raise ValueError(f"{path} has no column of results, and is not replaced; move it, or use another folder")
        if path.with_name(DIGITS).exists():
            found = unrounded(found, np.load(path.with_name(DIGITS)))
        self.outputs = found.outputs
        self.is_dict = notes.get("is_dict", any(name.partition("[")[0] != BARE for name in self.outputs))
        self.texts = list(dict.fromkeys([FAILURE, *found.texts]))
        for i, (row, result) in enumerate(zip(found.x, found.y)):
            self.runs.append(Run(row, _kept(result), {name: cells[i] for name, cells in found.texts.items()}))
        if path.name == SPARE:
            self.write()

    def notes(self) -> dict[str, Any]:
        """What `note` has kept."""
        return read_toml(self.folder / NOTES) if self.folder and (self.folder / NOTES).exists() else {}

    def note(self, **more: Any) -> None:
        """Keep which columns of the table are what, and anything more that a later call must know."""
        if self.folder is not None:
            notes = {"inputs": self.space.names, "outputs": self.outputs, "is_dict": self.is_dict, **more}
            replace_file(self.folder / NOTES, toml_text(notes).encode())


def _kept(result: Array) -> Array:
    finite = np.isfinite(result)
    return np.where(finite, result, np.nan) if finite.any() else np.empty(0)


def _outcome(returned: Any) -> tuple[dict[str, float], str]:
    """A run's numbers, if any is finite, and why it failed. So a bare NaN may stand for a result of any form."""
    if isinstance(returned, Exception):
        return {}, f"{type(returned).__name__}: {returned}"
    if returned is None:
        return {}, "returned None"
    numbers = _numbers(returned)
    missing = [name for name, value in numbers.items() if not np.isfinite(value)]
    failure = f"returned {numbers[missing[0]]} for {listing(missing, 3)}" if missing else ""
    return ({}, failure or "returned nothing") if len(missing) == len(numbers) else (numbers, failure)


def _numbers(result: Any) -> dict[str, float]:
    """The numbers of a result, by the names of their columns."""
    numbers = {}
    for key, value in result.items() if isinstance(result, Mapping) else [(BARE, result)]:
        array = np.asarray(np.nan if value is None else value)
        if array.dtype.kind not in "fiub" or not array.size or array.ndim > 2:
            raise TypeError(
                f"simulate returned {value!r:.80} for {key!r}; return a real number, an array of them with one or two "
                "axes, or a dict of those"
            )
        for index, number in np.ndenumerate(array):
            numbers[f"{key}[{','.join(map(str, index))}]" if index else str(key)] = float(number)
    return numbers
