"""Which rows are kept unseen: the user's own, a hold-out, or folds with audit rows. Groups are never parted."""

import numpy as np

from ..core.arrays import Array
from ..data.dataset import Dataset
from ..data.settings import Settings
from .job import Split

FOLDS = 5
LARGEST_FOLD = 10_000  # rows
HOLD_OUT = 0.15  # of the rows, for one training that the user laid down
AUDIT = 0.1
FEWEST_FOR_AUDIT = 150  # rows; fewer are cross-validated instead
FEWEST_GROUPS_FOR_AUDIT = 20
LARGEST_GROUP = 300  # rows that can be left out together by formula


def split_rows(data: Dataset, settings: Settings, rows: Array | slice = slice(None)) -> Split:
    groups = data.groups[rows]
    none, first = np.zeros(len(groups), dtype=bool), np.arange(len(groups)) == 0
    if data.held is not None:
        return Split((data.held[rows],), none, False, f"your {data.held[rows].sum()} rows")
    places = _deal(groups, None if data.classes is None else data.y[rows], np.random.default_rng(settings.seed))
    if settings.valid_percentage is not None or (settings.layers is not None and settings.trainer is not None):
        share = HOLD_OUT if settings.valid_percentage is None else settings.valid_percentage / 100
        held = (places < max(share, np.nextafter(places.min(), 1))) & (places < places.max())
        held = held if held.any() else first
        return Split((held,), none, False, f"a hold-out of {held.sum()} rows")
    width = min(1 / FOLDS, LARGEST_FOLD / len(groups))
    folds = [(places >= k * width) & (places < (k + 1) * width) for k in range(FOLDS)]
    folds = [fold for fold in folds if 0 < fold.sum() < len(fold)] or [first]
    audited = len(groups) >= FEWEST_FOR_AUDIT and len(np.unique(groups)) >= FEWEST_GROUPS_FOR_AUDIT
    by_formula = np.bincount(groups).max() <= LARGEST_GROUP and len(folds) > 1
    return Split(tuple(folds), places < min(AUDIT, width) if audited else none, by_formula, "cross-validation")


def _deal(groups: Array, y: Array | None, rng: "np.random.Generator") -> Array:
    """Give each row a place in [0, 1), so that any interval of places is a fair sample of whole groups.

    With one-hot rows y, each class is spread evenly. A class with a single group gets place 1: it always trains.
    """
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    kinds = np.zeros(len(first), dtype=int) if y is None else y[first].argmax(axis=1)
    places = np.ones(len(first))
    for kind in np.unique(kinds):
        members = np.flatnonzero(kinds == kind)
        if len(members) > 1:
            places[rng.permutation(members)] = (np.arange(len(members)) + rng.random()) / len(members)
    if (places == 1).all():
        places = rng.permutation(len(first)) / len(first)
    return places[groups]
