"""One text as a table: its first lines give the pattern and the names, and the rows follow in batches."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import TextIO

import numpy as np

from ...core.choices import keyword, warn
from .cells import is_number, is_text, with_point
from .columns import Columns
from .lines import Line, Sieve
from .names import Header, find_header, headings, precedes_rows, stated_header
from .options import Options
from .parameters import Parameters
from .pattern import NoRowsError, Pattern, head_of
from .table import Table, completed, no_column, quoted

BATCH_CELLS = 2**13


def read_text(file: TextIO, options: Options, source: object) -> Table:
    """Read an open text from its start. A warning names it as `source`."""
    sieve = Sieve(options.skip, options.comments)
    head = head_of(sieve.lines(enumerate(file, 1)), options.header or 0)
    pattern, header, body = _parts(head, options)
    names = _checked_names(header, pattern, options)
    decimal = options.decimal or pattern.decimal_mark(body)
    columns = Columns(names, decimal, bool(options.decimal), names if options.as_text else options.labels)
    reader = _RowReader(pattern, header, [line for line in head if line.number < body[0].number], sieve, columns)
    reader.read(file, body[0].number)

    has_index = any(header.names) and not header.names[0]
    table = Table(names, *columns.finish(), index=names[0] if has_index else None)
    kept = [name for j, name in enumerate(names) if any(header.names[j : j + 1]) or not columns.is_empty(j)]
    if reader.commented_rows and options.comments is None and not options.as_text:
        _report_commented(reader.commented_rows, source, has_labels=not columns.has_numbers[0])
    return reader.parameters.added_to(table if kept == names else table[kept], decimal)


def _parts(head: list[Line], options: Options) -> tuple[Pattern, Header, list[Line]]:
    """The pattern, the names, and the lines from the first row on that are no comments."""
    if not head:
        raise NoRowsError("the file is empty; write the runs to it again")
    plain = [line for line in head if not line.mark and line.number > (options.header or 0)]
    pattern = Pattern(plain, options.delimiter)
    if not pattern.numeric:
        marked = f", or {keyword('comments', '')} if they start with a comment mark"
        raise NoRowsError(
            f"found no rows of numbers in lines 1 to {head[-1].number}; if there are some, pass "
            f"{keyword('delimiter')} or {keyword('header')}{marked if any(line.mark for line in head) else ''}"
        )
    if options.header is None:
        first = next(filter(pattern.is_row, plain), plain[-1])
        header = find_header([line for line in head if line.number < first.number], first, pattern)
    else:
        first = next((line for line in plain if not precedes_rows(line, pattern)), plain[-1])
        header = stated_header(head, options.header, pattern) if options.header else Header(0, [])
    return pattern, header, plain[plain.index(first) :]


def _checked_names(header: Header, pattern: Pattern, options: Options) -> list[str]:
    names = completed(header.names + [""] * (pattern.width - len(header.names)))
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{times} columns in line {header.number} are named {name!r}; rename them")
    for name in options.labels:
        if name not in names:
            raise ValueError(no_column(name, names))
    return names


class _RowReader:
    """Hands rows to `columns`, each batch in the quickest of three ways that suits it, and acts on the remarks."""

    def __init__(self, pattern: Pattern, header: Header, above: list[Line], sieve: Sieve, columns: Columns) -> None:
        self.pattern = pattern
        self.sieve = sieve
        self.columns = columns
        self.width = len(columns.names)
        self.names = header.names + [""] * (self.width - len(header.names))
        self.order = list(range(self.width))  # where each column stands in the current block
        self.parameters = Parameters()
        self.commented_rows = [line for line in above if line.number > header.number and self._is_commented_row(line)]
        for line in above:
            if re.search(r"=\s*BLOCK\b", line.text):
                raise ValueError(
                    f"line {line.number} says that each column is written whole; save a row for each point"
                )
            if line.number != header.number:
                self.parameters.update(line.text, row_count=0)
        # Files that are joined end to end repeat what stands above their rows.
        self.repeatable = {tuple(pattern.cells(line)) for line in above if not line.mark and not pattern.is_row(line)}
        self.remark_cells = set(filter(is_text, chain(self.names, *self.repeatable)))

    def read(self, file: TextIO, start: int) -> None:
        file.seek(0)
        rest = islice(file, start - 1, None)
        while texts := list(islice(rest, BATCH_CELLS // self.width + 1)):
            lines = range(start, start + len(texts))
            later = count(lines.stop)
            is_whole = not self.sieve.skip or self.sieve.skip.isdisjoint(lines)
            if not (is_whole and (self._as_numbers(lines, texts) or self._as_cells(lines, texts))):
                self._line_by_line(self.sieve.lines(zip(lines, texts), zip(later, rest)))
            start = next(later)  # a quoted cell may have taken lines beyond the batch

    def _as_numbers(self, lines: Sequence[int], texts: list[str]) -> bool:
        """numpy's parser takes nothing but a full rectangle of plain numbers, and of labels that it is told of."""
        delimiter = self.pattern.delimiter
        decimal = self.columns.decimal
        labelled = np.flatnonzero(~self.columns.has_numbers).tolist()
        if delimiter == decimal or texts[0].isspace() or (labelled and not self._are_plain_labels(labelled, texts)):
            return False
        plain = texts if decimal == "." else with_point("".join(texts), decimal).split("\n")
        codes = defaultdict[str, int](count().__next__)
        try:
            values = np.loadtxt(
                plain,
                delimiter=None if delimiter == " " else delimiter,
                comments=None,
                converters=dict.fromkeys(labelled, codes.__getitem__),
                ndmin=2,
                encoding=None,
            )
        except ValueError:
            return False
        labels = [cell.strip() for cell in codes]
        if values.shape[1] != self.width or any(map(is_number, labels)):
            return False
        self.columns.add_coded(lines, values[:, self.order] if self._is_reordered else values, labels)
        return True

    def _are_plain_labels(self, columns: list[int], texts: list[str]) -> bool:
        """Whether these columns have shown text, and none of their cells can hide a remark or a delimiter."""
        if self.columns.decimal != "." or self._is_reordered or not self.columns.has_numbers.any():
            return False
        whole = "".join(texts)
        return self.columns.first_text.keys() >= set(columns) and '"' not in whole and self.sieve.are_rows(whole)

    def _as_cells(self, lines: Sequence[int], texts: list[str]) -> bool:
        rows = self.sieve.split_all(texts, self.pattern.delimiter)
        if rows is None or set(map(len, rows)) != {self.width} or self._is_reordered:
            return False
        cells = list(chain.from_iterable(rows))
        one_column = cells[min(self.pattern.numeric[0], self.width - 1) :: self.width]
        if not self.remark_cells.isdisjoint(map(str.strip, one_column)):
            return False
        self.columns.add_cells(lines, cells)
        return True

    @property
    def _is_reordered(self) -> bool:
        return self.order != sorted(self.order)

    def _line_by_line(self, lines: Iterator[Line]) -> None:
        """Rows may differ in length only by empty cells after the last name."""
        needed = max((j + 1 for j, name in enumerate(self.names) if name), default=self.width)
        numbers: list[int] = []
        batch: list[str] = []
        for line in lines:
            cells = self.pattern.cells(line)
            may_be_remark = line.mark or "=" in line.text or not self.remark_cells.isdisjoint(cells)
            if (may_be_remark or len(cells) != self.width) and self._take_remark(line, len(numbers)):
                continue
            if len(cells) < needed or any(cells[self.width :]):
                raise ValueError(
                    f"line {line.number} has {len(cells)} cells where the table has {self.width} columns "
                    f"({line.text.strip()[:60]!r}); correct it, or pass {keyword('skip', [line.number])} to omit it"
                )
            cells += [""] * (self.width - len(cells))
            numbers.append(line.number)
            batch += [cells[j] for j in self.order]
        self.columns.add_cells(numbers, batch)

    def _take_remark(self, line: Line, pending_rows: int) -> bool:
        """Act on a line between rows. Return whether it is a remark that needs no more."""
        if self._is_commented_row(line):
            self.commented_rows.append(line)
            return True
        if self._take_header(line):
            return True
        row_count = self.columns.row_count + pending_rows
        if self.pattern.sets_parameters(line) and self.parameters.update(line.text, row_count):
            return True
        return bool(line.mark) or tuple(self.pattern.cells(line)) in self.repeatable

    def _take_header(self, line: Line) -> bool:
        """The names again, in any order. A line with half of them or more heads another table, which is refused."""
        names = headings(line, self.pattern, any_delimiter=bool(line.mark))
        names += [""] * (self.width - len(names))
        shared = set(filter(is_text, names)).intersection(self.names)
        if shared and sorted(names) == sorted(self.names):
            places = iter(sorted(range(self.width), key=names.__getitem__))
            for j in sorted(range(self.width), key=self.names.__getitem__):
                self.order[j] = next(places)
            return True
        if shared and 2 * len(shared) >= len(set(filter(None, self.names))) and not self.pattern.is_row(line):
            raise ValueError(
                f"line {line.number} names the columns {quoted(names)}, but those above are {quoted(self.names)}; "
                f"keep one table in a file, or pass {keyword('skip', [line.number])} if it is only a remark"
            )
        return False

    def _is_commented_row(self, line: Line) -> bool:
        return bool(line.mark) and self.pattern.is_row(line) and not any(self.pattern.cells(line)[self.width :])


def _report_commented(lines: list[Line], source: object, has_labels: bool) -> None:
    """Comments that look like rows: refuse those whose mark may be part of a label, and tell of the others."""
    for line in lines:
        if has_labels and line.is_glued:
            raise ValueError(
                f"line {line.number} ({(line.mark + line.text)[:60]!r}) could be a comment, or a run whose label "
                f"starts with {line.mark!r}; pass {keyword('comments', '')} to read such lines, "
                f"or {keyword('comments', line.mark)} to leave them out"
            )
    warn(
        f"{source}: left out {len(lines)} row(s) that are commented out, the first in line {lines[0].number}; "
        f"pass {keyword('comments', lines[0].mark)} if that is right, or remove the marks"
    )
