"""The errors of a model on the user's own test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import natural_scale
from ..core.arrays import Array, rms
from ..core.choices import check_number
from ..core.maps import Direct
from ..core.normalizers import is_constant
from ..core.text import LISTED, Tabular, listing
from ..inspection import Comparison


@dataclass(frozen=True, eq=False, repr=False)
class ErrorTable(Tabular):
    """Each array has one entry an output.

    error: RMSE / std on the scale that `scales` names, as in a build's report.
    rmse, max_error: in physical units.
    relative, max_relative: the median and the largest |error| / |true value|, over true values other than zero.
    worst_rows: (m, k) rows counted from 0, from the largest error on that scale down.
    left_out: the rows that lack a true value or a prediction of some output. They count for the other outputs.
    """

    names: tuple[str, ...]
    scales: tuple[str, ...]
    error: Array
    rmse: Array
    max_error: Array
    relative: Array
    max_relative: Array
    worst_rows: Array
    left_out: Array
    n_rows: int

    def tables(self) -> list[list[list[str]]]:
        rows = [["output", "error", "scale", "rmse", "max error", "median relative", "max relative", "worst rows"]]
        for j in range(len(self.names)) if len(self.names) <= LISTED else np.argsort(-self.error)[:LISTED]:
            sizes = (f"{column[j]:.3g}" for column in (self.rmse, self.max_error, self.relative, self.max_relative))
            worst = listing(self.worst_rows[j].tolist())
            rows.append([self.names[j], f"{self.error[j]:.2e}", self.scales[j], *sizes, worst])
        return [rows]

    def remarks(self) -> list[str]:
        lines = [f"{self.n_rows} rows, counted from 0."]
        if len(self.names) > LISTED:
            lines.append(f"Shown: the worst {LISTED} of {len(self.names)} outputs.")
        if self.left_out.size:
            lines.append(f"Left out where a true value or a prediction is missing: {listing(self.left_out.tolist())}.")
        return lines


def error_table(model: Any, x: Any, y: Any, worst: int = 5) -> ErrorTable:
    """Measure a regressor, or anything else with `predict`, on rows x with true outputs y. It prints as a table."""
    check_number("worst", worst, 0, whole=True)
    found = Comparison.of(model, x, y)
    wrong, relative = np.abs(found.error), np.abs(found.relative)
    known, scales, numbers, worst_rows = ~np.isnan(wrong), [], [], []
    worst = min(worst, known.sum(axis=0).min())
    for j, rows in enumerate(map(np.flatnonzero, known.T)):
        scale, judged = _on_natural_scale(found.truth[rows, j], found.predicted[rows, j])
        shares = relative[~np.isnan(relative[:, j]), j]
        typical, largest = np.quantile(shares, [0.5, 1]) if shares.size else (np.nan, np.nan)
        numbers.append([rms(judged), rms(wrong[rows, j]), wrong[rows, j].max(), typical, largest])
        scales.append(scale)
        worst_rows.append(rows[np.argsort(-judged, kind="stable")[:worst]])
    error, rmse, max_error, relative, max_relative = np.transpose(numbers)
    sizes = error, rmse, max_error, relative, max_relative
    left_out = np.flatnonzero(~known.all(axis=1))
    return ErrorTable(found.outputs, tuple(scales), *sizes, np.array(worst_rows), left_out, len(wrong))


def _on_natural_scale(truth: Array, predicted: Array) -> tuple[str, Array]:
    """The scale's name, and each |error| in units of the spread of the truth, or of its size if it has no spread."""
    scale = natural_scale(truth)
    t, accepted = scale.forward(truth), scale.accepts(predicted)
    spread = abs(t[0]) or 1.0 if is_constant(t) else rms(t - t.mean())
    wrong = np.abs(scale.forward(np.where(accepted, predicted, truth)) - t) / spread
    # As in the report, a prediction outside the scale's domain is a whole spread off.
    return "physical" if isinstance(scale, Direct) else scale.name, np.where(accepted, wrong, 1.0)
