"""The Bernstein basis: B_a(t) = D! / (a_1! ... a_M!) t_1^a_1 ... t_M^a_M, for whole a >= 0 that sum to the degree D.

A simploid is a product of simplices, its factors. Each has a block of the parameters, and the bases multiply.
Parameters are laid out (M, n) here, so that all work runs along the rows of the data.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from ..core.arrays import Array, blocks

MOST_POINTS = 5000  # a fit holds several square matrices of this size
HIGHEST_DEGREE = 500  # beyond it the multinomial coefficients come near overflow
BLOCK_VALUES = 2**15  # of the basis at a time, so that it stays in the cache
FEWEST_BLOCK_ROWS = 512

Index = tuple[int, ...] | tuple[tuple[int, ...], ...]


@lru_cache(maxsize=256)
def spans(widths: tuple[int, ...]) -> tuple[slice, ...]:
    """The parameters of each factor."""
    return tuple(slice(end - width, end) for width, end in zip(widths, itertools.accumulate(widths)))


def lattice_size(widths: Sequence[int], degrees: Sequence[int]) -> int:
    return math.prod(math.comb(degree + width - 1, degree) for width, degree in zip(widths, degrees))


def lattice(widths: Sequence[int], degrees: Sequence[int]) -> Array:
    """All indices a as rows, in ascending lexicographic order."""
    parts = []
    for width, degree in zip(widths, degrees):
        # Stars and bars: the entries of an index are the gaps between width - 1 bars.
        bars = np.array(list(itertools.combinations(range(degree + width - 1), width - 1)), dtype=int)
        parts.append(np.diff(bars, prepend=-1, append=degree + width - 1) - 1)
    picks = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
    return np.hstack([part[pick] for part, pick in zip(parts, picks)])


@dataclass(frozen=True)
class Basis:
    """The width and degree of each factor. Control points come in descending lexicographic order of their indices."""

    widths: tuple[int, ...]
    degrees: tuple[int, ...]

    def __post_init__(self) -> None:
        if max(self.degrees) > HIGHEST_DEGREE:
            raise ValueError(f"degree {self.degree} is above the limit of {HIGHEST_DEGREE}; choose a lower one")
        if self.size > MOST_POINTS:
            raise ValueError(
                f"degree {self.degree} in {sum(self.widths)} parameters has {self.size:,} control points, and memory "
                f"limits a fit to {MOST_POINTS:,}; choose a lower degree"
            )

    @cached_property
    def size(self) -> int:
        return lattice_size(self.widths, self.degrees)

    @property
    def degree(self) -> int | tuple[int, ...]:
        return self.degrees if len(self.degrees) > 1 else self.degrees[0]

    def indices(self) -> list[Index]:
        """Such as (2, 0), or ((2, 0, 0), (1, 0)) for a simploid."""
        factors = [list(map(tuple, lattice([w], [d])[::-1].tolist())) for w, d in zip(self.widths, self.degrees)]
        return [index if len(index) > 1 else index[0] for index in itertools.product(*factors)]

    def laplacian(self) -> Array:
        """L, such that P^T L P sums the squared distances of control points whose indices differ by one move."""
        a = lattice(self.widths, self.degrees)[::-1].astype(float)
        squares = (a * a).sum(axis=1)
        adjacent = squares[:, None] + squares - 2 * a @ a.T == 2
        return np.diag(adjacent.sum(axis=1).astype(float)) - adjacent

    def row_blocks(self, count: int) -> list[slice]:
        return blocks(count, max(BLOCK_VALUES // self.size, FEWEST_BLOCK_ROWS))

    def __call__(self, t: Array) -> Array:
        """The values (size, n) of the basis at t (M, n)."""
        return self._products(t) * _coefficients(self.widths, self.degrees)

    def _products(self, t: Array) -> Array:
        if len(self.widths) == 1:
            return _monomials(t, self.degrees[0])
        factors = (_monomials(t[span], degree) for span, degree in zip(spans(self.widths), self.degrees))
        return reduce(lambda slow, fast: (slow[:, None] * fast).reshape(-1, t.shape[1]), factors)

    def evaluate(self, points: Array, t: Array) -> Array:
        """The values (n, m) at t (M, n) of the simploid with these control points (size, m)."""
        if t.shape[1] <= FEWEST_BLOCK_ROWS:
            return self(t).T.dot(points)
        values = np.empty((t.shape[1], points.shape[1]), dtype=t.dtype)
        weights = points * _coefficients(self.widths, self.degrees)
        for rows in self.row_blocks(len(values)):
            np.matmul(self._products(t[:, rows]).T, weights, out=values[rows])
        return values


def _monomials(t: Array, degree: int) -> Array:
    """Each is the product of two of half the degree, and of one more parameter if the degree is odd."""
    if degree < 2:
        return t if degree else np.ones_like(t[:1])
    halves = _monomials(t, degree // 2)
    first, second, last = _halving(len(t), degree)
    monomials = halves.take(first, axis=0)
    monomials *= halves.take(second, axis=0)
    if degree % 2:
        monomials *= t.take(last, axis=0)
    return monomials


@lru_cache(maxsize=256)
def _halving(width: int, degree: int) -> tuple[Array, ...]:
    """For each monomial, written as the sorted list of its parameters: the positions of its halves, and its last."""
    half = degree // 2
    position = {word: k for k, word in enumerate(itertools.combinations_with_replacement(range(width), half))}
    words = itertools.combinations_with_replacement(range(width), degree)
    return tuple(np.array([(position[w[:half]], position[w[half : 2 * half]], w[-1]) for w in words]).T.copy())


@lru_cache(maxsize=256)
def _coefficients(widths: tuple[int, ...], degrees: tuple[int, ...]) -> Array:
    whole = math.prod(map(math.factorial, degrees))
    indices = lattice(widths, degrees)[::-1].tolist()
    return np.array([[whole // math.prod(map(math.factorial, a))] for a in indices], dtype=float)
