"""From a float model to a quantized one."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.choices import check_number, warn
from ...data.frames import columns_like
from ...data.labels import one_hot_like
from ...estimators import TargetMissedWarning
from ...model import Head, Model, Stack, describe
from ...model.teaching import NEGLIGIBLE, ROUGHEST, TEACHING_ROWS, draw_rows, taught
from ..fidelity import USELESS, Errors, PrecisionWarning, checked_rows, outputs_of, probes, thinned
from ..files import model_of
from .correction import corrections, rounded
from .formats import BITS, MOST_ACTIVATION_BITS, Scheme
from .headroom import extra_bits, levelled
from .model import QuantizedModel
from .report import QuantizedReport, array_sizes

ALARMING = 0.05  # nobody should lose more than this without being told
MOST_NEGLECTED = 0.005  # of an output's spread: a greater loss is worth correcting, however rough the model


def quantize(
    model: Any,
    bits: int | None = None,
    granularity: str = "neuron",
    x: Any = None,
    y: Any = None,
    *,
    activation_bits: int | None = None,
    target_error: float | None = None,
    correct: bool = True,
) -> QuantizedModel:
    """Turn a Regressor or Classifier into integer arithmetic.

    The weights are corrected for their rounding, on rows that the model labels itself. A head that holds other members
    than stacks first teaches a small stack. A result that loses over a quarter of an output's spread is refused.

    bits: the width of a weight, 4 to 32; by default 8.
    granularity: which weights share a format: those of a "layer", those of a "neuron", or none ("weight").
    x: the training inputs. The correction then attends most to rows like them, and the loss is measured on them.
    y: the training targets. With them the report also holds the error against the truth.
    activation_bits: the width of an activation, 4 to 28; by default at least 16, and 8 to 12 more than a weight's.
    target_error: instead of `bits`, take the fewest that keep the error against the float model and y under this.
    correct: False only rounds the weights, and returns the result however much it loses.
    """
    model_of(model, "quantize")
    width = 8 if bits is None else bits
    Scheme(width, granularity, MOST_ACTIVATION_BITS if activation_bits is None else activation_bits)  # checks them
    if not isinstance(correct, bool):
        raise TypeError(f"correct must be True or False, not {correct!r}")
    if target_error is not None:
        check_number("target_error", target_error, 0, open_low=True)
        if bits is not None:
            raise ValueError("target_error chooses the bits; give one or the other")
    job = _Job.checked(model, x, y, target_error or math.inf)
    stacks = job.of_stacks(width)

    @cache
    def quantized(width: int) -> QuantizedModel:
        usual = min(max(width, 8) + 8 + extra_bits(stacks), MOST_ACTIVATION_BITS)
        return job.quantized(stacks, Scheme(width, granularity, activation_bits or usual), correct)

    result = quantized(width) if target_error is None else _with_fewest_bits(job, quantized)
    told = f"{result.scheme.bits}-bit weights and {result.scheme.activation_bits}-bit activations add an error of"
    if correct and _is_useless(result.report_):
        loss = max(result.report_.loss.overall, result.report_.changed or 0)
        raise ValueError(f"{told} {loss:.2g}; use more bits, or correct=False to get a model however much it loses")
    if target_error is not None:
        _warn_of_a_miss(job, result.report_)
    elif _reached(result.report_, truth=False) > max(ALARMING, job.model.report.overall):
        remedy = "use more bits" if correct else "leave out correct=False, or use more bits"
        warn(f"{told} {_reached(result.report_, truth=False):.2g}; {remedy}", PrecisionWarning)
    return result


def _with_fewest_bits(job: "_Job", quantized: Callable[[int], QuantizedModel]) -> QuantizedModel:
    def suffices(width: int) -> bool:
        report = quantized(width).report_
        return _reached(report, job.can_meet_y) <= job.target and not _is_useless(report)

    return quantized(BITS[bisect_left(BITS[:-1], True, key=suffices)])


def _warn_of_a_miss(job: "_Job", report: QuantizedReport) -> None:
    error = _reached(report, truth=True)
    if error <= job.target:
        return
    own = job.error(job.reference)
    if own is not None and not job.can_meet_y:
        limit = f"the float model's own, {own.max():.3g}"
    else:
        limit = "how closely a small stack follows the model" if report.taught else "the integers' precision"
    warn(f"target_error is {job.target:g}, but the error is {error:.3g}; it is limited by {limit}", TargetMissedWarning)


def _is_useless(report: QuantizedReport) -> bool:
    return not max(report.loss.overall, report.changed or 0) <= USELESS


def _reached(report: QuantizedReport, truth: bool) -> float:
    """The error against the float model, or the greater of that and the one against y."""
    loss = report.loss.overall if report.changed is None else report.changed
    return max(loss, report.error.max()) if truth and report.error is not None else loss


@dataclass(frozen=True, eq=False)
class _Job:
    """A float model, and the rows x on which to measure its quantized forms."""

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
        reference = outputs_of(model, describe(model), rows[kept])
        if np.isnan(reference).all():
            raise ValueError("the model gives NaN for every row of x; pass rows like those it was built from")
        return cls(model, x is not None, rows[kept], reference, y, target)

    def error(self, outputs: Array) -> Array | None:
        if self.y is None:
            return None
        if self.model.classes is None:
            return Errors.between(self.model, outputs, np.where(np.isnan(self.reference), np.nan, self.y)).error
        return 1 - self.y[np.arange(len(outputs)), outputs.argmax(axis=1)].mean(keepdims=True)

    @cached_property
    def can_meet_y(self) -> bool:
        """Whether the float model itself is within the target of y."""
        own = self.error(self.reference)
        return own is not None and bool(own.max() < self.target)

    @cached_property
    def training_rows(self) -> Array:
        return draw_rows(self.model, len(thinned(self.model, TEACHING_ROWS)), self.x if self.given else None)

    @cached_property
    def teachers(self) -> list[int]:
        """The heads that have no integer form as they are."""
        heads = enumerate(self.model.heads)
        return [i for i, head in heads if not all(isinstance(member, Stack) for member in head.members)]

    def of_stacks(self, bits: int) -> Model:
        """The model as `levelled` stacks alone. A student aims for half the target, or else for the last bit."""
        if not self.teachers:
            return levelled(self.model)
        ceiling = min(self.target / 2, ROUGHEST)
        floor = 2.0**-bits if math.isinf(self.target) else ceiling
        return levelled(taught(self.model, self.teachers, self.training_rows, floor, ceiling))

    def quantized(self, stacks: Model, scheme: Scheme, correct: bool) -> QuantizedModel:
        if not correct:
            return self._measured(stacks, tuple(rounded(head, scheme) for head in stacks.heads), scheme, False)
        for heads in corrections(stacks.heads, self.training_rows, scheme):
            result = self._measured(stacks, heads, scheme, True)
            if self._is_negligible(result.report_):
                break
        return result

    def _is_negligible(self, report: QuantizedReport) -> bool:
        """Whether a further correction would gain nothing that shows beside the model's own error."""
        small = (report.loss.error <= np.minimum(NEGLIGIBLE * self.model.report.error, MOST_NEGLECTED)).all()
        return bool(small) and _reached(report, truth=False) <= self.target / 2

    def _measured(self, stacks: Model, heads: tuple[Head, ...], scheme: Scheme, corrected: bool) -> QuantizedModel:
        result = QuantizedModel(replace(stacks, heads=heads), scheme)
        got = result.values(self.x)
        changed = None
        if self.model.classes is not None:
            changed = float(np.mean(got.argmax(axis=1) != self.reference.argmax(axis=1)))
        loss = Errors.between(self.model, got, self.reference)
        sizes = array_sizes(result.graph)
        result.report_ = QuantizedReport(
            scheme, corrected, self.given, loss, self.error(got), changed, sizes, len(self.teachers)
        )
        return result
