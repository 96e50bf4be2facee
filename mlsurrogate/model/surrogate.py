"""The built surrogate's answers under its policies, each by the quickest path that serves the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core import OutOfSampleWarning
from ..core.arrays import Array, blocks
from ..core.choices import warn
from .derivatives import differentiate
from .intervals import Intervals
from .quick import BatchEvaluator, Circuit, RowEvaluator, safe_limits
from .structure import Structure

BLOCK_ROWS = 1024  # small enough for a layer to stay in the cache, large enough to hide the cost of a numpy call
BLOCK_VALUES = 2**20
FEW_ROWS = 8  # up to this many, Jacobians are quicker one by one


class Flags(NamedTuple):
    """Which values lie outside the training ranges."""

    inputs: Array  # (n, d)
    outputs: Array  # (n, m)
    rows: Array  # (n,)


@dataclass(frozen=True, eq=False)
class Model(Structure):
    """Its methods take checked rows (n, d) in physical units, and may run in several threads."""

    @cached_property
    def row(self) -> RowEvaluator:
        """The quick path for one row. It answers None for a row on which a policy has to act."""
        return RowEvaluator(self._batch.circuit if self._batch else None, len(self.inputs))

    @cached_property
    def _batch(self) -> BatchEvaluator | None:
        return BatchEvaluator(Circuit(self)) if Circuit.suits(self) else None

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self)

    @cached_property
    def _safe(self) -> tuple[Array, Array]:
        return safe_limits(self.inputs, self.heads)

    @cached_property
    def _block_rows(self) -> int:
        return self._batch.most_rows if self._batch else self.row_blocks(BLOCK_ROWS)[0].stop

    def row_blocks(self, count: int) -> list[slice]:
        """Cut a batch so that the memory in use does not grow with its length."""
        return blocks(count, min(BLOCK_ROWS, BLOCK_VALUES // max(len(self.inputs), len(self.outputs)) + 1))

    def predict(self, x: Array) -> Array:
        """The outputs (n, m) under the policies; a classifier's are its probabilities."""
        if len(x) == 1:
            return self.predict_row(x[0])[None]
        if 0 < len(x) <= self._block_rows:
            return self._predict_block(x)
        y, complaint = np.empty((len(x), len(self.outputs))), ""
        for rows in blocks(len(x), self._block_rows):
            y[rows], said = self._settle(x[rows], *self._raw(x[rows]), rows.start)
            complaint = complaint or said
        return _with_warning(y, complaint)

    def predict_row(self, p: Array) -> Array:
        """The outputs (m,) for one row (d,)."""
        y = self.row(p)
        return self._predict_block(p[None])[0] if y is None else y

    def _predict_block(self, x: Array) -> Array:
        y, complaint = self._settle(x, *self._raw(x), 0)
        return _with_warning(np.ascontiguousarray(y), complaint)

    def with_jacobian(self, x: Array) -> tuple[Array, Array]:
        """The outputs (n, m) and their derivatives (n, m, d) from one pass. What a policy clips has no slope."""
        if 0 < len(x) <= FEW_ROWS and len(served := list(filter(None, map(self.row.with_jacobian, x)))) == len(x):
            return np.array([y for y, _ in served]), np.array([slopes for _, slopes in served])
        y, complaint = np.empty((len(x), len(self.outputs))), ""
        jacobian = np.empty((*y.shape, len(self.inputs)))
        for rows in self.row_blocks(len(x)):
            given = np.asarray(x[rows], dtype=float)
            calm = _within(given, *self._safe)
            p = given if calm else self.inputs.limit(given)
            with np.errstate(all="ignore"):
                raw, jacobian[rows] = differentiate(self, p)
                if not calm:
                    raw[self.lost(p, [head.inputs.forward(p) for head in self.heads])] = np.nan
            y[rows], said = self._settle(given, raw, calm, rows.start)
            complaint = complaint or said
            jacobian[rows][y[rows] != raw] = 0
            jacobian[rows].swapaxes(1, 2)[p != given] = 0
            jacobian[rows][np.isnan(y[rows])] = np.nan
        return _with_warning(y, complaint), jacobian

    def interval(self, x: Array, coverage: float) -> tuple[Array, Array]:
        """The low and high ends (n, m). They are NaN where the prediction is, and an output's `clip` clips them."""
        y = self.predict(x)
        ends = np.empty((2, *y.shape))
        for rows in self.row_blocks(len(x)):
            with np.errstate(all="ignore"):
                found = self._intervals(self.inputs.limit(np.asarray(x[rows], dtype=float)), coverage)
            found = found.clip(*self.outputs.clips)
            # So that rounding cannot leave the prediction outside an interval of no width.
            ends[:, rows] = np.minimum(found[0], y[rows]), np.maximum(found[1], y[rows])
        return ends[0], ends[1]

    def out_of_sample(self, x: Array) -> Flags:
        """Flag each input, and each output before its policy acts, that lies outside its range."""
        inputs, outputs = np.empty(x.shape, dtype=bool), np.empty((len(x), len(self.outputs)), dtype=bool)
        for rows in blocks(len(x), self._block_rows):
            inputs[rows], outputs[rows] = self.inputs.outside(x[rows]), self.outputs.outside(self._raw(x[rows])[0])
        return Flags(inputs, outputs, np.asarray(inputs.any(axis=1) | outputs.any(axis=1)))

    def _raw(self, x: Array) -> tuple[Array, bool]:
        """A block's outputs before their policies, and whether its inputs were calm: of no concern to theirs."""
        quick = self._batch
        if quick and (raw := quick(x)) is not None:
            return raw, True
        p = np.asfortranarray(x, dtype=float)  # from here on, work runs along columns
        if not quick:
            calm = _within(p, *self._safe)
            return self.plainly(p if calm else self.inputs.limit(p)), calm
        raw, served = quick.unguarded(p := self.inputs.limit(p))
        finite = np.isfinite(p).all(axis=1)
        raw[~finite] = np.nan
        if (extreme := finite & ~served).any():
            raw[extreme] = self.plainly(p[extreme])
        return raw, False

    def _settle(self, p: Array, raw: Array, calm: bool, first_row: int) -> tuple[Array, str]:
        """Let the policies act on a block. Return its outputs, and what `warn` has to say."""
        complaint = "" if calm else self.inputs.complaint(p, first_row) or self._lost_rows(p, raw, first_row)
        if _within(raw, *self.outputs.calm):
            return raw, complaint
        said = self.outputs.complaint(raw, first_row)
        return self.outputs.limit(raw), complaint or said

    def _lost_rows(self, p: Array, raw: Array, first_row: int) -> str:
        """Under `warn`, a NaN never comes silently, even from a value close to the range."""
        speaking = (self.inputs.policies == "warn") | (self.inputs.policies == "raise")
        for head in self.heads if speaking.any() and np.isnan(raw).any() else ():
            for j, m in zip(head.inputs.columns, head.inputs.maps):
                if speaking[j] and not (accepted := m.accepts(p[:, j])).all():
                    row = int(np.argmin(accepted))
                    return (
                        f"input {self.inputs.names[j]!r} is {p[row, j]:.6g} in row {first_row + row}, but its "
                        f"{m.name} map needs it {m.domain}; the prediction for that row is NaN"
                    )
        return ""


def _with_warning(y: Array, complaint: str) -> Array:
    if complaint:
        warn(complaint, OutOfSampleWarning)
    return y


def _within(p: Array, low: Array, high: Array) -> bool:
    return np.count_nonzero((p >= low) & (p <= high)) == p.size
