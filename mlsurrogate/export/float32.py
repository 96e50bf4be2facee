"""Whether a model survives single precision."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.choices import warn
from ..graph import Function
from ..model import Model
from .fidelity import NOTICEABLE, Errors, PrecisionWarning, checked_rows, outputs_of, probes, thinned
from .floats import describe

USELESS = 0.25  # of an output's standard deviation


def float32_loss(estimator: Any, function: Function, x: Any, wider: str) -> Errors:
    """Measure a graph in float32. Refuse it if float32 cannot hold the model, and warn if it spoils the model."""
    model: Model = estimator.model_

    def refuse(cause: str) -> ValueError:
        return ValueError(f"{cause}; use precision={wider!r}, or build the model in other units")

    for cause in _beyond_float32(model, function):
        raise refuse(cause)
    rows = probes(model) if x is None else checked_rows(estimator, x)
    rows = rows[thinned(model, len(rows))]
    reference = outputs_of(model, describe(model).only("raw"), rows)
    loss = Errors.between(model, outputs_of(model, function.only("raw"), rows, np.float32), reference)
    worst = int(np.argmax(np.where(np.isinf(loss.worst), np.inf, loss.error)))
    told = f"float32 adds an error of {loss.error[worst]:.2g} to {loss.names[worst]!r}"
    if loss.overall > USELESS or np.isinf(loss.worst[worst]):
        raise refuse(f"{told}, and up to {loss.worst[worst]:.3g} in physical units")
    if (loss.error > np.maximum(model.report.error, NOTICEABLE)).any():
        warn(f"{told}, more than the model's own; use precision={wider!r}", PrecisionWarning)
    return loss


def _beyond_float32(model: Model, function: Function) -> Iterator[str]:
    smallest, largest = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
    for ranges in (model.inputs, model.outputs):
        for name, low, high in zip(ranges.names, ranges.low, ranges.high):
            sizes = [abs(low), abs(high)]
            matters = min(sizes) if np.sign(low) == np.sign(high) else max(sizes)
            if max(sizes) > largest or 0 < matters < smallest:
                yield f"{ranges.side} {name!r} spans [{low:.3g}, {high:.3g}], which float32 cannot hold"
    for node in (node for member in function.family() for node in member.nodes):
        data = node.data.weights if node.op == "dense" else node.data if node.op == "constant" else np.zeros(1)
        if (size := np.abs(data[np.isfinite(data)].astype(float)).max(initial=0)) > largest:
            yield f"the model holds the number {size:.3g}, which float32 cannot"
