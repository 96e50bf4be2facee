"""The layout of a text table, worked out from its first lines: delimiter, decimal mark, names and first row.

The last rows of that head are taken as typical. They show the delimiter and which columns hold numbers. The data
start at the first line that is like them, and the names stand above it. Where two readings remain, neither is chosen.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .cells import is_failed, is_grouped, is_number, is_text
from .lines import Line, split

DELIMITERS = ("\t", ";", ",", " ")  # in order of preference; a space stands for any run of white space
MAX_COLUMNS = 100_000
HEAD_LINES = 500
HEAD_CHARACTERS = 4_000_000
TYPICAL_ROWS = 20
TYPICAL_CELLS, FEWEST_TYPICAL_ROWS = 10_000, 5  # a wide table is judged by fewer rows

_UNIT = re.compile(
    r"\(.*\)|\[.*\]|-+|%|°.?|(?:(?:[pnuµμmcdhkMG]?(?:m|g|s|A|K|N|Pa|J|Wh?|V|Hz|[lL]|mol|bar|Nm|eV|T|F|C|Ω|[oO]hm|rad)"
    r"|deg ?[CF]?|rpm|psi|ksi|atm|min|sec|hr?|days?|ft|in|lb[fm]?|dB|ppm|hp|1(?=/))(?:\^?-?[1-4]|[²³])?[/*·. -]?){1,4}"
)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    names: list[str]  # one per cell of a row; empty where the file gives none
    start: int  # the number of the first line of data
    numeric: list[int]  # the columns that hold numbers
    remarks: list[Line]  # the comments between the names and the data

    def could_be_run(self, comment: Line) -> bool:
        """Whether a comment has the cells of a row. A glued mark may be part of a label, whatever follows it."""
        cells = split(comment, self.delimiter)
        if len(cells) <= self.numeric[-1] or any(cells[len(self.names) :]):
            return False
        numeric = [j for j in self.numeric if j or not comment.is_glued] or self.numeric
        return not any(is_text(cells[j]) for j in numeric) and any(cells[j] for j in self.numeric)


def find_layout(lines: Iterable[Line], delimiter: str | None, decimal: str | None, header: int | None) -> Layout:
    """The layout, taking what the user has stated as given. `header` is a line number, or 0 for no names."""
    head = _head(lines, header or 0)
    body = [line for line in head if not line.is_comment and line.number > (header or 0)]
    last = [line for line in body if re.search(r"\d", line.text)][-TYPICAL_ROWS:]
    if last:  # a table saved on its side is refused before its cells are looked at
        width = len(split(last[-1], delimiter or next((d for d in DELIMITERS if d in last[-1].text), " ")))
        check_width(width)
        last = last[-max(TYPICAL_CELLS // width, FEWEST_TYPICAL_ROWS) :]
    delimiter = delimiter or max(DELIMITERS, key=lambda candidate: _clean_rows(last, candidate))
    rows = _Rows(last, delimiter)
    if not rows.numeric:
        marked = ", or comments='' if they start with a comment mark" * any(line.is_comment for line in head)
        raise ValueError(
            f"found no rows of numbers in lines 1 to {head[-1].number}; "
            f"if there are some, pass delimiter= or header={marked}"
            if head
            else "the file is empty; write the runs to it again"
        )
    if header is None:
        first = next((line for line in body if rows.is_data(line)), last[-1])
        header, names = _find_names([line for line in head if line.number < first.number], first, rows)
    elif header:
        first = next((line for line in body if not _are_units(split(line, delimiter))), last[-1])
        names = _stated_names(head, header, rows)
    else:
        first, names = body[0], []
    data = [line for line in body if line.number >= first.number]
    names = names + [""] * (rows.width - len(names))
    remarks = [line for line in head if line.is_comment and header < line.number < first.number]
    return Layout(delimiter, decimal or _find_decimal(data, delimiter), names, first.number, rows.numeric, remarks)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{width:,} columns is over the limit of {MAX_COLUMNS:,}; save one row per run")


def _head(lines: Iterable[Line], header: int) -> list[Line]:
    head: list[Line] = []
    count = characters = 0
    for line in lines:
        head.append(line)
        if not line.is_comment and line.number > header:
            count, characters = count + 1, characters + len(line.text)
        if count >= HEAD_LINES or (characters >= HEAD_CHARACTERS and count > TYPICAL_ROWS):
            break
    return head


def _clean_rows(lines: list[Line], delimiter: str) -> tuple[int, bool]:
    """How many lines the delimiter cuts into whole numbers and labels. White space wins if none is cut at all."""

    def is_miscut(cell: str) -> bool:
        return is_text(cell) and not any(map(is_text, re.split(r"[\s,;]+", cell)))

    rows = (split(line, delimiter) for line in lines)
    count = sum(len(row) > 1 and any(map(is_number, row)) and not any(map(is_miscut, row)) for row in rows)
    return count, count == 0 and delimiter == " "


class _Rows:
    """What the typical rows have in common."""

    def __init__(self, lines: list[Line], delimiter: str) -> None:
        cut = [split(line, delimiter) for line in lines]
        votes: Counter[int] = Counter()
        for cells in cut:
            votes[len(cells)] += sum(map(is_number, cells))
        self.delimiter = delimiter
        self.width = max(votes, key=votes.__getitem__, default=0)
        self.cells = [cells for cells in cut if len(cells) == self.width and any(map(is_number, cells))]
        columns = list(enumerate(zip(*self.cells)))
        self.numeric = [j for j, cells in columns if sum(map(is_number, cells)) >= max(1, sum(map(is_text, cells)))]
        self.filled = [j for j, cells in columns if j in self.numeric[-1:] or 2 * sum(map(bool, cells)) > len(cells)]
        self.has_row_names = bool(lines) and lines[-1].text[0] == '"' and lines[-1].text.count('"') < 2 * self.width

    def is_data(self, line: Line) -> bool:
        cells = split(line, self.delimiter)
        if len(cells) <= self.numeric[-1]:
            return False
        return any(cells[j] for j in self.numeric) and not any(is_text(cells[j]) for j in self.numeric)

    def headings(self, line: Line, any_delimiter: bool = False) -> list[str] | None:
        """The line cut into one heading per column, if it can be."""
        for cells in _cuts(line, [self.delimiter, *DELIMITERS] if any_delimiter else [self.delimiter]):
            if self.has_row_names and len(cells) == self.width - 1 and line.text.startswith('"'):
                cells = ["", *cells]  # R's write.table puts no heading above its quoted row names
            if len(cells) > self.filled[-1] and not any(cells[self.width :]):
                return cells[: self.width]
        return None

    def can_be_names(self, cells: list[str]) -> bool:
        named = [cell for cell in cells if cell]
        # Only an index, which comes first and has named columns after it, is ordinarily saved without a name.
        complete = all(cells[j] for j in self.filled if j > 0)
        return complete and bool(named) and not any(map(is_number, named))


def _cuts(line: Line, delimiters: list[str]) -> Iterator[list[str]]:
    for delimiter in delimiters:
        if delimiter == " " and '"' not in line.text:
            # Aligned headings may hold single spaces, as in "T (K) @ t=0", and a unit belongs to the name before it.
            yield re.split(r"\s{2,}|\t", line.text.strip())
            yield re.split(r"\s+(?![\s(\[])", line.text.strip())
        else:
            yield split(line, delimiter)


def _are_units(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell]
    # A 1 is the unit of a ratio, but beside nothing but dashes it is the number of a run that failed.
    if any(is_number(cell) and (cell != "1" or set(cells) <= {"1", "-"}) for cell in cells):
        return False
    return 2 * sum(bool(_UNIT.fullmatch(cell)) and not is_failed(cell) for cell in cells) > len(cells)


def _find_names(above: list[Line], first: Line, rows: _Rows) -> tuple[int, list[str]]:
    """The line of names (0 for none) and its cells. Titles, comments, group names and units may also stand above."""
    plain = [line for line in above if not line.is_comment]
    found: list[tuple[Line, list[str]]] = []  # nearest to the data first
    for line in reversed(above):
        if line.is_comment and not found and rows.is_data(line):
            continue
        # np.savetxt writes its header as given, whatever the delimiter of the rows.
        cells = rows.headings(line, any_delimiter=not plain)
        if cells and rows.can_be_names(cells):
            found.append((line, cells))
        elif line.is_comment and (plain or not any(map(is_text, split(line, rows.delimiter)))):
            continue
        elif found and not _are_units(found[-1][1]):
            break
        elif not _are_units(split(line, rows.delimiter)):
            if not found and not line.is_comment:
                raise _no_names(line, first, rows)
            break
    if not found:
        if plain:
            raise _no_names(plain[-1], first, rows)
        _check_not_names(first, rows)
        return 0, []
    while len(found) > 1 and _are_units(found[0][1]):
        del found[0]
    line, names = found[0]
    for other, cells in found[1:2]:
        is_group_row = len(set(cells)) < len(set(names))
        is_apart = other.is_comment or other.number < line.number - 1 < first.number - 1 <= line.number + 1
        if not is_group_row and not is_apart:
            raise ValueError(
                f"line {other.number} and line {line.number} could each hold the column names; pass "
                f"header={line.number}, or header={other.number} with skip=[{line.number}]"
            )
    return line.number, names


def _no_names(line: Line, first: Line, rows: _Rows) -> ValueError:
    cells = split(line, rows.delimiter)
    if rows.headings(line) is None:
        return ValueError(
            f"line {line.number} has {len(cells)} cells, but the rows from line {first.number} on have {rows.width} "
            f"when cut at {rows.delimiter!r}; correct it, or pass delimiter= if they are cut wrongly (at decimal "
            f"commas, say), or skip=[{line.number}] if it is a title"
        )
    odd = next((cells[j] for j in rows.numeric if j < len(cells) and is_text(cells[j])), cells[0])
    return ValueError(
        f"line {line.number} is neither a full row of names nor a row of numbers (it holds {odd!r}); correct it, "
        f"or pass header= with the number of the line that holds the names, or skip=[{line.number}]"
    )


def _check_not_names(first: Line, rows: _Rows) -> None:
    """Refuse a first row that may be numeric names: pandas' 0, 1, 2, or a field's positions after a corner cell."""
    cells = split(first, rows.delimiter)
    counts = len(cells) > 1 and cells == [str(j) for j in range(len(cells))]
    lone_label = is_text(cells[0]) and not any(row[0] == cells[0] for row in rows.cells if row != cells)
    if counts or lone_label or (not cells[0] and 0 in rows.filled):
        raise ValueError(
            f"line {first.number} could be column names or a row of data; "
            f"pass header={first.number} for names, or header=0 for data"
        )


def _stated_names(head: list[Line], header: int, rows: _Rows) -> list[str]:
    for line in head:
        if line.number == header:
            return rows.headings(line, any_delimiter=line.is_comment) or split(line, rows.delimiter)
    raise ValueError(f"line {header} is empty or skipped, so it holds no names; header= counts every line, from 1")


def _find_decimal(data: list[Line], delimiter: str) -> str:
    """The mark of the first number that has only one reading: 0,125 and 1.25 have, 1,250 has not."""
    doubtful = None
    for line in data:
        for cell in split(line, delimiter):
            mark = max(".,", key=cell.rfind)
            if mark not in cell or not is_number(cell):
                continue
            # A point separates thousands only where commas are decimal marks, and such files use semicolons.
            if not is_grouped(cell, "," if mark == "." else ".") or (mark == "." and delimiter != ";"):
                return mark
            doubtful = doubtful or (line.number, cell, mark)
    if doubtful:
        number, cell, mark = doubtful
        raise ValueError(
            f"line {number}: in {cell!r} the {mark!r} could mark decimals or thousands; pass decimal='.' or decimal=','"
        )
    return "."
