"""A model as an ONNX graph of plain operators, all of which onnxruntime has in both float32 and float64."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.choices import check_choice
from ..graph import Function, Value, apply, where
from ..model import Model, describe
from ..storage.folder import PathLike
from .files import Export, levels_by_name, model_of, write
from .float32 import in_float32
from .writer import unknown

OPSET, IR_VERSION = 13, 7  # the oldest pair that has all that is needed
PRECISIONS = {"float64": np.float64, "float32": np.float32}
OPERATORS = {
    **{name: name.title() for name in ("add", "sqrt", "exp", "log", "tanh", "sin", "sign", "where", "less", "equal")},
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "rint": "Round",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
}


def _log1p(x: Any) -> Value:
    u = x + 1.0  # dividing by what the sum kept of x undoes its rounding
    return where(u == 1.0, x, np.log(u) * (x / (u - 1.0)))


def _arcsinh(x: Any) -> Value:
    a = abs(x)
    return np.sign(x) * where(a > 1e8, np.log(a) + math.log(2), _log1p(a + a * a / (np.sqrt(a * a + 1.0) + 1.0)))


def _hypot(a: Any, b: Any) -> Any:
    size = np.maximum(np.maximum(abs(a), abs(b)), 1e-30)  # or the squares could overflow
    return size * np.sqrt(np.square(a / size) + np.square(b / size))


def _sinh(x: Any) -> Value:
    half = np.exp(abs(x) * 0.5)
    s = x * x
    series = x + x * s / 6.0 * (s / 20.0 * (s / 42.0 * (s / 72.0 + 1.0) + 1.0) + 1.0)
    return where(s < 0.01, series, np.sign(x) * (half * 0.5 * half - 0.5 / (half * half)))


# numpy functions that ONNX lacks, or has only in float32, in terms of the others.
COMPOSED: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "expm1": lambda x: np.tanh(x * 0.5) * (np.exp(x) + 1.0),  # which takes no difference of close numbers
    "cos": lambda x: np.sin(x + math.pi / 2),
    "hypot": _hypot,
    "log10": lambda x: np.log(x) / math.log(10),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "arcsinh": _arcsinh,
    "sinh": _sinh,
    "logaddexp": lambda a, b: np.maximum(a, b) + _log1p(np.exp(-abs(a - b))),
    "isfinite": lambda x: abs(x) < np.inf,
    "isnan": lambda x: ~(x == x),
    "clip": lambda x, low, high: where(x < low, low, where(x > high, high, x)),
    "any": lambda flags: where(flags, 1.0, 0.0).across("sum") > 0.0,
    "all": lambda flags: ~(~flags).across("any"),
}


def to_onnx(model: Any, path: PathLike, precision: str = "float64", x: Any = None) -> Export:
    """Write a Regressor or Classifier as an ONNX file with a free batch size.

    The input `x` is (n, d). The outputs are `y` (n, m), which holds a classifier's probabilities, and the flags
    `out_of_sample` (n, 1), `inputs_outside` (n, d) and `outputs_outside` (n, m). The names are in the metadata.

    precision: "float64" or "float32". What float32 loses is measured on the rows x, or across the training ranges.
    """
    built = model_of(model, "to_onnx")
    check_choice("precision", precision, PRECISIONS)
    try:
        import onnx
    except ImportError as error:
        raise ImportError("to_onnx needs the onnx package: pip install onnx") from error
    built, loss = in_float32(model, x, "float64") if precision == "float32" else (built, None)
    whole = describe(built)
    flags = {name: whole.results[name] for name in ("inputs_outside", "outputs_outside")}
    flagged = apply("bitwise_or", *(flag.across("any") for flag in flags.values()))
    graph = _Graph(onnx, PRECISIONS[precision])
    proto = graph.whole(Function("surrogate", whole.input, {"y": whole.result, "out_of_sample": flagged, **flags}))
    onnx.helper.set_model_props(proto, _metadata(built))
    return write({Path(path): proto.SerializeToString()}, loss)


def _metadata(model: Model) -> dict[str, str]:
    lists: dict[str, Any] = {"inputs": model.inputs.names, "outputs": model.outputs.names}
    if model.classes is not None:
        lists["classes"] = model.classes.tolist()
    if levels := levels_by_name(model):
        lists["levels"] = levels
    return {key: json.dumps(names, default=str) for key, names in lists.items()}


class _Graph:
    def __init__(self, onnx: Any, real: type) -> None:
        self.onnx, self.real = onnx, real
        self.nodes: list[Any] = []
        self.tensors: list[Any] = []

    def whole(self, function: Function) -> Any:
        helper = self.onnx.helper

        def declared(name: str, value: Value) -> Any:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(bool if value.kind == "b" else self.real))
            return helper.make_tensor_value_info(name, kind, ["rows", value.width])

        for name, result in zip(function.results, self.inline(function, {function.input: "x"})):
            self.nodes.append(helper.make_node("Identity", [result], [name]))
        outputs = [declared(name, value) for name, value in function.results.items()]
        graph = helper.make_graph(self.nodes, function.name, [declared("x", function.input)], outputs, self.tensors)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="mlsurrogate")

    def inline(self, function: Function, given: dict[Value, str]) -> list[str]:
        known = dict(given)
        for node in function.nodes:
            if node not in known:
                known[node] = self.emit(node, [known[arg] for arg in node.args])
        return [known[node] for node in function.results.values()]

    def tensor(self, data: Array, name: str = "") -> str:
        name = f"{name or 'constant'}_{len(self.tensors)}"
        self.tensors.append(
            self.onnx.numpy_helper.from_array(data.astype(self.real) if data.dtype == float else data, name)
        )
        return name

    def node(self, op: str, *args: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, args, [name], name, **attributes))
        return name

    def emit(self, node: Value, args: list[str]) -> str:
        match node.op:
            case "constant":
                return self.tensor(node.data, node.name)
            case "rows":
                column = self.node("Gather", args[1], self.tensor(np.zeros(1, np.int64)), axis=1)
                zeros = self.tensor(np.zeros(node.width))
                return self.node("Add", self.node("Where", self.node("Equal", column, column), zeros, zeros), args[0])
            case "take":
                return self.node("Gather", args[0], self.tensor(node.data.astype(np.int64), "columns"), axis=1)
            case "join":
                return self.node("Concat", *args, axis=1)
            case "dense":  # not MatMul, which onnxruntime fuses with a neighbouring factor that it rounds to float32
                return self.node("Gemm", args[0], self.tensor(node.data.matrix.T, "weights"), args[1])
            case "matmul":
                weights = node.data.weights
                shape = np.array([-1, weights.shape[1], node.width // len(weights)], np.int64)
                matrices = self.node("Reshape", args[0], self.tensor(shape, "shape"))
                products = self.node("Einsum", self.tensor(weights, "weights"), matrices, equation="ui,ric->ruc")
                return self.node("Flatten", products)
            case "call" | "each":
                return self.inline(node.data, {node.data.input: args[0]})[0]
            case "max":
                return self.node("ReduceMax", args[0], axes=[1])
            case "sum":
                return self.node("ReduceSum", args[0], self.tensor(np.ones(1, np.int64), "axes"))
        if node.op in OPERATORS:
            return self.node(OPERATORS[node.op], *args)
        if node.op not in COMPOSED:
            raise unknown(node, "ONNX")
        stand_ins = [Value("input", [], arg.width, arg.kind) for arg in node.args]
        composed = Function(node.op, stand_ins[0], {"y": COMPOSED[node.op](*stand_ins)})
        return self.inline(composed, dict(zip(stand_ins, args)))[0]
