"""Fixed-point numbers: an integer q with f fraction bits stands for q / 2^f."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.choices import check_choice, check_number
from ...graph import Value, clip, constant

BITS, MOST_ACTIVATION_BITS = range(4, 33), 28
GRANULARITIES = ("layer", "neuron", "weight")
GUARD = 3  # a sum keeps this many bits more than an activation, since its range is wider
SPREAD = 7  # a weight's own format is at most this many bits finer than its neuron's, so it is stored in three bits


def largest(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def fraction_for(size: Any, bits: int) -> Any:
    """The most fraction bits with which a number of this size fits. Zero is given some format that is very fine."""
    return np.floor(np.log2(largest(bits)) - np.log2(np.where(size > 0, size, 2.0**-200))).astype(int)


def exponent_for(size: float) -> int:
    """The least e for which 2^e covers `size`, though not below -100."""
    return int(np.ceil(np.log2(max(size, 2.0**-100))))


@dataclass(frozen=True)
class Fixed:
    """Integers that stand for value / 2^fraction."""

    value: Value
    fraction: int


@dataclass(frozen=True)
class Scheme:
    """How wide the numbers are, and which weights share a format."""

    bits: int
    granularity: str
    activation_bits: int

    def __post_init__(self) -> None:
        check_choice("granularity", self.granularity, GRANULARITIES)
        for name, most in (("bits", BITS[-1]), ("activation_bits", MOST_ACTIVATION_BITS)):
            check_number(name, getattr(self, name), BITS[0], most, whole=True)
            object.__setattr__(self, name, int(getattr(self, name)))

    @property
    def wide(self) -> int:
        """The width of a sum."""
        return self.activation_bits + GUARD

    def coarsest(self, weights: Array) -> Array:
        """For a matrix (units, inputs): the fraction bits (units, 1) with which each unit's largest weight fits."""
        sizes = np.abs(weights).max(axis=1, keepdims=True, initial=0)
        return fraction_for(np.full_like(sizes, sizes.max()) if self.granularity == "layer" else sizes, self.bits)

    def fractions(self, weights: Array, coarsest: Array) -> Array:
        """The fraction bits of each weight."""
        if self.granularity != "weight":
            return np.broadcast_to(coarsest, np.shape(weights))
        return np.clip(fraction_for(np.abs(weights), self.bits), coarsest, coarsest + SPREAD)

    def integers(self, weights: Array, fractions: Array) -> Array:
        """Round and saturate."""
        return np.clip(np.rint(np.ldexp(weights, fractions)), -largest(self.bits), largest(self.bits))

    def nearest(self, weights: Array, coarsest: Array) -> Array:
        """The floats closest to these weights that the formats can hold."""
        fractions = self.fractions(weights, coarsest)
        return np.ldexp(self.integers(weights, fractions), -fractions)


def shifted(value: Value, bits: int) -> Value:
    """value / 2^bits, rounded."""
    return (value + 2**bits // 2) >> bits


def scaled(value: Value, factor: Array, offset: Array, limit: int) -> Value:
    """value * factor + offset, rounded and saturated. Each factor becomes a multiplier and a shift."""
    room = min(31, 62 - exponent_for(value.peak.max()))
    factor, offset = np.clip(factor, -largest(room), largest(room)), np.clip(offset, -(2.0**59), 2.0**59)
    shift = np.minimum(fraction_for(np.abs(factor), room), fraction_for(np.abs(offset) + 1, 61))
    multiplier, addend = (
        np.rint(np.ldexp(part, shift)).astype(np.int64) for part in (factor, offset + 0.5 * (shift > 0))
    )
    total = value * constant(multiplier, "multipliers") + constant(addend, "addends")
    return clip(total >> constant(shift, "shifts"), -limit, limit)
