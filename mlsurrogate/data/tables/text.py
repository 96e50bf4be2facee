"""One text file as a table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from ...core.choices import warn
from .cells import is_text, with_point
from .columns import Columns
from .layout import Layout, find_layout
from .lines import Line, Sieve, split
from .table import Table, completed, no_column

BLOCK_CELLS = 2**13


@dataclass(frozen=True)
class Options:
    """The checked options of `read_table`."""

    encoding: str
    delimiter: str | None
    decimal: str | None
    header: int | None
    skip: frozenset[int]
    labels: tuple[str, ...]
    comments: tuple[str, ...] | None


def read_text(path: Path, options: Options) -> Table:
    sieve = Sieve(options.skip, options.comments)
    with path.open(encoding=options.encoding) as file:
        layout = find_layout(sieve.lines(enumerate(file, 1)), options.delimiter, options.decimal, options.header)
        names = _checked_names(layout, options.labels)
        body = _Body(layout, sieve, Columns(names, layout.decimal, bool(options.decimal), options.labels))
        body.read(file)
    values, labels = body.columns.finish()
    index = names[0] if any(layout.names) and not layout.names[0] else None
    table = Table(names, values, labels, index=index)
    kept = [name for j, name in enumerate(names) if layout.names[j] or not body.columns.is_empty(j)]
    if body.marked and options.comments is None:
        _report_marked(path, body.marked, names[0] in labels or names[0] not in kept)
    return table if kept == names else table[kept]


def _checked_names(layout: Layout, labels: Iterable[str]) -> list[str]:
    names = completed(layout.names)
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{times} columns above line {layout.start} are named {name!r}; rename them")
    for name in labels:
        if name not in names:
            raise ValueError(no_column(name, names))
    return names


class _Body:
    """Hands the rows under the names to `columns`. Each block takes the quickest of three ways that suits it."""

    def __init__(self, layout: Layout, sieve: Sieve, columns: Columns) -> None:
        self.layout, self.sieve, self.columns, self.width = layout, sieve, columns, len(layout.names)
        self.marked = list(filter(layout.could_be_run, layout.remarks))  # the comments that look like rows
        # Files joined end to end repeat their header. It shows in a column whose name no number could be taken for.
        self.telltale = next((j for j, name in enumerate(layout.names) if is_text(name)), None)

    def read(self, file: TextIO) -> None:
        file.seek(0)
        body, numbers = islice(file, self.layout.start - 1, None), count(self.layout.start)
        while texts := list(islice(body, BLOCK_CELLS // self.width + 1)):
            first = next(numbers)
            lines, numbers = range(first, first + len(texts)), count(first + len(texts))
            whole = not self.sieve.skip or self.sieve.skip.isdisjoint(lines)
            if not (whole and (self._as_numbers(lines, texts) or self._at_once(lines, texts))):
                self._line_by_line(self.sieve.lines(zip(lines, texts), zip(numbers, body)))

    def _as_numbers(self, lines: Sequence[int], texts: list[str]) -> bool:
        """numpy's parser takes nothing but a full rectangle of plain numbers."""
        delimiter, decimal = self.layout.delimiter, self.layout.decimal
        if self.columns.has_numbers.all() and delimiter != decimal and not texts[0].isspace():
            plain = texts if decimal == "." else with_point("".join(texts), decimal).split("\n")
            with suppress(ValueError):
                values = np.loadtxt(plain, delimiter=None if delimiter == " " else delimiter, comments=None, ndmin=2)
                if values.shape[1] == self.width:
                    self.columns.add_numbers(lines, values)
                    return True
        return False

    def _at_once(self, lines: Sequence[int], texts: list[str]) -> bool:
        rows, j = self.sieve.cut_at_once(texts, self.layout.delimiter), self.telltale
        if rows is None or set(map(len, rows)) != {self.width}:
            return False
        cells = list(chain.from_iterable(rows))
        if j is not None and self.layout.names[j] in map(str.strip, cells[j :: self.width]):
            return False
        self.columns.add_cells(lines, cells)
        return True

    def _line_by_line(self, lines: Iterator[Line]) -> None:
        """Rows may differ in length only by empty cells after the last name."""
        names, width, numbers, block = self.layout.names, self.width, [], []
        needed = max((j + 1 for j, name in enumerate(names) if name), default=width)
        for line in lines:
            if line.is_comment:
                self.marked += filter(self.layout.could_be_run, [line])
                continue
            cells = split(line, self.layout.delimiter)
            if len(cells) < needed or any(cells[width:]):
                raise ValueError(
                    f"line {line.number} has {len(cells)} cells where the table has {width} columns "
                    f"({line.text.strip()[:60]!r}); correct it, or pass skip=[{line.number}] to leave it out"
                )
            cells = cells[:width] + [""] * (width - len(cells))
            if self.telltale is None or cells != names:
                numbers.append(line.number)
                block += cells
        self.columns.add_cells(numbers, block)


def _report_marked(path: Path, marked: list[Line], has_labels: bool) -> None:
    """Comments that look like rows: refuse those whose mark may be part of a label, and tell of the others."""
    for line in marked:
        if has_labels and line.is_glued:
            raise ValueError(
                f"line {line.number} ({(line.mark + line.text)[:60]!r}) could be a comment, or a run whose label "
                f"starts with {line.mark!r}; pass comments='' to read such lines, "
                f"or comments={line.mark!r} to leave them out"
            )
    warn(
        f"{path}: left out {len(marked)} row(s) that are commented out, the first in line {marked[0].number}; "
        f"pass comments={marked[0].mark!r} if that is right, or remove the marks"
    )
