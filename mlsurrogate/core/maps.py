"""Maps from physical values p to transformed values t, in which a response is easier to fit.

Each works element by element, on arrays and on single floats.
"""

import math
from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import numpy as np

LN10 = math.log(10)


@dataclass(frozen=True)
class Map:
    """A map with its inverse, slope and domain. Its fields are its parameters, in physical units."""

    name: ClassVar[str]
    domain: ClassVar[str] = "finite"

    def accepts(self, p: Any) -> Any:
        """Where `forward` is finite."""
        return np.isfinite(p)

    def forward(self, p: Any) -> Any:
        """t(p)."""
        raise NotImplementedError

    def inverse(self, t: Any) -> Any:
        """p(t)."""
        raise NotImplementedError

    def slope(self, p: Any) -> Any:
        """dt/dp."""
        raise NotImplementedError

    @classmethod
    def suited_to(cls, p: Any) -> "Map":
        """Return this kind of map with parameters that suit the values p."""
        return cls()

    def __str__(self) -> str:
        parameters = ", ".join(f"{value:.3g}" for value in astuple(self))
        return f"{self.name}({parameters})" if parameters else self.name


class Direct(Map):
    """t = p."""

    name = "direct"

    def forward(self, p: Any) -> Any:
        return p

    def inverse(self, t: Any) -> Any:
        return t

    def slope(self, p: Any) -> Any:
        return np.ones_like(p)


class Log(Map):
    """t = log10(p), for a positive quantity that spans decades or enters as a power."""

    name, domain = "log", "positive"

    def accepts(self, p: Any) -> Any:
        return p > 0

    def forward(self, p: Any) -> Any:
        return np.log10(p)

    def inverse(self, t: Any) -> Any:
        return 10.0**t

    def slope(self, p: Any) -> Any:
        return 1 / (p * LN10)


class NegLog(Log):
    """t = log10(-p), for a negative quantity that spans decades."""

    name, domain = "neg_log", "negative"

    def accepts(self, p: Any) -> Any:
        return p < 0

    def forward(self, p: Any) -> Any:
        return np.log10(-p)

    def inverse(self, t: Any) -> Any:
        return -(10.0**t)


class AbsLog(Log):
    """t = log10(|p|). The inverse gives the magnitude; a model learns the sign apart."""

    name, domain = "abs_log", "non-zero"

    def accepts(self, p: Any) -> Any:
        return np.abs(p) > 0

    def forward(self, p: Any) -> Any:
        return np.log10(np.abs(p))


@dataclass(frozen=True)
class OffsetLog(Map):
    """t = log10(p + offset), for a skewed quantity that reaches zero or below."""

    name: ClassVar[str] = "offset_log"
    domain: ClassVar[str] = "above minus the offset"
    offset: float = 1.0

    def accepts(self, p: Any) -> Any:
        return p + self.offset > 0

    def forward(self, p: Any) -> Any:
        return np.log10(p + self.offset)

    def inverse(self, t: Any) -> Any:
        return 10.0**t - self.offset

    def slope(self, p: Any) -> Any:
        return 1 / ((p + self.offset) * LN10)

    @classmethod
    def suited_to(cls, p: Any) -> Map:
        # The pole sits below both zero and the data, by a tenth of a typical distance from there.
        floor = min(float(p.min()), 0.0)
        above = p[p > floor] - floor
        return cls((0.1 * float(np.median(above)) if above.size else abs(floor) or 1.0) - floor)


class Logit(Map):
    """t = ln(p / (1 - p)), for a share strictly between 0 and 1."""

    name, domain = "logit", "strictly between 0 and 1"

    def accepts(self, p: Any) -> Any:
        return (p > 0) & (p < 1)

    def forward(self, p: Any) -> Any:
        return np.log(p / (1 - p))

    def inverse(self, t: Any) -> Any:
        with np.errstate(invalid="ignore"):  # alone among these functions, logaddexp complains of a NaN
            return np.exp(-np.logaddexp(0.0, -t))

    def slope(self, p: Any) -> Any:
        return 1 / (p * (1 - p))


class NinthRoot(Map):
    """t = the real ninth root of p, for a quantity of either sign that spans a few decades."""

    name = "ninth_root"

    def forward(self, p: Any) -> Any:
        return np.cbrt(np.cbrt(p))

    def inverse(self, t: Any) -> Any:
        return t**9

    def slope(self, p: Any) -> Any:
        return 1 / (9 * self.forward(p) ** 8)


class Square(Map):
    """t = p^2, for a magnitude. A distance or an amplitude has a crease near zero, and its square has none."""

    name, domain = "square", "zero or more"

    def accepts(self, p: Any) -> Any:
        return p >= 0

    def forward(self, p: Any) -> Any:
        return p * p

    def inverse(self, t: Any) -> Any:
        return np.sqrt(np.maximum(t, 0.0))

    def slope(self, p: Any) -> Any:
        return 2 * p


class Sign(Map):
    """t = the sign of p, which 0 does not have. The inverse snaps to exactly -1 or +1."""

    name, domain = "sign", "non-zero"

    def accepts(self, p: Any) -> Any:
        return np.abs(p) > 0

    def forward(self, p: Any) -> Any:
        return np.where(p == 0, np.nan, np.sign(p))

    def inverse(self, t: Any) -> Any:
        return np.sign(t) + (t == 0)

    def slope(self, p: Any) -> Any:
        return np.zeros_like(p)


@dataclass(frozen=True)
class Asinh(Map):
    """t = asinh(p / unit): linear within `unit` of zero and logarithmic beyond, on both sides."""

    name: ClassVar[str] = "asinh"
    unit: float = 1.0

    def forward(self, p: Any) -> Any:
        return np.arcsinh(p / self.unit)

    def inverse(self, t: Any) -> Any:
        return self.unit * np.sinh(t)

    def slope(self, p: Any) -> Any:
        return 1 / np.hypot(p, self.unit)

    @classmethod
    def suited_to(cls, p: Any) -> Map:
        sizes = np.abs(p[p != 0])
        return cls(float(np.quantile(sizes, 0.05)) if sizes.size else 1.0)


MAPS: dict[str, type[Map]] = {
    kind.name: kind for kind in (Direct, Log, NegLog, AbsLog, OffsetLog, Logit, NinthRoot, Square, Sign, Asinh)
}


def is_tail(p: Any) -> bool:
    """Whether over a fiftieth of the values that are not zero lie more than 50 decades below the largest."""
    sizes = np.abs(p[p != 0])
    return bool(sizes.size and np.mean(sizes < sizes.max() * 1e-50) > 0.02)


def natural_scale(p: Any) -> Map:
    """Return the scale on which an error in p matters: log or asinh if p spans over three decades, else physical.

    Far more decades than that are a tail on its way to zero, whose digits matter to nobody.
    """
    low, high = p.min(), p.max()
    if is_tail(p):
        return Direct()
    if low > 0 or high < 0:
        # One run that happens to land near zero is not enough: more must lie two decades down than chance puts.
        sizes = np.abs(p)
        if sizes.max() / 1e3 > sizes.min() and np.sum(sizes < sizes.max() / 100) >= 0.02 * len(p) + 0.5:
            return Log() if low > 0 else NegLog()
    if low <= 0 <= high and low < high:
        sizes = np.abs(p[p != 0])
        if sizes.max() / 1e3 > np.median(sizes):
            return Asinh.suited_to(p)
    return Direct()
