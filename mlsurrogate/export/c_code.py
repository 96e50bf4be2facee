"""Graphs as C99 functions of one row. A value of width 1 is a scalar, and any other an array on the stack."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..graph import Function, Links, Value
from .c_blocks import BLOCK, in_blocks
from .loops import LoopWriter, functions_of_one_number, targets
from .scatters import with_scatters
from .writer import OPERATORS, bare, indented, unknown, wrapped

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


def _block(lines: list[str]) -> str:
    return f"{{\n{indented(lines)}\n}}"


class CWriter(LoopWriter):
    """Writes one source file, all of whose own names start with `prefix`. `real` is "double" or "float"."""

    def __init__(self, prefix: str, real: str = "double") -> None:
        super().__init__(prefix)
        self.real = real
        self.suffix = "f" * (real == "float")

    def text(self) -> str:
        used = set(re.findall(r"\w+", "\n".join([*self.helpers.values(), *self.functions])))
        arrays = {name: data for name, (_, data) in self.arrays.items() if name in used}  # a constant needs no index
        declarations = "".join(self._declaration(name, self._stored(data)) for name, data in arrays.items())
        return "\n".join([declarations, *self.helpers.values(), *self.functions])

    def sizes(self) -> Counter[str]:
        """The bytes of the constant arrays, by role."""
        sizes: Counter[str] = Counter()
        for role, data in self.arrays.values():
            sizes[role] += self._stored(data).nbytes
        return sizes

    def _stored(self, data: Array) -> Array:
        return data.astype(np.float32 if self.suffix else float) if data.dtype.kind == "f" else _narrowest(data)

    def _declaration(self, name: str, data: Array) -> str:
        kind = self.real if data.dtype.kind == "f" else f"{data.dtype}_t"
        items = [self.literal(value) for value in data.ravel().tolist()]
        body = f"{{{', '.join(items)}}}" if sum(map(len, items)) + 2 * len(items) < 70 else f"{{\n{wrapped(items)}\n}}"
        return f"static const {kind} {name}[{data.size}] = {body};\n"

    def literal(self, value: Any) -> str:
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

    def at(self, array: str, i: str) -> str:
        return f"{array}[{i}]"

    def loop(self, stop: int, body: list[str], i: str = "i", start: int = 0, step: int = 1) -> str:
        advance = f"{i}++" if step == 1 else f"{i} += {step}"
        inside = body[0] if len(body) == 1 and "\n" not in body[0] else _block(body)
        return f"for ({'int' if stop < 2**15 else 'long'} {i} = {start}; {i} < {stop}; {advance}) {inside}"

    def assign(self, target: str, *terms: str) -> str:
        return f"{target} = " + "\n    + ".join(terms) + ";"

    def increase(self, target: str, *terms: str) -> str:
        return f"{target} += " + "\n    + ".join(terms) + ";"

    def stride(self, count: int, size: int) -> str:
        return f"{count}L" if size >= 2**15 else str(count)  # an int may have only 16 bits

    def divided(self, i: str, period: int) -> tuple[str, str]:
        whole = i if i.isalpha() else f"({i})"
        return f"{whole} / {period}", f"{whole} % {period}"

    def add(self, function: Function, signature: str = "") -> None:
        """Write a function and those that it calls. Its results go into arrays, except that a status is returned."""
        if function.result.width > BLOCK:
            function = in_blocks(function)
            self.most_spelled = 0  # each block would be under the limit, but not their sum
        scalar = functions_of_one_number(function)
        for member in function.family():
            about = f"/* {member.about} */\n" if member.about else ""
            opening = signature if member is function and signature else self._opening(member, member in scalar)
            body = self._body(member, member in scalar)
            self.functions.append(f"{about}{opening}\n{_block(body)}\n")

    def _opening(self, function: Function, scalar: bool) -> str:
        name = self.spelled(function.name)
        if scalar:
            return f"static inline {self.type(function.result)} {name}({self.type(function.input)} in)"
        inputs = [node for node in function.nodes if node.op == "input"]
        listed = [f"const {self.type(node)} *{'in' if node is function.input else node.name}" for node in inputs]
        listed += [f"{self.type(node)} *{target}" for target, node in targets(function).items()]
        return f"static {'int' if 'status' in function.results else 'void'} {name}({', '.join(listed)})"

    def _body(self, function: Function, scalar: bool) -> list[str]:
        function = with_scatters(function)
        self.plan(function)
        arrays = () if scalar else ("input", "dense")
        self.scalars = {node for node in self.names if node.width == 1 and node.op not in arrays}
        result = function.result
        blocks = result.args if result.op == "blocks" else ()
        nodes = [node for node in self.names if node.op != "input" and node not in set(blocks)]
        results = [arg for block in blocks for arg in block.args] or function.results.values()
        unread = dict.fromkeys(node.args[1] for node in function.nodes if node.op == "rows")
        lines = [f"(void){self.names[node]};" for node in unread] + self.steps(nodes, results)
        if blocks:
            return [*lines, *self._block_calls(blocks)]
        if scalar:
            return [*lines, f"return {bare(self.read(result))};"]
        copies = [self.copy(node, target) for target, node in targets(function).items()]
        if "status" not in function.results:
            return [*lines, *copies]
        # The status comes first, so that `out` may be the same array as `in`.
        return [*lines, f"const int status = (int){self.read(function.results['status'])};", *copies, "return status;"]

    def _block_calls(self, blocks: tuple[Value, ...]) -> list[str]:
        first = blocks[0].data
        calls = [
            self._call(block, [f"{target} + {k * node.width}" for target, node in targets(first).items()])
            for k, block in enumerate(blocks)
        ]
        if "status" not in first.results:
            return calls
        return ["int status = 0;", *(f"status |= {call}" for call in calls), "return status;"]

    def _call(self, node: Value, results: list[str]) -> str:
        return f"{self.spelled(node.data.name)}({', '.join([*map(self._address, node.args), *results])});"

    def _address(self, node: Value) -> str:
        return "&" * (node in self.scalars) + self.names[node]

    def invoke(self, node: Value) -> str:
        return self._call(node, [self._address(node)])

    def part(self, name: str, given: Sequence[Value], nodes: Sequence[Value]) -> str:
        kept = [node for node in nodes if node in self.passed]
        listed = [f"const {self.type(node)} *{self.names[node]}" for node in given]
        listed += [f"{self.type(node)} *restrict {self.names[node]}" for node in kept]
        self.functions.append(f"static void {name}(\n{wrapped(listed)[:-1]})\n{_block(self.statements(nodes))}\n")
        return f"{name}({', '.join(self.names[node] for node in [*given, *kept])});"

    def statement(self, node: Value) -> list[str]:
        lines = super().statement(node)
        if node not in self.scalars or node.op == "call":
            return lines
        _, first, *others = lines
        return [f"{'' if others else 'const '}{self.type(node)} {first}", *others]

    def declare(self, node: Value) -> list[str]:
        return [f"{self.type(node)} {self.names[node]}{'' if node in self.scalars else f'[{node.width}]'};"]

    def accumulate(self, node: Value, term: str) -> str:
        name = self.read(node)
        if node.op == "max":
            return f"{name} = {self._helper('maximum', self.type(node), 2)}({name}, {term});"
        return f"{name} {dict(sum='+', any='|', all='&')[node.op]}= {term};"

    def entry_loops(self, node: Value, step: str) -> list[str]:
        return self.vector_loops(node.width, step) if self.type(node) == "float" else super().entry_loops(node, step)

    def sums(self, node: Value, z: str) -> list[str]:
        return self._integer_sums(node, z) if node.kind == "i" else super().sums(node, z)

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
            inner = self.loop(h.width, [""], "j").replace("j++", "j++, k++").strip()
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

    def entry(self, data: Array, role: str, i: str) -> str:
        narrow = not i.isdigit() and data.dtype.kind == "i" and _narrowest(data).itemsize < 4
        return "(int32_t)" * narrow + super().entry(data, role, i)  # an int may have only 16 bits

    def operation(self, node: Value, args: list[str]) -> str:
        kind = self.type(node)
        work = self.type(node, *node.args)
        listed = ", ".join(map(bare, args))
        if node.op == "right_shift" and node.args[1].peak.max() > 31:  # C cannot shift by a type's whole width
            work = "int64_t"
        if node.op == "lookup":
            return self.entry(node.data, "table", listed)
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
