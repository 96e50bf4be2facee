"""The options of `read_table`, checked."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np


@dataclass
class Options:
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    skip: Collection[int] = ()
    labels: Collection[str] = ()
    comments: Collection[str] | None = None
    sheet: str | int | None = None
    as_text: bool = False  # whether every column counts as labels

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one character, such as ';', not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise ValueError(f"header must be a line number counted from 1, or 0 for no names, not {self.header!r}")
        numbers = self.skip if isinstance(self.skip, Collection) else [None]
        if not all(isinstance(number, int | np.integer) and number > 0 for number in numbers):
            raise ValueError(f"skip must list line numbers counted from 1, such as [1, 2], not {self.skip!r}")
        if isinstance(self.labels, str):
            self.labels = [self.labels]
        if isinstance(self.comments, str):
            self.comments = [self.comments]
