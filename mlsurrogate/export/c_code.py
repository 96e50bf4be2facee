"""Graphs as C99 functions of one row. A value of width 1 is a scalar, and any other an array on the stack."""

import math
from collections import Counter
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import REDUCTIONS, Function, Links, Value
from .c_blocks import BLOCK, in_blocks
from .writer import OPERATORS, Writer, bare, indented, progression, unknown, wrapped

SPELLED_OUT = 20_000  # a pruned layer of floats with more links than this would take too long to compile
LANES = 4  # at -O2, gcc vectorizes only a loop whose length is a multiple of the vector's
WHOLE_ROW = ("rows", "join", "dense", "matmul", "call", *REDUCTIONS)
LIBRARY = {
    **{
        name: name
        for name in ("sqrt", "exp", "expm1", "log", "log10", "tanh", "sin", "cos", "sinh", "hypot", "cbrt", "rint")
    },
    "arcsinh": "asinh",
    "absolute": "fabs",
    "power": "pow",
}
SYMBOLS = {**OPERATORS, "right_shift": ">>", "floor_divide": "/"}  # only positive integers are ever divided
# Functions of a, b and c of one type; {f} is the suffix of that type's library functions.
HELPERS = {
    "square": "a * a",
    "maximum": "a > b ? a : b",
    "minimum": "a < b ? a : b",
    "clip": "a < b ? b : a > c ? c : a",
    "sign": "a > 0 ? 1 : a < 0 ? -1 : a",
    "logaddexp": "(a > b ? a : b) + log1p{f}(exp{f}(-fabs{f}(a - b)))",
}
UNPACK = """/* Number k of a stream of `bits`-bit fields, lowest bits first. */
static uint32_t {name}(const uint8_t *stream, int bits, uint32_t k)
{{
    const uint32_t first = k * (uint32_t)bits;
    const uint8_t *byte = stream + (first >> 3);
    uint32_t field = (uint32_t)*byte >> (first & 7);
    for (int read = 8 - (int)(first & 7); read < bits; read += 8) field |= (uint32_t)*++byte << read;
    return field & (((uint32_t)1 << bits) - 1);
}}
"""


def _narrowest(data: Array) -> Array:
    """Integers in the smallest type that holds them."""
    kinds = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64)
    low = data.min()
    high = data.max()
    return data.astype(next(kind for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max))


def _loop(count: int, body: str, i: str = "i", start: int = 0, step: int = 1) -> str:
    advance = f"{i}++" if step == 1 else f"{i} += {step}"
    return f"for ({'int' if count < 2**15 else 'long'} {i} = {start}; {i} < {count}; {advance}) {body}"


def _vector_loops(count: int, body: str) -> list[str]:
    whole = count // LANES * LANES
    return [_loop(stop, body, start=start) for start, stop in ((0, whole), (whole, count)) if start < stop]


def _block(lines: list[str]) -> str:
    return f"{{\n{indented(lines)}\n}}"


class CWriter(Writer):
    """Writes one source file, all of whose own names start with `prefix`. `real` is "double" or "float"."""

    def __init__(self, prefix: str, real: str = "double") -> None:
        super().__init__()
        self.prefix = prefix
        self.real = real
        self.suffix = "f" * (real == "float")
        self.helpers: dict[str, str] = {}
        self.functions: list[str] = []
        self.most_spelled = SPELLED_OUT

    def text(self) -> str:
        declarations = "".join(self._declaration(name, self._stored(data)) for name, (_, data) in self.arrays.items())
        return "\n".join([declarations, *self.helpers.values(), *self.functions])

    def sizes(self) -> Counter[str]:
        """The bytes of the constant arrays, by role."""
        sizes: Counter[str] = Counter()
        for role, data in self.arrays.values():
            sizes[role] += self._stored(data).nbytes
        return sizes

    def spelled(self, name: str) -> str:
        return f"{self.prefix}_{name}"

    def _stored(self, data: Array) -> Array:
        return data.astype(np.float32 if self.suffix else float) if data.dtype.kind == "f" else _narrowest(data)

    def _declaration(self, name: str, data: Array) -> str:
        kind = self.real if data.dtype.kind == "f" else f"{data.dtype}_t"
        items = [self.literal(value) for value in data.ravel().tolist()]
        body = f"{{{', '.join(items)}}}" if sum(map(len, items)) + 2 * len(items) < 70 else f"{{\n{wrapped(items)}\n}}"
        return f"static const {kind} {name}[{data.size}] = {body};\n"

    def literal(self, value: Any) -> str:
        """The shortest text that reads back to the same bits."""
        if not isinstance(value, float):
            if value == -(2**31):
                return "INT32_MIN"
            # Without a suffix, Microsoft's compiler takes 2^31 to 2^32 as unsigned, which a minus leaves positive.
            return f"{int(value)}LL" if abs(value) >= 2**31 else str(int(value))
        if not math.isfinite(value):
            return f"({self.real}){'NAN' if math.isnan(value) else '-' * bool(value < 0) + 'INFINITY'}"
        return f"{np.float32(value)!s}f" if self.suffix else repr(float(value))

    def type(self, *values: Value) -> str:
        """The type that holds all these values at their worst."""
        kinds = {value.kind for value in values}
        peak = max(value.peak.max() for value in values)
        return self.real if "f" in kinds else "int" if kinds == {"b"} else "int32_t" if peak < 2**31 else "int64_t"

    def add(self, function: Function, signature: str = "") -> None:
        """Write a function and those that it calls. Its first result goes to `out`, and a second is returned."""
        if function.result.width > BLOCK:
            function = in_blocks(function)
            self.most_spelled = 0  # each block would be under the limit, but not their sum
        scalar = {node.data for member in function.family() for node in member.nodes if node.op == "each"}
        for member in function.family():
            given = self.type(member.input)
            result = self.type(member.result)
            name = self.spelled(member.name)
            if member in scalar:
                opening = f"static inline {result} {name}({given} in)"
            else:
                inputs = [node for node in member.nodes if node.op == "input"]
                listed = [f"const {self.type(node)} *{'in' if node is member.input else node.name}" for node in inputs]
                returned = "int" if len(member.results) > 1 else "void"
                opening = f"static {returned} {name}({', '.join(listed)}, {result} *out)"
            about = f"/* {member.about} */\n" if member.about else ""
            opening = signature if member is function and signature else opening
            self.functions.append(f"{about}{opening}\n{_block(self._body(member, member in scalar))}\n")

    def _body(self, function: Function, scalar: bool) -> list[str]:
        nodes = function.nodes
        stored = [node for node in nodes if node.op in WHOLE_ROW]
        stored += [node.args[0] for node in nodes if node.op in ("dense", "matmul")]
        stored += [arg for node in nodes if node.op == "call" for arg in node.args]
        stored += [node.args[1] for node in nodes if node.op == "rows"]
        self.names = self.variables(function, stored)
        lines = []
        self.names |= {node: node.name for node in nodes if node.op == "input"}
        self.names[function.input] = "in"
        self.scalars = {node for node in self.names if node.width == 1 and (scalar or node.op != "input")}
        result, *status = function.results.values()
        blocks = result.args if result.op == "blocks" else ()
        for node, name in self.names.items():
            if node.op != "input" and node not in set(blocks):
                lines += self._statement(node, name)
        if blocks:
            return [*lines, *self._block_calls(blocks)]
        if scalar:
            return [*lines, f"return {bare(self.read(result))};"]
        # The status comes first, so that `out` may be the same array as `in`.
        lines += [f"const int status = (int){self.read(node)};" for node in status]
        return [*lines, self._copy(result, "out"), *["return status;"] * len(status)]

    def _block_calls(self, blocks: tuple[Value, ...]) -> list[str]:
        calls = [self._call(block, f"out + {k * BLOCK}") for k, block in enumerate(blocks)]
        if len(blocks[0].data.results) == 1:
            return calls
        return ["int status = 0;", *(f"status |= {call}" for call in calls), "return status;"]

    def _call(self, node: Value, target: str) -> str:
        return f"{self.spelled(node.data.name)}({', '.join(map(self._address, node.args))}, {target});"

    def _copy(self, node: Value, target: str, start: int = 0) -> str:
        if node.width == 1:
            return f"{target}[{start}] = {bare(self.read(node))};"
        return _loop(node.width, f"{target}[{f'{start} + ' * bool(start)}i] = {bare(self.read(node, 'i'))};")

    def _statement(self, node: Value, name: str) -> list[str]:
        kind = self.type(node)
        first = node.args[0]
        declared, cell = (
            (f"{kind} {name};", name) if node.width == 1 else (f"{kind} {name}[{node.width}];", f"{name}[i]")
        )
        if node.op == "dense":
            self.scalars.discard(node)
            sums = self._integer_sums if node.kind == "i" else self._float_sums
            return [f"{kind} {name}[{node.width}];", *sums(node, name)]
        if node.op == "matmul":
            return [declared, *self._products(node, name)]
        if node.op == "call":
            return [declared, self._call(node, self._address(node))]
        if node.op == "join":
            starts = np.cumsum([0, *(part.width for part in node.args)]).tolist()
            return [declared, *(self._copy(part, name, start) for part, start in zip(node.args, starts))]
        if node.op in REDUCTIONS:
            term = bare(self.read(first, "i"))
            if node.op == "max":
                step = f"{name} = {self._helper('maximum', kind, 2)}({name}, {term});"
            else:
                step = f"{name} {dict(sum='+', any='|', all='&')[node.op]}= {term};"
            return [f"{kind} {name} = {bare(self.read(first))};", _loop(first.width, step, start=1)]
        unread = [f"(void){self.names[node.args[1]]};"] if node.op == "rows" else []
        if node.width == 1:
            return [*unread, f"const {kind} {name} = {bare(self.computed(node, '0'))};"]
        step = f"{cell} = {bare(self.computed(node, 'i'))};"
        return [*unread, declared, *(_vector_loops(node.width, step) if kind == "float" else [_loop(node.width, step)])]

    def _address(self, node: Value) -> str:
        return "&" * (node in self.scalars) + self.names[node]

    def _float_sums(self, node: Value, z: str) -> list[str]:
        (h, biases) = node.args
        weights = node.data.weights
        units = node.width
        if weights.all() or np.count_nonzero(weights) > self.most_spelled:
            name = self.array(weights.T.copy(), "weights")
            stride = f"{units}{'L' * (weights.size >= 2**15)}"
            lines = [_loop(units, f"{z}[i] = {self.read(biases, 'i')};")]
            grouped = h.width // LANES * LANES
            # Inputs come four at a time, or each addition would wait for the last to reach memory.
            for start, stop, step in ((0, grouped, LANES), (grouped, h.width, 1)):
                sources = ["j", *(f"(j + {k})" for k in range(1, step))]
                added = "\n    + ".join(f"{name}[{stride} * {j} + i] * {self.read(h, bare(j))}" for j in sources)
                if start < stop:
                    lines.append(_loop(stop, _block(_vector_loops(units, f"{z}[i] += {added};")), "j", start, step))
            return lines
        lines = []  # link by link, so that one that is pruned takes neither time nor space
        for i, (row, bias) in enumerate(zip(weights, np.broadcast_to(biases.data, units))):
            terms = [f"{self.literal(row[j])} * {self.read(h, str(j))}" for j in np.flatnonzero(row)]
            lines.append("\n    + ".join([f"{z}[{i}] = {self.literal(bias)}", *terms]) + ";")
        return lines

    def _products(self, node: Value, z: str) -> list[str]:
        units, inputs = node.data.weights.shape
        weights = self.array(node.data.weights, "weights")
        columns = node.width // units
        term = f"{weights}[{inputs}L * i + j] * {self.read(node.args[0], f'{columns}L * j + k')}"
        added = _loop(columns, f"{z}[{columns}L * i + k] += {term};", "k")
        return [_loop(node.width, f"{z}[i] = 0;"), _loop(units, _block([_loop(inputs, _block([added]), "j")]))]

    def _integer_sums(self, node: Value, z: str) -> list[str]:
        """Store the whole matrix, or list the weights that are not zero, whichever is smaller."""
        (h, biases) = node.args
        kind = self.type(node)
        links: Links = node.data
        live = links.weights != 0
        shifts = np.broadcast_to(links.shifts, links.weights.shape)
        shift_bits = int(shifts.max()).bit_length()
        ends = np.cumsum(live.sum(axis=1))
        sources = np.nonzero(live)[1]
        listing = len(sources) * (h.width - 1).bit_length() + 8 * _narrowest(ends).nbytes
        if h.width > 1 and listing < (live.size - len(sources)) * (links.bits + shift_bits):
            source = self._field(sources, (h.width - 1).bit_length(), "links")
            inner = f"for (; k < {self.array(ends, 'links')}[i]; k++)"
        else:
            source = "j"
            live = np.ones_like(live)
            inner = _loop(h.width, "", "j").replace("j++", "j++, k++").strip()
        if links.bits % 8 or links.bits == 24:
            half = 2 ** (links.bits - 1)
            weight = f"(({kind}){self._field(links.weights[live] + half, links.bits, 'weights')} - {half})"
        else:
            weight = f"({kind}){self.array(links.weights[live], 'weights')}[k]"
        if shift_bits:
            weight += f" * (({kind})1 << {self._field(shifts[live], shift_bits, 'formats')})"
        unit = [f"{z}[i] = {bare(self.read(biases, 'i'))};", f"{inner} {z}[i] += {weight} * {self.read(h, source)};"]
        return [f"for (int32_t i = 0, k = 0; i < {node.width}; i++) {_block(unit)}"]

    def _field(self, values: Array, bits: int, role: str) -> str:
        """Store numbers of `bits` bits without gaps, and return the expression for number k."""
        stream = np.packbits((values[:, None] >> np.arange(bits)) & 1 == 1, axis=None, bitorder="little")
        name = self.spelled("unpack")
        self.helpers[name] = UNPACK.format(name=name)
        return f"{name}({self.array(stream, role)}, {bits}, (uint32_t)k)"

    def _helper(self, op: str, kind: str, count: int) -> str:
        name = self.spelled(f"{op}_{kind.removesuffix('_t')}")
        parameters = ", ".join(f"{kind} {letter}" for letter in "abc"[:count])
        self.helpers[name] = (
            f"static inline {kind} {name}({parameters}) {{ return {HELPERS[op].format(f=self.suffix)}; }}\n"
        )
        return name

    def read(self, node: Value, i: str = "0") -> str:
        """The expression for entry i of a value."""
        if node in self.names:
            return self.names[node] if node in self.scalars else f"{self.names[node]}[{i if node.width > 1 else 0}]"
        return self.computed(node, i if node.width > 1 else "0")

    def _entry(self, data: Array, role: str, i: str) -> str:
        if i.isdigit():
            text = self.literal(data[int(i)])
            return f"({text})" if text[0] == "-" else text
        narrow = data.dtype.kind == "i" and _narrowest(data).itemsize < 4  # an int may have only 16 bits
        return f"{'(int32_t)' * narrow}{self.array(data, role)}[{i}]"

    def computed(self, node: Value, i: str) -> str:
        """The expression that computes entry i of a value from its arguments."""
        if node.op == "constant":
            return self._entry(node.data, node.name or "constant", i)
        if node.op == "take" and node.args[0].width > 1:
            if i.isdigit() or not (even := progression(node.data)):
                return self.read(node.args[0], self._entry(node.data, "columns", i))
            return self.read(
                node.args[0], f"{even[0]} + " * (even[0] > 0) + (f"{even[1]} * ({i})" if even[1] > 1 else i)
            )
        if node.op in ("take", "rows"):
            return self.read(node.args[0], i)
        args = [self.read(arg, i) for arg in node.args]
        kind = self.type(node)
        work = self.type(node, *node.args)
        listed = ", ".join(map(bare, args))
        if node.op == "right_shift" and node.args[1].peak.max() > 31:  # C cannot shift by a type's whole width
            work = "int64_t"
        if node.op == "lookup":
            return self._entry(node.data, "table", listed)
        if node.op == "each":
            return f"{self.spelled(node.data.name)}({listed})"
        if node.op in LIBRARY:
            return f"{LIBRARY[node.op]}{self.suffix}({listed})"
        if node.op in ("isfinite", "isnan"):
            return f"({node.op}({listed}) != 0)"
        if node.op in ("negative", "invert"):
            return f"({'-' if node.op == 'negative' else '!'}{args[0]})"
        if node.op in HELPERS:
            text = f"{self._helper(node.op, work, len(args))}({listed})"
        elif node.op == "where":
            text = f"({args[0]} ? {args[1]} : {args[2]})"
        elif node.op == "left_shift":  # which C leaves undefined for a negative number
            text = f"({args[0]} * (({work})1 << {args[1]}))"
        elif node.op not in SYMBOLS:
            raise unknown(node, "C")
        else:
            widened = node.kind == "i" and self.type(node.args[0]) != work
            text = f"({f'({work})' * widened}{args[0]} {SYMBOLS[node.op]} {args[1]})"
        return f"({kind}){text}" if node.kind == "i" and kind != work else text
