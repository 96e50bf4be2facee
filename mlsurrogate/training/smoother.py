"""Leaving rows out by formula, for any fit that is linear in its targets or has been linearized.

Such a fit leaves the residuals r = M y, where M is the identity less the hat matrix. Had a group g of rows been left
out, its residuals would have been M_gg^-1 r_g, with the variance noise * diag(M_gg^-1). Rows are weighted beforehand.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array, blocks
from .slopes import Slopes

BLOCK_ROWS = 2048
LEAST_SHARE = 1e-12  # of a row that the hat matrix leaves; less than this is lost in rounding


@dataclass(frozen=True, eq=False)
class Smoother:
    """M = (I - hat hat^T) + rest rest^T, without either term whose factor is None."""

    residual: Array  # (n, k): fitted less true
    noise: Array  # (k,): the variance of a row of weight 1
    hat: Array | None = None  # (n, p)
    rest: Array | None = None  # (n, q)
    lag: Array | float = 0.0  # the part of `residual` that leaving out does not magnify: rounding, or lack of training
    unit: Array | None = None  # (k,): the variance that M^-1 is in units of, if that is not the noise

    @property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        leverage = np.ones(len(self.residual)) if self.hat is None else (self.hat**2).sum(axis=1)
        return leverage if self.rest is None else leverage - (self.rest**2).sum(axis=1)

    def by_row(self, slopes: Slopes | None) -> "Smoother":
        """If the last of its rows are these slopes: as a smoother of the values, which take their slopes with them."""
        if slopes is None:
            return self
        return _WithSlopes(self.residual[: -len(slopes)], self.noise, whole=self, rows=slopes.rows)

    def left_out(self, groups: Array) -> tuple[Array, Array]:
        """Each row's residual (n, k) without its group, and the variance (n, k) of that prediction, less the noise.

        Rows whose group is negative get NaN.
        """
        residual = np.full(self.residual.shape, np.nan)
        inflation = np.full(len(groups), np.nan)
        settled = self.residual - self.lag
        order = np.argsort(groups, kind="stable")
        order = order[groups[order] >= 0]
        sizes = np.bincount(groups[order])[groups[order]]
        for size in np.unique(sizes).tolist():
            alike = order[sizes == size].reshape(-1, size)
            for block in blocks(len(alike), BLOCK_ROWS // size + 1):
                rows = alike[block]
                axes, gains, base = self._inverse(rows)
                along = gains[..., None] * (axes.transpose(0, 2, 1) @ settled[rows])
                residual[rows] = base * settled[rows] + axes @ along
                inflation[rows] = base + np.einsum("gia,ga->gi", axes**2, gains)
        unit = self.noise if self.unit is None else self.unit
        return residual + self.lag, np.maximum(inflation - 1, 0)[:, None] * unit

    def _inverse(self, rows: Array) -> tuple[Array, Array, float]:
        """M_gg^-1 = base I + axes diag(gains) axes^T, for each of the groups `rows` (g, size)."""
        size = rows.shape[1]
        if self.hat is not None and self.rest is None and size > self.hat.shape[1]:  # Woodbury's identity
            hat = self.hat[rows]
            leverages, turn = np.linalg.eigh(hat.transpose(0, 2, 1) @ hat)
            return hat @ turn, 1 / np.maximum(1 - leverages, LEAST_SHARE), 1.0
        block = np.zeros((len(rows), size, size))
        if self.hat is not None:
            block += np.eye(size) - _gram(self.hat[rows])
        if self.rest is not None:
            block += _gram(self.rest[rows])
        shares, axes = np.linalg.eigh(block)
        least = LEAST_SHARE if self.hat is not None else 1e-16 * shares[:, -1:] + 1e-300
        return axes, 1 / np.maximum(shares, least), 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithSlopes(Smoother):
    whole: Smoother
    rows: Array  # of the slopes

    def left_out(self, groups: Array) -> tuple[Array, Array]:
        residual, variance = self.whole.left_out(np.append(groups, groups[self.rows]))
        return residual[: len(groups)], variance[: len(groups)]


def _gram(factors: Array) -> Array:
    return factors @ factors.transpose(0, 2, 1)
