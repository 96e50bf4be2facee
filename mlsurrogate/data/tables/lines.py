"""The lines of a text table, without those that hold nothing, and their cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import NamedTuple

LINES_PER_CELL = 20

# A spreadsheet's #N/A or #DIV/0! in the first column starts a row, not a comment.
_USUAL_MARKS = r"(?!#N/A|#[A-Z/0]+[!?])(?:[#%!]+|//|```)"
_BLANK = re.compile(r'[\s,;\x1a]*|(?:[\s,;]|"")*|\s*[-=_]{3}[-=_\s]*')
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t]) *"(?:[^"]|"")*\Z')
_PROTECTING = re.compile(r'["(\[]')


class Line(NamedTuple):
    number: int  # from 1, as an editor shows it
    text: str  # without the comment mark
    mark: str  # empty unless the line is a comment

    @property
    def is_glued(self) -> bool:
        """Whether the comment mark touches what follows, as it would in the label #2."""
        return not self.text[:1].isspace()


class Sieve:
    """Tells comments from other lines, and drops those that are blank or to be skipped."""

    def __init__(self, skip: Collection[int], comments: Collection[str] | None) -> None:
        marks = _USUAL_MARKS
        if comments is not None:
            marks = f"(?:{'|'.join(re.escape(c) for c in comments if c) or '(?!)'})+"
        self.skip = frozenset(skip)
        self._mark = re.compile(rf"\s*{marks}")
        self._no_row = re.compile(rf"\n(?:\ufeff|\s*{marks}|(?:{_BLANK.pattern})$)", re.MULTILINE)

    def lines(self, batch: Iterable[tuple[int, str]], rest: Iterable[tuple[int, str]] = ()) -> Iterator[Line]:
        """Sift numbered lines. A quoted cell with line breaks counts as part of its first, and may end in `rest`."""
        numbered = iter(batch)
        following = chain(numbered, rest)
        for number, text in numbered:
            if number in self.skip:
                continue
            text = text.lstrip("\ufeff")
            mark = self._mark.match(text)
            if mark:
                text = text[mark.end() :]
            while not mark and text.count('"') % 2 and _OPEN_QUOTE.search(text):
                last, more = next(following, (number, ""))
                if not more or last - number >= LINES_PER_CELL:
                    raise ValueError(f"line {number}: a quotation mark is never closed; close or remove it")
                text += more
            if not _BLANK.fullmatch(text):
                yield Line(number, text.rstrip("\n").replace("\n", " "), mark[0].strip() if mark else "")

    def are_rows(self, text: str) -> bool:
        """Whether none of these lines is blank, is a comment or may set a parameter."""
        return "=" not in text and not self._no_row.search("\n" + text.removesuffix("\n"))

    def split_all(self, texts: list[str], delimiter: str) -> list[list[str]] | None:
        """The cells of each line, not stripped; None if `lines` and `split` have to look at some line."""
        whole = "".join(texts)
        if not self.are_rows(whole):
            return None
        if '"' not in whole:
            return [text.split(None if delimiter == " " else delimiter) for text in texts]
        if delimiter != " " and texts[-1].count('"') % 2 == 0:
            with suppress(csv.Error):
                rows = list(csv.reader(texts, delimiter=delimiter, skipinitialspace=True))
                return rows if len(rows) == len(texts) else None
        return None


def split(text: str, delimiter: str) -> list[str]:
    """The cells of a line. A delimiter inside quotes or brackets does not split, and " " is any run of white space."""
    if not _PROTECTING.search(text):
        return text.split() if delimiter == " " else [cell.strip() for cell in text.split(delimiter)]
    cells = _cell_pattern(delimiter).findall(delimiter + (text.strip() if delimiter == " " else text))
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in cells]


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    mark = r"\s" if delimiter == " " else re.escape(delimiter)
    start = r"\s+" if delimiter == " " else rf"{mark}[^\S{mark}]*"
    quoted = rf'"((?:[^"]|"")*)" *(?={mark}|$)'
    bare = rf'((?:\([^()"]*\)|\[[^\[\]"]*\]|[^{mark}])*)'
    return re.compile(f"{start}(?:{quoted}|{bare})")
