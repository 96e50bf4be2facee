"""From a graph to steps.

A node that is linear costs no step. It is noted as an affine form of registers, and the form grows through takes,
joins, sums, constant factors and dense layers until something that is not linear needs its numbers.

The one exception is `value - constant`, which is computed as written. Folded into the next matrix, it would lose the
digits of an input such as 1e9 + signal. All other folding only reorders sums and products, so it rounds no worse than
the graph does.
"""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ..values import Function, Value, depth_first
from .kernels import REACH, is_tabled
from .steps import FEW_ROWS, ONE, REDUCERS, Step, is_cheap, producers, summed_columns

FEW_ENTRIES = 200  # a matrix this small costs less than a call, also when it is merged with several others
LOGIC = {"bitwise_and": "minimum", "bitwise_or": "maximum"}


@dataclass(eq=False)
class Form:
    """factors @ registers + bias. With 1-D factors, each entry is a multiple of its own register."""

    registers: Array
    factors: Array
    bias: Array

    @classmethod
    def of(cls, registers: Array) -> "Form":
        return cls(registers, np.ones(len(registers)), np.zeros(len(registers)))

    @classmethod
    def constant(cls, values: Array) -> "Form":
        return cls(np.full(len(values), ONE), np.zeros(len(values)), values.astype(float))

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def is_matrix(self) -> bool:
        return self.factors.ndim == 2

    @property
    def is_constant(self) -> bool:
        return not self.is_matrix and not self.factors.any()

    def picked(self, entries: Array) -> "Form":
        return Form(
            self.registers if self.is_matrix else self.registers[entries], self.factors[entries], self.bias[entries]
        )

    def times(self, factor: Array | float) -> "Form":
        return Form(self.registers, (self.factors.T * factor).T, self.bias * factor)

    def plus(self, term: Array | float) -> "Form":
        return Form(self.registers, self.factors, self.bias + term)

    def as_matrix(self) -> "Form":
        if self.is_matrix:
            return self
        live = np.flatnonzero(self.factors)
        registers, places = np.unique(self.registers[live], return_inverse=True)
        matrix = np.zeros((len(self), len(registers)))
        matrix[live, places] = self.factors[live]
        return Form(registers, matrix, self.bias)


def folded(function: Function, rows: int, small: bool) -> tuple[list[Step], Array]:
    """The steps for a flattened function on about this many rows, and the registers of its results side by side.

    small: whether to save calls at the price of arithmetic.
    """
    folder = _Folder(function.input.width, rows, small)
    forms = {function.input: Form.of(ONE + 1 + np.arange(function.input.width))}
    shared = function.shared()
    for node in function.nodes:
        if node not in forms:
            form = forms[node] = folder.form(node, [forms[arg] for arg in node.args])
            if node in shared and form.is_matrix and not is_cheap(form.factors.size, rows):
                folder.stored(form)
    results = np.concatenate([folder.stored(forms[node]) for node in function.results.values()])
    return _needed(folder.steps, results), results


def _needed(steps: list[Step], results: Array) -> list[Step]:
    """The steps that the results need, in an order in which few buffers are in use at a time."""
    last = Step("results", (results,), np.array([max([results.max(), *(step.out[-1] for step in steps)]) + 1]))
    return depth_first([last], producers([*steps, last]).__getitem__)[:-1]


class _Folder:
    def __init__(self, inputs: int, rows: int, small: bool) -> None:
        self.rows = rows
        self.small = small
        self.count = 1 + inputs
        self.steps: list[Step] = []
        self.bounded: set[int] = set()  # registers that are known to lie within -1 and 1

    def form(self, node: Value, args: list[Form]) -> Form:
        match node.op:
            case "constant":
                return Form.constant(node.data)
            case "rows":
                return self.broadcast(args[0], node.width)
            case "take":
                return self.picked(args[0], node.data)
            case "join":
                return self.joined(args)
            case "dense":
                return self.product(node.data.weights, args[0]).plus(args[1].bias)
            case "sum":
                return self.product(np.ones((1, len(args[0]))), args[0])
            case "matmul" if args[0].is_constant:
                return Form.constant((node.data.weights @ args[0].bias.reshape(node.data.weights.shape[1], -1)).ravel())
            case "matmul":
                return self.step("matmul", [self.stored(args[0])], node.width, node.data.weights)
        if node.op in REDUCERS:
            return self.step(node.op, [self.stored(args[0])], 1)
        return self.elementwise(LOGIC.get(node.op, node.op), [self.broadcast(arg, node.width) for arg in args])

    def elementwise(self, op: str, args: list[Form]) -> Form:
        first, last = args[0], args[-1]
        if all(arg.is_constant for arg in args) and op != "invert":
            return Form.constant(getattr(np, op)(*(arg.bias for arg in args)))
        match op:
            case "negative":
                return first.times(-1.0)
            case "invert":
                return first.times(-1.0).plus(1.0)
            case "multiply" if first.is_constant or last.is_constant:
                return last.times(first.bias) if first.is_constant else first.times(last.bias)
            case "divide" if last.is_constant:
                return first.times(1 / last.bias)
            case "subtract" if last.is_constant:
                return Form.of(self.stored(first.plus(-last.bias)))
            case "subtract" if first.is_constant or self.is_worth_adding(first, last):
                return self.added(first, last.times(-1.0))
            case "add" if first.is_constant or last.is_constant or self.is_worth_adding(first, last):
                return self.added(first, last)
            case "where" if args[1].is_constant and last.is_constant and _are_truths(args[1].bias, last.bias):
                return first.times(args[1].bias - last.bias).plus(last.bias)
            case "clip":
                return self.elementwise("minimum", [self.elementwise("maximum", args[:2]), last])
            case "tanh" if is_tabled(len(first) * self.rows):
                return self.tabled_tanh(first)
        return self.step(op, [arg.bias if arg.is_constant else self.stored(arg) for arg in args], len(first))

    def tabled_tanh(self, z: Form) -> Form:
        reach = np.abs(z.factors).sum() + np.abs(z.bias).max()
        if not (self.bounded.issuperset(z.registers.tolist()) and reach < REACH):
            z = self.elementwise("maximum", [z, Form.constant(np.full(len(z), -REACH))])
        third = self.step("third_of_tanh", [self.stored(z)], len(z))
        self.bounded.update(third.registers.tolist())
        return third.times(3.0)

    def step(self, op: str, operands: list[Array], width: int, *linear: Array) -> Form:
        out = self.count + np.arange(width)
        self.count += width
        self.steps.append(Step(op, tuple(operands), out, *linear))
        return Form.of(out)

    def stored(self, form: Form) -> Array:
        """Registers that hold the numbers of a form. From now on the form is just those, so it is computed once."""
        result = self.by_product(form.as_matrix()) if self.suits_product(form) else self.entry_by_entry(form)
        vars(form).update(vars(result))
        return form.registers

    def suits_product(self, form: Form) -> bool:
        """A product scales, shifts and gathers in one call, and merges with others. But its zeros take time."""
        if form.is_matrix:
            return True
        calls = len(_operations(form))
        entries = len(form) * len(set(form.registers.tolist()))
        if not calls or not is_cheap(entries, self.rows):
            return False
        if self.rows <= FEW_ROWS:
            return calls > 1 or entries <= FEW_ENTRIES
        return calls > 1 or bool((np.diff(form.registers) != 1).any())

    def by_product(self, form: Form) -> Form:
        if not len(form.registers):
            form = Form(np.array([ONE]), np.zeros((len(form), 1)), form.bias)
        return self.step("dot", [form.registers], len(form), form.factors, form.bias)

    def entry_by_entry(self, form: Form) -> Form:
        result = Form.of(form.registers)
        for op, numbers in _operations(form):
            result = self.step(op, [numbers, result.registers], len(form))
        return result

    def broadcast(self, form: Form, width: int) -> Form:
        return form if len(form) == width else self.picked(form, np.zeros(width, dtype=int))

    def picked(self, form: Form, entries: Array) -> Form:
        repeated = (len(entries) - len(form)) * len(form.registers)
        if repeated > 0 and not form.is_constant and not is_cheap(repeated, self.rows):
            self.stored(form)
        return form.picked(entries)

    def joined(self, forms: list[Form]) -> Form:
        bias, registers = np.concatenate([f.bias for f in forms]), np.concatenate([f.registers for f in forms])
        matrices = [form for form in forms if form.is_matrix]
        zeros = len(bias) * len(registers) - sum(form.factors.size for form in matrices)
        if matrices and self.small and is_cheap(zeros, self.rows):
            blocks = [form.as_matrix() for form in forms]
            registers = np.unique(np.concatenate([block.registers for block in blocks]))
            return Form(registers, np.vstack([_over(block, registers) for block in blocks]), bias)
        for form in matrices:
            self.stored(form)
        return Form(*(np.concatenate(parts) for parts in zip(*((f.registers, f.factors, f.bias) for f in forms))))

    def product(self, weights: Array, form: Form) -> Form:
        if form.is_constant:
            return Form.constant(weights @ form.bias)
        if form.is_matrix:
            more = len(weights) * len(form.registers) - weights.size - form.factors.size
            if is_cheap(more, self.rows) and is_cheap(weights.size * len(form.registers) // 1000, 1):
                return Form(form.registers, weights @ form.factors, weights @ form.bias)
            self.stored(form)
        if (form.factors == 1).all() and not form.bias.any():  # a large matrix is then never copied
            return Form(form.registers, weights, np.zeros(len(weights)))
        return Form(form.registers, weights * form.factors, weights @ form.bias)

    def is_worth_adding(self, a: Form, b: Form) -> bool:
        """Whether the sum of two forms is better kept as a form than computed by a step."""
        if _are_aligned(a, b):
            return True
        entries = len(a) * (len(a.registers) + len(b.registers)) - a.factors.size - b.factors.size
        return self.small and is_cheap(entries, self.rows)

    def added(self, a: Form, b: Form) -> Form:
        if a.is_constant or b.is_constant:
            return b.plus(a.bias) if a.is_constant else a.plus(b.bias)
        if _are_aligned(a, b):
            return Form(np.where(a.factors != 0, a.registers, b.registers), a.factors + b.factors, a.bias + b.bias)
        a, b = a.as_matrix(), b.as_matrix()
        registers = np.union1d(a.registers, b.registers)
        return Form(registers, _over(a, registers) + _over(b, registers), a.bias + b.bias)


def _operations(form: Form) -> list[tuple[str, Array]]:
    """What gives a form with 1-D factors from its registers: functions, each with its first operand."""
    if (form.factors == -1).all():
        return [("subtract", form.bias)]
    scaling = [("multiply", form.factors)] if (form.factors != 1).any() else []
    return [*scaling, ("add", form.bias)] if form.bias.any() else scaling


def _are_aligned(a: Form, b: Form) -> bool:
    """Whether each entry of their sum still has just one register."""
    if a.is_matrix or b.is_matrix:
        return False
    return bool(((a.registers == b.registers) | (a.factors == 0) | (b.factors == 0)).all())


def _are_truths(*constants: Array) -> bool:
    return all(((values == 0) | (values == 1)).all() for values in constants)


def _over(form: Form, registers: Array) -> Array:
    """The matrix of a form, over these sorted registers."""
    return summed_columns(form.factors, np.searchsorted(registers, form.registers), len(registers))
