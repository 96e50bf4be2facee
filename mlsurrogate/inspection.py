"""What analysis and plots share: columns by name, each input's distribution, and predictions beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .core import Ranges
from .core.arrays import Array
from .core.choices import check_choice, check_number
from .data.frames import column_names, columns_like, table
from .estimators import Estimator
from .model import Model


def built(estimator: Any) -> Model:
    """The model that a Regressor or a Classifier holds."""
    if not isinstance(estimator, Estimator):
        raise TypeError(f"the model must be a built Regressor or Classifier, not a {type(estimator).__name__}")
    return estimator._built


def ignoring(model: Model, *policies: str) -> Model:
    """The same model, with `ignore` in place of these policies."""
    inputs, outputs = (
        replace(side, policies=np.where(np.isin(side.policies, policies), "ignore", side.policies))
        for side in (model.inputs, model.outputs)
    )
    return replace(model, inputs=inputs, outputs=outputs)


def position(what: str, key: int | str, names: Sequence[str]) -> int:
    """Where a column is, given its name or its position."""
    if isinstance(key, str):
        check_choice(what, key, names)
        return list(names).index(key)
    check_number(f"{what}, if not a name,", key, -len(names), len(names) - 1, whole=True)
    return int(key) % len(names)


@dataclass(frozen=True)
class Uniform:
    """Values from `low` to `high`, even, or even in the logarithm. The methods have the names that SciPy gives them."""

    low: float
    high: float
    log: bool = False
    whole: bool = False  # whether only the whole numbers among them

    @classmethod
    def of(cls, ranges: Ranges, j: int) -> "Uniform":
        """As input j was sampled for training."""
        low, high = float(ranges.low[j]), float(ranges.high[j])
        return cls(low, high, bool(ranges.even_in_log[j] and np.sign(low) == np.sign(high)), ranges.kind(j).integer)

    def ppf(self, u: Any) -> Any:
        """The values below which the shares u lie."""
        if self.whole:
            low, high = np.ceil(self.low), np.floor(self.high)
            return np.clip(np.rint(Uniform(low - 0.5, high + 0.5, self.log).ppf(u)), low, high) + 0.0  # not -0.0
        p = self.low * (self.high / self.low) ** u if self.log else self.low + (self.high - self.low) * u
        return np.clip(p, self.low, self.high)

    def cdf(self, p: Array) -> Array:
        """The inverse of `ppf`, continued beyond the ends."""
        if self.low == self.high:
            return np.zeros(len(p))
        if self.log:
            return np.log(np.maximum(p / self.low, np.finfo(float).tiny)) / np.log(self.high / self.low)
        return (p - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Levels:
    """A few values, each as likely as the others."""

    values: tuple[float, ...]

    def ppf(self, u: Any) -> Any:
        count = len(self.values)
        return np.array(self.values)[np.minimum(np.multiply(u, count), count - 1).astype(int)]


def as_sampled(model: Model) -> list[Any]:
    """For each input, the `Uniform` or the `Levels` that it had in training."""
    ranges = model.inputs
    found: list[Any] = [Uniform.of(ranges, j) for j in range(len(ranges))]
    for j, kind in ranges.kinds.items():
        if kind.values:
            found[j] = Levels(kind.values)
        elif kind.integer and kind.period and found[j].high - found[j].low >= kind.period:  # its ends are one value
            found[j] = replace(found[j], high=found[j].high - 0.5)
    for inputs in (boundary.inputs for boundary in model.region if boundary.is_between_levels):
        levels = np.sort(inputs.inverse(np.outer([0.0, 1.0], np.ones(len(inputs)))), axis=0)
        ends = np.array([ranges.low, ranges.high])[:, inputs.columns]
        levels = np.where(np.abs(levels - ends) <= 1e-12 * np.abs(ends).max(axis=0), ends, levels)  # without rounding
        for j, own in zip(inputs.columns, levels.T.tolist()):
            found[j] = Levels(tuple(ranges.kind(j).snapped(np.array(own)).tolist()))
    return found


@dataclass(frozen=True, eq=False)
class Comparison:
    """Predictions beside the truth, both (n, m). `error` is NaN where either is missing."""

    x: Array
    truth: Array
    predicted: Array
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, model: Any, x: Any, y: Any) -> "Comparison":
        """Evaluate anything that has `predict`. Ours match tables by name; the columns of others go by position."""
        if hasattr(model, "classes_"):
            raise TypeError("classes have no numeric error; for a classifier use score or plots.confusion_matrix")
        own = getattr(model, "model_", None)
        if hasattr(model, "rows"):
            x = rows = model.rows(x)[0]
        else:
            rows = columns_like(x, "x", None)
        if isinstance(own, Model):
            inputs, outputs = own.inputs.names, own.outputs.names
            truth = columns_like(y, "y", own.outputs.own_names)
        else:
            truth = columns_like(y, "y", None)
            inputs = column_names(x) or tuple(f"x{j}" for j in range(rows.shape[1]))
            outputs = table(y, "y")[1] or tuple(f"y{j}" for j in range(truth.shape[1]))
        predicted = columns_like(model.predict(x), "the prediction", None)
        if truth.shape != predicted.shape:
            raise ValueError(f"y has shape {truth.shape}, but the predictions have {predicted.shape}")
        found = cls(rows.astype(float), truth.astype(float), predicted.astype(float), inputs, outputs)
        if (empty := np.isnan(found.error).all(axis=0)).any():
            raise ValueError(f"no row has both a true value and a prediction of {outputs[np.argmax(empty)]!r}")
        return found

    @property
    def error(self) -> Array:
        """Predicted minus true."""
        return self.predicted - np.where(np.isfinite(self.truth), self.truth, np.nan)

    @property
    def relative(self) -> Array:
        """The error as a share of the true value's size, and NaN where that is zero."""
        return self.error / np.where(self.truth == 0, np.nan, np.abs(self.truth))
