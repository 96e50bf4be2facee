"""The user's data, checked once and put in the one form that the search works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core import Column, Ranges
from ..core.arrays import Array, blocks
from ..core.choices import keyword, warn
from ..core.kinds import Kind
from ..core.text import listing
from .categories import as_run, coders_for, kinds_in
from .frames import Coders, as_array, column_names, columns_like, is_series, numbers, open_columns, row_weights, table
from .gradients import read_gradients
from .labels import check_classes, class_weights, one_hot, one_hot_like, read_labels
from .layout import Layout
from .settings import Settings

FEWEST_ROWS = 3
MOST_COLUMNS = 200_000
MOST_ROWS = 400_000  # that the search holds in memory; longer data is sampled, but its ranges come from every row
MOST_VALUES = 20_000_000
ENOUGH_ROWS = 2_000  # kept however wide the rows are
MOST_BYTES = 2**34
LARGEST_VALUE = 1e300  # so that a sum over all rows is still a float
SCARCE_ROWS = 200  # of each class, and of the user's validation rows, that sampling keeps first


class Columns(NamedTuple):
    """The columns of a stored model, which the data of a resumed build must follow."""

    inputs: Ranges
    outputs: Ranges
    classes: Array | None


@dataclass(frozen=True)
class Validation:
    """The rows that the user chose to validate on: arrays of their own, or indices or a mask into the data."""

    x: Any = None
    y: Any = None
    indices: Any = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """Shuffled rows in float64. A missing target is NaN, and a classifier's targets are one-hot."""

    x: Array
    y: Array
    weight: Array
    groups: Array | None  # the user's own, numbered
    held: Array | None  # the user's validation rows
    origin: Array  # each row's position in the user's data
    inputs: Ranges
    outputs: Ranges
    given_inputs: dict[int, Column]
    given_outputs: dict[int, Column]
    classes: Array | None
    flat: bool
    failed_x: Array  # the inputs of the runs that gave no output at all
    notes: list[str] = field(default_factory=list)
    suspects: tuple[int, ...] = ()  # the user's rows in which a value was set aside as that of a failed run
    coordinates: int = 0  # how many of the last inputs are those of a field
    gradients: Array | None = None  # (n, m, d); NaN is not known
    coarse: Any = None  # what the search made of the coarser levels of fidelity

    @cached_property
    def layout(self) -> Layout:
        layout = Layout.of(self.x, self.inputs, self.groups, self.origin, self.classes is not None)
        # A field is asked at its own points, so to leave those out would test something else.
        first = self.x.shape[1] - self.coordinates
        return replace(layout, axes=tuple(axis for axis in layout.axes if layout.box.columns[axis.columns[0]] < first))

    @property
    def taught(self) -> bool:
        """Whether some rows were labelled by a model."""
        return bool((self.origin < 0).any())

    @property
    def derivatives(self) -> int:
        return 0 if self.gradients is None else int(np.isfinite(self.gradients).sum())

    def without(self, failed: Array, settings: Settings, like: Ranges | None) -> "Dataset":
        """With the values in the mask `failed` (n, m) missing, and out of the outputs' ranges."""
        if self.held is not None:  # the user's validation rows must not all go
            failed = failed & ~(self.held[:, None] & (failed | np.isnan(self.y))[self.held].all(axis=0))
        if not failed.any():
            return self
        y = np.where(failed, np.nan, self.y)
        outputs = Ranges.fit(y, "output", self.outputs.own_names, self.given_outputs, settings.policy)
        outputs = replace(outputs, policies=self.outputs.policies)
        suspects = tuple(np.sort(self.origin[failed.any(axis=1)]).tolist())
        return replace(self, y=y, outputs=outputs if like is None else outputs.covering(like), suspects=suspects)

    def with_policies(self, of_inputs: dict[str, str], of_outputs: dict[str, str]) -> "Dataset":
        """With other policies for the columns that these name."""

        def changed(ranges: Ranges, policies: dict[str, str]) -> Ranges:
            own = [policies.get(*pair) for pair in zip(ranges.names, ranges.policies.tolist())]
            return replace(ranges, policies=np.array(own, dtype=ranges.policies.dtype))

        return replace(self, inputs=changed(self.inputs, of_inputs), outputs=changed(self.outputs, of_outputs))

    def with_gradients(self, given: Any, count: int) -> "Dataset":
        """`given` has the derivatives at the `count` rows of the user's x. Validation arrays come without any."""
        every = read_gradients(given, count, self.inputs, self.outputs)
        gradients = every[np.minimum(self.origin, count - 1)].astype(float, copy=False)
        gradients[self.origin >= count] = np.nan
        gradients[np.isinf(gradients)] = np.nan
        return replace(self, gradients=gradients)

    def extended(self, x: Array, y: Array, note: str, rng: "np.random.Generator") -> "Dataset":
        """With rows that are not the user's shuffled in. They are never among the user's validation rows."""
        order, count = rng.permutation(len(self.x) + len(x)), len(x)

        def joined(own: Array | None, more: Array) -> Any:
            return None if own is None else np.concatenate([own, more])[order]

        first_group = 0 if self.groups is None else self.groups.max() + 1
        return replace(
            self,
            x=joined(self.x, x),
            y=joined(self.y, y),
            weight=joined(self.weight, np.ones(count)),
            groups=joined(self.groups, first_group + np.arange(count)),
            held=joined(self.held, np.zeros(count, dtype=bool)),
            origin=joined(self.origin, -1 - np.arange(count)),
            notes=[*self.notes, note],
            gradients=joined(self.gradients, np.broadcast_to(np.nan, (count, y.shape[1], x.shape[1]))),
        )

    @classmethod
    def checked(
        cls,
        x: Any,
        y: Any,
        settings: Settings,
        classify: bool = False,
        validation: Validation | None = None,
        sample_weight: Any = None,
        groups: Any = None,
        like: Columns | None = None,
        gradients: Any = None,
    ) -> "Dataset":
        """Check and convert what the user gave. With `like`, columns and classes follow that model's."""
        notes: list[str] = []
        x, x_names, kinds = read_inputs(x, like.inputs if like else None, settings)
        y, y_names, flat, classes = _targets(y, classify, like, settings.picked("outputs"))
        _check_sizes(x, y)
        count = len(x)
        weight, groups = row_weights(sample_weight, len(x)), _group_numbers(groups, len(x))
        x_names, given_inputs = _match(settings.columns("inputs"), x_names, x.shape[1], "input", notes)
        y_names, given_outputs = _match(settings.columns("outputs"), y_names, y.shape[1], "output", notes)
        _check_leaks(x, x_names, y, y_names, notes)
        usable = _usable_rows(x, x_names, y, y_names, settings, notes, weight > 0)
        held = held_by_index(validation, len(x))
        if validation and (validation.x is not None or validation.y is not None):
            more_x, more_y = _own_validation(validation, x, x_names, y, y_names, classes, kinds)
            every = np.ones(len(more_x), dtype=bool)
            more = _usable_rows(more_x, x_names, more_y, y_names, settings, notes, every, "validation ")
            usable = np.append(usable, more)
            held = np.arange(len(usable)) >= len(x)
            x, y = np.vstack([x, more_x]), np.vstack([y, more_y])
            weight = np.append(weight, np.full(len(more_x), weight[weight > 0].mean()))
        if held is not None and groups is not None:
            raise ValueError("groups has no effect, because you chose the validation rows; give one or the other")
        if held is not None and settings.valid_percentage is not None:
            warn("valid_percentage is not used, because validation rows were given")
        if usable.sum() < FEWEST_ROWS:
            raise ValueError(f"there are {usable.sum()} sample(s) to use, and a build needs at least {FEWEST_ROWS}")
        lost = np.flatnonzero(~usable & (weight > 0))
        failed_x = np.asarray(x[lost], dtype=float)
        failed_x = failed_x[np.isfinite(failed_x).all(axis=1)]
        if not usable.all() or settings.missing == "drop":
            x, y = np.where(usable[:, None], x, np.nan), np.where(usable[:, None] & np.isfinite(y), y, np.nan)
        _check_counts(y, y_names, held, classes)
        for side, values, names, given in (("input", x, x_names, given_inputs), ("output", y, y_names, given_outputs)):
            _check_magnitudes(values, names, side)
            for j, column in given.items():
                if column.maptype != "auto":
                    column.map_for(values[:, j].astype(float))
        kinds = {j: as_run(kind, x[:, j], x_names[j] if x_names else f"x{j}") for j, kind in kinds.items()}
        inputs = Ranges.fit(x if usable.all() else x[usable], "input", x_names, given_inputs, settings.policy, kinds)
        if classes is None:
            outputs = Ranges.fit(y, "output", y_names, given_outputs, settings.policy)
        else:
            outputs = Ranges.fit(np.eye(len(classes)), "output", [str(c) for c in classes.tolist()], policy="ignore")
        if like is not None:
            inputs, outputs = inputs.covering(like.inputs), outputs.covering(like.outputs)
        rows = _working_rows(usable, held, None if classes is None else y, x.shape[1] + y.shape[1], settings, notes)
        x, y, weight = np.asarray(x[rows], dtype=float), np.asarray(y[rows], dtype=float), weight[rows]
        x, failed_x = _in_one_turn(x, inputs), _in_one_turn(failed_x, inputs)
        if classes is not None and settings.class_weight is not None:
            weight = weight * class_weights(settings.class_weight, y, classes)
        groups = None if groups is None else groups[rows]
        held = None if held is None else held[rows]
        data = cls(
            x, y, weight / weight.mean(), groups, held, rows, inputs, outputs, given_inputs, given_outputs, classes,
            flat, failed_x, notes,
        )  # fmt: skip
        return data if gradients is None else data.with_gradients(gradients, count)


Names = tuple[str, ...] | None


def read_inputs(data: Any, like: Ranges | None, settings: Settings) -> tuple[Array, Names, dict[int, Kind]]:
    """The rows (n, d), their column names, and the kinds of those that are not plain numbers."""
    picked, declared = settings.picked("inputs"), settings.columns("inputs")
    if like is not None:
        kinds, count = dict(like.kinds), len(like)
    else:
        names = None if is_series(data) else column_names(data)
        names = names and (picked or names)
        kinds = kinds_in(data, names, declared)
        count = len(names or declared or open_columns(data, None))
    return *_columns(data, "x", like, picked, coders_for(kinds, count))[:2], kinds


def _in_one_turn(x: Array, ranges: Ranges) -> Array:
    """Angles that are the same get the same number, also at the two ends of a whole circle."""
    if not ranges.any_periods:
        return x
    x = ranges.wrapped(x)
    return np.where((ranges.periods > 0) & (x >= ranges.low + ranges.periods), ranges.low, x)


def _columns(
    data: Any, what: str, like: Ranges | None, picked: Names, coders: Coders = ()
) -> tuple[Array, Names, bool]:
    """The rows (n, k), their column names, and whether they came as one flat column."""
    is_table = not is_series(data) and column_names(data)
    known = like.own_names if like is not None else picked if is_table else None
    array, names = table(numbers(data, what, known, coders) if known and is_table else data, what, coders)
    rows = array.reshape(len(array), -1)
    if like is not None and rows.shape[1] != len(like):
        raise ValueError(f"{what} has {rows.shape[1]} columns, but the model to resume has {len(like)}")
    return rows, known or names, array.ndim == 1


def _targets(y: Any, classify: bool, like: Columns | None, picked: Names) -> tuple[Array, Names, bool, Array | None]:
    if not classify:
        return *_columns(y, "y", like.outputs if like else None, picked), None
    labels, classes, flat = read_labels(y)
    if like is not None and like.classes is not None:
        return one_hot_like(y, like.classes), None, flat, like.classes
    check_classes(labels, classes)
    return one_hot(labels, classes), None, flat, classes


def _check_sizes(x: Array, y: Array) -> None:
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows but y has {len(y)}; give one row of each for every run")
    width = x.shape[1] + y.shape[1]
    if width > MOST_COLUMNS:
        raise ValueError(f"there are {width} columns, above the limit of {MOST_COLUMNS}; are rows and columns swapped?")
    if (needed := 8 * 8 * width * min(len(x), ENOUGH_ROWS)) > MOST_BYTES:
        raise MemoryError(
            f"a build on {len(x)} rows of {width} columns needs about {needed / 2**30:.0f} GB, above the limit of "
            f"{MOST_BYTES >> 30} GB; use fewer rows, or split the outputs among several models"
        )


def _check_leaks(x: Array, x_names: Names, y: Array, y_names: Names, notes: list[str]) -> None:
    """A model that can read its answer from an input looks perfect, and has learned nothing."""
    position = {name: j for j, name in enumerate(x_names or ())}
    shared = ((name, position[name], k) for k, name in enumerate(y_names or ()) if name in position)
    if leaked := [repr(name) for name, j, k in shared if np.array_equal(x[:, j], y[:, k], equal_nan=True)]:
        notes.append(f"The output {listing(leaked)} is also an input, so the model only copies it.")
        warn(f"{notes[-1]} Drop it from x, or name the columns to use with {keyword('inputs')}.")


def _group_numbers(groups: Any, count: int) -> Array | None:
    if groups is None:
        return None
    groups = as_array(groups)
    if groups.shape != (count,):
        raise ValueError(f"groups has shape {groups.shape}, but there are {count} rows; give one label a row")
    distinct, numbered = np.unique(groups.astype(str) if groups.dtype.kind == "O" else groups, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("all rows are in one group, so none is left to validate on; give finer groups, or none")
    return numbered


def held_by_index(validation: Validation | None, count: int) -> Array | None:
    if validation is None or validation.indices is None:
        return None
    if validation.x is not None or validation.y is not None:
        raise ValueError("give either validation_indices or validation arrays, not both")
    indices = np.asarray(validation.indices)
    if indices.dtype == bool and indices.shape == (count,):
        return indices
    if indices.dtype.kind not in "iuf" or indices.ndim != 1 or (indices != np.round(indices)).any():
        raise ValueError(f"validation_indices must be a list of whole numbers, or a boolean mask of {count} rows")
    if (bad := (indices < 1) | (indices > count)).any():
        raise ValueError(
            f"validation_indices holds {indices[bad][0]}, but they are 1-based and run from 1 to {count}; "
            "add 1 to Python's indices, or give a boolean mask"
        )
    return np.isin(np.arange(1, count + 1), indices)


def _own_validation(
    validation: Validation,
    x: Array,
    x_names: Names,
    y: Array,
    y_names: Names,
    classes: Array | None,
    kinds: dict[int, Kind],
) -> tuple[Array, Array]:
    if validation.x is None or validation.y is None:
        raise ValueError("give both validation_input_data and validation_output_data, or neither")
    more_x = columns_like(validation.x, "validation_input_data", x_names, coders_for(kinds, x.shape[1]))
    if classes is None:
        more_y = columns_like(validation.y, "validation_output_data", y_names)
    else:
        more_y = one_hot_like(validation.y, classes)
    if len(more_x) != len(more_y) or (more_x.shape[1], more_y.shape[1]) != (x.shape[1], y.shape[1]):
        raise ValueError(
            f"the validation arrays have shapes {more_x.shape} and {more_y.shape}; they need equally many rows, "
            f"with {x.shape[1]} and {y.shape[1]} columns"
        )
    return more_x, more_y


def _match(
    columns: Sequence[Column], names: Names, count: int, side: str, notes: list[str]
) -> tuple[Names, dict[int, Column]]:
    """Pair the user's columns with the data's: by name if the data has names, else by position."""
    if names is None:
        if columns and len(columns) != count:
            raise ValueError(
                f"{side}s lists {len(columns)} columns, but the array has {count}; plain arrays go by position, "
                "so list every column, or pass a table with names"
            )
        return tuple(column.name for column in columns) or None, dict(enumerate(columns))
    position = {name: j for j, name in enumerate(names)}
    if skipped := [repr(column.name) for column in columns if column.name not in position]:
        notes.append(f"The data has no {side} named {listing(skipped)}, so those settings were skipped.")
        warn(f"{notes[-1]} It has {listing(names)}.")
    return names, {position[column.name]: column for column in columns if column.name in position}


def _usable_rows(
    x: Array,
    x_names: Names,
    y: Array,
    y_names: Names,
    settings: Settings,
    notes: list[str],
    wanted: Array,
    which: str = "",
) -> Array:
    """Refuse NaN and inf in the `wanted` rows, or under missing="drop" keep those with all inputs and an output."""
    usable, partial = wanted.copy(), np.zeros(len(x), dtype=bool)
    for what, values, names in (("x", x, x_names), ("y", y, y_names)):
        rows, columns = np.zeros(len(x), dtype=bool), np.zeros(values.shape[1], dtype=bool)
        for block in blocks(len(x), 2**20 // values.shape[1] + 1):
            if (bad := ~np.isfinite(values[block]) & wanted[block, None]).any():
                rows[block], columns = bad.any(axis=1), columns | bad.any(axis=0)
                usable[block] &= ~(bad.any(axis=1) if what == "x" else bad.all(axis=1))
        if rows.any() and settings.missing == "raise":
            named = [repr(names[j]) if names else str(j) for j in np.flatnonzero(columns)]
            raise ValueError(
                f"{which}{what} has NaN or inf in column {listing(named, 10)}, in row "
                f"{listing(np.flatnonzero(rows).tolist(), 10)} (counted from 0); remove those runs, or pass "
                + keyword("missing", "drop")
            )
        partial |= rows
    if dropped := (wanted & ~usable).sum():
        notes.append(f"Dropped {which}rows with NaN or inf: {dropped}.")
    if kept := (partial & usable).sum():
        notes.append(f"Kept {which}rows that lack some outputs, for the other outputs: {kept}.")
    return usable


def _check_magnitudes(values: Array, names: Names, side: str) -> None:
    ends = np.array([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)], dtype=float)
    if (huge := (np.abs(ends) > LARGEST_VALUE).any(axis=0)).any():
        j = int(huge.argmax())
        row = int(np.nanargmax(np.abs(values[:, j])))
        raise ValueError(
            f"{side} {names[j] if names else j!r} is {values[row, j]:g} in row {row} (counted from 0), beyond the "
            f"limit of {LARGEST_VALUE:g}; use a larger unit, or remove the row if that number marks a failed run"
        )


def _check_counts(y: Array, names: Names, held: Array | None, classes: Array | None) -> None:
    known = ~np.isnan(y)
    needs = [(known, FEWEST_ROWS, "rows")]
    if held is not None:
        needs += [(known[held], 1, "validation rows"), (known[~held], 2, "training rows beside the validation rows")]
    for rows, fewest, what in needs:
        if (counts := rows.sum(axis=0)).min() < fewest:
            j = int(counts.argmin())
            raise ValueError(f"output {names[j] if names else j!r} has {counts[j]} {what}, and needs at least {fewest}")
    if classes is not None and np.count_nonzero(np.nansum(y, axis=0)) < 2:
        raise ValueError("y holds only 1 class; a classifier needs rows of at least two")
    if classes is not None and held is not None:
        unlearned = classes[(y[held] == 1).any(axis=0) & ~(y[~held] == 1).any(axis=0)].tolist()
        if unlearned:
            raise ValueError(f"every row of the class {unlearned[0]!r} is a validation row; leave some to train on")


def _working_rows(
    usable: Array, held: Array | None, classes: Array | None, width: int, settings: Settings, notes: list[str]
) -> Array:
    """The usable rows shuffled, or a sample of them if they are too many. `classes` is one-hot."""
    rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(usable))
    most = max(min(MOST_ROWS, MOST_VALUES // width), ENOUGH_ROWS)
    if len(rows) <= most:
        return rows
    notes.append(f"The networks were fitted to a random {most} of the {len(rows)} rows; the ranges cover all.")
    kinds = np.zeros(len(rows), dtype=int) if classes is None else 2 * classes.argmax(axis=1)[rows]
    kinds += 0 if held is None else held[rows]
    spare = np.ones(len(rows), dtype=bool)
    for kind in np.unique(kinds):
        spare[np.flatnonzero(kinds == kind)[:SCARCE_ROWS]] = False
    return rows[np.sort(np.argsort(spare, kind="stable")[:most])]
