"""Virtual rows: inputs that could have been run as well as those that were, and so show where a fit is unsure.

On exact data, most of an RMS error sits in a few corners and gaps of the sampled region, which the rows at hand miss.
"""

from typing import NamedTuple

import numpy as np

from ..core import Transform
from ..core.arrays import Array

COUNT = 2000
FURTHER = 1.5  # than nearly all rows lie from their nearest neighbour


class Virtual(NamedTuple):
    x: Array  # (m, columns); m may be 0
    weight: Array  # (m,)


def virtual_rows(x: Array, groups: Array, transform: Transform, rng: "np.random.Generator") -> Virtual:
    """Draw each column of x (n, d) on its own, and give weights to make up for a preference for its ends.

    There are no rows if the inputs depend on each other, or if few draws land near the real rows.
    """
    x, groups, preference = x[:COUNT], groups[:COUNT], min(1.2 / np.sqrt(x.shape[1]), 0.9)
    turns = 2 * np.pi * rng.random((COUNT, x.shape[1]))
    ranks = (turns - preference * np.sin(turns)) / (2 * np.pi) * len(x)
    drawn = np.take_along_axis(np.sort(x, axis=0), ranks.astype(int).clip(0, len(x) - 1), axis=0)
    weight, known = (1 - preference * np.cos(turns)).prod(axis=1), transform.forward(x)
    apart = np.where(groups[:, None] == groups, np.inf, _squared_distances(known, known)).min(axis=1)
    near = _squared_distances(transform.forward(drawn), known).min(axis=1) <= FURTHER**2 * np.quantile(apart, 0.99)
    near &= np.average(near, weights=weight) > 0.5 and not _correlated(known, len(np.unique(groups)))
    columns = [_between(p, np.unique(column), rng) for p, column in zip(drawn[near].T, x.T)]
    return Virtual(np.column_stack(columns), weight[near])


def _correlated(x: Array, runs: int) -> bool:
    """Whether some direction is far thinner than chance makes it for independent columns (Marchenko and Pastur)."""
    x = x[:, np.ptp(x, axis=0) > 0]
    thinnest = np.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0), compute_uv=False).min(initial=np.inf)
    return bool(thinnest / np.sqrt(len(x)) < 0.7 * (1 - np.sqrt(x.shape[1] / runs)))


def _squared_distances(a: Array, b: Array) -> Array:
    return (a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1)


def _between(p: Array, levels: Array, rng: "np.random.Generator") -> Array:
    """Move each value part of the way to a neighbouring level, unless the levels are a switch or a count."""
    if len(levels) < 3 or (np.diff(levels).min() == 1 and (levels % 1 == 0).all()):
        return p
    return np.interp(np.searchsorted(levels, p) + rng.uniform(-0.5, 0.5, len(p)), np.arange(len(levels)), levels)
