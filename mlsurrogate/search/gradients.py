"""A head's derivatives: from physical units to the slopes that a member is trained on."""

from dataclasses import dataclass, replace

import numpy as np

from ..core import Transform
from ..core.arrays import Array
from ..data.dataset import Dataset
from ..training.slopes import Slopes
from .fields import Basis
from .tuning import Tuning

MOST_OBSERVATIONS = 30_000  # that any member is trained on
MOST_VALUES = 4_000_000  # slopes times features
STEEPEST = 1e12  # in normalized units; a steeper slope is that of a pole


@dataclass(frozen=True, eq=False)
class Gradients:
    """Derivatives of a head's physical outputs, each by one physical input at one row."""

    rows: Array  # (s,), rising
    rates: Array  # (s, features): at which that input moves the normalized features
    y: Array  # (s, k)

    @classmethod
    def of(cls, derivatives: Array, features: Transform, x: Array, fed: Array) -> "Gradients | None":
        """From derivatives (n, k, d) at the physical rows x: those that are known, as many as the search can use.

        `fed` (n, further features, d) holds the rates of any features that follow those of the transform.
        """
        with np.errstate(all="ignore"):
            rates = np.nan_to_num(features.slope(x[:, features.columns]), posinf=0, neginf=0)
        moved = (rates != 0) @ (features.columns[:, None] == np.arange(x.shape[1]))  # a category moves nothing
        most = min(max(MOST_OBSERVATIONS - len(x), 0), MOST_VALUES // max(len(features), 1))
        rows, inputs = (part[:most] for part in np.nonzero(np.isfinite(derivatives).all(axis=1) & moved))
        if not len(rows):
            return None
        rates = np.hstack([rates[rows] * (features.columns == inputs[:, None]), fed[rows, :, inputs]])
        return cls(rows, rates, derivatives[rows, :, inputs])

    def normalized(self, features: Array, target: Transform, y: Array, rows: Array) -> Slopes | None:
        """Those at the given rows which move these features, under a target for the head's physical values y."""
        rates = self.rates[:, features]
        with np.errstate(all="ignore"):
            largest = np.abs(rates).max(axis=1, initial=0, keepdims=True)  # so that no square overflows
            lengths = largest * np.linalg.norm(rates / largest, axis=1, keepdims=True)
            slopes = self.y * target.slope(y[self.rows]) / lengths
        kept = np.isin(self.rows, rows) & (np.abs(slopes) < STEEPEST).all(axis=1)
        if not kept.any():
            return None
        return Slopes.of(np.searchsorted(rows, self.rows[kept]), rates[kept] / lengths[kept], slopes[kept])


def of_slots(data: Dataset, basis: Basis | None, slots: Array, rows: Array, y: Array) -> Array:
    """The derivatives (rows, slots, d) of a head's values y, which are outputs or the components of a field."""
    assert data.gradients is not None
    if basis is None or slots[0] < len(data.outputs):
        signs = np.where(y == data.y[np.ix_(rows, slots)], 1.0, -1.0)  # a head under abs_log has the magnitudes
        return data.gradients[np.ix_(rows, slots)] * signs[..., None]
    served = np.ix_(rows, basis.transform.columns)
    with np.errstate(all="ignore"):
        normalized = data.gradients[served] * basis.transform.slope(data.y[served])[..., None]
        return basis.vectors[slots - len(data.outputs)] @ normalized


def roomier(tuning: Tuning) -> Tuning:
    """With slopes, even a few runs fill the first races, and members that are solved outright gain the most."""
    return replace(tuning, polynomials=2 * tuning.polynomials, processes=4 * tuning.processes)
