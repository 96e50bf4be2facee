"""From a float model to a quantized one."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.choices import check_number, warn
from ...data.frames import columns_like
from ...data.labels import one_hot_like
from ...estimators import TargetMissedWarning
from ...model import Head, Model
from .. import floats
from ..fidelity import NOTICEABLE, Errors, PrecisionWarning, checked_rows, outputs_of, probes, thinned
from ..files import model_of
from .correction import corrections, rounded
from .formats import BITS, MOST_ACTIVATION_BITS, Scheme
from .headroom import extra_bits, levelled
from .model import QuantizedModel
from .report import QuantizedReport

ALARMING = 0.05  # nobody should lose more than this without being told
NEGLIGIBLE, MOST_NEGLECTED = 0.2, 0.005  # a loss, as a share of the model's own error and of an output's spread
FINE_BITS = 12  # with fewer, a correction reshapes the network, which by default only real rows may do


def quantize(
    model: Any,
    bits: int | None = None,
    granularity: str = "neuron",
    x: Any = None,
    y: Any = None,
    *,
    activation_bits: int | None = None,
    target_error: float | None = None,
    correct: bool | None = None,
) -> QuantizedModel:
    """Turn a Regressor or Classifier into integer arithmetic.

    bits: the width of a weight, 4 to 32; by default 8.
    granularity: which weights share a format: those of a "layer", those of a "neuron", or none ("weight").
    x: the training inputs. With them the weights are corrected, which is far more accurate than rounding them.
    y: the training targets. With them the report also holds the error against the truth.
    activation_bits: the width of an activation, 4 to 28; by default at least 16, and 8 to 12 more than a weight's.
    target_error: instead of `bits`, take the fewest that keep the error against the float model and y under this.
    correct: False only rounds. True corrects even without x, on rows spread over the training ranges; by default
        that happens from 12 bits on, if rounding loses much.
    """
    built = model_of(model, "quantize")

    def scheme(width: Any) -> Scheme:
        checked = Scheme(width, granularity, MOST_ACTIVATION_BITS if activation_bits is None else activation_bits)
        usual = min(max(checked.bits, 8) + 8 + extra_bits(built), MOST_ACTIVATION_BITS)
        return replace(checked, activation_bits=usual) if activation_bits is None else checked

    first = scheme(8 if bits is None else bits)
    if not isinstance(correct, bool | None):
        raise TypeError(f"correct must be True, False or None, not {correct!r}")
    if target_error is not None:
        check_number("target_error", target_error, 0, open_low=True)
        if bits is not None:
            raise ValueError("target_error chooses the bits; give one or the other")
    job = _Job.checked(model, x, y, target_error or math.inf)
    if target_error is None:
        result = job.quantized(first, correct)
        if (loss := _reached(result.report_, truth=False)) > max(ALARMING, built.report.overall):
            remedy = "use more bits" if job.given else "pass the training inputs as x, or use more bits"
            warn(f"{first.bits} bits add an error of {loss:.2g}; {remedy}", PrecisionWarning)
        return result
    own = job.error(job.reference)
    reachable = own is not None and own.max() < target_error
    tried = cache(lambda width: job.quantized(scheme(width), correct))
    fewest = bisect_left(BITS[:-1], True, key=lambda width: _reached(tried(width).report_, reachable) <= target_error)
    result = tried(BITS[fewest])
    if (error := _reached(result.report_, True)) > target_error:
        limit = "the integers' precision" if own is None or reachable else f"the float model's own, {own.max():.3g}"
        message = f"target_error is {target_error:g}, but the error is {error:.3g}; it is limited by {limit}"
        warn(message, TargetMissedWarning)
    return result


def _reached(report: QuantizedReport, truth: bool) -> float:
    """The error against the float model, or the greater of that and the one against y."""
    loss = report.loss.overall if report.changed is None else report.changed
    return max(loss, report.error.max()) if truth and report.error is not None else loss


@dataclass(frozen=True, eq=False)
class _Job:
    """A float model, and the rows on which to correct and judge its quantized forms."""

    model: Model
    given: bool  # whether the rows are the user's
    x: Array
    reference: Array
    y: Array | None
    target: float

    @classmethod
    def checked(cls, estimator: Any, x: Any, y: Any, target: float) -> "_Job":
        model: Model = estimator.model_
        if x is None and y is not None:
            raise ValueError("y needs the rows x that it belongs to")
        rows, outputs = probes(model) if x is None else checked_rows(estimator, x), model.outputs
        kept = thinned(model, len(rows))
        if y is not None:
            named = outputs.names if outputs.named else None
            y = columns_like(y, "y", named) if model.classes is None else one_hot_like(y, model.classes, strict=False)
            if y.shape != (len(rows), len(outputs)):
                raise ValueError(f"y has shape {y.shape}, but x and the model call for {(len(rows), len(outputs))}")
            y = y[kept].astype(float)
        reference = outputs_of(model, floats.describe(model), rows[kept])
        if np.isnan(reference).all():
            raise ValueError("the model gives NaN for every row of x; pass rows like those it was built from")
        return cls(levelled(model), x is not None, rows[kept], reference, y, target)

    def error(self, outputs: Array) -> Array | None:
        if self.y is None:
            return None
        if self.model.classes is None:
            return Errors.between(self.model, outputs, np.where(np.isnan(self.reference), np.nan, self.y)).error
        return 1 - self.y[np.arange(len(outputs)), outputs.argmax(axis=1)].mean(keepdims=True)

    def quantized(self, scheme: Scheme, correct: bool | None) -> QuantizedModel:
        if correct is None and not self.given:
            result = self.quantized(scheme, False)
            harmless = result.report_.loss.overall <= max(self.model.report.overall / 2, NOTICEABLE)
            return result if harmless or scheme.bits < FINE_BITS else self.quantized(scheme, True)
        if correct is False:
            return self._measured(tuple(rounded(head, scheme) for head in self.model.heads), scheme, False)
        for heads in corrections(self.model.heads, self.x, scheme):
            result = self._measured(heads, scheme, True)
            if self._is_negligible(result.report_):
                break
        return result

    def _is_negligible(self, report: QuantizedReport) -> bool:
        """Whether a further correction would gain nothing that shows beside the model's own error."""
        small = (report.loss.error <= np.minimum(NEGLIGIBLE * self.model.report.error, MOST_NEGLECTED)).all()
        return bool(small) and _reached(report, truth=False) <= self.target / 2

    def _measured(self, heads: tuple[Head, ...], scheme: Scheme, fit: bool) -> QuantizedModel:
        result = QuantizedModel(replace(self.model, heads=heads), scheme)
        got, changed = result.values(self.x), None
        if self.model.classes is not None:
            changed = float(np.mean(got.argmax(axis=1) != self.reference.argmax(axis=1)))
        result.measured(fit, self.given, Errors.between(self.model, got, self.reference), self.error(got), changed)
        return result
