"""The lines of a text table, without those that hold nothing, and their cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

LINES_PER_CELL = 20

# A spreadsheet's #N/A or #DIV/0! in the first column starts a row, not a comment.
_USUAL_MARKS = r"(?!#N/A|#[A-Z/0]+[!?])(?:[#%!]+|//|```)"
_BLANK = re.compile(r'[\s,;\x1a]*|(?:[\s,;]|"")*|\s*[-=_]{3}[-=_\s]*')
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t]) *"(?:[^"]|"")*\Z')
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Line(NamedTuple):
    number: int  # from 1, as an editor shows it
    text: str  # without the comment mark
    mark: str

    @property
    def is_comment(self) -> bool:
        return bool(self.mark)

    @property
    def is_glued(self) -> bool:
        """Whether the comment mark touches what follows, as it would in the label #2."""
        return not self.text[:1].isspace()


class Sieve:
    """Tells comments from other lines, and drops those that are blank or to be skipped."""

    def __init__(self, skip: Collection[int], comments: Sequence[str] | None) -> None:
        marks = _USUAL_MARKS if comments is None else f"(?:{'|'.join(map(re.escape, comments)) or '(?!)'})+"
        self.skip, self._mark = frozenset(skip), re.compile(rf"\s*{marks}")
        self._no_row = re.compile(rf"\n(?:\ufeff|\s*{marks}|(?:{_BLANK.pattern})$)", re.MULTILINE)

    def lines(self, block: Iterable[tuple[int, str]], rest: Iterable[tuple[int, str]] = ()) -> Iterator[Line]:
        """Sift numbered lines. A quoted cell with line breaks counts as part of its first, and may end in `rest`."""
        numbered = iter(block)
        following = chain(numbered, rest)
        for number, text in numbered:
            text = text.lstrip("\ufeff")
            if number in self.skip:
                continue
            if mark := self._mark.match(text):
                text = text[mark.end() :]
            while not mark and text.count('"') % 2 and _OPEN_QUOTE.search(text):
                last, more = next(following, (number, ""))
                if not more or last - number >= LINES_PER_CELL:
                    raise ValueError(f"line {number}: a quotation mark is never closed; close or remove it")
                text += more
            if not _BLANK.fullmatch(text):
                yield Line(number, text.rstrip("\n"), mark[0].strip() if mark else "")

    def cut_at_once(self, texts: list[str], delimiter: str) -> list[list[str]] | None:
        """The cells of each line, not stripped; None if `lines` and `split` have to look at some line."""
        whole = "\n" + "".join(texts).removesuffix("\n")
        if self._no_row.search(whole):
            return None
        if '"' not in whole:
            return [text.split(None if delimiter == " " else delimiter) for text in texts]
        if delimiter != " " and texts[-1].count('"') % 2 == 0:
            with suppress(csv.Error):
                rows = list(csv.reader(texts, delimiter=delimiter, skipinitialspace=True))
                return rows if len(rows) == len(texts) else None
        return None


def split(line: Line, delimiter: str) -> list[str]:
    if '"' not in line.text:
        return line.text.split() if delimiter == " " else [cell.strip() for cell in line.text.split(delimiter)]
    if delimiter == " ":
        return [quoted.strip() or bare for quoted, bare in _WORD.findall(line.text)]
    try:
        cells = next(csv.reader([line.text.replace("\n", " ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"line {line.number}: {error}; check its quotation marks") from None
    return [cell.strip() for cell in cells]
