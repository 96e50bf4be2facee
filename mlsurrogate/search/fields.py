"""Fields: many correlated outputs, served through their principal components."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core import Column, Map, Transform, natural_scale
from ..core.arrays import Array, rms
from ..core.maps import Asinh, Direct, Log, is_tail
from .mapping import Scaling

FEWEST_OUTPUTS = 21
ALWAYS = 129  # outputs from which separate heads would cost too much
OWN_HEADS = 32  # components that may get a head each; the rest share one
MOST_COMPONENTS = 288
BASIS_ROWS = 2000
LOOKED_AT = 500  # outputs that decide on the maps of all
FEW_SHARED = 16  # components, beyond which outputs that form no curve are easier to learn one by one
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
    """One scale for all outputs. A pulse on a background near zero spans decades, but they matter to nobody."""
    pooled = y[:: len(y) * y.shape[1] // 10**6 + 1]
    scale = natural_scale(pooled[~np.isnan(pooled)])
    peaks = np.fmax.reduce(np.abs(pooled), axis=1)
    if isinstance(scale, Asinh) and isinstance(natural_scale(peaks[~np.isnan(peaks)]), Direct):
        return Direct()
    return scale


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
    sample = y[complete[:BASIS_ROWS]] if len(complete) < len(y) else y[:BASIS_ROWS]
    some = sample[:, columns[:: len(columns) // LOOKED_AT + 1]]
    transform = _easiest_transform(y, sample, columns, scaling, given)
    t = transform.forward(sample)
    sizes, vectors = _components(t)
    worst = _worst_left(sizes, vectors)
    if len(columns) < ALWAYS and not _shares_a_basis(t, sizes, worst):
        return None
    return Basis(transform, vectors[: (worst > NEGLIGIBLE).sum()].copy(), field_scale(some))


def is_ordered(t: Array) -> bool:
    """Whether neighbouring columns are much more alike than any two, as the points of a curve are."""
    return bool(rms(np.diff(t, axis=1)) < 0.7 * rms(t - t.mean(axis=1, keepdims=True)))


def _easiest_transform(
    y: Array, sample: Array, columns: Array, scaling: Scaling, given: Mapping[int, Column]
) -> Transform:
    """With or without logs. The maps under which the sizes of the components fall fastest leave the least to learn."""
    step = len(columns) // LOOKED_AT + 1
    p = sample[:, columns[::step]]
    shared = scaling.imposed(p)
    options = [[shared or Direct()] * len(columns)]
    if shared is None and (positive := sample.min(axis=0)[columns] > 0).any() and not is_tail(p):
        options.append([Log() if log else Direct() for log in positive])
    for i, j in enumerate(columns.tolist()):
        if j in given and given[j].maptype != "auto":
            options[0][i] = options[-1][i] = given[j].map_for(y[:, j])

    def spread(maps: list[Map]) -> float:
        t = scaling.transform(sample, columns[::step].tolist(), maps[::step], given).forward(sample)
        sizes = _components(t)[0]
        return float(np.sqrt(sizes / np.linalg.norm(sizes)).sum())

    maps = min(options, key=spread) if len(options) > 1 else options[0]
    return scaling.transform(sample, columns.tolist(), maps, given)


def _worst_left(sizes: Array, vectors: Array) -> Array:
    """Entry k is the largest share of an output's RMS that the first k components leave."""
    left = np.zeros(vectors.shape[1])
    whole = np.einsum("k,kj,kj->j", sizes**2, vectors, vectors) + 1e-300
    worst = []
    for size, vector in zip(sizes[::-1], vectors[::-1]):
        left += (size * vector) ** 2
        worst.append((left / whole).max())
    return np.sqrt(worst[::-1])


def _shares_a_basis(t: Array, sizes: Array, worst: Array) -> bool:
    """Whether the outputs repeat each other, but for noise.

    Smooth functions of a few inputs always have a few large components in common. But each component mixes the terms of
    all outputs, and so is far harder to learn than one of them.
    """
    few = t.shape[1] / 6
    exact = (worst > 1e-4).sum()
    rough = (worst > 0.3).sum()
    if is_ordered(t):
        return bool(exact <= min(t.shape) / 2 or rough <= few)
    above_noise = (sizes > 2 * np.median(sizes)).sum()
    return bool(exact <= min(min(t.shape) / 2, FEW_SHARED) or max(rough, above_noise) <= min(few, FEW_SHARED))


def _components(t: Array) -> tuple[Array, Array]:
    """The largest singular values of t over the root of its rows, and their right vectors."""
    if min(t.shape) > MOST_COMPONENTS:  # find the leading directions through the smaller Gram matrix first
        tall = len(t) > t.shape[1]
        axes = np.linalg.eigh(t.T @ t if tall else t @ t.T)[1][:, : -MOST_COMPONENTS - 1 : -1].copy()
        along = t @ axes if tall else axes.T @ t
        sizes = np.linalg.norm(along, axis=0 if tall else 1)
        vectors = axes.T if tall else along / (sizes[:, None] + 1e-300)
    else:
        _, sizes, vectors = np.linalg.svd(t, full_matrices=False)
    return sizes / np.sqrt(len(t)), vectors
