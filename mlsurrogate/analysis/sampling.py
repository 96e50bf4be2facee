"""Points that fill the inputs evenly, each input spread as it was in training or as the user says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from math import isqrt
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.kinds import Kind
from ..data.categories import Coder
from ..data.tables import Table
from ..inspection import Levels, Uniform, as_sampled, position
from ..model import Model

Distributions = Mapping[Any, Any] | None
FORMS = '"even", "log", (low, high), (low, high, "even" or "log"), a number, or a distribution with a ppf method'


def marginals(model: Model, distributions: Distributions) -> list[Any]:
    """One object with a `ppf` for each input."""
    if not isinstance(distributions, Mapping | None):
        raise TypeError(f"distributions must be a dict from an input's name or position to {FORMS}")
    ranges = model.inputs
    found = as_sampled(model)
    for key, given in (distributions or {}).items():
        j = position("an input", key, ranges.names)
        if hasattr(given, "ppf"):
            found[j] = given
        elif ranges.kind(j).values:
            found[j] = _levels(given, ranges.kind(j), ranges.names[j])
        else:
            found[j] = _marginal(given, Uniform.of(ranges, j), ranges.names[j])
    return found


def _levels(given: Any, kind: Kind, name: str) -> Levels:
    values = np.ravel(Coder(kind)(given))
    if not values.size or not np.isin(values, kind.codes).all():
        raise ValueError(f"the distribution of {name!r} cannot be {given!r}; give one or a list of {kind.listed}")
    return Levels(tuple(values.tolist()))


def _marginal(given: Any, sampled: Uniform, name: str) -> Uniform:
    match given.tolist() if isinstance(given, np.ndarray | np.generic) else given:
        case "even" | "log" as kind:
            marginal = replace(sampled, log=kind == "log")
        case int() | float() as value:
            marginal = Uniform(value, value, whole=sampled.whole)
        case [low, high]:
            marginal = replace(sampled, low=float(low), high=float(high))
        case [low, high, "even" | "log" as kind]:
            marginal = Uniform(float(low), float(high), kind == "log", sampled.whole)
        case _:
            raise ValueError(f"the distribution of {name!r} cannot be {given!r}; give {FORMS}")
    if not -np.inf < marginal.low <= marginal.high < np.inf:
        raise ValueError(f"the distribution of {name!r} needs finite ends with low <= high, not {given!r}")
    if marginal.whole and np.ceil(marginal.low) > marginal.high:
        raise ValueError(f"{name!r} takes whole numbers, and {given!r} holds none")
    if marginal.log and marginal.low <= 0 <= marginal.high:
        raise ValueError(
            f"{name!r} cannot be even in the logarithm from {marginal.low:g} to {marginal.high:g}, which includes "
            'zero; give (low, high, "even"), or ends of one sign'
        )
    return marginal


def is_fixed(marginal: Any) -> bool:
    if isinstance(marginal, Levels):
        return len(set(marginal.values)) == 1
    return isinstance(marginal, Uniform) and marginal.low == marginal.high


def physical(shares: Array, inputs: list[Any]) -> Array:
    """The rows (n, d) at these shares of each input's distribution."""
    return np.array([marginal.ppf(u) for marginal, u in zip(inputs, shares.T)], dtype=float).T


def places(kinds: Sequence[Kind], rulers: Sequence[Any], x: Array) -> Array:
    """Rows in the space where distances are taken. A range spans 1, and so does the step between any two levels."""
    parts = []
    for kind, ruler, p in zip(kinds, rulers, x.T):
        if kind.codes:
            parts += [(p == value) / np.sqrt(2) for value in kind.codes]
        elif kind.period:
            radius = kind.period / (2 * np.pi * (ruler.high - ruler.low or kind.period))
            parts += [radius * m.forward(p) for m in kind.encodings]
        else:
            parts.append(ruler.cdf(p))
    return np.transpose(parts)


def as_table(names: Sequence[str], kinds: Sequence[Kind], x: Array) -> Table:
    """Physical rows under their names, with texts for the indices of levels."""
    texts = {
        name: np.array(kind.levels, dtype=object)[p.astype(int)]
        for name, kind, p in zip(names, kinds, x.T)
        if kind.levels
    }
    return Table(list(names), np.where([name in texts for name in names], np.nan, x), texts)


def halton(rows: int, axes: int, rng: "np.random.Generator") -> Array:
    """Halton points in the unit cube, with shuffled digits: each is uniform, and together they leave no gaps."""
    primes = (n for n in count(2) if all(n % k for k in range(2, isqrt(n) + 1)))
    points = np.zeros((axes, rows))
    for u, base in zip(points, islice(primes, axes)):
        left = np.arange(rows)
        cells = 1
        while cells < rows:
            left, digit = np.divmod(left, base)
            cells *= base
            u += rng.permutation(base)[digit] / cells
        u += rng.random(rows) / cells
    return points.T
