"""Which rows are left out: the user's own, a hold-out, or folds. Groups are never parted."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..data import Settings
from ..data.dataset import Dataset
from ..data.geometry import firsts

FOLDS = 5
LARGEST_FOLD = 4000  # rows; enough to know an error well
HOLD_OUT = 0.15  # of the rows, for one training that the user laid down


@dataclass(frozen=True, eq=False)
class Split:
    folds: tuple[Array, ...]  # boolean masks over the rows
    fixed: bool  # whether there is just one fold, which every fit must hold out
    description: str


def split_rows(data: Dataset, settings: Settings, rows: Array | slice = slice(None)) -> Split:
    if data.held is not None:
        return Split((data.held[rows],), True, f"your {data.held[rows].sum()} rows")
    groups = data.layout.groups[rows]
    first = np.arange(len(groups)) == 0
    places = _deal(groups, None if data.classes is None else data.y[rows], np.random.default_rng(settings.seed))
    if settings.valid_percentage is not None or (settings.layers is not None and settings.trainer is not None):
        share = HOLD_OUT if settings.valid_percentage is None else settings.valid_percentage / 100
        held = (places < max(share, np.nextafter(places.min(), 1))) & (places < places.max())
        held = held if held.any() else first
        return Split((held,), True, f"a hold-out of {held.sum()} rows")
    width = min(1 / FOLDS, max(LARGEST_FOLD / len(groups), 1 / len(firsts(groups))))
    folds = [(places >= k * width) & (places < (k + 1) * width) for k in range(FOLDS)]
    folds = [fold for fold in folds if 0 < fold.sum() < len(fold)] or [first]
    return Split(tuple(folds), len(folds) == 1, "cross-validation")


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
