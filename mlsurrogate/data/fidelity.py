"""Runs at several levels of fidelity, as a data set for each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.text import listing
from .dataset import FEWEST_ROWS, Dataset, Validation, held_by_index
from .frames import numbers, row_weights

MOST_LEVELS = 8


def split_levels(
    fidelity: Any,
    count: int,
    sample_weight: Any,
    validation: Validation,
    checked: Callable[[Validation, Array], Dataset],
) -> dict[float, Dataset]:
    """From the coarsest level to the finest. `checked` makes a data set of the rows whose weight is not zero."""
    levels = numbers(fidelity, "fidelity").astype(float)
    if levels.shape != (count,):
        raise ValueError(f"fidelity has shape {levels.shape}, but there are {count} rows; give one number a row")
    if not np.isfinite(levels).all():
        raise ValueError(f"fidelity is missing in row {np.argmin(np.isfinite(levels))} (counted from 0)")
    weight = row_weights(sample_weight, count)
    found, counts = np.unique(levels[weight > 0], return_counts=True)
    if len(found) > MOST_LEVELS or counts.min() < FEWEST_ROWS:
        told = [f"{level:g} ({rows} rows)" for level, rows in zip(found, counts)]
        raise ValueError(
            f"fidelity has the levels {listing(told)}, but a build takes up to {MOST_LEVELS}, with {FEWEST_ROWS} rows "
            "or more each; merge some levels, or give the number as a column of x"
        )
    held = held_by_index(validation, count)
    if held is not None and (levels[held] < found[-1]).any():
        raise ValueError(f"validation_indices must pick rows of the highest fidelity, {found[-1]:g}")
    finest = checked(validation, weight * (levels == found[-1]))
    coarser = {level: checked(Validation(), weight * (levels == level)) for level in found[:-1].tolist()}
    return coarser | {float(found[-1]): finest}
