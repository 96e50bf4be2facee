"""The int32 values that enter and leave a fixed-point model, their ranges, and the way to and from physical floats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core import Map, Ranges, Transform
from ...core.arrays import Array
from ...core.kinds import Encoding
from ...core.maps import AbsLog, Direct, Sign
from ...graph import NAN, Function, Value, apply, argument, by_map, clip, constant, function, where
from ...model import Model
from ...model.evaluation import multiplied
from ...model.policies import GIVE_NAN
from ...model.relations import Relations
from .formats import fraction_for, largest

MOST = largest(32)
HEADROOM = 16  # an int32 reaches this many times further than a column's range


@dataclass(frozen=True)
class Port:
    """One integer q, which stands for map(column) = q / 2^fraction + offset."""

    column: int
    map: Map
    offset: float
    fraction: int
    span: tuple[float, float]  # the transformed values to expect

    @classmethod
    def fitted(cls, ranges: Ranges, column: int, m: Map, shift: float = 0.0, scale: float = 1.0) -> "Port":
        """The normalizer's shift and scale stand in for an end of the range that the map sends to infinity."""
        low, high = ranges.low[column], ranges.high[column]
        ends = _mapped(m, low, high)
        if isinstance(m, Sign | Encoding):
            ends = np.array([-1.0, 1.0])
        elif isinstance(m, AbsLog):
            ends = _mapped(m, max(low, -high, 0), max(-low, high))
        low, high = np.sort(np.where(np.isfinite(ends), ends, shift + np.sign(ends) * 4 * abs(scale))).tolist()
        middle = low / 2 + high / 2
        offset = middle if abs(middle) > HEADROOM * (high - low) else 0.0
        size = max(abs(low - offset), abs(high - offset)) or abs(offset) or 1.0
        return cls(column, m, offset, min(int(fraction_for(HEADROOM * size, 32)), 1000), (low, high))

    def code(self, t: Array) -> Array:
        return np.clip(np.rint((t - self.offset) * 2.0**self.fraction), -MOST, MOST).astype(np.int64)

    def limits(self, low: float, high: float) -> Array:
        """The least and the greatest code of the physical range. Under abs_log, those of its positive part."""
        if isinstance(self.map, Encoding):  # the column's own port has its range
            return np.array([-MOST, MOST])
        if isinstance(self.map, AbsLog):
            low, high = max(low, 0), max(high, 0)
        return self.code(_mapped(self.map, low, high))


def _is_graded(m: Map) -> bool:
    """Whether the map tells how large a value is."""
    return not isinstance(m, Sign | Encoding)


def _mapped(m: Map, low: float, high: float) -> Array:
    """The transformed ends of a range, in rising order. One that lies outside the map's domain is infinite."""
    with np.errstate(all="ignore"):
        p = np.array([low, high], dtype=float)
        p = p[::-1] if (m.accepts(p) & (m.slope(p) < 0)).any() else p
        ends = m.forward(p)
    return np.where(np.isinf(ends) | m.accepts(p), ends, [-np.inf, np.inf])


@dataclass(frozen=True, eq=False)
class Ports:
    """One side of a model. Port j is column j. A column that is needed under further maps has further ports after."""

    ranges: Ranges
    each: tuple[Port, ...]
    relations: Relations | None = None  # which the decoder restores

    @classmethod
    def of(cls, ranges: Ranges, transforms: Sequence[Transform]) -> "Ports":
        found: list[dict[Map, Port]] = [{} for _ in range(len(ranges))]
        for transform in transforms:
            normalizer = transform.normalizer
            for j, m, shift, scale in zip(
                transform.columns.tolist(), transform.maps, normalizer.shift, normalizer.scale
            ):
                if j < len(ranges) and m not in found[j]:
                    found[j][m] = Port.fitted(ranges, j, m, shift, scale)
        for j, ports in enumerate(found):  # whatever the heads read, the flags need each input's size and sign
            if not any(map(_is_graded, ports)) and (ranges.side == "input" or not ports):
                ports[Direct()] = Port.fitted(ranges, j, Direct())
            if AbsLog() in ports and ranges.side == "input":
                ports.setdefault(Sign(), Port.fitted(ranges, j, Sign()))
        ordered = [sorted(ports.values(), key=lambda port: not _is_graded(port.map)) for ports in found]
        return cls(ranges, (*(ports[0] for ports in ordered), *(port for ports in ordered for port in ports[1:])))

    @classmethod
    def around(cls, model: Model) -> tuple["Ports", "Ports"]:
        """The ports of the inputs and of the outputs."""
        endings = [model.tail, *([model.field.outputs] if model.field else [])]
        return (
            cls.of(model.inputs, [head.inputs for head in model.heads] + [part.inputs for part in model.region]),
            replace(cls.of(model.outputs, endings if model.classes is None else []), relations=model.relations),
        )

    def __len__(self) -> int:
        return len(self.each)

    def all(self, attribute: str) -> Array:
        return np.array([getattr(port, attribute) for port in self.each])

    @cached_property
    def _places(self) -> dict[tuple[int, Map], int]:
        return {(port.column, port.map): i for i, port in enumerate(self.each)}

    @cached_property
    def floors(self) -> Array:
        """The least code that means anything: under the map `square`, all below that of 0 stand for 0 too."""
        with np.errstate(all="ignore"):
            least = {m: m.forward(m.inverse(np.array([-np.inf]))) for m in {port.map for port in self.each}}
        return np.array([port.code(least[port.map])[0] for port in self.each])

    def places(self, transform: Transform) -> Array:
        """The port of each of a transform's entries."""
        return np.array([self._places[key] for key in zip(transform.columns.tolist(), transform.maps)], dtype=int)

    def under(self, *policies: str) -> Value:
        return constant(np.isin(self.ranges.policies[self.all("column")], policies), "policies")

    def limits(self, q: Value) -> tuple[Value, Value]:
        """The least and the greatest code of each port. Those of a magnitude depend on the sign in q."""
        low, high, sides = self.ranges.low, self.ranges.high, []
        signs = [self._places.get((p.column, Sign()), i) if p.map == AbsLog() else i for i, p in enumerate(self.each)]
        for i, port in enumerate(self.each):
            own = port.limits(low[port.column], high[port.column])
            sides.append([own, own if signs[i] == i else port.limits(-high[port.column], -low[port.column])])
        positive, negative = np.moveaxis(np.array(sides), 0, -1)
        ends: list[Any] = [constant(end, "limits", q.kind) for end in positive]
        if (positive != negative).any():
            # A sign that the range does not have is flagged by itself, and the magnitude keeps the other side's.
            has_positive, has_negative = (constant(side[self.all("column")], "sides") for side in (high > 0, low < 0))
            flipped = (((q[signs] < 0) & has_negative) | ~has_positive).named("negative")
            ends = [where(flipped, constant(other, "limits", q.kind), end) for other, end in zip(negative, ends)]
        return ends[0], ends[1]

    def checked(self, q: Value) -> tuple[Value, Value, Value]:
        """The codes after the policy `clip`, the flags, and where there is no value, or a policy leaves none."""
        low, high = self.limits(q)
        flags = ((q < low) | (q > high)).named(f"{self.ranges.side}s_outside")
        void = (q == NAN) | (flags & self.under(*GIVE_NAN))
        clipped = constant(np.isfinite(self.ranges.clips[0])[self.all("column")], "policies")
        return where(clipped, clip(q, low, high), q), flags, void

    def encoder(self) -> Function:
        """Physical floats to codes. Rounding never moves a value across an end of its range."""
        columns = self.all("column")

        def body(x: Value) -> Value:
            x = self.ranges.wrapped(x).named("wrapped")
            p = self.ranges.clipped(x).named("inputs")
            t = by_map(tuple(port.map for port in self.each), p[columns], "forward").named("transformed")
            exact = (t - constant(self.all("offset"), "offsets")) * constant(2.0 ** self.all("fraction"), "scales")
            q = clip(apply("rint", exact), -MOST, MOST).named("rounded")
            low, high = self.limits(q)
            graded = constant([_is_graded(port.map) for port in self.each], "graded")
            hidden = self.ranges.outside(x)[columns] & graded & (q >= low) & (q <= high)
            q = where(hidden, where(q - low < high - q, low - 1, high + 1), q)
            return where(apply("isfinite", t), q, NAN)

        return function("to_codes", argument("x", len(self.ranges)), body)

    def decoder(self) -> Function:
        """Codes, held in floats, to physical floats."""
        count, columns = len(self.ranges), self.all("column")

        def body(q: Value) -> Value:
            t = q * constant(0.5 ** self.all("fraction"), "units") + constant(self.all("offset"), "offsets")
            p = by_map(tuple(port.map for port in self.each), t.named("transformed"), "inverse").named("physical")
            y = multiplied(p[:count], columns[count:], p[count:]) if len(self) > count else p
            if self.relations is not None:  # an output without a value would pull the others off theirs
                y = where((q[self.relations.columns] == NAN).across("any"), y, self.relations.restored(y))
            return where(q[:count] == NAN, np.nan, self.ranges.clipped(y))

        return function("from_codes", argument("q", len(self)), body)
