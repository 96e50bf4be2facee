"""Inputs that are not plain numbers: categories, counts and angles, and the maps through which a model reads them.

In a physical row, a category of texts holds the index of its level, and a category of numbers holds that number.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .arrays import Array
from .maps import Map
from .text import listing


class Encoding(Map):
    """A map for inputs alone. It has no inverse, since it takes several of them to tell a value."""


@dataclass(frozen=True)
class Level(Encoding):
    """t = 1 at one level of a category, and 0 elsewhere."""

    name: ClassVar[str] = "level"
    value: float = 0.0

    def forward(self, p: Any) -> Any:
        return np.where(p == self.value, 1.0, 0.0)

    def slope(self, p: Any) -> Any:
        return np.zeros_like(p)


@dataclass(frozen=True)
class Sine(Encoding):
    """t = sin(2 pi p / period)."""

    name: ClassVar[str] = "sin"
    period: float = math.tau

    def forward(self, p: Any) -> Any:
        return np.sin(p * (math.tau / self.period))

    def slope(self, p: Any) -> Any:
        return Cosine(self.period).forward(p) * (math.tau / self.period)


@dataclass(frozen=True)
class Cosine(Encoding):
    """t = cos(2 pi p / period)."""

    name: ClassVar[str] = "cos"
    period: float = math.tau

    def forward(self, p: Any) -> Any:
        return np.cos(p * (math.tau / self.period))

    def slope(self, p: Any) -> Any:
        return Sine(self.period).forward(p) * (-math.tau / self.period)


class Fraction(Encoding):
    """t = p less the nearest whole number."""

    name = "fraction"

    def forward(self, p: Any) -> Any:
        return p - np.rint(p)

    def slope(self, p: Any) -> Any:
        return np.ones_like(p)


ENCODINGS: dict[str, type[Map]] = {kind.name: kind for kind in (Level, Sine, Cosine, Fraction)}


@dataclass(frozen=True)
class Kind:
    """What one input is: a category if it has `values`, else a count or an angle."""

    levels: tuple[str, ...] = ()  # the names of a category's indices
    values: tuple[float, ...] = ()  # at which a category was run, rising
    integer: bool = False
    period: float = 0.0

    @property
    def encodings(self) -> list[Map]:
        """The maps through which members read the input; none if they read it as a number."""
        if self.period:
            return [Sine(self.period), Cosine(self.period)]
        return [Level(value) for value in (self.values[1:] if len(self.values) == 2 else self.values)]

    @property
    def codes(self) -> tuple[float, ...]:
        """What stands for each level in a physical row, also for one that was never run; none unless a category."""
        return tuple(map(float, range(len(self.levels)))) or self.values

    @property
    def listed(self) -> str:
        """The levels, for a message."""
        return listing([repr(level) for level in self.levels] or [self.label(value) for value in self.values])

    def label(self, value: float) -> str:
        """What a user calls a value of a category."""
        return self.levels[int(value)] if self.levels else f"{value:.15g}"

    def snapped(self, p: Array) -> Array:
        """The nearest values that the input can take."""
        if not self.values:
            return np.rint(p) if self.integer else p
        values = np.array(self.values)
        return values[np.searchsorted((values[1:] + values[:-1]) / 2, p)]
