"""Fields: many correlated outputs, served through their principal components."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core import Column, Map, Transform, natural_scale
from ..core.arrays import Array
from ..core.maps import Direct, Log, is_tail
from .mapping import Scaling

FEWEST_OUTPUTS = 21
ALWAYS = 129  # outputs from which separate heads would cost too much
OWN_HEADS = 32  # components that may get a head each; the rest share one
MOST_COMPONENTS = 288
BASIS_ROWS = 2000
NEGLIGIBLE = 5e-7  # the RMS that dropped components may leave in the worst output


@dataclass(frozen=True, eq=False)
class Basis:
    """Outputs = transform.inverse(coefficients @ vectors). The vectors are orthonormal rows."""

    transform: Transform
    vectors: Array
    scale: Map  # on which the field's errors count

    def coefficients(self, y: Array) -> Array:
        """A row that lacks some outputs is fitted to those that it has, or is NaN if they are too few."""
        t = self.transform.forward(y)
        coefficients, known = t @ self.vectors.T, ~np.isnan(t)
        for row in np.flatnonzero(~known.all(axis=1) & (known.sum(axis=1) >= 2 * len(self.vectors))):
            coefficients[row] = np.linalg.lstsq(self.vectors[:, known[row]].T, t[row, known[row]], rcond=None)[0]
        return coefficients


def field_scale(y: Array) -> Map:
    """One scale for all outputs, if it does not part them by the size of their units."""
    pooled = y[:: len(y) * y.shape[1] // 10**6 + 1]
    return natural_scale(pooled[~np.isnan(pooled)])


def find_basis(y: Array, columns: Array, scaling: Scaling, given: Mapping[int, Column]) -> Basis | None:
    """A basis for these columns of y, or None if separate heads serve them better."""
    if len(columns) < FEWEST_OUTPUTS:
        return None
    complete = np.flatnonzero(~np.isnan(y)[:, columns].any(axis=1))
    if len(columns) < ALWAYS and len(complete) < max(len(y) / 2, 8):
        return None
    if len(complete) < min(len(y) / 4, 100) or len(complete) < 3:
        raise ValueError(
            f"only {len(complete)} of {len(y)} rows have all {len(columns)} outputs, which is too few to find their "
            "basis; leave out the outputs that are missing most often"
        )
    sample = y[complete[:BASIS_ROWS]]
    p = sample[:, columns]
    shared = scaling.imposed(p)
    options = [[shared or Direct()] * len(columns)]
    if shared is None and (positive := p.min(axis=0) > 0).any() and not is_tail(p):
        options.append([Log() if log else Direct() for log in positive])
    decomposed = []
    for maps in options:
        maps = [
            given[j].map_for(y[:, j]) if j in given and given[j].maptype != "auto" else m
            for j, m in zip(columns.tolist(), maps)
        ]
        transform = scaling.transform(sample, columns.tolist(), maps, given)
        decomposed.append((transform, *_components(transform.forward(sample))))
    # The maps under which the sizes of the components fall fastest leave the least to learn.
    transform, sizes, vectors = min(decomposed, key=lambda d: float(np.sqrt(d[1] / np.linalg.norm(d[1])).sum()))
    left = np.sqrt(np.cumsum((sizes[::-1, None] * vectors[::-1]) ** 2, axis=0)[::-1])  # [k]: if k components are kept
    worst = (left / np.maximum(left[0], 1e-300)).max(axis=1)
    compact = (worst > 1e-4).sum() <= min(len(columns), len(sample)) / 2 or (worst > 0.3).sum() <= len(columns) / 6
    if not compact and len(columns) < ALWAYS:
        return None
    return Basis(transform, vectors[: (worst > NEGLIGIBLE).sum()], field_scale(p))


def _components(t: Array) -> tuple[Array, Array]:
    """The largest singular values of t over the root of its rows, and their right vectors."""
    if min(t.shape) > MOST_COMPONENTS:  # find the leading directions through the smaller Gram matrix first
        tall = len(t) > t.shape[1]
        axes = np.linalg.eigh(t.T @ t if tall else t @ t.T)[1][:, -MOST_COMPONENTS:]
        _, sizes, vectors = np.linalg.svd(t @ axes if tall else axes.T @ t, full_matrices=False)
        vectors = vectors @ axes.T if tall else vectors
    else:
        _, sizes, vectors = np.linalg.svd(t, full_matrices=False)
    return sizes / np.sqrt(len(t)), vectors
