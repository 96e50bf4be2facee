"""A model as one Python file that needs only numpy."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core import Ranges
from ..core.arrays import Array
from ..graph import REDUCTIONS, Function, Value, argument, flattened
from ..model import Model, describe
from ..model.policies import region_message
from ..storage.folder import PathLike
from .files import Export, levels_by_name, model_of, write
from .writer import OPERATORS, Writer, bare, indented, lattice, progression, unknown, wrapped

OPENING = '''"""A surrogate model written by mlsurrogate. It needs only numpy.

predict(x)         rows (n, {inputs}) in physical units, or one such row, in the order of INPUTS
jacobian(x)        the slopes of the outputs by the inputs: (n, {outputs}, {inputs}), or ({outputs}, {inputs})
out_of_sample(x)   flags what lies outside the training ranges: .inputs, .outputs and .rows{more}
"""

import warnings
from collections import namedtuple

import numpy as np

Flags = namedtuple("Flags", "inputs outputs rows")
'''

HELPERS = '''def _labels(x):
    """The labels of the columns of a table, or of the values in one row."""
    if hasattr(x, "indexes") and hasattr(x, "ndim"):  # xarray
        return list(x.indexes.get(x.dims[-1], ())) if x.dims else []
    for attribute in ("_fields", "column_names", "columns"):
        if hasattr(type(x), attribute):
            return list(getattr(x, attribute))
    return list(x.keys() if hasattr(x, "keys") else getattr(getattr(x, "dtype", None), "names", None) or ())


def _ordered(x):
    """The values of x in the order of INPUTS: by name if both sides have names, else by position."""
    if isinstance(x, (list, tuple)) and x and not hasattr(x, "_fields"):
        return [_ordered(row) for row in x] if type(x[0]) not in (float, list) and _labels(x[0]) else x
    labels = [] if type(x) is np.ndarray and not x.dtype.names else _labels(x)
    if not labels:
        return x
    names = [" ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label) for label in labels]
    numbered = not any(isinstance(label, (str, tuple)) for label in labels)
    if len(INPUTS) == 1 and np.ndim(x) == 1 and (numbered or getattr(x, "name", None) == INPUTS[0]):
        return x  # the column of the only input, whose labels belong to rows
    shared, positions = set(names) & set(INPUTS), list(range(len(labels)))
    if numbered and not (shared and (len(shared) == len(INPUTS) or labels != positions)):
        if np.ndim(x) == 2 and labels != positions and set(labels) == set(positions):
            raise ValueError(f"the columns of x are numbered {labels}; sort them, or pass an array to go by position")
        return x
    for name in INPUTS if NAMED else ():
        if names.count(name) != 1:
            raise ValueError(f"x needs one column named {name!r}; it has {names}")
    places = [names.index(name) for name in INPUTS] if NAMED else range(len(names))
    if hasattr(x, "_fields"):
        return [x[j] for j in places]
    if hasattr(x, "indexes") and hasattr(x, "ndim"):
        return np.asarray(x)[..., places]
    columns = [x[labels[j]] for j in places]
    # numpy would put real values in the place of the nulls of an Arrow dictionary column.
    columns = [c.to_pylist() if hasattr(c, "to_pylist") and c.null_count else c for c in columns]
    return np.array(columns, dtype=object if LEVELS else None).T


def _number(cell, levels):
    """The number for a cell of a category. A text that is no level gets one below them all."""
    if cell is None or str(cell) in ("", "nan", "<NA>"):
        return levels.get(cell, np.nan)
    name = cell if isinstance(cell, str) else repr(float(cell)).removesuffix(".0")
    if name in levels:
        return levels[name]
    return -2 * abs(min(levels.values())) - 1 if isinstance(cell, str) else cell


def _numbers(x):
    """An array of floats, with the levels of each category as their numbers."""
    if not LEVELS:
        return np.asarray(x, dtype=float)
    x = np.array(x, dtype=object, order="C")
    if len(INPUTS) == 1 or x.shape[-1:] == (len(INPUTS),):
        rows = x.reshape(-1, len(INPUTS))
        for name, levels in LEVELS.items():
            j = INPUTS.index(name)
            rows[:, j] = [_number(cell, levels) for cell in rows[:, j]]
        return x.astype(float)
    return np.empty(x.shape)  # whose shape is refused


def _columns(x):
    """Return x as (inputs, n), the layout of all that follows, and the index that gives results the shape of x."""
    x = _numbers(_ordered(x))
    if x.ndim < 2 and x.size == len(INPUTS):
        return x.reshape(-1, 1), 0
    if x.ndim == 1 and len(INPUTS) == 1:
        x = x[:, None]
    if x.ndim != 2 or x.shape[1] != len(INPUTS):
        raise ValueError(f"x has shape {x.shape}; give (rows, {len(INPUTS)}), or ({len(INPUTS)},) for one row")
    return np.ascontiguousarray(x.T), slice(None)


def _evaluate(x, function):
    with np.errstate(all="ignore"):
        blocks = [function(x[:, start : start + 512]) for start in range(0, max(x.shape[1], 1), 512)]
    return blocks[0] if len(blocks) == 1 else [np.concatenate(parts, axis=1) for parts in zip(*blocks)]


def _apply_policies(p, names, policies, low, high):
    """Act on the policies `raise` and `warn`, which speak of values outside [low, high]."""
    for policy in ("raise", "warn"):
        for row, j in np.argwhere(((p < low) | (p > high)) & (policies == policy))[:1]:
            message = f"{names[j]!r} is {p[row, j]:.6g} in row {row}, outside the training range"
            if policy == "raise":
                raise ValueError(message)
            warnings.warn(message, stacklevel=4)


def _outputs(x, function):
    x, index = _columns(x)
    y, raw, inputs_outside, outputs_outside, *beyond = _evaluate(x, function)
    if np.count_nonzero(inputs_outside) or np.count_nonzero(outputs_outside):
        with np.errstate(all="ignore"):
            x = wrap(x)
        x, raw, strict = x.T, raw.T, (INPUT_POLICIES == "warn") | (INPUT_POLICIES == "raise")
        for row, j in np.argwhere(~np.isfinite(x) & strict)[:1]:
            raise ValueError(f"{INPUTS[j]!r} is {x[row, j]} in row {row}; remove rows with NaN or inf")
        _apply_policies(x, INPUTS, INPUT_POLICIES, *INPUT_BOUNDS)
        for (policy, text), flags in zip(REGION, beyond):
            if policy == "raise" and flags.any():
                raise ValueError(f"row {flags.argmax()} {text}")
            if policy == "warn" and flags.any():
                warnings.warn(f"row {flags.argmax()} {text}", stacklevel=3)
        _apply_policies(raw, OUTPUTS, OUTPUT_POLICIES, *OUTPUT_BOUNDS)
        if strict.all() and np.isnan(raw).any():
            warnings.warn(f"row {np.isnan(raw).any(axis=1).argmax()} lies outside a map's domain", stacklevel=3)
    return np.ascontiguousarray(y.T)[index]


def jacobian(x):
    """The derivatives of the outputs or probabilities, in physical units."""
    slopes = _outputs(x, differentiate)
    return slopes.reshape(*slopes.shape[:-1], len(OUTPUTS), len(INPUTS))


def out_of_sample(x):
    """Flag each input, each output and each row that lies outside the training ranges."""
    x, index = _columns(x)
    _, _, inputs, outputs, *_ = _evaluate(x, evaluate)
    return Flags(inputs.T[index], outputs.T[index], (inputs.any(axis=0) | outputs.any(axis=0))[index])
'''

REGRESS = '''def predict(x):
    """The outputs, in physical units."""
    return _outputs(x, evaluate){}
'''

PROBABILITIES = '''def predict_proba(x):
    """The probability of each of the CLASSES."""
    return _outputs(x, evaluate)
'''

LABELS = '''def predict(x):
    """The likeliest class of each row."""
    p = _outputs(x, evaluate)
    if np.isnan(p).any():
        raise ValueError("a row has no class, because an input is NaN or outside its range; use predict_proba")
    return CLASSES[p.argmax(axis=-1)]
'''

ONE_HOT = '''def predict(x):
    """The likeliest class of each row, one-hot."""
    p = _outputs(x, evaluate)
    return np.where(np.isnan(p), np.nan, np.arange(len(CLASSES)) == p.argmax(axis=-1)[..., None])
'''


def to_python(model: Any, path: PathLike) -> Export:
    """Write a Regressor or Classifier as one Python file with `predict`, `jacobian` and `out_of_sample`."""
    built = model_of(model, "to_python")
    writer = _Python()
    x = argument("x", len(built.inputs))
    wrap = Function("wrap", x, {"x": built.inputs.wrapped(x)}, "With each angle in the turn around its range")
    functions = [writer.define(function) for function in [*describe(built).family(), _differentiated(built), wrap]]
    if built.classes is None:
        methods = [REGRESS.format(".T[0]" if built.flat else "")]
        more = ""
    else:
        methods = [PROBABILITIES, LABELS if built.flat else ONE_HOT]
        more = "\npredict_proba(x)   follows CLASSES"
    top = OPENING.format(inputs=len(built.inputs), outputs=len(built.outputs), more=more)
    top += "\n" + "\n".join(_column_lists(built)) + "\n"
    text = "\n\n".join([top, *methods, HELPERS, *functions, writer.declarations()])
    return write({Path(path): text.encode()})


def _differentiated(model: Model) -> Function:
    """The model's function, with the Jacobian in the place of the outputs."""
    whole = describe(model, jacobian=True)
    others = {name: value for name, value in whole.results.items() if name not in ("y", "jacobian")}
    return flattened(Function("differentiate", whole.input, {"jacobian": whole.results["jacobian"]} | others))


def _column_lists(model: Model) -> list[str]:
    def side(ranges: Ranges) -> list[str]:
        stem = ranges.side.upper()
        return [
            f"{stem}S = {_listed(np.array(ranges.names, dtype=object))}",
            f"{stem}_POLICIES = np.array({_listed(ranges.policies)})",
            f"{stem}_BOUNDS = np.array({_listed(np.array(ranges.bounds))})",
        ]

    lines = [f"NAMED = {bool(model.inputs.named)}", *side(model.inputs), *side(model.outputs)]
    lines.append(f"LEVELS = {levels_by_name(model)!r}")
    lines.append(f"REGION = {[region_message(model, boundary) for boundary in model.region]!r}")
    if model.classes is not None:
        kind = model.classes.dtype
        labels = model.classes.astype(str) if kind.kind in "mM" else model.classes
        lines.append(f"CLASSES = np.array({_listed(labels)}, dtype={str(kind)!r})")
    return lines


def _literal(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) not in (str, bytes, int, float, bool):
        raise TypeError(f"the label {value!r} cannot be written as Python; use strings, numbers or booleans as labels")
    text = repr(value)
    return text.replace("inf", "np.inf").replace("nan", "np.nan") if isinstance(value, float) else text


def _listed(data: Array, indent: str = "") -> str:
    inner = indent + "    "
    if data.ndim > 1:
        return "[\n" + "".join(f"{inner}{_listed(row, inner)},\n" for row in data) + f"{indent}]"
    items = [_literal(value) for value in data.tolist()]
    short = f"[{', '.join(items)}]"
    return short if len(short) < 90 else f"[\n{wrapped(items, inner)}\n{indent}]"


class _Python(Writer):
    """A value is (width, rows) here: numpy is several times quicker along a long last axis than along a short one."""

    def spelled(self, name: str) -> str:
        return name.upper()

    def declarations(self) -> str:
        return "".join(f"{name} = {self._numbers(data, role)}\n" for name, (role, data) in self.arrays.items())

    def _numbers(self, data: Array, role: str) -> str:
        if role == "columns" and (regular := lattice(data)):
            start, period, outer, inner = regular
            return f"{start} + np.dot([{outer}, {inner}], divmod(np.arange({len(data)}), {period}))"
        return f"np.array({_listed(data)}){'' if role in ('weights', 'columns') else '[:, None]'}"

    def _weights(self, matrix: Array) -> str:
        """A Jacobian's sweep back reads the same weights, transposed."""
        return f"{self.array(matrix.T, 'weights')}.T" if self.holds(matrix.T) else self.array(matrix, "weights")

    def define(self, function: Function) -> str:
        self.names = self.variables(function)
        lines = [f'"""{function.about}."""'] if function.about else []
        steps = {node: name for node, name in self.names.items() if node.op != "input"}
        if len(function.results) == 1:
            steps.pop(function.result, None)
            self.names = {node: name for node, name in self.names.items() if node in steps or node.op == "input"}
        lines += [f"{name} = {bare(self.computed(node))}" for node, name in steps.items()]
        lines.append(f"return {', '.join(bare(self.read(node)) for node in function.results.values())}")
        return f"def {function.name}({function.input.name}):\n{indented(lines)}\n"

    def read(self, node: Value) -> str:
        return self.names.get(node) or self.computed(node)

    def computed(self, node: Value) -> str:
        args = [self.read(arg) for arg in node.args]
        listed = ", ".join(map(bare, args))
        match node.op:
            case "constant":
                return _literal(node.data[0]) if node.width == 1 else self.array(node.data, node.name or "constant")
            case "rows":
                return f"np.full(({node.width}, {args[1]}.shape[1]), {args[0]})"
            case "take" if even := progression(node.data):
                return f"{args[0]}[{even[0]}:{node.data[-1] + 1}{f':{even[1]}' * (even[1] > 1)}]"
            case "take":
                return f"{args[0]}[{self.array(node.data, 'columns')}]"
            case "join":
                return f"np.concatenate([{listed}])"
            case "dense":
                return f"({self._weights(node.data.matrix)}.dot({bare(args[0])}) + {args[1]})"
            case "matmul":
                weights = node.data.weights
                matrix = f"{args[0]}.reshape({weights.shape[1]}, -1)"
                return f"{self._weights(weights)}.dot({matrix}).reshape({node.width}, -1)"
            case "call" | "each":
                return f"{node.data.name}({listed})"
            case "negative" | "invert":
                return f"({'-' if node.op == 'negative' else '~'}{args[0]})"
        if node.op in OPERATORS:
            return f"({args[0]} {OPERATORS[node.op]} {args[1]})"
        if not hasattr(np, node.op):
            raise unknown(node, "Python")
        return f"{args[0]}.{node.op}(axis=0, keepdims=True)" if node.op in REDUCTIONS else f"np.{node.op}({listed})"
