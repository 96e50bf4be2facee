"""A model as a function of CasADi, which differentiates it by itself, to any order.

So each operation is written in a form whose derivatives are the library's also at ties and at zero, where an
optimizer that starts from a training run or from a bound meets them.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..graph import Function, Value, jacobian
from ..model import describe
from ..storage.folder import PathLike
from .files import Export, levels_by_name, model_of, write
from .floats import with_status
from .writer import unknown

ROUNDING = 1e-12  # a squared distance below this counts as that of a row on a centre
LIBRARY = {
    **{name: name for name in ("exp", "expm1", "log", "log10", "tanh", "sin", "cos", "sinh", "hypot", "sign", "power")},
    "arcsinh": "asinh",
    "absolute": "fabs",
    "add": "plus",
    "subtract": "minus",
    "multiply": "times",
    "divide": "rdivide",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "bitwise_and": "logic_and",
    "bitwise_or": "logic_or",
    "invert": "logic_not",
    "where": "if_else",
    "sum": "sum1",
    "max": "mmax",
    "join": "vertcat",
}


def to_casadi(model: Any, status: bool = False) -> Any:
    """A Regressor or Classifier as a casadi.Function from the vector x to the vector y, in physical units.

    Its attribute `levels` gives, by the name of each category, the number for each of its levels.

    status: whether to add a second output, which is 1 if an input is flagged, plus 2 if an output is.
    """
    built = model_of(model, "to_casadi")
    try:
        import casadi
    except ImportError as error:
        raise ImportError("to_casadi needs the casadi package: pip install casadi") from error
    whole = with_status(describe(built))
    whole = whole if status else whole.only("y")
    x = casadi.MX.sym("x", len(built.inputs))
    results = [casadi.densify(result) for result in _Expressions(casadi).results(whole, x)]
    function: Any = casadi.Function("surrogate", [x], results, ["x"], list(whole.results))
    function.levels = levels_by_name(built)
    return function


def save_casadi(model: Any, path: PathLike) -> Export:
    """Write the function as a file for casadi.Function.load."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.casadi")
        to_casadi(model).save(str(file))
        return write({Path(path): file.read_bytes()})


class _Expressions:
    """A value is a column vector here."""

    def __init__(self, casadi: Any) -> None:
        self.ca = casadi

    def results(self, function: Function, given: Any) -> list[Any]:
        known = {function.input: given}
        for node in function.nodes:
            if node.op == "each":
                known[node] = self._each(node, known)
            elif node.op != "input":
                known[node] = self._computed(node, [known[arg] for arg in node.args])
        return [known[node] for node in function.results.values()]

    def _each(self, node: Value, known: dict[Value, Any]) -> Any:
        function = node.data
        (source,) = node.args
        z = known[source]
        if source.op == "absolute":  # of a squared distance that rounding made negative; its slopes must not turn
            signed = known[source.args[0]]
            z = self.ca.if_else(signed < -ROUNDING, -signed, signed)
        if function.slope is None:
            return self.results(function, z)[0]
        zero = np.zeros((1, 1))
        stepwise = Function("slope", function.input, {"y": jacobian(function.result, function.input)})
        value, stated, found = (part.run(zero)[0].item() for part in (function, function.slope, stepwise))
        if np.isclose(stated, found):
            return self.results(function, z)[0]
        # A kernel's root hides its slope at 0, so its tangent stands in for it there.
        near = self.ca.fabs(z) < ROUNDING
        return self.ca.if_else(near, value + stated * z, self.results(function, self.ca.if_else(near, 1, z))[0])

    def _computed(self, node: Value, args: list[Any]) -> Any:
        ca = self.ca
        if node.op in LIBRARY:
            return getattr(ca, LIBRARY[node.op])(*args)
        if node.op == "constant":
            return ca.MX(ca.DM(node.data.astype(float)))
        a = args[0]
        match node.op:
            case "rows":
                return ca.repmat(a, node.width // a.numel())
            case "take":
                return ca.vec(a[node.data.tolist()])
            case "dense":
                return ca.densify(ca.mtimes(ca.sparsify(ca.DM(node.data.weights)), a) + args[1])
            case "matmul":  # CasADi's matrices are in column-major order
                weights = ca.sparsify(ca.DM(node.data.weights.T))
                return ca.vec(ca.densify(ca.mtimes(ca.reshape(a, -1, weights.size1()), weights)))
            case "call":
                return self.results(node.data, a)[0]
            case "negative":
                return -a
            case "square":
                return a**2
            case "sqrt":  # flat at 0, as in the library
                return ca.if_else(a == 0, 0, ca.sqrt(ca.if_else(a == 0, 1, a)))
            case "rint":
                return ca.floor(a + 0.5)
            case "cbrt":
                return ca.sign(a) * ca.fabs(a) ** (1 / 3)
            case "maximum" | "minimum":
                return ca.if_else(a < args[1] if node.op == "maximum" else a > args[1], args[1], a)
            case "clip":
                return ca.if_else(a < args[1], args[1], ca.if_else(a > args[2], args[2], a))
            case "logaddexp":
                high, low = (ca.if_else(a > args[1], *pair) for pair in (args, args[::-1]))
                return high + ca.log1p(ca.exp(low - high))
            case "isfinite":
                return ca.fabs(a) < np.inf
            case "isnan":
                return ca.logic_not(ca.fabs(a) <= np.inf)
            case "any":
                return ca.sum1(a) > 0
        raise unknown(node, "CasADi")
