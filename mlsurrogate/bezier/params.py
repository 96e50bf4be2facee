"""Parameters on a simplex: checking them, bringing them there, and laying out grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import check_number
from ..data.frames import table
from .basis import lattice, lattice_size, spans

TOLERANCE = 1e-5  # lets through shares that were stored in float32, or printed with six digits
MOST_VALUES = 2**26


def factor_widths(simploid_type: Sequence[int] | None, n_params: int) -> tuple[int, ...]:
    """The number of parameters of each factor: one more than its dimension."""
    check_number("the number of parameters", n_params, 1, whole=True)
    if simploid_type is None:
        return (n_params,)
    if np.ndim(simploid_type) != 1:
        raise ValueError(f"simploid_type must list the dimension of each factor, as (2, 1), not {simploid_type!r}")
    for dimension in simploid_type:
        check_number("each entry of simploid_type", dimension, 0, whole=True)
    widths = tuple(int(dimension) + 1 for dimension in simploid_type)
    if sum(widths) != n_params:
        raise ValueError(
            f"simploid_type {tuple(simploid_type)} needs {sum(widths)} parameters, one more than its dimension for "
            f"each factor, but there are {n_params}"
        )
    return widths


def factor_degrees(degree: Any, factors: int) -> tuple[int, ...]:
    """The degree of each factor, from one for all or one each."""
    degrees = list(degree) if isinstance(degree, tuple | list | np.ndarray) else [degree] * factors
    if len(degrees) != factors:
        raise ValueError(f"degree {degree} has {len(degrees)} entries, but simploid_type has {factors} factor(s)")
    for entry in degrees:
        check_number("degree", entry, 0, whole=True)
    return tuple(map(int, degrees))


def on_simplex(params: Array, widths: tuple[int, ...]) -> Array:
    """Refuse rows (n, M) that are off the simplex. Return them as (M, n), with their rounding taken out."""
    t = np.array(params.T, dtype=float, order="C")
    for span in spans(widths) if t.size else ():
        block = t[span]
        sums = np.add.reduce(block)
        misses = np.abs(sums - 1)
        # On a few rows, argmin is several times quicker than min. It finds a NaN too.
        if not (block.item(block.argmin()) >= -TOLERANCE and misses[misses.argmax()] <= TOLERANCE):
            row = np.argmin((block.min(axis=0) >= -TOLERANCE) & (misses <= TOLERANCE))
            where = f" in columns {span.start} to {span.stop - 1}" if len(widths) > 1 else ""
            raise ValueError(
                f"row {row} of params (counted from 0) is off the simplex: {block[:, row].tolist()}{where} must be "
                f"non-negative and sum to 1, and the sum is {sums[row]:.7g}; ms.bezier.normalize_l1 divides rows by "
                "their sums, block by block if it is given a simploid_type"
            )
        block /= sums
    return t


def normalize_l1(params: Any, simploid_type: Sequence[int] | None = None) -> Array:
    """Divide non-negative rows (n, M), or one row, by their sums; for a simploid, each block by its own."""
    given = table(params, "params")[0]
    rows = np.array(given, dtype=float, ndmin=2)
    for span in spans(factor_widths(simploid_type, rows.shape[1])):
        block = rows[:, span]
        usable = ((block >= 0) & np.isfinite(block)).all(axis=1) & block.any(axis=1)
        if not usable.all():
            row = np.argmin(usable)
            raise ValueError(
                f"row {row} of params (counted from 0) holds {block[row].tolist()}, but shares need finite amounts "
                "that are not negative and not all zero; correct or remove that row"
            )
        block /= block.sum(axis=1, keepdims=True)
    return rows.reshape(given.shape)


def simplex_grid(n_params: int, degree: int | Sequence[int], simploid_type: Sequence[int] | None = None) -> Array:
    """All rows whose entries are multiples of 1 / degree, in ascending order. Degree 0 gives the centre."""
    widths = factor_widths(simploid_type, n_params)
    degrees = factor_degrees(degree, len(widths))
    _check_size(lattice_size(widths, degrees), n_params)
    return normalize_l1(lattice(widths, degrees) + (np.repeat(degrees, widths) == 0), simploid_type)


def simplex_random(n_params: int, n_samples: int, seed: int = 0, simploid_type: Sequence[int] | None = None) -> Array:
    """Rows drawn uniformly from the simplex, or from each factor of a simploid."""
    widths = factor_widths(simploid_type, n_params)
    rng = np.random.default_rng(seed)
    check_number("n_samples", n_samples, 0, whole=True)
    _check_size(n_samples, n_params)
    return np.hstack([rng.dirichlet(np.ones(width), n_samples) for width in widths])


def elastic_net_grid(n_lambdas: int = 102, n_alphas: int = 12, n_vertex_copies: int = 1, base: float = 10) -> Array:
    """Weights (n, 3) of an elastic net's three terms, the data's first. A larger `base` crowds them toward (1, 0, 0).

    Each of n_lambdas - 1 strengths, spaced evenly in the log, has n_alphas mixes of the two penalties. Then comes
    (1, 0, 0), and all three vertices once more for each further copy, so that every fold of a split can hold them.
    """
    for name, count in (("n_lambdas", n_lambdas), ("n_alphas", n_alphas), ("n_vertex_copies", n_vertex_copies)):
        check_number(name, count, 1, whole=True)
    check_number("base", base, 0, open_low=True)
    _check_size(n_lambdas * n_alphas + 3 * n_vertex_copies, 3)
    steps = np.linspace(1, 0, n_lambdas)[:-1]
    strength = np.repeat(steps if base == 1 else np.expm1(steps * np.log(base)) / np.expm1(np.log(base)), n_alphas)
    mix = np.tile(np.linspace(0, 1, n_alphas), len(steps))
    grid = np.column_stack([1 - strength, strength * mix, strength * (1 - mix)])
    return np.vstack([grid, [1.0, 0.0, 0.0], np.tile(np.eye(3), (n_vertex_copies - 1, 1))])


def _check_size(rows: int, n_params: int) -> None:
    if rows * n_params > MOST_VALUES:
        raise ValueError(f"{rows:,} rows of {n_params} are above the limit of {MOST_VALUES:,} values; ask for fewer")
