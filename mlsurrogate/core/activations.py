"""Activation functions. Each writes its value, and its slope if asked, into the caller's arrays."""

from functools import cache
from typing import ClassVar

import numpy as np

from .arrays import Array, namespace

TANGENT_FROM = 160  # values, from which sines are quicker by way of a tangent


@cache
def has_avx512() -> bool:
    """With it, numpy's tanh and tan of doubles take a nanosecond, a tenth of its sine. Without it they are as slow."""
    simd = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return bool({"AVX512_SKX", "X86_V4"} & {*simd.get("baseline", ()), *simd.get("found", ())})


class Activation:
    """a = f(z), element by element."""

    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    gain: ClassVar[float] = 1.0  # of initial weights that keeps the signal's size from layer to layer

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        """Write f(z) to `out` and f'(z) to `slope`. No two of the arrays may overlap."""
        raise NotImplementedError

    def __call__(self, z: Array) -> Array:
        z = np.asarray(z, dtype=float)
        out = np.empty_like(z)
        self.apply(z, out)
        return out


def _logistic(z: Array, out: Array) -> None:
    xp = namespace(z)
    xp.multiply(z, -1.0, out)
    with np.errstate(over="ignore"):  # an infinite exponential gives the right limit
        xp.exp(out, out)
    out += 1.0
    xp.divide(1.0, out, out)


class Linear(Activation):
    name = "linear"

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        out[...] = z
        if slope is not None:
            slope.fill(1)


class Sigmoid(Activation):
    name = "sigmoid"
    bounds = (0.0, 1.0)
    gain = 2.0

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        _logistic(z, out)
        if slope is not None:
            namespace(z).subtract(1.0, out, slope)
            slope *= out


class Tanh(Activation):
    name = "tanh"
    bounds = (-1.0, 1.0)

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        xp.tanh(z, out)
        if slope is not None:
            xp.square(out, slope)
            xp.subtract(1.0, slope, slope)


class ReLU(Activation):
    name = "relu"
    bounds = (0.0, np.inf)
    gain = 2**0.5

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        if slope is None:
            xp.maximum(z, 0.0, out=out)
        else:
            slope[...] = z > 0
            xp.multiply(z, slope, out)  # three times quicker than a maximum with a scalar


class LeakyReLU(Activation):
    name = "leaky_relu"
    gain = 2**0.5
    leak: ClassVar[float] = 0.01

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        xp.multiply(z, self.leak, out)
        xp.maximum(z, out, out=out)
        if slope is not None:
            slope[...] = z > 0
            slope *= 1 - self.leak
            slope += self.leak


class SiLU(Activation):
    """z sigmoid(z): a smooth ReLU, for responses that are close to linear or grow without bound."""

    name = "silu"
    gain = 2**0.5

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        _logistic(z, out)
        if slope is not None:
            namespace(z).subtract(1.0, out, slope)
            slope *= z
            slope += 1.0
            slope *= out
        out *= z


class Squareplus(Activation):
    """(z + sqrt(z^2 + 4)) / 2 - 1: a smooth ReLU through the origin that costs only a square root (Barron, 2021)."""

    name = "squareplus"
    gain = 2**0.5

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        root = out if slope is None else slope
        xp.square(z, root)
        root += 4.0
        xp.sqrt(root, root)
        xp.add(root, z, out)
        out *= 0.5
        if slope is not None:
            xp.divide(out, root, slope)
        out -= 1.0


class Sine(Activation):
    """sin(z), for responses that oscillate or are very smooth."""

    name = "sin"
    bounds = (-1.0, 1.0)

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        if xp is np and z.dtype == float and z.size >= TANGENT_FROM and has_avx512():
            _sine_by_tangent(z, out, np.empty_like(z) if slope is None else slope)
            return
        xp.sin(z, out)
        if slope is not None:
            xp.cos(z, slope)


def _sine_by_tangent(z: Array, sine: Array, cosine: Array) -> None:
    """With t = tan(z / 2), they are 2 t / (1 + t^2) and 2 / (1 + t^2) - 1."""
    np.multiply(z, 0.5, sine)
    np.tan(sine, sine)
    np.square(sine, cosine)
    cosine += 1.0
    np.divide(2.0, cosine, cosine)
    sine *= cosine
    cosine -= 1.0


class Exp(Activation):
    """exp(z), for a response that spans decades. It is constant beyond z = 80, so that float32 can hold it."""

    name = "exp"
    bounds = (0.0, np.inf)
    top: ClassVar[float] = 80.0

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        xp.minimum(z, self.top, out=out)
        xp.exp(out, out)
        if slope is not None:
            xp.multiply(out, z < self.top, slope)


class Arcsinh(Activation):
    """asinh(z), which brings decades of either sign back to a common size."""

    name = "asinh"

    def apply(self, z: Array, out: Array, slope: Array | None = None) -> None:
        xp = namespace(z)
        xp.arcsinh(z, out)
        if slope is not None:
            xp.divide(1.0, xp.hypot(z, 1.0), slope)


ACTIVATIONS: dict[str, Activation] = {
    kind.name: kind() for kind in (Linear, Sigmoid, Tanh, ReLU, LeakyReLU, SiLU, Squareplus, Sine, Exp, Arcsinh)
}
