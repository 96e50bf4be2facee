"""What the rows of a text table are like, by the last of its first lines: delimiter, width and columns of numbers."""

import re
from collections import Counter
from collections.abc import Iterable

from ...core.choices import keyword
from .cells import is_grouped, is_number, is_text
from .lines import Line, split
from .parameters import ASSIGNMENT

DELIMITERS = ("\t", ";", ",", " ")  # in order of preference
MAX_COLUMNS = 100_000
HEAD_LINES = 500
HEAD_CHARACTERS = 4_000_000
TYPICAL_ROWS = 20
FEWEST_TYPICAL_ROWS = 5
TYPICAL_CELLS = 10_000  # a wide table is judged by fewer rows


class NoRowsError(ValueError):
    """The text holds no table."""


class Pattern:
    """What the typical rows among `lines` have in common."""

    def __init__(self, lines: list[Line], delimiter: str | None) -> None:
        texts = _typical(lines, delimiter)
        self.delimiter = delimiter or max(DELIMITERS, key=lambda candidate: _fitness(texts, candidate))
        rows = [split(text, self.delimiter) for text in texts]
        votes: Counter[int] = Counter()
        for cells in rows:
            votes[len(cells)] += sum(map(is_number, cells))
        self.width = max(votes, key=votes.__getitem__, default=0)
        self.rows = [cells for cells in rows if len(cells) == self.width and any(map(is_number, cells))]
        columns = list(enumerate(zip(*self.rows)))
        self.numeric = [j for j, cells in columns if sum(map(is_number, cells)) >= max(1, sum(map(is_text, cells)))]
        # The columns that need a name: those that are mostly filled, and the last of numbers.
        self.filled = [j for j, cells in columns if j in self.numeric[-1:] or 2 * sum(map(bool, cells)) > len(cells)]
        self.has_row_names = bool(texts) and texts[-1][0] == '"' and texts[-1].count('"') < 2 * self.width

    def cells(self, line: Line) -> list[str]:
        return split(line.text, self.delimiter)

    def is_row(self, line: Line) -> bool:
        """Whether the line has no text where the typical rows have numbers. A glued mark may be part of a label."""
        cells = self.cells(line)
        if len(cells) <= self.numeric[-1]:
            return False
        checked = [j for j in self.numeric if j or not (line.mark and line.is_glued)] or self.numeric
        return any(cells[j] for j in self.numeric) and not any(is_text(cells[j]) for j in checked)

    def sets_parameters(self, line: Line) -> bool:
        """Whether the line is a remark with `name=value`, and no row that has such a cell."""
        if "=" not in line.text or not ASSIGNMENT.search(line.text) or self.is_row(line):
            return False
        cells = split(re.sub(r" {0,9}= *", "=", line.text), self.delimiter)
        return bool(line.mark) or len(cells) != self.width or not any(map(is_number, cells))

    def decimal_mark(self, rows: list[Line]) -> str:
        """The mark of the first number that has only one reading: 0,125 and 1.25 have, 1,250 has not."""
        ambiguous = ""
        for line in rows:
            for cell in self.cells(line):
                mark = max(".,", key=cell.rfind)
                if mark not in cell or not is_number(cell):
                    continue
                # A point separates thousands only where commas are decimal marks, and such files use semicolons.
                if not is_grouped(cell, "," if mark == "." else ".") or (mark == "." and self.delimiter != ";"):
                    return mark
                ambiguous = ambiguous or f"line {line.number}: in {cell!r} the {mark!r}"
        if ambiguous:
            remedy = f"pass {keyword('decimal', '.')} or {keyword('decimal', ',')}"
            raise ValueError(f"{ambiguous} could mark decimals or thousands; {remedy}")
        return "."


def head_of(lines: Iterable[Line], header: int) -> list[Line]:
    """The first lines, with enough after line `header` that are no comments."""
    head: list[Line] = []
    count = characters = 0
    for line in lines:
        head.append(line)
        if not line.mark and line.number > header:
            count += 1
            characters += len(line.text)
        if count >= HEAD_LINES or (characters >= HEAD_CHARACTERS and count > TYPICAL_ROWS):
            break
    return head


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{width:,} columns is over the limit of {MAX_COLUMNS:,}; save one row per run")


def _typical(lines: list[Line], delimiter: str | None) -> list[str]:
    texts = [line.text for line in lines if re.search(r"\d", line.text)][-TYPICAL_ROWS:]
    if not texts:
        return []
    width = len(split(texts[-1], delimiter or next((d for d in DELIMITERS if d in texts[-1]), " ")))
    check_width(width)  # a table saved on its side is refused before its cells are looked at
    return texts[-max(TYPICAL_CELLS // width, FEWEST_TYPICAL_ROWS) :]


def _fitness(texts: list[str], delimiter: str) -> tuple[int, bool]:
    """How many lines the delimiter cuts into whole numbers and labels. White space wins if none is cut at all."""

    def is_several_numbers(cell: str) -> bool:
        return is_text(cell) and not any(map(is_text, re.split(r"[\s,;]+", cell)))

    rows = (split(text, delimiter) for text in texts)
    count = sum(len(row) > 1 and any(map(is_number, row)) and not any(map(is_several_numbers, row)) for row in rows)
    return count, count == 0 and delimiter == " "
