"""From a float model to a quantized one."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.choices import check_number, warn
from ...core.threads import on_one_thread
from ...data.frames import columns_like
from ...data.labels import one_hot_like
from ...estimators import TargetMissedWarning
from ...model import Head, Member, Model, Stack, describe
from ...model.teaching import NEGLIGIBLE, ROUGHEST, TEACHING_ROWS, Teacher, draw_rows, taught
from ..files import model_of
from ..precision import USELESS, Errors, PrecisionWarning, checked_rows, most_links, outputs_of, probes, thinned
from .correction import corrections, rounded
from .formats import BITS, MOST_ACTIVATION_BITS, Scheme
from .headroom import extra_bits, levelled
from .integers import emulate_head
from .model import QuantizedModel
from .report import QuantizedReport, array_sizes

ALARMING = 0.05  # nobody should lose more than this without being told
MOST_NEGLECTED = 0.005  # of an output's spread: a greater loss is worth correcting, however rough the model
BESIDE_STUDENTS = 1.2  # rounding may leave this many times the loss that students had before it


@on_one_thread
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

    The weights are corrected for their rounding, on rows that the model labels itself. A head with other members than
    stacks, or whose stacks the rounding spoils, teaches a small stack that takes its place. A result
    that loses over a quarter of an output's spread is refused.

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

    def quantized(stacks: _Stacks, width: int) -> QuantizedModel:
        usual = min(max(width, 8) + 8 + extra_bits(stacks.model), MOST_ACTIVATION_BITS)
        return job.quantized(stacks, Scheme(width, granularity, activation_bits or usual), correct)

    others = [i for i, head in enumerate(job.model.heads) if not all(map(_is_plain_stack, head.members))]
    stacks = job.stacks(others, width)
    if target_error is not None:
        result = _with_fewest_bits(job, cache(partial(quantized, stacks)))
    else:
        result = quantized(stacks, width)
        if correct and job.is_alarming(result.report_) and (spoiled := job.spoiled(stacks, result)):
            retried = quantized(job.stacks(sorted(others + spoiled), width), width)
            result = min(result, retried, key=lambda candidate: _worst_loss(candidate.report_))
    told = f"{result.scheme.bits}-bit weights and {result.scheme.activation_bits}-bit activations add an error of"
    loss = _worst_loss(result.report_)
    if correct and loss > USELESS:
        raise ValueError(f"{told} {loss:.2g}; use more bits, or correct=False to get a model however much it loses")
    if target_error is not None:
        _warn_of_a_miss(job, result.report_)
    elif job.is_alarming(result.report_):
        remedy = "use more bits" if correct else "leave out correct=False, or use more bits"
        warn(f"{told} {loss:.2g}; {remedy}", PrecisionWarning)
    return result


def _with_fewest_bits(job: "_Job", quantized: Callable[[int], QuantizedModel]) -> QuantizedModel:
    def suffices(width: int) -> bool:
        report = quantized(width).report_
        return _reached(report, job.can_meet_y) <= job.target and _worst_loss(report) <= USELESS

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


def _is_plain_stack(member: Member) -> bool:
    """A layer's values share one format, which suits no layer that reads several others."""
    return isinstance(member, Stack) and not member.network.skips


def _worst_loss(report: QuantizedReport) -> float:
    return max(report.loss.overall, report.changed or 0)


def _reached(report: QuantizedReport, truth: bool) -> float:
    """The error against the float model, or the greater of that and the one against y."""
    loss = report.loss.overall if report.changed is None else report.changed
    return max(loss, report.error.max()) if truth and report.error is not None else loss


@dataclass(frozen=True, eq=False)
class _Stacks:
    """A `levelled` float model of stacks alone."""

    model: Model
    taught: list[int]  # the heads that are students
    missed: Array | float  # the loss that these leave each output with, before anything is rounded


@dataclass(frozen=True, eq=False)
class _Job:
    """A float model, and the rows x on which to measure its quantized forms."""

    model: Model
    given: bool  # whether the rows are the user's
    x: Array
    reference: Array
    y: Array | None
    target: float
    most_links: float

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
        return cls(model, x is not None, rows[kept], reference, y, target, most_links(estimator))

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

    def stacks(self, teachers: list[int], bits: int) -> _Stacks:
        """The model with students for these heads. They aim for half the target, or else for the last bit."""
        if not teachers:
            return _Stacks(levelled(self.model), [], 0.0)
        ceiling = min(self.target / 2, ROUGHEST)
        floor = 2.0**-bits if math.isinf(self.target) else ceiling
        model = taught(self.model, teachers, self.training_rows, floor, ceiling, self.most_links)
        missed = Errors.between(self.model, outputs_of(model, describe(model), self.x), self.reference)
        return _Stacks(levelled(model), teachers, missed.error)

    def is_alarming(self, report: QuantizedReport) -> bool:
        return _reached(report, truth=False) > max(ALARMING, self.model.report.overall) or _worst_loss(report) > USELESS

    def spoiled(self, stacks: _Stacks, result: QuantizedModel) -> list[int]:
        """The model's own stacks that no correction could save, as happens where huge weights cancel."""
        found = []
        for i, (exact, head) in enumerate(zip(stacks.model.heads, result.model_.heads)):
            if i not in stacks.taught and len(head.inputs):
                teacher = Teacher.of(stacks.model, exact, self.x, floor=ROUGHEST)
                if teacher.miss(emulate_head(head, teacher.n, result.scheme)) > 1:
                    found.append(i)
        return found

    def quantized(self, stacks: _Stacks, scheme: Scheme, correct: bool) -> QuantizedModel:
        if not correct:
            return self._measured(stacks, tuple(rounded(head, scheme) for head in stacks.model.heads), scheme, False)
        for heads in corrections(stacks.model.heads, self.training_rows, scheme):
            result = self._measured(stacks, heads, scheme, True)
            if self._is_negligible(result.report_, stacks.missed):
                break
        return result

    def _is_negligible(self, report: QuantizedReport, missed: Array | float) -> bool:
        """Whether a further correction would gain nothing that shows beside the model's own error, or the students'."""
        allowed = np.minimum(NEGLIGIBLE * self.model.report.error, MOST_NEGLECTED)
        small = (report.loss.error <= np.hypot(allowed, BESIDE_STUDENTS * missed)).all()
        return bool(small) and _reached(report, truth=False) <= max(self.target / 2, BESIDE_STUDENTS * np.max(missed))

    def _measured(self, stacks: _Stacks, heads: tuple[Head, ...], scheme: Scheme, corrected: bool) -> QuantizedModel:
        result = QuantizedModel(replace(stacks.model, heads=heads), scheme)
        got = result.values(self.x)
        changed = None
        if self.model.classes is not None:
            changed = float(np.mean(got.argmax(axis=1) != self.reference.argmax(axis=1)))
        loss = Errors.between(self.model, got, self.reference)
        sizes = array_sizes(result.graph)
        result.report_ = QuantizedReport(
            scheme, corrected, self.given, loss, self.error(got), changed, sizes, len(stacks.taught)
        )
        return result
