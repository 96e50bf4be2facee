"""The nodes and functions of a graph, and a plain way to run them in numpy.

A `Value` stands for an array (rows, width) and records the numpy calls made on it. So the maps, activations and
policies of `core` describe themselves: `Log().forward(value)` returns the graph of a log10.

Each integer value also carries its worst-case size, from which C takes its type. Overflow is ruled out as the graph is
built, and so the emulation, in int64, equals the C.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from ..core.arrays import Array, blocks

T = TypeVar("T")
NAN = -(2**31)  # the integer that stands for no value
BLOCK_VALUES = 2**20  # in all nodes of a graph together, while it runs on a block of rows
MOST_VALUES = 2**25  # likewise, where a few rows hold more than that
FEW_READ = 2 / 3  # a layer that reads no more than this share of its inputs picks them out first
REDUCTIONS = ("max", "sum", "any", "all")
TESTS = {"less", "less_equal", "greater", "greater_equal", "equal", "isfinite", "isnan", "any", "all"}
NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "left_shift": 0, "right_shift": 0}


@lru_cache(maxsize=256)
def _ones(width: int) -> Array:
    return np.broadcast_to(1.0, width)


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One node. `op` is the name of a numpy function of `args`, or one of these:

    input
    constant  data: an array (width,), the same for all rows
    rows      a constant, repeated for the rows of the second argument
    take      data: the columns to keep
    join      the arguments side by side
    dense     data: a `Links`; the second argument holds the biases
    matmul    data: a `Links`, whose weights multiply the matrix that the argument holds in row-major order
    lookup    data: a table that the argument indexes
    call      data: a `Function` of the whole row
    each      data: a `Function` of one number
    """

    __hash__ = object.__hash__
    held = False

    def __init__(self, op: str, args: Sequence["Value"], width: int, kind: str, data: Any = None, peak: Any = None):
        self.op = op
        self.args = tuple(args)
        self.width = width
        self.kind = kind
        self.data = data
        self.name = ""
        self.peak = np.broadcast_to(np.asarray(peak, dtype=float), width) if kind == "i" else _ones(width)
        if kind == "i" and self.peak.max(initial=0) > 2.0**63 * (1 - 1e-9):
            raise OverflowError(f"{op} could overflow 64 bits")

    def named(self, name: str) -> "Value":
        """Give the value a variable of its own in the written code."""
        self.name = self.name or name
        return self

    def as_held(self) -> "Value":
        """The same value, without slopes. That is right where it cancels, as a shift of all logits does."""
        result = copy(self)
        result.held = True
        return result

    def reading(self, args: Sequence["Value"]) -> "Value":
        """The same operation on other arguments. They may be wider where it works entry by entry."""
        if all(new is old for new, old in zip(args, self.args)):
            return self
        result = copy(self)
        result.args = tuple(args)
        if any(new.width != old.width for new, old in zip(args, self.args)):
            result.width = max(arg.width for arg in args)
            result.peak = np.broadcast_to(self.peak, result.width) if self.kind == "i" else _ones(result.width)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return NotImplemented if options or method != "__call__" else apply(ufunc.__name__, *args)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        if function in (np.any, np.all) and options == {"axis": 1, "keepdims": True}:
            return self.across(function.__name__)
        return apply(function.__name__, *args) if function in (np.where, np.clip) else NotImplemented

    def __getitem__(self, columns: Any) -> "Value":
        """Some columns, as `value[columns]` or `value[:, columns]`."""
        picked = np.arange(self.width)[columns[1] if isinstance(columns, tuple) else columns].reshape(-1)
        if np.array_equal(picked, np.arange(self.width)):
            return self
        if self.op == "constant":
            return constant(self.data[picked], self.name, self.kind)
        return Value("take", [self], len(picked), self.kind, picked, self.peak[picked])

    def across(self, op: str) -> "Value":
        """One of the REDUCTIONS of each row."""
        peak = self.peak.sum() if op == "sum" else self.peak.max()
        return self if self.width == 1 else Value(op, [self], 1, self.kind, peak=peak)


@dataclass(frozen=True, eq=False)
class Links:
    """The weights (units, inputs) of a layer. Integer ones have `bits` bits, and are shifted left by `shifts`."""

    weights: Array
    bits: int = 0
    shifts: Array | int = 0

    @cached_property
    def matrix(self) -> Array:
        return self.weights << self.shifts if self.bits else self.weights


@dataclass(frozen=True, eq=False)
class Function:
    """Named results of one input."""

    name: str
    input: Value
    results: dict[str, Value]
    about: str = ""
    slope: "Function | None" = None  # of a function of one number, if it states its own

    @property
    def result(self) -> Value:
        return next(iter(self.results.values()))

    def only(self, *names: str) -> "Function":
        return Function(self.name, self.input, {name: self.results[name] for name in names}, self.about)

    @cached_property
    def nodes(self) -> list[Value]:
        """The nodes that the results need, each after its arguments."""
        return ordered(self.results.values())

    def shared(self) -> set[Value]:
        """The nodes that are read more than once."""
        reads = Counter([*(arg for node in self.nodes for arg in node.args), *self.results.values()])
        return {node for node, count in reads.items() if count > 1}

    def family(self) -> list["Function"]:
        """This function, after all those that it calls."""
        called = (node.data.family() for node in self.nodes if node.op in ("call", "each"))
        return list(dict.fromkeys([*(function for family in called for function in family), self]))

    def __call__(self, value: Value, op: str = "call") -> Value:
        width = value.width if op == "each" else self.result.width
        return Value(op, [value], width, self.result.kind, self, self.result.peak)

    def run(self, x: Array, real: type = np.float64) -> list[Array]:
        """Evaluate the results on rows x, with floats of the type `real`."""
        known: dict[Value, Array] = {}
        types = {"f": real, "i": np.int64, "b": bool}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                value = x if node.op == "input" else _run(node, [known[arg] for arg in node.args], real)
                known[node] = value.astype(types[node.kind], copy=False)
        return [known[node] for node in self.results.values()]

    def run_in_blocks(self, x: Array) -> Array:
        """The first result on any number of rows, in memory that does not grow with them."""
        result = np.empty((len(x), self.result.width))
        width = sum(node.width for node in self.nodes)
        fewest = min(64, MOST_VALUES // width + 1)  # which pay for loading a matrix
        for block in blocks(len(x), max(BLOCK_VALUES // width, fewest)):
            result[block] = self.run(x[block])[0]
        return result


def ordered(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The nodes that these values need besides the known ones, each after its arguments."""
    return depth_first(results, attrgetter("args"), known)


def depth_first(ends: Iterable[T], needs: Callable[[T], Iterable[T]], known: Container[T] = ()) -> list[T]:
    """The ends and all that they need besides what is known, each after what it needs. It takes no recursion."""
    done: dict[T, None] = {}
    waiting = [end for end in ends if end not in known][::-1]
    while waiting:
        missing = [need for need in needs(waiting[-1]) if need not in done and need not in known]
        if missing:
            waiting += missing[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def _run(node: Value, args: list[Array], real: type) -> Array:
    match node.op:
        case "constant":
            return node.data
        case "rows":
            return np.broadcast_to(args[0], (len(args[1]), node.width))
        case "take":
            return args[0][:, node.data]
        case "join":
            return np.hstack(args)
        case "dense":
            # numpy multiplies floats many times faster than integers, and a double holds these sums exactly.
            h = args[0].astype(float) if node.kind == "i" and node.peak.max() < 2**52 else args[0]
            return h @ node.data.matrix.T.astype(h.dtype) + args[1]
        case "matmul":
            units, inputs = node.data.weights.shape
            matrices = args[0].reshape(len(args[0]), inputs, node.width // units)
            return (node.data.weights.astype(real) @ matrices).reshape(len(matrices), node.width)
        case "clip":  # np.clip takes as long as five other calls
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        case "lookup":
            return node.data[args[0]]
        case "call" | "each":
            return node.data.run(args[0], real)[0]
    return getattr(np, node.op)(*args, **({"axis": 1, "keepdims": True} if node.op in REDUCTIONS else {}))


Formula = Callable[[Value], Value]


def argument(name: str, width: int, peak: Any = None) -> Value:
    """The input of a function: floats, or integers of a size up to `peak`."""
    return Value("input", [], width, "f" if peak is None else "i", peak=peak).named(name)


def function(name: str, given: Value, body: Callable[[Value], Value], about: str = "") -> Function:
    """Record `body` as a function of values like `given`."""
    x = argument("x", given.width, given.peak if given.kind == "i" else None)
    return Function(name, x, {"y": body(x)}, about)


def elementwise(name: str, formula: Formula, slope: Formula | None = None, about: str = "") -> Formula:
    """A function of one number, for each entry of a value. Make it once, and name it as C would.

    slope: its derivative, where differentiating `formula` step by step would be slow or give 0 times infinity.
    """
    z = argument("z", 1)
    stated = None if slope is None else function(f"{name}_slope", z, slope)
    return partial(replace(function(name, z, formula, about), slope=stated), op="each")


def constant(values: Any, name: str = "", kind: str = "") -> Value:
    """Numbers that all rows share. If they are all equal, one stands for the rest."""
    data = np.ravel(values)
    kind = kind or data.dtype.kind
    data = (data[:1] if (data == data[:1]).all() else data).astype({"f": float, "i": np.int64, "b": bool}[kind])
    peak = np.where(data == NAN, -NAN - 1, np.abs(data)) if kind == "i" else None
    return Value("constant", [], len(data), kind, data, peak).named(name)


def apply(op: str, *given: Any) -> Any:
    """The node for a numpy function, or something simpler that equals it."""
    result = _simplest(op, given)
    width = max(arg.width if isinstance(arg, Value) else np.size(arg) for arg in given)
    narrowed = result.width < width and result.op != "constant"  # an array of equal numbers counts as one
    return result[np.zeros(width, dtype=int)] if narrowed else result


def _simplest(op: str, given: Sequence[Any]) -> Value:
    floats = any(arg.kind == "f" for arg in given if isinstance(arg, Value))
    args = [_as_value(arg, floats) for arg in given]
    if floats and op in NEUTRAL:  # numpy counts a truth value as 0 or 1
        args = [where(arg, 1.0, 0.0) if arg.kind == "b" else arg for arg in args]
    if floats and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(getattr(np, op)(*(arg.data for arg in args)))
    single = [arg.data[0] if arg.op == "constant" and arg.width == 1 else None for arg in args]
    if op in NEUTRAL and single[1] == NEUTRAL[op]:
        return args[0]
    if op in ("bitwise_and", "bitwise_or") and args[0].kind == "b":
        for known, other, same in ((single[0], args[1], args[0]), (single[1], args[0], args[1])):
            if known is not None:
                return other if known == (op == "bitwise_and") else same
    if op == "where" and single[0] is not None:
        return args[1] if single[0] else args[2]
    kind = "b" if op in TESTS else "f" if floats else args[-1].kind
    peak = _PEAKS.get(op, _largest)(*(arg.peak for arg in args), args[-1]) if kind == "i" else None
    return Value(op, args, max(arg.width for arg in args), kind, peak=peak)


def _as_value(arg: Any, among_floats: bool) -> Value:
    if isinstance(arg, Value):
        return arg
    return constant(arg, kind="f" if among_floats and np.asarray(arg).dtype.kind != "b" else "")


def _largest(*peaks: Any) -> Array:
    return reduce(np.maximum, peaks[:-1])


_PEAKS: dict[str, Callable[..., Array]] = {
    "add": lambda a, b, _: a + b,
    "subtract": lambda a, b, _: a + b,
    "multiply": lambda a, b, _: a * b,
    "square": lambda a, _: a * a,
    "bitwise_and": lambda a, mask, _: mask,
    "floor_divide": lambda a, b, _: a,
    "left_shift": lambda a, b, shift: a * 2.0**shift.data,
    "right_shift": lambda a, b, shift: np.ceil(a / 2.0**shift.data),
    "clip": lambda a, low, high, _: np.maximum(low, high),
}


def where(test: Any, then: Any, otherwise: Any) -> Value:
    return apply("where", test, then, otherwise)


def clip(value: Value, low: Any, high: Any) -> Value:
    return apply("clip", value, low, high)


def rows(values: Any, like: Value) -> Value:
    """A constant as a value with as many rows as `like`."""
    fixed = constant(values, "values")
    while like.args:  # down to the input, so that nothing is computed just for its number of rows
        like = next(arg for arg in like.args if arg.op != "constant")
    return Value("rows", [fixed, like], np.size(values), fixed.kind, peak=fixed.peak)


def join(parts: Iterable[Value]) -> Value:
    args = list(parts)
    peak = np.concatenate([part.peak for part in args])
    return args[0] if len(args) == 1 else Value("join", args, len(peak), args[0].kind, peak=peak)


def gather(parts: Sequence[tuple[Array, Value]]) -> Value:
    """Put each value in the places given with it. Together they must fill every place once."""
    filled = [(places, value) for places, value in parts if len(places)]
    return join(value for _, value in filled)[np.argsort(np.concatenate([places for places, _ in filled]))]


def dense(h: Value, weights: Links | Array, biases: Array | float = 0.0) -> Value:
    """h @ weights.T + biases. The peak of an integer sum bounds every partial sum too."""
    links = weights if isinstance(weights, Links) else Links(np.asarray(weights, dtype=float))
    biases = np.broadcast_to(biases, len(links.weights))
    read = np.flatnonzero(links.weights.any(axis=0))
    if not len(read):
        return rows(biases, h)
    if len(read) <= FEW_READ * h.width:
        shifts = np.broadcast_to(links.shifts, links.weights.shape)
        h = h[read]
        links = Links(links.weights[:, read], links.bits, shifts[:, read])
    peak = np.abs(links.matrix.astype(float)) @ h.peak + np.abs(biases) if h.kind == "i" else None
    return Value("dense", [h, constant(biases, "biases")], len(biases), h.kind, links, peak)


def matmul(weights: Array, h: Value) -> Value:
    """weights @ the matrix that h holds in row-major order."""
    columns = h.width // weights.shape[1]
    if columns == 1:
        return dense(h, weights)
    return Value("matmul", [h], len(weights) * columns, "f", Links(np.asarray(weights, dtype=float)))


def lookup(table: Array, index: Value) -> Value:
    return Value("lookup", [index], index.width, "i", table, np.abs(table).max())
