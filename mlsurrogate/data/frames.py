"""Users' arrays and tables as numbers: arrays, lists, pandas, polars and Arrow tables, dicts and records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.text import listing

SMALL_TABLE = 2000  # values, up to which converting all of a table is quicker than picking its columns


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of a table's columns, if it has names and all are strings."""
    if isinstance(data, (np.ndarray, np.void)):
        return data.dtype.names
    if isinstance(data, tuple):
        return getattr(data, "_fields", None)
    if hasattr(type(data), "toarray"):
        return None
    label = "column_names" if hasattr(type(data), "column_names") else "columns"  # Arrow's `columns` are the values
    names: Any = getattr(data, label) if hasattr(data, label) else data.keys() if hasattr(data, "keys") else ()
    names = names.tolist() if hasattr(names, "tolist") else names  # a pandas index is slow to iterate over
    if not len(names) or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        raise ValueError(f"two columns are named {next(n for n in names if list(names).count(n) > 1)!r}; rename one")
    return tuple(names)


def is_series(data: Any) -> bool:
    """Whether this is one column of pandas or polars. Its keys, if it has any, name rows."""
    return hasattr(data, "name") and len(getattr(data, "shape", ())) == 1


def numbers(data: Any, what: str, names: Sequence[str] | None = None) -> Array:
    """Return `data` as a numeric array, without copying one that is. With `names`, pick those columns of a table."""
    if names is not None:
        return _named_numbers(data, what, names, column_names(data) or ())
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{what} is sparse, and sparse input is not supported; pass {what}.toarray()")
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):  # asking np.ma would import it
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind in "OUS":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} must hold numbers, in rows of equal length: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: give the real and imaginary parts of {what} as two columns")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{what} holds {array.dtype} values; convert them to numbers in a unit of your choice")
    return array


def matched(data: Any, what: str, names: Sequence[str] | None) -> Array:
    """`numbers` for columns that are known already: by name if both sides have names, else by position."""
    present = column_names(data)
    return numbers(data, what) if present is None else _named_numbers(data, what, names or present, present)


def _named_numbers(data: Any, what: str, names: Sequence[str], present: tuple[str, ...]) -> Array:
    places: slice | list[int] = slice(None)
    if names != present:
        place = {name: j for j, name in enumerate(present)}
        if absent := [repr(name) for name in names if name not in place]:
            raise ValueError(f"{what} lacks the column {listing(absent)}; it has {listing(present)}")
        places = [place[name] for name in names]
    if _converts_at_once(data, len(names) == len(present)):
        picked = data.to_numpy()[..., places]
        if picked.dtype.kind == "f":
            return picked
        if picked.size <= SMALL_TABLE and {*map(type, picked.flat)} <= {int, float, np.int64}:
            return picked.astype(float)
    data = dict(zip(present, data)) if isinstance(data, tuple) else data
    columns = [numbers(data[name], f"column {name!r} of {what}") for name in names]
    for name, column in zip(names, columns):
        if column.ndim > 1 or column.shape != columns[0].shape:
            raise ValueError(
                f"column {name!r} of {what} has shape {column.shape}, and {names[0]!r} has {columns[0].shape}; "
                "give each column one value a row"
            )
    return np.array(columns, dtype=float).T


def _converts_at_once(data: Any, whole: bool) -> bool:
    """A frame takes as long to hand out one column as to convert a small table."""
    if hasattr(type(data), "iloc"):  # pandas
        return whole or data.size <= SMALL_TABLE
    # polars would turn a date beside a number into a number, in a unit that nobody chose.
    return whole and hasattr(type(data), "to_series") and all(dtype.is_numeric() for dtype in data.dtypes)


def table(data: Any, what: str) -> tuple[Array, tuple[str, ...] | None]:
    """Training data as an array of one or two axes, and its column names if it has any."""
    if data is None:
        raise ValueError(f"a build requires {what} to be passed, but the target {what} is None")
    names = None if is_series(data) else column_names(data)
    array = numbers(data, what, names)
    if is_series(data) and isinstance(data.name, str) and data.name:
        names = (data.name,)
    if array.ndim not in (1, 2):
        raise ValueError(f"{what} has shape {array.shape}; give one row a sample, as {what}.reshape(len({what}), -1)")
    if array.size == 0:
        kind = "sample" if len(array) == 0 else "feature"
        raise ValueError(f"{what} has 0 {kind}(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array, names


def columns_like(data: Any, what: str, names: Sequence[str] | None) -> Array:
    """More rows (n, k) for columns that are known already: by name if both sides have names, else by position."""
    array = table(data if data is None or is_series(data) else matched(data, what, names), what)[0]
    return array.reshape(len(array), -1)


def row_weights(sample_weight: Any, count: int) -> Array:
    """A checked weight for each of `count` rows. Only their ratios count, so the largest becomes 1."""
    weight = np.ones(count) if sample_weight is None else numbers(sample_weight, "sample_weight").astype(float)
    if weight.shape != (count,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {count} rows; give one weight a row")
    if (bad := ~((weight >= 0) & np.isfinite(weight))).any():
        raise ValueError(f"sample_weight is {weight[bad][0]} in row {np.argmax(bad)}; give finite weights from 0 up")
    if not weight.any():
        raise ValueError("every sample_weight is zero; at least one weight must be non-zero")
    return weight / weight.max()
