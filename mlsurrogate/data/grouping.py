"""Which rows belong together: repeats, and the rows of one run."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Array, blocks
from ..core.text import listing

FEWEST_RUNS = 15  # with fewer distinct values, a column is taken for the levels of a design
SHORTEST_RUN = 4
WIDEST = 200  # columns that are searched for runs


def find_groups(x: Array, given: Array | None, names: Sequence[str], notes: list[str]) -> Array:
    """Number the rows from 0, with one number for equal rows, and for the rows of a given or recognised run."""
    repeats = _equal_rows(x)
    if given is None:
        columns, given = _runs(x[:, :WIDEST])
        if given is not None:
            notes.append(
                f"The rows form {given.max() + 1} runs that share {listing([names[j] for j in columns])}, so whole "
                "runs were left out to validate. Pass `groups` if they belong together in another way."
            )
    if given is None:
        return repeats
    joined = _numbered(given)
    for _ in range(50):  # runs that share an equal row become one; a chain of them takes a pass a link
        before = joined
        for labels in (repeats, given):
            least = np.full(labels.max() + 1, len(x))
            np.minimum.at(least, labels, joined)
            joined = least[labels]
        if (joined == before).all():
            break
    # Runs that all start from one shared row would leave nothing to split.
    return _numbered(joined if len(np.unique(joined)) > len(np.unique(given)) / 2 else given)


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _equal_rows(x: Array) -> Array:
    odd = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    hashes = np.empty(len(x), dtype=np.uint64)
    for rows in blocks(len(x), 2**20 // x.shape[1] + 1):
        bits = (x[rows] + 0.0).view(np.uint64)  # adding zero turns -0 into 0
        mixed = (bits ^ (bits >> np.uint64(32))) * odd
        hashes[rows] = (mixed ^ (mixed >> np.uint64(29))).sum(axis=1)
    return _numbered(hashes)


def _runs(x: Array) -> tuple[list[int], Array | None]:
    """Find columns of sampled parameters, each value of which marks one run of many rows."""
    marks: dict[bytes, list[int]] = {}
    for j, column in enumerate(x.T):
        if len(np.unique(column[:5000])) > 0.99 * min(len(x), 5000) and len(x) <= 100_000:
            continue
        _, first, inverse, sizes = np.unique(column, return_index=True, return_inverse=True, return_counts=True)
        if len(sizes) >= FEWEST_RUNS and np.median(sizes) >= SHORTEST_RUN and sizes.max() <= 10 * np.median(sizes):
            marks.setdefault(first[inverse].tobytes(), []).append(j)
    for columns in sorted(marks.values(), key=len, reverse=True):
        values, first, runs = np.unique(x[:, columns[0]], return_index=True, return_inverse=True)
        steady = ((x == x[first[runs]]).mean(axis=0) > 0.8) & (np.ptp(x, axis=0) > 0)
        # One column alone may be an axis of a grid, a rounded reading, or derived from the levels of a design.
        if len(columns) > 1 or (steady.sum() == 1 and _irregular(values)):
            return (columns, runs) if runs.max() < _equal_rows(x).max() else ([], None)
    return [], None


def _irregular(values: Array) -> bool:
    gaps = np.diff(values)
    steps = gaps / gaps.min()
    rounded = steps.max() < 1e4 and np.abs(steps - np.round(steps)).max() < 1e-3
    return not rounded and bool(np.median(np.abs(np.diff(np.log(gaps)))) > 0.3)
