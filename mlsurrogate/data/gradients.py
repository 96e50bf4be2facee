"""The derivatives that a user gives beside the values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Ranges
from ..core.arrays import Array
from ..core.text import listing
from .frames import column_names, numbers


def read_gradients(given: Any, count: int, inputs: Ranges, outputs: Ranges) -> Array:
    """As an array (count, outputs, inputs), from one shaped like a Jacobian, a table, or a dict of those by output."""
    if isinstance(given, Mapping) and given and set(given) <= set(outputs.names):
        unknown = np.full((count, len(inputs)), np.nan)
        each = [_shaped(given.get(name, unknown), count, inputs, 1) for name in outputs.names]
        return np.concatenate(each, axis=1)
    return _shaped(given, count, inputs, len(outputs))


def _shaped(given: Any, count: int, inputs: Ranges, outputs: int) -> Array:
    names = column_names(given) if np.ndim(given) != 1 or len(inputs) > 1 else None
    if names and np.ndim(given) < 3:
        given = _by_name(given, names, inputs, outputs)
    array = numbers(given, "gradients")
    wanted = count, outputs, len(inputs)
    of_quantities = array.ndim == 4 and (len(array), array.shape[1] * array.shape[2], array.shape[3]) == wanted
    if not of_quantities and [n for n in array.shape if n > 1] != [n for n in wanted if n > 1]:
        raise ValueError(
            f"gradients has shape {array.shape}, but needs {wanted}: rows, outputs and inputs, like jacobian(x). "
            "Give NaN for a derivative that is not known"
        )
    return array.reshape(wanted)


def _by_name(table: Any, names: tuple[str, ...], inputs: Ranges, outputs: int) -> Array:
    if outputs > 1:
        raise ValueError("a table holds the gradients of one output; give a dict of such tables by the outputs' names")
    if strangers := [repr(name) for name in names if name not in inputs.names]:
        raise ValueError(
            f"gradients has the column {listing(strangers)}, but the inputs are {listing(inputs.names)}; "
            "name each column after its input, or give an array in the order of the inputs"
        )
    columns = numbers(table, "gradients", names)
    array = np.full((len(columns), len(inputs)), np.nan)
    array[:, [inputs.names.index(name) for name in names]] = columns
    return array
