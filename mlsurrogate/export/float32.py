"""A model in single precision, and what that loses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Array, blocks
from ..core.choices import warn
from ..core.threads import on_one_thread
from ..graph import Formula, Function, argument, function
from ..model import Head, Model, describe
from ..model.teaching import TEACHING_ROWS, Teacher, draw_rows, taught
from .precision import (
    NOTICEABLE,
    USELESS,
    Errors,
    PrecisionWarning,
    checked_rows,
    most_links,
    outputs_of,
    probes,
    thinned,
)

FLOOR = NOTICEABLE / 2  # no head needs to be closer to its float64 form
BLOCK_ROWS = 256
ROUNDING = float(np.finfo(np.float32).eps)


@on_one_thread
def in_float32(
    estimator: Any, x: Any, wider: str, formulas: Mapping[str, Formula] | None = None
) -> tuple[Model, Errors]:
    """The model to write in float32, and its loss. Refuse if float32 cannot hold the model, and warn if it spoils it.

    wider: the name of the precision to suggest instead.
    """
    model: Model = estimator.model_

    for cause in _ranges_beyond_float32(model):
        raise _refusal(cause, wider)
    given = None if x is None else checked_rows(estimator, x)
    rows = probes(model) if given is None else given[thinned(model, len(given))]
    # The rows of the runs must stay within their boundaries when they are rounded.
    region = tuple(b.allowing_for(ROUNDING, model.inputs.low, model.inputs.high) for b in model.region)
    narrow = replace(_with_students(model, rows, given, most_links(estimator)), region=region)
    graph = describe(narrow, formulas)
    check_constants(graph, wider)
    reference = outputs_of(model, describe(model).only("raw"), rows)
    loss = Errors.between(model, outputs_of(model, graph.only("raw"), rows, np.float32), reference)
    worst = int(np.argmax(np.where(np.isinf(loss.worst), np.inf, loss.error)))
    told = f"float32 adds an error of {loss.error[worst]:.2g} to {loss.names[worst]!r}"
    if loss.overall > USELESS or np.isinf(loss.worst[worst]):
        raise _refusal(f"{told}, and up to {loss.worst[worst]:.3g} in physical units", wider)
    if (loss.error > np.maximum(model.report.error, NOTICEABLE)).any():
        warn(f"{told}, more than the model's own; use precision={wider!r}", PrecisionWarning)
    return narrow, loss


def _refusal(cause: str, wider: str) -> ValueError:
    return ValueError(f"{cause}; use precision={wider!r}, or build the model in other units")


def _with_students(model: Model, rows: Array, given: Array | None, cap: float) -> Model:
    """Replace each head that float32 spoils, as it does one whose large weights cancel, if a student comes closer."""
    teachers = {i: Teacher.of(model, head, rows, FLOOR) for i, head in enumerate(model.heads) if len(head.inputs)}
    misses = {i: _miss(model.heads[i], teacher) for i, teacher in teachers.items()}
    spoiled = [i for i, miss in misses.items() if miss > 1]
    if not spoiled:
        return model
    students = taught(model, spoiled, draw_rows(model, TEACHING_ROWS, given), FLOOR, most_links=cap).heads
    heads = list(model.heads)
    for i in spoiled:
        if _miss(students[i], teachers[i]) < misses[i]:
            heads[i] = students[i]
    return replace(model, heads=tuple(heads))


def _miss(head: Head, teacher: Teacher) -> float:
    """How far a head's members in float32 are from the teacher's labels."""
    mean = function("mean", argument("n", len(head.inputs)), head.mixture.mean)
    parts = [mean.run(teacher.n[block], np.float32)[0] for block in blocks(len(teacher.n), BLOCK_ROWS)]
    return teacher.miss(np.concatenate(parts))


def _ranges_beyond_float32(model: Model) -> Iterator[str]:
    smallest, largest = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
    for ranges in (model.inputs, model.outputs):
        for name, low, high in zip(ranges.names, ranges.low, ranges.high):
            sizes = [abs(low), abs(high)]
            matters = min(sizes) if np.sign(low) == np.sign(high) else max(sizes)
            if max(sizes) > largest or 0 < matters < smallest:
                yield f"{ranges.side} {name!r} spans [{low:.3g}, {high:.3g}], which float32 cannot hold"


def check_constants(graph: Function, wider: str) -> None:
    """Refuse a graph with a number beyond float32."""
    for node in (node for member in graph.family() for node in member.nodes):
        if node.op in ("dense", "constant"):
            data = node.data.weights if node.op == "dense" else node.data
            size = np.abs(data[np.isfinite(data)].astype(float)).max(initial=0)
            if size > float(np.finfo(np.float32).max):
                raise _refusal(f"the model holds the number {size:.3g}, which float32 cannot", wider)
