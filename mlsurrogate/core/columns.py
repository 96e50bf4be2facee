"""What a user fixes about one input or output."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .arrays import Array
from .choices import check_choice, check_flag
from .maps import MAPS, Map

POLICIES = ("warn", "ignore", "clip", "nan", "raise")
NORMALIZATION_MODES = {"gaussian": ("mean", "std"), "unit_interval": ("min", "range")}
TRAINERS = ("generic", "twolayer", "binary")
LOCKED = ("x_mean", "x_std", "phys_min", "phys_max", "norm_min", "norm_max")


@dataclass(frozen=True)
class Column:
    """What you fix about one input or output. Whatever you leave open, the build decides.

    maptype: a name from `core.MAPS`, or "auto". `offset` and `unit` belong to `offset_log` and `asinh`.
    phys_bounds_mode: the range; "empirical", "theta" for [0, pi/2], or your own (low, high).
    normalization_mode: "gaussian" or "unit_interval".
    out_of_sample: "warn", "ignore", "clip", "nan" or "raise".
    trainer: for an output; "generic" is the automatic build, "twolayer" and "binary" are fixed networks.
    x_mean, x_std, phys_min, phys_max: the normalizer and the range of a locked column, one that has all six numbers.
    norm_min, norm_max: the normalized extremes of the rows that locked it. They are a record; a build uses neither.
    levels: for an input that is a category, its texts or numbers. Text, boolean and category columns need none.
    integer: for an input that takes only whole numbers.
    period: for an input that repeats, such as 360 for an angle in degrees.
    """

    name: str
    maptype: str = "auto"
    phys_bounds_mode: str | tuple[float, float] = "empirical"
    normalization_mode: str | None = None
    trainer: str | None = None
    out_of_sample: str | None = None
    offset: float | None = None
    unit: float | None = None
    x_mean: float | None = None
    x_std: float | None = None
    phys_min: float | None = None
    phys_max: float | None = None
    norm_min: float | None = None
    norm_max: float | None = None
    levels: Sequence[str | float] | None = None
    integer: bool = False
    period: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a column's name must be a string, not {self.name!r}")
        where = f"column {self.name!r}:"
        check_choice(f"{where} maptype", self.maptype, ["auto", *MAPS])
        optional = {"normalization_mode": NORMALIZATION_MODES, "out_of_sample": POLICIES, "trainer": TRAINERS}
        for key, choices in optional.items():
            if getattr(self, key) is not None:
                check_choice(f"{where} {key}", getattr(self, key), choices)
        for key in ("offset", "unit", "period", *LOCKED):
            if getattr(self, key) is not None:
                object.__setattr__(self, key, _finite(f"{where} {key}", getattr(self, key)))
        for key, owner in (("offset", "offset_log"), ("unit", "asinh")):
            if getattr(self, key) is not None and self.maptype != owner:
                raise ValueError(f"{where} {key} belongs to maptype {owner!r}, not {self.maptype!r}")
        for key in ("unit", "period", "x_std"):
            value = getattr(self, key)
            if value is not None and value <= 0:
                raise ValueError(f"{where} {key} must be positive, not {value}")
        if isinstance(self.phys_bounds_mode, str):
            check_choice(f"{where} phys_bounds_mode", self.phys_bounds_mode, ("empirical", "theta"))
        else:
            ends = tuple(_finite(f"{where} a bound", end) for end in np.ravel(self.phys_bounds_mode))
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise ValueError(f"{where} bounds must be (low, high) with low < high, not {self.phys_bounds_mode}")
            object.__setattr__(self, "phys_bounds_mode", ends)
        if self.locked and self.maptype == "auto":
            raise ValueError(f"{where} locked numbers only hold for one map, so name its maptype")
        if self.bounds and self.bounds[0] > self.bounds[1]:
            raise ValueError(f"{where} phys_min {self.phys_min} lies above phys_max {self.phys_max}")
        self._check_kind(where)

    def _check_kind(self, where: str) -> None:
        check_flag(f"{where} integer", self.integer)
        object.__setattr__(self, "integer", bool(self.integer))
        if self.levels is not None:
            object.__setattr__(self, "levels", _levels(where, self.levels))
            if self.integer or self.period or self.bounds:
                raise ValueError(f"{where} a category has its levels, and no bounds, period or integer=True")
        if (self.levels or self.period) and (self.maptype != "auto" or self.normalization_mode):
            raise ValueError(f"{where} a category or an angle takes no maptype or normalization_mode; leave them out")
        if self.period and self.integer and self.period != round(self.period):
            raise ValueError(f"{where} with integer=True the period must be a whole number, not {self.period}")
        if self.period and self.bounds and self.bounds[1] - self.bounds[0] > self.period * (1 + 1e-12):
            raise ValueError(f"{where} the bounds {self.bounds} span more than the period {self.period:g}")

    def __repr__(self) -> str:
        given = (f for f in fields(self)[1:] if getattr(self, f.name) != f.default)
        return f"Column({', '.join([repr(self.name), *(f'{f.name}={getattr(self, f.name)!r}' for f in given)])})"

    @property
    def locked(self) -> bool:
        return all(getattr(self, key) is not None for key in LOCKED)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The range, if it is fixed and not left to the samples."""
        if self.locked and self.phys_min is not None and self.phys_max is not None:
            return self.phys_min, self.phys_max
        if isinstance(self.phys_bounds_mode, str):
            return (0.0, math.pi / 2) if self.phys_bounds_mode == "theta" else None
        return self.phys_bounds_mode

    def map_for(self, p: Array) -> Map:
        """Return the map that `maptype` names, or raise an error if it cannot take all the values p. NaN may stay."""
        kind = MAPS[self.maptype]
        known = p[~np.isnan(p)]
        given = {f.name: getattr(self, f.name) for f in fields(kind) if getattr(self, f.name) is not None}
        chosen = replace(kind.suited_to(known), **given)
        bad = np.flatnonzero(~chosen.accepts(p) & ~np.isnan(p))
        if bad.size:
            other = "offset_log" if known.min() >= 0 and "log" in self.maptype.split("_") else "asinh"
            raise ValueError(
                f"column {self.name!r} has maptype {self.maptype!r}, but {bad.size} of {p.size} values are not "
                f"{kind.domain} (first: {p[bad[0]]:g} in row {bad[0]}); use {other!r}, 'direct' or 'auto', "
                "or remove those rows"
            )
        return chosen

    def stanza(self) -> dict[str, object]:
        """The keys that have a value, as a TOML file holds them."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {key: value for key, value in values.items() if value is not None and value is not False}


def _levels(where: str, given: Any) -> tuple[str | float, ...]:
    is_list = hasattr(given, "__len__") and not isinstance(given, str | bytes | Set | Mapping)
    levels = tuple(level.item() if isinstance(level, np.generic) else level for level in (given if is_list else ()))
    if not levels or not all(level if isinstance(level, str) else _is_finite(level) for level in levels):
        raise ValueError(f"{where} levels must be a list of texts or finite numbers, not {given!r}")
    if min(len(set(levels)), len(set(map(str, levels)))) < len(levels):
        raise ValueError(f"{where} levels lists one of {list(levels)} twice")
    return levels


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float | np.number) and math.isfinite(value)


def _finite(what: str, value: Any) -> float:
    if isinstance(value, bool) or not _is_finite(value):
        raise ValueError(f"{what} must be a finite number, not {value!r}")
    return float(value)
