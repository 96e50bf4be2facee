"""What a narrower number format loses, measured against the model in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Map, natural_scale
from ..core.arrays import Array, rms
from ..core.maps import AbsLog, Direct, Sign
from ..core.normalizers import is_constant
from ..core.text import LISTED, aligned
from ..graph import Function
from ..model import Model

PROBES = 2000
MEASURED_VALUES = 2_000_000  # rows times columns that a measurement rests on, at most
NOTICEABLE = 1e-4  # a smaller loss is not worth a warning, however precise the model


class PrecisionWarning(UserWarning):
    """Float32 or fixed point loses more than the model's own error."""


@dataclass(frozen=True, eq=False)
class Errors:
    """How one set of outputs differs from another. Each property has one entry an output."""

    names: tuple[str, ...]
    differences: Array  # (rows, outputs), physical; NaN where the reference has no value
    error: Array  # RMSE / std, on a log or asinh scale for an output that spans decades

    @classmethod
    def between(cls, model: Model, got: Array, reference: Array) -> "Errors":
        with np.errstate(all="ignore"):
            error = [_relative(a, b, model.classes is None) for a, b in zip(got.T, reference.T)]
            differences = np.where(np.isnan(got) & ~np.isnan(reference), np.inf, got - reference)
        return cls(model.outputs.names, differences, np.array(error))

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


def _relative(got: Array, reference: Array, spread_matters: bool) -> float:
    known = np.isfinite(reference)
    if not known.any():
        return 0.0
    scale = natural_scale(reference[known]) if spread_matters else Direct()
    t, wrong = scale.forward(reference[known]), scale.forward(got[known]) - scale.forward(reference[known])
    spread = 1.0 if not spread_matters else abs(t[0]) or 1.0 if is_constant(t) else rms(t - t.mean())
    # As in a build's report, a value outside the scale's domain is a whole spread off.
    return float(rms(np.where(np.isfinite(wrong), wrong, spread)) / spread)


def outputs_of(model: Model, function: Function, x: Array, real: type = np.float64) -> Array:
    """The first result of a graph, block by block."""
    return np.concatenate([function.run(x[rows], real)[0] for rows in model.row_blocks(len(x))])


def thinned(model: Model, count: int) -> Array:
    """The rows, of `count`, on which to measure: all, or a fixed random choice."""
    most = max(MEASURED_VALUES // (len(model.inputs) + len(model.outputs) + 100), 200)
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def probes(model: Model) -> Array:
    """Rows spread over the training ranges, evenly under each input's map, without those whose outputs are flagged."""
    low, high = model.inputs.low, model.inputs.high
    share = np.random.default_rng(0).random((len(thinned(model, PROBES)), len(low)))
    x = low + share * (high - low)
    maps: dict[int, Map] = {j: m for head in model.heads for j, m in zip(head.inputs.columns, head.inputs.maps)}
    for j, m in maps.items():
        if not isinstance(m, Sign | AbsLog) and m.accepts(low[j]) and m.accepts(high[j]):
            x[:, j] = m.inverse(m.forward(low[j]) + share[:, j] * (m.forward(high[j]) - m.forward(low[j])))
    x = x.clip(low, high)
    # Where inputs are correlated, the corners of their ranges are far from any data, and tell nothing.
    usual = ~model.out_of_sample(x).rows
    return x[usual] if usual.mean() > 0.05 else x


def checked_rows(estimator: Any, x: Any) -> Array:
    rows = np.asarray(estimator.rows(x)[0], dtype=float)
    if not len(rows) or not np.isfinite(rows).all():
        raise ValueError("x needs at least one row, and must not hold NaN or inf; remove those rows")
    return rows
