"""A classifier's targets: labels of any kind, or one-hot rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import check_number
from .frames import as_array, column_names, columns_by_name, is_missing, is_series, table, without_other_numbers

MOST_CLASSES = 1000
FEW_CLASSES = 20  # more than these need two rows each, on average


def read_labels(y: Any) -> tuple[Array, Array, bool]:
    """Return each row's label, the classes in order, and whether y held labels and not one-hot rows."""
    names = None if is_series(y) else column_names(y)
    shape = (0, len(names)) if names else np.asarray(y).shape
    if not shape or shape[1:] not in ((), (1,)):
        return *_from_one_hot(y), False
    given = columns_by_name(y)[names[0]] if names else y
    if isinstance(given, list | tuple) and len({isinstance(label, str) for label in given}) > 1:
        given = np.asarray(given, dtype=object)  # numpy would turn 1 beside "a" into "1"
    labels = as_array(given).ravel()
    if labels.dtype.kind == "T":  # numpy's strings of any length, which only pickle could save
        labels = labels.astype(object)
    known = labels[~is_missing(labels)]
    if not known.size:
        raise ValueError("y holds no labels: it is empty, or all None, NaN or inf")
    try:
        classes = np.unique(known)
    except TypeError:  # labels that cannot be sorted keep the order in which they come
        classes = np.fromiter(dict.fromkeys(known.tolist()), dtype=object)
    return labels, classes, True


def _from_one_hot(y: Any) -> tuple[Array, Array]:
    rows, names = table(y, "y")
    missing = np.isnan(rows).any(axis=1)
    valid = np.isin(rows, (0, 1)).all(axis=1) & (rows.sum(axis=1) == 1)
    if not (valid | missing).all():
        row = int(np.argmin(valid | missing))
        raise ValueError(
            f"row {row} of y is {rows[row].tolist()}, which is not one-hot; give each row a single 1 among 0s, "
            "or give one label a row"
        )
    classes = np.arange(rows.shape[1]) if names is None else np.array(names)
    labels = classes.astype(object)[rows.argmax(axis=1)]
    labels[missing] = None
    return labels, classes


def check_classes(labels: Array, classes: Array) -> None:
    """Refuse to learn from labels that look like measurements or names of rows."""
    fractions = [c for c in classes.tolist() if isinstance(c, float | complex) and c != round(c.real)]
    # A few fractions that each occur many times, such as 0.5 and 1.5, are labels too.
    if fractions and len(classes) > len(labels) / 5:
        row = int(np.argmax(np.isin(labels, fractions)))
        raise ValueError(
            f"Unknown label type: row {row} of y is {labels[row]}, and y looks continuous; "
            "give labels or one-hot rows, or use Regressor"
        )
    most = min(MOST_CLASSES, max(len(labels) // 2, FEW_CLASSES))
    if len(classes) > most:
        raise ValueError(
            f"y has {len(classes)} classes, above the limit of {most} for {len(labels)} rows; "
            "merge some, or use Regressor"
        )


def one_hot(labels: Array, classes: Array, strict: bool = True) -> Array:
    """Rows (n, classes) with a single 1, or NaN where the label is missing. Unless `strict`, a new label gets no 1."""
    missing = is_missing(labels)
    position = {label: k for k, label in enumerate(classes.tolist())}
    codes = np.array([-1 if gone else position.get(label, -1) for label, gone in zip(labels.tolist(), missing)], int)
    unknown = (codes < 0) & ~missing
    if strict and unknown.any():
        row = int(np.argmax(unknown))
        raise ValueError(f"row {row} has the label {labels.tolist()[row]!r}, which is not among {classes.tolist()}")
    return np.where(missing[:, None], np.nan, codes[:, None] == np.arange(len(classes)))


def one_hot_like(y: Any, classes: Array, strict: bool = True) -> Array:
    """`one_hot` of more targets for classes that are known already. One-hot rows without names go by position."""
    labels, own, flat = read_labels(y)
    if flat:
        return one_hot(labels, classes, strict)
    names = [str(label) for label in classes.tolist()]
    if classes.dtype.kind in "OU":
        by_name = column_names(without_other_numbers(y, names)) is not None
    else:
        by_name = set(column_names(y) or ()) == set(names)
    if by_name:
        return one_hot(labels, np.array(names), strict)
    if len(own) != len(classes):
        raise ValueError(f"the one-hot rows have {len(own)} columns, but the classes are {classes.tolist()}")
    return one_hot(labels, own)


def class_weights(setting: str | Mapping[Any, float], y: Array, classes: Array) -> Array:
    """The weight of each of the one-hot rows y."""
    if isinstance(setting, str) and setting == "balanced":
        return y @ (len(y) / len(classes) / np.maximum(y.sum(axis=0), 1))
    if not isinstance(setting, Mapping):
        raise ValueError(f"class_weight must be 'balanced' or a dict from label to weight, not {setting!r}")
    for label, weight in setting.items():
        if label not in classes.tolist():
            raise ValueError(f"class_weight names {label!r}, which is not among the classes {classes.tolist()}")
        check_number(f"the class_weight of {label!r}", weight, 0, open_low=True)
    return y @ np.array([setting.get(label, 1.0) for label in classes.tolist()], dtype=float)
