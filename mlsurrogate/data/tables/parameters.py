"""The parameters of a sweep, which remarks set for the rows below them as `name=value`."""

import re

import numpy as np

from .cells import to_float
from .table import Table

ASSIGNMENT = re.compile(
    r"""\b(?P<key>(?:\w{1,60}[ ]){0,3}(?P<name>[^\W\d][\w.]{0,60}(?:[ ]?[(\[][^()\[\]=]{1,20}[)\]])?)) \s*=\s*
        (?: "(?P<quoted>[^"]*)" | (?P<bare>(?:[^\s;,{}()="]|,(?=\d))+ (?:[ ][^\s\d;,{}()=]+(?![^\s;,})]|\s*=))?) )""",
    re.VERBOSE,
)
_QUANTITY = re.compile(r"(.*\d\.?)\s*(\D*)")  # a number and its unit


class Parameters:
    """Follows those that are set above the first row. One that changes between blocks of rows becomes a column."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by key, which includes the words before the name
        self.blocks: dict[int, dict[str, str]] = {0: {}}  # the values, by the number of rows before the block

    def update(self, remark: str, row_count: int) -> bool:
        """Take the values in a remark that follows so many rows. Return whether it had any."""
        matches = [match for match in ASSIGNMENT.finditer(remark) if row_count == 0 or match["key"] in self.names]
        self.names |= {match["key"]: match["name"] for match in matches}
        if matches:
            latest = next(reversed(self.blocks.values()))
            self.blocks[row_count] = latest | {
                match["key"]: match["quoted"] or match["bare"] or "" for match in matches
            }
        return bool(matches)

    def added_to(self, table: Table, decimal: str) -> Table:
        """The table with a column for each parameter that changes."""
        starts = [start for start in self.blocks if start < len(table)]
        sizes = np.diff([*starts, len(table)])
        for key, name in self.names.items():
            texts = [self.blocks[start][key] for start in starts]
            if len(set(texts)) < 2 or texts == sizes.astype(str).tolist():  # it is constant, or counts the rows
                continue
            values, unit = _quantities(texts, decimal)
            column = np.repeat(values, sizes)
            if name in table.names and _are_alike(table[name], column):
                continue
            name = key if list(self.names.values()).count(name) > 1 else name
            name += f" ({unit})" if unit else ""
            while name in table.names:
                name += "_block"
            table = table.with_column(name, column)
        return table


def _quantities(texts: list[str], decimal: str) -> tuple[np.ndarray, str]:
    """Numbers and their unit, if all have the same; else the texts as labels."""
    matches = [match for match in map(_QUANTITY.fullmatch, texts) if match]
    numbers = [to_float(match[1], decimal if "," in match[1] else ".", thousands=False) for match in matches]
    if len(matches) == len(texts) and None not in numbers and len({match[2] for match in matches}) == 1:
        return np.array(numbers), matches[0][2]
    return np.array(texts, dtype=object), ""


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """A remark may round what the rows give in full."""
    return np.array_equal(one, other) if object in (one.dtype, other.dtype) else np.allclose(one, other, 1e-4, 0)
