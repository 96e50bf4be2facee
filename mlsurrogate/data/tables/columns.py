"""The columns that the cells of a text table make. Each holds numbers or labels, and never both."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from ...core.choices import keyword
from .cells import is_grouped, is_number, to_float, with_point

_SUMMARY = re.compile(r"(?:(?:grand )?totals?|sum|average|mean):?", re.IGNORECASE)


class Columns:
    """Collects a table, a batch of rows at a time. `labels` are the columns that the user declares to be text."""

    def __init__(self, names: list[str], decimal: str, thousands: bool, labels: Collection[str]) -> None:
        self.names = names
        self.decimal = decimal
        self.thousands = thousands
        self.declared = np.array([name in labels for name in names])
        self.has_numbers = np.zeros(len(names), dtype=bool)
        self.row_count = 0
        self.batches: list[np.ndarray] = []
        self.lines: list[Sequence[int]] = []
        self.strings: defaultdict[int, list[str]] = defaultdict(list)  # while a column may turn out to hold labels
        self.first_text: dict[int, tuple[int, str]] = {}  # by column: the line, and the cell

    def add_coded(self, lines: Sequence[int], values: np.ndarray, labels: list[str]) -> None:
        """Add rows that are read already. A column that has shown no number holds places among the labels."""
        known = np.array(labels, dtype=object)
        for j in np.flatnonzero(~self.has_numbers).tolist():
            self.strings[j] += known[values[:, j].astype(int)].tolist()
        self._add(lines, values)

    def _add(self, lines: Sequence[int], values: np.ndarray) -> None:
        self.lines.append(lines)
        self.batches.append(values)
        self.row_count += len(values)

    def add_cells(self, lines: Sequence[int], cells: list[str]) -> None:
        """Add the cells of these lines, row after row."""
        values = self._plain_numbers(cells)
        others = np.flatnonzero(~np.isfinite(values) & ~self.declared)
        values.flat[others] = self._other_cells(lines, others, [cells[i].strip() for i in others.tolist()])
        self.has_numbers |= np.isfinite(values).any(axis=0) & ~self.declared
        for j in np.flatnonzero(~self.has_numbers).tolist():
            self.strings[j] += map(str.strip, cells[j :: len(self.names)])
        for j, (line, cell) in self.first_text.items():
            if self.has_numbers[j]:
                raise ValueError(
                    f"line {line}: {cell!r} is not a number, but column {self.names[j]!r} holds numbers; correct the "
                    f"cell (empty or nan for a failed run), or pass {keyword('skip', [line])} to leave the line out, "
                    f"or {keyword('labels', [self.names[j]])} to read the column as text"
                )
        self._add(lines, values)

    def is_empty(self, j: int) -> bool:
        return not self.has_numbers[j] and not any(self.strings[j])

    def finish(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The values (n, k), which are NaN in the columns of text, and those columns by name."""
        for j in self.first_text:
            self._check_no_summary(j)
        values = np.concatenate(self.batches)
        texts = sorted({*self.first_text, *np.flatnonzero(self.declared).tolist()})
        values[:, texts] = np.nan
        return values, {self.names[j]: np.array(self.strings[j], dtype=object) for j in texts}

    def _plain_numbers(self, cells: list[str]) -> np.ndarray:
        """What `float` makes of the cells, as rows; NaN where it fails."""
        width = len(self.names)
        if self.declared.all():
            return np.full((len(cells) // width, width), np.nan)
        whole = "\r".join(cells)  # a file that is read as text holds no \r
        # float() alone is too generous: it reads the label "1_2" as twelve.
        plain = with_point(whole, self.decimal).replace("_", "?")
        cells = cells.copy() if plain == whole else plain.split("\r")
        for j in self.first_text:  # a failure takes several times as long as a number
            cells[j::width] = ["nan"] * (len(cells) // width)
        values = array("d")
        numbers = map(float, cells)
        while len(values) < len(cells):
            try:
                values.extend(numbers)
            except ValueError:
                values.append(np.nan)
        return np.array(values).reshape(-1, width)

    def _other_cells(self, lines: Sequence[int], places: np.ndarray, cells: list[str]) -> np.ndarray:
        """The values of gaps, labels and unusual numbers, which stand at these places of a batch."""
        rows, columns = np.divmod(places, len(self.names))
        readings = {cell: to_float(cell, self.decimal, self.thousands) for cell in dict.fromkeys(cells)}
        for cell, value in readings.items():
            if value is None and is_number(cell):
                place = cells.index(cell)
                name = self.names[columns[place]]
                raise ValueError(f"line {lines[rows[place]]}: {cell!r} in column {name!r} {self._fault(cell, name)}")
        texts = np.flatnonzero([readings[cell] is None for cell in cells])
        for k in texts[np.unique(columns[texts], return_index=True)[1]]:
            self.first_text.setdefault(int(columns[k]), (lines[rows[k]], cells[k]))
        return np.array([readings[cell] for cell in cells], dtype=float)

    def _fault(self, cell: str, name: str) -> str:
        if cell.endswith("%"):
            return f"is a percentage; save it as a plain number, or pass {keyword('labels', [name])} to keep it"
        if is_grouped(cell, self.decimal):
            return f"seems to have thousands separators; pass {keyword('decimal', self.decimal)} if so, or correct it"
        other = keyword("decimal", "," if self.decimal == "." else ".")
        return f"does not use the decimal mark {self.decimal!r}; use one mark throughout, or pass {other}"

    def _check_no_summary(self, j: int) -> None:
        strings = self.strings[j]
        for label in filter(_SUMMARY.fullmatch, dict.fromkeys(strings)):
            if strings.count(label) == 1:
                line = list(chain(*self.lines))[strings.index(label)]
                raise ValueError(
                    f"line {line}: the row labelled {label!r} seems to sum up the others; pass "
                    f"{keyword('skip', [line])} to leave it out, or {keyword('labels', [self.names[j]])} if it is a run"
                )
