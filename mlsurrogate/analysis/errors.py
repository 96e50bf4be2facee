"""The errors of a model on the user's own test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import check_number
from ..core.text import LISTED, Tabular, listing
from ..inspection import Comparison
from ..model.errors import ErrorScale, known_rms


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
    known = ~np.isnan(wrong)
    scale = ErrorScale.fit(found.truth)
    misses = np.abs(scale.misses(found.predicted, found.truth))
    shares = [column[~np.isnan(column)] for column in relative.T]
    typical, largest = np.transpose([np.quantile(own, [0.5, 1]) if own.size else [np.nan] * 2 for own in shares])
    return ErrorTable(
        names=found.outputs,
        scales=scale.names,
        error=scale.error(found.predicted, found.truth),
        rmse=known_rms(wrong),
        max_error=np.nanmax(wrong, axis=0),
        relative=typical,
        max_relative=largest,
        worst_rows=np.argsort(-misses, axis=0, kind="stable")[: min(worst, known.sum(axis=0).min())].T,  # NaN is last
        left_out=np.flatnonzero(~known.all(axis=1)),
        n_rows=len(wrong),
    )
