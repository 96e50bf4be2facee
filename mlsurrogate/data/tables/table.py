"""Named columns of numbers or labels."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import overload

import numpy as np

from ...core.text import listing


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Named columns of equal length. `table["a"]` is a column, and `table[["a", "b"]]` a smaller table.

    names: one per column of `values`.
    values: (n, k) float64. A column of text is NaN here.
    labels: the columns of text, each an (n,) object array of strings.
    inputs, results: the names that a neurosynchro header marks as such; otherwise empty.
    index: the name given to a first column that had none, as pandas and R save their row numbers.
    """

    names: list[str]
    values: np.ndarray
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    index: str | None = None

    def keys(self) -> list[str]:
        return list(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.values)

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: list[str] | tuple[str, ...]) -> Table: ...
    def __getitem__(self, key: str | list[str] | tuple[str, ...]) -> np.ndarray | Table:
        if isinstance(key, str):
            return self.labels[key] if key in self.labels else self.values[:, self._position(key)]
        if not isinstance(key, Iterable):
            raise TypeError(f"a table is indexed by a name or a list of names, not {key!r}; use .values for positions")
        return Table(
            list(key),
            self.values[:, [self._position(name) for name in key]],
            {name: self.labels[name] for name in key if name in self.labels},
            [name for name in key if name in self.inputs],
            [name for name in key if name in self.results],
            self.index if self.index in key else None,
        )

    def with_column(self, name: str, column: np.ndarray) -> Table:
        """The table with one more column, of numbers or of labels."""
        is_text = column.dtype == object
        values = np.column_stack([self.values, np.full(len(self), np.nan) if is_text else column])
        labels = {**self.labels, name: column} if is_text else self.labels
        return replace(self, names=[*self.names, name], values=values, labels=labels)

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows: {quoted(self.names)}>"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise KeyError(no_column(name, self.names))
        return self._positions[name]


def no_column(name: str, names: list[str]) -> str:
    """The message for a name that is not among `names`."""
    near = difflib.get_close_matches(str(name), names, n=1)
    return f"no column is named {name!r}; " + (f"did you mean {near[0]!r}?" if near else f"there are {quoted(names)}")


def quoted(names: list[str]) -> str:
    return listing([repr(name) for name in names], 12)


def completed(names: list[str]) -> list[str]:
    """Give each column without a name one: `index` to a first among named ones, and else its number."""
    names = ["index", *names[1:]] if any(names) and not names[0] and "index" not in names else names
    return [name or f"column{j}" for j, name in enumerate(names, 1)]
