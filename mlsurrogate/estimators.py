"""Regressor and Classifier: they check their arguments, and leave the work to the search and the model."""

import copy
import textwrap
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .core.arrays import Array
from .core.choices import check_number, keyword, warn
from .core.threads import on_one_thread
from .data import RunOptions, Settings
from .data.curves import Curves, flat_runs, read_curves
from .data.frames import columns_like, is_flat, matched, row_weights, without_other_numbers
from .data.labels import one_hot_like
from .model import Flags, Model, Report
from .model.display import model_html
from .model.elsewhere import Elsewhere, Question, answers_at
from .progress import ProgressLine
from .protocol import (
    BUILD_KEYWORDS,
    OPTION_NAMES,
    DataConversionWarning,
    Parameters,
    beside_setting,
    check_keywords,
    not_fitted,
)
from .storage import checkpoints, folder, surrogates
from .storage.folder import PathLike
from .storage.resuming import starting_point
from .training import LevenbergMarquardt

Self = TypeVar("Self", bound="Estimator")
FLOAT = np.dtype(float)
ROUNDING = 1e-28  # a relative mean square up to this counts as zero


class TargetMissedWarning(UserWarning):
    """The build ended above its `target_error`."""


class Estimator(Parameters):
    """What Regressor and Classifier share."""

    model_: Model
    settings_: Settings  # those of the last build, with any given to that call alone

    @on_one_thread
    def build(
        self,
        input_data: Any,
        output_data: Any,
        validation_input_data: Any = None,
        validation_output_data: Any = None,
        write_model_to: PathLike | None = "",
        *,
        validation_indices: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        coordinates: Any = None,
        gradients: Any = None,
        fidelity: Any = None,
        checkpoint_address: PathLike | None = "",
        checkpoint_to_start_build_from: PathLike | None = "",
        start_build_from_model_number: int = -1,
        freeze_structure: bool = False,
        **settings: Any,
    ) -> int:
        """Build the model from rows in physical units. Return 0, or raise.

        input_data, output_data: (n, d) and (n,) or (n, m), as arrays or as tables with named columns.
        validation_input_data, validation_output_data: your own validation rows.
        write_model_to: a folder to save the model in; it is checked before the build starts.
        validation_indices: the rows to validate on, counted from 1, or a boolean mask.
        sample_weight: a weight for each row.
        groups: a label for each row; rows with the same label never straddle a validation split.
        coordinates: where a field's outputs lie: (k,) or (k, c) for y (n, k) or (n, k, quantities); or two lists,
            with one array a run.
        gradients: the derivatives at the rows, shaped like `jacobian(x)`, in physical units; NaN where unknown.
        fidelity: a number for each row. The model predicts, and reports on, the highest.
        checkpoint_address: a folder to which the model of each round is added.
        checkpoint_to_start_build_from, start_build_from_model_number: the recorded model to go on from.
        freeze_structure: give that model only the final learning.
        settings: any setting or run option of the constructor, for this call alone.

        If the build is interrupted, the best model so far stays usable, and its report says that it is unfinished.
        """
        # These are imported here, so that a loaded model starts without them.
        from .data.dataset import Columns, Dataset, Validation, read_inputs
        from .data.fidelity import split_levels
        from .search import FieldBuild, LevelBuild

        check_keywords(settings, BUILD_KEYWORDS)
        given = {**self.get_params(), **self._run_options(), **settings}
        options = RunOptions(**{name: given.pop(name) for name in OPTION_NAMES if name in given})
        chosen = Settings(**copy.deepcopy(given))  # so that settings_ stays true if the caller's lists change
        self._check_settings(chosen)
        classify = self.kind == "classifier"
        origin, chosen, policies = starting_point(
            checkpoint_to_start_build_from, start_build_from_model_number, freeze_structure, chosen, classify
        )
        places = [write_model_to, checkpoint_address and checkpoints.next_place(checkpoint_address)]
        for path in filter(None, places):
            folder.check_writable(path)
        input_data = without_other_numbers(input_data, [column.name for column in chosen.columns("inputs")])
        curves = None
        if coordinates is not None:
            if classify:
                raise ValueError("coordinates have no effect on classes; give them as columns of x")
            output_data, curves = read_curves(output_data, coordinates, chosen.missing)
            validation_output_data = flat_runs(validation_output_data)
            if curves.runs is not None and (validation_input_data is not None or chosen.outputs is not None):
                raise ValueError("validation arrays and outputs need shared coordinates; use validation_indices")
        output_data = without_other_numbers(output_data, [column.name for column in chosen.columns("outputs")])
        validation = Validation(validation_input_data, validation_output_data, validation_indices)
        like = None if origin is None else Columns(origin.inputs, origin.outputs, origin.classes)
        if origin is not None and origin.pointwise is not None and curves is not None:
            known = origin.pointwise.at(curves.points if curves.runs is None else curves.points[:1])
            like = Columns(known.inputs, known.outputs, None)
        _check_gradients(gradients is not None, classify, chosen, curves, origin)

        def checked(validation: Validation, weight: Any) -> Dataset:
            given = input_data, output_data, chosen, classify
            return Dataset.checked(*given, validation, weight, groups, like, gradients).with_policies(*policies)

        if fidelity is None:
            levels = {0.0: checked(validation, sample_weight)}
        else:
            _check_fidelity(classify, chosen, curves, origin)
            count = len(read_inputs(input_data, None, chosen)[0])
            levels = split_levels(fidelity, count, sample_weight, validation, checked)
        data = levels[max(levels)]
        if curves is not None:
            curves.check(len(data.outputs))
        if any(places):
            surrogates.check_savable(data.classes)
        build: FieldBuild | LevelBuild
        if len(levels) > 1:
            build = LevelBuild(levels, curves, chosen, options)
        else:
            build = FieldBuild(data, curves, chosen, options, origin, freeze_structure)
        line = ProgressLine(options.verbose)
        try:
            with closing(line), closing(build.rounds()) as rounds:
                for links, error in rounds:
                    line.show(build.share_done(), links, error)
                    if checkpoint_address and (model := build.checkpoint()):
                        surrogates.save(checkpoints.next_place(checkpoint_address), model, chosen)
        finally:
            if build.ready:
                self.model_, self.settings_ = build.model(), chosen
        if write_model_to:
            self.save(write_model_to)
        if chosen.target_error is not None and self.report_.overall > chosen.target_error:
            warn(
                f"target_error is {chosen.target_error:g}, but the build reached {self.report_.overall:.3g}; "
                f"give it more rows or {keyword('effort', 'thorough')}, or see report_ for what limits it",
                TargetMissedWarning,
            )
        return 0

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None, **keywords: Any) -> Self:
        """`build` in scikit-learn's form: X has two axes, and the model itself is returned."""
        if is_flat(X):
            raise ValueError("X is 1-D. Reshape your data with X.reshape(-1, 1) if it is a single input")
        self.build(X, y, sample_weight=sample_weight, **keywords)
        return self

    def _check_settings(self, settings: Settings) -> None:
        """Refuse what can have no effect for this kind of estimator."""

    @property
    def _built(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise not_fitted(f"this {type(self).__name__} has no model yet; call build or fit first") from None

    @property
    def report_(self) -> Report:
        """The errors on unseen rows, and what the build chose. It prints as a table."""
        return self._built.report

    @property
    def n_links_(self) -> int:
        """The number of live weights and biases."""
        return self._built.n_links

    @property
    def n_features_in_(self) -> int:
        return len(self._built.inputs)

    @property
    def feature_names_in_(self) -> Array:
        if not self._built.inputs.named:
            raise AttributeError("this model's inputs have no names")
        return np.array(self.model_.inputs.names, dtype=object)

    def rows(self, x: Any) -> tuple[Array, bool]:
        """Check x against the model. Return it as rows (n, d), and whether it was a single row."""
        return self._rows(x, self._built)

    def _rows(self, x: Any, model: Model) -> tuple[Array, bool]:
        inputs = model.inputs
        array = matched(x, "x", inputs.own_names, model.coders)
        count = len(inputs.names)
        if array.ndim < 2 and array.size == count:
            return array.reshape(1, count), True
        if array.ndim == 1 and count == 1:
            return array[:, None], False
        if array.ndim != 2 or array.shape[1] != count:
            found = f"{array.shape[-1]} features" if array.ndim in (1, 2) else f"shape {array.shape}"
            raise ValueError(
                f"X has {found}, but {type(self).__name__} is expecting {count} features as input. "
                f"Reshape your data to (rows, {count}), or ({count},) for one row"
                + (", or give coordinates, which its runs did not share" if model.pointwise is model else "")
            )
        return array, False

    def _outputs(self, x: Any) -> Array:
        """The model's outputs: (m,) for a single row, else (n, m)."""
        model = self._built
        if type(x) is np.ndarray and x.dtype is FLOAT:  # which needs no more checks than these
            if x.shape == model.row_shape:
                return model.predict_row(x)
            if x.shape[1:] == model.row_shape:
                return model.predict(x)
        rows, single = self.rows(x)
        return model.predict_row(rows[0]) if single else model.predict(rows)

    def _elsewhere(self, x: Any, coordinates: Any, ask: Question) -> list[Any]:
        return answers_at(self._built, coordinates, partial(self._rows, x), ask)

    def _by_point(self, values: Array, axis: int = -1) -> Array:
        coordinates = self.model_.coordinates
        return values if coordinates is None or not len(coordinates.points) else coordinates.by_point(values, axis)

    @beside_setting
    def out_of_sample(self, x: Any, *, coordinates: Any = None) -> Flags:  # type: ignore[override]
        """Flag what lies outside the training ranges: `.inputs` (n, d), `.outputs` (n, m) and `.rows` (n,)."""
        if coordinates is not None:
            return Flags(*self._elsewhere(x, coordinates, Elsewhere.out_of_sample))
        rows, single = self.rows(x)
        flags = self.model_.out_of_sample(rows)
        return Flags(*(part[0] for part in flags)) if single else flags

    def jacobian(self, x: Any, *, coordinates: Any = None) -> Any:
        """Exact derivatives of the outputs or probabilities in physical units: (n, m, d), or (m, d) for one row."""
        if coordinates is not None:
            return self._elsewhere(x, coordinates, lambda at, p: [at.jacobian(p)])[0]
        return self._by_point(self._with_jacobian(x)[1], -2)

    def _with_jacobian(self, x: Any) -> tuple[Array, Array]:
        model = self._built
        if type(x) is np.ndarray and x.dtype is FLOAT and x.shape == model.row_shape:
            return model.row_with_jacobian(x)
        rows, single = self.rows(x)
        return model.row_with_jacobian(rows[0]) if single else model.with_jacobian(rows)

    def _repr_html_(self) -> str | None:
        return model_html(repr(self), self.model_) if self.__sklearn_is_fitted__() else None

    def save(self, path: PathLike) -> None:
        """Write model.toml and the weights into the folder `path`. `ms.load` reads them."""
        surrogates.save(Path(path), self._built, self.settings_)

    @classmethod
    def _holding(cls: type[Self], model: Model, settings: Settings) -> Self:
        estimator = cls(**vars(settings))
        estimator.model_ = model
        estimator.settings_ = settings
        return estimator


class Regressor(Estimator):
    """A surrogate for numeric outputs. With no settings, it finds the maps and the networks by itself."""

    kind = "regressor"

    def _check_settings(self, settings: Settings) -> None:
        if settings.class_weight is not None:
            raise ValueError("class_weight has no effect on a Regressor; pass sample_weight to build")

    def predict(self, x: Any, *, coordinates: Any = None) -> Any:
        """Rows (n, d) give rows shaped like the training targets; a single row (d,) gives one such row.

        coordinates: for a field, other points than those of the build: one array, or a list with one for each row.
        """
        if coordinates is not None:
            return self._elsewhere(x, coordinates, lambda at, p: [at.predict(p)])[0]
        return self._shaped(self._outputs(x))

    def _shaped(self, y: Array) -> Any:
        model = self.model_
        return y.T[0] if model.flat else y if model.coordinates is None else self._by_point(y)

    def value_and_jacobian(self, x: Any) -> tuple[Any, Array]:
        """`predict` and `jacobian` together. For one row they come from one pass, as an optimiser wants them."""
        y, slopes = self._with_jacobian(x)
        return self._shaped(y), self._by_point(slopes, -2)

    def predict_interval(self, x: Any, coverage: float = 0.9, *, coordinates: Any = None) -> tuple[Any, Any]:
        """Low and high ends, each shaped like a prediction, between which this share of true values lies."""
        check_number("coverage", coverage, 0, 0.9999, open_low=True)
        if coordinates is not None:
            low, high = self._elsewhere(x, coordinates, lambda at, p: at.interval(p, coverage))
            return low, high
        rows, single = self.rows(x)
        low, high = (self._shaped(end[0] if single else end) for end in self.model_.interval(rows, coverage))
        return low, high

    @property
    def pointwise_(self) -> "Regressor":
        """The model of one point of a field, whose last inputs are the coordinates."""
        if (pointwise := self._built.pointwise) is None:
            raise AttributeError("this model is not a field that is served pointwise")
        return self._holding(pointwise, replace(self.settings_, inputs=None, outputs=None))

    @classmethod
    def from_config(cls, path: PathLike, **settings: Any) -> "Regressor":
        """A regressor whose inputs and outputs are the stanzas of an nn_config.toml."""
        from .storage.config import read_config  # which loads the table readers, a sixth of the start-up

        inputs, outputs = read_config(path)
        return cls(inputs=inputs, outputs=outputs, **settings)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, averaged over the outputs. A true value that is NaN or infinite does not count."""
        got = self._built.predict(self.rows(X)[0])
        truth = columns_like(flat_runs(y), "y", self.model_.outputs.own_names).astype(float)
        if truth.shape != got.shape:
            raise ValueError(f"y has shape {truth.shape}, but the predictions have {got.shape}")
        known = np.isfinite(truth)
        weights = _weights_of_known(sample_weight, known)
        got = np.where(known, got, 0.0)
        truth = np.where(known, truth, 0.0)
        size = np.where(truth.any(axis=0), np.abs(truth).max(axis=0), 1.0)  # so that no square overflows
        mean = np.average(truth, axis=0, weights=weights)
        error = np.average(((got - truth) / size) ** 2, axis=0, weights=weights)
        variance = np.average(((truth - mean) / size) ** 2, axis=0, weights=weights)
        constant = variance <= ROUNDING
        scores = np.where(constant, error <= ROUNDING, 1 - error / np.where(constant, 1, variance))
        return float(scores.mean())


class Classifier(Estimator):
    """A surrogate for classes, from labels of any kind or from one-hot rows."""

    kind = "classifier"

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None, **keywords: Any) -> Self:
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it is read as one label a row"
            warn(message, DataConversionWarning)
        return Estimator.fit(self, X, y, sample_weight, **keywords)

    def _check_settings(self, settings: Settings) -> None:
        for name in ("outputs_shifting", "outputs_scaling"):
            if getattr(settings, name) not in (None, "none", "auto"):
                raise ValueError(f"{name} has no effect on classes; use None, 'none' or 'auto'")
        if settings.outputs_normalize_per_feature or settings.outputs is not None:
            name = "outputs_normalize_per_feature" if settings.outputs is None else "outputs"
            raise ValueError(f"{name} has no effect on classes; leave it out")
        if not isinstance(settings.activation, str | None) and list(settings.activation)[-1:] != ["linear"]:
            raise ValueError("a Classifier's last activation must be 'linear', because softmax follows it")

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        return np.asarray(self._built.classes)

    def predict_proba(self, x: Any) -> Array:
        """Calibrated probabilities: (n, classes), or (classes,) for a single row."""
        return self._outputs(x)

    def value_and_jacobian(self, x: Any) -> tuple[Array, Array]:
        """`predict_proba` and `jacobian` together."""
        return self._with_jacobian(x)

    def predict(self, x: Any) -> Any:
        """The likeliest class of each row, as a label or a one-hot row, like the training targets."""
        return self._shaped(self._outputs(x))

    def _shaped(self, p: Array) -> Any:
        lost = np.isnan(p[..., 0])
        if not self.model_.flat:
            return np.where(lost[..., None], np.nan, np.arange(p.shape[-1]) == p.argmax(axis=-1)[..., None])
        if lost.any():
            raise ValueError(
                f"row {lost.argmax()} has no class, because an input is NaN or outside its range, and a label "
                "cannot be NaN; use predict_proba, or leave out the rows that out_of_sample(x) flags"
            )
        return self.classes_[p.argmax(axis=-1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right classes, among the rows that have a true one."""
        p = self._built.predict(self.rows(X)[0])
        truth = one_hot_like(y, self.classes_, strict=False)
        if len(truth) != len(p):
            raise ValueError(f"X has {len(p)} rows but y has {len(truth)}")
        right = (truth[np.arange(len(p)), p.argmax(axis=1)] == 1) & ~np.isnan(p[:, 0])
        return float(np.average(right, weights=_weights_of_known(sample_weight, ~np.isnan(truth[:, :1]))[:, 0]))


def _check_gradients(
    given: bool, classify: bool, settings: Settings, curves: Curves | None, origin: Model | None
) -> None:
    """Refuse a build that could not use the gradients, or that would unlearn those of the model that it resumes."""
    if not given:
        if origin is not None and origin.report.derivatives:
            raise ValueError("the model to resume learned from gradients; give them again, with NaN where unknown")
    elif classify:
        raise ValueError("classes have no gradients; leave them out")
    elif not isinstance(settings.trainer, LevenbergMarquardt | None):
        name = type(settings.trainer).__name__
        raise ValueError(f"{name} cannot learn from gradients; leave out the trainer, or use ms.LevenbergMarquardt()")
    elif curves is not None and curves.runs is not None:
        raise ValueError("gradients need runs that share their coordinates; give the coordinates as columns of x")


def _check_fidelity(classify: bool, settings: Settings, curves: Curves | None, origin: Model | None) -> None:
    if classify or settings.layers is not None:
        which = "A Classifier" if classify else "A network from `layers`"
        raise ValueError(f"{which} cannot use fidelity; give the level as a column of x, and predict at the highest")
    if curves is not None and curves.runs is not None:
        raise ValueError("fidelity needs runs that share their coordinates; give the coordinates as columns of x")
    if origin is not None:
        raise ValueError("a build with fidelity cannot go on from a stored model; build afresh")


def _weights_of_known(sample_weight: Any, known: Array) -> Array:
    """The weight of each true value (n, m) in a score."""
    weights = row_weights(sample_weight, len(known))[:, None] * known
    counted = weights.any(axis=0)
    if not counted.all():
        raise ValueError(f"column {np.argmin(counted)} of y has no true value to score against; all are missing")
    return weights


for _estimator in (Regressor, Classifier):
    _texts = (textwrap.dedent(f"    {text}") for text in (Settings.__doc__, RunOptions.__doc__))
    _estimator.__doc__ = "{}\n\nSettings:\n\n{}\nRun options, which are never saved:\n\n{}".format(
        _estimator.__doc__, *_texts
    )
