"""A smooth map of the simplex onto itself that spreads out samples which crowd toward its faces or corners.

A row is put in stick-breaking coordinates: each parameter in turn takes a share u of what is left. Each share is
warped, and the coordinates are turned back into a row. A warp is a non-negative mixture of u and of logarithms
with a pole just outside either end, so it rises, keeps 0 and 1, and is smooth, as a polynomial fit needs.

It is fitted to the ranks of the shares. The levels of a grid go to even steps, which are the grid's indices;
scattered samples go to the quantiles that uniform ones would have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array, blocks
from .basis import spans

POLES = 10.0 ** np.arange(-10, 1.1, 0.25)  # their distances from the ends
CURVES = 2 * len(POLES) + 1
MOST_RANKS = 400
DIGITS = 10  # shares that agree this far are one level


@dataclass(frozen=True, eq=False)
class Uniformizer:
    """Works on parameters laid out (M, n), real or complex."""

    widths: tuple[int, ...]
    order: Array  # (M,): the parameters in the order in which they are broken off, factor by factor
    mixtures: Array  # (M, CURVES): the warp of each parameter's share

    @classmethod
    def fit(cls, t: Array, widths: tuple[int, ...]) -> "Uniformizer":
        # A grid's outer loop has the fewest levels, and goes first. Of scattered samples the crowded corner does.
        keys = [(len(np.unique(row.round(DIGITS))), -row.mean()) for row in t]
        order = np.concatenate([sorted(range(len(t))[span], key=keys.__getitem__) for span in spans(widths)])
        mixtures = np.zeros((len(t), CURVES))
        for span in spans(widths):
            for j, later, share, defined in _shares(t, order[span]):
                mixtures[j] = _warp(share[defined], later)
        return cls(widths, order, mixtures)

    def __call__(self, t: Array) -> Array:
        even = np.empty_like(t)
        for rows in blocks(t.shape[1], 8192):
            for span in spans(self.widths):
                left = np.ones_like(t[0, rows])
                for j, _, share, _ in _shares(t[:, rows], self.order[span]):
                    used = np.flatnonzero(self.mixtures[j])
                    even[j, rows] = left * (self.mixtures[j, used] @ _curves(share, used))
                    left = left - even[j, rows]
                even[self.order[span][-1], rows] = left
        return even


def _shares(t: Array, order: Sequence[int] | Array) -> Iterator[tuple[int, int, Array, Array]]:
    """For each parameter but the last: its position, how many follow, its shares, and where anything was left."""
    pieces = t[order] - np.minimum(t[order].real, 0)  # a rounding error below zero could lie beyond a pole
    left = np.cumsum(pieces[::-1], axis=0)[::-1]
    for i, j in enumerate(order[:-1]):
        defined = left[i] != 0
        yield j, len(order) - 1 - i, pieces[i] / np.where(defined, left[i], 1), defined


def _curves(u: Array, used: Array) -> Array:
    """These of the curves that rise from (0, 0) to (1, 1): the logarithms at 0, those at 1, and the straight line."""

    def curve(k: int) -> Array:
        side, i = divmod(k, len(POLES))
        if side == 2:
            return u
        rise = np.log(1 + (1 - u if side else u) / POLES[i]) / np.log(1 + 1 / POLES[i])
        return 1 - rise if side else rise

    return np.array([curve(k) for k in used])


def _warp(shares: Array, later: int) -> Array:
    levels = np.unique(np.append(shares.round(DIGITS), [0.0, 1.0]))
    ranks = np.linspace(0, 1, len(levels))
    is_grid = 2 * (len(levels) - 2) <= np.count_nonzero((shares > 0) & (shares < 1))
    targets = ranks if is_grid else 1 - (1 - ranks) ** (1 / later)
    # A pole much nearer than the nearest sample would be a jump that no sample sees.
    used = np.flatnonzero(np.concatenate([levels[1] / 30 < POLES, (1 - levels[-2]) / 30 < POLES, [True]]))
    picked = np.linspace(0, len(levels) - 1, min(len(levels), MOST_RANKS)).round().astype(int)
    mixture = np.zeros(CURVES)
    mixture[used] = _non_negative_fit(_curves(levels[picked], used).T, targets[picked])
    return mixture / mixture.sum()


def _non_negative_fit(a: Array, b: Array) -> Array:
    """Least squares with x >= 0 by active sets (Lawson and Hanson, 1974)."""
    x = np.zeros(a.shape[1])
    for _ in range(3 * len(x)):
        gains = a.T @ (b - a @ x)
        if gains.max() < 1e-12 * len(b):
            break
        active = (x > 0) | (gains == gains.max())
        while True:
            z = np.zeros_like(x)
            z[active] = np.linalg.lstsq(a[:, active], b, rcond=None)[0]
            if z.min() >= 0:
                break
            reach = np.where(z < 0, x / np.where(z < 0, x - z, 1), np.inf)
            x = np.maximum(x + reach.min() * (z - x), 0)
            x[reach.argmin()] = 0
            active[reach.argmin()] = False
        x = z
    return x
