"""Users' arrays and tables as numbers: arrays, lists, pandas, polars, Arrow and xarray objects, dicts and records.

A column's *label* is whatever its table calls it, and its *name* is that label as text.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.text import listing

SMALL_TABLE = 2000  # values, up to which converting all of a table is quicker than picking its columns

Coders = Sequence[Callable[[Any], Array] | None]  # for each column, what reads a category; empty if there is none


def _labels(data: Any) -> Sequence[Any]:
    """The labels of a table's columns, or of the values in one row."""
    if type(data) is dict:
        return list(data)
    if isinstance(data, (np.ndarray, np.void)):
        return data.dtype.names or ()
    if isinstance(data, tuple) and hasattr(data, "_fields"):
        return data._fields
    if isinstance(data, (list, tuple)):  # of rows, perhaps with labels
        return _labels(data[0]) if data and not isinstance(data[0], (float, int, list)) else ()
    if _is_xarray(data):
        labels = data.indexes.get(data.dims[-1], ()) if data.dims else ()
    elif hasattr(type(data), "column_names"):  # Arrow, whose `columns` are the values
        labels = data.column_names
    elif hasattr(data, "columns"):
        labels = data.columns
    elif hasattr(data, "keys") and not hasattr(type(data), "toarray"):
        labels = data.keys()
    else:
        return ()
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)  # a pandas index is slow to iterate over


def _is_xarray(data: Any) -> bool:
    return type(data).__name__ == "DataArray"


def _name(label: Any) -> str:
    """The levels of a MultiIndex are joined by spaces."""
    return " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)


def _are_numbers(labels: Sequence[Any]) -> bool:
    return not any(map(isinstance, labels, repeat((str, tuple))))


def _names(labels: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(labels) if set(map(type, labels)) == {str} else tuple(map(_name, labels))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {repeated!r}; rename one")
    return names


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of a table's columns. Numbers that only count the columns, or that repeat, are no names."""
    labels = _labels(data)
    if _are_numbers(labels) and (list(labels) == list(range(len(labels))) or len(set(labels)) < len(labels)):
        return None
    return _names(labels)


def columns_by_name(data: Any) -> dict[str, Any]:
    """Each column of a table as the table holds it; none if it has no names."""
    labels = _labels(data)
    return {name: _column_at(data, labels, j) for j, name in enumerate(column_names(data) or ())}


def open_columns(data: Any, names: Sequence[str] | None) -> dict[int, Any]:
    """By position among the `names`, or in data without any, the columns that may hold other things than numbers."""
    if names is None:
        cells = data if is_series(data) else _cells(data)
        if not is_series(data) and cells.dtype.kind not in "OU":
            return {}
        return dict(enumerate(cells.T)) if len(cells.shape) == 2 else {0: cells}
    labels = _labels(data)
    types = data.dtypes if hasattr(type(data), "dtypes") else repeat("")
    unsure = (not str(dtype).lower().startswith(("float", "int", "uint")) for dtype in types)
    places = {name: j for j, (name, is_open) in enumerate(zip(_names(labels), unsure)) if is_open}
    return {i: _column_at(data, labels, places[name]) for i, name in enumerate(names) if name in places}


def _cells(data: Any) -> Array:
    """Data without names as an array. Rows that mix numbers and text keep both, and ragged ones give no cells."""
    try:
        array = as_array(data)
    except (TypeError, ValueError):
        return np.empty(0)
    return np.array(data, dtype=object) if array.dtype.kind == "U" and isinstance(data, list | tuple) else array


def is_flat(data: Any) -> bool:
    """Whether this is one column without a name."""
    return is_series(data) or (not column_names(data) and _cells(data).ndim == 1 and len(_cells(data)) > 0)


def _column_at(data: Any, labels: Sequence[Any], j: int) -> Any:
    if isinstance(data, tuple) and hasattr(data, "_fields"):
        return data[j]
    if isinstance(data, (list, tuple)):
        return [_cell(row, labels[j], number) for number, row in enumerate(data)]
    return data[..., j] if _is_xarray(data) else data[labels[j]]


def _cell(row: Any, label: Any, number: int) -> Any:
    labels = _labels(row)
    if label not in labels:
        raise ValueError(f"row {number} (counted from 0) lacks {label!r}; give every row the names of the first")
    return _column_at(row, labels, labels.index(label))


def is_series(data: Any) -> bool:
    """Whether this is one column of pandas, polars or xarray. Its labels, if it has any, belong to rows."""
    return hasattr(data, "name") and len(getattr(data, "shape", ())) == 1


def without_other_numbers(data: Any, names: Sequence[str]) -> Any:
    """A table whose labels are numbers, none of them among the `names` that the user lists, as a plain array."""
    labels = _labels(data) if names and not is_series(data) else ()
    if labels and _are_numbers(labels) and set(names).isdisjoint(map(_name, labels)):
        return np.asarray(data)
    return data


def as_array(data: Any) -> Array:
    """`np.asarray`, which on its own would put real values in the place of masked ones and of Arrow's nulls."""
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):  # asking np.ma would import it
        filler: Any = np.nan if data.dtype.kind == "f" else None
        return np.where(data.mask, filler, np.asarray(data)) if np.any(data.mask) else np.asarray(data)
    if hasattr(data, "to_pylist") and hasattr(data, "null_count") and data.null_count:
        return np.array(data.to_pylist(), dtype=object)
    return np.asarray(data)


def is_missing(values: Array) -> Array:
    """Flag None, NaN, inf, NaT and pandas' NA."""
    if values.dtype.kind == "f":
        return ~np.isfinite(values)
    if values.dtype.kind != "O":
        return values != values
    # A comparison with NA gives NA, which is neither true nor false.
    flags = [value is None or str(value != value) in ("True", "<NA>") for value in values.flat]
    return np.array(flags, dtype=bool).reshape(values.shape)


def numbers(data: Any, what: str, names: Sequence[str] | None = None, coders: Coders = ()) -> Array:
    """Return `data` as a numeric array, without copying one that is. With `names`, pick those columns of a table."""
    if names is not None:
        return _named_numbers(data, what, names, _labels(data), coders)
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{what} is sparse, and sparse input is not supported; pass {what}.toarray()")
    try:
        array = data if type(data) is np.ndarray else as_array(data)
        if array.dtype.kind in "OUS":
            array = _as_floats(array)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} must hold numbers, in rows of equal length: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: give the real and imaginary parts of {what} as two columns")
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{what} holds {array.dtype} values; convert them to numbers in a unit of your choice")
    return array


def _as_floats(array: Array) -> Array:
    try:
        return array.astype(float)
    except TypeError:  # float() refuses pandas' NA
        return np.where(is_missing(array), np.nan, array).astype(float)


def _by_position(data: Any, what: str, coders: Coders) -> Array:
    """`numbers`, after any texts of categories have been read. An array of numbers holds physical rows already."""
    cells = _cells(data) if coders else None
    if cells is None or cells.dtype.kind not in "OU":
        return numbers(data, what)
    if len(coders) == 1:
        return numbers(_coded(cells[..., None], coders)[..., 0], what)
    if cells.shape[-1:] != (len(coders),):
        raise ValueError(f"{what} has shape {cells.shape}, but each row needs {len(coders)} values")
    return numbers(_coded(cells, coders), what)


def _coded(cells: Array, coders: Coders) -> Array:
    coded = cells.astype(object)
    for j, coder in enumerate(coders):
        if coder is not None:
            coded[..., j] = coder(cells[..., j])
    return coded


def matched(data: Any, what: str, names: Sequence[str] | None, coders: Coders = ()) -> Array:
    """`numbers` for columns that are known already: by name if both sides have names, else by position."""
    labels = _labels(data)
    if not labels:
        return _by_position(data, what, coders)
    if names and len(names) == 1 and is_series(data) and (_are_numbers(labels) or names == (data.name,)):
        return _by_position(data, what, coders)  # the column of the only input, whose labels belong to rows
    if not _are_numbers(labels):
        return _named_numbers(data, what, names, labels, coders)
    positions = list(range(len(labels)))
    shared = set(names or ()).intersection(map(_name, labels))
    if shared and (shared == set(names or ()) or labels != positions):
        return _named_numbers(data, what, names, labels, coders)
    if labels != positions and set(labels) == set(positions) and not is_series(data):
        raise ValueError(
            f"the columns of {what} are numbered {listing(labels)}, so their numbers and their positions disagree; "
            f"pass {what}.sort_index(axis=1) to go by number, or {what}.to_numpy() to go by position"
        )
    return _by_position(data, what, coders)


def _named_numbers(data: Any, what: str, names: Sequence[str] | None, labels: Sequence[Any], coders: Coders) -> Array:
    present = _names(labels)
    names = names or present
    places = list(range(len(present)))
    if names != present:
        place = dict(zip(present, places))
        absent = [repr(name) for name in names if name not in place]
        if absent:
            raise ValueError(f"{what} lacks the column {listing(absent)}; it has {listing(present)}")
        places = [place[name] for name in names]
    if coders and len(coders) != len(names):
        raise ValueError(f"{what} has {len(names)} columns, but each row needs {len(coders)} values")
    if _converts_at_once(data, len(names) == len(present) and not coders, len(present)):
        picked = data.to_numpy() if names == present else data.to_numpy()[..., places]
        picked = _coded(picked, coders) if coders else picked
        if picked.dtype.kind == "f":
            return picked
        if picked.size <= SMALL_TABLE and {*map(type, picked.ravel().tolist())} <= {int, float, np.int64}:
            return picked.astype(float)
    columns = []
    for j, coder in zip(places, coders or repeat(None)):
        column = _column_at(data, labels, j)
        columns.append(numbers(column, f"column {present[j]!r} of {what}") if coder is None else coder(column))
    for name, values in zip(names, columns):
        if values.ndim > 1 or values.shape != columns[0].shape:
            raise ValueError(
                f"column {name!r} of {what} has shape {values.shape}, and {names[0]!r} has {columns[0].shape}; "
                "give each column one value a row"
            )
    return np.array(columns, dtype=float).T


def _converts_at_once(data: Any, whole: bool, width: int) -> bool:
    """A frame takes as long to hand out one column as to convert a small table."""
    if hasattr(type(data), "iloc"):  # pandas
        return whole or len(data) * width <= SMALL_TABLE or data.ndim == 1
    if hasattr(type(data), "to_arrow") and hasattr(type(data), "dtypes"):
        # polars would turn a date beside a number into a number, in a unit that nobody chose.
        return whole and all(dtype.is_numeric() for dtype in data.dtypes)
    return _is_xarray(data)


def table(data: Any, what: str, coders: Coders = ()) -> tuple[Array, tuple[str, ...] | None]:
    """Training data as an array of one or two axes, and its column names if it has any."""
    if data is None:
        raise ValueError(f"a build requires {what} to be passed, but the target {what} is None")
    names = None if is_series(data) else column_names(data)
    array = _by_position(data, what, coders) if names is None else numbers(data, what, names, coders)
    if is_series(data) and isinstance(data.name, str) and data.name:
        names = (data.name,)
    if array.ndim not in (1, 2):
        raise ValueError(f"{what} has shape {array.shape}; give one row a sample, as {what}.reshape(len({what}), -1)")
    if array.size == 0:
        kind = "sample" if len(array) == 0 else "feature"
        raise ValueError(f"{what} has 0 {kind}(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array, names


def columns_like(data: Any, what: str, names: Sequence[str] | None, coders: Coders = ()) -> Array:
    """More rows (n, k) for columns that are known already: by name if both sides have names, else by position."""
    if data is not None and not is_series(data):
        data = matched(data, what, names, coders)
    array = table(data, what, coders)[0]
    return array.reshape(len(array), -1)


def row_weights(sample_weight: Any, count: int) -> Array:
    """A checked weight for each of `count` rows. Only their ratios count, so the largest becomes 1."""
    weight = np.ones(count) if sample_weight is None else numbers(sample_weight, "sample_weight").astype(float)
    if weight.shape != (count,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {count} rows; give one weight a row")
    bad = ~((weight >= 0) & np.isfinite(weight))
    if bad.any():
        raise ValueError(f"sample_weight is {weight[bad][0]} in row {np.argmax(bad)}; give finite weights from 0 up")
    if not weight.any():
        raise ValueError("every sample_weight is zero; at least one weight must be non-zero")
    return weight / weight.max()
