"""What the policies make of a model's results, and what they have to say.

`settled` takes the arrays of a block of rows, or the values of a graph. So the library and the exports share it.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..core import OutOfSampleError
from ..core.arrays import Array
from ..core.text import listing
from ..graph import Formula, Function, Value, argument, rows
from .evaluation import Evaluation
from .intervals import interval, levels_for
from .region import Boundary
from .structure import Structure

GIVE_NAN = ("nan", "raise")  # in an export, which cannot raise
SPEAK = ("raise", "warn")


def settled(model: Structure, x: Any, results: Mapping[str, Any], give_nan: Collection[str]) -> dict[str, Any]:
    """Let the policies act on the `Evaluation.results` at the clipped rows x, with any Jacobian or interval among them.

    Gives y; raw, which is y before the outputs' policies; the flags inputs_outside and outputs_outside; one flag
    for each boundary, beyond0 and on; and any jacobian, low and high.

    A row is NaN if an input is not finite, or a map has no finite value for it.
    """
    inputs, outputs = model.inputs, model.outputs
    inputs_outside = inputs.outside(x)
    beyond = {f"beyond{i}": boundary.outside(results[f"boundary{i}"]) for i, boundary in enumerate(model.region)}
    for boundary, flags in zip(model.region, beyond.values()):
        inputs_outside = inputs_outside | (flags & boundary.columns(len(inputs)))
    lost = _any(~np.isfinite(results["inputs"]) | (inputs_outside & inputs.under(give_nan)))
    if "mapped" in results:
        lost = lost | _any(~np.isfinite(results["mapped"]))
    raw = np.where(lost, np.nan, results["raw"])
    outputs_outside = outputs.outside(raw)
    y = np.where(outputs_outside & outputs.under(give_nan), np.nan, outputs.clipped(raw))
    found = {"y": y, "raw": raw, "inputs_outside": inputs_outside, "outputs_outside": outputs_outside} | beyond
    if "jacobian" in results:  # what a policy clips has no slope
        output, column = np.indices((len(outputs), len(inputs))).reshape(2, -1)
        kept = (y == raw)[:, output] & (results["inputs"] == x)[:, column]
        found["jacobian"] = np.where(np.isnan(y)[:, output], np.nan, np.where(kept, results["jacobian"], 0.0))
    if "low" in results:
        found |= around(y, outputs.clipped(results["low"]), outputs.clipped(results["high"]))
    return found


def around(y: Any, low: Any, high: Any) -> dict[str, Any]:
    """Ends that are NaN where y is, and that rounding has not left on the wrong side of it."""
    return {"low": np.minimum(low, y), "high": np.maximum(high, y)}


def _any(flags: Any) -> Any:
    return np.any(flags, axis=1, keepdims=True)


def describe(
    model: Structure,
    formulas: Mapping[str, Formula] | None = None,
    *,
    jacobian: bool = False,
    coverage: float | None = None,
) -> Function:
    """The whole model as a graph for a writer, with the results that `settled` lists.

    formulas: what to put in place of activations, by name. They serve for predictions alone.
    jacobian, coverage: whether to add the Jacobian, and intervals that cover this share.
    """
    given = argument("x", len(model.inputs))
    x = model.inputs.wrapped(given).named("wrapped")
    alone = not jacobian and coverage is None
    found = Evaluation(model, model.inputs.clipped(x).named("inputs"), (formulas or {}) if alone else None)
    results: dict[str, Value] = found.results()
    if jacobian:
        results["jacobian"] = found.jacobian()
    if coverage is not None:
        results["low"], results["high"] = interval(found, rows(levels_for(model, coverage), x))
    whole = settled(model, x, results, GIVE_NAN)
    return Function("evaluate", given, {name: value.named(name) for name, value in whole.items()})


def message(model: Structure, x: Array, found: Mapping[str, Array], first_row: int) -> str:
    """Act on `raise` for a block of rows with these results, and return what `warn` has to say, if anything."""
    said = [
        model.inputs.message(x, first_row),
        _outside_region(model, found, first_row),
        _outside_domain(model, x, first_row) if np.isnan(found["raw"]).any() else "",
        model.outputs.message(found["raw"], first_row),
    ]
    return next(filter(None, said), "")


def region_message(model: Structure, boundary: Boundary) -> tuple[str, str]:
    """The policy that speaks of a row beyond a boundary, if any, and what it says after "row 7"."""
    columns = sorted(set(boundary.inputs.columns.tolist()))
    policies = model.inputs.policies[columns].tolist()
    policy = next((policy for policy in SPEAK if policy in policies), "")
    names = listing([repr(model.inputs.names[j]) for j in columns])
    return policy, f"lies {boundary.reason} (inputs: {names}); out_of_sample(x) flags every such row"


def _outside_region(model: Structure, found: Mapping[str, Array], first_row: int) -> str:
    said = ""
    for i, boundary in enumerate(model.region):
        beyond = boundary.outside(found[f"boundary{i}"])
        if beyond.any():
            policy, text = region_message(model, boundary)
            told = f"row {first_row + beyond.argmax()} {text}"
            if policy == "raise":
                raise OutOfSampleError(told)
            if policy == "warn":
                said = said or told
    return said


def _outside_domain(model: Structure, x: Array, first_row: int) -> str:
    """Under `warn`, a NaN never comes silently, even from a value close to the range."""
    speaking = model.inputs.under(SPEAK)
    for head in model.heads:
        for j, m in zip(head.inputs.columns, head.inputs.maps):
            if speaking[j] and not m.accepts(x[:, j]).all():
                row = int(np.argmin(m.accepts(x[:, j])))
                return (
                    f"input {model.inputs.names[j]!r} is {x[row, j]:.6g} in row {first_row + row}, but its "
                    f"{m.name} map needs it {m.domain}; the prediction for that row is NaN"
                )
    return ""
