"""The names of the columns: the nearest remark above the rows that has one for each, and is not units or parameters."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.choices import keyword
from .cells import is_failed, is_number, is_text
from .lines import Line, split
from .pattern import DELIMITERS, Pattern

_UNIT = re.compile(
    r"\(.*\)|\[.*\]|-+|%|°.?|(?:(?:[pnuµμmcdhkMG]?(?:m|g|s|A|K|N|Pa|J|Wh?|V|Hz|[lL]|mol|bar|Nm|eV|T|F|C|Ω|[oO]hm|rad)"
    r"|deg ?[CF]?|rpm|psi|ksi|atm|min|sec|hr?|days?|ft|in|lb[fm]?|dB|ppm|hp|1(?=/))(?:\^?-?[1-4]|[²³])?[/*·. -]?){1,4}"
)
# Where names that white space separates may end: at a wide gap, also after a unit, or at any space but before a unit.
_GAPS = (r"\s{2,}|\t", r"\s{2,}|\t|(?<=[)\]])\s(?=\w)", r"\s+(?![\s(\[])(?![^(\[]{0,40}[)\]])")
# A key, and all that follows it up to the next line with a key.
_LIST = re.compile(r"^ *\w+ *=([^=]*?)(?=^[^\n]*=|\Z)", re.MULTILINE)
# Words with a wide gap between them, which are meant to name columns, unlike "Model:   pump".
_IN_COLUMNS = re.compile(r"[^:=]*?[^\s:=]\s{3,}[^\W\d]")


class Header(NamedTuple):
    number: int  # of its line; 0 if there is none
    names: list[str]  # empty where the file gives none


def find_header(remarks: list[Line], first: Line, pattern: Pattern) -> Header:
    """Look upward from the `first` row. Units, parameters and comments may stand between it and the names."""
    plain = [line for line in remarks if not line.mark]
    candidates = []
    last_seen = None
    for last_seen in reversed(remarks):
        if last_seen.mark and pattern.is_row(last_seen):
            continue
        # np.savetxt writes its header as given, whatever the delimiter of the rows.
        cells = headings(last_seen, pattern, any_delimiter=not plain)
        if _can_be_names(cells, pattern):
            candidates.append(Header(last_seen.number, cells))
        elif last_seen.mark and (plain or not any(map(is_text, pattern.cells(last_seen)))):
            continue
        elif not precedes_rows(last_seen, pattern):
            break
    likely = [c for c in candidates if not are_units(c.names) and not _are_parameters(c.names, pattern)]
    if likely:
        _check_unambiguous(likely, first, remarks)
        return likely[0]
    listed = _listed_names(remarks, pattern)
    if listed:
        return listed
    if candidates and not any(line.number < candidates[-1].number and "=" in line.text for line in plain):
        return candidates[-1]
    if plain:
        raise _no_names(last_seen if last_seen in plain else plain[-1], first, pattern)
    if last_seen and pattern.delimiter == " " and _IN_COLUMNS.match(last_seen.text):
        raise _no_names(last_seen, first, pattern)
    _check_not_names(first, pattern)
    return Header(0, [])


def stated_header(head: list[Line], number: int, pattern: Pattern) -> Header:
    for line in head:
        if line.number == number:
            cells = headings(line, pattern, any_delimiter=bool(line.mark)) or pattern.cells(line)
            return _listed_names([line], pattern) or Header(number, cells)
    raise ValueError(f"line {number} is empty or skipped, so it holds no names; {keyword('header')} counts every line")


def precedes_rows(line: Line, pattern: Pattern) -> bool:
    """Whether the line is of a kind that stands between names and rows."""
    return are_units(pattern.cells(line)) or pattern.sets_parameters(line)


def headings(line: Line, pattern: Pattern, any_delimiter: bool) -> list[str]:
    """The line cut into one heading for each column; empty if it cannot be."""
    for cells in _cuts(line.text, [pattern.delimiter, *DELIMITERS] if any_delimiter else [pattern.delimiter]):
        if pattern.has_row_names and len(cells) == pattern.width - 1 and line.text.startswith('"'):
            cells = ["", *cells]  # R's write.table puts no heading above its quoted row names
        if len(cells) > pattern.filled[-1] and not any(cells[pattern.width :]):
            return cells[: pattern.width]
    return []


def _cuts(text: str, delimiters: list[str]) -> Iterator[list[str]]:
    for delimiter in delimiters:
        if delimiter == " " and '"' not in text:
            yield from (re.split(gap, text.strip()) for gap in _GAPS)
        else:
            yield split(text, delimiter)


def are_units(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell]
    # A 1 is the unit of a ratio, but beside nothing but dashes it is the number of a run that failed.
    if any(is_number(cell) and (cell != "1" or set(cells) <= {"1", "-"}) for cell in cells):
        return False
    return 2 * sum(bool(_UNIT.fullmatch(cell)) and not is_failed(cell) for cell in cells) > len(cells)


def _are_parameters(cells: list[str], pattern: Pattern) -> bool:
    """Whether these are such as ZONE I=3 J=2. Names such as Re=100 and Re=200 repeat their key."""
    keys = {cell.partition("=")[0] for cell in cells if re.fullmatch(r"[\w :]+=.+", cell)}
    other_words = 1 if pattern.delimiter == " " else 0
    return "=" in cells or len(keys) >= max(len(cells) - other_words, 1)


def _can_be_names(cells: list[str], pattern: Pattern) -> bool:
    # Only an index, which comes first and has named columns after it, is ordinarily saved without a name.
    return any(cells) and all(cells[j] for j in pattern.filled if j > 0) and not any(map(is_number, cells))


def _listed_names(remarks: list[Line], pattern: Pattern) -> Header | None:
    """Names that follow a key, on one line or more, as in: VARIABLES = "x", "y"."""
    text = "\n".join(line.text for line in remarks)
    for match in reversed(list(_LIST.finditer(text))):
        cells = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^\s,]+)', match[1])]
        if len(cells) == pattern.width > 1 and _can_be_names(cells, pattern):
            return Header(remarks[text.count("\n", 0, match.start())].number, cells)
    return None


def _check_unambiguous(likely: list[Header], first: Line, remarks: list[Line]) -> None:
    """A full line above the names may only be a comment, names of groups, or a title that a gap sets apart."""
    if len(likely) < 2:
        return
    header, upper = likely[:2]
    is_comment = any(line.mark for line in remarks if line.number == upper.number)
    names_groups = len(set(upper.names)) < len(set(header.names))
    is_apart = header.number - upper.number > 1 and first.number - header.number <= 2
    if not (is_comment or names_groups or is_apart):
        raise ValueError(
            f"line {upper.number} and line {header.number} could each hold the column names; pass "
            f"{keyword('header', header.number)}, or {keyword('header', upper.number)} with "
            f"{keyword('skip', [header.number])}"
        )


def _no_names(line: Line, first: Line, pattern: Pattern) -> ValueError:
    cells = pattern.cells(line)
    if not headings(line, pattern, any_delimiter=False):
        way_on = keyword("header", 0) if line.mark or pattern.sets_parameters(line) else keyword("skip", [line.number])
        return ValueError(
            f"line {line.number} has {len(cells)} cells, but the rows from line {first.number} on have {pattern.width} "
            f"when cut at {pattern.delimiter!r}; correct it, or pass {keyword('delimiter')} if they are cut wrongly "
            f"(at decimal commas, say), or {way_on} if it holds no names"
        )
    odd = next((cells[j] for j in pattern.numeric if j < len(cells) and is_text(cells[j])), cells[0])
    return ValueError(
        f"line {line.number} is neither a full row of names nor a row of numbers (it holds {odd!r}); correct it, or "
        f"pass {keyword('header')} with the number of the line of names, or {keyword('skip', [line.number])}"
    )


def _check_not_names(first: Line, pattern: Pattern) -> None:
    """Refuse a first row that may be numeric names: pandas' 0, 1, 2, or a field's positions after a corner cell."""
    cells = pattern.cells(first)
    counts = len(cells) > 1 and cells == [str(j) for j in range(len(cells))]
    lone_label = is_text(cells[0]) and not any(row[0] == cells[0] for row in pattern.rows if row != cells)
    if counts or lone_label or (not cells[0] and 0 in pattern.filled):
        raise ValueError(
            f"line {first.number} could be column names or a row of data; "
            f"pass {keyword('header', first.number)} for names, or {keyword('header', 0)} for data"
        )
