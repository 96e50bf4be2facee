"""What a narrower number format loses, measured against the model in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..core.maps import AbsLog, Direct, Sign
from ..core.text import LISTED, aligned
from ..graph import Function
from ..model import ErrorScale, Model
from ..model.errors import known_rms
from ..model.teaching import draw_rows

PROBES = 2000
MEASURED_VALUES = 2_000_000  # rows times columns that a measurement rests on, at most
NOTICEABLE = 1e-4  # a smaller loss is not worth a warning, however precise the model
USELESS = 0.25  # of an output's standard deviation: an export that loses more is refused


class PrecisionWarning(UserWarning):
    """Float32 or fixed point loses more than the model's own error."""


@dataclass(frozen=True, eq=False)
class Errors:
    """How one set of outputs differs from another. Each property has one entry an output."""

    names: tuple[str, ...]
    differences: Array  # (rows, outputs), physical; NaN where the reference has no value
    error: Array  # RMSE / std, under the model's own map for an output that spans decades

    @classmethod
    def between(cls, model: Model, got: Array, reference: Array) -> "Errors":
        misses = _error_scale(model, reference).misses(got, reference)
        lost = np.isnan(got) & ~np.isnan(reference)
        with np.errstate(invalid="ignore"):
            differences = np.where(lost, np.inf, got - reference)
        return cls(model.outputs.names, differences, known_rms(np.where(lost, 1.0, misses)))

    @property
    def overall(self) -> float:
        """The error of the worst output."""
        return float(self.error.max())

    @property
    def mean(self) -> Array:
        """The mean absolute difference."""
        return np.nansum(np.abs(self.differences), axis=0) / np.maximum((~np.isnan(self.differences)).sum(axis=0), 1)

    @property
    def worst(self) -> Array:
        """The largest absolute difference."""
        return np.fmax.reduce(np.abs(self.differences), axis=0)

    def __repr__(self) -> str:
        shown = range(len(self.names)) if len(self.names) <= LISTED else np.argsort(-self.error)[: LISTED // 4]
        mean, worst = self.mean, self.worst
        lines = [[self.names[j], f"{self.error[j]:.2e}", f"{mean[j]:.3g}", f"{worst[j]:.3g}"] for j in shown]
        return aligned([["output", "error", "mean", "worst"], *lines])


def _error_scale(model: Model, reference: Array) -> ErrorScale:
    """As in a build's report, except that an output which spans decades is under the model's own map.

    A model does not know the digits of a tail that its map does not resolve, so an export cannot lose them.
    """
    if model.classes is not None:
        return ErrorScale.unit(len(model.outputs))
    ending = Transform.joined([model.tail, *([model.field.outputs] if model.field else [])])
    own = {j: m for j, m in zip(ending.columns.tolist(), ending.maps) if not isinstance(m, Sign)}
    maps = list(ErrorScale.fit(reference).transform.maps)
    for j, p in enumerate(reference.T):
        m = own.get(j, Direct())
        if not isinstance(maps[j], Direct) and not isinstance(m, AbsLog):
            maps[j] = m if m.accepts(p[np.isfinite(p)]).all() else Direct()
    return ErrorScale.fit(reference, maps)


def outputs_of(model: Model, function: Function, x: Array, real: type = np.float64) -> Array:
    """The first result of a graph, block by block."""
    return np.concatenate([function.run(x[rows], real)[0] for rows in model.row_blocks(len(x))])


def thinned(model: Model, count: int) -> Array:
    """The rows, of `count`, on which to measure: all, or a fixed random choice."""
    most = max(MEASURED_VALUES // (len(model.inputs) + len(model.outputs) + 100), 200)
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def probes(model: Model) -> Array:
    """Rows on which to measure when the user gives none. They are others than those that anything is trained on."""
    return draw_rows(model, len(thinned(model, PROBES)), seed=1)


def most_links(estimator: Any) -> float:
    """The cap that the model was built under, which its students keep to as well."""
    return estimator.settings_.links_maximum_number or np.inf


def checked_rows(estimator: Any, x: Any) -> Array:
    rows = np.asarray(estimator.rows(x)[0], dtype=float)
    if not len(rows) or not np.isfinite(rows).all():
        raise ValueError("x needs at least one row, and must not hold NaN or inf; remove those rows")
    return rows
