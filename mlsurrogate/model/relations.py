"""Linear relations that the outputs of all runs keep, such as shares that sum to one, and the step that restores them.

Each head misses by itself, so their results y miss the relations A y = b. The least change that restores them is

    y - W A^T (A W A^T)^-1 (A y - b)

where W holds the variances of the outputs' errors. So the least certain output gives way most.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array, rms
from ..graph import Value, dense, gather, where
from .errors import ErrorScale

MOST_RELATIONS = 8  # the work of a row grows with the square of their number
SPARE_ROWS = 6  # beyond one for each output; with fewer, some relation holds by chance
EXACT = 3e-5  # of a relation's terms, which allows for runs that were saved with six digits
CLEAR = 30  # how much better a relation holds than the next best combination does
LEAST_ERROR = 1e-4  # as a share of the largest, so that W stays within what a float can invert
KEPT = 0.1  # the share of a positive output that no change takes away
ROUNDING = 1e-14
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Relations:
    """matrix @ (outputs[columns] / sizes) = totals."""

    columns: Array  # (k,)
    sizes: Array  # (k,)
    matrix: Array  # (relations, k)
    totals: Array  # (relations,)
    variances: Array  # (2, k): an error's variance is the first, plus the second times the square of the value
    positive: Array  # (k,): the outputs that were never negative

    def restored(self, y: Value) -> Value:
        """All outputs, with those of the relations moved onto them."""
        u: Any = y[self.columns] / self.sizes
        moved = self._projected(u, np.square(u) * self.variances[1] + self.variances[0])
        if self.positive.any():
            # What the floor adds is taken back in proportion to each term's size, which changes no sign.
            u = where(self.positive, np.maximum(moved, np.absolute(u) * KEPT), moved).named("floored")
            moved = self._projected(u, (np.absolute(u) + 1.0 * ~self.positive) / np.abs(self.matrix).max(axis=0))
            moved = np.maximum(moved, np.where(self.positive, 0.0, -np.inf))
        rest = np.setdiff1d(np.arange(y.width), self.columns)
        return gather([(self.columns, (moved * self.sizes).named("related")), (rest, y[rest])])

    def _projected(self, u: Any, weights: Any) -> Any:
        """One relation after another, each along a direction that leaves the earlier ones as they are."""
        done: list[tuple[Array, Any]] = []
        for row, total in zip(self.matrix[:, None], self.totals):
            direction = weights * row[0]
            least: Any = dense(direction, 1e-15 * row, TINY)
            for earlier, own in done:
                direction = direction - own * dense(direction, earlier)
            along: Any = dense(direction, row)
            direction = direction / np.maximum(along, least)
            u = u - direction * dense(u, row, -total)
            done.append((row, direction))
        return u

    @classmethod
    def found(cls, y: Array, predicted: Array, errors: Array) -> "Relations | None":
        """Those that the true rows y keep, unless the predictions do already. `errors` are as a report has them."""
        complete = np.isfinite(np.hstack([y, predicted])).all(axis=1)
        y, predicted = y[complete], predicted[complete]
        columns = np.flatnonzero([len(np.unique(p)) > 2 for p in y.T])  # no constant, and no sign
        if len(columns) < 2 or len(y) < len(columns) + SPARE_ROWS:
            return None
        sizes = rms(y[:, columns], axis=0)
        terms, of_model = (np.column_stack([p[:, columns] / sizes, np.ones(len(y))]) for p in (y, predicted))
        rows = _relations(terms, sizes)
        fixed, typical = _errors(y[:, columns], errors[columns], sizes)
        # What holds less closely than the model predicts is no relation, and would spoil it.
        rows = rows[np.sqrt(np.mean((terms @ rows.T) ** 2, axis=0)) <= np.abs(rows[:, :-1]) @ typical + ROUNDING]
        if not (np.abs(of_model @ rows.T) > ROUNDING).any():
            return None
        used = rows[:, :-1].any(axis=0)
        shares = np.maximum(typical[used] / typical[used].max(), LEAST_ERROR) ** 2
        variances = np.array([fixed, 1 - fixed])[:, used] * shares
        positive = (y[:, columns[used]] >= 0).all(axis=0)
        return cls(columns[used], sizes[used], rows[:, :-1][:, used], -rows[:, -1], variances, positive)


def _relations(terms: Array, sizes: Array) -> Array:
    """The rows r for which terms @ r is 0 in every run, each with few entries. The last term is 1."""
    means = terms[:, :-1].mean(axis=0)
    spreads = rms(terms[:, :-1] - means, axis=0)
    _, singular, axes = np.linalg.svd((terms[:, :-1] - means) / spreads / np.sqrt(len(terms)), full_matrices=False)
    # In the outputs of a smooth field, the singular values fall steadily. A relation stands apart from the rest.
    counts = range(min(MOST_RELATIONS, len(singular) - 1), 0, -1)
    count = next((k for k in counts if CLEAR * (singular[-k] + 1e-15) < singular[-k - 1] and singular[-k] < EXACT), 0)
    found = []
    for row in _echelon(axes[len(axes) - count :]):
        noise = max(float(rms((terms[:, :-1] - means) / spreads @ row)), 1e-16)
        row = np.where(np.abs(row) > 3 * noise / singular[-count - 1], row, 0.0) / spreads
        plain = _with_round_numbers(row, means, sizes)
        row = np.append(row, -row @ means)
        row = plain if rms(terms @ plain) <= 2 * rms(terms @ row) + 1e-15 * np.abs(row).sum() else row
        if (np.abs(terms @ row) <= EXACT * (np.abs(terms) @ np.abs(row))).all():
            found.append(row / np.abs(row[:-1]).max())
    return np.reshape(found, (-1, terms.shape[1]))


def _echelon(rows: Array) -> Array:
    """The same span, in rows of which each has a 1 where the others have 0."""
    rows = rows.copy()
    for i in range(len(rows)):
        pivot = np.abs(rows[i]).argmax()
        own = rows[i] / rows[i, pivot]
        rows -= np.outer(rows[:, pivot], own)
        rows[i] = own
    return rows


def _with_round_numbers(row: Array, means: Array, sizes: Array) -> Array:
    """The relation with its total, if its physical factors and total are really short numbers, as 1 and 1 are."""
    factors = row / sizes
    unit = factors[np.abs(row).argmax()]
    rounded = np.array([float(f"{factor:.3g}") for factor in factors / unit]) * sizes
    total = float(rounded @ means)
    total = float(f"{total:.4g}") if abs(total) > EXACT * (np.abs(rounded) @ np.abs(means)) else 0.0
    return np.append(rounded, -total) * unit


def _errors(y: Array, errors: Array, sizes: Array) -> tuple[Array, Array]:
    """The share of each output's variance that remains at 0, and its relative error at its usual size."""
    scale = ErrorScale.fit(y).transform
    with np.errstate(all="ignore"):
        slope_at_zero, slope = (np.abs(scale.slope(p[None])[0]) for p in (0 * sizes, sizes))
    return (slope / slope_at_zero) ** 2, errors / slope / sizes + TINY
