"""What the exports of floats add to the model's graph: forms for float32, and a status beside the results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ..core.arrays import Array
from ..graph import Formula, Function, Value, apply, argument, flattened, function, where
from ..model import Head, Model, describe

# tanh z = z P(z^2) / Q(z^2) within 2.2e-8 up to |z| = 9, beyond which a float holds only 1. A minimax fit.
_P = (1.34196354e-08, 2.06611292e-05, 0.00349898802, 0.133839735, 1.0)
_Q = (7.80465341e-07, 0.000329102516, 0.0258901758, 0.46717295, 1.0)


def _rational_tanh(z: Value) -> Value:
    s = z * z
    above, below = (reduce(lambda total, c: total * s + c, terms[2:], s * terms[0] + terms[1]) for terms in (_P, _Q))
    return z * above / below


_TANH = function("tanh", argument("z", 1), _rational_tanh, "tanh, for -9 to 9")


def _quick_tanh(z: Value) -> Value:
    # Each limit has a loop of its own. In one loop they become branches, and compilers then do not vectorize it.
    return _TANH(apply("minimum", apply("maximum", z, -9.0).named("raised"), 9.0).named("limited"), "each")


# As accurate as a float can show, and several times quicker than the C library.
QUICK: dict[str, Formula] = {"tanh": _quick_tanh, "sigmoid": lambda z: _quick_tanh(z * 0.5) * 0.5 + 0.5}


def constant_outputs(head: Head) -> Array:
    """The normalized outputs (1, k) of a head that reads no input."""
    return head.mixture(np.empty((1, 0)))


def with_status(whole: Function, name: str = "predict", more: Sequence[str] = ()) -> Function:
    """The outputs, the results named in `more`, and a status: 1 if an input is flagged, plus 2 if an output is."""
    inputs, outputs = (whole.results[f"{side}_outside"].across("any") for side in ("inputs", "outputs"))
    results = {"y": whole.result} | {key: whole.results[key] for key in more}
    return replace(whole, name=name, results=results | {"status": where(inputs, 1, 0) + where(outputs, 2, 0)})


def with_jacobian(model: Model) -> Function:
    """The outputs, their Jacobian and the status. Flattened, so that slopes reuse what the values have computed."""
    return flattened(with_status(describe(model, jacobian=True), "jacobian", ["jacobian"]))


def with_interval(model: Model, coverage: float) -> Function:
    """The outputs, the ends of their intervals, and the status."""
    return flattened(with_status(describe(model, coverage=coverage), "interval", ["low", "high"]))
